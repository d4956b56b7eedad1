"""`gdpar_geometry_diagnostic`: what makes a posterior hard to sample, and where."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

import gdpar
from gdpar._util import checks
from gdpar._util.arrays import Seed
from gdpar._util.display import Displayed, View
from gdpar._util.progress import progress
from gdpar._util.threads import single_blas_thread
from gdpar.errors import GdparDiagnosticWarning, warn
from gdpar.geometry.classify import Verdict, classify
from gdpar.geometry.hmc import NoStartError
from gdpar.geometry.intake import read_grid, read_source
from gdpar.geometry.pilot import Controls, Pilot, run_pilot
from gdpar.geometry.signals import SIGNALS
from gdpar.geometry.sources import Targets
from gdpar.geometry.suite import REMEDIES

# For each class: its mechanism, the pilot's score for each coordinate, and the threshold that a
# culprit's score must reach. Without one, it must reach half of the largest.
MECHANISMS = {
    "anisotropic": ("flat_or_anisotropic_direction", "by_loading", None),
    "quasi_deterministic": ("flat_or_anisotropic_direction", "by_loading", None),
    "flat_direction": ("flat_or_anisotropic_direction", "by_inflation", "flat_var_high"),
    "funnel": ("scale_driver", "by_trend", None),
    "heavy_tails": ("heavy_tail", "by_softening", "tail_softening_high"),
    "multimodal": ("mode_separation", "by_separation", None),
    "boundary": ("boundary_pile", "by_boundary", "boundary_prox_high"),
}


@dataclass(frozen=True, eq=False)
class Diagnosis(Displayed):
    """The ``pathology`` of a target, and the ``confidence`` in it.

    ``rule_trace`` is the rule that decided. ``recommended_geometry`` is the remedy, at the rung
    ``geometry_level``. ``signals`` has a row for each size, ``difficulty_curve`` their trend with
    n, and ``culprit`` the parameters at fault. ``cost`` estimates the work of sampling, and
    ``reproducibility`` records the settings. For a target of the suite, ``ground_truth`` is its
    known pathology and ``correct`` says whether it was found; otherwise both are None.
    """

    pathology: str
    confidence: float
    rule_trace: str
    recommended_geometry: str | None
    geometry_level: int | None
    signals: pd.DataFrame
    difficulty_curve: dict[str, Any]
    culprit: pd.DataFrame
    cost: dict[str, Any]
    reproducibility: dict[str, Any]
    ground_truth: dict[str, Any] | None
    correct: bool | None

    def _view(self) -> View:
        names = ("pathology", "confidence", "rule_trace", "recommended_geometry")
        fields = {name: getattr(self, name) for name in names} | self.difficulty_curve
        tables = {"Signals": self.signals.set_index("n").drop(columns="failed").T}
        if len(self.culprit):
            tables["Culprits"] = self.culprit
        return View("Geometry diagnostic", fields | self.cost, tables)


def conclude(
    source: Targets, pilots: Mapping[int, Pilot], controls: Controls, seed: int
) -> Diagnosis:
    """Judge the largest size whose pilot ran."""
    rows = [
        {"n": n, **{name: float(pilot.get(name, np.nan)) for name in SIGNALS}, "failed": not pilot}
        for n, pilot in pilots.items()
    ]
    signals, thresholds = pd.DataFrame(rows, columns=["n", *SIGNALS, "failed"]), controls.thresholds
    ran, slope = signals[~signals["failed"].astype(bool)], np.nan
    if len(ran) > 1:
        slope = float(np.polyfit(np.log(ran["n"]), np.log(ran["condition_number"]), 1)[0])
    grows = bool(slope >= thresholds["nslope_grows"])
    verdict, pilot = Verdict("unknown", 0.0, "no pilot ran"), {}
    names: tuple[str, ...] = ()
    if len(ran):
        size = int(ran["n"].iloc[-1])
        pilot, names = pilots[size], source.at(size).param_names
        verdict = classify({**ran.iloc[-1], "difficulty_slope": slope}, thresholds)
    truth = None
    if source.entry:
        known = ("pathology", "geometry_remedy", "culprit", "difficulty_scales_with_n")
        truth = {name: getattr(source.entry, name) for name in known}
    record = {"seed": seed, "n_grid": tuple(pilots), "controls": asdict(controls)}
    versions = {"gdpar": gdpar.__version__, "numpy": np.__version__}
    remedy, level = REMEDIES.get(verdict.pathology, (None, None))
    return Diagnosis(
        *verdict,
        recommended_geometry=remedy,
        geometry_level=level,
        signals=signals,
        difficulty_curve={"slope": slope, "grows_with_n": grows},
        culprit=_culprits(verdict.pathology, pilot, names, source, thresholds),
        cost=_cost(pilot, grows, thresholds),
        reproducibility={**record, "target_id": source.id, "versions": versions},
        ground_truth=truth,
        correct=truth["pathology"] == verdict.pathology if truth else None,
    )


def _culprits(
    pathology: str, pilot: Pilot, names: tuple[str, ...], source: Targets, limits: dict[str, float]
) -> pd.DataFrame:
    """Ranked within each mechanism, since scores of different kinds do not compare."""
    rows = []
    if pathology in MECHANISMS:
        mechanism, key, limit = MECHANISMS[pathology]
        labels = tuple(source.bounds) if pathology == "boundary" else names
        groups = [(mechanism, labels, pilot[key], limits[limit] if limit else pilot[key].max() / 2)]
        if pilot["divergent_rate"] >= 0.01:
            groups.append(("divergence_neck", names, pilot["by_divergence"], 0.5))
        for mechanism, labels, scores, least in groups:
            order = np.argsort(-scores)
            rows += [(labels[i], mechanism, scores[i]) for i in order if scores[i] >= least]
    return pd.DataFrame(rows, columns=["parameter", "mechanism", "score"])


def _cost(pilot: Pilot, grows: bool, thresholds: dict[str, float]) -> dict[str, Any]:
    seconds, size, steps, saturation = (
        float(pilot.get(name, np.nan))
        for name in ("seconds", "ess", "mean_leapfrog", "treedepth_sat_rate")
    )
    verdict = "tractable" if pilot else "unknown"
    if saturation >= thresholds["treedepth_sat_high"]:
        verdict = "intractable (the cost grows with n)" if grows else "expensive"
    return {
        "seconds_per_1000_draws": 1000 * seconds / pilot["draws"][..., 0].size if pilot else np.nan,
        "seconds_to_target_ess": seconds * thresholds["target_ess"] / size,
        "mean_leapfrog": steps,
        "treedepth_saturation": saturation,
        "tractability": verdict,
    }


def gdpar_geometry_diagnostic(
    target: Any,
    n_grid: Any = None,
    difficulty: float | None = None,
    pilot_warmup: int = 150,
    pilot_sampling: int = 150,
    chains: int = 4,
    adapt_delta: float = 0.8,
    max_treedepth: int = 7,
    seed: Seed = 20260602,
    thresholds: Mapping[str, float] | None = None,
    verbose: bool = True,
    **model_arguments: Any,
) -> Diagnosis:
    """Classify the geometry of a posterior from short pilot runs, and name the culprits.

    Parameters
    ----------
    target
        A suite entry; a `gdpar_geom_target`; a bridge's ``target``; a dict with ``stan_code`` and
        ``stan_data``, and optionally ``bounds`` (name → low, high) and ``data_n_fn`` (n → data); or
        a dict with ``type="gdpar"``, ``formula`` and ``data``.
    n_grid
        Sizes of the data, each with a pilot, to see whether the difficulty grows. Except for a
        suite entry, 1 alone means the whole of the data.
    difficulty
        Of a suite entry.
    pilot_warmup
        Warm-up transitions of a pilot.
    pilot_sampling
        Draws from each of its ``chains``.
    adapt_delta
        The acceptance that its step is tuned for.
    max_treedepth
        A trajectory has at most 2 to this power steps.
    seed
        A whole number or NumPy generator.
    thresholds
        Changes to `gdpar_geometry_thresholds`.
    verbose
        Show progress.
    model_arguments
        For ``type="gdpar"``, model arguments of `gdpar` such as ``family``.
    """
    controls, seed = Controls.read(locals()), checks.whole_seed(seed)
    verbose, pilots = checks.flag("verbose", verbose), {}
    with single_blas_thread():
        source = read_source(target, difficulty, model_arguments)
        sizes = read_grid(n_grid, source, source.n_grid)
        targets = [source.at(n) for n in sizes]
        with progress(len(sizes), "Pilots", verbose) as bar:
            for n, own in zip(sizes, targets, strict=True):
                generator, reason = np.random.default_rng([seed, n]), "Its chains did not settle."
                try:
                    origin = np.zeros(own.dim)
                    pilots[n] = run_pilot(
                        own, source.bounds, origin, controls, generator, lambda: None
                    )
                except NoStartError:
                    pilots[n], reason = {}, "It found no finite density near the origin."
                if not pilots[n]:
                    warn(GdparDiagnosticWarning(f"The pilot at n = {n} failed. {reason}"))
                bar.update()
    return conclude(source, pilots, controls, seed)
