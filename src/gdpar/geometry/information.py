"""The Fisher information of a gdpar model, from nothing but its family's density and sampler."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gdpar._util.arrays import Array
from gdpar.families.response import Response
from gdpar.geometry.coordinates import Whitened
from gdpar.geometry.learning import CostlyFisher
from gdpar.geometry.masses import compose, soft_abs
from gdpar.geometry.target import position, symmetric
from gdpar.linalg.differences import slopes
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

    space: Whitened
    seed: int

    def _etas(self, outcome: Outcome, z: Array) -> list[Array]:
        """Each slot's predictor, (rows, points), for points z (points, dim)."""
        values, shape = self.space.values(z)[0], (len(outcome.y), len(z))
        return [np.broadcast_to(predictor(values), shape) for predictor in outcome.predictors]

    @cached_property
    def _simulated(self) -> list[tuple[Response, Array]]:
        generator, found = np.random.default_rng(self.seed), []
        for outcome in self.space.posterior.likelihood.outcomes:
            shape = (len(outcome.y), max(PER_ROW, OUTCOMES // len(outcome.y)))
            centre = self._etas(outcome, np.zeros((1, self.space.dim)))
            etas = [np.broadcast_to(eta, shape) for eta in centre]
            response = outcome.rows.response(0).column()
            response = response.replicated(response.rng(outcome.family, etas, generator))
            found.append((response, response.logpdf(outcome.family, centre)))
        return found

    def __call__(self, theta: Array) -> Array:
        z = position("theta", theta, self.space.dim)
        with np.errstate(all="ignore"):
            total = self._prior(z)
            for outcome, simulated in zip(
                self.space.posterior.likelihood.outcomes, self._simulated, strict=True
            ):
                total += self._expected(outcome, z, *simulated)
        return symmetric(total)

    def _expected(self, outcome: Outcome, z: Array, response: Response, proposal: Array) -> Array:
        def predictors(points: Array) -> Array:
            found = np.array(self._etas(outcome, points.reshape(-1, len(z))))
            return np.moveaxis(found, 2, 0).reshape(*points.shape[:-1], *found.shape[:2])

        etas = predictors(z)[..., None]
        rates = np.moveaxis(slopes(predictors, z, STEP), 0, 2)  # (slots, rows, dim)
        # A share of each predictor's posterior spread is a step that suits any units.
        spreads = np.linalg.norm(rates, axis=2, keepdims=True) + 1e-300

        def density(moves: Array) -> Array:
            moved = (etas + move[:, None, None] * spreads for move in moves.reshape(-1, len(etas)))
            found = [response.logpdf(outcome.family, list(own)) for own in moved]
            return np.reshape(found, (*moves.shape[:-1], *response.y.shape))

        scores = slopes(density, np.zeros(len(etas)), STEP) / spreads
        ratio = density(np.zeros(len(etas))) - proposal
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
            values, density = self.space.values(points.reshape(-1, len(z)))
            return (density + self.space.posterior.model.log_prior(values)).reshape(
                points.shape[:-1]
            )

        def gradient(points: Array) -> Array:
            """One point at a time, since each takes 2·dim of the prior."""
            found = [slopes(log_prior, own, 10 * STEP) for own in points.reshape(-1, len(z))]
            return np.reshape(found, points.shape)

        curvature = -symmetric(slopes(gradient, z, 10 * STEP))
        if not np.isfinite(curvature).all():
            return curvature
        values, vectors = np.linalg.eigh(curvature)
        return compose(soft_abs(values, PRIOR_ALPHA), vectors)
