"""A sparse matrix as a plain pattern with tracked entries, and how SciPy is made to work out the patterns.

To learn where a function moves the entries of its operands, number them, call SciPy on matrices of those
*labels*, and read the labels in the result. Label 0 stands for a constant zero. A tracked entry never has it,
even while its value is zero, since its derivative need not be.

Formats that keep their entries in one array have a tracked `data`. LIL and DOK keep Python lists, so a
tracked one holds `_labels`, a plain matrix in that format, and the `_ledger` that those refer to.

Either is marked `_is_tracked`. A solver makes the entries plain for a while, and SciPy's own code would then
sort the pattern in place.
"""

import copy
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from autodiff.core.node import Node, layers
from autodiff.core.primitive import NUMBERS, settle
from autodiff.core.progenitor import ENDED, active
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import TRACKABLE, as_array, holds_nodes, reveal
from autodiff.primitives.indexing import ARRAY, add_at, take
from autodiff.primitives.shapes import stack
from autodiff.scipy.sparse.dense_matrix import DenseMatrix
from autodiff.staging.adapt.libraries import has_tracked_entries
from autodiff.transforms.arguments import Function

Matrix: TypeAlias = Any
"""One of SciPy's sparse arrays or matrices, or of our subclasses."""

CLASSES: dict[type, type] = {}
"""Our class for each of SciPy's, which `matrices` fills in."""

within_rule = ContextVar("within_sparse_rule", default=False)
"""Whether it is our own code that reads the arrays of a matrix. See `zeros`."""

LISTS = ("lil", "dok")
_OURS = ("data", "_is_tracked", "_has_spare_zeros")
_ONE_READ = 200  # reading one tracked element costs as much as copying so many


def scipy_class(matrix: Matrix, format: str | None = None) -> type:
    """SciPy's class for this matrix, or for one like it in another format."""
    family = "array" if isinstance(matrix, sparse.sparray) else "matrix"
    return getattr(sparse, f"{format or matrix.format}_{family}")


def with_state(kind: type, state: dict[str, Any]) -> Matrix:
    matrix = kind.__new__(kind)  # type: ignore[call-overload]
    matrix.__dict__ = state
    return matrix


def with_data(matrix: Matrix, data: Array) -> Matrix:
    """A matrix of SciPy's class with other data, and its own pattern: SciPy sorts those in place."""
    state = {name: copy.deepcopy(x) for name, x in vars(matrix).items() if name not in _OURS}
    return with_state(scipy_class(matrix), state | {"data": data})


def holding(pattern: Matrix, data: Array) -> Matrix:
    """One of our matrices with this data, which takes over the arrays of a pattern."""
    return with_state(CLASSES[scipy_class(pattern)], vars(pattern) | {"data": data, "_is_tracked": True})


def replace_contents(a: Matrix, other: Matrix) -> Matrix:
    """Give a matrix the contents of another."""
    state = dict(vars(other))
    a.__dict__.clear()
    a.__dict__.update(state)
    return a


def _is_blocks(value: Any) -> bool:
    return isinstance(value, list | tuple) or (type(value) is np.ndarray and value.dtype == object)


def is_tracked(values: Iterable[Any]) -> bool:
    """Whether any of these is tracked, or is a sparse matrix or a list with tracked entries."""
    for value in values:
        if type(value) in NUMBERS:
            continue
        if isinstance(value, (*TRACKABLE, DenseMatrix)):
            found = isinstance(settle(value), Node)
        elif sparse.issparse(value):
            found = has_tracked_entries(value)
        else:
            found = _is_blocks(value) and is_tracked(value.flat if type(value) is np.ndarray else value)
        if found:
            return True
    return False


def constant(value: Any) -> Any:
    """An index, a shape or an option in plain values."""
    if type(value) in (list, tuple) and holds_nodes(value):
        return type(value)(map(constant, value))
    return reveal(value, "An index of a sparse matrix", True) if isinstance(value, TRACKABLE) else value


