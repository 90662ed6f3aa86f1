"""``autodiff grad`` and ``autodiff explain``: functions in files, what is printed, and what is written."""

import io
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from autodiff.cli import CLOSED_PIPE, run

ROOT = Path(__file__).parents[2]
MODEL = """
import math, numpy as np
def loss(w, rate=2.0, shift=0.0, *, scale=1.0):
    print("calling")
    return scale * rate * np.sum(w**2) + shift
def power(x, n: int): return np.prod(np.stack([x for _ in range(n)]))
def loop(x, n): return sum(x for _ in range(n))
def pick(x, i): return np.sum(x[i])
def layers(p): return np.sum(p["a"] * p["b"])
def silent(x): x * x
def fails(x): raise ValueError("\\x1b[31m[bold]red\\nline")
def countdown(x, n): return x if n == 0 else x * countdown(x, n - 1)
def keyed(x, *, mode, argnums): return x * mode + argnums
def filled(x):
    y = np.zeros(2)
    y[0] = math.exp(x)
    return float(3 * y.sum())
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "lesson.py").write_text(MODEL)
    np.save(tmp_path / "i.npy", [1, 1])
    np.savez(tmp_path / "p.npz", a=[1.0, 2.0], b=[3.0, 4.0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("lesson", None)


def output(line, encoding="utf-8"):
    out = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    assert run(shlex.split(line), out) == 0
    out.seek(0)
    return out.read()


@pytest.mark.parametrize(
    ("line", "value", "gradient"),
    [
        ("lesson.py:loss w=[1,2]", 10, {"w": [4, 8]}),
        ("lesson.py:loss scale=3 shift=1 w=1", 7, {"scale": 2, "shift": 1, "w": 12}),
        ("lesson.py:power x=2 n=3", 8, {"x": 12}),
        ("lesson.py:pick x=[1,2] i=i.npy", 4, {"x": [0, 2]}),
        ("lesson.py:layers p=p.npz", 11, {"p": {"a": [3, 4], "b": [1, 2]}}),
        ("lesson.py:keyed x=2 mode=3 argnums=1", 7, {"x": 3, "mode": 2, "argnums": 1}),
        ("sum(i^-1) i=i.npy", 2, {"i": [-1, -1]}),
        ("|z^2| z=2j", 4, {"z": {"real": 0, "imag": 4}}),
    ],
)
def test_grad_and_explain_take_the_same_calls(line, value, gradient):
    result = json.loads(output(f"grad {line} --json"))
    assert (result["value"], result["gradient"]) == (value, gradient)
    assert output(f"explain {line}").splitlines()[0].endswith(f"= {value}")


def test_a_count_that_ends_a_recursion_is_to_be_annotated(capsys):
    assert run(["grad", "lesson.py:countdown", "x=1", "n=2"], io.StringIO()) == 2
    assert "n: int" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["grad", "explain"])
@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("lesson.py:loss rate=1", "needs a value for w"),
        ("lesson.py:loss w=1 r=1", "It takes: w, rate, shift, scale"),
        ("lesson.py w=1", "FILE:NAME"),
        ("absent.py:loss w=1", "does not exist"),
        ("lesson.py:power x=1 n=1.5", "whole number"),
        ("lesson.py:loop x=1 n=2", "n: int"),
        ("lesson.py:fails x=1", "line 11 of lesson.py: ValueError: \\x1b[31m[bold]red line"),
        ("x=1 y=2", "The expression comes first"),
        ("x[5] x=[1,2]", "column 2"),
    ],
)
def test_a_wrong_call_gets_one_line(command, line, advice, capsys):
    assert run([command, *line.split()], io.StringIO()) == 2
    (told,) = capsys.readouterr().err.splitlines()
    assert advice in told


def test_a_missing_return_is_named(capsys):
    assert run(["grad", "lesson.py:silent", "x=1"], io.StringIO()) == 2
    assert "returns None" in capsys.readouterr().err


@pytest.mark.parametrize(("mode", "column"), [("reverse", "adjoint"), ("forward", "tangent")])
def test_explain_shows_either_mode(mode, column):
    table = output(f"explain -x^2*y x=3 y=2 --mode {mode}")
    assert column in table and "-x^2*y" in table and "∂f/∂x = -12" in table and "∂f/∂y = -9" in table


def test_explain_writes_a_page_and_a_graph():
    assert "adjoint" in output("explain x^2 x=3 --html page.html --dot graph.dot")
    assert "<html" in Path("page.html").read_text(encoding="utf-8")
    graph = output("explain x^2 x=3 --dot")
    assert graph.startswith("digraph") and graph.strip() == Path("graph.dot").read_text("utf-8").strip()


def test_explain_writes_what_a_class_needs():
    call = "explain sum((A@x)^2) A=[[1,2],[3,4]] x=[1,0]"
    assert r"\bar{x} &=" in output(f"{call} --latex") and r"\dot{x}" in output(
        f"{call} --mode forward --latex"
    )
    assert output(f"{call} --svg").startswith("<svg")
    assert "____" in output(f"{call} --worksheet --standalone --latex sheet.tex --html sheet.html")
    assert (
        Path("sheet.tex").read_text().startswith(r"\documentclass")
        and "20" not in Path("sheet.tex").read_text()
    )
    assert "[20, 28]" in output(f"{call} --svg graph.svg") and Path("graph.svg").stat().st_size
    assert "local derivative" in output(f"{call} --view table")


@pytest.mark.parametrize(
    "options",
    [
        *["--html absent/a.html", "--dot .", "--dot y=1", "--html lesson.py", "--html a --dot a"],
        *["--latex --svg", "--latex a --svg ./a", "--worksheet --svg", "--open softmax", "--turn 0"],
    ],
)
def test_a_bad_destination_gets_one_line(options, capsys):
    out = io.StringIO()
    assert run(["explain", "x^2", "x=3", *options.split()], out) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1 and not out.getvalue()
    assert Path("lesson.py").read_text() == MODEL


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_narrow_encoding_stays_legible(encoding):
    assert "df/dx = 6" in output("explain x^2 x=3", encoding)
    assert "df/d\\u03b8 = 6" in output("grad θ^2 θ=3", encoding)
    assert "&#8706;f" in output("explain x^2 x=3 --dot", encoding)


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    words = [sys.executable, "-m", "autodiff", "grad", "x^2", "x=3"]
    done = subprocess.run(words, cwd=ROOT, stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (done.returncode, done.stderr) == (CLOSED_PIPE, b"")


def test_the_manual_shows_real_output(capsys):
    page = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    sessions = re.findall(r"^\$ autodiff (.*)\n((?:[^$`].*\n)*)", page, re.MULTILINE)
    assert sessions
    for line, expected in sessions:
        out = io.StringIO()
        run(shlex.split(line), out)
        assert (out.getvalue() + capsys.readouterr().err).split() == expected.split()


def test_a_function_in_a_file_may_use_math_and_fill_plain_arrays():
    assert json.loads(output("grad lesson.py:filled x=0 --json"))["gradient"] == {"x": 3.0}
    text = output("explain lesson.py:filled x=0")
    assert text.startswith("filled(x=0) = 3") and "∂filled/∂x = 3" in text
