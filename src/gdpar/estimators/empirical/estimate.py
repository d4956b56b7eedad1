"""The steps of empirical Bayes, from a model and its rows to draws."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.estimators.empirical.conditional import corrected
from gdpar.estimators.empirical.control import LaplaceControl
from gdpar.estimators.empirical.marginal import empirical_marginal, laplace_error, log_likelihood
from gdpar.estimators.empirical.optimise import MultiStart
from gdpar.laplace.marginal import Local
from gdpar.mcmc.convergence import Diagnostics
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.kernel import Run
from gdpar.mcmc.policy import sample
from gdpar.mcmc.posterior import Posterior
from gdpar.mcmc.settings import Settings
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.problem import Problem
from gdpar.terms.blocks import positions

PROBES = 2000  # values up to which the anchors' errors are exact, and draws that give them beyond


@dataclass(frozen=True, eq=False)
class EBEstimate:
    """``table`` has the estimate and standard error of each reference and group anchor."""

    table: pd.DataFrame
    covariance: Array  # of the references, in the order of the slots
    log_likelihood: float
    diagnostics: dict[str, Any]
    posterior: Posterior  # given the references
    conditional: Draws
    draws: Draws


def estimate(
    problem: Problem,
    settings: Settings,
    control: LaplaceControl,
    correct: bool,
    generator: np.random.Generator,
) -> EBEstimate:
    model, likelihood = problem.model, Likelihood(problem.model, problem.rows)
    search = MultiStart(empirical_marginal(likelihood), control)
    maximum = search.run(generator)
    surface, references = maximum.surface, model.references
    error = laplace_error(surface, control.laplace_draws, generator)
    posterior = Posterior.of(likelihood, references, surface.local.values[:, 0])
    if len(references) + len(model.held) < len(model.blocks):
        draws = conditional = sample(posterior, settings, generator)
    else:
        fixed = np.tile(surface.local.values[..., None], (settings.chains, settings.draws))
        draws = conditional = Draws(model, Run("none", fixed, {}, {}))
    if correct:
        values = corrected(maximum, conditional.values, generator)
        run = replace(conditional.run, values=values.reshape(conditional.run.values.shape))
        draws = replace(conditional, run=run)
    root = surface.sensitivity(maximum.root)
    own = root[positions(references)]
    return EBEstimate(
        _table(model, surface.local, root),
        own @ own.T,
        log_likelihood(surface),
        search.diagnostics() | {"laplace_error": error},
        posterior,
        conditional,
        draws,
    )


def reestimate(
    settings: Settings,
    control: LaplaceControl,
    correct: bool,
    problem: Problem,
    generator: np.random.Generator,
) -> tuple[Draws, tuple[str, ...]]:
    """`estimate` as a `gdpar.results.refit.Refitter`."""
    found = estimate(problem, settings, control, correct, generator)
    return found.draws, verdict(found.conditional).messages


def verdict(conditional: Draws, quick: bool = False) -> Diagnostics:
    """The diagnostics of conditional draws. A model of references alone leaves none to judge."""
    is_fixed = all(
        block.role == "reference" or block.is_constant for block in conditional.model.blocks
    )
    found = conditional.verdict if quick else conditional.diagnostics
    return replace(found, messages=()) if is_fixed else found


def _table(model: Model, local: Local, root: Array) -> pd.DataFrame:
    """An anchor's variance is that given θ and ψ, plus what their uncertainty adds by ``root``."""
    every = (own for term in model.terms for own in term.reports())
    reports = [own for own in every if own.name in ("theta_ref", "mu_theta_ref")]

    def reported(values: Array) -> Array:
        return np.vstack([own.numpy(values) for own in reports])

    variance, generator = np.square(reported(root)).sum(axis=1), np.random.default_rng(0)
    for done in range(0, min(model.dim, PROBES) if model.design.group_levels else 0, step := 100):
        white = np.eye(model.dim, step, -done)
        if model.dim > PROBES:
            white = (2.0 * generator.integers(2, size=white.shape) - 1) / PROBES**0.5
        variance += np.square(reported(local.factor.colour(white))).sum(axis=1)
    labels = [label for own in reports for label in own.at(local.values).labels]
    columns = {"estimate": reported(local.values)[:, 0], "se": np.sqrt(variance)}
    return pd.DataFrame(columns, index=pd.Index(labels, name="variable"))
