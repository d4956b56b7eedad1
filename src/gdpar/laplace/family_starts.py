"""Starts for the plain slopes of families whose likelihood has several peaks in them."""

from collections.abc import Iterator

import numpy as np

from gdpar._util.arrays import Array
from gdpar.model.likelihood import Outcome
from gdpar.terms.base import Start
from gdpar.terms.blocks import Block, positions

ROWS, MOST_COLUMNS = 500, 50  # that a search looks at
SUBSETS = 40  # of the rows, through which lines are laid
ALONG = np.arange(-12, 12.1, 0.75)  # radians for each sd of a column; a lobe is about 2 wide
SCATTERED, CLIMBED, STEPS = 300, 12, 25  # random slopes; the best of them, and their steps


def resistant_starts(outcome: Outcome, point: Array, held: tuple[Block, ...]) -> Iterator[Start]:
    """Heavy tails can disown any few rows, so each line through most of them is a mode.

    Such lines are found from exact fits to random subsets, as in Rousseeuw and Van Driessen's
    least trimmed squares, and refined by reweighting.
    """
    first, sigma = outcome.predictors[0], outcome.predictors[1].slot
    block, design, _ = first.columns[0]
    assert design is not None
    own = positions(block.plain)
    design, size = design[:, own - block.start], len(own)
    if block.members[0] in held or not 1 < size <= min(len(design) // 3, MOST_COLUMNS):
        return
    generator = np.random.default_rng(0)
    rows = generator.permutation(len(design))[: max(ROWS, 10 * size)]
    X, y = design[rows], (outcome.y - first(point[:, None])[:, 0])[rows]
    outer = (X[:, :, None] * X[:, None]).reshape(len(X), -1)
    ridge = 1e-10 * np.eye(size) * np.median(np.square(X), axis=0).max()
    weights = (generator.random((SUBSETS, len(X))) < 1.5 * size / len(X)).astype(float)
    for _ in range(6):
        moves = np.linalg.solve(
            (weights @ outer).reshape(-1, size, size) + ridge, ((weights * y) @ X)[..., None]
        )[..., 0]
        squares = np.square(y - moves @ X.T)
        scales = np.partition(squares, len(X) // 2, axis=1)[:, len(X) // 2, None] + 1e-300
        weights = 1 / np.square(1 + squares / (8 * scales))
    # A line counts as another if it differs from those before by more than the noise.
    kept, changes = [np.zeros(len(design))], design @ moves.T
    for at in np.argsort(scales[:, 0])[: SUBSETS // 2]:
        if len(kept) < 4 and all(np.mean((changes[:, at] - k) ** 2) > 2 * scales[at] for k in kept):
            kept.append(changes[:, at])
            start = point.copy()
            start[own] += moves[at]
            start[sigma.reference.start] = sigma.family.links[1].link(np.sqrt(scales[at, 0]) / 0.7)
            yield Start(start, block.plain)


def circular_starts(outcome: Outcome, point: Array, held: tuple[Block, ...]) -> Iterator[Start]:
    """The plain slopes that leave the longest resultant, if it beats that at ``point``.

    Slopes may wind an angle around the circle. Their likelihood is then a periodogram, and a climb
    from 0 ends on a side lobe.
    """
    first = outcome.predictors[0]
    block, design = first.columns[0].block, first.columns[0].loadings
    at, generator = positions(block.plain), np.random.default_rng(0)
    if design is None or not 1 < len(at) <= MOST_COLUMNS or at[0] != first.slot.reference.start:
        return
    rows = generator.permutation(len(design))[:ROWS]
    X = design[rows][:, at[1:] - block.start]
    y = (outcome.y if first.offset is None else outcome.y - first.offset.ravel())[rows]
    share = outcome.rows.counts[rows]
    share, count = share / share.sum(), share.sum()
    centred = X - share @ X
    sds, inverse = np.sqrt(share @ centred**2) + 1e-100, np.linalg.pinv(centred.T * share @ centred)

    def turned(slopes: Array) -> Array:
        return np.exp(1j * (y - slopes @ X.T))

    scattered = generator.standard_normal((SCATTERED, len(sds))) * 4 / np.sqrt(len(sds))
    slopes = np.vstack([np.kron(np.eye(len(sds)), ALONG[:, None]), scattered]) / sds
    best = np.argsort(-np.abs(turned(slopes) @ share))[:CLIMBED]
    slopes = np.vstack([point[at[1:]], slopes[best]])
    for _ in range(STEPS):
        resultants = (units := turned(slopes)) @ share
        sines = (units * np.exp(-1j * np.angle(resultants))[:, None]).imag
        slopes += (sines * share) @ centred @ inverse
    # About the profile log likelihood. The prior's term chooses among a whole number's aliases.
    heights = -count / 2 * np.log(1 + 1e-12 - np.abs(resultants) ** 2)
    heights -= np.square(slopes * sds).sum(axis=1) / 8
    if heights[top := heights.argmax()] > heights[0] + 1 and not set(block.plain) & set(held):
        start, middle = point.copy(), point[at[0]]
        start[at] = [outcome.family.nearest(np.angle(resultants[top]), middle), *slopes[top]]
        yield Start(start, block.plain)
