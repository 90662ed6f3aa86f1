"""Calls in a traced loop. The user's functions are traced too, and a library's must be known to be pure."""

import dataclasses
import functools
import logging
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from autodiff.compiler.loops.arrays import View
from autodiff.compiler.loops.statements import Call, walk
from autodiff.core.node import Node
from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.core.variable import Variable
from autodiff.reflection.libraries import CACHED, is_library_code
from autodiff.reflection.purity import (
    GENERATORS,
    IMPURE_NAMES,
    changed_object,
    home_of,
    impurity,
    owner_of,
    package_of,
)
from autodiff.reflection.reach import Reach
from autodiff.reflection.source import source_of
from autodiff.staging.adapt.numba_calls import (
    differs_from_source,
    each_element,
    is_numba_function,
    is_vectorized,
    within_numba,
)
from autodiff.staging.adapt.protocols import member_of
from autodiff.staging.jit.effects import is_output
from autodiff.staging.loops import containers, indexing, objects, text
from autodiff.staging.loops.arithmetic import apply_math, elementwise, has_native_code
from autodiff.staging.loops.array_code import reshape
from autodiff.staging.loops.built_in import STAND_INS
from autodiff.staging.loops.containers import Comprehension
from autodiff.staging.loops.custom_rules import call_with_rule, has_custom_rule
from autodiff.staging.loops.frames import Closure, scope_of
from autodiff.staging.loops.lists import Listing
from autodiff.staging.loops.objects import Method
from autodiff.staging.loops.state import Place
from autodiff.staging.loops.tracing import Tracing, leaves
from autodiff.staging.loops.values import (
    Number,
    Unsupported,
    Value,
    dtype_of,
    is_numeric,
    kind_for,
    reader,
    shape_of,
)
from autodiff.transforms.transformed import Transformed

_NUMERIC_PACKAGES = ("numpy", "scipy", "math", "cmath", "operator")
_DERIVATIVES = """grad value_and_grad elementwise_grad derivative jacobian jacfwd jacrev hessian jvp hvp
    vmap""".split()
_SAME_FUNCTION = ("adapt", "checkpoint", "jit")


def _is_pure(function: Any, args: list[Value], kwargs: dict[str, Value]) -> bool:
    """Whether it only computes on numbers, so that it may be called while tracing, or not at all."""
    module = home_of(function)[0]
    computes = package_of(module) in _NUMERIC_PACKAGES or module.startswith(
        ("autodiff.numpy", "autodiff.scipy")
    )
    is_random = module.startswith(("numpy.random", "numpy.testing")) or isinstance(
        owner_of(function), GENERATORS
    )
    changed = changed_object(function, args)
    if not (
        changed is None or is_numeric(changed) or isinstance(changed, Node)
    ):  # writes to those are traced
        return False
    return computes and not is_random and impurity(function, tuple(args), kwargs) is None


def _plain_function(function: Any) -> Any:
    """The function within a wrapper that changes nothing of what it computes."""
    if type(function) is FunctionType and is_library_code(function) and hasattr(function, "stands_for"):
        return function.stands_for
    if type(function) is Transformed and function._recipe[0].__name__ in _SAME_FUNCTION:
        return function._recipe[1]
    if type(function).__name__ == "Jitted":
        return function.__wrapped__
    return None


def _is_traced_method(function: Any) -> bool:
    """Whether it is a method of an array, a list or a dict, which was looked up before the loop."""
    owner = owner_of(function)
    is_array = isinstance(owner, Node) or (type(owner) is np.ndarray and owner.dtype.kind in "biufc")
    return type(owner) in (list, dict) or (is_array and hasattr(np.ndarray, function.__name__))


