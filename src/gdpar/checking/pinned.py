"""The figures that a snapshot keeps of a table, each with its Monte Carlo error."""

import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.mcmc.convergence import MIN_ESS

MOST_ROWS = 500  # of a longer table, evenly spaced
EXACT = 1e-4  # the relative error of a figure that no draws made
END = 2.7  # the error of a 2.5% quantile, over that of the mean
_CENTRES = ("mean", "estimate", "effect", "fit", "cate_mean", "elpd", "elpd_diff", "se_diff", "p")
_SCALES = ("robust_se", "sd", "se")
_SPREADS = (*_SCALES, "model_se", "se_ratio", "variance")
_SENSITIVITIES = ("prior", "likelihood")
_SHARES = ("prob", "weight")
_DIAGNOSTICS = ("mcse", "rhat", "ess_bulk", "ess_tail", "pareto_k", "r_eff", "refitted")
_QUANTILE = re.compile(r"q[0-9.]+|(ci_|cate_)?(lower|upper)")


def tables_of(result: Any) -> dict[str, pd.DataFrame] | None:
    """A result's ``_pinned`` tables if it names them, or else its own; None without any."""
    if isinstance(result, pd.DataFrame):
        if result.columns.nlevels == 1:
            return {"": result}
        return {str(name): result[name] for name in result.columns.unique(0)}
    if isinstance(result, dict) and result:  # as coef() gives for several slots
        each = {key: tables_of(own) for key, own in result.items()}
        found = {f"{k} {n}".strip(): t for k, own in each.items() for n, t in (own or {}).items()}
        return found if all(each.values()) else None
    if hasattr(type(result), "_pinned"):
        return result._pinned
    table = result.to_frame() if hasattr(result, "to_frame") else getattr(result, "table", None)
    if isinstance(table, pd.DataFrame):
        return tables_of(table)
    held = vars(result).items() if is_dataclass(result) else ()
    frames = {name: own for name, own in held if isinstance(own, pd.DataFrame) and len(own)}
    return tables_of(frames) if frames else None


def figures(table: pd.DataFrame, size: float = MIN_ESS) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each numeric column's values by row. Without an ``mcse``, they are worth ``size`` draws."""
    numeric = table.select_dtypes(["number", "bool"])
    labels = _labels(table, table.drop(columns=numeric.columns))
    at = np.linspace(0, len(table) - 1, min(len(table), MOST_ROWS)).astype(int)
    columns = {str(n): own.to_numpy(float, na_value=np.nan)[at] for n, own in numeric.items()}
    with np.errstate(all="ignore"):
        errors = _errors(columns, size)
    for name, error in errors.items():
        cells = zip(labels[at], columns[name].tolist(), error.tolist(), strict=True)
        yield name, {row: {"mean": x, "mc_se": se} for row, x, se in cells if np.isfinite(x)}


def _labels(table: pd.DataFrame, words: pd.DataFrame) -> Array:
    """The index and the columns of text; a label that repeats is numbered."""
    index = table.index.to_frame(index=False).to_numpy(object)
    labels = pd.Series([",".join(map(str, row)) for row in np.c_[index, words.to_numpy(object)]])
    repeats = labels.groupby(labels).cumcount()
    return np.array(
        [f"{own} #{k + 1}" if k else own for own, k in zip(labels, repeats, strict=True)]
    )


def _errors(columns: dict[str, Array], size: float) -> dict[str, Array]:
    ends = np.array([own for name, own in columns.items() if _QUANTILE.fullmatch(name)])
    scale = next((columns[name] for name in _SCALES if name in columns), None)
    if scale is None and len(ends) > 1:
        scale = np.ptp(ends, axis=0) / 3
    share = columns["mcse"] / columns["sd"] if {"mcse", "sd"} <= {*columns} else size**-0.5
    found = {}
    for name, values in columns.items():
        error: Any = 0.0
        if name in _DIAGNOSTICS:
            continue
        if name in _SPREADS:
            error = values * share
        elif name in _SENSITIVITIES:  # all rows share the weights, whose spread the largest shows
            error = np.nanmax(values) * share
        elif scale is not None and name in _SHARES:
            error = share / 2
        elif scale is not None and name in _CENTRES:
            error = scale * share
        elif scale is not None and _QUANTILE.fullmatch(name):
            # The long tail of a skewed posterior is the less certain.
            error = END * share * np.fmax(scale, np.abs(values - np.median(ends, axis=0)) / 2)
        found[name] = np.fmax(error, EXACT * np.abs(values))
    return found
