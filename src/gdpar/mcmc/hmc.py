"""Split Hamiltonian Monte Carlo within Gibbs, for many chains at once.

The posterior of z is a standard normal times a remainder. The normal's flow is a rotation, which
needs no steps, so gradients are spent on the remainder alone (Shahbaba et al., 2014). Between
trajectories, ψ moves by Metropolis with z held, which needs no gradient in ψ.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdpar._util.arrays import Array, squared_lengths
from gdpar._util.progress import progress
from gdpar.laplace.marginal import Conditional
from gdpar.mcmc.convergence import Diagnostics
from gdpar.mcmc.kernel import Kernel, Run, metropolis_report
from gdpar.mcmc.posterior import Posterior
from gdpar.mcmc.proposal import Proposal

QUARTER_TURN = math.pi / 2  # takes a standard normal to an independent draw
ACCEPTANCE, WALK_ACCEPTANCE = 0.8, 0.3
MOST_KICKS = 16  # gradient steps of a trajectory
WIDTH = 40  # chains at once; with fewer, NumPy's inner loops are too short to be quick
MOST_VALUES = 1 << 24  # that all chains hold together
SHORTEST_CHAIN = 100
WINDOW_DRAWS, FEWEST_SWEEPS = 300, 8  # of each window of the warm-up
WORST_TIME = 25.0  # sweeps for an effective draw at which NUTS does as well


@dataclass(frozen=True, eq=False)
class State:
    """A column for each chain. ``points`` are ψ in the proposal's own coordinates."""

    points: Array
    log_jacobian: Array  # of the map from the points to x
    given: Conditional
    z: Array
    values: Array
    log_weight: Array

    def where(self, chosen: Array, other: "State") -> "State":
        """This state where ``chosen``, and elsewhere the ``other``."""
        found = {}
        for name, own in vars(self).items():
            if own is not (theirs := getattr(other, name)):
                found[name] = (
                    own.where(chosen, theirs) if name == "given" else np.where(chosen, own, theirs)
                )
        return replace(self, **found)


def metropolis(
    state: State, proposed: State, log_odds: Array | float, generator: np.random.Generator
) -> tuple[State, Array]:
    """The next state, and which chains moved. ``log_odds`` is what the weights leave out."""
    rise = proposed.log_weight - state.log_weight + log_odds
    moved = rise > -generator.standard_exponential(len(rise))
    return proposed.where(moved, state), moved


def trajectory(
    posterior: Posterior, state: State, steps: Array, kicks: int, generator: np.random.Generator
) -> tuple[State, Array]:
    """Rotate each chain by half its step, kick, and rotate again, ``kicks`` times.

    The result is the proposal, and the log odds that the weights leave out.
    """
    z, momentum = state.z, posterior.noise(generator, len(steps))
    before = squared_lengths(z) + squared_lengths(momentum)
    for kick in range(kicks + 1):
        angles = steps if 0 < kick < kicks else steps / 2
        cos, sin = np.cos(angles), np.sin(angles)
        z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
        if kick < kicks:
            momentum += steps * posterior.gradient(state.given, z)
    after = squared_lengths(z) + squared_lengths(momentum)
    values, log_weight = posterior.evaluate(state.given, z)
    proposed = replace(state, z=z, values=values, log_weight=log_weight)
    return proposed, (before - after) / 2


