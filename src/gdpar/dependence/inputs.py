"""Times, series and places: what users say of each row, matched to the rows of a fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar.data.intake import as_table, is_imputed, read_sample, refuse_gaps
from gdpar.data.labels import Labels, check_spelling
from gdpar.data.rows import Rows
from gdpar.errors import GdparInputError
from gdpar.results.fit import Fit, require_fit
from gdpar.results.margins import one_margin
from gdpar.results.pooled import PooledFit
from gdpar.results.residuals import TYPES

RESIDUAL_CELLS = 20_000_000  # rows × draws; with more rows the posterior is narrow, so fewer do
LEAST_DRAWS = 100
_REMEDY = "Correct them, or fit the model without those rows."


@dataclass(frozen=True, eq=False)
class FitRows:
    """A fit, the ``table`` in which columns are looked up, and its rows of positive weight.

    Of a ``pooled`` fit, ``fit`` is the first imputation's.
    """

    fit: Fit
    table: pd.DataFrame
    used: Array
    pooled: PooledFit | None = None

    @classmethod
    def of(cls, fit: Fit, data: Any) -> "FitRows":
        require_fit("object", fit)
        used = np.flatnonzero(fit.problem.rows.counts > 0)
        if data is None:
            return cls(fit, fit.design.data, used)
        table = _matched(fit, "data", as_table(data))
        _require_same(fit.design.data, table)
        return cls(fit, table, used)

    @classmethod
    def pooling(cls, fit: Fit, data: Any) -> "FitRows":
        """As `of`, but a fit may pool imputations. ``data`` is then one, all, or their source."""
        if not isinstance(fit, PooledFit):
            return cls.of(fit, data)
        first, (table, *others) = fit.imputations[0], fit.tables
        table = table[[n for n in table if all(table[n].equals(own[n]) for own in others)]]
        if data is not None:
            given = _matched(first, "data", as_table(data[0] if is_imputed(data) else data))
            _require_same(table, given)
            table = given
        return replace(cls.of(first, None), table=table, pooled=fit)

    @property
    def rows(self) -> Rows:
        return self.fit.problem.rows.take(self.used)

    def residuals(self, type: str, coord: Any, seed: Seed) -> Array:
        draws = max(LEAST_DRAWS, RESIDUAL_CELLS // len(self.table))
        checks.choice("residual_type", type, TYPES)
        margin = one_margin(self.fit, coord, by_level=type != "quantile")
        chosen = margin.coordinate + 1 if margin.level is None else margin.name
        found = self.fit.residuals(type, chosen, seed, ndraws=draws)
        return found.to_numpy()[self.used]

    def column(self, name: str, value: Any) -> pd.Series:
        """The argument ``name``: the name of a column, or a value for each row."""
        if isinstance(value, str):
            series = self._named(name, value)
        elif hasattr(value, "__len__") and not isinstance(value, dict) and np.ndim(value) == 1:
            series = _matched(self.fit, name, value)
            series = series.iloc[:, 0] if series.ndim == 2 else series
        else:
            checks.reject(name, value, "a column name, or one value for each row of the fit")
        return series.set_axis(self.fit.problem.rows.index).iloc[self.used]

    def _named(self, name: str, column: str) -> pd.Series:
        table = self.table
        if list(table.columns).count(column) == 1:
            return table[column]
        if column in table.index.names:
            return table.index.get_level_values(column).to_series()
        remedy = "The fit keeps only the columns of its model: pass `data`, or the values."
        if self.pooled:
            remedy = "It must be the same in all imputations, and in `data` if the model lacks it."
        elif table is not self.fit.design.data:
            remedy = f"`data` must hold it once.{checks.suggestion(column, table.columns)}"
        raise GdparInputError(f"`{name}` names the column {column!r}. {remedy}", argument=name)

    def labels(self, name: str, value: Any) -> Array:
        """A whole number for each row, equal where the labels are."""
        series = self.column(name, value)
        values = _clean(name, series)
        if isinstance(values, Labels):
            check_spelling(name, values.used(), values, series.index)
            values = values.codes
        return np.unique(values, return_inverse=True)[1]

    def ranks(self, name: str, value: Any) -> Array:
        """Each row's place among the distinct numbers or dates."""
        series = self.column(name, value)
        if isinstance(series.dtype, pd.CategoricalDtype):
            series = series if series.cat.ordered else series.astype(object)
        if series.dtype.kind in "mM" and not series.hasnans:
            return pd.factorize(series, sort=True)[0]
        values = _clean(name, series)
        if isinstance(values, Labels):
            values = _times(name, series) if values.origin == "text" else series
        return pd.factorize(values, sort=True)[0]

    def coords(self, value: Any) -> Array:
        """Planar coordinates (n, 2), from two column names, two vectors or a table."""
        if isinstance(value, dict) or hasattr(value, "columns"):
            pair = [column for _, column in as_table(value, "coords").items()]
        elif isinstance(value, list | tuple) and len(value) == 2:
            pair = list(value)
        else:
            cells = np.array(value, dtype=object) if isinstance(value, list | tuple) else value
            pair = list(cells.T) if getattr(cells, "ndim", 0) == 2 else []
        if len(pair) != 2:
            checks.reject("coords", value, "two column names, or two columns of numbers")
        columns = [_clean("coords", self.column("coords", axis)) for axis in pair]
        if text := [column for column in columns if isinstance(column, Labels)]:
            checks.reject("coords", text[0].used()[0], "numbers, not text or categories")
        return np.column_stack(columns).astype(float)

    def positions(self, name: str, count: int) -> Array:
        """Where the used rows lie among the ``count`` that an argument describes."""
        return _positions(self.fit, name, count)[self.used]


