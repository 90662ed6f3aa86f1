"""`detect_anomaly`: an error for a NaN or an infinity in a result, which says where it came from."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from threading import get_ident
from typing import Any

import numpy as np

from autodiff.core.blocks import block, finishing, setting
from autodiff.core.errors import user_frame
from autodiff.core.node import Node, contents, layers
from autodiff.core.primitive import Primitive, settle
from autodiff.core.progenitor import ENDED, Progenitor, active, following, isolated
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.explain.anomaly.diagnosis import UNSEEN, diagnose
from autodiff.explain.anomaly.origins import Fault
from autodiff.explain.anomaly.provenance import Provenance, is_finite
from autodiff.explain.anomaly.sites import line_of
from autodiff.numpy.containers import flatten, map_leaves
from autodiff.staging.jit.signature import Signature
from autodiff.transforms.boundary import release
from autodiff.transforms.monitoring import RESULT, monitor, role_of


class _Call(Progenitor):
    """The block of the outermost transform. It follows nothing, but hears of Variables."""

    differentiates = False

    def __init__(self, detector: "_Detector") -> None:
        super().__init__()
        self.level, self.detector, self.caller = detector.level, detector, user_frame()[0]

    def read(self, variable: Variable, value: Array) -> Array:
        return self.detector.admit(value, role_of(variable))

    def write(self, variable: Variable, value: Array) -> bool:
        if isinstance(value, Node) and value.progenitor is self.detector:
            self.detector.check([value], f"what is assigned to {role_of(variable)}")
        return False


def _outermost_call() -> _Call | None:
    return next((progenitor for progenitor in active() if isinstance(progenitor, _Call)), None)


class _Detector(Provenance):
    """The monitor of a block, and of those opened while it lasts. See `autodiff.transforms.monitoring`."""

    def __init__(self) -> None:
        super().__init__()
        self.tickets: set[object] = set()  # one for each open block that uses it

    def check(self, values: Sequence[Any], what: str) -> None:
        found = []
        for value in values:
            array = contents(value)
            if issubclass(type(array), (float, complex, np.inexact, np.ndarray)) and not is_finite(array):
                step = next((layer.tag for layer in layers(value) if layer.progenitor is self), None)
                found.append(step or Fault(np.array(array), line_of(sys._getframe()), role=UNSEEN))
        if found:
            raise FloatingPointError(diagnose(found, what))

    def check_output(self, values: Sequence[Array]) -> None:
        # Inside another transform, the user's code may yet discard the output along with its derivative.
        call = _outermost_call()
        if self.thread == get_ident() and (active() == (call,) or not active() or self._is_direct(call)):
            self.check(values, "the value of the function")

    def _is_direct(self, call: _Call | None) -> bool:
        """Whether only transforms stand between the outermost one and here, as in ``vmap(grad(f))``."""
        return call is not None and call.caller is user_frame()[0]

    def run(self, call: Callable[[], Any], what: str, part: int | None) -> Any:
        if self.thread != get_ident() or _outermost_call():
            return call()
        with _Call(self):
            result = map_leaves(_settled, call())
        return self._deliver(result, what, part)

    def _deliver(self, result: Any, what: str, part: int | None) -> Any:
        """Check a result and make it plain, unless an open tape follows it."""
        leaves = flatten(result if part is None else result[part])[0]
        self.check([x for x in leaves if what != RESULT or not _is_followed(x)], what)
        return map_leaves(
            lambda x: release(x.contents) if isinstance(x, Node) and x.progenitor is self else x, result
        )

    def apply_rule(self, rule: Callable[..., list[Array]], *groups: Sequence[Array]) -> list[Array]:
        vectors, out, args = groups
        if any(isinstance(x, Node) and x.progenitor is not self for x in (*out, *args)):
            return rule(vectors, out, args)
        plain = [self.unwrap(group)[0] for group in groups]
        if following() != [_outermost_call()]:
            return rule(vectors, *plain[1:])

        def whole(*operands: Array) -> tuple[Array, ...]:
            with isolated():
                return tuple(rule(*plain))

        step = Primitive(whole, "a custom rule", register=False)
        step.opaque = True
        return list(step(*[x for group in groups for x in group if x is not None]))

    def run_compiled(self, f: Callable[..., Any], args: tuple, kwargs: dict, static: Collection) -> Any:
        if self.thread != get_ident() or active():
            return f(*args, **kwargs)
        signature = Signature(args, kwargs, static)
        if not _can_be_followed(f, signature):
            # As `jit` does, run it as it is. The transforms within still check their results.
            return self._deliver(f(*args, **kwargs), RESULT, None)
        nodes = [self.admit(array, "an argument") for array in signature.arrays]
        with _Call(self):
            result = map_leaves(_settled, signature.call(f, signature.rebuild(nodes)))
            written = {k: settle(x) for k, x in enumerate(nodes) if _was_written(x)}
            self.check(flatten(result)[0], RESULT)
        for k, value in self._deliver(written, "an argument that is written to", None).items():
            signature.leaves[signature.places[k]][...] = value
        return self._deliver(result, RESULT, None)


def _was_written(argument: Array) -> bool:
    return isinstance(argument, Node) and bool(getattr(argument.link, "writes", 0))


def _can_be_followed(f: Callable[..., Any], signature: Signature) -> bool:
    """Whether a call acts on followed arguments as on plain ones. A recording tells, and has no effect."""
    from autodiff.staging.jit.recording import Path

    try:
        with setting(monitor, None), np.errstate(all="ignore"):
            path = Path(f, signature, ())
    except Exception:
        return False
    return not (path.obstacle or path.has_effects)


def _settled(leaf: Any) -> Any:
    return settle(leaf) if isinstance(leaf, Node) and not _is_followed(leaf) else leaf


def _is_followed(leaf: Any) -> bool:
    """Whether a tape that is still open follows a Node, which must then stay the handle that it is."""
    return isinstance(leaf, Node) and leaf.progenitor.differentiates and leaf.progenitor.thread == get_ident()


_blocks: ContextVar[tuple[object, ...]] = ContextVar("anomaly blocks", default=())


def _withdraw(detector: _Detector, ticket: object) -> None:
    """End one of the blocks that share a detector. Those of generators and tasks end in any order."""
    detector.tickets.discard(ticket)
    _blocks.set(tuple(other for other in _blocks.get() if other is not ticket))
    if monitor.get() is detector and detector.tickets.isdisjoint(_blocks.get()):
        monitor.set(None)
    if not detector.tickets:
        detector.thread = ENDED


@block
def detect_anomaly() -> Iterator[None]:
    """A block in which a NaN or an infinity in the result of a transform is an error that gives its origin.

    It covers values and derivatives of every mode and order, tapes, `vmap` and `jit`, on this thread or
    task alone. A NaN or an infinity that reaches no result, as in the unused branch of `np.where`, is
    no error. Within the block everything runs step by step, and so more slowly.

    Raises
    ------
    FloatingPointError
        It names the first operation whose NaN or infinity reached the result, its inputs, the line, and
        a remedy.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> try:
    ...     with ad.detect_anomaly():
    ...         ad.grad(lambda x: np.sum(np.sqrt(x)))(np.array([4.0, 0.0]))
    ... except FloatingPointError as error:
    ...     print(str(error).splitlines()[0])
    The derivative of sqrt (reverse mode) gave inf, which reached the derivative.
    """
    detector, ticket = monitor.get(), object()
    if not (isinstance(detector, _Detector) and detector.thread == get_ident()):
        for progenitor in active():
            progenitor.notice("its values for detect_anomaly")  # so `jit` does not compile the checks away
        detector = _Detector()
    with finishing(_withdraw, detector, ticket):
        detector.tickets.add(ticket)
        _blocks.set((*_blocks.get(), ticket))
        detector.thread = get_ident()
        monitor.set(detector)
        yield
