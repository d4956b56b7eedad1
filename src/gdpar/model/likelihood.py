"""The log likelihood of the training rows, for many points at once."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.threads import SHARES, Result, in_threads
from gdpar.data.rows import Rows
from gdpar.families.base import Family
from gdpar.families.resolve import resolve_families
from gdpar.families.response import Response
from gdpar.linalg.indexed import single
from gdpar.model.compress import compress
from gdpar.model.model import Model
from gdpar.model.predictor import Predictor

CELLS = 1 << 16  # rows × draws evaluated at a time, so that temporaries stay in cache
LONG_CELLS = 32 * CELLS  # worth sharing among threads, which a busy machine is slow to wake
DRAWS = 128  # the fewest that are evaluated at a time
MOST_STRETCHES = 4096  # whose responses are kept


@dataclass(frozen=True, eq=False)
class Outcome:
    """One coordinate's compressed rows. ``constant`` completes their log likelihood.

    ``weights`` are a column, or one for each point of a batch.
    """

    family: Family
    rows: Rows
    predictors: tuple[Predictor, ...]
    weights: Array | None
    constant: float
    _columns: dict[tuple[int, int], Response] = field(default_factory=dict, repr=False)

    @property
    def y(self) -> Array:
        assert self.rows.y is not None
        return self.rows.y[0]

    @property
    def floats(self) -> type:
        return self.family._floats

    def in_single(self) -> "Outcome | None":
        """The same in single precision, if its density and scores need no more."""
        family, (first, *later) = self.family, self.predictors
        if not (family.has_single and self.response(slice(0, 1)).is_complete) or first.modulation:
            return None
        # Otherwise the scores would be finite differences.
        if family.links != family.default().links or not all(own.is_constant for own in later):
            return None
        known = {name: single(own) for name, own in self.rows.known.items()}
        return Outcome(
            replace(family, _floats=np.float32),
            replace(self.rows, y=(single(self.y),), known=known),
            tuple(own.in_single() for own in self.predictors),
            single(self.weights),
            self.constant,
        )

    def stretches(
        self, values: Array, points: int = 1, share: int = 0, shares: int = 1
    ) -> Iterator[tuple[slice, list[Array]]]:
        """Stretches of rows with their etas, for a computation that takes so many ``points``."""
        values = values.astype(self.floats, copy=False)
        bound = [predictor.bind(values) for predictor in self.predictors]
        step = max(1, CELLS // (values.shape[1] * points))
        count = -(-len(self.y) // step)
        for k in range(count * share // shares, count * (share + 1) // shares):
            rows = slice(k * step, (k + 1) * step)
            yield rows, [eta(rows) for eta in bound]

    def over(self, job: Callable[[slice, list[Array]], Result], values: Array) -> list[Result]:
        """``job`` on each of the `stretches`. Threads share many of them."""

        def some(share: int) -> list[Result]:
            return [job(*own) for own in self.stretches(values, 1, share, shares)]

        shares = SHARES if len(self.y) * values.shape[1] > LONG_CELLS else 1
        return [own for part in in_threads(some, range(shares), is_long=shares > 1) for own in part]

    def response(self, rows: slice) -> Response:
        """Those rows in columns, which are kept since censored ones learn how they are split."""
        if (found := self._columns.get(key := (rows.start, rows.stop))) is None:
            if len(self._columns) > MOST_STRETCHES:
                self._columns.clear()
            found = self._columns[key] = Response(self.y, None, self.rows.known).column(rows)
        return found

    def by_row(self, values: Array) -> Array:
        """Each row's weighted log density: (rows, draws)."""
        found: Array = np.empty((len(self.y), values.shape[1]), self.floats)
        for rows, etas in self.stretches(values):
            found[rows] = self.response(rows).logpdf(self.family, etas)
        return found if self.weights is None else np.multiply(found, self.weights, out=found)

    def total(self, rows: slice, etas: list[Array]) -> Array:
        """The weighted log likelihood of ``rows``, added up in double precision."""
        weights = np.ones((1, 1)) if self.weights is None else np.asarray(self.weights[rows], float)
        if (weights == weights[0]).all():
            return weights[0] * self.response(rows).log_likelihood(self.family, etas)
        terms = self.response(rows).logpdf(self.family, etas)
        return weights[:, 0] @ terms if weights.shape[1] == 1 else (weights * terms).sum(axis=0)

    def averaged(self, sds: Array | None, rows: slice, etas: list[Array]) -> Array:
        if sds is None:
            return self.total(rows, etas)
        return np.mean([self.total(rows, side) for side in spread_over(etas, sds, rows)], axis=0)


def spread_over(etas: list[Array], sds: Array | None, rows: slice) -> list[list[Array]]:
    """The etas with the first moved by ± its ``sds``: two-point Gauss-Hermite quadrature."""
    if sds is None:
        return [etas]
    return [[etas[0] + side * sds[rows, None], *etas[1:]] for side in (1, -1)]


class Likelihood:
    """Built once per set of rows and weights; rows of weight 0 drop out.

    Without ``merge`` the rows stay as they are, in their order.
    """

    def __init__(self, model: Model, rows: Rows, merge: bool = True) -> None:
        self.model = model
        self.outcomes = [_outcome(model, k, rows, merge) for k in range(len(model.families))]
        self.size = sum(len(outcome.y) for outcome in self.outcomes)

    @property
    def is_batched(self) -> bool:
        weights = self.outcomes[0].weights
        return weights is not None and weights.shape[1] > 1

    def weighted(self, weights: Array) -> "Likelihood":
        """Of unmerged rows, with other ``weights`` (rows, points). The constant is not renewed."""
        other = copy(self)
        other.outcomes = [replace(outcome, weights=weights) for outcome in self.outcomes]
        return other

    def in_single(self) -> "Likelihood | None":
        """The same in single precision, if every outcome has that."""
        other = copy(self)
        other.outcomes = list(filter(None, map(Outcome.in_single, self.outcomes)))
        return other if len(other.outcomes) == len(self.outcomes) else None

    def select(self, points: Array) -> "Likelihood":
        """For some points of the batch."""
        weights = self.outcomes[0].weights
        return (
            self.weighted(weights[:, points]) if weights is not None and self.is_batched else self
        )

    def __call__(self, values: Array, sds: list[Array] | None = None) -> Array:
        """One value for each column of ``values`` (dim, draws).

        With each outcome's ``sds``, a row's log density is averaged over its first predictor.
        """
        step = max(DRAWS, CELLS // self.size)
        if values.shape[1] > step and not self.is_batched:
            batches = (values[:, at : at + step].copy() for at in range(0, values.shape[1], step))
            return np.concatenate([self(batch, sds) for batch in batches])
        total = np.full(values.shape[1], sum(outcome.constant for outcome in self.outcomes))
        for k, outcome in enumerate(self.outcomes):
            total = sum(
                outcome.over(partial(outcome.averaged, sds[k] if sds else None), values), total
            )
        return total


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
    weights = None if rows.weights is None else rows.weights[:, None]
    return Outcome(family, rows, predictors, weights, constant)
