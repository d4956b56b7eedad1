"""Fit a model again: with changed arguments, or to other rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

import gdpar
from gdpar._util import checks
from gdpar.data.intake import as_table, is_imputed
from gdpar.errors import GdparInputError
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.outcomes import sample_outcomes
from gdpar.mcmc.settings import Settings
from gdpar.problem import Problem
from gdpar.spec.formula_set import for_columns, revised
from gdpar.spec.terms import names_in, parse_expression

if TYPE_CHECKING:
    from gdpar.results.fit import Fit


# A fit's estimator on other rows of its problem: the draws, and what is wrong with them.
Refitter = Callable[[Problem, np.random.Generator], tuple[Draws, tuple[str, ...]]]


def redraw(
    settings: Settings, problem: Problem, generator: np.random.Generator
) -> tuple[Draws, tuple[str, ...]]:
    draws, _ = sample_outcomes(problem.model, problem.design, problem.rows, settings, generator)
    return draws, draws.verdict.messages


def require_sampler(fit: Fit, given: Mapping[str, Any]) -> None:
    """Refuse sampler arguments ``given`` for refits that would not use them."""
    if given and fit.path in ("vcm", "hyper"):
        name = next(iter(given))
        checks.reject(name, given[name], f'left out for path="{fit.path}", which has no sampler')


def _check_vectors(fit: Fit, data: Any, changes: Mapping[str, Any]) -> None:
    """A plain vector is matched by position, so it passes only to the same outcomes in order."""
    design = fit.design
    for name in ("weights", "trials"):
        given = getattr(fit.options, name)
        if name in changes or not is_list_like(given) or isinstance(given, pd.Series):
            continue
        table = as_table(data[0] if is_imputed(data) else data)
        outcomes = names_in(map(parse_expression, design.spec.outcomes), design.data.columns)
        if len(table) != len(given) or not all(
            column in table and list(table[column].iloc[design.kept]) == list(design.data[column])
            for column in outcomes
        ):
            raise GdparInputError(
                f"The fit's `{name}` were a vector in the order of its own rows, and `data` has "
                f"other outcomes. Pass `{name}` again, as a vector or a column name.",
                argument=name,
            )


def update(fit: Fit, formula: Any = None, data: Any = None, **changes: Any) -> Fit:
    """Fit again with some arguments changed. This fit stays as it is.

    Parameters
    ----------
    formula
        A new formula. A dot stands for that side of the old one, as in ``". ~ . + z - (1 | g)"``,
        and the formulas of other slots then stay.
    data
        New data. A fit keeps only the rows and columns that it used, so a formula that reads other
        columns needs this. With other rows, give again any weights or trials that were a plain
        vector.
    changes
        Any other arguments of the function that made the fit.
    """
    estimator = getattr(gdpar, fit._made_by)
    known = signature(estimator).parameters
    checks.arguments("update()", changes, known)
    call = {name: value for name, value in fit.call.items() if name in known}
    if data is None:
        call["formula"] = for_columns(call["formula"], fit.design.data.columns)
    if formula is not None:
        call["formula"] = revised(call["formula"], formula)
    if data is not None:
        _check_vectors(fit, data, changes)
        return estimator(data=data, **call | changes)
    tables, outcomes = [own.design.data for own in fit._parts], list(fit.design.outcome_names)
    stem = outcomes[0].removesuffix("[1]")
    if outcomes == [f"{stem}[{k + 1}]" for k in range(fit.p)]:  # a column of vectors, kept split
        tables = [
            own.drop(columns=outcomes).assign(**{stem: list(own[outcomes].to_numpy())})
            for own in tables
        ]
    for name in ("weights", "trials"):
        if fit.design.arguments[name] == (column := f"({name})"):
            call[name] = tables[0][column].to_numpy()
            tables = [own.drop(columns=column) for own in tables]
    data = tables if len(tables) > 1 else tables[0]
    try:
        return estimator(data=data, **call | changes)
    except GdparInputError as error:
        error.add_note("The fit keeps only the columns that it used; for others, pass `data`.")
        raise
