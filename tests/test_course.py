"""The course's exercises, figures and citations. `test_docs.py` checks the output that its lessons print."""

import ast
import doctest
import re
import runpy
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest
from nbclient import NotebookClient

import autodiff as ad
from autodiff import extend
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
    names = {"__name__": "lesson"}
    run(teaching, names)
    taught = dict(names)
    for exercise in exercises:
        names.clear()
        names.update(taught)  # a student may skip the exercises before this one
        starter, solution = exercise.split("<summary>Solution</summary>")
        (marker,) = re.findall(r"^>>> (ad\.check_grads\(.*)$", starter, re.MULTILINE)
        run(starter, names)
        assert eval(marker, names) == "fail", exercise
        run(solution, names)
        assert eval(marker, names) == "pass", exercise


def test_the_index_lists_the_lessons_and_each_leads_to_the_next():
    names = [lesson.name for lesson in LESSONS]
    assert len(names) == 12
    assert re.findall(r"\]\((\d+-[\w-]+\.md)\)", (COURSE / "index.md").read_text(encoding="utf-8")) == names
    for lesson, following in zip(LESSONS, [*names[1:], "index.md"], strict=True):
        assert lesson.read_text(encoding="utf-8").endswith(f"]({following}).\n")


@pytest.mark.parametrize(
    "lesson", [each for each in LESSONS if "reading" not in each.name], ids=lambda x: x.stem
)
def test_a_lesson_uses_public_names_alone(lesson):
    code = "".join(BLOCK.findall(lesson.read_text(encoding="utf-8")))
    assert set(re.findall(r"(?:from|import) autodiff.*", code)) <= {
        "import autodiff as ad",
        "from autodiff import extend",
    }
    assert set(re.findall(r"\bad\.(\w+)", code)) <= set(ad.__all__)
    assert set(re.findall(r"\bextend\.(\w+)", code)) <= set(extend.__all__)


def test_the_notebooks_are_those_that_the_lessons_give(tmp_path):
    runpy.run_path(str(COURSE / "notebooks.py"))["main"](tmp_path)
    built, kept = (
        {path.name: nbformat.read(path, 4) for path in folder.glob("*.ipynb")}
        for folder in (tmp_path, COURSE / "notebooks")
    )
    assert len(built) == len(LESSONS) and built == kept, "Run python docs/course/notebooks.py."


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)
@pytest.mark.sweep(one_in=3)
def test_a_notebook_runs_in_jupyter_and_leaves_its_exercises_to_the_student(lesson, tmp_path):
    notebook = nbformat.read(COURSE / "notebooks" / f"{lesson.stem}.ipynb", 4)
    nbformat.validate(notebook)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    exercises = lesson.read_text(encoding="utf-8").count("### Exercise ")
    assert [data.get("text/plain") for data in shown].count("'fail'") >= exercises
    if "backpropagation" in lesson.name:
        assert any("<iframe srcdoc=" in data.get("text/html", "") for data in shown)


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
    cited = set(re.findall(r"`([A-Za-z_][\w.]*)`", READING)) - {"f", "gradient", "ad.grad", "with", "np.sin"}
    assert cited
    assert not cited - defined
    for file, name in re.findall(r"^\| `(\S+)` \| `(\S+)` \|", READING, re.MULTILINE):
        assert name in set(defined_in(file))


def test_the_example_of_the_reading_runs_the_code_that_it_walks_through():
    names, ran = {}, set()
    run(READING.split("## The way in")[0], names)
    sys.setprofile(lambda frame, event, _: ran.add(frame.f_code.co_qualname))
    try:
        names["gradient"](names["f"], 2.0)
    finally:
        sys.setprofile(None)
    walk = READING[READING.index("## The number is wrapped") : READING.index("## Forward mode")]
    cited = set(re.findall(r"`([A-Z]\w+\.\w+|array_ufunc)`", walk))
    assert len(cited) >= 10 and cited <= ran


def test_the_reading_quotes_the_source_as_it_stands():
    sources = [(ROOT / file).read_text(encoding="utf-8") for file in CITED_FILES]
    quotes = re.findall(r"^```text\n(.*?)^```", READING, re.MULTILINE | re.DOTALL)
    assert quotes
    for quote in quotes:
        indented = [textwrap.indent(quote, "    " * depth) for depth in range(4)]
        assert any(form in source for form in indented for source in sources), quote
