"""A base class for new kinds of derivative: it handles nesting, writes and containers, and asks for tags.

It is `extend.Progenitor`, and lies here because Taylor mode is built on it too.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from autodiff.core import progenitor as engine
from autodiff.core.errors import Refusal, user_line
from autodiff.core.node import Node, primal
from autodiff.core.primitive import Primitive
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.numpy.containers import flatten, flatten_like
from autodiff.primitives.shapes import copy
from autodiff.transforms.arguments import check_function, name_of
from autodiff.transforms.boundary import Leaves, as_input, labelled_as, numeric, release
from autodiff.transforms.custom.single_rules import pull, push, rules_in_force
from autodiff.transforms.monitoring import admitted
from autodiff.transforms.passes import note_dependence


class MissingRuleError(Refusal, NotImplementedError):
    """A `Progenitor` met a primitive for which it has no rule."""


def float_input(leaf: Any) -> Array | None:
    """A real or complex leaf as a value that is ours to keep. An integer may be a count, so it gives None."""
    value = numeric(leaf)
    return as_input(value) if value is not None and space_of(value).inexact else None


class Progenitor(engine.Progenitor):
    """Follows values through one run of a program, with a tag of your choice on each. Define `propagate`.

    Attributes
    ----------
    differentiates : bool
        If true (the default), it ignores what has no derivative, such as comparisons and integers, and obeys
        `stop_gradient` and `stop_recording`. If false, it sees every primitive.

    Examples
    --------
    >>> import numpy as np
    >>> class Depth(Progenitor):
    ...     def propagate(self, primitive, tags, out, args, options):
    ...         return 1 + max(tag or 0 for tag in tags)
    >>> Depth().run(lambda x: {"y": np.sin(x) * x + 1}, 2.0, tags=(0,))[1]
    {'y': 3}
    """

    _has_run = False

    def propagate(
        self, primitive: Primitive, tags: Sequence[Any], out: Array, args: Sequence[Array], options: dict
    ) -> Any:
        """The tag of ``out = primitive(*args, **options)``, or NotImplemented if there is no rule.

        An operand that is not followed has None in `tags`. If `out` is a tuple, return a tag for each part.
        `out` and `args` may be Nodes of outer progenitors, so compute with NumPy, and do not write to them.
        """
        return NotImplemented

    def push(
        self,
        primitive: Primitive,
        tangents: Sequence[Array],
        out: Array,
        args: Sequence[Array],
        options: dict,
    ) -> Array:
        """The tangent of `out`, by the forward rule that is in force. None stands for a zero tangent."""
        return push(primitive, tangents, out, args, options, self)

    def pull(
        self, primitive: Primitive, cotangent: Array, out: Array, args: Sequence[Array], options: dict
    ) -> tuple[Array, ...]:
        """The cotangent of each operand, by the reverse rule that is in force. See `extend.pull`."""
        return pull(primitive, cotangent, out, args, options, self)

    def branch(self, tag: Any, truth: bool) -> bool:
        """The answer to give where Python asks a followed value for its truth, as ``if x > 0`` does.

        `tag` is that of the condition, and `truth` is what it came to. If you define this, `propagate` is
        shown every operation with a boolean result, so that conditions have tags.
        """
        return truth

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        if request != "bool()" or not self._sees_branches():
            return super().reveal(node, request, lossless)
        answer = self.branch(node.tag, bool(node.contents))
        if type(primal(answer)) not in (bool, np.bool_):
            raise TypeError(
                f"{type(self).__name__}.branch must return True or False, but it returned {answer!r} "
                f"({user_line()})."
            )
        return np.bool_(bool(answer))

    def _sees_branches(self) -> bool:
        return type(self).branch is not Progenitor.branch

    def rules_in_force(self, primitive: Primitive) -> Primitive:
        """The primitive itself, or a copy with the rules that a block of conventions or overrides chose."""
        return rules_in_force(primitive, self)

    def follow(self, value: Any, tag: Any) -> Node:
        """A Node for a number or an array, to use within ``with progenitor:``. `run` calls this for you."""
        contents = as_input(value)
        if contents is None or tag is None:
            raise TypeError(
                "follow takes a number or an array, and a tag other than None, but got a "
                f"{type(value).__name__} and a {type(tag).__name__}. For containers, use run."
            )
        return Node(contents, self, tag, space_of(contents))

    def run(self, f: Callable[..., Any], *args: Any, tags: Any = lambda value: True) -> tuple[Any, Any]:
        """Call ``f(*args)`` under this progenitor.

        Parameters
        ----------
        tags : tuple or callable
            For each argument, a container like it of tags, with None for what is not to be followed.
            Or a function that gives the tag of each real or complex leaf. By default those get True.

        Returns
        -------
        value, tags
            The result, and a container like it of tags, with None where a leaf was not followed.
        """
        check_function(f, "run")
        leaves, structure = flatten(args)
        if callable(tags):
            seeds = [None if (value := float_input(leaf)) is None else tags(value) for leaf in leaves]
        else:
            seeds = flatten_like(structure, tags, "tags, which has one entry for each argument,")
        if all(seed is None for seed in seeds):
            raise TypeError(
                f"No argument of {name_of(f)} has a tag. Pass floats: 2.0 is followed, and 2 is not."
            )
        with self:
            pairs = zip(leaves, seeds, strict=True)
            nodes = [x if seed is None else labelled_as(x, self.follow(x, seed)) for x, seed in pairs]
            outputs = Leaves.of_output(f(*structure.unflatten(nodes)), name_of(f))
            values, found = self.unwrap(outputs.values)
        return outputs.rebuild(list(map(release, values))), outputs.structure.unflatten(
            list(map(release, found))
        )

    def differentiate(
        self, f: Callable[[Any], Any], inputs: Leaves, direction: Sequence[Array], tag: Callable[[Array], Any]
    ) -> tuple[Leaves, list[Any]]:
        """`run`, for a transform that is to act like `jvp`.

        Integers are followed as floats, `detect_anomaly` sees what enters, and a constant result warns.

        Parameters
        ----------
        f : callable
            Takes the container that `inputs` was made of.
        direction : list
            A vector for each leaf, or None for zero.
        tag : callable
            Gives the tag of a leaf from its vector.

        Returns
        -------
        outputs, tags
            The result as `Leaves`, and the tag of each leaf, or None if it is constant.
        """
        pairs = zip(admitted(inputs.values, "an argument"), admitted(direction, "the direction"), strict=True)
        with self:
            nodes = [None if x is None else Node(x, self, tag(snapshot(v)), space_of(x)) for x, v in pairs]
            outputs = Leaves.of_output(f(inputs.argument(nodes)), name_of(f))
            outputs.values, tags = self.unwrap(outputs.values)
        note_dependence(self, any(found is not None for found in tags), name_of(f))
        return outputs, tags

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        """Compute a call that has a Node of this progenitor among its `args`, and return Nodes.

        Override this in place of `propagate` to do without its copies and checks. ``self.unwrap(args)``
        gives the values and the tags, and ``Node(out, self, tag, space_of(out))`` is a result.
        """
        values, tags = self.unwrap(args)
        # A tag may keep any value that it is shown, so none may change afterwards.
        values = [snapshot(value) if tag is None else value for value, tag in zip(values, tags)]
        out = primitive(copy(values[0]) if primitive.in_place else values[0], *values[1:], **options)
        parts = out if type(out) is tuple else (out,)
        wanted = [self._follows(primitive, part) for part in parts]
        if not any(wanted):
            return out
        tag = self.propagate(primitive, tags, out, values, options)
        own, where = type(self).__name__, f"the primitive {primitive.name}"
        if tag is NotImplemented:
            raise MissingRuleError(
                f"{own} has no rule for {where} ({user_line()}).\nAdd one to its propagate."
            )
        found = tag if type(out) is tuple else (tag,)
        if type(found) not in (tuple, list) or len(found) != len(parts) or any(t is None for t in found):
            what = "a tuple of tags" if parts is out else "a tag"
            raise TypeError(
                f"{own}.propagate must return {what} other than None "
                f"for {where} ({user_line()}), or NotImplemented if it has no rule."
            )
        nodes = [Node(x, self, t, space_of(x)) if flag else x for x, t, flag in zip(parts, found, wanted)]
        return tuple(nodes) if type(out) is tuple else nodes[0]

    def _follows(self, primitive: Primitive, result: Array) -> bool:
        if self._sees_branches() and type(result) is not bool and space_of(result).dtype == bool:
            return True
        if self.differentiates:
            return primitive.differentiable and space_of(result).inexact
        return type(result) not in (bool, int)

    def __enter__(self) -> Self:
        if self._has_run:
            raise RuntimeError(
                f"This {type(self).__name__} has been used already ({user_line()}), and Nodes that are left "
                "from then would pass for new ones.\nMake one for each run."
            )
        self._has_run = True
        engine.Progenitor.__init__(self)  # its level must tell when it was opened, not when it was made
        return super().__enter__()
