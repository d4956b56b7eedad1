"""What a table of coefficients adds to the parameters: the intercept, and the groups' mean slopes.

The model's reference is the predictor at the covariates' means, and with b or W a column's slope
is spread over several coefficients. These rows are what ``lm`` or lme4 would print.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.rows import Rows, SlotRows
from gdpar.data.scaling import Terms
from gdpar.model.model import Model
from gdpar.terms.blocks import Parameter, Slot
from gdpar.terms.groups import INTERCEPT
from gdpar.terms.modulation import Modulation

SLOPE = "slope"
LEADING = (INTERCEPT, SLOPE)
_COLLINEAR = 1e-9  # the share of a column's variance that others may leave, and still make it up


def leading_rows(model: Model, rows: Rows, values: Array) -> Iterator[Parameter]:
    """Networks bend each column's effect, so their slots have neither kind of row."""
    for slot in model.modelled:
        if not model.design.slots[slot.index].networks:
            if slot.spec.has_intercept and not slot.has_thresholds:
                yield Parameter(slot, INTERCEPT, {}, _intercept(model, slot, rows, values))
            if not slot.is_linear and (slopes := _slopes(model, slot, rows, values)):
                yield Parameter(slot, SLOPE, {"term": [*slopes]}, np.array([*slopes.values()]))


def _at_zero(terms: Terms) -> Array:
    return (-terms.means @ terms.transform)[None]


def _intercept(model: Model, slot: Slot, rows: Rows, values: Array) -> Array:
    """The predictor where every column, offset and group effect is 0."""

    def theta(peer: Slot) -> Array:
        covariates = model.design.group_covariates
        shift = _at_zero(covariates) @ values[peer.gamma.span] if peer.gamma and covariates else 0
        return values[peer.reference.span] + shift

    columns = [_at_zero(terms) for terms in model.design.slots[slot.index].parts()]
    blocks = (slot.a, slot.b, slot.W) if slot.is_linear else (slot.a,)
    pairs = zip(columns, blocks, strict=False)
    total = sum((own @ values[block.span] for own, block in pairs if block), theta(slot))
    for term in model.of_kind(Modulation, slot):
        origin = replace(rows, slots=(SlotRows(*columns),) * len(rows.slots))
        total = total + term.given({peer: theta(peer) for peer in term.peers}, values, origin)
    return total


def _slopes(model: Model, slot: Slot, rows: Rows, values: Array) -> dict[str, Array]:
    """At the mean reference, for the plain columns of b and W.

    One that the columns of a make up, as x does center(x), adds to their slopes.
    """
    design, own = model.design.slots[slot.index], rows.slots[slot.index]
    (term,), count = model.of_kind(Modulation, slot), values.shape[1]
    thetas = {peer: values[peer.reference.span] for peer in term.peers}
    parts = [(design.b, own.b, thetas[slot] * values[slot.b.span])] if slot.b else []
    if slot.W and term.basis:
        gaps = term.basis.gaps(thetas)
        parts.append(
            (design.x, own.x, (gaps * values[slot.W.span].reshape(len(gaps), -1, count)).sum(0))
        )
    names, found = design.a.names[: design.a.plain], dict[str, Array]()
    additive = design.a.transform[: len(names)] @ values[slot.a.span] if slot.a else values[:0]
    starts = dict(zip(names, additive, strict=True))
    for terms, columns, internal in parts:
        slopes = terms.transform[: terms.plain] @ internal
        shares = _in_terms_of(design.a, own.a, terms, columns)
        for name, slope, share in zip(terms.names, slopes, shares, strict=False):
            targets = {names[j]: share[j] for j in np.flatnonzero(share)} or {name: 1.0}
            for target, size in targets.items():
                found[target] = found.get(target, starts.get(target, 0)) + size * slope
    return found


def _in_terms_of(a: Terms, a_columns: Array, other: Terms, columns: Array) -> Array:
    """For each plain column of ``other``, its coefficients on those of ``a``, or else zeros."""
    ours, theirs = a.names[: a.plain], other.names[: other.plain]
    if not ours or {*theirs} <= {*ours}:
        return np.array([[name == own for own in ours] for name in theirs], dtype=float)
    X, to_units = a_columns[:, : a.plain], a.transform[: a.plain, : a.plain]
    raw = columns[:, : other.plain] @ np.linalg.inv(other.transform[: other.plain, : other.plain])
    products, squares = X.T @ raw, np.vecdot(raw.T, raw.T)
    fitted = np.linalg.lstsq(X.T @ X, products, rcond=None)[0]
    exact = squares - (products * fitted).sum(axis=0) < _COLLINEAR * squares
    shares, sizes = (to_units @ fitted).T, np.linalg.norm(X @ np.linalg.inv(to_units), axis=0)
    return shares * (exact[:, None] & ((shares * sizes) ** 2 > _COLLINEAR * squares[:, None]))
