"""Fusion: statements of one shape share one nest of loops, so that what passes between them stays in registers.

Slices, broadcasts and reductions are only strides, so they fuse like any other statement.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from autodiff.compiler.operations import Buffer, Ref, Shape, Statement

_LARGEST_NEST = 96
_MIXED, _SUM = "mixed", "sum"


def _manner(statement: Statement, ref: Ref, writes: bool) -> Any:
    """How a statement touches a buffer. Two touches in one manner may share a nest.

    That holds if each element is touched at the same moment by both, or if both only add to it.
    """
    if writes and statement.mode != "=":
        return _SUM if statement.mode == "+=" else _MIXED
    return ref.offset, ref.strides


def _is_fill(statement: Statement) -> bool:
    target, *sources = statement.refs
    return statement.mode == "=" and all(
        ref.buffer.data is not None and not any(ref.strides) for ref in sources
    )


def fuse(statements: Sequence[Statement]) -> list[list[int]]:
    """Group statements, given by their positions, into nests, in an order in which they can run."""
    nests: list[list[int]] = [[]]
    fills_before: list[list[int]] = [[]]
    by_shape: dict[Shape, list[int]] = {(): [0]}
    # For each buffer, the latest nest that writes it and the latest that reads it, and in what manner.
    written: dict[Buffer, tuple[int, Any]] = {}
    read: dict[Buffer, tuple[int, Any]] = {}
    waiting: dict[Buffer, int] = {}

    for position, statement in enumerate(statements):
        shape, target = statement.shape, statement.refs[0].buffer
        touches = [(ref, k == 0 and statement.mode != "guard") for k, ref in enumerate(statement.refs)]
        if (
            touches[0][1]
            and _is_fill(statement)
            and not any(target in seen for seen in (written, read, waiting))
        ):
            waiting[target] = position  # it goes just before the first nest that needs it
            continue

        earliest = 0
        for ref, writes in touches:
            manner = _manner(statement, ref, writes)
            for nest, other in filter(None, (written.get(ref.buffer), writes and read.get(ref.buffer))):
                # Scalars keep their order within a nest, so any of them can share one.
                agrees = not shape or other is None or (other == manner and other is not _MIXED)
                earliest = max(earliest, nest if agrees else nest + 1)

        # An array joins the latest nest, to be near its readers. A scalar joins the first, to be out of the way.
        candidates = by_shape.setdefault(shape, [])
        choice = len(candidates) - 1 if shape else bisect_left(candidates, earliest)
        if (
            0 <= choice < len(candidates)
            and candidates[choice] >= earliest
            and (not shape or len(nests[candidates[choice]]) < _LARGEST_NEST)
        ):
            nest = candidates[choice]
        else:
            nest = len(nests)
            candidates.append(nest)
            nests.append([])
            fills_before.append([])
        nests[nest].append(position)

        for ref, writes in touches:
            if ref.buffer in waiting:
                fills_before[nest].append(waiting.pop(ref.buffer))
                written[ref.buffer] = (nest, None)
            log, manner = written if writes else read, _manner(statement, ref, writes)
            latest, other = log.get(ref.buffer, (-1, None))
            if nest >= latest:
                log[ref.buffer] = (nest, manner if nest > latest or other in (None, manner) else _MIXED)

    ordered = []
    for fills, members in zip([*fills_before, list(waiting.values())], [*nests, []], strict=True):
        ordered += [[fill] for fill in fills] + [members] * bool(members)
    return ordered
