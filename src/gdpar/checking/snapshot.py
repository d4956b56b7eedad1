"""A fit or a table reduced to the figures that a regression test needs, stored as JSON."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from numbers import Integral
from typing import Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.display import Displayed, View
from gdpar._util.files import as_path, atomic_write
from gdpar.checking import pinned
from gdpar.errors import GdparInputError
from gdpar.mcmc.convergence import MIN_ESS
from gdpar.mcmc.mixing import ess
from gdpar.results.fit import Fit
from gdpar.results.prediction import quantity
from gdpar.results.predictive import Predictive

SCHEMA_VERSION = 1
LAYERS = ("structural", "discrete", "continuous", "sanity")
PINNED_ROWS = 20
OPTIMISER_ERROR = 1e-4  # the relative error of an estimate that is the same in every draw
Layer = dict[str, Any] | None


@dataclass(frozen=True)
class Snapshot(Displayed):
    """The four layers that `gdpar_golden_compare` reads. A figure that is not finite is None.

    ``structural`` has the model's shape, ``discrete`` the seed and the sampler's counts,
    ``continuous`` each parameter's summaries, and ``sanity`` the convergence figures.
    ``parametrization_resolved`` records the forms chosen, and ``schema_version`` the format.
    """

    structural: Layer = None
    discrete: Layer = None
    continuous: Layer = None
    sanity: Layer = None
    parametrization_resolved: Layer = None
    schema_version: int = SCHEMA_VERSION

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the snapshot as JSON to the file ``path``, for `gdpar.load_snapshot`."""
        text = json.dumps(asdict(self), indent=1, ensure_ascii=False, allow_nan=False)
        with atomic_write(path) as file:
            file.write(f"{text}\n".encode())

    def _view(self) -> View:
        count = sum(map(len, (self.continuous or {}).values()))
        return View("Snapshot", {"variables": count, **(self.sanity or {})})


def gdpar_snapshot_fit(fit: Any) -> Snapshot:
    """The structure, sampler path, posterior summaries and diagnostics of ``fit``.

    Every parameter is included, except ratios such as b without groups, which have no mean.
    Networks, whose weights differ from seed to seed, are pinned by their predictions at 20 rows.
    In place of a fit it takes a table, such as that of `Fit.slopes`, or a result that has one.
    """
    if not isinstance(fit, Fit):
        return _of_tables(fit)
    found, resolved = fit.diagnostics, {}
    sanity: dict[str, float] = {
        "rhat_max": found.rhat_max,
        "ess_bulk_min": found.ess_bulk_min,
        "ess_tail_min": found.ess_tail_min,
        "divergent_pct": found.divergent_relative,
    }
    if fit.sampler.get("approximate"):
        # There are no chains to judge. A poor approximation is repeatable; a failed search is not.
        sanity = {"failed_searches": len(fit.sampler.get("faults", ()))}
    if "energy" in fit.posterior.run.stats:
        sanity["ebfmi_min"] = found.efmi_min
    if fit.sampler["name"] != "normal":  # such draws involve no parametrization
        forms = fit.parametrization
        resolved = {name: value for name, value in vars(forms).items() if name.startswith("cp_")}
        resolved["aggregation"] = forms.meta["aggregation"]
    return _stored(_structural(fit), _discrete(fit), _continuous(fit), sanity, resolved)


def _stored(*layers: Layer) -> Snapshot:
    return Snapshot(*json.loads(json.dumps(layers), parse_constant=lambda _: None))


def _of_tables(result: Any) -> Snapshot:
    tables, size = pinned.tables_of(result) or {}, min(MIN_ESS, getattr(result, "B_ok", MIN_ESS))
    continuous = {
        f"{name} {column}".strip(): cells
        for name, table in tables.items()
        for column, cells in pinned.figures(table, size)
    }
    if not any(continuous.values()):
        checks.reject("fit", result, "a fitted model, a table of numbers, or a result with one")
    shapes = {f"{name} rows".strip(): len(table) for name, table in tables.items()}
    return _stored({"columns": list(continuous), **shapes}, {}, continuous, {"tables": len(tables)})


def load_snapshot(path: str | os.PathLike[str]) -> Snapshot:
    """Read the snapshot that `Snapshot.save` wrote to the file ``path``."""
    try:
        stored = json.loads(as_path(path).read_bytes())
        if not isinstance(stored, dict) or "schema_version" not in stored:
            raise ValueError("it has no schema_version")
    except (OSError, ValueError, RecursionError) as error:
        raise GdparInputError(
            f"Cannot read the snapshot {str(path)!r} ({error}). Restore it, or save it again.",
            argument="path",
        ) from error
    return as_snapshot(str(path), stored)


