"""Find the middle of the posterior: Newton steps, alternating with updates of the scales.

Within one mode, samplers stay exact whatever is found here; a better centre makes them quicker.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdpar.arrays import Array
from gdpar.errors import GdparNumericalError
from gdpar.inference.curvature import blurred_log_likelihood
from gdpar.inference.newton import Local, Newton
from gdpar.inference.quadratic import Factor, Quadratic, prior_derivatives
from gdpar.model.blocks import Block, Slot
from gdpar.model.model import Model

GRID_STEP = 0.05
GRID = np.arange(-40, 41)  # the steps that a log scale may take in one round
ROUNDS = 80
SETTLED = 0.01  # squared posterior standard deviations still to go


class Rival(NamedTuple):
    """A second mode: its share of the mass, and its value where it differs most from the first."""

    share: float
    position: int
    value: float


@dataclass(frozen=True, eq=False)
class Centre:
    """A point, the likelihood's quadratic there, and the spread of the shared values.

    ``log_mass`` is Laplace's estimate of the mass around the point, up to a constant.
    """

    point: Array
    data: Quadratic
    spread: Array
    shrinkage: dict[Block, float]  # per learned block, the share of it that the data decide
    vagueness: dict[str, float]
    reach: float  # how far any later slot's predictor could plausibly move, on its link scale
    log_mass: float
    blurs: list[Array] | None = None  # see `Expansion`
    rival: Rival | None = None


def search(newton: Newton, point: Array) -> Centre:
    """The centre that is reached by climbing from ``point``."""
    likelihood, model = newton.likelihood, newton.model
    learned = [block for block in model.blocks if block.scale]
    blurs, shifts = None, dict.fromkeys(learned, 0.0)
    for _ in range(ROUNDS):
        local = newton.local(point, blurs)
        moved = newton.advance(local, blurs) if local.decrement > SETTLED / 10 else None
        point = (local.point if moved is None else moved).copy()
        spread = np.linalg.norm(local.factor.root, axis=1)
        shrinkage = data_shares(model, local)
        remaining = 0.0 if moved is None else local.decrement
        for block in learned:
            assert block.scale is not None
            shift, sd = _scale_step(model, block, point, shrinkage[block])
            spread[block.scale.start] = sd
            if block.penalty:  # its precisions are far from equal, so full steps overshoot twofold
                shift = shifts[block] = shift / (2 if shift * shifts[block] < 0 else 1)
            if remaining < 10 * model.dim:  # earlier, the coefficients say little about a scale
                point[block.scale.start] += shift
            remaining += (shift / sd) ** 2
        _require_noise(model, point)
        if blurs is not None and remaining < SETTLED:
            break
        if blurs is not None or remaining < 10 * model.dim:
            blurs = _blurs(local, blurs)
    log_mass = blurred_log_likelihood(likelihood, local.point, None) - local.factor.log_det / 2
    log_mass += float(model.log_prior(local.point))
    log_mass += sum(np.log(spread[block.scale.start]) for block in learned if block.scale)
    later = {
        slot: _predictor_sd(local, slot.spec.coordinate, slot.position)
        for slot in model.slots
        if slot.position
    }
    reach = 0.5 + 8 * max((float(sd.max()) for sd in later.values()), default=0.0)
    vagueness = _vagueness(model, local, later)
    return Centre(local.point, local.data, spread, shrinkage, vagueness, reach, log_mass, blurs)


def data_shares(model: Model, local: Local) -> dict[Block, float]:
    """For each block with a learned scale or a fixed penalty, the share that the data decide."""
    blocks = (b for b in model.blocks if b.scale or (b.penalty and b.role != "scale"))
    return {block: _share(model, block, local) for block in blocks}


def _share(model: Model, block: Block, local: Local) -> float:
    """One minus the block's mean posterior variance over its prior variance."""
    factor: Factor = local.factor
    if block.role == "anchors":
        slot = model.owner[block]
        q, groups = model.grouped.index(slot), np.arange(block.size)
        variance = factor.variance(slot.mean_span, -model.group_means, q, 1.0, groups).sum()
    else:
        variance = np.square(factor.root[block.span]).sum()
    share = 1 - variance / block.size / block.prior_variance(local.point)
    return float(np.clip(share, 1e-9, 1))


