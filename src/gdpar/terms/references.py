"""`group=`: each group's own reference, θ[g] = μ + u[g]·γ + r[g], with r[g] ~ N(0, τ²)."""

from collections.abc import Iterator

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.rows import Rows
from gdpar.terms.base import Columns, Layout, Term, reported_scale
from gdpar.terms.blocks import Block, Parameter, Slot
from gdpar.terms.precisions import Scaled


def mean_design(rows: Rows, groups: int) -> Array:
    """[1, u[g]] for the ``groups`` known groups, and then for any new ones of ``rows``."""
    covariates = [] if rows.group_covariates is None else [rows.group_covariates]
    return np.hstack([np.ones((groups + len(rows.unseen_levels), 1)), *covariates])


class GroupReferences(Term):
    """The deviations r[g]. μ and γ are among the slot's `Coefficients`."""

    def __init__(self, layout: Layout, slot: Slot) -> None:
        assert slot.deviations is not None
        self.slot, self.block, self.levels = slot, slot.deviations, layout.design.group_levels
        self.means, stem = mean_design(layout.rows, len(self.levels)), "sigma_theta_ref"
        prior = layout.chooser.scale(stem, layout.learned["tau"][slot.index])
        self.scale = layout.scale(slot, stem, stem, slot.unit, prior)
        self.precisions = [Scaled(self.block, self.scale, (layout.design.group_name, self.levels))]

    def columns(self, rows: Rows, slot: int) -> list[Columns]:
        return [Columns(slot, self.block, None, rows.group)] * (slot == self.slot.index)

    def parameters(self, values: Array) -> Iterator[Parameter]:
        yield reported_scale(self.slot, self.scale, values)
        theta = self.slot.theta(values, self.means)
        yield Parameter(self.slot, "theta_ref", {"group": list(self.levels)}, theta)

    def unseen(
        self, values: Array, rows: Rows, generator: np.random.Generator
    ) -> dict[Block, Array]:
        noise = generator.standard_normal((1, len(rows.unseen_levels), values.shape[1]))
        return {self.block: noise * np.exp(values[self.scale.start])} if noise.size else {}
