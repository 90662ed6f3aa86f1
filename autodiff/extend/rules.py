"""Rules as data: finding the primitive behind a function, and reading what it declares."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from itertools import product
from typing import Any
from warnings import catch_warnings

import numpy as np

from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.core.progenitor import CONSTANT, isolated
from autodiff.core.spaces import Array
from autodiff.explain import notation
from autodiff.numpy.dispatch import find, load_all_functions
from autodiff.primitives.conventions import current
from autodiff.primitives.formulas import Call, Formula, Symbol
from autodiff.primitives.kinds import Elementwise, kind_of
from autodiff.transforms.arguments import name_of, parameter_names
from autodiff.transforms.custom.primitive import UserPrimitive
from autodiff.transforms.custom.progenitor import Progenitor

_ALIASES = {"amax": "max", "amin": "min"}


def lookup(target: Any) -> Primitive:
    """The primitive behind a NumPy or SciPy function, an `ad.primitive`, or a name such as "sin".

    For a function that is composed of primitives, a `ValueError` names them.

    Examples
    --------
    >>> import numpy as np
    >>> lookup(np.sin), lookup("matmul")
    (<primitive sin>, <primitive matmul>)
    """
    if isinstance(target, Primitive):
        return target
    if isinstance(target, UserPrimitive):
        return target._rules
    load_all_functions()
    if isinstance(target, str):
        return _by_name(target)
    if not callable(target):
        raise TypeError(f"Expected a function, a primitive or the name of one, but got {target!r}.")
    implementation, name = find(target), name_of(target)
    if isinstance(implementation, Primitive):
        return implementation
    for primitive in list(REGISTRY.values()):
        if primitive.function is target:
            return primitive
    # Only the library's functions are tried, since a user's may have effects.
    module = getattr(target, "__globals__", {}).get("__name__", "")
    is_ours = implementation is not None or module.startswith(("autodiff.numpy", "autodiff.scipy"))
    parts = _ingredients(target) if is_ours else {}
    for candidate in (_ALIASES.get(name, name), f"special_{name}"):
        if candidate in parts or (is_ours and not parts and candidate in REGISTRY):
            return REGISTRY[candidate]
    made_of = f"It is made of {', '.join(parts)}. " if parts else ""
    raise ValueError(
        f"{name} is not a primitive, so it has no rule of its own.\n{made_of}To see the primitives of a "
        "call, print extend.trace(f, *args). To give it one rule, wrap it in ad.primitive."
    )


def _by_name(name: str) -> Primitive:
    if name not in REGISTRY:
        for module in ("autodiff.scipy.special", "autodiff.scipy.linalg"):
            import_module(module)
    if (primitive := REGISTRY.get(name) or REGISTRY.get(f"special_{name}")) is not None:
        return primitive
    if callable(function := vars(np).get(name)):
        return lookup(function)
    close = get_close_matches(name, REGISTRY)
    hint = (
        f"Close to it: {', '.join(close)}." if close else "Pass a primitive of your own as the object itself."
    )
    raise ValueError(f"The library has no primitive called {name!r}. {hint}")


class Census(Progenitor):
    """Keeps the first call of each primitive."""

    differentiates = False

    def __init__(self) -> None:
        self.calls: dict[Primitive, tuple] = {}

    def propagate(
        self, primitive: Primitive, tags: Sequence[Any], out: Array, args: Sequence[Array], options: dict
    ) -> Any:
        self.calls.setdefault(primitive, (primitive, tags, out, args, options))
        return [True] * len(out) if type(out) is tuple else True


def _ingredients(function: Any) -> dict[str, None]:
    """The names of the primitives that a function uses on a few sample arguments."""
    names: dict[str, None] = {}
    matrix = np.array([[0.7, 0.1, 0.2], [0.1, 0.8, 0.3], [0.2, 0.3, 0.9]])
    parameters = [*parameter_names(find(function) or function)[:3], "", "", ""][:3]
    most = parameters.index("out") if "out" in parameters else 3
    for sample, count in product((matrix, matrix[0]), range(1, most + 1)):
        with suppress(Exception), isolated(), catch_warnings(action="ignore"):
            census = Census()
            census.run(function, *[sample] * count)
            names |= dict.fromkeys(primitive.name for primitive in census.calls)
    return names


@dataclass(frozen=True)
class Rule:
    """What a primitive declares. The operands are called x, y and z, or x0, x1, ... if there are more.

    Attributes
    ----------
    primitive : the primitive that it belongs to
    kind : "elementwise", "linear", "multilinear", "general" or "discrete"
    partials : for an elementwise primitive, each partial as text, or None for an operand that has none
    formulas : the same as trees: a number, a leaf with a ``position`` (0 is the result, and the operands
        follow), or a call with a ``primitive``, ``operands`` and ``options``
    keeps : which of "out" and the operands a tape stores. A general primitive may keep all its "operands".
    """

    primitive: Primitive
    kind: str
    partials: tuple[str | None, ...]
    formulas: tuple[Formula | None, ...]
    keeps: tuple[str, ...]

    def __str__(self) -> str:
        pairs = zip(_operand_names(len(self.partials)), self.partials, strict=True)
        slopes = [f"\n    d/d{name} = {text}" for name, text in pairs if text is not None]
        return (
            f"{self.primitive.name}: {self.kind}, keeps {', '.join(self.keeps) or 'nothing'}{''.join(slopes)}"
        )


def rule_of(target: Any, tracked: Sequence[bool] | None = None) -> Rule:
    """The `Rule` that is in force for anything that `lookup` takes.

    `tracked` tells which operands are differentiated, on which ``keeps`` depends. By default all are.

    Examples
    --------
    >>> import numpy as np
    >>> print(rule_of(np.multiply, tracked=(True, False)))
    multiply: elementwise, keeps y
        d/dx = y
        d/dy = x
    """
    own = lookup(target)
    primitive = current().restate(own, CONSTANT)
    if (kind := kind_of(primitive)) == "discrete":
        return Rule(own, kind, (), (), ())
    formulas: tuple[Formula | None, ...] = ()
    if isinstance(primitive, Elementwise):
        formulas = tuple(partial and primitive.formula(k) for k, partial in enumerate(primitive.partials))
        usual = [formula is not None for formula in formulas]
        if tracked is not None and len(tracked) != len(usual):
            raise ValueError(f"{own.name} has {len(usual)} operand(s), but tracked has {len(tracked)}.")
    else:
        usual = [True] * (2 if kind == "multilinear" else getattr(primitive, "operands", 1) or 2)
    flags = tuple(map(bool, usual if tracked is None else tracked))
    names = ["out", *_operand_names(len(flags))]
    keeps_out, keeps = primitive.needs(flags)
    kept = tuple(name for name, is_kept in zip(names, [keeps_out, *keeps]) if is_kept)
    if kind == "general" and tracked is None:
        kept = tuple("operands" if name == "x" else name for name in kept)
    texts = tuple(None if formula is None else _written(formula, names).text for formula in formulas)
    return Rule(own, kind, texts, formulas, kept)


def _operand_names(count: int) -> list[str]:
    return list("xyz"[:count]) if count <= 3 else [f"x{k}" for k in range(count)]


def _written(formula: Formula, names: Sequence[str]) -> notation.Text:
    if isinstance(formula, Symbol):
        return notation.Text(names[formula.position])
    if not isinstance(formula, Call):
        return notation.constant(formula)
    operands = [_written(operand, names) for operand in formula.operands]
    return notation.call(formula.primitive, operands, dict(formula.options))
