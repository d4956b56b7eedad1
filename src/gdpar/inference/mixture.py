"""A proposal for a posterior with a plateau: a mixture, learned by importance sampling.

Where a zero share or an extra dispersion can vanish, the likelihood turns flat and the posterior
follows the prior. So the search starts from the prior of such slots, and a part of every proposal
keeps to it.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from gdpar.arrays import Array
from gdpar.inference.independence import Pilot, steps_per_draw, try_out
from gdpar.inference.normals import Normals, fit_normals
from gdpar.inference.posterior import Posterior
from gdpar.inference.proposal import Proposal

MOST_VALUES = 30  # more would need too many draws for each component's covariance
COMPONENTS, PRIOR_COMPONENTS = 6, 4
PRIOR_DRAWS = 1500
TEMPER = 5.0  # divides their log likelihood, so that it removes only the hopeless ones
FARTHEST = 200.0  # standard deviations, so that a prior's tail cannot set a component's width
# Each round's size, and the share of it that keeps to the prior.
ROUNDS = ((1500, 0.5), (1500, 0.3), *((size, 0.15) for size in (2000, 3000, 4000, 6000, 8000)))
FEWEST_ROUNDS = 4
GOOD_LAG = 3.5


@dataclass(frozen=True, eq=False, kw_only=True)
class Mixture(Proposal):
    """Its unbent coordinates come from ``normals``."""

    normals: Normals

    def log_density(self, normal: Array) -> Array:
        terms = self.normals.log_heights + self._radial(self.normals.squares(normal))
        top = terms.max(axis=0)
        return top + np.log(np.exp(terms - top).sum(axis=0))

    def _place(self, generator: np.random.Generator, white: Array) -> tuple[Array, Array]:
        normal = self.normals.place(generator, white)
        return normal, self.log_density(normal)


class _History:
    """The draws of all rounds, weighed as if the rounds' proposals had made them together."""

    def __init__(self, dim: int) -> None:
        self.rounds: list[tuple[Mixture, int]] = []
        self.points, self.target, self.offered = np.empty((dim, 0)), np.empty(0), np.empty(0)

    def add(self, proposal: Mixture, normal: Array, log_weight: Array) -> tuple[Array, Array]:
        """The points that matter so far, and the weights by which to fit the next proposal."""
        count, offered = len(log_weight), np.full(len(log_weight), -np.inf)
        for earlier, size in self.rounds:
            offered = np.logaddexp(offered, earlier.log_density(normal) + math.log(size))
        self.rounds.append((proposal, count))
        self.points = np.hstack([self.points, normal])
        latest = proposal.log_density(self.points)
        self.offered = np.logaddexp(np.r_[self.offered, offered], latest + math.log(count))
        self.target = np.r_[self.target, log_weight + latest[-count:]]
        shares = self.target - self.offered
        total = np.logaddexp.reduce(shares)
        # Points for which the latest proposal falls short count more, but none very much.
        weights = np.exp(shares - total + np.maximum(self.target - latest - total, 0) / 2)
        weights = np.minimum(weights, 0.3 * weights.mean() * math.sqrt(len(weights)))
        kept = weights > 0.01 * weights.mean()
        return self.points[:, kept], weights[kept]


def is_learnable(posterior: Posterior) -> bool:
    """Groups rule it out: their proposal leans on a quadratic that a plateau does not follow."""
    model = posterior.model
    if model.n_groups or model.fields or not all(family.native for family in model.families):
        return False
    return model.dim <= MOST_VALUES and bool(posterior.vague_slots)


def learn(plain: Proposal, generator: np.random.Generator) -> Pilot:
    """The lag is that of the last round, whose draws then improve the proposal once more."""
    model = plain.posterior.model
    spans = [
        np.r_[*(block.span for block in model.blocks if model.owner[block] is slot)]
        for slot in plain.posterior.vague_slots
    ]
    vague = np.concatenate(spans)
    bent = ~np.isin(plain.axes, vague)  # the profile along a vague axis misses the plateau
    plain = replace(plain, axes=plain.axes[bent], quantiles=plain.quantiles[bent])
    wide = _like_prior(plain, spans[0], generator)
    for count, span in enumerate(spans[1:], 2):
        wide = wide.joined(_like_prior(plain, span, generator), 1 / count)
    learned = Normals(np.ones(1), np.zeros((1, model.dim, 1)), 1.2 * np.eye(model.dim)[None])
    if plain.posterior.plateaus:  # beside a long one, EM can lose sight of the mode
        wide = wide.joined(learned, 0.4)
    history = _History(model.dim)
    for size, share in ROUNDS:
        proposal = Mixture(**vars(plain), normals=learned.joined(wide, share))
        normal, log_weight = try_out(proposal, size, generator)
        points, weights = history.add(proposal, normal, log_weight)
        learned = fit_normals(points, weights, COMPONENTS, vague, generator).cautious()
        if (lag := steps_per_draw(log_weight)) < GOOD_LAG and len(history.rounds) >= FEWEST_ROUNDS:
            break
    return Pilot(replace(proposal, normals=learned.joined(wide, share)), lag)


def _like_prior(plain: Proposal, span: Array, generator: np.random.Generator) -> Normals:
    """Normals like the plain proposal, were its values ``span`` drawn from their prior."""
    transport, model = plain.posterior.transport, plain.posterior.model
    normal, z, _ = plain.draw(generator, PRIOR_DRAWS)
    with np.errstate(all="ignore"):
        values = transport(z)[0]
        values[span] = model.sample_prior(generator, PRIOR_DRAWS)[span]
        for slot, low, high, _, step in plain.posterior.plateaus:
            if (at := slot.reference.start) in span:
                values += np.outer(step, (low < values[at]) & (values[at] < high))
        moved = np.nan_to_num(normal + transport.invert(values) - z)
        limit = np.maximum(FARTHEST, 4 * np.median(np.abs(moved), axis=1, keepdims=True))
        fits = np.nan_to_num(plain.posterior.likelihood(values), nan=-1e300, neginf=-1e300)
    weights = np.exp(np.clip((fits - np.quantile(fits, 0.98)) / TEMPER, -300, 0))
    return fit_normals(np.clip(moved, -limit, limit), weights, PRIOR_COMPONENTS, span, generator)
