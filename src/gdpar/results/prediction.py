"""Predictions, pointwise log likelihoods and replicated outcomes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar._util.threads import single_blas_thread
from gdpar.data.intake import as_table
from gdpar.errors import GdparInputError
from gdpar.families.base import Family
from gdpar.families.categorical import Multinomial
from gdpar.families.levels import Levelled
from gdpar.families.response import NONE, RIGHT
from gdpar.model.model import Model
from gdpar.results.population import Groups, Prediction
from gdpar.results.predictive import Piece, Predictive, collected, observed_rows
from gdpar.results.tables import LEVEL, Statistics
from gdpar.terms.blocks import Slot

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

TYPES = ("theta_i", "linear_predictor", "response", "parameters")


def prediction_names(fit: Fit, type: str = "theta_i") -> list[str]:
    """The outcomes or slots that `predict` gives for ``type``, in the order of its last axis."""
    outcomes = fit.design.outcome_names
    if checks.choice("type", type, TYPES) == "response":
        return [
            name if level is None else f"{name}." * (len(outcomes) > 1) + level
            for name, level, _ in _responses(fit)
        ]
    slots = [slot for slot in fit.design.spec.slots if slot.modelled or type == "parameters"]
    if len(outcomes) == 1:
        return [slot.slot for slot in slots]
    if len(slots) == len(outcomes):
        return list(outcomes)
    return [f"{outcomes[slot.coordinate]}.{slot.slot}" for slot in slots]


def _responses(fit: Fit) -> list[tuple[str, str | None, Slot]]:
    """Each outcome with its first slot; once for each level, if it has levels."""
    firsts = (slot for slot in fit.problem.model.slots if slot.position == 0)
    return [
        (name, level, slot)
        for name, slot in zip(fit.design.outcome_names, firsts, strict=True)
        for level in (slot.family.levels if isinstance(slot.family, Levelled) else [None])
    ]


def reads_trials(fit: Fit, type: str) -> bool:
    """Whether a prediction of this type may depend on a row's trials. No probability does."""
    return type == "response" and any(level is None for _, level, _ in _responses(fit))


def predicted_slots(fit: Fit, type: str) -> list[Slot]:
    """The slot behind each of `prediction_names`; for an outcome, its first."""
    model = fit.problem.model
    if type == "response":
        return [slot for *_, slot in _responses(fit)]
    return list(model.slots if type == "parameters" else model.modelled)


def units(fit: Fit, type: str, counted: str = "per trial") -> list[str]:
    """What each of `prediction_names` measures; ``counted`` is how a binomial outcome is."""
    pairs = zip(prediction_names(fit, type), predicted_slots(fit, type), strict=True)
    if type == "response":
        latent = " before censoring" * ("cens" in dict(fit.design.spec.additions))
        return [
            f"E[{name}]" + f" {counted}" * slot.family.needs_trials + latent
            if level is None
            else f"P({level})"
            if slot.family.needs_trials
            else f"P({name} = {level})"
            for name, level, slot in _responses(fit)
        ]
    return [name if type == "parameters" else f"{name} (link scale)" for name, _ in pairs]


def cautions(fit: Fit, type: str) -> list[str]:
    """For a table of ``type``: a mean of right-censored times rests on what nobody saw."""
    if type != "response" or not any(map(partial(is_cut_short, fit), range(fit.p))):
        return []
    return [
        "Some values are right-censored, so this mean extrapolates the family's tail. "
        "survival(at=..., horizon=...) gives means within the follow-up."
    ]


def is_time(family: Family) -> bool:
    return family.has_cdf and not family.discrete and family.span()[0] >= 0


def is_cut_short(fit: Fit, k: int) -> bool:
    """Whether outcome k is a time that is right-censored in some rows."""
    known = fit.problem.rows.response(k).known
    return is_time(fit.problem.model.families[k]) and bool(np.any(known.get("cens", NONE) == RIGHT))


def slot_named(fit: Fit, slot: str | None) -> tuple[str, Slot]:
    """One of `prediction_names`, by default the first, and its slot."""
    named = dict(zip(prediction_names(fit), fit.problem.model.modelled, strict=True))
    name = next(iter(named)) if slot is None else checks.choice("slot", slot, named)
    return name, named[name]


def quantity(fit: Fit, type: str) -> Callable[[list[Piece]], list[Array]]:
    """From a block's pieces to the draws of each of `prediction_names`."""
    if type == "response":
        return lambda pieces: [own for piece in pieces for own in piece.expected()]
    if type == "parameters":
        return lambda pieces: [
            link.inverse(eta)
            for piece in pieces
            for link, eta in zip(piece.family.links, piece.etas, strict=True)
        ]
    slots = fit.problem.model.modelled
    return lambda pieces: [pieces[slot.spec.coordinate].etas[slot.position] for slot in slots]


