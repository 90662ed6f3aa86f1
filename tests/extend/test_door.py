"""The advanced features are built on the engine's named parts, as `docs/extending.md` says."""

import ast
import inspect
import pkgutil
from importlib import import_module

import pytest

from autodiff import extend

ENGINE_PROGENITOR = extend.Progenitor.__base__
FEATURES = {
    "autodiff.transforms.taylor": ENGINE_PROGENITOR,
    "autodiff.transforms.checkpointing": extend.Primitive,
    "autodiff.transforms.implicit": extend.Primitive,
    "autodiff.scipy.integrate": extend.Primitive,
}


def modules_of(package):
    found = pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
    return [import_module(name) for name in (package, *[module.name for module in found])]


@pytest.mark.parametrize("package", FEATURES)
def test_a_feature_imports_no_private_name(package):
    names = [
        f"{node.module}.{alias.name}"
        for module in modules_of(package)
        for node in ast.walk(ast.parse(inspect.getsource(module)))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    ]
    foreign = [name for name in names if name.startswith("autodiff.") and not name.startswith(package)]
    assert foreign
    assert [name for name in foreign if "._" in name] == []


@pytest.mark.parametrize(("package", "base"), FEATURES.items())
def test_a_feature_is_a_progenitor_or_a_primitive(package, base):
    classes = [item for module in modules_of(package) for item in vars(module).values() if type(item) is type]
    assert any(issubclass(item, base) and item.__module__.startswith(package) for item in classes)
