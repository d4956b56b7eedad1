"""The precisions of fields, and the prior of a `tgmrf` field's θ."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError, GdparUnsupportedFeatureError
from gdpar.linalg.cells import Cells, Sums
from gdpar.terms.blocks import Block, positions
from gdpar.terms.fields.coordinates import declare_nodes
from gdpar.terms.fields.custom import Tgmrf
from gdpar.terms.fields.structures import Structure
from gdpar.terms.precisions import Precision, Scaled
from gdpar.terms.source import Source

SLICE_BURN_IN, SLICE_THIN = 40, 3
SLICE_REACH = 1e8  # a prior that has not fallen so far away is taken to be improper


class VarianceShare(Scaled):
    """A part of a `bym2` field, with the share φ (``sign`` 1) or 1 − φ (−1) of the variance."""

    def __init__(self, block: Block, sigma: Block, phi: Block, sign: int) -> None:
        super().__init__(block, sigma, grouping=block)
        self.hypers, self.sign = (sigma, phi), sign

    def log_sds(self, values: Array) -> Array:
        log_odds = self.sign * values[self.hypers[1].span]
        return super().log_sds(values) - np.logaddexp(0, -log_odds) / 2

    def stan_sds(self, source: Source) -> str:
        sigma, phi = map(source.value, self.hypers)
        return f"{sigma} * sqrt({'1 - ' * (self.sign < 0)}{phi})"


class Structured(Precision):
    """A field with the pieces and constraints of a `Structure`. Prediction never builds it."""

    def __init__(
        self, block: Block, hypers: tuple[Block, ...], build: Callable[[], Structure]
    ) -> None:
        self.blocks, self.hypers, self._build = (block,), hypers, build

    @cached_property
    def structure(self) -> Structure:
        return self._build()

    @property
    def constraints(self) -> Array | None:
        return self.structure.constraints

    def cells(self) -> Cells:
        return self.structure.cells

    def times(self, own: Array, values: Array) -> Array:
        pieces = zip(self.weights(values), self.structure.matrices, strict=True)
        first, *others = (weight * (piece @ own) for weight, piece in pieces)
        return sum(others, first)

    def sample(self, generator: np.random.Generator, values: Array) -> Array:
        return self.structure.sample(generator, self.weights(values))


class Intrinsic(Structured):
    """One matrix, weighted like ``scaled``."""

    def __init__(self, scaled: Scaled, build: Callable[[], Structure]) -> None:
        super().__init__(scaled.blocks[0], scaled.hypers, build)
        self.scaled = scaled

    def weights(self, values: Array) -> Array:
        return self.scaled.weights(values)

    def log_det(self, values: Array) -> Array:
        return self.structure.unit.log_det + self.rank * np.log(self.weights(values)[0])

    def stan(self, source: Source) -> None:
        name, sd = self.blocks[0].name, self.scaled.stan_sds(source)
        information = source.information[self.at]
        if len(self.hypers) > 1:  # the data see this part through the noise of the other
            log_sigma, log_odds = source.point[positions(self.hypers)]
            noise = np.exp(2 * log_sigma - np.logaddexp(0, log_odds))
            information = information / (1 + information * noise)
        rank = declare_nodes(source, self, self.structure, information, sd, [1.0])
        log_det = source.declare("real", f"{name}_log_det", float(self.structure.unit.log_det[0]))
        source.model.append(
            f"target += -0.5 * dot_self({self._stan_steps(source)}) / square({sd})\n"
            f"  - {rank} * log({sd} * sqrt(2 * pi())) + 0.5 * {log_det};"
        )

    def _stan_steps(self, source: Source) -> str:
        """The scaled differences between nodes, which are normal a priori."""
        name, steps = self.blocks[0].name, self.structure.steps
        assert steps is not None
        size = source.size(f"{name}_steps", steps.nodes.shape[1])
        ends = ("from", "to") if len(steps.nodes) == 2 else ("before", "at", "after")
        nodes = [
            f"{name}[{source.index(f'{name}_{end}', size, own)}]"
            for end, own in zip(ends, steps.nodes, strict=True)
        ]
        note = "so that the geometric mean of the nodes' variances is that of the field"
        scale = source.declare(f"vector[{size}]", f"{name}_step_scale", steps.scales, note)
        text = ("{} - {}" if len(nodes) == 2 else "{} - 2 * {} + {}").format(*nodes)
        if not len(steps.islands):
            return f"{scale} .* ({text})"
        count = source.size(f"{name}_islands", len(steps.islands))
        islands = source.index(f"{name}_islands", count, steps.islands)
        return f"append_row({scale} .* ({text}), {name}[{islands}])"


class Autoregressive(Structured):
    """A stationary AR(1), whose hypers are log σ and the angle atanh ρ."""

    def weights(self, values: Array) -> Array:
        log_sigma, angle = (values[block.start] for block in self.hypers)
        cosh, sinh = np.cosh(angle), np.sinh(angle)
        return np.exp(-2 * log_sigma) * np.array([cosh**0, cosh**2, sinh**2, -sinh * cosh])

    @cached_property
    def _later(self) -> int:
        return int((self.structure.cells.piece == 1).sum())

    def log_det(self, values: Array) -> Array:
        log_sigma, angle = (values[block.start] for block in self.hypers)
        return 2 * (self._later * np.log(np.cosh(angle)) - self.rank * log_sigma)

    def stan(self, source: Source) -> None:
        (block,), cells = self.blocks, self.structure.cells
        name, sigma, angle = block.name, source.value(self.hypers[0]), source.linked(self.hypers[1])
        cosh, sinh = f"cosh({angle})", f"sinh({angle})"
        weights = f"[1, square({cosh}), square({sinh}), -{sinh} * {cosh}]'"
        information = source.information[self.at]
        declare_nodes(source, self, self.structure, information, sigma, [0, 1, 1, -1], weights)
        first, later = (
            source.index(f"{name}_{part}", source.size(f"{name}_{part}", len(nodes)), nodes)
            for part, nodes in (
                ("first", cells.rows[cells.piece == 0]),
                ("later", cells.rows[cells.piece == 1]),
            )
        )
        earlier = source.index(f"{name}_earlier", f"n_{later}", cells.rows[cells.piece == 2])
        source.model += [
            f"target += normal_lpdf({name}[{first}] | 0, {sigma});",
            f"target += normal_lpdf({name}[{later}] | tanh({angle}) * {name}[{earlier}],"
            f" {sigma} / cosh({angle}));",
        ]


class Written(Structured):
    """A `tgmrf` field, given its ``theta``. Each cell of Q is a piece."""

    has_fixed_mean = False

    stan_refusal: str = (
        "A tgmrf() field is written in Python, so its model has no Stan program. Use gdpar() with "
        "its default sampler, or a built-in field."
    )

    def __init__(self, block: Block, theta: Block, declared: Tgmrf) -> None:
        super().__init__(block, (theta,), partial(getattr, declared, "structure"))
        self.declared = declared
        self._last: tuple[bytes, Array, Array, Array] | None = None

    @cached_property
    def _both(self) -> tuple[Cells, Sums]:
        cells = self.cells().mirrored()
        return cells, Sums(cells.rows, len(self.positions))

    def _product(self, weights: Array, own: Array) -> Array:
        cells, by_row = self._both
        return by_row(weights[cells.piece] * own[cells.columns])

    def _given(self, values: Array) -> tuple[Array, Array, Array]:
        """The weights, the constrained mean and the log determinant. Samplers revisit a batch."""
        thetas, last = values[self.hypers[0].span].T, self._last
        if last is None or last[0] != thetas.tobytes():
            distinct, place = np.unique(thetas, axis=0, return_inverse=True)
            weights = np.transpose([self.declared.precision(theta) for theta in distinct])
            mean = np.transpose([self.declared.mean(theta) for theta in distinct])
            factor = self.structure.factor(weights)
            if self.constraints is not None and mean.any():
                mean = factor.solve(self._product(weights, mean))
            place = place.ravel()
            last = thetas.tobytes(), weights[:, place], mean[:, place], factor.log_det[place]
        self._last = last
        return last[1:]

    def weights(self, values: Array) -> Array:
        return self._given(values)[0]

    def gap(self, values: Array) -> Array:
        return values[self.at] - self._given(values)[1]

    def log_det(self, values: Array) -> Array:
        return self._given(values)[2]

    def times(self, own: Array, values: Array) -> Array:
        return self._product(self.weights(values), own)

    def sample(self, generator: np.random.Generator, values: Array) -> Array:
        return self._given(values)[1] + super().sample(generator, values)

    def stan(self, source: Source) -> None:
        raise GdparUnsupportedFeatureError(self.stan_refusal)


@dataclass(frozen=True, eq=False)
class WrittenPrior:
    """The θ of a `tgmrf` field. Only its density is known, so it is drawn by slice sampling."""

    declared: Tgmrf
    bounds = (-math.inf, math.inf)
    log_mass = 0.0

    @property
    def limits(self) -> tuple[Array, Array] | None:
        """Where ``method="laplace"`` may look."""
        return self.declared.bounds

    def logpdf(self, value: Array) -> Array:
        return np.apply_along_axis(self.declared.log_prior, 0, value)[None]

    def sample(self, generator: np.random.Generator, size: tuple[int, ...]) -> Array:
        theta, draws = self.declared.init, []
        for sweep in range(SLICE_BURN_IN + 100 * SLICE_THIN * size[1]):
            # Random directions beside the axes cope with correlated priors.
            for direction in (*np.eye(len(theta)), generator.standard_normal(len(theta))):
                theta = self._slice(theta, direction, generator)
            if (
                sweep >= SLICE_BURN_IN
                and not sweep % SLICE_THIN
                and self.declared.is_definite(theta)
            ):
                draws.append(theta)
                if len(draws) == size[1]:
                    return np.transpose(draws)
        raise GdparInputError(
            "`Q` is indefinite for nearly every theta that `prior` allows.", argument="prior"
        )

    def _slice(self, theta: Array, direction: Array, generator: np.random.Generator) -> Array:
        level = self.declared.log_prior(theta) - generator.standard_exponential()
        # A width drawn without looking at θ keeps the step exact, and suits priors of any scale.
        width = 10 ** generator.uniform(0, 3)
        low = -width * generator.random()
        high = low + width
        while True:
            shift = generator.uniform(low, high)
            with np.errstate(all="ignore"):
                if self.declared.log_prior(theta + shift * direction) >= level:
                    break
            low, high = (shift, high) if shift < 0 else (low, shift)
        if self.declared.log_prior(theta + SLICE_REACH * direction) >= level and width > 500:
            raise GdparInputError(
                "The `prior` of a tgmrf() field is improper, so nothing can be drawn from it.",
                argument="prior",
            )
        return theta + shift * direction
