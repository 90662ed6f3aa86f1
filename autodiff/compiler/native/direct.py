"""A whole call of an Executable in native code, for arguments laid out like some that it has seen.

In Python, looking at the arguments and copying them in takes longer than a small Program does. This does the
same as `Executable.__call__` and `Frame.run`, through Python's C API and the public fields of an array.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autodiff.compiler import recycling
from autodiff.compiler.frames import Frame
from autodiff.compiler.native.builtins import ONE_ARGUMENT, TYPE, as_builtin
from autodiff.compiler.native.interpreter import interpreter
from autodiff.compiler.native.intrinsics import MEMORY
from autodiff.compiler.native.kernels import address_of, address_of_c, compile_kernel, fingerprint
from autodiff.compiler.native.threads import POOL
from autodiff.compiler.operations import WRONG_PATH
from autodiff.compiler.program import GuardFailed

_C_API = """PyTuple_Size PyTuple_GetItem PyTuple_New PyTuple_SetItem PyList_GetItem PyList_Append
PyObject_SetItem PyObject_CallNoArgs PyObject_CallOneArg PyObject_RichCompareBool PyErr_Clear PyErr_SetNone
PyEval_SaveThread PyEval_RestoreThread Py_IncRef Py_DecRef""".split()
_OBJECTS = "frame idle pop readers expected finish miss failure ellipsis".split()
_NUMBERS = "runs interpreter table start stop inputs outputs pool workers is_long memmove patches".split()
_ARRAYS = "places bases offsets addresses".split()
_FIELDS = [*_NUMBERS, *_OBJECTS, *_ARRAYS, *_C_API]
_DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE = range(TYPE + 1, TYPE + 7)  # the fields of an array
_SHORT = 100_000  # cycles, for which other threads can wait
_EQUAL = 2  # Py_EQ

# The plan has a word for each of `_FIELDS`, which is written here as <name>. Four words follow for each input
# and output. An input's are its type, an array like it, its window, and the bytes to copy if it is dense.
# An output's are a function that makes it, the argument for that, and whether it is written in place.
# As in all of the C API, a result of 0 means that an exception is set.
_SOURCE = f"""\
def kernel(owner, args):
    plan = word(owner, {_DATA})
    if not fits(plan, args):
        return new_reference(plan, <miss>)
    for k in range(call(<PyTuple_Size>, <readers>, 0, 0)):
        found = call(<PyObject_CallNoArgs>, call(<PyTuple_GetItem>, <readers>, k, 0), 0, 0)
        if found == 0:
            return 0
        is_expected = found == call(<PyList_GetItem>, <expected>, k, 0)
        call(<Py_DecRef>, found, 0, 0)
        if not is_expected:
            return new_reference(plan, <miss>)
    frame = call(<PyObject_CallNoArgs>, <pop>, 0, 0)
    if frame == 0:  # other threads are using them all
        call(<PyErr_Clear>, 0, 0, 0)
        return new_reference(plan, <miss>)
    outputs = run(plan, args) if frame == <frame> else new_reference(plan, <miss>)
    if call(<PyList_Append>, <idle>, frame, 0) & 1:
        call(<Py_DecRef>, outputs, 0, 0)
        outputs = 0
    call(<Py_DecRef>, frame, 0, 0)
    if outputs == 0 or outputs == <miss> or <finish> == 0:
        return outputs
    result = call(<PyObject_CallOneArg>, <finish>, outputs, 0)
    call(<Py_DecRef>, outputs, 0, 0)
    return result

def new_reference(plan, x):
    call(<Py_IncRef>, x, 0, 0)
    return x

def fits(plan, args):
    if call(<PyTuple_Size>, args, 0, 0) != <inputs> or peek(<pool>, 0) < <workers>:
        return False
    for k in range(<inputs>):
        row, x = plan + {8 * len(_FIELDS)} + 32 * k, call(<PyTuple_GetItem>, args, k, 0)
        if word(x, {TYPE}) != word(row, 0) or (word(row, 1) != 0 and not is_like(plan, x, word(row, 1))):
            return False
    return True

def is_like(plan, x, model):
    ndim = word(model, {_NDIM}) & 255
    if word(x, {_NDIM}) & 255 != ndim:
        return False
    for field in ({_SHAPE}, {_STRIDES}):
        for axis in range(ndim):
            if word(word(x, field), axis) != word(word(model, field), axis):
                return False
    return call(<PyObject_RichCompareBool>, word(x, {_DTYPE}), word(model, {_DTYPE}), {_EQUAL}) & 3 == 1

