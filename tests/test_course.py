"""The course's exercises, figures and citations. `test_docs.py` checks the output that its lessons print."""

import ast
import doctest
import re
import runpy
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.test_docs import BLOCK, PROMPT

ROOT = Path(__file__).parents[1]
COURSE = ROOT / "docs" / "course"
LESSONS = sorted(COURSE.glob("[0-9]*-*.md"), key=lambda path: int(path.name.partition("-")[0]))
READING = (COURSE / "9-reading-the-core.md").read_text(encoding="utf-8").split("## Exercises")[0]
CITED_FILES = sorted(set(re.findall(r"`(autodiff/[\w/]+\.py)`", READING)))


def run(text, names):
    for block in BLOCK.findall(text):
        examples = doctest.DocTestParser().get_examples(block)
        exec("".join(example.source for example in examples) if PROMPT.search(block) else block, names)


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)
def test_the_marker_fails_each_starter_and_passes_its_solution(lesson, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    teaching, *exercises = lesson.read_text(encoding="utf-8").split("### Exercise ")
    assert 1 <= len(exercises) <= 3
    taught = {"__name__": "lesson"}
    run(teaching, taught)
    for exercise in exercises:
        names = dict(taught)  # a student may skip the exercises before this one
        starter, solution = exercise.split("<summary>Solution</summary>")
        (marker,) = re.findall(r"^>>> (ad\.check_grads\(.*)$", starter, re.MULTILINE)
        run(starter, names)
        assert eval(marker, names) == "fail", exercise
        run(solution, names)
        assert eval(marker, names) == "pass", exercise


def test_the_index_lists_the_lessons_and_each_leads_to_the_next():
    names = [lesson.name for lesson in LESSONS]
    assert len(names) == 10
    assert re.findall(r"\]\((\d+-[\w-]+\.md)\)", (COURSE / "index.md").read_text(encoding="utf-8")) == names
    for lesson, following in zip(LESSONS, [*names[1:], "index.md"], strict=True):
        assert lesson.read_text(encoding="utf-8").endswith(f"]({following}).\n")


def test_the_script_draws_just_the_figures_that_the_lessons_show(tmp_path):
    pytest.importorskip("matplotlib")
    runpy.run_path(str(COURSE / "figures" / "draw.py"))["main"](tmp_path)
    text = "".join(lesson.read_text(encoding="utf-8") for lesson in LESSONS)
    shown = set(re.findall(r"!\[[^\]]+\]\(figures/([^)]+)\)", text))
    assert shown == {path.name for path in tmp_path.iterdir()}
    assert shown == {path.name for path in (COURSE / "figures").glob("*.svg")}
    for name in shown:
        assert ElementTree.parse(tmp_path / name).getroot().tag.endswith("svg")
        assert (tmp_path / name).stat().st_size < 100_000


def defined_in(file):
    """The functions, classes and methods of a source file."""
    for item in ast.parse((ROOT / file).read_text(encoding="utf-8")).body:
        if isinstance(item, ast.FunctionDef | ast.ClassDef):
            yield item.name
            yield from (f"{item.name}.{part.name}" for part in item.body if isinstance(part, ast.FunctionDef))


def test_the_reading_covers_every_file_of_the_core():
    core = {path.relative_to(ROOT).as_posix() for path in (ROOT / "autodiff" / "core").glob("[!_]*.py")}
    assert core <= set(CITED_FILES)


def test_the_reading_cites_names_that_its_files_define():
    defined = {name for file in CITED_FILES for name in defined_in(file)}
    cited = set(re.findall(r"`([A-Za-z_][\w.]*)`", READING)) - {"f", "with", "np.sin"}
    assert cited
    assert not cited - defined
    for file, name in re.findall(r"^\| `(\S+)` \| `(\S+)` \|", READING, re.MULTILINE):
        assert name in set(defined_in(file))


def test_the_reading_quotes_the_source_as_it_stands():
    sources = [(ROOT / file).read_text(encoding="utf-8") for file in CITED_FILES]
    quotes = re.findall(r"^```text\n(.*?)^```", READING, re.MULTILINE | re.DOTALL)
    assert quotes
    for quote in quotes:
        indented = [textwrap.indent(quote, "    " * depth) for depth in range(4)]
        assert any(form in source for form in indented for source in sources), quote
