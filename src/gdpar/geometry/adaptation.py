"""Warm-up: the step size by dual averaging, and the mass and trajectory length in windows."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from gdpar._util.arrays import Array
from gdpar.geometry.metric import Euclidean, Metric
from gdpar.geometry.target import Point, Target
from gdpar.geometry.transition import Report, Tuning, propose

MAX_POINTS = 1000
ADAPT_DELTA = 0.85
FIRST_WINDOW = 8
EARLY_STEPS = 8  # the cap on a trajectory in the first window; it doubles with each window
MAX_RESCALING = 1e4  # in one window
Mass = Literal["diagonal", "dense"] | None


@dataclass
class DualAverage:
    """Hoffman and Gelman's (2014) search for the log step; arrays run several searches."""

    centre: float | Array
    count: int = 0
    gap: float | Array = 0.0
    mean: float | Array = 0.0

    def update(self, shortfall: float | Array, longest: float) -> Array:
        """The next step, given how far the acceptance fell short of its target."""
        self.count += 1
        self.gap = self.gap + (shortfall - self.gap) / (self.count + 10)
        log_step = np.clip(self.centre - 10 * self.count**0.5 * self.gap, -200, math.log(longest))
        self.mean = self.mean + (log_step - self.mean) * self.count**-0.75
        return np.exp(log_step)


@dataclass
class Adaptation:
    """The state of a warm-up of ``length`` transitions. Call `update` after each of them.

    ``mass`` says what to learn of a Euclidean metric, and a ``delta`` of None keeps the step.
    The last ``settle`` transitions tune only the step. Chains pool what they learn.
    """

    length: int
    mass: Mass = "diagonal"
    delta: float | None = ADAPT_DELTA
    max_steps: int = 1024
    settle: int = 50
    window: int = FIRST_WINDOW
    done: int = 0
    average: DualAverage | None = None
    thetas: list[Array] = field(default_factory=list)
    grads: list[Array] = field(default_factory=list)

    def start(
        self, target: Target, point: Point, tuning: Tuning, generator: np.random.Generator
    ) -> Tuning:
        """The tuning for the next transition, at the start of the warm-up or of a window."""
        if not self.length:
            return tuning
        if self.delta is not None:
            tuning = replace(tuning, step=first_step(target, point, tuning, generator))
            self.average = DualAverage(math.log(tuning.step))
        # Until the scales are roughly known, long trajectories would only cost time.
        early = EARLY_STEPS * self.window // FIRST_WINDOW if self._room() else self.max_steps
        return replace(tuning, max_steps=min(early, self.max_steps))

    def update(
        self,
        target: Target,
        point: Point,
        report: Report,
        tuning: Tuning,
        generator: np.random.Generator,
    ) -> Tuning:
        """The tuning for the next transition; after the last one, the tuning to keep."""
        learning = self._room() > 0
        self.done += 1
        if self.delta is not None and self.average is not None:
            step = self.average.update(self.delta - report.accept_stat.mean(), tuning.duration / 2)
            last = self.done == self.length
            tuning = replace(tuning, step=float(np.exp(self.average.mean) if last else step))
        if not learning:
            return tuning
        self.thetas.append(point.theta)
        self.grads.append(point.grad)
        # A remainder too short for the next window joins this one.
        if self._room() and (len(self.thetas) < self.window or self._room() < self.window):
            return tuning
        thetas, grads = np.array(self.thetas), np.array(self.grads)
        self.thetas, self.grads, self.window = [], [], 2 * self.window
        metric = tuning.metric
        if self.mass and isinstance(metric, Euclidean):
            metric = learn_mass(metric, thetas, grads, self.mass == "dense")
        tuning = replace(tuning, metric=metric, duration=learn_duration(metric, thetas))
        return self.start(target, point, tuning, generator)

    def _room(self) -> int:
        """Transitions left in which to learn the mass and the length."""
        return max(0, self.length - min(self.settle, math.ceil(self.length / 3)) - self.done)


