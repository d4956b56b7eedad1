"""The Fisher information of a gdpar model, from nothing but its family's density and sampler."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gdpar._util.arrays import Array
from gdpar.geometry.learning import CostlyFisher
from gdpar.geometry.masses import compose, soft_abs
from gdpar.geometry.target import differences, position, symmetric
from gdpar.mcmc.posterior import Posterior
from gdpar.model.likelihood import Outcome

OUTCOMES = 40_000  # simulated in all, and at least `PER_ROW` for each row
PER_ROW = 16
STEP = 1e-3
PRIOR_ALPHA = 100.0


@dataclass(frozen=True, eq=False)
class ModelFisher(CostlyFisher):
    """z → the likelihood's expected information plus the absolute curvature of the prior.

    Outcomes are simulated once, at the posterior's centre, and reweighted to each z. The result is
    therefore smooth in z, even for counts.
    """

    posterior: Posterior
    seed: int

    def _etas(self, outcome: Outcome, z: Array) -> list[Array]:
        """Each slot's predictor, (rows, points), for points z (points, dim)."""
        values = self.posterior.transport(np.ascontiguousarray(z.T))[0]
        references, shape = self.posterior.model.references(values), (len(outcome.y), len(z))
        return [
            np.broadcast_to(predictor.bind(values, references)(slice(None)), shape)
            for predictor in outcome.predictors
        ]

    @cached_property
    def _simulated(self) -> list[tuple[Array, Array]]:
        generator, found = np.random.default_rng(self.seed), []
        for outcome in self.posterior.likelihood.outcomes:
            shape = (len(outcome.y), max(PER_ROW, OUTCOMES // len(outcome.y)))
            centre = self._etas(outcome, np.zeros((1, self.posterior.model.dim)))
            etas = [np.broadcast_to(eta, shape) for eta in centre]
            y = outcome.family.rng(etas, generator, _trials(outcome))
            found.append((y, outcome.family.logpdf(y, centre, _trials(outcome))))
        return found

    def __call__(self, theta: Array) -> Array:
        z = position("theta", theta, self.posterior.model.dim)
        with np.errstate(all="ignore"):
            total = self._prior(z)
            for outcome, simulated in zip(
                self.posterior.likelihood.outcomes, self._simulated, strict=True
            ):
                total += self._expected(outcome, z, *simulated)
        return symmetric(total)

    def _expected(self, outcome: Outcome, z: Array, y: Array, proposal: Array) -> Array:
        def density(etas: Array) -> Array:
            return outcome.family.logpdf(y, list(etas), _trials(outcome))

        shifts = STEP * np.eye(len(z))
        around = np.array(self._etas(outcome, np.vstack([z, z + shifts, z - shifts])))
        etas, (above, below) = around[..., :1], np.split(around[..., 1:], 2, axis=2)
        rates = (above - below) / (2 * STEP)  # (slots, rows, dim)
        # A small share of each predictor's posterior spread is a step that suits any units.
        steps = STEP * np.linalg.norm(rates, axis=2, keepdims=True) + 1e-300
        moves = np.eye(len(etas))[:, :, None, None] * steps
        scores = np.array([density(etas + m) - density(etas - m) for m in moves]) / (2 * steps)
        ratio = density(etas) - proposal
        usable = np.isfinite(ratio) & np.isfinite(scores).all(axis=0)
        ratio, scores = np.where(usable, ratio, -1e300), np.where(usable, scores, 0)
        weights = np.exp(ratio - ratio.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        if outcome.rows.weights is not None:
            weights *= outcome.rows.weights[:, None]
        pulled = np.einsum(
            "kln,lnd->knd", np.einsum("knm,lnm->kln", scores * weights, scores), rates
        )
        return np.tensordot(rates, pulled, ([0, 1], [0, 1]))

    def _prior(self, z: Array) -> Array:
        def log_prior(points: Array) -> Array:
            values, density = self.posterior.transport(points.reshape(-1, len(z)).T.copy())
            return (density + self.posterior.model.log_prior(values)).reshape(points.shape[:-1])

        step = 10 * STEP
        rows = [
            differences(log_prior, np.array([z + s, z - s]), step) for s in step * np.eye(len(z))
        ]
        curvature = symmetric(np.array([below - above for above, below in rows]) / (2 * step))
        if not np.isfinite(curvature).all():
            return curvature
        values, vectors = np.linalg.eigh(curvature)
        return compose(soft_abs(values, PRIOR_ALPHA), vectors)


def _trials(outcome: Outcome) -> Array | None:
    return None if outcome.rows.trials is None else outcome.rows.trials[:, None]
