"""The priors of fields' blocks. Each is a `gdpar.model.blocks.Law`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gdpar.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.families.special import LOG_ROOT_2PI
from gdpar.latent.custom import Tgmrf
from gdpar.latent.sparse import Entries
from gdpar.latent.structures import Structure
from gdpar.model.blocks import Block

SLICE_BURN_IN, SLICE_THIN, SLICE_REACH = 40, 3, 1e8


@dataclass(frozen=True, eq=False)
class Weighted:
    """A built-in field. ``form`` says how its ``hypers`` weigh the terms of its structure.

    It is "scale", "ar1", or for the parts of `bym2` "shared" (σ²φ) and "unshared" (σ²(1 − φ)).
    `gdpar.latent.stan` writes the same weights.
    """

    form: str
    hypers: tuple[Block, ...]
    build: Callable[[], Structure]  # not called for a fit that only predicts

    @cached_property
    def structure(self) -> Structure:
        return self.build()

    @property
    def constraints(self) -> Array | None:
        return self.structure.constraints

    def weights(self, values: Array) -> Array:
        precision, other = np.exp(-2 * values[self.hypers[0].start]), values[self.hypers[-1].start]
        if self.form == "ar1":
            cosh, sinh = np.cosh(other), np.sinh(other)
            return precision * np.array([np.ones_like(cosh), cosh**2, sinh**2, -sinh * cosh])
        if self.form != "scale":
            precision = precision * (1 + np.exp(-other if self.form == "shared" else other))
        return np.array([precision])

    def gaussian(self, point: Array) -> tuple[Entries, Array | float]:
        """The precision and the mean."""
        return self.structure.precision(self.weights(point)), 0.0

    def log_density(self, own: Array, values: Array) -> Array:
        structure, weights = self.structure, self.weights(values)
        total = structure.log_det - 2 * LOG_ROOT_2PI * structure.rank
        for term, weight in zip(structure.terms, weights, strict=True):
            total = total - weight * (term.values @ (own[term.rows] * own[term.columns]))
        if self.form == "ar1":
            counts = [len(term.rows) for term in structure.terms[:2]]
            return (total + np.dot(counts, np.log(weights[:2]))) / 2
        return (total + structure.rank * np.log(weights[0])) / 2

    def sample(self, generator: np.random.Generator, values: Array) -> Array:
        weights, structure = self.weights(values), self.structure
        if self.form != "ar1":
            return (
                structure.factor(np.ones(1)).draw(generator, weights.shape[1]) / weights[0] ** 0.5
            )
        own = generator.standard_normal((structure.size, weights.shape[1]))
        angle = values[self.hypers[1].start]
        rho, innovation = np.tanh(angle), 1 / np.cosh(angle)
        for node in structure.terms[1].rows:
            own[node] = rho * own[node - 1] + innovation * own[node]
        return own / weights[0] ** 0.5


@dataclass(frozen=True, eq=False)
class Written:
    """A `tgmrf` field, given its ``theta``."""

    block: Tgmrf
    theta: Block
    _last: dict[bytes, tuple[Entries, Array, float]] = field(default_factory=dict)

    @property
    def constraints(self) -> Array | None:
        return self.block.orthonormal

    def _at(self, theta: Array) -> tuple[Entries, Array, float]:
        """The precision, the constrained mean and the log determinant. Samplers revisit a θ."""
        key = theta.tobytes()
        found = self._last.pop(key, None)
        if found is None:
            precision, mean = self.block.precision(theta), self.block.mean(theta)
            factor = self.block.factor(precision)
            if self.constraints is not None and mean.any():
                mean = factor.solve(precision.times(mean))
            found = precision, mean, factor.log_det
        self._last[key] = found
        if len(self._last) > 4:
            self._last.pop(next(iter(self._last)))
        return found

    def gaussian(self, point: Array) -> tuple[Entries, Array | float]:
        return self._at(point[self.theta.span])[:2]

    def log_density(self, own: Array, values: Array) -> Array:
        if own.ndim > 1:
            return np.array(list(map(self.log_density, own.T, values.T)))
        try:
            precision, mean, log_det = self._at(values[self.theta.span])
        except np.linalg.LinAlgError:
            return np.array(-np.inf)
        gap, rank = own - mean, len(own) - len(() if self.constraints is None else self.constraints)
        return (log_det - gap @ precision.times(gap)) / 2 - rank * LOG_ROOT_2PI

    def sample(self, generator: np.random.Generator, values: Array) -> Array:
        draws = []
        for theta in values[self.theta.span].T:
            precision, mean, _ = self._at(theta)
            draws.append(mean + self.block.factor(precision).draw(generator, 1)[:, 0])
        return np.transpose(draws)


@dataclass(frozen=True, eq=False)
class WrittenPrior:
    """The θ of a `tgmrf` field. Only its density is known, so it is drawn by slice sampling."""

    block: Tgmrf

    def log_density(self, own: Array, values: Array) -> Array:
        return np.apply_along_axis(self.block.log_prior, 0, own)

    def sample(self, generator: np.random.Generator, values: Array) -> Array:
        theta, draws = self.block.init, []
        for sweep in range(SLICE_BURN_IN + 100 * SLICE_THIN * values.shape[1]):
            # Random directions beside the axes cope with correlated priors.
            for direction in (*np.eye(len(theta)), generator.standard_normal(len(theta))):
                theta = self._slice(theta, direction, generator)
            if sweep >= SLICE_BURN_IN and not sweep % SLICE_THIN and self._is_definite(theta):
                draws.append(theta)
                if len(draws) == values.shape[1]:
                    return np.transpose(draws)
        raise GdparInputError(
            "`Q` is indefinite for nearly every theta that `prior` allows.", argument="prior"
        )

    def _is_definite(self, theta: Array) -> bool:
        try:
            self.block.factor(self.block.precision(theta))
        except np.linalg.LinAlgError:
            return False
        return True

    def _slice(self, theta: Array, direction: Array, generator: np.random.Generator) -> Array:
        level = self.block.log_prior(theta) - generator.standard_exponential()
        # A width drawn without looking at θ keeps the step exact, and suits priors of any scale.
        width = 10 ** generator.uniform(0, 3)
        low = -width * generator.random()
        high = low + width
        while True:
            shift = generator.uniform(low, high)
            with np.errstate(all="ignore"):
                if self.block.log_prior(theta + shift * direction) >= level:
                    break
            low, high = (shift, high) if shift < 0 else (low, shift)
        if self.block.log_prior(theta + SLICE_REACH * direction) >= level and width > 500:
            raise GdparInputError(
                "The `prior` of a tgmrf() field is improper, so nothing can be drawn from it.",
                argument="prior",
            )
        return theta + shift * direction
