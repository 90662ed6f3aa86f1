"""`Jacobian` and `Hessian`: matrices that are indexed and multiplied without being built."""

from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from autodiff.core.primitive import settle
from autodiff.core.progenitor import following
from autodiff.core.spaces import Array, space_of
from autodiff.methods.lazy.indices import Positions, Selection
from autodiff.methods.lazy.linearization import Linearization
from autodiff.methods.lazy.lines import Lines
from autodiff.methods.lazy.spreading import Spread
from autodiff.primitives.transposition import NotLinearError
from autodiff.transforms.arguments import Function, unpack
from autodiff.transforms.boundary import numeric, release
from autodiff.transforms.many_vectors import check_fits
from autodiff.transforms.monitoring import monitor, monitored

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


class _LazyMatrix:
    """All that the two matrices have in common, which is all but their symmetry."""

    _symmetric: bool
    __array_ufunc__ = None  # so that NumPy leaves ``u @ J`` to `__rmatmul__`

    @monitored()
    def __init__(
        self,
        f: Function,
        xs: Any,
        is_batched: bool = False,
        executor: Executor | None = None,
        *,
        holomorphic: bool = False,
    ) -> None:
        if not callable(f):
            raise TypeError(f"{type(self).__name__} takes a function first, but got a {type(f).__name__}.")
        self._is_batched = is_batched = bool(is_batched)
        record = partial(Linearization, unpack(f, xs), xs, is_batched, holomorphic, self._symmetric)
        # A monitor follows its own thread alone.
        self._spread = None if executor is None or monitor.get() else Spread(record, executor)
        self._linear = self._spread.linearization if self._spread else record()
        self._flat = flat = self._linear.flat
        self.shape = (flat.items,) * is_batched + (flat.outputs.size, flat.inputs.size)
        self.ndim, self.dtype = len(self.shape), flat.dtype
        self._caches: dict[tuple[int, ...], tuple[Lines, Lines]] = {}
        self._has_forward_mode = True

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._linear.name}, shape {self.shape}, {self.dtype}>"

    def __len__(self) -> int:
        return self.shape[0]

    @monitored()
    def __getitem__(self, index: Any) -> Array:
        selection = Selection(index, self.shape)
        items, rows, columns = ([range(1), *selection.positions])[-3:]
        block = self._block(items, rows, columns, selection.paired)
        return (block if self._is_batched else block[0])[selection.arrangement]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A lazy matrix has no array to share, so copy=False cannot be honoured.")
        return np.asarray(self[...], dtype)

    def diagonal(self) -> Array:
        """The main diagonal, of each item if there is a batch. It costs as much time as all those rows."""
        positions = np.arange(min(self.shape[-2:]))
        return self[..., positions, positions]

    def _block(self, items: Positions, rows: Positions, columns: Positions, paired: bool) -> Array:
        """Some entries, with shape ``(items, rows, columns)``, from whichever lines cost less."""
        shape = (len(items), len(rows), 1 if paired else len(columns))
        check_fits(shape[0] * shape[1], shape[2], self.dtype.itemsize)
        if 0 in shape:
            return np.zeros(shape, self.dtype)
        known_rows, known_columns = self._cache()
        new_rows, new_columns = known_rows.count_missing(rows), known_columns.count_missing(columns)
        if new_columns < new_rows and (self._symmetric or self._prefers_columns(new_columns, new_rows)):
            try:
                block = known_columns.block(partial(self._stacks, True), items, columns, rows, paired)
                return block.transpose((1, 0, 2) if paired else (1, 2, 0))
            except NotLinearError:  # a custom rule may have no forward mode
                self._has_forward_mode = False
        return known_rows.block(partial(self._stacks, False), items, rows, columns, paired).transpose(1, 0, 2)

    def _prefers_columns(self, columns: int, rows: int) -> bool:
        return self._has_forward_mode and self._flat.cost.prefers_columns(columns, rows)

    def _cache(self) -> tuple[Lines, Lines]:
        """The rows and columns found so far. Those found while an outer tape was paused are no use to it."""
        level = self._flat.recording.tape.level
        outer = tuple(progenitor.level for progenitor in following() if progenitor.level < level)
        rows = Lines()
        return self._caches.setdefault(outer, (rows, rows if self._symmetric else Lines()))

    def _stacks(self, are_columns: bool, numbers: np.ndarray) -> Iterator[Array]:
        if self._spread:
            return self._spread.stacks(numbers, are_columns)
        batch = self._flat.cost.batch
        return (
            self._linear.lines(numbers[k : k + batch], are_columns) for k in range(0, len(numbers), batch)
        )

    def __matmul__(self, v: Any) -> Array:
        return self._product(v, on_left=False)

    def __rmatmul__(self, u: Any) -> Array:
        return self._product(u, on_left=True)

    @monitored()
    def _product(self, operand: Any, on_left: bool) -> Array:
        value = settle(operand) if isinstance(operand, (list, tuple)) else numeric(operand)
        if value is None:
            return NotImplemented
        shape = space_of(value).shape
        length, batch = self.shape[-2 if on_left else -1], self.shape[:-2]
        if shape == (length,):
            value = np.broadcast_to(value, (*batch, length))
        is_matrix = space_of(value).ndim == self.ndim
        if is_matrix:
            stack = np.moveaxis(value, -2 if on_left else -1, 0)
        else:
            stack = np.expand_dims(value, 0)
        if stack.shape[1:] != (*batch, length):
            many = ", ".join(map(str, (*batch, "k", length) if on_left else (*batch, length, "k")))
            raise ValueError(
                f"The {'left' if on_left else 'right'} operand of {self!r} must have shape "
                f"{(*batch, length)} or ({many}), but it has shape {shape}. Flatten and join its parts."
            )
        stack = stack if self._is_batched else stack[:, None]
        image = self._linear.product(stack, on_left)
        image = image if self._is_batched else image[:, 0]
        return release(settle(np.moveaxis(image, 0, -2 if on_left else -1) if is_matrix else image[0]))

    def matvec(self, v: Array) -> Array:
        """``J v`` for a flat vector or for columns of them. It is the name that SciPy's solvers look for."""
        return self._flat_product(v, adjoint=False)

    def rmatvec(self, u: Array) -> Array:
        """The same for the conjugate transpose."""
        return self._flat_product(u, adjoint=True)

    def _flat_product(self, vectors: Array, adjoint: bool) -> Array:
        vectors = settle(vectors)
        batch, (rows, columns), extra = self.shape[:-2], self.shape[-2:], vectors.shape[1:]
        matrix = vectors.reshape(*batch, rows if adjoint else columns, extra[0] if extra else 1)
        image = (matrix.conj().swapaxes(-1, -2) @ self).conj().swapaxes(-1, -2) if adjoint else self @ matrix
        return image.reshape(self._flat.items * (columns if adjoint else rows), *extra)

    def as_linear_operator(self) -> "LinearOperator":
        """This matrix for `scipy.sparse.linalg` and `scipy.optimize`. A batch is block-diagonal."""
        from scipy.sparse.linalg import LinearOperator

        shape = tuple(self._flat.items * length for length in self.shape[-2:])
        return LinearOperator(
            shape, self.matvec, self.rmatvec, matmat=self.matvec, rmatmat=self.rmatvec, dtype=self.dtype
        )


