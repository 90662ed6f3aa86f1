"""Calls to NumPy that a routine can take over: scans, Fourier transforms and small systems of equations."""

import math
from functools import lru_cache

import numpy as np

from autodiff.compiler.native import routines
from autodiff.compiler.native.routines import LARGEST_SYSTEM, Scan, System
from autodiff.compiler.operations import Call, Ref, Shape, arrange_loops, even_parts
from autodiff.compiler.planning import matrices
from autodiff.compiler.planning.matrices import Stage
from autodiff.compiler.planning.nests import Launch, Routine
from autodiff.core.primitive import Primitive
from autodiff.primitives import linalg
from autodiff.primitives.products import matmul
from autodiff.primitives.reductions import cumprod, cumsum, prod, recurrence

_SYSTEMS = Routine("systems", lambda: routines.compiled(routines.SYSTEMS)[0])
_SCANS = Routine("scans", lambda: routines.compiled(routines.SCANS)[0])
_FOURIER = Routine("Fourier transforms", lambda: routines.compiled(routines.FOURIER)[0])
_SCAN_TASKS = {cumsum: Scan.SUM, cumprod: Scan.PRODUCT, prod: Scan.PRODUCT, recurrence: Scan.RECURRENCE}
_TASKS: dict[Primitive, System] = {
    linalg.solve: System.SOLVE,
    linalg.inv: System.SOLVE,
    linalg.cofactors: System.COFACTORS,
    linalg.det: System.DETERMINANT,
    linalg.slogdet: System.LOGARITHM,
    linalg.solve_triangular: System.TRIANGLE,
    linalg.cholesky: System.CHOLESKY,
}
_WORTH_A_THREAD = 50_000  # additions that wait for one another
_MOST_COLUMNS = 64