def _clean(name: str, series: pd.Series) -> Any:
    sample, gaps = read_sample(series.to_frame(name), [name], {}, {})
    refuse_gaps(gaps, sample.index, _REMEDY)
    return sample.columns[name]


def _times(name: str, text: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(text, errors="coerce")
    if np.isfinite(numbers.astype(float)).all():
        return numbers
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if dates.hasnans:
        expected = "numbers, dates (as text, year first: see pd.to_datetime) or ordered categories"
        unread = dates.isna() & numbers.isna()
        checks.reject(
            name, text[(unread if unread.any() else dates.isna()).to_numpy()].iloc[0], expected
        )
    return dates


def _positions(fit: Fit, name: str, count: int) -> Array:
    """Values may describe the fit's rows, or those of the table from which some were dropped."""
    kept = fit.design.kept
    if count == len(kept):
        return np.arange(count)
    if count > kept[-1] and count in (len(kept) + len(fit.design.dropped), kept[-1] + 1):
        return kept
    raise GdparInputError(
        f"`{name}` has {count:,} rows, but the fit has {len(kept):,}. Give one for each.",
        argument=name,
    )


def _matched(fit: Fit, name: str, values: Any) -> Any:
    """The fit's rows of ``values``: by label if pandas holds them, and otherwise by position."""
    index, kept = fit.problem.rows.index, fit.design.kept
    if not isinstance(values, pd.Series | pd.DataFrame):
        return pd.Series(values).iloc[_positions(fit, name, len(values))]
    if values.index.equals(index):
        return values
    if len(values) > kept[-1] and values.index[kept].equals(index):
        return values.iloc[kept]
    if values.index.is_unique and index.is_unique and index.isin(values.index).all():
        return values.loc[index]
    positions = _positions(fit, name, len(values))
    if not values.index.equals(pd.RangeIndex(len(values))):
        raise GdparInputError(
            f"The row labels of `{name}` are not those of the fit's data. To match by position, "
            "drop them with .reset_index(drop=True).",
            argument=name,
        )
    return values.iloc[positions]


def _require_same(own: pd.DataFrame, table: pd.DataFrame) -> None:
    shared = [name for name in own.columns if name in table.columns]
    given = read_sample(table, shared, {}, {})[0].to_frame()
    for name in shared:
        ours, theirs = own[name].to_numpy(), given[name].to_numpy()
        same = len(ours) == len(theirs) and (
            np.allclose(ours, theirs, rtol=1e-9, atol=0)
            if object not in (ours.dtype, theirs.dtype)
            else (ours == theirs).all()
        )
        if not same:
            raise GdparInputError(
                f"`data` is not what the model was fitted to: column {name!r} differs. "
                "Pass the same rows, or leave `data` out.",
                argument="data",
            )
