"""One run of a user's function, in reverse mode or in forward mode. Every transform is built on these."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from autodiff.core.errors import IndependentOutputWarning, warn
from autodiff.core.primitive import settle
from autodiff.core.progenitor import Progenitor, active
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, Space
from autodiff.numpy.containers import LEAF, describe
from autodiff.primitives.transposition import NotLinearError, transpose_map
from autodiff.transforms.arguments import Function, name_of
from autodiff.transforms.boundary import Leaves, orientation, release, release_all
from autodiff.transforms.monitoring import admitted, monitor
from autodiff.transforms.special_points.forward import ReplayableForward
from autodiff.transforms.special_points.tape import ReplayableTape

# The differentiations within which an inner one found a dependence. A constant result is then no
# surprise: it is what the second derivative of a linear function looks like.
_saw_dependence: WeakKeyDictionary[Progenitor, bool] = WeakKeyDictionary()


def note_dependence(progenitor: Progenitor, depends: bool, name: str) -> None:
    """Warn if the whole output of an outermost differentiation is independent of its input."""
    if depends and not active():
        return
    depends = depends or progenitor in _saw_dependence
    outer = [other for other in active() if other.differentiates]
    if depends:
        for other in outer:
            _saw_dependence[other] = True
    elif not outer:
        warn(
            f"The output of {name} does not depend on its input, so the derivative is zero.",
            IndependentOutputWarning,
        )


def check_scalar(outputs: Leaves, f: Function) -> Space:
    """The space of an output, which must be one real number to have a gradient."""
    if outputs.structure is not LEAF:
        raise TypeError(
            f"A gradient needs a scalar output, but {name_of(f)} returned {describe(outputs.structure)}.\n"
            "Use has_aux=True to return other values beside the scalar, or use ad.jacobian."
        )
    (space,) = outputs.spaces
    if space is None or space.dtype.kind == "c":
        kind = "complex" if space else "boolean"
        raise TypeError(
            f"A gradient needs a real output, but {name_of(f)} returned a {kind} one.\n"
            "Return a real loss, or use ad.vjp, or ad.jacobian with holomorphic=True."
        )
    if space.size != 1:
        raise TypeError(
            f"A gradient needs a scalar output, but {name_of(f)} returned shape {space.shape}.\n"
            "Sum the output, or use ad.jacobian or ad.elementwise_grad."
        )
    return space


class _Run:
    """What both modes keep of a call.

    Attributes
    ----------
    inputs, outputs : the argument and the result, taken apart
    tags : for each leaf of the result, its tag, or None if it does not depend on the argument
    aux : the second part of the result, with `has_aux`
    """

    inputs: Leaves

    def _call(self, progenitor: Progenitor, f: Function, nodes: Sequence[Array], has_aux: bool) -> None:
        with progenitor:
            out = f(self.inputs.argument(nodes))
            if has_aux and not (isinstance(out, (tuple, list)) and len(out) == 2):
                length = f" of length {len(out)}" if isinstance(out, (tuple, list)) else ""
                raise TypeError(
                    f"With has_aux=True, {name_of(f)} must return a pair (output, aux), but it returned "
                    f"a {type(out).__name__}{length}."
                )
            self.outputs = Leaves.of_output(out[0] if has_aux else out, name_of(f))
            self.outputs.values, self.tags = progenitor.unwrap(self.outputs.values)
        if current := monitor.get():
            current.check_output(self.outputs.values)
        self.aux = release_all(out[1]) if has_aux else None
        note_dependence(progenitor, any(tag is not None for tag in self.tags), name_of(f))

    def value(self) -> Any:
        """The function's result."""
        return self.outputs.rebuild([release(value) for value in self.outputs.values])


class Recording(_Run):
    """A call on a tape. `orient` turns a cotangent from the user's form to the engine's, and back."""

    def __init__(self, f: Function, x: Any, has_aux: bool = False) -> None:
        self.inputs, self.tape, self.orient = Leaves.of_input(x), ReplayableTape(), orientation()
        values = admitted(self.inputs.values, "an argument")
        nodes = [None if value is None else self.tape.follow(value) for value in values]
        self.sources = [node.tag for node in nodes if node is not None]
        self._call(self.tape, f, nodes, has_aux)
        pairs = zip(self.tags, self.outputs.values, strict=True)
        self.results = {slot: value for slot, value in pairs if slot is not None}
        if not self.results:
            self.tape.check_branches(self.sources)

    def pull(self, cotangents: Sequence[Array | None], release: bool = False) -> list[Array | None]:
        """From a cotangent for each output leaf, one for each input leaf. None is zero."""
        seeds = [
            (slot, g)
            for slot, g in zip(self.tags, admitted(cotangents, "the cotangent"), strict=True)
            if slot is not None and g is not None
        ]
        found = iter(self.tape.pull(seeds, self.sources, self.results, release))
        return [space and next(found) for space in self.inputs.spaces]

    def gradient(self, cotangents: Sequence[Array | None], release: bool) -> Any:
        """`pull`, with its result as the user gets it: in the argument's container, and oriented."""
        return self.inputs.derivative([self.orient(g) for g in self.pull(cotangents, release)])

    def push(self, tangents: Sequence[Array | None]) -> list[Array | None]:
        """From a tangent for each input leaf, one for each output leaf. None is zero."""
        tangents = admitted(tangents, "the tangent")
        given = [tangent for tangent, space in zip(tangents, self.inputs.spaces, strict=True) if space]
        seeds = {
            slot: tangent for slot, tangent in zip(self.sources, given, strict=True) if tangent is not None
        }
        return self.tape.push(seeds, self.sources, self.results, self.tags)

    def push_by_double_backward(self, tangents: Sequence[Array | None]) -> list[Array | None]:
        """The same as `push`, with no forward rule at all.

        The pullback is linear, ``u -> u J``. Record it at a dummy `u`, pull `v` back through that, and
        out comes ``J v``.
        """
        if (mending := self.tape.mending(self.sources, self.results)) and mending.has_faults:
            return self.push(tangents)  # a NaN takes the place of finite slopes only, which is not linear
        try:
            return transpose_map(
                self.pull, self.outputs.spaces, admitted(tangents, "the tangent"), check=True
            )
        except NotLinearError as error:
            raise NotLinearError(
                "The double-backward trick needs a backward pass that is linear in its cotangent, "
                f"but {error}.\n"
                "A custom rule of that kind has no forward mode: use ad.vjp or ad.grad."
            ) from error


class Pushforward(_Run):
    """A call in forward mode, with a tangent for each input leaf, where None is zero."""

    def __init__(
        self, f: Function, inputs: Leaves, tangents: Sequence[Array | None], has_aux: bool = False
    ) -> None:
        self.inputs = inputs
        self.forward = forward = ReplayableForward()
        pairs = zip(admitted(inputs.values, "an argument"), admitted(tangents, "the tangent"), strict=True)
        nodes = [
            None if value is None else forward.start(value, snapshot(tangent)) for value, tangent in pairs
        ]
        self._call(forward, f, nodes, has_aux)
        found = forward.finish(self.outputs.values, self.tags)
        self.tangents = [None if tangent is None else release(settle(tangent)) for tangent in found]
