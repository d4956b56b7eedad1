"""Compare models of the same data by cross-validation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.checking.elpd import CrossValidation, total
from gdpar.checking.loo import gdpar_loo
from gdpar.checking.pairing import paired_rows
from gdpar.errors import GdparInputError
from gdpar.problem import Problem
from gdpar.results.fit import Fit
from gdpar.results.predictive import Piece
from gdpar.results.residuals import mass_at_zero
from gdpar.results.tables import noted
from gdpar.spec.terms import names_in, parse_expression


def gdpar_compare(models: Any) -> pd.DataFrame:
    """Rank models by their expected log predictive density, the best first.

    The columns are ``elpd`` and its ``se``, the effective number of parameters ``p``, the
    difference from the best ``elpd_diff`` with its ``se_diff``, and the stacking ``weight``.
    If the models transform the outcome differently, as ``y`` and ``log(y)`` do, all densities
    are put on the scale of the data's column. Rows are paired by their labels, in any order.

    Parameters
    ----------
    models
        A dict from names to fits, or to results of `gdpar_loo` or `gdpar_kfold`; or a list of them,
        named ``model1``, ``model2`` and so on. Fits are scored by LOO.
    """
    if isinstance(models, list | tuple):
        models = {f"model{i}": model for i, model in enumerate(models, start=1)}
    if not (isinstance(models, Mapping) and len(models) > 1):
        checks.reject("models", models, "a dict or list of at least two fits")
    for name, model in models.items():
        if not isinstance(model, Fit | CrossValidation):
            checks.reject(f"models[{name!r}]", model, "a fit, or its gdpar_loo or gdpar_kfold")
    problems = [model.problem for model in models.values()]
    orders = _row_orders(problems)
    jacobians = _common_scale(list(map(_reordered, problems, orders)))
    results = [gdpar_loo(m) if isinstance(m, Fit) else m for m in models.values()]
    results = list(map(_paired, results, orders))
    _check_same_scheme(results)
    weights = results[0].pointwise["weight"].to_numpy()
    elpd = np.array([result.pointwise[f"elpd_{result.method}"] for result in results])
    if (groups := results[0].groups) is None:
        elpd += weights * jacobians.reshape(len(results), len(weights), -1).sum(axis=2)
    else:
        by_row = jacobians.sum(axis=2) * problems[0].rows.counts
        elpd += [np.bincount(groups + 1, own)[1:] for own in by_row]
    best = elpd[np.argmax(elpd.sum(axis=1))]
    rows = [
        (*total(own, weights), result.estimates["estimate"].iloc[1], *total(own - best, weights))
        for own, result in zip(elpd, results, strict=True)
    ]
    index = pd.Index(list(models), name="model")
    table = pd.DataFrame(rows, index=index, columns=["elpd", "se", "p", "elpd_diff", "se_diff"])
    table["weight"] = stacking(elpd[:, weights > 0] / weights[weights > 0], weights[weights > 0])
    named = zip(models, results, strict=True)
    notes = [f"{name}: {text}" for name, result in named for text in result.warnings]
    return noted(table.sort_values("elpd", ascending=False, kind="stable"), notes)


def stacking(densities: Array, weights: Array) -> Array:
    """The mixture of the models (rows) that has the best held-out log density."""
    from scipy.optimize import minimize

    relative, share = np.exp(densities - densities.max(axis=0)), weights / weights.sum()

    # With the sum as a penalty the optimum lies on the simplex, so bounds are enough.
    def loss(mixture: Array) -> tuple[float, Array]:
        mixed = mixture @ relative + 1e-12
        return mixture.sum() - share @ np.log(mixed), 1 - relative @ (share / mixed)

    start = np.full(len(relative), 1 / len(relative))
    bounds = [(0, 1)] * len(start)
    found = minimize(loss, start, jac=True, bounds=bounds, method="SLSQP", tol=1e-14).x
    return found / found.sum()


def _refuse(reason: str) -> NoReturn:
    raise GdparInputError(f"The models cannot be compared: {reason}", argument="models")


def _row_orders(problems: list[Problem]) -> list[Array]:
    """For each model, the positions of the first model's rows."""
    shapes = [(len(problem.rows), len(problem.model.families)) for problem in problems]
    if len(set(shapes)) > 1:
        _refuse(f"their (rows, outcomes) are {shapes}. Fit them all to the same complete rows.")
    orders = [np.arange(shapes[0][0])]
    for problem in problems[1:]:
        if (order := paired_rows(problems[0], problem)) is None:
            _refuse(
                "their rows cannot be paired, since the labels and the shared columns disagree. "
                "Fit them to the same rows of one table, and keep its index if you sort it."
            )
        orders.append(order)
    return orders


