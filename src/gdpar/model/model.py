"""The model: every parameter, its prior, and how references enter the predictors."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gdpar.arrays import Array
from gdpar.design.rows import Rows
from gdpar.families.base import Family
from gdpar.families.special import LOG_ROOT_2PI
from gdpar.model.blocks import Block, Slot
from gdpar.spec.distributions import Distribution
from gdpar.spec.prior import Prior

if TYPE_CHECKING:
    from gdpar.latent.fields import Field


@dataclass(frozen=True, eq=False)
class Model:
    """Blocks lie in the order in which a sampler builds them, each given the earlier ones.

    The first ``n_outer`` values are the scales and each normal outcome's constant σ. The
    group anchors come from ``n_shared`` on, and last the large fields, whose role is "nodes".
    """

    families: tuple[Family, ...]
    slots: tuple[Slot, ...]
    blocks: tuple[Block, ...]
    n_outer: int
    group_means: Array  # (groups, 1 + group covariates): the design of the anchors' mean
    start: Array  # a rough point from which to search
    declared: Prior
    calibration: dict[str, list]  # what was learned from the outcome; see `build_model`
    fields: tuple["Field", ...] = ()

    @property
    def dim(self) -> int:
        return len(self.start)

    @property
    def n_groups(self) -> int:
        return len(self.group_means)

    @cached_property
    def modelled(self) -> tuple[Slot, ...]:
        """The slots that are not constants."""
        return tuple(slot for slot in self.slots if slot.spec.modelled)

    @cached_property
    def grouped(self) -> tuple[Slot, ...]:
        """The slots that have group anchors, in the order of their blocks."""
        owners = {slot.anchors: slot for slot in self.slots}
        return tuple(owners[block] for block in self.blocks if block.role == "anchors")

    @property
    def is_coupled(self) -> bool:
        """Whether one outcome's W reads the references of another."""
        bases = (slot.spec.basis for slot in self.grouped)
        return any(basis and basis.coupled(len(self.families)) for basis in bases)

    @cached_property
    def n_shared(self) -> int:
        return self.dim - sum(b.size for b in self.blocks if b.role in ("anchors", "nodes"))

    @cached_property
    def owner(self) -> dict[Block, Slot]:
        """The slot that each block belongs to."""
        owners = {}
        for slot in self.slots:
            for block in (slot.reference, slot.gamma, slot.anchors, *slot.coefficients):
                for member in (block, *block.parts) if block else ():
                    owners[member] = owners[member.scale or member] = slot
        for field in self.fields:
            owners |= dict.fromkeys((*field.hypers, *field.parts), self.slots[field.slot])
        return owners

    @property
    def prior(self) -> Prior:
        """The declared prior, with the distributions that were really used."""
        used = []
        for block in self.blocks:
            if block.prior:
                text = _rounded(block.prior.distribution)
                used.append((block.label + self._link_note(block), text))
            elif block.joint:
                text = f"weak joint normal, from pseudo-observations of sd {block.joint.sd:.4g}"
                used.append((block.label, text))
        return replace(self.declared, used=tuple(used))

    def _link_note(self, block: Block) -> str:
        on_link = block.role == "constant" and block.prior and block.prior.link is None
        slot = self.owner[block]
        return f" ({slot.family.links[slot.position].name} scale)" if on_link else ""

    def slots_of(self, coordinate: int) -> list[int]:
        return [i for i, slot in enumerate(self.slots) if slot.spec.coordinate == coordinate]

    def prior_mean(self, block: Block, values: Array) -> Array | float:
        """The mean of a block with a learned scale, given the earlier values."""
        if block.role != "anchors":
            return 0.0
        return np.dot(self.group_means, values[self.owner[block].mean_span])

    def block_log_prior(self, block: Block, values: Array) -> Array:
        if block.law:
            return block.law.log_density(values[block.span], values)
        if block.joint:
            return block.joint.log_density(values)
        if block.scale is None:
            assert block.prior is not None
            return block.prior.logpdf(values[block.span]).sum(axis=0)
        log_scale = values[block.scale.start]
        gap = values[block.span] - self.prior_mean(block, values)
        squares = np.einsum("i...,i...->...", gap, gap)
        return -0.5 * squares * np.exp(-2 * log_scale) - block.size * (log_scale + LOG_ROOT_2PI)

    def log_prior(self, values: Array) -> Array:
        return np.sum([self.block_log_prior(block, values) for block in self.blocks], axis=0)

    def sample_prior(self, generator: np.random.Generator, draws: int) -> Array:
        values = np.empty((self.dim, draws))
        for block in self.blocks:
            if block.law:
                values[block.span] = block.law.sample(generator, values)
            elif block.joint:
                values[block.span] = block.joint.sample(generator, values)
            elif block.scale is None:
                assert block.prior is not None
                values[block.span] = block.prior.sample(generator, (block.size, draws))
            else:
                noise = generator.standard_normal((block.size, draws))
                scale = np.exp(values[block.scale.start])
                values[block.span] = self.prior_mean(block, values) + scale * noise
        return values

    def references(
        self, values: Array, rows: Rows | None = None, generator: np.random.Generator | None = None
    ) -> list[Array]:
        """Each slot's θ: one row per group, or a single row. Then each field's nodes.

        Groups of ``rows`` that the fit has not seen get one draw from their prior for each draw,
        and new nodes one given the known ones.
        """
        thetas = [values[(slot.anchors or slot.reference).span] for slot in self.slots]
        for number, field in enumerate(self.fields):
            if rows is not None and (new := rows.unseen_nodes[number]):
                assert generator is not None
                thetas.append(field.extended(values, new, generator))
            else:
                thetas.append(field.at_nodes(values))
        if rows is None or not rows.unseen_levels:
            return thetas
        assert generator is not None
        means = group_means(len(rows.unseen_levels) + self.n_groups, rows)[self.n_groups :]
        for i, slot in enumerate(self.slots):
            if slot.anchors and slot.anchors.scale:
                noise = generator.standard_normal((len(means), values.shape[1]))
                fresh = means @ values[slot.mean_span]
                fresh += np.exp(values[slot.anchors.scale.start]) * noise
                thetas[i] = np.vstack([thetas[i], fresh])
        return thetas

    def basis_gaps(self, slot: Slot, references: list[Array]) -> Array:
        """B(θ) − B(anchor) for each basis function of W, stacked on a new first axis."""
        assert slot.spec.basis is not None
        thetas = np.broadcast_arrays(*(references[i] for i in slot.peers))
        anchors = [np.full((1,) * thetas[0].ndim, self.slots[i].anchor) for i in slot.peers]
        at_theta, at_anchor = (
            np.array(slot.spec.basis.values(at, slot.spec.coordinate)) for at in (thetas, anchors)
        )
        gaps = at_theta - at_anchor
        if slot.whitening is not None:
            gaps = np.tensordot(slot.whitening.T, gaps, axes=1)
        theta = thetas[slot.spec.coordinate]
        features = [network.gaps(theta, slot.anchor, gaps) for network in slot.networks]
        return np.concatenate([gaps, *features]) if features else gaps


def _rounded(distribution: Distribution) -> str:
    """Arguments to a thousandth of the last one, which is the scale of the data-driven priors."""
    *others, scale = distribution.args
    digits = 3 - math.floor(math.log10(abs(scale) or 1))
    exact = all(value == float(f"{value:.8g}") for value in distribution.args)
    arguments = tuple(round(value, max(digits, 0)) for value in (*others, scale))
    return str(distribution if exact else Distribution(distribution.name, arguments))


def group_means(groups: int, rows: Rows) -> Array:
    covariates = [] if rows.group_covariates is None else [rows.group_covariates]
    return np.hstack([np.ones((groups, 1)), *covariates])
