"""Predictions averaged over the rows of a table: marginal means and post-stratification."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array, Seed
from gdpar.data.intake import as_table
from gdpar.errors import GdparInputError
from gdpar.results import scenarios
from gdpar.results.population import Groups, Prediction
from gdpar.results.prediction import cautions, predicted_slots, prediction_names, quantity, units
from gdpar.results.tables import LEVEL, Statistics, cells_of, noted

if TYPE_CHECKING:
    from gdpar.results.fit import Fit


@dataclass(frozen=True, eq=False)
class AveragedRows:
    """Rows, each one's ``cell``, and its ``share`` (outputs, rows) in the average of that cell."""

    base: Prediction
    cell: Array
    share: Array
    cells: int

    def average(self, prediction: Prediction, factor: Array | float = 1.0) -> Array:
        """(outputs, cells, draws): the mean of ``factor`` times the prediction."""
        shares = self.share * factor
        sums = np.zeros((len(shares), self.cells, prediction.predictive.draws))
        for stretch, outputs in prediction.blocks():
            local = self.cell[stretch]
            cells = np.flatnonzero(np.bincount(local))
            members = local == cells[:, None]
            for target, share, draws in zip(sums, shares, outputs, strict=True):
                whole = np.broadcast_to(draws, (len(local), draws.shape[1]))
                target[cells] += np.where(members, share[stretch], 0) @ whole
        sums[:, np.bincount(self.cell, minlength=self.cells) == 0] = np.nan
        return sums


@dataclass(frozen=True, eq=False)
class Averaging:
    """What to average over: one set of rows, or one for the draws of each imputation."""

    fit: Fit
    type: str
    groups: Groups
    parts: list[AveragedRows]
    labels: pd.DataFrame  # of the cells

    @classmethod
    def of(
        cls, fit: Fit, newdata: Any, by: Any, weights: Any, groups: Any, type: str, seed: Seed
    ) -> Averaging:
        prediction_names(fit, type)
        chosen, generator = Groups.read(fit, groups), checks.generator(seed)
        fits = fit._parts if newdata is None else (fit,)
        given = None if newdata is None else as_table(newdata, "newdata").dropna(how="all")
        tables = [own.design.data if given is None else given for own in fits]
        hint = " A fit keeps only the columns of its model: pass others as Series, data[name]."
        codes, labels = cells_of(tables, by, hint * (given is None))
        size = len(labels) * len(prediction_names(fit, type)) * fit.posterior.values.shape[1]
        limits.check_result_size(size, "The averages' draws", "Average within fewer cells.")
        parts = []
        for own, table, cell in zip(fits, tables, codes, strict=True):
            counted = weights is None and own.design.inherited("trials", table) is not None
            reading = {"counted": counted, "weighted": weights is None, "weights": weights}
            base = Prediction.of(own, groups, quantity(own, type), table, generator, **reading)
            if len(rows := base.predictive.rows) < len(table):
                raise GdparInputError("`newdata` has empty rows. Remove them.", argument="newdata")
            # A binomial row counts once for each trial, as it would if written as rows of 0 and 1.
            trials = (
                rows.trials if s.family.needs_trials else 1 for s in predicted_slots(own, type)
            )
            amounts = np.array([rows.counts * count for count in trials])
            if not amounts.any():
                raise GdparInputError("Every weight is 0, so no row is left.", argument="weights")
            with np.errstate(invalid="ignore"):  # a cell without weight has no average
                share = amounts / [np.bincount(cell, row)[cell] for row in amounts]
            parts.append(AveragedRows(base, cell, share, len(labels)))
        return cls(fit, type, chosen, parts, labels)

    def check_settable(self, argument: str, *names: str) -> None:
        for name in names:
            if checks.choice(argument, name, self.fit.design.variables) in self.groups.idle_columns:
                raise GdparInputError(
                    f"{name!r} only picks a group, and `groups` leaves that group's effects out. "
                    'Use groups="own" to compare its levels.',
                    argument=argument,
                )

    def at(self, settings: Mapping[str, Any]) -> Array:
        """(outputs, cells, draws): the averages when every row has these values, and one trial."""
        found = [part.average(part.base.at(settings).refined()) for part in self.parts]
        return np.concatenate(found, axis=-1)

    def notes(self, what: str, per: str = "") -> list[str]:
        """The table's unit, such as "Change of E[y]", and any `cautions`."""
        subject = ", ".join(units(self.fit, self.type))
        return [f"{what} of {subject}{per}{self.groups.note}.", *cautions(self.fit, self.type)]

    def frame(self, keys: pd.DataFrame, found: Sequence[Array], columns: list[str]) -> pd.DataFrame:
        """From the statistics (outputs × cells, columns) of each of the ``keys``."""
        names = pd.DataFrame({"output": prediction_names(self.fit, self.type)})
        axes = (keys, names, self.labels)
        places = np.indices([len(axis) for axis in axes]).reshape(3, -1)
        levels = [
            column.iloc[at]
            for axis, at in zip(axes, places, strict=True)
            for _, column in axis.items()
            if axis is not names or len(names) > 1
        ]
        index = pd.MultiIndex.from_arrays(levels or [pd.Series(["all"], name="rows")])
        index = index if index.nlevels > 1 else index.get_level_values(0)
        return pd.DataFrame(np.vstack(found), index=index, columns=columns)


