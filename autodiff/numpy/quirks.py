"""Everything that leans on the private names or the inner workings of another library.

SciPy loads late, so the names of its private routines are in `autodiff.scipy.quirks`.

Each workaround says what it relies on, and has a test in `tests/numpy/test_quirks.py` that fails if that
changes. Most serve a function that never hands its call over, and recognise it by its frame.
"""

import dis
import importlib
import opcode
import os
import pickle
import random
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from traceback import walk_stack
from types import FrameType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from numpy._core import umath
from numpy.lib.stride_tricks import as_strided

from autodiff.core import updates
from autodiff.core.errors import LostDerivativeError, is_library_frame, package_of, user_frame, user_line
from autodiff.core.node import Node, disguises, layers
from autodiff.core.primitive import settle

# Python

MODULE_LOCKS: dict[str, Any] = getattr(importlib._bootstrap, "_module_locks", {})  # type: ignore[attr-defined]
"""The lock of each module that some thread is importing."""


def cache_words(instruction: str) -> int:
    """How many words of cache follow an instruction of bytecode."""
    table = opcode._inline_cache_entries  # type: ignore[attr-defined]
    return table[opcode.opmap[instruction]] if isinstance(table, list) else table.get(instruction, 0)


def free_lock(lock: Any) -> None:
    """Release a lock in the child of a fork, whichever thread held it."""
    lock._at_fork_reinit()


def _free_locks() -> None:
    """After a fork, the locks of Variables may be held by threads that no longer exist."""
    for lock in updates.all_locks:
        if not lock._is_owned():
            free_lock(lock)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_locks)


def is_formatting(caller: FrameType) -> bool:
    """Whether it is ``"%.3f" % x`` that asks for a float, as the ``%`` of a number or an array never does."""
    code, at = caller.f_code.co_code, caller.f_lasti
    return code[at : at + 2] == _REMAINDER


_REMAINDER = next(
    bytes([op.opcode, op.arg or 0]) for op in dis.get_instructions(lambda a, b: a % b) if op.argrepr == "%"
)


def is_half_imported(name: str) -> bool:
    return getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False)


# NumPy

CLIP: np.ufunc = umath.clip  # type: ignore[attr-defined]
"""The ufunc that the method `clip` of a plain array calls."""

UNSET: Any = np._NoValue  # type: ignore[attr-defined]
"""The default of an option that NumPy passes on only if it was given."""

ERROR_STATE: ContextVar[Any] | None = getattr(umath, "_extobj_contextvar", None)
"""Where `np.errstate` keeps its settings. Reading this is much quicker than `np.geterr`."""


def is_global_generator(owner: object) -> bool:
    """Whether this is the generator behind the functions of `np.random`, or those of `random`."""
    return owner is np.random.mtrand._rand or owner is random._inst  # type: ignore[attr-defined]


_AVERAGES = frozenset({"_mean", "_var", "_std", "_divide_by_count", "nanstd"})


def is_average(caller: FrameType) -> bool:
    """NumPy's averages never dispatch on a list, and make their result a plain scalar if it has a dtype."""
    return caller.f_code.co_name in _AVERAGES and package_of(caller) == "numpy"


def is_as_strided(caller: FrameType) -> bool:
    """`as_strided` never dispatches, and would apply a tracked array's strides to the memory of a copy."""
    return caller.f_code is as_strided.__code__


def is_shuffle(caller: FrameType, by_name: bool) -> bool:
    """NumPy's `shuffle` never dispatches, and swaps the rows of a foreign array as if they were no views.

    It is compiled and has no frame, so its reads and writes seem to come from a call in the user's code.
    Unless `by_name`, any compiled call that is not a `setitem` counts.
    """
    code = caller.f_code
    if "CALL" not in opcode.opname[code.co_code[caller.f_lasti]]:
        return False
    is_unknown = not is_library_frame(caller) and not any("setitem" in name for name in code.co_names)
    return "shuffle" in code.co_names or (is_unknown and not by_name)