def call(t: Tracing, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    kind = type(function)
    if kind is Method:
        return _call_method(t, function, args, kwargs)
    if _is_traced_method(function):
        return call(t, objects.attribute(t, t.lift(function.__self__), function.__name__), args, kwargs)
    if kind.__hash__ is not None and kind is not MethodType and function in STAND_INS:
        if (result := STAND_INS[function](t, *args, **kwargs)) is not NotImplemented:
            return result
    if args and type(args[0]) is Comprehension:
        args[0] = t.collect(args[0], args[0].node)
    if kind is Closure:
        return t.invoke(function, args, kwargs)
    if kind is FunctionType and not is_library_code(function):
        return t.invoke(_closure_of(t, function), args, kwargs)
    if kind is MethodType and (
        type(function.__func__) is not FunctionType or not is_library_code(function.__func__)
    ):
        return call(t, function.__func__, [t.lift(function.__self__), *args], kwargs)
    if is_numba_function(function):
        return _call_numba(t, function, args, kwargs)
    if getattr(function, "__name__", "") == "prange" and home_of(function)[0].startswith("numba."):
        return call(t, range, args, kwargs)
    if kind is functools.partial:
        return call(t, function.func, [*function.args, *args], t.state.contents(function.keywords) | kwargs)
    if kind is CACHED:
        return _call_cached(t, function, args, kwargs)
    if (inner := _plain_function(function)) is not None:
        return call(t, inner, args, kwargs)
    if isinstance(function, type) and not is_library_code(function):
        return _construct(t, function, args, kwargs)
    if type(own := member_of(kind.__mro__, "__call__")) is FunctionType and not is_library_code(own):
        return call(t, own, [function, *args], kwargs)
    if function is logging.getLogger:
        return function(*t.known(tuple(args)))
    if is_output(function):
        return text.emit(t, function, args, kwargs)
    if type(getattr(function, "__self__", None)) is str or function in (str, repr, format):
        return text.deferred(t, function, args, kwargs)
    return _call_library(t, function, [t.force(x) for x in args], kwargs)


def _call_method(t: Tracing, method: Method, args: list[Value], kwargs: dict[str, Value]) -> Value:
    owner, name = method.owner, method.name
    if type(owner) in (list, dict, Listing):
        if kwargs:
            raise Unsupported(f"it calls {name} with keywords")
        return containers.call_method(t, owner, name, args)
    if name == "item" and not args and not isinstance(owner, Node):
        return call(t, kind_for(owner.dtype), [owner], {})
    if name == "fill" and type(owner) is View:
        return t.write(owner, ..., t.force(*args))
    if name in IMPURE_NAMES["numpy"]:
        raise Unsupported(f"it calls {name}")
    return t.library(lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs), [owner, *args], kwargs)


