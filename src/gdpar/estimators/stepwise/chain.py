"""One Markov chain whose target may be changed between its sweeps."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparDiagnosticWarning, warn
from gdpar.estimators.stepwise.conditional import Conditional, centre_of, with_sigma
from gdpar.estimators.stepwise.inputs import Inputs
from gdpar.geometry.adaptation import Adaptation, Mass
from gdpar.geometry.metric import Euclidean
from gdpar.geometry.target import Point
from gdpar.geometry.transition import Tuning, transition
from gdpar.inference.centre import Centre

MOST_DENSE = 100  # coordinates for which a dense metric is learned
ACCEPTANCE = 0.9  # high, since the step must still serve after the target has changed
SHORTEST_LEG = 10
STUCK = 20  # divergent sweeps in a row


@dataclass(eq=False)
class SamplerState:
    """All that decides the next sweeps. ``legs`` are the lengths of warm-ups yet to begin."""

    inputs: Inputs
    centre: Centre
    values: Array
    tuning: Tuning
    generator: np.random.Generator
    adaptation: Adaptation | None = None
    legs: tuple[int, ...] = ()

    def copy(self) -> "SamplerState":
        return replace(
            self, generator=deepcopy(self.generator), adaptation=deepcopy(self.adaptation)
        )


def _untuned(dim: int) -> Tuning:
    """Suits a standard normal, which the coordinates nearly are."""
    return Tuning(Euclidean(np.ones(dim)), 0.7 * dim**-0.25)


class Chain:
    """A write takes effect at the next sweep, so that several cost no more than one."""

    def __init__(self, inputs: Inputs, generator: np.random.Generator) -> None:
        centre = centre_of(inputs)
        self._conditional = Conditional(inputs, centre)
        self._loaded, self._promote = (inputs, centre), True
        self._point: Point | None = None
        self._diverged = 0
        tuning = _untuned(self._conditional.target.dim)
        self.state = SamplerState(inputs, centre, centre.point, tuning, generator)
        self.move(centre.point)

    def write(self, inputs: Inputs, live: bool = True) -> None:
        """Unless ``live``, what has changed stays data, and the Stan model is built again."""
        self.state.inputs, self._promote = inputs, self._promote and live
        self.move(self.state.values)

    def move(self, values: Array) -> None:
        self.state.values, self._point = with_sigma(self.state.inputs, values), None

    def restore(self, state: SamplerState) -> None:
        self.state, self._promote, self._point = state.copy(), False, None

    def adapt(self, sweeps: int) -> None:
        """Each leg finds the centre anew; by the second, the outer blocks have left their start."""
        first = sweeps // 4
        self.state.legs = (first, sweeps - first) if first >= SHORTEST_LEG else (sweeps,)
        self.state.adaptation = None

    @property
    def adapting(self) -> bool:
        return bool(self.state.legs or self.state.adaptation)

    def _current(self) -> Point:
        state, (inputs, centre) = self.state, self._loaded
        same = state.inputs.rows is inputs.rows and state.inputs.weights is inputs.weights
        if not (same and state.inputs.offsets is inputs.offsets and state.centre is centre):
            self._conditional.load(state.inputs, state.centre, self._promote)
            self._loaded, self._point = (state.inputs, state.centre), None
        if self._point is None:
            self._point, self._promote = self._conditional.enter(state.values), True
        return self._point

    def log_density(self) -> float:
        return self._conditional.leave(self._current())[1]

    def _begin_leg(self) -> None:
        state, target = self.state, self._conditional.target
        state.centre = centre_of(state.inputs)
        mass: Mass = "dense" if target.dim <= MOST_DENSE else "diagonal"
        adaptation = Adaptation(state.legs[0], mass, ACCEPTANCE)
        point = self._current()
        state.tuning = adaptation.start(target, point, _untuned(target.dim), state.generator)
        state.adaptation, state.legs = adaptation, state.legs[1:]

    def sweep(self) -> tuple[float, ...]:
        """Advance once. Returns the values of `STATS`."""
        state, target, adapting = self.state, self._conditional.target, self.adapting
        if state.legs and state.adaptation is None:
            self._begin_leg()
        point, report = transition(target, self._current(), state.tuning, state.generator)
        stats = (report.accept_stat[0], report.divergent[0], report.n_leapfrog, state.tuning.step)
        if report.accepted[0]:
            state.values, self._point = self._conditional.leave(point)[0], point
        if warm_up := state.adaptation:
            state.tuning = warm_up.update(target, point, report, state.tuning, state.generator)
            if warm_up.done == warm_up.length:
                state.adaptation = None
        self._diverged = self._diverged + 1 if report.divergent[0] and not adapting else 0
        if self._diverged == STUCK:
            warn(
                GdparDiagnosticWarning(
                    f"The last {STUCK} sweeps diverged, so the chain is stuck: its tuning does not "
                    "suit the present inputs. Call start_adaptation(), or build a new sampler if "
                    "the outcome's scale has changed."
                )
            )
        return (*map(float, stats), adapting)


STATS = {
    "accept_stat": float,
    "divergent": bool,
    "n_leapfrog": int,
    "step_size": float,
    "adapting": bool,
}
