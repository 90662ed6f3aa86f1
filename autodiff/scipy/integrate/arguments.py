"""How `odeint` and `solve_ivp` read their arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.node import Node, layers
from autodiff.core.primitive import settle
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.numpy.conversion import holds_nodes, reveal
from autodiff.primitives.batch import Batch, BatchingError


def floats(value: Any) -> Array:
    """An argument in double precision, as SciPy takes it, and out of reach of later writes."""
    value = settle(value)
    value = value if isinstance(value, Node) else np.asarray(value)
    dtype = np.complex128 if space_of(value).dtype.kind == "c" else np.float64
    return snapshot(settle(value if space_of(value).dtype == dtype else value.astype(dtype)))


def plain(value: Any) -> Any:
    return settle(value) if holds_nodes([value]) else value


def constant(option: Any) -> np.ndarray:
    """A tolerance or a limit on the steps, on which the exact solution does not depend."""
    return np.asarray(reveal(option, "an option of an ODE solver", lossless=True), float)


def revealed(operands: Sequence[Array], what: str) -> list[Array]:
    """Plain operands, for a call whose result has no fixed form. A compiled function then guards them."""
    if any(isinstance(layer.progenitor, Batch) for x in operands for layer in layers(x)):
        raise BatchingError(
            f"Under vmap, {what} gives results whose form differs between items ({user_line()}).\n"
            "Ask for the states at fixed times alone, or use a Python loop."
        )
    return [reveal(x, what, lossless=True) for x in operands]
