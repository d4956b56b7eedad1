"""The split-HMC kernel for one chain whose inputs change.

Its coordinates are a function of the current inputs and of what was last tuned, and never of the
chain's own state. So each sweep leaves the current posterior invariant.
"""

import math
from dataclasses import replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.estimators.stepwise.inputs import Inputs
from gdpar.laplace.centre import Centre, find_centre
from gdpar.laplace.marginal import Marginal
from gdpar.laplace.quadratic import Quadratic
from gdpar.linalg.differences import differences
from gdpar.mcmc.hmc import ACCEPTANCE, QUARTER_TURN, WALK_ACCEPTANCE, Ensemble, State, metropolis
from gdpar.mcmc.posterior import Posterior
from gdpar.mcmc.proposal import Proposal
from gdpar.model.likelihood import Likelihood

NEAR = 10.0  # squared standard deviations for each dimension, within which the tuned shapes serve
NEWTON_STEPS = 3
DIVERGENT = 1000.0  # error of the energy, as in Stan


class Walker(Ensemble):
    """Tuned to the ``inputs`` that it is built with. It `is_far` while those in force differ much."""

    def __init__(self, inputs: Inputs, generator: np.random.Generator) -> None:
        start = inputs.with_held(inputs.problem.model.start)
        super().__init__(Posterior.of(inputs.likelihood(), inputs.held, start), 1, generator)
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
            self.inputs, self.posterior, self.is_far = inputs, self.proposal.posterior, not near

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
        for _ in range(NEWTON_STEPS):
            local = marginal.expand(values, centre.sds)
            if local.decrement[0] < NEAR * (1e6 if marginal.is_quadratic else len(values)):
                break
            values = marginal.advance(local, centre.sds)[0]
        else:
            return None
        quadratic = Quadratic(marginal, local, centre.sds, centre.quadratic.curvature.plan)
        move = self._slope_of(quadratic) - self._slope
        if not move @ move <= NEAR * len(move):
            return None
        peak = tuned.peak._replace(x=tuned.peak.x + tuned.peak.root @ move)
        posterior = replace(tuned, centre=Centre(quadratic, peak, centre.sds), peaks=(peak,))
        return replace(self.tuned, posterior=posterior)

    def _afresh(self, inputs: Inputs, likelihood: Likelihood) -> Proposal:
        tuned = self.tuned.posterior
        marginal = tuned.marginal.on(likelihood)
        if tuned.follows:
            marginal = Marginal(likelihood, held=inputs.held, assembly=marginal.assembly)
        centre = find_centre(marginal, inputs.with_held(tuned.centre.point))
        return Proposal.plain(Posterior(centre, (centre.peak,)))

    def enter(self, values: Array) -> None:
        """Give the chain the coordinates of ``values`` (dim,)."""
        posterior, values, peak = self.posterior, values[:, None], self.posterior.peak
        self.root = self.proposal.mixture.roots[0]
        with np.errstate(all="ignore"):
            x = (posterior.marginal.outer.free(values) - peak.x[:, None]) / peak.sds[:, None]
            state = self._at(self.proposal.margins.inverse(x), np.zeros(values.shape))
            if not posterior.is_exact:
                # What the constraints remove is standard normal, whatever the values are.
                z = posterior.noise(self.generator, 1)
                z += posterior.whitened(state.given, values) - state.given.factor.project(z)
                log_weight = posterior.evaluate(state.given, z)[1]
                state = replace(state, z=np.nan_to_num(z), values=values, log_weight=log_weight)
        self.state = state

    def _escape(self) -> bool:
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
            self.state, moved = metropolis(self.state, proposed, odds, generator)
        return bool(moved[0])

    def advance(self, rate: float) -> tuple[float, bool, int]:
        """A sweep that tunes at this ``rate``: its acceptance, divergence and gradients."""
        if self.posterior.is_exact:
            _, jumped, walked = self.sweep()
            acceptance, divergent, kicks = jumped if self.proposal.size else 1.0, False, 0
        else:
            escaped, kicks, (_, jumped, walked) = self._escape(), self.kicks, self.sweep()
            rise = float(np.nan_to_num(self.rise[0], nan=-np.inf))
            acceptance, divergent = math.exp(min(rise, 0)), rise < -DIVERGENT and not escaped
            self.step = min(self.step * math.exp(rate * (acceptance - ACCEPTANCE)), QUARTER_TURN)
        self.walk *= math.exp(rate * (walked - WALK_ACCEPTANCE))
        return acceptance, divergent, kicks
