"""Every Python block of the README and the manual runs, in order, in one namespace for each page.

A block with ``>>>`` prompts is a doctest, so its output is checked too.
"""

import doctest
import linecache
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^ *```(?:python|pycon|py)\b[^\n]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
PROMPT = re.compile(r"^>>>", re.MULTILINE)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_page(page, monkeypatch):
    """Run a page's blocks as one module, and return it. Failures give the page's own line numbers."""
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # dataclasses and pickle look modules up
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        source, line = textwrap.dedent(block[1]), text.count("\n", 0, block.start(1))
        if PROMPT.search(source):
            test = doctest.DocTestParser().get_doctest(source, {}, f"{page.name}:{line}", str(page), line)
            for k, example in enumerate(test.examples):  # as in a notebook, later blocks can find this source
                name, lines = f"<doctest {test.name}[{k}]>", example.source.splitlines(keepends=True)
                monkeypatch.setitem(linecache.cache, name, (len(example.source), None, lines, name))
            test.globs, report = vars(module), []  # the parser would work on a copy
            runner = doctest.DocTestRunner(verbose=False, optionflags=FLAGS)
            assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)
        else:
            exec(compile("\n" * line + source, str(page), "exec"), vars(module))
    return module


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page, monkeypatch)


def test_readme_has_an_example():
    assert BLOCK.search(PAGES[0].read_text(encoding="utf-8"))


def test_blocks_of_both_kinds_share_a_namespace(tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\na = 1\n```\n```sh\nmake demo\n```\n```python\n>>> b = a + 1\n>>> b\n2\n```\n"
        "- In a list:\n  ```python\n  c = b + 1\n  ```\n"
    )
    assert run_page(page, monkeypatch).c == 3


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [("1 / 0", ZeroDivisionError, "division"), (">>> 1 + 1\n3", AssertionError, "line 3")],
)
def test_a_wrong_block_fails(source, error, message, tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text(f"# Title\n```python\n{source}\n```\n")
    with pytest.raises(error, match=message):
        run_page(page, monkeypatch)
