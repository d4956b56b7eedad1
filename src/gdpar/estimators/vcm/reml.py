"""The restricted marginal likelihood and its maximum.

It is the marginal of `gdpar.estimators.empirical` with other unknowns: the log scales and the constant
slots, without priors. References and unpenalised coefficients are integrated under flat priors.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparNumericalError
from gdpar.estimators.empirical.control import Control
from gdpar.estimators.empirical.marginal import TOLERANCE, Marginal, State
from gdpar.estimators.empirical.optimise import NOISY, Peak, Ridge, Search
from gdpar.inference.centre import Centre, data_shares
from gdpar.inference.newton import Newton
from gdpar.inference.waves import looser_starts
from gdpar.model.likelihood import Likelihood
from gdpar.terms.blocks import Block, bounded

LEVEL = 1e-4  # a slope and curvature at which an unknown is at infinity for every purpose
ON_TANGENT = 1e-6  # the error of a tangent step is even, so central differences cancel it
WIDEST = 10.0  # a standard error on the link scale that says nothing
FALL = 6.0  # of the log marginal at three standard errors; a normal's is 4.5


def restricted_marginal(likelihood: Likelihood) -> Marginal:
    blocks = likelihood.model.blocks
    unknowns = [block for block in blocks if block.role in ("scale", "constant")]
    flat = [b for b in blocks if b not in unknowns and not (b.scale or b.penalty)]
    return Marginal(likelihood, unknowns, [*unknowns, *flat])


class Smoothing(Search):
    """Newton's climb from the posterior's centre, where a maximum may lie at infinity.

    A straight line or a Poisson outcome are such maxima. A step costs two evaluations for each
    unknown, since the Hessian comes from a closed form for most of the gradient.
    """

    def __init__(self, marginal: Marginal, centre: Centre) -> None:
        super().__init__(marginal, Control(), centre)
        self.scaled = {block.scale: block for block in marginal.model.blocks if block.scale}
        self.settled = np.zeros(len(marginal.blocks), dtype=bool)
        self.rise = 0.0  # twice what a further step promises

    @property
    def converged(self) -> bool:
        return self.rise <= NOISY

    def climb(self, state: State) -> Peak:
        if not self.marginal.blocks:
            empty = np.empty((len(state.point), 0))
            return Peak(state, np.empty((0, 0)), empty, 1.0, Ridge(0.0, 0, 1.0))
        peak = self._nearest(state)
        for _ in self.scaled:  # one curve's waves may show only once another's are fitted
            before = peak
            for start in looser_starts(before.state.local):
                peak = self._restart(peak, start)
            if peak is before:
                break
        return replace(peak, sensitivity=peak.sensitivity * ~self.settled)

    def _nearest(self, state: State) -> Peak:
        return self._newton(state, np.sqrt(self._covariance().diagonal()))

    def _restart(self, peak: Peak, start: Array) -> Peak:
        """The higher of ``peak`` and the maximum that is reached from ``start``."""
        before = self.settled, self.rise
        with suppress(GdparNumericalError):
            # The dispersion follows first, or the scale would run straight back.
            point = Newton(self.marginal.likelihood).maximise(start, tolerance=1.0).point
            other = self._nearest(self.marginal.at(self.marginal.free(point), point))
            if self.converged and other.state.value > peak.state.value + NOISY:
                return other
        self.settled, self.rise = before
        return peak

    def _advance(self, state: State, step: Array, rise: float) -> State | None:
        """Towards a scale of 0 the marginal is linear in the variance.

        Newton's steps in the log scale are then all −½, so one leap replaces them.
        """
        moved = super()._advance(state, step, rise)
        fading = np.array([block in self.scaled for block in self.marginal.blocks])
        fading &= np.abs(step + 0.5) < 0.1
        if moved and fading.any() and LEVEL < rise < 1:
            with suppress(GdparNumericalError):
                free = moved.free + fading * np.log(LEVEL / (4 * rise)) / 2
                leap = self.marginal.at(free, moved.point)
                if leap.value > moved.value and (self._rough_slope(leap)[fading] < 0).all():
                    return leap
        return moved

    def _require_peak(self, peak: Peak, ridge: Ridge, rise: float, scaled: Array) -> None:
        self.rise = rise

    def _differences(self, state: State, steps: Array) -> tuple[Array, Array, Array]:
        marginal, size = self.marginal, len(steps)
        is_linear = all(slot.is_linear for slot in marginal.model.slots)
        slope, bend, hessian = np.empty(size), np.empty(size), np.empty((size, size))
        sensitivity = np.empty((len(state.point), size))
        for j, (block, move) in enumerate(zip(marginal.blocks, np.diag(steps), strict=True)):
            tangent = self._tangent(state, block) * np.exp(bounded(block, state.free[j])[1])
            up, down = (
                marginal.at(
                    state.free + side * move,
                    state.point + side * steps[j] * tangent,
                    ON_TANGENT if is_linear else TOLERANCE,
                )
                for side in (1, -1)
            )
            slope[j] = (up.value - down.value) / (2 * steps[j])
            bend[j] = (2 * state.value - up.value - down.value) / steps[j] ** 2
            hessian[j] = (self._rough_slope(down) - self._rough_slope(up)) / (2 * steps[j])
            sensitivity[:, j] = (up.point - down.point) / (2 * steps[j])
        # Scales come first, and their rough slopes miss the least.
        hessian = np.tril(hessian, -1) + np.tril(hessian, -1).T + np.diag(bend)
        if not np.isfinite(hessian).all():
            raise GdparNumericalError("The marginal likelihood is not finite near its maximum.")
        self.settled = settled = np.maximum(np.abs(slope), np.abs(bend)) < LEVEL
        slope[settled] = hessian[settled] = hessian[:, settled] = 0
        hessian[settled, settled] = 1
        return slope, hessian, sensitivity

    def _tangent(self, state: State, unknown: Block) -> Array:
        """How the coefficients follow one unknown."""
        model, point, data = self.marginal.model, state.point, state.local.data
        if unknown.role == "constant":
            by_group = data.cross[:, :, unknown.start].T.ravel()
            return state.local.factor.solve(-np.r_[data.shared[unknown.start], by_group])
        block, pull = self.scaled[unknown], np.zeros(model.dim)
        gap = point[block.span] - model.prior_mean(block, point)
        pull[block.span] = 2 * gap / block.prior_variance(point)
        if block.role == "anchors":
            pull[model.owner[block].mean_span] = -pull[block.span] @ model.group_means
        return state.local.factor.solve(pull)

    def _rough_slope(self, state: State) -> Array:
        """The marginal's gradient, were the likelihood's curvature constant."""
        model, point = self.marginal.model, state.point
        shares, slope = data_shares(model, state.local), []
        for unknown, free in zip(self.marginal.blocks, state.free, strict=True):
            if block := self.scaled.get(unknown):
                gap = point[block.span] - model.prior_mean(block, point)
                own = gap @ gap / block.prior_variance(point) - block.size * shares[block]
            else:
                own = state.local.data.gradient[unknown.start]
            slope.append(own * np.exp(bounded(unknown, free)[1]))
        return np.array(slope)

    def root(self, peak: Peak) -> Array:
        """A root of the unknowns' covariance, with no variance where the marginal is level."""
        scale = np.sqrt(np.abs(peak.hessian.diagonal()))
        values, vectors = np.linalg.eigh(peak.hessian / np.outer(scale, scale))
        curved = values > 1e-6
        return vectors[:, curved] / np.sqrt(values[curved]) * (~self.settled / scale)[:, None]

    def narrowing(self, peak: Peak, sd: Array) -> Array:
        """The share of each unknown's standard error that its own draws may use.

        On a shoulder of the marginal, a normal would reach values that the data rule out.
        """
        shares = ((sd > 0) & (sd < WIDEST)).astype(float)
        for j in np.flatnonzero(shares * sd > 0.5):
            move = 3 * sd[j] * (np.arange(len(sd)) == j)
            for side in (1, -1):
                while shares[j] * sd[j] > 0.25 and self._falls(peak.state, side * shares[j] * move):
                    shares[j] *= 0.7
        return shares

    def _falls(self, state: State, move: Array) -> bool:
        with suppress(GdparNumericalError):
            moved = self.marginal.at(state.free + move, state.point, 0.01)
            return moved.value < state.value - FALL
        return True
