"""What a covariate does to the prediction: average slopes, contrasts and conditional effects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar import checks, limits
from gdpar.arrays import Array, Seed
from gdpar.design.design import Design
from gdpar.design.intake import as_table
from gdpar.errors import GdparInputError
from gdpar.results import scenarios
from gdpar.results.prediction import prediction_names, quantity
from gdpar.results.predictive import Predictive, read_rows, row_weights
from gdpar.results.tables import LEVEL, Statistics

if TYPE_CHECKING:
    from gdpar.fit import Fit

GRID = 50
MAX_VALUES = 1_000


@dataclass(frozen=True, eq=False)
class _Population:
    """The rows to average over. ``cell`` is each row's position among the ``labels`` of ``by``."""

    fit: Fit
    type: str
    table: pd.DataFrame
    base: Predictive
    cell: Array
    share: Array
    labels: dict[str, Any]

    @classmethod
    def of(cls, fit: Fit, newdata: Any, by: str | None, type: str, seed: Seed) -> _Population:
        prediction_names(fit, type)
        table = fit.design.data if newdata is None else as_table(newdata, "newdata")
        table = table.dropna(how="all")
        counted = type == "response"
        rows = read_rows(fit.design, fit.problem.rows, table, counted=counted, weighted=True)
        if len(rows) < len(table):
            raise GdparInputError("`newdata` has empty rows. Remove them.", argument="newdata")
        cell, labels = np.zeros(len(rows), dtype=int), {}
        if by is not None:
            column = table[checks.choice("by", by, list(table.columns))]
            cell, labels[by] = pd.factorize(column, sort=True, use_na_sentinel=False)
            remedy = "Average by a column with fewer values."
            limits.check_limit(len(labels[by]), MAX_VALUES, "`by`", "values", remedy)
        weights = row_weights(rows)
        with np.errstate(invalid="ignore"):  # a cell without weight has no average
            share = weights / np.bincount(cell, weights)[cell]
        return cls(fit, type, table, Predictive.of(fit, rows, seed), cell, share, labels)

    def average(self, name: str, value: Any, factor: Array | float = 1.0) -> Array:
        """(outputs, cells, draws): the mean of ``factor`` times the prediction at that value."""
        fit, share = self.fit, self.share * factor
        table = self.table.assign(**{name: value})
        predictive = scenarios.changed(fit, self.base, table, name, self.type == "response")
        compute, outputs = quantity(fit, self.type), len(prediction_names(fit, self.type))
        sums = np.zeros((outputs, self.cell.max() + 1, predictive.draws))
        for stretch, pieces in predictive.blocks():
            cells, local = np.unique(self.cell[stretch], return_inverse=True)
            weights = (local == np.arange(len(cells))[:, None]) * share[stretch]
            for target, draws in zip(sums, compute(pieces), strict=True):
                target[cells] += weights @ np.broadcast_to(draws, (len(local), draws.shape[1]))
        return sums

    def frame(self, key: str, found: dict[str, Array]) -> pd.DataFrame:
        """From the statistics (outputs × cells, columns) of each effect."""
        names = prediction_names(self.fit, self.type)
        levels = [(key, list(found)), *([("output", names)] * (len(names) > 1))]
        labels, values = zip(*levels, *self.labels.items(), strict=True)
        index = pd.MultiIndex.from_product(values, names=labels)
        index = index if index.nlevels > 1 else index.get_level_values(0)
        return pd.DataFrame(np.vstack(list(found.values())), index=index)


def slopes(
    fit: Fit,
    variables: Any = None,
    newdata: Any = None,
    *,
    by: str | None = None,
    type: str = "response",
    level: float = LEVEL,
    seed: Seed = None,
) -> pd.DataFrame:
    """The change of E[y] per unit of a numeric column, averaged over the rows with their weights.

    Parameters
    ----------
    variables
        A column or a list of them; by default every numeric one in the model.
    newdata
        The rows to average over; the training rows by default.
    by
        A column within whose values to average separately.
    type
        What changes, as in `predict`.
    level
        The probability between the outer quantiles.
    seed
        Repeats the references drawn for groups that the fit has not seen.
    """
    design, statistics = fit.design, Statistics(checks.level(level))
    numeric = [name for name in design.variables if not scenarios.is_categorical(design, name)]
    names = (
        numeric if variables is None else [variables] if isinstance(variables, str) else variables
    )
    if not (isinstance(names, list | tuple) and names and all(name in numeric for name in names)):
        expected = f"among the model's numeric columns {numeric} (`contrasts` compares levels)"
        checks.reject("variables", variables, expected)
    population, found = _Population.of(fit, newdata, by, type, seed), {}
    for name in names:
        low, high = _around(
            population.table[name].to_numpy(float), design.data[name].to_numpy(float)
        )
        below, above = (population.average(name, at, 1 / (high - low)) for at in (low, high))
        found[name] = statistics(np.vstack([*(above - below)]))
    return population.frame("variable", found).set_axis(statistics.columns, axis=1)


def _around(values: Array, training: Array) -> tuple[Array, Array]:
    """Points close on both sides of each value; one within the training range stays within it."""
    step = np.full(len(values), 1e-5 * (training.std() or 1.0))
    if (values > 0).all():  # the column may be under a logarithm or a root
        step = np.minimum(step, 1e-4 * values)
    step = np.maximum(step, 64 * np.spacing(np.abs(values)))
    least, most = training.min(), training.max()
    inside = (least <= values) & (values <= most) & (least < most)
    low, high = values - step, values + step
    return np.where(inside, low.clip(least), low), np.where(inside, high.clip(None, most), high)


