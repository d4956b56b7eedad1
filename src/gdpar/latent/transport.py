"""`gdpar.inference.transport` for models with fields; `gdpar.latent.stan` writes it in Stan.

Small fields come first, each in a basis that makes both its prior and the likelihood diagonal,
with everything later integrated out. Large ones come last, node by node.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import eigh, null_space

from gdpar.arrays import Array
from gdpar.inference.centre import Centre
from gdpar.inference.posterior import Posterior
from gdpar.inference.quadratic import Quadratic
from gdpar.inference.transport import Stage, Transport, pooled_variance, pooling, shared_stage
from gdpar.latent.joint import Gaussian, Joint, unusable
from gdpar.latent.laws import Weighted
from gdpar.latent.outer import BLUR_DRAWS, Marginal, Peak, find_peak, first_marginal, near_mean
from gdpar.latent.sparse import Entries, Factor, elimination_order
from gdpar.model.blocks import Block
from gdpar.model.likelihood import Likelihood


@dataclass(frozen=True, eq=False)
class FieldStage(Stage):
    """The prior precision of each coordinate is the law's weights times ``diagonals``.

    A constrained field is built whole and then projected; what is removed gets a normal prior.
    """

    diagonals: Any = None  # (coordinates, terms)
    links: tuple[tuple[Block, Any], ...] = ()  # sparse, with earlier anchors and large fields
    blurring: tuple[Weighted, float] | None = None  # a later iid part, and a node's own variance

    @property
    def law(self) -> Weighted:
        assert isinstance(self.block.law, Weighted)
        return self.block.law

    def build(self, transport: Transport, z: Array, values: Array) -> tuple[Array, Array]:
        """The nodes, and the change in the log density."""
        assert self.score is not None and self.cross is not None and self.curvature is not None
        before = values[transport.model.n_outer :][: self.cross.shape[1]]
        pull = self.score[:, None] - np.dot(self.cross, before)
        for earlier, link in self.links:
            pull -= link @ values[earlier.span]
        gain, weights = transport.gain(self, values), self.law.weights(values)
        if self.blurring:
            law, variance = self.blurring
            at_centre = variance + 1 / law.weights(transport.point)[0]
            gain = at_centre / (variance / gain + 1 / law.weights(values)[0])
        precision = self.curvature[:, None] * gain + self.diagonals @ weights
        value = (gain * pull + np.sqrt(precision) * z) / precision
        value = value if self.basis is None else self.basis @ value
        change = -np.log(precision).sum(axis=0) / 2
        if (constraints := self.law.constraints) is not None:
            spare = constraints @ value
            value -= constraints.T @ spare
            change += (len(spare) * np.log(weights[0]) - weights[0] * (spare**2).sum(axis=0)) / 2
        return value, change


@dataclass(frozen=True, eq=False)
class FieldPosterior(Posterior):
    """``peak`` is that of the outer values' marginal, and ``blurs`` led to the centre."""

    joint: Joint
    peak: Peak
    blurs: list[Array] | None


def field_posterior(likelihood: Likelihood) -> FieldPosterior:
    """With a `tgmrf` field there is no transport, which then has no stages."""
    model, joint = likelihood.model, Joint(likelihood)
    with np.errstate(all="ignore"):
        marginal = first_marginal(joint)
        peak = find_peak(marginal)
        found, blurs = near_mean(joint, peak.inner)
        centre = _centre(marginal, peak, found)
        stages: tuple[Stage, ...] = ()
        if all(field.declared.kind != "tgmrf" for field in model.fields):
            whole = Joint(likelihood, constants=False)
            try:
                if len(whole.outer) < len(joint.outer):
                    found = whole.expand(centre.point, blurs)
                stages = _stages(whole, found, centre.spread)
            except np.linalg.LinAlgError as error:
                raise unusable() from error
    transport = Transport(model, centre.point, stages, centre.reach)
    return FieldPosterior(model, likelihood, centre, transport, joint, peak, blurs)


def _centre(marginal: Marginal, peak: Peak, found: Gaussian) -> Centre:
    joint, model, point = marginal.joint, marginal.joint.model, found.data.point
    deviations = found.factor.draw(np.random.default_rng(0), BLUR_DRAWS)
    variances = np.square(deviations).mean(axis=1)
    small = [b for b in joint.inner_blocks if b.start < model.n_shared and not b.law]
    positions = np.r_[tuple(block.span for block in small)]
    variances[positions] = found.factor.variances(positions)
    sds = np.minimum(np.linalg.norm(peak.root, axis=1), 2.0)
    up, down = (marginal.outer(peak.x + side)[0] for side in (sds, -sds))
    variances[joint.outer] = np.square((up - down) / 2)
    shrinkage = {
        block: float(
            np.clip(1 - variances[block.span].mean() / block.prior_variance(point), 1e-9, 1)
        )
        for block in joint.inner_blocks
        if block.scale or block.penalty
    }
    later = [sd.max() for by in joint.row_sds(found, deviations) for k, sd in by.items() if k]
    later += [variances[b.start] ** 0.5 for b in joint.outer_blocks if b.role == "constant"]
    reach, spread = 0.5 + 8 * float(max(later, default=0.0)), np.sqrt(variances[: model.n_shared])
    nothing = Quadratic(*[np.empty(0)] * 4)
    return Centre(point, nothing, spread, shrinkage, {}, reach, peak.value)


