"""Newton's method for the latent values u, and Laplace's marginal density of the outer ones:

    log p(ψ, y) ≈ log p(y | û, ψ) + log p(û, ψ) − ½ log det H + ½ dim(u) log 2π.

Empirical Bayes, REML, nested Laplace, bootstrap refits and the samplers differ in which blocks are
outer, held or flat. Every method takes a batch, and treats each column as it would alone.
"""

from collections.abc import Collection
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gdpar._util.arrays import Array, or_impossible, squared_lengths
from gdpar.errors import GdparNumericalError
from gdpar.laplace.curvature import Assembly, Expansion
from gdpar.laplace.latent import LatentPrior
from gdpar.laplace.outer import Outer, outer_blocks
from gdpar.linalg.blocks import Lead
from gdpar.linalg.factor import Curvature, Factor, Plan
from gdpar.model.likelihood import Likelihood
from gdpar.terms.blocks import Block, positions
from gdpar.terms.modulation import Modulation

LONGEST_STEP = 3.0  # of a dispersion or another later slot's reference, on a log scale
FARTHEST = 1e13  # squared standard deviations
BATCH_CELLS = 1 << 19  # of the rows' derivatives and the curvatures of one batch


@dataclass(frozen=True, eq=False)
class Conditional:
    """A normal approximation of u given ψ: ``base`` + L⁻ᵀ(``white`` + z), for standard normal z.

    ``log_jacobian`` is that of the map from x to ψ. ``log_marginal`` is the log density of x.
    """

    base: Array
    factor: Factor
    white: Array
    log_jacobian: Array
    log_marginal: Array

    @classmethod
    def of(
        cls, base: Array, factor: Factor, white: Array, jacobian: Array | float, rest: Array | float
    ) -> "Conditional":
        """``rest`` is the log density at ``base``, with the volume of a normal integral."""
        squares = squared_lengths(white)
        # So far from the expansion, as where a scale is 1e-7 of its effects, only rounding is left.
        jacobian = np.where(squares < FARTHEST, jacobian, -np.inf)
        marginal = rest + jacobian + (squares - factor.log_det) / 2
        return cls(base, factor, white, jacobian, or_impossible(marginal))

    @property
    def mean(self) -> Array:
        return self.base + self.factor.colour(self.white)

    def draw(self, z: Array) -> Array:
        values = self.factor.colour(self.white + z)
        values += self.base
        return values

    def where(self, chosen: Array, other: "Conditional") -> "Conditional":
        """This batch where ``chosen``, and elsewhere the ``other``."""
        arrays = ("base", "white", "log_jacobian", "log_marginal")
        found = {k: np.where(chosen, getattr(self, k), getattr(other, k)) for k in arrays}
        return Conditional(factor=self.factor.where(chosen, other.factor), **found)


@dataclass(frozen=True, eq=False)
class Local:
    """The log posterior near ``values``. ``cells`` are the likelihood's part of its curvature."""

    values: Array
    log_density: Array
    expansion: Expansion
    cells: Array
    factor: Factor
    white: Array  # the gradient, whitened

    @cached_property
    def step(self) -> Array:
        return self.factor.colour(self.white)

    @cached_property
    def decrement(self) -> Array:
        """Twice the rise that the step promises; NaN where there is no usable curvature."""
        return np.square(self.white).sum(axis=0) + 0 * (self.log_density + self.factor.log_det)


