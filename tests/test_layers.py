"""A layer imports only from the layers before it, and heavy dependencies load only when they are needed.

Imports are read from the source, so those inside functions or under ``TYPE_CHECKING`` count too.
"""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = (
    "core",
    "primitives",
    "numpy",
    "reflection",
    "compiler",
    "fastpath",
    "transforms",
    "staging",
    "methods",
    "scipy",
    "verify",
    "explain",
    "training",
    "extend",
    "cli",
)
ENTRY_POINTS = {ROOT / "autodiff" / "__init__.py", ROOT / "autodiff" / "__main__.py"}
SOURCES = sorted(set((ROOT / "autodiff").rglob("*.py")) - ENTRY_POINTS)


def imported_names(source, package):
    """The absolute name of all that the source imports, by a statement or by a call with a literal name."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                parent = resolve_name("." * level + (module or ""), package)
                yield from (f"{parent}.{alias.name}" for alias in aliases)
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                # Its job is to swap SciPy's functions for ours, which it looks up by name when it meets them.
                if package == "autodiff.staging.adapt" and name.startswith("autodiff.scipy"):
                    continue
                if ast.unparse(function).rpartition(".")[2] in ("import_module", "__import__", "load"):
                    yield resolve_name(name, package)


def forbidden_imports(source, package, layer, may_use_private_names=False):
    """What the source must not import. The package's top level stands after every layer."""
    allowed = [[name] for name in LAYERS[: LAYERS.index(layer) + 1]]
    banned = {"autograd", "jax", "torch"} | ({"numba", "llvmlite"} if layer == "core" else set())
    names = [name.split(".") for name in imported_names(source, package)]
    return [
        ".".join(name)
        for name in names
        if name[0] in banned
        or (name[0] == "autodiff" and name[1:2] not in allowed)
        or (name[0] != "autodiff" and "._" in ".".join(name) and not may_use_private_names)
    ]


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_module_keeps_to_its_layer(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    assert parts[1] in LAYERS, "every module belongs to a layer"
    source, package = path.read_text(encoding="utf-8"), ".".join(parts[:-1])
    assert forbidden_imports(source, package, parts[1], path.name == "quirks.py") == []


@pytest.mark.parametrize(
    ("layer", "source", "expected"),
    [
        ("core", "import numpy, scipy; from . import node; from autodiff.core.tape import Tape", []),
        ("compiler", "import numba; from ..core import node; from autodiff import primitives", []),
        ("core", "from numba import njit", ["numba.njit"]),
        ("core", "import autodiff", ["autodiff"]),
        ("core", "from autodiff import grad", ["autodiff.grad"]),
        ("primitives", "from .. import numpy", ["autodiff.numpy"]),
        (
            "primitives",
            "def f():\n    import autodiff.fastpath.sweep",
            ["autodiff.fastpath.sweep"],
        ),
        ("numpy", "importlib.import_module('autodiff.transforms')", ["autodiff.transforms"]),
        ("numpy", "load('autodiff.scipy.special')", ["autodiff.scipy.special"]),
        ("transforms", "import jax", ["jax"]),
        ("scipy", "from scipy.signal import _sigtools", ["scipy.signal._sigtools"]),
    ],
)
def test_every_way_to_import_is_seen(layer, source, expected):
    assert forbidden_imports(source, f"autodiff.{layer}", layer) == expected


def test_a_small_gradient_loads_neither_numba_nor_scipy():
    script = """
import sys
import numpy as np
import autodiff as ad
assert ad.grad(lambda x: x * x)(3.0) == 6.0
assert np.allclose(ad.grad(lambda x: np.sum(np.sin(x) * x))(np.ones(3)), np.cos(1) + np.sin(1))
print(sorted({"numba", "llvmlite", "scipy"} & set(sys.modules)))
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert run.stdout.strip() == "[]", run.stderr