def is_assertion(caller: FrameType) -> bool:
    """The functions of `numpy.testing` convert their arguments. They return nothing, so nothing is lost."""
    return caller.f_globals.get("__name__", "").startswith("numpy.testing")


def hides_its_cause(error: BaseException) -> bool:
    """Whether compiled code has raised this in place of our error, as NumPy does when `float` fails."""
    caught = getattr(error.__cause__, "__traceback__", None)
    return isinstance(error, SystemError) or (
        caught is not None and package_of(caught.tb_frame) == "autodiff"
    )


# What Python, NumPy, SciPy, Cython and numba say when they fail on tracked values without calling us.
OBJECT_ARRAY_MESSAGES = (
    r"dtype\('O'\)|dtype[ =]object|object arrays|data type.*object|has no callable \w+ method"
    r"|not supported for the input types|^'(float|int)' object has no attribute '(arctan2|hypot|fmod)'"
)
COMPILED_CODE_MESSAGES = (
    r"\b(Python)?(Node|Scalar|Dual|ScalarNode)\b'?\)?$|^No matching signature found|can't unbox array"
    r"|^bad argument type for built-in|^unsupported data types in input|^A scalar does not support"
    r"|^Invalid value '<TrackedColumn>|class 'autodiff\.|(^|from |type )(Python)?(Scalar|Dual)\b"
)
READ_ONLY_MESSAGES = r"(destination|array) is read-only"
DECIMAL_MESSAGES = r"^unsupported operand.*'decimal.Decimal'"
INTEGER_MESSAGES = (
    r"^'float\d+' object cannot be interpreted as an integer|^only integers, slices"
    r"|indices must be (of )?integer|or a single integer, got 'Node\("
)

# SciPy


def scalar_search() -> FrameType | None:
    """The call of SciPy's scalar minimiser, if it is that which asks. All we hear is its last `np.isnan`."""
    frame = user_frame()[0]
    return frame if frame.f_globals.get("__name__") == "scipy.optimize._optimize" else None


def search_arguments(call: FrameType) -> dict[str, Any] | None:
    """What `minimize_scalar` needs to make that search again. None if it is one step of a larger one."""
    method, given = call.f_code.co_name.removeprefix("_minimize_scalar_"), call.f_locals
    if method not in ("bounded", "brent", "golden") or any(
        "powell" in frame.f_code.co_name for frame, _ in walk_stack(call) if package_of(frame) == "scipy"
    ):
        return None
    options = {key: given[key] for key in ("xtol", "xatol", "maxiter") if key in given}
    region = {"bounds": given["bounds"]} if method == "bounded" else {"bracket": given["brack"]}
    return {"fun": given["func"], "args": given["args"], "method": method, "options": options, **region}


def cannot_survive_an_error(caller: FrameType) -> bool:
    """ODRPACK's wrapper corrupts its memory if it cannot convert what a model returned."""
    return caller.f_globals.get("__name__") == "scipy.odr._odrpack"


COPIES_RAW_MEMORY = {"squareform"}
"""The functions of SciPy that hand an array of any dtype to C, which corrupts one of objects."""

TAKES_FOR_REAL = set("angle imag iscomplex iscomplexobj isreal isrealobj norm real real_if_close".split())
TAKES_PARTS_OF_OBJECTS = bool(np.array([1j], object).imag[0])  # from NumPy 2.5 on
TAKES_FOR_REAL -= {"real", "imag", "iscomplex", "isreal"} if TAKES_PARTS_OF_OBJECTS else set()
MISSES_NAN = {"nan_to_num"}
GOES_WRONG_ON_OBJECTS = COPIES_RAW_MEMORY | TAKES_FOR_REAL | MISSES_NAN
"""The functions in Python that tell by the dtype alone what their first argument holds."""


# numba


