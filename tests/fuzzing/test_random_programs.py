"""A quick run of random programs through every engine, and proof that the comparison can fail."""

import json
from unittest import mock

import numpy as np
import pytest

import autodiff as ad
from tests.fuzzing import oracle
from tests.fuzzing.__main__ import main
from tests.fuzzing.comparison import ENGINES, Fault, compare, engines_for
from tests.fuzzing.namespaces import TRACKED
from tests.fuzzing.programs import Program, generate, inputs_of
from tests.fuzzing.shrinking import fault_of, shrink


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_random_programs(first):
    for seed in range(first, first + 50):
        try:
            compare(generate(seed), engines_for(seed))
        except Fault as fault:
            fault.add_note(f"Shrink it with: python -m tests.fuzzing --show {seed}")
            raise


def test_a_rule_that_is_wrong_in_every_engine_is_caught_by_the_oracle_and_shrunk():
    wrong = ad.primitive(np.sin)
    wrong.defvjp(lambda g, out, x: (g * np.cos(x) * 1.00001,))
    program = Program(("b = b * s", "for n in range(2): a = wave(a)", "c[0] += b"), layout="Fortran")
    with mock.patch.dict(TRACKED, wave=wrong):
        assert fault_of(program, ENGINES).kind == ("finite_differences", "WrongNumbers")
        small = shrink(program, lambda other: getattr(fault_of(other, ENGINES), "kind", None))
    assert small == Program(("a = wave(a)",), shape=(3,))


def test_the_oracle_does_not_judge_a_kink():
    y = Program(()).arguments(0)[0]["rest"][0]
    program = Program((f"s = abs(s - {y[0]})",))
    assert oracle.slope(program, inputs_of(np.ones((3, 3)), np.ones(3), 1.0)) is None


def test_a_run_resumes_where_it_stopped(tmp_path, capsys):
    log = tmp_path / "log"
    for count in "2", "5":
        with mock.patch("tests.fuzzing.__main__.gc"), mock.patch("tests.fuzzing.__main__.faulthandler"):
            assert main(["--first", "1", "--count", count, "--log", str(log), "--resume"]) == 0
    assert [json.loads(line)["seeds"] for line in log.read_text().splitlines()] == [[1, 2], [3, 4, 5]]
    assert "5 programs" in capsys.readouterr().out
