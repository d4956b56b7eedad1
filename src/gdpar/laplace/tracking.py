"""Let the likelihood's quadratic follow the learned scales.

With few rows for each level, a larger scale spreads the predictors, which lowers the rows' averaged
information and moves the effects further than one quadratic says. Both are measured by settling the
variational approximation again at a slightly larger scale.
"""

from collections.abc import Callable

import numpy as np

from gdpar._util.arrays import Array
from gdpar.laplace.centre import Centre, averaging_sds
from gdpar.laplace.marginal import Local, Marginal
from gdpar.laplace.quadratic import Quadratic

NUDGE = 0.1  # of a log scale
PASSES = 5  # Newton steps in which the approximation settles


def tracked(centre: Centre, values: Array, refined: Callable[[Local], Local]) -> Quadratic:
    """A quadratic for drawing from, at the ψ of ``values``. Its marginal is not to be used.

    Each variational approximation is ``refined`` before it is used.
    """
    marginal, plan = centre.marginal, centre.quadratic.curvature.plan
    scales = [b.start for b in marginal.outer.blocks if b.role == "scale"]
    with np.errstate(all="ignore"):
        local, sds = _settled(marginal, values, centre.sds)
        found, others = Quadratic(marginal, local := refined(local), sds, plan, rough=True), []
        for at in scales:
            values = local.values + NUDGE * (np.arange(len(local.values)) == at)[:, None]
            values = found.at(marginal.outer.free(values), False).mean
            others.append(refined(_settled(marginal, values, sds)[0]))
        return found.following(np.array(scales, dtype=np.intp), others)


def _settled(
    marginal: Marginal, values: Array, sds: list[Array] | None
) -> tuple[Local, list[Array] | None]:
    for _ in range(PASSES):
        local = marginal.usable(marginal.expand(values, sds))
        values = marginal.advance(local, sds)[0]
        sds = averaging_sds(marginal, local.values[:, 0], local.factor)
    return marginal.usable(marginal.expand(values, sds)), sds
