"""Which calls into libraries give a result that depends on their arguments alone, and change nothing else.

A package that is not listed here is taken to do anything.
"""

import inspect
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from autodiff.numpy.quirks import is_global_generator
from autodiff.reflection.libraries import is_library_code, module_of

_DRAWS = "rvs sample resample"
_TABLES = f"""{_DRAWS} query eval now today plot hist boxplot info pop insert update set_option to_csv to_json
    to_pickle to_parquet to_excel to_hdf to_sql to_netcdf to_zarr open_dataset open_dataarray load_dataset"""
_EXCEPTIONS = {
    **dict.fromkeys(
        """abc array bisect cmath collections copy dataclasses enum fractions functools hashlib heapq
        itertools math numba numbers optree re reprlib statistics string struct textwrap types
        typing _pytest""".split(),
        "",
    ),
    "autodiff": "fit",
    "builtins": "__import__ breakpoint eval exec globals input locals open print delattr",
    "contextlib": "chdir redirect_stderr redirect_stdout",
    "datetime": "now today utcnow",
    "json": "dump load",
    "numpy": """dump fromfile fromregex genfromtxt info load loadtxt memmap open_memmap printoptions save
        savetxt savez savez_compressed set_printoptions setbufsize seterr seterrcall tofile random""",
    "operator": "methodcaller",
    "pandas": _TABLES,
    "scipy": f"{_DRAWS} io load_npz save_npz qmc",
    "xarray": _TABLES,
}
IMPURE_NAMES = {package: frozenset(names.split()) for package, names in _EXCEPTIONS.items()}
"""For each package that is pure on the whole, the names in it that are not."""

GENERATORS = (
    *(np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence),
    random.Random,
)
_ONLY_START_AT_RANDOM = ("eigs", "eigsh", "svds", "iqr")  # the `rng` of iqr is a range
_SEED_PARAMETERS = ("rng", "seed", "random_state")

_CONTEXT_MANAGER = contextmanager(iter).__code__  # type: ignore[attr-defined]

_WRITING_FUNCTIONS = frozenset("at copyto fill_diagonal place put put_along_axis putmask shuffle".split())
_WRITING_METHODS = frozenset(
    "byteswap fill partition put resize setfield setflags sort __setitem__ __iadd__ __imul__".split()
)
_STEPS = ("step", "integrate")  # of the solvers in scipy.integrate. Elsewhere they compute a result.
_CHANGING_VERBS = ("add_", "close", "del", "extend", "reset", "set", "update")
_IN_PLACE = frozenset(f"i{name}" for name in "add and concat matmul mul or pow sub truediv xor".split())


def owner_of(function: Any) -> Any:
    """The object whose method this is, or None."""
    is_bound = type(function) in (MethodType, BuiltinFunctionType, MethodWrapperType)
    return function.__self__ if is_bound and not isinstance(function.__self__, ModuleType) else None


def home_of(function: Any) -> tuple[str, str]:
    """The module and the name of a library's callable."""
    owner, routine = owner_of(function), getattr(function, "__func__", function)
    if getattr(routine, "__code__", None) is _CONTEXT_MANAGER and is_library_code(routine.__wrapped__):
        routine = routine.__wrapped__
    if type(routine) is FunctionType:
        module = module_of(routine)
    elif hasattr(routine, "__objclass__"):
        module = routine.__objclass__.__module__
    elif owner is not None:
        classes = (owner if isinstance(owner, type) else type(owner)).__mro__
        module = next((cls for cls in classes if routine.__name__ in vars(cls)), classes[0]).__module__
    elif type(routine).__name__ == "fortran":
        module = "scipy.linalg"
    elif isinstance(routine, np.ufunc):
        module = "numpy"
    else:  # an object that wraps a function claims its module too
        module = getattr(routine, "__module__", None) if is_library_code(routine) else None
    return str(module or type(routine).__module__), getattr(routine, "__name__", type(routine).__name__)


def package_of(module: str) -> str:
    """The accelerator of a standard module, such as `_operator`, counts as that module."""
    package = module.partition(".")[0]
    return package if package in IMPURE_NAMES else package.removeprefix("_py_").lstrip("_")


def impurity(function: Any, args: tuple, kwargs: dict[str, Any]) -> str | None:
    """Why the result of a call cannot be kept in place of the call, or None if it can."""
    (module, name), owner = home_of(function), owner_of(function)
    package = package_of(module)
    if isinstance(function, type) and issubclass(function, BaseException):
        return None
    if isinstance(owner, GENERATORS) and name != "seed" and not isinstance(owner, random.SystemRandom):
        return f"it draws from the global generator of {package}" if is_global_generator(owner) else None
    if function is np.random.default_rng or (isinstance(function, type) and issubclass(function, GENERATORS)):
        seeds = (*args, *kwargs.values())
        return None if seeds and seeds[0] is not None else f"it calls {name} without a seed"
    if (
        package not in IMPURE_NAMES
        or (name in IMPURE_NAMES[package] and not module.startswith("scipy.signal"))  # its resample is pure
        or module.startswith(("numpy.random", "scipy.io", "scipy.stats._qmc", "pandas.io", "pandas.plotting"))
        or kwargs.get("inplace")
    ):
        return (
            f"it calls {name if package == 'builtins' else f'{package}.{name}'}, which a replay cannot repeat"
        )
    if package == "scipy" and name not in _ONLY_START_AT_RANDOM and _is_unseeded(function, kwargs):
        return f"it calls {name} without a seed"
    return None


def _is_unseeded(function: Any, kwargs: dict[str, Any]) -> bool:
    """Whether a function takes a seed, and so may draw random numbers, but is given none."""
    with suppress(TypeError, ValueError):
        if (
            type(function) is FunctionType
            and inspect.signature(function).parameters.keys() & _SEED_PARAMETERS
        ):
            return all(kwargs.get(name) is None for name in _SEED_PARAMETERS)
    return False


def changed_object(function: Any, args: Sequence[Any]) -> Any:
    """The object that an operator or a method of NumPy's or SciPy's changes, going by its name, or None."""
    (module, name), target = home_of(function), owner_of(function)
    if package_of(module) not in ("numpy", "scipy", "operator"):
        return None
    if target is None and args and (name.startswith("__") or package_of(module) == "operator"):
        target = args[0]
    is_stepper = isinstance(target, Iterator) or (module.startswith("scipy.integrate.") and name in _STEPS)
    verb = name.strip("_")
    changes = is_stepper or name in _WRITING_METHODS or verb in _IN_PLACE or verb.startswith(_CHANGING_VERBS)
    return target if changes else None


def written_arguments(function: Any, args: tuple, kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that one of NumPy's functions or methods writes to."""
    name, owner = getattr(function, "__name__", ""), owner_of(function)
    out = kwargs.get("out")
    written = list(out) if type(out) is tuple else [out]
    if isinstance(function, np.ufunc):
        written += args[function.nin :]
    elif isinstance(owner, np.ndarray):
        written += [owner] * (name in _WRITING_METHODS)
    elif name in _WRITING_FUNCTIONS or kwargs.get("overwrite_input") or (name == "nan_to_num" and kwargs):
        written += (*args, *kwargs.values())[:1]
    return written
