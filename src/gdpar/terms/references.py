"""`group=`: each group's own reference, θ[g] = μ + u[g]·γ + r[g], with r[g] ~ N(0, τ²)."""

from collections.abc import Iterator

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.rows import Rows
from gdpar.terms.base import Columns, Layout, Term
from gdpar.terms.blocks import Block, Slot
from gdpar.terms.precisions import Correlated, Scaled
from gdpar.terms.reports import Reported, as_held, hyper
from gdpar.terms.source import Source
from gdpar.terms.variables import Quantity


def mean_design(rows: Rows, groups: int) -> Array:
    """[1, u[g]] for the ``groups`` known groups, and then for any new ones of ``rows``."""
    if (covariates := rows.group_covariates) is None:
        return np.ones((groups + len(rows.unseen_levels), 1))
    return np.hstack([np.ones((len(covariates), 1)), covariates])


def stan_groups(source: Source, rows: Rows, slot: int) -> str:
    assert rows.group is not None
    return source.index("group" + source.outcome_suffix(slot), source.rows(slot), rows.group)


class AroundMean(Scaled):
    """In Stan the block's value is θ[g] itself, around a mean with the design ``means``."""

    means: Array

    def stan(self, source: Source) -> None:
        name, mean = self._declare(source)
        source.model.append(f"target += normal_lpdf({name} | {mean}, {self.stan_sds(source)});")

    def stan_gap(self, source: Source) -> str:
        return "({} - {})".format(*self._declare(source))

    def _declare(self, source: Source) -> tuple[str, str]:
        (block,), sd = self.blocks, self.sds(source)
        slot, size = source.slots[block.slot], source.size("groups", block.size)
        text, name = source.value(slot.reference), f"theta_ref{slot.suffix}"
        if slot.gamma:
            kind = f"matrix[{size}, {source.size('group_covariates', slot.gamma.size)}]"
            covariates = source.declare(kind, "X_group", self.means[:, 1:].copy())
            text = f"({text} + {covariates} * {source.value(slot.gamma)})"
        mean = Quantity(text, lambda values: self.means @ values[slot.mean_span])
        if block in source.held:
            deviations = source.vector(block, block.name, size)
            source.transformed_parameters.append(f"vector[{size}] {name} = {text} + {deviations};")
        else:
            source.vector(block, name, size, sd, mean, is_shifted=True)
        source.defined[block] = name
        return name, text


class GroupReferences(Term):
    """The deviations r[g]. μ and γ belong to the slot's `CoefficientTerm`."""

    def __init__(self, layout: Layout, slot: Slot) -> None:
        assert slot.deviations is not None
        self.slot, self.block, self.levels = slot, slot.deviations, layout.design.group_levels
        self.means, stem = mean_design(layout.rows, len(self.levels)), "sigma_theta_ref"
        prior = layout.chooser.scale(stem, layout.learned["tau"][slot.index])
        slots = layout.level_slots(slot, alike=False) or [slot]
        self.scale = layout.common_scale(slots, stem, stem, slot.unit, prior)
        precision = AroundMean(self.block, self.scale, (layout.design.group_name, self.levels))
        precision.means, self.precisions = self.means, [precision]

    def columns(self, rows: Rows) -> list[Columns]:
        return [Columns(self.block, None, rows.group)]

    def reports(self) -> Iterator[Reported]:
        yield hyper(self.slot, self.scale)._replace(name="sigma_theta_ref")
        thetas = as_held(self.slot, "theta_ref", {"group": list(self.levels)}, self.block)
        yield thetas._replace(numpy=lambda values: self.slot.theta(values, self.means))

    def stan(self, source: Source, rows: Rows) -> list[str]:
        return [f"{source.value(self.block)}[{stan_groups(source, rows, self.slot.index)}]"]

    def unseen(
        self, values: Array, rows: Rows, generator: np.random.Generator
    ) -> dict[Block, Array]:
        (precision,), count = self.precisions, len(rows.unseen_levels)
        if not count or precision.blocks[0] is not self.block:
            return {}
        if isinstance(precision, Correlated):  # the references of several slots
            drawn = precision.draw(generator, values, count)
            return dict(zip(precision.blocks, drawn[:, None], strict=True))
        noise = generator.standard_normal((1, count, values.shape[1]))
        return {self.block: noise * np.exp(values[self.scale.start])}
