"""Each individual's predictor, split into the reference and the deviations from it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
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
    terms = predictive.model.slots[index].coefficients
    offset = rows.slots[index].offset
    parts: list[str] = [block.role for block in terms]
    parts += [field.stem for field in predictive.model.fields if field.slot == index]
    parts += ["offset"] * (offset is not None)
    with single_blas_thread():
        blocks = _parts(predictive, index)
        return statistics.by_row(blocks, ["theta_ref", *parts, "theta_i"], rows.index)


def _parts(predictive: Predictive, index: int) -> Iterator[tuple[slice, list[Array]]]:
    """Given the references eta is linear in each block, so a part is what its block adds alone."""
    model, rows = predictive.model, predictive.rows
    terms, offset = model.slots[index].coefficients, rows.slots[index].offset
    bare = replace(rows, slots=tuple(replace(slot, offset=None) for slot in rows.slots))
    predictor = Predictor(model, index, bare)
    fields, predictor.fields = predictor.fields, {}
    nodes = predictive.references[len(model.slots) :]

    def keeping(kept: Block | None) -> Callable[[slice], Array]:
        values = predictive.values[: model.n_shared].copy()
        for block in terms:
            if block is not kept:
                values[block.span] = 0
        return predictor.bind(values, predictive.references)

    reference, alone = keeping(None), [keeping(block) for block in terms]
    for stretch in predictive.stretches():
        theta = reference(stretch)
        parts = [theta, *(at(stretch) - theta for at in alone)]
        parts += [nodes[number][at[stretch]] for number, at in fields.items()]
        total = sum(parts, 0.0 if offset is None else offset[stretch, None])
        if offset is not None:
            parts.append(np.repeat(offset[stretch, None], 2, axis=1))
        yield stretch, [*parts, np.asarray(total)]
