"""The usual mistakes in a black box's gradient. Each is undone in turn, until it fits the slopes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from autodiff.verify.directions import AlongDirections
from autodiff.verify.examination import Examination
from autodiff.verify.findings import Finding
from autodiff.verify.given import Block, Blocks, is_operator
from autodiff.verify.judgement import FAIL
from autodiff.verify.slopes import measure

_SPOT_CHECKS, _MOST_LEAVES = 6, 16
_MOST_ENTRIES = 100_000  # of a sparse matrix or an operator, whose columns are written out for the repairs
Repair = Callable[[Block], np.ndarray]


class _Evidence:
    """The measured slopes as one vector, and what a gradient claims for each of them.

    Two random directions can be fitted by chance, so among many inputs a few are also moved alone:
    those known to be wrong, and some at random. So are the arrays that have been moved alone.
    """

    def __init__(self, examination: Examination, finding: Finding) -> None:
        comparison, arrays = examination.comparison, examination.arrays
        self.sampled, tolerances = comparison.sampled, comparison.tolerances
        inputs, columns = self.sampled.inputs, list(comparison.slopes)
        self.lines, self.axes = list[tuple[slice, np.ndarray]](), list(range(inputs.size))
        if isinstance(comparison, AlongDirections):
            self.lines = [(slice(None), direction) for direction in comparison.directions]
            wrong = {array.name for array in finding.arrays if array.verdict == FAIL}
            for line in arrays.lines_at_the_point():
                if inputs.leaf_label(line.leaf, "x") in wrong:
                    self.lines.append((inputs.span(line.leaf), line.part))
                    columns.append(line.ladder.slopes())
            spans = [inputs.span(leaf) for leaf in arrays.leaves if inputs.leaf_label(leaf, "x") in wrong]
            span = spans[0] if len(spans) == 1 else slice(0, inputs.size)
            spots = comparison.random.permutation(span.stop - span.start)[:_SPOT_CHECKS] + span.start
            self.axes = [*comparison.faulty, *arrays.faulty, *spots]
            columns += [measure(self.sampled.along_axis(int(axis)), 3) for axis in self.axes]
        self.values, bounds = np.array([[(slope.value, slope.bound) for slope in c] for c in columns]).T
        sizes = np.where(np.isfinite(bounds), abs(self.values), 0.0)
        rounding = 100 * tolerances.eps * sizes.max(axis=1, keepdims=True)
        self.slack = 3 * bounds + tolerances.forgiven * sizes + rounding

    def claims(self, blocks: Blocks) -> np.ndarray:
        rows = self.sampled.watched(np.block([[block.real_matrix() for block in row] for row in blocks]))
        return np.column_stack([*[rows[:, span] @ part for span, part in self.lines], rows[:, self.axes]])

    def misfits(self, claims: np.ndarray) -> np.ndarray:
        return abs(claims - self.values) > self.slack

    def supports(self, claims: np.ndarray) -> bool:
        """Whether no slope contradicts the claims, and a nonzero one confirms them. NaN is no claim."""
        return not self.misfits(claims).any() and bool(np.any(abs(claims) > 10 * self.slack))


def find_mistake(given: Blocks, examination: Examination, finding: Finding) -> str | None:
    """The mistake that would explain a failure, if one does."""
    operators = [block.array for row in given for block in row if is_operator(block.array)]
    if any(max(operator.shape) ** 2 > _MOST_ENTRIES for operator in operators):
        return None
    given = [[_written_out(block) for block in row] for row in given]
    if not all(np.isfinite(block.array).all() for row in given for block in row):
        return None
    evidence, inputs = _Evidence(examination, finding), examination.comparison.sampled.inputs
    leaves = [block.leaf for block in given[0]]
    names = {leaf: inputs.leaf_label(leaf, "x") for leaf in leaves if len(leaves) > 1}
    wrong = {array.name for array in finding.arrays if array.verdict == FAIL}
    suspects = [([leaf], f", in {name}") for leaf, name in names.items() if name in wrong or not wrong]
    suspects = suspects[:_MOST_LEAVES]
    if len(suspects) != 1:
        suspects.append((leaves, ""))
    found = (mistake + where for chosen, where in suspects for mistake in _mistakes(given, chosen, evidence))
    return next(found, None)


def _written_out(block: Block) -> Block:
    if not is_operator(block.array):
        return block
    multiply = block.array.matvec if hasattr(block.array, "matvec") else block.array.dot
    return block._replace(array=np.array([multiply(axis) for axis in np.eye(block.array.shape[-1])]).T)


def _mistakes(given: Blocks, leaves: Sequence[int], evidence: _Evidence) -> Iterator[str]:
    """The mistakes in these leaves of the input whose repair makes the whole gradient right."""

    def after(repair: Repair) -> np.ndarray:
        with suppress(ValueError):  # the repair does not apply to this shape, or leaves a wrong one
            repaired = [
                [b._replace(array=repair(b)) if b.leaf in leaves else b for b in row] for row in given
            ]
            return evidence.claims(repaired)
        return np.full(evidence.values.shape, np.nan)

    before, others = after(lambda block: block.array), after(lambda block: 0 * block.array)
    if evidence.supports(before):
        return  # the evidence does not show the failure, so a repair that changed nothing would fit too

    for mistake, repair in _REPAIRS:
        if evidence.supports(after(repair)):
            yield mistake

    if factor := _factor(before - others, others, evidence):
        yield factor

    for axis in (None, *range(max(block.array.ndim for row in given for block in row))):
        for step in (1, -1):
            for wraps in (True, False):
                claims = after(partial(_shifted, step=step, axis=axis, wraps=wraps))
                # One wrong entry at the end of equal ones could be shifted out of sight.
                mended = np.sum(evidence.misfits(before) & ~np.isnan(claims))
                if mended >= 2 and evidence.supports(claims):
                    along = "" if axis is None else f" along axis {axis}"
                    yield f"entries shifted by one{along}, to {'lower' if step == 1 else 'higher'} indices"


def _factor(part: np.ndarray, others: np.ndarray, evidence: _Evidence) -> str | None:
    """The constant by which one part of the claims is too large, if dividing by it mends them."""
    strength = np.nan_to_num(abs(evidence.values - others) / evidence.slack)
    best = np.argmax(strength)
    factor = float(part.flat[best] / (evidence.values - others).flat[best])
    if not (np.isfinite(factor) and factor and evidence.supports(others + part / factor)):
        return None
    whole = max(abs(factor), 1 / abs(factor))
    is_whole = (
        1.5 < whole < 0.01 * strength.flat[best] and abs(whole / round(whole) - 1) < 1 / strength.flat[best]
    )
    if np.sum(strength > 10) < 2 and not is_whole:
        return None  # any one number is some multiple of any other
    text = f"a constant factor: the gradient is {factor:.6g} times what it should be"
    if is_whole and 0 < factor < 1:
        text += f" (a missing sum over a broadcast to {round(whole)} copies would do that)"
    return text


def _summed(block: Block, leading: bool) -> np.ndarray:
    """The sum over the extra axes, which come first or last, and over those that were stretched from 1."""
    array, shape = block.array, block.space.shape
    start = block.out.ndim if block.out.size > 1 else 0
    extra = array.ndim - start - len(shape)
    first = start if leading else start + len(shape)
    array = array.sum(axis=tuple(range(first, first + extra)))
    return array.sum(axis=tuple(start + k for k, size in enumerate(shape) if size == 1), keepdims=True)


def _swapped(block: Block) -> np.ndarray:
    """A Jacobian whose inputs came first, with its outputs first."""
    return np.moveaxis(block.array, range(block.space.ndim), range(-block.space.ndim, 0))


def _in_column_order(block: Block) -> np.ndarray:
    """The gradient, if the entries of its transpose were poured into its shape."""
    return block.array.reshape(block.array.shape[::-1]).T


def _shifted(block: Block, step: int, axis: int | None, wraps: bool) -> np.ndarray:
    """The entries moved by one place. Unless it wraps around, the place that is left empty is unknown."""
    array = np.array(np.roll(block.array, step, axis))
    if not wraps:
        edge = array.reshape(-1) if axis is None else np.moveaxis(array, axis, 0)
        edge[0 if step == 1 else -1] = np.nan
    return array


_REPAIRS: list[tuple[str, Repair]] = [
    ("a flipped sign", lambda block: -block.array),
    ("a missing conjugate", lambda block: block.array.conj()),
    ("a transpose", lambda block: block.array.T),
    ("a transpose", _swapped),
    ("a transpose of the last two axes", lambda block: np.swapaxes(block.array, -1, -2)),
    ("a transpose that was reshaped to fit", _in_column_order),
    ("a missing sum over a broadcast", partial(_summed, leading=True)),
    ("a missing sum over a broadcast", partial(_summed, leading=False)),
]
