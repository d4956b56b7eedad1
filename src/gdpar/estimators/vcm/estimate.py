"""From a problem to its penalised estimate, and normal draws around that.

Nothing here knows of splines or groups: every hyperparameter of a `Precision` is found by REML.
"""

from dataclasses import dataclass

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.progress import progress
from gdpar.errors import GdparInputError
from gdpar.estimators.vcm.reml import FALL, Restricted, maximise_restricted
from gdpar.laplace.centre import predictor_sds, shrinkage
from gdpar.laplace.resolution import PilotFit
from gdpar.laplace.surface import Surface
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.kernel import Run
from gdpar.problem import Problem

ROUGH = 0.7  # a standard error, in units of the predictor, over which a likelihood is not quadratic
REDRAWS = 20  # of a draw that the likelihood rules out


@dataclass(frozen=True, eq=False)
class Estimate:
    """The maximum ``point``, with a ``root`` of the covariance of the shared coefficients."""

    point: Array
    root: Array
    laml: float
    loglik: float
    at_bound: tuple[str, ...]
    shrinkage: dict[str, float]
    posterior: Draws


@progress(None, "Maximising")
def estimate(
    problem: Problem,
    draws: int,
    unconditional: bool,
    generator: np.random.Generator,
    pilot: PilotFit | None = None,
) -> Estimate:
    """``unconditional`` adds the uncertainty of the scales and constants to the coefficients'."""
    if any(getattr(getattr(t, "declared", None), "sigma_prior", None) for t in problem.model.terms):
        raise GdparInputError(
            'REML takes no prior. Remove `sigma_prior`, or use path="bayes".',
            argument="sigma_prior",
        )
    model = problem.model
    found = maximise_restricted(problem, pilot or PilotFit(model, problem.rows))
    marginal, local, peak = found.surface.marginal, found.surface.local, found.peak
    values, root = _sample(found, unconditional, draws, generator)
    stalled = f"REML stalled {peak.decrement / 2:.3g} below its maximum. Simplify the model."
    details = {"approximate": True, "faults": [] if found.converged else [stalled]}
    return Estimate(
        point=local.values[:, 0],
        root=root,
        laml=peak.value,
        loglik=float(local.expansion.value[0]),
        at_bound=found.at_bound,
        shrinkage=shrinkage(marginal, local),
        posterior=Draws(model, Run("normal", values[:, None], {}, details, found.converged)),
    )


def reestimate(
    draws: int, unconditional: bool, problem: Problem, generator: np.random.Generator
) -> tuple[Draws, tuple[str, ...]]:
    found = estimate(problem, draws, unconditional, generator).posterior
    return found, found.diagnostics.messages


def _sample(
    found: Restricted, unconditional: bool, draws: int, generator: np.random.Generator
) -> tuple[Array, Array]:
    """Values (dim, draws), and the root by which they follow the shared coefficients and ψ."""
    surface, outer = found.surface, found.surface.marginal.outer
    point = surface.local.values
    factor = found.loosened() if unconditional else surface.local.factor
    carried = surface.sensitivity(found.root) * unconditional
    shared = np.flatnonzero(factor.plan.free & surface.marginal.model.is_shared)
    axes = factor.axes(shared)
    root = np.c_[factor.colour(axes), carried]
    root[outer.positions] = 0
    noise = _standardised(generator.standard_normal((root.shape[1], draws)))
    suspect = np.arange(draws * _is_rough(surface, root))
    for _ in range(REDRAWS):
        if len(suspect):
            suspect = suspect[_ruled_out(surface, root @ noise[:, suspect])]
            noise[:, suspect] = generator.standard_normal((len(noise), len(suspect)))
    values = root @ noise + point
    if len(shared) < factor.plan.free.sum():
        white = factor.noise(generator, draws)
        white -= axes @ (axes.T @ white)
        values += factor.colour(white - white.mean(axis=1, keepdims=True))
    x = surface.x[:, None] + found.narrowed_root() @ noise[len(noise) - found.root.shape[1] :]
    return outer.fill(values, x)[0], root


def _is_rough(surface: Surface, root: Array) -> bool:
    """Whether the likelihood is not quadratic, and any row's predictor is known only roughly."""
    point, outcomes = surface.local.values[:, 0], surface.marginal.likelihood.outcomes
    return not surface.marginal.is_quadratic and any(
        predictor_sds(predictor, point, root).max() > ROUGH * predictor.slot.unit
        for outcome in outcomes
        for predictor in outcome.predictors
    )


def _ruled_out(surface: Surface, moves: Array) -> Array:
    """Which ``moves`` (dim, draws) lose far more likelihood than the normal approximation says.

    Along a stretch of zero counts, the normal's upper tail would predict enormous ones.
    """
    marginal, local = surface.marginal, surface.local
    lower = marginal.assembly.half(local.cells, len(moves))
    expected = ((local.expansion.gradient - lower @ moves) * moves).sum(axis=0)
    with np.errstate(all="ignore"):
        gain = marginal.likelihood(local.values + moves) - local.expansion.value
    return ~(gain > expected - FALL)


def _standardised(noise: Array) -> Array:
    """Exact moments, so that summaries of the draws repeat the estimates and standard errors."""
    noise -= noise.mean(axis=1, keepdims=True)
    size, draws = noise.shape
    if draws <= 2 * size:
        return noise
    return np.linalg.solve(np.linalg.cholesky(noise @ noise.T / (draws - 1)), noise)
