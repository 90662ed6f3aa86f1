"""Finding the statements that can take a few rows at a time. See `autodiff.compiler.planning.tiling`.

Fusion joins statements of one shape. A group also joins those of different shapes with one long axis in
common, such as a matrix product, a function of its result, and the transposed product.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autodiff.compiler.native.lane_functions import IDENTITIES
from autodiff.compiler.operations import Buffer, Ref, Statement, arrange_loops
from autodiff.compiler.planning.fusion import fuse, is_fill

_SMALLEST, _FEWEST_ROWS = 1 << 14, 32  # elements of the largest statement, and the length of the long axis
_SHORT = 12  # an inner loop up to this long wastes lanes, or spends its time on adding them up
_LARGEST_GROUP, _LOOK_AHEAD = 160, 200


class Group(NamedTuple):
    """Statements with their long axis first. Each writes its own rows of a buffer, or sums over the rows."""

    statements: list[Statement]

    @property
    def is_narrow(self) -> bool:
        """Whether much of its work has a short inner loop."""
        nests = _large_nests(self.statements)
        largest = max(nests, key=lambda nest: nest[0].volume)
        # Rows that an index picks are whole vectors as they lie, and single elements once they are turned.
        picks_rows = any(s.indexed is not None for s in largest) and not _is_narrow(largest)
        return any(map(_is_narrow, nests)) and not picks_rows


def find_groups(statements: Sequence[Statement]) -> Iterator[list[Statement] | Group]:
    """The same statements, in an order in which they can run, with those that gain from tiles in Groups."""
    pending, plain = list(statements)[::-1], []
    tried: set[int] = set()
    while pending:
        seed = pending[-1]
        if id(seed) in tried or seed.volume < _SMALLEST or len(seed.shape) < 2 or not _is_work(seed):
            plain.append(pending.pop())
            continue
        # What came just before may belong to the group too, such as the filling of a sum.
        recent = plain[-_LOOK_AHEAD // 4 :]
        window = [*recent, *pending[: -1 - _LARGEST_GROUP - _LOOK_AHEAD : -1]]
        before, members, after = _gather(window, len(recent), seed.shape[0])
        if not _gains(members):
            tried.update(id(statement) for statement in window if statement.shape == seed.shape)
            continue
        del plain[len(plain) - len(recent) :], pending[len(pending) - len(window) + len(recent) :]
        yield [*plain, *before]
        yield Group(members)
        plain = []
        pending += after[::-1]
    yield plain


def _is_work(statement: Statement) -> bool:
    return statement.shape[0] >= _FEWEST_ROWS and any(any(ref.strides) for ref in statement.refs[1:])


def _gather(window: Sequence[Statement], seed: int, rows: int) -> tuple[list[Statement], ...]:
    """Sort statements into those that must run before the group, the group, and those that must run after."""
    before, after = list(window[:seed]), []
    members: list[Statement] = []
    inside, later = _Touches(), _Touches()
    for statement in window[seed:]:
        if not later.conflicts(statement):
            has_room = len(members) < _LARGEST_GROUP and not is_fill(statement)
            joined = _joining(statement, rows, inside) if has_room else None
            if joined is not None:
                members.append(joined)
                inside.add(joined)
                continue
            if not inside.conflicts(statement):
                before.append(statement)
                continue
        after.append(statement)
        later.add(statement)
    # The filling of a sum moves in, so that the sum can live in one tile.
    last = {ref.buffer: statement for statement in before for ref in statement.refs}
    fills = [
        s
        for s in before
        if last[s.refs[0].buffer] is s and s.refs[0].buffer in inside.written and s.shape[:1] == (rows,)
        if is_fill(s) and _joining(s, rows, inside) == s
    ]
    moved = set(map(id, fills))
    return [s for s in before if id(s) not in moved], [*fills, *members], after


class _Touches:
    """How some statements use buffers. A manner is "rows", the mode of a sum over the rows, or "other"."""

    def __init__(self) -> None:
        self.written: set[Buffer] = set()
        self.manners: dict[Buffer, set[str]] = {}

    def add(self, statement: Statement) -> None:
        self.written.add(statement.refs[0].buffer)
        for k, ref in enumerate(statement.refs):
            self.manners.setdefault(ref.buffer, set()).add(_manner(statement, k))

    def conflicts(self, statement: Statement) -> bool:
        target, *sources = statement.refs
        return target.buffer in self.manners or any(ref.buffer in self.written for ref in sources)


def _manner(statement: Statement, k: int) -> str:
    buffer, offset, shape, strides = statement.refs[k]
    if not shape:
        return "other"
    if k == 0 and not strides[0] and statement.mode in IDENTITIES:
        return statement.mode
    if k == statement.indexed:
        return "other"
    first, last = Ref(buffer, offset, shape[1:], strides[1:]).span
    return "rows" if strides[0] * shape[0] == buffer.size and 0 <= first <= last < strides[0] else "other"


def _joining(statement: Statement, rows: int, inside: _Touches) -> Statement | None:
    """The statement with its long axis first, if it can join the group."""
    for axis in [axis for axis, length in enumerate(statement.shape) if length == rows]:
        order = [axis, *[k for k in range(len(statement.shape)) if k != axis]]
        joined = statement._replace(refs=tuple([ref.select(order) for ref in statement.refs]))
        target = joined.refs[0].buffer
        manners = [_manner(joined, k) for k in range(len(joined.refs))]
        if manners[0] != "other" and all(
            inside.manners.get(ref.buffer, {manner}) == {manner}
            and (not k or manner == manners[0] == "rows" or ref.buffer is not target)
            for k, (ref, manner) in enumerate(zip(joined.refs, manners))
            if ref.buffer is target or ref.buffer in inside.written
        ):
            return joined
    return None


def _large_nests(statements: Sequence[Statement]) -> list[list[Statement]]:
    largest = max(statement.volume for statement in statements)
    nests = [[statements[k] for k in members] for members in fuse(statements)]
    return [nest for nest in nests if 16 * nest[0].volume >= largest and any(map(_is_work, nest))]


def _is_narrow(nest: Sequence[Statement]) -> bool:
    shape, _ = arrange_loops(nest[0].shape, tuple([ref.strides for s in nest for ref in s.refs]))
    return shape[-1] <= _SHORT and not nest[0].is_product


def _gains(members: Sequence[Statement]) -> bool:
    nests = _large_nests(members) if members else []
    return len(nests) > 1 or any(map(_is_narrow, nests))
