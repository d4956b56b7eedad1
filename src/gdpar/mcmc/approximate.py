"""``method="laplace"``: an approximate posterior without a Markov chain.

Where u can be integrated, exactly or by Laplace's method, ψ is found by importance resampling and
u is drawn from its normal conditional. A model without effects has few values and a better joint
proposal, whose draws are taken as they are: their weights only tune and judge it.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from gdpar._util.arrays import Array, in_batches
from gdpar.errors import GdparNumericalError, GdparUnsupportedFeatureError
from gdpar.laplace.surface import Surface
from gdpar.mcmc.importance import WORST_K, efficiency, pareto_k
from gdpar.mcmc.kernel import Kernel
from gdpar.mcmc.posterior import NEWTON_COST
from gdpar.mcmc.proposal import Batch, Proposal

ROUNDS = 3  # of fitting the proposal
CHECK_CELLS = 1 << 24  # the work of a round, which sets its points within the next two
FEWEST_CHECKED, MOST_CHECKED = 200, 4000
MOST_SOLVED = 800  # points that are checked, where each takes Newton steps
# Efficiencies: too low to learn from, to trust, to stop tuning, and to leave the weights a tail.
HOPELESS, LEAST, GOOD, EVEN = 0.005, 0.3, 0.8, 0.95
MOST_ERROR = 0.5  # the spread, over the posterior of ψ, of the log marginal's next term


class Approximation(Kernel):
    name = "laplace"

    @property
    def resamples(self) -> bool:
        return self.posterior.is_exact or not self.posterior.model.is_shared.all()

    @cached_property
    def surface(self) -> Surface | None:
        """Laplace's own marginal, where the posterior's is only that of one expansion."""
        posterior, marginal = self.posterior, self.posterior.marginal
        if posterior.is_exact or posterior.follows or not self.resamples:
            return None
        local = marginal.mode(posterior.centre.point[:, None], 1e-3, steps=50)
        if not local.decrement[0] < 1:
            raise GdparUnsupportedFeatureError(
                'method="laplace" needs a mode of the effects given their scales, and there is '
                "none. A modelled spread needs several rows for each group or node, or it "
                'collapses to 0 there. Use method="mcmc".'
            )
        return Surface(marginal, local, 1e-3)

    def pilot(self) -> None:
        proposal = Proposal.of(self.posterior, self.generator, with_inner=not self.resamples)
        solves = self.surface or self.posterior.follows
        size = CHECK_CELLS // (self.posterior.cost * (NEWTON_COST if solves else 1))
        most = MOST_SOLVED if solves else MOST_CHECKED
        size = int(np.clip(size // 2 * 2, FEWEST_CHECKED, most))
        # Resampling mends uneven weights, and the moments of few draws would add noise.
        enough = GOOD if size == MOST_CHECKED else 2 * LEAST
        attempts = []
        for _ in range(ROUNDS):
            if not self.resamples:  # heavy tails would stay in the draws
                proposal = replace(proposal, mixture=replace(proposal.mixture, heavy=0.0))
            attempts.append((proposal, *self._weighed(proposal, size)))
            _, points, _, log_weight = attempts[-1]
            if not (proposal.size and HOPELESS < efficiency(log_weight) < enough):
                break
            is_curved = self.resamples and efficiency(log_weight) * size > 50 * proposal.size
            count = 4 if proposal.dispersed or is_curved else 1
            proposal = proposal.refitted(points, softmax(log_weight), count, self.generator)
        self.proposal, _, self.x, self.log_weight = max(attempts, key=lambda a: efficiency(a[-1]))
        if not np.isfinite(self.log_weight).any():
            raise GdparNumericalError(
                "The posterior is zero wherever the Laplace approximation has mass. Widen any "
                '`bounds` of a field, or use method="mcmc".'
            )

    def _weighed(self, proposal: Proposal, size: int) -> tuple[Array, Array, Array]:
        """So many of the mixture's points, their x, and their log weights."""
        posterior, mixture = self.posterior, proposal.mixture
        points = mixture.sample(self.generator, size)
        if not self.resamples:
            parts = in_batches(points, posterior.width)
            batches = (proposal.at(p, posterior.noise(self.generator, p.shape[1])) for p in parts)
            weights = [posterior.log_weight(b.x, b.z) - b.log_density for b in batches]
            return points, points[:0], np.concatenate(weights)
        if len(mixture.shares) == 1:  # antithetic pairs
            points[:, size // 2 :] = 2 * mixture.means[0] - points[:, : size // 2]
        batch = proposal.at(points, np.empty((0, size)))
        log_weight = (self.surface or posterior.log_marginal)(batch.x) - batch.log_density
        return points, batch.x, np.where(self._is_allowed(batch), log_weight, -np.inf)

    def _is_allowed(self, batch: Batch) -> Array:
        outer, allowed = self.posterior.marginal.outer, np.ones(batch.x.shape[1], dtype=bool)
        for block in outer.blocks:
            if limits := getattr(block.prior, "limits", None):
                own = batch.x[np.isin(outer.positions, range(block.start, block.span.stop))].T
                allowed &= ((limits[0] <= own) & (own <= limits[1])).all(axis=1)
        return allowed

    def run(self, values: Array, stats: dict[str, Array]) -> Iterator[int]:
        flat, done = values.reshape(len(values), -1), 0
        with np.errstate(all="ignore"):
            for drawn in (self._resampled if self.resamples else self._proposed)(flat.shape[1]):
                flat[:, done : done + drawn.shape[1]] = drawn[:, : flat.shape[1] - done]
                done += drawn.shape[1]
        yield values.shape[2]

    def _proposed(self, total: int) -> Iterator[Array]:
        for done in range(0, total, width := self.posterior.width):
            batch = self.proposal.draw(self.generator, min(width, total - done))
            yield self.posterior.given(batch.x).draw(batch.z)

    def _resampled(self, total: int) -> Iterator[Array]:
        """Systematic resampling. Repeats stay together, so the effective sample size sees them."""
        shares, posterior = np.cumsum(softmax(self.log_weight)), self.posterior
        repeats = max(total // len(shares), 1)  # draws of u that share a factorisation
        count = -(-total // repeats)
        places = (np.arange(count) + self.generator.random()) / count * shares[-1]
        for own in in_batches(np.searchsorted(shares, places), posterior.width):
            given = posterior.given(self.x[:, own])
            drawn = [given.draw(posterior.noise(self.generator, len(own))) for _ in range(repeats)]
            yield np.stack(drawn, axis=2).reshape(posterior.model.dim, -1)

    def report(self, stats: dict[str, Array]) -> tuple[dict[str, Any], bool]:
        weights, blocks = self.log_weight, self.posterior.model.blocks
        truncated = sum(block.prior.log_mass for block in blocks if block.prior)
        k, share = pareto_k(weights), efficiency(weights)
        details = {
            "approximate": True,
            "pareto_k": k,
            "efficiency": share,
            "checked_draws": len(weights),
            "log_evidence": float(logsumexp(weights) - np.log(len(weights)) - truncated),
            "doubt": self._doubt(k, share),
        }
        return details, details["doubt"] is None

    def _doubt(self, k: float, share: float) -> str | None:
        if share < (GOOD if self.resamples else EVEN) and not k <= WORST_K:
            return f"Pareto k is {k:.2f}, above {WORST_K}"
        if share < LEAST:
            return f"its importance weights keep {share:.0%} of the draws (Pareto k {k:.2f})"
        if weak := self.posterior.weak:  # mass that no draw reaches leaves no trace in the weights
            names = ", ".join(slot.prefix[:-1] for slot in weak)
            return f"the data barely bound {names}, so there may be mass far from the mode"
        if self.resamples and not self.posterior.is_exact and not self._error() <= MOST_ERROR:
            return "each group or node has too little data for its posterior to be nearly normal"
        return None

    def _error(self) -> float:
        """How far the error of Laplace's log marginal varies over a standard deviation of ψ.

        To the next order, that error is the mean of the even part of the log weights of z, plus
        half the variance of their odd part. A constant error would cancel.
        """
        posterior, weights = self.posterior, softmax(self.log_weight)
        mean = self.x @ weights
        sizes, axes = np.linalg.eigh(((self.x.T - mean).T * weights) @ (self.x.T - mean))
        steps, z = axes * np.sqrt(np.abs(sizes)), posterior.noise(self.generator, 64)
        errors = []
        with np.errstate(all="ignore"):
            for x in (mean + np.r_[steps.T, -steps.T])[..., None]:
                given = posterior.marginal.at(x, posterior.given(x).mean, 1e-3, 20)
                up, down = (posterior.evaluate(given, side * z)[1] for side in (1, -1))
                odd, even = (up - down) / 2, (up + down) / 2 - given.log_marginal
                errors.append(even.mean() + np.square(odd).mean() / 2)
            return float(np.linalg.norm(np.diff(np.reshape(errors, (2, -1)), axis=0)) / 2)
