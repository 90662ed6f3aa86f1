"""Arrays of short vectors or tiny matrices, as an array for each component.

Work on an array of shape (n, 3) mixes shapes: a length has shape (n,), and a cross product reads columns.
Once the short axes are written out, all of it has shape (n,), and fuses into one nest that stores little.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from math import gcd, prod

import numpy as np

from autodiff.compiler.native.lane_functions import COSTLY
from autodiff.compiler.operations import Buffer, Ref, Statement, arrange_loops
from autodiff.compiler.planning.fusion import is_fill
from autodiff.compiler.planning.layouts import compact
from autodiff.compiler.planning.nests import work

_SHORT, _LONG = 6, 32  # the lengths of axes
_SMALLEST = 1000  # elements of one component
_MOST_WORK = 900  # of the statements that come of a family, which is about what they cost to compile
_MOST_COSTLY = 16  # functions; with more, the time goes to those and not to memory
_WIDEST_ROW = 12  # elements; a wider row that an index picks is better moved as whole vectors
_COMBINERS = {"+=": "add", "max": "maximum", "min": "minimum"}


def by_components(statements: Sequence[Statement], uses: Counter[Buffer]) -> list[Statement]:
    """Statements that do the same. `uses` counts the refs to each buffer, here and elsewhere."""
    inside = Counter([ref.buffer for statement in statements for ref in statement.refs])
    local = {buffer for buffer in inside if inside[buffer] == uses[buffer] and buffer.data is None}
    chosen = {
        k
        for family in _families(statements, local)
        if _gains([statements[k] for k in family])
        for k in family
    }
    if not chosen:
        return list(statements)
    written_out = [part for k, s in enumerate(statements) for part in (_parts(s) if k in chosen else [s])]
    touched = {ref.buffer for k in chosen for ref in statements[k].refs}
    movable = {buffer for buffer in touched if buffer in local or buffer.data is not None}
    return list(_in_registers(_staged(_separated(written_out, movable))))


def _short_axes(statement: Statement) -> list[int]:
    return [axis for axis, length in enumerate(statement.shape) if length <= _SHORT]


def _families(statements: Sequence[Statement], local: set[Buffer]) -> list[list[int]]:
    """The positions of statements with a long axis, in groups that pass arrays to one another."""
    users: dict[Buffer, list[int]] = defaultdict(list)
    left = {k: None for k, statement in enumerate(statements) if max(statement.shape, default=0) >= _LONG}
    for k in left:
        for ref in statements[k].refs:
            users[ref.buffer] += [k] * (ref.buffer in local and ref.buffer.size >= _LONG)
    families = []
    while left:
        family = [left.popitem()[0]]
        for k in family:
            for other in [other for ref in statements[k].refs for other in users.pop(ref.buffer, ())]:
                family += [other] * (left.pop(other, True) is None)
        families.append(family)
    return families


def _gains(family: Sequence[Statement]) -> bool:
    counts = [prod([statement.shape[axis] for axis in _short_axes(statement)]) for statement in family]
    sizes = [prod(statement.shape) // count for statement, count in zip(family, counts)]
    large = [statement for statement, size in zip(family, sizes) if 4 * size >= max(sizes)]
    if max(sizes) < _SMALLEST or any(_SHORT < length < _LONG for s in large for length in s.shape):
        return False
    loops = [arrange_loops(s.shape, tuple([ref.strides for ref in s.refs]))[0] for s in large]
    cost = sum(count * work([s]) for s, count in zip(family, counts) if not is_fill(s))
    if sum(count for s, count in zip(family, counts) if s.name in COSTLY) > _MOST_COSTLY:
        return False
    if any(count > _WIDEST_ROW for s, count in zip(family, counts) if s.indexed is not None):
        return False
    return cost <= _MOST_WORK and any(min(shape) <= _SHORT for shape in loops)


def _parts(statement: Statement) -> Iterator[Statement]:
    short = _short_axes(statement)
    for index in product(*[range(n) if k in short else [slice(None)] for k, n in enumerate(statement.shape)]):
        yield statement._replace(refs=tuple([ref.part(index) for ref in statement.refs]))


def _separated(statements: list[Statement], movable: set[Buffer]) -> list[Statement]:
    """Give each component a buffer of its own, where no ref mixes them."""
    refs: dict[Buffer, dict[Ref, None]] = defaultdict(dict)
    indexed = {s.refs[s.indexed].buffer for s in statements if s.indexed is not None}
    movable = movable - indexed
    for ref in [ref for s in statements for ref in s.refs if ref.buffer in movable]:
        refs[ref.buffer][ref] = None
    moved = {old: new for own in refs.values() for old, new in _apart(list(own))}
    return [s._replace(refs=tuple([moved.get(ref, ref) for ref in s.refs])) for s in statements]


def _apart(refs: list[Ref]) -> Iterator[tuple[Ref, Ref]]:
    """New places for all the refs to a buffer. Components may alternate, or lie one after another."""
    buffer, step = refs[0].buffer, gcd(*[stride for ref in refs for stride in ref.strides])
    if not step or (step == 1 and buffer.data is not None):
        return
    spans = sorted([(ref.offset % step, *ref.span, ref) for ref in refs], key=lambda span: span[:2])
    while spans:
        (residue, start, end, _), count = spans[0], 1
        while count < len(spans) and spans[count][0] == residue and spans[count][1] <= end:
            end, count = max(end, spans[count][2]), count + 1
        data = None if buffer.data is None else np.array(buffer.data.reshape(-1)[start : end + 1 : step])
        own = Buffer(buffer.dtype, (end - start) // step + 1, data)
        for *_, ref in spans[:count]:
            yield (
                ref,
                Ref(own, (ref.offset - start) // step, ref.shape, tuple([s // step for s in ref.strides])),
            )
        del spans[:count]


def _staged(statements: list[Statement]) -> Iterator[Statement]:
    """Copy together the elements of each component that lies apart and is read many times."""
    written = {statement.refs[0].buffer for statement in statements}
    copies: dict[Ref, Ref] = {}
    for statement in statements:
        target, *sources = statement.refs
        for k, ref in enumerate(sources):
            small, spread = compact(ref)
            is_apart = len(small.shape) == 1 and abs(small.strides[0]) > 1 and ref.buffer.dtype.kind == "f"
            is_reread = _LONG * ref.footprint <= statement.volume and k + 1 != statement.indexed
            if is_apart and is_reread and ref.buffer not in written and not statement.is_product:
                if small not in copies:
                    copies[small] = Ref.new(small.shape, ref.buffer.dtype)
                    yield Statement("copy", "=", (copies[small], small))
                sources[k] = spread(copies[small])
        yield statement._replace(refs=(target, *sources))


def _in_registers(statements: Iterator[Statement]) -> Iterator[Statement]:
    """A reduction over a short axis becomes plain arithmetic, so that its nest can go on to read it."""
    fills: dict[Buffer, Statement] = {}  # those that nothing has needed yet
    running: set[Ref] = set()
    for statement in statements:
        name, mode, (target, *sources) = statement
        is_whole = all(target.strides) and target.footprint == target.buffer.size >= _LONG
        is_whole &= statement.indexed != 0 and target.buffer.dtype == float
        yield from [fills.pop(ref.buffer) for ref in sources if ref.buffer in fills]
        if is_whole and name == "copy" and is_fill(statement):
            fills[target.buffer] = statement
        elif is_whole and mode in _COMBINERS and (target.buffer in fills or target in running):
            fill = fills.pop(target.buffer, None)
            total = fill.refs[1].select([]).broadcast(target.shape) if fill else target
            yield Statement(name, "=", (term := Ref.new(target.shape, target.buffer.dtype), *sources))
            yield Statement(_COMBINERS[mode], "=", (target, total, term))
            running.add(target)
        else:
            yield from [fills.pop(target.buffer)] if target.buffer in fills else ()
            yield statement
    yield from fills.values()
