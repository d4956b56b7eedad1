"""From the user's table to plain columns: arrays of numbers, or labels."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.text import label, listing
from gdpar.data.labels import Labels, rows_phrase
from gdpar.errors import GdparInputError

Column: TypeAlias = Array | Labels

_ELEMENT = re.compile(r"(.+)\[(\d+)\]", re.DOTALL)
_NUMBER_TYPES = {
    "integer": np.int64,
    "boolean": np.bool_,
    **dict.fromkeys(("floating", "mixed-integer-float", "decimal", "empty"), np.float64),
}
_DATE_TYPES = ("date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period")


def as_table(data: Any, name: str = "data") -> pd.DataFrame:
    """``data`` as a DataFrame with text for column names. A DataFrame is not copied.

    Also accepts a polars DataFrame, a dict of columns, a list of dicts and a structured array.
    """
    if type(data).__module__.startswith("polars.") and hasattr(data, "iter_columns"):
        data = {series.name: _from_polars(series) for series in data.iter_columns()}
    records = isinstance(data, list) and all(isinstance(row, Mapping) for row in data)
    try:
        if isinstance(data, Mapping):
            one_row = all(map(pd.api.types.is_scalar, data.values()))
            columns = {key: _as_column(values) for key, values in data.items()}
            data = pd.DataFrame(columns, index=[0] if one_row else None)
        elif records:
            keys = dict.fromkeys(key for row in data for key in row)
            data = pd.DataFrame({key: _as_column([row.get(key) for row in data]) for key in keys})
        elif isinstance(data, np.ndarray) and data.dtype.names:
            data = pd.DataFrame(data)
    except (TypeError, ValueError) as error:
        raise GdparInputError(
            f"`{name}` is not a table of columns of equal length: {error}", argument=name
        ) from error
    if is_imputed(data):
        raise GdparInputError(
            f"`{name}` is a list of data frames. Only gdpar() pools imputed tables; pass one here.",
            argument=name,
        )
    if not isinstance(data, pd.DataFrame):
        checks.reject(name, data, "a pandas or polars DataFrame, or a dict of columns")
    if data.columns.inferred_type != "string":
        return data.set_axis([str(column) for column in data.columns], axis=1)
    return data


def is_imputed(data: Any) -> bool:
    """Whether ``data`` is a list of data frames."""
    return isinstance(data, list | tuple) and {hasattr(own, "columns") for own in data} == {True}


def _as_column(values: Any) -> Any:
    """One cell for each row. Left to pandas, integers beside a None would be rounded to floats."""
    if isinstance(values, list | tuple) and infer_dtype(values, skipna=True) == "integer":
        return np.array(values, dtype=object) if pd.isna(list(values)).any() else values
    return list(values) if getattr(values, "ndim", 1) == 2 else values


def _from_polars(series: Any) -> Any:
    """Polars' own ``to_pandas`` needs pyarrow."""
    kind = type(series.dtype).__name__
    if kind in ("Enum", "Categorical"):
        order = series.dtype.categories.to_list() if kind == "Enum" else None
        return pd.Categorical(series.to_list(), categories=order, ordered=kind == "Enum")
    if kind in ("Int128", "UInt128"):
        return np.array(series.to_list(), dtype=object)
    if series.dtype.is_integer() and series.null_count():  # `to_numpy` would round them to floats
        return pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    return series.to_numpy()


def available(table: pd.DataFrame, name: str) -> bool:
    element = _ELEMENT.fullmatch(name)
    return name in table.columns or (element is not None and element[1] in table.columns)


def _series(table: pd.DataFrame, name: str, width: int | None) -> pd.Series:
    if not available(table, name):
        known = list(table.columns)
        hint = " It is in the index: use reset_index()." if name in table.index.names else ""
        raise GdparInputError(
            f"The data have no column {name!r}.{hint or checks.suggestion(name, known)} "
            f"The columns are {listing(known, len(known), 20)}.",
            column=name,
        )
    element = None if name in table.columns else _ELEMENT.fullmatch(name)
    series = table[element[1] if element else name]
    if isinstance(series, pd.DataFrame):
        raise GdparInputError(f"Several columns are named {name!r}. Rename them.", column=name)
    return _element(series, int(element[2]), width) if element else series


def _element(cells: pd.Series, k: int, width: int | None) -> pd.Series:
    """The k-th value of each cell. Cells of an outcome hold exactly ``width`` values."""
    empty = cells.isna().to_numpy()
    lists = [c if isinstance(c, list | tuple | np.ndarray) else () for c in cells.tolist()]
    lengths = np.array(list(map(len, lists)))
    wrong = ~empty & ((k < 1) | (lengths < k) | (lengths != (width or lengths)))
    if wrong.any():
        raise GdparInputError(
            f"Each cell of column {cells.name!r} must hold a list of {width or k} values, counted "
            f"from 1; it does not in {rows_phrase(cells.index, wrong)}.",
            column=cells.name,
        )
    return pd.Series([None if gap else c[k - 1] for c, gap in zip(lists, empty, strict=True)])


