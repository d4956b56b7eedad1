"""The variance that a block bootstrap cannot see, found by simulating a working model.

Blocks miss the covariance between rows that their edges part. They also see only residuals, and
those of a level or a step inside one block sum to zero. So errors are drawn with the residuals'
fitted correlogram, and the variance of the estimates is set against what the bootstrap would
report of it. This is Bell and McCaffrey's (2002) use of a working model, but the difference is
added: a factor would magnify noise where the blocks see almost nothing.

Weights redraw no field, and no group effect that spans blocks, so the simulation draws those too.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.dependence.batch import Influence
from gdpar.dependence.blocks import SPREAD, Pairs, Scheme

DRAWS = 200
CELLS = 1 << 16  # rows × draws simulated at a time
EVIDENCE = 2.5  # standard errors by which a correlogram must differ from independence


class Correlogram(NamedTuple):
    """Two rows have the correlation ``sill``·exp(−distance / ``reach``)."""

    sill: float
    reach: float

    @classmethod
    def fit(cls, scores: Array, sd: Array, pairs: list[Pairs]) -> "Correlogram":
        """By least squares, for ``scores`` whose spreads are in proportion to ``sd``."""
        if not pairs:
            return cls(0.0, 1.0)
        counts = np.array([len(own.one) for own in pairs])
        found = np.array([_correlation(scores, sd, own) for own in pairs])
        ranks = np.outer(counts, np.arange(0.5, 20) / 20).astype(np.intp)
        distances = np.array([np.sort(p.distance)[at] for p, at in zip(pairs, ranks, strict=True)])
        apart = distances[distances > 0] if distances.any() else np.ones(1)
        # The first reach joins only rows that share a time or a place.
        reaches = np.r_[apart.min() / 1000, np.geomspace(apart.min() / 5, 10 * apart.max(), 200)]
        shapes = np.exp(-distances / reaches[:, None, None]).mean(axis=2)
        cross, square = shapes @ (counts * found), shapes**2 @ counts
        sills = np.clip(cross / np.where(square > 0, square, 1), 0, 1)
        gains = sills * (2 * cross - sills * square)
        # Pairs double their distance in rows, so about this many others share a row's time or
        # place. Their correlation makes the pairs worth less.
        design_effect = 1 + (2 ** (shapes[0].sum() + 1) - 2) * sills[0] ** 2
        best = gains.argmax() if gains.max() - gains[0] > design_effect * EVIDENCE**2 else 0
        return cls(sills[best] if gains[best] > EVIDENCE**2 else 0.0, reaches[best])


def _correlation(scores: Array, sd: Array, pairs: Pairs) -> float:
    def ratio(values: Array) -> float:
        one, other = values[pairs.one], values[pairs.other]
        return one @ other / (one @ one + other @ other)

    with np.errstate(all="ignore"):
        return float(np.nan_to_num(ratio(scores) / ratio(sd), posinf=0, neginf=0))


class Shortfall(NamedTuple):
    """``moves`` (labels, draws) have the variance that the bootstrap misses.

    ``df`` says how well the correlogram is known, as degrees of freedom.
    """

    moves: Array
    df: float

    @classmethod
    def of(
        cls, influences: list[Influence], scheme: Scheme, generator: np.random.Generator
    ) -> "Shortfall":
        pairs = list(scheme.pairs(generator))
        slots = [_simulate(influence, scheme, pairs, generator) for influence in influences]
        return cls(np.sum([slot.moves for slot in slots], axis=0), min(slot.df for slot in slots))


def _simulate(
    influence: Influence, scheme: Scheme, pairs: list[Pairs], generator: np.random.Generator
) -> Shortfall:
    """For the scores of one slot."""
    sd, n = influence.sd, len(influence.sd)
    sill, reach = Correlogram.fit(influence.scores, sd, pairs)
    found, squares, level = [], 0.0, 0.0
    for part in np.array_split(range(DRAWS), min(DRAWS, math.ceil(DRAWS * n / CELLS))):
        multiplier = (scheme.weights(len(part), generator) - 1) / SPREAD
        errors = math.sqrt(1 - sill) * generator.standard_normal(multiplier.shape)
        # The twin has the errors' covariance. It shares their multipliers, so that Monte Carlo
        # error cancels from the difference of the two variances.
        twin = errors * multiplier
        if sill:
            leader = _leaders(scheme.patches(reach, len(part), generator))
            field = math.sqrt(sill) * generator.standard_normal(multiplier.shape).take(leader)
            errors += field
            twin += field * multiplier.take(leader)
            level += np.square(field.mean(axis=1)).sum() / DRAWS
        shrinkages = influence.shrinkages(len(part), generator)
        residuals = influence.residuals(errors * sd, shrinkages)
        squares += np.vdot(residuals, residuals) / DRAWS
        steps = influence.steps(twin * sd), influence.resampled(residuals * multiplier), shrinkages
        found.append(np.hsplit(influence.moves(np.hstack(steps)), 3))
    actual, seen, drawn = map(np.hstack, zip(*found, strict=True))
    scale = math.sqrt(influence.scores @ influence.scores / squares) if squares else 0.0
    moves = scale * actual + drawn
    total, reported = (np.square(draws).mean(axis=1) for draws in (moves, scale * seen))
    missed = 1 - np.divide(reported, total, np.ones(len(total)), where=total > reported)
    # The long-run variance of an AR(1) is known to half a degree for each effective row.
    df = max(sill / level / 2, 2) if sill else math.inf
    return Shortfall(moves * np.sqrt(missed)[:, None], min(df, influence.df))


def _leaders(patches: Array) -> Array:
    """For each entry of (draws, rows), the flat position of one that stands for its patch."""
    keys = patches + (patches.max() + 1) * np.arange(len(patches))[:, None]
    sparse = patches.max() > patches.shape[1]
    codes = pd.factorize(keys.ravel())[0] if sparse else keys.ravel()
    leader = np.empty(codes.max() + 1, np.intp)
    leader[codes] = np.arange(len(codes))
    return leader[codes].reshape(patches.shape)
