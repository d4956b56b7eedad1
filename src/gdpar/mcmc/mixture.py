"""Mixtures of normals with heavy tails, and their fit to weighted points by EM."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from gdpar._util.arrays import Array

STEPS = 6  # of EM
TAIL_DEGREES = 4.0
MOST_BORROWED = 10.0  # times a component's own width, so that a wide one cannot swamp a mode


@dataclass(frozen=True, eq=False)
class Mixture:
    """A ``heavy`` share of each component is a Student-t, which bounds importance weights."""

    shares: Array
    means: Array  # (components, dim, 1)
    roots: Array  # (components, dim, dim), lower triangular
    heavy: float = 0.08

    @classmethod
    def single(cls, mean: Array, covariance: Array) -> "Mixture":
        return cls(np.ones(1), mean.reshape(1, -1, 1), np.linalg.cholesky(covariance)[None])

    @cached_property
    def _log_heights(self) -> Array:
        sizes = np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)
        return (np.log(self.shares) - sizes - self.means.shape[1] / 2 * np.log(2 * np.pi))[:, None]

    @cached_property
    def _inverses(self) -> Array:
        return np.linalg.inv(self.roots)

    def by_component(self, points: Array) -> Array:
        """(components, points): each one's log density, times its share."""
        white = self._inverses @ (points - self.means)
        squares = np.einsum("kij,kij->kj", white, white)
        if not self.heavy:
            return self._log_heights - squares / 2
        half, nu = len(points) / 2, TAIL_DEGREES
        height = (
            gammaln(nu / 2 + half) - gammaln(nu / 2) - half * np.log(nu / 2) + np.log(self.heavy)
        )
        tail = height - (nu / 2 + half) * np.log1p(squares / nu)
        return (
            self._log_heights
            + tail
            + np.log1p((1 - self.heavy) * np.exp(np.maximum(-squares / 2 - tail, -50)))
        )

    def log_density(self, points: Array) -> Array:
        terms = self.by_component(points)
        top = terms.max(axis=0)
        return top if len(terms) == 1 else top + np.log(np.exp(terms - top).sum(axis=0))

    def sample(self, generator: np.random.Generator, size: int) -> Array:
        white = generator.standard_normal((self.means.shape[1], size))
        heavy = np.flatnonzero(generator.random(size) < self.heavy)
        white[:, heavy] *= np.sqrt(TAIL_DEGREES / generator.chisquare(TAIL_DEGREES, len(heavy)))
        if len(self.shares) == 1:
            return self.means[0] + self.roots[0] @ white
        chosen = np.searchsorted(np.cumsum(self.shares[:-1]), generator.random(size))
        for k, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            own = np.flatnonzero(chosen == k)
            white[:, own] = mean + root @ white[:, own]
        return white

    def joined(self, other: "Mixture", share: float) -> "Mixture":
        shares = np.r_[(1 - share) * self.shares, share * other.shares]
        means, roots = np.r_[self.means, other.means], np.r_[self.roots, other.roots]
        return Mixture(shares, means, roots, self.heavy)

    def cautious(self) -> "Mixture":
        """More even and with longer tails, since a proposal loses most where it falls short."""
        return replace(self, shares=self.shares**0.7 / (self.shares**0.7).sum(), heavy=0.25)

    def matched(self, points: Array, weights: Array) -> "Mixture":
        """One component moves towards the points' moments, as far as those can be trusted."""
        (mean,), (root,), weights = self.means, self.roots, weights / weights.sum()
        effective, white = 1 / (weights @ weights), self._inverses[0] @ (points - mean)
        shift, identity = white @ weights, np.eye(len(white))
        gaps = white - shift[:, None]
        excess = (gaps * weights) @ gaps.T - identity
        # James-Stein: keep only the part of each estimate that exceeds its sampling noise.
        shift *= max(0.0, 1 - len(shift) / effective / max(shift @ shift, 1e-12))
        noise = len(shift) * (len(shift) + 1) / effective
        excess *= np.clip(1 - noise / max(np.square(excess).sum(), 1e-12), 0, 0.9)
        means, roots = mean + root @ shift[:, None], root @ np.linalg.cholesky(identity + excess)
        return replace(self, means=means[None], roots=roots[None])


def fit_mixture(
    points: Array, weights: Array, count: int, focus: Array, generator: np.random.Generator
) -> Mixture:
    """``count`` components for ``points`` (dim, n), which first differ in the rows ``focus``."""
    weights = weights / weights.sum()
    gaps = points - (points @ weights)[:, None]
    whole = (gaps * weights) @ gaps.T + (weights @ weights) * np.eye(len(points))
    white = np.linalg.solve(np.linalg.cholesky(whole[np.ix_(focus, focus)]), points[focus])
    fits, doubt = -_spread_seeds(white, weights, count, generator), 2 * len(points)
    for _ in range(STEPS if count > 1 else 1):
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
        fits = Mixture(shares, means, roots, 0.0).by_component(points)
    return Mixture(shares, means, roots)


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
