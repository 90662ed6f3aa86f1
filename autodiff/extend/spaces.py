"""Vector spaces of containers, and how a user's class becomes one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.numpy import containers
from autodiff.transforms.arguments import check_function
from autodiff.transforms.boundary import Leaves, aligned, check_vector

_BUILT_IN = (np.ndarray, np.generic, int, float, complex, str, bytes, Node, Variable)


def register_type(
    cls: type,
    split: Callable[[Any], tuple[Sequence[Any], Any]] | None = None,
    rebuild: Callable[[Sequence[Any], Any], Any] | None = None,
) -> type:
    """Make a class a container, which every transform then takes and returns. It returns the class.

    Parameters
    ----------
    split : callable, optional
        ``split(x)`` returns ``(parts, static)``: a tuple or list of arrays or containers, and anything
        hashable that is not differentiated. By default all attributes are parts, as they are for a subclass.
    rebuild : callable, optional
        ``rebuild(parts, static)`` is its inverse. It is given Nodes and derivatives too, so it must not
        convert, check or normalise the parts. By default it sets the attributes without ``__init__``.

    Examples
    --------
    >>> import autodiff as ad
    >>> class Length:
    ...     def __init__(self, size, unit):
    ...         self.size, self.unit = size, unit
    >>> _ = register_type(Length, lambda x: ([x.size], x.unit), lambda parts, unit: Length(*parts, unit))
    >>> slope = ad.grad(lambda x: x.size**2)(Length(3.0, "m"))
    >>> print(slope.size, slope.unit)
    6.0 m
    """
    if (
        not isinstance(cls, type)
        or issubclass(cls, _BUILT_IN)
        or cls.__module__ in ("builtins", "collections")
    ):
        raise TypeError(
            f"register_type takes a class of your own that is no array or number, but got {cls!r}."
        )
    if split is None and rebuild is None:
        containers.register(cls)
        return cls
    if split is None or rebuild is None:
        raise TypeError("register_type takes both split and rebuild, or neither.")
    check_function(split, "register_type")
    check_function(rebuild, "register_type")

    def checked_split(x: Any) -> tuple[Sequence[Any], Any]:
        pair = split(x)
        if type(pair) is not tuple or len(pair) != 2 or not isinstance(pair[0], (tuple, list)):
            raise TypeError(
                f"The split of {cls.__name__} must return (parts, static), as in ([x.a, x.b], None)."
            )
        try:
            hash(pair[1])
        except TypeError:
            raise TypeError(
                f"The static data of {cls.__name__} is an unhashable {type(pair[1]).__name__}.\n"
                "Make it a tuple, or one of the parts."
            ) from None
        return pair

    containers.register(cls, (checked_split, lambda static, parts: rebuild(tuple(parts), static)))
    return cls


class VectorSpace:
    """The tangents and gradients of a number, an array or any container of them.

    A vector is a container like `example`, with None for leaves that are no numbers. Its arithmetic can be
    differentiated.

    Attributes
    ----------
    size : the number of elements in a vector

    Examples
    --------
    >>> import numpy as np
    >>> x = {"w": np.array([1.0, 2.0]), "b": 2.0}
    >>> space = VectorSpace(x)
    >>> print(space.size, space.inner(x, space.add(x, space.scale(2.0, x))))
    3 27.0
    """

    def __init__(self, example: Any) -> None:
        self._leaves = Leaves.of_input(example)
        self.size = sum(space.size for space in self._leaves.spaces if space)

    def _parts(self, vector: Any) -> list[Array]:
        given = containers.flatten_like(self._leaves.structure, vector, "A vector")
        parts = map(aligned, given, self._leaves.leaves)
        return [
            space and (space.zeros() if part is None else check_vector(part, space, "A leaf of a vector"))
            for part, space in zip(parts, self._leaves.spaces, strict=True)
        ]

    def _each(self, function: Callable[..., Array], *vectors: Any) -> list[Array]:
        rows = zip(self._leaves.spaces, *map(self._parts, vectors), strict=True)
        return [space and function(space, *parts) for space, *parts in rows]

    def zeros(self) -> Any:
        """The zero vector."""
        return self._leaves.derivative(self._each(lambda space: space.zeros()))

    def random(self, seed: int | np.random.Generator | None = None) -> Any:
        """A standard normal vector."""
        generator = np.random.default_rng(seed)
        return self._leaves.derivative(self._each(lambda space: space.random(generator)))

    def add(self, a: Any, b: Any) -> Any:
        """``a + b``."""
        return self._leaves.derivative(self._each(lambda space, x, y: x + y, a, b))

    def scale(self, factor: Any, a: Any) -> Any:
        """``factor * a``, for a real number `factor`."""
        if np.ndim(factor) or np.iscomplexobj(factor):
            raise TypeError("scale takes one real number, and then a vector.")
        return self._leaves.derivative(self._each(lambda space, x: space.spread(factor * x), a))

    def inner(self, a: Any, b: Any) -> Array:
        """The inner product, with a complex number taken as a pair of reals."""
        terms = self._each(lambda space, x, y: space.inner(x, y), a, b)
        return sum(term for term in terms if term is not None)
