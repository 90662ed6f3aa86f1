"""Every way to get a derivative, behind one interface, so that each fact is tested in all of them."""

import os
from collections import OrderedDict
from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np

import autodiff as ad
from autodiff.compiler import linking
from autodiff.compiler.expansions import repeating, usual_values
from autodiff.compiler.planning import fusion, groups, overwriting, rolling, scheduling, tiling, vectorizing
from autodiff.core.progenitor import active
from autodiff.fastpath import backward, policy
from autodiff.staging.jit.function import Jitted


@contextmanager
def native_sweep(enabled):
    """Force the native sweep on or off, whatever the length of the tape."""
    with mock.patch.object(policy, "is_worth_sweeping", lambda records: enabled):
        yield


@contextmanager
def compiled_backward():
    """Compile the backward pass of each tape at first sight, with no memory of earlier tapes."""
    with (
        mock.patch.object(policy.Budget, "pays_for_recording", lambda *args: True),
        mock.patch.object(backward, "_histories", OrderedDict()),
    ):
        yield


@contextmanager
def kernels_at_once():
    """Skip the interpreter, under `jit` and in a compiled backward pass."""
    with (
        mock.patch.object(policy, "_BEFORE_KERNELS", 0),
        mock.patch.multiple(
            policy.Budget, pays_for_planning=lambda *_: True, pays_for_kernels=lambda *_: True
        ),
    ):
        yield


@contextmanager
def second_tier():
    """Generate kernels at once, and treat small arrays as large: roll, tile, split and overwrite them."""
    with (
        kernels_at_once(),
        mock.patch.multiple(scheduling, _WORTH_A_KERNEL=0, _WORTH_THREADS=128, _WORTH_CLEARING=0),
        mock.patch.multiple(groups, _SMALLEST=12, _FEWEST_ROWS=3),
        mock.patch.multiple(tiling, _TILE=24, _LEAST_TURNED=4),
        mock.patch.object(usual_values, "_FEWEST", 0),
        mock.patch.object(fusion, "_SMALLEST_WAITING", 2),
        mock.patch.object(repeating, "_SMALLEST", 8),
        mock.patch.object(overwriting, "_SMALLEST", 4),
        mock.patch.object(vectorizing, "_FEWEST_TURNS", 5),
        mock.patch.object(linking, "_LARGEST_COPIED", 16),
        mock.patch.object(rolling, "_FEWEST_TURNS", 2),
        mock.patch.dict(os.environ, AUTODIFF_NUM_THREADS="3"),
    ):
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


class Replayed(Reverse):
    """Reverse mode under `jit`. The result is that of the replay, in which no Python of the function runs."""

    GOOD_REASONS = ("it caught an exception", "it makes a Variable")

    def transform(self, function):
        def run(*args):
            if active():  # the function may close over a Node, which only a look at its captures shows
                return ad.jit(function)(*args)
            calls = []
            compiled = Jitted(lambda *args: calls.append(None) or function(*args), captures=False)
            compiled(*args)
            result = compiled(*args)
            if len(calls) > 1:
                report = compiled.report()
                assert any(reason in report for reason in self.GOOD_REASONS), report
            return result

        return run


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
    Reverse("compiled_backward", compiled_backward),
    Replayed("jit"),
    Forward("forward", "forward"),
    Forward("double_backward", "double_backward"),
]
