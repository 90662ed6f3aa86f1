"""Running one of SciPy's solvers on plain values, in the midst of a differentiation."""

import copy
import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import wraps
from typing import Any

import numpy as np
from scipy import sparse

from autodiff.compiler.program import GuardFailed
from autodiff.compiler.tracing import Trace
from autodiff.core.blocks import block, setting
from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node
from autodiff.core.primitive import NUMBERS, as_buffer, is_plain, settle
from autodiff.core.progenitor import active, following, isolated, paused
from autodiff.core.spaces import Array
from autodiff.methods.implicit.plain import Opaque
from autodiff.numpy.containers import flatten
from autodiff.numpy.conversion import TRACKABLE, holds_nodes
from autodiff.numpy.views import is_mapped
from autodiff.primitives.batch import Batch
from autodiff.reflection.closures import Closure, with_closure
from autodiff.staging.adapt.replacements import replaces
from autodiff.transforms.arguments import Function
from autodiff.transforms.boundary import release
from autodiff.transforms.monitoring import monitor

_step = Opaque(lambda *operands, run: run(*operands), "scipy_call")


def in_any_item(holds: Array) -> bool:
    """A truth, or under `vmap`, whether it holds for any item."""
    while is_mapped(holds := settle(holds)):
        holds = np.any(holds.contents)
    return bool(holds)


def as_plain(value: Any) -> Any:
    """An argument or a result for SciPy, once the differentiations that follow it have been set aside."""
    kind = type(value)
    if kind in NUMBERS or value is None:
        return value
    if kind in (list, tuple):
        return kind(map(as_plain, value))
    if kind is dict:
        return {key: as_plain(item) for key, item in value.items()}
    if isinstance(value, TRACKABLE) or holds_nodes([value]):
        if isinstance(value := settle(value), Node):
            raise LostDerivativeError(
                f"A solver's callback uses a tracked value from a place that is not searched ({user_line()})."
                "\nPass that value in args."
            )
        return release(value)
    if kind.__module__.startswith("scipy.optimize._constraints"):
        value = copy.copy(value)
        vars(value).update({name: for_scipy(as_plain(x)) for name, x in vars(value).items()})
    elif sparse.issparse(value):
        from autodiff.scipy.sparse.operations import plain  # that package imports this module

        return plain(value, "A solver")
    return value


def for_scipy(callback: Any) -> Any:
    """A function with plain results. Anything else stays as it is."""
    if not callable(callback) or isinstance(callback, type | sparse.linalg.LinearOperator):
        return callback
    return wraps(callback, (), ())(lambda *args, **kwargs: as_plain(callback(*args, **kwargs)))


def plain_arguments(given: Mapping[str, Any], callbacks: Collection[str]) -> dict[str, Any]:
    """A solver's arguments for SciPy. Those that are named in `callbacks` get plain results."""
    return {name: _plain_argument(value, name in callbacks, callbacks) for name, value in given.items()}


def _plain_argument(value: Any, is_callback: bool, callbacks: Collection[str]) -> Any:
    if type(value) is dict and "fun" in value:  # a constraint
        return plain_arguments(value, callbacks)
    if type(value) in (list, tuple):
        return type(value)([_plain_argument(item, is_callback, callbacks) for item in value])
    return for_scipy(as_plain(value)) if is_callback else as_plain(value)


def under_transforms(
    theirs: Function, ours: Function, callbacks: Collection[str], module: str, doc: str
) -> Function:
    """SciPy's solver, which within any transform turns to `ours` with a dict of the arguments.

    Its callbacks may hide tracked values, so the arguments do not show whether a call needs a derivative.
    """
    signature = inspect.signature(theirs)
    names = [name for name, each in signature.parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    places = [place for k, name in enumerate(names) if name in callbacks for place in (k, name)]

    @replaces(theirs, callbacks=tuple(places))
    @wraps(theirs)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not active():
            return theirs(*args, **kwargs)
        if len(args) > len(names) or not kwargs.keys().isdisjoint(names[: len(args)]):
            signature.bind(*args, **kwargs)  # for its error
        return ours(dict(zip(names, args)) | kwargs)

    del vars(call)["__wrapped__"]
    call.__signature__, call.__doc__ = signature, doc  # type: ignore[attr-defined]
    call.__module__ = module  # where pickle looks it up
    return call


@block
def unfollowed() -> Iterator[None]:
    """A block in which tracked values act as plain ones. What a write leaves alone keeps its derivative."""
    unbatched = [progenitor for progenitor in following() if not isinstance(progenitor, Batch)]
    with setting(monitor, None), paused(unbatched), np.errstate(all="ignore"):
        yield


def on_values(function: Function, *operands: Any) -> Any:
    """``function(*operands)`` as a step with no derivative, which `jit` and `vmap` repeat.

    The operands may be anything that leads to tracked values, which act as plain ones during the call. The
    function must find all of those through its operands.
    """
    if any(isinstance(progenitor, Trace | Batch) for progenitor in following()):
        return with_closure(lambda closure: on_closure(function, closure, closure.take_values()), operands)
    with unfollowed():
        return function(*operands)


def call_on_values(theirs: Function, *args: Any, **kwargs: Any) -> Any:
    """`on_values`, for one of SciPy's functions that takes no callback."""
    return on_values(lambda args, kwargs: theirs(*as_plain(args), **as_plain(kwargs)), args, kwargs)


class _Recorded:
    """An object in a result that a replay could not make anew. Using it keeps `jit` from replaying."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        for progenitor in following() if name != "_original" else ():
            progenitor.notice(f"a {type(self._original).__name__} that SciPy returned")
        return getattr(object.__getattribute__(self, "_original"), name)

    def __matmul__(self, other: Any) -> Any:
        return self.dot(other)


def on_closure(function: Function, closure: Closure, values: Sequence[Array]) -> Any:
    """`on_values`, for the closure of the operands. Each number and array of the result is one output."""
    first: list[Any] = []
    is_traced = any(isinstance(progenitor, Trace) for progenitor in following())

    def run(*plain: Array) -> tuple[Array, ...]:
        with isolated(), closure.as_it_was() if first else nullcontext(), closure.holding(plain) as operands:
            leaves, structure = flatten(function(*operands))
        form = structure, [leaf for leaf in leaves if isinstance(leaf, str | None)]
        if not first:
            first.extend([leaves, form])
        elif is_traced and form != first[1]:
            raise GuardFailed
        return tuple([np.array(leaf)[()] if np.isscalar(leaf) else leaf for leaf in leaves if is_plain(leaf)])

    with paused(progenitor for progenitor in following() if progenitor.differentiates):
        outputs = _step(*values, run=run)
    if any(isinstance(output, Node) for output in outputs) and closure.has_changed():
        for progenitor in following():
            progenitor.notice("what a solver's callback changes")
    leaves, (structure, _) = first
    if any(isinstance(output, Node) for output in outputs):
        numbers = iter(outputs)
        leaves = [
            next(numbers) if is_plain(x) else x if isinstance(x, str | None) else _Recorded(x) for x in leaves
        ]
    return structure.unflatten(leaves)


def writable(value: Any) -> Any:
    """A plain result as an array that accepts tracked values, like any other new one."""
    return as_buffer(value) if type(value) is np.ndarray and value.ndim else value
