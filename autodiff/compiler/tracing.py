"""Recording a Program: a progenitor that follows every primitive, and computes the values as it goes."""

import math
import operator
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.floating_errors import floating_errors_raise
from autodiff.compiler.program import Instruction, Program, Value, guard
from autodiff.core.errors import user_line
from autodiff.core.node import Node, ScalarNode, primal
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import ENDED, Bearing, Progenitor
from autodiff.core.snapshots import same_bits, snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.core.variable import Variable
from autodiff.numpy.conversion import reveal
from autodiff.numpy.floats import MARKED
from autodiff.numpy.operators import COMPARISONS
from autodiff.primitives.shapes import weaken
from autodiff.reflection.captures import Unreplayable, memory_owner
from autodiff.reflection.checks import shared_snapshot

_BITWISE = ("and", "or", "xor", "lshift", "rshift")
_MOST_LISTED = 1000  # elements that `tolist` keeps traced, at two instructions each

branch_finders: list[Callable[[Node], bool]] = []
"""The seam through which `autodiff.transforms.special_points` tells a branch from a mere check."""

LARGEST_INT = 2**53
"""Up to here a float holds every int."""

INSTRUCTION_BYTES = 2000
"""About the most that one instruction takes while it is recorded and compiled."""


class Request(NamedTuple):
    """What Python asked a traced value for, and at which line."""

    what: str
    place: str
    is_for_integer: bool

    def __str__(self) -> str:
        return f"{self.what} ({self.place})"


def _asked_by_us() -> bool:
    """Whether the code that reads an attribute is this library's, which must see a Node as it is."""
    frame = sys._getframe(2)
    is_ours = frame.f_globals.get("__name__", "").startswith("autodiff.")
    return is_ours and frame.f_code.co_name != "attribute"  # the hook through which adapted code reads


# Python rounds the exact decimal value, where NumPy scales first.
_rounded = Primitive(lambda x, digits: round(x, digits), "round", register=False)