def _scale_step(model: Model, block: Block, point: Array, share: float) -> tuple[float, float]:
    """The move to the mode of a log scale's marginal posterior, and its standard deviation.

    The block is treated as estimates of equal precision. That marginal has the true one's slope
    at the current scale, so the iteration stops in the right place.
    """
    assert block.scale is not None and block.scale.prior is not None
    current = point[block.scale.start]
    squares = np.square(point[block.span] - model.prior_mean(block, point)).sum()
    estimates = squares * np.exp(-2 * current) / share
    prior = block.scale.prior
    step = min(GRID_STEP, *(abs(current - bound) / 3 for bound in prior.bounds))
    grid = step * GRID
    variance = 1 - share + share * np.exp(2 * grid)
    density = prior.logpdf(current + grid) + prior.barrier(current + grid)
    density = density - (block.size * np.log(variance) + estimates / variance) / 2
    best = int(density.argmax())
    around = density[max(best - 1, 0) : best + 2]
    if np.isfinite(around).sum() < 3:  # at the grid's end, or against a bound
        return grid[best], step
    left, top, right = around
    bend = max(2 * top - left - right, (step / 2) ** 2)
    return grid[best] + step * (right - left) / (2 * bend), step / bend**0.5


def _predictor_sd(local: Local, coordinate: int, position: int) -> Array:
    """Each row's posterior standard deviation of one slot's predictor."""
    likelihood = local.expansion.likelihood
    outcome = likelihood.outcomes[coordinate]
    slot = outcome.predictors[position].slot
    span, columns, rates = local.expansion.terms[coordinate].jacobians[position]
    q = likelihood.model.grouped.index(slot) if slot.anchors else None
    rate = 0.0 if q is None else rates[q]
    return np.sqrt(local.factor.variance(span, columns, q, rate, outcome.rows.group))


def _blurs(local: Local, earlier: list[Array] | None) -> list[Array]:
    blurs = []
    for k, outcome in enumerate(local.expansion.likelihood.outcomes):
        blur = _predictor_sd(local, k, 0)
        if not outcome.family.normal:
            # Two points stand for a normal only while the density is nearly quadratic between them.
            blur = np.minimum(blur, 1.5 * outcome.predictors[0].slot.unit)
            blur = blur if earlier is None else (2 * blur + earlier[k]) / 3
        blurs.append(blur)
    return blurs


def _vagueness(model: Model, local: Local, later: dict[Slot, Array]) -> dict[str, float]:
    """For each later slot, its spread on the link scale that other parameters share.

    A zero share or an extra dispersion known only to ±s is just 1/s standard deviations from
    vanishing. There the likelihood turns flat, and holds mass far from the quadratic's.
    """
    found = {}
    for slot, sd in later.items():
        if slot.spec.modelled:
            found[slot.prefix[:-1]] = float(np.sqrt(np.mean(sd**2)))
        else:
            at = slot.reference.start
            _, prior = prior_derivatives(model, slot.reference, local.point)
            alone = 1 / (local.data.shared[at, at] + prior[0])
            shared = np.square(local.factor.root[at]).sum() - alone
            found[slot.prefix[:-1]] = float(np.sqrt(max(shared, 0)))
    return found


def _require_noise(model: Model, point: Array) -> None:
    for slot in model.slots:
        if slot.position == 1 and slot.family.in_outcome_units[1]:
            sigma = slot.family.links[1].inverse(point[slot.reference.start])
            if sigma < 1e-11 * model.calibration["spread"][model.slots.index(slot)]:
                raise GdparNumericalError(
                    "The model reproduces the outcome exactly, so the posterior of "
                    f"{slot.prefix[:-1]} collapses to 0. Remove the covariate from which the "
                    "outcome was computed."
                )
