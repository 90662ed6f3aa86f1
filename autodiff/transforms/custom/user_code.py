"""What `primitive` and `custom_gradient` share: running a user's function and rules as one primitive."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from autodiff.core.errors import Refusal, user_line
from autodiff.core.node import Node, layers, primal
from autodiff.core.primitive import Primitive, settle
from autodiff.core.progenitor import ENDED, Progenitor, isolated, stop_recording
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.core.variable import Variable
from autodiff.numpy import labels
from autodiff.numpy.containers import LEAF, flatten, flatten_like
from autodiff.numpy.conversion import holds_nodes, reveal
from autodiff.primitives.barrier import barrier
from autodiff.primitives.batch import Batch, BatchingError, innermost_batch
from autodiff.primitives.elementwise import detach
from autodiff.primitives.kinds import jvp_from_vjp, or_zeros
from autodiff.primitives.transposition import NotLinearError
from autodiff.transforms.arguments import Function, parameter_names
from autodiff.transforms.boundary import Leaves, aligned, check_vector, conjugate, labelled_as, release
from autodiff.transforms.custom.rule_state import RuleState
from autodiff.transforms.monitoring import monitor

Rule = Callable[..., list[Array]]


class CustomRuleError(Refusal, TypeError):
    """A function with a rule of its own was called in a way that the rule cannot serve."""


class _NoForwardMode(Refusal, NotLinearError):
    pass


def is_differentiated(value: Any) -> bool:
    """Whether a differentiation is following a value right now."""
    if not isinstance(value, Node):
        return False
    return any(layer.progenitor.differentiates and layer.progenitor.thread > ENDED for layer in layers(value))


def is_batched(values: Sequence[Array]) -> bool:
    return any(isinstance(layer.progenitor, Batch) for value in values for layer in layers(value))


def item_key(operands: Sequence[Array]) -> bytes:
    return b"".join([np.asarray(primal(operand)).tobytes() for operand in operands])


class Body(Progenitor):
    """The block in which a user's code runs. It notes the Variables that are read, and hides their Nodes.

    `known` gives the values to use for Variables, when the code is run again or its rule is.
    """

    differentiates = False

    def __init__(self, tracked: bool, known: dict[Variable, Array] | None = None) -> None:
        super().__init__()
        self.needs_buffers, self.known = tracked, known
        self.reads: dict[Variable, Array] = {}

    def read(self, variable: Variable, value: Array) -> Array:
        if self.known is not None:
            return self.known.get(variable, value)
        self.reads.setdefault(variable, value)
        return primal(value)

    def plain_results(self, results: Sequence[Array], name: str, noun: str) -> tuple[Array, ...]:
        """The results of code that was given plain values. Any Node among them, it must have closed over."""
        hidden = (*results, *self.reads.values())
        if any(map(is_differentiated, hidden)):
            raise CustomRuleError(
                f"The primitive {name} uses a tracked value or a watched Variable that is not among its "
                f"{noun}s, so its rules give that no derivative ({user_line()}).\nPass it as an {noun}."
            )
        if is_batched(hidden):
            raise BatchingError(
                f"The primitive {name} sees one item at a time, but under vmap it closes over a value "
                f"that differs between items ({user_line()}).\n"
                f"Pass that value as an {noun}."
            )
        return tuple([reveal(value, f"A value that {name} closes over") for value in hidden][: len(results)])


def strong_copy(value: Array) -> Array:
    """A result of a user's code as ours to keep: a copy, and NumPy's number in place of Python's."""
    return release(value) if hasattr(value, "dtype") else space_of(value).dtype.type(value)


