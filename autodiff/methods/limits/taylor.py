"""Taylor mode at ties and singular points: the series of the spliced function."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from autodiff.core.node import Node, primal
from autodiff.core.primitive import Primitive, settle
from autodiff.core.semantics import using
from autodiff.core.spaces import Array, space_of
from autodiff.methods.limits.primitive import along_rays
from autodiff.methods.taylor.mode import Taylor
from autodiff.numpy.containers import flatten
from autodiff.primitives.spectra import with_checks
from autodiff.transforms.arguments import name_of
from autodiff.transforms.boundary import Leaves
from autodiff.transforms.monitoring import monitor
from autodiff.transforms.special_points.decisions import DECISIVE, decide
from autodiff.transforms.special_points.flags import unseen
from autodiff.transforms.special_points.journal import Journal, Key, parts_of
from autodiff.transforms.special_points.memory import Remembering, key_for
from autodiff.transforms.special_points.mending import Outputs, filled
from autodiff.transforms.special_points.programs import opened
from autodiff.transforms.special_points.screening import needs_limit

_HIGHEST_ORDER_AT_POLES = 8  # each order needs longer series in ε, and the cost grows as the fourth power


class TaylorWithLimits(Remembering, Taylor):
    """Taylor mode that notes special points, and takes limits there."""

    def __init__(self, order: int) -> None:
        super().__init__(order)
        self.begin_remembering(is_nested=True)

    def direction(self, value: Array, tag: Any) -> Array:
        return filled(tag[:1] or [None], [value])[0]

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        if not self.is_watching or not self.order:
            return super().process(primitive, args, options)
        if primitive.name in DECISIVE:
            return decide(self, primitive, args, options)
        values, tags = self.unwrap(args)
        operands = self.operands_of_write(values, tags) if primitive.in_place and self.keeps_steps else values
        options = with_checks(primitive, options, "forward")
        result = super().process(primitive, args, options)
        outs, found = self.unwrap(parts_of(result))
        if all(tag is None for tag in found):
            return result
        out = tuple(outs) if type(result) is tuple else outs[0]
        if primitive.watched:
            self.note(primitive, out, values, tags, options)
        if self.keeps_steps:
            self.remember(self.rules_in_force(primitive), operands, tags, options, result)
        return result

    def differentiate(
        self, f: Callable[[Any], Any], inputs: Leaves, direction: Sequence[Array], tag: Callable[[Array], Any]
    ) -> tuple[Leaves, list[Any]]:
        def noting_inputs(argument: Any) -> Any:
            nodes = [settle(leaf) for leaf in flatten(argument)[0] if isinstance(leaf, Node)]
            self.inputs = [pair for pair in zip(*self.unwrap(nodes)) if pair[1] is not None]
            return f(argument)

        noting_inputs.__name__ = name_of(f)
        try:
            outputs, tags = super().differentiate(noting_inputs, inputs, direction, tag)
            if not (self.sites or self.is_decided):
                return outputs, tags
            pairs = list(zip(outputs.values, tags, strict=True))
            found = self._limits(*self.journal([pair for pair in pairs if pair[1] is not None]))
            return outputs, [terms and found.get(key_for(value, terms), terms) for value, terms in pairs]
        finally:
            self.forget()

    def _limits(self, journal: Journal, seeds: dict[Key, Any]) -> dict[Key, tuple]:
        """The coefficients of each output, if the chain rule's are in doubt."""
        order, steps = self.order, [step.site.kind for step in journal.steps if step.site]
        has_poles = "singular" in steps or "spectral" in steps
        with unseen(), using(None):
            if (has_poles and order > _HIGHEST_ORDER_AT_POLES) or not needs_limit(journal, is_nested=True):
                return {}

        def expanded(outputs: Outputs, given: dict[Key, Array], vectors: Sequence[Array]) -> list[Array]:
            rest = iter(vectors)
            with Taylor(order) as mode:
                tags = {key: tuple(islice(rest, order)) for key in sources}
                nodes = {key: Node(given[key], mode, tags[key], space_of(given[key])) for key in sources}
                values, found = mode.unwrap(list(map(settle, outputs(given | nodes))))
            return [
                c for y, terms in zip(values, found) for c in filled(terms or [None] * order, [y] * order)
            ]

        sources = list(seeds)
        vectors = [c for key in sources for c in filled(seeds[key], [journal.given[key]] * order)]
        with using(None):
            found = along_rays(opened(journal, order), expanded, vectors, degree=order)
        if monitor.get() and not all(np.all(np.isfinite(primal(term))) for term in found):
            return {}  # in the chain rule's own, `detect_anomaly` can name the operation at fault
        terms = iter(found)
        return {key: tuple(islice(terms, order)) for key in journal.outputs}