def average_predictions(
    fit: Fit,
    newdata: Any = None,
    *,
    by: Any = None,
    at: Mapping[str, Any] | None = None,
    weights: Any = None,
    groups: str | Mapping[str, str] = "own",
    type: str = "response",
    level: float = LEVEL,
    seed: Seed = None,
) -> pd.DataFrame:
    """The mean of E[y] over the rows of a table. A binomial outcome is taken per trial.

    Parameters
    ----------
    newdata
        The rows to average over; the training rows by default.
    by
        A column or a Series, or a list of them, within whose values to average separately.
    at
        Columns and the value, or list of values, to give every row. Each combination is averaged,
        which gives marginal means. None in place of a list takes the levels of a factor, or the
        quartiles of a number.
    weights
        A column name or vector, such as the sizes of a census's cells. By default the fit's weights
        times its trials, where the rows have those columns.
    groups
        What becomes of group effects, as in `predict`.
    type
        What to average, as in `predict`.
    level
        The probability between the outer quantiles.
    seed
        Repeats the references drawn for groups that the fit has not seen.
    """
    statistics = Statistics(checks.level(level))
    settings, newdata = combinations(fit, newdata, at)
    averaging = Averaging.of(fit, newdata, by, weights, groups, type, seed)
    averaging.check_settable("at", *settings[0])
    found = [statistics(np.vstack([*averaging.at(own)])) for own in settings]
    keys = pd.DataFrame(settings, range(len(settings)))
    return noted(averaging.frame(keys, found, statistics.columns), averaging.notes("Mean"))


def combinations(fit: Fit, newdata: Any, at: Any) -> tuple[list[dict[str, Any]], Any]:
    """Each setting that ``at`` lists, and ``newdata`` with every column that they set."""
    design = fit.design
    grids = {
        name: scenarios.chosen_values(design, name, _as_list(given), [0.25, 0.5, 0.75])
        for name, given in scenarios.settings(design, at).items()
    }
    count = int(np.prod([len(values) for values in grids.values()], dtype=float))
    limits.check_limit(count, scenarios.MAX_VALUES, "`at`", "combinations", "Choose fewer values.")
    settings = [dict(zip(grids, values, strict=True)) for values in product(*grids.values())]
    return settings, with_columns(newdata, settings[0])


def with_columns(newdata: Any, setting: Mapping[str, Any]) -> pd.DataFrame | None:
    """``newdata`` need not have the columns that are about to be set."""
    if newdata is None:
        return None
    table = as_table(newdata, "newdata").dropna(how="all")
    return table.assign(**{name: value for name, value in setting.items() if name not in table})


def _as_list(given: Any) -> Any:
    return [given] if given is not None and pd.api.types.is_scalar(given) else given