def frozen_values(result: Any) -> list[tuple[str, Any]]:
    """The globals and closure variables in a compilation of numba's. One from its cache shows none."""
    blocks = getattr(result.type_annotation, "blocks", {}).values()
    values = [getattr(statement, "value", None) for block in blocks for statement in block.body]
    return [(each.name, each.value) for each in values if type(each).__name__ in ("Global", "FreeVar")]  # type: ignore[union-attr]


def dump_compilation(result: Any) -> bytes:
    """The bytes that numba's own cache would keep of a compilation."""
    return importlib.import_module("numba.core.serialize").dumps(result._reduce())


def load_compilation(context: Any, payload: bytes) -> Any:
    from numba.core.compiler import CompileResult
    from numba.core.runtime import rtsys

    rtsys.initialize(context)
    return CompileResult._rebuild(context, *pickle.loads(payload))


def numba_type(value: Any) -> NoReturn:
    """numba asks each argument for `_numba_type_`, just before it fails on ours with an error of its own."""
    if package_of(sys._getframe(1)) != "autodiff":
        importlib.import_module("autodiff.numpy.object_arrays").note_handover(value)
    raise AttributeError("_numba_type_")


# pandas takes an extension array for a column, but has no public way to make one of a bare tracked array.


@cache
def _columns() -> Any:
    return importlib.import_module("autodiff.numpy.labels.columns")


@cache
def _adoption() -> Any:
    return importlib.import_module("autodiff.numpy.labels.adoption")


def is_built(table: Any) -> bool:
    """Whether the constructor of a Series or a DataFrame has got as far as its values."""
    return "_mgr" in vars(table)


def stored_values(series: Any) -> Any:
    """What a Series holds. If ``table.mul(x)`` has made it, that is a bare tracked array."""
    return series._values


def columns_with_nodes(table: Any) -> list[int]:
    """The positions of the columns that hold objects, or a bare tracked array."""
    blocks = [block for block in table._mgr.blocks if block.is_object or isinstance(block.values, Node)]
    return [k for block in blocks for k in block.mgr_locs]


def replace_contents(table: Any, other: Any) -> None:
    table._mgr = other._mgr


class _ForPandas:
    """An attribute that a tracked value has only for certain functions of pandas."""

    def __init__(self, get: Callable[[Any, FrameType], Any], *askers: str) -> None:
        self.get, self.askers = get, askers

    def __get__(self, value: Any, owner: type | None = None) -> Any:
        asker = sys._getframe(1)
        is_listed = not self.askers or asker.f_code.co_name in self.askers
        if value is None or not is_listed or package_of(asker) != "pandas":
            raise AttributeError(f"{(owner or type(value)).__name__!r} object has no attribute {self.name!r}")
        return self.get(value, asker)

    name = ""


def _priority(value: Any, asker: FrameType) -> int | None:
    """A Series or a DataFrame leaves its operators to us, but ``table *= x`` cannot take that answer."""
    if asker.f_back is None or asker.f_back.f_code.co_name != "_inplace_method":
        return 5000
    table = asker.f_locals["self"]
    for k in range(table.shape[1] if table.ndim == 2 else 0):
        table.isetitem(k, _columns().TrackedColumn._from_sequence(table.iloc[:, k]))
    return None


def _kind(value: Any, asker: FrameType) -> str | None:
    """`_typ`, which pandas asks of every object that it handles."""
    _adoption().notice(asker, is_scalar=not value.ndim)
    caller: Any = asker.f_back
    if asker.f_code.co_name == "extract_array":
        # A vector is a column. So is a scalar that `sanitize_array` is about to repeat along an index.
        is_repeated = caller.f_code.co_name == "sanitize_array" and caller.f_locals["index"] is not None
        return "npy_extension" if value.ndim == 1 or (is_repeated and not value.ndim) else None
    if caller.f_back and caller.f_back.f_code.co_name == "_decide_split_path":
        # A table of several blocks is written column by column.
        return "dataframe" if caller.f_back.f_locals["self"].ndim == 2 else None
    return None


