"""Independence Metropolis: exact draws at one density evaluation each, and no gradient.

Proposals do not depend on the chain's state, so thousands are evaluated at once. That pays only
when the proposal is close to the posterior, which a pilot and then the run itself check.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event
from typing import Any

import numpy as np

from gdpar.arrays import Array
from gdpar.inference.posterior import Posterior
from gdpar.inference.proposal import Proposal
from gdpar.inference.settings import Run, Settings
from gdpar.progress import progress

PILOT = 400
PILOT_ROUNDS = 4
GOOD_LAG = 1.8  # steps per effective draw at which a proposal needs no more tuning
WORST_LAG = 10.0
BURN_IN = 10  # kept steps dropped from the start of each chain
BATCH_VALUES = 1 << 18
BATCH_CELLS = 1 << 25
THREAD_CELLS = 1 << 26  # below this much work, threads cost more than they save


@dataclass(frozen=True, eq=False)
class Pilot:
    proposal: Proposal
    lag: float


def steps_per_draw(log_weight: Array) -> float:
    """The autocorrelation time that these weights imply for an independence chain."""
    if not np.isfinite(log_weight.max()):
        return math.inf
    weights = np.sort(np.exp(np.maximum(log_weight - log_weight.max(), -300)))
    size = len(weights)
    leaving = (np.cumsum(weights) / weights + np.arange(size - 1, -1, -1)) / size
    return float(weights @ (2 / leaving - 1) / weights.sum())


def try_out(proposal: Proposal, size: int, generator: np.random.Generator) -> tuple[Array, Array]:
    """The unbent shared coordinates of ``size`` proposals, and their log weights."""
    batches = [proposal.weigh(generator, part) for part in batch_sizes(proposal, size)]
    return np.hstack([b.normal for b in batches]), np.hstack([b.log_weight for b in batches])


def tune(proposal: Proposal, generator: np.random.Generator) -> Pilot:
    """Match the proposal to the posterior's moments for as long as that helps."""
    best, size = Pilot(proposal, math.inf), PILOT
    for _ in range(PILOT_ROUNDS):
        normal, log_weight = try_out(proposal, size, generator)
        lag, before = steps_per_draw(log_weight), best.lag
        if lag < before or size == 2 * PILOT:  # the first, small pilot flatters its proposal
            best = Pilot(proposal, lag)
        if lag < GOOD_LAG or lag > min(1.5 * before, size / 4):
            break
        proposal = proposal.matched(normal, log_weight)
        size *= 2
    return best


def objection(posterior: Posterior) -> str | None:
    """Why this posterior could hold mass that no proposal would reach, if it could."""
    if not all(family.native for family in posterior.model.families):
        return "the shape of a custom likelihood is unknown"
    if posterior.model.fields:
        return "the weights of latent fields can have heavy tails"
    if slots := posterior.vague_slots:
        return f"the data say too little about {slots[0].prefix[:-1]}"
    return None


def run_independence(pilot: Pilot, settings: Settings, generator: np.random.Generator) -> Run:
    posterior = pilot.proposal.posterior
    work = posterior.likelihood.size + 10 * posterior.model.dim
    # A pilot understates rare long stays, more so the larger its lag. And when a step costs
    # next to nothing, twice the steps buy nearly independent draws.
    stride = max(1, math.ceil(2.5 * (min(pilot.lag, WORST_LAG) - 1)))
    stride *= (2 if work < 400 else 1) * (settings.thin or 1)
    steps = (BURN_IN + settings.draws) * stride
    values = np.empty((posterior.model.dim, settings.chains, settings.draws))
    stats = {name: np.empty(values.shape[1:]) for name in ("lp", "accept_stat", "log_weight")}
    threads = settings.parallel_chains if work * steps * settings.chains > THREAD_CELLS else 1
    stop = Event()
    with progress(steps * settings.chains, "Sampling", settings.show_progress) as bar:

        def chain(index: int, stream: np.random.Generator) -> None:
            own = {name: table[index] for name, table in stats.items()}
            _chain(pilot.proposal, stream, stride, values[:, index], own, bar, stop)

        jobs = (range(settings.chains), generator.spawn(settings.chains))
        with ThreadPoolExecutor(threads) as pool:
            try:
                list(pool.map(chain, *jobs) if threads > 1 else map(chain, *jobs))
            finally:
                stop.set()  # so that an interrupt need not wait for the chains to end
    return Run.of_metropolis("independence", values, stats, stats.pop("log_weight"), stride)


def batch_sizes(proposal: Proposal, total: int) -> list[int]:
    posterior = proposal.posterior
    most = min(BATCH_VALUES // posterior.model.dim, BATCH_CELLS // posterior.likelihood.size)
    parts = math.ceil(total / max(most, 32))
    return [total // parts + (part < total % parts) for part in range(parts)]


def _chain(
    proposal: Proposal,
    generator: np.random.Generator,
    stride: int,
    values: Array,
    stats: dict[str, Array],
    bar: Any,
    stop: Event,
) -> None:
    """Fill ``values`` (dim, draws) and ``stats`` with every ``stride``-th state of one chain."""
    state, density, weight = np.zeros(len(values)), -math.inf, -math.inf
    done, moves = -BURN_IN * stride, 0
    for size in batch_sizes(proposal, (BURN_IN + values.shape[1]) * stride):
        if stop.is_set():
            return
        batch = proposal.weigh(generator, size)
        weights = np.r_[batch.log_weight, weight]  # index -1 is the state carried in
        visited = _walk(weights, batch.log_weight + generator.standard_exponential(size))
        step = done + np.arange(size)
        kept = (step >= 0) & (step % stride == stride - 1)
        rows, chosen = step[kept] // stride, visited[kept]
        densities = np.r_[batch.log_density, density]
        if len(rows):
            taken = batch.values.take(chosen, axis=1)
            taken[:, chosen < 0] = state[:, None]
            values[:, rows[0] : rows[-1] + 1] = taken
            stats["lp"][rows], stats["log_weight"][rows] = densities[chosen], weights[chosen]
        if (last := visited[-1]) >= 0:
            state, density, weight = batch.values[:, last], densities[last], weights[last]
        done, moves = done + size, moves + int((visited == np.arange(size)).sum())
        bar.update(size)
    stats["accept_stat"][:] = moves / (done + BURN_IN * stride)


def _walk(log_weights: Array, bids: Array) -> Array:
    """The proposal held after each step. One is accepted when its bid beats the held weight."""
    weights, held, visited = log_weights.tolist(), -1, []
    for index, bid in enumerate(bids.tolist()):
        if bid > weights[held]:
            held = index
        visited.append(held)
    return np.array(visited)
