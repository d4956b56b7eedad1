"""Use a model's arguments again: to fit it with changes, or to simulate from its prior."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from gdpar import checks, limits
from gdpar.arrays import Array, Seed
from gdpar.design.intake import as_table
from gdpar.errors import GdparInputError
from gdpar.inference.posterior import Posterior
from gdpar.inference.sampling import Draws, sample
from gdpar.inference.settings import Settings
from gdpar.model.likelihood import Likelihood
from gdpar.problem import Problem, prepare
from gdpar.results.prediction import replicates
from gdpar.results.predictive import Predictive, read_rows
from gdpar.spec.terms import names_in, parse_expression

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

MODEL_ARGUMENTS = (
    *("family", "amm", "W", "prior", "anchor", "group", "group_covariates", "weights", "trials"),
    *("na_action", "skip_id_check", "id_check_rigor", "latents"),
)


# A fit's estimator on other rows of its problem: the draws, and what is wrong with them.
Refitter = Callable[[Problem, np.random.Generator], tuple[Draws, tuple[str, ...]]]


def redraw(
    settings: Settings, problem: Problem, generator: np.random.Generator
) -> tuple[Draws, tuple[str, ...]]:
    posterior = Posterior.of(Likelihood(problem.model, problem.rows))
    draws = sample(posterior, problem.design, settings, generator)
    return draws, draws.diagnostics.messages


def require_sampler(fit: Fit, given: Mapping[str, Any]) -> None:
    """Refuse sampler arguments ``given`` for refits that would not use them."""
    if given and fit.path in ("vcm", "hyper"):
        name = next(iter(given))
        checks.reject(name, given[name], f'left out for path="{fit.path}", which has no sampler')


def _check_names(given: Mapping[str, Any], known: Collection[str], function: str) -> None:
    for name in given:
        if name not in known:
            hint = checks.suggestion(name, known)
            raise GdparInputError(f"{function} has no argument {name!r}.{hint}", argument=name)


def _check_vectors(fit: Fit, data: Any, changes: Mapping[str, Any]) -> None:
    """A plain vector is matched by position, so it passes only to the same outcomes in order."""
    design = fit.design
    for name in ("weights", "trials"):
        given = fit.call[name]
        if name in changes or not is_list_like(given) or isinstance(given, pd.Series):
            continue
        table = as_table(data)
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
        A new formula.
    data
        New data. A fit keeps only the rows and columns that it used, so a formula that reads other
        columns needs this. With other rows, give again any weights or trials that were a plain
        vector.
    changes
        Any other arguments of the function that made the fit.
    """
    estimator = fit._estimator()
    known = signature(estimator).parameters
    _check_names(changes, known, "update")
    call = {name: value for name, value in fit.call.items() if name in known}
    if formula is not None:
        call["formula"] = formula
    if data is not None:
        _check_vectors(fit, data, changes)
        return estimator(data=data, **call | changes)
    data, outcomes = fit.design.data, list(fit.design.outcome_names)
    stem = outcomes[0].removesuffix("[1]")
    if outcomes == [f"{stem}[{k + 1}]" for k in range(fit.p)]:  # a column of vectors, kept split
        data = data.drop(columns=outcomes).assign(**{stem: list(data[outcomes].to_numpy())})
    for name in ("weights", "trials"):
        if fit.design.arguments[name] == (column := f"({name})"):
            call[name], data = data[column].to_numpy(), data.drop(columns=column)
    try:
        return estimator(data=data, **call | changes)
    except GdparInputError as error:
        error.add_note("The fit keeps only the columns that it used; for others, pass `data`.")
        raise


def gdpar_prior_predict(
    formula: Any,
    data: Any = None,
    *,
    newdata: Any = None,
    ndraws: int = 1000,
    seed: Seed = None,
    **model: Any,
) -> Array:
    """Outcomes simulated from the prior: (draws, rows), or (draws, rows, p) if p > 1.

    Parameters
    ----------
    formula
        As for `gdpar`; or a fit, whose model and data are then used.
    data
        As for `gdpar`. The outcome is needed, since default priors follow its scale.
    newdata
        The rows to simulate; those of ``data`` by default.
    ndraws
        The number of draws.
    seed
        A whole number or NumPy generator, to repeat the simulation.
    model
        The arguments of `gdpar` that define the model, such as ``family`` and ``prior``.
    """
    from gdpar.fitting import gdpar
    from gdpar.results.fit import Fit

    _check_names(model, MODEL_ARGUMENTS, "gdpar_prior_predict")
    ndraws, generator = checks.count("ndraws", ndraws), checks.generator(seed)
    if not isinstance(formula, Fit):
        defaults = {name: signature(gdpar).parameters[name].default for name in MODEL_ARGUMENTS}
        problem = prepare({**defaults, **model, "formula": formula}, data)
    elif data is None and not model:
        problem, _ = formula.problem, formula.prior  # a fit without priors refuses
    else:
        raise GdparInputError("A fit brings its own model and data. Pass a formula to change them.")
    rows = read_rows(problem.design, problem.rows, newdata)
    limits.check_result_size(problem.model.dim * ndraws, "The draws", "Lower `ndraws`.")
    with np.errstate(over="ignore"):  # a wide prior may overflow, which the result then shows
        values = problem.model.sample_prior(generator, ndraws)
        predictive = Predictive.at(problem.model, problem.design, rows, values, generator)
        return replicates(predictive, generator)
