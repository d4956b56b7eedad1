"""Mass matrices that vary with position, with their derivatives: Fisher and SoftAbs."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.geometry.target import Field, Target, UserField, symmetric
from gdpar.linalg.differences import slopes

MAX_CURVED_DIM = 200  # a step holds dim³ numbers for each chain


class MassField(Protocol):
    """Matrices are NaN at points where they cannot be computed."""

    def spectrum(self, theta: Array) -> tuple[Array, Array]:
        """The eigenvalues and eigenvectors of M."""

    def slopes(self, theta: Array) -> Array:
        """∂M/∂θ_k, with k before the matrix's axes."""


def eigen(matrices: Array) -> tuple[Array, Array]:
    """As ``eigh``, but with NaN eigenvalues for a matrix that is not finite."""
    finite = np.asarray(np.isfinite(matrices).all(axis=(-2, -1)))
    if finite.all():
        return np.linalg.eigh(matrices)
    values, vectors = np.linalg.eigh(np.where(finite[..., None, None], matrices, 0))
    return np.where(finite[..., None], values, np.nan), vectors


def compose(values: Array, vectors: Array) -> Array:
    return vectors * values[..., None, :] @ vectors.mT


def matrix_field(name: str, value: Any, dim: int) -> Field:
    return UserField(name, checks.function(name, value), dim, (dim, dim))


@dataclass(frozen=True, eq=False)
class FisherMass:
    fisher: Field
    dfisher: Field | None
    floor: float
    fd_step: float

    def spectrum(self, theta: Array) -> tuple[Array, Array]:
        values, vectors = eigen(symmetric(self.fisher(theta)))
        return np.maximum(values, self.floor), vectors

    def slopes(self, theta: Array) -> Array:
        raw = self.dfisher(theta) if self.dfisher else slopes(self.fisher, theta, self.fd_step)
        values, vectors = eigen(symmetric(self.fisher(theta)))
        if not (values < self.floor).any():
            return symmetric(raw)
        floored = np.maximum(values, self.floor)
        return _through_spectrum(symmetric(raw), values, vectors, floored, values >= self.floor)


@dataclass(frozen=True, eq=False)
class SoftAbsMass:
    """Betancourt's (2013) smooth absolute value of the curvature: λ coth(αλ), at least 1/α."""

    target: Target
    alpha: float
    floor: float
    fd_step: float

    def _curvature(self, theta: Array) -> Array:
        return self.target.curvature(theta, self.fd_step)

    def spectrum(self, theta: Array) -> tuple[Array, Array]:
        values, vectors = eigen(self._curvature(theta))
        return np.maximum(soft_abs(values, self.alpha), self.floor), vectors

    def slopes(self, theta: Array) -> Array:
        values, vectors = eigen(self._curvature(theta))
        x, mapped = np.clip(self.alpha * values, -300, 300), soft_abs(values, self.alpha)
        safe = np.where(np.abs(x) < 1e-3, 1, x)
        rate = np.where(np.abs(x) < 1e-3, 2 * x / 3, 1 / np.tanh(safe) - safe / np.sinh(safe) ** 2)
        raw = slopes(self._curvature, theta, self.fd_step)
        floored = np.maximum(mapped, self.floor)
        return _through_spectrum(raw, values, vectors, floored, rate * (mapped >= self.floor))


def soft_abs(values: Array, alpha: float) -> Array:
    x = np.maximum(np.abs(alpha * values), 1e-100)
    return x / np.tanh(x) / alpha


def _through_spectrum(
    slopes: Array, values: Array, vectors: Array, mapped: Array, rate: Array
) -> Array:
    """The derivatives of f(A) from those of A, given f and f′ at A's eigenvalues."""
    gaps = values[..., :, None] - values[..., None, :]
    apart = np.abs(gaps) > 1e-7 * np.abs(mapped[..., :, None])
    apart &= apart.mT
    quotient = (mapped[..., :, None] - mapped[..., None, :]) / np.where(apart, gaps, 1)
    weights = np.where(apart, quotient, rate[..., :, None] / 2 + rate[..., None, :] / 2)
    basis = vectors[..., None, :, :]
    return basis @ (weights[..., None, :, :] * (basis.mT @ slopes @ basis)) @ basis.mT


def read_mass(
    target: Target, curvature: Any, fisher: Any, dfisher: Any, alpha: Any, floor: Any, fd_step: Any
) -> MassField:
    dim, remedy = target.dim, "Use a constant metric."
    limits.check_limit(dim, MAX_CURVED_DIM, "A position-dependent metric", "coordinates", remedy)
    alpha, floor = checks.above("alpha", alpha), checks.number("floor", floor, 0)
    fd_step = checks.above("fd_step", fd_step)
    if checks.choice("curvature", curvature, ("fisher", "softabs")) == "softabs":
        if fisher is not None or dfisher is not None:
            raise GdparInputError('`fisher` and `dfisher` need curvature="fisher".')
        return SoftAbsMass(target, alpha, floor, fd_step)
    if fisher is None:
        raise GdparInputError(
            'curvature="fisher" needs the function `fisher`. Give it, or use curvature="softabs".',
            argument="fisher",
        )
    if alpha != 1:
        raise GdparInputError('`alpha` needs curvature="softabs".', argument="alpha")
    if dfisher is not None:
        dfisher = UserField("dfisher", checks.function("dfisher", dfisher), dim, (dim, dim, dim))
    return FisherMass(matrix_field("fisher", fisher, dim), dfisher, floor, fd_step)
