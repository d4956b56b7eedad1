"""The maximum of the marginal: quasi-Newton climbs from several starts, then damped Newton."""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparNumericalError
from gdpar.estimators.empirical.control import LaplaceControl
from gdpar.estimators.empirical.marginal import with_latent_references
from gdpar.laplace.centre import find_centre
from gdpar.laplace.marginal import Marginal
from gdpar.laplace.starts import find_modes
from gdpar.laplace.surface import STALLED, STEP, Surface
from gdpar.linalg.differences import differences

SAME_PEAK = 0.25  # squared standard deviations between two ends of climbs
WIDEST = 50.0  # a standard error, in units, beyond which the marginal is taken to be flat
METHODS = {"lbfgs": "L-BFGS-B", "bfgs": "BFGS"}


class Ridge(NamedTuple):
    """What made a Hessian usable for a step, and its condition number afterwards."""

    size: float
    tries: int
    kappa: float


@dataclass(frozen=True, eq=False)
class Maximum:
    """The ``surface`` at a maximum, its negative Hessian there, and the largest ``ridge`` used."""

    surface: Surface
    value: float
    hessian: Array
    kappa: float
    ridge: Ridge

    @cached_property
    def root(self) -> Array:
        """Of the covariance of x."""
        sds = self.hessian.diagonal() ** -0.5
        return sds[:, None] * np.linalg.cholesky(np.linalg.inv(self.hessian * np.outer(sds, sds)))

    def holds(self, x: Array) -> bool:
        gap = x - self.surface.x
        return bool(gap @ self.hessian @ gap < SAME_PEAK)


def ridge_for(sizes: Array, control: LaplaceControl) -> Ridge:
    """The first of a growing series of ridges that lifts these eigenvalues enough to invert."""
    low, high = sizes.min(), sizes.max()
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


