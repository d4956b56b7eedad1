"""Exact MCMC for large fields and for `tgmrf`, with no derivative in the outer values.

Given the outer values x, one Newton step from a fixed point gives a sparse Gaussian q for the
inner ones, which are written as its mean plus its root times u. Then u is nearly standard normal
whatever x is. A sweep moves u by Hamiltonian Monte Carlo, in which the normal part is an exact
rotation, and then x by Metropolis with u held.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gdpar.arrays import Array
from gdpar.inference.settings import Run, Settings
from gdpar.latent.joint import Gaussian, unusable
from gdpar.latent.outer import Marginal
from gdpar.latent.student import Student
from gdpar.latent.transport import FieldPosterior
from gdpar.progress import Progress, progress

STRIDES = (1, 3)  # sweeps per kept draw, for each attempt in turn
TUNING = (50, 100, 200)  # sweeps in each round of the warm-up
BURN_IN = 20
ACCEPTANCE, MOST_STEPS = 0.8, 64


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
    def __init__(self, posterior: FieldPosterior) -> None:
        self.joint, self.blurs = posterior.joint, posterior.blurs
        self.marginal = Marginal(self.joint, posterior.centre.point)
        self.proposal = Student(posterior.peak.x, posterior.peak.root)
        self.step, self.walk = math.pi / 4, 1.5 / math.sqrt(len(posterior.peak.x))
        self._data = None
        if all(block.role != "constant" for block in self.joint.outer_blocks):
            self._data = self.joint.expand(self.marginal.point, self.blurs).data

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

    def start(self, generator: np.random.Generator) -> State:
        for spread in 0.8 ** np.arange(50):
            x = self.proposal.centre + spread * (
                self.proposal.draw(generator) - self.proposal.centre
            )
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
        steps = math.ceil(math.pi / 2 / self.step)
        angle = generator.uniform(0.9, 1.3) * min(self.step, math.pi / 2 / steps)
        steps, before = min(steps, MOST_STEPS), u @ u + momentum @ momentum
        force, cos, sin = self._force(q, state.point), math.cos(angle), math.sin(angle)
        for _ in range(steps):
            momentum = momentum + angle / 2 * force
            u, momentum = cos * u + sin * momentum, cos * momentum - sin * u
            force = self._force(q, q.mean + q.factor.colour(u) * self.joint.is_inner)
            momentum += angle / 2 * force
            if not np.isfinite(momentum).all():
                return state, 0.0
        rise = (u @ u + momentum @ momentum - before) / 2
        return _metropolis(state, self.state(state.x, u, q), -rise, generator)

    def sweep(self, state: State, generator: np.random.Generator) -> tuple[State, Array]:
        """The next state, and the acceptance probabilities of its three moves."""
        state, inner = self._move_inner(state, generator)
        proposal = self.proposal
        x = proposal.draw(generator)
        odds = proposal.log_density(state.x) - proposal.log_density(x)
        state, jump = _metropolis(state, self.state(x, state.u), odds, generator)
        x = state.x + self.walk * proposal.root @ generator.standard_normal(len(x))
        state, walk = _metropolis(state, self.state(x, state.u), 0.0, generator)
        return state, np.array([inner, jump, walk])

    def tune(self, generator: np.random.Generator, bar: Progress) -> None:
        state, visited = self.start(generator), []
        for length in TUNING:
            for done in range(length):
                state, (inner, _, walk) = self.sweep(state, generator)
                visited.append(state.x)
                rate = 1 / math.sqrt(done + len(visited) + 5)
                self.step *= math.exp(rate * (inner - ACCEPTANCE))
                self.step = min(max(self.step, 1e-3), math.pi / 2)
                self.walk *= math.exp(rate * (walk - 0.3))
                bar.update(1)
            matched = Student.matching(np.array(visited), np.ones(len(visited)), self.proposal)
            self.proposal = replace(matched, root=1.05 * matched.root)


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
    sweeper, shape = Sweeper(posterior), (settings.chains, settings.draws)
    for stride in [settings.thin] if settings.thin else STRIDES:
        values, stats = np.empty((posterior.model.dim, *shape)), np.empty((4, *shape))
        work = sum(TUNING) + settings.chains * (BURN_IN + settings.draws) * stride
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
