"""The second tier's plan: which statements become kernels, and which of those run on several threads."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import prod
from typing import NamedTuple

from autodiff.compiler.fusion import fuse
from autodiff.compiler.lowering import Lowered
from autodiff.compiler.nests import Kernel, Launch, arranged, describe, describe_loop, temporaries, work
from autodiff.compiler.operations import Buffer, Call, Statement
from autodiff.compiler.rolling import Loop, roll_loops
from autodiff.compiler.splitting import split_nest

_DISPATCH = 12  # what the interpreter spends on a statement before it starts, counted in additions
_STREAM = 3  # and what it costs to read or write one element of a large array
_WORTH_A_KERNEL, _WORTH_THREADS = 2000, 4_000_000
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
    unstored = temporaries(nest, uses)
    streams = {ref for statement in nest for ref in statement.refs if all(ref.strides)}
    total = size * (work(nest) + _STREAM * (len(streams) - len(unstored)))

    def launch(statements: list[Statement]) -> Launch:
        return describe([statements], [range(len(nest))], unstored)

    split = split_nest(arranged(nest), min(threads, 2 * total // _WORTH_THREADS))
    if split is None:
        return [_Offer([launch(nest)], nest, total)]
    steps = [
        *split.before,
        Parallel(list(map(launch, split.shares))),
        *map(launch, split.seams),
        *split.after,
    ]
    return [_Offer(steps, nest, total)]  # type: ignore[arg-type]
