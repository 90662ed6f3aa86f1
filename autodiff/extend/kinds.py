"""The kinds of primitive, for code outside the library.

They are the engine's kinds, but trust nothing: they are `opaque`, stay out of the registry, hand the user's
code copies, and check what it returns. Cotangents are the engine's: a plain transpose, with no conjugate.
"""

from collections.abc import Sequence
from functools import wraps
from itertools import compress
from typing import Any

import numpy as np

from autodiff.core import primitive as engine
from autodiff.core.errors import user_line
from autodiff.core.spaces import Array, space_of
from autodiff.extend.checked import copies, evaluate, own_name, vector, vectors
from autodiff.primitives import formulas, kinds
from autodiff.primitives.batching import BatchRule
from autodiff.primitives.elementwise import positive
from autodiff.primitives.kinds import Rule, or_zeros
from autodiff.primitives.transposition import NotLinearError
from autodiff.transforms.arguments import check_function
from autodiff.transforms.custom.rule_state import RuleState
from autodiff.transforms.custom.user_code import Call

Tracked = tuple[bool, ...]


class _RecordedOptions(dict):
    """The options of a call on a tape, with the outside state that its rules could read at the time."""

    state: RuleState


def _in_recorded_state(method: Rule) -> Rule:
    """For `jvp` and `vjp`, which a tape calls long after a loop variable or a cache has moved on."""

    @wraps(method)
    def apply(
        self: "_Foreign", vector: Array, out: Array, args: Sequence[Array], options: dict, *rest: Tracked
    ) -> Any:
        if type(options) is not _RecordedOptions:
            return method(self, vector, out, args, options, *rest)
        return options.state.run(lambda: method(self, vector, out, args, dict(options), *rest))

    return apply


class _Foreign(engine.Primitive):
    """What all the kinds share."""

    opaque, fresh_shares = True, False
    takes_tuples = False

    def _adopt(self, function: Rule, name: str | None, *rules: Rule | None) -> str:
        """Keep the user's function, check the rules, and choose the name."""
        for rule in rules:
            if rule is not None:
                check_function(rule, f"A rule of {type(self).__name__}")
        self.body, self._user_code = function, (function, *rules)
        return own_name(function, name)

    def _evaluate(self, *args: Array, **options: Any) -> Array:
        out = evaluate(self.body, self.name, args, options)
        if type(out) is tuple and not self.takes_tuples:
            raise TypeError(
                f"{self.name} returns a tuple ({user_line()}), so it must be a General primitive."
            )
        return out

    def options_to_keep(self, options: dict[str, Any]) -> dict[str, Any]:
        kept = _RecordedOptions(options)
        kept.state = RuleState(self._user_code)
        return kept

    def __call__(self, *args: Array, **options: Any) -> Array:
        # A tape or a Program keeps the options, and the caller may go on to change them.
        return super().__call__(*args, **(options and Call(self.name, (), options).kwargs))


class Discrete(_Foreign):
    """A primitive with no derivative, like a comparison. To a differentiation its results are constants.

    `function` takes plain arrays by position and static options by keyword, and returns an array or a tuple
    of them. ``batch(primitive, args, batched, options)`` spares `vmap` a loop: the operands that `batched`
    marks have one more axis in front, and so must the result. All of this holds for the other kinds too.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> rank = Discrete(lambda x: np.argsort(np.argsort(x)), name="rank")
    >>> ad.grad(lambda x: np.sum(rank(x) * x))(np.array([5.0, 1.0, 3.0]))
    array([2., 0., 1.])
    """

    takes_tuples = True

    def __init__(self, function: Rule, name: str | None = None, batch: BatchRule | None = None) -> None:
        super().__init__(self._evaluate, self._adopt(function, name, batch), False, batch)


class Elementwise(_Foreign, kinds.Elementwise):
    """A function of single elements, with one partial derivative ``lambda out, *args: ...`` per operand.

    A partial has no Python branch. None in its place makes it an error to differentiate that operand.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> softplus = Elementwise(lambda x: np.logaddexp(0, x), lambda out, x: -np.expm1(-out), name="softplus")
    >>> print(ad.grad(ad.grad(softplus))(0.0))
    0.25
    """

    def __init__(self, function: Rule, *partials: Rule | None, name: str | None = None) -> None:
        if not partials:
            raise TypeError("Elementwise takes a function, and then one partial for each of its operands.")
        super().__init__(self._evaluate, *partials, name=self._adopt(function, name, *partials))

    def _evaluate(self, *args: Array, **options: Any) -> Array:
        if options or len(args) != len(self.partials):
            raise TypeError(
                f"{self.name} takes {len(self.partials)} operand(s), one for each partial, and no keywords "
                f"({user_line()}).\nMake a parameter an operand with None for its partial, or use General."
            )
        out, shape = super()._evaluate(*args), np.broadcast_shapes(*map(np.shape, args))
        if out.shape != shape:
            raise ValueError(
                f"{self.name} is not elementwise: operands that broadcast to {shape} gave the shape "
                f"{out.shape} ({user_line()}).\nPass every array as an operand, or use General."
            )
        return out

    jvp = _in_recorded_state(kinds.Elementwise.jvp)
    vjp = _in_recorded_state(kinds.Elementwise.vjp)

    def formula(self, position: int) -> formulas.Formula:
        found = super().formula(position)
        # Formulas are compared with numbers, which a captured array would do element by element.
        return formulas.Call(positive, (found,)) if isinstance(found, np.ndarray) else found

    def needs(self, tracked: Tracked) -> tuple[bool, Sequence[bool]]:
        for position in compress(range(len(tracked)), tracked):
            self._partial(position)
        return True, (True,) * len(tracked)  # what a partial reads may depend on what it captures

    def is_linear(self, tracked: Tracked) -> bool:
        return False  # whoever needs to know tries the function


