"""Independence Metropolis: exact draws at one density evaluation each, and no gradient.

Proposals do not depend on the chain's state, so thousands are evaluated at once. That pays only
when the proposal is close to the posterior, which a pilot and then the run itself check. For a
normal outcome with linear terms, only ψ is proposed, and u is drawn afterwards.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array, in_batches, squared_lengths
from gdpar._util.progress import progress
from gdpar._util.threads import SHARES, in_threads
from gdpar.mcmc.adaptation import adapt
from gdpar.mcmc.convergence import Diagnostics
from gdpar.mcmc.forms import Form, best_form
from gdpar.mcmc.kernel import Kernel, Run, metropolis_report
from gdpar.mcmc.proposal import Proposal
from gdpar.mcmc.quadrature import Integrated

ROUGHEST = 0.85  # the spread of log weights that no learned proposal could remove
WORST_TIME = 8.0  # steps for an effective draw, beyond which gradients pay
WORST_LEARNED_TIME = 30.0  # the same where the proposal must also cross between modes
BURN_IN = 10  # kept steps dropped from the start of each chain
SEGMENT_VALUES, SEGMENT_CELLS = 1 << 21, 1 << 26
FEWEST_EFFECTIVE = 0.3  # share of the draws, below which R-hat would fail by chance
OVERHEAD, STEP = 500, 25  # cells that a fit's other work is worth for each draw, and each step


class Proposed(NamedTuple):
    """A column for each proposal. Its ``values``, or its ``z``, are left empty where not needed."""

    values: Array
    x: Array
    z: Array
    log_density: Array
    log_weight: Array


class Independence(Kernel):
    name = "independence"

    def objection(self) -> str | None:
        if not all(family.native for family in self.posterior.model.families):
            return "the shape of a custom likelihood is unknown"
        form, spread, _ = self._form
        if isinstance(form, Integrated) and not form.model.is_shared[form.others].all():
            # If much is left in the other groupings, gradients help there and nodes do not.
            spread *= 1 + (5 * spread > self.posterior.tracked.roughness())
        return "the effects are too far from normal" if spread > ROUGHEST else None

    @cached_property
    def _form(self) -> Form:
        return best_form(self.posterior)

    def pilot(self) -> str | None:
        self._adapt(Proposal.of(self._form.posterior, self.generator), False)
        self.posterior = posterior = self.proposal.posterior
        self.worst = (
            WORST_LEARNED_TIME if self.proposal.dispersed or posterior.is_exact else WORST_TIME
        )
        self.reruns = 0
        return (
            f"the pilot needs {self.time:.0f} steps for each draw"
            if self.time > self.worst
            else None
        )

    def _adapt(self, proposal: Proposal, thorough: bool) -> None:
        total = self.settings.chains * self.settings.draws
        self.proposal, self.time = adapt(proposal, total, self.generator, thorough)

    @property
    def stride(self) -> int:
        """The steps for each kept draw that give the most effective draws for the time."""
        posterior, time = self.posterior, min(self.time, self.worst)
        strides = np.arange(1, 4 * self.worst)
        is_collapsed = (strides > 1) & posterior.is_exact
        # The slowest quantile stays put for longer than the pilot's average says, and the more
        # values share a stay, the surer it is that one of them spends it in a tail.
        afresh = posterior.lead.lead.positions.size if isinstance(posterior, Integrated) else 0
        sharing = np.where(is_collapsed, len(posterior.peak.x) + 1, posterior.model.dim - afresh)
        stays = 1 - 1 / (1 + np.maximum(np.log(sharing) / 3, 1.3) * (time - 1))
        shares = (1 - stays**strides) / (1 + stays**strides)
        again = stays**strides if afresh else is_collapsed
        evaluations = strides + again + min(time - 1, 2)  # the last is the pilot's share
        rates = shares / (OVERHEAD + posterior.model.dim + evaluations * (posterior.cost + STEP))
        best = 1 + int(np.argmax(rates * (shares > FEWEST_EFFECTIVE)))
        return ((best + 1) * 2**self.reruns - 1) * (self.settings.thin or 1)

    @property
    def is_collapsed(self) -> bool:
        """Whether u is drawn only for the states that are kept."""
        return self.posterior.is_exact and self.stride > 1

    def _propose(self, generator: np.random.Generator, size: int) -> Proposed:
        posterior, batch = self.posterior, self.proposal.draw(generator, size)
        with np.errstate(all="ignore"):
            if self.is_collapsed:
                values, density = batch.z, posterior.log_marginal(batch.x)
            elif posterior.is_exact:
                given = posterior.given(batch.x, True)
                density = np.broadcast_to(given.log_marginal, size)
                values = given.draw(posterior.noise(generator, size))
            else:
                values, density = posterior.evaluate(posterior.given(batch.x), batch.z)
        z = batch.z if isinstance(posterior, Integrated) else batch.z[:0]
        log_density = density - squared_lengths(batch.z) / 2
        return Proposed(values, batch.x, z, log_density, density - batch.log_density)

    @np.errstate(all="ignore")
    def _completed(self, kept: Proposed, repeats: Array, generator: np.random.Generator) -> Array:
        """Their values, with whatever the chain's state leaves open drawn afresh."""
        posterior, width = self.posterior, self.posterior.width
        if self.is_collapsed:
            givens = map(posterior.given, parts := in_batches(kept.x, width))
            noise = (posterior.noise(generator, part.shape[1]) for part in parts)
            return np.hstack([own.draw(z) for own, z in zip(givens, noise, strict=True)])
        if isinstance(posterior, Integrated) and len(repeats):
            for own in in_batches(repeats, width):
                given = posterior.given(kept.x[:, own])
                kept.values[:, own] = posterior.evaluate(given, kept.z.take(own, 1), generator)[0]
        return kept.values

    def run(self, values: Array, stats: dict[str, Array]) -> Iterator[int]:
        posterior, stride, (dim, chains, draws) = self.posterior, self.stride, values.shape
        stats |= {name: np.empty((chains, draws)) for name in ("lp", "accept_stat", "stay")}
        held = 1 if self.is_collapsed else stride
        most = min(SEGMENT_VALUES // (dim * held), SEGMENT_CELLS // (posterior.cost * stride))
        length, walks = max(most // chains, 8), [_Walk() for _ in range(chains)]
        is_long = posterior.cost * stride * chains * draws > SEGMENT_CELLS

        def advance(
            chain: int, parts: list[Proposed], generator: np.random.Generator, at: slice
        ) -> None:
            own = Proposed(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))
            kept, found = walks[chain].through(own, stride, at.stop - at.start, generator)
            for name, row in found.items():
                stats[name][chain, at] = row
            repeats = np.flatnonzero(found["stay"] > 1)
            values[:, chain, at] = self._completed(kept, repeats, generator)

        with progress(draws, "Sampling", self.settings.show_progress) as bar:
            for done in range(0, draws, length):
                at = slice(done, done + (count := min(length, draws - done)))
                steps = (count + BURN_IN * (not done)) * stride
                pieces = -(-chains * steps // posterior.width)
                pieces = min(pieces + -pieces % SHARES * is_long, chains * steps)
                sizes = np.diff(np.linspace(0, chains * steps, pieces + 1).astype(int))
                # Every part has a stream of its own, so the draws do not depend on the threads.
                jobs: Any = self.generator.spawn(pieces), sizes.tolist()
                dealt = _dealt(in_threads(self._propose, *jobs, is_long=is_long), chains, steps)
                jobs = range(chains), dealt, self.generator.spawn(chains), [at] * chains
                list(in_threads(advance, *jobs, is_long=is_long))
                bar.update(count)
                yield done + count

    def report(self, stats: dict[str, Array]) -> tuple[dict[str, Any], bool]:
        details, passed = metropolis_report(stats, self.stride)
        if isinstance(self.posterior, Integrated):
            details["quadrature_nodes"] = self.posterior.nodes
        return details, passed

    def retry(self, run: Run, verdict: Diagnostics) -> bool:
        """Long stays show mass that the pilot missed, so a longer pilot precedes a longer run."""
        is_exact = self.posterior.is_exact  # then steps are so cheap that gradients cannot pay
        if self.reruns > is_exact:
            return False
        self._adapt(self.proposal, True)
        self.reruns += 1
        pays = self.time <= self.worst / (1 if is_exact else 2)
        return pays or self.settings.sampler == self.name


def _dealt(batches: Iterable[Proposed], chains: int, steps: int) -> list[list[Proposed]]:
    """For each chain in turn, views of the next ``steps`` proposals."""
    found, start = [list[Proposed]() for _ in range(chains)], 0
    for batch in batches:
        stop = start + len(batch.log_weight)
        for chain in range(start // steps, -(-stop // steps)):
            own = slice(max(chain * steps - start, 0), (chain + 1) * steps - start)
            found[chain].append(Proposed(*(part[..., own] for part in batch)))
        start = stop
    return found


class _Walk:
    """One chain, carried from one stretch of proposals to the next."""

    def __init__(self) -> None:
        self.held: Proposed | None = None
        self.age = 0

    def through(
        self, proposed: Proposed, stride: int, count: int, generator: np.random.Generator
    ) -> tuple[Proposed, dict[str, Array]]:
        """Every ``stride``-th state, the last ``count`` of them, and their statistics."""
        size = len(proposed.log_weight)
        bids = proposed.log_weight + generator.standard_exponential(size)
        visited = accepted(
            proposed.log_weight, bids, self.held.log_weight if self.held else -math.inf
        )
        steps = np.arange(size - 1, -1, -stride)[:count][::-1]
        chosen = visited[steps]
        found = Proposed(*(part.take(chosen, axis=-1) for part in proposed))
        for part, before in zip(found, self.held or (), strict=False):
            part[..., chosen < 0] = before[..., None]
        ages = steps - chosen + self.age * (chosen < 0)
        self.held, self.age = Proposed(*(part[..., -1].copy() for part in found)), ages[-1]
        moves = np.full(count, np.mean(visited == np.arange(size)))
        return found, {
            "lp": found.log_density,
            "accept_stat": moves,
            "stay": 1 + ages // stride,
        }


def accepted(log_weights: Array, bids: Array, first: Array | float) -> Array:
    """The proposal held after each step, or −1. A bid above the held weight is accepted."""
    weights, held, weight, visited = log_weights.tolist(), -1, float(first), []
    for index, bid in enumerate(bids.tolist()):
        if bid > weight:
            held, weight = index, weights[index]
        visited.append(held)
    return np.array(visited)
