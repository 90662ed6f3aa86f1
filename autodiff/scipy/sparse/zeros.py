"""The zeros that SciPy would not have stored.

A sum, or a conversion from a dense array, leaves out the entries that are zero. A tracked zero must stay,
since its derivative need not be zero. That cannot be seen until the user reads the matrix's storage, as in
``exp(-A.data)``. So the zeros that have no derivative either are looked for then, and dropped.
"""

import numpy as np

from autodiff.core.forward import Forward
from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.core.tape import Tape
from autodiff.numpy.conversion import reveal
from autodiff.primitives.batch import Batch
from autodiff.scipy.sparse.labels import Matrix, moved, replace_contents
from autodiff.transforms.tape_forward import push_along


def _generic_tangent(node: Node, tape: Tape) -> Array:
    """The tangent of a value on a tape, along a random direction in all of its inputs."""
    generator = np.random.default_rng(0)
    seeds = {slot: entry.space.random(generator)[()] for slot, entry in tape.unwind() if not entry.primitive}
    try:
        (tangent,) = push_along(tape, seeds, [node.tag])
    except (TypeError, ArithmeticError, RuntimeError, ValueError):  # a rule has no forward mode
        return node.space.ones()
    return node.space.zeros() if tangent is None else tangent


def _vanishes(x: Array) -> Array:
    """Which elements are zero, with all the derivatives that are being taken."""
    if not isinstance(x := settle(x), Node):
        return x == 0
    progenitor = x.progenitor
    if isinstance(progenitor, Batch):
        return _vanishes(x.contents).all(0)
    if not progenitor.differentiates:
        # As floats, so that `jit` knows that its Program has not the derivative of the entries left out.
        return reveal((x == 0) * 1.0, "the pattern of a sparse matrix") > 0
    if not (is_zero := _vanishes(x.contents)).any():
        return is_zero
    if isinstance(progenitor, Forward):
        return is_zero & _vanishes(x.tag)
    return is_zero & (isinstance(progenitor, Tape) and _vanishes(_generic_tangent(x, progenitor)))


def drop_zeros(matrix: Matrix) -> None:
    def without(labels: Matrix) -> Matrix:
        labels.data[is_dropped] = 0
        labels.eliminate_zeros()
        return labels

    if (is_dropped := _vanishes(matrix.data)).any():
        replace_contents(matrix, moved(without, matrix, sums=False))
