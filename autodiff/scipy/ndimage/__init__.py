"""`scipy.ndimage` with derivatives. Its own code runs as under `adapt`, on rules for its compiled routines.

Examples
--------
>>> import numpy as np, autodiff as ad
>>> ad.grad(lambda x: ad.scipy.ndimage.uniform_filter(x, 2)[2])(np.zeros(4))
array([0. , 0.5, 0.5, 0. ])
"""

from autodiff.scipy.namespace import fall_through as _fall_through
from autodiff.scipy.ndimage import filters, resampling  # noqa: F401

__getattr__, __dir__ = _fall_through(
    "scipy.ndimage",
    globals(),
    adapted="""affine_transform center_of_mass convolve convolve1d correlate correlate1d fourier_ellipsoid
    fourier_gaussian fourier_shift fourier_uniform gaussian_filter gaussian_filter1d
    gaussian_gradient_magnitude gaussian_laplace generic_filter grey_closing grey_dilation grey_erosion
    grey_opening laplace map_coordinates maximum_filter maximum_filter1d mean median_filter minimum_filter
    minimum_filter1d percentile_filter prewitt rank_filter rotate shift sobel spline_filter spline_filter1d
    sum_labels uniform_filter uniform_filter1d variance zoom""",
)
