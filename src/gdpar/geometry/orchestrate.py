"""`gdpar_geom_orchestrate`: find a sampler whose draws pass strict checks, or say that none did."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import gdpar
from gdpar._util import checks, limits
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar._util.threads import single_blas_thread
from gdpar.errors import GdparDiagnosticWarning, GdparInputError, warn
from gdpar.geometry.budget import read_budget, read_criteria
from gdpar.geometry.certificate import Certificate, certify
from gdpar.geometry.diagnostic import Diagnosis, gdpar_geometry_diagnostic
from gdpar.geometry.flow import Flow
from gdpar.geometry.gate import Gate
from gdpar.geometry.hmc import Sample, check_size, disperse
from gdpar.geometry.intake import read_grid, read_source
from gdpar.geometry.journal import Journal, open_directory
from gdpar.geometry.laplace import Laplace, NoCurvatureError, gdpar_geom_laplace
from gdpar.geometry.levels import LEVEL_FOR, LEVELS, Job
from gdpar.geometry.masses import matrix_field
from gdpar.geometry.metric import Metric
from gdpar.geometry.pilot import Controls
from gdpar.geometry.search import Search, fingerprint
from gdpar.geometry.sources import Targets
from gdpar.geometry.target import as_target, position


class Best(NamedTuple):
    """The run that came nearest to the criteria, whether or not it met them.

    ``fit`` is that run, ``level`` its rung and ``gate`` its figures.
    """

    level: str
    fit: Sample
    gate: Gate


@dataclass(frozen=True, eq=False)
class Orchestration(Displayed):
    """``level``, ``fit``, ``gate``, ``flow``, ``draws`` and ``metric`` are None unless resolved.

    ``draws`` are in the target's coordinates, and ``metric`` is in those of ``flow``. ``status`` is
    the outcome, ``diagnosis`` the pilot's verdict, and ``ledger`` has a row for each round.
    ``best`` is the run that came nearest to the criteria. If none met them, ``certificate`` says
    what was tried, and ``laplace`` may hold a normal approximation. ``budget_spent`` and
    ``reproducibility`` record the work and the settings.
    """

    status: str
    diagnosis: Diagnosis
    ledger: pd.DataFrame
    best: Best | None
    budget_spent: dict[str, Any]
    reproducibility: dict[str, Any]
    level: str | None = None
    fit: Sample | None = None
    gate: Gate | None = None
    flow: Flow | None = None
    certificate: Certificate | None = None
    laplace: Laplace | None = None

    @property
    def draws(self) -> Array | None:
        return self.fit.draws if self.fit else None

    @property
    def metric(self) -> Metric | None:
        return self.fit.metric if self.fit else None

    def _view(self) -> View:
        fields = {"status": self.status, "level": self.level, "diagnosis": self.diagnosis.pathology}
        shown = ["level", "n_iter", "divergent_rate", "rhat", "ess_bulk", "ess_tail", "reasons"]
        tables = {"Ledger": self.ledger.set_index("round")[shown]}
        notes = self.certificate._view().notes if self.certificate else ()
        return View("Geometry orchestration", fields | self.budget_spent, tables, notes)


def gdpar_geom_orchestrate(
    target: Any,
    geom_target: Any = None,
    fisher: Callable[[Array], Any] | None = None,
    reference: Any = None,
    level_map: Mapping[str, str] | None = None,
    entry_level: str | None = None,
    budget: Mapping[str, Any] | None = None,
    criteria: Mapping[str, float] | None = None,
    speed: float = 10.0,
    rest_mass: float = 1.0,
    n_grid: Any = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    laplace_fallback: bool = False,
    laplace_draws: int = 0,
    seed: Seed = 20260603,
    verbose: bool = True,
    *,
    alpha: float = 1.0,
    **diagnostic: Any,
) -> Orchestration:
    """Diagnose a target, then try samplers until one's draws meet the criteria.

    Parameters
    ----------
    target
        Anything that `gdpar_geometry_diagnostic` takes.
    geom_target
        The target to sample, if it is not ``target`` at its full size.
    fisher
        θ → the Fisher information, for the curved levels. Otherwise they use SoftAbs.
    reference
        The chains start near this point; by default the origin.
    level_map
        Pathology → the level to try for it, in place of the usual one.
    entry_level
        The first level, whatever the diagnosis.
    budget
        Changes to `gdpar_geom_orchestrate_budget`.
    criteria
        Changes to `gdpar_geom_orchestrate_criteria`.
    speed
        Of the relativistic level; likewise ``rest_mass``.
    n_grid
        Sizes of the data for the pilots, as for `gdpar_geometry_diagnostic`.
    checkpoint_dir
        Every finished run is saved here, and the same call resumes from them.
    laplace_fallback
        If no level resolves, attach a `gdpar_geom_laplace` with ``laplace_draws`` draws.
    seed
        A whole number or NumPy generator.
    verbose
        Show progress.
    alpha
        Of SoftAbs, in whitened coordinates.
    diagnostic
        Further arguments of `gdpar_geometry_diagnostic`.
    """
    fallback = checks.flag("laplace_fallback", laplace_fallback)
    verbose = checks.flag("verbose", verbose)
    if checks.count("laplace_draws", laplace_draws, low=0) and not fallback:
        raise GdparInputError(
            "`laplace_draws` needs laplace_fallback=True.", argument="laplace_draws"
        )
    entry_level = checks.optional(checks.choice, "entry_level", entry_level, LEVELS)
    with single_blas_thread():
        seed, allowance = checks.whole_seed(seed), read_budget(budget)
        required, levels = read_criteria(criteria), _read_levels(level_map)
        controls, source = _read_diagnostic(target, diagnostic)
        sizes = read_grid(n_grid, source, source.n_grid if source.varies else (source.default_n,))
        for n in sizes:
            source.at(n)
        sampled = source.at(source.default_n)
        if geom_target is not None:
            sampled = as_target(geom_target, "geom_target")
        longest = max(allowance.max_iter, allowance.full_iter, allowance.probe_iter)
        check_size(allowance.chains, longest, sampled.dim)
        centre = position("reference", reference, sampled.dim)
        named = {"speed": speed, "rest_mass": rest_mass, "alpha": alpha}
        constants = [checks.above(name, value) for name, value in named.items()]
        used = checks.optional(checks.function, "fisher", fisher) or source.fisher_of(sampled)
        job = Job(sampled, used, None if reference is None else centre, *constants)
        starts = disperse(sampled, centre, allowance.chains, np.random.default_rng(seed)).theta
        problem: list[Any] = [fingerprint(sampled, centre), constants, reference is None]
        if fisher is not None:
            problem.append(f"{matrix_field('fisher', fisher, sampled.dim)(starts[0]).sum():.9e}")
        directory = None if checkpoint_dir is None else open_directory(checkpoint_dir)
        journal = Journal(allowance, seed, directory, problem)
        search = Search(source, job, starts, controls, required, journal, levels)
        limits.check_result_size(
            laplace_draws * search.job.target.dim, "The draws", "Ask for fewer."
        )
        result = _report(search, search.run(sizes, entry_level, verbose))
    if result.certificate is None:
        return result
    advice = result.certificate.prescription[0].action
    warn(GdparDiagnosticWarning(f"No sampler met the criteria within the budget. {advice}"))
    return _with_laplace(result, search, laplace_draws) if fallback else result


def _read_levels(given: Any) -> dict[str, str]:
    level_map = LEVEL_FOR | checks.known_keys("level_map", given, LEVEL_FOR)
    for pathology, name in level_map.items():
        checks.choice(f"level_map[{pathology!r}]", name, LEVELS)
    return level_map


def _read_diagnostic(target: Any, given: Mapping[str, Any]) -> tuple[Controls, Targets]:
    """What is left of ``given`` after the pilots' controls describes the target."""
    defaults, extra = inspect.signature(gdpar_geometry_diagnostic).parameters, dict(given)
    controls = Controls.read(
        {k: extra.pop(k, defaults[k].default) for k in Controls.__annotations__}
    )
    return controls, read_source(target, extra.pop("difficulty", None), extra)


