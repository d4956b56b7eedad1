"""The linear map from a formula's raw columns to the columns that the priors apply to."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.columns import TermColumns
from gdpar.data.contrasts import haar, to_units
from gdpar.data.smooths import Curve, Penalty
from gdpar.errors import GdparInputError
from gdpar.linalg.indexed import IndexedMatrix, dense_part
from gdpar.spec.terms import parse_terms

Scaling: TypeAlias = Literal["centre", "sd", "whiten"]

# A spread this small beside the mean is rounding error.
_CONSTANT = 1e-14
# A direction with this share of the variance is left as it is, for the Gram test to name.
_SINGULAR = 1e-13
_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True, eq=False)
class Terms:
    """The learned columns of ``formula``: internal = (raw - means) @ transform.

    The user's coefficients are therefore ``transform @ internal coefficients``. With large factors,
    the transform and the internal columns are each an `IndexedMatrix`.
    """

    names: tuple[str, ...]
    means: Array
    transform: Array
    formula: str = "~1"
    curves: tuple[Curve, ...] = ()

    @property
    def plain(self) -> int:
        """How many columns come before those of the smooths."""
        return self.curves[0].start if self.curves else len(self.names)

    @property
    def free(self) -> int:
        """How many columns come before the penalised ones."""
        return self.penalties[0].start if self.curves else len(self.names)

    @property
    def penalties(self) -> list[Penalty]:
        return [penalty for curve in self.curves for penalty in curve.penalties]

    @property
    def indexed(self) -> list[slice]:
        """The columns of each large factor."""
        return [own.span for own in getattr(self.transform, "factors", ())]

    @property
    def places(self) -> Any:
        """The other columns."""
        return getattr(self.transform, "places", slice(None))

    @property
    def core(self) -> Array:
        """Their transform."""
        return dense_part(self.transform)[self.places]

    def with_core(self, core: Array, indexed: list[slice]) -> "Terms":
        transform: Any = to_units(core, self.means, indexed) if indexed else core
        return replace(self, transform=transform)

    def stretch(self, penalty: Penalty) -> float:
        """A penalty's raw coefficients over its internal ones."""
        return float(self.transform[penalty.start, penalty.start])

    def internal(self, raw: Any) -> Any:
        """The internal columns. ``raw`` is overwritten."""
        if not isinstance(raw, IndexedMatrix):
            raw -= self.means
            return _transformed(raw, np.asarray(self.transform))
        return self.coded(raw, _transformed(raw.dense - self.means[self.places], self.core))

    def coded(self, raw: IndexedMatrix, dense: Array) -> IndexedMatrix:
        """The internal ``dense`` columns, with the contrasts of the factors of ``raw``."""
        factors = (own._replace(coding=haar(self.means[own.span])) for own in raw.factors)
        return IndexedMatrix(dense, tuple(factors))


def _transformed(centred: Array, transform: Array) -> Array:
    diagonal = transform.diagonal()
    if np.count_nonzero(transform) == np.count_nonzero(diagonal):
        centred *= diagonal
    else:
        for block in row_blocks(*centred.shape):
            centred[block] = centred[block] @ transform
    return centred


