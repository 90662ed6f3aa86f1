"""Arrays that existed before a differentiation, and that adapted code writes tracked values into.

A plain array cannot hold those. At the first such write, its memory gets a *shadow*: a Node with the same
contents. From then on the hooks give adapted code the shadow for any array in that memory, and the places
where other code would find the array hold the shadow too. The memory itself is filled with NaN, so that what
slips past both gives no plausible number. When the differentiation ends, the shadow's values go into the
memory, and every place holds a plain array again.
"""

import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from itertools import accumulate, pairwise
from math import gcd
from types import FunctionType, MethodDescriptorType, MethodType
from typing import Any

import numpy as np

from autodiff.core.node import Node, layers, primal
from autodiff.core.primitive import NUMBERS
from autodiff.core.progenitor import CONSTANT, ENDED, Progenitor, active, buffers_needed
from autodiff.core.spaces import space_of
from autodiff.numpy.conversion import holds_nodes
from autodiff.numpy.views import origin, replay
from autodiff.reflection.bindings import Binding, Contents, places_in
from autodiff.reflection.captures import memory_owner
from autodiff.reflection.libraries import DRAWING, is_library, is_library_code
from autodiff.reflection.purity import home_of, owner_of, package_of, written_arguments
from autodiff.reflection.reach import Reach, parts, replaced
from autodiff.staging.adapt.libraries import is_followed, plainly, shown
from autodiff.staging.adapt.new_arrays import as_made, is_in_checkpoint, new_arrays
from autodiff.staging.adapt.protocols import OPERATORS, Protocols, python_method, users_method

shadows: dict[int, "Shadow"] = {}
"""By the id of the array that owns the memory. It is nearly always empty, which is quick to tell."""

outermost_call: ContextVar[tuple | None] = ContextVar("adapted call", default=None)
holders: dict[int, Callable[[], Any]] = {}  # those of every `Cleanup`, to tell quickly that one is known
_BY_IDENTITY = frozenset(map(id, (id, super, locals, globals, vars, eval, exec, setattr)))
_ONLY_DRAW = """axhline axvline bar contour contourf errorbar fill_between imshow loglog pcolormesh plot
    quiver scatter semilogx semilogy step""".split()
_NEVER_CONVERTED = NUMBERS | {Node, np.ndarray, str, type, type(None)}


class Shadow:
    """The Node that stands for the memory of the array `owner`."""

    def __init__(self, owner: np.ndarray) -> None:
        self.owner, self.node = owner, Node(owner.copy("K"), CONSTANT, None, space_of(owner))
        self._views: dict[int, tuple[np.ndarray, Any]] = {id(owner): (owner, self.node)}

    def view_like(self, array: np.ndarray) -> Node | None:
        """The view of the Node that shows what `array` does of the memory. None if no slices give it."""
        if id(array) not in self._views:
            self._views[id(array)] = array, _same_view(array, self.owner, self.node)
        return self._views[id(array)][1]

    def originals(self) -> dict[int, np.ndarray]:
        """By the id of each Node that was handed out, the array that it stands for."""
        return {id(node): array for array, node in self._views.values()}


