"""Kernels as data: what a generated function does, apart from where its arrays are.

Equal descriptions share one compiled function, and their text is the key of the disk cache.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from enum import Enum
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from autodiff.compiler.native.lane_functions import COSTLY
from autodiff.compiler.operations import INDEXED, Buffer, Ref, Shape, Statement, arrange_loops
from autodiff.compiler.planning.fusion import fuse


class Access(NamedTuple):
    """An array whose address is in one column of the kernel's table. A steady one is so in every turn."""

    column: int
    dtype: np.dtype
    strides: Shape
    is_steady: bool = False
    shift: int = 0  # elements beyond the column's address
    is_changing: bool = False  # whether its nest reads it, and also writes to its buffer

    def __str__(self) -> str:
        terms = [f"{stride}*i{axis}".removeprefix("1*") for axis, stride in enumerate(self.strides) if stride]
        terms += [str(self.shift)] * bool(self.shift)
        kind = "steady " * self.is_steady + "changing " * self.is_changing
        return f"{kind}{self.dtype}(a{self.column})[{' + '.join(terms) or 0}]"


class Carried(NamedTuple):
    """The result of a line in the turn before, which in the first turn is read from memory."""

    line: int
    first: Access

    def __str__(self) -> str:
        return f"(last v{self.line} or {self.first})"


class Literal(Enum):
    """The constants that are written into a kernel, since they simplify it. Others leave it fit for reuse."""

    ZERO, ONE = 0.0, 1.0

    def __str__(self) -> str:
        return str(self.value)


Source = Access | Carried | Literal | int
"""An int is the number of an earlier line in the same nest."""


class Line(NamedTuple):
    """``v<number> = name(*sources)``, rounded to `dtype`, and then stored if there is a target."""

    number: int
    name: str
    sources: tuple[Source, ...]
    dtype: np.dtype
    mode: str
    target: Access | None

    def __str__(self) -> str:
        sources = ", ".join(
            f"v{source}" if isinstance(source, int) else str(source) for source in self.sources
        )
        text = f"v{self.number} = {self.name}({sources})" + (
            f" as {self.dtype}" if self.dtype != float else ""
        )
        if self.mode == "guard":
            return f"guard {text}"
        return text if self.target is None else f"{text}; {self.target} {self.mode} v{self.number}"


class Nest(NamedTuple):
    shape: Shape
    lines: tuple[Line, ...]


class Kernel(NamedTuple):
    """For each row of a table of addresses, some nests of loops."""

    columns: int
    nests: tuple[Nest, ...]

    def __str__(self) -> str:
        text = [f"for a0, ..., a{self.columns - 1} in table:"]
        for shape, lines in self.nests:
            text += [
                "    " * (1 + axis) + f"for i{axis} in range({length}):" for axis, length in enumerate(shape)
            ]
            text += ["    " * (1 + len(shape)) + str(line) for line in lines]
        return "\n".join(text)

    @property
    def length(self) -> int:
        """A measure of the time that it takes to compile."""
        return sum(4 + work(nest.lines) for nest in self.nests)


class Routine(NamedTuple):
    """A kernel that is written once for all sizes. It may fail where NumPy would not."""

    name: str
    address: Callable[[], int]
    length: int = 0


