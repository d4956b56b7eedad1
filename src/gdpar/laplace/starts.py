"""Where else has the posterior mass? Terms, priors and families give starts to search from."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gdpar._util.arrays import Array, in_batches
from gdpar.errors import GdparNumericalError
from gdpar.laplace.centre import Centre, find_centre, predictor_sds
from gdpar.laplace.family_starts import circular_starts, resistant_starts
from gdpar.laplace.marginal import Marginal
from gdpar.terms.base import Start
from gdpar.terms.blocks import Block, Slot
from gdpar.terms.priors import FixedPrior

NEGLIGIBLE = 12.0  # in log mass, with room for the error of Laplace's estimate
NEAR = 1.5  # posterior standard deviations within which a start belongs to a mode
CONFLICT = 4.5  # three standard deviations of a normal prior
SCAN = np.arange(-12, 14, 0.8)  # moves of a log scale


class Mode(NamedTuple):
    """A local maximum, and the blocks whose start led to it."""

    centre: Centre
    blocks: tuple[Block, ...] = ()


def find_modes(centre: Centre) -> list[Mode]:
    """Every distinct mode that holds mass, the largest first."""
    marginal, modes = centre.marginal, [Mode(centre)]
    for _ in range(3):  # a higher mode may show the way to yet another
        best = modes[0].centre
        for point, blocks, _ in _promising(best, list(_starts(best))):
            if any(_is_near(mode.centre, point) for mode in modes):
                continue
            with suppress(GdparNumericalError):  # a start too far from the data holds no mass
                found = find_centre(marginal, point)
                # Two modes of a skewed posterior can be close, but a climb ends closer still.
                if not any(_is_near(mode.centre, found.point, 1.0) for mode in modes):
                    modes.append(Mode(found, blocks))
        modes.sort(key=lambda mode: -mode.centre.log_mass)
        if modes[0].centre is best:
            break
    least = modes[0].centre.log_mass - NEGLIGIBLE
    return [mode for mode in modes if mode.centre.log_mass >= least]


def _is_near(centre: Centre, point: Array, within: float = NEAR) -> bool:
    gaps = np.abs(point - centre.point) / np.maximum(centre.spread, 1e-300)
    return bool(gaps.max() < within)


def _starts(centre: Centre) -> Iterator[Start]:
    marginal, point = centre.marginal, centre.point
    yield from _settled(marginal, _prior_conflicts(marginal))
    yield from term_starts(marginal, point)
    for outcome in marginal.likelihood.outcomes:
        if outcome.family.resists_outliers:
            yield from _settled(marginal, resistant_starts(outcome, point, marginal.held))
        if outcome.family.period:
            yield from _settled(marginal, circular_starts(outcome, point, marginal.held))
    yield from _scanned(centre)


def term_starts(marginal: Marginal, point: Array) -> Iterator[Start]:
    for term in marginal.model.terms:
        outcome = marginal.likelihood.outcomes[term.slot.spec.coordinate]
        yield from term.starts(point, outcome.rows, outcome.by_row)


def _promising(centre: Centre, starts: list[Start]) -> Iterator[Start]:
    """The starts after the latent values have settled, first around any held ones and then freely.

    Otherwise the held ones would run straight back. Those far below the centre are dropped.
    """
    marginal = centre.marginal
    yield from (start for start in starts if start.settled)
    for held in dict.fromkeys(start.blocks for start in starts if not start.settled):
        points = np.transpose(
            [start.point for start in starts if start.blocks == held and not start.settled]
        )
        holding = marginal.changed(held=held)
        for own in in_batches(points, marginal.width):
            local = marginal.mode(holding.mode(own, 1.0, steps=10).values, 0.1, steps=20)
            # A free dispersion forgives much of a poor fit.
            loss = np.maximum(centre.quadratic.local.log_density - local.log_density, 0)
            rows = sum(own.rows.counts.sum() for own in marginal.likelihood.outcomes)
            kept = rows / 2 * np.log1p(2 * loss / rows) < 4 * NEGLIGIBLE
            yield from (Start(point, held) for point in local.values.T[kept])


def _prior_conflicts(marginal: Marginal) -> Iterator[Start]:
    """A prior in conflict with the data makes a mode that explains the gap by a huge dispersion."""
    model = marginal.model
    for slot in model.slots:
        prior, at = slot.reference.prior, slot.reference.start
        if slot.position or not isinstance(prior, FixedPrior) or slot.reference in marginal.held:
            continue
        median = np.array(prior.distribution.median)
        if prior.logpdf(median) - prior.logpdf(model.start[at]) > CONFLICT:
            yield Start(
                np.where(np.arange(model.dim) == at, median, model.start), (slot.reference,)
            )


def _settled(marginal: Marginal, starts: Iterator[Start]) -> Iterator[Start]:
    """For starts that ψ must follow too."""
    for point, blocks, _ in starts:
        with suppress(GdparNumericalError):
            yield Start(find_centre(marginal.changed(held=blocks), point, 1.0).point, blocks, True)


def _scanned(centre: Centre) -> Iterator[Start]:
    """Other peaks of the marginal along each learned scale, with a normal's σ profiled out."""
    marginal, x = centre.marginal, centre.peak.x
    model, owners, quadratic = marginal.model, marginal.outer.owners, centre.quadratic
    if not len(scales := np.flatnonzero(marginal.outer.has_role("scale"))):
        return
    grid = x[:, None, None] + np.eye(len(x))[:, scales, None] * SCAN
    along, counts = np.zeros((len(x), len(scales), 1)), np.ones((len(scales), 1))
    for j, at in enumerate(scales):
        k = model.slots[owners[at].slot].spec.coordinate
        if (noise := model.noise(k)) in owners:
            first = model.slots_of(k)[0]
            along[:, j, 0] = [b is noise or (b.role, b.slot) == ("scale", first) for b in owners]
            counts[j] = marginal.likelihood.outcomes[k].rows.counts.sum()

    def at_all(points: Array) -> Array:
        return quadratic.log_marginal(points.reshape(len(x), -1)).reshape(len(scales), -1)

    heights, nudge = at_all(grid), 0.1
    if along.any():  # with all the outcome's scales moved by δ, the marginal is −nδ − S·exp(−2δ)/2
        with np.errstate(all="ignore"):
            rises = at_all(grid + nudge * along) - heights
            shifts = np.log(2 * (rises / counts + nudge) / -math.expm1(-2 * nudge)) / 2
        grid += along * np.nan_to_num(shifts, posinf=0, neginf=0)
        heights = np.maximum(heights, at_all(grid))
    is_peak = (heights > centre.peak.value - NEGLIGIBLE) & (np.abs(SCAN) > 1)
    is_peak[:, 1:-1] &= heights[:, 1:-1] > np.maximum(heights[:, :-2], heights[:, 2:]) + 1e-3
    for j, step in np.argwhere(is_peak[:, 1:-1]):
        with np.errstate(all="ignore"):
            point = quadratic.at(grid[:, j, 1 + step, None]).mean[:, 0]
        yield Start(point, (owners[scales[j]],), True)