def _reordered(problem: Problem, order: Array) -> Problem:
    design = replace(problem.design, data=problem.design.data.iloc[order])
    return replace(problem, design=design, rows=problem.rows.take(order))


def _paired(result: CrossValidation, order: Array) -> CrossValidation:
    if result.groups is not None:  # numbered as the rows meet them
        groups = result.groups[order]
        groups[groups >= 0], met = pd.factorize(groups[groups >= 0])
        return replace(result, pointwise=result.pointwise.iloc[met], groups=groups)
    lines = np.arange(len(result.pointwise)).reshape(len(order), -1)  # a row may have several cells
    return replace(result, pointwise=result.pointwise.iloc[lines[order].ravel()])


def _check_same_scheme(results: list[CrossValidation]) -> None:
    if len({(result.method, len(result.pointwise)) for result in results}) > 1:
        _refuse("they were not all scored by the same method and aggregation.")
    if not _all_equal([result.groups for result in results]):
        _refuse("they leave out different groups. Give gdpar_loo the same `by` for each.")
    if results[0].method == "kfold":
        folds = [pd.factorize(result.pointwise["fold"])[0] for result in results]
        if not _all_equal(folds):
            _refuse('their folds differ. Pass the first\'s pointwise["fold"] to gdpar_kfold.')


def _all_equal(arrays: list[Any]) -> bool:
    return all(np.array_equal(arrays[0], other) for other in arrays[1:])


def _common_scale(problems: list[Problem]) -> Array:
    """log |d outcome / d column|, as (models, rows, outcomes), once the data are found the same."""
    if not _all_equal([problem.rows.counts for problem in problems]):
        _refuse("their weights differ.")
    if not _all_equal([p.rows.trials for p in problems if p.rows.trials is not None]):
        _refuse("their trials differ.")
    jacobians = np.zeros((len(problems), len(problems[0].rows), len(problems[0].model.families)))
    for k in range(jacobians.shape[2]):
        atoms = [_atoms(problem, k) for problem in problems]
        if not _all_equal(atoms):
            _refuse("one gives probabilities where another gives densities. Use like families.")
        if _all_equal([_outcome(problem, k) for problem in problems]):
            continue
        column = _shared_column(problems, k)
        for jacobian, problem in zip(jacobians, problems, strict=True):
            jacobian[:, k] = _log_jacobian(problem, k, column, ~atoms[0])
    return jacobians


def _outcome(problem: Problem, k: int) -> Array:
    assert problem.rows.y is not None
    return problem.rows.y[k]


def _atoms(problem: Problem, k: int) -> Array:
    """Where the likelihood is a probability, not a density."""
    family, y = problem.model.families[k], _outcome(problem, k)
    response = problem.rows.response(k)
    if family.discrete or y.all():
        return response.censored | family.discrete
    etas = [np.zeros(1)] * len(family.slots)
    return response.censored | (y == 0) & (mass_at_zero(Piece(family, etas, response)) > 0)


def _shared_column(problems: list[Problem], k: int) -> str:
    designs = [problem.design for problem in problems]
    read = [names_in([parse_expression(d.spec.outcomes[k])], d.data.columns) for d in designs]
    shared = [name for name in read[0] if all(name in names for names in read)]
    if len(shared) > 1:
        shared = [name for name in shared if not any(name in d.variables for d in designs)]
    if len(shared) != 1 or not _all_equal([design.data[shared[0]] for design in designs]):
        _refuse(
            "their outcomes differ. Fit them to the same rows, and write any "
            "transformation in the formula, as in log(y) ~ x."
        )
    return shared[0]


def _log_jacobian(problem: Problem, k: int, column: str, continuous: Array) -> Array:
    design, y = problem.design, _outcome(problem, k)
    name, raw = design.outcome_names[k], design.data[column]
    loses = f"{name} is not a one-to-one function of {column}, so it is another outcome."
    if not continuous.any():
        pairs = len(pd.MultiIndex.from_arrays([y, raw]).unique())
        if not pairs == len(np.unique(y)) == raw.nunique():
            _refuse(loses)
        return np.zeros(len(y))
    values = raw.to_numpy(float)
    step = 1e-6 * np.minimum(np.where(values == 0, np.inf, np.abs(values)), values.std())
    step = np.maximum(step, 64 * np.spacing(np.abs(values))) * continuous
    ends = [values - step, values + step]
    low, high = (design.rows(design.data.assign(**{column: at}), outcome=True).y for at in ends)
    assert low is not None and high is not None
    slope = (high[k] - low[k])[continuous] / (ends[1] - ends[0])[continuous]
    if not ((slope > 0).all() or (slope < 0).all()):
        _refuse(loses)
    jacobian = np.zeros(len(y))
    jacobian[continuous] = np.log(np.abs(slope))
    return jacobian
