"""`fit` on every kind of executor, against least squares with its gradient written out."""

import importlib
import io
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.training import SGD, Adam, DropStale, fit
from tests.clusters import dask_client, executor, stop_a_worker  # noqa: F401

# ruff: noqa: F811 (a test takes an imported fixture by its name)

RANDOM = np.random.default_rng(0)
BATCHES = [(RANDOM.normal(size=(n, 3)), RANDOM.normal(size=n)) for n in (7, 1, 4, 3, 2, 5)]


def squares():
    """The loss, as a lambda, which a worker need not be able to import."""
    return lambda w, batch: np.mean((batch[0] @ w - batch[1]) ** 2)


def by_hand(batches):
    w, losses = np.zeros(3), []
    for x, y in batches:
        losses.append(np.mean((x @ w - y) ** 2))
        w = w - 0.1 * 2 * x.T @ (x @ w - y) / len(y)
    return w, losses


def check(result, batches=BATCHES):
    w, losses = by_hand(batches)
    assert_allclose(result.params, w, rtol=1e-12)
    assert_allclose(result.losses, losses, rtol=1e-12)
    assert result.dropped == 0


def test_serial_run_leaves_the_arrays_and_a_pipe_alone(capsys):
    start = np.zeros(3)
    result = fit(squares(), start, iter(BATCHES), SGD(0.1))
    check(result)
    result.params[:] = 1
    assert_array_equal(start, 0)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("shards", [None, 5])
def test_shards_give_the_serial_result(executor, shards):
    check(fit(squares(), np.zeros(3), iter(BATCHES), SGD(0.1), executor, shards=shards))


@pytest.mark.parametrize("wrap", ["plain", "jit", "checkpoint"])
def test_a_loss_may_reach_its_variables_by_closure_too(executor, wrap):
    w = ad.Variable(np.zeros(3))
    loss = lambda p, batch: np.mean((batch[0] @ (p + w[:]) / 2 - batch[1]) ** 2)
    check(fit(getattr(ad, wrap, lambda f: f)(loss), w, BATCHES, SGD(0.1), executor))


def test_training_under_detect_anomaly():
    w = ad.Variable(np.zeros(3))
    with ad.detect_anomaly():
        check(fit(lambda _, batch: squares()(w, batch), w, BATCHES, SGD(0.1)))
        with pytest.raises(FloatingPointError, match="sqrt"):
            fit(lambda _, batch: np.sum(np.sqrt(0 * w - 1)), w, BATCHES, SGD(0.1))


def test_a_model_is_trained_by_its_trainable_variables(executor):
    class Line:
        def __init__(self):
            self.trainable_variables = [ad.Variable(np.zeros(3))]

        def __call__(self, x):
            return x @ self.trainable_variables[0]

    line = Line()
    result = fit(
        lambda model, batch: np.mean((model(batch[0]) - batch[1]) ** 2), line, BATCHES, SGD(0.1), executor
    )
    assert result.params is line
    check(result._replace(params=line.trainable_variables[0].value))


def test_containers_keep_their_structure_and_dtypes(executor):
    @dataclass
    class Model:
        w: np.ndarray
        z: complex
        name: str

    def loss(model, batch):
        return batch["scale"] * np.mean(abs(batch["x"] @ model.w * model.z - 1j * batch["y"]) ** 2)

    start = Model(np.ones(3, np.float32), 1 + 0j, "line")
    batches = [{"x": x, "y": y, "scale": 2.0} for x, y in BATCHES]
    serial, spread = (fit(loss, start, batches, Adam(0.1), where).params for where in (None, executor))
    assert (type(spread), spread.w.dtype, spread.name) == (Model, np.float32, "line")
    assert spread.z.imag != 0
    assert_allclose([*spread.w, spread.z], [*serial.w, serial.z], rtol=1e-5)


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda x, y: np.column_stack([x, y]), lambda batch: (batch[:, :3], batch[:, 3])),
        (lambda x, y: [x, y], tuple),
        (lambda x, y: (x, y.tolist()), tuple),
        (lambda x, y: (x.tolist(), y), lambda batch: (np.array(batch[0]), batch[1])),
    ],
)
def test_forms_of_batch(pack, unpack):
    with ThreadPoolExecutor(3) as pool:
        batches = (pack(*batch) for batch in BATCHES)
        check(fit(lambda w, batch: squares()(w, unpack(batch)), np.zeros(3), batches, SGD(0.1), pool))


