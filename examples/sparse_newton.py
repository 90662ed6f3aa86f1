"""Solve Bratu's equation, Δu + λ exp(u) = 0 on the unit square with u = 0 on its edge, by Newton's method.

The residual is plain NumPy. `ad.sparse_jacobian` finds that each equation has five unknowns, and so gets the
whole matrix in a few passes.
"""

import sys

import numpy as np
from scipy.sparse.linalg import spsolve

import autodiff as ad

POINTS = 63  # inside the square, along each side
STRENGTH = 6.0  # λ


def residual(u):
    """The five-point Laplacian and the source, both times the square of the spacing."""
    grid = np.zeros_like(u, shape=(len(u) + 2, len(u) + 2))
    grid[1:-1, 1:-1] = u
    neighbours = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
    return neighbours - 4 * u + STRENGTH * np.exp(u) / (len(u) + 1) ** 2


def main():
    jacobian = ad.sparse_jacobian(residual)
    u = np.zeros((POINTS, POINTS))
    for step in range(1, 11):
        matrix = jacobian(u)
        u -= spsolve(matrix, residual(u).ravel()).reshape(u.shape)
        error = np.max(np.abs(residual(u)))
        print(f"Step {step}: largest residual {error:.1e}")
        if error < 1e-13:
            break
    else:
        sys.exit("Newton's method did not converge.")
    print(f"The Jacobian has {u.size:,} rows and {matrix.nnz:,} entries, in {jacobian.colours} colours.")
    print(f"At the centre, u = {u.max():.4f}.")


if __name__ == "__main__":
    main()