def row_blocks(rows: int, columns: int) -> list[slice]:
    step = max(_BLOCK_CELLS // max(columns, 1), 2048)
    return [slice(start, start + step) for start in range(0, rows, step)]


def gram(matrix: Array, weights: Array | None) -> Array:
    """Z' diag(weights) Z, without a weighted copy of Z. It is sparse if Z is indexed."""
    if isinstance(matrix, IndexedMatrix):
        return matrix.cross(matrix, weights)
    if weights is None:
        return matrix.T @ matrix
    total = np.zeros((matrix.shape[1],) * 2)
    for block in row_blocks(*matrix.shape):
        part = matrix[block] * np.sqrt(weights[block, None])
        total += part.T @ part
    return total


def learn_terms(
    formula: str,
    names: tuple[str, ...],
    raw: Array,
    blocks: list[TermColumns],
    scaling: Scaling,
    weights: Array | None,
    curves: tuple[Curve, ...] = (),
) -> tuple[Terms, Any]:
    """Terms, and their internal columns written over ``raw``. A constant column becomes zero.

    Moments are weighted, so that a weight of 2 acts as a row written twice.
    """
    total = len(raw) if weights is None else float(weights.sum())
    if isinstance(raw, IndexedMatrix):
        own = tuple(names[j] for j in raw.places)
        terms, dense = learn_terms(
            formula, own, raw.dense, _among(raw.places, blocks), scaling, weights
        )
        means = raw.transposed_times(np.ones(len(raw)) if weights is None else weights) / total
        means[raw.places] = terms.means
        terms = replace(terms, names=names, means=means, curves=curves)
        terms = terms.with_core(terms.transform, [own.span for own in raw.factors])
        return terms, terms.coded(raw, dense)
    with np.errstate(all="ignore"):
        means = (raw.sum(axis=0) if weights is None else _weighted_sums(raw, weights)) / total
        if not parse_terms(formula).intercept:  # a smooth has no constant either way
            means[: curves[0].start if curves else None] = 0
        raw -= means
        covariance = gram(raw, weights) / total
    sd = np.sqrt(covariance.diagonal())
    if not np.isfinite(sd).all():
        name = names[np.argmin(np.isfinite(sd))]
        raise GdparInputError(f"The values of {name!r} are too large. Use larger units.")
    constant = sd <= _CONSTANT * np.abs(means)
    raw[:, constant] = covariance[constant] = covariance[:, constant] = 0
    sd[constant] = 1
    if scaling == "whiten":
        transform = _whitening(covariance / np.outer(sd, sd), blocks) / sd[:, None]
    elif scaling == "sd":
        transform = np.diag(np.sqrt(max(total - 1, total / 2) / total) / sd)
    else:
        transform = np.eye(len(names))
    for block in blocks:
        if block.penalised:
            transform[:, block.columns] = _wiggles(covariance, sd, block)
        elif block.heights and scaling == "whiten":
            own = block.columns
            transform[own, own] = _exchangeable(covariance[own, own])
    return Terms(names, means, transform, formula, curves), _transformed(raw, transform)


def from_origin(terms: Terms, columns: Array, raw: Array) -> tuple[Terms, Array]:
    """With each plain column measured from 0, or from its nearest value if it stays on one side."""
    means, plain = terms.means.copy(), raw[:, : terms.plain]
    means[: terms.plain] = np.clip(0, plain.min(axis=0), plain.max(axis=0))
    return recentred(terms, columns, means)


def recentred(terms: Terms, columns: Array, means: Array) -> tuple[Terms, Array]:
    """About other ``means``. Factors are sparse only about their own."""
    transform = np.asarray(terms.transform)
    moved = columns + (terms.means - means) @ transform
    return replace(terms, means=means, transform=transform), moved


def _among(places: Array, blocks: list[TermColumns]) -> list[TermColumns]:
    """The blocks, counted among the columns at ``places``. Those of other columns become empty."""

    def moved(span: slice) -> slice:
        return slice(*np.searchsorted(places, [span.start, span.stop]).tolist())

    return [
        replace(b, columns=moved(b.columns), margins=tuple(map(moved, b.margins))) for b in blocks
    ]


def _exchangeable(covariance: Array) -> Array:
    """Give all of a B-spline's heights, the omitted first one too, the same prior.

    Whitening would widen the prior where rows are few, and let the curve swing at its ends.
    """
    size = len(covariance)
    root = np.eye(size) + (np.sqrt(size + 1) - 1) / size
    return root / (np.sqrt(np.trace(root @ covariance @ root) / size) or 1.0)


def _wiggles(covariance: Array, sd: Array, block: TermColumns) -> Array:
    """Take from penalised columns what their margins explain, and give them one total variance.

    The penalty stays a sum of squares, and its scale becomes the typical size of the wiggles.
    """
    own, margins = np.r_[block.columns], np.r_[block.margins]
    scaled = covariance[margins] / sd[margins, None]
    explained = np.linalg.lstsq(scaled[:, margins] / sd[margins], scaled[:, own], rcond=1e-12)[0]
    total = covariance[own, own].sum()
    left = max(total - (scaled[:, own] * explained).sum(), 1e-10 * total) or 1.0
    columns = np.zeros((len(sd), len(own)))
    columns[own], columns[margins] = np.eye(len(own)), -explained / sd[margins, None]
    return columns / np.sqrt(left)


def _weighted_sums(raw: Array, weights: Array) -> Array:
    """Pairwise sums: a dot product's rounding error would hide a constant column."""
    return np.array([(column * weights).sum() for column in raw.T])


def _whitening(correlation: Array, blocks: list[TermColumns]) -> Array:
    """Take from each term what its margins explain, and make the rest white.

    Each term then spans the same space whatever the reference levels and the origins of the
    covariates, and an exchangeable prior on white columns depends only on that space.
    """
    transform = np.eye(len(correlation))
    for block in blocks:
        own = np.r_[block.columns]
        if block.penalised or len(own) < (1 if block.margins else 2):
            continue
        margins = np.r_[block.margins] if block.margins else own[:0]
        cross = correlation[np.ix_(margins, own)]
        explained = np.linalg.lstsq(correlation[np.ix_(margins, margins)], cross, rcond=1e-15)[0]
        values, vectors = np.linalg.eigh(correlation[np.ix_(own, own)] - cross.T @ explained)
        if (values > _SINGULAR * (1 + (explained**2).sum())).all():
            root = (vectors / np.sqrt(values)) @ vectors.T
            transform[np.ix_(own, own)] = root
            transform[np.ix_(margins, own)] = -explained @ root
    return transform
