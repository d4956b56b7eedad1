"""Independence Metropolis: exact draws at one density evaluation each, and no gradient.

Proposals do not depend on the chain's state, so thousands are evaluated at once. That pays only
when the proposal is close to the posterior, which a pilot and then the run itself check. Rejection
sampling first screens them, so that the chain has only the largest weights to correct (Tierney,
1994). For a normal outcome with linear terms, only ψ is proposed, and u is drawn afterwards.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gdpar._util.arrays import Array, in_batches, squared_lengths
from gdpar._util.progress import progress
from gdpar._util.threads import SHARES, in_threads
from gdpar.mcmc.adaptation import adapt
from gdpar.mcmc.chain import Dealer, Proposed, Walk, bar_for, screened
from gdpar.mcmc.convergence import Diagnostics
from gdpar.mcmc.forms import Form, best_form
from gdpar.mcmc.kernel import Kernel, Run, metropolis_report
from gdpar.mcmc.proposal import Proposal
from gdpar.mcmc.quadrature import Integrated

ROUGHEST = 0.85  # the spread of log weights that no learned proposal could remove
WORST_TIME = 8.0  # steps for an effective draw, beyond which gradients pay
WORST_LEARNED_TIME = 30.0  # the same where the proposal must also cross between modes
HEAVY = 0.15  # share of long tails, which bound the weights and cost little once screened
BURN_IN = 10  # steps dropped from the start of each chain
SEGMENT_VALUES, SEGMENT_CELLS = 1 << 21, 1 << 26
FEWEST_EFFECTIVE = 0.3  # share of the draws, below which R-hat would fail by chance
OVERHEAD, STEP = 500, 25  # cells that a fit's other work is worth for each draw, and each step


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
        first = Proposal.of(self._form.posterior, self.generator)
        self._adapt(replace(first, mixture=replace(first.mixture, heavy=HEAVY)), False)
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
        self.proposal, self.log_weights, self.time = adapt(
            proposal, total, self.generator, thorough
        )

    def _choose_stride(self) -> None:
        """The proposals for each draw that give the most effective draws for the time."""
        posterior, time = self.posterior, min(self.time, self.worst)
        dim, cost, is_exact = posterior.model.dim, posterior.cost + STEP, posterior.is_exact
        # The slowest quantile stays put for longer than the pilot's average says, and the more
        # values share a stay, the surer it is that one of them spends it in a tail.
        afresh = posterior.lead.lead.positions.size if isinstance(posterior, Integrated) else 0
        sharing = len(posterior.peak.x) + 1 if is_exact else dim - afresh
        excess = max(np.log(sharing), 4) / 2.3
        strides = np.geomspace(1, 4 * self.worst, 100)
        shares = 1 / (1 + (time - 1) * (excess / strides + 0.7) / strides)  # fitted to real runs
        evaluations = strides + min(time - 1, 2)  # the last is the pilot's share
        rates = shares / (OVERHEAD + dim + evaluations * cost)
        best = float(strides[np.argmax(rates * (shares > FEWEST_EFFECTIVE))])
        self.stride = ((best + 1) * 3**self.reruns - 1) * (self.settings.thin or 1)
        self.bar = bar_for(self.log_weights, 1 / self.stride)
        # Whether u is drawn only for the states that are kept, from factors made again.
        self.is_collapsed = is_exact and (self.stride - 1) * dim > posterior.cost

    def _propose(self, generator: np.random.Generator, size: int) -> Proposed:
        """Those of so many proposals that pass the screen."""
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
        passed, log_weight = screened(density - batch.log_density, self.bar, generator)
        found = Proposed(values, batch.x, z, log_density, log_weight)
        return found if len(passed) == size else found.take(passed)

    def _stream(self, count: int, is_long: bool) -> Iterator[Proposed]:
        """At least ``count`` proposals that passed, in batches."""
        pieces, stride = SHARES if is_long else 1, self.stride
        while count > 0:
            spare = 2 * math.sqrt(count * stride * (stride - 1))
            size = min(math.ceil((count * stride + spare) / pieces), self.posterior.width)
            # Every part has a stream of its own, so the draws do not depend on the threads.
            jobs: Any = self.generator.spawn(pieces), [size] * pieces
            for batch in list(in_threads(self._propose, *jobs, is_long=is_long)):
                count -= len(batch.log_weight)
                yield batch

    @np.errstate(all="ignore")
    def _completed(self, kept: Proposed, repeats: Array, generator: np.random.Generator) -> Array:
        """Their values, with whatever the chain's state leaves open drawn afresh."""
        posterior, values = self.posterior, kept.values

        def drawn(own: Array) -> Array:
            given = posterior.given(kept.x.take(own, 1))
            if isinstance(posterior, Integrated):
                return posterior.evaluate(given, kept.z.take(own, 1), generator)[0]
            return given.draw(posterior.noise(generator, len(own)))

        if self.is_collapsed:
            batches = in_batches(np.arange(len(kept.log_weight)), posterior.width)
            return np.hstack(list(map(drawn, batches)))
        if len(repeats) and (posterior.is_exact or isinstance(posterior, Integrated)):
            for own in in_batches(repeats, posterior.width):
                values[:, own] = drawn(own)
        return values

    def run(self, values: Array, stats: dict[str, Array]) -> Iterator[int]:
        self._choose_stride()
        (dim, chains, draws), cost = values.shape, self.posterior.cost * self.stride
        stats |= {name: np.empty((chains, draws)) for name in ("lp", "accept_stat", "stay")}
        length = max(min(SEGMENT_VALUES // dim, int(SEGMENT_CELLS / cost)) // chains, 8)
        is_long, walks = cost * chains * draws > SEGMENT_CELLS, [Walk() for _ in range(chains)]
        dealer = Dealer(self._stream(chains * (draws + BURN_IN), is_long))

        def advance(
            chain: int, parts: list[Proposed], generator: np.random.Generator, at: slice
        ) -> None:
            own = Proposed(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))
            kept, found = walks[chain].through(own, at.stop - at.start, generator)
            for name, row in found.items():
                stats[name][chain, at] = row
            repeats = np.flatnonzero(found["stay"] > 1)
            values[:, chain, at] = self._completed(kept, repeats, generator)

        with progress(draws, "Sampling", self.settings.show_progress) as bar:
            for done in range(0, draws, length):
                at = slice(done, done + (count := min(length, draws - done)))
                dealt = [dealer.deal(count + BURN_IN * (not done)) for _ in range(chains)]
                jobs: Any = range(chains), dealt, self.generator.spawn(chains), [at] * chains
                list(in_threads(advance, *jobs, is_long=is_long))
                bar.update(count)
                yield done + count

    def report(self, stats: dict[str, Array]) -> tuple[dict[str, Any], bool]:
        details, passed = metropolis_report(stats, round(self.stride, 2))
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