def _read_column(name: str, series: pd.Series) -> tuple[Column, Array]:
    """A private copy of the values, and which of them are missing, blank or infinite."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        values = series.to_numpy(copy=True)
        return values, ~np.isfinite(values)
    if isinstance(dtype, pd.CategoricalDtype):
        labels, gaps = _labels(series.array.codes, list(map(label, dtype.categories)), "declared")
        return replace(labels, ordered=bool(dtype.ordered)), gaps
    kind = infer_dtype(series, skipna=True)
    if kind == "mixed" or kind.startswith("mixed-"):
        kind = infer_dtype(series.dropna())
    if kind in _NUMBER_TYPES:
        gaps = series.isna().to_numpy()
        if kind == "decimal" and all(_is_identifier(cell) for cell in series[~gaps]):
            kind = "integer"
        # A nullable column keeps its own precision and sign.
        own = getattr(dtype, "numpy_dtype", None)
        values = np.zeros(
            len(series), own if own in (np.float32, np.uint64) else _NUMBER_TYPES[kind]
        )
        try:
            values[~gaps] = series[~gaps].to_numpy(values.dtype)
            return values, gaps | ~np.isfinite(values)
        except OverflowError:
            kind = "string"  # Integers beyond 64 bits are identifiers.
    try:
        codes, distinct = pd.factorize(series)
    except TypeError:
        kind = "nested"
    if kind in ("nested", "complex"):
        raise GdparInputError(
            f"Column {name!r} holds {kind} values. Give one real number or label in each cell.",
            column=name,
        )
    is_text = infer_dtype(distinct) == "string"
    spellings = np.asarray(distinct).tolist() if is_text else list(map(label, distinct))
    return _labels(codes, spellings, "date" if kind in _DATE_TYPES else "text")


def _is_identifier(cell: Decimal) -> bool:
    """A whole number that 64 bits hold, as databases give their keys."""
    return cell.is_finite() and abs(cell) < 2**63 and cell == int(cell)


def _labels(codes: Array, spellings: list[str], origin: Any) -> tuple[Labels, Array]:
    levels = list(filter(str.strip, dict.fromkeys(spellings)))
    if origin != "declared":
        # Two plain sorts, the second nearly sorted already, beat one on pairs.
        levels = sorted(sorted(levels), key=str.casefold)
    # A missing value has code -1, which picks the blank at the end.
    codes = Labels(codes, (*spellings, "")).codes_in(levels)
    return Labels(codes, tuple(levels), origin), codes < 0


def read_vector(name: str, values: Any, index: pd.Index) -> pd.Series:
    """An argument with one value for each row, or one for all. A Series is matched by label."""
    if isinstance(values, pd.Series) and not values.index.equals(index):
        if not (values.index.is_unique and index.isin(values.index).all()):
            raise GdparInputError(
                f"The index of `{name}` does not match the data's. Pass a column name, or use "
                ".to_numpy() to match by position.",
                argument=name,
            )
        return values.reindex(index)
    if pd.api.types.is_number(values):
        return pd.Series(values, index=index)
    flat = pd.api.types.is_list_like(values, allow_sets=False) and getattr(values, "ndim", 1) == 1
    if not (flat and hasattr(values, "__len__") and len(values) == len(index)):
        checks.reject(name, values, f"a column name, or one number for each of {len(index):,} rows")
    return pd.Series(values)


@dataclass(frozen=True)
class UsedRows:
    """The used columns of some rows. ``positions`` are the rows' places in the user's table."""

    columns: dict[str, Column]
    index: pd.Index
    positions: Array

    def without(self, mask: Array) -> "UsedRows":
        keep = np.flatnonzero(~mask)
        columns = {name: values[keep] for name, values in self.columns.items()}
        return UsedRows(columns, self.index[keep], self.positions[keep])

    def to_frame(self) -> pd.DataFrame:
        columns = {
            name: pd.Categorical.from_codes(v.codes, v.levels, v.ordered)
            if isinstance(v, Labels)
            else v
            for name, v in self.columns.items()
        }
        return pd.DataFrame(columns, index=self.index.copy(), copy=False)


def read_sample(
    table: pd.DataFrame,
    names: Collection[str],
    vectors: Mapping[str, pd.Series],
    widths: Mapping[str, int],
) -> tuple[UsedRows, dict[str, Array]]:
    """Read the columns ``names`` and the extra ``vectors``, skipping wholly empty rows.

    Also returns a mask of the gaps of each column that has any.
    """
    columns, gaps = {}, {}
    for name in dict.fromkeys((*names, *vectors)):
        series = vectors[name] if name in vectors else _series(table, name, widths.get(name))
        columns[name], missing = _read_column(name, series)
        if missing.any():
            gaps[name] = missing
    sample = UsedRows(columns, table.index, np.arange(len(table)))
    own = [name for name in columns if name not in vectors]
    # In a table of one column, an empty row cannot be told from a missing value.
    if own and table.shape[1] > 1 and all(name in gaps for name in own):
        empty = np.logical_and.reduce([gaps[name] for name in own])
        cells = table[empty].astype(object)
        blank = cells.map(lambda cell: isinstance(cell, str) and not cell.strip())
        empty[empty.copy()] = (cells.isna().to_numpy() | blank.to_numpy(bool)).all(axis=1)
        sample = sample.without(empty)
        gaps = {name: mask[~empty] for name, mask in gaps.items() if mask[~empty].any()}
    if not len(sample.index):
        raise GdparInputError("The data have no rows. Check any filter that was applied to them.")
    return sample, gaps


def refuse_gaps(gaps: Mapping[str, Array], index: pd.Index, remedy: str) -> None:
    if gaps:
        places = [f"{name!r} in {rows_phrase(index, mask)}" for name, mask in gaps.items()]
        raise GdparInputError(
            f"Values are missing, infinite or undefined: {'; '.join(places[:10])}"
            f"{'; and more' if len(places) > 10 else ''}. {remedy}",
            counts={name: int(mask.sum()) for name, mask in gaps.items()},
        )
