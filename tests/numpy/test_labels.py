"""pandas and xarray keep their meaning, by the libraries' own values and their finite differences."""

import cProfile
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.core.tape import Tape
from autodiff.scipy.integrate import odeint

W = np.array([0.7, 1.3])
ROWS = list("uvwxyz")
S = pd.Series([1.0, 2.0, 4.0, 3.5, 0.5, 6.0], ROWS, name="s")
GAPS = pd.Series([1.0, np.nan, 4.0, 3.0, np.nan, 2.5], ROWS)
T = pd.DataFrame({"a": S, "b": [3, 1, 2, 5, 4, 7]})
KEYS = pd.Series(["p", "q", "p", None, "q", "p"], ROWS)
FIELD = xr.DataArray(
    [[1.0, 2.0, 4.0], [3.0, np.nan, 5.0]],
    {"y": [10, 20], "x": [0.0, 1.0, 3.0], "kind": ("x", list("aba"))},
    ("y", "x"),
)
DOWN, ACROSS = FIELD.isel(x=0, drop=True), FIELD.isel(y=0, drop=True)
BARE = FIELD.drop_vars("kind")


def curve(w, s=GAPS):
    return np.sin(w[0] * s) + w[1]


def with_column(value):
    table = T.assign(key=KEYS)
    table["new"] = value
    return table


def scaled_in_place(w, table):
    table = table.astype(float)
    table *= w[0]
    return table


def column_updated(w):
    table = T.copy()
    table["a"] *= w[0]
    table["a"] += w[1] * table.b
    table.loc["v", "a"] = w[1] ** 2
    table.loc[table.b > 4, "a"] = 0.0
    return table


def cells_written(w, table):
    table = table.astype(float)
    before = table[:]
    table.loc[S > 3, "a"] = w[0] * S[::-1]
    table.loc[S < 3, ["a", "b"]] *= w[1]
    table.iloc[0, 1] = w[1] ** 2
    table.at["z", "b"] = w[0]
    return table + before


def rows_written(w):
    column = pd.Series(1.0, ROWS)
    column["u"], column["new"] = w[0], w[1]
    other = S.copy()
    other[S > 3] = w[0]
    return column.var() + other


def records(w):
    rows = [{"t": t, "kind": "pq"[t % 2], "size": w[0] * np.exp(-w[1] * t)} for t in range(5)]
    return pd.DataFrame(rows).groupby("kind")["size"].std()


def updated_by(labelled, w):
    """The array takes the labels, and the name that it had before still sees its writes."""
    array = before = np.full_like(w, 2.0, shape=labelled.shape) * w[0]
    array -= labelled
    before[0] = w[1]
    return (array**2).var() + np.nansum(before)


def updated_by_a_column(w):
    array = before = np.repeat(w, 3)
    array *= curve(w, S).array
    return before


def with_nulls(w):
    column = w[0] * GAPS.astype("Float64")
    derived = [column.cumsum(), column.shift(), pd.concat([column, column]), curve(w).astype("Float64")]
    return sum(w[1] * (each > 1.5).mean() for each in derived)


def by_dtype(w):
    table = with_column(curve(w))
    checks = [
        table.new.dtype == float,
        table.new.dtype.name == "float64",
        str(table.new.dtype) == "float64",
        np.issubdtype(table.new.dtype, float),
    ]
    return table.loc[:, table.dtypes == "float64"].var() * (
        sum(checks) + isinstance(table.new.values, np.ndarray)
    )