def autocorrelation_time(paths: Array) -> float:
    """The longest that an AR(1) would have, for ``paths`` (sweeps, values, chains).

    Slow drift shows only at a longer lag, and chains that sit apart raise it too.
    """
    found, spreads = 1.0, np.maximum(paths.var(axis=(0, 2)), 1e-300)
    for lag, least in ((1, 0.0), (len(paths) // 2, 0.35)):
        jumps = np.square(paths[lag:] - paths[:-lag]).mean(axis=(0, 2))
        rho = np.max(1 - jumps / (2 * spreads), where=spreads > 1e-300, initial=0)
        # The largest of very many estimates is high by chance.
        chance = max(math.sqrt(2 * math.log(max(len(spreads), 1))) - 2, 0)
        rho -= chance * (1 - rho) / math.sqrt((len(paths) - lag) * paths.shape[2])
        if rho > least:
            found = max(found, 2 / max(1 - rho ** (1 / lag), 1e-9) - 1)
    return float(found)


class Ensemble:
    """``width`` chains that share their tuning."""

    def __init__(self, posterior: Posterior, width: int, generator: np.random.Generator) -> None:
        self.posterior, self.width, self.generator = posterior, width, generator
        self.proposal = Proposal.of(posterior, generator, with_inner=False)
        self.step, self.walk, self.jumps = 0.6, 2.0 / math.sqrt(self.proposal.size or 1), 1
        self.root, self.walks = np.eye(self.proposal.size), True
        self.stays, self.rise = np.zeros((2, width))  # the last trajectories' log acceptance ratio
        with np.errstate(all="ignore"):
            self.state = self._at(
                np.zeros((self.proposal.size, width)), np.zeros((posterior.model.dim, width))
            )
            points = replace(self.proposal.mixture, heavy=0.0).sample(generator, width)
            start = self._at(points, 0.7 * posterior.noise(generator, width))
            self.state = start.where(np.isfinite(start.log_weight), self.state)

    @property
    def kicks(self) -> int:
        return min(math.ceil(QUARTER_TURN / self.step), MOST_KICKS)

    def _given(self, x: Array) -> Conditional:
        return self.posterior.given(x, self.posterior.is_exact)

    def _at(self, points: Array, z: Array) -> State:
        posterior, (coordinates, jacobian) = self.posterior, self.proposal.margins(points)
        given = self._given(posterior.peak.at(coordinates))
        if posterior.is_exact:  # the values are drawn only when they are kept
            return State(
                points, jacobian, given, z, z, np.broadcast_to(given.log_marginal, self.width)
            )
        return State(points, jacobian, given, z, *posterior.evaluate(given, z))

    def _move(self, points: Array, log_odds: Array | float) -> float:
        proposed = self._at(points, self.state.z)
        log_odds = log_odds + proposed.log_jacobian - self.state.log_jacobian
        self.state, moved = metropolis(self.state, proposed, log_odds, self.generator)
        return float(moved.mean())

    def sweep(self) -> tuple[Array, float, float]:
        """Move z, then ψ by jumps and a random walk. The result is how often each was accepted."""
        generator, mixture, jumped, walked = self.generator, self.proposal.mixture, 0.0, 0.0
        moved = np.ones(self.width, dtype=bool)
        with np.errstate(all="ignore"):
            if not self.posterior.is_exact:
                # Jitter prevents resonance, and a few short steps free a chain from a stiff place.
                steps = generator.uniform(0.8, 1.3, self.width) * min(
                    QUARTER_TURN / self.kicks, 2 * self.step
                )
                steps[generator.random(self.width) < 0.05] /= 4
                proposed, odds = trajectory(
                    self.posterior, self.state, steps, self.kicks, generator
                )
                self.rise = proposed.log_weight - self.state.log_weight + odds
                self.state, moved = metropolis(self.state, proposed, odds, generator)
            for _ in range(self.jumps if self.proposal.size else 0):
                points = mixture.sample(generator, self.width)
                both = mixture.log_density(np.hstack([self.state.points, points]))
                jumped += self._move(points, np.subtract(*np.split(both, 2))) / self.jumps
            if self.proposal.size and self.walks:
                noise = generator.standard_normal(self.state.points.shape)
                walked = self._move(self.state.points + self.walk * self.root @ noise, 0.0)
        self.stays = (self.stays + 1) * ~moved
        return moved, jumped, walked

    def values(self) -> Array:
        if not self.posterior.is_exact:
            return self.state.values
        with np.errstate(all="ignore"):
            return self.state.given.draw(self.posterior.noise(self.generator, self.width))

    def tune(self, sweeps: int, refit: bool = True) -> float:
        """One window of warm-up. The result is the sweeps that an effective draw then took."""
        points, paths, jumps, tried = [], [], [], dict[int, list]()
        watched = np.flatnonzero(self.posterior.model.is_shared)[:200]
        for done in range(sweeps):
            moved, jumped, walked = self.sweep()
            tried.setdefault(self.kicks, []).append((self.step, moved.mean()))
            rate = min(1.0, math.sqrt(self.width / 8 / (done + 1)))
            self.step = min(self.step * math.exp(rate * (moved.mean() - ACCEPTANCE)), QUARTER_TURN)
            self.walk *= math.exp(rate * (walked - WALK_ACCEPTANCE) * self.walks)
            points.append(self.state.points)
            paths.append(
                np.r_[self.state.points, self.state.z[watched] * (not self.posterior.is_exact)]
            )
            jumps.append(jumped)
        # The kicks are a whole number, so the step may have just crossed to too few.
        means = [np.mean(tried[kicks], axis=0) for kicks in sorted(tried)]
        self.step = next((step for step, rate in means if rate > ACCEPTANCE - 0.1), self.step)
        if refit and self.proposal.size:
            seen = np.hstack(points[sweeps // 4 :])
            count = 4 if self.proposal.dispersed else 1
            # Neighbouring draws are alike, so some of them stand for all.
            some = seen[:, self.generator.permutation(seen.shape[1])[: seen.shape[1] // 2]]
            self.proposal = self.proposal.refitted(
                some, np.ones(some.shape[1]), count, self.generator
            )
            self.root = np.linalg.cholesky(np.atleast_2d(np.cov(seen)) + 1e-3 * np.eye(len(seen)))
            self.walks, self.jumps = bool(np.mean(jumps) < 0.25), 1 + int(np.mean(jumps) < 0.6)
        return autocorrelation_time(np.array(paths))


class SplitHmc(Kernel):
    """Each reported chain is several short ones end to end, unless a callback watches it grow."""

    name = "hmc"
    ensemble_class = Ensemble

    def objection(self) -> str | None:
        if not all(family.native for family in self.posterior.model.families):
            return "a custom likelihood is quicker in Stan"
        if self.posterior.follows and not self.posterior.is_exact and not self.posterior.peaks[1:]:
            return "each move would take Newton steps, and there are no modes to cross"
        return None

    def pilot(self) -> str | None:
        settings = self.settings
        width = min(
            WIDTH, MOST_VALUES // (self.posterior.model.dim + self.posterior.likelihood.size)
        )
        self.parts = min(width // settings.chains, settings.draws // SHORTEST_CHAIN)
        self.parts = 1 if settings.watched else max(self.parts, 1)
        width = settings.chains * self.parts
        self.ensemble = self.ensemble_class(self.posterior.tracked, width, self.generator)
        sweeps, self.reruns = max(WINDOW_DRAWS // self.ensemble.width, FEWEST_SWEEPS), 0
        with progress(3, "Warming up", settings.show_progress) as bar:
            self.ensemble.tune(sweeps)
            bar.update()
            self.ensemble.tune(sweeps)
            bar.update()
            self.time = self.ensemble.tune(sweeps, False)
            # Short chains must not remember where they began.
            while sweeps < self.time < WORST_TIME:
                sweeps *= 2
                self.ensemble.tune(sweeps)
                self.time = self.ensemble.tune(sweeps, False)
        if self.time > WORST_TIME:
            return f"the pilot needs {self.time:.0f} sweeps for each draw"
        return None

    @property
    def stride(self) -> int:
        return (
            math.ceil(min(self.time, WORST_TIME) / 2.2) * 3**self.reruns * (self.settings.thin or 1)
        )

    def run(self, values: Array, stats: dict[str, Array]) -> Iterator[int]:
        ensemble, stride, (dim, chains, draws) = self.ensemble, self.stride, values.shape
        stats |= {name: np.empty((chains, draws)) for name in ("lp", "accept_stat", "stay")}
        length = -(-draws // self.parts)
        with progress(length, "Sampling", self.settings.show_progress) as bar:
            for done in range(length):
                moves = np.mean([ensemble.sweep()[0] for _ in range(stride)], axis=0)
                state, own = ensemble.state, slice(done, None, length)
                count = len(range(draws)[own])
                values[:, :, own] = ensemble.values().reshape(dim, chains, -1)[..., :count]
                lp = state.log_weight - squared_lengths(state.z) / 2
                for name, row in zip(stats, (lp, moves, 1 + ensemble.stays // stride), strict=True):
                    stats[name][:, own] = row.reshape(chains, -1)[:, :count]
                bar.update()
                if self.parts == 1 or done == length - 1:
                    yield done + 1 if self.parts == 1 else draws

    def report(self, stats: dict[str, Array]) -> tuple[dict[str, Any], bool]:
        details, passed = metropolis_report(stats, self.stride)
        kicks = 0 if self.posterior.is_exact else self.ensemble.kicks
        return details | {"gradients_per_step": kicks, "ensemble": self.ensemble.width}, passed

    def retry(self, run: Run, verdict: Diagnostics) -> bool:
        self.reruns += 1
        if self.reruns > 1 or verdict.ess_bulk_min < 100:
            return False
        self.ensemble.step /= 1 if run.passed else 2
        return True
