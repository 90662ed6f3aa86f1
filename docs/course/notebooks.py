"""Builds a Jupyter notebook from each lesson. Run ``python docs/course/notebooks.py`` after editing one."""

import doctest
import re
from collections.abc import Iterator
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

COURSE = Path(__file__).parent
# A solution is matched whole, so that it stays text, and is not run before the student has tried.
PIECE = re.compile(r"^<details.*?^</details>|^```(python|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)
CODE_OR_LINK = re.compile(r"(`+).*?\1|\]\((?P<path>[^)\s:#]+)(?P<anchor>#[^)\s]*)?\)", re.DOTALL)
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def relinked(match: re.Match[str]) -> str:
    """A link as it is seen from the folder of the notebooks."""
    if (path := match["path"]) is None:
        return match[0]
    is_lesson = re.fullmatch(r"\d+-[\w-]+\.md", path)
    return f"]({path.removesuffix('md')}ipynb)" if is_lesson else f"](../{path}{match['anchor'] or ''})"


def prose(text: str) -> Iterator[nbformat.NotebookNode]:
    if text.strip():
        yield new_markdown_cell(CODE_OR_LINK.sub(relinked, text.strip()))


def cells(lesson: str) -> Iterator[nbformat.NotebookNode]:
    """A block with prompts is cut after each example that shows something."""
    start = 0
    for piece in PIECE.finditer(lesson):
        if not piece[1]:
            continue
        yield from prose(lesson[start : piece.start()])
        start, source = piece.end(), piece[2] if piece[1] == "python" else ""
        for example in doctest.DocTestParser().get_examples(piece[2]):
            source += example.source
            if example.want:
                yield new_code_cell(source.rstrip())
                source = ""
        if source:
            yield new_code_cell(source.rstrip())
    yield from prose(lesson[start:])


def main(folder: Path = COURSE / "notebooks") -> None:
    folder.mkdir(exist_ok=True)
    for lesson in COURSE.glob("[0-9]*-*.md"):
        found = list(cells(lesson.read_text(encoding="utf-8")))
        for number, cell in enumerate(found):
            cell.id = f"cell-{number}"  # a random one would change the file on every build
        nbformat.write(
            new_notebook(cells=found, metadata={"kernelspec": KERNEL}), folder / f"{lesson.stem}.ipynb"
        )


if __name__ == "__main__":
    main()
