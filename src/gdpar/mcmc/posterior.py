"""The posterior in the coordinates that the kernels use.

x is the outer values ψ, free of bounds. The latent ones are u = m(ψ) + L(ψ)⁻ᵀz, from a normal
approximation of u given ψ, so z is nearly standard normal whatever ψ is. That is centred where the
data are strong and non-centred where they are weak. The Jacobian keeps the posterior exact.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gdpar._util.arrays import Array
from gdpar.laplace.centre import Centre, find_centre, log_mass, units
from gdpar.laplace.marginal import Conditional, Marginal
from gdpar.laplace.optimise import Peak, maximise
from gdpar.laplace.starts import Mode, find_modes, weakly_identified
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.terms.blocks import Block, Slot
from gdpar.terms.modulation import Modulation

MOST_OUTER = 24  # values that a learned proposal can follow
ROUGH = 0.7  # the spread of log weights at which one normal no longer serves b and W


@dataclass(frozen=True, eq=False)
class Posterior:
    """Whatever has several ``modes``, or is ``weak``ly identified, is made outer.

    ``peaks`` are those of the marginal of x, the one with the most mass first.

    If it ``follows`` ψ, each approximation is Laplace's own, and otherwise the centre's quadratic.
    """

    centre: Centre
    peaks: tuple[Peak, ...]
    modes: tuple[Mode, ...] = ()
    weak: tuple[Slot, ...] = ()
    follows: bool = False

    @classmethod
    def of(
        cls, likelihood: Likelihood, held: Collection[Block] = (), start: Array | None = None
    ) -> "Posterior":
        """``held`` blocks keep their values in ``start``."""
        modes = find_modes(Marginal(likelihood, held=held), start)
        centre = modes[0].centre
        found = cls(
            centre, tuple(m.centre.peak for m in modes), tuple(modes), weakly_identified(centre)
        )
        blocks = {block for mode in modes for block in mode.blocks if len(modes) > 1}
        for slot in found.weak:
            blocks |= {
                b for b in found.model.blocks if b.slot == slot.index and b.role != "effects"
            }
        curved = {block for term in found.model.of_kind(Modulation) for block in term.blocks}
        if curved and found.roughness() > ROUGH:
            blocks |= curved
        blocks &= {*found.marginal.latent}
        if not blocks or len(found.peak.x) + sum(block.size for block in blocks) > MOST_OUTER:
            return found
        centre = find_centre(found.marginal.changed(outer=blocks), centre.point)
        follows = bool(blocks & curved) and centre.marginal.width > 1
        return replace(found, centre=centre, peaks=(centre.peak,), follows=follows)._climbed()

    def _climbed(self) -> "Posterior":
        """With the distinct peaks that the modes lead to, now that more values are outer."""
        marginal, peaks = self.marginal, list[Peak]()
        for mode in self.modes:
            x = marginal.outer.free(mode.centre.point[:, None])[:, 0]
            peak = maximise(self.log_marginal, x, units(marginal), self.peak.sds)
            if np.isfinite(peak.value) and all((abs(p.x - peak.x) > p.sds).any() for p in peaks):
                peaks.append(peak)
        peaks.sort(key=lambda peak: -log_mass(peak, units(marginal)))
        return replace(self, peaks=tuple(peaks) or self.peaks)

    @property
    def peak(self) -> Peak:
        return self.peaks[0]

    @property
    def marginal(self) -> Marginal:
        return self.centre.marginal

    @property
    def likelihood(self) -> Likelihood:
        return self.marginal.likelihood

    @property
    def model(self) -> Model:
        return self.marginal.model

    @property
    def is_exact(self) -> bool:
        """Whether z is exactly standard normal, so that only x needs a Markov chain."""
        return self.marginal.is_normal if self.follows else self.marginal.is_quadratic

    @cached_property
    def cost(self) -> int:
        """Roughly, the cells that one evaluation of the density takes."""
        plan = self.centre.quadratic.curvature.plan
        own = (
            self.model.dim + len(plan.keys) + int(plan.pattern.cost) // 30 * bool(len(self.peak.x))
        )
        return (own + self.likelihood.size * (not self.marginal.is_quadratic)) * (
            20 if self.follows else 1
        )

    @cached_property
    def width(self) -> int:
        """How many columns are best taken at once."""
        own = self.marginal.width if self.follows else self.centre.quadratic.width
        return min(own, max(32, 2**25 // self.likelihood.size))

    def given(self, x: Array, with_marginal: bool = False) -> Conditional:
        """Far points overflow; callers ignore floating-point errors, and count them impossible."""
        if self.follows:
            return self.marginal.at(x, self.centre.point[:, None], 0.1, steps=20)
        return self.centre.quadratic.at(x if len(x) else x[:, :1], with_marginal)

    def log_marginal(self, x: Array) -> Array:
        parts = np.array_split(x, -(-x.shape[1] // self.width), axis=1)
        with np.errstate(all="ignore"):
            found = [
                np.broadcast_to(self.given(own, True).log_marginal, own.shape[1]) for own in parts
            ]
        return np.concatenate(found)

    def noise(self, generator: np.random.Generator, draws: int) -> Array:
        return self.centre.conditional.factor.noise(generator, draws)

    def evaluate(self, given: Conditional, z: Array) -> tuple[Array, Array]:
        """The values, and the log density of (x, z) over the standard normal one of z."""
        values, factor = given.draw(z), given.factor
        density = self.marginal.prior.log_density(values) + given.log_jacobian
        z = factor.project(z)  # what the constraints remove stays standard normal
        density += (
            np.einsum("ij,ij->j", z, z) - factor.log_det
        ) / 2 + self.marginal.prior.log_volume
        if not (possible := np.isfinite(density)).all():
            values[:, ~possible] = self.centre.point[:, None]
        density += self.likelihood(values)
        return values, np.where(np.isfinite(density), density, -np.inf)

    def log_weight(self, x: Array, z: Array) -> Array:
        """The second result of `evaluate`, for any number of columns."""
        if self.is_exact:
            return self.log_marginal(x)
        parts = (slice(at, at + self.width) for at in range(0, z.shape[1], self.width))
        with np.errstate(all="ignore"):
            return np.concatenate(
                [self.evaluate(self.given(x[:, own]), z[:, own])[1] for own in parts]
            )

    def roughness(self, still: Array | None = None) -> float:
        """The spread of the log weights at the peak of ψ, with the z at ``still`` held at 0."""
        z = self.noise(np.random.default_rng(0), 24)
        z[[] if still is None else still] = 0
        with np.errstate(all="ignore"):
            found = self.evaluate(self.given(self.peak.x[:, None]), z)[1].std()
        return float(np.nan_to_num(found, nan=np.inf))

    @cached_property
    def _moving_slots(self) -> list[list[int]]:
        latent = {block.slot for block in self.marginal.latent}
        outcomes = self.likelihood.outcomes
        return [
            [p.slot.position for p in own.predictors if p.slot.index in latent] for own in outcomes
        ]

    def force(self, given: Conditional, z: Array) -> Array:
        """The gradient in z of the log weight of `evaluate`."""
        values, marginal = given.draw(z), self.marginal
        values[:, ~np.isfinite(values.sum(axis=0))] = self.centre.point[:, None]
        gradient = marginal.assembly.gradient(self.likelihood, values, self._moving_slots)
        white = given.factor.whiten(marginal.prior.add_gradient(gradient, values))
        white += given.factor.project(z)
        return white
