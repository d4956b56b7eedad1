"""Split Hamiltonian Monte Carlo: exact draws from a wide model at a few gradients each.

The posterior of z is a standard normal times a small remainder. The normal's flow is a rotation,
which needs no steps, so steps are spent on the remainder alone. Its force need only be near the
true one: any function of z gives a reversible map that keeps volume, and each end point is
accepted or refused by the exact density.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gdpar.arrays import Array
from gdpar.inference.curvature import Expansion, row_slopes
from gdpar.inference.posterior import Posterior
from gdpar.inference.settings import Run, Settings
from gdpar.model.likelihood import Outcome
from gdpar.progress import progress

FEWEST_CELLS = 250_000  # of the design; below it, NUTS's gradients are cheap
MOST_FILL = 4  # of the dense map from z to the predictors, over the design's cells
KICKS = (1, 2, 3, 4, 6, 9)  # for each trajectory, tried in turn
ACCEPTANCE = 0.8
LEG = 25  # transitions that try one number of kicks
TURN = (0.35 * math.pi, 0.65 * math.pi)  # a quarter turn makes a normal's draws independent
PROBES = np.linspace(-8, 8, 33)
NUDGE = 1e-3


class State(NamedTuple):
    """A column for each chain."""

    z: Array
    values: Array
    density: Array


@dataclass(frozen=True, eq=False)
class Excess:
    """One outcome's log likelihood less its quadratic, with predictors taken as linear in z.

    Each list has an entry for each slot, of a single row if the slot is constant.
    """

    outcome: Outcome
    etas: list[Array]  # at z = 0
    rates: list[Array]  # (n, dim), in single precision, which halves the memory to be read
    slope: Array  # (slots, n): the quadratic's, at z = 0
    curvature: Array  # (slots, slots, n)

    def force(self, z: Array) -> Array:
        moves = [z.T.astype(np.float32) @ rate.T for rate in self.rates]
        slopes = np.empty((len(moves), z.shape[1], len(self.outcome.y)), np.float32)
        for chain, own in enumerate(zip(*moves, strict=True)):
            etas = [eta + move for eta, move in zip(self.etas, own, strict=True)]
            expected = self.slope - sum(self.curvature[:, k] * move for k, move in enumerate(own))
            slopes[:, chain] = row_slopes(self.outcome, etas)[1] - expected
        pulls = (
            (slope if len(rate) > 1 else slope.sum(axis=1, keepdims=True)) @ rate
            for slope, rate in zip(slopes, self.rates, strict=True)
        )
        return np.sum(list(pulls), axis=0, dtype=float).T


@dataclass(frozen=True, eq=False)
class Dynamics:
    """The scales act on the predictors by widening or narrowing each other coordinate.

    ``skews`` hold, at `PROBES` along each scale's axis, the force that the excesses miss.
    """

    posterior: Posterior
    excesses: list[Excess]
    widening: Array  # (dim, scales): the slope of each coordinate's log width in each scale's z
    skews: tuple[Array, ...] = ()

    @classmethod
    def of(cls, posterior: Posterior) -> "Dynamics":
        plain, skews = cls(posterior, _excesses(posterior), _widening(posterior)), []
        for axis in range(posterior.model.n_outer):
            z = np.zeros((posterior.model.dim, len(PROBES)))
            z[axis] = PROBES
            with np.errstate(all="ignore"):
                slope = np.gradient(posterior.evaluate(z)[1] + PROBES**2 / 2, PROBES)
                skews.append(np.nan_to_num(slope - plain.force(z)[axis], posinf=0, neginf=0))
        return replace(plain, skews=tuple(skews))

    def force(self, z: Array) -> Array:
        scales = slice(self.widening.shape[1])
        widths = np.exp(self.widening @ z[scales])
        total = widths * np.sum([excess.force(widths * z) for excess in self.excesses], axis=0)
        total[scales] += self.widening.T @ (total * z)
        for axis, skew in enumerate(self.skews):
            total[axis] += np.interp(z[axis], PROBES, skew)
        return total

    def flow(self, z: Array, momentum: Array, step: Array, kicks: int) -> tuple[Array, Array]:
        """Rotate by half a ``step``, kick, and rotate again, ``kicks`` times."""
        phase, half = z + 1j * momentum, np.exp(-0.5j * step)
        for _ in range(kicks):
            phase *= half
            phase.imag += step * self.force(phase.real)
            phase *= half
        return phase.real.copy(), phase.imag

    def transition(
        self, state: State, kicks: int, generator: np.random.Generator
    ) -> tuple[State, Array]:
        """Each chain's next state, and the chance that it had to move."""
        chains, before = len(state.density), generator.standard_normal(state.z.shape)
        with np.errstate(all="ignore"):
            z, after = self.flow(state.z, before, generator.uniform(*TURN, chains) / kicks, kicks)
            end = State(z, *self.posterior.evaluate(z))
            gain = end.density - state.density + (before**2 - after**2).sum(axis=0) / 2
            chance = np.nan_to_num(np.exp(np.minimum(gain, 0)))
        moves = generator.random(chains) < chance
        return State(*(np.where(moves, *pair) for pair in zip(end, state, strict=True))), chance


