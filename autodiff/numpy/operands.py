"""The types of what users pass to NumPy's functions."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from autodiff.core.node import Node
from autodiff.core.variable import Variable

ArrayLike: TypeAlias = Node | Variable | npt.ArrayLike | Sequence["ArrayLike"]
"""Whatever `as_array` takes."""

Output: TypeAlias = Node | Variable | np.ndarray | None
"""An ``out=`` argument."""

Axis: TypeAlias = int | Sequence[int] | None
DTypeLike: TypeAlias = npt.DTypeLike | None
