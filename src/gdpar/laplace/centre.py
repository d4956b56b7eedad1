"""The middle of the posterior: Newton steps in u, alternating with moves of ψ on their quadratic.

Within one mode, samplers stay exact whatever is found here; a better centre makes them quicker.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparNumericalError
from gdpar.laplace.marginal import Conditional, Local, Marginal
from gdpar.laplace.quadratic import Quadratic
from gdpar.linalg.differences import derivative
from gdpar.linalg.factor import Curvature, Factor
from gdpar.linalg.optimise import Peak, maximise
from gdpar.model.model import Model
from gdpar.model.predictor import Predictor
from gdpar.terms.precisions import Fixed, Precision, Scaled

ROUNDS = 80  # Newton steps in u
SETTLED = 0.05  # squared posterior standard deviations still to go
LEAST_NOISE = 1e-11  # of the outcome's spread
WIDEST_SD = 3.0  # in units; two points stand for a normal only while the density is near quadratic


@dataclass(frozen=True, eq=False)
class Centre:
    """The likelihood's ``quadratic``, averaged over the predictors' ``sds``, and the peak of ψ."""

    quadratic: Quadratic
    peak: Peak
    sds: list[Array] | None

    @property
    def marginal(self) -> Marginal:
        return self.quadratic.marginal

    def factorised(self) -> "Centre":
        """With a true factor at every ψ, which alone takes values back to their coordinates."""
        if not (old := self.quadratic).is_rough:
            return self
        return replace(self, quadratic=Quadratic(old.marginal, old.local, self.sds))

    @cached_property
    def conditional(self) -> Conditional:
        with np.errstate(all="ignore"):
            quadratic, x = self.quadratic, self.peak.x[:, None]
            return quadratic.at(x) if len(x) else quadratic.only

    @cached_property
    def point(self) -> Array:
        return self.conditional.mean[:, 0]

    @property
    def log_mass(self) -> float:
        return log_mass(self.peak, units(self.marginal))

    @cached_property
    def root(self) -> Array:
        """A rough root of the covariance of all values, that of ψ included."""
        x = self.peak.x[:, None]
        excess = (self.peak.sds / units(self.marginal)).max(initial=1)  # over a typical distance
        step = self.peak.root / excess / 4
        with np.errstate(all="ignore"):
            moved = self.quadratic.at(x + step).mean if len(x) else np.empty((len(self.point), 0))
        return np.hstack([self.conditional.factor.rough_root, 4 * (moved - self.point[:, None])])

    @cached_property
    def spread(self) -> Array:
        """Each value's rough standard deviation."""
        found = np.linalg.norm(self.root, axis=1)
        outer = self.marginal.outer
        with np.errstate(all="ignore"):
            ends = outer.fill(
                self.point[:, None], self.peak.x[:, None] + np.outer(self.peak.sds, [1, -1])
            )
        found[outer.positions] = np.abs(np.diff(ends[0][outer.positions])[:, 0]) / 2
        return found

    @cached_property
    def shrinkage(self) -> dict[str, float]:
        local = self.quadratic.local
        if not _penalised(self.marginal):
            return {}
        if self.marginal.is_quadratic:  # it may have been expanded at another σ
            local = self.marginal.expand(self.point[:, None])
        return shrinkage(self.marginal, local, self.point)


def _penalised(marginal: Marginal) -> list[tuple[int, Precision]]:
    return [
        (k, p)
        for k, p in enumerate(marginal.prior.precisions)
        if not isinstance(p, Fixed)
        and (p.hypers or p.blocks[0].penalty or not isinstance(p, Scaled))
    ]


def shrinkage(marginal: Marginal, local: Local, point: Array | None = None) -> dict[str, float]:
    """For each penalised block, the share that the data decide: 1 − tr(Q·A⁻¹) / rank.

    The trace is the derivative of log det A in the logarithm of that prior's weight.
    """
    if not (chosen := _penalised(marginal)):
        return {}
    values = local.values if point is None else point[:, None]
    weights = marginal.prior.weights(values)
    is_own = marginal.prior.owners(values)[:, None] == [k for k, _ in chosen]
    with np.errstate(all="ignore"):
        factor = Curvature(marginal.single_plan, local.cells).factor
        traces = derivative(lambda step: factor(weights * np.exp(step * is_own)).log_det, 1e-3)
    return {
        block.label: float(np.clip(1 - trace / precision.rank, 1e-9, 1))
        for (_, precision), trace in zip(chosen, traces, strict=True)
        for block in precision.blocks
    }


def log_mass(peak: Peak, distances: Array) -> float:
    """Laplace's estimate of the mass around a peak. A flat direction counts for a few units."""
    spread = np.minimum(peak.sds, 3 * distances) / peak.sds
    return peak.value + float(np.linalg.slogdet(peak.root * spread[:, None])[1])


def units(marginal: Marginal) -> Array:
    """A typical distance along each of the outer coordinates."""
    found = [np.empty(0)]
    for block in marginal.outer.blocks:
        is_bounded = block.prior and np.isfinite(block.prior.bounds).any()
        is_unitless = is_bounded or block.role in ("scale", "hyper", "constant")
        unit = 1.0 if is_unitless else block.unit(marginal.model.slots[block.slot])
        found.append(np.full(block.size, unit))
    return np.concatenate(found)