class Marginal:
    """All blocks are latent but the ``outer`` ones, by default `outer_blocks`, and those ``held``.

    The priors of ``flat`` blocks are left out. A prior that is not normal is expanded.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        outer: Collection[Block] | None = None,
        held: Collection[Block] = (),
        flat: Collection[Block] = (),
        assembly: Assembly | None = None,
        spread: Array | None = None,
    ) -> None:
        self.likelihood, self.model = likelihood, likelihood.model
        self.held = tuple(dict.fromkeys([*held, *self.model.held]))
        self.flat = tuple(flat)
        outer = outer_blocks(self.model) if outer is None else outer
        self.outer = Outer({*outer} - {*self.held}, flat, self.model.precisions, spread)
        given = {*outer, *self.held}
        self.latent = [block for block in self.model.blocks if block not in given]
        self.prior = LatentPrior(self.model, self.latent, flat)
        self.assembly = assembly or Assembly(likelihood)
        later = [slot for slot in self.model.slots if slot.position]
        self._later = positions(slot.reference for slot in later)
        # Softplus is nearly the identity for large values, so there a step counts by its ratio.
        is_linear = [slot.family.links[slot.position].name == "softplus" for slot in later]
        self._units = np.where(is_linear, np.maximum(self.model.start[self._later], 1), 1)[:, None]

    def changed(
        self,
        outer: Collection[Block] = (),
        held: Collection[Block] = (),
        spread: Array | None = None,
    ) -> "Marginal":
        """The same, with more blocks that are ``outer`` or ``held``. See `Outer` for ``spread``."""
        spread = self.outer.spread if spread is None else spread
        outer, held = [*self.outer.blocks, *outer], [*self.held, *held]
        return Marginal(self.likelihood, outer, held, self.flat, self.assembly, spread)

    def on(self, likelihood: Likelihood) -> "Marginal":
        """For rows that have the same levels, so that the symbolic analysis holds."""
        other = copy(self)
        other.likelihood = likelihood
        return other

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether the likelihood is one quadratic in u, which ψ only scales and shifts."""
        return self.model.is_linear and self.is_normal

    @cached_property
    def is_normal(self) -> bool:
        """Whether u given ψ is exactly normal, so that the marginal is exact."""
        model, latent = self.model, set(self.latent)
        noises = [model.noise(k) for k, own in enumerate(model.families) if not own.is_quadratic]
        curved = (t for t in model.of_kind(Modulation) if latent & {*t.blocks} or not t.is_bilinear)
        return all(noise and noise not in latent for noise in noises) and not any(curved)

    def plan(self, lead: Lead | None) -> Plan:
        prior, cells = self.prior, (self.assembly.rows, self.assembly.columns)
        return Plan(*cells, prior.cells, prior.free, self.model.is_shared, lead, prior.constraints)

    @cached_property
    def single_plan(self) -> Plan:
        return self.plan(self.prior.lead())

    @cached_property
    def _batch_plan(self) -> Plan:
        return self.plan(None) if self.single_plan.blocks else self.single_plan

    @cached_property
    def width(self) -> int:
        """How many columns are best taken at once."""
        shared = int(self.model.is_shared.sum())
        cells = self.likelihood.size * len(self.model.slots) * 4 + self.model.dim * shared**2 // 2
        return found if (found := BATCH_CELLS // cells) >= 4 else 1

    def expand(
        self, values: Array, sds: list[Array] | None = None, likelihood: Likelihood | None = None
    ) -> Local:
        """See `Expansion` for ``sds``. A ``likelihood`` with other weights may stand in."""
        with np.errstate(all="ignore"):
            expansion = Expansion(self.assembly, likelihood or self.likelihood, values, sds)
        return self.local(values, expansion)

    @np.errstate(all="ignore")
    def local(self, values: Array, expansion: Expansion) -> Local:
        """With the prior added to the likelihood's ``expansion``."""
        plan = self.single_plan if values.shape[1] == 1 else self._batch_plan
        weights, cells = self.prior.weights(values), expansion.cells()
        factor = Curvature(plan, cells).factor(weights)
        if (indefinite := np.isnan(factor.log_det)).any():
            cells = expansion.cells(indefinite)
            factor = Curvature(plan, cells).factor(weights)
        white = factor.whiten(self.prior.add_gradient(expansion.gradient.copy(), values))
        log_density = expansion.value + self.prior.log_density(values)
        return Local(values, log_density, expansion, cells, factor, white)

    def advance(
        self, local: Local, sds: list[Array] | None = None, likelihood: Likelihood | None = None
    ) -> tuple[Array, Array]:
        """The values after one step, halved until it climbs, and whether any step did."""
        likelihood, values = likelihood or self.likelihood, local.values.copy()
        with np.errstate(all="ignore"):
            longest = self._later_moves(local.step).max(axis=0, initial=LONGEST_STEP)
            lengths, waiting = LONGEST_STEP / longest, np.flatnonzero(local.decrement >= 0)
            floor = local.log_density - 1e-13 * (1 + np.abs(local.log_density))
            climbed = np.zeros(len(floor), dtype=bool)
            for _ in range(40):
                if not len(waiting):
                    break
                trial = local.values[:, waiting] + lengths[waiting] * local.step[:, waiting]
                found = likelihood.select(waiting)(trial, sds) + self.prior.log_density(trial)
                higher = found >= (floor + 1e-4 * lengths * local.decrement)[waiting]
                values[:, waiting[higher]], climbed[waiting[higher]] = trial[:, higher], True
                waiting, lengths = waiting[~higher], lengths / 2
        return values, climbed

    def log_joint(self, values: Array, sds: list[Array] | None = None) -> Array:
        with np.errstate(all="ignore"):
            return self.likelihood(values, sds) + self.prior.log_density(values)

    def higher(self, first: Array, second: Array, sds: list[Array] | None = None) -> Array:
        """Whichever of two points (dim, 1) has the greater density."""
        heights = self.log_joint(np.c_[first, second], sds)
        return first if heights[0] >= heights[1] else second

    def overshoots(self, step: Array) -> bool:
        """Whether it moves a later slot's reference farther than `advance` would."""
        return not (self._later_moves(step) <= LONGEST_STEP).all()

    def _later_moves(self, step: Array) -> Array:
        return np.abs(step[self._later] / self._units)

    def mode(
        self,
        start: Array,
        tolerance: float = 1e-12,
        likelihood: Likelihood | None = None,
        steps: int = 200,
    ) -> Local:
        """Climb until the decrement is below ``tolerance``, or below what rounding allows."""
        likelihood, values = likelihood or self.likelihood, start.copy()
        active, before = np.arange(start.shape[1]), np.full(start.shape[1], np.inf)
        height = -before
        for _ in range(steps):
            own = likelihood.select(active)
            local = self.expand(values[:, active], None, own)
            # At the level of rounding, the decrement can creep down for ever.
            left = local.decrement
            gains = (left < before - np.minimum(1e-12, left / 9)) | (local.log_density > height)
            going = (left >= tolerance) & ((left > 1e-4) | gains)
            if going.any():
                moved, climbed = self.advance(local, None, own)
                going &= climbed
                values[:, active[going]] = moved[:, going]
            if not going.any():
                if len(active) == start.shape[1]:
                    return local
                break
            active, before, height = active[going], left[going], local.log_density[going]
            height = height + 1e-13 * (1 + np.abs(height))
        return self.expand(values, None, likelihood)

    def maximum(self, start: Array, tolerance: float = 1e-12) -> Local:
        """The `mode` from one point (dim,), or an error that says why there is none."""
        local = self.usable(self.mode(start[:, None], tolerance))
        if local.decrement[0] > max(tolerance, 1e-4):
            raise GdparNumericalError(
                f"Newton's method did not converge: the log density could still rise by about "
                f"{local.decrement[0] / 2:.3g}. The maximum may lie at infinity."
            )
        return local

    def usable(self, local: Local) -> Local:
        if np.isfinite(local.decrement).all():
            return local
        self.require_continuous(local.values)
        raise GdparNumericalError(
            "The likelihood has no usable curvature: it is not finite, or is flat in some "
            "direction. Look for extreme outcomes, covariates or offsets, and for a covariate or "
            "grouping that gives the outcome exactly."
        )

    def require_continuous(self, values: Array) -> None:
        """Refuse a continuous family that has put a spike on every whole number."""
        for outcome in self.likelihood.outcomes:
            if outcome.family.discrete or outcome.family.normal or (outcome.y % 1).any():
                continue
            rows, etas = next(outcome.stretches(values[:, :1]))
            response = outcome.response(rows)
            y, known = response.y + np.array([0.5, 1]), response.read_by(outcome.family)
            with np.errstate(all="ignore"):
                half, whole = outcome.family.logpdf(y, etas, **known).T
            if np.median(whole - half) > 1:
                raise GdparNumericalError(
                    "The outcome has only whole numbers, on which the density of a continuous "
                    "family can grow without bound. For counts, use a family for counts."
                )

    def at(self, x: Array, start: Array, tolerance: float = 1e-12, steps: int = 200) -> Conditional:
        """Laplace's approximation at each column of ``x``, with û found from ``start``."""
        with np.errstate(all="ignore"):
            values, jacobian = self.outer.fill(start, x)
            local = self.mode(values, tolerance, steps=0 if self.is_normal else steps)
            rest = local.log_density + self.prior.log_volume
            return Conditional.of(local.values, local.factor, local.white, jacobian, rest)
