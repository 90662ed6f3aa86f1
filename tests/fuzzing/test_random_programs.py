"""A quick run of random programs through every engine, and proof that the comparison can fail."""

import json
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.fuzzing import comparison, oracle
from tests.fuzzing.__main__ import main
from tests.fuzzing.comparison import ENGINES, ILL_CONDITIONED, Fault, compare, engines_for
from tests.fuzzing.conditioning import Wobble
from tests.fuzzing.namespaces import TRACKED
from tests.fuzzing.programs import Program, generate, inputs_of, outputs_of
from tests.fuzzing.shrinking import fault_of, shrink


@pytest.mark.parametrize("first", range(0, 300, 50))
@pytest.mark.sweep(one_in=2)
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


def test_wobble_is_the_next_derivative_times_the_last_place():
    program, ones = Program(("a = np.sin(300 * x)",)), np.ones((3, 3))
    x = program.arguments(0)[0]["x"]
    wobble = Wobble(program, 0, outputs_of(ones), inputs_of(ones, np.ones(3), 1.0), unit=1e-7)
    slope, bend = abs(300 * np.cos(300 * x) * x), abs(300**2 * np.sin(300 * x) * x)
    assert_allclose(wobble.value["first"], 1e-7 * slope, rtol=0.05)
    assert_allclose([wobble.tangent["first"], wobble.gradient["x"]], [1e-7 * bend] * 2, rtol=0.05)


def test_a_kink_is_no_wobble():
    y = Program(()).arguments(0)[0]["rest"][0]
    v = inputs_of(np.ones((3, 3)), np.ones(3), 1.0)
    wobble = Wobble(Program((f"s = abs(s - {y[0]})",)), 0, outputs_of(1.0), v, unit=1e-7)
    assert abs(oracle.flat([wobble.tangent, wobble.gradient])).max() < 1e-9


@pytest.mark.parametrize("seed", [31322, 37406, 71460, 78455])
def test_a_program_that_amplifies_rounding_is_counted(seed):
    with mock.patch.multiple(comparison, _SINGLE=1e-6, _DOUBLE=1e-12):  # so that any machine's engines differ
        assert compare(generate(seed))[ILL_CONDITIONED]


@pytest.mark.parametrize(("dtypes", "factor"), [("ddd", 1.00001), ("fff", 1.01)])
def test_a_wrong_rule_is_not_put_down_to_rounding(dtypes, factor):
    wrong = ad.primitive(np.sin)
    wrong.defvjp(lambda g, out, x: (g * np.cos(x) * factor,))
    program = Program(("a = wave(a * 300)",), dtypes=dtypes)
    assert not fault_of(program, ENGINES)
    with mock.patch.dict(TRACKED, wave=wrong):
        assert fault_of(program, ENGINES).kind == ("finite_differences", "WrongNumbers")


def test_rounding_excuses_only_the_numbers_that_it_moves():
    program = Program(("a = swell(np.sin(a * 1e5) / 2)", "b = wave(b)"), shape=(3,), dtypes="fff")
    assert compare(program, ["reference"]) == {"passed reference": 1}
    with mock.patch.dict(TRACKED, wave=lambda b: np.sin(b) + 1e-3):
        assert fault_of(program, ["reference"]).kind == ("reference", "WrongNumbers")
    with mock.patch.dict(TRACKED, swell=lambda a: a * np.cos(a) + 1e-3):
        assert compare(program, ["reference"])[ILL_CONDITIONED]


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
