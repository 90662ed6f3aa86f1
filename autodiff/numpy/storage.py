"""The attributes and methods of ndarray that concern its memory. Each is honoured, or refused by name."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node
from autodiff.core.spaces import Array
from autodiff.numpy import swallowed
from autodiff.numpy.conversion import as_array, check_subclass, reveal
from autodiff.numpy.operands import ArrayLike, DTypeLike
from autodiff.numpy.subclasses import can_mirror, view_as
from autodiff.numpy.views import View, is_mutable, is_writeable, item_layout, memory_of


def _refusal(request: str, way_out: str, kind: type[Exception] = LostDerivativeError) -> Exception:
    error = kind(f"{request} is not supported on tracked values ({user_line()}).\n{way_out}")
    if not isinstance(error, LostDerivativeError):
        swallowed.keep(error)
    return error


def unchangeable(name: str, substitute: str) -> Callable[[Any, Any], None]:
    """The setter of an attribute that a Node's views and tapes rely on."""

    def refuse(self: Any, value: object) -> None:
        raise _refusal(f"Assigning to .{name}", f"Write x = {substitute}.", AttributeError)

    return refuse


def _address(name: str) -> property:
    def refuse(self: Any) -> None:
        way_out = f"Wrap foreign code in ad.primitive, or use np.asarray(ad.stop_gradient(x)).{name}."
        raise _refusal(f".{name}", way_out, AttributeError)  # so that `hasattr` says no

    return property(refuse)


def _on_bytes(name: str) -> Callable[..., Any]:
    """A method that reads the bytes, which it may only where no derivative is at stake."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        contents = np.array(reveal(self, f"{name}()"))
        contents.flags.writeable = False  # a write to this copy would not reach the Node
        return getattr(contents, name)(*args, **kwargs)

    return method


class _Flags:
    """``x.flags``: those of an array that is laid out alike, but a change goes to `setflags`."""

    def __init__(self, array: Array) -> None:
        vars(self).update(_array=array, _flags=item_layout(as_array(array)).flags)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_flags"), name)  # a half-made copy has none

    def __getitem__(self, key: str) -> bool:
        return self._flags[key]

    def __repr__(self) -> str:
        return repr(self._flags)

    def __setattr__(self, name: str, value: object) -> None:
        if name not in ("writeable", "WRITEABLE", "W"):
            raise _refusal(f"Setting the flag {name}", "Only the flag writeable can be set.")
        self._array.setflags(write=bool(value))
        self._flags.writeable = self._flags.writeable and bool(value)

    __setitem__ = __setattr__


class StorageMethods:
    """What `autodiff.numpy.methods` attaches to Node and Variable from here."""

    strides = property(
        lambda self: item_layout(as_array(self)).strides, unchangeable("strides", "x.copy(order)")
    )
    flags = property(_Flags)
    data, ctypes = _address("data"), _address("ctypes")
    tobytes, tofile, dump, dumps, __dlpack__ = map(_on_bytes, "tobytes tofile dump dumps __dlpack__".split())

    @property
    def base(self: Any) -> Node | None:
        return self.link.root if isinstance(self, Node) and type(self.link) is View else None

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def to_device(self: Any, device: Any, /, *, stream: Any = None) -> Array:
        np.empty(0).to_device(device, stream=stream)  # NumPy's checks
        return self

    def setflags(self: Any, write: Any = None, align: Any = None, uic: Any = None) -> None:
        if align is not None or uic is not None:
            raise _refusal("setflags with align= or uic=", "Only write= can be set.")
        if not isinstance(self, Node):
            raise _refusal("setflags of a Variable", "To keep it from being trained, use trainable=False.")
        if write is None or not is_mutable(self):
            return
        if type(self.link) is not View:
            memory_of(self).writeable = bool(write)
        elif write and not is_writeable(self):
            raise _refusal("Making a read-only view writeable", "Write to its .copy().", ValueError)
        else:
            self.link.writeable = bool(write)

    def view(self: Any, dtype: Any = None, type: Any = None) -> Array:
        cls = dtype if type is None else type
        if cls is not np.ndarray and (dtype is None or type is None) and can_mirror(cls):
            return view_as(self[...], cls, self)
        is_same_dtype = dtype is None or dtype is np.ndarray or self.dtype == dtype
        if not is_same_dtype or type not in (None, np.ndarray):
            if inspect.isclass(cls) and issubclass(cls, np.ndarray):
                check_subclass(cls)
            raise _refusal(
                "view() as another dtype or class",
                "Use x.astype(dtype) to convert, z.real and z.imag for the parts of complex numbers, "
                "or x[..., ::2] + 1j * x[..., 1::2] to join them.",
            )
        return self[...]

    def resize(self: Any, *shape: Any, refcheck: bool = True) -> None:
        raise _refusal("resize() in place", "Write x = x.reshape(shape), or use np.pad or np.resize.")

    def byteswap(self: Any, inplace: bool = False) -> None:
        raise _refusal("byteswap()", "Call it on np.asarray(ad.stop_gradient(x)).")

    def getfield(self: Any, dtype: DTypeLike, offset: int = 0) -> None:
        raise _refusal("getfield()", "Read x.real or x.imag.")

    def setfield(self: Any, val: ArrayLike, dtype: DTypeLike, offset: int = 0) -> None:
        raise _refusal("setfield()", "Assign to x.real or x.imag.")
