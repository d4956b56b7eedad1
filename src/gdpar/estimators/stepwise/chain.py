"""One Markov chain whose target may be changed between its sweeps."""

from copy import copy, deepcopy

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparDiagnosticWarning, GdparNumericalError, warn
from gdpar.estimators.stepwise.inputs import Inputs
from gdpar.estimators.stepwise.walker import Walker
from gdpar.laplace.resolution import PilotFit

LEGS, SHORTEST_LEG = 4, 10  # of an adaptation; each begins with an approximation for its inputs
STUCK = 20  # divergent sweeps in a row
PLACEHOLDER, CONFLICT = 3.0, 10.0  # of `Inputs.mismatch`: to learn the priors again, and to warn
STATS = {
    "accept_stat": float,
    "divergent": bool,
    "n_leapfrog": int,
    "step_size": float,
    "adapting": bool,
}


class SamplerState:
    """All that decides the next sweeps. A write takes effect at the next of them.

    Until the first valid sweep, and whenever it adapts, a model whose defaults do not suit the
    inputs is learned again, unless it is ``pinned``.
    """

    def __init__(self, inputs: Inputs, generator: np.random.Generator) -> None:
        self.inputs, self.generator, self.walker = inputs, generator, Walker(inputs, generator)
        self.move(self.walker.posterior.centre.point)
        self.pinned = self._has_begun = self._has_warned = False
        self._adapted = self._adaptation = self._diverged = 0

    def copy(self) -> "SamplerState":
        other = copy(self)
        other.walker = copy(self.walker)
        other.generator = other.walker.generator = deepcopy(self.generator)
        return other

    def write(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.move(self.values)

    def move(self, values: Array) -> None:
        self.values, self._has_entered = self.inputs.with_held(values), False

    def adapt(self, sweeps: int) -> None:
        self._adapted, self._adaptation = 0, sweeps

    @property
    def adapting(self) -> bool:
        return self._adapted < self._adaptation

    def _retune(self) -> None:
        inputs, old = self.inputs, self.walker
        if inputs is old.tuned_inputs:
            return
        model = inputs.problem.model
        if not self.pinned and (
            inputs.mismatch() > PLACEHOLDER or PilotFit(model, inputs.installed()).finer_sizes()
        ):
            inputs = inputs.relearned()
        elif not self.adapting:
            return
        self.walker = Walker(inputs, self.generator)
        is_same = inputs is self.inputs
        if is_same and self.walker.proposal.size == old.proposal.size:
            self.walker.step, self.walker.walk = old.step, old.walk
        self.inputs = inputs
        self.move(self.values if is_same else self.walker.posterior.centre.point)

    def _enter(self) -> None:
        self.walker.load(self.inputs)
        self.walker.enter(self.values)
        self._has_entered = True
        is_unchecked = self.walker.is_far and not (self.adapting or self.pinned or self._has_warned)
        if is_unchecked and self.inputs.mismatch() > CONFLICT:
            self._has_warned = True
            warn(
                GdparDiagnosticWarning(
                    "The response, less its offset, is now on another scale than the one that set "
                    "the default priors, and a running chain cannot change its priors. Call "
                    "start_adaptation() to learn them again, or write your own, with "
                    "gdpar_prior(autoscale=False)."
                )
            )

    def sweep(self) -> tuple[float, ...]:
        """Advance once. Returns the values of `STATS`."""
        adapting, leg = self.adapting, max(-(-self._adaptation // LEGS), SHORTEST_LEG)
        if self._adapted % leg == 0 if adapting else not self._has_begun:
            self._retune()
        if not self._has_entered:
            self._enter()
        walker, step = self.walker, self.walker.step
        stats = walker.advance(adapting * (self._adapted + 4) ** -0.6)
        if not np.isfinite(walker.state.log_weight).all():
            raise GdparNumericalError(
                "The density is not finite at the current parameters, so the chain cannot move. "
                "Look for an extreme response, offset, weight or predictor."
            )
        self.values, self._has_begun = walker.state.values[:, 0], True
        self._adapted += adapting
        self._diverged = self._diverged + 1 if stats[1] and not adapting else 0
        if self._diverged == STUCK:
            warn(
                GdparDiagnosticWarning(
                    f"The last {STUCK} sweeps diverged, so the chain is stuck. Call "
                    "start_adaptation() to shorten its steps."
                )
            )
        return (*stats, step, adapting)
