"""Choose how an independence sampler treats effects that are not normal."""

from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from typing import NamedTuple, TypeVar

import numpy as np

from gdpar._util.arrays import Array
from gdpar.laplace.centre import units
from gdpar.mcmc.posterior import ROUGH, Posterior
from gdpar.mcmc.quadrature import Integrated
from gdpar.mcmc.skewness import Skewed, SkewedLevels, large_factors

OTHER_SPREAD = 0.15  # of log weights, from the proposal of the shared values
Kind = TypeVar("Kind", bound=Posterior)


class Form(NamedTuple):
    """A way to write the posterior, the ``spread`` of its log weights, and the cost of a draw."""

    posterior: Posterior
    spread: float
    log_time: float

    @classmethod
    def of(cls, posterior: Posterior, spread: float, other: float) -> "Form":
        # A large misfit lies in the weights' tails. A `Skewed` roughness allows for that already.
        harm = spread if isinstance(posterior, Skewed) else spread * (1 + spread)
        return cls(posterior, spread, np.log(posterior.cost) + 2 * np.hypot(harm, other))


@np.errstate(all="ignore")
def best_form(posterior: Posterior) -> Form:
    """The one that promises the quickest effective draw."""
    has_effects = not posterior.model.is_shared.all() or any(large_factors(posterior))
    if posterior.is_exact or not has_effects:
        return Form.of(posterior, 0.0, OTHER_SPREAD)
    place = posterior.peak.x, posterior.peak.sds, OTHER_SPREAD
    best = quickest(mapped_forms(posterior), *place)
    lattice = np.inf  # the least log time of a lattice, which is fitted only if it could win
    if _may_integrate(posterior):
        best = quickest([replace(rule := _as(Integrated, posterior), axes=0)], *place, best)
        lattice = Form.of(rule, 0.0, OTHER_SPREAD).log_time
    if (best.spread > ROUGH or lattice < best.log_time) and posterior.tracked.tracking:
        best = quickest(mapped_forms(posterior.tracked), *place, best)
    if lattice < best.log_time:
        best = quickest(integrated_forms(posterior), *place, best)
    if isinstance(form := best.posterior, Integrated):
        # A level of zeros is as wide as its scale, so nodes that stay put cut that scale's tail.
        return best._replace(posterior=replace(form, tracking=posterior.tracked.tracking))
    return best


def quickest(
    options: Iterable[Posterior], x: Array, sds: Array, other: float, best: Form | None = None
) -> Form:
    """Of ``options`` from the cheapest, and the ``best`` so far, for ψ within ``sds`` of ``x``.

    ``other`` is the spread of the log weights that no form removes.
    """
    for own in options:
        if best and Form.of(own, 0.0, other).log_time > best.log_time:
            break
        found = Form.of(own, _spread(own, x, sds), other)
        best = found if best is None or found.log_time < best.log_time else best
    assert best is not None
    return best


def _spread(posterior: Posterior, x: Array, sds: Array) -> float:
    """Larger scales leave the effects to the data, so the weights are roughest there."""
    shared = np.flatnonzero(posterior.model.is_shared)
    if any(large_factors(posterior)):  # its levels are spread over all z, so none is held still
        shared = shared[:0]
    rise = 1.5 * np.minimum(sds, units(posterior.marginal) / 2)
    if not isinstance(posterior, Integrated):
        return posterior.roughness(shared, x + rise)
    # Weaker correlations leave more to the axes that a rule skips.
    is_hyper = posterior.marginal.outer.has_role("hyper")
    found = posterior.roughness(shared, x + rise * np.where(is_hyper, -np.sign(x), 1))
    if found > ROUGH:
        return found
    return max(found, posterior.roughness(shared, x + 2 * rise) / 3)  # an error there cuts the tail


def mapped_forms(posterior: Posterior) -> Iterator[Posterior]:
    yield posterior
    if posterior.follows or len(posterior.centre.quadratic.curvature.plan.constraints):
        return
    if not posterior.model.is_shared.all():
        yield _as(Skewed, posterior)
    if any(large_factors(posterior)):
        yield _as(SkewedLevels, posterior)


def integrated_forms(posterior: Posterior) -> list[Integrated]:
    found = _as(Integrated, posterior.tracked)
    return found.settled(found.peak.x, found.peak.sds, np.zeros((1, 1))).rules()


def _may_integrate(posterior: Posterior) -> bool:
    plan = posterior.centre.quadratic.curvature.plan
    has_levels = plan.blocks is not None and not plan.blocks.lead.rotated
    return has_levels and not (posterior.follows or len(plan.constraints))


def _as(kind: type[Kind], posterior: Posterior) -> Kind:
    return kind(**{field.name: getattr(posterior, field.name) for field in fields(Posterior)})