PROGRAMS = {
    "cells": lambda w: cells_written(w, T) + cells_written(w, pd.DataFrame(T.to_numpy(), ROWS, ["a", "b"])),
    "rows written": rows_written,
    "records": records,
    "updated by a series": lambda w: updated_by(GAPS, w),
    "updated by a table": lambda w: updated_by(T.assign(b=GAPS), w),
    "updated by a field": lambda w: updated_by(FIELD, w),
    "updated by a column": updated_by_a_column,
    "nulls stay nulls": with_nulls,
    "labelled bounds": lambda w: (
        np.clip(3 * np.repeat(w, 3), GAPS, 9).var() + np.clip(S[::-1], GAPS - 0.7, 4 * w[1]).var()
    ),
    "a clipped field": lambda w: np.clip(w[0] * FIELD, 1, 3).var() + np.clip(FIELD, None, 3.5 * w[1]).std(),
    "flipped": lambda w: np.flip(curve(w)).var() + np.flip(curve(w)) * S,
    "nulls in comparisons": lambda w: w[1] * (w[0] * GAPS.astype("Float64") - 1 > 0).mean(),
    "infinities in windows": lambda w: (
        (w[0] / (T.b - 1)).rolling(2).mean() + (w[1] / (T.b - 1)).ewm(1).mean()
    ),
    "parts": lambda w: np.imag(np.exp(1j * w[0] * S)) + np.real(np.exp(1j * w[1] * S)),
    "ufuncs of tables": lambda w: np.multiply(T, w).var() + np.maximum(T, 2 * w[1]).std(),
    "dtypes": by_dtype,
    "scalars": lambda w: (
        (KEYS.map({"p": w[0], "q": w[1]}) * GAPS).var()
        + T.apply(lambda row: w[0] * row.a + row.b ** w[1], axis=1).std()
        + T.groupby(KEYS).apply(lambda group: (w[0] * group.a - group.b).var()).mean()
        + pd.Series([w[0], None, 3, w[1] * np.nan, w[1]]).mean()
    ),
    "a scalar by name": lambda w: T.mul(w[0]).div(w[1]).var() + T.add(w[1]).mean(),
    "a lone gap": lambda w: (
        w[0] * pd.isna(w[1] * np.nan) + curve(w).map(lambda x: x if pd.notna(x) else w[1])
    ),
    "whole or by rows": lambda w: curve(w).transform(lambda x: x / x.sum()) + curve(w).transform(np.square),
    "decaying": lambda w: (
        curve(w).ewm(span=3).mean()
        + curve(w).ewm(com=1, adjust=False).std()
        + with_column(curve(w)).new.ewm(alpha=0.2, ignore_na=True, min_periods=2).var()
    ),
    "more windows": lambda w: (
        curve(w).rolling(4, min_periods=3).corr(S)
        + curve(w).rolling(3, min_periods=2).quantile(0.3)
        + curve(w).rolling(3, min_periods=2).apply(lambda x: x.max() / x.mean())
        + with_column(curve(w)).rolling(2, min_periods=1).new.agg("mean")
    ),
    "windows in groups": lambda w: with_column(curve(w, S)).groupby("key").new.rolling(2).mean(),
    "grouped quantile": lambda w: with_column(curve(w)).groupby("key").new.quantile([0.3, 0.6]),
    "described": lambda w: with_column(curve(w)).describe(),
    "pairs": lambda w: (T * w).corr() + (T * w).cov() + with_column(curve(w))[["a", "new"]].corr().iloc[0, 1],
    "sorted by two": lambda w: (
        with_column(curve(w, S)).sort_values(["key", "new"]).new.to_numpy()
        + with_column(curve(w)).nlargest(2, "new").new.sum()
    ),
    "either order": lambda w: w[0] * S + S / w[1] - w[0] ** S + np.maximum(S, 3 * w[1]) + np.hypot(w[0], S),
    "aligned": lambda w: w[0] * S - S[::-1] + (S[1:] - w[1] * S[:-1]),
    "a vector": lambda w: (np.repeat(w, 3) * S).var() + (S - np.repeat(w, 3)).std(),
    "flexible": lambda w: S.mul(w[0]).add(w[1] * GAPS, fill_value=0) + S.rsub(w[1]) + curve(w).pow(w[0]),
    "nullable": lambda w: (w[0] * GAPS.astype("Float64") + w[1] * T.b.astype("Int64")).mean(),
    "masks": lambda w: curve(w)[curve(w) > 1.5].sum() + curve(w).where(S > 3, w[0]).sum() + (S > w[1]).sum(),
    "gaps": lambda w: (
        curve(w).fillna(w[0]) + curve(w).ffill() + curve(w).interpolate() + curve(w).dropna().size
    ),
    "shifts": lambda w: curve(w, S).shift(1) + curve(w, S).diff() + curve(w, S).pct_change(),
    "order": lambda w: curve(w).sort_values().iloc[0] + curve(w).nlargest(2).sum() + S[curve(w).idxmax()],
    "rows": lambda w: curve(w)["w"] + curve(w).iloc[-1] + curve(w).loc[["z", "u"]].prod() + sum(curve(w, S)),
    "joined": lambda w: pd.concat([curve(w), S]).mean() + pd.concat([curve(w), S], axis=1).sum().sum(),
    "clipped": lambda w: curve(w).clip(1.0, 2.0) + np.clip(S, w[0], 4 * w[1]) + abs(-curve(w)),
    "applied": lambda w: curve(w, S).apply(lambda x: x**2).var() + curve(w, S).map(np.exp).mean(),
    "quantiles": lambda w: curve(w).quantile(0.3) + curve(w).quantile([0.1, 0.9]).sum(),
    "correlation": lambda w: curve(w, S).corr(S) + curve(w).cov(S),
    "in place": lambda w: scaled_in_place(w, S).var() + scaled_in_place(w, T).var().sum(),
    "updated": column_updated,
    "numpy's summaries": lambda w: np.sum(curve(w)) + np.mean(curve(w)) + np.std(curve(w)) + np.max(curve(w)),
    "as numbers": lambda w: (
        np.linalg.norm(S - curve(w, S))
        + np.linalg.lstsq(np.column_stack([curve(w, S), S]), T.b - w[0])[0][0]
        + np.interp(1.0, w[0] * S.sort_values(), np.arange(6))
        + np.where(S > 2, curve(w, S), 0).var()
    ),
    "values": lambda w: (
        curve(w, S).values.var() + curve(w, S).to_numpy()[:, None].std() + np.dot(curve(w, S).values, S)
    ),
    "made": lambda w: pd.Series(w**2).var() + pd.DataFrame({"p": w, "q": [1, 2]}).std().sum(),
    "made of a matrix": lambda w: pd.DataFrame(np.outer(w, w**2), columns=["p", "q"]).var(),
    "table": lambda w: w[0] * T + T / w[1] + T * w - np.exp(w * T / 9),
    "by column": lambda w: (w[0] * T).sum() + (T * w).var() + np.sin(T * w).max(),
    "by row": lambda w: (T * w).sum(axis=1) + (T * w).std(axis=1) + (T * w).min(axis=1),
    "weights by name": lambda w: T * pd.Series(w, ["b", "a"]) + T.mul(curve(w), axis=0),
    "transposed": lambda w: (T * w).T.sum() + (T * w).to_numpy().var() + (T * w).values[0, 1],
    "new column": lambda w: with_column(curve(w))["new"].var() + with_column(np.repeat(w, 3)).new.std(),
    "constant column": lambda w: (with_column(w[1]).new * GAPS).var() + pd.Series(w[0], ROWS).mean(),
    "new columns": lambda w: with_column(T.to_numpy() @ w).groupby("key").mean(),
    "merged": lambda w: with_column(curve(w)).merge(pd.DataFrame({"key": ["p"], "k": [2.0]})).eval("new * k"),
    "table @ vector": lambda w: (
        (T @ w - S[::-1]).var() + T.dot(w).std() + (T @ pd.Series(w, ["b", "a"]))["v"]
    ),
    "table @ matrix": lambda w: (T @ np.outer(w, w**2)).var(),
    "vector @ table": lambda w: (np.repeat(w, 3) @ T).var() + (curve(w, S)[::-1] @ T)["b"],
    "tracked table @": lambda w: ((T * w) @ w).var() + ((T * w).T @ T).loc["a", "b"],
    "series @": lambda w: S @ np.repeat(w, 3) + np.repeat(w, 3) @ S + curve(w, S) @ S[::-1] + S @ curve(w, S),
    "windows": lambda w: (
        curve(w).rolling(3, min_periods=1).mean()
        + curve(w, S).rolling(2, center=True).std()
        + curve(w).expanding().sum()
        + (T * w).rolling(2).max().b
        + curve(w).set_axis(pd.date_range("2020", periods=6)).rolling("2D").median().sum()
    ),
    "objects": lambda w: (
        GAPS.map(lambda x: w[0] * x).sum()
        + (KEYS.map({"p": w[0], "q": w[1]}) * GAPS).dropna().max()
        + GAPS.map(lambda x: w[1] * x).groupby(KEYS).sum().sum()
    ),
    "transform": lambda w: curve(w) - curve(w).groupby(KEYS).transform("mean"),
    "by name": lambda w: w[0] * ACROSS * DOWN + DOWN / w[1] + np.maximum(FIELD, 2 * w[1]),
    "along": lambda w: (DOWN * w * FIELD).sum("y") + (w[0] * FIELD).mean("y") + (FIELD * w[1]).std("x").max(),
    "selected": lambda w: (w[0] * FIELD).sel(y=20, x=3.0) + (w[1] * FIELD).isel(x=[0, 2], y=0).prod(),
    "grouped": lambda w: np.sin(w[0] * FIELD + w[1]).groupby("kind").mean(),
    "interpolated": lambda w: (
        np.sin(w[0] * BARE).interp(x=[-1, 0.5, 2.5], y=10.0)
        + (w[1] * BARE.fillna(1))[::-1].interp(y=[12.0, 19.0], x=2.0).prod()
        + (w[1] * BARE).interp(x=2.2, method="nearest").var()
        + (w[0] * BARE.fillna(1)).interp(x=DOWN.rename(y="k"), y=11 + DOWN.rename(y="k")).var()
    ),
    "inner join": lambda w: w[0] * ACROSS[1:] - w[1] * ACROSS[::-1],
    "filled": lambda w: (
        (w[0] * FIELD).fillna(w[1]) + (w[1] * FIELD).where(FIELD > 2, 0) + (w[0] * FIELD).cumsum("x")
    ),
    "weighted": lambda w: np.exp(w[0] * FIELD).weighted(w[1] + DOWN).mean("y"),
    "contracted": lambda w: (w[0] * ACROSS) @ (w[1] + ACROSS) + xr.DataArray(w, dims="y").dot(DOWN),
    "dataset": lambda w: (w[0] * xr.Dataset({"p": FIELD, "q": DOWN}) + w[1]).mean().to_dataarray(),
    "calculus": lambda w: np.sin(w[0] * ACROSS).integrate("x") + (w[1] * ACROSS).diff("x").sum(),
    "concatenated": lambda w: xr.concat([w[0] * ACROSS, ACROSS ** w[1]], "run").transpose("x", "run"),
    "field as numbers": lambda w: np.linalg.solve(np.diag(w[0] * ACROSS), (ACROSS - w[1]).values),
}
for name in "sum prod mean var std sem min max median skew kurt cumsum cumprod cummax cummin".split():
    PROGRAMS[name] = lambda w, name=name: getattr(curve(w), name)()
    PROGRAMS[f"grouped {name}"] = lambda w, name=name: getattr(curve(w).groupby(KEYS), name)()