def _stages(joint: Joint, found: Gaussian, spread: Array) -> tuple[Stage, ...]:
    model, point = joint.model, found.data.point
    late = [block for block in model.blocks if block.start >= model.n_shared]
    slope, priors = joint.prior(point, late)
    parts = [found.data.curvature, priors, *joint.stiffening(found.data, late)]
    curvature = Entries.joined(parts).matrix(model.dim).tocsr()
    gradient, G = found.data.gradient + slope, model.n_shared
    shared, cross = curvature[:G, :G].toarray(), curvature[G:, :G].toarray()
    stages: dict[Block, Stage] = {}
    data = found.data.curvature.matrix(model.dim).tocsr()
    if late:
        cells = Entries.of(curvature[G:, G:])
        places = elimination_order(cells, np.zeros(model.dim - G, dtype=bool))
        constraints = joint.constraints
        if constraints is not None:
            constraints = constraints[constraints[:, G:].any(axis=1), G:]
            constraints = constraints if len(constraints) else None
        solved = Factor(cells, places, constraints).solve(np.c_[gradient[G:], cross])
        shared -= cross.T @ solved[:, 1:]
        gradient[:G] -= gradient[G:] @ solved[:, 1:]
        stages = _late_stages(joint, late, data, point, solved)
    rest = Quadratic(gradient[:G], shared, np.empty(0), np.empty(0))
    for block in reversed(model.blocks[: len(model.blocks) - len(late)]):
        if block.start < model.n_outer:
            stages[block] = Stage(block, "affine", point[block.span], spread[block.start])
        elif block.law:
            stages[block] = _rotated_stage(joint, block, rest, point, data)
        else:
            stages[block] = shared_stage(model, block, rest, point)
            if (anchors := model.owner[block].anchors) and block.role in ("reference", "gamma"):
                stages[block] = replace(stages[block], pooling=pooling(stages[anchors], point))
    return tuple(stages[block] for block in model.blocks)


def _late_stages(
    joint: Joint, late: list[Block], data: Any, point: Array, solved: Array
) -> dict[Block, Stage]:
    """Each gets the mean that it has, given the shared values, under the sparse Gaussian."""
    model, stages = joint.model, {}
    inner, diagonal = slice(model.n_outer, model.n_shared), data.diagonal()
    # The mean of every value is level − rate·(inner shared values).
    rate = np.vstack([np.zeros((model.n_shared, solved.shape[1] - 1)), solved[:, 1:]])[:, inner]
    level = point + np.r_[np.zeros(model.n_shared), solved[:, 0]] + rate @ point[inner]
    for number, block in reversed(list(enumerate(late))):
        own, law = block.span, block.law
        curvature, terms = np.maximum(diagonal[own], 0), None
        if isinstance(law, Weighted):
            terms = np.column_stack([t.matrix(block.size).diagonal() for t in law.structure.terms])
            precision = curvature + terms @ law.weights(point)
        else:
            precision = curvature + 1 / block.prior_variance(point)
        score, cross = precision * level[own], precision[:, None] * rate[own]
        links = [(b, link) for b in late[:number] if law and (link := data[own, b.span]).nnz]
        for earlier, link in links:
            score += link @ level[earlier.span]
            cross += link @ rate[earlier.span]
            diagonal[earlier.span] -= (1 / precision) @ link.power(2)
        if not law:  # the transport adds the pull of the anchors' prior itself
            mean = np.r_[model.owner[block].mean_span] - model.n_outer
            cross[:, mean] += model.group_means / block.prior_variance(point)
        parts = (point[own], 1.0, None, curvature, score, cross)
        stages[block] = (
            FieldStage(block, "field", *parts, diagonals=terms, links=tuple(links))
            if law
            else Stage(block, "partial", *parts)
        )
    return stages


def _rotated_stage(joint: Joint, block: Block, rest: Quadratic, point: Array, data: Any) -> Stage:
    law, own, before = block.law, block.span, slice(joint.model.n_outer, block.start)
    assert isinstance(law, Weighted)
    terms = np.array([term.matrix(block.size).toarray() for term in law.structure.terms])
    bends, axes = np.linalg.eigh(rest.shared[own, own])
    likelihood = (axes * np.maximum(bends, 0)) @ axes.T
    prior, other = np.tensordot(law.weights(point), terms, 1), point.copy()
    if law.form == "ar1":  # a basis that suits two correlations suits the others nearly
        at = law.hypers[1].start
        other[at] += np.copysign(0.7, point[at])
    free = np.eye(block.size) if law.constraints is None else null_space(law.constraints)
    pair = np.tensordot(law.weights(other), terms, 1), likelihood + prior
    basis = free @ eigh(*(free.T @ matrix @ free for matrix in pair))[1]
    curvature = np.maximum((basis * (likelihood @ basis)).sum(axis=0), 0)
    diagonals, cross = (basis * (terms @ basis)).sum(axis=1).T, basis.T @ rest.shared[own, before]
    score = (rest.gradient[own] + likelihood @ point[own]) @ basis + cross @ point[before]

    # In this basis the posterior precision is the identity, so integrating out is a product.
    rest.shared[before, before] -= cross.T @ cross
    rest.gradient[before] -= ((rest.gradient[own] - prior @ point[own]) @ basis) @ cross
    if law.constraints is not None:
        spare = len(law.constraints)
        basis = np.c_[basis, law.constraints.T]
        curvature, score = (np.pad(part, (0, spare)) for part in (curvature, score))
        cross, diagonals = (
            np.pad(cross, ((0, spare), (0, 0))),
            np.r_[diagonals, np.ones((spare, 1))],
        )
    blurring = None
    if law.form == "shared":
        field = next(field for field in joint.model.fields if block in field.parts)
        later, seen = field.parts[1].law, np.maximum(data.diagonal()[own], 1e-12)
        assert isinstance(later, Weighted)
        blurring = later, pooled_variance(seen, 1 / later.weights(point)[0])
    parts = (point[own], 1.0, basis, curvature, score, cross)
    return FieldStage(block, "field", *parts, diagonals=diagonals, blurring=blurring)
