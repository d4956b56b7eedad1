"""One transition of Hamiltonian Monte Carlo, for any number of chains and any metric.

All state is explicit. A caller that changes the density between transitions, as a Gibbs scheme
does, passes ``target.at(point.theta)`` as the next point.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.geometry.metric import Metric
from gdpar.geometry.target import Point, Target

DIVERGENCE = 1000.0  # a rise in energy; a fall is what a chain far from the bulk needs
MAX_STEPS = 1024
STEP_JITTER = 0.2


@dataclass(frozen=True, eq=False)
class Tuning:
    """How to move. ``step`` is a number, or a column with one for each chain.

    A trajectory has ``n_steps`` on average, or if that is None lasts a uniform time of up to
    ``duration``, in at most ``max_steps``. ``jitter`` randomises length and step, independently
    of the state, so that no trajectory resonates with the target.
    """

    metric: Metric
    step: float | Array
    duration: float = math.pi
    n_steps: int | None = None
    jitter: bool = True
    max_steps: int = MAX_STEPS

    @property
    def longest(self) -> float:
        """The steps that ``duration`` takes, before the cap."""
        return self.duration / (self.step if isinstance(self.step, float) else self.step.min())

    def draw_length(self, generator: np.random.Generator) -> int:
        if self.n_steps is not None:
            return int(generator.integers(1, 2 * self.n_steps)) if self.jitter else self.n_steps
        share = generator.random() if self.jitter else 0.5
        return max(1, math.ceil(share * min(self.longest, self.max_steps)))


class Report(NamedTuple):
    """What happened to each chain. ``energy`` is the Hamiltonian at the start."""

    accept_stat: Array
    accepted: Array
    divergent: Array
    energy: Array
    n_leapfrog: int


def propose(
    target: Target, metric: Metric, point: Point, p: Array, step: Array | float, n_steps: int
) -> tuple[Point, Array, Array]:
    """The proposal, the energy at the start, and its rise: +inf for a failed trajectory."""
    # Overflow is how a trajectory diverges. Exceptions are never caught.
    with np.errstate(all="ignore"):
        energy = metric.kinetic(point.theta, p) - point.log_prob
        end, p = metric.integrate(target, point, p, step, n_steps)
        rise = metric.kinetic(end.theta, p) - end.log_prob - energy
    return end, energy, np.where(np.isfinite(rise), rise, np.inf)


def transition(
    target: Target, point: Point, tuning: Tuning, generator: np.random.Generator
) -> tuple[Point, Report]:
    """Advance every chain of ``point`` once. The chains share the trajectory's length."""
    n_steps, step = tuning.draw_length(generator), tuning.step
    chance, shake = generator.random((2, len(point.theta)))
    if tuning.jitter:
        step = step * (1 - STEP_JITTER + 2 * STEP_JITTER * shake[:, None])
    p = tuning.metric.momentum(point.theta, generator)
    end, energy, rise = propose(target, tuning.metric, point, p, step, n_steps)
    probability = np.exp(-np.maximum(rise, 0))
    accepted = chance < probability
    column = accepted[:, None]
    point = Point(
        np.where(column, end.theta, point.theta),
        np.where(accepted, end.log_prob, point.log_prob),
        np.where(column, end.grad, point.grad),
    )
    return point, Report(probability, accepted, rise > DIVERGENCE, energy, n_steps)
