"""Find a plate's diffusivity, and the place of a heater in it, from its final temperature.

The solver updates one array from `np.zeros` in place. Under `ad.adapt` that array accepts tracked values.
"""

import numpy as np
from scipy.optimize import minimize

import autodiff as ad

GRID, SPACING = np.linspace(0, 1, 20, retstep=True)
STEP, STEPS = 5e-4, 60
TRUTH = np.array([0.8, 0.35, 0.6])  # the diffusivity, and the heater's coordinates
START = np.array([0.5, 0.5, 0.5])


def simulate(diffusivity, x, y):
    heating = 200 * np.exp(-((GRID[:, None] - x) ** 2 + (GRID - y) ** 2) / 0.02)
    u = np.zeros((len(GRID), len(GRID)))
    for _ in range(STEPS):
        laplacian = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]) / SPACING**2
        u[1:-1, 1:-1] += STEP * (diffusivity * laplacian + heating[1:-1, 1:-1])
        u[0] = u[1]  # one edge is insulated, and the others are held at zero
    return u


MEASURED = simulate(*TRUTH)


def objective(parameters):
    return np.sum((simulate(*parameters) - MEASURED) ** 2)


value_and_gradient = ad.value_and_grad(ad.adapt(objective))

if __name__ == "__main__":
    result = minimize(value_and_gradient, START, jac=True, method="L-BFGS-B", bounds=[(0.1, 1)] * 3)
    print(f"Found {result.x.round(4)} after {result.nfev} gradients; the truth is {TRUTH}.")
