"""Fit a proposal by adaptive multiple importance sampling (Cornuet et al., 2012)."""

import math
from typing import NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.threads import SHARES, in_threads
from gdpar.mcmc.proposal import Batch, Proposal

ROUNDS = (400, 800, 1500, 2000, 3000, 4000, 6000, 8000)  # the proposals of each
EACH_VALUE = 120  # points for each coordinate, to show the funnels of a covariance
# Autocorrelation times that need no change, or no round, or no more than a shift and a stretch.
PERFECT_TIME, GOOD_TIME, POOR_TIME = 1.2, 1.8, 3.0
DISPERSED_ROUNDS = 5  # the fewest in which mass far from the mode shows
KEPT_POINTS = 1000  # of each round
MOST_RELEARNED = 16  # coordinates; with more, new margins and wider rounds lose more than they gain
MOST_COMPONENTS = 6
WIDEST_MARGIN, EXACT_MARGIN = 0.35, 1.2  # the spread of log weights that widening may add
LONG_CELLS = 1 << 23  # of a round that is worth sharing among threads


class Adapted(NamedTuple):
    """A ``proposal``, log weights much like its own, and their autocorrelation ``time``."""

    proposal: Proposal
    log_weights: Array
    time: float


def steps_per_draw(log_weight: Array) -> float:
    """The autocorrelation time that these weights imply for an independence chain."""
    if not np.isfinite(log_weight.max()):
        return math.inf
    weights = np.sort(np.exp(np.maximum(log_weight - log_weight.max(), -300)))
    size = len(weights)
    leaving = (np.cumsum(weights) / weights + np.arange(size - 1, -1, -1)) / size
    return float(weights @ (2 / leaving - 1) / weights.sum())


def try_out(proposal: Proposal, size: int, generator: np.random.Generator) -> tuple[Array, Array]:
    """The mixture's points of ``size`` proposals, and their log weights."""
    posterior, found = proposal.posterior, list[tuple[Array, Array]]()
    is_long, width = posterior.cost * size > LONG_CELLS, posterior.width

    def weigh(batch: Batch) -> tuple[Array, Array]:
        return batch.points, posterior.log_weight(batch.x, batch.z) - batch.log_density

    for first in range(0, size, SHARES * width):
        starts = range(first, size, width)[:SHARES]
        batches = [proposal.draw(generator, min(width, size - done)) for done in starts]
        found += in_threads(weigh, batches, is_long=is_long and len(batches) > 1)
    points, log_weights = zip(*found, strict=True)
    return np.hstack(points), np.concatenate(log_weights)


def _sampled(weights: Array, count: int, generator: np.random.Generator) -> tuple[Array, Array]:
    """Which of the points to keep, about ``count`` at most, and the chance that each had."""
    chances = np.minimum(weights / weights.sum() * count, 1)
    kept = np.flatnonzero(generator.random(len(weights)) < chances)
    return kept, chances[kept]


class _History:
    """A sample of all rounds' draws, weighed as if the rounds' proposals had made them together."""

    def __init__(self, dim: int, generator: np.random.Generator) -> None:
        self.rounds: list[tuple[Proposal, int]] = []
        self.coordinates, self.generator = np.empty((dim, 0)), generator
        self.target, self.offered, self.chances = np.empty((3, 0))

    def add(self, proposal: Proposal, points: Array, log_weight: Array) -> tuple[Array, Array]:
        """Coordinates, and the weights by which to fit the next proposal to them."""
        roots = np.exp((log_weight - log_weight.max()) / 2)
        most = max(KEPT_POINTS, EACH_VALUE * len(points))
        kept, chances = _sampled(roots, most, self.generator)
        coordinates, offered = proposal.margins(points[:, kept])[0], np.full(len(kept), -np.inf)
        for earlier, size in self.rounds:
            offered = np.logaddexp(offered, earlier.log_density(coordinates) + math.log(size))
        self.rounds.append((proposal, count := len(log_weight)))
        self.coordinates = np.hstack([self.coordinates, coordinates])
        latest = proposal.log_density(self.coordinates)
        self.offered = np.logaddexp(np.r_[self.offered, offered], latest + math.log(count))
        self.target = np.r_[self.target, log_weight[kept] + latest[-len(kept) :]]
        self.chances = np.r_[self.chances, chances]
        weights = self._weights(latest)
        kept, chances = _sampled(weights, 2 * most, self.generator)
        return self.coordinates[:, kept], weights[kept] / chances

    def _weights(self, latest: Array) -> Array:
        """Points for which the ``latest`` proposal falls short count more, but none very much."""
        shares, seen = self.target - self.offered, sum(size for _, size in self.rounds)
        total = np.logaddexp.reduce(shares - np.log(self.chances))
        weights = np.exp(shares - total + 0.8 * np.clip(self.target - latest - total, 0, 50))
        # A few points would shrink the next proposal onto themselves.
        few = np.sort(weights)[-min(3 * len(self.coordinates), len(weights))]
        most = min(0.3 * (weights / self.chances).sum() / math.sqrt(seen), few)
        return np.minimum(weights, most) / self.chances