LOSSES = {
    "mean": lambda e, w: np.mean(e**2) + 0.1 * w @ w,
    "sum": lambda e, w: np.sum(e**2) / 50,
    "sum and penalty": lambda e, w: np.sum(e**2) / 50 + 0.1 * w @ w,
    "centred": lambda e, w: np.mean((e - e.mean()) ** 2),
    "root mean square": lambda e, w: np.sqrt(np.mean(e**2)),
    "masked": lambda e, w: np.mean(e[e != e[0]] ** 2) if len(e) > 1 else e[0] ** 2,
    "coupled later": lambda e, w: np.mean(e**2) + np.maximum(w @ w - 0.05, 0) * np.max(e),
}


@pytest.mark.parametrize("workers", [2, 3])
@pytest.mark.parametrize("name", LOSSES)
def test_any_loss_takes_the_serial_steps(name, workers):
    sizes = []

    def loss(w, batch):
        if type(w) is not np.ndarray:  # this call is for a gradient
            sizes.append(len(batch[1]))
        return LOSSES[name](batch[0] @ w - batch[1], w)

    serial = fit(loss, np.zeros(3), BATCHES, SGD(0.1))
    with ThreadPoolExecutor(workers) as pool:
        spread = fit(loss, np.zeros(3), BATCHES, SGD(0.1), pool)
    assert_allclose([*spread.params, *spread.losses], [*serial.params, *serial.losses], rtol=1e-10)
    assert (sizes[-1] < len(BATCHES[-1][1])) == (name in ("mean", "sum"))


def _with_dropout():
    generator = np.random.default_rng(0)
    return lambda w, batch: squares()(w * (generator.random(3) > 0.3), batch)


def _with_running_mean():
    mean = ad.Variable(0.0, trainable=False)
    return lambda w, batch: squares()(w + mean.assign(0.5 * mean + batch[1].mean()), batch)


def _with_schedule():
    state = {"step": 0}

    def loss(w, batch):
        state["step"] += 1
        return squares()(w, batch) + w @ w / state["step"]

    return loss


@pytest.mark.parametrize("make", [_with_dropout, _with_running_mean, _with_schedule])
@pytest.mark.filterwarnings("ignore:fit does not use the executor")
def test_a_loss_with_state_takes_the_serial_steps(executor, make):
    serial, spread = (fit(make(), np.zeros(3), BATCHES, SGD(0.1), pool) for pool in (None, executor))
    assert spread.losses == serial.losses


def test_the_order_in_which_shards_finish_changes_no_bit():
    def run():
        def loss(w, batch):
            time.sleep(os.urandom(1)[0] / 100_000)
            return squares()(w, batch)

        with ThreadPoolExecutor(4) as pool:
            return fit(loss, np.zeros(3), BATCHES, Adam(0.1), pool).params.tobytes()

    assert len({run() for _ in range(4)}) == 1


def test_variables_are_trained_in_place_and_their_state_carries_on():
    w, frozen, optimizer = ad.Variable(0.0), ad.Variable(2.0, trainable=False), SGD(1.0, 0.5)
    for _ in range(2):
        result = fit(lambda p, x: np.mean(x) * (p[0] + p[1]) * p[2], [w, w, frozen], [np.ones(1)], optimizer)
    assert result.params == [-10, -10, 2]
    assert (w.value, frozen.version) == (-10, 0)


@pytest.mark.parametrize("staleness", [0, 2])
def test_an_error_on_a_worker_leaves_whole_steps(executor, staleness):
    def loss(params, x):
        if np.any(x < 0):
            raise ArithmeticError("a bad example")
        return np.mean(x) * (params[0] + params[1])

    params, batches = [ad.Variable(0.0), ad.Variable(0.0)], [np.ones(2)] * 4 + [np.array([1.0, -1.0])]
    with pytest.raises(ArithmeticError, match="a bad example"):
        fit(loss, params, batches, SGD(1.0), executor, staleness)
    assert params[0].value == params[1].value == -params[0].version
    assert staleness or params[0].value == -4


