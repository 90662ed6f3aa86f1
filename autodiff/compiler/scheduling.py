"""The second tier's plan: which statements become kernels, and which of those run on several threads."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from autodiff.compiler.fusion import fuse
from autodiff.compiler.lane_functions import IDENTITIES
from autodiff.compiler.lowering import Lowered
from autodiff.compiler.nests import Kernel, Launch, arranged, describe, describe_loop, temporaries, work
from autodiff.compiler.operations import Buffer, Call, Ref, Statement
from autodiff.compiler.rolling import Loop, roll_loops

_DISPATCH = 12  # what the interpreter spends on a statement before it starts, counted in additions
_WORTH_A_KERNEL, _WORTH_THREADS = 2000, 3_000_000
_COMPILE_BUDGET, _COST_OF_A_KERNEL = 3000, 50  # in the units of `Kernel.length`, about 2 ms each


class Parallel(NamedTuple):
    """Launches that may run at the same time."""

    launches: list[Launch]


Step = Statement | Call | Launch | Parallel


class _Offer(NamedTuple):
    """Steps with kernels that can stand in for some statements, and the work that is at stake."""

    steps: list[Step]
    statements: Sequence[Statement]
    work: int


def schedule(lowered: Lowered, threads: int) -> list[Step]:
    """Roll, fuse and split the steps, and keep as many kernels as can be compiled in a few seconds."""
    uses = Counter([ref.buffer for step in lowered.steps for ref in step.refs])
    uses.update([ref.buffer for ref in (*lowered.inputs, *lowered.outputs)])
    plan: list[Statement | Call | _Offer] = []
    for kind, group in groupby(roll_loops(lowered.steps), type):
        items: list = list(group)
        if kind is Statement:
            for members in fuse(items):
                plan += _offer_nest([items[position] for position in members], uses, threads)
        elif kind is Loop:
            plan += [step for loop in items for step in _offer_loop(loop, uses)]
        else:
            plan += items

    affordable = _choose([item for item in plan if type(item) is _Offer])
    steps: list[Step] = []
    for item in plan:
        if not isinstance(item, _Offer):
            steps.append(item)
        else:
            steps += item.steps if affordable.issuperset(kernels_of(item.steps)) else item.statements
    return steps


def kernels_of(steps: Sequence[Step]) -> Iterator[Kernel]:
    for step in steps:
        if isinstance(step, (Launch, Parallel)):
            yield from (launch.kernel for launch in (step.launches if isinstance(step, Parallel) else [step]))


def _choose(offers: Sequence[_Offer]) -> set[Kernel]:
    """The kernels that do the most work for their compile time, within the budget."""
    gains: Counter[Kernel] = Counter()
    for offer in offers:
        gains.update(dict.fromkeys(kernels_of(offer.steps), offer.work))
    chosen, spent = set(), 0
    for kernel in sorted(gains, key=lambda kernel: -gains[kernel] / (_COST_OF_A_KERNEL + kernel.length)):
        if gains[kernel] >= _WORTH_A_KERNEL and spent + kernel.length <= _COMPILE_BUDGET:
            chosen.add(kernel)
            spent += _COST_OF_A_KERNEL + kernel.length
    return chosen


def _offer_loop(loop: Loop, uses: Counter[Buffer]) -> Sequence[Statement | _Offer]:
    statements = [statement for turn in loop.turns for statement in turn]
    total = len(loop.turns) * sum(_DISPATCH + prod(statement.shape) for statement in loop.turns[0])
    return [_Offer([describe_loop(loop.turns, uses)], statements, total)] if total >= 200 else statements


def _offer_nest(nest: list[Statement], uses: Counter[Buffer], threads: int) -> Sequence[Statement | _Offer]:
    size = prod(nest[0].shape)
    if size < 64:
        return nest
    unstored, members, total = temporaries(nest, uses), [range(len(nest))], size * work(nest)
    split = _split(arranged(nest), threads) if total >= _WORTH_THREADS and threads > 1 else None
    if split is None:
        return [_Offer([describe([nest], members, unstored)], nest, total)]
    before, parts, after = split
    return [
        _Offer(
            [*before, Parallel([describe([part], members, unstored) for part in parts]), *after], nest, total
        )
    ]


def _split(
    nest: list[Statement], threads: int
) -> tuple[list[Statement], list[list[Statement]], list[Statement]] | None:
    """Share out the outer loop of a nest. A reduction over it gets a partial result for each share.

    Returns the statements to run before, the shares, and the statements to run after; or None if two
    shares might add into one element.
    """
    length = nest[0].shape[0]
    count = min(threads, length, prod(nest[0].shape) * work(nest) // (_WORTH_THREADS // 2))
    targets = {statement.refs[0] for statement in nest}
    if len(targets) != len({ref.buffer for ref in targets}):
        return None
    before, parts, after = [], [], []
    for share, (start, stop) in enumerate(pairwise(length * k // count for k in range(count + 1))):
        part = []
        for name, mode, refs in nest:
            shares = [ref.index((slice(start, stop),)) for ref in refs]
            if share and mode != "=" and not refs[0].strides[0]:
                kept = [axis for axis, stride in enumerate(refs[0].strides) if stride]
                total = refs[0].select(kept)
                partial = Ref.new(total.shape, total.buffer.dtype)
                identity = Ref(Buffer(np.dtype(float), 1, np.array(IDENTITIES[mode])), 0, (), ())
                before.append(Statement("copy", "=", (partial, identity.broadcast(total.shape))))
                after.append(Statement("copy", mode, (total, partial)))
                axes = [kept.index(axis) if axis in kept else None for axis in range(len(refs[0].shape))]
                shares[0] = partial.select(axes).broadcast(shares[0].shape)
            part.append(Statement(name, mode, tuple(shares)))
        parts.append(part)
    return before, parts, after