class Jacobian(_LazyMatrix):
    """The Jacobian of a function at a point, of which only the parts that are used are computed.

    `f` runs once, now. Index the result as a NumPy array, multiply it from either side with ``@``,
    or make it dense with ``np.asarray``.

    Parameters
    ----------
    f : callable
    xs : tuple, list or any argument
        The positional arguments if it is exactly a tuple or a list, and otherwise the one argument.
    is_batched : bool
        Whether the first axis of every input and output holds independent items.
    executor : concurrent.futures.Executor, optional
        Where rows and columns are computed. Each worker process runs `f` once more.
    holomorphic : bool
        Your word that `f` is holomorphic, without which complex input is refused.

    Attributes
    ----------
    shape : ``(outputs, inputs)``, each flattened and joined, or ``(batch, outputs, inputs)``

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> J = ad.Jacobian(lambda x: x * x[0], np.array([2.0, 3.0]))
    >>> J[1], J @ np.ones(2)
    (array([3., 2.]), array([4., 5.]))
    """

    _symmetric = False


class Hessian(_LazyMatrix):
    """The Hessian of a function with one output element, or one for each batch item, as a lazy matrix.

    The parameters and the operations are those of `Jacobian`. The shape is ``(inputs, inputs)``, or
    ``(batch, inputs, inputs)``.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> ad.Hessian(lambda x: np.sum(x**3), np.array([1.0, 2.0])).diagonal()
    array([ 6., 12.])
    """

    _symmetric = True
