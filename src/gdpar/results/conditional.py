"""The prediction along one column, with the others held at typical values."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar.errors import GdparInputError
from gdpar.results import scenarios
from gdpar.results.population import Groups, Prediction
from gdpar.results.prediction import cautions, prediction_names, quantity, units
from gdpar.results.predictive import Predictive, read_rows
from gdpar.results.tables import LEVEL, Statistics, noted

if TYPE_CHECKING:
    from gdpar.results.fit import Fit


def conditional_effects(
    fit: Fit,
    variable: str,
    by: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    groups: str | Mapping[str, str] = "zero",
    type: str = "response",
    level: float = LEVEL,
) -> pd.DataFrame:
    """The prediction along one column, with the others held at typical values.

    Those are the mean of a number, the commonest level of a factor, and one trial. The result has
    a column for ``variable``, one for ``by``, ``output`` if several things are predicted, then
    mean, sd and three quantiles.

    Parameters
    ----------
    variable
        A column of the model: its levels, or 50 points over its range, denser where a skewed
        column has its values.
    by
        A second column: its levels, or its 10%, 50% and 90% quantiles.
    at
        Other values: a list for ``variable`` or ``by``, one value for any other column.
    groups
        ``"zero"`` or ``"average"``, as in `predict`, for the groupings whose level is not named by
        ``variable``, ``by`` or ``at``.
    type
        What to predict, as in `predict`.
    level
        The probability between the outer quantiles.
    """
    design, statistics = fit.design, Statistics(checks.level(level))
    names, compute = prediction_names(fit, type), quantity(fit, type)
    at = scenarios.settings(design, at)
    quantiles: dict[str, Any] = {checks.choice("variable", variable, design.variables): None}
    if by is not None:
        others = [name for name in design.variables if name != variable]
        quantiles = {checks.choice("by", by, others): [0.1, 0.5, 0.9], **quantiles}
    grids = [
        scenarios.chosen_values(design, name, at.get(name), q) for name, q in quantiles.items()
    ]
    grid = pd.DataFrame(product(*grids), columns=list(quantiles))
    predictive = _on_grid(fit, grid, {name: at[name] for name in at if name not in grid})
    chosen = _unnamed(fit, groups, {*grid.columns, *at})
    blocks = Prediction(fit, chosen, compute, grid, predictive).refined().blocks()
    table, grid = statistics.by_row(blocks, names, grid.index), grid[grid.columns[::-1]]
    labels = [
        pd.DataFrame({"output": name} if len(names) > 1 else {}, grid.index) for name in names
    ]
    parts = [pd.concat([grid, own, table[n]], axis=1) for n, own in zip(names, labels, strict=True)]
    note = f"{', '.join(units(fit, type))}, with the other columns held fixed{chosen.note}."
    return noted(pd.concat(parts, ignore_index=True), [note, *cautions(fit, type)])


def _unnamed(fit: Fit, groups: Any, named: set[str]) -> Groups:
    """``groups`` for the groupings that no ``named`` column picks a level of."""
    chosen = Groups.read(fit, groups, "zero")
    modes = dict(chosen.modes)
    for name, mode in chosen.modes.items():
        if named & scenarios.picking_columns_of(fit.design, name):
            modes[name] = "own"
        elif mode == "own":
            raise GdparInputError(
                f'groups="own" needs a level of {name}. Name one in `at`, or use "zero" or '
                '"average".',
                argument="groups",
            )
    return Groups(chosen.model, modes)


def _on_grid(fit: Fit, grid: pd.DataFrame, fixed: dict[str, Any]) -> Predictive:
    design, weights = fit.design, fit.problem.rows.counts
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