def _call_cached(t: Tracing, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """The cache is asked for a fixed key. For any other the function is traced, and so runs on each turn."""
    reach, key = Reach(function), (tuple(args), tuple(kwargs.values()))
    if t.is_known(key) and not any(isinstance(x, Node | Variable) for x in reach.leaves.values()):
        t.untraced[id(function)] = reach
        return t.lift(t.world.ask(function, t.known(key[0]), dict(zip(kwargs, t.known(key[1])))))
    before, since, length = dict(t.state.table), t.state.now(), len(t.b.block)
    result = call(t, function.__wrapped__, args, kwargs)
    prints = any(type(s) is Call and s.is_effect for s in walk(t.b.block[length:]))
    if prints or t.flow.changes(before, t.state.table, since):
        raise Unsupported(f"it calls {function.__name__}, whose effects depend on what its cache holds")
    return result


def _call_numba(t: Tracing, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """Its source is traced. Unless the whole will be compared with numba's result, it must mean the same."""
    args = [t.force(x) for x in args]
    if not within_numba.get():
        numbers = [x for x in leaves(t.resolved(tuple(args))) if is_numeric(x)]
        if any(dtype_of(x).itemsize not in (1, 8) or dtype_of(x).kind == "u" for x in numbers):
            raise Unsupported(f"it gives narrow numbers to {function.__name__}, which numba would widen")
        if reason := differs_from_source(function):
            raise Unsupported(f"it calls {function.__name__}, {reason}")
    outer, t.b.like_numba = t.b.like_numba, True
    try:
        if not is_vectorized(function) or View not in map(type, args):
            return call(t, function.__wrapped__, args, kwargs)
        shape = t.b.broadcast_shape(*map(shape_of, args))
        columns = [t.b.fill(shape, dtype_of(x), reader(t.b, x, shape)) for x in args]
        columns = [reshape(t.b, x, [t.b.size(shape)]) for x in columns]
        with t.b.apart():
            dtype = dtype_of(
                t.force(call(t, function.__wrapped__, [indexing.read(t.b, x, 0) for x in columns], kwargs))
            )
        out = t.b.allocate(columns[0].shape, dtype)
        t.invoke(_closure_of(t, each_element), [function.__wrapped__, out, tuple(columns)], {})
        return reshape(t.b, out, shape)
    finally:
        t.b.like_numba = outer


def _closure_of(t: Tracing, function: Any) -> Closure:
    if (source := source_of(function)) is None:
        raise Unsupported(f"it calls {function.__name__}, whose source is missing or has changed")
    t.world.note_call(function)
    defaults, named = function.__defaults__ or (), function.__kwdefaults__ or {}
    return Closure(scope_of(source.definition), function, None, defaults, named)


def _construct(t: Tracing, cls: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and "<string>" == cls.__new__.__code__.co_filename:
        return cls(*args, **kwargs)
    if cls.__new__ is not object.__new__ or not cls.__dictoffset__ or hasattr(cls, "__del__"):
        raise Unsupported(f"it makes a {cls.__name__}")
    instance = t.state.born(object.__new__(cls))
    if hasattr(cls, "__dataclass_fields__") and cls.__init__.__code__.co_filename == "<string>":
        fields = [field for field in dataclasses.fields(cls) if field.init]
        values = (
            {field.name: field.default for field in fields}
            | dict(zip([f.name for f in fields], args))
            | kwargs
        )
        if len(values) != len(dataclasses.fields(cls)) or any(
            x is dataclasses.MISSING for x in values.values()
        ):
            raise Unsupported(f"it makes a {cls.__name__} without giving each field")
        for name, value in values.items():
            t.state.set(Place(instance, name), value)
        if hasattr(cls, "__post_init__"):
            call(t, cls.__post_init__, [instance], {})
    elif cls.__init__ is not object.__init__:
        call(t, cls.__init__, [instance, *args], kwargs)
    return instance


def _call_library(t: Tracing, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    module, name = home_of(function)[0], getattr(function, "__name__", type(function).__name__)
    is_traced = any(type(x) in (Number, View) for x in args) and all(map(is_numeric, args)) and not kwargs
    if is_traced and type(function) is np.ufunc and len(args) == function.nin and name in REGISTRY:
        if REGISTRY[name].function is function and has_native_code(REGISTRY[name]):
            if (result := elementwise(t.b, REGISTRY[name], *args)) is not NotImplemented:
                return result
    if is_traced and (module == "math" or function in (int, float, bool, round)):
        if (result := apply_math(t.b, function, args)) is not NotImplemented:
            return result
    if type(function) is Transformed or (module.startswith("autodiff.") and name in _DERIVATIVES):
        return _differentiate(t, function, args, kwargs)
    if has_custom_rule(function):
        return call_with_rule(t, function, args, kwargs)
    is_ours = isinstance(function, Primitive) or (module.startswith("autodiff.") and name == "stop_gradient")
    is_number_type = function in (int, float, bool, round, complex)
    if not (is_ours or is_number_type or _is_pure(function, args, kwargs)):
        raise Unsupported(f"it calls {name}, which cannot be put off or repeated")
    args = [t.callback(x) if type(x) is FunctionType and not is_library_code(x) else x for x in args]
    given = leaves((t.resolved(tuple(args)), [t.resolved(x) for x in kwargs.values()]))
    for each in (owner_of(function), None if is_ours else function, *given):
        t.expose(each)
    if not any(
        type(x) in (Number, View, Listing, Closure)
        or isinstance(x, Node)
        or (callable(x) and not isinstance(x, type))
        for x in given
    ):
        with np.errstate(all="ignore"):
            return t.taken_from(function(*t.known(tuple(args)), **{k: t.known(x) for k, x in kwargs.items()}))
    return t.library(t.world.stand_in(function), args, kwargs)


def _differentiate(t: Tracing, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """A derivative within the loop. The transform runs as ever, on a function that is traced."""
    if type(function) is Transformed:
        transform, inner, options, named = function._recipe
        if transform.__name__ not in _DERIVATIVES:
            raise Unsupported(f"it calls {function.__name__}")
        return t.library(transform(t.callback(inner), *options, **named), args, kwargs)
    if function.__name__ in ("jvp", "hvp"):
        return t.library(function, [t.callback(args[0]), *args[1:]], kwargs)
    made = function(
        t.callback(args[0]), *t.known(tuple(args[1:])), **{k: t.known(x) for k, x in kwargs.items()}
    )
    return t.state.born(made)