class Linear(_Foreign, kinds.Linear):
    """A function that is linear in its first `operands` operands together. Any others are indices.

    ``transpose(g, *args, **options)`` returns the cotangent, or a tuple of them if `operands` is not 1.
    Of a linear operand it sees only the `Space`.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> running = Linear(lambda x: np.cumsum(x), lambda g, x: np.cumsum(g[::-1])[::-1])
    >>> ad.grad(lambda x: np.sum(running(x)))(np.ones(3))
    array([3., 2., 1.])
    """

    def __init__(
        self,
        function: Rule,
        transpose: Rule,
        operands: int = 1,
        name: str | None = None,
        batch: BatchRule | None = None,
    ) -> None:
        check_function(transpose, "Linear")
        if type(operands) is not int or operands < 1:
            raise ValueError(f"operands counts the linear operands, so it cannot be {operands!r}.")
        super().__init__(
            self._evaluate, transpose, operands, name=self._adopt(function, name, transpose, batch)
        )
        self.batch = batch

    def _check_indices(self, tracked: Sequence[bool]) -> None:
        if any(tracked[self.operands :]):
            raise TypeError(
                f"{self.name} is linear in its first {self.operands} operand(s), but a later one is tracked "
                f"({user_line()}).\nUse ad.stop_gradient there, or Multilinear or General."
            )

    def needs(self, tracked: Tracked) -> tuple[bool, Sequence[bool]]:
        self._check_indices(tracked)
        return super().needs(tracked)

    @_in_recorded_state
    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        self._check_indices([tangent is not None for tangent in tangents])
        return super().jvp(tangents, out, args, options)

    @_in_recorded_state
    def vjp(self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: Tracked) -> Any:
        shares = super().vjp(copies(g), out, copies(args), options, tracked)
        return vectors(shares, args[: self.operands], self.name, True)


class Multilinear(_Foreign, kinds.Multilinear):
    """A product: linear in each operand while the others are held.

    ``transpose(position, g, *args, **options)`` returns the cotangent of one operand, of which it may read
    only the shape and the dtype.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> cross = Multilinear(np.cross, lambda k, g, a, b: np.cross(g, a) if k else np.cross(b, g))
    >>> ad.grad(lambda a: cross(a, np.array([0.0, 1.0, 0.0]))[2])(np.ones(3))
    array([1., 0., 0.])
    """

    def __init__(
        self, function: Rule, transpose: Rule, name: str | None = None, batch: BatchRule | None = None
    ) -> None:
        check_function(transpose, "Multilinear")
        super().__init__(self._evaluate, transpose, self._adopt(function, name, transpose, batch), batch)

    jvp = _in_recorded_state(kinds.Multilinear.jvp)

    @_in_recorded_state
    def vjp(self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: Tracked) -> Any:
        return [
            vector(self.transpose(k, copies(g), *copies(args), **options), args[k], self.name, True)
            if wanted
            else None
            for k, wanted in enumerate(tracked)
        ]


class General(_Foreign, kinds.General):
    """Any other function. Give it `jvp` or `vjp`; the other is the transpose of that, which must be linear.

    ``jvp(tangents, out, *args, **options)`` returns the tangent of the result, and gets zeros for operands
    that are not tracked. ``vjp(g, out, *args, **options)`` returns a tuple, with a cotangent or None for each
    operand. If the function returns a tuple, then `out`, `g` and the result of `jvp` are tuples too.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> inverse = General(np.linalg.inv, jvp=lambda tangents, out, a: -out @ tangents[0] @ out)
    >>> ad.grad(lambda a: inverse(a)[0, 0])(np.array([[2.0]]))
    array([[-0.25]])
    """

    takes_tuples = True

    def __init__(
        self,
        function: Rule,
        jvp: Rule | None = None,
        vjp: Rule | None = None,
        name: str | None = None,
        batch: BatchRule | None = None,
    ) -> None:
        if jvp is None and vjp is None:
            raise TypeError("General needs jvp= or vjp=. For a function with no derivative, use Discrete.")
        name = self._adopt(function, name, jvp, vjp, batch)
        super().__init__(self._evaluate, jvp, vjp, name=name, batch=batch)

    @_in_recorded_state
    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        if self.jvp_rule is None:
            return self._transposed(kinds.jvp_from_vjp, tangents, out, args, options)
        result = self.jvp_rule(
            copies(list(map(or_zeros, tangents, args))), copies(out), *copies(args), **options
        )
        return (vectors if type(out) is tuple else vector)(result, out, self.name, False)

    @_in_recorded_state
    def vjp(self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: Tracked) -> Any:
        if self.vjp_rule is None:
            return self._transposed(kinds.vjp_from_jvp, g, out, args, options, tracked)
        g = list(map(or_zeros, g, out)) if type(out) is tuple else g
        shares = self.vjp_rule(copies(g), copies(out), *copies(args), **options)
        shares = vectors(shares, args, self.name, True)
        return [share if space_of(arg).inexact else None for share, arg in zip(shares, args, strict=True)]

    def _transposed(self, transpose: Rule, *args: Any) -> Any:
        try:
            return transpose(self, *args, check=True)
        except NotLinearError as error:
            has, lacks = ("vjp", "jvp") if self.jvp_rule is None else ("jvp", "vjp")
            raise NotLinearError(
                f"The {has} of {self.name} gives the other mode only if it is linear in its vector, but "
                f"{error} ({user_line()}).\nGive it {lacks}= as well."
            ) from error