def run(plan, args):
    for k in range(<inputs>):
        row, x = plan + {8 * len(_FIELDS)} + 32 * k, call(<PyTuple_GetItem>, args, k, 0)
        if word(row, 2) == 0:
            poke(<addresses>, k, word(x, {_DATA}))
        elif word(row, 3) != 0:
            call(<memmove>, word(word(row, 2), {_DATA}), word(x, {_DATA}), word(row, 3))
        elif call(<PyObject_SetItem>, word(row, 2), <ellipsis>, x) & 1:
            return 0
    outputs = call(<PyTuple_New>, <outputs>, 0, 0)
    if outputs == 0 or not make_outputs(plan, outputs, True):
        return 0
    for k in range(<patches>):
        poke(<table>, word(<places>, k), word(<addresses>, word(<bases>, k)) + word(<offsets>, k))
    state = call(<PyEval_SaveThread>, 0, 0, 0) if <is_long> else 0
    failure = call(<interpreter>, <table>, <start>, <stop>)
    if state != 0:
        call(<PyEval_RestoreThread>, state, 0, 0)
    if failure == 0:
        poke(plan, 0, <runs> + 1)
        return outputs if make_outputs(plan, outputs, False) else 0
    call(<Py_DecRef>, outputs, 0, 0)
    if failure != {WRONG_PATH}:
        return new_reference(plan, <miss>)
    call(<PyErr_SetNone>, <failure>, 0, 0)
    return 0

def make_outputs(plan, outputs, in_place):
    for k in range(<outputs>):
        row = plan + {8 * len(_FIELDS)} + 32 * (<inputs> + k)
        if word(row, 2) == in_place:
            output = call(<PyObject_CallOneArg>, word(row, 0), word(row, 1), 0)
            if output == 0:
                call(<Py_DecRef>, outputs, 0, 0)
                return False
            call(<PyTuple_SetItem>, outputs, k, output)
            if in_place:
                poke(<addresses>, <inputs> + k, word(output, {_DATA}))
    return True
"""


class _Plan(np.ndarray):
    kept: list[Any]  # the objects that its words point to


class Direct:
    """The native way into one frame, which it takes from the end of the list `idle` for each run.

    Attributes
    ----------
    call : takes the tuple of arguments, and gives ``finish(outputs)``, or their tuple if `finish` is None.
        It gives `miss` if the call must go the usual way, and raises `GuardFailed` as that would.
    expected : what each of the functions `readers` must give for a call to go ahead
    """

    def __init__(
        self,
        frame: Frame,
        idle: list[Frame],
        args: Sequence[Any],
        readers: tuple[Callable[[], object], ...],
        finish: Callable[[tuple], Any] | None,
        miss: object,
    ) -> None:
        self.frame, self.expected = frame, [miss] * len(readers)
        linked, large = frame.linked, dict(frame.large)
        kept: list[Any] = []

        def held(*objects: Any) -> list[int]:
            kept.extend(objects)
            return [0 if x is None else id(x) for x in objects]

        words = [0, address_of(interpreter()), frame.address, *frame.stages[0], len(args), len(frame.outputs)]
        words += [
            POOL,
            linked.threads - 1,
            linked.cycles > _SHORT,
            address_of_c(ctypes.memmove),
            len(linked.patches),
        ]
        words += held(frame, idle, idle.pop, readers, self.expected, finish, miss, GuardFailed, ...)
        kept.append(addresses := np.zeros(len(args) + len(frame.outputs), np.int64))
        words += [
            a.ctypes.data for a in (linked.patches, linked.patch_bases, linked.patch_offsets, addresses)
        ]
        words += [address_of_c(ctypes.pythonapi[name]) for name in _C_API]
        for arg, window in zip(args, frame.inputs, strict=True):
            model = (
                as_strided(np.empty(1, arg.dtype), arg.shape, arg.strides)
                if type(arg) is np.ndarray
                else None
            )
            is_dense = model is not None and window is not None and arg.strides == window.strides
            words += [
                *held(type(arg), model, window),
                arg.nbytes if is_dense and arg.dtype == window.dtype else 0,
            ]
        for position, (window, take) in enumerate(frame.outputs, len(args)):
            if window is None:
                make = partial(recycling.empty, dtype=large[position].buffer.dtype, smallest=frame.recycled)
                words += [*held(make, large[position].shape), 1, 0]
            else:
                words += [*held(take, window), 0, 0]
        self._words = np.array(words, np.int64)
        plan = self._words.view(_Plan)
        plan.kept = kept
        self.call = _builtin()(plan)

    def take_runs(self) -> int:
        """How many calls it has served since it was last asked."""
        runs, self._words[0] = int(self._words[0]), 0
        return runs


def can_be_direct(frame: Frame, args: Sequence[Any]) -> bool:
    """Whether a frame needs neither NumPy nor a copy of a large argument, to run these."""
    large = [(args[position], ref) for position, ref in frame.large if position < len(args)]
    return frame.is_one_stretch and all(arg.flags["C" if ref.is_dense else "F"] for arg, ref in large)


@cache
def _builtin() -> Callable[[object], Any]:
    source = _SOURCE
    for position, field in enumerate(_FIELDS):
        source = source.replace(f"<{field}>", f"word(plan, {position})")
    kernel = compile_kernel(source, "int64(int64, int64)", MEMORY, fingerprint())
    return as_builtin(kernel, b"replay", ONE_ARGUMENT)
