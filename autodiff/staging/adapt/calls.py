"""What adapted code calls in place of each callable."""

import functools
import itertools
import weakref
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from autodiff.core.blocks import finishing, setting
from autodiff.core.progenitor import buffers_needed
from autodiff.fastpath.adapted_scalars import Expression
from autodiff.numpy.dispatch import find
from autodiff.numpy.function_copies import copy_function
from autodiff.numpy.loading import load
from autodiff.reflection.functions import closure_variables
from autodiff.reflection.libraries import CACHED, is_library_code
from autodiff.staging.adapt.existing_arrays import ExistingArrays, outermost_call
from autodiff.staging.adapt.libraries import DISPATCHER, library_stand_in
from autodiff.staging.adapt.numba_calls import call_numba, is_numba_function
from autodiff.staging.adapt.protocols import Protocols, member_of
from autodiff.staging.adapt.rewriting import Rewriter, hook_for
from autodiff.staging.adapt.scalars import STAND_INS, when_tracked
from autodiff.staging.adapt.shortcuts import FRONTS, arithmetic
from autodiff.staging.adapt.shorthands import shorthands
from autodiff.transforms.transformed import Transformed

Function = Callable[..., Any]

Places = tuple[int | str, ...]
"""The positions and the names of the parameters that take a function."""

# These call the functions that they are given. Others may keep or compare them, and get the originals.
HIGHER_ORDER: dict[int, Places] = {
    **dict.fromkeys(map(id, (map, filter, functools.reduce, itertools.starmap)), (0,)),
    **dict.fromkeys(map(id, (sorted, min, max)), ("key",)),
    id(itertools.accumulate): (1, "func"),
    id(np.apply_along_axis): (0, "func1d"),
    id(np.apply_over_axes): (0, "func"),
    id(np.fromfunction): (0, "function"),
    id(np.piecewise): (2, "funclist"),
}
# Our transforms, by name, since most load on first use. The rest return a function, for `_rewrapped`.
_TRANSFORMS: dict[str, Places] = {
    **dict.fromkeys("vjp jvp hvp jit Jacobian Hessian taylor numerical_gradient".split(), (0, "f")),
    "explain": (0,),
    "check_grads": (0, "f", "gradient"),
    "checkpointed_loop": (0, "step"),
    "fixed_point": (0, "step"),
    "root": (0, "residual", "solver"),
    "fit": (0, "loss"),
}
_ODE_SOLVERS: dict[str, Places] = {
    "odeint": (0, 4, "func", "Dfun"),
    "solve_ivp": (0, 6, "fun", "events", "jac"),
}
SINGLE_DISPATCH = functools.singledispatch(len).__code__  # type: ignore[attr-defined]
_MOST_COPIES = 64


class Unhooked(partial):
    """A function that rewritten code calls as it is, with no hook looking at its arguments."""


offering_loops: ContextVar[Callable[[FunctionType], FunctionType] | None] = ContextVar("loops", default=None)
"""What makes a function offer its loops to be compiled, if they may be. See `autodiff.staging.loops`."""


