"""A mixture of Student-t distributions, adapted to the outer values by importance sampling.

Two scales that explain the same variance have a posterior with a bend, which one t cannot follow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, gammaln, logsumexp, ndtri, softmax

from gdpar.arrays import Array

DEGREES = 8.0
MOST_COMPONENTS, EM_STEPS = 6, 20
WIDE_SHARE, WIDTH = 0.12, 1.6  # of one component that covers the whole posterior and more
MOST_ROUNDS = 12
BATCH = 256


@dataclass(frozen=True, eq=False)
class Mixture:
    """``centres`` are (components, dim), and ``roots`` (components, dim, dim)."""

    shares: Array
    centres: Array
    roots: Array

    @cached_property
    def _whitening(self) -> tuple[Array, Array]:
        dim = self.centres.shape[1]
        constant = gammaln((DEGREES + dim) / 2) - gammaln(DEGREES / 2)
        constant -= dim / 2 * np.log(DEGREES * np.pi) + np.linalg.slogdet(self.roots)[1]
        return np.linalg.inv(self.roots).transpose(0, 2, 1), constant + np.log(self.shares)

    def _parts(self, x: Array) -> Array:
        inverse, constant = self._whitening
        squares = np.square((x - self.centres[:, None]) @ inverse).sum(axis=2)
        return constant[:, None] - (DEGREES + x.shape[1]) / 2 * np.log1p(squares / DEGREES)

    def log_density(self, x: Array) -> Array:
        """For points (count, dim)."""
        return np.logaddexp.reduce(self._parts(x), axis=0)

    def place(self, cube: Array) -> Array:
        """Points (count, dim) from uniform numbers (count, dim + 2)."""
        cube = cube.clip(1e-12, 1 - 1e-12)
        chosen = np.searchsorted(np.cumsum(self.shares)[:-1], cube[:, 0])
        white = np.sqrt(DEGREES / chdtri(DEGREES, cube[:, -1:])) * ndtri(cube[:, 1:-1])
        return self.centres[chosen] + np.einsum("nij,nj->ni", self.roots[chosen], white)

    def refitted(self, x: Array, weights: Array) -> "Mixture":
        """Weighted EM. The first component is the wide one."""
        dim, count = x.shape[1], 1 / (weights @ weights)
        centre, root = _moments(x, weights * count, self.roots[0] / WIDTH)
        size = int(np.clip(count // (8 * dim), 1, MOST_COMPONENTS))
        order = np.argsort((x - centre) @ np.linalg.svd(root)[0][:, 0])
        members = np.zeros((size, len(x)))
        members[np.minimum(np.cumsum(weights[order]) * size, size - 1).astype(int), order] = 1
        for _ in range(EM_STEPS):
            counts = members * weights * count + 1e-12
            centres, roots = map(
                np.array, zip(*(_moments(x, c, root) for c in counts), strict=True)
            )
            shares = counts.sum(axis=1) / counts.sum()
            members = softmax(Mixture(shares, centres, 0.9 * roots)._parts(x), axis=0)
        shares = np.r_[WIDE_SHARE, (1 - WIDE_SHARE) * shares]
        return Mixture(shares, np.r_[[centre], centres], np.r_[[WIDTH * root], 0.95 * roots])


def _moments(x: Array, counts: Array, earlier: Array) -> tuple[Array, Array]:
    """A mean and a root of the covariance, which leans on ``earlier`` if the points are few."""
    centre = counts @ x / counts.sum()
    gaps = x - centre
    scatter = (gaps.T * counts) @ gaps + 3 * earlier @ earlier.T
    return centre, np.linalg.cholesky(scatter / (counts.sum() + 3))


class Sampled(NamedTuple):
    """Points ``x``, the log of the mass that each stands for, and their effective number."""

    mixture: Mixture
    x: Array
    log_mass: Array
    effective: float


def adapt(
    density: Callable[[Array], float],
    centre: Array,
    root: Array,
    wanted: float,
    generator: np.random.Generator,
) -> Sampled:
    """Add evenly spread batches of points until they are worth ``wanted`` independent ones."""
    from scipy.stats import qmc

    mixture = Mixture(np.ones(1), centre[None], WIDTH * root[None])
    used, x, densities = [], np.empty((0, len(centre))), np.empty(0)
    for _ in range(MOST_ROUNDS):
        used.append(mixture)
        batch = mixture.place(qmc.Sobol(len(centre) + 2, seed=generator).random(BATCH))
        x, densities = np.r_[x, batch], np.r_[densities, list(map(density, batch))]
        # Every round's points count, as draws from the blend of the mixtures so far.
        log_mass = densities - logsumexp([m.log_density(x) for m in used], axis=0) - np.log(BATCH)
        weights = softmax(log_mass)
        effective = 1 / (weights @ weights)
        # A few large weights would shrink the mixture onto their points.
        weights = np.minimum(weights, np.sort(weights)[-3 * len(centre)] + 1e-300)
        mixture = mixture.refitted(x, weights / weights.sum())
        if effective >= wanted:
            break
    return Sampled(mixture, x, log_mass, effective)
