"""The benchmarks measure right answers, notice wrong ones and print what they measured."""

import json
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.core.tape import Tape
from benchmarks import (
    cases,
    chart,
    contenders,
    eager_tables,
    jit_tables,
    markdown,
    memory,
    page,
    probes,
    programs,
    scaling,
    tables,
    timing,
)
from benchmarks.__main__ import main, parse
from benchmarks.compiling import Compilation
from benchmarks.contest import Measurement
from benchmarks.fields import FIELDS
from benchmarks.hard_cases import HARD_CASES
from benchmarks.run import Run
from benchmarks.workloads import WORKLOADS
from tests.engines import kernels_at_once

PROGRAMS = WORKLOADS | {
    "identity": probes.identity,
    "branches": probes.branches,
    "stencil": programs.stencil,
    "nbody": programs.nbody,
    "regression": programs.regression,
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


@pytest.mark.parametrize(
    "name", ["cloth", "elasticity", "power_flow", "survival", "resolvents", "softmax_regression"]
)
@pytest.mark.sweep(one_in=3)
def test_compiled_programs_match_their_plain_values_and_central_differences(name):
    f, x = (FIELDS | HARD_CASES)[name](np, lambda array: array)
    gradient, v = ad.jit(ad.value_and_grad(f)), np.random.default_rng(0).normal(size=x.shape)
    with kernels_at_once():
        gradient(0.999 * x)
        value, slope = gradient(x)
    # A function that captures a large array is recorded once more, to read that in place.
    is_read_in_place = "is read on each call" in gradient.report()
    assert f": {1 + is_read_in_place} recording" in gradient.report()
    assert value == pytest.approx(f(x), rel=1e-10)
    assert np.vdot(slope, v) == pytest.approx((f(x + 1e-7 * v) - f(x - 1e-7 * v)) / 2e-7, rel=1e-4)


def test_the_gaussian_process_matches_central_differences():
    f, x = programs.gaussian_process(np, np.asarray)  # a complex Cholesky factor is not analytic
    expected = [(f(x + step) - f(x - step)) / 2e-5 for step in 1e-5 * np.eye(x.size)]
    gradient = cases.gradient(contenders.load_autodiff(), programs.gaussian_process)()[1]
    assert_allclose(gradient, expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["pendulum", "indexed", "bounce", "lorenz96", "rnn"])
def test_the_rewrites_for_jax_are_the_same_functions(name):
    jax = pytest.importorskip("jax")
    from benchmarks.jax_forms import FORMS

    f, x = WORKLOADS[name](np, np.asarray)
    with jax.enable_x64(True):
        rewritten, point = FORMS[WORKLOADS[name]][0](jax.numpy, jax.numpy.asarray)
        assert_allclose(jax.jit(rewritten)(point), f(x), rtol=1e-10)


def test_the_fastest_form_is_kept(monkeypatch):
    forms = [lambda xp, const, k=k: ((lambda x: k * x), 1.0) for k in (3.0, 2.0, 5.0)]
    monkeypatch.setattr(timing, "warm_up", lambda call, seconds: call()[0])
    library = replace(contenders.load_autodiff(), forms=lambda build: forms)
    assert cases.best_gradient(library, None)() == (2.0, 2.0)


def test_every_path_has_the_same_result():
    call = cases.changing_path(contenders.load_autodiff())
    expected = 0.9 ** np.arange(49, -1, -1) * np.cos(np.linspace(0.1, 1.0, 50))
    assert_allclose([call()[1] for _ in range(3)], [expected] * 3, rtol=1e-13)


def test_the_custom_gradient_case():
    assert cases.custom_gradient(contenders.load_autodiff())() == (0.25, 1.0)


def measurement(*gradients, **quantities):
    return Measurement(results=[[np.array(1.0), np.array(gradient)] for gradient in gradients], **quantities)


@pytest.mark.parametrize(
    ("warm_gradient", "faults"),
    [([1.0, 2.0 + 1e-14], 0), ([1.0, 2.000001], 1), ([1.0, np.nan], 1), ([[1.0, 2.0]], 1)],
)
def test_a_disagreement_is_a_fault(warm_gradient, faults):
    run = Run(["autodiff", "autograd"], [], 1.0)
    run.check("f", {"autodiff": measurement([1.0, 2.0], warm_gradient), "autograd": measurement([1.0, 2.0])})
    assert len(run.faults) == faults


def test_a_failure_in_a_process_is_a_fault():
    run = Run(["autodiff"], [], 0.01)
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
    monkeypatch.setattr("benchmarks.run.contest", lambda *args: measured)
    sections = eager_tables.gradient_tables(Run(list(measured), ["mlp"], 1.0))
    for section, cells in zip(sections, expected, strict=True):
        assert cells in " ".join(section.split())


def test_the_jit_table_ends_with_the_geometric_mean(monkeypatch):
    peer = iter([0.5, 32.0] * 5)
    measure = lambda *args: {"autodiff.jit": Measurement(1.0), "jax.jit": Measurement(next(peer))}
    monkeypatch.setattr("benchmarks.run.contest", measure)
    (section,) = jit_tables.jit_table(Run(["autodiff.jit", "jax.jit"], list(WORKLOADS), 1.0))
    assert section.count("MISSED") == 6
    assert "| geometric mean | | | 4x | ≥ 5x: MISSED |" in " ".join(section.split())


@pytest.mark.parametrize(("losses", "verdict"), [(1, "met"), (2, "MISSED")])
def test_the_gradient_table_ends_with_the_mean_and_the_wins(losses, verdict, monkeypatch):
    peers = zip([32.0, 2.0] * 5, [0.5] * losses + [2.0] * 10)
    libraries = ["autodiff", "autograd", "torch"]
    measure = lambda *args: dict(zip(libraries, map(Measurement, (1.0, *next(peers)))))
    monkeypatch.setattr("benchmarks.run.contest", measure)
    text = " ".join(next(eager_tables.gradient_tables(Run(libraries, list(WORKLOADS), 1.0))).split())
    assert (text.count("≥ 25x: met"), text.count("≥ 25x: MISSED")) == (2, 1)
    assert f"| 8x | {2 ** (1 - losses / 5):.3g}x | ≥ 6x: met |" in text
    assert f"| 10 of 10 | {10 - losses} of 10 | ≥ 9 vs torch: {verdict} |" in text


def test_the_further_programs_have_a_target_for_their_mean(monkeypatch):
    measured = {"autodiff.jit": Measurement(1.0), "jax.jit": Measurement(1.5)}
    monkeypatch.setattr("benchmarks.run.contest", lambda *args: measured)
    (section,) = jit_tables.programs_tables(Run(list(measured), [], 1.0))
    assert "| geometric mean | | | 1.5x | ≥ 2x: MISSED |" in " ".join(section.split())


@pytest.mark.parametrize("name", WORKLOADS)
def test_twice_the_size_is_twice_the_work(name):
    def numbers_computed(sizes):
        f, x = WORKLOADS[name](np, np.asarray, **sizes)
        with Tape() as tape:
            f(tape.follow(x))
        return sum(np.prod(entry.space.shape) for entry in tape.entries)

    once, twice = (numbers_computed(scaling.sizes(WORKLOADS[name], times)) for times in (1, 2))
    assert 1.5 < twice / once < 2.1  # the weights of mlp stay as they are, and the ball bounces ever faster


def test_growth_is_held_against_its_target(monkeypatch):
    measured = {1: Measurement(1.0, 100), 10: Measurement(14.0, 900)}
    monkeypatch.setattr(scaling, "_in_fresh_process", lambda *args: measured)
    (section,) = scaling.scaling_tables(Run(["autodiff"], ["rnn"], 1.0))
    expected = "| rnn | steps = 200 | 1 s | 14 s | 14x | ≤ 13x: MISSED | 100 B | 900 B | 9x | ≤ 13x: met |"
    assert expected in " ".join(section.split())


def test_a_saved_run_is_drawn_with_its_losses(tmp_path, monkeypatch):
    seconds = {"autodiff": 1.0, "autograd": 8.0, "autodiff.jit": 0.5, "jax.jit": 0.125}
    measure = lambda case, names, *args: {name: Measurement(seconds[name]) for name in names}
    monkeypatch.setattr("benchmarks.run.contest", measure)
    monkeypatch.setattr(contenders, "find_spec", lambda package: package)
    monkeypatch.setattr("benchmarks.__main__.version", lambda package: "1")
    saved, image = tmp_path / "run.json", tmp_path / "chart.svg"
    assert main(["-l", *seconds, "-t", "gradient", "jit", "-w", "mlp", "--save", str(saved)]) == 0

    panels = chart.speedups(json.loads(saved.read_text())["figures"])
    assert list(panels.values()) == [{"mlp": 8.0}, {"mlp": 0.25}]
    chart.main([str(saved), "--output", str(image)])
    assert "0.25× (loss)" in image.read_text()


@pytest.mark.parametrize("content", ["", "[]", '{"machine": "", "figures": {}}'])
def test_a_file_with_nothing_to_draw_is_refused(content, tmp_path, capsys):
    (saved := tmp_path / "run.json").write_text(content)
    with pytest.raises(SystemExit):
        chart.main([str(saved), "--output", str(tmp_path / "chart.svg")])
    assert "--save" in capsys.readouterr().err


def test_a_table_is_written_into_its_place_on_the_page():
    section = markdown.table("Costs (all)", "A caption.", [{"Work": "a", "Time": "1 s", "Target": "met"}])
    before = "Text\n\n<!-- Costs (all) -->\n\n| old |\n|---|\n\n| other |\n"
    after = "Text\n\n<!-- Costs (all) -->\n\n| Work | Time |\n| --- | --: |\n| a | 1 s |\n\n| other |\n"
    assert page.with_table(before, section) == after


def test_compile_costs_are_held_against_targets(monkeypatch):
    costs = iter([Compilation(4.0, 5.0), Compilation(1.0, 1.0, 100), Compilation(9.0, 20.0, 1000)])
    machine = Compilation(error="OSError: full"), lambda case, preloaded=False: next(costs)
    monkeypatch.setattr(jit_tables, "fresh_machine", lambda: nullcontext(machine))
    run = Run(["autodiff.jit"], ["rnn"], 1.0)
    text = " ".join("".join([*jit_tables.compile_table(run), *jit_tables.growth_table(run)]).split())
    assert "| rnn | 4 s | ≤ 3 s: MISSED | 5 s | ≤ 10 s: met |" in text
    assert "| steady after | 1 s | 20 s | 20x | ≤ 13x: MISSED |" in text
    assert run.faults == ["empty cache: autodiff.jit raised OSError: full"]


@pytest.mark.parametrize(
    ("warm_up", "durations", "expected"),
    [
        (partial(timing.warm_up, seconds=1.0), [0.9] + [0.25] * 4, 0.25),  # enough calls
        (partial(timing.warm_up, seconds=1.0), [0.9] + [0.0625] * 7, 0.0625),  # enough time
        (partial(timing.warm_up, seconds=1.0), [5.0], 5.0),
        (timing.settle, [0.125] * 10, (0.125, 0.0)),
        (timing.settle, [0.5] * 5 + [2.0] + [0.125] * 9, (0.125, 4.5)),  # faster after compiling
        (timing.settle, [0.125, 2.0] + [0.125] * 8, (0.125, 2.125)),  # no faster, but the pause counts
        (timing.settle, [1.5] * 5 + [1.0] * 5, (1.0, 7.5)),  # out of time
    ],
)
def test_warm_up_stops_when_it_should(warm_up, durations, expected, monkeypatch):
    remaining = iter(durations)
    monkeypatch.setattr(timing, "SPELL_SECONDS", 0.5)
    monkeypatch.setattr(timing, "time_batch", lambda call, count: next(remaining))
    assert warm_up(None) == expected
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
    [
        ("", list(tables.TABLES)),
        ("-w mlp", ["gradient", "jit", "scaling", "compile"]),
        ("-w bounce -l autodiff", ["gradient", "forward", "scaling"]),
    ],
)
def test_workloads_choose_their_tables(arguments, expected):
    assert parse(arguments.split())[0] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-w nothing", "invalid choice"),
        ("-s 0", "positive"),
        ("--save no/such/folder.json", "folder that exists"),
        ("-l torch", "torch is not installed"),
        ("-t forward -w mlp -l autodiff", "no row"),
        ("-t compile -l autodiff", "needs autodiff.jit"),
    ],
)
def test_bad_options_are_refused(arguments, message, capsys, monkeypatch):
    monkeypatch.setattr(contenders, "find_spec", lambda package: None if package == "torch" else package)
    with pytest.raises(SystemExit):
        parse(arguments.split())
    assert message in capsys.readouterr().err


def test_eager_jax_runs_only_on_request(monkeypatch):
    monkeypatch.setattr(contenders, "find_spec", lambda package: package)
    assert set(contenders.CONTENDERS) - set(parse([])[1].libraries) == {"jax"}
    assert parse(["-l", "jax"])[1].libraries == ["jax"]


def test_the_command_prints_time_and_memory(capsys):
    assert main(["-l", "autodiff", "-t", "gradient", "startup", "-w", "tiny", "-s", "0.01"]) == 0
    rows = [line.split("|")[1:3] for line in capsys.readouterr().out.splitlines() if "tiny" in line]
    assert [figure.split()[1][-1] for _, figure in rows] == ["s", "B", "s"]
