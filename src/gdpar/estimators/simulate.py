"""Outcomes simulated from the prior and from the posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gdpar._util import checks, limits
from gdpar._util.arrays import Array, Seed
from gdpar.errors import GdparInputError
from gdpar.problem import prepare
from gdpar.results.fit import Fit, require_fit
from gdpar.results.prediction import posterior_replicates, replicates
from gdpar.results.predictive import Predictive, read_rows
from gdpar.spec.options import MODEL_ARGUMENTS, Options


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
    checks.arguments("gdpar_prior_predict()", model, MODEL_ARGUMENTS)
    ndraws, generator = checks.count("ndraws", ndraws), checks.generator(seed)
    if not isinstance(formula, Fit):
        problem = prepare(Options(formula=formula, **model), data)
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


def gdpar_posterior_predict(
    object: Fit,
    ndraws: int | None = None,
    *,
    newdata: Any = None,
    groups: str | Mapping[str, str] = "own",
    trials: Any = None,
    seed: Seed = None,
) -> Array:
    """Outcomes simulated from the posterior: (draws, rows), or (draws, rows, p) if p > 1.

    Parameters
    ----------
    object
        A fit.
    ndraws
        Use at most this many draws, spread evenly over the chains; all by default.
    newdata
        The rows to simulate; the training rows by default.
    groups
        As for `Fit.predict`. With ``"average"``, each row is in a new group of its own.
    trials
        For the binomial family: a column name, vector or number; the fit's by default.
    seed
        A whole number or NumPy generator, to repeat the simulation.
    """
    require_fit("object", object, imputed=True)
    return posterior_replicates(object, ndraws, newdata, trials, seed, groups)
