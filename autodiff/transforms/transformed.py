"""What a transform returns: a function that can be pickled, by making it again from the user's own."""

import sys
from functools import partial, reduce
from operator import attrgetter
from types import MethodType
from typing import TYPE_CHECKING, Any, Self

from autodiff.numpy.quirks import is_cloudpickle
from autodiff.transforms.arguments import Function


def taken_name(wrapper: Any) -> str | None:
    """For ``__reduce__``: the name that a decorator has taken from its function, if a process can import it.

    cloudpickle sends what ``__main__`` defines by value, since its workers never run that module.
    """
    module, name = wrapper.__module__, getattr(wrapper, "__qualname__", "")
    if module == "__main__" and is_cloudpickle(sys._getframe(2)):
        return None
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))
    return name if found is wrapper else None


class Transformed:
    """Stands for `closure`, the work of ``transform(f, *args, **kwargs)``, which pickle would refuse.

    Examples
    --------
    >>> import pickle, numpy as np, autodiff as ad
    >>> slope = ad.grad(np.square)
    >>> print(isinstance(slope, Transformed), pickle.loads(pickle.dumps(slope))(3.0))
    True 6.0
    """

    __slots__ = ("__dict__", "__weakref__", "__wrapped__", "_recipe")
    __wrapped__: Any

    def __init__(
        self, closure: Function, transform: Function, f: Function, *args: Any, **kwargs: Any
    ) -> None:
        self.__wrapped__, self._recipe = closure, (transform, f, args, kwargs)
        self.__dict__ = closure.__dict__
        self.__name__, self.__doc__ = closure.__name__, closure.__doc__
        self.__module__ = getattr(f, "__module__", __name__)
        self.__qualname__ = getattr(f, "__qualname__", closure.__name__)

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    else:
        __call__ = property(attrgetter("__wrapped__"))  # a method would add a frame to every call

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        transform, f, args, kwargs = self._recipe
        attributes = {name: value for name, value in vars(self).items() if not name.startswith("__")}
        return taken_name(self) or (partial(transform, **kwargs), (f, *args), attributes)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # as for any function

    def __repr__(self) -> str:
        return f"<{self.__name__}>"
