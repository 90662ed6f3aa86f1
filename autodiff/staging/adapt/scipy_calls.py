"""How adapted code calls SciPy.

A call that meets no tracked value is SciPy's own. Any other goes to the replacement that `autodiff.scipy` has
declared. If there is none, SciPy's Python code runs adapted, and the same choice is made for each call in it.
"""

import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import cache, partial
from itertools import takewhile
from traceback import walk_tb
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autodiff.core.blocks import setting
from autodiff.core.errors import LIBRARIES, LostDerivativeError, package_of, user_frame, user_line
from autodiff.core.node import Node
from autodiff.core.primitive import NUMBERS, settle
from autodiff.core.progenitor import active
from autodiff.core.spaces import space_of
from autodiff.numpy import labels
from autodiff.numpy.conversion import TRACKABLE, Wrapper, as_array, holds_nodes
from autodiff.numpy.unknown import lacks_rule, missing_rule
from autodiff.numpy.views import memory_of, origin
from autodiff.reflection.bindings import slots_of
from autodiff.reflection.functions import closure_variables
from autodiff.reflection.libraries import is_library, is_library_code, module_of
from autodiff.reflection.reach import Reach
from autodiff.staging.adapt import libraries, new_arrays
from autodiff.staging.adapt.replacements import REPLACEMENTS, WITHIN_SCIPY, adopted, load_declarations

Function = Callable[..., Any]

# The derivative of a search's steps is not that of its answer, so this code is never adapted.
_SEARCHES = ("scipy.optimize.", "scipy.sparse.linalg.", "scipy.integrate._quadpack")
_NO_SEARCHES = ("scipy.optimize._constraints", "scipy.sparse.linalg._interface")
_SHARED_CODE = ("scipy._lib.", "scipy._external.")
_RETURN_NEW_ARRAYS = ("__call__", "toarray", "dot", "solve")
_INERT = NUMBERS | {str, type(None), type, slice}

_by_class: Callable[[Function], Function] = cache  # typed so that a class counts as hashable


def scipy_stand_in(function: Any) -> Function | None:
    """What to call for a function, class or method of SciPy's. None if it is not one."""
    owner = function.__self__ if type(function) in (MethodType, BuiltinFunctionType) else None
    routine = function.__func__ if type(function) is MethodType else function
    if id(routine) in WITHIN_SCIPY and package_of(user_frame()[0]) == "scipy":
        return WITHIN_SCIPY[id(routine)] if owner is None else partial(WITHIN_SCIPY[id(routine)], owner)
    module = module_of(routine) if _is_routine(routine) else None
    if type(owner).__name__ == "SuperLU":
        module = "scipy.sparse.linalg._dsolve"
    elif type(function).__name__ == "fortran":
        module = "scipy.linalg"
    elif module is None and owner is not None:
        module = type(owner).__module__
    elif module is None and "cython_function" in type(type(function).__call__).__name__:
        return scipy_stand_in(function.__call__)  # a compiled interpolator
    elif type(function).__name__ == "MultiUFunc":
        return partial(_call, function, None, "scipy.special")
    if not str(module).startswith("scipy."):
        return None
    return partial(_call, function, owner, str(module))


def _is_routine(function: Any) -> bool:
    """Whether it is a function or a class, and not an object that can be called."""
    kind = type(function)
    is_compiled = "cython_function" in kind.__name__ or kind.__module__ == "uarray"
    return is_compiled or isinstance(function, type) or kind in (FunctionType, BuiltinFunctionType)


