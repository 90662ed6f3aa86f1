"""Time and memory of autodiff beside autograd, JAX and PyTorch. Run ``python -m benchmarks --help``.

workloads, programs, probes   the functions that are differentiated
jax_forms                     the looping ones, rewritten for jax.jit
contenders                    each library behind one small interface
cases                         a function, a derivative and a library, joined into a call to measure
matrices                      the same for Jacobians, Hessians and batches
timing, memory                how one call is measured
contest, startup, compiling   how libraries are compared, each in its own process
tables, markdown              what is measured, against which targets, and how it is printed
"""