def _report(search: Search, stopped_by: str) -> Orchestration:
    journal, diagnosis, ledger, top = search.journal, search.diagnosis, search.ledger, search.best
    spent = {"fits": journal.fits, "resumed_fits": journal.resumed, "seconds": journal.seconds}
    record = {
        "seed": journal.seed,
        "version": gdpar.__version__,
        "budget": asdict(journal.budget),
        "criteria": asdict(search.criteria),
        "initial_pathology": diagnosis.pathology,
        "dim": search.job.target.dim,
    }
    best = Best(top.name, top.sample, top.gate) if top and top.gate else None
    if best and top and top.level and stopped_by == "resolved":
        return Orchestration(
            "resolved", diagnosis, ledger, best, spent, record, *best, top.level.flow
        )
    numerical, has_fisher = spent | {"stopped_by": stopped_by}, search.job.fisher is not None
    certificate = certify(diagnosis, ledger, numerical, record, has_fisher)
    return Orchestration(
        "certified_limit", diagnosis, ledger, best, numerical, record, certificate=certificate
    )


def _with_laplace(result: Orchestration, search: Search, draws: int) -> Orchestration:
    start = result.best.fit.draws[0, -1] if result.best else search.starts[0]
    try:
        laplace = gdpar_geom_laplace(search.job.target, start, draws, seed=search.journal.seed)
    except NoCurvatureError as error:
        warn(GdparDiagnosticWarning(f"The Laplace fallback failed. {error}"))
        return result
    return replace(result, status=f"{result.status}_laplace", laplace=laplace)
