"""A multivariate Student-t, to propose outer values from."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, gammaln, ndtri

from gdpar.arrays import Array

DEGREES = 6.0


@dataclass(frozen=True, eq=False)
class Student:
    centre: Array
    root: Array

    @classmethod
    def matching(cls, points: Array, weights: Array, earlier: "Student") -> "Student":
        """For ``points`` (count, dim), leaning on ``earlier`` as far as they are few."""
        weights = weights / weights.sum()
        centre, count = weights @ points, 1 / (weights @ weights)
        gaps = points - centre
        trust = count / (count + 2 * len(centre))
        covariance = trust * (gaps.T * weights) @ gaps + (1 - trust) * earlier.root @ earlier.root.T
        return cls(centre, np.linalg.cholesky(covariance))

    def draw(self, generator: np.random.Generator) -> Array:
        stretch = np.sqrt(DEGREES / generator.chisquare(DEGREES))
        return self.centre + stretch * self.root @ generator.standard_normal(len(self.centre))

    def spread(self, generator: np.random.Generator, size: int) -> Array:
        """Draws (size, dim) that cover it far more evenly than independent ones."""
        from scipy.stats import qmc

        cube = qmc.Sobol(len(self.centre) + 1, seed=generator).random(size).clip(1e-12)
        stretch = np.sqrt(DEGREES / chdtri(DEGREES, cube[:, :1]))
        return self.centre + stretch * ndtri(cube[:, 1:]) @ self.root.T

    def log_density(self, x: Array) -> float:
        dim, white = len(x), np.linalg.solve(self.root, x - self.centre)
        constant = gammaln((DEGREES + dim) / 2) - gammaln(DEGREES / 2)
        constant -= dim / 2 * np.log(DEGREES * np.pi) + np.linalg.slogdet(self.root)[1]
        return float(constant - (DEGREES + dim) / 2 * np.log1p(white @ white / DEGREES))
