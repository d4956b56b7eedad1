"""Raw covariates: pooled over the arms, and coded as numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import limits
from gdpar._util.arrays import Array
from gdpar.data.intake import as_table, read_sample, refuse_gaps
from gdpar.data.labels import (
    Labels,
    check_not_misread,
    check_spelling,
    numbers_as_labels,
    recode,
)
from gdpar.errors import GdparInputError


def is_labelled(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def clean(data: Any, names: Sequence[str], labelled: Iterable[str] = ()) -> pd.DataFrame:
    """The columns ``names``, complete, as floats or categoricals; ``labelled`` are the latter."""
    sample, gaps = read_sample(as_table(data), names, {}, {})
    refuse_gaps(gaps, sample.index, "Correct or remove those rows.")
    labelled = set(labelled)
    for name, values in sample.columns.items():
        if not isinstance(values, Labels):
            sample.columns[name] = numbers_as_labels(values) if name in labelled else 1.0 * values
        elif name not in labelled:
            check_not_misread(name, values, sample.index)
            check_spelling(name, values.used(), values, sample.index)
    return sample.to_frame()


def pooled(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """The columns that two clean tables share, one table under the other."""
    shared = [name for name in first.columns if name in second.columns]
    table = pd.concat([first[shared], second[shared]])
    for name in shared:
        if is_labelled(first[name]) or is_labelled(second[name]):
            parts = [clean(part, [name], [name])[name] for part in (first, second)]
            table[name] = pd.api.types.union_categoricals(parts)
    return table


@dataclass(frozen=True, eq=False)
class Coding:
    """For each column its levels, or None for numbers.

    The first categorical column gets an indicator for every level, and later ones for all but
    their first, as in R's matrix without an intercept. The matrix is then taken less ``centre``
    and over ``scale``.
    """

    levels: dict[str, tuple[str, ...] | None]
    centre: Array | float = 0.0
    scale: Array | float = 1.0

    @classmethod
    def learn(cls, data: Any) -> "Coding":
        table = as_table(data)
        return cls(
            {
                str(name): tuple(column.cat.remove_unused_categories().cat.categories)
                if is_labelled(column)
                else None
                for name, column in clean(table, list(table.columns)).items()
            }
        )

    def standardised(self, data: Any) -> "Coding":
        """Give the columns of ``data`` mean 0 and sd 1, or a range of 1 if they have two values."""
        X = Coding(self.levels).matrix(data)
        scale = np.where(many_valued(X), X.std(axis=0), np.ptp(X, axis=0))
        return replace(self, centre=X.mean(axis=0), scale=np.where(scale > 0, scale, 1))

    def read(self, data: Any) -> pd.DataFrame:
        """The coded columns of ``data``, each of the kind that was learned."""
        table = clean(data, list(self.levels), (name for name, v in self.levels.items() if v))
        for name, levels in self.levels.items():
            if levels is None and is_labelled(table[name]):
                raise GdparInputError(
                    f"Column {name!r} held numbers in training, but now holds labels such as "
                    f"{table[name].iloc[0]!r}. Convert it with pd.to_numeric.",
                    column=name,
                )
        return table

    def matrix(self, data: Any, strict: bool = True) -> Array:
        """Unless ``strict``, an unknown level is coded as zeros."""
        table, columns, skip = self.read(data), [], 0
        width = sum(len(levels or [0]) for levels in self.levels.values())
        limits.check_design_size(len(table), width, " + ".join(self.levels))
        for name, levels in self.levels.items():
            if levels is None:
                columns.append(table[[name]].to_numpy(float))
                continue
            values = Labels(table[name].cat.codes.to_numpy(), tuple(table[name].cat.categories))
            codes = recode(name, values, levels, table.index) if strict else values.codes_in(levels)
            columns.append(codes[:, None] == np.arange(skip, len(levels)))
            skip = 1
        return (np.hstack([np.empty((len(table), 0)), *columns]) - self.centre) / self.scale


def many_valued(X: Array) -> Array:
    """Which columns have more than two values."""
    return ((X.min(axis=0) < X) & (X.max(axis=0) > X)).any(axis=0)
