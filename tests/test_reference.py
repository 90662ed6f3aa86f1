"""The site's reference has every public name, and its navigation has every page."""

import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


@pytest.mark.parametrize("module", ["autodiff", "autodiff.extend", "autodiff.training", "autodiff.verify"])
def test_every_public_name_is_in_the_reference_with_a_docstring(module):
    text = "".join(page.read_text(encoding="utf-8") for page in (DOCS / "reference").glob("*.md"))
    documented = [pkgutil.resolve_name(path) for path in re.findall(r"^::: (\S+)", text, re.MULTILINE)]
    package = import_module(module)
    public = {name: getattr(package, name) for name in package.__all__}
    missing = [name for name, value in public.items() if value not in documented]
    assert not missing, "Add a line `::: autodiff.NAME` to a page in docs/reference/."
    assert [name for name, value in public.items() if not inspect.getdoc(value)] == []


def test_every_page_is_in_the_navigation():
    nav = (ROOT / "mkdocs.yml").read_text(encoding="utf-8").partition("\nnav:")[2]
    pages = {page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md")}
    assert pages - set(re.findall(r"\S+\.md", nav)) == set()
