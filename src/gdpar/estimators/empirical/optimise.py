"""The maximum of the marginal: quasi-Newton climbs from several starts, then damped Newton."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparNumericalError
from gdpar.estimators.empirical.control import Control
from gdpar.estimators.empirical.marginal import Marginal, State
from gdpar.inference.centre import Centre

STEPS = 100
MEMORY = 5  # pairs of steps and gradients that L-BFGS keeps
LONGEST_STEP = 2.0  # in the units of each coordinate
SLOPE_STEP, BEND_STEP = 1e-3, 0.02  # of differences, in standard deviations
ROUGH, FINE, NOISY = 1e-4, 1e-6, 1e-2  # squared standard deviations still to go
SAME_PEAK = 0.25  # squared standard deviations between two ends of climbs
WIDEST = 50.0  # a standard error, in units, beyond which the marginal is taken to be flat


class Ridge(NamedTuple):
    """What made a Hessian usable for a step, and its condition number afterwards."""

    size: float
    tries: int
    kappa: float


@dataclass(frozen=True, eq=False)
class Peak:
    """A maximum, the curvature there, and how û follows φ: ``sensitivity`` is (dim, len(φ))."""

    state: State
    hessian: Array
    sensitivity: Array
    kappa: float
    ridge: Ridge  # the largest on the way

    @property
    def covariance(self) -> Array:
        scale = np.outer(*[np.sqrt(self.hessian.diagonal())] * 2)
        return np.linalg.inv(self.hessian / scale) / scale

    def holds(self, state: State) -> bool:
        gap = state.free - self.state.free
        return bool(gap @ self.hessian @ gap < SAME_PEAK)


def ridge_for(scaled: Array, control: Control) -> Ridge:
    """The first of a growing series of ridges that makes a unit-diagonal Hessian fit to invert."""
    low, high = np.linalg.eigvalsh(scaled)[[0, -1]]
    if low >= control.epsilon_lm:
        return Ridge(0.0, 0, float(high / low))
    size = control.ridge_init
    for tries in range(1, control.ridge_max_iter + 1):
        used = max(size, 1e-3)
        if low + used > 0 and (kappa := (high + used) / (low + used)) <= control.kappa_threshold:
            return Ridge(used, tries, float(kappa))
        size *= control.ridge_grow_factor
    raise GdparNumericalError(
        f"A ridge of {used:.3g} did not make the marginal's Hessian positive definite. Raise "
        "`ridge_max_iter` in `laplace_control`.",
        lm_status="exhausted",
    )


class Search:
    """Climbs from any number of starts, and keeps the distinct ``peaks``, the highest first."""

    def __init__(self, marginal: Marginal, control: Control, centre: Centre) -> None:
        self.marginal, self.control, self.centre = marginal, control, centre
        self.peaks: list[Peak] = []
        self.history: list[float] = []
        self.failures: list[GdparNumericalError] = []

    def run(self, generator: np.random.Generator) -> Peak:
        marginal, start = self.marginal, self.marginal.model.start
        reach = marginal.units * [1.0 if b.role == "scale" else 0.5 for b in marginal.blocks]
        self._try(marginal.free(self.centre.point), self.centre.point)
        for noise in generator.standard_normal((self.control.multi_start_M - 1, len(reach))):
            self._try(marginal.free(start) + reach * noise, start)
        if not self.peaks:
            cause = self.failures[0]
            raise GdparNumericalError(
                f"No start of {len(self.history)} reached a maximum of the marginal likelihood. "
                f"{cause}",
                **vars(cause),
            ) from cause
        return self.peaks[0]

    def diagnostics(self) -> dict[str, Any]:
        best = self.peaks[0]
        return {
            "kappa": best.kappa,
            "lm_perturbation": best.ridge.size,
            "lm_n_iter": best.ridge.tries,
            "lm_status": "converged" if best.ridge.tries else "not_needed",
            "kappa_post_ridge": best.ridge.kappa if best.ridge.tries else best.kappa,
            "multi_start_dispersion": float(np.nanstd(self.history)),
            "marginal_log_lik_history": np.array(self.history),
            "n_optima": len(self.peaks),
            "failed_starts": tuple(map(str, self.failures)),
        }

    def _try(self, free: Array, point: Array) -> None:
        covariance = self._covariance()
        try:
            state = self.marginal.at(free, point)
            if self.control.optim_algorithm != "newton":
                state = self._quasi_newton(state, covariance)
            if not any(peak.holds(state) for peak in self.peaks):
                found = self._newton(state, np.sqrt(covariance.diagonal()))
                state = found.state
                if not any(peak.holds(state) for peak in self.peaks):
                    self.peaks = sorted([*self.peaks, found], key=lambda peak: -peak.state.value)
            self.history.append(state.value)
        except GdparNumericalError as error:
            self.failures.append(error)
            self.history.append(np.nan)

    def _covariance(self) -> Array:
        """The best guess so far, which sets the size of differences and of first steps."""
        if self.peaks:
            return self.peaks[0].covariance
        marginal, point = self.marginal, self.centre.point
        spread = self.centre.spread[marginal.positions]
        nudged = point.copy()
        nudged[marginal.positions] += 1e-2 * spread
        with np.errstate(all="ignore"):
            sd = np.abs(marginal.free(nudged) - marginal.free(point)) / 1e-2
        return np.diag(np.fmin(sd, marginal.units) ** 2)

    def _advance(self, state: State, step: Array, rise: float) -> State | None:
        """Halve ``step``, whose slope is ``rise``, until it climbs."""
        length = LONGEST_STEP / max(np.abs(step / self.marginal.units).max(), LONGEST_STEP)
        for _ in range(25):
            with suppress(GdparNumericalError):  # a step too far
                moved = self.marginal.at(state.free + length * step, state.point)
                if moved.value > state.value + 1e-4 * length * rise:
                    return moved
            length /= 2
        return None

    def _quasi_newton(self, state: State, covariance: Array) -> State:
        """BFGS in coordinates that ``covariance`` whitens. It need only come near a peak."""
        root = np.linalg.cholesky(covariance)
        memory = MEMORY if self.control.optim_algorithm == "lbfgs" else STEPS
        pairs: list[tuple[Array, Array]] = []
        slope = self._slope(state, root)
        for _ in range(STEPS):
            step = _inverse_hessian(pairs[-memory:], len(root)) @ slope
            if step @ slope < ROUGH or not (
                moved := self._advance(state, root @ step, step @ slope)
            ):
                break
            after = self._slope(moved, root)
            taken = np.linalg.solve(root, moved.free - state.free)
            if taken @ (slope - after) > 0:
                pairs.append((taken, slope - after))
            state, slope = moved, after
        return state

    def _slope(self, state: State, root: Array) -> Array:
        values = [self.marginal.at(state.free + SLOPE_STEP * d, state.point).value for d in root.T]
        return (np.array(values) - state.value) / SLOPE_STEP

    def _newton(self, state: State, sd: Array) -> Peak:
        largest, units = Ridge(0.0, 0, 1.0), self.marginal.units
        for _ in range(STEPS):
            slope, hessian, sensitivity = self._differences(state, BEND_STEP * sd)
            guess = sd
            scale = np.maximum(np.sqrt(np.abs(hessian.diagonal())), 1e-4 / units)
            sd, scaled = np.minimum(1 / scale, units), hessian / np.outer(scale, scale)
            ridge = ridge_for(scaled, self.control)
            largest = max(largest, ridge)
            step = np.linalg.solve(scaled + ridge.size * np.eye(len(sd)), slope / scale) / scale
            rise = float(step @ slope)
            if rise > FINE and (moved := self._advance(state, step, rise)):
                state = moved
            elif np.abs(np.log(sd / guess)).max() < np.log(3):  # else difference again
                break
        peak = Peak(state, hessian, sensitivity, np.inf, largest)
        self._require_peak(peak, ridge, rise, scaled)
        return replace(peak, kappa=ridge.kappa)

    def _differences(self, state: State, steps: Array) -> tuple[Array, Array, Array]:
        """Central differences: the gradient, the negative Hessian, and dû/dφ."""
        axes = np.diag((state.free + steps) - state.free)
        steps = axes.diagonal()

        def sides(move: Array) -> tuple[float, float, Array]:
            up = self.marginal.at(state.free + move, state.point)
            down = self.marginal.at(state.free - move, state.point)
            bend = 2 * state.value - up.value - down.value
            return bend, (up.value - down.value) / 2, (up.point - down.point) / 2

        bends, rises, shifts = map(np.array, zip(*map(sides, axes), strict=True))
        hessian = np.diag(bends)
        for i, j in self.marginal.linked():
            hessian[i, j] = hessian[j, i] = (sides(axes[i] + axes[j])[0] - bends[i] - bends[j]) / 2
        if not np.isfinite(hessian).all():
            raise GdparNumericalError("The marginal likelihood is not finite near its maximum.")
        return rises / steps, hessian / np.outer(steps, steps), shifts.T / steps

    def _require_peak(self, peak: Peak, ridge: Ridge, rise: float, scaled: Array) -> None:
        blocks = self.marginal.blocks
        if ridge.tries:
            looseness = np.abs(np.linalg.eigh(scaled)[1][:, 0])
        else:
            looseness = np.sqrt(peak.covariance.diagonal()) / self.marginal.units
        label = blocks[int(looseness.argmax())].label
        if ridge.tries or looseness.max() > WIDEST:
            raise GdparNumericalError(
                f"The marginal likelihood is flat in {label}, or keeps rising towards infinity. "
                "Write a prior for it with gdpar_prior(), or use gdpar().",
                parameter=label,
            )
        if rise > NOISY:
            raise GdparNumericalError(
                f"The climb stalled where the marginal could still rise by {rise / 2:.3g}. "
                "Simplify the model, or use gdpar()."
            )
        if ridge.kappa > self.control.kappa_threshold:
            raise GdparNumericalError(
                f"The marginal's Hessian has the condition number {ridge.kappa:.3g}, above the "
                f"`kappa_threshold` of {self.control.kappa_threshold:.3g}: the data barely "
                f"separate {label} from other parameters. Simplify the model, or use gdpar().",
                kappa=ridge.kappa,
            )


def _inverse_hessian(pairs: list[tuple[Array, Array]], size: int) -> Array:
    inverse = np.eye(size)
    for step, change in pairs:
        projection = np.eye(size) - np.outer(step, change) / (step @ change)
        inverse = projection @ inverse @ projection.T + np.outer(step, step) / (step @ change)
    return inverse