for name in ("first", "last"):
    PROGRAMS[f"grouped {name}"] = lambda w, name=name: getattr(curve(w).groupby(KEYS), name)()


def scalar(program):
    def f(w):
        result = program(w)
        weights = np.arange(1.0, 1 + np.size(result)).reshape(np.shape(result))
        return np.nansum(np.broadcast_to(1.0, weights.shape) * (w[0] * 0 + result) * weights) + w[0]

    return f


def replayed(f):
    compiled = ad.jit(ad.value_and_grad(f))
    return lambda w: (compiled(w + 0.01), compiled(w))[1]


WAYS = {
    "reverse": ad.value_and_grad,
    "forward": lambda f: ad.value_and_jacobian(f, mode="forward"),
    "adapt": lambda f: ad.value_and_grad(ad.adapt(f)),
    "jit": replayed,
}


@pytest.mark.filterwarnings("ignore:.*jit")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_value_and_gradient(name, way):
    f = scalar(PROGRAMS[name])
    value, gradient = WAYS[way](f)(W)
    assert_allclose(value, f(W), rtol=1e-12)
    assert_allclose(gradient, [(f(W + h) - f(W - h)) / 2e-6 for h in 1e-6 * np.eye(2)], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["either order", "table", "by name", "grouped mean", "table @ matrix"])