def test_stale_training_accounts_for_every_batch(executor):
    result = fit(lambda w, x: w * np.mean(x), 0.0, [np.ones(3)] * 12, SGD(1.0), executor, staleness=2)
    assert (len(result.losses), result.params) == (12, result.dropped - 12)


@pytest.mark.parametrize(("optimizer", "dropped"), [(SGD(1.0), 0), (DropStale(SGD(1.0), 1), 1)])
def test_no_worker_runs_further_ahead_than_the_staleness(optimizer, dropped):
    w, begun, seen = ad.Variable(0.0), [], []

    def loss(value, x):
        begun.append(x[0])
        if x[0] == 0:
            deadline = time.monotonic() + 30
            while w.version < 2 and time.monotonic() < deadline:
                time.sleep(0.001)
            time.sleep(0.05)  # time enough for a batch that should not begin
            seen.extend(begun)
        return value * np.mean(x)

    with ThreadPoolExecutor(4) as pool:
        result = fit(loss, w, np.arange(4.0)[:, None], optimizer, pool, staleness=2)
    assert sorted(seen) == [0, 1, 2]
    assert (result.params, result.dropped, result.losses[0]) == (-6, dropped, 0)


def test_a_generator_may_reuse_its_buffer():
    filled = threading.Event()

    def batches(buffer):
        for k in (1, 10):
            buffer[:] = k
            yield buffer
        filled.set()

    with ThreadPoolExecutor(2) as pool:
        loss = lambda w, x: filled.wait(30) * w * np.mean(x)
        assert fit(loss, 0.0, batches(np.zeros(2)), SGD(1.0), pool, staleness=2).params == -11


def test_a_worker_that_dies_with_a_shard_changes_nothing(dask_client, tmp_path):
    go, inner = tmp_path / "go", squares()

    def loss(w, batch):
        if np.isin(batch[1], BATCHES[2][1]).all():
            (tmp_path / f"held {batch[1][0]}").touch()
            deadline = time.monotonic() + 60
            while not go.exists() and time.monotonic() < deadline:
                time.sleep(0.01)
        return inner(w, batch)

    with ThreadPoolExecutor(1) as caller:
        run = caller.submit(fit, loss, np.zeros(3), BATCHES, SGD(0.1), dask_client.get_executor())
        try:
            deadline = time.monotonic() + 20
            while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
                time.sleep(0.01)
            assert len(list(tmp_path.iterdir())) == 2  # each worker is in the middle of a shard
            stop_a_worker(dask_client)
            assert not run.done()
        finally:
            go.touch()
        check(run.result(60))


def test_a_terminal_shows_progress(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    fit(squares(), np.zeros(3), BATCHES, SGD(0.1))
    assert "6/6" in terminal.getvalue()
    assert f"loss {by_hand(BATCHES)[1][-1]:.4g}" in terminal.getvalue()


def test_no_batches_give_the_start():
    assert fit(squares(), {"w": 2}, [], SGD(0.1)) == ({"w": 2.0}, [], 0)


def test_training_is_loaded_on_first_use():
    script = (
        "import sys, autodiff as ad; assert 'autodiff.training' not in sys.modules; ad.training.fit; "
        "assert not {'rich', 'numba', 'dask'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"batches": [(np.ones((2, 3)), np.ones(1))]}, ValueError, r"batch\[0\] has 2, batch\[1\] has 1"),
        ({"batches": [(np.ones((0, 3)), np.ones(0))]}, ValueError, "empty"),
        ({"batches": {"x": np.ones(3)}}, TypeError, r"\[batch\] \* steps"),
        ({"loss": lambda w, batch: w}, TypeError, "scalar output"),
        ({"loss": 1.0}, TypeError, "loss must be a function"),
        ({"params": ["text"]}, TypeError, "nothing to train"),
        ({"optimizer": Adam}, TypeError, "apply_gradients"),
        ({"executor": 4}, TypeError, "concurrent.futures.Executor"),
        ({"staleness": -1}, ValueError, "at least 0"),
        ({"shards": 0}, ValueError, "at least 1"),
        ({"shards": 2, "executor": None}, ValueError, "leave shards out"),
    ],
)
def test_bad_input(change, error, message):
    good = {"loss": squares(), "params": np.zeros(3), "batches": BATCHES, "optimizer": SGD(0.1)}
    with ThreadPoolExecutor(2) as pool:
        for where in (None, pool):
            with pytest.raises(error, match=message):
                fit(**good | {"executor": where} | change)


