"""The thresholds of an ordinal outcome, as R's ordinal::clm and MASS::polr report them."""

from collections.abc import Iterator

import numpy as np

from gdpar._util.arrays import Array
from gdpar.families.ordinal import Ordinal
from gdpar.terms.base import Layout
from gdpar.terms.blocks import Block, Slot
from gdpar.terms.coefficients import CoefficientTerm
from gdpar.terms.modulation import Basis
from gdpar.terms.reports import Reported
from gdpar.terms.source import Source


def threshold_priors(prefix: str, reference: str) -> str:
    """What to write in place of a prior on the thresholds."""
    centre = prefix + reference
    example = {centre: "normal(0, 2)", f"{prefix}gap*": "lognormal(0, 1)"}
    return (
        f"Thresholds take priors through {centre}, which is minus their mean at the columns' "
        f"means, and the distances gap1, gap2, ... between them, as in coefs={example}."
    )


class WithThresholds(CoefficientTerm):
    """It also reports each threshold, less the predictor where all plain columns are 0."""

    def __init__(self, layout: Layout, slot: Slot, basis: Basis | None) -> None:
        super().__init__(layout, slot, basis)
        family = slot.family
        assert isinstance(family, Ordinal)
        self.family = family
        self.gaps = layout.slots[slot.index + family.first_gap : slot.index + len(family.slots)]

    def _origin(self, slot: Slot) -> Iterator[tuple[Block, Array]]:
        """Each block of coefficients, and its internal columns where the user's are 0."""
        own = self.design.slots[slot.index]
        pairs = [(slot.gamma, self.design.group_covariates), (slot.a, own.a)]
        for block, terms in pairs + [(slot.b, own.b), (slot.W, own.x)] * (not slot.deviations):
            if block and terms and terms.plain:
                row = -terms.means[: terms.plain] @ terms.transform[: terms.plain]
                yield block, np.pad(row, (0, block.size - len(row)))

    def _intercept(self, slot: Slot, values: Array) -> Array:
        shifts = (row @ values[block.span] for block, row in self._origin(slot))
        return sum(shifts, values[slot.reference.start])

    def _stan_intercept(self, slot: Slot, source: Source) -> str:
        parts = [source.value(slot.reference)]
        for block, row in self._origin(slot):
            size = source.length(block)
            note = "the scaled columns where the data's are 0"
            name = source.declare(f"row_vector[{size}]", f"origin_{block.name}", row, note)
            parts.append(f"{name} * {source.value(block)}")
        return " + ".join(parts)

    def reports(self) -> Iterator[Reported]:
        yield from super().reports()
        slot, link, loadings = self.slot, self.family.gap.scale, self.family.loadings

        def numpy(values: Array) -> Array:
            gaps = np.reshape([self._intercept(g, values) for g in self.gaps], (-1, len(values.T)))
            return loadings @ link.inverse(gaps) - self._intercept(slot, values)

        def stan(source: Source) -> str:
            gaps = [link.stan_inverse(self._stan_intercept(gap, source)) for gap in self.gaps]
            first = f"{self.family.stan_first_cut(gaps)} - ({self._stan_intercept(slot, source)})"
            return f"cumulative_sum([{', '.join([first, *gaps])}]')"

        axes = {"term": self.family.threshold_names}
        yield Reported(slot, "threshold", axes, numpy, stan, f"threshold{slot.suffix}")
