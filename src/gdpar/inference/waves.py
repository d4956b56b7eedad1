"""A second maximum: quick waves pass for noise until a smooth is loose enough to follow them."""

from collections.abc import Iterator

import numpy as np

from gdpar.arrays import Array
from gdpar.inference.newton import Local

MOVES = np.arange(1.0, 16.5, 0.5)  # of a log scale
CLEARLY = 2.0  # how much higher the log marginal likelihood must promise to be


def log_marginal_gains(shares: Array, ratios: Array, n: float) -> Array:
    """For ``n`` normal rows with a free dispersion, from looser priors.

    Each explains one of ``shares`` of the squares, and multiplies variances by a row of ``ratios``.
    """
    return -(n * np.log(np.maximum(1 - shares, 1e-12)) + np.log(ratios).sum(axis=1)) / 2


def looser_starts(local: Local) -> Iterator[Array]:
    """``local.point`` with one penalty's scale raised, for each that gains clearly by it.

    Along one scale the marginal has a closed form, if the likelihood is taken to be normal with a
    free dispersion.
    """
    likelihood, point, factors = local.expansion.likelihood, local.point, np.exp(2 * MOVES)
    rows = likelihood.outcomes[0].rows
    n = len(rows) if rows.weights is None else rows.weights.sum()
    for block in likelihood.model.blocks:
        if not (block.penalty and block.scale):
            continue
        sd = np.exp(point[block.scale.start])
        root = local.factor.root[block.span] / sd
        left, axes = np.linalg.eigh(root @ root.T)
        ratios = 1 + np.outer(factors - 1, np.clip(1 - left, 0, 1))
        explained = (factors - 1) * ((point[block.span] / sd @ axes) ** 2 / ratios).sum(axis=1)
        gains = log_marginal_gains(explained / n, ratios, n)
        if gains.argmax() and gains.max() > CLEARLY:
            start = point.copy()
            start[block.scale.start] += MOVES[gains.argmax()]
            yield start
