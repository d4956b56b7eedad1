"""A short run that measures a target, and leaves its chains and scales for the runs after it."""

from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.geometry.adaptation import Adaptation
from gdpar.geometry.classify import read_thresholds
from gdpar.geometry.hmc import Tick, check_size, disperse, run_chains
from gdpar.geometry.metric import Euclidean
from gdpar.geometry.modes import find_modes
from gdpar.geometry.signals import boundary_shares, sampler_signals, shape_signals
from gdpar.geometry.sources import Bounds
from gdpar.geometry.target import Point, Target
from gdpar.geometry.transition import Tuning
from gdpar.linalg.differences import slopes
from gdpar.mcmc.mixing import ess

Pilot = dict[str, Array]  # empty if the pilot failed


@dataclass(frozen=True)
class Controls:
    pilot_warmup: int
    pilot_sampling: int
    chains: int
    adapt_delta: float
    max_treedepth: int
    thresholds: dict[str, float]

    @classmethod
    def read(cls, given: dict[str, Any]) -> "Controls":
        return cls(
            checks.count("pilot_warmup", given["pilot_warmup"], low=10),
            checks.count("pilot_sampling", given["pilot_sampling"], low=10),
            checks.count("chains", given["chains"], high=1000),
            checks.number("adapt_delta", given["adapt_delta"], 0.5, 0.999),
            checks.count("max_treedepth", given["max_treedepth"], high=20),
            read_thresholds(given["thresholds"]),
        )


def check_gradient(target: Target, point: Point, generator: np.random.Generator) -> None:
    """Refuse a gradient that no difference of the density agrees with, at any of the points."""
    direction, steps = generator.standard_normal(point.theta.shape), np.logspace(-11, -2, 10)
    shifts = steps[:, None, None] * direction

    def along(distances: Array) -> Array:
        return target.log_prob(point.theta + distances[..., None, None] * shifts)

    with np.errstate(all="ignore"):
        slope, width = np.vecdot(point.grad, direction), 2 * steps[:, None]
        found = slopes(along, np.zeros(1), 1.0)[0] / steps[:, None]
        noise = (
            1e-13 * (np.abs(point.log_prob) + np.vecdot(abs(point.grad), abs(point.theta))) / width
        )
        telling = np.isfinite(found) & (noise < 1e-3 * np.maximum(np.abs(slope), np.abs(found)))
        agrees = np.abs(found - slope) < 0.02 * np.abs(slope)
    if telling.any(axis=0).all() and not (agrees & telling).any():
        raise GdparInputError(
            "`grad_log_prob` is not the gradient of `log_prob`: in a random direction it gives "
            f"{slope[0]:.4g}, and differences give {found[telling[:, 0], 0][0]:.4g}.",
            argument="grad_log_prob",
        )


def run_pilot(
    target: Target,
    bounds: Bounds,
    reference: Array,
    controls: Controls,
    generator: np.random.Generator,
    tick: Tick,
) -> Pilot:
    check_size(controls.chains, controls.pilot_sampling, target.dim)
    point, began = disperse(target, reference, controls.chains, generator), perf_counter()
    if target.backend == "closure":
        check_gradient(target, point, generator)
    cap, tuning = 2**controls.max_treedepth, Tuning(Euclidean(np.ones(target.dim)), 1.0)
    adaptation = Adaptation(controls.pilot_warmup, "dense", controls.adapt_delta, cap)
    trace, tuning = run_chains(
        target, point, tuning, adaptation, controls.pilot_sampling, generator, tick
    )
    seconds, draws = perf_counter() - began, trace["draws"]
    assert isinstance(tuning.metric, Euclidean)
    if trace["accepted"].sum() < 4 or not np.abs(draws).max() < 1e100:
        return {}
    with np.errstate(all="ignore"):
        found = shape_signals(target, draws, tuning.metric.root, generator) | sampler_signals(trace)
    modes, barrier, _ = find_modes(target, draws[:, -1], found["root"], generator, tick)
    shares = boundary_shares(target, draws, bounds, controls.thresholds["boundary_eps"])
    more = {
        "treedepth_sat_rate": max(0.0, 1 - cap / tuning.longest),
        "step_scale_ratio": tuning.step,
        "multimodality": barrier,
        "boundary_proximity": shares.max(initial=0),
        "by_boundary": shares,
        "by_separation": np.ptp(modes.centres, axis=0) / np.linalg.norm(modes.roots[0], axis=1),
        "seconds": seconds,
        "ess": np.fmin.reduce(ess(np.moveaxis(draws, 2, 0))),
        "draws": draws,
        **modes.to_arrays(),
    }
    return found | {name: np.asarray(value) for name, value in more.items()}
