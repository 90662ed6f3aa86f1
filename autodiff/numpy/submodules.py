"""``import autodiff.numpy.random`` gives `numpy.random`, and so for each submodule that needs no stand-in."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_SHARED = frozenset("char ctypeslib dtypes exceptions lib ma random rec strings testing typing".split())


class _Alias:
    """A finder and a loader."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_shared = name.startswith("autodiff.numpy.") and name.split(".")[2] in _SHARED
        return ModuleSpec(name, self) if is_shared else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(module.__name__.removeprefix("autodiff."))


sys.meta_path.insert(0, _Alias())
