"""From a problem to its penalised estimate, and normal draws around that.

Nothing here knows of splines: any columns with a `Penalty` get their λ by REML.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparNumericalError
from gdpar.estimators.empirical.marginal import State
from gdpar.estimators.empirical.optimise import Peak
from gdpar.estimators.vcm.reml import FALL, Smoothing, restricted_marginal
from gdpar.inference.centre import data_shares
from gdpar.inference.modes import find_centre
from gdpar.inference.newton import Local
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.kernel import Run
from gdpar.model.likelihood import Likelihood
from gdpar.problem import Problem
from gdpar.terms.blocks import bounded

UNBOUNDED = 1e4  # a standard error, in units of the predictor, that only infinity gives
SHORT_OF_FLAT = 1e-10  # a decrement at which a climb to infinity still has a curvature
VAGUE = 0.7  # a standard error, in the same units, over which a likelihood is not quadratic
REDRAWS = 20
_REMEDY = (
    "Without priors the data must bound every plain term, and b and W need groups that differ. "
    'Simplify the model, or use path="bayes".'
)


@dataclass(frozen=True, eq=False)
class Estimate:
    """The maximum ``point``, with a ``root`` of the covariance of the model's shared values."""

    point: Array
    root: Array
    laml: float
    loglik: float
    at_bound: tuple[str, ...]
    shrinkage: dict[str, float]
    posterior: Draws


def estimate(
    problem: Problem, draws: int, unconditional: bool, generator: np.random.Generator
) -> Estimate:
    """``unconditional`` adds the uncertainty of the scales and constants to the coefficients'."""
    model, likelihood = problem.model, Likelihood(problem.model, problem.rows)
    marginal, centre = restricted_marginal(likelihood), find_centre(likelihood)
    search = Smoothing(marginal, centre)
    try:
        start = marginal.at(marginal.free(centre.point), centre.point, SHORT_OF_FLAT)
        _require_finite(problem, start)
        peak = search.climb(marginal.at(start.free, start.point))
        _require_finite(problem, peak.state)
    except GdparNumericalError as error:
        raise GdparNumericalError(f"{error} {_REMEDY}", **vars(error)) from error
    state, outer = peak.state, search.root(peak)
    narrowing = search.narrowing(peak, np.linalg.norm(outer, axis=1))
    carried = peak.sensitivity @ outer * unconditional
    values = _sample(search, peak, outer * narrowing[:, None], carried, draws, generator)
    stalled = f"REML stalled {search.rise / 2:.3g} below its maximum. Simplify the model."
    details = {"approximate": True, "faults": [] if search.converged else [stalled]}
    run = Run("normal", values[:, None], {}, details, search.converged)
    return Estimate(
        point=state.point,
        root=np.hstack([state.local.factor.root, carried[: model.n_shared]]),
        laml=state.log_likelihood,
        loglik=state.local.expansion.value,
        at_bound=tuple(b.label for b, s in zip(marginal.blocks, narrowing, strict=True) if not s),
        shrinkage={b.label: share for b, share in data_shares(model, state.local).items()},
        posterior=Draws(model, problem.design, run),
    )


def reestimate(
    draws: int, unconditional: bool, problem: Problem, generator: np.random.Generator
) -> tuple[Draws, tuple[str, ...]]:
    found = estimate(problem, draws, unconditional, generator).posterior
    return found, found.diagnostics.messages


def _require_finite(problem: Problem, state: State) -> None:
    """Newton's method also stops where the likelihood levels off on its way to infinity."""
    errors = sorted(_standard_errors(problem, state.local.factor.root), reverse=True)
    if names := [label for sd, label in errors[:5] if sd > max(UNBOUNDED, errors[0][0] / 5)]:
        raise GdparNumericalError(
            f"The data set no bound on {', '.join(dict.fromkeys(names))}, as when a column "
            "separates the outcomes."
        )


