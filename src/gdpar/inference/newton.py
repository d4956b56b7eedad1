"""Damped Newton steps on the log posterior with the scales held fixed."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from gdpar.arrays import Array
from gdpar.errors import GdparNumericalError
from gdpar.inference.curvature import Expansion, blurred_log_likelihood
from gdpar.inference.quadratic import Factor, Quadratic
from gdpar.model.blocks import Block
from gdpar.model.likelihood import Likelihood
from gdpar.spec.fields import unsupported

LONGEST_STEP = 3.0  # for a dispersion or another later slot's reference, on the link scale


@dataclass(frozen=True, eq=False)
class Local:
    """The objective near ``point``. ``data`` is the likelihood's part of its quadratic."""

    point: Array
    value: float
    expansion: Expansion
    data: Quadratic
    factor: Factor
    step: Array
    decrement: float  # twice the rise that the step promises


class Newton:
    """Maximises the log likelihood plus the log priors of the blocks that move.

    Scales never move, nor do ``fixed`` blocks. The priors of ``flat`` blocks are left out.
    """

    def __init__(
        self, likelihood: Likelihood, fixed: Collection[Block] = (), flat: Collection[Block] = ()
    ) -> None:
        self.likelihood, self.model = likelihood, likelihood.model
        if self.model.fields:
            raise unsupported("An estimator that maximises a likelihood")
        moving = [b for b in self.model.blocks if b.role != "scale" and b not in fixed]
        self.penalised = [block for block in moving if block not in flat]
        free = np.zeros(self.model.dim, dtype=bool)
        for block in moving:
            free[block.span] = True
        self.free = free[: self.model.n_shared]
        self.held_anchors = [block for block in fixed if block.role == "anchors"]
        self.later = [slot.reference.start for slot in self.model.slots if slot.position]

    def log_prior(self, point: Array) -> float:
        total = 0.0
        for block in self.penalised:
            total += float(self.model.block_log_prior(block, point))
            if block.prior:
                total += float(block.prior.barrier(point[block.start]))
        return float(total)

    def local(self, point: Array, blurs: list[Array] | None = None) -> Local:
        with np.errstate(all="ignore"):
            expansion = Expansion(self.likelihood, point, blurs)
            for positive in (False, True):
                data = expansion.quadratic(positive)
                total = data.copy()
                for block in self.penalised:
                    total.add_prior(self.model, block, point)
                for block in self.held_anchors:
                    total.hold(self.model, block)
                with suppress(np.linalg.LinAlgError):
                    factor = Factor(total, self.free)
                    step = factor.solve(total.gradient)
                    value, rise = expansion.value + self.log_prior(point), step @ total.gradient
                    if np.isfinite(value + rise):
                        return Local(point, value, expansion, data, factor, step, float(rise))
        remedy = "Look for extreme outcomes, covariates or offsets."
        if any(not (own.family.discrete or (own.y % 1).any()) for own in self.likelihood.outcomes):
            remedy = (
                "The outcome has only whole numbers, on which the density of a continuous family "
                f"can grow without bound. For counts, use a family for counts. {remedy}"
            )
        raise GdparNumericalError(
            "The likelihood has no usable curvature: it is not finite, or is flat in some "
            f"direction. {remedy}"
        )

    def advance(self, local: Local, blurs: list[Array] | None = None) -> Array | None:
        """The point after one step, halved until it climbs; None if no step does."""
        longest = np.abs(local.step[self.later]).max(initial=0.0)
        length = LONGEST_STEP / max(longest, LONGEST_STEP)
        rounding = 1e-13 * (1 + abs(local.value))
        with np.errstate(all="ignore"):
            for _ in range(40):
                point = local.point + length * local.step
                value = blurred_log_likelihood(self.likelihood, point, blurs)
                rise = value + self.log_prior(point) - local.value
                if rise >= 1e-4 * length * local.decrement - rounding:
                    return point
                length /= 2
        return None

    def maximise(self, start: Array, tolerance: float = 1e-12, steps: int = 200) -> Local:
        """Climb until the decrement is below ``tolerance``, or below what rounding allows."""
        local = self.local(start)
        for _ in range(steps):
            if local.decrement < tolerance:
                return local
            point = self.advance(local)
            after = local if point is None else self.local(point)
            # At the level of rounding, the decrement can creep down for ever.
            if local.decrement - min(1e-12, local.decrement / 10) <= after.decrement < 1e-4:
                return local
            if point is None:
                break
            local = after
        raise GdparNumericalError(
            f"Newton's method did not converge: the log density could still rise by about "
            f"{local.decrement / 2:.3g}. The maximum may lie at infinity."
        )