def test_fit_refuses_to_lose_a_derivative():
    with pytest.raises(RuntimeError, match="cannot be differentiated"):
        ad.grad(lambda w: fit(squares(), w, BATCHES, SGD(0.1)).losses[-1])(np.zeros(3))


ROWS, TARGETS = np.arange(12.0).reshape(4, 3), np.arange(4.0)
LISTED = {
    "an array": (ROWS, np.stack),
    "rows": (list(ROWS), np.stack),
    "one row": ([ROWS[1]], np.stack),
    "a tuple of rows": (tuple(ROWS), np.stack),
    "a field": ({"x": list(ROWS)}, lambda batch: np.stack(batch["x"])),
    "pairs": (list(zip(ROWS, TARGETS)), lambda batch: np.stack([x for x, _ in batch])),
    "a tuple of pairs": (tuple(zip(ROWS[:2], TARGETS)), lambda batch: np.stack([x for x, _ in batch])),
    "records": ([{"x": x} for x in ROWS], lambda batch: np.stack([item["x"] for item in batch])),
}


@pytest.mark.parametrize(("batch", "stacked"), LISTED.values(), ids=LISTED)
def test_a_sequence_of_examples_is_not_cut_along_their_own_axis(batch, stacked):
    def loss(w, batch):
        return np.mean((w - np.sum(stacked(batch), axis=1)) ** 2)

    with ThreadPoolExecutor(3) as pool:
        assert_allclose(fit(loss, 0.0, [batch], SGD(0.5), pool).params, stacked(batch).sum(axis=1).mean())


@pytest.mark.parametrize("batch", [[ROWS, TARGETS], (TARGETS, TARGETS), (ROWS, TARGETS, TARGETS, 0.5)])
def test_a_sequence_of_fields_is_cut(batch):
    sizes = []
    with ThreadPoolExecutor(2) as pool:
        fit(lambda w, batch: sizes.append(len(batch[1])) or w * w, 1.0, [batch], SGD(0.5), pool)
    assert sizes == [4, 2, 2]  # the first step is checked against the whole batch


@pytest.mark.parametrize("loss", [lambda w, x: np.mean((w * x - np.arange(6)) ** 2), lambda w, x: w * x[4]])
def test_a_loss_that_counts_on_the_size_of_the_batch(loss):
    batches = [np.linspace(1, 2, 6)] * 2
    with ThreadPoolExecutor(2) as pool:
        assert fit(loss, 0.5, batches, SGD(0.1), pool) == fit(loss, 0.5, batches, SGD(0.1))


def test_a_setting_that_the_workers_have_not_seen(tmp_path, monkeypatch):
    (tmp_path / "settled_model.py").write_text(
        "GOAL = 1.0\ndef loss(w, x): return ((w - GOAL * x) ** 2).mean()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    model = importlib.import_module("settled_model")
    with ProcessPoolExecutor(1) as pool:
        assert fit(model.loss, 0.0, [np.ones(2)], SGD(0.1), pool).params == 0.2
        model.GOAL = 5.0
        with pytest.warns(RuntimeWarning, match="reads GOAL"):
            assert fit(model.loss, 0.0, [np.ones(2)], SGD(0.1), pool).params == 1.0


@pytest.mark.parametrize("workers", [0, 2])
def test_parameters_keep_their_labels(workers):
    pd = pytest.importorskip("pandas")

    def loss(line, x):
        return np.mean((line["slope"] * x + line["offset"] - (3 * x + 1)) ** 2)

    start, batches = pd.Series({"slope": 0.0, "offset": 0.0}), [np.linspace(-1, 1, 9)] * 80
    with ThreadPoolExecutor(2) as pool:
        trained = fit(loss, start, batches, SGD(0.5), executor=pool if workers else None).params
    assert_allclose([trained["slope"], trained["offset"]], [3.0, 1.0])
    trained["slope"] = 0.0  # it is the user's to write to
    assert not start.any()