def weakly_identified(centre: Centre) -> tuple[Slot, ...]:
    """The later slots whose likelihood turns flat, as they vanish, where the prior still has mass.

    A zero share or an extra dispersion known to ±s on its link scale is 1/s standard deviations
    from vanishing. Half of that Wald statistic is a cautious likelihood ratio.
    """
    marginal, found = centre.marginal, []
    if marginal.is_quadratic:
        return ()
    for outcome in marginal.likelihood.outcomes:
        for predictor in outcome.predictors[1:]:
            slot = predictor.slot
            prior, at = slot.reference.prior, slot.reference.start
            if slot.reference in marginal.held or not isinstance(prior, FixedPrior):
                continue
            sd = float(np.sqrt(np.mean(predictor_sds(predictor, centre.point, centre.root) ** 2)))
            with np.errstate(all="ignore"):
                height = prior.logpdf(centre.point[at]) + math.log(2.5 * sd)
                if 1 / (4 * sd**2) + height > NEGLIGIBLE / 2:
                    continue
                far = centre.point[:, None] + np.outer(
                    np.arange(len(centre.point)) == at, [-15, -12, 15, 12]
                )
                if (np.abs(np.diff(marginal.likelihood(far))[::2]) < 1).any():
                    found.append(slot)
    return tuple(found)
