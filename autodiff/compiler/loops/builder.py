"""Writing statements. What is constant, already computed or certain from its bounds is not written."""

import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from autodiff.compiler.loops.operations import COMPARISONS
from autodiff.compiler.loops.statements import (
    LARGEST,
    SMALLEST,
    Block,
    Check,
    If,
    Let,
    Load,
    Loop,
    Memory,
    Operand,
    Statement,
    Store,
    Var,
    kind_of,
)
from autodiff.core.primitive import REGISTRY
from autodiff.primitives.formulas import Call, Formula, Symbol

_FOLDED: dict[str, Any] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
}
_COMPARED = {"less": operator.lt, "less_equal": operator.le, "equal": operator.eq, "not_equal": operator.ne}
_LOGICAL = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
EXACT = {"plus": operator.add, "minus": operator.sub, "times": operator.mul}


def bounds(x: Operand) -> tuple[int, int]:
    return (x.low, x.high) if type(x) is Var else (x, x)


def is_same(a: Operand, b: Operand) -> bool:
    """Whether two operands are certainly one number."""
    return a is b or (type(a) is type(b) is not Var and repr(a) == repr(b))


def _terms(x: Operand) -> dict[Any, int]:
    return {None: x} if type(x) is not Var else x.terms or {x: 1}


def _combined(a: dict[Any, int], b: dict[Any, int], factor: int) -> dict[Any, int]:
    sums = {key: a.get(key, 0) + factor * b.get(key, 0) for key in a | b}
    return {key: value for key, value in sums.items() if value}


def _bounds_of_terms(terms: dict[Any, int]) -> tuple[int, int]:
    ends = [sorted((n * x.low, n * x.high)) if x else (n, n) for x, n in terms.items()]
    return sum(low for low, _ in ends), sum(high for _, high in ends)


@cache
def _formula(operation: str, position: int) -> Formula:
    primitive: Any = REGISTRY[operation]
    return primitive.formula(position)


def key_of(operation: str, operands: Sequence[Operand]) -> tuple:
    """Equal for two computations of one thing."""
    return operation, *[x if type(x) is Var else repr(x) for x in operands]


