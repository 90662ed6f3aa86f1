"""Which elements of `matmul` and `einsum` depend on which, given the zeros of their constant factors."""

from collections.abc import Sequence
from string import ascii_letters

import numpy as np

from autodiff.core.node import primal
from autodiff.core.tape import Entry
from autodiff.methods.sparse.graph import NOTHING, Graph, Vertices

Factor = tuple[str, np.ndarray]
"""An array, after the labels of its axes."""


def of_matmul(graph: Graph, entry: Entry, operands: Sequence[Vertices]) -> Vertices:
    left, right = (operand.ndim for operand in operands)
    stacks = [ascii_letters[3 : max(3, 1 + ndim)][::-1] for ndim in (left, right)]
    rows, columns = "a" * (left > 1), "c" * (right > 1)
    terms = [f"{stacks[0]}{rows}b", f"{stacks[1]}b{columns}"]
    return _contract(graph, entry, operands, terms, max(stacks, key=len) + rows + columns)


def of_einsum(graph: Graph, entry: Entry, operands: Sequence[Vertices]) -> Vertices:
    inputs, output = entry.options["subscripts"].split("->")
    return _contract(graph, entry, operands, inputs.split(","), output)


def _contract(
    graph: Graph, entry: Entry, operands: Sequence[Vertices], terms: Sequence[str], output: str
) -> Vertices:
    if not all(operand.size for operand in operands):
        return NOTHING
    factors, masks = [], []
    for term, operand, arg, tracked in zip(terms, operands, entry.args, entry.tracked):
        if tracked:
            factors.append(_simplified(term, operand))
        elif not (mask := np.asarray(primal(arg)) != 0).all():
            masks.append(_simplified(term, mask))
    return graph.union([_arranged(_through(graph, factor, masks, output), output) for factor in factors])


def _simplified(term: str, array: Vertices) -> Factor:
    """Without axes of length 1, which may broadcast, and with only the diagonal where a label repeats."""
    term = "".join([label for label, n in zip(term, array.shape) if n != 1])
    labels = "".join(dict.fromkeys(term))
    return labels, np.einsum(f"{term}->{labels}", np.squeeze(array))


def _arranged(factor: Factor, order: str) -> np.ndarray:
    """The array with its axes in this order, and of length 1 for the labels that it lacks."""
    labels, array = factor
    sizes = dict(zip(labels, array.shape))
    moved = array.transpose([labels.index(label) for label in order if label in sizes])
    return moved.reshape([sizes.get(label, 1) for label in order])


def _through(graph: Graph, factor: Factor, masks: Sequence[Factor], output: str) -> Factor:
    """What the output takes from one factor, where `masks` tell which constants are not zero."""
    term, vertices = factor
    masked = "".join(
        dict.fromkeys(label for labels, _ in masks for label in labels if label in term + output)
    )
    free = "".join([label for label in term if label in output and label not in masked])
    summed = [axis for axis, label in enumerate(term) if label not in masked + free]
    term = "".join([label for label in term if label in masked + free])
    vertices = graph.merge(vertices, summed).squeeze(tuple(summed))
    if not masks:
        return term, vertices

    subscripts = f"{','.join(labels for labels, _ in masks)}->{masked}"
    live = np.einsum(subscripts, *[mask.astype(np.float32) for _, mask in masks], optimize=True) != 0
    if not masked:
        return (term, vertices) if live else ("", np.asarray(NOTHING))
    vertices = _arranged((term, vertices), masked + free)
    rest, places = vertices.shape[len(masked) :], live.nonzero()
    kept = [axis for axis, label in enumerate(masked) if label in output]
    results = graph.new((*[live.shape[axis] for axis in kept], *rest))
    sources = np.broadcast_to(vertices, live.shape + rest)[places]
    graph.link(results[tuple([places[axis] for axis in kept])], sources)
    return "".join([masked[axis] for axis in kept]) + free, results
