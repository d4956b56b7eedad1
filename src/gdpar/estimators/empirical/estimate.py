"""The steps of empirical Bayes, from a model and its rows to draws."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.estimators.empirical.conditional import corrected, pinned, with_references
from gdpar.estimators.empirical.control import Control
from gdpar.estimators.empirical.marginal import Marginal, has_prior
from gdpar.estimators.empirical.optimise import Peak, Search
from gdpar.inference.modes import find_centre
from gdpar.mcmc.convergence import Diagnostics
from gdpar.mcmc.draws import Draws, sample
from gdpar.mcmc.posterior import Posterior
from gdpar.mcmc.settings import Settings
from gdpar.model.likelihood import Likelihood
from gdpar.problem import Problem

VAGUE = 1e3  # units: the width of a prior that stands for none while a start is sought


@dataclass(frozen=True, eq=False)
class Estimate:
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
    control: Control,
    correct: bool,
    generator: np.random.Generator,
) -> Estimate:
    model = problem.model
    marginal = Marginal(Likelihood(model, problem.rows))
    vague = {
        block.label: (model.start[block.start], VAGUE * model.owner[block].unit)
        for block in marginal.blocks
        if not has_prior(model, block)
    }
    centre = find_centre(Likelihood(with_references(model, vague), problem.rows))
    search = Search(marginal, control, centre)
    peak = search.run(generator)
    error = marginal.error(peak.state, control.laplace_draws, generator)
    table = _table(problem, peak)

    references = [slot.reference for slot in model.modelled]
    at, labels = [block.start for block in references], [block.label for block in references]
    own = table.loc[labels]
    given = pinned(replace(model, start=peak.state.point), own["estimate"], own["se"])
    posterior = Posterior.of(Likelihood(given, problem.rows))
    draws = conditional = replace(
        sample(posterior, problem.design, settings, generator), model=model
    )
    conditional.run.values[at] = peak.state.point[at, None, None]
    if correct:
        values = corrected(marginal, peak, conditional.values, generator)
        run = replace(conditional.run, values=values.reshape(conditional.run.values.shape))
        draws = replace(conditional, run=run)
    covariance = peak.sensitivity[at] @ peak.covariance @ peak.sensitivity[at].T
    diagnostics = search.diagnostics() | {"laplace_error": error}
    return Estimate(
        table, covariance, peak.state.log_likelihood, diagnostics, posterior, conditional, draws
    )


def reestimate(
    settings: Settings,
    control: Control,
    correct: bool,
    problem: Problem,
    generator: np.random.Generator,
) -> tuple[Draws, tuple[str, ...]]:
    """`estimate` as a `gdpar.results.refit.Refitter`."""
    found = estimate(problem, settings, control, correct, generator)
    return found.draws, verdict(found.conditional).messages


def verdict(conditional: Draws) -> Diagnostics:
    """The diagnostics of conditional draws. A model of references alone leaves none to judge."""
    is_fixed = all(block.role == "reference" for block in conditional.model.blocks)
    return replace(conditional.diagnostics, messages=()) if is_fixed else conditional.diagnostics


def _table(problem: Problem, peak: Peak) -> pd.DataFrame:
    """An anchor's variance is that given φ, plus what the uncertainty of φ adds."""
    model, factor = problem.model, peak.state.local.factor
    variance = np.square(peak.sensitivity @ np.linalg.cholesky(peak.covariance)).sum(axis=1)
    labels, positions = [], []
    for slot in model.slots:
        if slot.spec.modelled:
            labels.append(slot.reference.label)
            positions.append(slot.reference.start)
        if anchors := slot.anchors:
            q = model.grouped.index(slot)
            through_shared = np.square(factor.gain[:, q] @ factor.root).sum(axis=1)
            variance[anchors.span] += factor.local[:, q, q] + through_shared
            labels += [f"{anchors.label}[{level}]" for level in problem.design.group_levels]
            positions += range(anchors.start, anchors.span.stop)
    columns = {"estimate": peak.state.point[positions], "se": np.sqrt(variance[positions])}
    return pd.DataFrame(columns, index=pd.Index(labels, name="variable"))
