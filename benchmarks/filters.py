"""The gradient through one of SciPy's filters, as a multiple of the plain call: python -m benchmarks.filters

Both sides end in the same weighted sum. They take turns, and the fastest call of each counts.
"""

from functools import partial

import numpy as np
from scipy import fft, ndimage, signal

import autodiff as ad
from benchmarks.timing import time_batch

ROUNDS = 15
RANDOM = np.random.default_rng(0)
SIGNAL, IMAGE = RANDOM.standard_normal(1_000_000), RANDOM.standard_normal((512, 512))
KERNEL, POINTS = RANDOM.random((5, 5)), RANDOM.uniform(0, 511, (2, 512, 512))
FRACTION, SECTIONS = np.array(signal.butter(4, 0.2)), signal.butter(8, 0.2, output="sos")

CASES = {
    "lfilter": (lambda x: signal.lfilter(*FRACTION, x), SIGNAL),
    "lfilter, in its coefficients": (lambda c: signal.lfilter(*c, SIGNAL), FRACTION),
    "filtfilt": (lambda x: signal.filtfilt(*FRACTION, x), SIGNAL),
    "sosfilt": (lambda x: signal.sosfilt(SECTIONS, x), SIGNAL),
    "sosfilt, in its coefficients": (lambda sos: signal.sosfilt(sos, SIGNAL), SECTIONS),
    "savgol_filter": (lambda x: signal.savgol_filter(x, 21, 3), SIGNAL),
    "welch": (lambda x: signal.welch(x)[1], SIGNAL[:100_000]),
    "dct": (fft.dct, SIGNAL),
    "gaussian_filter": (lambda x: ndimage.gaussian_filter(x, 2.0), IMAGE),
    "uniform_filter": (lambda x: ndimage.uniform_filter(x, 15), IMAGE),
    "convolve": (lambda x: ndimage.convolve(x, KERNEL), IMAGE),
    "median_filter": (lambda x: ndimage.median_filter(x, 3), IMAGE),
    "zoom": (lambda x: ndimage.zoom(x, 1.5), IMAGE),
    "map_coordinates": (lambda x: ndimage.map_coordinates(x, POINTS), IMAGE),
}


def measure(f, x):
    """The seconds of the plain call, and of its gradient."""
    weights = RANDOM.standard_normal(f(x).shape)
    total = lambda x: np.sum(f(x) * weights)
    calls = partial(total, x), partial(ad.grad(ad.adapt(total)), x)
    return np.min([[time_batch(call, 1) for call in calls] for _ in range(ROUNDS)], 0)


if __name__ == "__main__":
    for name, case in CASES.items():
        plain, gradient = measure(*case)
        print(f"{name:30}{plain * 1e3:7.1f} ms {gradient / plain:5.1f}x")