def is_wide(posterior: Posterior) -> bool:
    """Whether products with the design are what a gradient costs, and the groups are few."""
    outcomes = posterior.likelihood.outcomes
    varying = [p for outcome in outcomes for p in outcome.predictors if not p.is_constant]
    cells = sum(predictor.linear.size for predictor in varying)
    dense = posterior.model.dim * sum(len(predictor.linear) for predictor in varying)
    return cells >= FEWEST_CELLS and dense <= MOST_FILL * cells


def _widening(posterior: Posterior) -> Array:
    dim, scales = posterior.model.dim, posterior.model.n_outer

    def log_widths(origin: Array) -> Array:
        values = posterior.transport(origin[:, None] + NUDGE * np.eye(dim, dim + 1))[0]
        return np.log(np.linalg.norm(values[:, scales:-1] - values[:, -1:], axis=0))

    slopes, centre = np.zeros((dim, scales)), log_widths(np.zeros(dim))
    for axis, origin in enumerate(NUDGE * np.eye(scales, dim)):
        slopes[scales:, axis] = (log_widths(origin) - centre) / NUDGE
    return slopes


def _excesses(posterior: Posterior) -> list[Excess]:
    model, centre = posterior.model, posterior.centre
    origin = posterior.transport(np.zeros((model.dim, 1)))[0]
    nudged = posterior.transport(NUDGE * np.eye(model.dim))[0]
    references, excesses = model.references(nudged), []
    expansion = Expansion(posterior.likelihood, centre.point, centre.blurs)
    for outcome, terms in zip(posterior.likelihood.outcomes, expansion.terms, strict=True):
        etas, rates, slope = [], [], terms.slope
        for k, predictor in enumerate(outcome.predictors):
            eta, at = predictor.at(origin[:, 0]), predictor.bind(nudged, references)
            rate = np.empty((len(eta), model.dim), np.float32)
            for start in range(0, len(eta), 1024):
                rows = slice(start, start + 1024)
                rate[rows] = (at(rows) - eta[rows, None]) / NUDGE
            slope = slope - terms.curvature[:, k] * (eta - predictor.at(centre.point))
            etas.append(eta)
            rates.append(rate)
        excesses.append(Excess(outcome, etas, rates, slope, terms.curvature))
    return excesses


def run_hamiltonian(
    posterior: Posterior, settings: Settings, generator: np.random.Generator
) -> Run | None:
    """The run, or None if no short trajectory is accepted often enough."""
    dynamics, stride = Dynamics.of(posterior), settings.thin or 1
    z = generator.standard_normal((posterior.model.dim, settings.chains))
    state, chances = State(z, *posterior.evaluate(z)), np.empty((LEG, settings.chains))
    # The first leg only brings the chains to the posterior.
    for leg, kicks in enumerate((4, *KICKS)):
        for row in chances:
            state, row[:] = dynamics.transition(state, kicks, generator)
        if leg and chances.mean() >= ACCEPTANCE:
            break
    else:
        return None
    values = np.empty((*z.shape, settings.draws))
    stats = {name: np.empty(values.shape[1:]) for name in ("lp", "accept_stat")}
    with progress(settings.draws, "Sampling", settings.show_progress) as bar:
        for draw in range(settings.draws):
            for _ in range(stride):
                state, stats["accept_stat"][:, draw] = dynamics.transition(state, kicks, generator)
            values[..., draw], stats["lp"][:, draw] = state.values, state.density
            bar.update()
    return Run.of_metropolis("hamiltonian", values, stats, stats["lp"], stride, gradients=kicks)
