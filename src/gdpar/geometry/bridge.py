"""From a gdpar model to the geometry engine, and from its draws back to an ordinary fit."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar._util.threads import single_blas_thread
from gdpar.codegen.program import standalone_program
from gdpar.data.rows import Rows
from gdpar.errors import GdparInputError
from gdpar.estimators.bayes import judged_fit
from gdpar.geometry.coordinates import Whitened
from gdpar.geometry.information import ModelFisher
from gdpar.geometry.orchestrate import Orchestration, gdpar_geom_orchestrate
from gdpar.geometry.pilot import Controls
from gdpar.geometry.sources import Bounds, Source
from gdpar.geometry.target import MAX_DIM, Target, position, stan_target
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.kernel import Run
from gdpar.mcmc.outcomes import Part
from gdpar.mcmc.posterior import Posterior
from gdpar.model.labels import by_label, parameters
from gdpar.model.likelihood import Likelihood
from gdpar.problem import Problem, prepare
from gdpar.results.fit import Fit
from gdpar.spec.options import FORM_ARGUMENTS, MODEL_ARGUMENTS, Options

_ARGUMENTS = ("formula", *MODEL_ARGUMENTS, *FORM_ARGUMENTS)
SMALLEST_PILOT = 30


@dataclass(frozen=True, eq=False)
class Bridge(Displayed):
    """A model in coordinates z, in which its posterior is near a standard normal.

    ``geom_target`` is its density in ``dim`` coordinates, ``fisher`` its Fisher information and
    ``reference`` the starting point. ``stan_data`` goes with `model`, and ``options`` are the
    model's arguments.
    """

    options: Options
    problem: Problem
    _space: Whitened
    target: Source
    fisher: Callable[[Array], Any]
    reference: Array

    @property
    def call(self) -> dict[str, Any]:
        """The ``options`` as a dict."""
        return self.options.as_dict()

    @property
    def geom_target(self) -> Target:
        return self.target.at(self.target.default_n)

    @property
    def dim(self) -> int:
        return self._space.dim

    @property
    def model(self) -> str | None:
        """The Stan program."""
        return self.geom_target.stan_code

    @property
    def stan_data(self) -> Mapping[str, Any] | None:
        return self.geom_target.stan_data

    def to_fit(self, orchestration: Orchestration) -> Fit:
        """The ordinary fit that a resolved ``orchestration`` of this bridge's target gives."""
        sample = orchestration.fit if isinstance(orchestration, Orchestration) else None
        if sample is None or sample.target is not self.geom_target:
            checks.reject("orchestration", orchestration, "a resolved run of this bridge's target")
        chains, length, _ = sample.draws.shape
        values = self._space.values(sample.draws.reshape(-1, self.dim))[0]
        stats = {name: column for name, column in sample.stats.items() if name != "accepted"}
        stats["step_size"] = np.full((chains, length), sample.epsilon)
        run = Run(
            "geometry", values.reshape(-1, chains, length), stats, {"level": orchestration.level}
        )
        failed = orchestration.ledger.iloc[:-1].fillna({"reason": ""}).itertuples()
        attempts = tuple(f"{row.level}: {row.reason or ', '.join(row.reasons)}." for row in failed)
        draws = Draws(self.problem.model, run, attempts)
        kept = {name: getattr(self.options, name) for name in (*_ARGUMENTS, "verbose")}
        seed = orchestration.reproducibility["seed"]
        options = Options(**kept, chains=chains, iter_sampling=length, seed=seed)
        return judged_fit(options, self.problem, [Part(self._space.posterior, draws)], draws)

    def _view(self) -> View:
        return View("Geometry bridge", {"dim": self.dim, "n_grid": self.target.n_grid})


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


def _bridge(options: Options, problem: Problem, seed: int, hessian: bool = False) -> Bridge:
    limits.check_limit(problem.model.dim, MAX_DIM, "The model", "parameters", "Use gdpar().")
    rows, forms, total = problem.rows, options.forms, len(problem.rows)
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
    source = Source(at, "gdpar", grid, total, True, _bounds(problem), fisher=fisher)
    return Bridge(options, problem, space, source, fisher, np.zeros(space.dim))


def model_source(record: Mapping[str, Any]) -> Source:
    given = checks.known_keys("target", record, ("type", "data", *_ARGUMENTS))
    if "formula" not in given or "data" not in given:
        raise GdparInputError('A target of type "gdpar" needs `formula` and `data`.')
    model = {name: value for name, value in given.items() if name in _ARGUMENTS}
    options = Options(**{"skip_id_check": True} | model)
    return _bridge(options, prepare(options, given["data"]), 1).target


def gdpar_geom_bridge(
    object: Fit,
    fisher: Callable[[Array], Any] | None = None,
    reference: Any = None,
    hessian: bool = True,
    methods_seed: Seed = 1,
) -> Bridge:
    """The posterior of a fit as the inputs of `gdpar_geom_orchestrate`.

    Parameters
    ----------
    object
        A fit from `gdpar`, of any shape.
    fisher
        z → the Fisher information; by default it is derived from the family.
    reference
        Where chains start; by default the origin, which is the posterior's centre.
    hessian
        Give the target a ``hessian``, from differences of Stan's gradient.
    methods_seed
        Seeds the subsets of rows for pilots, and the derived Fisher information.
    """
    if type(object) is not Fit or object.path != "bayes":
        checks.reject("object", object, 'a fit from gdpar() with path="bayes"')
    fisher = checks.optional(checks.function, "fisher", fisher)
    seed, hessian = checks.whole_seed(methods_seed), checks.flag("hessian", hessian)
    with single_blas_thread():
        bridge = _bridge(object.options, object.problem, seed, hessian)
    centre = position("reference", reference, bridge.dim)
    source = replace(bridge.target, fisher=fisher or bridge.fisher)
    return replace(bridge, target=source, fisher=fisher or bridge.fisher, reference=centre)


