"""Which names a piece of code uses, and how, read from its bytecode."""

import dis
from collections import Counter, defaultdict, deque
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
}
_OPERATORS = {"+=": "INCREMENT", "-=": "INCREMENT", "[]": "BINARY_SUBSCR"}
_NOISE = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP", "KW_NAMES"}
_VARIABLES = {"LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL"}
_STORES = {"STORE_DEREF", "STORE_GLOBAL", "STORE_ATTR"}
_ADD_CONSTANT = ["LOAD_CONST", "INCREMENT"]
_COUNT_ITEM = ["LOAD_CONST", "COPY", "COPY", "BINARY_SUBSCR", *_ADD_CONSTANT, "SWAP", "SWAP", "STORE_SUBSCR"]
_COLLECTORS = {"append", "extend", "add", "update"}
_WRITABLE = {"count": (int, float), "collect": (list, set, dict, deque)}


class Use(NamedTuple):
    """What follows one mention of a name. The default says nothing: anything may be done with the value."""

    attributes: tuple[str, ...] = ()  # ("random", "normal") for the np of np.random.normal
    arguments: frozenset[str] | None = None  # the names in a call of those, unless it may be given nothing
    effect: str | None = None  # "count" for n += 1, and "collect" for log.append(...)
    keys: tuple[Any, ...] = ()  # ("k",) when the effect is on d["k"]


ANY = frozenset({Use()})


class Names:
    """The uses of each name in a code object and the code nested in it."""

    def __init__(self, code: CodeType) -> None:
        self.globals: dict[str, set[Use]] = defaultdict(set)
        self.variables: dict[str, set[Use]] = defaultdict(set)
        self.attributes: dict[str, set[Use]] = defaultdict(set)
        self.imports: list[tuple[str, int, tuple[str, ...]]] = []
        self._imported: list[tuple[str, str]] = []
        self._scan(code)
        for attribute, variable in self._imported:
            self.attributes[attribute] |= self.variables.get(variable, ANY)

    def _scan(self, code: CodeType) -> None:
        steps = _steps(code)
        tables = {"GLOBAL": self.globals, "DEREF": self.variables, "ATTR": self.attributes}
        counted = set()
        for i, (op, name) in enumerate(steps):
            action, _, scope = op.partition("_")
            if op == "LOAD_GLOBAL" and name in ("getattr", "hasattr") and _names_attribute(steps, i + 1):
                self.attributes[steps[i + 2][1]] |= ANY
            elif action == "LOAD" and (scope in tables or scope == "FAST"):
                store = [("SWAP", 2), ("STORE_ATTR", name)] if scope == "ATTR" else [(f"STORE_{scope}", name)]
                is_count = _follow(steps, i + 1, _ADD_CONSTANT) and steps[i + 3 : i + 3 + len(store)] == store
                if is_count:
                    counted.add(i + 2 + len(store))
                use = Use(effect="count") if is_count else _use(steps, i + 1)
                tables.get(scope, self.variables)[name].add(use)
            elif action in ("STORE", "DELETE") and scope in tables and i not in counted:
                tables[scope][name] |= ANY
            elif op == "IMPORT_NAME":
                self.imports.append((name, steps[i - 2][1], steps[i - 1][1] or ()))
            elif op == "IMPORT_FROM":
                self._imported.append((name, steps[i + 1][1]))
            elif op == "MATCH_CLASS":  # a pattern reads attributes without loading their names
                self.attributes["__dict__"] |= ANY
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._scan(constant)


names_in = lru_cache(maxsize=1024)(Names)


def is_write_only(value: Any, uses: frozenset[Use]) -> bool:
    """Whether these uses only count or collect in `value`, which cannot change the function's answer."""
    for use in uses:
        target = value
        for key in use.keys:
            if type(target) is list and type(key) is int and -len(target) <= key < len(target):
                target = target[key]
            elif isinstance(target, dict) and _is_standard(target):
                target = target.get(key, _WRITABLE[use.effect or "count"][0]())
            else:
                return False
        if use.effect is None or not (isinstance(target, _WRITABLE[use.effect]) and _is_standard(target)):
            return False
    return True


def _is_standard(value: Any) -> bool:
    return type(value).__module__ in ("builtins", "collections")