def adapt(
    proposal: Proposal, draws: int, generator: np.random.Generator, thorough: bool = False
) -> Adapted:
    """A proposal for a run of so many ``draws``."""
    is_exact = proposal.posterior.is_exact  # then all the misfit is the mixture's, to be mended
    history, best = _History(proposal.size, generator), Adapted(proposal, np.empty(0), math.inf)
    fewest = DISPERSED_ROUNDS if thorough or proposal.dispersed else 1
    margin = EXACT_MARGIN if is_exact else WIDEST_MARGIN
    is_compact = proposal.size <= MOST_RELEARNED and not proposal.dispersed
    # Profiles through a peak that lies in a narrow neck make margins that are far too thin.
    may_relearn = is_exact and is_compact and fewest == 1
    least = min(EACH_VALUE * proposal.size * is_exact, ROUNDS[2])
    rounds = [own for own in ROUNDS + ROUNDS[-1:] * 2 if own >= least][: len(ROUNDS)]
    for done, size in enumerate(rounds, 1):
        points, log_weight = try_out(tried := proposal, size, generator)
        time, before = steps_per_draw(log_weight), best.time
        if time < 1.2 * before or done <= max(fewest, 2):  # a small pilot flatters its proposal
            best = Adapted(proposal, log_weight, time)
        # Another round should cost well under the steps that it could save.
        is_enough = time < GOOD_TIME or 4 * size > (time - PERFECT_TIME) * max(draws, 1000)
        if (done >= fewest and is_enough) or not (proposal.size and np.isfinite(time)):
            break
        if done == len(rounds) or (done > max(fewest, 3) and time > before and not is_exact):
            break
        seen, weights = history.add(proposal, points, log_weight)
        effective = weights.sum() ** 2 / (weights @ weights)
        count = int(np.clip(effective / (12 * proposal.size), 1, MOST_COMPONENTS))
        if proposal.dispersed:
            count = max(count, 4)
        elif done == 1 or time <= POOR_TIME:
            count = 1
        if time > POOR_TIME and may_relearn:
            proposal = proposal.relearned(seen, weights, count, generator)
        else:
            proposal = proposal.refitted(proposal.margins.inverse(seen), weights, count, generator)
        if time > POOR_TIME and is_compact:
            proposal = proposal.widened(min((time - PERFECT_TIME) / 3, margin))
    proposal, is_single = best.proposal, len(best.proposal.mixture.shares) == 1
    if not (proposal.size and PERFECT_TIME < best.time < math.inf) or (
        is_compact and not is_single
    ):
        return best
    if proposal is tried and is_single:
        seen, weights = history.add(proposal, points, log_weight)
        proposal = proposal.refitted(proposal.margins.inverse(seen), weights, 1, generator)
    # A chain sticks where its proposal is too thin, so a misfit is best made on the wide side.
    return best._replace(proposal=proposal.widened(min(best.time - PERFECT_TIME, margin)))
