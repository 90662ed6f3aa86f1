"""What has a derivative in each of SciPy's modules, read from the tables that calls go by.

``python -m autodiff.scipy.registry`` prints the table of ``docs/scipy.md``.
"""

from collections.abc import Iterator
from importlib import import_module
from pkgutil import walk_packages
from types import ModuleType

import numpy as np

from autodiff.numpy.dispatch import IMPLEMENTATIONS


def entries() -> Iterator[tuple[str, list[str]]]:
    """Each public module of SciPy's that we stand in for, with its names that take tracked values."""
    for found in walk_packages(import_module(__package__).__path__, f"{__package__}."):
        ours = import_module(found.name)
        if "__dir__" not in vars(ours):  # it holds rules, and stands in for no module
            continue
        module = import_module(found.name.removeprefix("autodiff."))
        theirs = {name: getattr(module, name) for name in module.__all__}
        ufuncs = [name for name, x in theirs.items() if isinstance(x, np.ufunc) and x in IMPLEMENTATIONS]
        names = {name for name in (*ours.__all__, *ufuncs) if name in theirs}
        functions = [name for name in names if not isinstance(theirs[name], ModuleType)]
        yield found.name.removeprefix("autodiff.scipy."), sorted(functions, key=lambda x: (x.lower(), x))


def markdown() -> str:
    rows = [
        f"| `{module}` | {', '.join(f'`{name}`' for name in names)} |\n"
        for module, names in entries()
        if names
    ]
    return "".join(["| Module | Names |\n|---|---|\n", *rows])


if __name__ == "__main__":
    print(markdown(), end="")