def _same_view(array: np.ndarray, owner: np.ndarray, node: Any) -> Any:
    if owner.flags.fnc:
        owner, node = owner.T, node.T
    if array.dtype != owner.dtype or not array.size:
        return None
    start = (_places(array)[0] - _places(owner)[0]) // owner.itemsize
    if array.flags.forc:
        stretch = node.reshape(-1)[start : start + array.size]
        return stretch.reshape(array.shape, order="F" if array.flags.fnc else "C")
    # The view may have been taken from the owner in any shape, which its strides give away.
    moves = [(n, stride // owner.itemsize) for n, stride in zip(array.shape, array.strides) if n > 1]
    units = [
        *accumulate(sorted([abs(stride) for _, stride in moves], reverse=True), gcd, initial=owner.size),
        1,
    ]
    for shape in (owner.shape, [outer // inner for outer, inner in pairwise(units)], [owner.size]):
        with suppress(ValueError):
            if _places(_sliced(owner.reshape(shape), start, moves).reshape(array.shape)) == _places(array):
                return _sliced(node.reshape(shape), start, moves).reshape(array.shape)
    return None


def _sliced(whole: Any, start: int, moves: list[tuple[int, int]]) -> Any:
    """The slices of an array in C order that begin at a flat position, with these lengths and strides."""
    units = whole.size // np.cumprod(whole.shape)
    index = [slice(int(k), int(k) + 1) for k in np.unravel_index(start, whole.shape)]
    axes = [int(np.argmax(units <= abs(stride))) for _, stride in moves]
    for axis, (length, stride) in zip(axes, moves):
        first, step = index[axis].start, int(stride // units[axis]) or 1
        index[axis] = slice(first, end if (end := first + length * step) >= 0 else None, step)
    return whole[tuple(index)].transpose([*axes, *[axis for axis in range(whole.ndim) if axis not in axes]])


def _places(array: np.ndarray) -> tuple:
    return array.__array_interface__["data"][0], np.squeeze(array).strides


def shadowed(value: Any) -> Any:
    """A value with shadows in place of the arrays in it that have one, within lists, tuples and dicts too."""
    kind = type(value)
    if kind is np.ndarray and (shadow := shadows.get(id(memory_owner(value)))):
        return value if (node := shadow.view_like(value)) is None else node
    if kind in (list, tuple, dict):
        before = list(value.values() if kind is dict else value)
        if not Contents.same(after := list(map(shadowed, before)), before):  # type: ignore[arg-type]
            return dict(zip(value, after)) if kind is dict else kind(after)
    return value


class Cleanup:
    """What adapted code leaves in the user's objects during one differentiation. A call makes it plain."""

    def __init__(self, progenitor: Progenitor) -> None:
        self.keeps_nodes = progenitor.intermediate_sources  # the user may yet ask a tape about them
        self.shadows: list[Shadow] = []
        self.rebound: list[Binding] = []
        self.holders: dict[int, Callable[[], Any]] = {}
        self._plain: dict[int, Any] = {}
        self._kept: list[Any] = []  # so that the ids in `_plain` are not used again

    def __call__(self) -> None:
        for shadow in self.shadows:
            shadow.owner.flags.writeable = True
            shadow.owner[...] = primal(shadow.node)
            self._plain |= shadow.originals()
            shadows.pop(id(shadow.owner), None)
        for binding in self.rebound:
            self._clean(binding)
        for key, reference in self.holders.items():
            holders.pop(key, None)
            self._made_plain(reference(), is_holder=True)
        self.shadows, self.rebound, self.holders, self._plain, self._kept = [], [], {}, {}, []

    def _clean(self, binding: Binding) -> None:
        if not binding.same(new := self._made_plain(old := binding.get()), old):
            binding.set(new)

    def _made_plain(self, value: Any, is_holder: bool = False) -> Any:
        kind = type(value)
        if kind in NUMBERS or id(value) in self._plain:
            return self._plain.get(id(value), value)
        if issubclass(kind, Node):
            new = self._plain_array(value)
        elif issubclass(kind, tuple):
            new = replaced(value, {id(part): self._made_plain(part) for part in parts(value)})
        elif issubclass(kind, list | dict) or is_holder:
            self._plain[id(value)] = new = value
            for binding in places_in(value, is_holder):
                self._clean(binding)
        else:
            return value
        self._plain[id(value)] = new
        self._kept.append(value)
        return new

    def _plain_array(self, node: Any) -> Any:
        root, step = origin(node)
        is_over = all(layer.progenitor.thread == ENDED for layer in layers(root))
        if id(root) not in self._plain and (self.keeps_nodes or not is_over):
            return node
        if root is not node:
            return (
                replay(step, self._made_plain(root)) if type(self._made_plain(root)) is np.ndarray else node
            )
        plain = primal(node)
        if space_of(plain) != node.space or getattr(node.link, "variable", None) is not None:
            return node  # the items of a vmap, or a view of a Variable
        return plain.copy("K") if type(plain) is np.ndarray else node.__class__(plain)


def _cleanup() -> Cleanup | None:
    """That of the outermost differentiation, unless there is none or `jit` is recording it."""
    stack = active()
    outermost = next((progenitor for progenitor in stack if progenitor.differentiates), None)
    if outermost is None or is_in_checkpoint() or any(progenitor.transparent for progenitor in stack):
        return None
    return outermost.then(Cleanup, outermost)


def note_store(holder: Any) -> None:
    """Hear that an object, a list or a dict may now hold Nodes."""
    known = holders.get(id(holder))
    if (known is None or known() is not holder) and (cleanup := _cleanup()) is not None:
        is_weak = type(holder).__weakrefoffset__
        holders[id(holder)] = cleanup.holders[id(holder)] = weakref.ref(holder) if is_weak else lambda: holder


def ready_for(target: Any, values: Any) -> Any:
    """What to write `values` into in place of `target`, which gets a shadow if it needs one."""
    if type(target) is not np.ndarray or target.dtype.kind not in "fc" or (shadowed(target) is not target):
        return shadowed(target) if shadows and type(target) is np.ndarray else target
    owner = memory_owner(target)
    can_be_shadowed = (
        target.flags.writeable and owner.flags.owndata and owner.flags.forc and id(owner) not in shadows
    )
    if not (can_be_shadowed and buffers_needed() and is_followed([values]) and (cleanup := _cleanup())):
        return target
    shadow = Shadow(owner)
    if (node := shadow.view_like(target)) is None:
        return target
    reach = Reach(outermost_call.get(), thorough=True)
    arrays = [x for x in reach.leaves.values() if isinstance(x, np.ndarray) and memory_owner(x) is owner]
    new = {id(array): shadow.view_like(array) for array in arrays}
    if any(view is None for view in new.values()):
        return target
    cleanup.shadows.append(shadow)
    shadows[id(owner)] = shadow
    if known := new_arrays.get():
        known.need_buffers = True
    for binding in reach.bindings:
        if any(id(part) in new for part in parts(binding.value)):
            cleanup.rebound.append(binding)
            binding.set(replaced(binding.value, new))
    owner[...] = np.nan
    owner.flags.writeable = False
    return node


class ExistingArrays(Protocols):
    """What the hooks do about shadows, and about the Nodes that are left in the user's objects."""

    def library_callee(self, function: Any, stand_in: Any) -> Any:
        """`stand_in`, for a library's function that may be given an array with a shadow, or write to one."""
        routine = getattr(function, "__func__", function)
        if not callable(function) or not (is_library_code(routine) or type(routine) is MethodDescriptorType):
            return stand_in
        module, name = home_of(function)
        if module.startswith(("numpy", "scipy", "autodiff.numpy", "autodiff.scipy")):
            return partial(self._call_on_arrays, function, stand_in, module.startswith("autodiff"))
        if package_of(module) == "matplotlib" and name in _ONLY_DRAW:
            return lambda *args, **kwargs: function(*shown(shadowed(args)), **shown(shadowed(kwargs)))
        if package_of(module) in DRAWING or _is_foreign_and_compiled(function, module):
            return partial(_call_foreign, function)
        is_given_itself = (
            owner_of(function) is not None
            or id(function) in _BY_IDENTITY
            or type(routine) is MethodDescriptorType
        )
        return partial(_call_on_shadows, stand_in) if shadows and not is_given_itself else stand_in

    def _call_on_arrays(
        self, function: Any, stand_in: Any, is_ours: bool, /, *args: Any, **kwargs: Any
    ) -> Any:
        owner = owner_of(function)
        for target in written_arguments(function, args, kwargs):
            ready_for(target, (*args, *kwargs.values()))
        if shadows:
            args, kwargs = shadowed(args), shadowed(kwargs)
            if type(owner) is np.ndarray and shadowed(owner) is not owner:
                stand_in = getattr(shadowed(owner), function.__name__)
        args = tuple(map(self._array_behind, args))
        result = stand_in(*args, **kwargs)
        return result if is_ours else as_made(result, (owner, *args, *kwargs.values()))

    def _array_behind(self, value: Any) -> Any:
        """NumPy insists that `__array__` return a plain array, which that of an adapted object may not."""
        kind = type(value)
        if kind in _NEVER_CONVERTED:
            return value
        if kind in (list, tuple):
            return (
                kind(map(self._array_behind, value))
                if value and hasattr(type(value[0]), "__array__")
                else value
            )
        method = users_method(value, "__array__")
        if method is None or hasattr(kind, "__array_ufunc__") or hasattr(kind, "__array_function__"):
            return value
        array = shadowed(self.callee(method)(value))
        return array if holds_nodes([array]) else value

    def attribute(self, owner: Any, name: str) -> Any:
        return super().attribute(shadowed(owner) if type(owner) is np.ndarray and shadows else owner, name)

    def set_attribute(self, value: Any, owner: Any, name: str) -> None:
        if type(owner) is np.ndarray and name in ("real", "imag", "flat"):
            owner = ready_for(owner, value)
        elif type(value) not in NUMBERS:
            note_store(owner)
        super().set_attribute(value, owner, name)

    def item(self, owner: Any, key: Any) -> Any:
        if shadows:
            owner, key = shadowed(owner) if type(owner) is np.ndarray else owner, shadowed(key)
        return super().item(owner, key)

    def set_item(self, value: Any, owner: Any, key: Any) -> None:
        if type(owner) is np.flatiter and (whole := ready_for(owner.base, value)) is not owner.base:
            owner = whole.flat
        elif isinstance(owner, np.ndarray):
            value = self._array_behind(shadowed(value) if shadows else value)
            owner = ready_for(owner, value)
        elif isinstance(value, Node) and (value.space.ndim or not isinstance(owner, list | dict)):
            note_store(owner)
        super().set_item(value, owner, key)

    def iterable(self, value: Any) -> Any:
        return super().iterable(shadowed(value) if type(value) is np.ndarray and shadows else value)

    def negative(self, value: Any) -> Any:
        return super().negative(shadowed(value) if shadows else value)

    def operand(self, value: Any) -> Any:
        """That of an instruction with no hook of its own."""
        return shadowed(value) if shadows else value

    def compared(self, left: Any, right: Any) -> tuple[Any, Any]:
        """The operands of a comparison, the last first."""
        return (shadowed(right), shadowed(left)) if shadows else (right, left)

    def binary(self, left: Any, right: Any, symbol: str) -> Any:
        if shadows and (
            isinstance(left, np.ndarray | np.generic) or isinstance(right, np.ndarray | np.generic)
        ):
            left, right = shadowed(left), shadowed(right)
        if isinstance(left, np.ndarray | np.generic | Node) and not hasattr(
            type(right), "__array_priority__"
        ):
            right = self._array_behind(right)
        elif isinstance(right, np.ndarray | np.generic | Node) and not python_method(
            left, f"__{OPERATORS[symbol].__name__}__"
        ):
            left = self._array_behind(left)
        return super().binary(ready_for(left, right) if symbol[-1] == "=" else left, right, symbol)


def _is_foreign_and_compiled(function: Any, module: str) -> bool:
    return not isinstance(function, type | FunctionType | MethodType) and not is_library(module)


def _call_foreign(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It gets plain arrays for buffers. A tracked value it may only pass along, or refuse."""
    args, kwargs = shadowed(args), shadowed(kwargs)
    if is_followed((*args, *kwargs.values())):
        return function(*args, **kwargs)
    return plainly(function, *args, **kwargs)


def _call_on_shadows(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*shadowed(args), **shadowed(kwargs))
