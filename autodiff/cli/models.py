"""Finding the function that ``model.py:loss`` or ``package.model:loss`` names."""

import sys
from difflib import get_close_matches
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from autodiff.cli.errors import UsageError, at_line
from autodiff.core.errors import described
from autodiff.transforms.arguments import Function


def split_reference(reference: str) -> tuple[str, str]:
    """The file or module, and the name. The last colon parts them, since a drive letter has one too."""
    file, _, name = reference.strip().rpartition(":")
    if not file or not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(
            f"'{reference}' does not name a function. "
            "Write FILE:NAME or MODULE:NAME, as in model.py:loss or package.model:loss."
        )
    return file, name


def load_function(reference: str) -> Function:
    file, name = split_reference(reference)
    found: Any = _load_module(file)
    for part in name.split("."):
        if not hasattr(found, part):
            known = [key for key in dir(found) if key[0] != "_" and callable(getattr(found, key, None))]
            choices = ", ".join(get_close_matches(part, known) or known[:10])
            hint = f" Did you mean: {choices}?" if choices else ""
            if not hint and Path(file).is_dir():
                hint = f" It is a folder: name a module in it, as in {file}.model:{name}."
            raise UsageError(f"{file} has no '{name}'.{hint}")
        found = getattr(found, part)
    if not callable(found):
        raise UsageError(f"{name} in {file} is of type {type(found).__name__}, not a function.")
    return found


def _load_module(file: str) -> ModuleType:
    path = Path(file).expanduser().resolve()
    is_name = not path.is_file() and not file.endswith(".py") and all(map(str.isidentifier, file.split(".")))
    if not (is_name or path.is_file()):
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise UsageError(f"{file} {cause}. Give the path of a Python file, as in model.py:loss.")
    argv, sys.argv = sys.argv, [file]  # a script that reads its own options must not find ours
    try:
        return _import_by_name(file) if is_name else _import(path)
    except (Exception, SystemExit) as error:
        if is_name and isinstance(error, ModuleNotFoundError) and f"{file}.".startswith(f"{error.name}."):
            raise UsageError(
                f"There is no module named {error.name}, installed or in this folder. "
                "Give an importable name, or the path of a Python file."
            ) from None
        where = at_line(error, str(path))
        advice = " Put its script under if __name__ == '__main__'." if isinstance(error, SystemExit) else ""
        raise UsageError(f"{file} failed to import{where}: {described(error)}.{advice}") from error
    finally:
        sys.argv = argv


def _import_by_name(name: str) -> ModuleType:
    """Import as ``python -m`` does, with the current folder first."""
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    return import_module(name)


def _import(path: Path) -> ModuleType:
    """Run a file once, where it finds its neighbours by absolute imports and, in a package, relative ones."""
    root, packages = path.parent, list[str]()
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, packages = root.parent, [root.name, *packages]
    sys.path[:0] = [
        folder for folder in dict.fromkeys(map(str, (root, path.parent))) if folder not in sys.path
    ]
    if packages:
        import_module(".".join(packages))
    name = ".".join([*packages, path.stem.replace(".", "_")])
    while name in sys.modules:  # by this file, or by a namesake such as the standard library's `random`
        if Path(getattr(sys.modules[name], "__file__", None) or "").resolve() == path:
            return sys.modules[name]
        name += "_"
    spec = spec_from_file_location(name, path, loader=(loader := SourceFileLoader(name, str(path))))
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module
