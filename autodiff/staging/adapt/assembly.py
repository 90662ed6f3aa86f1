"""Inserting instructions into a code object, while its jumps, handlers and line numbers stay right.

The formats are those of CPython 3.11 to 3.15.
"""

import dis
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from types import CodeType
from typing import Any

from autodiff.numpy.quirks import cache_words
from autodiff.transforms.special_points.listing import ORIGINALS

Operation = tuple[str, int]
"""The name of an instruction, and its argument."""


def instructions(code: CodeType) -> dict[int, dis.Instruction]:
    """The instructions by the offset at which a jump finds them, which is that of their first prefix."""
    found, start = {}, None
    for instruction in dis.get_instructions(code):
        start = instruction.offset if start is None else start
        if instruction.opname != "EXTENDED_ARG":
            found[start], start = instruction, None
    return found


def handlers(code: CodeType) -> list[Any]:
    """The entries of the exception table."""
    return dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]


def assemble(code: CodeType, replacements: Mapping[int, Sequence[Operation]], **changes: Any) -> CodeType:
    """A copy of `code` with operations in place of the instructions at some offsets.

    The operations that replace a jump must end with it.
    """
    old = instructions(code)
    blocks = {
        offset: _encode(replacements.get(offset, [(instruction.opname, instruction.arg or 0)]))
        for offset, instruction in old.items()
    }
    jumps = {offset: instruction for offset, instruction in old.items() if instruction.opcode in dis.hasjrel}
    # A jump that grows needs a prefix, which may make other jumps grow.
    while True:
        moved = dict(zip([*old, len(code.co_code)], accumulate(map(len, blocks.values()), initial=0)))
        aimed = {}
        for offset, jump in jumps.items():
            distance = abs(moved[jump.argval] - moved[offset] - len(blocks[offset])) // 2
            aimed[offset] = _encode([*replacements.get(offset, ())[:-1], (jump.opname, distance)])
        if aimed.items() <= blocks.items():
            break
        blocks |= aimed
    spans = [(len(blocks[offset]) // 2, instruction.positions) for offset, instruction in old.items()]
    copy = code.replace(
        co_code=b"".join(blocks.values()),
        co_linetable=bytes(_line_table(spans, code.co_firstlineno)),
        co_exceptiontable=bytes(_exception_table(handlers(code), moved)),
        **changes,
    )
    ORIGINALS[copy] = code.replace()  # a twin, since the copy is kept for as long as the code itself lives
    return copy


def _encode(operations: Sequence[Operation]) -> bytes:
    encoded = bytearray()
    for name, argument in operations:
        *high, low = argument.to_bytes(max(1, (argument.bit_length() + 7) // 8))
        for byte in high:
            encoded += bytes([dis.EXTENDED_ARG, byte])
        encoded += bytes([dis.opmap[name], low]) + bytes(2 * cache_words(name))
    return bytes(encoded)


def _varint(number: int, big_endian: bool = False) -> list[int]:
    """Six bits to a byte. The next bit says that more follow."""
    digits = [number >> shift & 63 for shift in range(0, number.bit_length() or 1, 6)]
    *first, last = digits[::-1] if big_endian else digits
    return [digit | 64 for digit in first] + [last]


def _exception_table(entries: Sequence[Any], moved: Mapping[int, int]) -> Iterator[int]:
    for entry in entries:
        start, end, target = (moved[offset] // 2 for offset in (entry.start, entry.end, entry.target))
        fields = (start, end - start, target, entry.depth << 1 | entry.lasti)
        first, *rest = (byte for field in fields for byte in _varint(field, big_endian=True))
        yield from (first | 128, *rest)


def _line_table(spans: Sequence[tuple[int, Any]], line: int) -> Iterator[int]:
    long_form, no_location = 128 | 14 << 3, 128 | 15 << 3
    for units, place in spans:
        for left in range(units, 0, -8):  # an entry covers at most eight units
            yield (no_location if place.lineno is None else long_form) | min(left, 8) - 1
            if place.lineno is not None:
                step, line = place.lineno - line, place.lineno
                columns = [0 if at is None else at + 1 for at in (place.col_offset, place.end_col_offset)]
                for field in (abs(step) << 1 | (step < 0), (place.end_lineno or line) - line, *columns):
                    yield from _varint(field)
