"""`np.einsum`: all its ways of writing a contraction, brought to the one that the primitive takes."""

import operator
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.numpy.operands import DTypeLike, Output
from autodiff.numpy.reductions import as_dtype, deliver
from autodiff.primitives import products as primitives
from autodiff.primitives.shapes import copy, reshape

_LABELS = ascii_uppercase + ascii_lowercase  # in the order of the integers that stand for them

Shapes = tuple[tuple[int, ...], ...]


def _spell(sublist: Sequence[Any]) -> str:
    if any(item is not ... and not 0 <= operator.index(item) < len(_LABELS) for item in sublist):
        raise ValueError(f"subscript is not within the valid range [0, {len(_LABELS)}): {sublist}")
    return "".join(["..." if item is ... else _LABELS[item] for item in sublist])


def _separate(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the operands, from ``("ij->i", a)`` or from ``(a, [0, 1], [0])``."""
    first = arguments[0]
    if isinstance(first, (str, bytes)):
        return first if isinstance(first, str) else first.decode(), arguments[1:]
    inputs = ",".join(map(_spell, arguments[1::2]))
    if len(arguments) % 2:
        return f"{inputs}->{_spell(arguments[-1])}", arguments[:-1:2]
    return inputs, arguments[::2]


def _spell_out(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The term of each operand and of the output, with a label for every axis."""
    np.einsum(subscripts, *[np.zeros((1,) * rank) for rank in ranks])  # NumPy judges the syntax
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not arrow:
        output = "..." + "".join([label for label in _LABELS if inputs.count(label) == 1])
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join([label for label in _LABELS if label not in inputs])[: max(hidden)]
    if len(spare) < max(hidden):
        raise ValueError(f"einsum of tracked values takes at most {len(_LABELS)} different axes.")
    terms = [term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, hidden, strict=True)]
    return terms, output.replace("...", spare)


@lru_cache(maxsize=1024)
def _normalize(subscripts: str, shapes: Shapes) -> tuple[tuple[str, ...], str, Shapes]:
    """The terms, the output's term and the operands' shapes, without the axes that only broadcast."""
    terms, output = _spell_out(subscripts, [len(shape) for shape in shapes])
    lengths: dict[str, int] = {}
    for position, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        for label, n in zip(term, shape, strict=True):
            known = lengths.get(label, 1)
            if n != shape[term.index(label)] or (n != known and 1 not in (n, known)):
                raise ValueError(
                    f"The shapes {shapes} do not fit the subscripts {subscripts!r}: "
                    f"an axis of operand {position} has length {n}, unlike another with its label."
                )
            lengths[label] = known if n == 1 else n
    kept = tuple(
        "".join([label for label, n in zip(term, shape, strict=True) if n == lengths[label]])
        for term, shape in zip(terms, shapes, strict=True)
    )
    return kept, output, tuple(tuple(lengths[label] for label in term) for term in kept)


def _rearrange(a: Array, term: str, output: str) -> Array:
    """With nothing to multiply or sum, the result is a view, as NumPy's is. A diagonal is read-only."""
    for label in output:
        while term.count(label) > 1:
            first, last = term.index(label), term.rindex(label)
            a = np.diagonal(a, 0, first, last)
            term = term[:first] + term[first + 1 : last] + term[last + 1 :] + label
    return np.transpose(a, [term.index(label) for label in output])


def _hashable(optimize: Any) -> Any:
    return tuple(map(_hashable, optimize)) if isinstance(optimize, (list, tuple)) else optimize


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Output = None,
    optimize: Any = False,
    dtype: DTypeLike = None,
    order: str = "K",
    casting: Any = "safe",
) -> Array:
    subscripts, given = _separate(operands)
    arrays = [as_array(operand) for operand in given]
    terms, output, shapes = _normalize(subscripts, tuple([a.shape for a in arrays]))
    if len(arrays) == 1 and output and set(output) == set(terms[0]) and out is None:
        return _rearrange(arrays[0], terms[0], output)
    if order not in ("K", "C", "F"):
        raise ValueError(f"einsum of tracked values takes order='K', 'C' or 'F', but got {order!r}.")

    sources, targets = [a.dtype for a in arrays], [] if out is None else [as_array(out).dtype]
    dtype = np.result_type(*sources, *targets) if dtype is None else np.dtype(dtype)
    for source, target in [(kind, dtype) for kind in sources] + [(dtype, kind) for kind in targets]:
        if not np.can_cast(source, target, casting):
            raise TypeError(
                f"einsum cannot cast {source} to {target} by the rule {casting!r}. Pass casting=."
            )
    # With one dtype throughout, the order of contraction cannot matter: a sum of booleans is no count.
    factors = [
        as_dtype(a if a.shape == shape else reshape(a, shape=shape), dtype)
        for a, shape in zip(arrays, shapes, strict=True)
    ]
    result = primitives.einsum(
        *factors, subscripts=f"{','.join(terms)}->{output}", optimize=_hashable(optimize)
    )
    return deliver(result if order == "K" else copy(result, order=order), out, "einsum")