def contrasts(
    fit: Fit,
    variable: str,
    values: Any = None,
    newdata: Any = None,
    *,
    by: str | None = None,
    type: str = "response",
    level: float = LEVEL,
    seed: Seed = None,
) -> pd.DataFrame:
    """The average change of E[y] when every row's ``variable`` goes from one value to another.

    Parameters
    ----------
    variable
        A column of the model.
    values
        The baseline, then the values to compare with it. By default the levels of a factor, the two
        values of a binary column, or the quartiles of another number.
    newdata
        The rows to average over, with their weights; the training rows by default.
    by
        A column within whose values to average separately.
    type
        What changes, as in `predict`.
    level
        The probability between the outer quantiles.
    seed
        Repeats the references drawn for groups that the fit has not seen.
    """
    design, statistics = fit.design, Statistics(checks.level(level))
    checks.choice("variable", variable, design.variables)
    baseline, *others = _values(design, variable, values, [0.25, 0.75])
    if not others:
        checks.reject("values", values, "a baseline and at least one other value")
    population = _Population.of(fit, newdata, by, type, seed)
    start = population.average(variable, baseline)
    found = {}
    for value in others:
        change = population.average(variable, value) - start
        found[f"{_label(value)} vs {_label(baseline)}"] = statistics(np.vstack([*change]))
    return population.frame("contrast", found).set_axis(statistics.columns, axis=1)


def _label(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _values(design: Design, name: str, given: Any, quantiles: list[float] | None) -> list[Any]:
    """The ``given`` values, else the levels, else the ``quantiles``, else an even grid."""
    column = design.data[name]
    if given is not None:
        found = scenarios.listed("values", given)
    elif scenarios.is_categorical(design, name) or column.nunique() <= 2:
        found = scenarios.seen_values(design, name)
    elif quantiles is None:
        found = np.linspace(column.min(), column.max(), GRID).tolist()
    else:
        found = column.quantile(quantiles, interpolation="nearest").drop_duplicates().tolist()
        found = found if len(found) > 1 else column.quantile([0, 1]).tolist()
    limits.check_limit(len(found), MAX_VALUES, repr(name), "values", "Choose some of them.")
    return found


def conditional_effects(
    fit: Fit,
    variable: str,
    by: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    type: str = "response",
    level: float = LEVEL,
) -> pd.DataFrame:
    """The prediction along one column, with the others held at typical values.

    Those are the mean of a number, the commonest level of a factor, one trial, and a group whose
    reference is the mean of the references. The result has a column for ``variable``, one for
    ``by``, ``output`` if several things are predicted, then mean, sd and three quantiles.

    Parameters
    ----------
    variable
        A column of the model: its levels, or 50 points over its range.
    by
        A second column: its levels, or its 10%, 50% and 90% quantiles.
    at
        Other values: a list for ``variable`` or ``by``, one value for any other column.
    type
        What to predict, as in `predict`.
    level
        The probability between the outer quantiles.
    """
    design, statistics = fit.design, Statistics(checks.level(level))
    names, compute = prediction_names(fit, type), quantity(fit, type)
    if not isinstance(at := {} if at is None else at, Mapping):
        checks.reject("at", at, "a dict from columns to values")
    for name in at:
        checks.choice("at", name, design.variables)
    quantiles: dict[str, Any] = {checks.choice("variable", variable, design.variables): None}
    if by is not None:
        others = [name for name in design.variables if name != variable]
        quantiles = {checks.choice("by", by, others): [0.1, 0.5, 0.9], **quantiles}
    grids = [_values(design, name, at.get(name), q) for name, q in quantiles.items()]
    grid = pd.DataFrame(product(*grids), columns=list(quantiles))
    predictive = _on_grid(fit, grid, {name: at[name] for name in at if name not in grid})
    blocks = ((stretch, compute(pieces)) for stretch, pieces in predictive.blocks())
    table, grid = statistics.by_row(blocks, names, grid.index), grid[grid.columns[::-1]]
    labels = [
        pd.DataFrame({"output": name} if len(names) > 1 else {}, grid.index) for name in names
    ]
    parts = [pd.concat([grid, own, table[n]], axis=1) for n, own in zip(names, labels, strict=True)]
    return pd.concat(parts, ignore_index=True)


def _on_grid(fit: Fit, grid: pd.DataFrame, fixed: dict[str, Any]) -> Predictive:
    design, weights = fit.design, row_weights(fit.problem.rows)
    for name, value in fixed.items():
        if not pd.api.types.is_scalar(value):
            checks.reject(f"at[{name!r}]", value, "one value")
    groups = scenarios.group_columns(design)
    is_typical = bool(groups) and not {*groups} & {*grid.columns, *fixed}
    typical = {}
    for name in design.variables:
        column = design.data[name]
        if scenarios.is_categorical(design, name):
            typical[name] = pd.Series(weights).groupby(column.to_numpy()).sum().idxmax()
        else:
            typical[name] = np.average(column, weights=weights)
    table = pd.DataFrame({**typical, **fixed, **dict(grid.items())})
    rows = read_rows(design, fit.problem.rows, table, counted=False)
    if rows.unseen_levels:
        checks.reject("at", list(rows.unseen_levels), f"levels of {groups[0]!r} in the fit")
    predictive = scenarios.at_typical_nodes(Predictive.of(fit, rows, 0), {*grid.columns, *fixed})
    if is_typical:
        predictive = scenarios.in_typical_group(predictive)
    elif (training := fit.problem.rows.group) is not None:  # a named group keeps its covariates
        heads = np.unique(training, return_index=True)[1][rows.group]
        own = set(scenarios.group_covariate_columns(design)) - {*grid.columns, *fixed}
        table = table.assign(**{name: design.data[name].to_numpy()[heads] for name in own})
    return scenarios.with_group_covariates(predictive, design, table)
