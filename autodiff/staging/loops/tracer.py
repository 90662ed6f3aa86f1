"""The progenitor of a traced loop. Through it, every NumPy function that works on Nodes works in a loop.

A library function gets Nodes whose tags are the loop's values, and their primitives become statements.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autodiff.compiler.loops.arrays import ArrayBuilder, View, width_of
from autodiff.compiler.loops.python_calls import OnWindows
from autodiff.compiler.loops.statements import Call, Var, Window
from autodiff.core.node import Node, ScalarNode
from autodiff.core.primitive import Primitive, as_buffer, settle
from autodiff.core.progenitor import Bearing, Progenitor, active, isolated
from autodiff.core.spaces import Array, Space, space_of
from autodiff.numpy import views
from autodiff.staging.loops import indexing, matrix_code  # noqa: F401 - the second adds to RULES
from autodiff.staging.loops.arithmetic import elementwise, has_native_code
from autodiff.staging.loops.array_code import RULES
from autodiff.staging.loops.values import (
    Number,
    Unsupported,
    Value,
    as_view,
    check_dtype,
    example_of,
    is_weak,
    scalar,
    shape_of,
    strong,
    weak,
)
from autodiff.transforms.special_points.sites import CountingSpecial, can_be_special


class Length(ScalarNode):
    """A length that is known only at run time, or a number made from such. It can stand in a shape."""

    __slots__ = ()
    __hash__ = object.__hash__  # type: ignore[assignment]


class Tracer(Progenitor):
    """The tag of a Node is a `Number` or a `View`. Its value is a made-up one of the same type and layout.

    `constant` makes a plain array an input of the loop.
    """

    differentiates = False
    is_symbolic = transparent = True

    def __init__(self, b: ArrayBuilder, constant: Callable[[np.ndarray], View]) -> None:
        super().__init__()
        self.b, self.constant = b, constant
        self.lengths: dict[Var, Length] = {}
        self.examples: dict[Any, np.ndarray] = {}

    def is_innermost(self) -> bool:
        """False while a derivative is being taken within the loop."""
        return active()[-1] is self

    def node(self, value: Value) -> Array:
        if type(value) is Number:
            return Node(example := example_of(value), self, value, space_of(example))
        if type(value) is not View:
            return value
        shape: Any = tuple(self.length(n) if type(n) is Var else n for n in value.shape)
        return Node(self.example_array(value), self, value, Space(shape, value.dtype))

    def length(self, var: Var) -> Length:
        if var not in self.lengths:
            example = min(max(2, var.low), var.high)
            self.lengths[var] = Length(example, self, weak(var), space_of(example))
        return self.lengths[var]

    def example_array(self, x: View) -> np.ndarray:
        """Views of one buffer share their made-up memory, since `views` goes by that."""
        shape = [self.length(n).contents if type(n) is Var else n for n in x.shape]
        if Var in map(type, x.strides):
            return np.zeros(shape, x.dtype)
        strides, key = [stride // width_of(x.dtype) for stride in x.strides], (x.buffer, x.dtype)
        steps = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True) if n]
        before, size = -sum(step for step in steps if step < 0), 1 + sum(map(abs, steps))
        if len(self.examples.get(key, ())) < size:
            self.examples[key] = np.zeros(size, x.dtype)
        strides = [stride * x.dtype.itemsize for stride in strides]
        return np.ndarray(shape, x.dtype, self.examples[key], before * x.dtype.itemsize, strides)

    def value_of(self, result: Array) -> Value:
        """What a library gave, as a value of the loop. A Node of an inner differentiation stays one."""
        if isinstance(result, Node) and result.progenitor is self:
            if type(result.link) is views.View:
                result.link.refresh(result)
            is_read_only = type(result.tag) is View and not views.is_writeable(result)
            return replace(result.tag, is_writeable=False) if is_read_only else result.tag
        if isinstance(result, Node) and not result.space.inexact and result.progenitor.level > self.level:
            return self.value_of(settle(result).contents)
        if not self.is_innermost():
            return as_buffer(result)
        if isinstance(result, Node):
            plain = settle(result)
            return self.value_of(plain) if plain is not result else result
        return self.fresh(result) if type(result) is np.ndarray else result

    def fresh(self, array: np.ndarray) -> View:
        """A new array with these contents on each turn."""
        check_dtype(array.dtype)
        if array.size and (array.size == 1 or array.tobytes() == array.flat[0].tobytes() * array.size):
            return self.b.fill(array.shape, array.dtype, lambda indices: scalar(self.b, array.flat[0]))
        return self.b.copy(self.constant(array))

    def operand(self, arg: Any) -> Value:
        if isinstance(arg, Node):
            if arg.progenitor is not self:
                raise Unsupported("a library function in it uses a tracked value that it was not given")
            return arg.tag
        return self.constant(arg) if type(arg) is np.ndarray else arg

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        values = [self.operand(arg) for arg in args]
        options = {name: self.option(option) for name, option in options.items()}
        result: Any = NotImplemented
        if primitive.name in RULES and not primitive.opaque:
            result = RULES[primitive.name](self.b, *values, **options)
        elif has_native_code(primitive):
            result = elementwise(self.b, primitive, *values)
        if result is NotImplemented and can_be_special(primitive, args):
            *parts, _ = self.call(CountingSpecial(primitive), values, primitive.name, **options)  # type: ignore[misc]
            result = tuple(parts) if len(parts) > 1 else parts[0]
        elif result is NotImplemented:
            result = self.call(primitive, values, primitive.name, **options)
        if type(result) is Number and all(type(arg) is Length or not isinstance(arg, Node) for arg in args):
            if any(type(arg) is Length for arg in args):  # Python would have computed this
                example = primitive.function(*self.unwrap(args)[0], **options).item()
                return Length(example, self, weak(result.operand), space_of(example))
        return tuple(map(self.node, result)) if type(result) is tuple else self.node(result)

    def option(self, option: Any) -> Any:
        if type(option) is tuple:
            return tuple(map(self.option, option))
        return option.tag if isinstance(option, Node) else option

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        if (
            type(node) is Length and type(node.contents) is bool
        ):  # take lengths to be ordinary, and check that
            self.b.check(node.tag.operand if node.contents else self.b.negate(node.tag.operand))
            return node.contents
        raise Unsupported(f"{request} needs a value that is known only when the loop runs")

    def rule_out(self, truth: Node) -> None:
        """A derivative within the loop is taken to meet no special point. If one does, Python takes over."""
        self.b.check(self.b.negate(truth.tag.operand))

    def notice(self, event: str, bearing: Bearing = Bearing.VALUES) -> None:
        raise Unsupported(f"it calls {event}")

    def write(self, variable: Any, value: Array) -> bool:
        raise Unsupported("it assigns to a Variable")

    def window(self, value: Value) -> Window:
        x = as_view(self.b, value)
        if not x.is_static:
            raise Unsupported("it calls a function that has no native code on an array whose shape varies")
        x = x if self.b.is_contiguous(x) else self.b.copy(x)
        if x.dtype.kind == "c":
            return Window(x.buffer, x.offset, (*x.shape, 2), np.finfo(x.dtype).dtype)
        return Window(x.buffer, x.offset, x.shape, x.dtype, is_weak(value))

    def call(
        self, function: Callable[..., Any], values: Sequence[Value], name: str, /, **options: Any
    ) -> Value:
        """Have the loop call a function of arrays. Made-up ones tell the shapes of its results."""
        windows = [self.window(x) for x in values if type(x) in (Number, View)]
        args = [Space(shape_of(x), x.dtype) if type(x) in (Number, View) else x for x in values]  # type: ignore[arg-type]
        called = OnWindows(function, args, options)
        try:
            with isolated(), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                examples = called.compute(*map(_plausible, windows))
        except Exception as error:
            raise Unsupported(f"{name} could not be tried on made-up values ({error!r})") from error
        called.results = [space_of(x) for x in (examples if type(examples) is tuple else [examples])]
        outputs = [self.b.allocate(each.shape, check_dtype(each.dtype)) for each in called.results]
        self.b.emit(Call(called, windows, [*map(self.window, outputs)], name))
        results = [x if x.shape else strong(self.b.get(x, []), x.dtype) for x in outputs]
        return tuple(results) if type(examples) is tuple else results[0]


def _plausible(window: Window) -> Array:
    """Positive numbers that differ, and for a square matrix, one that is positive definite."""
    shape, size = window.shape, int(np.prod(window.shape))
    if window.dtype.kind != "f":
        x = np.full(shape, window.dtype.kind == "b", window.dtype)
    else:
        x = np.linspace(0.25, 0.75, size).reshape(shape)
        x = x + x.mT + 2 * shape[-1] * np.eye(shape[-1]) if len(shape) > 1 and shape[-1] == shape[-2] else x
    return x.item() if window.is_weak else x.astype(window.dtype)[()]
