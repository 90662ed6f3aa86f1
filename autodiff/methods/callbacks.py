"""A solver's callback as Programs, which a loop in native code can call.

The loop is compiled once for the machine. It calls each Program through the interpreter, so a new callback
costs a recording, and no wait for the compiler.
"""

import inspect
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.compiler.native.kernels import address_of, compile_kernel, fingerprint
from autodiff.compiler.tracing import Trace
from autodiff.core.primitive import settle
from autodiff.core.progenitor import isolated
from autodiff.core.spaces import Array, space_of
from autodiff.fastpath.policy import executable
from autodiff.primitives.shapes import weaken
from autodiff.transforms.packing import Packer

if TYPE_CHECKING:
    from autodiff.compiler.executable import Executable
    from autodiff.compiler.frames import Frame

_MOST_PATHS = 16


class NotCompilableError(Exception):
    """A function cannot be recorded, or takes too many ways. Its solvers must call it as it is."""


class CompiledFunction:
    """``function(head, *params)``, with a Program for each way that its branches have gone.

    It takes a *point*: a real vector, `head`, and then the numbers of parameters like `params`. It gives a
    real vector.

    Attributes
    ----------
    examples : the point at which each Program was recorded
    """

    def __init__(self, function: Callable[..., Array], head: int, params: Sequence[Array]) -> None:
        self.function, self._head, self._kinds = function, head, [type(param) for param in params]
        self._packer = Packer([space_of(param) for param in params], as_reals=True)
        self.examples: list[np.ndarray] = []
        self._paths: list[Executable] = []
        self._thread = threading.local()

    def point(self, params: Sequence[Array]) -> np.ndarray:
        """A new point, in which the parameters are filled in."""
        parts = [self._packer.join(params)] if "c" in self._packer.kinds else params
        return np.concatenate([np.zeros(self._head), *parts], axis=None)

    def arguments(self, point: Array) -> list[Array]:
        """The head and the parameters."""
        pairs = zip(self._packer.split(point[self._head :]), self._kinds, strict=True)
        params = [x if kind is np.ndarray else weaken(x[()]) if kind is float else x[()] for x, kind in pairs]
        return [settle(x) for x in (point[: self._head], *params)]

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
                trace.output(settle(self.function(*self.arguments(trace.input(point.copy())))))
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


def _own_frame(path: "Executable", example: np.ndarray) -> "Frame":
    while True:
        path((example,))
        with suppress(IndexError):  # another thread has taken it
            return path.idle.pop()


def _row(frame: "Frame") -> list[int]:
    from autodiff.compiler.native.interpreter import interpreter

    table, (point,), (out,) = frame.ports
    assert point is not None and out is not None
    return [address_of(interpreter()), table, *frame.stages[0], point.ctypes.data, out.ctypes.data]


# The compiler supplies these: a call through a function's address, and a load and a store at an address.
call: Any = None
fetch_real: Any = None
deposit_real: Any = None


def evaluate(paths: np.ndarray, point: np.ndarray, out: np.ndarray) -> bool:
    """Run the first Program whose guards hold. See `CompiledFunction.table` for the rows of `paths`."""
    for row in range(paths.shape[0]):
        for k in range(point.size):
            deposit_real(paths[row, 4] + 8 * k, point[k])
        if call(paths[row, 0], paths[row, 1], paths[row, 2], paths[row, 3]) == 0:
            for k in range(out.size):
                out[k] = fetch_real(paths[row, 5] + 8 * k)
            return True
    return False


def native_loop(loop: Callable[..., Any], signature: str, *helpers: Any, **constants: Any) -> Any:
    """Compile a function that calls `evaluate` and these helpers."""
    from autodiff.compiler.native.intrinsics import MEMORY

    texts = [inspect.getsource(function) for function in (evaluate, *helpers, loop)]
    source = "\n".join(texts).replace(f"def {loop.__name__}(", "def kernel(")
    notice = "autodiff: compiling a solver, once for this machine"
    return compile_kernel(source, signature, MEMORY | constants, f"{constants}{fingerprint()}", notice)
