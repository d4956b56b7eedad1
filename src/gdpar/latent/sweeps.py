"""Exact MCMC for large fields and for `tgmrf`, with no derivative in the outer values.

Given the outer values x, one Newton step from a fixed point gives a sparse Gaussian q for the
inner ones, which are written as its mean plus its root times u. Then u is nearly standard normal
whatever x is. A sweep moves u by Hamiltonian Monte Carlo, in which the normal part is an exact
rotation, and then x by Metropolis with u held.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gdpar.arrays import Array
from gdpar.inference.settings import Run, Settings
from gdpar.latent.joint import Gaussian, unusable
from gdpar.latent.mixture import WIDTH, adapt
from gdpar.latent.outer import Marginal
from gdpar.latent.rotation import BURN_IN, STRIDES, TUNING, quarter_turn, rotate, tuned
from gdpar.latent.transport import FieldPosterior
from gdpar.progress import Progress, progress


@dataclass(frozen=True, eq=False)
class State:
    """``log_weight`` is the posterior's log density less that of q."""

    x: Array
    q: Gaussian
    u: Array
    point: Array
    log_density: float
    log_weight: float


class Sweeper:
    def __init__(self, posterior: FieldPosterior, generator: np.random.Generator) -> None:
        self.joint, self.blurs = posterior.joint, posterior.blurs
        self.marginal = Marginal(self.joint, posterior.centre.point)
        self.step, self.walk = math.pi / 4, 1.5 / math.sqrt(len(posterior.peak.x))
        self._data = None
        if all(block.role != "constant" for block in self.joint.outer_blocks):
            self._data = self.joint.expand(self.marginal.point, self.blurs).data
        u, peak = generator.standard_normal(posterior.model.dim), posterior.peak

        def density(x: Array) -> float:
            return state.log_weight if (state := self.state(x, u)) else -math.inf

        self.proposal = adapt(density, peak.x, peak.root, 20 * len(peak.x) ** 2, generator).mixture
        self._mode = peak.x

    def state(self, x: Array, u: Array, q: Gaussian | None = None) -> State | None:
        """None where the posterior has no density."""
        joint, (outer, change) = self.joint, self.marginal.outer(x)
        if q is None:
            base = self.marginal.point.copy()
            base[joint.outer] = outer
            try:
                q = (
                    joint.gaussian(self._data, base)
                    if self._data
                    else joint.expand(base, self.blurs)
                )
            except np.linalg.LinAlgError:
                return None
        deviation = q.factor.colour(u) * joint.is_inner
        point = q.mean + deviation
        density = float(joint.model.log_prior(point) + joint.likelihood(point[:, None])[0])
        squares = deviation @ q.factor.entries.times(deviation)
        weight = density + change + (squares - q.factor.log_det) / 2
        return State(x, q, u, point, density, weight) if math.isfinite(weight) else None

    def _propose(self, generator: np.random.Generator) -> Array:
        return self.proposal.place(generator.random((1, len(self._mode) + 2)))[0]

    def start(self, generator: np.random.Generator) -> State:
        for spread in 0.8 ** np.arange(50):
            x = self._mode + spread * (self._propose(generator) - self._mode)
            if state := self.state(x, spread * generator.standard_normal(self.joint.model.dim)):
                return state
        raise unusable()

    def _force(self, q: Gaussian, point: Array) -> Array:
        """The gradient in u of the log weight: what the likelihood's quadratic leaves out."""
        linear = q.data.gradient - q.data.curvature.times(point - q.data.point)
        return q.factor.pull_back(self.joint.slope(point) - linear)

    def _move_inner(self, state: State, generator: np.random.Generator) -> tuple[State, float]:
        q, u, momentum = state.q, state.u, generator.standard_normal(len(state.u))
        if self.joint.is_exact:
            return self.state(state.x, momentum, q) or state, 1.0

        def force(u: Array) -> Array:
            return self._force(q, q.mean + q.factor.colour(u) * self.joint.is_inner)

        pull = self._force(q, state.point)
        u, rise = rotate(u, momentum, pull, force, *quarter_turn(self.step, generator))
        if not math.isfinite(rise):
            return state, 0.0
        return _metropolis(state, self.state(state.x, u, q), -rise, generator)

    def sweep(self, state: State, generator: np.random.Generator) -> tuple[State, Array]:
        """The next state, and the acceptance probabilities of its three moves."""
        state, inner = self._move_inner(state, generator)
        x, root = self._propose(generator), self.proposal.roots[0] / WIDTH
        odds = float(self.proposal.log_density(np.array([state.x, x])) @ [1, -1])
        state, jump = _metropolis(state, self.state(x, state.u), odds, generator)
        x = state.x + self.walk * root @ generator.standard_normal(len(x))
        state, walk = _metropolis(state, self.state(x, state.u), 0.0, generator)
        return state, np.array([inner, jump, walk])

    def tune(self, generator: np.random.Generator, bar: Progress) -> None:
        state = self.start(generator)
        for done in range(TUNING):
            state, (inner, _, walk) = self.sweep(state, generator)
            self.step = tuned(self.step, inner, done)
            self.walk *= math.exp((walk - 0.3) / math.sqrt(done + 5))
            bar.update(1)


def _metropolis(
    state: State, proposed: State | None, log_odds: float, generator: np.random.Generator
) -> tuple[State, float]:
    if proposed is None:
        return state, 0.0
    chance = math.exp(min(proposed.log_weight - state.log_weight + log_odds, 0.0))
    return proposed if generator.random() < chance else state, chance


def sweep_runs(
    posterior: FieldPosterior, settings: Settings, generator: np.random.Generator
) -> Iterator[Run]:
    """Ever longer runs, each made only when asked for."""
    with np.errstate(all="ignore"):
        sweeper, shape = Sweeper(posterior, generator), (settings.chains, settings.draws)
    for stride in [settings.thin] if settings.thin else STRIDES:
        values, stats = np.empty((posterior.model.dim, *shape)), np.empty((4, *shape))
        work = TUNING + settings.chains * (BURN_IN + settings.draws) * stride
        with np.errstate(all="ignore"), progress(work, "Sampling", settings.show_progress) as bar:
            sweeper.tune(generator, bar)
            for chain, stream in enumerate(generator.spawn(settings.chains)):
                state = sweeper.start(stream)
                for draw in range(-BURN_IN, settings.draws):
                    for _ in range(stride):
                        state, chances = sweeper.sweep(state, stream)
                    values[:, chain, max(draw, 0)] = state.point
                    stats[:, chain, max(draw, 0)] = state.log_density, *chances
                    bar.update(stride)
        details = {"steps_per_draw": stride, "outer_acceptance": float(stats[2].mean())}
        yield Run("sweeps", values, {"lp": stats[0], "accept_stat": stats[1]}, details)