class Call:
    """One call of a user's function. The leaves that are Nodes become operands, and this keeps the rest."""

    def __init__(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.name, self.count = name, len(args)
        self.arguments = [flatten(arg) for arg in args]
        given = [leaf for leaves, _ in self.arguments for leaf in leaves]
        self.leaves = list(map(_kept, given))
        self.labels = [
            _labels_of(leaf) if isinstance(x, Node) else None for leaf, x in zip(given, self.leaves)
        ]
        self.kwargs = {key: _keyword(name, key, value) for key, value in kwargs.items()}
        self.places: list[int] = []
        self.outputs: Leaves | None = None
        self.state: RuleState | None = None
        # Under `vmap`, a function that leaves something for its rule leaves something else for each item.
        self.read_by_rules: Any = None
        self.item_states: dict[bytes, RuleState] = {}

    def take_operands(self) -> list[Node]:
        """Give up the Nodes. A tape holds this call, so the call must not hold the tape."""
        self.places = [place for place, leaf in enumerate(self.leaves) if isinstance(leaf, Node)]
        operands = [self.leaves[place] for place in self.places]
        self.leaves = self.fill([None] * len(operands))
        self.arguments = [([None] * len(leaves), structure) for leaves, structure in self.arguments]
        return operands

    def fill(self, operands: Sequence[Array]) -> list[Any]:
        """All the leaves, with these operands in their places."""
        leaves = list(self.leaves)
        for place, operand in zip(self.places, operands, strict=True):
            leaves[place] = operand
        return leaves

    def rebuild(self, leaves: Sequence[Any]) -> list[Any]:
        """The positional arguments, of copies that the user's code may keep or change."""
        remaining = map(labelled_as, self.labels, map(_own_copy, leaves))
        return [tree.unflatten([next(remaining) for _ in own]) for own, tree in self.arguments]

    def accept(self, out: Any) -> tuple[Array, ...]:
        """The arrays in what the function returned. They are copied, since it may use its buffers again."""
        outputs = Leaves.of_output(out, self.name)
        arrays = tuple(strong_copy(value) for value in outputs.values if value is not None)
        outputs.leaves = [
            leaf if value is None else _labels_of(leaf)
            for leaf, value in zip(outputs.leaves, outputs.values, strict=True)
        ]
        outputs.values = [None if value is None else True for value in outputs.values]
        self.outputs = outputs
        return arrays

    def output(self, arrays: Sequence[Array], like_derivative: bool = False) -> Any:
        """The output's structure around these arrays. A derivative has None for the other leaves."""
        outputs: Any = self.outputs
        remaining = iter(arrays)
        pairs = zip(repeat(None) if like_derivative else outputs.leaves, outputs.values)
        return outputs.structure.unflatten(
            [labelled_as(leaf, release(next(remaining))) if present else leaf for leaf, present in pairs]
        )

    def cotangent(self, g: Sequence[Array], out: Sequence[Array]) -> Any:
        """The output's cotangent, as a user's rule takes it."""
        parts = [settle(conjugate(or_zeros(part, like))) for part, like in zip(g, out, strict=True)]
        return self.output([part if part.ndim else part[()] for part in parts], like_derivative=True)

    def spread(self, cotangents: Any, function: Function) -> list[Any]:
        """One cotangent per leaf, from a rule's tuple of one per argument."""
        if type(cotangents) is tuple and self.count < len(cotangents) == len(parameter_names(function)):
            # A rule cannot tell which parameters were passed by keyword, or left to their defaults.
            cotangents = cotangents[: self.count]
        if not isinstance(cotangents, (tuple, list)) or len(cotangents) != self.count:
            got = (
                len(cotangents)
                if isinstance(cotangents, (tuple, list))
                else f"a single {type(cotangents).__name__}"
            )
            raise ValueError(
                f"The backward rule of {self.name} must return a tuple of {self.count} cotangent"
                f"{'s' * (self.count != 1)}, one (or None) per argument, but it returned {got}."
                + "\nThe first is for self, and may be None."
                * (parameter_names(function)[:1] == ["self"])
            )
        parts = []
        for k, ((_, structure), cotangent) in enumerate(zip(self.arguments, cotangents, strict=True)):
            parts += flatten_like(
                structure, cotangent, f"The cotangent that {self.name} gives its argument {k}"
            )
        return parts

    def shares(self, parts: Sequence[Any], operands: Sequence[Array]) -> list[Array]:
        """The checked cotangents of the operands, from one for every leaf."""
        owners = [f"argument {k}" for k, (leaves, _) in enumerate(self.arguments) for _ in leaves]
        shares = []
        for place, operand in zip(self.places, operands, strict=True):
            part, space = parts[place], space_of(operand)
            if part is not None and space.inexact:
                part = aligned(part, self.labels[place]) if place < len(owners) else part
                owner = owners[place] if place < len(owners) else f"variable {place - len(owners)}"
                if space.dtype.kind == "f" and space_of(part := _as_settled(part)).dtype.kind == "c":
                    part = part.real
                what = f"The cotangent that the rule of {self.name} gives its {owner}"
                shares.append(conjugate(release(check_vector(part, space, what))))
            else:
                shares.append(None)
        return shares

    @property
    def has_lone_array(self) -> bool:
        return self.count == 1 and self.arguments[0][1] is LEAF


def _labels_of(leaf: Any) -> Any:
    """A plain value with the labels of a leaf, or None if it has none."""
    library = labels.adapter(type(leaf))
    return library and library.like(leaf, np.zeros(leaf.shape))


def _own_copy(leaf: Any) -> Any:
    """Results computed from a stretched array are in C order. From NumPy's copy of it, they would not be."""
    is_stretched = isinstance(leaf, Node | np.ndarray) and leaf.ndim > 1 and 0 in leaf.strides
    return release(leaf.copy("C") if is_stretched else leaf)


def _as_settled(part: Any) -> Any:
    return settle(part) if holds_nodes([part]) else part


def _kept(leaf: Any) -> Any:
    return snapshot(_as_settled(leaf))


def _keyword(name: str, key: str, value: Any) -> Any:
    leaves, structure = flatten(value)
    if any(isinstance(leaf, Node) and is_differentiated(settle(leaf)) for leaf in leaves):
        raise CustomRuleError(
            f"The keyword argument {key!r} of {name} is tracked, but keyword arguments are not "
            f"differentiated ({user_line()}).\nPass it by position, or as ad.stop_gradient({key})."
        )
    return structure.unflatten(
        [leaf if isinstance(leaf, Variable) else _plain_keyword(leaf, key) for leaf in leaves]
    )


def _plain_keyword(leaf: Any, key: str) -> Any:
    return snapshot(reveal(leaf, f"The keyword argument {key!r}") if holds_nodes([leaf]) else leaf)


class UserCode(Primitive):
    """A primitive made of a user's function and rules. Its one option is the `Call`."""

    differentiable = opaque = True

    def pull(self, g: Sequence[Array], out: Sequence[Array], args: Sequence[Array], call: Any) -> list[Array]:
        """Run the user's backward rule."""
        raise NotImplementedError

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        return self.apply(self.pull, g, out, args, options["call"])

    def check_output(self, arrays: Sequence[Array], operands: Sequence[Array], call: Call) -> None:
        """Refuse a rule that would never run, as a straight-through one for ``np.where(x > 0, 1, -1)``."""
        if any(space_of(array).inexact for array in arrays) or not any(map(is_differentiated, operands)):
            return
        out, args = tuple(1.0 * primal(array) for array in arrays), list(map(primal, operands))
        with isolated():
            g, tracked = [np.ones_like(part) for part in out], (True,) * len(args)
            shares = self.vjp(g, out, args, {"call": call}, tracked)
        if any(share is not None and np.any(share) for share in shares):
            raise CustomRuleError(
                f"{self.name} returned only integers or booleans, which cannot carry the derivative that its "
                f"rule gives ({user_line()}).\n"
                "Return floats, or pass it ad.stop_gradient(x) if no derivative should flow."
            )

    def apply(self, rule: Rule, vectors: Sequence[Array], out: Array, args: Array, call: Call) -> list[Array]:
        """Run a user's rule, with the state that its call saw."""
        state = call.state
        if call.item_states and is_batched(args := [settle(arg) for arg in args]):
            if batch := innermost_batch([*vectors, *args]):
                return self._item_by_item(batch, self.apply, rule, vectors, out, args, call)
            raise BatchingError(
                f"Under vmap, {self.name} has no higher derivative, since its rule reads what its function "
                f"has stored ({user_line()}).\nCompute that in the rule, or use a Python loop."
            )
        if call.item_states:
            state = call.item_states.get(item_key(args), state)
        apply_rule = partial(self._apply, rule, vectors, out, args, call)
        return apply_rule() if state is None else state.run(apply_rule)

    def _item_by_item(
        self,
        batch: Batch,
        apply: Rule,
        rule: Rule,
        vectors: Sequence[Array],
        out: Array,
        args: Array,
        call: Call,
    ) -> list[Array]:
        m, n = len(vectors), len(vectors) + len(out)
        return batch.loop(
            lambda xs: apply(rule, xs[:m], xs[m:n], xs[n:], call), [*vectors, *out, *args], self.name
        )

    def _apply(
        self, rule: Rule, vectors: Sequence[Array], out: Array, args: Array, call: Call
    ) -> list[Array]:
        """If the rule cannot be tracked, run it on plain values, behind a barrier.

        An outer tape may never ask for the derivative of the result, so the error waits for that.
        """
        out, args = [settle(part) for part in out], [settle(arg) for arg in args]
        followed_vectors, followed_args = (list(filter(is_differentiated, xs)) for xs in (vectors, args))
        try:
            if current := monitor.get():
                return current.apply_rule(lambda *groups: rule(*groups, call), vectors, out, args)
            return rule(vectors, out, args, call)
        except Exception as error:
            if batch := innermost_batch([*vectors, *args]):
                return self._item_by_item(batch, self._apply, rule, vectors, out, args, call)
            if not (followed_vectors or followed_args) or isinstance(error, NotLinearError):
                raise
            reason = (
                f"A higher derivative of {self.name} cannot be had, because its code cannot be tracked. "
                "Write it with NumPy's functions, or wrap the part that cannot be tracked in an ad.primitive "
                f"with a rule of its own. Tracking it gave:\n{type(error).__name__}: {error}"
            )
        out, args = list(map(_detached, out)), list(map(_detached, args))
        if followed_vectors and followed_args:
            # A transposition needs only the vectors tracked, and as a factor the barrier survives it.
            results = None
            with suppress(Exception):
                results = rule(vectors, out, args, call)
            if results is not None:
                return [
                    None if r is None else r * barrier(r.dtype.type(1), *followed_args, reason=reason)
                    for r in results
                ]
        with stop_recording():
            results = rule(vectors, out, args, call)
        followed = followed_vectors + followed_args
        return [None if r is None else barrier(r, *followed, reason=reason) for r in results]

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        if options["call"].item_states and (batch := innermost_batch([*tangents, *args])):

            def one(_: Any, tangents: Array, out: Array, args: Array, call: Call) -> list[Array]:
                return self.jvp(tangents, tuple(out), args, options)

            return tuple(self._item_by_item(batch, one, one, tangents, out, args, options["call"]))
        try:
            return jvp_from_vjp(self, tangents, out, args, options, check=True)
        except NotLinearError as error:
            raise _NoForwardMode(
                f"{self.name} has no forward mode. That needs a backward rule that can be tracked and is "
                f"linear in its cotangent, but {error}.\n"
                "Use reverse mode, or give an ad.primitive a rule with defjvp."
            ) from error


def _detached(value: Array) -> Array:
    return detach(value) if is_differentiated(value) else value
