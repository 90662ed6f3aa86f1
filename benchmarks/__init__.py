"""Time and memory of autodiff beside autograd, JAX and PyTorch. Run ``python -m benchmarks --help``.

workloads, programs, probes   the functions that are differentiated
fields, further, hard_cases   more of them, for jit alone; also long_programs
jax_forms, idioms             the looping ones, rewritten for jax.jit
contenders                    each library behind one small interface
cases                         a function, a derivative and a library, joined into a call to measure
matrices                      the same for Jacobians, Hessians and batches
timing, memory                how one call is measured
contest, startup, compiling   how libraries are compared, each in its own process
tables, targets               the list of tables, and what their figures should reach
*_tables, scaling             what each table measures; also recomputing, series and solutions
run, rows, markdown, chart    how figures are gathered, judged, printed and drawn
page                          writes the tables of docs/performance.md
"""
