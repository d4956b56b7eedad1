"""Summaries of draws, as data frames."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar._util.display import View
from gdpar._util.text import listing
from gdpar.data.intake import read_vector
from gdpar.errors import GdparInputError

LEVEL = 0.9
MOST_CELLS = 10_000


class Statistics:
    """The mean and its spread (if ``spread`` names that column), then the ``level`` quantiles."""

    def __init__(self, level: float | None, spread: str | None = "sd") -> None:
        self.moments = ["mean", spread] if spread else []
        tail = None if level is None else (1 - checks.level(level)) / 2
        self.probabilities = np.array([] if tail is None else [tail, 0.5, 1 - tail])
        self.columns = self.moments + [f"q{100 * p:02.10g}" for p in self.probabilities]

    def __call__(self, draws: Array) -> Array:
        """A row of statistics for each row of ``draws``."""
        columns, count = [], draws.shape[1]
        with np.errstate(invalid="ignore", over="ignore"):
            if self.moments:
                mean = draws.mean(axis=1)
                gaps = draws - mean[:, None]
                columns += [mean, np.sqrt(np.vecdot(gaps, gaps) / (count - 1))]
            if len(self.probabilities):
                ordered = np.sort(draws)  # several times faster than np.quantile's selection
                for position in self.probabilities * (count - 1):
                    low, high = ordered[:, int(position)], ordered[:, int(np.ceil(position))]
                    columns.append(np.where(low == high, low, low + position % 1 * (high - low)))
        return np.stack(columns, axis=1)

    def frame(self, draws: Array, index: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(self(draws), index=index, columns=self.columns)

    def by_row(
        self, blocks: Iterable[tuple[slice, list[Array]]], names: Sequence[str], index: pd.Index
    ) -> pd.DataFrame:
        """Summarise blocks of rows; the columns are (name, statistic)."""
        table = np.empty((len(index), len(names), len(self.columns)))
        for stretch, outputs in blocks:
            for j, draws in enumerate(outputs):
                table[stretch, j] = self(draws)
        columns = pd.MultiIndex.from_product([names, self.columns])
        return pd.DataFrame(table.reshape(len(index), len(columns)), index=index, columns=columns)


def cells_of(tables: Sequence[pd.DataFrame], by: Any, hint: str = "") -> tuple[Array, pd.DataFrame]:
    """Each row's cell (tables, rows) under the argument ``by``, and the cells' sorted labels.

    ``by`` has names of columns, Series, which are matched to the rows by label, or arrays.
    """
    if by is None:
        return np.zeros((len(tables), len(tables[0])), dtype=int), pd.DataFrame(index=range(1))
    keys, known = list(by) if isinstance(by, list | tuple) else [by], list(tables[0].columns)
    if not (keys and all(isinstance(key, str | pd.Series | np.ndarray) for key in keys)):
        checks.reject("by", by, "the name of a column, a Series, or a list of them")
    for name in (key for key in keys if isinstance(key, str) and known.count(key) != 1):
        raise GdparInputError(
            f"`by` must be one of the columns {listing(known, len(known), 20)}; got {name!r}."
            f"{checks.suggestion(name, known) or hint}",
            argument="by",
        )
    columns = []
    for key in {key if isinstance(key, str) else id(key): key for key in keys}.values():
        if isinstance(key, str):
            parts = [table[key] for table in tables]
        else:
            parts = [read_vector("by", key, table.index) for table in tables]
        columns.append(pd.concat(parts, ignore_index=True))
    joined = pd.concat([own.rename(own.name or "subgroup") for own in columns], axis=1)
    codes = joined.groupby(columns, dropna=False, observed=True).ngroup().to_numpy()
    heads = np.unique(codes, return_index=True)[1]
    limits.check_limit(len(heads), MOST_CELLS, "`by`", "values", "Use columns with fewer values.")
    return codes.reshape(len(tables), -1), joined.iloc[heads]


def with_level(
    columns: Mapping[str, Array], pieces: Iterable[Array], level: float
) -> dict[str, Array]:
    """The ``columns`` of `mixing` for the draws ``pieces``, with the quantiles of ``level``."""
    if checks.level(level) == LEVEL:
        return dict(columns)
    statistics = Statistics(level, None)
    blocks = (own for piece in pieces for own in np.array_split(piece, 1 + len(piece) // 256))
    low, _, high = np.vstack(list(map(statistics, blocks))).T
    ends = {"q05": (statistics.columns[0], low), "q95": (statistics.columns[2], high)}
    return dict(ends.get(name, (name, column)) for name, column in columns.items())


class NotedFrame(pd.DataFrame):
    """A data frame that prints ``attrs["notes"]`` under itself. Frames made from it are plain."""

    def __repr__(self) -> str:
        # In a terminal pandas would drop the middle columns, and with them an end of the interval.
        rows = {name: pd.get_option(f"display.{name}") for name in ("max_rows", "min_rows")}
        table = self.to_string(**rows, show_dimensions="truncate")
        return "\n".join([table, *self.attrs.get("notes", ())])

    def _repr_html_(self) -> str:
        return (super()._repr_html_() or "") + View("", notes=self.attrs.get("notes", ())).html()


def noted(table: pd.DataFrame, notes: Iterable[str]) -> NotedFrame:
    table = NotedFrame(table)
    table.attrs["notes"] = tuple(notes)
    return table
