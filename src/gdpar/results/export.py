"""A fit as ArviZ's labelled arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import gdpar
from gdpar._util import checks, extras
from gdpar._util.arrays import Array, Seed
from gdpar.families.categorical import Multinomial
from gdpar.families.censoring import as_recorded
from gdpar.results.prediction import replicates
from gdpar.results.predictive import Predictive

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

_SAMPLE = ("chain", "draw")
_STATS = {
    "accept_stat": "acceptance_rate",
    "divergent": "diverging",
    "n_leapfrog": "n_steps",
    "treedepth": "tree_depth",
}


def to_arviz(
    fit: Fit, *, log_likelihood: bool = False, posterior_predictive: bool = False, seed: Seed = None
) -> Any:
    """The fit as an ``InferenceData`` (ArviZ 0.x) or an ``xarray.DataTree`` (ArviZ 1.x).

    Parameters
    ----------
    log_likelihood
        Add each observation's log likelihood in each draw, which ``az.loo`` needs.
    posterior_predictive
        Add a replicate of the outcome for each draw, censored as the outcome was.
    seed
        A whole number or NumPy generator, for the replicates.
    """
    wants_density = checks.flag("log_likelihood", log_likelihood)
    wants_replicates = checks.flag("posterior_predictive", posterior_predictive)
    generator = checks.generator(seed)
    arviz, xarray = (extras.load(name, "arviz", "to_arviz()") for name in ("arviz", "xarray"))
    run, rows, outcomes = fit.posterior.run, fit.problem.rows, fit.design.outcome_names
    assert rows.y is not None
    shape, several = run.values.shape[1:], len(outcomes) > 1
    name = _safe(outcomes[0]) if not several and outcomes[0] not in (*_SAMPLE, "row") else "y"
    cells = ("row", "outcome") if several else ("row",)
    posterior, coords = _posterior(fit)
    coords |= {dim: np.arange(size) for dim, size in zip(_SAMPLE, shape, strict=True)}
    coords |= {"row": _row_labels(rows.index), "outcome": list(outcomes)}
    # ArviZ tells counts from measurements by their type.
    kind = int if all(family.discrete for family in fit.problem.model.families) else float
    observed = (np.stack(rows.y, 1) if several else rows.y[0]).astype(kind)
    outcome_cells = cells
    if isinstance(family := fit.problem.model.families[0], Multinomial):
        name, outcome_cells, coords["level"] = "y", ("row", "level"), list(family.levels)
        observed = family.counts(rows.y[0], rows.known).astype(kind)
    groups: dict[str, dict[str, Any]] = {
        "posterior": posterior,
        "sample_stats": {_STATS.get(k, k): (_SAMPLE, v.copy()) for k, v in run.stats.items()},
        "observed_data": {name: (outcome_cells, observed)},
    }
    large = {}
    if wants_density:
        large["log_likelihood"] = cells, fit.log_lik()
    if wants_replicates:
        drawn = replicates(Predictive.of(fit), generator, kind)
        for k in range(fit.p) if "cens" in rows.known else ():
            own = np.atleast_3d(drawn)[:, :, k]
            own[:] = as_recorded(rows.response(k), own, generator)
        large["posterior_predictive"] = outcome_cells, drawn
    if known := {key: rows.known[key] for key in ("cens", "se") if key in rows.known}:
        groups["constant_data"] = {key: (("row",), own.copy()) for key, own in known.items()}
    for group, (dims, draws) in large.items():  # splitting an axis copies nothing
        groups[group] = {name: ((*_SAMPLE, *dims), draws.reshape(*shape, *draws.shape[1:]))}
    attrs = {"inference_library": "gdpar", "inference_library_version": gdpar.__version__}
    datasets: dict[str, Any] = {}
    for group, variables in groups.items():
        used = {dim: coords[dim] for dims, _ in variables.values() for dim in dims}
        datasets[group] = xarray.Dataset(variables, used, attrs)
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)
    return xarray.DataTree.from_dict(datasets)


def _posterior(fit: Fit) -> tuple[dict[str, Any], dict[str, Any]]:
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = {}
    for parameter in (*fit._leading, *fit.posterior.parameters):
        name = _safe(parameter.stem)
        # The levels of `group=` are one dimension; those of other groupings are each their own.
        is_shared = tuple(parameter.axes.get("group", ())) == fit.design.group_levels
        axes = {
            axis if axis == "group" and is_shared else f"{name}_{axis}": labels
            for axis, labels in parameter.axes.items()
        }
        shape = (*fit.posterior.run.values.shape[1:], *map(len, axes.values()))
        variables[name] = ((*_SAMPLE, *axes), parameter.draws.T.copy().reshape(shape))
        coords |= axes
    return variables, coords


def _safe(name: str) -> str:
    """A tree of datasets, and netCDF, read a slash as a path."""
    return name.replace("/", "_over_")


def _row_labels(index: pd.Index) -> Array:
    """ArviZ selects by label and netCDF stores few types, so other indexes become plainer."""
    labels = index.to_flat_index().to_numpy()
    if labels.dtype.hasobject:
        labels = np.array([str(label) for label in labels])
    return labels if pd.Index(labels).is_unique else np.arange(len(labels))
