"""Telling the user's code from that of libraries: NumPy, SciPy, the standard library and autodiff itself."""

import datetime
import decimal
import fractions
import pathlib
import sys
import sysconfig
import types
from functools import cache
from typing import Any

import numpy as np

from autodiff.core.primitive import NUMBERS

DRAWING = frozenset({"bokeh", "matplotlib", "mpl_toolkits", "PIL", "plotly", "seaborn"})
_REPORTING = {"IPython", "ipykernel", "loguru", "rich", "tqdm"}
_PACKAGES = {*"autodiff dask numba numpy optree pandas polars scipy xarray".split(), *DRAWING, *_REPORTING}
_STANDARD = sysconfig.get_path("stdlib")

ATOMS = NUMBERS | {type(None), type(...), str, bytes, range, object, np.ufunc}
"""The commonest types that hold nothing that can change."""

CACHED = type(cache(len))
"""The class of a function under `functools.cache` or `lru_cache`."""

VALUES = (
    *(type(None), int, float, complex, str, bytes, range, type(...), type(NotImplemented)),
    *(np.number, np.bool, np.datetime64, np.dtype, decimal.Decimal, fractions.Fraction, pathlib.PurePath),
    *(datetime.date, datetime.time, datetime.timedelta),
)
"""Immutable types, of which an equal instance is as good as the same one."""


@cache
def is_library(module: str | None) -> bool:
    """Whether the module of this name is a library's."""
    if module == "_pytest.assertion.rewrite":  # under pytest every `assert` leads there, to word its failure
        return True
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _PACKAGES
    # A user's own statistics.py hides the standard one.
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or file.startswith((_STANDARD, sys.base_exec_prefix))


def is_native(cls: type) -> bool:
    """Whether a class is written in C, so that its instances may hold more than their attributes."""
    heap_type, immutable_type = 1 << 9, 1 << 8
    is_python = cls.__flags__ & (heap_type | immutable_type) == heap_type
    return not is_python or isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)


def module_of(function: Any) -> str | None:
    """The name of the module in which a callable was written.

    `wraps` changes a function's ``__module__``, but not its globals. Those made by `exec` may have no name.
    """
    name = function.__globals__.get("__name__") if type(function) is types.FunctionType else None
    return name or getattr(function, "__module__", None)


def is_library_code(value: Any) -> bool:
    """Whether this is a library's function or class."""
    kind = type(value)
    if kind is types.FunctionType:  # `wraps` changes a function's __module__, but not its globals
        return is_library(value.__globals__.get("__name__")) and "<doctest" not in value.__code__.co_filename
    if issubclass(kind, type):
        # A class that is made by `exec`, `make_dataclass` or a doctest claims a module that lacks it.
        module = str(value.__module__)
        is_stray = module.partition(".")[0] in ("builtins", "types", "abc", "autodiff") and (
            getattr(sys.modules.get(module), value.__name__, None) is not value
        )
        return is_native(value) or (is_library(module) and not is_stray)
    compiled = ("cython_function_or_method", "fused_cython_function", "_ArrayFunctionDispatcher", "fortran")
    is_compiled = kind.__name__ in compiled or kind.__module__ == "uarray"  # as scipy.fft's are
    return is_compiled or issubclass(kind, (types.BuiltinFunctionType, np.ufunc))


def is_wrapper(value: Any) -> bool:
    """Whether an object only stands for its ``__wrapped__``. A primitive has rules too."""
    kind = type(value)
    is_ours = kind.__module__.partition(".")[0] in ("autodiff", "numba") and not hasattr(kind, "defvjp")
    return (is_ours or kind is CACHED) and hasattr(value, "__wrapped__")
