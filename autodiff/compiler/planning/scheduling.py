"""The second tier's plan: which statements become kernels, and which of those run on several threads."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from math import ceil, prod
from typing import NamedTuple

from autodiff.compiler.lowering import Lowered
from autodiff.compiler.native.codegen import LOADED, has_room
from autodiff.compiler.operations import Buffer, Call, Ref, Statement, even_parts
from autodiff.compiler.planning.calls import take_over
from autodiff.compiler.planning.clearing import cleared_within
from autodiff.compiler.planning.components import by_components
from autodiff.compiler.planning.fusion import fuse, is_fill
from autodiff.compiler.planning.groups import Group, find_groups
from autodiff.compiler.planning.nests import (
    Kernel,
    Launch,
    Routine,
    arranged,
    describe,
    describe_loop,
    temporaries,
    work,
)
from autodiff.compiler.planning.overwriting import Overwrites
from autodiff.compiler.planning.rolling import Loop, roll_loops
from autodiff.compiler.planning.splitting import is_worth_a_copy, split_nest
from autodiff.compiler.planning.tiling import tile
from autodiff.compiler.planning.vectorizing import vectorize

_DISPATCH = 50  # what the interpreter spends on a statement before it starts, counted in additions
_STREAM = 3  # and what it costs to read or write one element of a large array
_WORTH_A_KERNEL, _WORTH_THREADS = 2000, 300_000
_SMALLEST_PART, _LARGE_PART = 2000, 100  # of all the work: a kernel must do the one, and the other is enough
_WORTH_CLEARING = 4096  # elements
_SMALL, _FEW, _MOST_PIECES = 4096, 48, 4  # elements; such statements in one kernel; kernels for one run
_COMPILE_BUDGET, _COST_OF_A_KERNEL = 3000, 50  # in the units of `Kernel.length`, about 2 ms each


class Parallel(NamedTuple):
    """Shares that may run at the same time, each a list of launches."""

    shares: list[list[Launch]]

    @property
    def refs(self) -> list[Ref]:
        return [ref for share in self.shares for launch in share for ref in launch.refs]


Scheduled = Statement | Call | Launch | Parallel


class Plan(NamedTuple):
    """The steps of the second tier, the buffers that are to live in the memory of others, and the kernels."""

    lowered: Lowered
    steps: list[Scheduled]
    homes: dict[Buffer, Buffer]
    kernels: list[Kernel | Routine]
    length: int  # of all those together


class _Offer(NamedTuple):
    """Steps with kernels that can stand in for some statements, and the work that is at stake."""

    steps: list[Scheduled]
    statements: Sequence[Statement]
    work: int


def schedule(lowered: Lowered, threads: int, with_routines: bool = True) -> Plan:
    """Roll, tile, fuse and split the steps, and keep as many kernels as can be compiled in a few seconds."""
    items, uses = _rolled(lowered)
    plan: list[Scheduled | _Offer] = []
    overwrites = Overwrites(uses)
    for part in _parts(items):
        if isinstance(part, list):
            overwrites.search(part)
            plan += _offer_nest(part, uses, threads, plan)
        elif isinstance(part, Group):
            overwrites.skip(part.statements)
            plan.append(_offer_tiles(part, uses, threads))
        elif isinstance(part, Loop):
            overwrites.skip(_steps_of(part))
            plan.append(_offer_loop(part, uses))
        else:
            overwrites.skip([part])
            plan += _offer_call(part, uses, threads) if with_routines else [part]
    chosen, spent = _choose(plan, _COMPILE_BUDGET)
    work_in_all = sum(item.work for item in plan if isinstance(item, _Offer))
    homes = overwrites.homes()
    runs = list(_with_small_runs(chosen, lowered, {*homes, *homes.values()}))
    chosen, _ = _choose(runs, _COMPILE_BUDGET - spent, work_in_all)
    kernels = list(dict.fromkeys(kernels_of(chosen)))
    return Plan(lowered, chosen, homes, kernels, sum(kernel.length for kernel in kernels))


def _with_small_runs(
    steps: list[Scheduled], lowered: Lowered, shared: set[Buffer]
) -> Iterator[Scheduled | _Offer]:
    """Offer a kernel for each run of statements that are too small to have one of their own.

    Fusion does not know that the buffers in `shared` overlap, so their statements must stay in order.
    """

    def is_free(step: Scheduled) -> bool:
        is_small = type(step) is Statement and prod(step.shape) <= _SMALL
        return is_small and shared.isdisjoint([ref.buffer for ref in step.refs])

    uses = Counter([ref.buffer for step in steps for ref in step.refs])
    uses.update(ref.buffer for ref in (*lowered.inputs, *lowered.outputs))
    for is_small, alike in groupby(steps, is_free):
        run: list = list(alike)
        if not is_small or len(run) > _MOST_PIECES * _FEW or len(run) < min(3, len(steps)):
            yield from run
            continue
        for piece in [run[start:stop] for start, stop in even_parts(len(run), ceil(len(run) / _FEW))]:
            gain = sum(8 * _DISPATCH + _STREAM * prod(s.shape) if s.shape else 2 * _DISPATCH for s in piece)
            yield _Offer([describe_loop([piece], uses)], piece, gain)


def _rolled(lowered: Lowered) -> tuple[list[Statement | Call | Loop], Counter[Buffer]]:
    """The steps with their repeats as loops or on arrays, and how often each buffer occurs in them."""
    ends = [ref.buffer for ref in (*lowered.inputs, *lowered.outputs)]

    def count(steps: Iterable[Statement | Call]) -> Counter[Buffer]:
        return Counter([ref.buffer for step in steps for ref in step.refs] + ends)

    items = list(vectorize(roll_loops(lowered.steps), count(lowered.steps), set(ends)))
    uses, stretches = count(step for item in items for step in _steps_of(item)), groupby(items, type)
    items = [
        s for kind, own in stretches for s in (by_components(list(own), uses) if kind is Statement else own)
    ]
    return items, count(step for item in items for step in _steps_of(item))


def _steps_of(item: Statement | Call | Loop) -> list:
    return [statement for turn in item.turns for statement in turn] if isinstance(item, Loop) else [item]


def _parts(steps: Sequence[Statement | Call | Loop]) -> Iterator[list[Statement] | Group | Loop | Call]:
    """The steps as nests, groups, loops and calls, in the order in which they will run."""
    for kind, alike in groupby(steps, type):
        items: list = list(alike)
        for part in find_groups(items) if kind is Statement else items:
            if isinstance(part, list):
                yield from ([part[position] for position in members] for members in fuse(part))
            else:
                yield part


def _together(shares: list[list[Launch]]) -> Sequence[Scheduled]:
    return shares[0] if len(shares) == 1 else [Parallel(shares)]


def kernels_of(steps: Sequence[Scheduled]) -> Iterator[Kernel | Routine]:
    for step in steps:
        if isinstance(step, Launch):
            yield step.kernel
        elif isinstance(step, Parallel):
            yield from (launch.kernel for share in step.shares for launch in share)


def _choose(
    plan: Sequence[Scheduled | _Offer], budget: int, other_work: int = 0
) -> tuple[list[Scheduled], int]:
    """Take the offers whose kernels do the most work for their compile time. It also gives their cost."""
    offers = [item for item in plan if isinstance(item, _Offer)]
    gains: Counter[Kernel | Routine] = Counter()
    for offer in offers:
        gains.update(dict.fromkeys(kernels_of(offer.steps), offer.work))
    total = other_work + sum(offer.work for offer in offers)
    least = _WORTH_A_KERNEL and max(min(_WORTH_A_KERNEL, total // _LARGE_PART), total // _SMALLEST_PART)
    chosen, spent, may_load = set(), 0, has_room()
    for kernel in sorted(gains, key=lambda kernel: -gains[kernel] / (_COST_OF_A_KERNEL + kernel.length)):
        if gains[kernel] >= least and spent + kernel.length <= budget and (may_load or kernel in LOADED):
            chosen.add(kernel)
            spent += _COST_OF_A_KERNEL + kernel.length
    steps: list[Scheduled] = []
    for item in plan:
        if isinstance(item, _Offer):
            steps += item.steps if chosen.issuperset(kernels_of(item.steps)) else item.statements
        else:
            steps.append(item)
    return steps, spent


def _offer_call(call: Call, uses: Counter[Buffer], threads: int) -> Sequence[Scheduled | _Offer]:
    steps: list[Scheduled | _Offer] = []
    for stage in take_over(call, threads) or ():
        steps += _offer_nest([stage], uses, threads, []) if isinstance(stage, Statement) else _together(stage)
    return steps or [call]


def _offer_loop(loop: Loop, uses: Counter[Buffer]) -> _Offer:
    total = len(loop.turns) * sum(_DISPATCH + prod(statement.shape) for statement in loop.turns[0])
    return _Offer([describe_loop(loop.turns, uses)], _steps_of(loop), total)


def _offer_tiles(group: Group, uses: Counter[Buffer], threads: int) -> _Offer:
    total = sum(prod(statement.shape) * (1 + work([statement])) for statement in group.statements)
    if not all(is_worth_a_copy(s) for s in group.statements if s.name == "scatter"):
        threads = 1
    tiled = tile(group, uses, max(1, min(threads, 2 * total // _WORTH_THREADS)))

    def launch(turns: list[list[Statement]]) -> Launch:
        # A buffer that is not local is read elsewhere, which one more use stands for.
        own = Counter(ref.buffer for statement in turns[0] for ref in statement.refs)
        return describe_loop(turns, own + Counter(own.keys() - tiled.local))

    shares = [
        [launch(list(alike)) for _, alike in groupby(turns, lambda turn: turn[0].shape)]
        for turns in tiled.shares
    ]
    return _Offer([*tiled.before, *_together(shares), *tiled.after], group.statements, total)


def _last_fills(plan: list[Scheduled | _Offer]) -> Iterator[tuple[int, Statement]]:
    """The fillings of different buffers with which the plan ends, and their positions, from the last."""
    filled = set()
    for k in reversed(range(len(plan))):
        item = plan[k]
        last, *others = item.statements if isinstance(item, _Offer) else [item]
        if others or not (isinstance(last, Statement) and is_fill(last)) or last.refs[0].buffer in filled:
            return
        filled.add(last.refs[0].buffer)
        yield k, last


def _offer_nest(
    nest: list[Statement], uses: Counter[Buffer], threads: int, plan: list[Scheduled | _Offer]
) -> Sequence[Statement | _Offer]:
    """It may take over fillings from the end of the plan so far."""
    size = prod(nest[0].shape)
    if size < 64:
        return nest
    unstored = temporaries(nest, uses)
    streams = {ref for statement in nest for ref in statement.refs if all(ref.strides)}
    total = size * (work(nest) + _STREAM * (len(streams) - len(unstored)))
    ordered, fills = arranged(nest), []
    steps: list[Scheduled] = []
    clearings: list[Statement] = []
    for k, fill in _last_fills(plan) if size >= _WORTH_CLEARING else ():
        if found := cleared_within(fill, ordered):
            del plan[k]
            fills.append(fill)
            steps += found[0]
            clearings.append(found[1])

    def launch(statements: list[Statement]) -> Launch:
        skipped = len(statements) - len(nest)
        return describe([statements], [range(len(statements))], {k + skipped for k in unstored})

    if (split := split_nest([*clearings, *ordered], min(threads, 2 * total // _WORTH_THREADS))) is None:
        steps.append(launch([*clearings, *ordered]))
    else:
        count = len(clearings)
        steps += [*split.before, *[statement for seam in split.seams for statement in seam[:count]]]
        steps.append(Parallel([[launch(share)] for share in split.shares]))
        steps += [*[launch(seam[count:]) for seam in split.seams], *split.after]
    return [_Offer(steps, [*fills, *nest], total)]
