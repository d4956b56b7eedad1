"""The marginal likelihood of the scalars φ, with every coefficient and group anchor u integrated.

    ℓ(φ) = log p(y | û, φ) + log p(û | φ) − ½ log det H + ½ dim(u) log 2π,

where û maximises the first two terms and H is their curvature. φ holds each reference θ (with
groups, the anchors' mean), each log scale and each constant slot.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.special import logsumexp

from gdpar._util.arrays import Array
from gdpar.families.special import LOG_ROOT_2PI
from gdpar.inference.newton import Local, Newton
from gdpar.inference.quadratic import Factor, Quadratic
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.terms.blocks import Block, bounded, unbounded

TOLERANCE = 1e-14  # the determinant is differenced, and any error in û enters it directly
BATCH_VALUES = 1 << 20


def has_prior(model: Model, block: Block) -> bool:
    """A reference has a prior only if the user wrote one."""
    if block.role != "reference":
        return True
    slot, declared = model.owner[block], model.declared
    kind = slot.family.param_specs[slot.position].prior_canonical_kind
    assert block.prior is not None
    return any(
        declared.written(name) and declared.distribution(name) == block.prior.distribution
        for name in (kind, "theta_ref")
    )


@dataclass(frozen=True, eq=False)
class State:
    """The marginal at ``free``, the unbounded φ. ``value`` is ℓ plus the log prior of φ."""

    free: Array
    local: Local
    log_likelihood: float
    value: float

    @property
    def point(self) -> Array:
        return self.local.point


class Marginal:
    """``blocks`` are φ, by default every scalar. The priors of ``flat`` blocks are left out."""

    def __init__(
        self,
        likelihood: Likelihood,
        blocks: list[Block] | None = None,
        flat: Collection[Block] = (),
    ) -> None:
        self.likelihood, self.model = likelihood, likelihood.model
        self.blocks = [b for b in self.model.blocks if b.is_scalar] if blocks is None else blocks
        self.positions = np.array([block.start for block in self.blocks])
        self.references = np.flatnonzero([block.role == "reference" for block in self.blocks])
        self.with_prior = [b not in flat and has_prior(self.model, b) for b in self.blocks]
        self.inner = _ExactSteps(likelihood, fixed=self.blocks, flat=flat)
        # A typical distance along each unbounded coordinate.
        self.units = np.array(
            [
                self.model.owner[block].unit
                if block.role == "reference" and block.prior and np.isinf(block.prior.bounds).all()
                else 1.0
                for block in self.blocks
            ]
        )

    def free(self, point: Array) -> Array:
        return np.array([unbounded(block, point[block.start]) for block in self.blocks])

    def linked(self) -> list[tuple[int, int]]:
        """The pairs of φ that can interact. ℓ is a sum over outcomes, unless W couples them."""
        specs, coupled = [self.model.owner[b].spec for b in self.blocks], self.model.is_coupled
        return [
            (i, j)
            for i, j in combinations(range(len(specs)), 2)
            if coupled or specs[i].coordinate == specs[j].coordinate
        ]

    def at(self, free: Array, start: Array, tolerance: float = TOLERANCE) -> State:
        """Find û from the coefficients in ``start``."""
        point, log_prior = start.copy(), 0.0
        with np.errstate(all="ignore"):
            for block, value, counts in zip(self.blocks, free, self.with_prior, strict=True):
                point[block.start], jacobian = bounded(block, value)
                if counts:
                    log_prior += float(self.model.block_log_prior(block, point) + jacobian)
            local = self.inner.maximise(point, tolerance)
        size = self.model.dim - len(self.blocks)
        marginal = local.value - local.factor.log_det / 2 + size * LOG_ROOT_2PI
        return State(free, local, marginal, marginal + log_prior)

    def error(self, state: State, draws: int, generator: np.random.Generator) -> float:
        """The exact ℓ less Laplace's, by importance sampling from the approximation itself."""
        factor, (groups, slots, _) = state.local.factor, state.local.factor.gain.shape
        log_weights = []
        step = max(1, BATCH_VALUES // self.model.dim)
        for size in np.diff([*range(0, draws, step), draws]):
            z = generator.standard_normal((factor.root.shape[1], size))
            own = generator.standard_normal((groups, slots, size))
            values = state.point[:, None] + factor.deviations(z, own)
            with np.errstate(all="ignore"):
                density = self.likelihood(values) - state.local.value
                for block in self.inner.penalised:
                    density += self.model.block_log_prior(block, values)
            density += (np.square(z).sum(axis=0) + np.square(own).sum(axis=(0, 1))) / 2
            log_weights.append(np.where(np.isnan(density), -np.inf, density))
        return float(logsumexp(np.concatenate(log_weights)) - np.log(draws))


class _ExactSteps(Newton):
    """Where b or W meet groups, steps use the exact Hessian, so that they converge quadratically.

    The determinant stays Gauss-Newton. The exact one jumps at the knots of a spline and vanishes
    where two modes of an anchor merge, and a maximiser would be drawn to those spikes in ℓ.
    """

    def local(self, point: Array, blurs: list[Array] | None = None) -> Local:
        local = super().local(point, blurs)
        if all(slot.is_linear for slot in self.model.slots) or local.decrement < TOLERANCE:
            return local
        total = local.data.copy()
        for block in self.penalised:
            total.add_prior(self.model, block, point)
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            self._add_bending(total, local)
            step = Factor(total, self.free).solve(total.gradient)
            return replace(local, step=step, decrement=float(step @ total.gradient))
        return local

    def _add_bending(self, total: Quadratic, local: Local) -> None:
        """Subtract each row's slope times its predictor's second derivatives in the anchors."""
        groups = self.model.n_groups
        for outcome, terms in zip(self.likelihood.outcomes, local.expansion.terms, strict=True):
            group = outcome.rows.group
            parts = zip(outcome.predictors, terms.jacobians, terms.slope, strict=True)
            for predictor, here, slope in parts:
                for q in () if predictor.slot.is_linear else here.local:
                    slot, moved = self.model.grouped[q], local.point.copy()
                    assert slot.anchors is not None and group is not None
                    step = 1e-4 * slot.unit
                    moved[slot.anchors.span] += step
                    there, weight = predictor.jacobian(moved), slope / step
                    for j, change in enumerate((there.shared - here.shared).T, here.span.start):
                        total.cross[:, q, j] -= np.bincount(group, weight * change, groups)
                    for r, rate in here.local.items():
                        change = there.local[r] - rate
                        total.local[:, q, r] -= np.bincount(group, weight * change, groups)
