"""``autodiff check``, from the command line to the exit code."""

import io
import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from autodiff.cli import run
from autodiff.cli.models import split_reference

FILES = {
    "model.py": """
import sys
import numpy as np
from neighbour import SCALE
def loss(x): return SCALE * np.sum(np.sin(x))
def grad(x): return SCALE * np.cos(x)
def wrong(x): return -grad(x)
def kink(x): return np.abs(x)
def pair(x, y): return np.sum(x * y)
def both(x): return loss(x), grad(x)
def product(v, x): return np.sum(v * grad(x))
def pullback(v, x): return v * grad(x)
def curvature(x): return np.diag(-SCALE * np.sin(x))
def by_y(x, y): return x
def by_both(x, y): return y, x
def leaves(x): sys.exit(0)
""",
    "neighbour.py": "SCALE = 2.0",
    "random.py": "def f(x): return x**3",
    "package/__init__.py": "",
    "package/constants.py": "SCALE = 2.0",
    "package/inner.py": "from .constants import SCALE\ndef f(x): return SCALE * x**3",
    "broken.py": "\nraise RuntimeError('two\\nlines')",
    "typo.py": "def f(:",
    "script.py": "raise SystemExit(0)",
    "loud/model.py": """
import atexit, os
print("importing")
atexit.register(print, "leaving")
def loss(x):
    os.write(1, b"calling")
    return x**3
""",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, source in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    np.save(tmp_path / "x.npy", [0.3, 0.9])
    (tmp_path / "x.csv").write_text("x\n0.3\n0.9\n")
    (tmp_path / "pair.json").write_text('{"y": [1, 2], "x": [3, 4]}')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__file__")):
            del sys.modules[name]


def check(line):
    out = io.StringIO()
    return run(["check", *line.split()], out), out.getvalue()


@pytest.mark.parametrize(
    ("line", "code", "text"),
    [
        ("model.py:loss --at x.npy", 0, "x = float64[2]"),
        ("model.py:loss --at x.npy --gradient model.py:grad", 0, "loss: pass"),
        ("model.py:loss --at x.npy --gradient model.py:wrong", 1, "loss: fail"),
        ("model.py:kink --at 0", 3, "kink: inconclusive"),
        ("model.py:pair --at -1,2 -1e-2", 0, "x = float64[2], y = -0.01"),
        ("model.py:pair --at -1+2j --at 3", 0, "x = (-1+2j), y = 3.0"),
        ("model.py:loss --at 1 --order 3", 0, "order 3"),
        ("package.inner:f --at 1", 0, "f: pass"),
        ("scipy.optimize:rosen --gradient scipy.optimize:rosen_der --at x.csv", 0, "x = float64[2]"),
        ("model:loss --gradient model:wrong --at x.csv", 1, "flipped sign"),
        ("model:both --gradient --at x.csv", 0, "given gradient: pass"),
        ("model:loss --vjp model:pullback --jvp model:product --at x.csv", 0, "dot-product"),
        ("model:loss --gradient model:grad --hessian model:curvature --at x.csv", 0, "given hessian: pass"),
        ("model:loss --hvp model:pullback --at x.csv", 1, "given hvp: fail"),
        ("model:pair --gradient model:by_y --argnums 1 --at pair.json", 0, "all 2 inputs"),
        ("model:pair --gradient model:by_y --argnums x --at pair.json", 1, "d out / d x["),
        ("model:pair --gradient model:by_both --argnums 0,1 --at pair.json", 0, "in 2 arrays"),
        ("random.py:f --at 1", 0, "f: pass"),
        ("package/inner.py:f --at 1", 0, "f: pass"),
    ],
)
def test_verdicts(line, code, text):
    found, output = check(line)
    assert (found, text in output) == (code, True), output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.py:loss", "required: --at"),
        ("model.py --at 1", "FILE:NAME"),
        (r"C:\work\model.py --at 1", "FILE:NAME"),
        ("absent.py:loss --at 1", "absent.py does not exist"),
        ("package:f --at 1", "is a folder"),
        ("absent.inner:f --at 1", "no module named absent,"),
        ("package.absent:f --at 1", "no module named package.absent,"),
        ("broken:f --at 1", "failed to import"),
        ("model:loss --at 1 --vjp model:grad", "(v, *args)"),
        ("model:loss --at 1 --hessian model:curvature --order 1", "--hessian is of second order"),
        ("model:loss --at 1 --argnums 3", "out of range"),
        ("model:loss --at 1 --gradient", "(value, gradient)"),
        ("model.py:los --at 1", "Did you mean: loss"),
        ("model.py:SCALE --at 1", "not a function"),
        ("broken.py:f --at 1", "at line 2: RuntimeError: two lines"),
        ("typo.py:f --at 1", "SyntaxError"),
        ("script.py:f --at 1", "__main__"),
        ("model.py:leaves --at 1", "SystemExit"),
        ("model.py:loss --at absent.npy", "absent.npy does not exist"),
        ("model.py:loss --at 1 2", "too many"),
        ("model.py:pair --at 1", "'y'"),
        ("model.py:loss --at 1 --gradient model.py:pair", "fit pair(x, y)"),
        ("model.py:loss --at 1 --gradient model.py:grad --order 2", "first order"),
        ("model.py:loss --at 1 --order 0", "at least 1"),
        ("model.py:loss --at 1 --seed -1", "at least 0"),
    ],
)
def test_a_wrong_call_is_one_line(line, message, capsys):
    assert check(line) == (2, "")
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error


def test_the_version_is_that_of_the_package():
    declared = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["version"]
    with pytest.raises(SystemExit, match="0"):
        run(["--version"], out := io.StringIO())
    assert out.getvalue() == f"autodiff {declared}\n"


def test_a_drive_letter_belongs_to_the_file():
    assert split_reference(r"C:\my work\model.py:net.loss") == (r"C:\my work\model.py", "net.loss")


def test_json_is_all_that_a_loud_model_leaves_on_standard_output():
    done = subprocess.run(
        [sys.executable, "-m", "autodiff", *"check model.py:loss --at 2 --json --seed 5".split()],
        cwd="loud",
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["verdict"], report["seed"]) == ("pass", 5)
    assert all(word in done.stderr for word in ("importing", "calling", "leaving"))