class Ledger:
    """The values that labels stand for, as arrays and scalars in the order of their labels."""

    def __init__(self) -> None:
        self.parts: list[Array] = [np.False_]
        self.starts = [0, 1]

    def add(self, values: Array) -> np.ndarray:
        """New labels, in the shape of the values."""
        values, start = snapshot(settle(as_array(values))), self.starts[-1]
        self.parts.append(values.reshape(-1) if values.ndim > 1 else values)
        self.starts.append(start + values.size)
        labels = np.arange(start, start + values.size, dtype=float).reshape(values.shape)
        return labels if isinstance(values, Node) else np.where(values != 0, labels, 0.0)

    def read(self, labels: Array, dtype: np.dtype) -> Array:
        """The values that an array of labels stands for."""
        values = (
            self._element(int(labels))
            if isinstance(labels, float | int)
            else self._elements(np.array(labels, np.intp))
        )
        return values if values.dtype == dtype else values.astype(dtype)

    def _element(self, label: int) -> Array:
        k = bisect_right(self.starts, label) - 1
        return self.parts[k][label - self.starts[k]] if self.parts[k].ndim else self.parts[k]

    def _elements(self, labels: np.ndarray) -> Array:
        k = bisect_right(self.starts, labels.max(initial=0)) - 1
        if self.parts[k].ndim and labels.min() >= self.starts[k]:
            return self.parts[k][labels - self.starts[k]]
        if labels.size < len(self.parts) + self.starts[-1] // _ONE_READ and labels.size:
            return stack(*map(self._element, labels.ravel().tolist())).reshape(labels.shape)
        runs = groupby(self.parts, lambda part: part.ndim)
        joined = [x for is_array, run in runs for x in (run if is_array else [stack(*run)])]
        return np.concatenate(joined)[labels]

    def label(self, value: Any, dtypes: list[np.dtype]) -> Any:
        """An operand with labels for its entries, whose dtypes are added to `dtypes`."""
        if value is None:
            return None
        if sparse.issparse(value):
            dtypes.append(value.dtype)
            if vars(value).get("_ledger") is self:
                return value._labels
            if value.format in LISTS:
                return self.label(in_arrays(value), []).asformat(value.format)
            return with_data(value, self.add(value.data))
        if _is_blocks(value) and not all(map(np.isscalar, value)):
            return [self.label(item, dtypes) for item in value]
        dtypes.append((value := as_array(value)).dtype)
        return self.add(value)[()]

    def restore(self, labels: Any, dtype: np.dtype) -> Any:
        """What SciPy would have given for the values, from what it gave for their labels."""
        if not sparse.issparse(labels):
            values = self.read(labels, dtype)
            return DenseMatrix(values) if isinstance(labels, np.matrix) else values
        if labels.format not in LISTS:
            return holding(labels, self.read(labels.data, dtype))
        state = {name: x for name, x in vars(labels).items() if name not in ("data", "_dict")}
        state |= {"dtype": np.dtype(dtype), "_labels": labels, "_ledger": self, "_is_tracked": True}
        return with_state(CLASSES[type(labels)], state)


def moved(function: Function, *operands: Any, dtype: Any = None, sums: bool = True) -> Any:
    """Apply a function that only moves entries about. Unless `sums` is False, it may add repeated ones."""
    own = vars(operands[0]).get("_ledger") if sparse.issparse(operands[0]) else None
    ledger, dtypes = own or Ledger(), []  # type: ignore[var-annotated]
    labels = function(*[ledger.label(_unrepeated(x) if sums else x, dtypes) for x in operands])
    return ledger.restore(labels, np.result_type(*dtypes) if dtype is None else np.dtype(dtype))


def _unrepeated(value: Any) -> Any:
    if _is_blocks(value) and not all(map(np.isscalar, value)):
        return [_unrepeated(item) for item in value]
    return without_repeats(value) if sparse.issparse(value) else value


