"""Leave out each row or group: by importance sampling, and by refitting where that fails."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.parallel import repeat
from gdpar._util.threads import single_blas_thread
from gdpar.checking.elpd import Loo, log_mean_exp, pointwise_table
from gdpar.checking.held_out import Integrator, Unit, units_of
from gdpar.checking.kfold import fold_refitter, groups_by
from gdpar.checking.psis import psis
from gdpar.checking.refitted import Refitting
from gdpar.data.labels import rows_phrase
from gdpar.errors import GdparDiagnosticWarning, GdparInputError, warn, withheld
from gdpar.mcmc.importance import FEWEST_DRAWS, WORST_K
from gdpar.results.fit import require_fit
from gdpar.results.pooled import PooledFit
from gdpar.results.predictive import Predictive

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

_ROWS_PER_TASK, _UNITS_PER_TASK = 2_000, 100
# The default budget of refits, by the fit's sampler. It shrinks in proportion beyond `ROWS` rows.
REFITS, FEWEST_REFITS, ROWS = {"independence": 100, "laplace": 100, "hmc": 25}, 10, 5_000
RUNGS = 3  # further refits for each one of the budget, which the rows that need them share
WITHIN_DRAWS = 1_000  # suffice for a group's in-sample density, which only p_loo reads


def gdpar_loo(
    fit: Fit,
    aggregation: str = "subject",
    r_eff: Any = None,
    cores: int = 1,
    *,
    by: Any = None,
    refits: int | None = None,
) -> Loo:
    """Estimate how well the model predicts a row, or a whole group, that it has not seen.

    A row of weight 2 counts as two rows, left out one at a time.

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
    by
        Leave out whole groups, and score each by the joint density of its rows: a grouping or
        column of the model, or a label for each row. Without it, a row's groups stay known.
    refits
        How many observations with a high Pareto k to refit without, the worst first. By default 100
        for the independence sampler and Laplace's method, 25 for HMC and 10 for other fits; fewer
        beyond 5,000 rows, down to 10. Cells are never refitted.
    """
    require_fit("fit", fit, imputed=True)
    cells = checks.choice("aggregation", aggregation, ("subject", "cell")) == "cell"
    if cells and by is not None:
        checks.reject("aggregation", aggregation, "left out with `by`, which takes whole groups")
    width, cores = fit.p if cells else 1, checks.count("cores", cores)
    refits = _budget(fit) if refits is None else checks.count("refits", refits, low=0)
    if isinstance(fit, PooledFit):
        return _pooled(fit, aggregation, r_eff, cores, by, refits)
    rows, draws = fit.problem.rows, fit.posterior.values.shape[1]
    if draws < FEWEST_DRAWS:
        raise GdparInputError(f"LOO needs at least {FEWEST_DRAWS} draws. Raise `iter_sampling`.")
    threshold, weights = min(1 - 1 / np.log10(draws), WORST_K), rows.counts
    if by is None:
        lines, index, weights = None, _row_labels(fit, width), weights.repeat(width)
        found = _by_row(fit, efficiency := _efficiency(r_eff, len(index)), width, cores)
        # A row that is alone in its level is badly reweighted, even where k does not show it.
        uneven = np.flatnonzero((np.nan_to_num(found[2]) != 0) & (width == 1))
        amounts = np.minimum(rows.counts, 1)
        alone = units_of(fit.problem.model, rows, list(uneven[:, None]), amounts, is_row=True)
        units = dict(zip(uneven.tolist(), alone, strict=True))
        again = {i: unit for i, unit in units.items() if unit.has_effects and amounts[i] == 1}
    else:
        lines, index = groups_by(fit, by)
        efficiency, found = _efficiency(r_eff, len(index)), np.empty((4, len(index)))
        members = np.split(np.argsort(lines, kind="stable"), np.bincount(lines + 1).cumsum()[:-1])
        units = again = dict(enumerate(units_of(fit.problem.model, rows, members[1:], weights)))
        weights = np.ones(len(index))
    integrated = _by_unit(fit, list(again.values()), efficiency[list(again)], cores)
    if by is None:  # every row's in-sample density is given its effects
        integrated[1] = found[1, list(again)]
    found[:, list(again)] = integrated
    held_out, within, shape, used = found
    high, doubtful = shape > threshold, shape > threshold
    worst = [i for i in np.argsort(-shape, kind="stable")[: high.sum()].tolist() if i in units]
    refitted = np.zeros(len(index), dtype=bool)
    for i, (value, sound) in _refitted(fit, {i: units[i] for i in worst[:refits]}, refits, cores):
        if not np.isnan(value):
            held_out[i], refitted[i], doubtful[i] = value, True, not sound
    table = pointwise_table("loo", held_out, within, weights, index)
    table = table.assign(pareto_k=shape, r_eff=used, refitted=refitted.astype(int))
    messages = _judge(
        high & ~doubtful, doubtful, index, threshold, "rows" if by is None else "groups"
    )
    return Loo("loo", table, fit.problem, messages, lines)


def _budget(fit: Fit) -> int:
    most = REFITS.get(fit.sampler["name"], FEWEST_REFITS)
    return max(FEWEST_REFITS, most * ROWS // max(ROWS, len(fit.problem.rows)))


def _row_labels(fit: Fit, width: int) -> pd.Index:
    index = fit.problem.rows.index
    if width == 1:
        return index
    labels = [index.to_flat_index().repeat(width), np.tile(fit.design.outcome_names, len(index))]
    return pd.MultiIndex.from_arrays(labels, names=[index.name, "outcome"])


def _efficiency(r_eff: Any, size: int) -> Array:
    """NaN where it is to be estimated."""
    if r_eff is None:
        return np.full(size, np.nan)
    values = np.asarray(r_eff)
    fits = values.dtype.kind in "fiu" and values.shape in ((), (size,))
    if not (fits and np.all((values > 0) & np.isfinite(values))):
        checks.reject("r_eff", r_eff, f"a positive number, or one for each of {size} observations")
    return np.full(size, values, dtype=float)


def _by_row(fit: Fit, efficiency: Array, width: int, cores: int) -> Array:
    """`psis` for every row, or for each of its ``width`` cells."""
    rows, predictive = fit.problem.rows, Predictive.of(fit)
    kept, efficiency = np.flatnonzero(rows.counts), efficiency.reshape(-1, width)
    shares = np.array_split(kept, min(len(kept), max(cores, len(kept) // _ROWS_PER_TASK)))
    chains = fit.posterior.run.values.shape[1]
    tasks = [(replace(predictive, rows=rows.take(at)), efficiency[at], chains) for at in shares]
    found = np.full((4, len(rows), width), np.nan)
    results = repeat(_leave_rows_out, tasks, n_jobs=cores, description="Leaving rows out")
    found[:, kept] = np.concatenate(results, axis=1)
    return found.reshape(4, -1)


def _leave_rows_out(task: tuple[Predictive, Array, int], _: np.random.Generator) -> Array:
    predictive, efficiency, chains = task
    width = efficiency.shape[1]
    copies = np.minimum(predictive.rows.counts, 1)
    found = np.empty((4, *efficiency.shape))
    for stretch, pieces in predictive.blocks():
        densities = [piece.logpdf() for piece in pieces]
        if width == 1:
            densities = [sum(densities[1:], densities[0])]
        for k, density in enumerate(densities):
            found[:, stretch, k] = psis(density, copies[stretch], efficiency[stretch, k], chains)
    return found


def _by_unit(fit: Fit, units: list[Unit], efficiency: Array, cores: int) -> Array:
    """`psis` for each unit, with its own effects integrated out."""
    if not units:
        return np.empty((4, 0))
    values, chains = fit.posterior.values, fit.posterior.run.values.shape[1]
    integrator = Integrator(fit.problem.model, fit.problem.rows, values.mean(axis=1), values)
    count = min(len(units), max(cores, min(20, len(units) // _UNITS_PER_TASK)))
    shares = np.array_split(np.arange(len(units)), count)
    tasks = [(integrator, [units[i] for i in at], efficiency[at], chains) for at in shares]
    return np.hstack(
        repeat(_leave_units_out, tasks, n_jobs=cores, description="Leaving groups out")
    )


def _leave_units_out(
    task: tuple[Integrator, list[Unit], Array, int], _: np.random.Generator
) -> Array:
    integrator, units, efficiency, chains = task
    with single_blas_thread():
        pairs = zip(map(integrator.log_ratio, units), efficiency[:, None], strict=True)
        found = np.hstack([psis(own[None], np.ones(1), r_eff, chains) for own, r_eff in pairs])
        # At the posterior's own effects only 1/r has a finite mean. That of r needs effects from q.
        step = max(1, integrator.values.shape[1] // WITHIN_DRAWS)
        fewer = replace(integrator, values=integrator.values[:, ::step])
        for i, unit in enumerate(units):
            if unit.has_effects and not unit.is_row:
                drawn = fewer.log_ratio(unit, np.random.default_rng(unit.members[0]))
                found[1, i] = log_mean_exp(drawn[None])[0]
    return found


def _refitted(fit: Fit, units: dict[int, Unit], budget: int, cores: int) -> Any:
    if not units:
        return []
    is_exact = fit.path == "bayes" and not fit.sampler.get("approximate")
    rungs = RUNGS * budget // len(units) if is_exact else None
    task = Refitting(fit.problem, fit.posterior.values, fold_refitter(fit, cores), rungs)
    found = repeat(task, list(units.values()), seed=0, n_jobs=cores, description="Refitting")
    return zip(units, found, strict=True)


def _judge(
    mended: Array, doubtful: Array, index: pd.Index, threshold: float, noun: str
) -> tuple[str, ...]:
    endings = (
        "so the model was refitted without each. They are outliers, or decide a small group.",
        f"and no sound refit was made, so LOO is unreliable there. Look at those {noun}; raise "
        "`refits` or the fit's `iter_sampling`, or use gdpar_kfold.",
    )
    messages = []
    for chosen, ending in zip((mended, doubtful), endings, strict=True):
        if chosen.any():
            where = rows_phrase(index, chosen).replace("row", noun[:-1], 1)
            text = f"Pareto k exceeds {threshold:.2g} in {where}, {ending}"
            warn(GdparDiagnosticWarning(text, rows=index[chosen], threshold=threshold))
            messages.append(text)
    return tuple(messages)


def _pooled(fit: PooledFit, aggregation: str, r_eff: Any, cores: int, by: Any, refits: int) -> Loo:
    """The mean of the imputations' scores, and the worst of their diagnostics."""
    with withheld(GdparDiagnosticWarning) as held:
        each = [
            gdpar_loo(own, aggregation, r_eff, cores, by=by, refits=refits)
            for own in fit.imputations
        ]
    for warning in {str(warning): warning for warning in held}.values():
        warn(warning)
    first = each[0]
    if not all(own.pointwise.index.equals(first.pointwise.index) for own in each):
        checks.reject("by", by, "the same groups in every imputation")
    ways: dict[str, Any] = {"pareto_k": np.max, "r_eff": np.fmin.reduce, "refitted": np.max}
    columns = {
        name: ways.get(name, np.mean)([own.pointwise[name] for own in each], axis=0)
        for name in first.pointwise
    }
    messages = tuple(dict.fromkeys(map(str, held)))
    return replace(first, pointwise=first.pointwise.assign(**columns), warnings=messages)