def test_a_result_keeps_its_labels(name):
    plain = PROGRAMS[name](W)
    same = xr.testing.assert_allclose if name == "by name" else pd.testing.assert_frame_equal
    same = pd.testing.assert_series_equal if isinstance(plain, pd.Series) else same
    same(ad.jvp(PROGRAMS[name], W, W)[0], plain)
    same(ad.grad(lambda w: (w[0], PROGRAMS[name](w)), has_aux=True)(W)[1], plain)


def test_a_field_becomes_a_float_under_adapt():
    assert ad.grad(ad.adapt(lambda k: float((k * FIELD).sum())))(2.0) == 15.0


def test_a_second_derivative():
    assert_allclose(ad.hessian(lambda k: (k * GAPS).var())(2.0), 2 * GAPS.var())


def test_a_variable_and_a_batch():
    w = ad.Variable(2.0)
    with ad.GradientTape() as tape:
        loss = (GAPS * w).var()
    assert_allclose(tape.gradient(loss, w), 4 * GAPS.var())
    pd.testing.assert_series_equal(w * S, 2 * S)
    assert_allclose(ad.vmap(lambda k: (k * GAPS).std())(W), W * GAPS.std())


@pytest.mark.parametrize("argument", [S, T.astype(float), ACROSS], ids=type)
def test_a_differentiated_argument_keeps_its_labels(argument):
    plain = argument.to_numpy()
    divisor = len(plain) - (not isinstance(argument, xr.DataArray))
    assert_allclose(ad.grad(lambda x: x.var().sum())(argument), 2 * (plain - plain.mean(0)) / divisor)


