"""Search for the best of several modes, where a model can have more than one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gdpar.arrays import Array
from gdpar.errors import GdparNumericalError
from gdpar.inference.centre import Centre, Rival, search
from gdpar.inference.newton import Newton
from gdpar.model.blocks import Block
from gdpar.model.likelihood import Likelihood

CONFLICT = 4.5  # three standard deviations of a normal prior
SCATTERED_STARTS = 6
APART = 4.0  # posterior standard deviations between distinct modes


def find_centre(likelihood: Likelihood) -> Centre:
    """The centre with the most mass, and the largest other mode if there is one."""
    newton, model = Newton(likelihood), likelihood.model
    found = [search(newton, model.start)]
    for start, held in _starts(likelihood, found[0]):
        with suppress(GdparNumericalError):  # a start too far from the data holds no mass
            # The rest settles around the held values first, or they would run straight back.
            near = Newton(likelihood, held).maximise(start, tolerance=1.0).point
            found.append(search(newton, near))
    best, *others = sorted(found, key=lambda centre: -centre.log_mass)
    for other in others:
        gaps = np.abs(other.point - best.point)[: model.n_shared]
        gaps /= np.minimum(best.spread, other.spread)
        if gaps.max() > APART:
            odds, at = np.exp(other.log_mass - best.log_mass), int(gaps.argmax())
            return replace(best, rival=Rival(odds / (1 + odds), at, other.point[at]))
    return best


def _starts(likelihood: Likelihood, centre: Centre) -> Iterator[tuple[Array, list[Block]]]:
    """Other places to search from, each with the blocks to hold there at first."""
    model = likelihood.model
    # A prior that disputes the data makes a mode that explains the gap by a huge dispersion.
    start, disputed = model.start.copy(), []
    for slot in model.slots:
        prior = slot.reference.prior
        if prior and not slot.position:
            median = np.array(prior.distribution.median)
            if prior.logpdf(median) - prior.logpdf(start[slot.reference.start]) > CONFLICT:
                start[slot.reference.span] = start[(slot.anchors or slot.reference).span] = median
                disputed.append(slot.reference)
    if disputed:
        yield start, disputed

    # Where θ multiplies b or enters W, the groups' slopes can be met with θ mirrored or moved.
    curved = [slot for slot in model.grouped if not slot.is_linear]
    held = [part for slot in curved for b in (slot.b, slot.W) if b for part in b.members]
    generator = np.random.default_rng(0)
    for attempt in range(1 + SCATTERED_STARTS if held else 0):
        start = (model.start if attempt else centre.point).copy()
        for block in held:
            if attempt and block.scale:
                width = np.exp(start[block.scale.start]) * 2.0 ** (attempt % 3)
                start[block.span] = width * generator.standard_normal(block.size)
            else:
                start[block.span] *= -1
        yield start, held
