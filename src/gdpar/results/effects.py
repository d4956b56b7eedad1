"""What a covariate does to the prediction: average slopes, contrasts and conditional effects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array, Seed
from gdpar.data.design import Design
from gdpar.data.intake import as_table
from gdpar.data.rows import Rows
from gdpar.errors import GdparInputError
from gdpar.families.base import Family
from gdpar.results import increments, scenarios
from gdpar.results.prediction import predicted_slots, prediction_names, quantity
from gdpar.results.predictive import Predictive, read_rows, row_weights
from gdpar.results.tables import LEVEL, Statistics, noted

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

GRID = 50
MAX_VALUES = 1_000
UNSTABLE = 0.05  # a derivative that changes by this share with its step does not describe the rows


@dataclass(frozen=True, eq=False)
class _Population:
    """The rows to average over. ``cell`` is each row's position among the ``labels`` of ``by``.

    ``share`` (outputs, rows) is each row's part in the average of its cell.
    """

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
        counted = fit.design.inherited("trials", table) is not None
        rows = read_rows(fit.design, fit.problem.rows, table, counted=counted, weighted=True)
        if len(rows) < len(table):
            raise GdparInputError("`newdata` has empty rows. Remove them.", argument="newdata")
        cell, labels = np.zeros(len(rows), dtype=int), {}
        if by is not None:
            column = table[checks.choice("by", by, list(table.columns))]
            cell, labels[by] = pd.factorize(column, sort=True, use_na_sentinel=False)
            remedy = "Average by a column with fewer values."
            limits.check_limit(len(labels[by]), MAX_VALUES, "`by`", "values", remedy)
        weights = np.array([_amounts(rows, slot.family) for slot in predicted_slots(fit, type)])
        with np.errstate(invalid="ignore"):  # a cell without weight has no average
            share = weights / [np.bincount(cell, own)[cell] for own in weights]
        return cls(fit, type, table, Predictive.of(fit, rows, seed), cell, share, labels)

    def at(self, name: str, value: Any) -> Predictive:
        """The rows, with one trial each and that value in the column ``name``."""
        return scenarios.changed(self.fit, self.base, self.table.assign(**{name: value}), name)

    def average(self, predictive: Predictive, factor: Array | float = 1.0) -> Array:
        """(outputs, cells, draws): the mean of ``factor`` times the prediction."""
        compute, shares = quantity(self.fit, self.type), self.share * factor
        sums = np.zeros((len(shares), self.cell.max() + 1, predictive.draws))
        for stretch, pieces in predictive.blocks():
            cells, local = np.unique(self.cell[stretch], return_inverse=True)
            members = local == np.arange(len(cells))[:, None]
            for target, share, draws in zip(sums, shares, compute(pieces), strict=True):
                whole = np.broadcast_to(draws, (len(local), draws.shape[1]))
                target[cells] += np.where(members, share[stretch], 0) @ whole
        return sums

    def slope(self, name: str) -> tuple[Array, float | None]:
        """Draws of the average slope, and the step that it is taken over unless a derivative."""
        values, training = (
            rows[name].to_numpy(float) for rows in (self.table, self.fit.design.data)
        )

        def between(low: Array, high: Array) -> tuple[Predictive, Predictive, Array]:
            try:
                return self.at(name, low), self.at(name, high), high - low
            except GdparInputError as error:
                raise GdparInputError(
                    f"The model has no slope in {name!r}: it is undefined beside some rows' "
                    f"values. Compare chosen values with contrasts({name!r}, [from, to]).",
                    argument="variables",
                ) from error

        smooth = len(np.unique(training)) != 2 and not increments.has_steps(self.fit.design, name)
        if smooth:
            ends = between(*increments.around(values, training))
            wider = between(*increments.around(values, training, 1e-3))
            fine, coarse = (increments.difference_quotients(*pair) for pair in (ends, wider))
            smooth = np.abs(fine - coarse).sum() <= UNSTABLE * np.abs(coarse).sum()
        step = None if smooth else increments.finite_step(training)
        below, above, gaps = between(*increments.raised(values, training)) if step else ends
        return self.average(above, 1 / gaps) - self.average(below, 1 / gaps), step

    def frame(self, key: str, found: dict[str, Array]) -> pd.DataFrame:
        """From the statistics (outputs × cells, columns) of each effect."""
        names = prediction_names(self.fit, self.type)
        levels = [(key, list(found)), *([("output", names)] * (len(names) > 1))]
        labels, values = zip(*levels, *self.labels.items(), strict=True)
        index = pd.MultiIndex.from_product(values, names=labels)
        index = index if index.nlevels > 1 else index.get_level_values(0)
        return pd.DataFrame(np.vstack(list(found.values())), index=index)


def _amounts(rows: Rows, family: Family) -> Array:
    """A binomial row counts once for each trial, as it would if written as rows of 0 and 1."""
    return row_weights(rows) * (rows.trials if family.needs_trials else 1)


def units(fit: Fit, type: str, counted: str = "per trial") -> list[str]:
    """What each of `prediction_names` measures; ``counted`` is how a binomial outcome is."""
    pairs = zip(prediction_names(fit, type), predicted_slots(fit, type), strict=True)
    if type == "response":
        return [f"E[{name}]" + f" {counted}" * slot.family.needs_trials for name, slot in pairs]
    return [name if type == "parameters" else f"{name} (link scale)" for name, _ in pairs]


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

    It is a derivative, except for a column that has two values or enters through a step or an
    infinitely steep curve. That gets a finite change per unit, whose step the table's notes give.
    A binomial outcome is taken per trial.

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
    notes = [f"Change of {', '.join(units(fit, type))} for one unit of the variable."]
    for name in names:
        draws, step = population.slope(name)
        found[name] = statistics(np.vstack([*draws]))
        if step:
            notes.append(
                f"{name}: from a rise of {step:.6g}, not a derivative. For others, see contrasts()."
            )
    return noted(population.frame("variable", found).set_axis(statistics.columns, axis=1), notes)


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

    A binomial outcome is taken per trial.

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
    start = population.average(population.at(variable, baseline))
    found = {}
    for value in others:
        change = population.average(population.at(variable, value)) - start
        found[f"{_label(value)} vs {_label(baseline)}"] = statistics(np.vstack([*change]))
    table = population.frame("contrast", found).set_axis(statistics.columns, axis=1)
    return noted(table, [f"Change of {', '.join(units(fit, type))}."])


def _label(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _values(design: Design, name: str, given: Any, quantiles: list[float] | None) -> list[Any]:
    """The ``given`` values, else the levels, else the ``quantiles``, else an even grid."""
    column = design.data[name]
    if given is not None:
        found = scenarios.listed("values", given)
    elif scenarios.is_categorical(design, name) or column.nunique() <= 2:
        found = scenarios.seen_values(design, name)
    elif quantiles is None and column.nunique() <= GRID and increments.has_steps(design, name):
        found = scenarios.seen_values(design, name)  # an even grid would miss I(x == 3)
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
    note = f"{', '.join(units(fit, type))}, with the other columns held fixed."
    return noted(pd.concat(parts, ignore_index=True), [note])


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
            typical[name] = pd.Series(weights).groupby(column.to_numpy(object)).sum().idxmax()
        else:
            typical[name] = np.average(column, weights=weights)
    table = pd.DataFrame({**typical, **fixed, **dict(grid.items())})
    rows = read_rows(design, fit.problem.rows, table, counted=False)
    if rows.unseen_levels:
        checks.reject("at", list(rows.unseen_levels), f"levels of {groups[0]!r} in the fit")
    predictive = scenarios.at_typical_nodes(
        Predictive.of(fit, rows, 0), design, {*grid.columns, *fixed}
    )
    if is_typical:
        predictive = scenarios.in_typical_group(predictive)
    elif (training := fit.problem.rows.group) is not None:  # a named group keeps its covariates
        heads = np.unique(training, return_index=True)[1][rows.group]
        own = set(scenarios.group_covariate_columns(design)) - {*grid.columns, *fixed}
        table = table.assign(**{name: design.data[name].to_numpy()[heads] for name in own})
    return scenarios.with_group_covariates(predictive, design, table)