_WRITERS = ("_setitem_with_indexer_split_path", "_setitem_single_block")


def pandas_kind(kind: str) -> property:
    """The `_typ` of a tracked column or table, by which it hears that it is being written somewhere."""

    def get(value: Any) -> str:
        asker = sys._getframe(1)
        if asker.f_code.co_name == "_check" and sys._getframe(3).f_code.co_name in (*_WRITERS, "_where"):
            _adoption().notice(asker, is_scalar=False)
        return kind

    return property(get, lambda value, kind: None)  # unpickling sets it


def destination(frames: list[FrameType]) -> tuple[Any, Any, Any] | None:
    """The table, the columns and the value of a write, if pandas has yet to look up where it stores those."""
    running = {frame.f_code.co_name: frame for frame in frames}
    if running.keys() & {"column_setitem", "setitem", "putmask"}:
        return None
    for name in _WRITERS:
        if name in running:
            table, place = (local := running[name].f_locals)["self"].obj, local["indexer"]
            is_safe = table.ndim == 1 or name != "_setitem_single_block"
            columns = place[1] if isinstance(place, tuple) and len(place) == 2 else slice(None)
            return (table, columns, local["value"]) if is_safe else None
    if "_set_with_engine" in running:  # it has, but will try again if that fails
        local = running["_set_with_engine"].f_locals
        fails = any(
            layer.progenitor.differentiates and layer.progenitor.thread > 0
            for layer in layers(local["value"])
        )
        return (local["self"], None, local["value"]) if fails else None
    if "_where" in running and (local := running["_where"].f_locals)["inplace"]:
        return local["self"], slice(None), local["other"]
    return None


def _as_column(value: Any, asker: FrameType) -> Callable[[], Any]:
    """`extract_array`, through which each new column passes, unwraps an "npy_extension" with `to_numpy`."""
    shape = (len(asker.f_back.f_locals["index"]),) if not value.ndim and asker.f_back else value.shape
    return lambda: _columns().as_column(np.broadcast_to(value, shape) if not value.ndim else value)


def _as_factor(value: Any, asker: FrameType) -> Callable[..., Any]:
    """`dot` would make an object array of anything but a Series or a DataFrame, so it is shown one."""
    return lambda **options: SimpleNamespace(values=value, _values=value)


def _column_dtypes(value: Any, asker: FrameType) -> Any:
    dtype = _columns().TrackedDtype(value.dtype) if isinstance(settle(value), Node) else value.dtype
    return dtype if value.ndim == 1 else [dtype]


def _as_object(value: Any) -> type:
    """pandas asks the class of a scalar as it looks for a dtype, and then makes a column of objects."""
    _adoption().notice(sys._getframe(2), is_scalar=True)
    return np.ndarray if value.space.ndim else value.class_without_axes()


_LOOK_FOR_A_DTYPE = """convert map_array maybe_coerce_values maybe_convert_platform
    maybe_infer_to_datetimelike sanitize_array setitem_inplace""".split()


def _as_table(value: Any) -> type:
    pandas = sys.modules["pandas"]
    is_frame = value.ndim == 2 and sys._getframe(2).f_locals["self"].ndim == 2
    return pandas.DataFrame if is_frame else pandas.Series if value.ndim else type(value)


PANDAS_ATTRIBUTES = {
    "__pandas_priority__": _ForPandas(_priority, "new_method"),
    "_typ": _ForPandas(_kind),
    "_mgr": _ForPandas(lambda value, _: SimpleNamespace(is_single_block=False), "_decide_split_path"),
    "to_numpy": _ForPandas(_as_column, "extract_array"),
    "index": _ForPandas(lambda value, asker: asker.f_locals["self"].axes[-1], "dot"),
    "columns": _ForPandas(lambda value, _: range(value.shape[1]), "dot"),
    "dtypes": _ForPandas(_column_dtypes, "dot"),
    "reindex": _ForPandas(_as_factor, "dot"),
}
for _name, _attribute in PANDAS_ATTRIBUTES.items():
    _attribute.name = _name


