"""What is known of code that is not walked: NumPy, SciPy, the standard library and autodiff itself."""

import builtins
import datetime
import decimal
import fractions
import functools
import inspect
import logging
import mmap
import pathlib
import re
import sys
import sysconfig
import threading
import types
from typing import Any

import numpy as np

from autodiff.core.spaces import Space

_PACKAGES = {"autodiff", "numba", "numpy", "optree", "pandas", "scipy", "xarray"}
_STANDARD = sysconfig.get_path("stdlib")

VALUES = (
    *(type(None), int, float, complex, str, bytes, range, type(...), type(NotImplemented)),
    *(np.number, np.bool, np.datetime64, np.dtype, decimal.Decimal, fractions.Fraction, pathlib.PurePath),
    *(datetime.date, datetime.time, datetime.timedelta),
)
"""Immutable types, of which an equal instance is as good as the same one."""

INERT = (
    *(types.CodeType, types.GetSetDescriptorType, types.MemberDescriptorType, types.GenericAlias, re.Pattern),
    *(types.WrapperDescriptorType, types.MethodDescriptorType, types.ClassMethodDescriptorType, Space),
    *(type(threading.Lock()), type(threading.RLock()), logging.Logger, logging.LoggerAdapter, mmap.mmap),
    *(types.UnionType, datetime.tzinfo, np.finfo, np.iinfo),
    *([type(vars(functools)["Placeholder"])] if sys.version_info >= (3, 14) else []),
    *([vars(builtins)["sentinel"]] if sys.version_info >= (3, 15) else []),
)
"""Types that hold nothing that could change an answer."""

CACHES = {"_abc_impl", "_has_canonical_format", "_has_sorted_indices", "__slotnames__", "dispatch_cache"}
"""Names that libraries fill in for themselves."""

DRAWING_METHODS = {"rvs", "sample", "resample", "random_state"}
"""Methods of SciPy's and pandas's objects that may draw from NumPy's global generator."""

CALLED_UNSEEN = ("keys", "matvec", "rmatvec", "matmat", "rmatmat")
"""Methods of a user's object that run with no mention: for ``**x``, and in SciPy's iterative solvers."""

_OUTSIDE_MODULES = set(
    "time timeit posix nt secrets uuid socket _socket subprocess glob shutil tempfile genericpath fileinput "
    "sqlite3 _sqlite3 urllib http getpass resource gzip bz2 lzma zipfile tarfile shelve "
    "concurrent multiprocessing".split()
)
_OUTSIDE_NAMES = {
    "builtins": "input open eval exec __import__",
    "io": "open FileIO",
    "_io": "open FileIO",
    "codecs": "open",
    "os": "walk popen fdopen",
    "importlib": "import_module reload",
    "random": "SystemRandom",
    "threading": "Thread Timer",  # a recording sees nothing of what another thread reads and assigns
    "datetime": "now today utcnow",
    "pathlib": "open read_text read_bytes exists is_file is_dir stat iterdir glob rglob",
    "numpy": "load loadtxt genfromtxt fromfile fromregex memmap open_memmap",
    "scipy": "loadmat load_npz mmread read",
    "pandas": "now today",
}
_REFLECTION = set(
    "getattr hasattr vars dir attrgetter methodcaller asdict astuple getmembers getattr_static dumps".split()
)
_DRAWING = {"seed", "ranf", "sample", "rand", "randn"}
_SEEDED = set("default_rng RandomState SeedSequence PCG64 PCG64DXSM MT19937 Philox SFC64 Random seed".split())


def is_library(module: str | None) -> bool:
    """Whether the module of this name is one that is not walked."""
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


def origin(function: Any) -> tuple[str, str]:
    """The package and the name of a library's function or class."""
    owner = getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or getattr(owner, "__module__", "")
    return str(module).partition(".")[0], getattr(function, "__name__", "")


def reads_outside(package: str, name: str) -> bool:
    """Whether a function reads a clock, a file, entropy, code that is given as text, or a worker's result."""
    if package in _OUTSIDE_MODULES:
        return name not in ("sleep", "fspath")
    return name in _OUTSIDE_NAMES.get(package, "").split() or (package, name[:5]) == ("pandas", "read_")


def reflects(package: str, name: str) -> bool:
    """Whether a function reads attributes whose names need not stand in the code."""
    return name in _REFLECTION and package != "numpy"


def constructs(package: str, name: str) -> bool:
    """Whether a function calls the class of its argument."""
    return package in ("dataclasses", "copy") and name == "replace"


def takes_seed(package: str, name: str) -> bool:
    """Whether a function seeds a generator, from the system's entropy unless it is given a seed."""
    return package in ("numpy", "random") and name in _SEEDED


def may_draw(package: str, function: Any) -> bool:
    """Whether a function may draw from NumPy's global generator without being one of its methods."""
    if package != "scipy":
        return package == "numpy" and getattr(function, "__name__", "") in _DRAWING
    try:
        return not {"rng", "seed", "random_state"}.isdisjoint(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return False


def is_library_code(value: Any) -> bool:
    """Whether this is a function or class that is not walked."""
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
    return issubclass(kind, (types.BuiltinFunctionType, np.ufunc)) or kind.__name__ in compiled


def is_wrapper(value: Any) -> bool:
    """Whether an object only stands for its ``__wrapped__``. A primitive has rules too."""
    kind = type(value)
    is_ours = kind.__module__.partition(".")[0] in ("autodiff", "numba") and not hasattr(kind, "defvjp")
    return (is_ours or kind.__name__ == "_lru_cache_wrapper") and hasattr(value, "__wrapped__")