def test_a_column_is_one_tracked_array():
    table = pd.DataFrame(np.ones((5000, 2)), columns=["a", "b"])
    with Tape() as tape:
        w = tape.follow(W)
        table["fit"] = table @ w
        ((table.fit - table.a * w[0]) ** 2).groupby(table.b).mean().sum()
    assert len(tape.entries) < 40


@pytest.mark.parametrize(
    "program",
    [
        lambda w: curve(w).to_xarray().var(),
        lambda w: S.ewm(alpha=w[0]).mean().sum(),
        lambda w: curve(w).reset_index(drop=True).interpolate("cubic").sum(),
        lambda w: S.groupby(curve(w)).sum().sum(),
    ],
)
def test_what_is_not_supported_is_an_error_with_the_line(program):
    with pytest.raises(ad.LostDerivativeError, match=r"test_labels\.py"):
        ad.grad(program)(W)


def test_stop_gradient_and_aux_keep_labels_and_other_columns():
    def f(k):
        table, fields = with_column(k * S), xr.Dataset({"p": k * ACROSS, "q": DOWN})
        held = ad.stop_gradient((k * S, table, fields))
        return k * (held[0].var() + held[1].new.var() + held[2].p.sum("x")), table

    slope, table = ad.grad(f, has_aux=True)(2.0)
    assert_allclose(slope, 8 * S.var() + 14)
    pd.testing.assert_frame_equal(table, with_column(2 * S))


