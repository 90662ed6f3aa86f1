"""Recording a Program: a progenitor that follows every primitive, and computes the values as it goes."""

import operator
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.floating_errors import floating_errors_raise
from autodiff.compiler.program import Instruction, Program, Value, guard
from autodiff.core.errors import user_line
from autodiff.core.node import Node, ScalarNode
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import Progenitor
from autodiff.core.snapshots import Snapshots, same_bits
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.numpy.conversion import reveal
from autodiff.numpy.operators import COMPARISONS
from autodiff.primitives.shapes import weaken


def _asked_by_us() -> bool:
    """Whether the code that reads an attribute is this library's, which must see a Node as it is."""
    return sys._getframe(2).f_globals.get("__name__", "").startswith("autodiff.")


class Traced(Node):
    """A Node of a `Trace`."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and type(self.progenitor) is Trace and hasattr(type(self.value), name):
            if type(self.value) is float:
                return getattr(float(self), name)
            self.progenitor.misled = f"it uses .{name}, which a traced value does not have"
        raise AttributeError(f"A traced value has no attribute {name!r}.")

    def __repr__(self) -> str:
        return repr(reveal(self, "repr()", lossless=True))

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(reveal(self, "hash()"))

    def handle(self) -> Node:
        kind = type(self) if self.progenitor.transparent else Node
        return kind(self.value, self.progenitor, self.tag, self.space)


class TracedScalar(Traced, ScalarNode):
    """A traced number. Unlike an array, it is not `Iterable` or `Sized`."""

    __slots__ = ()


class TracedFloat(TracedScalar):
    """A traced Python float. Among Python numbers it keeps Python's arithmetic, and stays weak."""

    __slots__ = ()

    real = property(lambda self: self)
    imag = 0.0

    def conjugate(self) -> "TracedFloat":
        return self

    def __divmod__(self: Any, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> Any:
        return other // self, other % self

    def __round__(self: Any, digits: int | None = None) -> Any:
        # Python rounds the exact decimal value, where NumPy scales first.
        return int(np.rint(self)) if digits is None else round(float(self), digits)


class Trace(Progenitor):
    """The recording of a Program. The tag of a Node is its `Value`. It must be the outermost progenitor.

    Attributes
    ----------
    variables : for each Variable that was read before it was assigned, the Node that stands for it
    versions : the version that each of those had then, or -1 if it changed just as it was read
    assignments : the latest value assigned to each Variable. The Variable itself is left as it was.
    guards : how often Python read a traced value, by what and where
    obstacle : why the Program cannot be trusted with other inputs, if that is so
    misled : why even the recorded call may differ from an eager one, if that is so
    hides : why its instructions do not have the derivative of the function, if that is so
    """

    differentiates = False
    transparent = True

    def __init__(self) -> None:
        super().__init__()
        self.program = Program([], [], [])
        self.variables: dict[Variable, Node] = {}
        self.versions: dict[Variable, int] = {}
        self.assignments: dict[Variable, Array] = {}
        self.guards: Counter[str] = Counter()
        self.obstacle: str | None = None
        self.misled: str | None = None
        self.hides: str | None = None
        self._constants: dict[Any, Value] = {}
        self._snapshots = Snapshots()

    def input(self, example: Array) -> Node:
        self.program.inputs.append(Value.like(example))
        return self._node(example, self.program.inputs[-1])

    def output(self, value: Array) -> Array:
        """Make a settled value an output, and return its contents."""
        (contents,), (tag,) = self.unwrap([value])
        self.program.outputs.append(tag or self._constant(contents))
        return contents

    def _node(self, contents: Array, value: Value) -> Node:
        kind = Traced if value.kind is np.ndarray else TracedFloat if value.kind is float else TracedScalar
        return kind(contents, self, value, value.space)

    def _constant(self, contents: Array) -> Value:
        if isinstance(contents, Node):
            self.obstacle = "it uses a value that is followed from outside, and is not one of its arguments"
            return Value(contents.space, np.ndarray)
        if type(contents) is not np.ndarray:
            key: Any = (type(contents), contents if contents else repr(contents))  # -0.0 is not 0.0
        elif contents.size > 1 and _is_uniform(contents):
            first = contents.flat[0]
            key, contents = (
                (contents.shape, first.dtype, first.tobytes()),
                np.broadcast_to(first, contents.shape),
            )
        else:
            contents = self._snapshots.take(contents)
            key = (
                id(contents)
                if contents.nbytes > 1024
                else (contents.dtype, contents.shape, contents.tobytes())
            )
        if key not in self._constants:
            self._constants[key] = Value.of(contents)
        return self._constants[key]

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        if primitive.inline:
            self.hides = f"{primitive.name} has a custom gradient"
            return primitive.function(*args, **options)
        values, operands = self.unwrap(args)
        for position, operand in enumerate(operands):
            if operand is None:
                operands[position] = self._constant(values[position])
        if floating_errors_raise():
            self.obstacle = "np.errstate makes floating-point errors raise"
        try:
            out = primitive(*values, **options)
        except Exception:
            self.obstacle = f"it caught an exception from {primitive.name}"
            raise
        parts = out if type(out) is tuple else (out,)
        results = [Value.like(part) for part in parts]
        self.program.instructions.append(Instruction(primitive, operands, options, results))
        if type(out) is tuple:
            return tuple(map(self._node, parts, results))
        node = self._node(out, results[0])
        # Python's own ints and truths have their own arithmetic, and are static like the arguments.
        return self.reveal(node, primitive.name, True) if type(out) in (bool, int) else node

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        self.program.instructions.append(Instruction(guard, [node.tag, self._constant(node.value)], {}, []))
        self.guards[f"{request} ({user_line()})"] += 1
        if not lossless:
            self.hides = f"of {request}"
        return node.value

    def read(self, variable: Variable, value: Array) -> Array:
        if variable in self.assignments:
            return value
        if variable not in self.variables:
            contents, version = variable.state
            self.variables[variable] = self.input(value)
            self.versions[variable] = version if contents is value else -1
        return self.variables[variable]

    def write(self, variable: Variable, value: Array) -> bool:
        if variable.state[0] is None:
            self.obstacle = "it makes a Variable"
            return False
        self.assignments[variable] = value
        self.held[variable] = self.held.get(variable, 0) + 1
        return True

    def notice(self, event: str) -> None:
        if event in ("stop_recording", "conventions", "a custom gradient"):
            self.hides = f"it calls {event}"
        else:
            self.obstacle = f"it reads {event}"


def _is_uniform(array: np.ndarray) -> bool:
    if not any(array.strides):
        return True
    first = array.flat[0]
    return first == array.flat[-1] and same_bits(array, np.broadcast_to(first, array.shape))


def _python_operator(name: str, compute: Callable[..., Any]) -> Callable[..., Any]:
    general, may_raise = getattr(Node, f"__{name}__"), any(word in name for word in ("div", "mod", "pow"))

    def method(self: Any, *others: Any) -> Any:
        for other in others:
            kind = type(other)
            # NumPy would round an int that Python compares exactly.
            if kind is complex or (kind is int and abs(other) > 2**53):
                return compute(float(self), other)
            if kind not in (float, int, bool, TracedFloat):
                is_numeric = issubclass(kind, (float, int, np.generic)) or hasattr(kind, "__array_ufunc__")
                return general(self, other) if is_numeric else NotImplemented
        with np.errstate(all="ignore"):
            result = general(self, *others)
        if name in COMPARISONS:
            return bool(result)
        # Python raises, or turns complex, just where NumPy's result is not finite.
        if may_raise and not np.isfinite(result):
            return compute(*[float(x) if type(x) is TracedFloat else x for x in (self, *others)])
        return weaken(result)

    return method


def _hidden_from_users(name: str) -> property:
    """An attribute of arrays, by whose absence a user's code may tell a float."""

    def get(self: TracedFloat) -> Any:
        if not _asked_by_us():
            raise AttributeError(name)
        return getattr(self.space, name)

    return property(get)


def _attach_python_operators() -> None:
    for name in ("shape", "dtype", "ndim", "size"):
        setattr(TracedFloat, name, _hidden_from_users(name))
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        compute = getattr(operator, name)
        setattr(TracedFloat, f"__{name}__", _python_operator(name, compute))
        setattr(TracedFloat, f"__r{name}__", _python_operator(f"r{name}", lambda y, x, f=compute: f(x, y)))
    for name in ("neg", "pos", "abs", *COMPARISONS):
        setattr(TracedFloat, f"__{name}__", _python_operator(name, getattr(operator, name)))


_attach_python_operators()