def in_arrays(matrix: Matrix) -> Matrix:
    """The matrix, or for one that keeps lists, the same as CSR."""
    if matrix.format not in LISTS:
        return matrix
    return moved(lambda a: a.tocsr(), matrix) if "_ledger" in vars(matrix) else matrix.tocsr()


def has_outlived(matrix: Matrix) -> bool:
    """Whether all the differentiations that followed a matrix's entries have ended."""
    state = vars(matrix)
    parts = state["_ledger"].parts if "_ledger" in state else [state["data"]]
    return not active() and all(x.progenitor.thread == ENDED for part in parts for x in layers(part))


def pattern_of(value: Any) -> Any:
    """Ones wherever an array or a sparse matrix is tracked, or else is not zero."""
    if not sparse.issparse(value):
        value = settle(value)
        return np.ones(value.shape) if isinstance(value, Node) else np.asarray(value != 0, float)
    if value.format in LISTS:
        return pattern_of(in_arrays(value)).asformat(value.format)
    return with_data(value, pattern_of(value.data))


def in_format(matrix: Matrix, format: str) -> Matrix:
    """The matrix in some format, with its entries tracked or not."""
    if matrix.format == format:
        return matrix
    if not is_tracked([matrix]):
        return matrix.asformat(format)
    return moved(lambda a: a.asformat(format), matrix, sums=format != "coo")


def without_repeats(matrix: Matrix) -> Matrix:
    """The matrix with one entry for each place. It is the same object if that was so already."""
    if matrix.format in (*LISTS, "dia") or matrix.has_canonical_format:
        return matrix
    pattern = with_data(matrix, np.ones(matrix.data.shape))
    if pattern.format == "coo" and pattern.ndim == 2:  # which is far quicker than sorting its coordinates
        pattern = pattern.tocsr().tocoo()
    pattern.sum_duplicates()
    if pattern.nnz == matrix.nnz:
        return matrix
    stored = in_format(matrix, "coo")
    return summed(pattern, stored.coords, stored.data)


def _found_at(labels: Matrix, coords: Sequence[np.ndarray]) -> np.ndarray:
    found: Any = labels.tocsr()[tuple(coords)] if len(coords[0]) else np.zeros(0)
    return np.asarray(found.toarray() if sparse.issparse(found) else found).ravel()


def sampled(value: Any, coords: Sequence[np.ndarray]) -> Array:
    """The entries of an array or a sparse matrix at some places in a matrix that it is broadcast to."""
    coords = [k if n > 1 else 0 * k for k, n in zip(coords[::-1], value.shape[::-1])][::-1]
    if sparse.issparse(value):
        return moved(lambda labels: _found_at(labels, coords), value)
    return take(value, *coords, index=(ARRAY,) * len(coords))


def filled(pattern: Matrix, entries: Callable[[Sequence[np.ndarray]], Array]) -> Matrix:
    """The matrix with this pattern and format, given a function from coordinates to entries."""
    stored = pattern.tocoo()
    values = entries(stored.coords)
    if pattern.format in ("csr", "csc", "coo"):  # these keep their order on the way to COO
        return holding(pattern, values)
    options = {"blocksize": pattern.blocksize} if pattern.format == "bsr" else {}
    return moved(lambda labels: type(pattern)(labels, **options), holding(stored, values))


def summed(pattern: Matrix, coords: Sequence[np.ndarray], terms: Array) -> Matrix:
    """The matrix with this pattern, whose entries are the sums of the terms at their coordinates."""

    def entries(stored: Sequence[np.ndarray]) -> Array:
        count = len(stored[0])
        places = _found_at(sparse.coo_array((np.arange(1, count + 1), stored), shape=pattern.shape), coords)
        totals = np.zeros(count + 1, terms.dtype)  # the first takes the zeros that the pattern leaves out
        return add_at(totals, terms, places.astype(np.intp), index=(ARRAY,))[1:]

    return filled(pattern, entries)
