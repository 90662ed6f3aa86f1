"""What it would cost to unroll a traced loop, in operations on scalars that Python would have to record."""

import math

from autodiff.compiler.loops.arrays import Fill
from autodiff.compiler.loops.builder import bounds
from autodiff.compiler.loops.statements import Block, Call, If, Let, Loop, Statement, Store, Var
from autodiff.fastpath.policy import CHANGING_LENGTH

BYTES_PER_OPERATION = 20_000
"""An operation on arrays counts for more as they grow, since a recording holds on to them."""

_ON_ARRAYS = 3


def operations_unrolled(block: Block, outermost_turns: int | None = None) -> float:
    """A ``while``, or an outermost loop of a traced length, has no end of them unless its turns are given."""
    total = 0.0
    for s in block:
        if type(s) is Loop and s.is_outermost and outermost_turns is not None:
            total += max(outermost_turns, 1) * operations_unrolled(s.body)
        elif type(s) is Loop and not s.over_elements:
            is_unknown = s.is_outermost or type(s.count) is not Var
            is_endless = is_unknown and bounds(s.count)[1] >= 2**31
            total += math.inf if is_endless else s.expected_turns() * max(operations_unrolled(s.body), 0.1)
        elif type(s) is If:
            total += 1 + max(operations_unrolled(s.then), operations_unrolled(s.otherwise))
        else:
            total += _operations_in(s)
    return total


def _operations_in(s: Statement) -> float:
    if type(s) in (Fill, Loop):
        shape = s.view.shape if type(s) is Fill else [s.count]
        is_changing = Var in map(type, shape)
        return CHANGING_LENGTH if is_changing else _ON_ARRAYS + 8 * math.prod(shape) / BYTES_PER_OPERATION
    if type(s) is Call:
        return _ON_ARRAYS + sum(8 * math.prod(window.shape) for window in s.outputs) / BYTES_PER_OPERATION
    return (type(s) is Store and s.index is not None) or (type(s) is Let and s.var.kind is float)