class Hooks(Protocols):
    """All that rewritten code calls. `jit` records under a subclass, which also watches the code."""

    rewriter = Rewriter
    fronts: Mapping[str, Function] = {}

    def __init__(self) -> None:
        self.built_in = STAND_INS | shorthands(self)
        self._hooks: dict[tuple, Any] = {}
        self._rewritten: dict[int, CodeType] = {}

    def hook(self, name: str, constants: tuple) -> Any:
        """What rewritten code subscripts with the operands of a step. All code shares it."""
        if (key := (name, *constants)) not in self._hooks:
            front = self.fronts.get(name)
            self._hooks[key] = hook_for(front(self, *constants) if front else self.entry(name, constants))
        return self._hooks[key]

    @functools.lru_cache(maxsize=4096)  # noqa: B019
    def arithmetic(self, expression: Expression, place: tuple[str, int]) -> Any:
        """The hook of the expression at a function's name and offset."""
        return hook_for(arithmetic(self, expression))

    def entry(self, name: str, constants: tuple) -> Callable[[Any, tuple], Any]:
        method = getattr(self, name)
        return lambda hook, operands: method(*operands, *constants)

    def callee(self, function: Any) -> Any:
        """What to call for `function`: an adapted copy, one of our stand-ins, or the thing itself."""
        kind = type(function)
        if kind is FunctionType and is_adapted(function):
            return self.adapted_copy(function)
        if kind is Transformed or (kind is DISPATCHER and is_adapted(function)):
            return self.callee(function.__wrapped__)
        if id(function) in self.built_in:
            return self.built_in[id(function)]
        if is_numba_function(function) and (compiled := library_stand_in(function)):
            return partial(call_numba, self, compiled, function)
        if calling_back := _higher_order(function):
            return calling_back
        if stand_in := library_stand_in(function):
            return stand_in
        if kind is BuiltinFunctionType or kind is Unhooked:
            return function
        if kind is FunctionType and function.__code__ is SINGLE_DISPATCH:
            return partial(self.dispatch, function)
        if kind is FunctionType:
            return _rewrapped(function, getattr(function, "__wrapped__", None))
        if kind is MethodType:
            return MethodType(self.callee(function.__func__), function.__self__)
        if kind is partial:
            return partial(self.callee(function.func), *function.args, **function.keywords)
        if kind is CACHED:  # a tracked value is no key, and a cached result would have a stale derivative
            return when_tracked(function, hooked(function.__wrapped__))
        if kind is np.vectorize:  # even on plain arguments, its function may close over a tracked value
            ours = partial(_vectorized, function)
            return ours if function.signature is None and buffers_needed() else when_tracked(function, ours)
        call = member_of(kind.__mro__, "__call__")
        if call is type.__dict__["__call__"] and is_adapted(function):
            return partial(self.construct, function)
        return MethodType(self.callee(call), function) if type(call) is FunctionType else function

    def adapted_copy(self, function: FunctionType) -> FunctionType:
        """Every function of the user's passes through here, just before it is called."""
        if offer := offering_loops.get():
            function = offer(function)
        code = function.__code__
        # Code objects from different files may be equal, so they go by identity.
        if id(code) not in self._rewritten:
            self._rewritten[id(code)] = self.rewriter(code, self).run()
            weakref.finalize(code, self._rewritten.pop, id(code), None)
        return copy_function(function, self._rewritten[id(code)])

    def has_rewritten(self, code: CodeType) -> bool:
        return any(code is each for each in list(self._rewritten.values()))

    def call_back(self, function: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        """Make a call for a library, which gets the result."""
        return self.callee(function)(*args, **kwargs)


class _AdaptingHooks(ExistingArrays, Hooks):
    """Those of `adapt` itself.

    Attributes
    ----------
    copies : the adapted copies of the functions that were lately called, with the code of the originals
        then. They are dropped when the outermost call ends, so that they keep no closure alive.
    """

    fronts = FRONTS

    def __init__(self) -> None:
        super().__init__()
        self.copies: dict[FunctionType, tuple[FunctionType, CodeType]] = {}

    def call_back(self, function: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        if outermost_call.get() is None:
            with setting(outermost_call, (function, args, kwargs)), finishing(self.copies.clear):
                return self.call_back(function, args, kwargs)
        return self.operand(self.callee(function)(*args, **kwargs))

    def callee(self, function: Any) -> Any:
        return self.library_callee(function, super().callee(function))

    def adapted_copy(self, function: FunctionType) -> FunctionType:
        copy = super().adapted_copy(function)
        # A library's function may have a replacement, which its next call must not go round.
        if (
            offering_loops.get() is None
            and outermost_call.get() is not None
            and not is_library_code(function)
        ):
            if len(self.copies) >= _MOST_COPIES:
                self.copies.clear()
            self.copies[function] = copy, function.__code__
        return copy


ADAPTING = _AdaptingHooks()
hooks_in_force: ContextVar[Hooks] = ContextVar("hooks", default=ADAPTING)


def callee(function: Any) -> Any:
    """`Hooks.callee`, for code that is not itself rewritten."""
    return hooks_in_force.get().callee(function)


def is_adapted(function: Any) -> bool:
    """The user's code is, and so is library Python that fills arrays or builds the user's objects."""
    if not is_library_code(function):
        return True
    module, name = str(function.__module__), getattr(function, "__name__", "")
    return module.startswith("numpy.polynomial.") or (module, name.lstrip("_")) == ("dataclasses", "replace")


def _higher_order(function: Any) -> Function | None:
    """A library's function that calls what it is given, as one that adapts that first. None for any other."""
    if function is np.piecewise and buffers_needed():  # its pieces may be tracked where its argument is not
        return partial(_calling_back, find(function) or function, HIGHER_ORDER[id(function)])
    if id(function) in HIGHER_ORDER:
        return partial(_calling_back, library_stand_in(function) or function, HIGHER_ORDER[id(function)])
    if type(function) not in (FunctionType, type):
        return None
    name, module = function.__name__, str(function.__module__)
    if name in _TRANSFORMS and module.startswith("autodiff."):
        return partial(_calling_back, function, _TRANSFORMS[name])
    if name in _ODE_SOLVERS and module.removeprefix("autodiff.").startswith("scipy.integrate."):
        # Ours, even for plain arguments: the right-hand side may close over a tracked value.
        ours = getattr(load("autodiff.scipy.integrate"), name)
        return partial(_calling_back, ours, _ODE_SOLVERS[name])
    return None


def _calling_back(function: Function, places: Places, /, *args: Any, **kwargs: Any) -> Any:
    """Any other argument stays itself, even a callable one, such as a model or a list of layers."""
    if not kwargs and type(places[0]) is str:
        return function(*args)
    return function(
        *[hooked(x) if position in places else x for position, x in enumerate(args)],
        **{name: hooked(x) if name in places else x for name, x in kwargs.items()},
    )


def hooked(value: Any) -> Any:
    """An adapted function for a library to call."""
    if type(value) in (list, tuple):
        return type(value)(map(hooked, value))
    if not callable(value) or (
        isinstance(value, type) and id(value) not in STAND_INS and is_library_code(value)
    ):
        return value
    # An ODE's event has two attributes that the solver reads. Not all that `wraps` copies suits a class.
    copied = ("__module__", "__name__", "__qualname__", "__doc__", "terminal", "direction")
    return functools.wraps(value, copied, ())(
        lambda *args, **kwargs: hooks_in_force.get().call_back(value, args, kwargs)
    )


def _rewrapped(wrapper: FunctionType, inner: Any, outer: tuple[FunctionType, ...] = ()) -> FunctionType:
    """A library's wrapper of the function `inner`, such as ``ad.grad(f)``, around the adapted function.

    A wrapper of ours may hold it through others, as that of `hessian` does.
    """
    # Adapt's own wrappers adapt their functions already.
    if inner is None or wrapper in outer or wrapper.__globals__["__name__"].startswith(__package__):
        return wrapper
    variables = {}
    for name, variable in closure_variables(wrapper).items():
        held = variable.value
        if held is inner:
            variables[name] = hooked(inner)
        elif type(held) is Transformed:
            variables[name] = _rewrapped(held.__wrapped__, inner, (*outer, wrapper))
        elif type(held) is FunctionType and str(held.__globals__.get("__name__")).startswith("autodiff."):
            variables[name] = _rewrapped(held, inner, (*outer, wrapper))
    copy = copy_function(wrapper, cells={name: CellType(x) for name, x in variables.items()})
    copy.__dict__ = wrapper.__dict__  # its `__wrapped__` gives the names of the parameters
    return copy


def _vectorized(vectorized: np.vectorize, /, *args: Any, **kwargs: Any) -> Any:
    """Call an `np.vectorize` object. NumPy would convert the results to plain floats."""
    if vectorized.signature is not None:
        raise TypeError("np.vectorize with a signature cannot take tracked values. Use ad.vmap.")
    run = np.vectorize(callee(vectorized.pyfunc), otypes=[object], excluded=vectorized.excluded)
    results = run(*args, **kwargs)
    if not results.size:
        return vectorized(*args, **kwargs)
    several, arrays = type(results.flat[0]) is tuple, []
    for k, column in enumerate(zip(*results.flat) if several else [list(results.flat)]):
        dtype = vectorized.otypes[k] if vectorized.otypes else callee(np.asarray)(column[0]).dtype
        arrays.append(callee(np.array)(column, dtype).reshape(results.shape))
    return tuple(arrays) if several else arrays[0]