def note_column(asker: FrameType) -> None:
    """Whoever takes a tracked column in asks for its dtype. xarray would keep it, and skip no gaps in it."""
    if (package := package_of(asker)) == "pandas":
        _adoption().notice(asker, is_scalar=False)
    elif package == "xarray":
        raise LostDerivativeError(
            f"xarray cannot take a tracked column of pandas ({user_line()}).\n"
            "Write xr.DataArray(column.to_numpy(), [column.index])."
        )


def needs_own_dtype(caller: FrameType) -> bool:
    """pandas must tell a tracked column by its dtype, unless it is for ``table.dtypes == float``."""
    caller = caller.f_back if caller.f_code.co_name == "__ne__" and caller.f_back else caller
    return package_of(caller) == "pandas" and caller.f_code.co_name != "comp_method_OBJECT_ARRAY"


def splits_matrix(caller: FrameType) -> bool:
    """``pd.DataFrame(matrix)`` takes its argument column by column if that has the dtype of a column."""
    return caller.f_code.co_name == "ndarray_to_mgr"


def column_dtype(value: Any) -> Any:
    return _columns().TrackedDtype(value.space.dtype)


def pairs_rows_with_columns() -> bool:
    """For ``table * series``, pandas combines each plain column with one element, and must get a column."""
    return sys._getframe(2).f_code.co_name == "_dispatch_frame_op"


def data_of(array: Any) -> Any:
    """What a DataArray holds, without loading it. None if its constructor has failed."""
    return getattr(getattr(array, "_variable", None), "_data", None)


def _as_duck(value: Any) -> type:
    importlib.import_module("autodiff.numpy.labels.dimensions").notice(sys._getframe(2))
    return type(value)


def _refuse_json(value: Any) -> type:
    """`json` asks for the class of what it cannot write, for an error that a plain float would not get."""
    if value.space.ndim or not issubclass(value.class_without_axes(), float):
        return np.ndarray if value.space.ndim else value.class_without_axes()
    raise LostDerivativeError(
        f"json cannot write a tracked number ({user_line()}).\nGive it float(ad.stop_gradient(x))."
    )


# The class that a tracked value shows to a function of that name in that library.
disguises.update(
    {
        "maybe_prepare_scalar_for_op": ("pandas", type),  # it calls float() on NumPy's scalars
        "dot": ("pandas", _as_table),
        **dict.fromkeys(_LOOK_FOR_A_DTYPE, ("pandas", _as_object)),
        **dict.fromkeys(["_isna", "_isna_array"], ("pandas", lambda _: np.ndarray)),  # no object is NaN to it
        "default": ("json", _refuse_json),
        "as_compatible_data": ("xarray", _as_duck),  # these two call np.asarray on NumPy's scalars
        "from_array": ("xarray", type),
    }
)


# SciPy's LSODA, and executors


def is_within_lsoda() -> bool:
    """Whether a solve is under way on this thread. It keeps its state per thread, and tells no one."""
    drivers = ("scipy.integrate._odepack_py", "scipy.integrate._ode")
    return any(frame.f_globals.get("__name__") in drivers for frame, _ in walk_stack(sys._getframe()))


def count_workers(executor: Any) -> int | None:
    """How many tasks run at once. Neither Python's executors nor Dask's have a public way to say."""
    if hasattr(client := getattr(executor, "_client", None), "nthreads"):
        return sum(client.nthreads().values()) or 1  # type: ignore[union-attr]
    return getattr(executor, "_max_workers", None)


# cloudpickle


def is_cloudpickle(caller: FrameType) -> bool:
    """Whether it is cloudpickle that calls a ``__reduce__``, which is not told who its pickler is."""
    return "cloudpickle" in caller.f_globals.get("__name__", "")
