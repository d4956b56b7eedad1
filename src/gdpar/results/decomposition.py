"""Each individual's predictor, split into the reference and the deviations from it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar._util.threads import single_blas_thread
from gdpar.model.predictor import Predictor
from gdpar.results.prediction import slot_named
from gdpar.results.predictive import Predictive, read_rows
from gdpar.results.tables import LEVEL, Statistics, noted
from gdpar.spec.terms import names_in, parse_terms
from gdpar.terms.blocks import Block, Slot
from gdpar.terms.coefficients import CoefficientTerm
from gdpar.terms.modulation import Modulation
from gdpar.terms.references import GroupReferences

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

Part = Callable[[slice], Array]
_AROUND_MEAN = "a is the covariates' effect at the mean reference; b and W are departures from it."


def decompose(
    fit: Fit,
    newdata: Any = None,
    *,
    slot: str | None = None,
    around: str | None = None,
    level: float = LEVEL,
    seed: Seed = None,
) -> pd.DataFrame:
    """The parts of each row's predictor, on the link scale.

    The columns are (part, statistic). The parts are ``theta_ref``; those of ``a``, ``b`` (which
    is b(x)·θ_ref), ``W`` (which is (W(θ_ref) − W(anchor))·x) and ``offset`` that the slot has;
    its latent fields; and their sum, ``theta_i``. The statistics are mean, sd and three quantiles.

    Parameters
    ----------
    newdata
        The rows to explain; the training rows by default.
    slot
        One of ``fit.prediction_names()``; the first by default.
    around
        With ``"mean"``, ``a`` has all that the covariates do at the mean reference μ, and ``b`` and
        ``W`` what the row's own reference adds: b(x)·(θ_ref − μ) and (W(θ_ref) − W(μ))·x. That is
        the default if a shares a column with b or W, whose parts would cancel; else ``"zero"``.
    level
        The probability between the outer quantiles.
    seed
        Repeats the references drawn for groups that the fit has not seen.
    """
    statistics = Statistics(checks.level(level))
    own = slot_named(fit, slot)[1]
    centred = is_around_mean(fit, own, around)
    rows = read_rows(fit.design, fit.problem.rows, newdata, counted=False)
    predictive = Predictive.of(fit, rows, seed)
    with single_blas_thread():
        parts = _parts(predictive, own.index)
        parts = _around_mean(predictive, own, parts) if centred else parts
        blocks = (
            (at, _summed([part(at) for part in parts.values()])) for at in predictive.stretches()
        )
        table = statistics.by_row(blocks, [*parts, "theta_i"], rows.index)
    return noted(table, [_AROUND_MEAN]) if centred else table


def is_around_mean(fit: Fit, slot: Slot, around: str | None) -> bool:
    if around is not None:
        if checks.choice("around", around, ("mean", "zero")) == "mean" and slot.is_linear:
            checks.reject("around", around, "left out, unless the slot has groups and b or W")
        return around == "mean"
    a, *others = (
        set(names_in(parse_terms(terms.formula).expressions(), fit.design.data.columns))
        for terms in fit.design.slots[slot.index].parts()
    )
    return not slot.is_linear and any(a & other for other in others)


def _around_mean(predictive: Predictive, slot: Slot, parts: dict[str, Part]) -> dict[str, Part]:
    """Move to a what b and W give at the mean reference."""
    (term,), rows = predictive.model.of_kind(Modulation, slot), predictive.rows
    thetas = {peer: predictive.values[peer.reference.span] for peer in term.peers}
    blocks = {block.role: block for block in (slot.b, slot.W) if block}

    def common(kept: Block) -> Part:
        values = predictive.without([b for b in blocks.values() if b is not kept]).values
        return lambda stretch: term.given(thetas, values, rows.take(stretch))

    def less(whole: Part, part: Part) -> Part:
        return lambda stretch: whole(stretch) - part(stretch)

    shared = {role: common(block) for role, block in blocks.items()}
    summands = [*shared.values(), *([parts["a"]] if "a" in parts else [])]
    found = {"theta_ref": parts["theta_ref"], "a": lambda at: np.sum([f(at) for f in summands], 0)}
    found |= {role: less(parts[role], part) for role, part in shared.items()}
    return found | {name: part for name, part in parts.items() if name not in found}


def _summed(parts: list[Array]) -> list[Array]:
    parts = list(np.broadcast_arrays(*parts))
    return [*parts, np.sum(parts, axis=0)]


def _parts(predictive: Predictive, index: int) -> dict[str, Part]:
    """Given the references eta is linear in each block, so a part is what its block adds alone."""
    model, rows = predictive.model, predictive.rows
    slot, offset = model.slots[index], rows.slots[index].offset
    own = [t for t in model.terms if isinstance(t, CoefficientTerm | GroupReferences | Modulation)]
    predictor = Predictor(model, index, rows, own)

    def keeping(kept: Block | None) -> Part:
        others = predictive.without([block for block in slot.coefficients if block is not kept])
        return predictor.bind(others.values, others.fresh)

    def less_reference(at: Part) -> Part:
        return lambda stretch: at(stretch) - reference(stretch)

    def reference(stretch: slice) -> Array:
        return np.broadcast_to(bare(stretch), (stretch.stop - stretch.start, predictive.draws))

    bare, parts = keeping(None), dict[str, Part](theta_ref=reference)
    parts |= {block.role: less_reference(keeping(block)) for block in slot.coefficients}
    for term in model.terms:
        if term not in own and term.slot.index == index:
            alone = Predictor(model, index, rows, [term])
            parts[term.stem] = alone.bind(predictive.values, predictive.fresh)
    if offset is not None:
        parts["offset"] = lambda stretch: offset[stretch, None]
    return parts
