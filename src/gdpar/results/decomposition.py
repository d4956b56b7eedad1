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
from gdpar.results.tables import LEVEL, Statistics
from gdpar.terms.blocks import Block
from gdpar.terms.coefficients import CoefficientTerm
from gdpar.terms.modulation import Modulation
from gdpar.terms.references import GroupReferences

if TYPE_CHECKING:
    from gdpar.results.fit import Fit


def decompose(
    fit: Fit,
    newdata: Any = None,
    *,
    slot: str | None = None,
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
    level
        The probability between the outer quantiles.
    seed
        Repeats the references drawn for groups that the fit has not seen.
    """
    statistics = Statistics(checks.level(level))
    index = fit.problem.model.slots.index(slot_named(fit, slot)[1])
    rows = read_rows(fit.design, fit.problem.rows, newdata, counted=False)
    predictive = Predictive.of(fit, rows, seed)
    with single_blas_thread():
        parts = _parts(predictive, index)
        blocks = (
            (own, _summed([at(own) for at in parts.values()])) for own in predictive.stretches()
        )
        return statistics.by_row(blocks, [*parts, "theta_i"], rows.index)


def _summed(parts: list[Array]) -> list[Array]:
    parts = list(np.broadcast_arrays(*parts))
    return [*parts, np.sum(parts, axis=0)]


def _parts(predictive: Predictive, index: int) -> dict[str, Callable[[slice], Array]]:
    """Given the references eta is linear in each block, so a part is what its block adds alone."""
    model, rows = predictive.model, predictive.rows
    slot, offset = model.slots[index], rows.slots[index].offset
    own = [t for t in model.terms if isinstance(t, CoefficientTerm | GroupReferences | Modulation)]
    predictor = Predictor(model, index, rows, own)

    def keeping(kept: Block | None) -> Callable[[slice], Array]:
        others = predictive.without([block for block in slot.coefficients if block is not kept])
        return predictor.bind(others.values, others.fresh)

    def less_reference(at: Callable[[slice], Array]) -> Callable[[slice], Array]:
        return lambda stretch: at(stretch) - reference(stretch)

    def reference(stretch: slice) -> Array:
        return np.broadcast_to(bare(stretch), (stretch.stop - stretch.start, predictive.draws))

    bare, parts = keeping(None), dict[str, Callable[[slice], Array]](theta_ref=reference)
    parts |= {block.role: less_reference(keeping(block)) for block in slot.coefficients}
    for term in model.terms:
        if term not in own and term.slot.index == index:
            alone = Predictor(model, index, rows, [term])
            parts[term.stem] = alone.bind(predictive.values, predictive.fresh)
    if offset is not None:
        parts["offset"] = lambda stretch: offset[stretch, None]
    return parts