def _standard_errors(problem: Problem, root: Array) -> Iterator[tuple[float, str]]:
    """Of each unpenalised coefficient, for a standardised column and in its predictor's unit."""
    for slot, design in zip(problem.model.slots, problem.design.slots, strict=True):
        yield float(np.linalg.norm(root[slot.mean_span])) / slot.unit, slot.reference.label
        for block, terms in zip((slot.a, slot.b, slot.W), design.parts(), strict=True):
            if block and terms.free:
                transform = terms.transform[: terms.free]
                span = (block.members[0] if block.role in design.networks else block).span
                raw = transform @ root[span].reshape(-1, len(terms.names), root.shape[1])
                sd = np.linalg.norm(raw, axis=2).max(axis=0) / np.linalg.norm(transform, axis=1)
                labels = (f"{block.label}[{name}]" for name in terms.names)
                yield from zip(sd / slot.unit, labels, strict=False)


def _sample(
    search: Smoothing,
    peak: Peak,
    outer: Array,
    carried: Array,
    draws: int,
    generator: np.random.Generator,
) -> Array:
    """Values (dim, draws). ``carried`` moves the coefficients as ``outer`` moves the unknowns."""
    state, factor = peak.state, peak.state.local.factor
    inner = factor.root.shape[1]
    noise = _standardised(generator.standard_normal((inner + outer.shape[1], draws)))
    own = generator.standard_normal((*factor.gain.shape[:2], draws))
    suspect = np.arange(draws * _is_vague(state.local))
    for _ in range(REDRAWS):
        if not len(suspect):
            break
        moves = factor.deviations(noise[:inner, suspect], 0 * own[..., suspect])
        moves += carried @ noise[inner:, suspect]
        moves[[block.start for block in search.marginal.blocks]] = 0
        suspect = suspect[_ruled_out(state.local, moves)]
        noise[:, suspect] = generator.standard_normal((len(noise), len(suspect)))
    values = factor.deviations(noise[:inner], own - own.mean(axis=2, keepdims=True))
    values += state.point[:, None] + carried @ noise[inner:]
    unknowns = state.free[:, None] + outer @ noise[inner:]
    for block, free in zip(search.marginal.blocks, unknowns, strict=True):
        values[block.start] = bounded(block, free)[0]
    return values


def _is_vague(local: Local) -> bool:
    """Whether any row's predictor is known only roughly."""
    for outcome, terms in zip(
        local.expansion.likelihood.outcomes, local.expansion.terms, strict=True
    ):
        for predictor, (span, columns, _) in zip(outcome.predictors, terms.jacobians, strict=True):
            variance = local.factor.variance(span, columns, None, 0.0, None)
            if variance.max() > (VAGUE * predictor.slot.unit) ** 2:
                return True
    return False


def _ruled_out(local: Local, moves: Array) -> Array:
    """Which ``moves`` (dim, draws) lose far more likelihood than the normal approximation says.

    Along a stretch of zero counts, the normal's upper tail would predict enormous ones.
    """
    data = local.data
    groups, slots, size = data.cross.shape
    shared, own = moves[:size], moves[size:].reshape(slots, groups, moves.shape[1]).swapaxes(0, 1)
    bend = (shared * (data.shared @ shared)).sum(axis=0)
    bend += (own * (2 * data.cross @ shared + data.local @ own)).sum(axis=(0, 1))
    with np.errstate(all="ignore"):
        gain = local.expansion.likelihood(local.point[:, None] + moves) - local.expansion.value
    return ~(gain > data.gradient @ moves - bend / 2 - FALL)


def _standardised(noise: Array) -> Array:
    """Exact moments, so that summaries of the draws repeat the estimates and standard errors."""
    noise -= noise.mean(axis=1, keepdims=True)
    size, draws = noise.shape
    if draws <= 2 * size:
        return noise
    return np.linalg.solve(np.linalg.cholesky(noise @ noise.T / (draws - 1)), noise)
