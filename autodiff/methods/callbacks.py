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

    def table(self) -> int | None:
        """The address of the Programs' rows for native code on this thread, or None if one must call NumPy.

        A row has the interpreter's address, its three arguments, and the address and size in bytes of each
        vector. A zero follows the last row.
        """
        tiers = [path.is_promoted or path.runs_before_kernels <= 0 for path in self._paths]
        if getattr(self._thread, "tiers", None) != tiers:
            frames = [_own_frame(path, point) for path, point in zip(self._paths, self.examples)]
            rows = np.array([*[x for frame in frames if frame.is_simple for x in _row(frame)], 0], np.int64)
            address = rows.ctypes.data if all(frame.is_simple for frame in frames) else None
            vars(self._thread).update(tiers=tiers, frames=frames, rows=rows, address=address)
        return self._thread.address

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
    vectors = point.ctypes.data, point.nbytes, out.ctypes.data, out.nbytes
    return [address_of(interpreter()), table, *frame.stages[0], *vectors]


# The compiler supplies these: a call through a function's address, and loads and stores at an address.
call: Any = None
word: Any = None
poke: Any = None
fetch_real: Any = None
deposit_real: Any = None


def evaluate_at(paths: int, point: int, out: int) -> bool:
    """Run the first Program whose guards hold. All three are addresses: see `CompiledFunction.table`."""
    row = paths
    while word(row, 0):
        for k in range(0, word(row, 5), 8):
            deposit_real(word(row, 4) + k, fetch_real(point + k))
        if call(word(row, 0), word(row, 1), word(row, 2), word(row, 3)) == 0:
            for k in range(0, word(row, 7), 8):
                deposit_real(out + k, fetch_real(word(row, 6) + k))
            return True
        row += 64
    return False


def evaluate(paths: int, point: np.ndarray, out: np.ndarray) -> bool:
    """`evaluate_at`, for contiguous vectors."""
    return evaluate_at(paths, np.int64(point.ctypes.data), np.int64(out.ctypes.data))  # type: ignore[arg-type]


def native_loop(loop: Callable[..., Any], signature: str, *helpers: Any, **constants: Any) -> Any:
    """Compile a function that calls `evaluate` and these helpers."""
    from autodiff.compiler.native.intrinsics import MEMORY

    functions: list[Any] = [evaluate_at, evaluate, *helpers, loop]
    source = "\n".join(map(inspect.getsource, functions)).replace(f"def {loop.__name__}(", "def kernel(")
    notice = "autodiff: compiling a solver, once for this machine"
    return compile_kernel(source, signature, MEMORY | constants, f"{constants}{fingerprint()}", notice)
