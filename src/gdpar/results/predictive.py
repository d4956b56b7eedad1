"""Draws applied to rows, a block at a time, so that nothing of size rows × draws need be held."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gdpar._util import checks, limits
from gdpar._util.arrays import Array, Seed
from gdpar._util.progress import counted
from gdpar._util.text import listing
from gdpar._util.threads import single_blas_thread
from gdpar.data.design import Design
from gdpar.data.intake import as_table
from gdpar.data.response import check_bounds, check_response
from gdpar.data.rows import Rows
from gdpar.errors import GdparInputError, GdparUnseenGroupWarning, warn
from gdpar.families.base import Family
from gdpar.families.categorical import Multinomial
from gdpar.families.censoring import as_recorded
from gdpar.families.levels import Levelled
from gdpar.families.response import INTERVAL, Response
from gdpar.model.model import Model
from gdpar.model.predictor import etas
from gdpar.terms.blocks import Block, positions

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

CELLS = 1 << 16  # rows × draws in a block, so that temporaries stay in cache


class Piece(NamedTuple):
    """One outcome on a block of rows. The ``response`` is in columns, ``etas`` (rows, draws).

    After the first, the eta of a slot that is the same for all rows has a single row.
    """

    family: Family
    etas: list[Array]
    response: Response

    @property
    def y(self) -> Any:
        return self.response.y

    def mean(self) -> Array:
        return self.response.mean(self.family, self.etas)

    def expected(self) -> list[Array]:
        """The `mean`, or else the probability of each level."""
        if isinstance(self.family, Levelled):
            return list(self.family.probabilities(self.etas))
        return [self.mean()]

    def variance(self) -> Array:
        return self.response.variance(self.family, self.etas)

    def logpdf(self) -> Array:
        return self.response.logpdf(self.family, self.etas)

    def rng(self, generator: np.random.Generator) -> Array:
        return self.response.rng(self.family, self.etas, generator)

    def replicated(self, generator: np.random.Generator) -> list[Array]:
        """One `rng`, or else the count of each level."""
        if isinstance(self.family, Multinomial):
            return list(
                self.family.drawn_counts(self.etas, generator, self.response.known["trials"])
            )
        return [self.rng(generator)]


@dataclass(frozen=True, eq=False)
class Predictive:
    """Draws ``values`` (dim, draws) on ``rows``, with the effects of any ``fresh`` levels."""

    model: Model
    rows: Rows
    values: Array
    fresh: dict[Block, Array]

    @classmethod
    def of(
        cls, fit: Fit, rows: Rows | None = None, seed: Seed = None, ndraws: int | None = None
    ) -> Predictive:
        """The posterior on ``rows`` (the training rows by default), thinned to ``ndraws``."""
        values = fit.posterior.values
        if ndraws is not None and checks.count("ndraws", ndraws) < values.shape[1]:
            values = values.take(np.arange(int(ndraws)) * values.shape[1] // int(ndraws), axis=1)
        if (rows := fit.problem.rows if rows is None else rows) is fit.problem.rows:
            fit._require_one_table()
        return cls.at(fit.problem.model, fit.design, rows, values, seed)

    @classmethod
    def at(cls, model: Model, design: Design, rows: Rows, values: Array, seed: Seed) -> Predictive:
        generator = checks.generator(seed)
        if unseen := rows.unseen_levels:
            cells = len(unseen) * values.shape[1] * len(model.modelled)
            remedy = "Predict fewer new groups at a time."
            limits.check_result_size(cells, "The references of the new groups", remedy)
            warn(
                GdparUnseenGroupWarning(
                    f"The fit has not seen these levels of {design.group_name!r}: "
                    f"{listing(unseen, len(unseen))}. Their references are drawn from the "
                    "population of groups.",
                    variable=design.group_name,
                    unseen_levels=unseen,
                )
            )
        warned = set()
        for (_, effect), own in zip(design.spec.effects, rows.effects, strict=True):
            new = own.unseen
            width = own.loadings.shape[1] if effect.indices and own.loadings is not None else 1
            cells = len(new) * width * values.shape[1]
            remedy = "Predict fewer new levels or times at once."
            limits.check_result_size(cells, f"The new nodes of {effect.name!r}", remedy)
            if new and effect.grouping and effect.grouping not in warned:
                warned.add(effect.grouping)
                warn(
                    GdparUnseenGroupWarning(
                        f"The fit has not seen these levels of {effect.grouping!r}: "
                        f"{listing(new, len(new))}. Their effects are drawn from the population "
                        "of levels.",
                        variable=effect.grouping,
                        unseen_levels=new,
                    )
                )
        return cls(model, rows, values, model.unseen(values, rows, generator))

    @property
    def draws(self) -> int:
        return self.values.shape[1]

    def taking(self, draws: Array | slice) -> Predictive:
        fresh = {block: table[..., draws] for block, table in self.fresh.items()}
        return replace(self, values=np.ascontiguousarray(self.values[:, draws]), fresh=fresh)

    def without(self, blocks: Collection[Block]) -> Predictive:
        """With the values of ``blocks`` at 0."""
        values = self.values.copy() if blocks else self.values
        values[positions(blocks)] = 0
        fresh = {block: table * (block not in blocks) for block, table in self.fresh.items()}
        return replace(self, values=values, fresh=fresh)

    def stretches(self, cells: int = CELLS) -> list[slice]:
        step, n = max(1, cells // self.draws), len(self.rows)
        return [slice(at, min(at + step, n)) for at in range(0, n, step)]

    def blocks(self, cells: int = CELLS) -> Iterator[tuple[slice, list[Piece]]]:
        """Each stretch of rows, with a piece for every outcome."""
        model, rows = self.model, self.rows
        at = etas(model, rows, self.values, self.fresh)
        indices = [model.slots_of(k) for k in range(len(model.families))]
        with single_blas_thread():
            for stretch in counted(self.stretches(cells), "Rows"):
                every, pieces = at(stretch), []
                for k, family in enumerate(model.families):
                    own = [every[i] for i in indices[k]]
                    if len(own[0]) < (count := stretch.stop - stretch.start):
                        own[0] = own[0].repeat(count, axis=0)
                    pieces.append(Piece(family, own, rows.response(k).column(stretch)))
                yield stretch, pieces

    def collect(
        self, compute: Callable[[list[Piece]], list[Array]], outputs: int, dtype: type = float
    ) -> Array:
        """``compute`` on every block, as (draws, rows), or (draws, rows, outputs) for several."""
        blocks = ((stretch, compute(pieces)) for stretch, pieces in self.blocks())
        return collected(blocks, outputs, len(self.rows), self.draws, dtype=dtype)


def collected(
    blocks: Iterable[tuple[slice, list[Array]]], *shape: int, dtype: type = float
) -> Array:
    """From blocks of (outputs, rows, draws) to (draws, rows), or (draws, rows, outputs)."""
    remedy = "Ask for a summary, fewer rows or fewer draws."
    limits.check_result_size(math.prod(shape), "The array of draws", remedy)
    result: Array = np.empty(shape, dtype)
    for stretch, outputs in blocks:
        for target, block in zip(result, outputs, strict=True):
            target[stretch] = block
    return result[0].T if len(result) == 1 else result.T


def read_rows(
    design: Design,
    training: Rows,
    newdata: Any,
    *,
    outcome: bool = False,
    counted: bool = True,
    weighted: bool = False,
    weights: Any = None,
    trials: Any = None,
) -> Rows:
    """The rows of ``newdata``, or the training rows.

    Unless ``counted``, new rows have one trial. ``weighted`` reads weights without an outcome.
    """
    if trials is not None and (training.trials is None or not counted):
        checks.reject("trials", trials, "None, except for the outcome of a binomial model")
    if newdata is None:
        if weights is None and trials is None:
            return training
        newdata = design.data
    if not counted and training.trials is not None:
        trials = 1  # so that a column of trials is not read
    if weighted and isinstance(design.arguments["weights"], str):
        weights = design.inherited("weights", as_table(newdata, "newdata"))
    rows = design.rows(newdata, outcome=outcome, weights=weights, trials=trials)
    check_bounds(rows.response(0), rows.index)
    if training.trials is not None and rows.trials is None:
        raise GdparInputError(
            f"The binomial outcome needs its trials, but `newdata` lacks "
            f"{design.arguments['trials']!r}. Add it, or pass `trials`.",
            argument="trials",
        )
    return rows


def observed_rows(fit: Fit, newdata: Any, weights: Any = None, trials: Any = None) -> Rows:
    """Rows with outcomes that the model's families can have produced."""
    training = fit.problem.rows
    rows = read_rows(fit.design, training, newdata, outcome=True, weights=weights, trials=trials)
    counts = rows.counts > 0
    for k, family in enumerate(fit.problem.model.families):
        name = fit.design.outcome_names[k]
        check_response(name, family, rows.response(k).take(counts), rows.index[counts])
    return rows


def comparable(fit: Fit, k: int, replicates: Array, generator: np.random.Generator) -> Array:
    """Outcome k as recorded, over its ``replicates`` (draws, rows) as they would be.

    No rule says into which interval a replicate would be censored, so there the outcome is drawn.
    """
    response = fit.problem.rows.response(k)
    y = response.y.copy()
    if (chosen := np.asarray(response.known.get("cens") == INTERVAL)).any():
        for stretch, pieces in Predictive.of(fit, fit.problem.rows.take(chosen), ndraws=1).blocks():
            family, etas, own = pieces[k]
            drawn = own.window(family, etas, own.limits(family)).rng(generator)
            y[np.flatnonzero(chosen)[stretch]] = drawn[:, 0]
    return np.vstack([y, as_recorded(response, replicates, generator)])


def coordinate(fit: Fit, coord: Any) -> int:
    """The position of one outcome, given by name or counted from 1."""
    names = fit.design.outcome_names
    if coord is None and len(names) > 1:
        checks.reject("coord", coord, f"one of the outcomes {list(names)}, or its number from 1")
    if isinstance(coord, str):
        return names.index(checks.choice("coord", coord, names))
    return 0 if coord is None else checks.count("coord", coord, high=len(names)) - 1
