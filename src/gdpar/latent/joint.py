"""The posterior of the inner values given the outer ones, approximated with sparse algebra.

Vectors and matrices span the whole model. An outer value has a unit diagonal and no gradient.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gdpar.arrays import Array
from gdpar.errors import GdparNumericalError
from gdpar.families.special import LOG_ROOT_2PI
from gdpar.inference.curvature import Expansion, blurred_log_likelihood, row_slopes
from gdpar.inference.quadratic import prior_derivatives
from gdpar.latent.sparse import Entries, Factor, elimination_order
from gdpar.model.blocks import Block
from gdpar.model.likelihood import Likelihood
from gdpar.model.predictor import Predictor

NEWTON_STEPS = 100
MOST_STIFFENED = 2_000  # nodes; the stiffening of a field is dense


class Data(NamedTuple):
    """The log likelihood's value, gradient and curvature at ``point``."""

    point: Array
    value: float
    gradient: Array
    curvature: Entries


@dataclass(frozen=True, eq=False)
class Gaussian:
    """One Newton step from ``data.point`` leads to ``mean``, and promises half the decrement."""

    data: Data
    factor: Factor
    mean: Array
    decrement: float


class Joint:
    """The outer values are the scales and hyperparameters, and the family's ``constants`` too."""

    def __init__(self, likelihood: Likelihood, constants: bool = True) -> None:
        self.likelihood = likelihood
        self.model = model = likelihood.model
        self.outer_blocks = [
            b
            for b in model.blocks
            if b.start < model.n_outer or (constants and b.role == "constant")
        ]
        self.inner_blocks = [block for block in model.blocks if block not in self.outer_blocks]
        self.outer = np.r_[tuple(block.span for block in self.outer_blocks)]
        self.is_inner = ~np.isin(np.arange(model.dim), self.outer)
        self.is_linear = all(slot.is_linear for slot in model.slots)
        self.has_normal_priors = all(
            b.prior is None or (b.prior.distribution.name == "normal" and b.prior.link is None)
            for b in self.inner_blocks
        )
        firsts = (slot.reference for slot in model.slots if not slot.position)
        self.is_exact = self.is_linear and self.has_normal_priors and all(b.noise for b in firsts)
        self._places: Array | None = None

    @cached_property
    def constraints(self) -> Array | None:
        rows = [
            np.pad(own, ((0, 0), (block.start, self.model.dim - block.span.stop)))
            for block in self.inner_blocks
            if (own := getattr(block.law, "constraints", None)) is not None
        ]
        return np.vstack(rows) if rows else None

    @cached_property
    def interpolates(self) -> bool:
        """Whether nodes could pass through the outcomes, at a mode where a modelled σ is 0."""
        return any(
            not outcome.family.discrete
            and any(later.slot.spec.modelled for later in outcome.predictors[1:])
            and sum(len(np.unique(nodes)) for nodes in outcome.predictors[0].fields.values())
            > 2 / 3 * len(outcome.y)
            for outcome in self.likelihood.outcomes
        )

    def stiffening(self, data: Data, blocks: list[Block]) -> list[Entries]:
        """Curvature across the constraints, which changes nothing where they hold.

        Two constrained fields of a slot could otherwise trade their levels freely, and the
        factorisation would be singular. The largest needs none: θ's prior holds it.
        """
        cells, seen = [], set()
        for block in sorted(blocks, key=lambda block: -block.size):
            if (own := getattr(block.law, "constraints", None)) is None:
                continue
            if (slot := self.model.owner[block]) in seen and block.size <= MOST_STIFFENED:
                rows, columns, values = data.curvature
                inside = (rows == columns) & (rows >= block.start) & (rows < block.span.stop)
                across = sparse.coo_array(np.abs(values[inside]).sum() / block.size * own.T @ own)
                cells.append(Entries.of(across).shifted(block.start))
            seen.add(slot)
        return cells

    def _design(self, predictor: Predictor, point: Array, size: int) -> Any:
        """The derivatives of a slot's eta in the inner values; None if there are none."""
        span, shared, local = predictor.jacobian(point)
        if span.stop > span.start and not self.is_inner[span.start]:
            return None
        columns = [np.broadcast_to(np.arange(span.start, span.stop), shared.shape)]
        rates = [shared, *local.values()]
        for q in local:
            assert predictor.group is not None
            columns.append(self.model.n_shared + q * self.model.n_groups + predictor.group)
        for number, nodes in predictor.fields.items():
            for part in self.model.fields[number].parts:
                columns.append(part.start + nodes)
                rates.append(np.ones(size))
        table = np.column_stack(rates)
        cells = (
            table.ravel(),
            np.column_stack(columns).ravel(),
            table.shape[1] * np.arange(size + 1),
        )
        return sparse.csr_array(cells, shape=(size, self.model.dim))

    def _designs_at(self, point: Array) -> list[dict[int, tuple[Any, Any]]]:
        return [
            {
                k: (design, design.T.tocsr())
                for k, predictor in enumerate(outcome.predictors)
                if (design := self._design(predictor, point, len(outcome.y))) is not None
            }
            for outcome in self.likelihood.outcomes
        ]

    @cached_property
    def _linear_designs(self) -> list[dict[int, tuple[Any, Any]]]:
        return self._designs_at(self.model.start)

    def designs(self, point: Array) -> list[dict[int, tuple[Any, Any]]]:
        """For each outcome, by slot, the design and its transpose."""
        return self._linear_designs if self.is_linear else self._designs_at(point)

    def slope(self, point: Array) -> Array:
        """The log likelihood's gradient alone."""
        gradient = np.zeros(len(point))
        for outcome, designs in zip(self.likelihood.outcomes, self.designs(point), strict=True):
            slopes = row_slopes(outcome, [p.at(point) for p in outcome.predictors])[1]
            for k, (_, transposed) in designs.items():
                gradient += transposed @ slopes[k]
        return gradient

    def data(self, point: Array, blurs: list[Array] | None = None, positive: bool = False) -> Data:
        """See `Expansion` for ``blurs``. ``positive`` forces every row to curve down."""
        expansion = Expansion(self.likelihood, point, blurs)
        gradient, cells = np.zeros(len(point)), []
        for terms, designs in zip(expansion.terms, self.designs(point), strict=True):
            for k, m in product(designs, repeat=2):
                if k == m:
                    gradient += designs[k][1] @ terms.slope[k]
                elif positive:
                    continue
                weight = np.abs(terms.curvature[k, m]) if positive else terms.curvature[k, m]
                weighted = designs[k][1].copy()
                weighted.data *= weight[weighted.indices]
                cells.append(Entries.of(weighted @ designs[m][0]))
        return Data(point, expansion.value, gradient, Entries.joined(cells))

    def prior(self, point: Array, blocks: list[Block]) -> tuple[Array, Entries]:
        """The gradient and curvature of the priors of ``blocks``."""
        gradient, cells = np.zeros(len(point)), [Entries.diagonal(self.outer, 1.0)]
        for block in blocks:
            own = np.arange(block.start, block.span.stop)
            if block.law:
                precision, mean = block.law.gaussian(point)  # type: ignore[attr-defined]
                gradient[own] += precision.times(mean - point[own])
                cells.append(precision.shifted(block.start))
                continue
            if joint := block.joint:
                gradient[joint.positions] -= joint.precision @ point[joint.positions]
                cells.append(Entries.dense(joint.positions, joint.positions, joint.precision))
                continue
            slope, curvature = prior_derivatives(self.model, block, point)
            gradient[own] += slope
            cells.append(Entries.diagonal(own, curvature))
            if block.role == "anchors":
                means, mean = self.model.group_means, np.r_[self.model.owner[block].mean_span]
                gradient[mean] -= slope @ means
                among = Entries.dense(mean, mean, curvature * means.T @ means)
                across = Entries.dense(own, mean, -curvature * means)
                cells += [among, across, Entries(across.columns, across.rows, across.values)]
        return gradient, Entries.joined(cells)

    def gaussian(self, data: Data, point: Array) -> Gaussian:
        """``point`` may differ from that of ``data`` in values that the likelihood cannot see."""
        gradient, cells = self.prior(point, self.inner_blocks)
        gradient = gradient + data.gradient
        cells = Entries.joined([cells, data.curvature, *self.stiffening(data, self.inner_blocks)])
        if self._places is None:
            last = np.arange(len(point)) < self.model.n_shared
            for block in (block for block in self.inner_blocks if block.law):
                last[block.span] = False
            self._places = elimination_order(cells, last)
        factor = Factor(cells, self._places, self.constraints)
        step = factor.solve(gradient)
        if not np.isfinite(decrement := float(step @ gradient) + 0 * data.value):
            raise np.linalg.LinAlgError("The likelihood is not finite.")
        return Gaussian(data._replace(point=point), factor, point + step, decrement)

    def expand(self, point: Array, blurs: list[Array] | None = None) -> Gaussian:
        with suppress(np.linalg.LinAlgError):
            return self.gaussian(self.data(point, blurs), point)
        return self.gaussian(self.data(point, blurs, positive=True), point)

    def _log_prior(self, point: Array) -> float:
        barriers = (b.prior.barrier(point[b.start]) for b in self.inner_blocks if b.prior)
        return float(self.model.log_prior(point) + sum(barriers))

    def mode(
        self, point: Array, blurs: list[Array] | None = None, within: float = 1e-6
    ) -> Gaussian:
        """Damped Newton steps, until the decrement is ``within``. May raise `LinAlgError`."""
        for _ in range(NEWTON_STEPS):
            found = self.expand(point, blurs)
            # Where b or W meet groups the steps are Gauss-Newton's, whose last digits come slowly.
            if self.is_exact or found.decrement < (within if self.is_linear else 1e-4):
                break
            value = found.data.value + self._log_prior(point)
            for length in 0.5 ** np.arange(30):
                moved = point + length * (found.mean - point)
                rise = blurred_log_likelihood(self.likelihood, moved, blurs) - value
                if rise + self._log_prior(moved) > 1e-4 * length * found.decrement:
                    break
            else:
                break
            point = moved
        return found

    def log_marginal(self, found: Gaussian) -> float:
        """Laplace's log density of the outer values and the data."""
        rank = self.is_inner.sum() - (0 if self.constraints is None else len(self.constraints))
        peak = found.data.value + self._log_prior(found.data.point) + found.decrement / 2
        return peak - found.factor.log_det / 2 + rank * LOG_ROOT_2PI

    def row_sds(self, found: Gaussian, deviations: Array) -> list[dict[int, Array]]:
        """For each outcome, by slot, the spread of each row's eta over ``deviations``."""
        batches = np.array_split(deviations, -(-deviations.shape[1] // 20), axis=1)
        return [
            {
                k: np.sqrt(
                    sum(np.square(design @ b).sum(axis=1) for b in batches) / len(deviations.T)
                )
                for k, (design, _) in designs.items()
            }
            for designs in self.designs(found.data.point)
        ]


def unusable() -> GdparNumericalError:
    return GdparNumericalError(
        "The posterior of the latent fields has no usable curvature. Look for extreme outcomes, "
        "covariates or offsets, or for an outcome that the model reproduces exactly."
    )