class Builder:
    """Appends to `block`.

    Attributes
    ----------
    reason : goes with each check that is written
    like_numba : whether `math` gives NaN and any division by zero raises, as under numba
    wraps : whether ints wrap round. numba's mostly do, so the result must be compared with its own.
    only_checks : whether comparisons only end a loop or guard an error, so that their ties are harmless
    """

    def __init__(self) -> None:
        self.block: Block = []
        self.scopes: list[dict[tuple, Operand]] = [{}]
        self.reason = ""
        self.only_checks = self.like_numba = self.wraps = False

    def emit(self, statement: Statement) -> Any:
        self.block.append(statement)
        return statement

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        self.scopes.append({})
        try:
            yield
        finally:
            self.block = outer
            self.scopes.pop()

    @contextmanager
    def apart(self) -> Iterator[Block]:
        """Write into a new block, which is part of nothing yet."""
        block: Block = []
        with self.inside(block):
            yield block

    def let(self, operation: str, kind: type, *operands: Operand) -> Any:
        key = key_of(operation, operands)
        for scope in self.scopes:
            if key in scope:
                return scope[key]
        var = self.scopes[-1][key] = Var(kind)
        self.emit(Let(var, operation, operands))
        return var

    # Memory and control
    def load(self, memory: Any, index: Operand = None) -> Var:
        return self.emit(Load(Var(memory.kind), memory, index)).var

    def store(self, memory: Any, index: Operand, value: Operand) -> None:
        self.emit(Store(memory, index, self.convert(value, memory.kind)))

    def variable(self, value: Operand) -> Memory:
        self.store(cell := Memory(kind_of(value)), None, value)
        return cell

    def check(self, test: Operand, outgrown: Any = None) -> None:
        if test is not True and not any(("check", test) in scope for scope in self.scopes):
            self.scopes[-1]["check", test] = test
            self.emit(Check(test, self.reason, outgrown))

    @contextmanager
    def when(self, test: Operand) -> Iterator[None]:
        with self.inside(self.block if test is True else self.emit(If(test, [], [])).then):
            yield

    @contextmanager
    def repeat(self, count: Operand) -> Iterator[Var]:
        """A loop over elements."""
        loop = self.emit(Loop(counter_below(count), count, [], over_elements=True))
        with self.inside(loop.body):
            yield loop.counter

    # Any kind of number
    def convert(self, x: Operand, kind: type) -> Operand:
        """`x` as another kind of number. A float that becomes an int is checked to fit."""
        given = kind_of(x)
        if given is kind:
            return x
        if kind is bool:
            return self.compare("not_equal", x, 0)
        if type(x) is not Var and (kind is float or abs(x) < LARGEST):
            return kind(x)
        if given is float:
            self.check(self.compare("less", self.apply("absolute", x), 2.0**63))
        var = self.let(f"{given.__name__}_to_{kind.__name__}", kind, x)
        if given is bool:
            var.low, var.high = 0, 1
        return var

    def select(self, test: Operand, a: Operand, b: Operand) -> Operand:
        if type(test) is not Var or is_same(a, b):
            return a if test else b
        kind = widest(a, b)
        a, b = self.convert(a, kind), self.convert(b, kind)
        if a is True and b is False:
            return test
        var = self.let("select", kind, test, a, b)
        if kind is int:
            var.low, var.high = min(bounds(a)[0], bounds(b)[0]), max(bounds(a)[1], bounds(b)[1])
        return var

    def compare(self, operation: str, a: Operand, b: Operand) -> Operand:
        if operation.startswith("greater"):
            operation, a, b = operation.replace("greater", "less"), b, a
        if type(a) is not Var and type(b) is not Var:
            return _COMPARED[operation](a, b)
        kind = widest(a, b, 0)
        a, b = self.convert(a, kind), self.convert(b, kind)
        if kind is float and self.only_checks:
            a, b = (self.let("detach", float, x) if type(x) is Var else x for x in (a, b))
        if kind is int:
            low, high = self._bounds("minus", a, b)[:2]
            ends = {_COMPARED[operation](n, 0) for n in (low, high, min(max(0, low), high))}
            if len(ends) == 1:
                return ends.pop()
        return self.let(operation, bool, a, b)

    def logical(self, operation: str, a: Operand, b: Operand) -> Operand:
        """``and``, ``or`` or ``xor``, of bools or of the bits of ints."""
        if type(a) is not Var:
            a, b = b, a
        if type(a) is not Var:
            return _LOGICAL[operation](a, b)
        kind = widest(a, b)
        if kind is bool and type(b) is bool and (operation != "xor" or not b):
            return a if b == (operation == "and") else b
        var = self.let(operation, kind, self.convert(a, kind), self.convert(b, kind))
        if operation == "and" and type(b) is int and b >= 0:
            var.low, var.high = 0, b
        return var

    def negate(self, test: Operand) -> Operand:
        return self.logical("xor", test, True)

    # Ints
    def _bounds(self, operation: str, a: Operand, b: Operand) -> tuple[int, int, Any]:
        """Of the exact result, with its terms if it is linear."""
        corners = [EXACT[operation](x, y) for x in bounds(a) for y in bounds(b)]
        if operation != "times":
            terms = _combined(_terms(a), _terms(b), 1 if operation == "plus" else -1)
        elif type(a) is Var and type(b) is Var:
            return min(corners), max(corners), None
        else:
            terms = _combined({}, _terms(a), b) if type(a) is Var else _combined({}, _terms(b), a)
        low, high = _bounds_of_terms(terms)
        return max(low, min(corners)), min(high, max(corners)), terms

    def integer(self, operation: str, a: Operand, b: Operand, checked: bool = False) -> Operand:
        """``plus``, ``minus`` or ``times``. Only arithmetic on addresses may leave overflow unchecked."""
        low, high, terms = self._bounds(operation, a, b)
        if terms is not None and not terms.keys() - {None}:
            return low
        for x in (a, b, *(terms or ())):
            if type(x) is Var and _terms(x) == terms:
                return x
        if checked and (low < SMALLEST or high > LARGEST):
            if self.wraps:
                return self.let(operation, int, a, b)
            self.check(self.negate(self.let(f"{operation}_overflows", bool, a, b)))
        var = self.let(operation, int, a, b)
        var.low, var.high, var.terms = max(low, var.low), min(high, var.high), terms
        return var

    def plus(self, a: Operand, b: Operand) -> Operand:
        return self.integer("plus", a, b)

    def minus(self, a: Operand, b: Operand) -> Operand:
        return self.integer("minus", a, b)

    def times(self, a: Operand, b: Operand) -> Operand:
        return self.integer("times", a, b)

    def assume(self, x: Operand, low: int, high: int) -> Operand:
        """`x`, of which the rest of this block may take it that it lies within these bounds."""
        low, high = max(low, bounds(x)[0]), min(high, bounds(x)[1])
        if type(x) is not Var or (low, high) == bounds(x) or low > high:
            return x
        var = self.emit(Let(Var(int, low, high), "same", (x,))).var
        var.terms = _terms(x)
        return var

    def least(self, a: Operand, b: Operand) -> Operand:
        chosen = self.select(self.compare("less_equal", a, b), a, b)
        return self.assume(chosen, SMALLEST, min(bounds(a)[1], bounds(b)[1]))

    def greatest(self, a: Operand, b: Operand) -> Operand:
        chosen = self.select(self.compare("less_equal", b, a), a, b)
        return self.assume(chosen, max(bounds(a)[0], bounds(b)[0]), LARGEST)

    def divide_with_rest(self, a: Operand, b: Operand) -> tuple[Operand, Operand]:
        """Python's ``divmod``."""
        if type(a) is not Var and type(b) is not Var:
            return divmod(a, b)
        if is_same(b, 1):
            return a, 0
        self.check(self.compare("not_equal", b, 0))
        is_safe = self.logical("or", self.compare("not_equal", b, -1), self.compare("not_equal", a, SMALLEST))
        self.check(is_safe)
        quotient, rest = self.let("quotient", int, a, b), self.let("rest", int, a, b)
        if bounds(a)[0] < 0 or bounds(b)[0] < 0:
            differ = self.logical("xor", self.compare("less", rest, 0), self.compare("less", b, 0))
            is_off = self.logical("and", differ, self.compare("not_equal", rest, 0))
            quotient = self.minus(quotient, self.convert(is_off, int))
            rest = self.select(is_off, self.plus(rest, b), rest)
        if bounds(b)[0] >= 0:
            ends = [x // max(y, 1) for x in bounds(a) for y in bounds(b)]
            return self.assume(quotient, min(ends), max(ends)), self.assume(rest, 0, bounds(b)[1] - 1)
        return quotient, rest

    def count_steps(self, start: Operand, stop: Operand, step: Operand) -> Operand:
        """``len(range(start, stop, step))``."""
        is_up = self.compare("less", 0, step)
        gap = self.integer("minus", self.select(is_up, stop, start), self.select(is_up, start, stop), True)
        size = self.select(is_up, step, self.minus(0, step))
        return self.divide_with_rest(self.plus(self.greatest(gap, 0), self.minus(size, 1)), size)[0]

    def position(self, index: Operand, length: Operand) -> Operand:
        """An index as Python reads it: from the end if it is negative, and checked."""
        index = self.select(self.compare("less", index, 0), self.plus(index, length), index)
        if bounds(index)[0] < 0:
            self.check(self.let("is_index", bool, index, length))
        else:
            self.check(self.compare("less", index, length))
        return self.assume(index, 0, bounds(length)[1] - 1)

    # Floats
    def apply(self, name: str, *operands: Operand, dtype: Any = None) -> Operand:
        """An elementwise primitive that `is_native`, computed on floats or, if it is logical, on bools."""
        x = operands[0]
        if name in COMPARISONS or name.startswith("greater"):
            return self.compare(name, *operands)
        if name == "where":
            test = self.convert(x, bool)
            if type(test) is Var and widest(*operands[1:]) is float:
                return self.let("where", float, test, *[self.convert(y, float) for y in operands[1:]])
            return self.select(test, *operands[1:])
        if name.startswith(("logical_", "bitwise_")) or name == "invert":
            truths = [self.convert(each, bool) for each in operands]
            return self.logical(name[8:], *truths) if len(truths) == 2 else self.negate(*truths)
        x, *others = [self.convert(each, float) for each in operands]
        match name:
            case "positive" | "conjugate" | "real" | "copy" | "weaken":
                return x
            case "cast":
                return self.convert(x, bool) if dtype.kind == "b" else x
            case "stop_gradient":
                return self.let("detach", float, x)
            case "isnan":
                return self.compare("not_equal", x, x)
            case "isinf" | "isfinite":
                return self.compare(
                    "equal" if name == "isinf" else "less", self.apply("absolute", x), math.inf
                )
            case "signbit":
                return self.compare("less", self.apply("copysign", 1.0, x), 0.0)
            case "power" if type(others[0]) is float and others[0] in (0.0, 1.0, 2.0):
                return self.apply("square", x) if others[0] == 2 else x if others[0] else 1.0
            case "multiply" | "scale" | "chain" if is_same(x, 1.0) or is_same(others[0], 1.0):
                return others[0] if is_same(x, 1.0) else x
            case "scale" | "chain" if any(type(y) is float and 0 < abs(y) < math.inf for y in (x, *others)):
                name = "multiply"
        if name in _FOLDED and Var not in map(type, (x, *others)):
            return _FOLDED[name](x, *others)
        return self.let(name, float, x, *others)

    def slope(self, statement: Let, position: int) -> Operand:
        """The partial derivative of an operation on floats by one of its operands."""
        operation, operands = statement.operation, statement.operands
        if operation in ("select", "where"):
            return operands[0] if position == 1 else self.negate(operands[0])
        if operation in ("accumulate", "gather", "single", "same", "rival"):
            return 1.0
        if operation in ("detach", "graft"):
            return float(position)
        if operation in REGISTRY and not REGISTRY[operation].differentiable:
            return 0.0
        if operation == "ruled":
            return (1.0, operands[2], 0.0)[position]
        if operation == "scale":
            return operands[1 - position]
        return self.formula(_formula(operation, position), (statement.var, *operands))

    def formula(self, formula: Formula, symbols: Sequence[Operand]) -> Operand:
        if isinstance(formula, Symbol):
            return symbols[formula.position]
        if not isinstance(formula, Call):
            return float(formula)  # type: ignore[arg-type]
        operands = [self.formula(operand, symbols) for operand in formula.operands]
        return self.apply(formula.primitive.name, *operands, dtype=dict(formula.options).get("dtype"))

    def scaled(self, vector: Operand, slope: Operand) -> Operand:
        """A tangent or cotangent times a slope, which may be a truth."""
        return (
            self.select(slope, vector, 0.0) if kind_of(slope) is bool else self.apply("scale", vector, slope)
        )


def widest(*operands: Operand) -> type:
    kinds = set(map(kind_of, operands))
    return float if float in kinds else int if int in kinds else bool


def counter_below(count: Operand) -> Var:
    return Var(int, 0, max(bounds(count)[1] - 1, 0))
