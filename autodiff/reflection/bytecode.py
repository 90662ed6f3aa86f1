"""Which names a piece of code uses, and how, read from its bytecode."""

import dis
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

Operation = tuple[str, Any]

_SYNONYMS = {
    **dict.fromkeys(["LOAD_METHOD", "LOAD_SUPER_ATTR"], "LOAD_ATTR"),
    **dict.fromkeys(["LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"], "LOAD_GLOBAL"),
    **dict.fromkeys(["LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"], "LOAD_DEREF"),
    **dict.fromkeys(["LOAD_FAST_CHECK", "LOAD_FAST_BORROW"], "LOAD_FAST"),
    **dict.fromkeys(["LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"], "LOAD_CONST"),
    "NOT_TAKEN": "NOP",
}
_NOISE = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP", "KW_NAMES"}
_VARIABLES = {"LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL"}
_LOADS = {*_VARIABLES, "LOAD_ATTR", "IMPORT_FROM"}
_STORES = ("STORE_DEREF", "STORE_GLOBAL", "STORE_ATTR")


def instructions(code: CodeType) -> list[dis.Instruction]:
    """The instructions, spelled alike on every version of Python."""
    given, found = list(dis.get_instructions(code)), list[dis.Instruction]()
    for k, step in enumerate(given):
        op = step.opname
        if op.count("FAST") == 2:  # two instructions in one, such as STORE_FAST_LOAD_FAST
            first, second = step.argval
            found.append(step._replace(opname=op.split("_")[0] + "_FAST", argval=first))
            if "_LOAD" in op:
                found.append(step._replace(opname="LOAD_FAST", argval=second, positions=_place_of(given, k)))
            else:
                found.append(step._replace(opname="STORE_FAST", argval=second))
        elif op == "RETURN_CONST":
            found += step._replace(opname="LOAD_CONST"), step._replace(opname="RETURN_VALUE", argval=None)
        elif op == "BINARY_OP" and step.argrepr == "[]":
            found.append(step._replace(opname="BINARY_SUBSCR"))
        else:
            found.append(step._replace(opname=_SYNONYMS.get(op, op)))
    return found


def line_of(step: dis.Instruction) -> int | None:
    return step.positions.lineno if step.positions else None


def _place_of(steps: list[dis.Instruction], pair: int) -> Any:
    """For the second load of a pair, whose own span Python drops: an end of the expression that takes it."""
    later: Iterator[Any] = (steps[k].positions for k in range(pair + 1, len(steps)))
    spans = (span for span in later if None not in span)
    first: Any = next(spans, None)
    if first and (not steps[pair + 1].opname.startswith("LOAD") or "ATTR" in steps[pair + 1].opname):
        return first._replace(lineno=first.end_lineno, col_offset=first.end_col_offset)
    for span in spans:
        if span[::2] < first[::2]:
            return span._replace(end_lineno=span.lineno, end_col_offset=span.col_offset)
    return steps[pair].positions


def _steps(code: CodeType) -> list[Operation]:
    """The `instructions` that bear on names, as their names and arguments."""
    steps: list[Operation] = []
    for instruction in instructions(code):
        op, argument = instruction.opname, instruction.argval
        if op == "BINARY_OP":
            steps.append(("INCREMENT" if instruction.argrepr in ("+=", "-=") else op, None))
        elif op == "CALL_KW":  # it takes the place of its tuple of keywords
            steps[-1] = ("CALL", argument)
        elif op not in _NOISE:
            steps.append((op, argument))
    return [*steps, ("END", None)]


class UsedNames(NamedTuple):
    """The closure variables and the globals that code uses, and `names`: those globals and any attributes."""

    variables: frozenset[str]
    globals: tuple[str, ...]
    names: frozenset[str]


@lru_cache(maxsize=1024)
def names_used(code: CodeType, with_outputs: bool) -> UsedNames:
    """What code reads, in it or in the code that is nested in it.

    An output is a name that it only assigns or adds to, as in ``total += x``, ``sums[k] += x`` or
    ``log.append(x)``. Its value cannot change a result.
    """
    steps = _steps(code)
    uses = [step for step in steps if step[0] in _LOADS or (with_outputs and step[0] in _STORES)]
    counts = Counter(name for _, name in uses)
    if not with_outputs:
        counts.subtract(_added_to(steps, i) for i in range(1, len(steps) - 1))
    found: dict[str, set[str]] = defaultdict(set)
    for op, name in uses:
        if counts[name] > 0:
            found[op.partition("_")[2]].add(name)
    for each in code.co_consts:
        if isinstance(each, CodeType):
            nested = names_used(each, with_outputs)
            for scope, names in zip(("DEREF", "GLOBAL", "ATTR"), nested, strict=True):
                found[scope].update(names)
    names = frozenset(found["GLOBAL"] | found["ATTR"] | found["FROM"])
    return UsedNames(frozenset(found["DEREF"]), tuple(sorted(found["GLOBAL"])), names)


@lru_cache(maxsize=256)
def names_in(code: CodeType, operations: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each instruction of these kinds with its name, in code or in the code that is nested in it."""
    found = [(step.opname, step.argval) for step in dis.get_instructions(code) if step.opname in operations]
    nested = [constant for constant in code.co_consts if type(constant) is CodeType]
    return [*found, *[pair for each in nested for pair in names_in(each, operations)]]


def names_stored(code: CodeType) -> set[str]:
    """The variables and attributes that code assigns to or adds to."""
    used, read = names_used(code, True), names_used(code, False)
    assigned = {name for _, name in names_in(code, _STORES)}
    return assigned | (used.variables - read.variables) | (used.names - read.names)


def _added_to(steps: list[Operation], i: int) -> str | None:
    """The name that the instruction at `i` adds to, if it does."""
    (before, owner), (op, name), (after, target) = steps[i - 1 : i + 2]
    if op == "INCREMENT":
        return target if after in _STORES else steps[i + 2][1] if steps[i + 2][0] == "STORE_ATTR" else None
    if op == "LOAD_ATTR" and name in ("append", "extend"):
        return owner if before in (*_VARIABLES, "LOAD_ATTR") else None
    if (op, name) == ("LOAD_ATTR", "at"):  # np.add.at
        return _last_name(steps, i + 1)
    if op == after == "COPY" and before != "COPY":  # an update of an item: go back over its index
        while steps[i - 1][0].startswith(("LOAD_", "BUILD_")):
            i -= 1
        return _last_name(steps, i) if steps[i - 1][0].startswith(("STORE_", "POP_", "RESUME")) else None
    return None


def _last_name(steps: list[Operation], i: int) -> str | None:
    """The `c` of an expression ``a.b.c`` that starts at `i`."""
    if steps[i][0] not in _VARIABLES:
        return None
    while steps[i + 1][0] == "LOAD_ATTR":
        i += 1
    return steps[i][1]
