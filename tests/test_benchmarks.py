"""The benchmarks measure right answers, notice wrong ones and print what they measured."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks import cases, contenders, markdown, memory, probes, tables, timing
from benchmarks.__main__ import main, parse
from benchmarks.contest import Measurement
from benchmarks.workloads import WORKLOADS

PROGRAMS = WORKLOADS | {
    "identity": probes.identity,
    "scalar chain": partial(probes.chain, operations=100),
    "array chain": partial(probes.chain, operations=100, shape=(3,)),
    "read": partial(probes.read_elements, n=50),
    "write": partial(probes.write_elements, n=50),
    "update": partial(probes.update_elements, n=50),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_both_modes_match_the_complex_step(name):
    library, build = contenders.load_autodiff(), PROGRAMS[name]
    f, x = build(np, np.asarray)
    v = np.random.default_rng(0).normal(size=np.shape(x))
    stepped = f(x + 1e-30j * v)
    expected = stepped.real, stepped.imag / 1e-30

    value, gradient = cases.gradient(library, build)()
    assert_allclose((value, np.sum(gradient * v)), expected, rtol=1e-10)
    assert_allclose(cases.tangent(library, build)(), expected, rtol=1e-10)


def test_the_custom_gradient_case():
    assert cases.custom_gradient(contenders.load_autodiff())() == (0.25, 1.0)


def measurement(*gradients, **quantities):
    return Measurement(results=[[np.array(1.0), np.array(gradient)] for gradient in gradients], **quantities)


@pytest.mark.parametrize(
    ("warm_gradient", "faults"),
    [([1.0, 2.0 + 1e-14], 0), ([1.0, 2.000001], 1), ([1.0, np.nan], 1), ([[1.0, 2.0]], 1)],
)
def test_a_disagreement_is_a_fault(warm_gradient, faults):
    run = tables.Run(["autodiff", "autograd"], [], 1.0)
    run.check("f", {"autodiff": measurement([1.0, 2.0], warm_gradient), "autograd": measurement([1.0, 2.0])})
    assert len(run.faults) == faults


def test_a_failure_in_a_process_is_a_fault():
    run = tables.Run(["autodiff"], [], 0.01)
    run.measure("f", partial(cases.gradient, build=None))
    assert run.faults == ["f: autodiff raised TypeError: 'NoneType' object is not callable"]


@pytest.mark.parametrize(
    ("seconds", "peak", "expected"),
    [
        (0.5, 900, ["| 2x | ≥ 1.2x: met |", "| 0.9x | ≤ 1x: met |"]),
        (0.9, 1100, ["| 1.11x | ≥ 1.2x: MISSED |", "| 1.1x | ≤ 1x: MISSED |"]),
    ],
)
def test_ratios_are_held_against_targets(seconds, peak, expected, monkeypatch):
    measured = {"autodiff": Measurement(seconds, peak), "autograd": Measurement(1.0, 1000)}
    monkeypatch.setattr(tables, "contest", lambda *args: measured)
    sections = tables.gradient_tables(tables.Run(list(measured), ["mlp"], 1.0))
    for section, cells in zip(sections, expected, strict=True):
        assert cells in " ".join(section.split())


@pytest.mark.parametrize(
    ("durations", "compiles", "fastest"),
    [
        ([0.9] + [0.25] * 4, False, 0.25),  # enough calls
        ([3.0] + [0.0625] * 7, True, 0.0625),  # enough time, with the pause to compile left out
        ([9.0, 8.0, 7.0, 0.5, 0.5], True, 0.5),  # slow only while it compiles
        ([5.0], False, 5.0),
    ],
)
def test_warm_up_stops_when_it_should(durations, compiles, fastest, monkeypatch):
    remaining = iter(durations)
    monkeypatch.setattr(timing, "time_batch", lambda call, count: next(remaining))
    assert timing.warm_up(None, 1.0, compiles) == fastest
    assert list(remaining) == []


def test_a_call_is_given_up_at_its_limit():
    def endless():
        while True:
            pass

    assert timing.call_within(endless, 0.01) is None
    assert timing.call_within(lambda: 1, 60) == 1


@pytest.mark.parametrize("peak", [memory.traced_peak, memory.resident_peak])
def test_peak_memory_counts_a_temporary(peak):
    measured = peak(lambda: np.ones(8_000_000).sum())
    if measured is None:
        pytest.skip("this system does not report the resident set")
    assert measured == pytest.approx(64e6, rel=0.1)


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (markdown.duration, 0.0012345, "1.23 ms"),
        (markdown.duration, 0.00099996, "1 ms"),
        (markdown.size, 0, "0 B"),
        (markdown.size, None, "-"),
        (markdown.factor, 1234.5, "1230x"),
    ],
)
def test_quantities_have_three_digits(show, value, text):
    assert show(value) == text


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("", list(tables.TABLES)), ("-w mlp", ["gradient"]), ("-w bounce", ["gradient", "forward"])],
)
def test_workloads_choose_their_tables(arguments, expected):
    assert parse(arguments.split())[0] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-w nothing", "invalid choice"),
        ("-s 0", "positive"),
        ("-l torch", "torch is not installed"),
        ("-t forward -w mlp", "no row"),
    ],
)
def test_bad_options_are_refused(arguments, message, capsys, monkeypatch):
    monkeypatch.setattr(contenders, "find_spec", lambda package: None)
    with pytest.raises(SystemExit):
        parse(arguments.split())
    assert message in capsys.readouterr().err


def test_the_command_prints_time_and_memory(capsys):
    assert main(["-l", "autodiff", "-t", "gradient", "startup", "-w", "tiny", "-s", "0.01"]) == 0
    rows = [line.split("|")[1:3] for line in capsys.readouterr().out.splitlines() if "tiny" in line]
    assert [figure.split()[1][-1] for _, figure in rows] == ["s", "B", "s"]
