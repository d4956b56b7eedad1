"""A gdpar model as a source of targets."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar.codegen.program import standalone_program
from gdpar.data.rows import Rows
from gdpar.errors import GdparInputError
from gdpar.geometry.coordinates import Whitened
from gdpar.geometry.information import ModelFisher
from gdpar.geometry.sources import Bounds, Targets
from gdpar.geometry.target import MAX_DIM, Target, stan_target
from gdpar.mcmc.posterior import Posterior
from gdpar.model.labels import by_label, parameters
from gdpar.model.likelihood import Likelihood
from gdpar.problem import Problem, prepare
from gdpar.spec.options import FORM_ARGUMENTS, MODEL_ARGUMENTS, Options

ARGUMENTS = ("formula", *MODEL_ARGUMENTS, *FORM_ARGUMENTS)
SMALLEST_PILOT = 30


def _model_target(space: Whitened, rows: Rows, forms: Mapping[str, str], hessian: bool) -> Target:
    stan, model = stan_target(space.program.code, space.program.data), space.posterior.model
    program = standalone_program(space.posterior.centre, rows, forms)

    def both(z: Array) -> tuple[Array, Array]:
        if np.shape(z)[-1:] != (space.dim,):
            checks.reject("theta", z, f"a vector of {space.dim} numbers")
        with np.errstate(all="ignore"):
            _, density, gradient = stan.at(space.free(np.asarray(z, dtype=float)))
            return density, gradient @ space.root

    def constrain(z: Array) -> pd.DataFrame:
        return pd.DataFrame(by_label(parameters(model, space.values(z)[0])))

    target = Target(
        lambda z: both(z)[0],
        lambda z: both(z)[1],
        space.dim,
        space.names,
        backend="model",
        both=both,
        constrain=constrain,
        stan_code=program.code,
        stan_data=program.data,
    )
    if not hessian:
        return target
    return replace(target, hessian=lambda z: -target.curvature(np.asarray(z, dtype=float)))


def _bounds(problem: Problem) -> Bounds:
    """The constants, such as a Tweedie power, whose link has two ends."""
    constants = [slot for slot in problem.model.slots if not slot.spec.modelled]
    ends = {slot.prefix[:-1]: slot.family.links[slot.position].bounds for slot in constants}
    return {label: pair for label, pair in ends.items() if np.isfinite(pair).all()}


def problem_source(
    problem: Problem, forms: Mapping[str, str], seed: int, hessian: bool = False
) -> tuple[Targets, Whitened]:
    """The model on subsets of its rows, and the coordinates of the whole."""
    limits.check_limit(problem.model.dim, MAX_DIM, "The model", "parameters", "Use gdpar().")
    rows, total = problem.rows, len(problem.rows)
    space = Whitened(Posterior.of(Likelihood(problem.model, rows)), forms)
    order = np.random.default_rng(seed).permutation(total)

    @cache
    def at(n: int) -> Target:
        if checks.count("n_grid", n, high=total) == total:
            return _model_target(space, rows, forms, hessian)
        own = rows.take(np.sort(order[:n]))
        pilot = Whitened(Posterior.of(Likelihood(problem.model, own)), forms)
        return _model_target(pilot, own, forms, hessian)

    smallest = min(total, max(SMALLEST_PILOT, math.ceil(total / 4)))
    grid = tuple(sorted({round(n) for n in np.geomspace(smallest, total, 3)}))
    fisher = ModelFisher(space, seed)
    return Targets(at, "gdpar", grid, total, True, _bounds(problem), fisher=fisher), space


def model_source(record: Mapping[str, Any]) -> Targets:
    given = checks.known_keys("target", record, ("type", "data", *ARGUMENTS))
    if "formula" not in given or "data" not in given:
        raise GdparInputError('A target of type "gdpar" needs `formula` and `data`.')
    model: dict[str, Any] = {"skip_id_check": True}
    options = Options(**model | {name: given[name] for name in given.keys() & ARGUMENTS})
    return problem_source(prepare(options, given["data"]), options.forms, 1)[0]
