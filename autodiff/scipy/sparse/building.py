"""The functions of `scipy.sparse` that make a matrix out of others, for calls that meet a tracked value."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from autodiff.core.spaces import Array
from autodiff.scipy.sparse.labels import Matrix, filled, in_format, moved, pattern_of, sampled
from autodiff.scipy.sparse.operations import operand, with_plain_options
from autodiff.transforms.arguments import Function


def _arrange(theirs: Function, *args: Any, **kwargs: Any) -> Matrix:
    """A function that moves the entries of its first argument."""
    options = inspect.signature(theirs).bind(*args, **kwargs).arguments
    entries, dtype = options.pop(next(iter(options))), options.pop("dtype", None)
    return moved(with_plain_options(theirs, (), options), entries, dtype=dtype)


def _kron(theirs: Function, A: Any, B: Any, format: str | None = None) -> Matrix:
    a, b = (x if sparse.issparse(x) else np.atleast_2d(x) for x in map(operand, (A, B)))

    def entries(coords: Sequence[np.ndarray]) -> Array:
        outer, inner = zip(*map(np.divmod, coords, b.shape))
        return sampled(a, outer) * sampled(b, inner)

    return filled(theirs(pattern_of(a), pattern_of(b), format), entries)


def _kronsum(theirs: Function, A: Any, B: Any, format: str | None = None) -> Matrix:
    a, b = operand(A), operand(B)
    pattern = theirs(pattern_of(a), pattern_of(b), format)
    left, right = (sparse.eye_array(x.shape[0], dtype=bool) for x in (b, a))
    total = _kron(sparse.kron, left, a, "coo") + _kron(sparse.kron, b, right, "coo")
    return filled(pattern, lambda coords: sampled(total, coords))


def _find(theirs: Function, A: Any) -> tuple[Array, ...]:
    stored = moved(lambda labels: sparse.coo_array(labels).tocsr(), operand(A))
    rows, columns = in_format(stored, "coo").nonzero()
    return rows, columns, sampled(stored, (rows, columns))


_ARRANGING = """block_array block_diag bmat diags diags_array expand_dims hstack permute_dims spdiags swapaxes
tril triu vstack""".split()

RULES: dict[str, Function] = dict.fromkeys(_ARRANGING, _arrange)
RULES |= {"kron": _kron, "kronsum": _kronsum, "find": _find}
