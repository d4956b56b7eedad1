"""Split HMC for a horseshoe, with a Gibbs step for its local scales.

Given those, the model is latent Gaussian like any other. Given the coefficients, each local scale
has a posterior of its own, which needs no pass over the rows.
"""

from dataclasses import replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.laplace.centre import find_centre
from gdpar.laplace.marginal import Conditional
from gdpar.mcmc.hmc import Ensemble, SplitHmc, State, autocorrelation_time
from gdpar.mcmc.posterior import Posterior
from gdpar.terms.blocks import positions
from gdpar.terms.horseshoe import Horseshoe, rescale_jointly

BURN_IN = (20, 20)  # sweeps, after each run of which the approximation moves to the chains
WATCHED = 30  # sweeps over which the mixing of the coefficients is judged


class LocalEnsemble(Ensemble):
    """Each chain has its own local scales, in ``point``."""

    def __init__(self, posterior: Posterior, width: int, generator: np.random.Generator) -> None:
        self.horseshoes = [own for own in posterior.model.precisions if isinstance(own, Horseshoe)]
        self.local, self.path = positions(own.local for own in self.horseshoes), list[Array]()
        centre, drawn = posterior.centre, posterior.centre.point[:, None].repeat(width, axis=1)
        for sweeps in (*BURN_IN, 0):
            centre = centre.factorised()
            self.point = centre.quadratic.point.repeat(width, axis=1)
            self.point[self.local] = drawn[self.local]
            super().__init__(Posterior(centre, (centre.peak,)), width, generator)
            if sweeps:
                super().tune(sweeps, False)
                drawn = self.values()
                centre = find_centre(centre.marginal, np.median(drawn, axis=1))

    def _given(self, x: Array) -> Conditional:
        return self.posterior.centre.quadratic.at(x, self.posterior.is_exact, self.point)

    def sweep(self) -> tuple[Array, float, float]:
        found, values = super().sweep(), self.values().copy()
        self.path = [*self.path[1 - WATCHED :], values[self.posterior.model.is_shared]]
        with np.errstate(all="ignore"):
            for horseshoe in self.horseshoes:
                horseshoe.update_local(values, self.generator)
            for overall in dict.fromkeys(own.hypers[0] for own in self.horseshoes):
                if overall in self.posterior.marginal.outer.owners:  # and so is not held
                    sharing = [own for own in self.horseshoes if own.hypers[0] is overall]
                    rescale_jointly(sharing, values, self.generator)
            self.point[self.local] = values[self.local]
            self.state = self._entered(values)
        return found

    def _entered(self, values: Array) -> State:
        """The state of the same ``values`` under the approximation for their new scales."""
        posterior = self.posterior
        x = posterior.peak.standardised(posterior.marginal.outer.free(values))
        state = self._at(self.proposal.margins.inverse(x), self.state.z)
        if posterior.is_exact:  # the values are drawn afresh
            return state
        z = state.z - state.given.factor.project(state.z) + posterior.whitened(state.given, values)
        values, log_weight = posterior.evaluate(state.given, z)
        return replace(state, z=z, values=values, log_weight=log_weight)

    def tune(self, sweeps: int, refit: bool = True) -> float:
        """The coefficients mix no faster than their local scales, even where z is drawn afresh."""
        time = super().tune(max(sweeps, WATCHED // 2), refit)
        return max(time, autocorrelation_time(np.array(self.path)))


class LocalGibbs(SplitHmc):
    name = "gibbs"
    ensemble_class = LocalEnsemble

    def refusal(self) -> str | None:
        if self.posterior.model.has_local_scales:
            return None
        return 'sampler="gibbs" is "hmc" with a step for a horseshoe, which this model lacks.'