def predict(
    fit: Fit,
    newdata: Any = None,
    type: str = "theta_i",
    summary: str = "draws",
    *,
    groups: str | Mapping[str, str] = "own",
    level: float | None = None,
    ndraws: int | None = None,
    trials: Any = None,
    seed: Seed = None,
) -> Any:
    """The posterior of each row's predictor, mean outcome or family parameters.

    Parameters
    ----------
    newdata
        The rows to predict; the training rows by default.
    type
        ``"theta_i"`` or ``"linear_predictor"`` for eta of each modelled slot, ``"response"`` for
        E[y] of each outcome or the probability of each of its levels, ``"parameters"`` for every
        slot on its natural scale.
    summary
        ``"draws"`` for an array (draws, rows); ``"mean_se"`` or ``"quantiles"`` for a data frame
        with the rows' index. Several slots, outcomes or levels add a last axis, or an outer level
        of columns, named by `prediction_names`.
    groups
        ``"own"`` uses the effects of each row's groups. ``"zero"`` predicts for a typical group,
        whose effects are 0, and ``"average"`` gives the mean over the population of groups; neither
        needs a group column. A dict such as ``{"site": "average"}`` chooses for single groupings.
    level
        The probability between the outer quantiles, 0.9 unless given. With ``"mean_se"`` it adds
        the quantiles.
    ndraws
        Use at most this many draws, spread evenly over the chains.
    trials
        For a binomial response: a column name, vector or number; the fit's by default.
    seed
        Repeats the references drawn for groups that the fit has not seen.
    """
    names, compute = prediction_names(fit, type), quantity(fit, type)
    checks.choice("summary", summary, ("draws", "mean_se", "quantiles"))
    if summary == "draws" and level is not None:
        raise GdparInputError(
            'Draws have no interval, so `level` needs summary="quantiles" or "mean_se".',
            argument="level",
        )
    statistics = Statistics(level, "se")
    if summary == "quantiles":
        statistics = Statistics(LEVEL if level is None else level, None)
    generator = checks.generator(seed)
    reading = {"counted": reads_trials(fit, type), "trials": trials}
    parts = [
        Prediction.of(own, groups, compute, newdata, generator, count, **reading)
        for own, count in _shares(fit, newdata, ndraws)
    ]
    blocks, index = _side_by_side(parts), parts[0].predictive.rows.index
    if summary == "draws":
        return collected(blocks, len(names), len(index), sum(p.predictive.draws for p in parts))
    table = statistics.by_row(blocks, names, index)
    return table if len(names) > 1 else table.droplevel(0, axis=1)


def _shares(fit: Fit, newdata: Any, ndraws: int | None) -> list[tuple[Fit, int | None]]:
    """The fit and its number of draws; on imputed rows, each imputation's fit and its share."""
    if newdata is not None or len(fit._parts) == 1:
        return [(fit, ndraws)]
    if ndraws is None:
        return [(own, None) for own in fit._parts]
    parts = fit._parts[: checks.count("ndraws", ndraws)]
    return [(own, ndraws // len(parts)) for own in parts]


def _side_by_side(parts: list[Prediction]) -> Iterator[tuple[slice, list[Array]]]:
    if len(parts) == 1:
        yield from parts[0].blocks()
        return
    with single_blas_thread():
        for blocks in zip(*(part.blocks() for part in parts), strict=True):
            yield blocks[0][0], list(map(np.hstack, zip(*(own for _, own in blocks), strict=True)))


def log_lik(
    fit: Fit,
    newdata: Any = None,
    *,
    ndraws: int | None = None,
    weights: Any = None,
    trials: Any = None,
    seed: Seed = None,
) -> Array:
    """Each row's log density times its weight: (draws, rows), or (draws, rows, p) if p > 1.

    Parameters
    ----------
    newdata
        Rows with their outcomes; the training rows by default.
    ndraws
        Use at most this many draws, spread evenly over the chains.
    weights
        A column name, vector or number. By default the fit's column, where the rows have it, and
        otherwise 1.
    trials
        Likewise, for the binomial family.
    seed
        Repeats the references drawn for groups that the fit has not seen.
    """
    rows = observed_rows(fit, newdata, weights, trials)
    predictive = Predictive.of(fit, rows, seed, ndraws)
    with np.errstate(invalid="ignore"):  # a row of weight 0 may be impossible
        result = predictive.collect(lambda pieces: [piece.logpdf() for piece in pieces], fit.p)
    if rows.weights is not None:
        result[:, rows.weights == 0] = 0
        result *= rows.weights if fit.p == 1 else rows.weights[:, None]
    return result


def replicates(
    predictive: Predictive, generator: np.random.Generator, dtype: type = float
) -> Array:
    width = len(replicate_names(predictive.model))
    return predictive.collect(partial(_replicated, generator), width, dtype)


def replicate_names(model: Model) -> tuple[str, ...]:
    """The outcomes; for a multinomial one, which stands alone, its levels."""
    first = model.families[0]
    return first.levels if isinstance(first, Multinomial) else model.design.outcome_names


def _replicated(generator: np.random.Generator, pieces: list[Piece]) -> list[Array]:
    return [own for piece in pieces for own in piece.replicated(generator)]


def posterior_replicates(
    fit: Fit,
    ndraws: int | None = None,
    newdata: Any = None,
    trials: Any = None,
    seed: Seed = None,
    groups: Any = "own",
) -> Array:
    """Averaged groupings give each row a new group of its own, in each draw."""
    generator, found = checks.generator(seed), []
    for own, count in _shares(fit, newdata, ndraws):
        chosen = Groups.read(own, groups)
        table = None if newdata is None else chosen.completed(as_table(newdata, "newdata"))
        predictive = chosen.predictive(own, table, generator, count, trials=trials)
        if (new := chosen.new_group(predictive)) is None:
            found.append(replicates(predictive, generator))
            continue
        blocks = (
            (stretch, _replicated(generator, pieces)) for stretch, pieces in new.drawn(generator)
        )
        width = len(replicate_names(predictive.model))
        found.append(collected(blocks, width, len(predictive.rows), predictive.draws))
    return found[0] if len(found) == 1 else np.concatenate(found)
