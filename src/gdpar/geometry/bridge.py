"""From a gdpar model to the geometry engine, and from its draws back to an ordinary fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar._util.progress import Shown
from gdpar._util.threads import single_blas_thread
from gdpar.estimators.bayes import judged_fit
from gdpar.geometry.coordinates import Whitened
from gdpar.geometry.models import ARGUMENTS, problem_source
from gdpar.geometry.orchestrate import Orchestration, gdpar_geom_orchestrate
from gdpar.geometry.pilot import Controls
from gdpar.geometry.sources import Targets
from gdpar.geometry.target import Target, position
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.kernel import Run
from gdpar.mcmc.outcomes import Part
from gdpar.problem import Problem, prepare
from gdpar.results.fit import Fit
from gdpar.spec.options import Options


@dataclass(frozen=True, eq=False)
class Bridge(Shown, Displayed):
    """A model in coordinates z, in which its posterior is near a standard normal.

    ``geom_target`` is its density in ``dim`` coordinates, ``fisher`` its Fisher information and
    ``reference`` the starting point. ``stan_data`` goes with `model`, and ``options`` are the
    model's arguments.
    """

    options: Options
    problem: Problem
    _space: Whitened
    target: Targets
    fisher: Callable[[Array], Any]
    reference: Array

    @property
    def call(self) -> dict[str, Any]:
        """The model's arguments, as for a `Fit`."""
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
        kept = {name: getattr(self.options, name) for name in (*ARGUMENTS, "verbose")}
        seed = orchestration.reproducibility["seed"]
        options = Options(**kept, chains=chains, iter_sampling=length, seed=seed)
        return judged_fit(options, self.problem, [Part(self._space.posterior, draws)], draws)

    def _view(self) -> View:
        return View("Geometry bridge", {"dim": self.dim, "n_grid": self.target.n_grid})


def _bridge(options: Options, problem: Problem, seed: int, hessian: bool = False) -> Bridge:
    source, space = problem_source(problem, options.forms, seed, hessian)
    assert source.fisher is not None
    return Bridge(options, problem, space, source, source.fisher, np.zeros(space.dim))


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
    allowed = [*ARGUMENTS, "checkpoint_dir", "alpha", *Controls.__annotations__]
    given |= checks.arguments("gdpar_geom_fit()", more, allowed)
    model = {name: given.pop(name) for name in ARGUMENTS if name in given}
    options = Options(**model, verbose=verbose)
    with single_blas_thread():
        bridge = _bridge(options, prepare(options, data), 1)
        result = gdpar_geom_orchestrate(bridge.target, **given)
        return GeometryFit(bridge.to_fit(result) if result.fit else None, result, bridge)