class Launch(NamedTuple):
    """A kernel, and its table."""

    kernel: Kernel | Routine
    rows: list[list[Ref]]

    @property
    def refs(self) -> list[Ref]:
        return [ref for row in self.rows for ref in row]

    @property
    def cycles(self) -> int:
        """Roughly how long it runs."""
        if isinstance(self.kernel, Routine):
            result, operand = self.rows[0][:2]
            return result.footprint * (8 + operand.shape[-1] // 4)
        return len(self.rows) * sum(prod(nest.shape) * work(nest.lines) for nest in self.kernel.nests)


def work(statements: Sequence[Statement | Line]) -> int:
    """About what these statements cost for one element, counted in additions."""
    return sum(
        10 if statement.name in COSTLY else 4 if statement.name in INDEXED else 1 for statement in statements
    )


def arranged(statements: Sequence[Statement]) -> list[Statement]:
    """The statements of one nest, with their loops in the best order."""
    strides = tuple([ref.strides for statement in statements for ref in statement.refs])
    shape, merged = arrange_loops(statements[0].shape, strides)
    remaining = iter(merged)
    return [
        Statement(name, mode, tuple([Ref(ref.buffer, ref.offset, shape, next(remaining)) for ref in refs]))
        for name, mode, refs in statements
    ]


def temporaries(nest: Sequence[Statement], uses: Counter[Buffer]) -> set[int]:
    """The positions in a nest of the statements whose results are read nowhere else."""
    inside = Counter([ref.buffer for statement in nest for ref in statement.refs])
    whole = Counter(
        [ref for statement in nest if statement.mode in ("=", "guard") for ref in statement.refs[:1]]
    )
    whole.update([ref for statement in nest for ref in statement.refs[1:]])
    targets = [(k, s.refs[0]) for k, s in enumerate(nest) if s.mode == "="]
    return {k for k, ref in targets if uses[ref.buffer] == inside[ref.buffer] == whole[ref]}


def describe(
    turns: Sequence[Sequence[Statement]], nests: Sequence[Sequence[int]], unstored: set[int]
) -> Launch:
    """The kernel for some turns of statements, grouped into `nests`, of which `unstored` need no memory."""
    first = turns[0]
    written = {statement.refs[0].buffer for statement in first if statement.mode != "guard"}
    columns: dict[tuple, int] = {}
    origins: list[tuple[int, int]] = []

    def access(position: int, operand: int, ref: Ref) -> Access:
        places = tuple([turn[position].refs[operand][:2] for turn in turns])
        if places not in columns:
            columns[places] = len(origins)
            origins.append((position, operand))
        is_steady = len(turns) > 1 and ref.buffer not in written and places.count(places[0]) == len(places)
        return Access(columns[places], ref.buffer.dtype, ref.strides, is_steady)

    described, carries = [], _carries(turns, written)
    for members in nests:
        statements, lines = arranged([first[position] for position in members]), []
        shifts = shifted_sums(turns, members, statements)
        changing = {refs[0].buffer for _, mode, refs in statements if mode != "guard"}
        fresh: dict[Buffer, tuple[Ref, int]] = {}  # the line that wrote a buffer last, and where
        for position, (name, mode, refs) in zip(members, statements):
            sources: list[Source] = []
            for operand, ref in list(enumerate(refs))[mode != "guard" :]:
                place, line = fresh.get(ref.buffer, (None, 0))
                if place == ref:
                    sources.append(line)
                elif (literal := _literal(turns, position, operand)) is not None:
                    sources.append(literal)
                elif (position, operand) in carries:
                    sources.append(Carried(carries[position, operand], access(position, operand, ref)))
                else:
                    sources.append(
                        access(position, operand, ref)._replace(is_changing=ref.buffer in changing)
                    )
            if mode == "guard":
                lines.append(Line(position, name, tuple(sources), np.dtype(float), mode, None))
                continue
            target = None if position in unstored else access(position, 0, refs[0])
            if position in shifts:
                neighbour, shift = shifts[position]
                target = access(neighbour, 0, refs[0])._replace(shift=shift)
            dtype = refs[0].buffer.dtype if mode == "=" else np.dtype(float)
            lines.append(Line(position, name, tuple(sources), dtype, mode, target))
            fresh[refs[0].buffer] = (refs[0] if mode == "=" else None, position)  # type: ignore[assignment]
        described.append(Nest(statements[0].shape, tuple(lines)))
    rows = [[turn[position].refs[operand] for position, operand in origins] for turn in turns]
    return Launch(Kernel(len(origins), tuple(described)), rows)


def _literal(turns: Sequence[Sequence[Statement]], position: int, operand: int) -> Literal | None:
    statement = turns[0][position]
    buffer = statement.refs[operand].buffer
    if (
        buffer.data is None
        or buffer.size > 1
        or statement.indexed is not None
        or statement.name == "multiply"
    ):
        return None
    number = float(buffer.data.flat[0])
    is_steady = all(turn[position].refs[operand].buffer is buffer for turn in turns)
    return Literal(number) if is_steady and str(number) in ("0.0", "1.0") else None


def shifted_sums(
    turns: Sequence[Sequence[Statement]], members: Sequence[int], statements: Sequence[Statement]
) -> dict[int, tuple[int, int]]:
    """The sums that go just beside another sum of the nest, with that one's position and the distance."""
    sums = {
        k: s.refs[0]
        for k, s in zip(members, statements)
        if s.mode == "+=" and s.refs[0].strides[-1:] == (1,) and s.name != "scatter"
    }
    shifts: dict[int, tuple[int, int]] = {}
    anchors: list[int] = []
    for position in sorted(sums, key=lambda k: sums[k].offset):
        for anchor in anchors:
            ref, other = sums[position], sums[anchor]
            if ref.buffer is other.buffer and ref.strides == other.strides:
                gaps = {turn[position].refs[0].offset - turn[anchor].refs[0].offset for turn in turns}
                if len(gaps) == 1 and 0 < min(gaps) < 8:
                    shifts[position] = anchor, min(gaps)
                    break
        else:
            anchors.append(position)
    return shifts


def _carries(turns: Sequence[Sequence[Statement]], written: set[Buffer]) -> dict[tuple[int, int], int]:
    """The scalar operands that are always a result of the turn before, each with the position of that."""
    if len(turns) == 1:
        return {}
    writers = Counter([statement.refs[0].buffer for statement in turns[0] if statement.mode != "guard"])
    results = {
        s.refs[0]: k
        for k, s in enumerate(turns[0])
        if s.mode == "=" and not s.shape and writers[s.refs[0].buffer] == 1
    }
    carries = {}
    for position, statement in enumerate(turns[1]):
        for operand, ref in enumerate(statement.refs[1:], 1):
            writer = results.get(ref)
            if writer is not None and turns[0][position].refs[operand].buffer not in written:
                pairs = pairwise(turns)
                if all(now[position].refs[operand] == before[writer].refs[0] for before, now in pairs):
                    carries[position, operand] = writer
    return carries


def describe_loop(turns: Sequence[Sequence[Statement]], uses: Counter[Buffer]) -> Launch:
    """Fuse the body of a loop, and describe its kernel."""
    first = turns[0]
    nests, unstored = fuse(first), set()
    for members in nests:
        for k in temporaries([first[position] for position in members], uses):
            count = uses[first[members[k]].refs[0].buffer]
            if all(uses[turn[members[k]].refs[0].buffer] == count for turn in turns):
                unstored.add(members[k])
    return describe(turns, nests, unstored)