def _call(function: Any, owner: Any, module: str, /, *args: Any, **kwargs: Any) -> Any:
    given = (*args, *kwargs.values())
    is_method = type(function) is MethodType
    routine, bound = (function.__func__, (owner,)) if is_method else (function, ())
    if not active() and not holds_nodes(given):
        return function(*args, **kwargs)
    load_declarations(module)
    home = str(getattr(routine, "__module__", ""))  # not `module`, if a decorator has wrapped it
    home = home if home.startswith("scipy.") else module
    load_declarations(home)
    replacement = REPLACEMENTS.get(id(routine))
    if replacement and replacement.callbacks:
        return _calls()._calling_back(replacement.ours, replacement.callbacks, *bound, *args, **kwargs)
    name = getattr(routine, "__name__", "")
    if name.endswith(("comp>", "<genexpr>")):  # its iterator hides what it holds
        return own_code(routine)(*args)
    # A private function may return a view of a new array, or keep it, so it must get the array itself.
    is_private = home.startswith(_SHARED_CODE) or (name.startswith("_") and not name.endswith("__"))
    if not _needs_adapting((owner, routine, *given), is_private and not replacement):
        result = libraries.plainly(function, *args, **kwargs)
        if isinstance(function, type) and args and libraries.is_sparse(result) and not kwargs.get("copy"):
            _share_entries(result, args[0])
        holder = owner if is_method or not args else args[0]
        kind = type(holder)
        is_new = not _is_scipy_class(kind) or kind.__name__.endswith(("_gen", "_frozen"))
        is_new = is_new or name in _RETURN_NEW_ARRAYS or "." not in getattr(routine, "__qualname__", "")
        return libraries.all_writable(result, given) if is_new else result
    if (ours := _as_ours(owner)) is not owner:
        return getattr(ours, name)(*map(_as_ours, args), **{k: _as_ours(x) for k, x in kwargs.items()})
    if home.startswith(_SEARCHES) and not (replacement or home.startswith(_NO_SEARCHES)):
        try:
            return function(*args, **kwargs)
        except (TypeError, ValueError) as error:
            refusal = missing_rule(f"SciPy's code has no derivative rule: {error}")
            raise _named(refusal, _public_name(routine, (*bound, *args), home)) from None
    try:
        if replacement:
            args, kwargs = tuple(map(_as_ours, args)), {key: _as_ours(x) for key, x in kwargs.items()}
        # Our rules for compiled routines write into the arrays that SciPy makes, so those must be buffers.
        with setting(new_arrays.new_arrays, None) if new_arrays.new_arrays.get() else nullcontext():
            return (replacement.ours if replacement else own_code(routine))(*bound, *args, **kwargs)
    except Exception as error:
        if package_of(user_frame()[0]) == "scipy":  # the call that the user wrote has the last word
            raise
        raise _named(error, _public_name(routine, (*bound, *args), home)) from error.__cause__


def _share_entries(matrix: Any, parts: Any) -> None:
    """A sparse matrix keeps the array of its entries. It got a copy of a buffer, and gets that at a write."""
    from autodiff.staging.adapt.existing_arrays import note_store  # which imports this module

    buffer, kept = parts[0] if type(parts) is tuple else None, vars(matrix).get("data")
    if not (isinstance(buffer, Node) and type(kept) is np.ndarray and space_of(kept) == buffer.space):
        return
    if matrix.format in ("csr", "csc", "bsr") and len(parts) != 3:  # it was converted from coordinates
        return
    reference, (root, step) = weakref.ref(matrix), origin(buffer)

    def copy() -> np.ndarray | None:
        found = reference()
        return found.data if found is not None and id(found.data) == place else None

    def share(array: np.ndarray, contents: Any) -> None:
        reference().data = buffer  # type: ignore[union-attr]
        note_store(reference())

    place = id(kept)
    memory_of(root).exports.append((copy, share, step))  # type: ignore[arg-type]


