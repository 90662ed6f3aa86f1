"""NumPy's products of arrays."""

import numpy as np

from autodiff.numpy.dispatch import IMPLEMENTATIONS
from autodiff.primitives.products import matmul

IMPLEMENTATIONS[np.matmul] = matmul