def _forwarded(path: str) -> Any:
    return property(attrgetter(path))


@dataclass(frozen=True, eq=False)
class GeometryFit(Displayed):
    """``fit`` is an ordinary `Fit`, or None unless the status is "resolved".

    ``status``, ``level``, ``metric``, ``draws``, ``certificate`` and ``laplace`` are those of the
    ``orchestration``, in the coordinates of the ``bridge``. ``stan_data`` and ``call`` are the
    bridge's, and ``family``, ``slot_names`` and ``K`` are as for a `Fit`.
    """

    fit: Fit | None
    orchestration: Orchestration
    bridge: Bridge

    status = _forwarded("orchestration.status")
    level = _forwarded("orchestration.level")
    metric = _forwarded("orchestration.metric")
    draws = _forwarded("orchestration.draws")
    certificate = _forwarded("orchestration.certificate")
    laplace = _forwarded("orchestration.laplace")
    stan_data = _forwarded("bridge.stan_data")
    call = _forwarded("bridge.call")
    slot_names = _forwarded("bridge.problem.design.spec.slot_names")
    K = _forwarded("bridge.problem.design.spec.K")

    @property
    def family(self) -> Any:
        families = self.bridge.problem.model.families
        return families if len(families) > 1 else families[0]

    def _view(self) -> View:
        return (self.fit or self.orchestration)._view()


def gdpar_geom_fit(
    formula: Any,
    data: Any,
    *,
    family: Any = "gaussian",
    amm: Any = None,
    W: Any = None,
    prior: Any = None,
    anchor: Any = "prior_mean",
    skip_id_check: bool = False,
    parametrization: str = "auto",
    parametrization_a: str | None = None,
    parametrization_W: str | None = None,
    id_check_rigor: str = "full",
    group: str | None = None,
    fisher: Callable[[Array], Any] | None = None,
    budget: Mapping[str, Any] | None = None,
    criteria: Mapping[str, float] | None = None,
    entry_level: str | None = None,
    level_map: Mapping[str, str] | None = None,
    reference: Any = None,
    speed: float = 10.0,
    rest_mass: float = 1.0,
    laplace_fallback: bool = False,
    laplace_draws: int = 0,
    n_grid: Any = None,
    seed: Seed = 20260603,
    verbose: bool = True,
    **more: Any,
) -> GeometryFit:
    """Build a model as `gdpar` does, and sample it with `gdpar_geom_orchestrate`.

    Parameters
    ----------
    formula
        As for `gdpar`.
    data
        As for `gdpar`.
    family
        As for `gdpar`.
    amm
        As for `gdpar`.
    W
        As for `gdpar`.
    prior
        As for `gdpar`.
    anchor
        As for `gdpar`.
    group
        As for `gdpar`.
    skip_id_check
        As for `gdpar`.
    id_check_rigor
        As for `gdpar`.
    parametrization
        As for `gdpar`.
    parametrization_a
        As for `gdpar`.
    parametrization_W
        As for `gdpar`.
    fisher
        z → the Fisher information; by default it is derived from the family.
    budget
        As for `gdpar_geom_orchestrate`.
    criteria
        As for `gdpar_geom_orchestrate`.
    entry_level
        As for `gdpar_geom_orchestrate`.
    level_map
        As for `gdpar_geom_orchestrate`.
    reference
        As for `gdpar_geom_orchestrate`.
    speed
        As for `gdpar_geom_orchestrate`.
    rest_mass
        As for `gdpar_geom_orchestrate`.
    n_grid
        As for `gdpar_geom_orchestrate`.
    seed
        As for `gdpar_geom_orchestrate`.
    verbose
        As for `gdpar_geom_orchestrate`.
    laplace_fallback
        As for `gdpar_geom_orchestrate`.
    laplace_draws
        As for `gdpar_geom_orchestrate`.
    more
        Other model arguments of `gdpar`, such as ``weights`` and ``trials``; the orchestrator's
        ``checkpoint_dir`` and ``alpha``; and the settings of its pilots.
    """
    given = {name: value for name, value in locals().items() if name not in ("data", "more")}
    allowed = [*_ARGUMENTS, "checkpoint_dir", "alpha", *Controls.__annotations__]
    given |= checks.arguments("gdpar_geom_fit()", more, allowed)
    model = {name: given.pop(name) for name in _ARGUMENTS if name in given}
    options = Options(**model, verbose=verbose)
    with single_blas_thread():
        bridge = _bridge(options, prepare(options, data), 1)
        result = gdpar_geom_orchestrate(bridge.target, **given)
        return GeometryFit(bridge.to_fit(result) if result.fit else None, result, bridge)
