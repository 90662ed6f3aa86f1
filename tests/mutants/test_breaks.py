"""The breaks of `make mutants` still fit the source, and the runner tells a catch from anything else."""

import ast

import pytest

from tests.mutants.run import BREAKS, ROOT, verdict


@pytest.mark.parametrize("name", BREAKS)
def test_a_break_still_fits_its_file(name):
    change = BREAKS[name]
    source = (ROOT / "autodiff" / change["file"]).read_text(encoding="utf-8")
    assert source.count(change["old"]) == 1, "restate this break in tests/mutants/breaks.toml"
    assert ast.dump(ast.parse(source.replace(change["old"], change["new"]))) != ast.dump(ast.parse(source))
    assert all((ROOT / "tests" / tests).exists() for tests in change["tests"])


@pytest.mark.parametrize(
    ("claim", "expected"), [("two == 2", "caught"), ("two > 0", "SURVIVED"), ("two < 0", "UNDECIDED")]
)
def test_only_a_test_that_passes_when_sound_catches_a_break(claim, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    for folder in ("autodiff", "tests"):
        (tmp_path / folder).mkdir()
    (source := tmp_path / "autodiff" / "__init__.py").write_text("two = 2")
    (tmp_path / "tests" / "test_two.py").write_text(f"from autodiff import two\ndef test(): assert {claim}")
    change = {"file": "__init__.py", "old": "2", "new": "3", "tests": ["test_two.py"]}
    assert verdict(tmp_path, change).startswith(expected)
    assert source.read_text() == "two = 2"
