"""A right-hand side as Programs, which native solvers can call. Under `jit` they stand in for it."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from autodiff.compiler.executable import Executable
from autodiff.compiler.frames import Frame
from autodiff.compiler.native.interpreter import interpreter
from autodiff.compiler.native.kernels import address_of
from autodiff.compiler.tracing import Trace
from autodiff.core.primitive import settle
from autodiff.core.progenitor import isolated
from autodiff.core.spaces import Array, space_of
from autodiff.fastpath.policy import executable
from autodiff.primitives.inner_passes import pullback
from autodiff.primitives.shapes import weaken
from autodiff.scipy.integrate.switches import makes_decisions
from autodiff.transforms.packing import Packer

if TYPE_CHECKING:
    from autodiff.scipy.integrate.systems import System

_MOST_PATHS = 16


class NotCompilableError(Exception):
    """A function cannot be recorded, or takes too many ways. Its solvers must call it as it is."""


class CompiledFunction:
    """A function from one real vector to another, with a Program for each way that its branches have gone.

    Attributes
    ----------
    examples : the point at which each Program was recorded
    """

    def __init__(self, function: Callable[[Array], Array]) -> None:
        self.function = function
        self.examples: list[np.ndarray] = []
        self._paths: list[Executable] = []
        self._thread = threading.local()

    def __call__(self, point: np.ndarray) -> np.ndarray:
        for path in self._paths:
            try:
                return path((point,))[0]
            except Exception:  # a guard failed, or the function itself would raise
                continue
        self.learn(point)
        return self(point)

    def learn(self, point: np.ndarray) -> None:
        """Record the way that the function takes at a point."""
        try:
            with isolated(), np.errstate(all="ignore"), Trace() as trace:
                trace.output(settle(self.function(trace.input(point.copy()))))
        except Exception as error:  # if it is the function's own, it comes again in a plain call
            raise NotCompilableError from error
        if trace.obstacle or len(self._paths) == _MOST_PATHS:
            raise NotCompilableError
        self.examples.append(point.copy())
        self._paths.append(executable(trace.program))

    def table(self) -> np.ndarray | None:
        """For native code on this thread, or None if some Program must call NumPy.

        A Program's row has the interpreter's address, its three arguments, and the addresses of both vectors.
        """
        tiers = [path.is_promoted or path.runs_before_kernels <= 0 for path in self._paths]
        if getattr(self._thread, "tiers", None) != tiers:
            frames = [_own_frame(path, point) for path, point in zip(self._paths, self.examples)]
            rows = [_row(frame) for frame in frames if frame.is_simple]
            table = np.array(rows, np.int64).reshape(-1, 6) if len(rows) == len(frames) else None
            vars(self._thread).update(tiers=tiers, frames=frames, table=table)
        return self._thread.table

    def count(self, runs: int) -> None:
        """Note runs from native code, by which the Programs earn their kernels."""
        for path in self._paths:
            path.runs_before_kernels -= runs / len(self._paths)


def _own_frame(path: Executable, example: np.ndarray) -> Frame:
    while True:
        path((example,))
        with suppress(IndexError):  # another thread has taken it
            return path.idle.pop()


def _row(frame: Frame) -> list[int]:
    table, (point,), (out,) = frame.ports
    return [address_of(interpreter()), table, *frame.stages[0], point.ctypes.data, out.ctypes.data]


class CompiledSystem:
    """The compiled functions of a system, for states of one size and parameters like `params`.

    Attributes
    ----------
    rate : takes ``[t, y, parameters]``
    """

    def __init__(self, system: "System", size: int, params: Sequence[Array]) -> None:
        self._system, self._size = system, size
        self._packer = Packer([space_of(param) for param in params], as_reals=True)
        self._kinds = [type(param) for param in params]
        self.rate = CompiledFunction(self._rate)
        self._adjoints: dict[tuple[bool, ...], CompiledFunction] = {}
        self._decides: dict[tuple, bool] = {}

    def point(self, params: Sequence[Array], states: int = 1) -> np.ndarray:
        """A new argument for a function of so many states, in which the parameters are filled in."""
        if "c" in self._packer.kinds:
            params = [self._packer.join(params)]
        return np.concatenate([np.zeros(1 + states * self._size), *params], axis=None)

    def plain_rate(self, params: Sequence[Array]) -> Callable[[float, np.ndarray], np.ndarray]:
        """``rate(t, y)`` for SciPy's solvers."""
        point, function = self.point(params), self.rate
        state = point[1 : 1 + self._size]

        def rate(t: float, y: np.ndarray) -> np.ndarray:
            point[0], state[:] = t, y
            return function(point)

        return rate

    def _params(self, point: Array) -> list[Array]:
        parts = self._packer.split(point[len(point) - self._packer.size :])
        return [
            settle(x if kind is np.ndarray else weaken(x[()]) if kind is float else x[()])
            for x, kind in zip(parts, self._kinds, strict=True)
        ]

    def _rate(self, point: Array) -> Array:
        with self._system.as_solved():
            y = settle(point[1 : 1 + self._size])
            return self._system.rate(weaken(point[0]), y, *self._params(point))

    def adjoint(self, wanted: Sequence[bool]) -> CompiledFunction:
        """From ``[t, a, y, parameters]`` to ``-a f_y``, followed by ``-a f_p`` for each wanted parameter."""
        if (key := tuple(wanted)) not in self._adjoints:
            self._adjoints[key] = CompiledFunction(partial(self._adjoint, (True, *key)))
        return self._adjoints[key]

    def _adjoint(self, wanted: Sequence[bool], point: Array) -> Array:
        a, y = (settle(point[1 + k * self._size : 1 + (k + 1) * self._size]) for k in range(2))
        args = [y, *self._params(point)]
        with self._system.as_solved():
            shares = pullback(partial(self._system.rate, weaken(point[0])), args, wanted)(-a)
        spaces = [space_of(x) if is_wanted else None for x, is_wanted in zip(args, wanted, strict=True)]
        return Packer(spaces, as_reals=True).join(shares)

    def may_jump(self, moving: Sequence[bool]) -> bool:
        """Whether any way through the rate makes a decision from the state or from a moving parameter."""
        if (key := (*moving, len(self.rate.examples))) not in self._decides:
            points = [
                (float(x[0]), [x[1 : 1 + self._size].copy(), *self._params(x)]) for x in self.rate.examples
            ]
            with self._system.as_solved():
                self._decides[key] = any(
                    makes_decisions(self._system.rate, *x, [True, *moving]) for x in points
                )
        return self._decides[key]
