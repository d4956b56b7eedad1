"""The split-HMC kernel for one chain whose inputs change.

Its coordinates are a function of the current inputs and of what was last tuned, and never of the
chain's own state. So each sweep leaves the current posterior invariant.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.estimators.stepwise.inputs import Inputs
from gdpar.laplace.centre import Centre, find_centre
from gdpar.laplace.marginal import Marginal
from gdpar.laplace.quadratic import Quadratic
from gdpar.linalg.differences import differences
from gdpar.mcmc import hmc
from gdpar.mcmc.hmc import Ensemble, State, metropolis
from gdpar.mcmc.posterior import Posterior
from gdpar.mcmc.proposal import Proposal
from gdpar.model.likelihood import Likelihood

NEAR = 10.0  # squared standard deviations for each dimension, within which the tuned shapes serve
NEWTON_STEPS = 3
JUMPS, BATCH_CELLS = 6, 1 << 14  # of ψ in a sweep, while a batch costs little more than one point
ESCAPES = 1 / 3  # share of the sweeps, while the inputs are near the tuned ones
DIVERGENT = 1000.0  # error of the energy, as in Stan


class Sweep(NamedTuple):
    points: Array
    values: Array
    log_weight: Array
    acceptance: float
    walked: float


class Walker(Ensemble):
    """Tuned to the ``inputs`` that it is built with. It `is_far` while the present ones differ."""

    ahead: tuple[Sweep, ...]

    def __init__(self, inputs: Inputs, generator: np.random.Generator) -> None:
        start = inputs.with_held(inputs.problem.model.start)
        posterior = Posterior.of(inputs.likelihood(), inputs.held, start)
        super().__init__(replace(posterior, centre=posterior.centre.factorised()), 1, generator)
        self.inputs = self.tuned_inputs = inputs
        self.tuned, self.is_far = self.proposal, False
        self._slope = self._slope_of(self.posterior.centre.quadratic)

    def load(self, inputs: Inputs) -> None:
        """Renew the approximation. The chain must then `enter` it."""
        if inputs is not self.inputs:
            likelihood = inputs.likelihood()
            with np.errstate(all="ignore"):
                near = self._shifted(inputs, likelihood)
            self.proposal = near or self._afresh(inputs, likelihood)
            self.inputs, self.posterior = inputs, self.proposal.posterior
            self.is_far |= not near

    def _slope_of(self, quadratic: Quadratic) -> Array:
        """Of the marginal at the tuned peak, in its standard deviations."""
        peak = self.tuned.posterior.peak
        if not len(peak.x):
            return peak.x
        steps = np.minimum(peak.sds, 1) / 10
        return differences(quadratic.log_marginal, peak.x, steps, mixed=False)[1] @ peak.root

    def _shifted(self, inputs: Inputs, likelihood: Likelihood) -> Proposal | None:
        """The tuned proposal, moved by one Newton step in ψ, if that is enough."""
        tuned = self.tuned.posterior
        marginal, centre = tuned.marginal.on(likelihood), tuned.centre
        values = inputs.with_held(centre.quadratic.point)
        for done in range(NEWTON_STEPS):
            local = marginal.expand(values, centre.sds)
            self.is_far = bool(done or local.decrement[0] > NEAR * len(values))
            if local.decrement[0] < NEAR * (1e6 if marginal.is_quadratic else len(values)):
                break
            values = marginal.advance(local, centre.sds)[0]
        else:
            return None
        quadratic = Quadratic(marginal, local, centre.sds, marginal.single_plan)
        move = self._slope_of(quadratic) - self._slope
        if not move @ move <= NEAR * len(move):
            return None
        peak = tuned.peak._replace(x=tuned.peak.x + tuned.peak.root @ move)
        posterior = Posterior(Centre(quadratic, peak, centre.sds), (peak,), follows=tuned.follows)
        return replace(self.tuned, posterior=posterior)

    def _afresh(self, inputs: Inputs, likelihood: Likelihood) -> Proposal:
        tuned = self.tuned.posterior
        marginal = tuned.marginal.on(likelihood)
        if tuned.follows:
            marginal = Marginal(likelihood, held=inputs.held, assembly=marginal.assembly)
        centre = find_centre(marginal, inputs.with_held(tuned.centre.point))
        return Proposal.plain(Posterior(centre.factorised(), (centre.peak,)))

    def enter(self, values: Array) -> None:
        """Give the chain the coordinates of ``values`` (dim,)."""
        posterior, values, peak = self.posterior, values[:, None], self.posterior.peak
        self.root, margins = self.proposal.mixture.roots[0], self.proposal.margins
        self.ahead, self.reach = (), 1  # sweeps made in advance, and the most for the next batch
        with np.errstate(all="ignore"):
            x = posterior.marginal.outer.free(values)
            points = margins.inverse(peak.standardised(x))
            if posterior.is_exact:  # then a sweep reads nothing else
                self.state = replace(self.state, points=points)
                return
            # What the constraints remove is standard normal, whatever the values are.
            given, z = posterior.given(x), posterior.noise(self.generator, 1)
            z += posterior.whitened(given, values) - given.factor.project(z)
            log_weight = posterior.evaluate(given, z)[1]
        self.state = State(points, margins(points)[1], given, np.nan_to_num(z), values, log_weight)

    def _collapsed_sweeps(self, most: int) -> Iterator[Sweep]:
        """With u integrated out, a sweep is a walk and then jumps of ψ.

        One batch serves up to ``most`` of them: it also has a walk from each jump that may start
        the next, so it lasts for as long as some jump is accepted.
        """
        generator, mixture, now = self.generator, self.proposal.mixture, self.state.points
        room = max(BATCH_CELLS // self.posterior.cost, 1)
        count = min(room, JUMPS)
        sweeps = min(most, max(room // (2 * count), 1))
        steps = generator.standard_normal((len(now), 1 + count * (sweeps - 1)))
        starts = np.hstack([now, mixture.sample(generator, count * sweeps)])
        walks = starts[:, : steps.shape[1]] + self.walk * self.root @ steps
        points = np.hstack([starts, walks]) if len(now) else now
        self.width, at = points.shape[1], 0
        batch = self._at(points, now)
        density = np.where(np.isfinite(batch.log_weight), batch.log_weight, -1e300)
        density += batch.log_jacobian
        weights = density - mixture.log_density(points)
        for first in range(1, starts.shape[1], count):
            jumps, moves = range(first, first + count), []
            for k in (at + starts.shape[1], *jumps) if len(now) else ():
                own = weights if k in jumps else density
                moves.append(own[k] - own[at] > -generator.standard_exponential())
                at = k if moves[-1] else at
            if first == 1 or not any(moves):  # no two sweeps share a draw of u
                values = batch.given.draw(self.posterior.noise(generator, self.width))
            rates = (sum(moves[1:]) / count, float(moves[0])) if moves else (1.0, 0.0)
            yield Sweep(points[:, [at]], values[:, [at]], batch.log_weight[[at]], *rates)
            if at not in jumps:
                break
        self.width = 1

    def _escape(self) -> None:
        """An independence move with Student-t tails, for a state that a write has left far out.

        A trajectory from there would diverge.
        """
        generator, mixture = self.generator, self.proposal.mixture
        size = self.posterior.marginal.prior.free.sum()
        degrees = size + 2

        def log_odds(state: State) -> Array:
            squares = np.square(state.z).sum(axis=0)
            tail = (degrees + size) / 2 * np.log1p(squares / degrees)
            return tail - squares / 2 + state.log_jacobian - mixture.log_density(state.points)

        z = self.posterior.noise(generator, 1) * math.sqrt(degrees / generator.chisquare(degrees))
        with np.errstate(all="ignore"):
            proposed = self._at(mixture.sample(generator, 1), z)
            odds = log_odds(proposed) - np.nan_to_num(log_odds(self.state))
            self.state = metropolis(self.state, proposed, odds, generator)[0]

    def advance(self, rate: float) -> tuple[float, bool, int]:
        """A sweep that tunes at this ``rate``: its acceptance, divergence and gradients."""
        if self.posterior.is_exact:
            if rate or not self.ahead:
                with np.errstate(all="ignore"):
                    self.ahead = tuple(self._collapsed_sweeps(1 if rate else self.reach))
                self.reach = min(2 * self.reach, JUMPS)
            (points, values, log_weight, acceptance, walked), *_ = self.ahead
            self.state = replace(self.state, points=points, values=values, log_weight=log_weight)
            self.ahead, divergent, kicks = self.ahead[1:], False, 0
        else:
            if self.is_far or self.generator.random() < ESCAPES:
                self._escape()
            kicks, walked = self.kicks, self.sweep()[2]
            rise = float(np.nan_to_num(self.rise[0], nan=-np.inf))
            acceptance, divergent = math.exp(min(rise, 0)), rise < -DIVERGENT
            self.step *= math.exp(rate * (acceptance - hmc.ACCEPTANCE))
            self.step = min(self.step, hmc.QUARTER_TURN)
        self.walk *= math.exp(rate * (walked - hmc.WALK_ACCEPTANCE))
        return acceptance, divergent, kicks