class MultiStart:
    """Climbs from any number of starts, and keeps the distinct ``maxima``, the highest first."""

    def __init__(self, marginal: Marginal, control: LaplaceControl) -> None:
        self.marginal, self.control = marginal, control
        self.maxima: list[Maximum] = []
        self.history: list[float] = []
        self.failures: list[GdparNumericalError] = []

    def run(self, generator: np.random.Generator) -> Maximum:
        marginal, outer = self.marginal, self.marginal.outer
        integrated = with_latent_references(marginal)
        centre = find_modes(find_centre(integrated))[0].centre
        first = Surface(marginal, marginal.usable(marginal.mode(centre.point[:, None])))
        nudged, middle = outer.free(
            np.c_[centre.point + centre.spread / 100, marginal.model.start]
        ).T
        with np.errstate(all="ignore"):
            sds = np.fmin(100 * np.abs(nudged - first.x), first.units)
        reach = first.units * np.where(outer.has_role("scale"), 1.0, 0.5)
        scattered = generator.standard_normal((self.control.multi_start_M - 1, len(reach)))
        for x in (first.x, *(middle + reach * scattered)):
            try:
                self.history.append(self._climb(copy(first), x, sds).value)
            except GdparNumericalError as error:
                if not self.history and "parameter" in vars(error):
                    raise  # the other starts would only run to the same infinity
                self.failures.append(error)
                self.history.append(np.nan)
        if not self.maxima:
            cause = self.failures[0]
            raise GdparNumericalError(
                f"No start of {len(self.history)} reached a maximum of the marginal likelihood. "
                f"{cause}",
                **vars(cause),
            ) from cause
        return self.maxima[0]

    def diagnostics(self) -> dict[str, Any]:
        best = self.maxima[0]
        return {
            "kappa": best.kappa,
            "lm_perturbation": best.ridge.size,
            "lm_n_iter": best.ridge.tries,
            "lm_status": "converged" if best.ridge.tries else "not_needed",
            "kappa_post_ridge": best.ridge.kappa if best.ridge.tries else best.kappa,
            "multi_start_dispersion": float(np.nanstd(self.history)),
            "marginal_log_lik_history": np.array(self.history),
            "n_optima": len(self.maxima),
            "failed_starts": tuple(map(str, self.failures)),
        }

    def _known(self, x: Array) -> Maximum | None:
        return next((maximum for maximum in self.maxima if maximum.holds(x)), None)

    def _climb(self, surface: Surface, x: Array, sds: Array) -> Maximum:
        if self.control.optim_algorithm in METHODS:
            x = self._quasi_newton(surface, x, self.maxima[0].root if self.maxima else np.diag(sds))
        if known := self._known(x):
            return known
        ridges = [Ridge(0.0, 0, 1.0)]

        def damped(sizes: Array) -> Array:
            ridges.append(ridge_for(sizes, self.control))
            return sizes + ridges[-1].size

        surface.visit(x)
        peak = surface.climb(sds, damped)
        if known := self._known(peak.x):
            return known
        self._require_bounded(peak.curvature.diagonal() * surface.units**2)
        if not peak.decrement <= STALLED:
            raise GdparNumericalError(
                f"The climb stalled where the marginal could rise by {peak.decrement / 2:.3g}."
                " Simplify the model, or use gdpar()."
            )
        hessian = -differences(surface, peak.x, STEP * peak.curvature.diagonal() ** -0.5)[2]
        found = Maximum(surface, peak.value, hessian, self._condition(hessian), max(ridges))
        self._require_bounded(np.square(surface.units) / np.square(found.root).sum(axis=1))
        self.maxima = sorted([*self.maxima, found], key=lambda maximum: -maximum.value)
        return found

    def _quasi_newton(self, surface: Surface, start: Array, root: Array) -> Array:
        """SciPy's climb, in coordinates that ``root`` whitens. It need only come near a peak."""
        from scipy.optimize import minimize

        best: list[Any] = [-np.inf, start]

        def loss(white: Array) -> tuple[Array, Array]:
            x, steps = start + root @ white, np.full(len(white), STEP)
            if not self.marginal.is_quadratic:
                surface.visit(x)
            value, slope, _ = differences(
                lambda moves: surface(x[:, None] + root @ moves), 0 * white, steps, mixed=False
            )
            if value > best[0]:
                best[:] = value, x
            if self._known(x) or not np.isfinite(slope).all():
                raise StopIteration
            return -value, -slope

        # Newton's shorter steps take over from one that went too far.
        with suppress(StopIteration, GdparNumericalError), np.errstate(all="ignore"):
            method, options = METHODS[self.control.optim_algorithm], {"gtol": 0.1, "maxiter": 100}
            minimize(loss, np.zeros(len(start)), jac=True, method=method, options=options)
        return best[1]

    def _require_bounded(self, precisions: Array) -> None:
        """Blames the least of these, which are in units. Others may only follow it."""
        if not precisions.min() > WIDEST**-2:
            label = self.marginal.outer.owners[int(np.abs(precisions).argmin())].label
            raise GdparNumericalError(
                f"The marginal likelihood is flat in {label}, or keeps rising towards infinity. "
                "Write a prior for it with gdpar_prior(), or use gdpar().",
                parameter=label,
            )

    def _condition(self, hessian: Array) -> float:
        if not np.isfinite(hessian).all():
            raise GdparNumericalError("The marginal likelihood is not finite near its maximum.")
        scale = np.sqrt(np.abs(hessian.diagonal()))
        sizes, axes = np.linalg.eigh(hessian / np.outer(scale, scale))
        kappa = float(sizes[-1] / sizes[0]) if sizes[0] > 0 else np.inf
        if kappa > self.control.kappa_threshold:
            label = self.marginal.outer.owners[int(np.abs(axes[:, 0]).argmax())].label
            raise GdparNumericalError(
                f"The marginal's Hessian has the condition number {kappa:.3g}, above the "
                f"`kappa_threshold` of {self.control.kappa_threshold:.3g}: the data barely "
                f"separate {label} from other parameters. Simplify the model, or use gdpar().",
                kappa=kappa,
            )
        return kappa
