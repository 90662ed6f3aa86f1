"""Reports as text, JSON, HTML and plots, and the ways to run a long check."""

import dataclasses
import io
import json
import multiprocessing
import pickle
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.verify import progress

MANY = np.linspace(0.1, 1, 100)


def check(*args, **options):
    return ad.check_grads(*args, raise_on_failure=False, **options)


@ad.custom_gradient
def wrong_sin(x):
    return np.sin(x), lambda g: -g * np.cos(x)


REPORTS = {
    "pass": lambda: check(np.sin, np.float32(1.0), seed=np.int64(1)),
    "culprit": lambda: check(wrong_sin, 1.0),
    "mistake": lambda: check(np.sin, 1.0, gradient=lambda x: -np.cos(x)),
    "jump": lambda: check(np.floor, 2.0),
    "domain": lambda: check(lambda x: np.sqrt(-(x**2)), 0.0, gradient=lambda x: 0.0),
    "raises": lambda: check(lambda x: 1 / 0, 1.0),
}


@pytest.mark.parametrize("name", REPORTS)
def test_every_form_gives_the_verdict(name):
    report = REPORTS[name]()
    data = json.loads(report.to_json(), parse_constant=pytest.fail)
    assert data == report.to_dict()
    assert [data[key] for key in ("verdict", "culprit", "mistake", "precision")] == [
        report.verdict,
        report.culprit,
        report.mistake,
        report.precision,
    ]
    for text in (str(report), repr(report), report._repr_html_()):
        assert f": {report.verdict}" in text
    assert "\n" not in repr(report)


def test_the_worst_entry_is_named_with_its_numbers():
    def loss(params):
        return np.sum(params["w"] ** 2)

    report = check(loss, {"w": np.ones((2, 2))}, gradient=lambda p: {"w": np.array([[2, 2.1], [7, 2]])})
    assert (
        str(report).splitlines()[2].strip().startswith("d out / d params['w'][1, 0]: claimed 7, measured 2")
    )
    entry = report.to_dict()["findings"][0]["entries"][0]
    assert_allclose([entry["claim"], entry["slope"]["value"]], [7, 2])


def test_html_escapes_the_users_text():
    def raises(x):
        raise ValueError("<em>")

    keyed = check(
        lambda p: p["<em>"] + p["b"], {"<em>": 1.0, "b": 1.0}, gradient=lambda p: {"<em>": -1, "b": 1}
    )
    for report in (check(raises, 1.0), keyed):
        html = report._repr_html_()
        assert "&lt;em&gt;" in html
        assert "<em>" not in html
        assert "<lambda>" not in html


@pytest.mark.parametrize(
    ("f", "kind"), [(wrong_sin, ad.GradientCheckError), (np.abs, ad.InconclusiveCheck)], ids=["fail", "kink"]
)
def test_errors_are_assertions_that_carry_the_report_and_pickle(f, kind):
    with pytest.raises(AssertionError) as caught:
        ad.check_grads(f, 0.0)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is kind
    assert str(copy) == str(caught.value) == str(caught.value.report)
    assert copy.report.to_dict() == caught.value.report.to_dict()
    assert caught.traceback[-1].ishidden(caught)  # pytest shows the user's line, and none of ours


def test_the_seed_decides_the_report():
    first, again, other = (check(wrong_sin, MANY, seed=seed).to_dict() for seed in (1, 1, 2))
    assert first == again
    assert first["findings"] != other["findings"]


@pytest.mark.parametrize(
    "make",
    [lambda: ThreadPoolExecutor(2), lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))],
    ids=["threads", "processes"],
)
def test_an_executor_gives_the_same_report(make):
    cases = [
        (lambda p: np.sin(p["x"]) * p["y"], {"x": MANY[:2], "y": 2.0}, None),
        (lambda x: np.sum(np.sin(x)), MANY, lambda x: -np.cos(x)),
    ]
    with make() as pool:
        for f, x, gradient in cases:
            spread = check(f, x, gradient=gradient, executor=pool)
            assert spread.to_dict() == check(f, x, gradient=gradient).to_dict()


@pytest.mark.parametrize(("is_terminal", "patience"), [(True, 0.0), (True, 60.0), (False, 0.0)])
def test_progress_shows_only_for_a_long_check_on_a_terminal(is_terminal, patience, monkeypatch):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

    def slow(x):
        time.sleep(0.001)
        return np.sum(np.sin(x))

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setattr(sys, "stderr", stream := Stream())
    ad.check_grads(slow, MANY[:3], gradient=np.cos)
    if is_terminal and not patience:
        assert "Checking slow" in stream.getvalue()
        assert "3/3" in stream.getvalue()
    else:
        assert stream.getvalue() == ""


def test_the_plot_shows_the_error_at_each_step():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    report = check(lambda p: np.sin(p["$^$"]), {"$^$": 1.0}, gradient=lambda p: {"$^$": np.cos(1.0) + 0.25})
    ax = report.plot(figure.subplots())
    error, bound = ax.lines
    assert list(error.get_xdata()) == [step for step, *_ in report.findings[0].entries[0].slope.curve]
    assert_allclose(error.get_ydata(), 0.25, atol=1e-4)
    assert min(bound.get_ydata()) < 1e-9
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    figure.savefig(io.BytesIO())
    with pytest.raises(ValueError, match="nothing to plot"):
        REPORTS["raises"]().plot(ax)


def test_plotting_without_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="`plot` extra"):
        REPORTS["pass"]().plot()


def test_a_field_is_named_as_the_user_would_write_it():
    @dataclasses.dataclass
    class Layer:
        w: np.ndarray
        extra: dict

    loss = lambda layer: np.sum(layer.w**2) * layer.extra["gain"]
    report = ad.check_grads(loss, Layer(np.array([1.0, 2.0]), {"gain": 3.0}))
    assert list(report.arrays) == ["layer.w", "layer.extra['gain']"]
