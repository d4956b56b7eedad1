"""Starts for an angle whose slopes may wind it around the circle.

The likelihood of a slope is then a periodogram, and a climb from 0 ends on a side lobe.
"""

from collections.abc import Iterator

import numpy as np

from gdpar._util.arrays import Array
from gdpar.model.likelihood import Outcome
from gdpar.terms.base import Start
from gdpar.terms.blocks import Block, positions

ROWS, MOST_COLUMNS = 500, 50
ALONG = np.arange(-12, 12.1, 0.75)  # radians for each sd of a column; a lobe is about 2 wide
SCATTERED, CLIMBED, STEPS = 300, 12, 25


def winding_starts(outcome: Outcome, point: Array, held: tuple[Block, ...]) -> Iterator[Start]:
    """The plain slopes that leave the longest resultant, if it beats that at ``point``."""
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
