"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (PSIS)."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.parallel import repeat
from gdpar.checking.elpd import Loo, log_mean_exp, pointwise_table
from gdpar.checking.kfold import fold_refitter, held_out_predictive, log_scores
from gdpar.data.labels import rows_phrase
from gdpar.errors import GdparDiagnosticWarning, GdparInputError, GdparNumericalError, warn
from gdpar.mcmc.importance import FEWEST_DRAWS, WORST_K, smooth_tails
from gdpar.mcmc.mixing import ess
from gdpar.problem import Problem
from gdpar.results.fit import require_fit
from gdpar.results.predictive import Predictive, row_weights
from gdpar.results.refit import Refitter

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

_ROWS_PER_TASK = 2_000


def gdpar_loo(
    fit: Fit, aggregation: str = "subject", r_eff: Any = None, cores: int = 1, *, refits: int = 10
) -> Loo:
    """Estimate how well the model predicts a row that it has not seen, by importance sampling.

    With groups it is a new row of a known group; see `gdpar_kfold` for new groups. A row of
    weight 2 counts as two rows, left out one at a time.

    Parameters
    ----------
    fit
        A fit.
    aggregation
        With several outcomes, ``"subject"`` leaves out whole rows and ``"cell"`` one outcome of one
        row.
    r_eff
        The relative efficiency of the draws: a number, or one for each observation. By default it
        is estimated from the chains.
    cores
        The number of processes.
    refits
        If at most this many rows have a high Pareto k, the model is refitted without each of them.
        Cells are never refitted.
    """
    require_fit("fit", fit)
    cells = checks.choice("aggregation", aggregation, ("subject", "cell")) == "cell"
    width, cores = fit.p if cells else 1, checks.count("cores", cores)
    refits = checks.count("refits", refits, low=0)
    rows, predictive = fit.problem.rows, Predictive.of(fit)
    if predictive.draws < FEWEST_DRAWS:
        raise GdparInputError(f"LOO needs at least {FEWEST_DRAWS} draws. Raise `iter_sampling`.")
    efficiency = _efficiency(r_eff, len(rows) * width).reshape(-1, width)
    kept = np.flatnonzero(row_weights(rows))
    shares = np.array_split(kept, min(len(kept), max(cores, len(kept) // _ROWS_PER_TASK)))
    chains = fit.posterior.run.values.shape[1]
    tasks = [(replace(predictive, rows=rows.take(at)), efficiency[at], chains) for at in shares]
    found = np.full((4, len(rows), width), np.nan)
    results = repeat(_leave_out, tasks, n_jobs=cores, description="Leaving rows out")
    found[:, kept] = np.concatenate(results, axis=1)
    held_out, within, shape, used = found.reshape(4, -1)
    threshold = min(1 - 1 / np.log10(predictive.draws), WORST_K)
    high, exact = shape > threshold, np.full(len(shape), np.nan)
    if width == 1 and 0 < high.sum() <= refits:
        task = partial(_refit_without, fit.problem, fold_refitter(fit, cores))
        chosen = np.flatnonzero(high).tolist()
        exact[high] = repeat(task, chosen, seed=0, n_jobs=cores, description="Refitting")
    refitted = ~np.isnan(exact)
    held_out, index = np.where(refitted, exact, held_out), rows.index
    if width > 1:
        outcomes = np.tile(fit.design.outcome_names, len(rows))
        labels = index.to_flat_index().repeat(width)
        index = pd.MultiIndex.from_arrays([labels, outcomes], names=[index.name, "outcome"])
    table = pointwise_table("loo", held_out, within, row_weights(rows).repeat(width), index)
    table = table.assign(pareto_k=shape, r_eff=used)
    return Loo("loo", table, fit.problem, _judge(high, refitted, index, threshold))


def _efficiency(r_eff: Any, size: int) -> Array:
    """NaN where it is to be estimated."""
    if r_eff is None:
        return np.full(size, np.nan)
    values = np.asarray(r_eff)
    fits = values.dtype.kind in "fiu" and values.shape in ((), (size,))
    if not (fits and np.all((values > 0) & np.isfinite(values))):
        checks.reject("r_eff", r_eff, f"a positive number, or one for each of {size} observations")
    return np.full(size, values, dtype=float)


def _judge(high: Array, refitted: Array, index: pd.Index, threshold: float) -> tuple[str, ...]:
    endings = (
        "so the model was refitted without each. Look at them, or try a family with heavier tails.",
        "so LOO is unreliable there. Look at those rows, and use gdpar_kfold or a family with "
        "heavier tails.",
    )
    messages = []
    for rows, ending in zip((refitted, high & ~refitted), endings, strict=True):
        if rows.any():
            text = f"Pareto k exceeds {threshold:.2g} in {rows_phrase(index, rows)}, {ending}"
            warn(GdparDiagnosticWarning(text, rows=index[rows], threshold=threshold))
            messages.append(text)
    return tuple(messages)


def _refit_without(
    problem: Problem, refitter: Refitter, row: int, generator: np.random.Generator
) -> float:
    """The log density of one copy of ``row`` given all else, or NaN if the refit fails."""
    rows, held = problem.rows, np.array([row])
    if (weights := row_weights(rows))[row] > 1:  # its other copies stay
        held, weights = np.array([len(rows)]), weights - (np.arange(len(rows)) == row)
        rows = replace(rows, weights=weights).take(np.r_[: len(rows), row])
    try:
        found, faults = held_out_predictive(replace(problem, rows=rows), refitter, held, generator)
    except GdparNumericalError:
        return np.nan
    return np.nan if faults else float(log_scores(found)[0])


def _leave_out(task: tuple[Predictive, Array, int], _: np.random.Generator) -> Array:
    predictive, efficiency, chains = task
    width = efficiency.shape[1]
    copies = np.minimum(row_weights(predictive.rows), 1)
    found = np.empty((4, *efficiency.shape))
    for stretch, pieces in predictive.blocks(1 << 17):
        densities = [piece.logpdf() for piece in pieces]
        if width == 1:
            densities = [sum(densities[1:], densities[0])]
        for k, density in enumerate(densities):
            found[:, stretch, k] = psis(density, copies[stretch], efficiency[stretch, k], chains)
    return found


def psis(log_lik: Array, copies: Array, r_eff: Array, chains: int) -> Array:
    """For each row of ``log_lik``: the held-out and in-sample log densities, k and r_eff.

    ``copies`` is how much of the row is taken out of the likelihood.
    """
    count, draws = log_lik.shape
    top = log_lik.max(axis=1)
    relative = np.exp(log_lik - top[:, None])
    if np.isnan(r_eff).any():
        r_eff = np.nan_to_num(ess(relative.reshape(count, chains, -1)) / draws, nan=1.0)
    ordered = np.sort(-log_lik)
    ratios = ordered * copies[:, None]
    shape = smooth_tails(ratios, r_eff)
    held_out = log_mean_exp(np.subtract(ratios, ordered, out=ordered)) - log_mean_exp(ratios)
    return np.array([held_out, np.log(relative.mean(axis=1)) + top, shape, r_eff])
