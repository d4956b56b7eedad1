"""The predictor of one slot on given rows, and its derivatives in the values."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.rows import Rows
from gdpar.linalg.indexed import IndexedMatrix, single
from gdpar.model.model import Model
from gdpar.terms.base import Columns, Term
from gdpar.terms.blocks import Block, Slot, by_level
from gdpar.terms.modulation import Modulation
from gdpar.terms.references import mean_design


class Predictor:
    """eta = Σₜ Zₜuₜ + θ[g]·b(x) + (W(θ[g]) − W(anchor))·x + offset, or some of its ``terms``."""

    def __init__(
        self, model: Model, index: int, rows: Rows, terms: Iterable[Term] | None = None
    ) -> None:
        self.slot, self.rows = model.slots[index], rows
        self.offset = rows.slots[index].offset if terms is None else None
        terms = [t for t in (model.terms if terms is None else terms) if t.slot is self.slot]
        self.columns = [own for term in terms for own in term.columns(rows)]
        self.modulation = next((t for t in terms if isinstance(t, Modulation)), None)
        is_lone = [own.block.members for own in self.columns] == [(self.slot.reference,)]
        self.is_constant = is_lone and self.offset is None and self.modulation is None

    def in_single(self) -> "Predictor":
        """For values in single precision."""
        other = copy(self)
        other.columns = [own._replace(loadings=single(own.loadings)) for own in self.columns]
        other.offset = single(self.offset)
        return other

    def bind(self, values: Array, fresh: Mapping[Block, Array] = {}) -> Callable[[slice], Array]:
        """A function from a stretch of rows to eta (rows, draws); one row if it is constant.

        ``fresh`` has the effects of levels that the fit has not seen, from `Model.unseen`.
        """
        if self.is_constant:
            return lambda stretch: values[self.slot.reference.span]
        parts = [_bound(own, values, fresh) for own in self.columns]
        parts += [self.modulation.bind(values, self.rows, fresh)] if self.modulation else []

        def at(stretch: slice) -> Array:
            eta = parts[0](stretch)
            for part in parts[1:]:
                eta += part(stretch)
            if self.offset is not None:
                eta += self.offset[stretch, None]
            return eta

        return at

    def __call__(self, values: Array) -> Array:
        return self.bind(values)(slice(None))

    def jacobian(self, values: Array) -> list[Columns]:
        """The derivatives of eta. No two of them share a value."""
        if self.modulation is None:
            return self.columns
        (linear, *others), slot = self.columns, self.slot
        assert linear.loadings is not None
        columns, rates = self.modulation.jacobian(values, self.rows)
        rates[slot] = rate = 1 + rates[slot]
        dense = np.concatenate([linear.loadings[..., None].repeat(rate.shape[1], 2), *columns], 1)
        dense[:, : slot.mean_span.stop - slot.mean_span.start] *= rate[:, None]
        found = [Columns(replace(linear.block, size=dense.shape[1]), dense)]
        for peer, rate in rates.items():
            found += self._through_reference(peer, rate[:, None])
        found += [own for own in others if own.block is not slot.deviations]
        return found if values.shape[1] > 1 else list(map(_single, found))

    def _through_reference(self, peer: Slot, rate: Array) -> list[Columns]:
        assert peer.deviations is not None
        found = [Columns(peer.deviations, rate, self.rows.group)]
        if peer is not self.slot:
            means = mean_design(self.rows, peer.deviations.size)[self.rows.group, :, None]
            block = replace(peer.reference, size=means.shape[1])
            found.append(Columns(block, means * rate))
        return found


def _single(columns: Columns) -> Columns:
    if columns.loadings is None or columns.loadings.ndim == 2:
        return columns
    return columns._replace(loadings=columns.loadings[..., 0])


def _bound(
    columns: Columns, values: Array, fresh: Mapping[Block, Array]
) -> Callable[[slice], Array]:
    block, loadings, index = columns
    if isinstance(loadings, IndexedMatrix):
        return loadings.bind(values[block.span])
    if index is None:
        assert loadings is not None
        return lambda stretch: np.dot(loadings[stretch], values[block.span])
    tables = by_level(block, columns.width, values, fresh)
    if loadings is None:
        return lambda stretch: tables[0].take(index[stretch], axis=0)
    return lambda stretch: np.einsum(
        "re,erb->rb", loadings[stretch], tables.take(index[stretch], 1)
    )


def etas(
    model: Model, rows: Rows, values: Array, fresh: Mapping[Block, Array] = {}
) -> Callable[[slice], list[Array]]:
    """A function from a stretch of rows to every slot's eta, for draws ``values`` (dim, draws)."""
    bound = [Predictor(model, slot.index, rows).bind(values, fresh) for slot in model.slots]
    return lambda stretch: [at(stretch) for at in bound]
