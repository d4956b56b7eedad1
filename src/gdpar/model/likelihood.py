"""The log likelihood of the training rows, for many points at once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gdpar.arrays import Array
from gdpar.design.rows import Rows
from gdpar.families.base import Family
from gdpar.families.resolve import resolve_families
from gdpar.model.compress import compress
from gdpar.model.model import Model
from gdpar.model.predictor import Predictor

CELLS = 1 << 15  # rows × draws evaluated at a time, so that temporaries stay in cache
DRAWS = 128


@dataclass(frozen=True, eq=False)
class Outcome:
    """One coordinate's compressed rows. ``constant`` completes their log likelihood."""

    family: Family
    rows: Rows
    predictors: tuple[Predictor, ...]
    constant: float

    @property
    def y(self) -> Array:
        assert self.rows.y is not None
        return self.rows.y[0]

    def stretches(self, width: int) -> list[slice]:
        step = max(1, CELLS // width)
        return [slice(at, at + step) for at in range(0, len(self.y), step)]

    def logpdf(self, rows: slice, etas: list[Array]) -> Array:
        trials = None if self.rows.trials is None else self.rows.trials[rows, None]
        return self.family.logpdf(self.y[rows, None], etas, trials)


class Likelihood:
    """Built once per set of rows and weights; rows of weight 0 drop out.

    Without ``merge`` the rows stay as they are, in their order.
    """

    def __init__(self, model: Model, rows: Rows, merge: bool = True) -> None:
        self.model = model
        self.outcomes = [_outcome(model, k, rows, merge) for k in range(len(model.families))]
        self.size = sum(len(outcome.y) for outcome in self.outcomes)

    def __call__(self, values: Array) -> Array:
        """One value for each column of ``values`` (dim, draws)."""
        step = max(DRAWS, CELLS // self.size)
        batches = [values[:, at : at + step] for at in range(0, values.shape[1], step)]
        return np.concatenate([self._batch(np.ascontiguousarray(batch)) for batch in batches])

    def _batch(self, values: Array) -> Array:
        total = np.full(values.shape[1], sum(outcome.constant for outcome in self.outcomes))
        for own, rows, terms in self._terms(values):
            total += terms.sum(axis=0) if own.weights is None else own.weights[rows] @ terms
        return total

    def by_group(self, values: Array) -> Array:
        """Each group's log likelihood plus the log prior of its anchors: (groups, draws)."""
        total = np.zeros((self.model.n_groups, values.shape[1]))
        for block in self.model.blocks:
            if block.role == "anchors" and block.scale:
                gaps = values[block.span] - self.model.prior_mean(block, values)
                total -= np.square(gaps * np.exp(-values[block.scale.start])) / 2
        for own, rows, terms in self._terms(values):
            assert own.group is not None
            weights = 1.0 if own.weights is None else own.weights[rows, None]
            np.add.at(total, own.group[rows], terms * weights)
        return np.where(np.isnan(total), -np.inf, total)

    def _terms(self, values: Array) -> Iterator[tuple[Rows, slice, Array]]:
        """Each outcome's rows, a stretch of them, and their unweighted log densities."""
        references = self.model.references(values)
        for outcome in self.outcomes:
            bound = [predictor.bind(values, references) for predictor in outcome.predictors]
            for rows in outcome.stretches(values.shape[1]):
                yield outcome.rows, rows, outcome.logpdf(rows, [at(rows) for at in bound])


def _outcome(model: Model, coordinate: int, rows: Rows, merge: bool) -> Outcome:
    assert rows.y is not None
    family, y, constant = model.families[coordinate], rows.y[coordinate], 0.0
    if family.normal and (transformed := family.transform(y)) is not y:
        # The transform's Jacobian is what the two densities differ by where their kernels are 1.
        [gaussian] = resolve_families("gaussian", 1)
        etas = [transformed, np.zeros(1)]
        jacobian = family.logpdf(y, etas) - gaussian.logpdf(transformed, etas)
        constant = float(jacobian.sum() if rows.weights is None else jacobian @ rows.weights)
        family, y = gaussian, transformed
    rows = compress(model, coordinate, rows, y) if merge else replace(rows, y=(y,))
    predictors = tuple(Predictor(model, i, rows) for i in model.slots_of(coordinate))
    return Outcome(family, rows, predictors, constant)