def test_a_cotangent_is_matched_by_label():
    assert ad.vjp(lambda k: k * S, 2.0, S[::-1])[1] == S @ S


class Metres:
    """The least of a quantity: it wraps any array, and converts to a plain one by dropping its units."""

    units = "m"

    def __init__(self, size):
        self.size = size

    def __array__(self, dtype=None, copy=None):
        return self.size

    def __array_function__(self, *args):
        return NotImplemented

    def __rmul__(self, other):
        return Metres(other * self.size)


def test_a_quantity_keeps_its_units():
    assert ad.grad(lambda k: (k * Metres(W)).size.sum())(1.0) == W.sum()


def test_a_column_of_scalars_under_a_profiler_or_a_debugger():
    slope = ad.grad(lambda k: GAPS.map(lambda x: k * x).var())
    before = sys.gettrace(), sys.getprofile()
    with cProfile.Profile():
        assert_allclose(slope(2.0), 4 * GAPS.var())
    sys.settrace(lambda *event: None)
    try:
        assert_allclose(slope(2.0), 4 * GAPS.var())
    finally:
        sys.settrace(before[0])
    assert (sys.gettrace(), sys.getprofile()) == (before[0], None)


class Sample:
    """The least of a column of Polars: it converts to an array, skips gaps, and divides by n - 1."""

    def __init__(self, numbers):
        self.numbers = np.array(numbers)

    def __array__(self, dtype=None, copy=None):
        return self.numbers

    def var(self, ddof=1):
        return np.nanvar(self.numbers, ddof=ddof)

    def is_null(self):
        return np.isnan(self.numbers)


def test_the_column_of_another_library_keeps_its_variance_and_serves_as_numbers():
    assert_allclose(ad.grad(lambda k: np.exp(k * Sample(S) - Sample(S))[1:].var())(1.0), 0, atol=1e-12)
    assert_allclose(ad.grad(lambda k: (k * Sample(S)).var())(2.0), 4 * S.var())
    assert_allclose(
        ad.grad(lambda k: np.sum((k * Sample(S)) ** 2) + np.nansum(k * Sample(GAPS)))(1.0), 2 * S @ S + 10.5
    )


@pytest.mark.parametrize("summary", [np.mean, lambda x: x.sum(), lambda x: x.is_null().sum()])
def test_what_another_library_would_compute_otherwise_is_an_error(summary):
    with pytest.raises(ad.LostDerivativeError, match=r"Sample cannot hold.*test_labels\.py"):
        ad.grad(lambda k: summary(k * Sample(GAPS)))(2.0)


@pytest.mark.filterwarnings("ignore:.*jit")
@pytest.mark.parametrize("way", WAYS)
def test_a_table_is_left_as_the_plain_function_leaves_it(way):
    def loss(w, table):
        table["fit"] = w[0] * table.a
        table.loc["v", "b"] = w[1]
        return table.fit.var() + table.b.sum()

    ours, plain = T.astype(float), T.astype(float)
    WAYS[way](lambda w: loss(w, ours))(W)
    loss(W, plain)
    assert type(ours) is pd.DataFrame
    pd.testing.assert_frame_equal(ours, plain)


def test_a_column_that_outlives_its_tape_acts_as_plain_numbers():
    with ad.GradientTape():
        column = (ad.Variable(2.0) * GAPS).reset_index(drop=True)
    plain = 2 * GAPS.reset_index(drop=True)
    for use in (
        lambda x: x.interpolate("cubic"),
        lambda x: x.ewm(2).sum(),
        lambda x: pickle.loads(pickle.dumps(x)),
    ):
        assert_allclose(use(column), use(plain))


