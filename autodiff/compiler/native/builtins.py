"""Kernels as builtin functions of Python. They get the addresses of objects, with nothing unpacked."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.compiler.native.kernels import address_of

TYPE = object.__basicsize__ // 8 - 1
"""The place of an object's type, in words. An array's public fields, or a float's value, follow it."""

ANY_ARGUMENTS, ONE_ARGUMENT = 1, 8  # METH_VARARGS, which passes their tuple, and METH_O


def as_builtin(kernel: Any, name: bytes, convention: int) -> Callable[[object], Any]:
    """What binds ``kernel(owner, arguments)`` to an owner. Call it once for a kernel, which is kept for good.

    As in all of the C API, the kernel gives a new reference, or 0 if it has set an exception.
    """
    label = ctypes.create_string_buffer(name)
    definition = np.array(
        [ctypes.addressof(label), address_of(kernel), convention, 0], np.int64
    )  # PyMethodDef
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((definition, label, kernel)))  # they must outlast every call
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new, address = prototype(("PyCFunction_NewEx", ctypes.pythonapi)), definition.ctypes.data
    return lambda owner: new(address, owner, None)
