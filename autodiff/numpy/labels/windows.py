"""pandas' moving windows over tracked columns.

pandas is asked about a plain stand-in for each column, with the same gaps. Its answers tell which rows each
window holds and how they are weighted, whatever the options are.
"""

from collections.abc import Callable
from functools import partialmethod
from typing import Any

import numpy as np
import pandas as pd

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_inexact, reveal
from autodiff.numpy.labels.columns import as_column, numbers_of
from autodiff.numpy.labels.summaries import of_groups, plain_for

_SUMMARIES = ("sum", "mean", "var", "std", "min", "max", "median", "skew", "kurt", "quantile")


class Windows:
    """What ``rolling``, ``expanding`` and ``ewm`` give, for a Series or a DataFrame."""

    def __init__(self, labelled: Any, kind: str, args: tuple, options: dict[str, Any]) -> None:
        self._labelled, self._kind, self._args, self._options = labelled, kind, args, options
        plain = (pd.Series if labelled.ndim == 1 else pd.DataFrame)(labelled)
        self._theirs = getattr(plain, kind)(*args, **options)
        on = options.get("on")
        self._times = labelled.index if on is None else pd.Index(labelled[on] if np.isscalar(on) else on)

    def _beside(self, labelled: Any) -> "Windows":
        """The same windows over other columns."""
        on = {"on": self._times} if "on" in self._options else {}
        return Windows(labelled, self._kind, self._args, self._options | on)

    def __iter__(self) -> Any:
        return iter(self._theirs)

    def __getitem__(self, key: Any) -> "Windows":
        return self._beside(self._labelled[key])

    def __getattr__(self, name: str) -> Any:
        theirs = getattr(self._theirs, name)
        return self[name] if isinstance(theirs, type(self._theirs)) else theirs

    def aggregate(self, how: Any) -> Any:
        if isinstance(how, list) and self._labelled.ndim == 1:
            return pd.concat({getattr(each, "__name__", each): self.aggregate(each) for each in how}, axis=1)
        if isinstance(how, dict):
            return pd.concat({key: self[key].aggregate(each) for key, each in how.items()}, axis=1)
        return getattr(self, how)() if isinstance(how, str) else self.apply(how)

    agg = aggregate

    def _compute(self, name: str, *args: Any, numeric_only: bool = False, **options: Any) -> Any:
        labelled, on = self._labelled, self._options.get("on")
        if labelled.ndim == 2:
            table = labelled.select_dtypes("number") if numeric_only else labelled
            of_column = lambda column: self[column.name]._compute(name, *args, **options)
            return table.apply(
                lambda column: column if np.isscalar(on) and column.name == on else of_column(column)
            )
        is_unusual = self._options.get("win_type") or self._options.get("step")
        if is_unusual or (self._kind == "ewm" and name not in ("mean", "var", "std")):
            plain = plain_for(f"{self._kind}(...).{name} with these options", numbers_of(labelled))
            return getattr(self._beside(plain.set_axis(labelled.index))._theirs, name)(*args, **options)
        vector = as_inexact(numbers_of(labelled))
        self._known = np.array(reveal(np.isfinite(vector), "Looking for gaps"))  # an infinity is one too
        compute = self._weighted if self._kind == "ewm" else self._windowed
        result = compute(name, np.where(self._known, vector, np.nan), *args, **options)
        return type(labelled)(as_column(result), labelled.index, name=labelled.name)

    def _stand_in(self, numbers: np.ndarray, has_gaps: bool = True, **changes: Any) -> Any:
        column = pd.Series(numbers, self._times)
        column = column.where(self._known) if has_gaps else column
        options = {key: value for key, value in self._options.items() if key != "on"}
        return getattr(column, self._kind)(*self._args, **options | changes)

    def _windowed(self, name: str, vector: Array, *args: Any, **options: Any) -> Array:
        numbers = self._stand_in(np.arange(len(vector)))
        if name == "apply":
            return self._applied(vector, numbers, *args, **options)
        first, last = numbers.min().to_numpy(), numbers.max().to_numpy()
        lengths = np.nan_to_num(last - first + 1).astype(int)
        options |= dict(zip(("q", "interpolation") if name == "quantile" else ("ddof",), args))
        is_short = getattr(numbers, name)(**options).isna().to_numpy()
        if name in ("sum", "mean", "var", "std"):
            n, total, squares = _moments(vector, self._known, np.nan_to_num(first).astype(int), lengths)
            if name in ("sum", "mean"):
                return np.where(is_short, np.nan, total / (np.maximum(n, 1) if name == "mean" else 1))
            variance = np.where(is_short, 1, squares) / np.maximum(n - options.get("ddof", 1), 1)
            return np.where(is_short, np.nan, variance if name == "var" else np.sqrt(variance))
        window = np.repeat(np.arange(len(vector)), lengths)
        rows = first[window].astype(int) + np.arange(len(window)) - (np.cumsum(lengths) - lengths)[window]
        return np.where(is_short, np.nan, of_groups(vector[rows], name, window, len(vector), **options))

    def _applied(
        self, vector: Array, numbers: Any, func: Callable[..., Any], raw: bool = False, **extra: Any
    ) -> Array:
        column = type(self._labelled)(as_column(vector), self._times)
        call = lambda part: func(part, *extra.get("args") or (), **extra.get("kwargs") or {})
        is_short = numbers.apply(len, raw=True).isna()
        windows = [rows.to_numpy() for rows in self._stand_in(np.arange(len(vector)), has_gaps=False)]
        pairs = zip(is_short, windows, strict=True)
        return np.stack(
            [np.nan if short else call((vector if raw else column).take(k)) for short, k in pairs]
        )

    def _weighted(self, name: str, vector: Array, bias: bool = False) -> Array:
        """Each mean moves a share of the way from the last one to the new row."""
        known = self._known
        signs = (-1.0) ** np.cumsum(known)
        their_means = self._stand_in(signs, min_periods=0).mean().fillna(0.0).to_numpy()
        before = np.concatenate([[0.0], their_means[:-1]])
        share = np.divide(their_means - before, signs - before, np.zeros(len(signs)), where=known)
        vector = np.where(known, vector, 0)
        means = _recurrence(1 - share, share * vector)
        if name == "mean":
            return np.where(self._stand_in(signs).mean().isna(), np.nan, means)
        steps = vector - np.concatenate([[0.0], means[:-1]])
        factor = (self._stand_in(signs).var(bias) / self._stand_in(signs).var(True)).to_numpy()
        variances = _recurrence(1 - share, (1 - share) * share * steps**2)
        spread = np.where(np.isnan(factor), 1, np.nan_to_num(factor) * variances)
        first = self._stand_in(signs).var(bias).to_numpy()  # NaN, or 0 for a lone row with its bias
        return np.where(np.isnan(factor), first, spread if name == "var" else np.sqrt(spread))

    def _of_pair(self, name: str, other: Any = None, *args: Any, **options: Any) -> Any:
        if args or options or not self._labelled.ndim == np.ndim(other) == 1:
            return getattr(self._theirs, name)(other, *args, **options)
        x, y = self._labelled + 0 * other, other + 0 * self._labelled  # with the gaps of both
        covariance = (self._beside(x + y).var() - self._beside(x - y).var()) / 4
        return covariance if name == "cov" else covariance / (self._beside(x).std() * self._beside(y).std())

    cov, corr = partialmethod(_of_pair, "cov"), partialmethod(_of_pair, "corr")