def find_centre(marginal: Marginal, start: Array | None = None, within: float = SETTLED) -> Centre:
    """The centre that is reached by climbing from ``start``."""
    model, is_exact, distances = marginal.model, marginal.is_quadratic, units(marginal)
    values = (model.start if start is None else model.with_constants(start))[:, None]
    sds, centre = None, None
    # Along a ridge of θ·b the joint mode runs off, so it is not worth waiting for.
    rounds = ROUNDS if model.is_linear else ROUNDS // 6
    for done in range(ROUNDS):
        local = marginal.usable(marginal.expand(values, sds))
        remaining = float(local.decrement[0])
        is_near = is_exact or remaining < 1
        values = local.values + local.step if is_near else marginal.advance(local, sds)[0]
        if remaining > 10 * model.dim and done < (1 if is_exact else ROUNDS - 1):
            continue  # so far from their mode, the latent values say little about ψ
        is_first = centre is None
        centre = _centre_near(marginal, local, sds, centre, within / 10, 1 + (done > 4))
        peak, is_exact = centre.peak, centre.quadratic.is_exact
        # Where the curvature is barely definite, the quadratic's mean can lie anywhere.
        overshoots = not is_exact and marginal.overshoots(centre.point[:, None] - local.values)
        if not overshoots:
            require_noise(model, centre.point)
        move = peak.x - marginal.outer.free(local.values)[:, 0]
        remaining += abs(move @ peak.curvature @ move)
        if is_exact:  # far from where it was expanded, even an exact quadratic loses digits
            is_settled = np.abs(move / distances).max(initial=0) < 6
        else:
            is_settled = not is_first and remaining < within
        rounds -= 1
        if is_settled or not rounds:
            break
        if overshoots:
            values = marginal.outer.fill(values, peak.x[:, None])[0]
            continue
        followed = values + centre.point[:, None] - local.values - local.step
        stayed = np.where(marginal.prior.free[:, None], values, followed)
        values = followed if is_exact or remaining < 1 else marginal.higher(followed, stayed, sds)
        factor = centre.conditional.factor
        sds = None if is_exact else averaging_sds(marginal, centre.point, factor, sds)
    assert centre is not None
    marginal.require_continuous(centre.point[:, None])
    return centre


def _centre_near(
    marginal: Marginal,
    local: Local,
    sds: list[Array] | None,
    earlier: Centre | None,
    tolerance: float,
    steps: int,
) -> Centre:
    """After so many ``steps`` of ψ on the quadratic at ``local``; on an exact one, at its peak."""
    plan, guess = (earlier.quadratic.curvature.plan, earlier.peak.sds) if earlier else (None, None)
    with np.errstate(all="ignore"):
        quadratic = Quadratic(marginal, local, sds, plan, rough=True)
    x, steps = marginal.outer.free(local.values)[:, 0], 60 if quadratic.is_exact else steps
    peak = maximise(quadratic.log_marginal, x, units(marginal), guess, tolerance, steps)
    return Centre(quadratic, peak, sds)


def predictor_sds(predictor: Predictor, point: Array, root: Array) -> Array:
    """Each row's standard deviation of eta, for a ``root`` of the covariance around ``point``."""
    small = 1e-3  # keeps b and W linear
    at = predictor.bind(np.c_[point, point[:, None] + small * root])
    step = 2**16 // (1 + root.shape[1])
    etas = (
        at(slice(row, row + step))
        for row in range(0, 1 if predictor.is_constant else len(predictor.rows), step)
    )
    return np.concatenate([np.linalg.norm(eta[:, 1:] - eta[:, :1], axis=1) for eta in etas]) / small


def averaging_sds(
    marginal: Marginal, point: Array, factor: Factor, earlier: list[Array] | None = None
) -> list[Array] | None:
    """For each outcome, the spread of the first predictor over which its rows are averaged.

    None if that would move the centre by too little to repay two passes over the rows.
    """
    found, shift = [], 0.0
    for k, outcome in enumerate(marginal.likelihood.outcomes):
        first, sds = outcome.predictors[0], np.zeros(len(outcome.y))
        # Under a constant σ the average would change only σ, which ψ's marginal already does.
        if not (marginal.model.noise(k) or outcome.family.is_quadratic):
            sds += predictor_sds(first, point, factor.rough_root)
        if not outcome.family.normal:
            sds = np.minimum(sds, WIDEST_SD * first.slot.unit)
            sds = sds if earlier is None else (2 * sds + earlier[k]) / 3
        found.append(sds)
        shift += len(point) * np.mean(np.square(sds / first.slot.unit)) / 4
    return found if earlier or shift > SETTLED / 2 else None


def require_noise(model: Model, point: Array) -> None:
    for slot in (own for own in model.slots if own.position == 1 and not own.family.discrete):
        family, at = slot.family, slot.reference.start
        value, start = family.links[1].inverse(np.array([point[at], model.start[at]]))
        if family.in_outcome_units[1]:
            is_exact = value < LEAST_NOISE * model.calibration["spread"][slot.index]
        else:
            is_precision = family.definitions[1].prior_kind in ("log_shape", "log_phi")
            is_exact = is_precision and start < LEAST_NOISE * value
        if is_exact:
            ties = " Heavy tails also do so where many outcomes are equal; then use another family."
            hint = ties if family.resists_outliers else ""
            raise GdparNumericalError(
                f"The model reproduces the outcome exactly, so {slot.prefix[:-1]} has no "
                f"posterior. Remove the covariate or grouping that determines it.{hint}"
            )