def _planar_fft(re: np.ndarray, im: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    z = np.fft.fft(np.ascontiguousarray(np.stack([re, im], -1)).view(complex)[..., 0], axis=axis)
    return z.real, z.imag


planar_fft = Primitive(_planar_fft, "fft", register=False)
"""The forward transform of a complex array that is given, and returned, as its two parts."""


def is_planar_length(n: int, lines: int) -> bool:
    """Whether the routine beats NumPy on so many transforms of this length."""
    return n.bit_count() == 1 and 4 <= n <= (4096 if lines >= 4 else 1024)


TAKEN_OVER = {*matrices.ON_MATRICES, *_TASKS, *_SCAN_TASKS, planar_fft}
"""The calls that may be taken over, which need even their constants in buffers."""


def take_over(call: Call, threads: int) -> list[Stage] | None:
    """What can run in place of a call."""
    primitive = call.instruction.primitive
    dtype = np.float32 if primitive is matmul and call.refs[0].buffer.dtype == np.float32 else np.float64
    if primitive not in TAKEN_OVER or any(0 in ref.shape or ref.buffer.dtype != dtype for ref in call.refs):
        return None
    if primitive in _SCAN_TASKS:
        return _scan(call, threads)
    if primitive is planar_fft:
        return _fourier(call, threads)
    if primitive is matmul and len(call.refs[2].shape) == 2:  # the rows of a stack are those of one matrix
        out, a, b = call.refs
        if len(a.shape) > 2 and (merged := _merged([out, a], [*range(len(a.shape) - 1)], 1)):
            call = call._replace(results=(merged[0],), operands=(merged[1], b))
    return (primitive in _TASKS and _systems(call, threads)) or matrices.take_over(call, threads)


def _merged(refs: list[Ref], axes: list[int], count: int) -> list[Ref] | None:
    """The refs with `axes` merged into `count` leading ones, if their strides allow it."""
    long = [axis for axis in axes if refs[0].shape[axis] > 1]
    shape: Shape = tuple([refs[0].shape[axis] for axis in long])
    shape, strides = arrange_loops(shape, tuple([ref.select(long).strides for ref in refs]))
    if (extra := count - len(shape)) < 0:
        return None
    rests = [ref.select([k for k in range(len(ref.shape)) if k not in axes]) for ref in refs]
    return [
        Ref(rest.buffer, rest.offset, (1,) * extra + shape + rest.shape, (0,) * extra + own + rest.strides)
        for rest, own in zip(rests, strides)
    ]


def _shared_out(refs: list[Ref], axis: int, work: int, threads: int) -> list[list[Ref]]:
    length = refs[0].shape[axis]
    count = max(1, min(threads, length, work // _WORTH_A_THREAD))
    spans = [slice(*ends) for ends in even_parts(length, count)]
    return [[ref.part((*[slice(None)] * axis, span)) for ref in refs] for span in spans]


def _sizes(numbers: list[int], refs: list[Ref]) -> Ref:
    return Ref.of(np.array(numbers + [8 * stride for ref in refs for stride in ref.strides], np.int64))


def _along(refs: list[Ref], axes: list[int], threads: int, passes: int = 1) -> list[list[Ref]] | None:
    """Shares of the refs, each with three axes, of which the last stands for `axes`."""
    rank = len(refs[0].shape)
    others = [k for k in range(rank) if k not in axes]
    lines = _merged(refs, others, 2)
    lines = lines and _merged(lines, [*range(2, 2 + len(axes))], 1)
    if lines is None:
        return None
    lines = [ref.select([1, 2, 0]) for ref in lines]
    return _shared_out(lines, int(lines[0].shape[0] == 1), passes * math.prod(lines[0].shape), threads)


def _scan(call: Call, threads: int) -> list[Stage] | None:
    step, (out, x, *y) = call.instruction, call.refs
    axes = list(step.options["axis"]) if step.primitive is prod else [step.options["axis"]]
    if step.primitive is prod:  # each running product goes over the one before
        kept = iter(range(len(out.shape)))
        out = out.select([None if k in axes else next(kept) for k in range(len(x.shape))]).broadcast(x.shape)
    if (shares := _along([out, x, *(y or [x])], axes, threads)) is None:
        return None
    return [
        [
            [Launch(_SCANS, [[*own, _sizes([_SCAN_TASKS[step.primitive], *own[0].shape], own)]])]
            for own in shares
        ]
    ]


def _fourier(call: Call, threads: int) -> list[Stage] | None:
    axis = call.instruction.options["axis"]
    if (shares := _along([*call.refs], [axis], threads, passes=8)) is None:
        return None
    n = call.results[0].shape[axis]
    launches = [
        Launch(
            _FOURIER, [[*own, Ref.new((8 * n,), np.dtype(float)), *_tables(n), _sizes([*own[0].shape], own)]]
        )
        for own in shares
    ]
    return [[[launch] for launch in launches]]


@lru_cache(maxsize=16)
def _tables(n: int) -> tuple[Ref, Ref]:
    """Half the roots of unity, exact where they lie on an axis, and each place with its bits reversed."""
    k, bits = np.arange(n // 2), n.bit_length() - 1
    parts = [np.sin(2 * np.pi / n * (n // 4 - k)), -np.sin(2 * np.pi / n * np.minimum(k, n // 2 - k))]
    places = np.arange(n, dtype=np.int64).reshape((2,) * bits).T.flatten()
    return Ref.of(np.stack(parts, 1)), Ref.of(places)


def _systems(call: Call, threads: int) -> list[Stage] | None:
    step, task = call.instruction, _TASKS[call.instruction.primitive]
    (a, *given), out = call.refs[len(call.results) :], call.results[-1]
    n = a.shape[-1]
    if task in (System.DETERMINANT, System.LOGARITHM):
        out, b, m = out.part((..., None, None)), call.results[0].part((..., None, None)), 0
    else:
        b = given[0] if given else Ref.of(np.eye(n))
        m = 0 if task is System.CHOLESKY else b.shape[-1]
    if n > LARGEST_SYSTEM or m > _MOST_COLUMNS or (given and task is System.COFACTORS):
        return None
    rank = len(out.shape) - 2
    out, a, b = (ref.broadcast((*out.shape[:rank], *ref.shape[-2:])) for ref in (out, a, b))
    transposed, reverse = [*range(rank), rank + 1, rank], slice(None, None, -1)
    if task in (System.COFACTORS, System.CHOLESKY):
        out, a = out.select(transposed), a.select(transposed) if task is System.CHOLESKY else a
    if step.options.get("lower"):  # a lower triangle is an upper one, read from its end
        out, a, b = (
            out.part((..., reverse, slice(None))),
            a.part((..., reverse, reverse)),
            b.part((..., reverse, slice(None))),
        )
    refs = _merged([out, a, b], [*range(rank)], 1)
    if refs is None:
        return None

    def launch(own: list[Ref]) -> Launch:
        scratch = Ref.new((n * (n + m + 6),), a.buffer.dtype)
        return Launch(_SYSTEMS, [[*own, scratch, _sizes([task, own[0].shape[0], n, m], own)]])

    return [[[launch(own)] for own in _shared_out(refs, 0, 4 * math.prod(refs[1].shape) * n, threads)]]
