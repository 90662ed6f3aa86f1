"""Recover the phase of a wave from the intensities of its diffraction patterns.

The model is whole-array NumPy with complex values on the way, so it needs no `ad.adapt`.
"""

import numpy as np
from scipy.optimize import minimize

import autodiff as ad

SIZE = 12
ROWS, COLUMNS = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
TRUTH = (ROWS**2 - COLUMNS**2 + 0.5 * np.sin(3 * ROWS * COLUMNS)).ravel()
MASKS = np.exp(2j * np.pi * np.random.default_rng(0).random((4, SIZE, SIZE)))
START = np.zeros(SIZE * SIZE)


def intensities(phase):
    wave = np.exp(1j * phase.reshape(SIZE, SIZE))
    return np.abs(np.fft.fftshift(np.fft.fft2(MASKS * wave, norm="ortho"), axes=(1, 2))) ** 2


MEASURED = intensities(TRUTH)


def objective(phase):
    return np.sum((intensities(phase) - MEASURED) ** 2)


value_and_gradient = ad.value_and_grad(objective)

if __name__ == "__main__":
    result = minimize(value_and_gradient, START, jac=True, method="L-BFGS-B")
    error = np.ptp(result.x - TRUTH)  # no intensity shows a constant shift
    print(f"{SIZE * SIZE} phases to within {error:.1e} radians, after {result.nfev} gradients.")
