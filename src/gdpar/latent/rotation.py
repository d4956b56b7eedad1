"""Hamiltonian Monte Carlo in which the standard normal part of a density is an exact rotation.

Leapfrog steps must shrink as the dimension grows, even for a standard normal. These steps need
only follow what is left of the density, so a good transport of thousands of nodes takes a few.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gdpar.arrays import Array
from gdpar.backends.base import Engine, build
from gdpar.codegen.program import write_program
from gdpar.inference.posterior import Posterior
from gdpar.inference.settings import Run, Settings
from gdpar.progress import progress

QUARTER_TURN = math.pi / 2  # takes a standard normal to an independent draw
ACCEPTANCE, MOST_STEPS = 0.8, 64
STRIDES = (1, 3)  # transitions per kept draw, for each attempt in turn
TUNING, BURN_IN = 100, 20  # transitions that tune the step, and that start each chain
WORTHWHILE_STEPS, WORST_CORRELATION = 8, 0.5  # past either, NUTS does as well
DIVERGENCE = 1000.0  # the error in the energy at which Stan reports one


def rotate(
    u: Array,
    momentum: Array,
    pull: Array,
    force: Callable[[Array], Array],
    angle: float,
    steps: int,
) -> tuple[Array, float]:
    """The end of a path, and the rise in the normal part of its energy.

    ``force`` is the gradient of the log density plus u²/2, and ``pull`` its value at the start.
    """
    before, cos, sin = u @ u + momentum @ momentum, math.cos(angle), math.sin(angle)
    for _ in range(steps):
        momentum = momentum + angle / 2 * pull
        u, momentum = cos * u + sin * momentum, cos * momentum - sin * u
        pull = force(u)
        momentum += angle / 2 * pull
        if not np.isfinite(momentum).all():
            return u, math.inf
    return u, (u @ u + momentum @ momentum - before) / 2


def quarter_turn(step: float, generator: np.random.Generator) -> tuple[float, int]:
    """The angle and number of steps of a path; the jitter keeps it from resonating."""
    steps = math.ceil(QUARTER_TURN / step)
    return generator.uniform(0.9, 1.3) * QUARTER_TURN / steps, min(steps, MOST_STEPS)


def tuned(step: float, chance: float, done: int) -> float:
    """The step after tuning transition ``done``, which was accepted with ``chance``."""
    return min(step * math.exp((chance - ACCEPTANCE) / math.sqrt(done + 5)), QUARTER_TURN)


class Point(NamedTuple):
    z: Array
    log_density: float
    gradient: Array


def _transition(
    engine: Engine, start: Point, step: float, generator: np.random.Generator
) -> tuple[Point, float, bool]:
    """The next point, the chance that the move had, and whether it diverged."""
    end = start

    def force(z: Array) -> Array:
        nonlocal end
        end = Point(z, *engine.log_density(z))
        return end.gradient + z

    z, momentum = start.z, generator.standard_normal(len(start.z))
    _, rise = rotate(z, momentum, start.gradient + z, force, *quarter_turn(step, generator))
    error = rise + start.log_density - end.log_density + (z @ z - end.z @ end.z) / 2
    if not error < DIVERGENCE:
        return start, 0.0, True
    chance = math.exp(min(-error, 0.0))
    return end if generator.random() < chance else start, chance, False


def _start(engine: Engine, posterior: Posterior, generator: np.random.Generator) -> Point:
    z = generator.standard_normal(posterior.model.dim)
    return Point(z, *engine.log_density(z))


def _pilot(engine: Engine, posterior: Posterior, generator: np.random.Generator) -> float | None:
    """The tuned step, or None if the transport is too rough for this sampler."""
    point, step, path = _start(engine, posterior, generator), QUARTER_TURN / 4, []
    for done in range(TUNING):
        point, chance, _ = _transition(engine, point, step, generator)
        if (step := tuned(step, chance, done)) < QUARTER_TURN / WORTHWHILE_STEPS:
            return None
        path.append(point.z[: posterior.model.n_outer])
    scales = np.array(path[BURN_IN:])
    jumps = np.square(np.diff(scales, axis=0)).mean(axis=0)
    return step if (jumps > 2 * (1 - WORST_CORRELATION) * scales.var(axis=0)).all() else None


def rotation_runs(
    posterior: Posterior, settings: Settings, generator: np.random.Generator, attempts: list[str]
) -> Iterator[Run]:
    """Ever longer runs on the Stan program; or none, with the reason added to ``attempts``."""
    engine = build(settings.backend, write_program(posterior.likelihood, posterior.transport))
    with np.errstate(all="ignore"):
        step = _pilot(engine, posterior, generator)
    if step is None:
        attempts.append("rotation: the pilot finds the posterior too far from normal.")
        return
    shape = (settings.chains, settings.draws)
    for stride in [settings.thin] if settings.thin else STRIDES:
        z, stats = np.empty((posterior.model.dim, *shape)), np.empty((3, *shape))
        work = settings.chains * (BURN_IN + settings.draws) * stride
        with np.errstate(all="ignore"), progress(work, "Sampling", settings.show_progress) as bar:
            for chain, stream in enumerate(generator.spawn(settings.chains)):
                point = _start(engine, posterior, stream)
                for draw in range(-BURN_IN, settings.draws):
                    for _ in range(stride):
                        point, *outcome = _transition(engine, point, step, stream)
                    z[:, chain, max(draw, 0)] = point.z
                    stats[:, chain, max(draw, 0)] = point.log_density, *outcome
                    bar.update(stride)
            values, _ = posterior.transport(z.reshape(len(z), -1))
        named = {"lp": stats[0], "accept_stat": stats[1], "divergent": stats[2] > 0}
        details = {"steps_per_draw": stride, "gradients_per_step": math.ceil(QUARTER_TURN / step)}
        yield Run("rotation", values.reshape(z.shape), named, details)
