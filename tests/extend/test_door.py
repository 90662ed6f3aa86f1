"""The advanced features are built on the engine's named parts, as `docs/extending.md` says."""

import ast
import inspect
import pkgutil
from importlib import import_module

import pytest

from autodiff import extend

TYPE_ALIASES = {"Argnums", "Array", "Function"}
FEATURES = {
    "autodiff.methods.taylor": extend.Progenitor,
    "autodiff.methods.checkpoints": extend.Primitive,
    "autodiff.methods.implicit": extend.Primitive,
    "autodiff.scipy.integrate": extend.Primitive,
}


def modules_of(package):
    found = pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
    return [import_module(name) for name in (package, *[module.name for module in found])]


def taken_from_the_library(package):
    """The full name of all that a package imports from the rest of the library."""
    names = [
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for module in modules_of(package)
        for node in ast.walk(ast.parse(inspect.getsource(module)))
        if isinstance(node, (ast.Import, ast.ImportFrom))
        for alias in node.names
    ]
    foreign = [name for name in names if name.startswith("autodiff") and not name.startswith(package)]
    assert foreign
    return foreign


def is_public(full_name):
    name, item = full_name.rpartition(".")[2], pkgutil.resolve_name(full_name)
    if isinstance(item, extend.Primitive):
        return extend.lookup(item.name) is item
    return name in TYPE_ALIASES or (name in extend.__all__ and getattr(extend, name) is item)


def test_taylor_mode_imports_only_what_extend_offers():
    private = [name for name in taken_from_the_library("autodiff.methods.taylor") if not is_public(name)]
    helpers = {"TaylorWithLimits", "Reach", "SideEffects", "repeatable"}
    assert {name.rpartition(".")[2] for name in private} == helpers


def test_the_engines_own_classes_do_not_pass_for_those_of_extend():
    assert not is_public("autodiff.core.progenitor.Progenitor")
    assert not is_public("autodiff.primitives.kinds.Elementwise")


@pytest.mark.parametrize("package", FEATURES)
def test_a_feature_imports_no_private_name(package):
    assert [name for name in taken_from_the_library(package) if "._" in name] == []


@pytest.mark.parametrize(("package", "base"), FEATURES.items())
def test_a_feature_is_a_progenitor_or_a_primitive(package, base):
    classes = [item for module in modules_of(package) for item in vars(module).values() if type(item) is type]
    assert any(issubclass(item, base) and item.__module__.startswith(package) for item in classes)
