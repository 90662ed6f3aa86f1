"""The derivatives of a few eigenpairs of ``A v = w M v``, for sparse Hermitian matrices and ``vᴴ M v = 1``.

A value moves by ``vᴴ (dA - w dM) v``. A vector's equation, ``(A - w M) dv = ...``, is singular along `v`.
Nelson's method (1976) holds the largest entry of `v` still, which keeps the system sparse, and then rescales.
"""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from autodiff.core.errors import user_line
from autodiff.core.spaces import Array
from autodiff.methods.implicit.errors import SingularJacobianError
from autodiff.primitives.elementwise import detach
from autodiff.primitives.kinds import General
from autodiff.primitives.sparse_products import sparse_product
from autodiff.scipy.plain_steps import call_on_values, on_values
from autodiff.scipy.sparse.labels import Matrix, is_tracked, moved, pattern_of, sampled
from autodiff.scipy.sparse.operations import unsupported
from autodiff.scipy.sparse.solves import Factors, plain_operator, solve, square
from autodiff.transforms.arguments import Function


def _times(data: Array, pattern: tuple[Array, ...], v: Array) -> Array:
    return sparse_product(v, data, *pattern, size=(v.shape[0],) * 2, by_rows=True)


def _dot(u: Array, v: Array) -> Array:
    return np.sum(np.conj(u) * v, 0)


def _change(tangents: tuple, w: Array, v: Array, pattern: tuple[Array, ...]) -> Array:
    """``(dA - w dM) v``."""
    da, dm = tangents[2:4]
    change = 0.0 if da is None else _times(da, pattern, v)
    return change if dm is None else change - w * _times(dm, pattern, v)


def _values_jvp(tangents: tuple, out: Array, w: Array, v: Array, a: Array, m: Array, *rest: Array) -> Array:
    v = _vectors(w, v, a, m, *rest)
    return np.real(_dot(v, _change(tangents, out, v, rest[:2])))


class _Simple(Factors):
    """Solves the system of one vector, which is singular if its eigenvalue repeats."""

    def __call__(self, b: np.ndarray, *parts: np.ndarray, by_rows: bool, is_derivative: bool) -> np.ndarray:
        try:
            factors = self.of(*parts)
            probe = np.random.default_rng(0).standard_normal(len(b)).astype(parts[0].dtype)
            growth = abs(factors.solve(probe)).max() * abs(parts[0]).max()
        except RuntimeError:
            growth = np.inf
        if growth < 1e-3 / np.finfo(parts[0].dtype).eps:
            return factors.solve(b, "T" if by_rows else "N")
        if by_rows:  # forward mode, which cannot know whether this vector will be used
            return np.full(b.shape, np.nan, parts[0].dtype)
        raise SingularJacobianError(
            f"An eigenvector whose eigenvalue repeats is not unique, and has no derivative ({user_line()})."
            "\nMove the matrix off that point, or use the eigenvalues alone."
        )


def _held_still(right: Array, w: Array, v: Array, a: Array, m: Array, *rest: Array) -> Iterator[Array]:
    columns, indptr, rows = rest
    for k in range(v.shape[1]):
        anchor, data = np.argmax(abs(detach(v[:, k]))), a - w[k] * m
        unit = np.max(abs(detach(data))) * (rows == columns)
        data = np.where((rows == anchor) | (columns == anchor), unit, data).astype(v.dtype)
        b = np.where(np.arange(v.shape[0]) == anchor, 0, right[:, k])
        yield solve(b, data, columns, indptr, solver=_Simple(), by_rows=True, is_derivative=True)


def _vectors_jvp(tangents: tuple, out: Array, w: Array, v: Array, a: Array, m: Array, *rest: Array) -> Array:
    w, v, pattern = _values(w, v, a, m, *rest), out, rest[:2]
    change, weighted = _change(tangents, w, v, pattern), _times(m, pattern, v)
    dv = np.stack([*_held_still(weighted * np.real(_dot(v, change)) - change, w, v, a, m, *rest)], 1)
    stretch = 0.0 if tangents[3] is None else np.real(_dot(v, _times(tangents[3], pattern, v))) / 2
    return dv - v * (_dot(weighted, dv) + stretch)


# The operands are the known values and vectors, the data of A and of M, and the columns, the row pointers and
# the rows of the pattern that those share.
_values = General(lambda w, *rest: w.copy(), _values_jvp, name="sparse_eigenvalues")
_vectors = General(lambda w, v, *rest: v.copy(), _vectors_jvp, name="sparse_eigenvectors")


def eigenpairs(w: Array, v: Array | None, A: Matrix, M: Matrix | None, wants_vectors: bool) -> Any:
    """Known eigenvalues, with their vectors if those are wanted, as functions of the matrices."""
    identity = sparse.eye_array(A.shape[0], dtype=A.dtype)
    M = identity if M is None else M
    pattern: Matrix = sum(sparse.csr_array(pattern_of(x)) for x in (A, M, identity))
    rows, columns = pattern.tocoo().coords
    operands = w, v, sampled(A, (rows, columns)), sampled(M, (rows, columns)), columns, pattern.indptr, rows
    return (_values(*operands), _vectors(*operands)) if wants_vectors else _values(*operands)


def eigsh(theirs: Function, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(theirs).bind(*args, **kwargs).arguments
    A, M, wants_vectors = given["A"], given.get("M"), given.get("return_eigenvectors", True)
    if any(isinstance(x, linalg.LinearOperator) for x in (A, M)):
        raise unsupported("eigsh of a LinearOperator")
    if given.get("mode", "normal") == "buckling":
        raise unsupported("eigsh with mode='buckling'")

    def run(given: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        options = {name: plain_operator(value) for name, value in given.items()}
        w, v = theirs(**options | {"return_eigenvectors": True})
        if not wants_vectors:  # SciPy then has another order
            alone = theirs(**options)
            w, v = alone, v[:, np.argsort(w)[np.argsort(np.argsort(alone))]]
        weighted = v if M is None else options["M"] @ v
        return w, v, np.sqrt(np.real(_dot(v, np.asarray(weighted))))

    w, v, lengths = on_values(run, given)
    if not is_tracked([A, M]):
        return (w, v) if wants_vectors else w
    found = eigenpairs(w, v / lengths, square(A), None if M is None else square(M), wants_vectors)
    return (found[0], found[1] * lengths) if wants_vectors else found


def svds(theirs: Function, *args: Any, **kwargs: Any) -> Any:
    """Singular triplets are eigenpairs of ``[[0, A], [Aᴴ, 0]]``."""
    given = inspect.signature(theirs).bind(*args, **kwargs).arguments
    wanted = given.get("return_singular_vectors", True)
    if isinstance(A := given["A"], linalg.LinearOperator):
        raise unsupported("svds of a LinearOperator")
    u, s, vh = call_on_values(theirs, **given | {"return_singular_vectors": True})
    both = moved(lambda a, b: sparse.block_array([[None, a], [b, None]], format="csr"), A, A.conj().T)
    found = eigenpairs(s, np.concatenate([u, np.conj(vh).T]) / 2**0.5, both, None, bool(wanted))
    if not wanted:
        return found
    left, right = np.split(found[1] * 2**0.5, [len(u)])
    return None if wanted == "vh" else left, found[0], None if wanted == "u" else np.conj(right).T