def _steps(code: CodeType) -> list[Operation]:
    """The instructions, spelled alike on every version of Python."""
    steps: list[Operation] = []
    for instruction in dis.get_instructions(code):
        op, argument = instruction.opname, instruction.argval
        if op.count("FAST") == 2:  # two instructions in one, such as STORE_FAST_LOAD_FAST
            steps += zip([op.split("_")[0] + "_FAST", "LOAD_FAST" if "_LOAD" in op else op[-10:]], argument)
        elif op == "BINARY_OP":
            steps.append((_OPERATORS.get(instruction.argrepr, op), None))
        elif op == "CALL_KW":  # it takes the place of its tuple of keywords
            steps[-1] = ("CALL", argument)
        elif op not in _NOISE:
            steps.append((_SYNONYMS.get(op, op), argument))
    return [*steps, ("END", None)]


def _follow(steps: list[Operation], i: int, ops: list[str]) -> bool:
    return [op for op, _ in steps[i : i + len(ops)]] == ops


def _names_attribute(steps: list[Operation], i: int) -> bool:
    """Whether the arguments that start at `i` are ``(x, "name")`` or ``(x, "name", constant)``."""
    return steps[i][0] in _VARIABLES and any(
        _follow(steps, i + 1, ["LOAD_CONST"] * n + ["CALL"]) and steps[i + 1 + n][1] == n + 1 for n in (1, 2)
    )


def _use(steps: list[Operation], start: int) -> Use:
    """What the instructions from `start` do with the value that has just been loaded."""
    i, keys = start, []
    while _follow(steps, i, ["LOAD_CONST", "BINARY_SUBSCR"]):
        keys.append(steps[i][1])
        i += 2
    if _follow(steps, i, _COUNT_ITEM):
        return Use(effect="count", keys=(*keys, steps[i][1]))
    if steps[i][0] == "LOAD_ATTR" and steps[i][1] in _COLLECTORS:
        return Use(() if keys else (steps[i][1],), effect="collect", keys=tuple(keys))
    i = start
    while steps[i][0] == "LOAD_ATTR":
        i += 1
    return Use(tuple(name for _, name in steps[start:i]), _arguments(steps, i))


def _arguments(steps: list[Operation], start: int) -> frozenset[str] | None:
    """The names in the arguments that begin at `start`. None if there is no call, or it is given nothing."""
    names: set[str] = set()
    depth = 0
    for op, argument in steps[start : start + 40]:
        if op == "CALL" and depth <= argument:  # with fewer, the value is itself an argument
            return frozenset(names) if 0 < depth == argument else None
        if op in _VARIABLES or (op == "LOAD_CONST" and argument is not None):
            depth += 1
        elif op in ("BINARY_OP", "BINARY_SUBSCR", "CALL", "BUILD_LIST", "BUILD_TUPLE"):
            depth -= {"CALL": argument, "BINARY_OP": 1, "BINARY_SUBSCR": 1}.get(op, (argument or 0) - 1)
        elif op == "LIST_EXTEND":
            depth -= 1
        elif op != "LOAD_ATTR":
            return None
        if isinstance(argument, str):
            names.add(argument)
    return None


@lru_cache(maxsize=1024)
def names_used(code: CodeType, with_outputs: bool) -> frozenset[str]:
    """The variables, globals and attributes that code reads, in it or in the code that is nested in it.

    An output is a name that it only assigns or adds to, as in ``total += x``, ``sums[k] += x`` or
    ``log.append(x)``. Its value cannot change a result.
    """
    steps = _steps(code)
    reads = Counter(name for op, name in steps if op.startswith("LOAD_") and op != "LOAD_CONST" and name)
    if with_outputs:
        reads.update(name for op, name in steps if op in _STORES)
    else:
        reads.subtract(_added_to(steps, i) for i in range(1, len(steps) - 1))
    names = {name for name, count in reads.items() if count > 0 and type(name) is str}
    if not names.isdisjoint(["getattr", "hasattr"]):
        names |= {constant for constant in code.co_consts if type(constant) is str}
    nested = [names_used(each, with_outputs) for each in code.co_consts if isinstance(each, CodeType)]
    return frozenset(names.union(*nested))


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
