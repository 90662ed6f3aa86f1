"""Find the shape of a soap film by Newton's method, without ever building the Hessian.

The film has the least area among the surfaces with its rim. Conjugate gradients solve for each Newton step
from products of the Hessian with vectors, and `ad.hvp` gives one for the cost of a few gradients.
The rim here is that of Scherk's surface, so the answer is known.
"""

import numpy as np
from scipy.optimize import minimize

import autodiff as ad
import autodiff.numpy as anp

GRID, SPACING = np.linspace(-1.0, 1.0, 42, retstep=True)
SCHERK = np.log(np.cos(GRID)[:, None] / np.cos(GRID))
INTERIOR = SCHERK[1:-1, 1:-1]


def area(heights):
    """The area of the surface with these heights inside the rim. Each cell is two flat triangles."""
    z = anp.array(SCHERK)
    z[1:-1, 1:-1] = heights.reshape(INTERIOR.shape)
    down, across = np.diff(z, axis=0) / SPACING, np.diff(z, axis=1) / SPACING
    upper = np.sqrt(1 + down[:, :-1] ** 2 + across[:-1] ** 2)
    lower = np.sqrt(1 + down[:, 1:] ** 2 + across[1:] ** 2)
    return np.sum(upper + lower) * SPACING**2 / 2


def solve(callback=None):
    return minimize(
        ad.value_and_grad(area),
        np.zeros(INTERIOR.size),
        jac=True,
        hessp=lambda heights, v: ad.hvp(area, heights, v),
        method="Newton-CG",
        callback=callback,
        options={"xtol": 1e-7},
    )


def main():
    def show(heights):
        print(f"{area(heights):.10f}  {np.linalg.norm(ad.grad(area)(heights)):8.1e}")

    print("area          gradient")
    result = solve(show)
    print(f"{result.x.size} heights in {result.nit} Newton steps and {result.nhev} Hessian products.")
    print(f"They are within {np.abs(result.x - INTERIOR.ravel()).max():.1e} of Scherk's surface.")


if __name__ == "__main__":
    main()