def call_adapted(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of SciPy's functions from code that is not adapted, and so expects no buffers."""
    is_tracked = active() and _needs_adapting((*args, *kwargs.values()))
    return (_calls().callee(function) if is_tracked else partial(libraries.plainly, function))(
        *args, **kwargs
    )


def _public_name(routine: Any, args: tuple, module: str) -> str:
    """As the user would write it: ``scipy.stats.skew``, ``scipy.stats.norm.fit``."""
    package = ".".join(takewhile(lambda part: not part.startswith("_"), module.split(".")))
    name = getattr(routine, "__name__", type(routine).__name__).removeprefix("function ")  # as Fortran's say
    owner = args[0] if args and "." in getattr(routine, "__qualname__", "") else None
    if not _is_scipy_class(type(owner)):
        return f"{package}.{getattr(routine, '__qualname__', name).rpartition('<locals>.')[2]}"
    holder = type(getattr(owner, "dist", owner)).__name__.removesuffix("_gen")
    return f"{package}.{holder}.{name}".removesuffix(".__call__").removesuffix(".__init__")


def _named(error: Exception, name: str) -> Exception:
    """The error to raise for one that came out of SciPy's adapted code. An outer call names it again."""
    packages = {package_of(frame) for frame, _ in walk_tb(error.__traceback__)}
    if packages - {*LIBRARIES, "scipy", "functools", ""}:  # it arose in a function of the user's
        return error
    if not isinstance(error, LostDerivativeError):
        return error
    if "scipy" not in packages and not lacks_rule(error):
        vars(error).setdefault("__notes__", [])  # a replacement's own refusal gives its own advice
        return error
    cause = getattr(error, "cause", None) or re.sub(r" \([^()]*, line \d+\)", "", str(error).splitlines()[0])
    cause = cause.replace("__init__ has", "Its compiled constructor has")
    refusal = missing_rule(
        f"{name} has no derivative rule for this call ({user_line()}).\nWithin it: {cause}\n"
        "Write it with other functions, give it a rule with ad.primitive, or pass it ad.stop_gradient(x) "
        "if no derivative should flow here."
    )
    vars(refusal).update(cause=cause, __notes__=[])  # no further advice applies
    return refusal


def _as_ours(value: Any) -> Any:
    return libraries.as_ours(adopted(value))


def _calls() -> ModuleType:
    from autodiff.staging.adapt import calls  # which imports this module

    return calls


def own_code(routine: Any) -> Function:
    """SciPy's own function or class, adapted, whatever replaces it. Compiled code takes no tracked value."""
    hooks = _calls().ADAPTING
    if isinstance(routine, type):
        return partial(hooks.construct, routine)
    return (
        hooks.adapted_copy(routine) if type(routine) is FunctionType else partial(libraries.plainly, routine)
    )


def in_python(routine: FunctionType) -> Function:
    """A replacement for a compiled routine that SciPy also has in Python, as `routine`."""
    return lambda *args, **kwargs: _calls().callee(routine)(*args, **kwargs)


def _needs_adapting(values: tuple, counts_new_arrays: bool = False) -> bool:
    """`plainly` cannot reach into an object, so a Node there counts even while a solver has paused it."""
    loose = [x for x in values if not _is_scipy_class(type(x))]
    objects = [x for x in values if _is_scipy_class(type(x))]
    return leads_to_tracked(loose, counts_new_arrays) or leads_to_tracked(objects, True)


def leads_to_tracked(values: Iterable[Any], counts_new_arrays: bool = False) -> bool:
    """Whether a tracked value is among these, or in their containers, closures or SciPy's objects.

    A new array that is only waiting for a tracked write is none, unless `counts_new_arrays`.
    """
    pending, seen = list(values), set()  # from the last
    while pending:
        value = pending.pop()
        if type(value) in _INERT or id(value) in seen:
            continue
        seen.add(id(value))
        if libraries.has_tracked_entries(value):
            return True
        if not isinstance(value, TRACKABLE):
            pending.extend(_contents(value))
        elif counts_new_arrays or isinstance(settle(value), Node):
            return True
    return False


def _contents(value: Any) -> Iterator[Any]:
    kind = type(value)
    if isinstance(value, Wrapper):
        yield value.array
    elif isinstance(value, np.ndarray):
        yield from value.flat if value.dtype == object else ()
    elif isinstance(value, list | tuple):
        yield from value
    elif labels.adapter(kind) and holds_nodes([value]):
        yield as_array(value)
    elif isinstance(value, dict):
        yield from value.values()
    elif kind is FunctionType and is_library_code(value):
        yield from (variable.value for variable in closure_variables(value).values())
    elif kind is MethodType:
        yield value.__self__
    elif kind is partial:
        yield from (value.func, *value.args, *value.keywords.values())
    elif libraries.is_sparse(value):  # its lists may be long
        return
    elif _is_scipy_class(kind):
        yield from getattr(value, "__dict__", {}).values()
        yield from (getattr(value, name, None) for name in _slots(kind))
    if callable(value) and not is_library(getattr(value, "__globals__", {}).get("__name__", kind.__module__)):
        yield from Reach(value, thorough=True).leaves.values()  # the user's function, or distribution


@_by_class
def _is_scipy_class(kind: type) -> bool:
    return any(str(base.__module__).startswith(("scipy.", "autodiff.scipy.")) for base in kind.__mro__)


@_by_class
def _slots(kind: type) -> list[str]:
    return [slot.__name__ for slot in slots_of(kind)]
