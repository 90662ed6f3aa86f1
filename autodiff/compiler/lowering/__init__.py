"""From a Program to statements on memory. What has no native form becomes a call to NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autodiff.compiler.expansions.terms import assumption
from autodiff.compiler.lowering import arithmetic, integers, movement, sums
from autodiff.compiler.lowering.emitter import Emitter
from autodiff.compiler.operations import Call, Ref, Statement
from autodiff.compiler.program import Instruction, Program, guard
from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.primitives import checks, elementwise, indexing, norms, products, shapes
from autodiff.primitives.convolution import convolution

_SAME_CONTENTS = (shapes.copy, elementwise.detach, shapes.weaken)
_VIEWS = (indexing.take, shapes.reshape, shapes.transpose, shapes.broadcast, *_SAME_CONTENTS)
_RULES: dict[Primitive, Callable[[Emitter, Instruction], bool]] = {
    **dict.fromkeys(_VIEWS, movement.view),
    **dict.fromkeys((indexing.put, indexing.add_at), movement.write),
    **dict.fromkeys((shapes.concatenate, shapes.stack), movement.join),
    shapes.cast: movement.cast,
    shapes.roll: movement.roll,
    **dict.fromkeys(sums.REDUCTIONS, sums.reduce),
    **dict.fromkeys((norms.euclidean_norm, norms.p_norm), sums.euclidean_norm),
    norms.norm_scale: sums.norm_scale,
    **dict.fromkeys((products.matmul, products.einsum), sums.product),
    elementwise.add: sums.add,
    convolution: sums.convolve,
    checks.verified: arithmetic.verified,
    **dict.fromkeys((guard, assumption), arithmetic.guard),
}
_BY_NAME = {"any": sums.any_or_all, "all": sums.any_or_all, "searchsorted": integers.searchsorted}


def _rule(primitive: Primitive) -> Callable[[Emitter, Instruction], bool]:
    if primitive.name in _BY_NAME and REGISTRY.get(primitive.name) is primitive:
        return _BY_NAME[primitive.name]
    return _RULES.get(primitive, arithmetic.elementwise)


@dataclass
class Lowered:
    """A Program as statements and calls. Each input and output is the whole of a buffer of its own."""

    inputs: list[Ref]
    steps: list[Statement | Call]
    outputs: list[Ref]
    has_assumed: bool = False  # something that it need not have


def lower(
    program: Program, fortran: Sequence[bool] = (), for_kernels: bool = False, may_assume: bool = False
) -> Lowered:
    """Lower a Program. `fortran` tells which inputs are stored in Fortran order.

    Generated kernels can take larger products from BLAS than the interpreter can. With `may_assume`, they
    also take casts to integers, which they assume to be small, and checks, which they assume to hold.
    """
    code = Emitter(program, for_kernels, may_assume)
    inputs = []
    for position, value in enumerate(program.inputs):
        shape, dtype = value.space.shape, value.space.dtype
        if position < len(fortran) and fortran[position]:
            inputs.append(Ref.new(shape[::-1], dtype).select(range(len(shape))[::-1]))
        else:
            inputs.append(Ref.new(shape, dtype))
    code.refs.update(zip(program.inputs, inputs))
    code.fixed.update(ref.buffer for ref in inputs)
    sums.defer_products(code, program)
    for code.now, step in enumerate(program.instructions):
        if step.results and step.results[0] in code.deferred:
            continue
        if not _rule(step.primitive)(code, step):
            code.call(step)
    outputs = []
    for value in program.outputs:
        ref = code.ref(value)
        outputs.append(ref if code.is_own(ref) and ref.is_dense else code.copied(ref))
        code.fixed.add(outputs[-1].buffer)
    return Lowered(inputs, code.steps, outputs, code.has_assumed)
