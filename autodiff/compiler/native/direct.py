"""`Frame.run` in native code, for arguments laid out like some that it has seen.

In Python, looking at the arguments and copying them in takes longer than a small Program does. This is a
built-in function of the tuple of arguments. It gives the tuple of outputs, or else False if a guard of the
Program fails, or None for any other reason. It uses Python's C API, and the public fields of an array.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autodiff.compiler import recycling
from autodiff.compiler.native.interpreter import interpreter
from autodiff.compiler.native.kernels import address_of, compile_kernel, fingerprint
from autodiff.compiler.native.threads import POOL
from autodiff.compiler.operations import WRONG_PATH

if TYPE_CHECKING:
    from autodiff.compiler.frames import Frame

_C_API = """PyTuple_Size PyTuple_GetItem PyTuple_New PyTuple_SetItem PyObject_SetItem PyObject_CallOneArg
PyObject_RichCompareBool PyEval_SaveThread PyEval_RestoreThread Py_IncRef Py_DecRef""".split()
_HEADER = """interpreter table start stop inputs outputs pool workers patches places bases offsets addresses
memmove none false ellipsis""".split()
_FIELDS = [*_C_API, *_HEADER]
_TYPE = object.__basicsize__ // 8 - 1  # in words, as are the fields of an array that follow it
_DATA, _NDIM, _SHAPE, _STRIDES, _, _DTYPE = range(_TYPE + 1, _TYPE + 7)
_EQUAL, _ONE_ARGUMENT = 2, 8  # Py_EQ and METH_O

# The plan has `_FIELDS`, and then four words for each input and output. An input's are its type, an array
# like it, its window, and the bytes to copy if it is dense. An output's are a function that makes it, the
# argument for that, and whether it is written in place.
_SOURCE = f"""\
def kernel(owner, args):
    plan = word(owner, {_DATA})
    count, rows = <inputs>, plan + {8 * len(_FIELDS)}
    if call(<PyTuple_Size>, args, 0, 0) != count or peek(<pool>, 0) < <workers>:
        return new_reference(plan, <none>)
    for k in range(count):
        row, x = rows + 32 * k, call(<PyTuple_GetItem>, args, k, 0)
        model, window = word(row, 1), word(row, 2)
        if word(x, {_TYPE}) != word(row, 0) or (model != 0 and not is_like(plan, x, model)):
            return new_reference(plan, <none>)
        if window == 0:
            poke(<addresses>, k, word(x, {_DATA}))
        elif word(row, 3) != 0:
            call(<memmove>, word(window, {_DATA}), word(x, {_DATA}), word(row, 3))
        elif call(<PyObject_SetItem>, window, <ellipsis>, x) & 1:
            return 0
    result = call(<PyTuple_New>, <outputs>, 0, 0)
    if result == 0 or not make_outputs(plan, result, 1):
        return 0
    for k in range(<patches>):
        poke(<table>, word(<places>, k), word(<addresses>, word(<bases>, k)) + word(<offsets>, k))
    state = call(<PyEval_SaveThread>, 0, 0, 0)
    failure = call(<interpreter>, <table>, <start>, <stop>)
    call(<PyEval_RestoreThread>, state, 0, 0)
    if failure != 0:
        call(<Py_DecRef>, result, 0, 0)
        return new_reference(plan, <false> if failure == {WRONG_PATH} else <none>)
    return result if make_outputs(plan, result, 0) else 0

def new_reference(plan, x):
    call(<Py_IncRef>, x, 0, 0)
    return x

def is_like(plan, x, model):
    ndim = word(model, {_NDIM}) & 255
    if word(x, {_NDIM}) & 255 != ndim:
        return False
    for field in ({_SHAPE}, {_STRIDES}):
        for axis in range(ndim):
            if word(word(x, field), axis) != word(word(model, field), axis):
                return False
    return call(<PyObject_RichCompareBool>, word(x, {_DTYPE}), word(model, {_DTYPE}), {_EQUAL}) & 3 == 1

def make_outputs(plan, result, in_place):
    for k in range(<outputs>):
        row = plan + {8 * len(_FIELDS)} + 32 * (<inputs> + k)
        if word(row, 2) == in_place:
            output = call(<PyObject_CallOneArg>, word(row, 0), word(row, 1), 0)
            if output == 0:
                call(<Py_DecRef>, result, 0, 0)
                return False
            call(<PyTuple_SetItem>, result, k, output)
            if in_place:
                poke(<addresses>, <inputs> + k, word(output, {_DATA}))
    return True
"""


class _Plan(np.ndarray):
    """The words that the kernel reads. It keeps alive the objects that they point to."""

    kept: list[Any]


def direct_call(frame: "Frame", args: Sequence[Any]) -> Callable[[tuple], Any] | None:
    """The function for a frame and arguments like these. None if they must be copied or converted."""
    linked, large, rows = frame.linked, dict(frame.large), []
    kept: list[Any] = [
        frame.table,
        frame.workspace,
        linked,
        addresses := np.zeros(len(args) + len(frame.outputs), np.int64),
    ]

    def held(x: Any) -> int:
        kept.append(x)
        return 0 if x is None else id(x)

    if sys.byteorder != "little":
        return None
    for position, (arg, window) in enumerate(zip(args, frame.inputs, strict=True)):
        is_array = type(arg) is np.ndarray
        if window is None and not arg.flags["C" if large[position].is_dense else "F"]:
            return None
        model = as_strided(np.empty(1, arg.dtype), arg.shape, arg.strides) if is_array else None
        is_dense = (
            is_array and window is not None and (arg.dtype, arg.strides) == (window.dtype, window.strides)
        )
        rows += [held(type(arg)), held(model), held(window), arg.nbytes if is_dense else 0]
    for position, (window, take) in enumerate(frame.outputs, len(args)):
        if window is None:
            make = partial(recycling.empty, dtype=large[position].buffer.dtype, smallest=frame.recycled)
            rows += [held(make), held(large[position].shape), 1, 0]
        else:
            rows += [held(take), held(window), 0, 0]
    patches = [linked.patches, linked.patch_bases, linked.patch_offsets, addresses]
    header = [address_of(interpreter()), frame.address, *frame.stages[0], len(args), len(frame.outputs)]
    header += [POOL, linked.threads - 1, len(linked.patches), *[array.ctypes.data for array in patches]]
    header += [_address(ctypes.memmove), id(None), id(False), id(...)]
    plan = np.array([_address(ctypes.pythonapi[name]) for name in _C_API] + header + rows, np.int64).view(
        _Plan
    )
    plan.kept = kept
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return new(("PyCFunction_NewEx", ctypes.pythonapi))(_kernel()[0].ctypes.data, plan, None)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _kernel() -> tuple[np.ndarray, Any]:
    """Its `PyMethodDef`, and what that points to."""
    from autodiff.compiler.native.intrinsics import MEMORY

    source, name = _SOURCE, ctypes.create_string_buffer(b"replay")
    for position, field in enumerate(_FIELDS):
        source = source.replace(f"<{field}>", f"word(plan, {position})")
    function = compile_kernel(source, "int64(int64, int64)", MEMORY, fingerprint())
    definition = np.array([ctypes.addressof(name), address_of(function), _ONE_ARGUMENT, 0], np.int64)
    result = definition, (name, function)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(result))  # functions may outlast this module, at exit
    return result