def test_a_users_class_and_attributes_are_kept():
    class Ledger(pd.DataFrame):
        _constructor = property(lambda self: Ledger)

        def total(self):
            return self.sum().sum() * self.attrs["rate"]

    ledger = Ledger(T)
    ledger.attrs["rate"] = 3.0
    assert ad.grad(lambda k: (k * ledger).total())(2.0) == ledger.total()


@pytest.mark.parametrize("kind", [np.array, pd.Series])
def test_a_tracked_timedelta_is_an_error(kind):
    elapsed, day = kind(np.arange(3).astype("m8[D]")), np.timedelta64(1, "D")
    with pytest.raises(ad.LostDerivativeError, match=r"timedelta.*test_labels\.py"):
        ad.grad(lambda k: np.exp(-k * elapsed / day).sum())(1.0)
    assert ad.grad(lambda k: (k * (elapsed / day)).sum())(1.0) == 3


@pytest.mark.parametrize("start", [S, T, ACROSS], ids=type)
def test_the_state_of_a_checkpointed_loop_keeps_its_labels(start):
    def loss(w):
        return ad.checkpointed_loop(lambda u, _: np.sin(w[0] * u - u.mean()) + w[1], start, 5, 2).var().sum()

    assert_allclose(ad.grad(loss)(W), [(loss(W + h) - loss(W - h)) / 2e-6 for h in 1e-6 * np.eye(2)], 1e-6)


def test_aux_may_be_a_series_of_arrays():
    aux = ad.grad(lambda w: (w[0], pd.Series([w, "name"])), has_aux=True)(W)[1]
    assert (type(aux[0]), aux[0].tolist(), aux[1]) == (np.ndarray, W.tolist(), "name")


@pytest.mark.filterwarnings("ignore:.*jit")
@pytest.mark.parametrize("name", ["applied", "scalars", "cells"])
def test_a_compiled_function_is_differentiated_as_the_plain_one_is(name):
    f = scalar(PROGRAMS[name])
    assert_allclose(ad.grad(ad.jit(f))(W), ad.grad(f)(W))


def test_a_custom_rule_keeps_labels():
    spread = ad.custom_gradient(lambda v: (v.var(), lambda g: (g * 2 * (v - v.mean()) / 5)[::-1]))
    scaled = ad.primitive(lambda k: k * S)
    scaled.defvjp(lambda g, out, k: ((g * S).sum(),))
    for f in (lambda k: spread(k * S), lambda k: scaled(k).var()):
        assert_allclose(ad.value_and_grad(f)(2.0), [4 * S.var()] * 2)
        assert_allclose(ad.hessian(f)(2.0), 2 * S.var())


def test_an_ode_may_read_its_parameters_by_name():
    def decayed(w):
        rates = pd.Series(w, ["out", "in"])
        return odeint(lambda y, t: rates["in"] - rates.out * y, 0.0, [0.0, 1.0], rtol=1e-10)[-1, 0]

    filled = (1 - np.exp(-W[0])) / W[0]
    assert_allclose(ad.grad(decayed)(W), [W[1] * (np.exp(-W[0]) - filled) / W[0], filled], 1e-6)


@pytest.mark.filterwarnings("ignore:.*jit")
@pytest.mark.parametrize("argument", [S, ACROSS], ids=type)
def test_a_compiled_function_may_be_given_a_tracked_table(argument):
    assert_allclose(ad.grad(ad.jit(lambda x: (x * x).sum()))(argument), 2 * argument)


def test_a_checkpoint_may_capture_a_table():
    def f(w):
        named = pd.Series(w, ["a", "b"])
        return ad.checkpoint(lambda x: np.sin(x * named.a) * named.b)(2.0)

    assert_allclose(ad.grad(f)(W), [2 * np.cos(2 * W[0]) * W[1], np.sin(2 * W[0])])
