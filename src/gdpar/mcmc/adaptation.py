"""Fit a proposal by adaptive multiple importance sampling (Cornuet et al., 2012)."""

import math
from dataclasses import replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.threads import SHARES, in_threads
from gdpar.mcmc.mixture import Mixture
from gdpar.mcmc.proposal import Batch, Proposal

ROUNDS = (400, 800, 1500, 2000, 3000, 4000, 6000, 8000)  # the proposals of each
PERFECT_TIME, GOOD_TIME = 1.2, 1.8  # autocorrelation times that need no change, or no round
DISPERSED_ROUNDS = 5  # the fewest in which mass far from the mode shows
MOST_COMPONENTS = 6
WIDEST_MARGIN = 0.35  # the spread of log weights that widening the proposal may add
HEAVY = 0.15  # share of long tails, which bound the weights and cost little once screened
LONG_CELLS = 1 << 23  # of a round that is worth sharing among threads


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


class _History:
    """The draws of all rounds, weighed as if the rounds' proposals had made them together."""

    def __init__(self, dim: int) -> None:
        self.rounds: list[tuple[Mixture, int]] = []
        self.points, self.target, self.offered = np.empty((dim, 0)), np.empty(0), np.empty(0)

    def add(self, mixture: Mixture, points: Array, log_weight: Array) -> tuple[Array, Array]:
        """The points that matter so far, and the weights by which to fit the next proposal."""
        count, offered = len(log_weight), np.full(len(log_weight), -np.inf)
        for earlier, size in self.rounds:
            offered = np.logaddexp(offered, earlier.log_density(points) + math.log(size))
        self.rounds.append((mixture, count))
        self.points = np.hstack([self.points, points])
        latest = mixture.log_density(self.points)
        self.offered = np.logaddexp(np.r_[self.offered, offered], latest + math.log(count))
        self.target = np.r_[self.target, log_weight + latest[-count:]]
        shares = self.target - self.offered
        total = np.logaddexp.reduce(shares)
        # Points for which the latest proposal falls short count more, but none very much.
        weights = np.exp(shares - total + np.clip(self.target - latest - total, 0, 50) / 2)
        weights = np.minimum(weights, 0.3 * weights.mean() * math.sqrt(len(weights)))
        kept = weights > 0.01 * weights.mean()
        return self.points[:, kept], weights[kept]


def adapt(
    proposal: Proposal, draws: int, generator: np.random.Generator, thorough: bool = False
) -> tuple[Proposal, Array]:
    """A proposal for a run of so many ``draws``, and log weights much like its own."""
    proposal = replace(proposal, mixture=replace(proposal.mixture, heavy=HEAVY))
    is_exact = proposal.posterior.is_exact  # then all the misfit is the mixture's, to be mended
    history, best = _History(proposal.size), (proposal, math.inf, np.empty(0))
    fewest = DISPERSED_ROUNDS if thorough or proposal.dispersed else 1
    for done, size in enumerate(ROUNDS, 1):
        points, log_weight = try_out(tried := proposal, size, generator)
        time, before = steps_per_draw(log_weight), best[1]
        if time < 1.2 * before or done <= max(fewest, 2):  # a small pilot flatters its proposal
            best = proposal, time, log_weight
        # Another round should cost well under the steps that it could save.
        is_enough = time < GOOD_TIME or 4 * size > (time - PERFECT_TIME) * max(draws, 1000)
        if (done >= fewest and is_enough) or not (proposal.size and np.isfinite(time)):
            break
        if done > max(fewest, 3) and time > before and not is_exact:
            break
        kept, weights = history.add(proposal.mixture, points, log_weight)
        effective = weights.sum() ** 2 / (weights @ weights)
        count = int(np.clip(effective / (12 * proposal.size), 1, MOST_COMPONENTS))
        if proposal.dispersed:
            count = max(count, 4)
        elif done == 1 or time <= 2.5:
            count = 1
        proposal = proposal.refitted(kept, weights, count, generator)
    proposal, time, pilot = best
    if not (proposal.size and PERFECT_TIME < time < math.inf):
        return proposal, pilot
    if proposal is tried and len(proposal.mixture.shares) == 1:
        seen = history.add(proposal.mixture, points, log_weight)
        proposal = proposal.refitted(*seen, 1, generator)
    # A chain sticks where its proposal is too thin, so a misfit is best made on the wide side.
    return proposal.widened(min(time - PERFECT_TIME, 1 if is_exact else WIDEST_MARGIN)), pilot
