"""Each library behind one small interface.

A contender is a function that imports its library and returns a `Library`. It is called only in that
library's own process. A variant takes a few lines: `dataclasses.replace` one field of another.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np

SUBJECT, BASELINE, TORCH = "autodiff", "autograd", "torch"
COMPILED, COMPILED_BASELINE = "autodiff.jit", "jax.jit"


@dataclass(frozen=True)
class Library:
    """What the cases need from a library."""

    xp: Any  # the array namespace
    value_and_grad: Callable  # f -> (x -> (value, gradient))
    jvp: Callable  # (f, x, v) -> (value, tangent)
    with_gradient: Callable  # (f, backward) -> f, with backward(g, x) as its rule
    const: Callable = lambda array: array  # NumPy data -> the library's own
    wait: Callable = lambda result: result  # returns once the result has been computed
    forms: Callable = lambda build: [build]  # a builder -> the ways to write it for this library
    prepare: Callable = lambda: None  # loads at once what it would otherwise load only in a long run
    jacobian: Callable | None = None  # f -> (x -> matrix)
    hessian: Callable | None = None


@dataclass(frozen=True)
class Contender:
    """A library that may or may not be installed."""

    package: str
    load: Callable[[], Library]
    traceable: bool  # whether tracemalloc sees its allocations
    compiles: bool = False  # whether its first calls may be far slower than the rest
    warm_seconds: float = 0.0  # of calls, after which it may have chosen another engine
    jit: bool = False  # whether it belongs in the tables of compiled functions
    by_default: bool = True

    @property
    def installed(self):
        return find_spec(self.package) is not None


def load_autodiff():
    import autodiff as ad

    def with_gradient(f, backward):
        return ad.custom_gradient(lambda x: (f(x), lambda g: backward(g, x)))

    library = Library(np, ad.value_and_grad, ad.jvp, with_gradient, jacobian=ad.jacobian, hessian=ad.hessian)
    return replace(library, prepare=lambda: ad.jit(np.negative)(1.0))


def load_autodiff_jit():
    import autodiff as ad

    return replace(
        load_autodiff(),
        value_and_grad=lambda f: ad.jit(ad.value_and_grad(f)),
        jacobian=lambda f: ad.jit(ad.jacobian(f)),
        hessian=lambda f: ad.jit(ad.hessian(f)),
    )


def load_autograd():
    import autograd
    import autograd.numpy
    from autograd.extend import defvjp, primitive

    def with_gradient(f, backward):
        custom = primitive(f)
        defvjp(custom, lambda out, x: lambda g: backward(g, x))
        return custom

    def jvp(f, x, v):
        return autograd.make_jvp(f)(x)(v)

    return Library(
        autograd.numpy,
        autograd.value_and_grad,
        jvp,
        with_gradient,
        jacobian=autograd.jacobian,
        hessian=autograd.hessian,
    )


def load_jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")

    def with_gradient(f, backward):
        custom = jax.custom_vjp(f)
        custom.defvjp(lambda x: (f(x), x), lambda x, g: (backward(g, x),))
        return custom

    def jvp(f, x, v):
        return jax.jvp(f, (x,), (v,))

    return Library(
        jax.numpy, jax.value_and_grad, jvp, with_gradient, jax.numpy.asarray, jax.block_until_ready
    )


def load_jax_jit():
    import jax

    from benchmarks.jax_forms import FORMS

    def wait(result):
        for array in result:  # jax.block_until_ready would spend microseconds on walking the tuple
            array.block_until_ready()
        return result

    jax.config.update("jax_cpu_enable_async_dispatch", False)  # saves a hand-over between threads
    return replace(
        load_jax(),
        value_and_grad=lambda f: jax.jit(jax.value_and_grad(f)),
        jacobian=lambda f: jax.jit(jax.jacobian(f)),
        hessian=lambda f: jax.jit(jax.hessian(f)),
        wait=wait,
        forms=lambda build: FORMS.get(build, [build]),
    )


def load_torch():
    import torch
    from torch.autograd import forward_ad

    def value_and_grad(f):
        def evaluate(x):
            x = x.detach().requires_grad_()
            value = f(x)
            return value.detach(), torch.autograd.grad(value, x)[0]

        return evaluate

    def jvp(f, x, v):
        with forward_ad.dual_level():
            return tuple(forward_ad.unpack_dual(f(forward_ad.make_dual(x, v))))

    def with_gradient(f, rule):
        class Custom(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return f(x)

            @staticmethod
            def backward(context, g):
                return rule(g, *context.saved_tensors)

        return Custom.apply

    return Library(torch, value_and_grad, jvp, with_gradient, torch.tensor)


CONTENDERS = {
    "autodiff": Contender("autodiff", load_autodiff, traceable=True, compiles=True, warm_seconds=4.0),
    "autograd": Contender("autograd", load_autograd, traceable=True),
    "jax": Contender("jax", load_jax, traceable=False, by_default=False),  # takes minutes on the loops
    "torch": Contender("torch", load_torch, traceable=False),
    "autodiff.jit": Contender("autodiff", load_autodiff_jit, traceable=False, compiles=True, jit=True),
    "jax.jit": Contender("jax", load_jax_jit, traceable=False, compiles=True, jit=True),
}
