"""Choose the hyperparameters of a Gaussian process by its marginal likelihood.

The model calls `scipy.linalg`, which knows nothing of tracked values. Under `ad.adapt` those calls go to
`autodiff.scipy.linalg`.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

import autodiff as ad

TRUE_NOISE = 0.1
TIMES = np.linspace(0, 10, 60)
READINGS = np.sin(TIMES) + np.random.default_rng(0).normal(0, TRUE_NOISE, len(TIMES))
START = np.zeros(3)


def objective(log_parameters):
    """The negative log marginal likelihood, with a squared exponential kernel."""
    height, length, noise = np.exp(np.asarray(log_parameters, dtype=float))
    kernel = height**2 * np.exp(-0.5 * (np.subtract.outer(TIMES, TIMES) / length) ** 2)
    kernel[np.diag_indices_from(kernel)] += noise**2
    factor = cho_factor(kernel, lower=True)
    misfit = READINGS.dot(cho_solve(factor, READINGS))
    return float(misfit / 2 + np.log(np.diag(factor[0])).sum() + len(TIMES) / 2 * np.log(2 * np.pi))


value_and_gradient = ad.value_and_grad(ad.adapt(objective))

if __name__ == "__main__":
    result = minimize(value_and_gradient, START, jac=True, method="L-BFGS-B", bounds=[(-4, 3)] * 3)
    height, length, noise = np.exp(result.x)
    print(f"Height {height:.2f}, length {length:.2f}, noise {noise:.3f}; the true noise is {TRUE_NOISE}.")
