"""Moving reads that are the same in every turn out of a loop over elements.

LLVM would do so itself. But the backward loop would still add to the cotangent of such an element in every
turn, through memory, and so could not be vectorised. Once the read is outside, that is a sum in a register.
"""

from dataclasses import replace

from autodiff.compiler.loops.analysis import results_of, sources_of
from autodiff.compiler.loops.statements import Block, Check, If, Let, Load, Loop, Var, written_in


def hoisted(block: Block) -> Block:
    result: Block = []
    for s in block:
        if type(s) is If:
            result.append(If(s.test, hoisted(s.then), hoisted(s.otherwise)))
        elif type(s) is Loop:
            result += _split(replace(s, body=hoisted(s.body)))
        else:
            result.append(s)
    return result


def _split(loop: Loop) -> Block:
    if not loop.over_elements or loop.stop:
        return [loop]
    changing, before, body, is_guarded = {loop.counter, *written_in(loop.body)}, [], [], False
    for s in loop.body:
        is_guarded |= type(s) is Check  # what follows may be safe only once that has held
        if type(s) in (Let, Load) and not is_guarded and changing.isdisjoint(sources_of(s)):
            before.append(s)
        else:
            body.append(s)
            changing.update(results_of(s))
    if not any(type(s) is Load and s.index is not None and s.var.kind is float for s in before):
        return [loop]
    has_turns = Let(Var(bool), "less", (0, loop.count))  # without a turn, there may be no such element
    return [has_turns, If(has_turns.var, [*before, replace(loop, body=body)], [])]
