"""Frames: the memory of one run of a linked Program. Each thread that runs it at once has its own."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from autodiff.compiler import recycling
from autodiff.compiler.linking import Linked, Stretch
from autodiff.compiler.lowering import Lowered
from autodiff.compiler.native.interpreter import interpreter
from autodiff.compiler.native.threads import start_workers
from autodiff.compiler.operations import DECLINED, Call, Ref
from autodiff.compiler.program import GuardFailed, Value
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.products import matmul


class Declined(GuardFailed):
    """The kernels assume something that does not hold for these inputs."""


def _window(memory: np.ndarray, start: int, ref: Ref) -> np.ndarray:
    dtype = ref.buffer.dtype
    if 0 in ref.shape:
        return np.empty(ref.shape, dtype)
    strides = [stride * dtype.itemsize for stride in ref.strides]
    return np.ndarray(ref.shape, dtype, memory, start + ref.offset * dtype.itemsize, strides)


def _as_kind(kind: type) -> Callable[[np.ndarray], Array] | None:
    """What turns a window into the Python type that the recording saw."""
    if kind is np.ndarray:
        return None
    return itemgetter(()) if issubclass(kind, np.generic) else np.ndarray.item


class Frame:
    """A workspace, and the table with its addresses. It holds no array of the user's between runs."""

    def __init__(self, lowered: Lowered, linked: Linked, outputs: Sequence[Value], recycled: int) -> None:
        self.linked, self.recycled, dispatcher = linked, recycled, interpreter()
        self.interpret = dispatcher.get_overload(dispatcher.signatures[0])  # type: ignore[attr-defined]
        memory = np.empty(linked.size + 64, np.uint8)
        self.workspace = memory[-memory.ctypes.data % 64 :]
        self.table = linked.words + linked.in_workspace * self.workspace.ctypes.data
        self.address = self.table.ctypes.data

        ends = [*lowered.inputs, *lowered.outputs]
        self.large = [(position, ends[position]) for position in set(linked.external.values())]
        windows = [None if ref.buffer in linked.external else self._fixed_window(ref) for ref in ends]
        self.inputs: list[Any] = windows[: len(lowered.inputs)]
        self.outputs: list[tuple[Any, Any]] = [
            (window, _as_kind(value.kind) or np.ndarray.copy)
            for window, value in zip(windows[len(self.inputs) :], outputs, strict=True)
        ]
        self.stages: list[Any] = [self._prepare(s) if isinstance(s, Call) else s for s in linked.stages]
        self.is_one_stretch = len(self.stages) == 1 and type(self.stages[0]) is Stretch
        self.is_simple = self.is_one_stretch and not self.large and linked.threads == 1
        self.ports = self.address, self.inputs, [window for window, _ in self.outputs]

    def _fixed_window(self, ref: Ref) -> np.ndarray:
        if ref.buffer.data is not None:
            return _window(ref.buffer.data, 0, ref)
        return _window(self.workspace, self.linked.offsets[ref.buffer], ref)

    def run(self, args: Sequence[Array]) -> list[Array]:
        """The outputs, as new arrays. Raises `GuardFailed` if the Program does not fit the arguments."""
        if self.is_simple:
            for window, arg in zip(self.inputs, args):
                window[...] = arg
            self._run_stretch(self.stages[0])
            return [take(window) for window, take in self.outputs]

        for window, arg in zip(self.inputs, args):
            if window is not None:
                window[...] = arg
        large = self._attach(args)
        start_workers(self.linked.threads)
        if self.is_one_stretch:
            self._run_stretch(self.stages[0])
        else:
            self._run_stages(large)
        ends = enumerate(self.outputs, len(self.inputs))
        return [large[position] if window is None else take(window) for position, (window, take) in ends]

    def _attach(self, args: Sequence[Array]) -> dict[int, np.ndarray]:
        """Point the table at the large inputs, and at new arrays for the large outputs."""
        large, addresses = {}, np.zeros(len(self.inputs) + len(self.outputs), np.int64)
        for position, ref in self.large:
            if position >= len(args):
                array = recycling.empty(ref.shape, ref.buffer.dtype, self.recycled)
            else:
                array = np.asarray(args[position], order="C" if ref.is_dense else "F")
                if array.shape != ref.shape or array.dtype != ref.buffer.dtype:
                    raise GuardFailed
            large[position], addresses[position] = array, array.ctypes.data
        linked = self.linked
        self.table[linked.patches] = addresses[linked.patch_bases] + linked.patch_offsets
        return large

    @np.errstate(all="ignore")
    def _run_stages(self, large: dict[int, np.ndarray]) -> None:
        for stage in self.stages:
            if type(stage) is Stretch:
                self._run_stretch(stage)
            else:
                stage(large)

    def _run_stretch(self, stretch: Stretch) -> None:
        if failure := self.interpret(self.address, *stretch):
            raise Declined if failure == DECLINED else GuardFailed

    def _finder(self, ref: Ref) -> Callable[[dict[int, np.ndarray]], np.ndarray]:
        position = self.linked.external.get(ref.buffer)
        if position is not None:
            return lambda large: _window(large[position], 0, ref)
        window = self._fixed_window(ref)
        return lambda large: window

    def _prepare(self, call: Call) -> Any:
        """A function that runs one instruction through NumPy."""
        step = call.instruction
        primitive, function, options = step.primitive, step.primitive.function, step.options
        operands = [
            (
                ref and self._finder(ref),
                None if primitive.in_place and not k else _as_kind(value.kind),
                value.constant,
            )
            for k, (ref, value) in enumerate(zip(call.operands, step.operands, strict=True))
        ]
        results = [self._finder(ref) for ref in call.results]
        takes_out = primitive is matmul or (type(function) is np.ufunc and function.nout == 1 and not options)

        def run(large: dict[int, np.ndarray]) -> None:
            args = [
                constant if find is None else convert(find(large)) if convert else find(large)
                for find, convert, constant in operands
            ]
            if takes_out:
                function(*args, out=results[0](large))
                return
            out = function(*args, **options)
            if not primitive.in_place:
                parts = out if type(out) is tuple else (out,)
                if [space_of(part) for part in parts] != [value.space for value in step.results]:
                    raise GuardFailed  # such as a mask that now picks more elements
                for find, part in zip(results, parts):
                    find(large)[...] = part

        return run
