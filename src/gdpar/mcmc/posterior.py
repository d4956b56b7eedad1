"""The posterior in the coordinates that the kernels use.

x is the outer values ψ, free of bounds. The latent ones are u = m(ψ) + L(ψ)⁻ᵀz, from a normal
approximation of u given ψ, so z is nearly standard normal whatever ψ is. That is centred where the
data are strong and non-centred where they are weak. The Jacobian keeps the posterior exact.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gdpar._util.arrays import Array, in_batches, or_impossible, squared_lengths
from gdpar._util.progress import progress
from gdpar.errors import GdparNumericalError
from gdpar.laplace.centre import Centre, find_centre, log_mass, require_noise, units
from gdpar.laplace.marginal import Conditional, Local, Marginal
from gdpar.laplace.quadratic import Quadratic
from gdpar.laplace.starts import NEGLIGIBLE, Mode, find_modes, term_starts, weakly_identified
from gdpar.laplace.tracking import tracked
from gdpar.linalg.optimise import Peak, maximise
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.terms.blocks import Block, Slot
from gdpar.terms.modulation import Modulation
from gdpar.terms.precisions import Correlated

MOST_OUTER = 24  # values that a learned proposal can follow
# Outer values and rows for which a Newton step at every ψ is affordable.
MOST_CURVED, MOST_FOLLOWED = 10, 20_000
NEWTON_COST = 20  # of solving for u, in evaluations of the density
MOST_ROUNDING = 0.002  # the spread of the log likelihood's errors
ROUGH = 0.7  # the spread of log weights at which the approximation must follow ψ


def _outer_size(marginal: Marginal, blocks: Collection[Block]) -> int:
    """The number of outer values, were these ``blocks`` outer too."""
    return sum(block.size for block in {*marginal.outer.blocks, *blocks})


def _can_follow(marginal: Marginal, blocks: Collection[Block]) -> bool:
    is_small = _outer_size(marginal, blocks) <= MOST_CURVED
    return is_small and marginal.likelihood.size <= MOST_FOLLOWED


def _collapsing_spreads(marginal: Marginal) -> set[Block]:
    """The blocks of a modelled σ beside effects that could fit every row: its joint mode is 0."""
    slots = marginal.model.slots
    effects = sum(
        b.size for b in marginal.latent if b.role == "effects" and not slots[b.slot].position
    )
    if 2 * effects < marginal.likelihood.size:
        return set()
    return {b for b in marginal.latent if slots[b.slot].family.normal and slots[b.slot].position}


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
    tracking: Quadratic | None = None  # in place of the centre's, for all but the marginal
    single: Likelihood | None = None  # the likelihood in single precision, where that serves

    @classmethod
    @progress(None, "Finding the mode")
    def of(
        cls, likelihood: Likelihood, held: Collection[Block] = (), start: Array | None = None
    ) -> "Posterior":
        """``held`` blocks keep their values in ``start``."""
        marginal, terms = Marginal(likelihood, held=held), likelihood.model.of_kind(Modulation)
        curved = {block for term in terms for block in term.blocks}.intersection(marginal.latent)
        if (spreads := _collapsing_spreads(marginal)) and _can_follow(marginal, spreads | curved):
            centre = find_centre(marginal.changed(held=spreads), start)
            found = cls(centre, (centre.peak,), (Mode(centre),), follows=True)
            return found._climbed(marginal.changed(outer=spreads | curved), [centre.point])
        centre = find_centre(marginal, start)
        for precision in likelihood.model.precisions:
            if isinstance(precision, Correlated):
                precision.require_regular(centre.point[:, None])
        found = cls(centre, (centre.peak,), (Mode(centre),), weakly_identified(centre))
        return found._explored(curved)

    def _explored(self, curved: set[Block]) -> "Posterior":
        """With its other modes, and as outer values whatever one normal cannot describe.

        ``curved`` are the latent blocks of b and W. Where those become outer, it `follows` ψ.
        """
        marginal, model, is_bilinear = self.marginal, self.model, self._is_bilinear
        # Newton steps through a later slot's b or W cost more than they save.
        in_first_slots = {model.slots[block.slot].position for block in curved} == {0}
        can_follow = in_first_slots and _can_follow(marginal, curved)
        is_normal = all(map(model.noise, range(len(model.families))))
        is_rough = can_follow and (is_bilinear or is_normal) and self.roughness() > ROUGH
        found = self if is_rough and is_bilinear else self._with_modes()
        blocks, is_multimodal = found._far_from_normal(), len(found.modes) > 1
        follows = can_follow and (
            is_rough or bool(blocks & curved) or (is_bilinear and is_multimodal)
        )
        has_room = _outer_size(marginal, blocks | curved) <= MOST_OUTER
        blocks = blocks.intersection(marginal.latent) - curved if has_room else set()
        if not (blocks or follows):
            return found
        points = [mode.centre.point for mode in found.modes]
        if follows and is_bilinear:
            starts = term_starts(marginal, points[0])
            points += [own.point for own in starts if {*own.blocks} <= curved]
        wider = marginal.changed(blocks | curved if follows else blocks, spread=found.centre.spread)
        return replace(found, follows=follows)._climbed(wider, points)

    def _with_modes(self) -> "Posterior":
        modes = tuple(find_modes(self.centre))
        peaks = tuple(mode.centre.peak for mode in modes)
        return replace(self, centre=modes[0].centre, peaks=peaks, modes=modes)

    def _far_from_normal(self) -> set[Block]:
        """The blocks in which the modes differ and those of weak slots, but no effects."""
        differing = [mode.blocks for mode in self.modes if len(self.modes) > 1]
        blocks = {b for own in differing if all(b.role != "effects" for b in own) for b in own}
        slots = {slot.index for slot in self.weak}
        return blocks | {b for b in self.marginal.latent if b.slot in slots and b.role != "effects"}

    def _climbed(self, marginal: Marginal, points: list[Array]) -> "Posterior":
        """On a ``marginal`` with more outer values, and the peaks reached from ``points``."""
        first = points[0][:, None]

        def centred(values: Array, peak: Peak) -> "Posterior":
            with np.errstate(all="ignore"):
                quadratic = Quadratic(marginal, marginal.usable(marginal.mode(values, 1e-3)), None)
            return replace(self, centre=Centre(quadratic, peak, None))

        sds, distances = self.centre.spread[marginal.outer.positions], units(marginal)
        sds = np.where(sds > 0, sds, distances / 10)  # a value that was held has no spread
        found = centred(first, self.peak._replace(x=marginal.outer.free(first)[:, 0]))
        peaks = list[Peak]()
        if not self.follows:
            found = replace(self, centre=find_centre(marginal, points[0]))
        for point in points:
            peak = maximise(
                found.log_marginal, marginal.outer.free(point[:, None])[:, 0], distances, sds
            )
            if np.isfinite(peak.value) and all((abs(p.x - peak.x) > p.sds).any() for p in peaks):
                peaks.append(peak)
        masses = np.array([log_mass(peak, distances) for peak in peaks])
        peaks = [peaks[k] for k in np.argsort(-masses) if masses[k] > masses.max() - NEGLIGIBLE]
        if self.follows:
            values = marginal.outer.fill(first, peaks[0].x[:, None])[0]
            require_noise(self.model, values[:, 0])
            found = centred(values, peaks[0])
        return replace(found, peaks=tuple(peaks))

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
    def sampled(self) -> Likelihood:
        """The one that weighs the draws."""
        return self.single or self.likelihood

    @np.errstate(all="ignore")
    def quickened(self) -> "Posterior":
        """In single precision, if that errs by next to nothing. Then exp takes a third the time."""
        if self.is_exact or not (single := self.likelihood.in_single()):
            return self
        probes = self.centre.conditional.draw(self.noise(np.random.default_rng(0), 16))
        totals = sum(own.by_row(probes).sum(axis=0, dtype=float) for own in single.outcomes)
        error = np.std(totals - self.likelihood(probes))
        return replace(self, single=single) if error < MOST_ROUNDING else self

    @property
    def model(self) -> Model:
        return self.marginal.model

    @property
    def _is_bilinear(self) -> bool:
        return all(term.is_bilinear for term in self.model.of_kind(Modulation))

    @property
    def is_exact(self) -> bool:
        """Whether z is exactly standard normal, so that only x needs a Markov chain."""
        return self.marginal.is_normal if self.follows else self.centre.quadratic.is_exact

    @cached_property
    def inner(self) -> Array:
        """The latent values that all rows share, if a learned proposal has room for them."""
        found = np.flatnonzero(self.marginal.prior.free & self.model.is_shared)
        return found[:0] if len(found) + len(self.peak.x) > MOST_OUTER or self.is_exact else found

    @cached_property
    def cost(self) -> int:
        """Roughly, the cells that one evaluation of the density takes."""
        quadratic, rest = self.centre.quadratic, self.centre.quadratic.cost
        own = self.model.dim + (rest // 100 if quadratic.is_rough or not len(self.peak.x) else rest)
        own += 0 if quadratic.is_exact else self.likelihood.size
        return own * NEWTON_COST if self.follows else own

    @cached_property
    def width(self) -> int:
        """How many columns are best taken at once."""
        own = self.marginal.width if self.follows else self.centre.quadratic.width
        return min(own, max(32, 2**25 // self.likelihood.size))

    def given(self, x: Array, with_marginal: bool = False) -> Conditional:
        """Far points overflow; callers ignore floating-point errors, and count them impossible."""
        if self.follows:
            if self._is_bilinear:  # the quadratic would mislead across its mirror image
                return self.marginal.at(x, self.centre.point[:, None], 1e-3, steps=12)
            return self.marginal.at(x, self.centre.quadratic.at(x, False).mean, 0.1, steps=12)
        quadratic = self.tracking if self.tracking and not with_marginal else self.centre.quadratic
        return quadratic.at(x, with_marginal) if len(x) else quadratic.only

    def log_marginal(self, x: Array) -> Array:
        parts = in_batches(x, self.width)
        with np.errstate(all="ignore"):
            found = [np.broadcast_to(self.given(p, True).log_marginal, len(p.T)) for p in parts]
        return np.concatenate(found)

    @cached_property
    def tracked(self) -> "Posterior":
        """With an approximation that follows the scales, where that helps."""
        is_plain = self.marginal.is_quadratic or self.model.is_shared.all()
        if is_plain or self.follows or self.tracking:
            return self
        return self.tracked_from(self.centre.point[:, None])

    def tracked_from(self, values: Array) -> Self:
        """The same, with that approximation settled at ``values``."""
        with suppress(GdparNumericalError):
            return replace(self, tracking=tracked(self.centre, values, self._refined))
        return self

    def _refined(self, local: Local) -> Local:
        """A better approximation than the variational one, where a form knows of one."""
        return local

    def noise(self, generator: np.random.Generator, draws: int) -> Array:
        return self.centre.quadratic.local.factor.noise(generator, draws)

    def whitened(self, given: Conditional, values: Array) -> Array:
        """The z from which ``given`` draws the ``values``: L'(u − m) = L⁻¹A(u − m)."""
        assert self.follows or not self.centre.quadratic.is_rough
        marginal, gap, scale = self.marginal, values - given.mean, given.factor.scale
        local = marginal.expand(given.base) if self.follows else self.centre.quadratic.local
        lower = marginal.assembly.half(local.cells, len(gap))
        moved = gap if scale is None else gap * scale
        total = lower @ moved + lower.T @ moved
        total = total if scale is None else total * scale
        for precision in marginal.prior.precisions:
            total[precision.at] += precision.times(gap[precision.at], values)
        return given.factor.whiten(total)

    def evaluate(self, given: Conditional, z: Array) -> tuple[Array, Array]:
        """The values, and the log density of (x, z) over the standard normal one of z."""
        values, density = self.before_data(given, z)
        density += self.sampled(values)
        return values, or_impossible(density)

    def before_data(
        self, given: Conditional, z: Array, values: Array | None = None
    ) -> tuple[Array, Array]:
        """`evaluate` without the likelihood. ``values`` stand in for those that z gives."""
        values, factor = given.draw(z) if values is None else values, given.factor
        density = self.marginal.prior.log_density(values) + given.log_jacobian
        z = factor.project(z)  # what the constraints remove stays standard normal
        density += (squared_lengths(z) - factor.log_det) / 2 + self.marginal.prior.log_volume
        if not (possible := np.isfinite(density)).all():
            values[:, ~possible] = self.centre.point[:, None]
        return values, density

    def log_density(self, given: Conditional, z: Array) -> Array:
        """The second result of `evaluate`."""
        return self.evaluate(given, z)[1]

    def log_weight(self, x: Array, z: Array) -> Array:
        """`log_density`, for any number of columns."""
        if self.is_exact:
            return self.log_marginal(x)
        parts = (slice(at, at + self.width) for at in range(0, z.shape[1], self.width))
        with np.errstate(all="ignore"):
            return np.concatenate(
                [self.log_density(self.given(x[:, own]), z[:, own]) for own in parts]
            )

    def roughness(self, still: Array | None = None, x: Array | None = None) -> float:
        """The spread of the log weights at ``x`` or the peak, with the z at ``still`` held at 0."""
        z = self.noise(np.random.default_rng(0), 24)
        z[[] if still is None else still] = 0
        with np.errstate(all="ignore"):
            x = self.peak.x if x is None else x
            found = self.log_density(self.given(x[:, None]), z).std()
        return float(np.nan_to_num(found, nan=np.inf))

    @cached_property
    def _moving_slots(self) -> list[list[int]]:
        latent = {block.slot for block in self.marginal.latent}
        outcomes = self.likelihood.outcomes
        return [
            [p.slot.position for p in own.predictors if p.slot.index in latent] for own in outcomes
        ]

    def gradient(self, given: Conditional, z: Array) -> Array:
        """The gradient in z of the log weight of `evaluate`."""
        values, marginal = given.draw(z), self.marginal
        values[:, ~np.isfinite(values.sum(axis=0))] = self.centre.quadratic.point
        gradient = marginal.assembly.gradient(self.sampled, values, self._moving_slots)
        white = given.factor.whiten(marginal.prior.add_gradient(gradient, values))
        white += given.factor.project(z)
        return white