def as_snapshot(name: str, value: Any) -> Snapshot:
    """A checked snapshot, from one or from a dict of its layers."""
    layers = vars(value) if isinstance(value, Snapshot) else value
    if not isinstance(layers, Mapping):
        checks.reject(name, value, "the result of gdpar_snapshot_fit() or load_snapshot()")
    if (version := layers.get("schema_version", SCHEMA_VERSION)) != SCHEMA_VERSION:
        raise GdparInputError(
            f"`{name}` has schema version {version!r}, and this release reads version "
            f"{SCHEMA_VERSION}. Upgrade gdpar."
        )
    for key, layer in layers.items():
        checks.choice(f"{name}'s field", key, [field.name for field in fields(Snapshot)])
        if key != "schema_version" and not isinstance(layer, Mapping | None):
            checks.reject(f"{name}'s {key}", layer, "a dict")
    _check_figures(f"{name}'s sanity", layers.get("sanity") or {}, depth=1)
    _check_figures(f"{name}'s continuous", layers.get("continuous") or {}, depth=3)
    return Snapshot(**layers)


def _check_figures(name: str, value: Any, depth: int) -> None:
    if not depth:
        if value is not None:
            checks.number(name, value)
    elif not isinstance(value, Mapping):
        checks.reject(name, value, "a dict")
    else:
        for key, item in value.items():
            _check_figures(f"{name}[{key!r}]", item, depth - 1)


def _structural(fit: Fit) -> dict[str, Any]:
    model = fit.problem.model
    return {
        "fit_class": type(fit).__name__,
        "p": len(model.families),
        "outcomes": fit.design.outcome_names,
        "families": [family.name for family in model.families],
        "links": [link.name for family in model.families for link in family.links],
        "n": len(fit.problem.rows),
        "J_groups": len(fit.design.group_levels),
        "components": sorted({parameter.stem for parameter in fit.posterior.parameters}),
    }


def _discrete(fit: Fit) -> dict[str, Any]:
    stats, seed = fit.posterior.run.stats, fit.options.seed
    layer: dict[str, Any] = {
        "seed": int(seed) if isinstance(seed, Integral) else None,
        "sampler": fit.sampler["name"],
        "n_divergent": fit.diagnostics.divergent_count,
        "treedepth_max_n": fit.diagnostics.treedepth_saturated,
    }
    if "n_leapfrog" in stats:
        layer["treedepth_max_value"] = int(stats["treedepth"].max())
        layer["n_leapfrog_total_per_chain"] = stats["n_leapfrog"].sum(axis=1).tolist()
    elif "accept_stat" in stats:
        layer["acceptance_per_chain"] = stats["accept_stat"].mean(axis=1).round(6).tolist()
    return layer


def _continuous(fit: Fit) -> dict[str, Any]:
    draws, start = fit.posterior, 0
    if any(slot.networks for slot in fit.design.slots):
        return _ensemble(fit)
    layer: dict[str, Any] = {}
    columns = {name: draws.mixing[name] for name in ("mean", "sd", "ess_bulk", "ess_tail", "rhat")}
    columns["mc_se"] = draws.mixing["mcse"]
    for parameter in draws.parameters:
        rows = slice(start, start := start + len(parameter.draws))
        if parameter.derived:
            continue
        figures = {name: column[rows] for name, column in columns.items()}
        gaps = np.abs(parameter.draws - figures["mean"][:, None])
        sizes = ess(gaps.reshape(-1, *draws.run.values.shape[1:]))
        # The error of the mean absolute deviation is finite whenever the mean's is.
        figures |= {"spread": gaps.mean(axis=1), "spread_mc_se": gaps.std(axis=1) / np.sqrt(sizes)}
        fixed = figures["spread"] <= 1e-12 * np.abs(figures["mean"])
        for error in ("mc_se", "spread_mc_se"):
            least = OPTIMISER_ERROR * np.abs(figures["mean"])
            figures[error] = np.where(fixed, least, figures[error])
        layer[parameter.stem] = _by_label(parameter.labels, figures)
    return layer


def _ensemble(fit: Fit) -> dict[str, Any]:
    """Another seed trains other members, so each member counts as one draw in the errors."""
    rows, members = fit.problem.rows, fit.posterior.run.values.shape[1]
    chosen = np.unique(np.linspace(0, len(rows) - 1, PINNED_ROWS).astype(int))
    names = fit.prediction_names()
    etas = Predictive.of(fit, rows.take(chosen)).collect(quantity(fit, "theta_i"), len(names))
    labels = [f"{name}[{row + 1}]" for name in names for row in chosen]
    found = {"theta_i": (labels, etas.T.reshape(len(labels), -1))}
    for parameter in fit.posterior.parameters:
        if not (parameter.derived or "network" in parameter.name):
            found[parameter.stem] = (parameter.labels, parameter.draws)
    layer = {}
    for stem, (labels, draws) in found.items():
        mean, sd = draws.mean(axis=1), draws.std(axis=1)
        error = np.maximum(sd / np.sqrt(members), OPTIMISER_ERROR * np.abs(mean))
        layer[stem] = _by_label(labels, {"mean": mean, "sd": sd, "mc_se": error})
    return layer


def _by_label(labels: Sequence[str], figures: Mapping[str, Array]) -> dict[str, Any]:
    return {
        label: {name: float(column[i]) for name, column in figures.items()}
        for i, label in enumerate(labels)
    }