class Traced(Node):
    """A Node of a `Trace`."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and type(self.progenitor) is Trace and hasattr(type(self.contents), name):
            if self.progenitor.thread == ENDED:
                return getattr(self.contents, name)
            if type(self.contents) in (float, int):
                return getattr(type(self.contents)(self), name)
            self.progenitor.set_obstacle(f"it uses .{name}, which a traced value does not have", True)
        raise AttributeError(f"A traced value has no attribute {name!r}.")

    def __repr__(self) -> str:
        return repr(reveal(self, "repr()", lossless=True))

    def item(self, *index: Any) -> Any:
        if index or self.space.size != 1 or not _is_traced_float64(self):
            return Node.item(self, *index)  # type: ignore[attr-defined]
        return weaken(self.reshape(())[()])

    def tolist(self) -> Any:
        if self.space.size > _MOST_LISTED or not _is_traced_float64(self):
            return Node.tolist(self)  # type: ignore[attr-defined]
        return [row.tolist() for row in self] if self.space.ndim else self.item()  # type: ignore[attr-defined]

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(reveal(self, "hash()"))

    def handle(self) -> Node:
        kind = type(self) if self.progenitor.transparent else Node
        return kind(self.contents, self.progenitor, self.tag, self.space)


def _is_traced_float64(node: Node) -> bool:
    """A write may have pointed the handle at a value that something else follows."""
    return type(node.progenitor) is Trace and node.space.dtype == np.float64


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
        return int(np.rint(self)) if digits is None else _rounded(self, digits=operator.index(digits))


class TracedInt(TracedScalar):
    """A traced Python int, such as a counter. Its tag is an int64, and guards keep its arithmetic exact."""

    __slots__ = ()

    __divmod__, __rdivmod__ = TracedFloat.__divmod__, TracedFloat.__rdivmod__

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None or digits >= 0 else round(int(self), digits)


def as_python_int(node: Node) -> TracedInt:
    """A traced int64 as the Python int that it stands for. Its size must be at most `LARGEST_INT`."""
    return TracedInt(int(node.contents), node.progenitor, node.tag, node.space)


def _as_int64(value: Any) -> Any:
    if type(value) is not TracedInt:
        return np.int64(value)
    return TracedScalar(np.int64(value.contents), value.progenitor, value.tag, value.space)


class Trace(Progenitor):
    """The recording of a Program. The tag of a Node is its `Value`. It must be the outermost progenitor.

    Attributes
    ----------
    variables : for each Variable that was read before it was assigned, the Node that stands for it
    versions : the version that each of those had then, or -1 if it changed just as it was read
    assignments : the latest value assigned to each Variable. The Variable itself is left as it was.
    guards : how often Python read a traced value, by what and where
    obstacle : why the Program cannot be trusted, if that is so
    is_misled : whether the values that it has computed cannot be trusted either
    computing : how many primitives are running, whose instructions are yet to be listed
    raised : the latest exception of a primitive, which had plain values
    nbytes : about the memory that the Program will take. More than `most_bytes` is an obstacle.
    hides : why its instructions do not have the derivative of the function, if that is so
    when_hiding : what to tell of that, just before it happens. It may end the recording.
    """

    differentiates = False
    transparent = True

    def __init__(self, most_bytes: float = math.inf) -> None:
        super().__init__()
        self.nbytes, self.most_bytes = 0, most_bytes
        self.program = Program([], [], [])
        self.variables: dict[Variable, Node] = {}
        self.versions: dict[Variable, int] = {}
        self.assignments: dict[Variable, Array] = {}
        self.guards: Counter[Request] = Counter()
        self.obstacle: str | None = None
        self.hides: str | None = None
        self.is_misled, self.computing = False, 0
        self.raised: Exception | None = None
        self.when_hiding: Callable[[str], None] | None = None
        self._constants: dict[Any, Value] = {}

    def set_obstacle(self, reason: str, misleads: bool = False) -> None:
        self.obstacle = self.obstacle or f"{reason} ({user_line()})"
        self.is_misled = self.is_misled or misleads

    def hide(self, reason: str) -> None:
        self.hides = reason
        if self.when_hiding:
            self.when_hiding(reason)

    def _grow(self, nbytes: int) -> None:
        self.nbytes += nbytes
        if self.nbytes > self.most_bytes:
            self.set_obstacle(f"its recording would take more than {self.most_bytes / 2**20:,.0f} MiB")
        if self.nbytes > 3 * self.most_bytes + nbytes:  # there has been no chance to end it gently
            raise Unreplayable(self.obstacle)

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
            self.set_obstacle("it uses a value that is followed from outside, and is no argument", True)
            return Value(contents.space, np.ndarray)
        if type(contents) is not np.ndarray:
            key: Any = (type(contents), contents if contents else repr(contents))  # -0.0 is not 0.0
        elif contents.size > 1 and _is_uniform(contents):
            first = contents.flat[0]
            key, contents = (
                (contents.shape, first.dtype, first.tobytes()),
                np.broadcast_to(first, contents.shape),
            )
        elif contents.nbytes > 1024:
            contents = shared_snapshot(contents)
            key = (contents.__array_interface__["data"][0], contents.dtype, contents.shape, contents.strides)
        else:
            contents = snapshot(contents)
            key = (contents.dtype, contents.shape, contents.tobytes())
        if key not in self._constants:
            self._constants[key] = Value.of(contents)
            self._grow(
                min(contents.nbytes, memory_owner(contents).nbytes) if type(contents) is np.ndarray else 0
            )
        return self._constants[key]

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        if primitive.inline:
            self.hide(f"{primitive.name} has a custom gradient")
            return (primitive if self.thread == ENDED else primitive.function)(*args, **options)
        self._grow(INSTRUCTION_BYTES)
        if TracedInt in map(type, args):
            return primitive(*_without_python_ints(primitive, args, options), **options)
        values, operands = self.unwrap(args)
        for position, operand in enumerate(operands):
            if operand is None:
                operands[position] = self._constant(values[position])
        if floating_errors_raise():
            self.set_obstacle("np.errstate makes floating-point errors raise")
        self.computing += 1
        try:
            out = primitive(*values, **options)
        except Exception as error:
            self.raised = error
            self.set_obstacle(f"it caught an exception from {primitive.name}")
            raise
        finally:
            self.computing -= 1
        parts = out if type(out) is tuple else (out,)
        results = [Value.like(part) for part in parts]
        self.program.instructions.append(Instruction(primitive, operands, options, results))
        if type(out) is tuple:
            return tuple(map(self._node, parts, results))
        node = self._node(out, results[0])
        # Python's own ints and truths have their own arithmetic, and are static like the arguments.
        return self.reveal(node, primitive.name, True) if type(out) in (bool, int) else node

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        check = Instruction(guard, [node.tag, self._constant(node.contents)], {}, [])
        self.program.instructions.append(check)
        self.guards[Request(request, user_line(), type(node) is TracedInt)] += 1
        is_truth = request in ("bool()", "count_nonzero") or node.space.dtype == bool  # or a number of truths
        if is_truth and branch_finders[0](node):
            self.program.branches.append(node.tag)
        if not lossless:
            self.hide(f"it needs a plain value for {request} ({user_line()})")
        return node.contents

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
            self.set_obstacle("it makes a Variable")
            return False
        self.assignments[variable] = value
        self.held[variable] = self.held.get(variable, 0) + 1
        return True

    def notice(self, event: str, bearing: Bearing = Bearing.VALUES) -> None:
        if bearing in (Bearing.VALUES, Bearing.REPLAY):
            return self.set_obstacle(f"it reads {event}", misleads=bearing is Bearing.VALUES)
        self.is_misled = self.is_misled or (bearing is Bearing.LOST_RULE and self.when_hiding is not None)
        self.hide(f"it calls {event}")


def _without_python_ints(primitive: Primitive, args: Sequence[Array], options: dict) -> list[Array]:
    """A Python int yields to the dtype of an array, which an int64 does only for the widest."""
    narrow = {space_of(arg).dtype for arg in args} - set(map(np.dtype, (float, np.int64, complex, bool)))
    convert: Callable[[Any], Array] = int
    if not narrow or "index" in options:
        convert = _as_int64
    elif type(primitive.function) is np.ufunc and all(dtype.kind in "fc" for dtype in narrow):
        convert = _as_python_float
    return [convert(arg) if type(arg) is TracedInt else arg for arg in args]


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
            if kind in MARKED:  # a Python float that a differentiation follows has its own operators
                return NotImplemented
            if kind is TracedInt:
                return method(self, _as_python_float(other))
            # NumPy would round an int that Python compares exactly.
            if kind is complex or (kind is int and abs(other) > LARGEST_INT):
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


def _as_python_float(value: Any) -> Any:
    return weaken(_as_int64(value).astype(np.float64)) if type(value) is TracedInt else value


def _int_operator(name: str, compute: Callable[..., Any]) -> Callable[..., Any]:
    general, operation = getattr(Node, f"__{name}__"), name if name == "rshift" else name.removeprefix("r")

    def method(self: Any, *others: Any) -> Any:
        operands = (self, *others)
        if not all(type(x) in (int, bool, float, complex, TracedInt, TracedFloat) for x in others):
            is_numeric = isinstance(others[0], np.ndarray | np.generic | Node)
            return general(*operands) if is_numeric else compute(int(self), *others)
        if operation == "truediv" or any(isinstance(x, float) for x in others):
            return compute(*map(_as_python_float, operands))
        is_exact = all(isinstance(x, int) and abs(primal(x)) <= LARGEST_INT for x in operands)
        if is_exact and name in COMPARISONS:
            return bool(compute(*map(_as_int64, operands)))
        if operation in ("floordiv", "mod"):
            is_exact = is_exact and operands[name == operation] != 0
        elif operation in ("add", "sub", "mul") and is_exact:
            is_exact = abs(compute(*map(_as_python_float, operands))) < LARGEST_INT
        if not is_exact or operation in ("pow", *_BITWISE):
            return compute(*[int(x) if type(x) is TracedInt else x for x in operands])
        return as_python_int(compute(*map(_as_int64, operands)))

    return method


def _hidden_from_users(name: str) -> property:
    """An attribute of arrays, by whose absence a user's code may tell a float."""

    def get(self: TracedFloat) -> Any:
        if not _asked_by_us():
            raise AttributeError(name)
        return getattr(self.space, name)

    return property(get)


def _attach_python_operators(
    kind: type, make: Callable[[str, Callable[..., Any]], Callable[..., Any]]
) -> None:
    for name in ("shape", "dtype", "ndim", "size"):
        setattr(kind, name, _hidden_from_users(name))
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", *_BITWISE * (kind is TracedInt)):
        compute = getattr(operator, f"__{name}__")
        setattr(kind, f"__{name}__", make(name, compute))
        setattr(kind, f"__r{name}__", make(f"r{name}", lambda y, x, f=compute: f(x, y)))
    for name in ("neg", "pos", "abs", *COMPARISONS):
        setattr(kind, f"__{name}__", make(name, getattr(operator, name)))


_attach_python_operators(TracedFloat, _python_operator)
_attach_python_operators(TracedInt, _int_operator)
