"""How much a posterior depends on its prior, by power scaling (Kallioinen and others, 2024)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import softmax

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError, GdparUnsupportedFeatureError
from gdpar.model.labels import by_label
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.terms.priors import FixedPrior

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

POWERS = 0.99, 1.01  # as in arviz-stats
FEWEST = 100  # draws


def stated_log_prior(model: Model, values: Array) -> Array:
    """The log density of the priors as they are stated, on the scales that they are stated on.

    A hierarchy is scaled only at its top. Scaling the effects' own normal would change the model.
    """
    return sum(_stated_parts(model, values), np.zeros(values.shape[1]))


def _stated_parts(model: Model, values: Array) -> Iterator[Array]:
    for block in (b for b in model.blocks if b not in model.held):
        own, prior = values[block.span], block.prior
        if shape := model.lkj_of.get(block):  # the determinant is the product of each 1 − ρ²
            yield -2 * (shape - 1) * np.log(np.cosh(own[0] / 2))
        elif isinstance(prior, FixedPrior) and prior.link:
            yield prior.distribution.logpdf(prior.link.inverse(own)).sum(axis=0)
        elif prior:
            yield prior.logpdf(own).sum(axis=0)
    yield from (own.log_density(values) for own in model.precisions if not own.hypers)


def prior_sensitivity(fit: Fit, *, threshold: float = 0.05) -> pd.DataFrame:
    """How far each posterior moves as the ``prior``, or the ``likelihood``, is raised to a power.

    The figures are arviz-stats's, from reweighted draws. ``diagnosis`` is "prior-data conflict" if
    both are high, and "weak likelihood" if only the prior's is. Effects of levels and nodes,
    coefficients of bases, and constants have no row. Imputations are scaled apart, and averaged.

    Parameters
    ----------
    threshold
        The sensitivity that counts as high.
    """
    threshold = checks.above("threshold", threshold)
    if fit.path != "bayes":
        raise GdparUnsupportedFeatureError(
            "Power scaling reweights draws from a full posterior, which only gdpar() with "
            'path="bayes" makes. Fit the model with that.'
        )
    each = list(map(_sensitivities, getattr(fit, "imputations", [fit])))
    table = pd.concat(each).groupby(level=0, sort=False).mean()
    is_high = table >= threshold
    verdict = np.where(is_high["likelihood"], "prior-data conflict", "weak likelihood")
    return table.assign(diagnosis=np.where(is_high["prior"], verdict, ""))


def _sensitivities(fit: Fit) -> pd.DataFrame:
    from arviz_stats.base import array_stats

    draws, model = fit.posterior, fit.problem.model
    values, shape = draws.values, draws.run.values.shape[1:]
    if values.shape[1] < FEWEST:
        raise GdparInputError(f"Power scaling needs {FEWEST} draws. Raise `iter_sampling`.")
    rows = by_label(p for p in fit._reported if not (p.is_local or p.is_basis))
    rows = {label: row.reshape(shape) for label, row in rows.items() if np.ptp(row) > 0}
    parts = {"prior": stated_log_prior(model, values)}
    parts["likelihood"] = Likelihood(model, fit.problem.rows)(values)
    table = pd.DataFrame(0.0, pd.Index(rows, name="variable"), list(parts))
    for name, logs in ((name, logs) for name, logs in parts.items() if np.ptp(logs) > 0):
        logs = (logs - logs.mean()).reshape(shape)
        low, high = (softmax(array_stats.power_scale_lw(logs, alpha, (0, 1))) for alpha in POWERS)
        sense = (array_stats.power_scale_sense(row, low, high, *POWERS) for row in rows.values())
        table[name] = list(map(float, sense))
    return table
