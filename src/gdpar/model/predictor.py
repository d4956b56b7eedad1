"""The predictor of one slot on given rows, and its derivatives in the parameters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdpar.arrays import Array
from gdpar.design.rows import Rows
from gdpar.model.model import Model


class Jacobian(NamedTuple):
    """Derivatives of eta: in a stretch of shared parameters, and in each row's own anchors."""

    span: slice
    shared: Array  # (n, length of the span)
    local: dict[int, Array]  # position in `Model.grouped` -> (n,)


class Predictor:
    """eta = θ[g] + a(x) + θ[g]·b(x) + (W(θ[g]) − W(anchor))·x + offset + latent fields."""

    def __init__(self, model: Model, index: int, rows: Rows) -> None:
        self.model, self.index, self.slot = model, index, model.slots[index]
        self.rows, self.group = rows.slots[index], rows.group
        slot, own = self.slot, self.rows
        first = (slot.coefficients or [slot.reference])[0].start
        if slot.anchors is None:
            self.linear = np.hstack([own.a, own.b, own.x, np.ones((len(rows), 1))])
        else:
            self.linear = own.a
        self.span = slice(first, first + self.linear.shape[1])
        self.fields = {k: rows.nodes[k] for k, f in enumerate(model.fields) if f.slot == index}
        varies = slot.anchors or self.fields or own.offset is not None
        self.is_constant = self.linear.shape[1] == 1 and not varies

    def bind(self, values: Array, references: list[Array]) -> Callable[[slice], Array]:
        """A function from a stretch of rows to eta (rows, draws); one row if it is constant."""
        slot, own, theta = self.slot, self.rows, references[self.index]
        if self.is_constant:
            return lambda rows: theta
        coefficients = values[self.span]
        by_group: list[tuple[Array, Array, Array]] = []
        codes = self.group
        if slot.anchors and slot.W and codes is not None and len(codes) < len(theta):
            # The basis is wanted only at each row's own group.
            references = [
                found[codes] if i in slot.peers else found for i, found in enumerate(references)
            ]
            theta, codes = references[self.index], np.arange(len(codes))
        if slot.anchors and slot.b:
            by_group.append((theta, own.b, values[slot.b.span]))
        if slot.anchors and slot.W:
            gaps = self.model.basis_gaps(slot, references)
            slopes = np.split(values[slot.W.span], len(gaps))
            by_group += [(gap, own.x, slope) for gap, slope in zip(gaps, slopes, strict=True)]

        def at(rows: slice) -> Array:
            if slot.anchors and codes is not None:
                group = codes[rows]
                eta = theta.take(group, axis=0)
                if len(coefficients):
                    eta += np.dot(self.linear[rows], coefficients)
                for factor, columns, slope in by_group:
                    term = np.dot(columns[rows], slope)
                    term *= factor.take(group, axis=0)
                    eta += term
            else:
                eta = np.dot(self.linear[rows], coefficients)
            if own.offset is not None:
                eta += own.offset[rows, None]
            for number, nodes in self.fields.items():
                eta += references[len(self.model.slots) + number].take(nodes[rows], axis=0)
            return eta

        return at

    def at(self, point: Array) -> Array:
        """eta for one point: a value per row, or a single value if it is constant."""
        values = point[:, None]
        return self.bind(values, self.model.references(values))(slice(None))[:, 0]

    def jacobian(self, point: Array) -> Jacobian:
        model, slot, own = self.model, self.slot, self.rows
        if slot.anchors is None or self.group is None:
            return Jacobian(self.span, self.linear, {})
        references = model.references(point)
        mine = model.grouped.index(slot)
        columns, local = [own.a], {mine: np.ones(len(self.group))}
        if slot.b:
            columns.append(own.b * references[self.index][self.group, None])
            local[mine] += own.b @ point[slot.b.span]
        if slot.W:
            gaps = model.basis_gaps(slot, references)
            columns += [own.x * gap[self.group, None] for gap in gaps]
            effects = point[slot.W.span].reshape(len(gaps), -1) @ own.x.T
            for peer in set(slot.peers):
                rates = self._basis_rates(references, peer)[:, self.group]
                q = model.grouped.index(model.slots[peer])
                local[q] = local.get(q, 0.0) + (rates * effects).sum(axis=0)
        shared = np.hstack(columns) if slot.b or slot.W else own.a
        return Jacobian(slice(self.span.start, self.span.start + shared.shape[1]), shared, local)

    def _basis_rates(self, references: list[Array], peer: int) -> Array:
        step = 1e-4 * self.model.slots[peer].unit
        above, below = (
            self.model.basis_gaps(
                self.slot, [theta + shift * (i == peer) for i, theta in enumerate(references)]
            )
            for shift in (step, -step)
        )
        return (above - below) / (2 * step)


def etas(
    model: Model, rows: Rows, values: Array, references: list[Array]
) -> Callable[[slice], list[Array]]:
    """A function from a stretch of rows to every slot's eta, for draws ``values`` (dim, draws)."""
    bound = [Predictor(model, i, rows).bind(values, references) for i in range(len(model.slots))]
    return lambda stretch: [at(stretch) for at in bound]
