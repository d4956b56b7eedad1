"""K-fold cross-validation, by refitting."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar._util.parallel import repeat
from gdpar.checking.elpd import KFold, log_mean_exp, pointwise_table
from gdpar.data.intake import read_vector
from gdpar.dependence.inputs import FitRows
from gdpar.errors import GdparDiagnosticWarning, GdparInputError, GdparNumericalError, warn
from gdpar.mcmc.settings import read_settings
from gdpar.problem import Problem
from gdpar.results.fit import require_fit
from gdpar.results.predictive import Predictive
from gdpar.results.refit import Refitter

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

FOLDS = 10


def gdpar_kfold(
    fit: Fit,
    K: int | None = None,
    *,
    by: Any = None,
    folds: Any = None,
    n_jobs: int | None = None,
    seed: Seed = None,
) -> KFold:
    """Refit without each fold of the rows in turn, and score the rows that were left out.

    The refits keep the fit's design, priors and sampler settings. A row leaves with its whole
    weight.

    Parameters
    ----------
    fit
        A fit.
    K
        The number of folds: 10 by default, or fewer if there are fewer rows or groups.
    by
        ``"row"`` (the default) deals out rows, each group's evenly; ``"group"`` deals out whole
        groups, which tests prediction for new groups. The groups are those of ``group``, or else
        of the formula's first grouping. A grouping, a column of the model, or a label for each
        row deals out its levels.
    folds
        In place of ``K`` and ``by``, a fold label for each of the fit's rows.
    n_jobs
        How many refits run at once; -1 uses every core. The result does not depend on it.
    seed
        Repeats the folds and the refits. Give models that you compare the same folds.
    """
    require_fit("fit", fit)
    generator, rows = checks.generator(seed), fit.problem.rows
    labels = deal(fit, K, by, generator) if folds is None else _given(fit, folds, K, by)
    counted, codes = rows.counts > 0, pd.factorize(labels)[0]
    held = [np.flatnonzero(counted & (codes == code)) for code in np.unique(codes[counted])]
    if len(held) < 2:
        checks.reject("folds", folds, "labels of at least two folds")
    task = partial(_refit, fit.problem, fold_refitter(fit, n_jobs))
    results = repeat(task, held, seed=generator, n_jobs=n_jobs, description="Refitting")
    held_out, within = np.zeros((2, len(rows)))
    held_out[np.concatenate(held)] = np.concatenate([scores for scores, _ in results])
    within[counted] = log_scores(Predictive.of(fit, rows.take(counted)))
    table = pointwise_table("kfold", held_out, within, rows.counts, rows.index)
    messages: tuple[str, ...] = ()
    if failed := [verdict[0] for _, verdict in results if verdict]:
        messages = (f"{len(failed)} of {len(held)} refits did not converge. {failed[0]}",)
        warn(GdparDiagnosticWarning(*messages))
    return KFold("kfold", table.assign(fold=labels), fit.problem, messages)


def deal(fit: Fit, K: int | None, by: Any, generator: np.random.Generator) -> Array:
    rows = fit.problem.rows
    effects = zip(fit.design.spec.effects, rows.effects, strict=True)
    named: dict[str, Array | None]
    named = {} if rows.group is None else {str(fit.design.group_name): rows.group}
    named |= {effect.grouping: own.index for (_, effect), own in effects if effect.grouping}
    word = "row" if by is None else by if isinstance(by, str) else ""
    if word in named and word != "row":
        group = named[word]
    elif word in ("row", "group"):
        group = next(iter(named.values()), None)
    else:
        group = groups_by(fit, by)[0]
    if word != "row":
        if group is None:
            raise GdparInputError(
                'by="group" needs a fit with groups. To hold out the same groups from a fit '
                'without, pass the other result\'s pointwise["fold"] as `folds`.',
                argument="by",
            )
        places = generator.permutation(group.max() + 1)[group]
    else:
        strata = np.zeros(len(rows)) if group is None else group
        places = np.argsort(np.lexsort([generator.random(len(rows)), strata]))
    return places % (FOLDS if K is None else checks.count("K", K, 2, int(places.max()) + 1)) + 1


def groups_by(fit: Fit, by: Any) -> tuple[Array, pd.Index]:
    """Each row's group, or −1 if it has no weight; and the groups' labels."""
    design, rows, source = fit.design, fit.problem.rows, FitRows.of(fit, None)
    for (_, effect), learned, own in zip(
        design.spec.effects, design.effects, rows.effects, strict=True
    ):
        if isinstance(by, str) and by == effect.grouping and by not in design.data:
            by = pd.Series(np.array(learned["levels"])[own.index], rows.index, name=by)
    if isinstance(by, str) and by not in (*design.data, *design.data.index.names):
        expected = f"a grouping or column of the model, or a label for each row: data[{by!r}]"
        checks.reject("by", by, expected)
    codes, column, lines = source.labels("by", by), source.column("by", by), np.full(len(rows), -1)
    lines[source.used] = codes
    if not codes.any():
        checks.reject("by", by, "the labels of at least two groups")
    heads = np.unique(codes, return_index=True)[1]
    return lines, pd.Index(column.to_numpy()[heads], name=column.name)


def _given(fit: Fit, folds: Any, K: int | None, by: Any) -> Array:
    if K is not None or by is not None:
        raise GdparInputError("Give `folds`, or `K` and `by`, but not both.", argument="folds")
    if isinstance(folds, str):
        checks.reject("folds", folds, f"one label for each row, such as data[{folds!r}]")
    labels = read_vector("folds", folds, fit.problem.rows.index)
    if labels.isna().any():
        checks.reject("folds", folds, "without missing values")
    return labels.to_numpy()


def fold_refitter(fit: Fit, n_jobs: int | None) -> Refitter:
    """The fit's own estimator, quiet, with one chain at a time where folds run together."""
    settings = replace(read_settings(fit.options), verbose=False)
    return fit._refitter(settings if n_jobs in (None, 1) else replace(settings, parallel_chains=1))


def held_out_predictive(
    problem: Problem, refitter: Refitter, held: Array, generator: np.random.Generator
) -> tuple[Predictive, tuple[str, ...]]:
    """A group without rows keeps its anchor, which then follows the population of groups."""
    rows = problem.rows
    training = rows.take(np.delete(np.arange(len(rows)), held))
    try:
        draws, messages = refitter(replace(problem, rows=training), generator)
    except GdparNumericalError as error:
        cause = "A refit without one fold failed, as when that fold holds all of a rare level."
        raise GdparNumericalError(f"{cause} {error}", **vars(error)) from error
    model, scored = (
        draws.model,
        draws.model.design.complete(rows.take(held)),
    )  # networks are learned anew
    return Predictive(model, scored, draws.values, {}), messages


def _refit(
    problem: Problem, refitter: Refitter, held: Array, generator: np.random.Generator
) -> tuple[Array, tuple[str, ...]]:
    predictive, messages = held_out_predictive(problem, refitter, held, generator)
    return log_scores(predictive), messages


def log_scores(predictive: Predictive) -> Array:
    blocks = (np.sum([p.logpdf() for p in pieces], axis=0) for _, pieces in predictive.blocks())
    return np.concatenate([log_mean_exp(block) for block in blocks])