def first_step(
    target: Target, point: Point, tuning: Tuning, generator: np.random.Generator
) -> float:
    """The step, within a factor of 2, at which the worst chain accepts one step half the time."""
    metric = tuning.metric
    p = metric.momentum(point.theta, generator)

    def is_short(step: float) -> bool:
        return propose(target, metric, point, p, step, 1)[2].max() < math.log(2)

    step = min(float(tuning.step), tuning.duration / 2)
    if isinstance(metric, Euclidean):  # so that the first try does not throw a chain far out
        step = min(step, float(1 + np.abs(metric.pullback(point.grad)).max()) ** -0.5)
    while step < tuning.duration / 4 and is_short(2 * step):
        step *= 2
    for _ in range(100):
        if is_short(step):
            break
        step /= 2
    return step


def learn_mass(metric: Euclidean, thetas: Array, grads: Array, dense: bool) -> Euclidean:
    """The metric in which positions and gradients, (draws, chains, dim), spread alike.

    It minimises the Fisher divergence from a standard normal. For a normal target it is the exact
    covariance after any dim + 1 points, whether or not the chains have converged.
    """
    moves = int((thetas[1:] != thetas[:-1]).any(axis=2).sum())
    if moves < 3:
        return metric
    x = metric.whiten(thetas - thetas.mean(axis=0)).reshape(-1, metric.dim)
    g = metric.pullback(grads - grads.mean(axis=0)).reshape(-1, metric.dim)
    with np.errstate(all="ignore"):
        scale = (np.vecdot(x.T, x.T) / np.vecdot(g.T, g.T)) ** 0.25
    # A constant gradient says only that the scale is longer than the way travelled.
    scale = np.where(np.isinf(scale), np.maximum(x.std(axis=0), 1), scale)
    scale = np.clip(np.where(scale > 0, scale, 1), 1 / MAX_RESCALING, MAX_RESCALING)
    metric = Euclidean(metric.root * scale)
    if not dense or moves < 2 * metric.dim + 4:
        return metric
    with np.errstate(all="ignore"):
        spread, force = (x / scale).T @ (x / scale), (g * scale).T @ (g * scale)
        size = np.trace(spread) + np.trace(force)
    if not 0 < size < np.inf:
        return metric
    ridge = 1e-10 * np.eye(metric.dim)
    half = matrix_power(spread / size + ridge, 0.5)
    covariance = half @ matrix_power(half @ (force / size + ridge) @ half, -0.5) @ half
    return Euclidean(metric.matrix_root @ matrix_power(covariance, 0.5))


def matrix_power(matrix: Array, power: float) -> Array:
    """Of a symmetric matrix that is positive definite but for rounding."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 1e-16 * values[-1]) ** power @ vectors.T


def learn_duration(metric: Metric, thetas: Array) -> float:
    """Half a period of the widest direction. Uniform times up to it move furthest for the cost."""
    shift = (thetas - thetas.mean(axis=0)).reshape(-1, metric.dim)
    if isinstance(metric, Euclidean):
        z = metric.whiten(shift)
        # Noise alone stretches the leading direction of a sample by this factor.
        width = np.linalg.norm(z, 2) / (len(z) ** 0.5 + metric.dim**0.5)
    else:
        typical = np.median(thetas.reshape(-1, metric.dim), axis=0)
        z = shift @ metric.chol_mass(typical)
        width = 1.5 * np.median(np.abs(z), axis=0).max()
    return math.pi * max(1.0, float(width))


def thinned(draws: Array) -> Array:
    """About `MAX_POINTS` of the draws (chains, draws, dim), evenly spaced."""
    return draws[:, :: max(1, draws.shape[0] * draws.shape[1] // MAX_POINTS)]


def covariance_root(target: Target, draws: Array, root: Array) -> Array:
    """``root``, improved by ``draws``."""
    points = thinned(draws).swapaxes(0, 1)
    return learn_mass(Euclidean(root), points, target.grad_log_prob(points), True).matrix_root
