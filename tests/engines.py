"""Every way to get a derivative, behind one interface, so that each fact is tested in all of them."""

from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np

import autodiff as ad
from autodiff.compiler import sweep


@contextmanager
def native_sweep(enabled):
    """Force the native sweep on or off, whatever the length of the tape."""
    with mock.patch.object(sweep, "_is_worth_sweeping", lambda records: enabled):
        yield


class Reverse:
    """Reverse mode, by one of the backward passes."""

    mode = "reverse"

    def __init__(self, name, setting=nullcontext):
        self.name, self.setting = name, setting

    def __repr__(self):
        return self.name

    def transform(self, function):
        def run(*args):
            with self.setting():
                return function(*args)

        return run

    def grad(self, f):
        return self.transform(ad.grad(f))

    def vjp(self, f, xs, v):
        return self.transform(lambda xs, v: ad.vjp(f, xs, v))(xs, v)


class Forward:
    """Forward mode, by one of the methods of `jvp`. A gradient takes one pass per real input."""

    mode = "forward"

    def __init__(self, name, method):
        self.name, self.method = name, method

    def __repr__(self):
        return self.name

    def jvp(self, f, xs, v):
        return ad.jvp(f, xs, v, method=self.method)

    def grad(self, f):
        def gradient(x):
            x = x if hasattr(x, "dtype") else np.asarray(x)[()]
            dtype = x.dtype if x.dtype.kind in "fc" else np.dtype(float)
            total = np.zeros(x.shape, dtype)[()]
            for index in np.ndindex(x.shape):
                for unit in (1, 1j) if dtype.kind == "c" else (1,):
                    v = np.zeros(x.shape, dtype)
                    v[index] = unit
                    slope = self.jvp(f, (x,), (v[()],))[1]
                    total = total + np.where(v != 0, slope * unit, 0).astype(dtype)
            return total

        return gradient


ENGINES = [
    Reverse("reference", lambda: native_sweep(False)),
    Reverse("native", lambda: native_sweep(True)),
    Forward("forward", "forward"),
    Forward("double_backward", "double_backward"),
]
