"""Mixtures of normals, and their fit to weighted points by EM."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gdpar.arrays import Array

STEPS = 6
BROAD, BROAD_SHARE = 1.5, 0.15  # copies of the components that are this much wider
MOST_BORROWED = 10.0  # times a component's own width, so that a wide plateau cannot blur a mode


@dataclass(frozen=True, eq=False)
class Normals:
    shares: Array
    means: Array  # (components, dim, 1)
    roots: Array  # (components, dim, dim), lower triangular

    @cached_property
    def log_heights(self) -> Array:
        """(components, 1): each one's share of the density at its mean, up to a constant."""
        sizes = np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)
        return (np.log(self.shares) - sizes)[:, None]

    def squares(self, points: Array) -> Array:
        """(components, points): the squared distance from each mean, in standard deviations."""
        white = np.linalg.inv(self.roots) @ (points - self.means)
        return np.einsum("kij,kij->kj", white, white)

    def place(self, generator: np.random.Generator, white: Array) -> Array:
        """Move each column of ``white`` noise to a random component."""
        chosen = generator.choice(len(self.shares), white.shape[1], p=self.shares)
        points = np.empty_like(white)
        for k, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            points[:, chosen == k] = mean + root @ white[:, chosen == k]
        return points

    def joined(self, other: "Normals", share: float) -> "Normals":
        shares = np.r_[(1 - share) * self.shares, share * other.shares]
        return Normals(shares, np.r_[self.means, other.means], np.r_[self.roots, other.roots])

    def cautious(self) -> "Normals":
        """More even and with longer tails, since a proposal loses most where it falls short."""
        even = replace(self, shares=self.shares**0.7 / (self.shares**0.7).sum())
        return even.joined(replace(even, roots=BROAD * self.roots), BROAD_SHARE)


def fit_normals(
    points: Array, weights: Array, count: int, focus: Array, generator: np.random.Generator
) -> Normals:
    """``count`` components for ``points`` (dim, n), which first differ in the rows ``focus``."""
    weights = weights / weights.sum()
    whole = np.cov(points, aweights=weights, bias=True) + (weights @ weights) * np.eye(len(points))
    white = np.linalg.solve(np.linalg.cholesky(whole[np.ix_(focus, focus)]), points[focus])
    fits, doubt = -_spread_seeds(white, weights, count, generator), 2 * len(points)
    for _ in range(STEPS):
        own = np.exp(np.maximum(fits - fits.max(axis=0), -50))
        own *= weights / own.sum(axis=0)
        shares = own.sum(axis=1)
        own /= shares[:, None]
        means = (own @ points.T)[..., None]
        gaps = points - means
        scatter = (gaps * own[:, None]) @ gaps.swapaxes(1, 2)
        # A component that rests on few points borrows the shape of all.
        seen = 1 / np.square(own).sum(axis=1)[:, None, None]
        pooled = np.tensordot(shares, scatter, 1) + 1e-3 * whole
        widest = MOST_BORROWED**2 * np.maximum(np.diagonal(scatter, axis1=1, axis2=2), 1)
        cut = np.sqrt(np.minimum(widest / np.diag(pooled), 1))
        borrowed = cut[:, :, None] * pooled * cut[:, None]
        roots = np.linalg.cholesky((seen * scatter + doubt * borrowed) / (seen + doubt))
        found = Normals(shares, means, roots)
        fits = found.log_heights - found.squares(points) / 2
    return found


def _spread_seeds(
    white: Array, weights: Array, count: int, generator: np.random.Generator
) -> Array:
    """The squared distances (count, n) from points that are chosen as k-means++ does."""
    distances, chance = [], weights
    for _ in range(count):
        seed = white[:, [generator.choice(len(chance), p=chance / chance.sum())]]
        distances.append(np.square(white - seed).sum(axis=0))
        chance = weights * (np.min(distances, axis=0) + 1e-9)
    return np.array(distances)
