"""The slots whose posterior may hold mass far from its mode, where the likelihood turns flat."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from gdpar.arrays import Array
from gdpar.errors import GdparNumericalError
from gdpar.inference.centre import Centre
from gdpar.inference.newton import Newton
from gdpar.model.blocks import Slot
from gdpar.model.likelihood import Likelihood

MOST_VAGUE = 0.25  # see `Centre.vagueness`
SHARP = 0.1  # a spread on the link scale that puts a plateau 10 standard deviations away
FAR = np.array([-15.0, -12.0, 15.0, 12.0])  # on the link scale: two probes on each side
NEAR = 4.0  # standard deviations, which the normal approximation covers
LONG = 50.0  # standard deviations
PRIOR_DRAWS = 2000
LEAST_SHARE = 0.002
LEAST_RISE = 2.0  # of the log density, as the other parameters adjust to the plateau


class Plateau(NamedTuple):
    """Where a slot's reference is from ``low`` to ``high``, with about ``share`` of the mass.

    ``step`` is how the other slots' values there differ from those at the mode.
    """

    slot: Slot
    low: float
    high: float
    share: float
    step: Array


def is_vague(centre: Centre, slot: Slot) -> bool:
    return centre.vagueness[slot.prefix[:-1]] > MOST_VAGUE


def is_long(centre: Centre, slot: Slot) -> bool:
    """Whether a tenth of the slot's prior lies very far from the mode."""
    return bool(np.mean(np.abs(_prior_gaps(centre, slot)) > LONG) > 0.1)


def distant_plateaus(likelihood: Likelihood, centre: Centre) -> tuple[Plateau, ...]:
    """Those of slots that seem well known. A prior can make a low plateau wide enough to matter."""
    found: list[Plateau] = []
    for slot in likelihood.model.slots:
        if not slot.position or is_vague(centre, slot):
            continue
        if centre.spread[slot.reference.start] > SHARP:
            # What has no maximum there is no plateau.
            with np.errstate(all="ignore"), suppress(GdparNumericalError):
                far = likelihood(_shifted(centre.point, slot, FAR))
                sides = np.array([-1, 1])[np.abs(far[::2] - far[1::2]) < 1]
                found += filter(None, (_plateau(likelihood, centre, slot, side) for side in sides))
    return tuple(found)


def _prior_gaps(centre: Centre, slot: Slot) -> Array:
    """Draws of the slot's reference from its prior, in standard deviations from the mode."""
    at, prior = slot.reference.start, slot.reference.prior
    assert prior is not None
    with np.errstate(all="ignore"):
        draws = prior.sample(np.random.default_rng(0), PRIOR_DRAWS)
    return (draws - centre.point[at]) / centre.spread[at]


def _plateau(likelihood: Likelihood, centre: Centre, slot: Slot, side: int) -> Plateau | None:
    """None if it holds no mass, or if the slot's own axis leads to it."""
    at, prior = slot.reference.start, slot.reference.prior
    assert prior is not None
    middle, sd = centre.point[at], centre.spread[at]
    gaps = side * sd * _prior_gaps(centre, slot)
    if not len(gaps := gaps[gaps > NEAR * sd]):
        return None
    model = likelihood.model
    newton = Newton(likelihood, [block for block in model.blocks if model.owner[block] is slot])
    start = _shifted(centre.point, slot, np.array([side * min(np.median(gaps), FAR.max())]))[:, 0]
    points = np.array([centre.point, start, newton.maximise(start, tolerance=0.5).point])
    top, before, after = likelihood(points.T.copy()) + [newton.log_prior(p) for p in points]
    mode = prior.logpdf(middle) - prior.log_mass + math.log(sd * math.sqrt(2 * math.pi))
    share = float(expit(after - top + math.log(len(gaps) / PRIOR_DRAWS) - mode))
    if not (after - before > LEAST_RISE and share > LEAST_SHARE):
        return None
    low, high = sorted((middle + side * NEAR * sd, side * math.inf))
    return Plateau(slot, low, high, share, points[2] - start)


def _shifted(point: Array, slot: Slot, shifts: Array) -> Array:
    """(dim, shifts): ``point`` with the slot's predictor moved by each."""
    values = np.repeat(point[:, None], len(shifts), axis=1)
    for block in filter(None, (slot.reference, slot.anchors)):
        values[block.span] += shifts
    return values
