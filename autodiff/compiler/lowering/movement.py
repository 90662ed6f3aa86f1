"""Views, which cost nothing, and casts, writes and joins, which are copies into parts of a buffer."""

import numpy as np

from autodiff.compiler.lowering import indices, integers, sums
from autodiff.compiler.lowering.emitter import Emitter, is_native
from autodiff.compiler.lowering.halos import moved, short_shift
from autodiff.compiler.operations import INT64, Buffer, Ref, Shape, dense_strides
from autodiff.compiler.program import Instruction
from autodiff.primitives import indexing, shapes


def view(code: Emitter, step: Instruction) -> bool:
    primitive, (value,), source = step.primitive, step.results, code.ref(step.operands[0])
    if len(step.operands) > 1:
        if (pick := indices.picked(step)) is None:
            return False
        if (found := indices.as_view(pick, source)) is None:
            if is_native(value) and value.space.dtype != INT64:
                indices.gather(code, step, pick)
            return value in code.refs
        ref = found
    elif primitive is indexing.take:
        ref = source.part(step.options["index"])
    elif primitive is shapes.transpose:
        ref = source.select(step.options["axes"])
    elif primitive is shapes.broadcast:
        ref = source.broadcast(value.space.shape)
    elif primitive is shapes.reshape:
        ref = _reshaped(code, source, value.space.shape)
    else:
        ref = source
    if (primitive is shapes.copy or value.kind is not np.ndarray) and _would_pin(code, step, ref.buffer):
        ref = code.copied(ref)
    code.refs[value] = ref
    if ref.buffer is source.buffer:
        views = code.views.setdefault(ref.buffer, {})
        views[step.operands[0]] = views[value] = None
    return True


def _would_pin(code: Emitter, step: Instruction, buffer: Buffer) -> bool:
    """Whether a small result, as a view, would keep alive a large buffer that NumPy would have freed."""
    operand, (value,) = step.operands[0], step.results
    is_small = 64 * value.space.size < buffer.size and buffer.data is None and buffer not in code.fixed
    return is_small and code.last_read.get(value, 0) > code.last_read[operand]


def _reshaped(code: Emitter, ref: Ref, shape: Shape) -> Ref:
    if [n for n in ref.shape if n != 1] == [n for n in shape if n != 1]:
        axes = iter([axis for axis, length in enumerate(ref.shape) if length != 1])
        return ref.select([None if length == 1 else next(axes) for length in shape])
    ref = ref if ref.is_dense else code.copied(ref)
    return Ref(ref.buffer, ref.offset, shape, dense_strides(shape))


def _moves_natively(step: Instruction) -> bool:
    return is_native(*step.operands, *step.results) and step.results[0].space.dtype != INT64


def write(code: Emitter, step: Instruction) -> bool:
    if not is_native(*step.operands[:2]) or step.results[0].space.dtype == INT64:
        return False
    if len(step.operands) > 2:
        pick = indices.picked(step)
        return pick is not None and indices.scatter(code, step, pick)
    target = code.writable(step).part(step.options["index"])
    if (product := code.deferred.get(step.operands[1])) is not None:
        sums.add_product(code, product, target)
        return True
    source = code.ref(step.operands[1])
    code.emit("copy", target, source, mode="=" if step.primitive is indexing.put else "+=")
    return True


def join(code: Emitter, step: Instruction) -> bool:
    if not _moves_natively(step):
        return False
    target, start = code.result(step), 0
    for position, value in enumerate(step.operands):
        if step.primitive is shapes.stack:
            place: tuple = (position,)
        else:
            axis = step.options["axis"]
            place = (slice(None),) * axis + (slice(start, start := start + value.space.shape[axis]),)
        code.emit("copy", target.part(place), code.ref(value))
    return True


def roll(code: Emitter, step: Instruction) -> bool:
    if not _moves_natively(step):
        return False
    (value,), (result,), axis = step.operands, step.results, step.options["axis"]
    source, length = code.ref(value), value.space.shape[axis]

    def copy(target: Ref, to: int, start: int, count: int) -> None:
        code.emit("copy", moved(target, axis, to, count), moved(source, axis, start, count))

    if (shift := short_shift(step)) is None:
        target, shift = code.result(step), step.options["shift"] % (length or 1)
        copy(target, 0, length - shift, shift)
        copy(target, shift, 0, length - shift)
        return True
    if value not in code.rooms:
        code.emit("copy", code.make_room(value), source)
    source, unfilled = code.rooms[value]
    if axis in unfilled:
        unfilled.remove(axis)
        before, after = code.halos[value][axis]
        copy(source, -before, length - before, before)
        copy(source, length, 0, after)
    code.refs[result] = moved(source, axis, -shift, length)
    return True


def cast(code: Emitter, step: Instruction) -> bool:
    if step.results[0].space.dtype == INT64:
        return integers.cast(code, step)
    native = _moves_natively(step)
    if native:
        code.emit("copy", code.result(step), code.ref(step.operands[0]))
    return native