for _name in (*_SUMMARIES, "apply"):
    setattr(Windows, _name, partialmethod(Windows._compute, _name))


def _moments(vector: Array, known: np.ndarray, first: np.ndarray, lengths: np.ndarray) -> list[Array]:
    """The count, the sum and the squared deviations of each window, from blocks of 1, 2, 4 and so on rows."""

    def joined(a: list[Array], b: list[Array]) -> list[Array]:
        n, step = a[0] + b[0], a[1] / np.maximum(a[0], 1) - b[1] / np.maximum(b[0], 1)
        return [n, a[1] + b[1], a[2] + b[2] + step * step * (a[0] * b[0] / np.maximum(n, 1))]

    blocks, width = [1.0 * known, np.where(known, vector, 0), np.zeros(len(vector))], 1
    totals = [np.zeros(len(vector))] * 3
    while width <= lengths.max(initial=0):
        if (has_block := lengths & width > 0).any():
            totals = joined(totals, [np.where(has_block, each[first * has_block], 0) for each in blocks])
        first = first + width * has_block
        blocks = joined([each[:-width] for each in blocks], [each[width:] for each in blocks])
        width *= 2
    return totals


def _recurrence(factors: np.ndarray, terms: Array) -> Array:
    """The solution of ``y[k] = factors[k] * y[k - 1] + terms[k]``, in steps that double their reach."""
    reach = 1
    while factors[reach:].any():
        terms = np.concatenate([terms[:reach], terms[reach:] + factors[reach:] * terms[:-reach]])
        factors = np.concatenate([factors[:reach], factors[reach:] * factors[:-reach]])
        reach *= 2
    return terms
