"""The likelihood's gradient and curvature, from differences of any family's density in eta."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations, product

import numpy as np

from gdpar.arrays import Array
from gdpar.inference.quadratic import Quadratic
from gdpar.model.likelihood import Likelihood, Outcome
from gdpar.model.predictor import Jacobian

STEP = 2e-3


@dataclass(frozen=True)
class _RowTerms:
    """Weighted derivatives of each row's log density in its slots' predictors."""

    slope: Array  # (slots, n)
    curvature: Array  # (slots, slots, n)
    jacobians: list[Jacobian]


class Expansion:
    """The log likelihood near a point.

    With ``blurs``, each row's density is averaged over its first predictor ± its blur. That
    stands for the predictor's posterior spread, and moves the optimum from the joint mode, which
    can be far from the posterior's mass, to about its mean.
    """

    def __init__(self, likelihood: Likelihood, point: Array, blurs: list[Array] | None) -> None:
        self.likelihood = likelihood
        self.value = 0.0
        self.terms = []
        for k, outcome in enumerate(likelihood.outcomes):
            value, slope, curvature = _differences(outcome, point, blurs[k] if blurs else None)
            jacobians = [predictor.jacobian(point) for predictor in outcome.predictors]
            self.value += value + outcome.constant
            self.terms.append(_RowTerms(slope, curvature, jacobians))

    def quadratic(self, positive: bool = False) -> Quadratic:
        """Gauss-Newton where b or W meet groups. ``positive`` forces every row to curve down."""
        total = Quadratic.zero(self.likelihood.model)
        for outcome, terms in zip(self.likelihood.outcomes, self.terms, strict=True):
            _accumulate(total, terms, outcome.rows.group, positive)
        return total


def blurred_log_likelihood(
    likelihood: Likelihood, point: Array, blurs: list[Array] | None
) -> float:
    """`Expansion.value` without the derivatives."""
    if blurs is None:
        return float(likelihood(point[:, None])[0])
    total = 0.0
    for outcome, blur in zip(likelihood.outcomes, blurs, strict=True):
        etas = [predictor.at(point) for predictor in outcome.predictors]
        centre = np.zeros((len(etas), 1))
        total += _stencil_values(outcome, etas, etas, centre, blur).sum() + outcome.constant
    return total


def row_slopes(outcome: Outcome, etas: list[Array]) -> tuple[Array, Array]:
    """Each row's weighted log density, and its slope (slots, n) in each of any ``etas``."""
    steps, axes = _steps(outcome, etas), np.eye(len(etas))
    values = _stencil_values(outcome, etas, steps, np.c_[np.zeros(len(etas)), axes, -axes], None)
    up, down = np.split(values.T[1:], 2)
    return values[:, 0], (up - down) / (2 * np.array(np.broadcast_arrays(*steps)))


@cache
def _stencil(slots: int) -> tuple[Array, Array, Array]:
    """Five-point differences along each axis and each sum of two axes, which gives cross terms.

    Returns the offsets (slots, points), and weights of the points for the slope and curvature.
    """
    axes = np.eye(slots)
    pairs = list(combinations(range(slots), 2))
    directions = np.array([*axes, *(axes[k] + axes[m] for k, m in pairs)])
    offsets = np.hstack([np.zeros((slots, 1)), np.kron(directions.T, [-2, -1, 1, 2])])
    first = np.kron(np.eye(len(directions)), np.array([1, -8, 8, -1]) / 12)
    second = np.kron(np.eye(len(directions)), np.array([1, -16, -16, 1]) / 12)
    curvature = np.empty((slots, slots, second.shape[1]))
    for k in range(slots):
        curvature[k, k] = second[k]
    for (k, m), both in zip(pairs, second[slots:], strict=True):
        curvature[k, m] = curvature[m, k] = (both - second[k] - second[m]) / 2
    return offsets, first[:slots], curvature


def _steps(outcome: Outcome, etas: list[Array]) -> list[Array]:
    family, slot = outcome.family, outcome.predictors[0].slot
    steps = [np.full(1, STEP)] * len(etas)
    if family.links[0].name == "identity":
        has_scale = any(family.in_outcome_units[1:])
        width = family.links[1].inverse(etas[1]) if has_scale else np.full(1, slot.unit)
        # A normal log density is quadratic, so a long step is exact and has the least rounding.
        step = width if family.normal else STEP * width
        steps[0] = (etas[0] + step) - etas[0]  # representable even when eta is huge
    return steps


def _stencil_values(
    outcome: Outcome, etas: list[Array], steps: list[Array], offsets: Array, blur: Array | None
) -> Array:
    """Each row's weighted log density at each point of a stencil: (n, points)."""
    values = np.empty((len(outcome.y), offsets.shape[1]))
    for rows in outcome.stretches(offsets.shape[1]):
        first, *others = (
            _column(eta, rows) + _column(step, rows) * offset
            for eta, step, offset in zip(etas, steps, offsets, strict=True)
        )
        if blur is None:
            values[rows] = outcome.logpdf(rows, [first, *others])
        else:
            sides = (first + blur[rows, None], first - blur[rows, None])
            values[rows] = sum(outcome.logpdf(rows, [side, *others]) for side in sides) / 2
    return values if outcome.rows.weights is None else values * outcome.rows.weights[:, None]


def _column(values: Array, rows: slice) -> Array:
    return values[rows, None] if len(values) > 1 else values[:, None]


def _differences(outcome: Outcome, point: Array, blur: Array | None) -> tuple[float, Array, Array]:
    etas = [predictor.at(point) for predictor in outcome.predictors]
    offsets, first, second = _stencil(len(etas))
    steps = _steps(outcome, etas)
    values = _stencil_values(outcome, etas, steps, offsets, blur)
    rises = (values[:, 1:] - values[:, :1]).T
    slope, curvature = first @ rises, second @ rises
    for k, step in enumerate(steps):
        slope[k] /= step
        curvature[k] /= step
        curvature[:, k] /= step
    return float(values[:, 0].sum()), slope, curvature


def _accumulate(total: Quadratic, terms: _RowTerms, group: Array | None, positive: bool) -> None:
    J, _, G = total.cross.shape

    def by_group(values: Array) -> Array:
        assert group is not None
        return np.bincount(group, values, minlength=J)

    for one, slope in zip(terms.jacobians, terms.slope, strict=True):
        total.gradient[one.span] += slope @ one.shared
        for q, rate in one.local.items():
            total.gradient[G + q * J : G + (q + 1) * J] += by_group(slope * rate)
    for (k, one), (m, other) in product(enumerate(terms.jacobians), repeat=2):
        if positive and k != m:
            continue
        weight = np.abs(terms.curvature[k, m]) if positive else terms.curvature[k, m]
        if k == m and weight.min() >= 0:  # a symmetric product takes half the work
            scaled = one.shared.T * np.sqrt(weight)
            total.shared[one.span, one.span] += scaled @ scaled.T
        else:
            total.shared[other.span, one.span] += (other.shared.T * weight) @ one.shared
        for q, rate in one.local.items():
            for j, column in enumerate(other.shared.T, other.span.start):
                total.cross[:, q, j] += by_group(column * weight * rate)
            for r, other_rate in other.local.items():
                total.local[:, q, r] += by_group(weight * rate * other_rate)
