"""Search for the best of several modes, where a model can have more than one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gdpar.arrays import Array
from gdpar.errors import GdparNumericalError
from gdpar.inference.centre import Centre, Rival, search
from gdpar.inference.curvature import Expansion
from gdpar.inference.newton import Newton
from gdpar.inference.waves import looser_starts
from gdpar.model.blocks import Block, Slot
from gdpar.model.likelihood import Likelihood
from gdpar.model.priors import WIDTH

CONFLICT = 4.5  # three standard deviations of a normal prior
SCATTERED_STARTS = 6
REGROUPED = 3  # how many of the best modes get their groups tried elsewhere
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
    if any(slot.W for slot in model.grouped):
        distinct = {round(centre.log_mass): centre for centre in found}
        for key in sorted(distinct, reverse=True)[:REGROUPED]:
            found += _regrouped(newton, distinct[key])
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

    if curved := [slot for slot in model.grouped if not slot.is_linear]:
        yield from _slope_starts(likelihood, centre, curved)

    if any(block.penalty and block.scale for block in model.blocks):
        for start in looser_starts(Newton(likelihood).local(centre.point)):
            yield start, []


def _slope_starts(
    likelihood: Likelihood, centre: Centre, curved: list[Slot]
) -> Iterator[tuple[Array, list[Block]]]:
    """Where θ multiplies b or enters W, the groups' slopes can be met with θ mirrored or moved."""
    model = likelihood.model
    held = [part for slot in curved for b in (slot.b, slot.W) if b for part in b.members]
    start = centre.point.copy()
    for block in held:
        start[block.span] = 0
        if block.scale and block.scale.prior and block.scale.prior.bounds[1] == np.inf:
            start[block.scale.span] = model.start[block.scale.span] + 8  # all but flat
    for block, intercepts in _own_intercepts(likelihood, centre.point):
        start[block.span] = intercepts
    yield start, [slot.anchors for slot in curved if slot.anchors]

    generator = np.random.default_rng(0)
    for attempt in range(1 + SCATTERED_STARTS):
        start = (model.start if attempt else centre.point).copy()
        for block in held:
            if attempt and block.scale:
                width = np.exp(start[block.scale.start]) * 2.0 ** (attempt % 3)
                start[block.span] = width * generator.standard_normal(block.size)
            elif attempt and block.joint:
                start[block.span] = (
                    block.joint.sample(generator, start) / WIDTH * 2.0 ** (attempt % 3)
                )
            else:
                start[block.span] *= -1
        yield start, held


def _own_intercepts(likelihood: Likelihood, point: Array) -> Iterator[tuple[Block, Array]]:
    """Each group's intercept when it has free slopes, which no wrong b or W can distort."""
    expansion = Expansion(likelihood, point, None)
    for outcome, terms in zip(likelihood.outcomes, expansion.terms, strict=True):
        for k, predictor in enumerate(outcome.predictors):
            slot, own, group = predictor.slot, predictor.rows, predictor.group
            if slot.anchors is None or group is None or slot.is_linear:
                continue
            theta, weight = point[slot.anchors.span], np.abs(terms.curvature[k, k])
            plain = point.copy()
            for block in filter(None, (slot.b, slot.W)):
                plain[block.span] = 0
            working = weight * (predictor.at(point) - predictor.at(plain)) + terms.slope[k]
            columns = np.column_stack([np.ones(len(group)), own.b, own.x])
            ridge = np.diag([1.0] + [1e-4] * (columns.shape[1] - 1)) / (WIDTH * slot.unit) ** 2
            members = np.split(np.argsort(group), np.cumsum(np.bincount(group))[:-1])
            shifts = np.zeros(len(theta))
            for g, rows in enumerate(members):
                curvature = (columns[rows].T * weight[rows]) @ columns[rows] + ridge
                shifts[g] = np.linalg.lstsq(curvature, working[rows] @ columns[rows])[0][0]
            yield slot.anchors, theta + shifts


def _regrouped(newton: Newton, centre: Centre) -> Iterator[Centre]:
    """A curved W gives one slope at several references, so each group has peaks of its own."""
    likelihood = newton.likelihood
    with suppress(GdparNumericalError), np.errstate(all="ignore"):
        for _ in range(3):
            point = centre.point.copy()
            for slot in likelihood.model.grouped:
                if slot.W and slot.anchors:
                    point[slot.anchors.span] = _other_peaks(likelihood, slot, point)
            if (point == centre.point).all():
                return
            before, centre = centre, search(newton, point)
            yield centre
            if centre.log_mass < before.log_mass + 1:
                return


def _other_peaks(likelihood: Likelihood, slot: Slot, point: Array) -> Array:
    """The anchors, with groups moved to a higher peak of their own, on a grid that zooms in.

    If none has one, the group that loses least moves: the rest may then adjust to it.
    """
    assert slot.anchors is not None and slot.anchors.scale is not None
    best = present = point[slot.anchors.span, None]
    width = 3 * np.hypot(slot.unit, np.exp(point[slot.anchors.scale.start]))
    for size in (65, 9, 9):
        grid = best + width * np.linspace(-1, 1, size)
        values = np.repeat(point[:, None], size, axis=1)
        values[slot.anchors.span] = grid
        density = likelihood.by_group(values)
        if best is present:
            now, inner = density[:, size // 2].copy(), density[:, 1:-1]
            is_peak = np.pad((inner > density[:, :-2]) & (inner > density[:, 2:]), ((0, 0), (1, 1)))
            is_peak[:, size // 2 - 1 : size // 2 + 2] = False
            density[~is_peak] = -np.inf
        best = np.take_along_axis(grid, density.argmax(axis=1, keepdims=True), axis=1)
        width *= 2 / size
    gains = np.where(is_peak.any(axis=1), density.max(axis=1) - now, -np.inf)
    return np.where(np.isfinite(gains) & (gains >= min(1, gains.max())), best[:, 0], present[:, 0])
