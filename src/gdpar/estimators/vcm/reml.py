"""The restricted marginal likelihood and its maximum, which may lie at infinity.

It is Laplace's marginal of the hyperparameters and the constant slots, without their priors.
References and unpenalised coefficients are integrated under flat priors.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparNumericalError
from gdpar.laplace.centre import Centre
from gdpar.laplace.curvature import Assembly
from gdpar.laplace.marginal import Local, Marginal
from gdpar.laplace.proper import UNBOUNDED
from gdpar.laplace.resolution import PilotFit
from gdpar.laplace.starts import find_modes
from gdpar.laplace.surface import STALLED, Surface
from gdpar.linalg.factor import Factor
from gdpar.linalg.optimise import Peak, maximise
from gdpar.model.likelihood import Likelihood
from gdpar.problem import Problem
from gdpar.terms.blocks import positions

NEAR_ZERO = 0.5  # the standard error of a log scale whose variance is one standard error from 0
WIDEST = 10.0  # a standard error on the link scale that says nothing
FALL = 6.0  # of a log density at three standard errors; a normal's is 4.5
_REMEDY = (
    "Without priors the data must bound every plain term, b and W need groups that differ, and a "
    "modelled spread needs several rows for each group or node. "
    'Simplify the model, or use path="bayes".'
)


def restricted_marginal(likelihood: Likelihood, assembly: Assembly | None = None) -> Marginal:
    model = likelihood.model
    named = (b for slot in model.slots for b in (slot.gamma, *slot.coefficients) if b)
    plain = [part for block in named for part in block.plain]
    outer = [b for b in model.blocks if b.prior and not b.is_coefficient]
    # Only a Bayesian fit has these.
    pooled = [h for b in plain if b in model.precision_of for h in model.precision_of[b].hypers]
    # The prior of a baseline hazard is its penalty, as a smooth's is.
    flat = [*plain, *(b for b in model.blocks if b.prior and not b.is_baseline)]
    return Marginal(likelihood, outer, pooled, flat, assembly)


@dataclass(frozen=True, eq=False)
class Restricted:
    """The ``surface`` at its ``peak``, which was reached from the posterior's ``centre``."""

    surface: Surface
    peak: Peak
    centre: Centre

    @property
    def converged(self) -> bool:
        return self.peak.decrement <= STALLED

    @cached_property
    def root(self) -> Array:
        """A root of the covariance of x, with no variance where the marginal is level."""
        curvature = self.peak.curvature
        kept = np.flatnonzero(curvature.diagonal() > WIDEST**-2)
        sds = curvature.diagonal()[kept] ** -0.5
        sizes, axes = np.linalg.eigh(curvature[np.ix_(kept, kept)] * np.outer(sds, sds))
        root = np.zeros((len(curvature), len(kept)))
        root[kept] = sds[:, None] * axes / np.sqrt(np.maximum(sizes, 1e-300))
        return root[:, np.abs(root).max(axis=0, initial=0) < WIDEST]

    @cached_property
    def sds(self) -> Array:
        """The standard errors of x: infinite at a limit, or along a ridge."""
        sds = np.linalg.norm(self.root, axis=1)
        return np.where(sds > 0, sds, np.inf)

    @property
    def at_bound(self) -> tuple[str, ...]:
        """The blocks that move along the axes of x on which the marginal is level."""
        outer, point = self.surface.marginal.outer, self.surface.local.values
        moves = np.eye(len(outer))[:, np.isinf(self.sds)]
        moved = outer.fill(point, self.peak.x[:, None] + np.c_[moves, -moves])[0]
        loose = (np.abs(moved - point) > 0.5).any(axis=1)
        return tuple(block.label for block in outer.blocks if loose[block.span].any())

    def narrowed_root(self) -> Array:
        """For draws of x. On a shoulder, a normal would reach values that the data rule out."""
        root, shares = self.root.copy(), 0.7 ** np.arange(11)
        for j in np.flatnonzero(np.isfinite(self.sds) & (self.sds > NEAR_ZERO)):
            moves = np.outer(np.arange(len(root)) == j, 3 * self.sds[j] * np.r_[shares, -shares])
            heights = self.surface.quadratic.log_marginal(self.peak.x[:, None] + moves)
            allowed = heights.reshape(2, -1).min(axis=0) > self.peak.value - FALL
            root[j] *= shares[np.argmax(allowed | (shares * self.sds[j] < NEAR_ZERO / 2))]
        return root

    def loosened(self) -> Factor:
        """The precision of u at the posterior's own ψ, for the curves whose variance may well be 0.

        At a straight line a curve has no variance and no derivative in λ, however little the data
        say, so the delta method would leave its band far too narrow.
        """
        marginal, x = self.surface.marginal, self.peak.x
        theirs = marginal.outer.free(self.centre.point[:, None])[:, 0]
        chosen, is_scale = np.zeros(len(x), bool), marginal.outer.has_role("scale")
        for precision in marginal.prior.precisions:
            own = np.isin(marginal.outer.positions, positions(precision.hypers))
            if precision.blocks[0].role != "effects":
                chosen |= own & (own & is_scale & (self.sds > NEAR_ZERO) & (theirs > x)).any()
        if not chosen.any():
            return self.surface.local.factor
        with np.errstate(all="ignore"):
            return self.surface.quadratic.at(np.where(chosen, theirs, x)[:, None], False).factor


def maximise_restricted(problem: Problem, pilot: PilotFit) -> Restricted:
    """The highest maximum that is reached from a mode of the posterior under default priors."""
    first, *others = (mode.centre for mode in find_modes(pilot.centre(within=1.0)))
    marginal = restricted_marginal(first.marginal.likelihood, first.marginal.assembly)
    try:
        found = [climb(problem, marginal, first, first.point)]
    except GdparNumericalError as error:
        raise GdparNumericalError(f"{error} {_REMEDY}", **vars(error)) from error
    for centre in others:
        with suppress(GdparNumericalError):
            found.append(climb(problem, marginal, centre, centre.point))
    return max(found, key=lambda own: (own.converged, own.peak.value))


def climb(problem: Problem, marginal: Marginal, centre: Centre, start: Array) -> Restricted:
    # Stopped this early, a climb to infinity still has a curvature that names the culprit.
    local = marginal.maximum(start, 1e-10)
    _require_finite(problem, local)
    surface = Surface(marginal, local)
    sds = centre.peak.sds[np.isin(centre.marginal.outer.positions, marginal.outer.positions)]
    surface.visit(maximise(surface.quadratic.log_marginal, surface.x, surface.units, sds).x)
    peak = surface.climb(sds)
    _require_finite(problem, surface.local)
    return Restricted(surface, peak, centre)


def _require_finite(problem: Problem, local: Local) -> None:
    """Newton's method also stops where the likelihood levels off on its way to infinity."""
    errors = sorted(_standard_errors(problem, local), reverse=True)
    if names := [label for sd, label in errors[:5] if sd > max(UNBOUNDED, errors[0][0] / 5)]:
        raise GdparNumericalError(
            f"The data set no bound on {', '.join(dict.fromkeys(names))}, as when a column "
            "separates the outcomes."
        )


def _standard_errors(problem: Problem, local: Local) -> Iterator[tuple[float, str]]:
    """Of each unpenalised coefficient, for a standardised column and in its predictor's unit."""
    for slot, design in zip(problem.model.slots, problem.design.slots, strict=True):
        if not slot.spec.modelled:
            continue
        root = local.factor.root(positions(filter(None, (slot.reference, slot.gamma))))
        yield float(np.linalg.norm(root)) / slot.unit, slot.reference.label
        for block, terms in zip((slot.a, slot.b, slot.W), design.parts(), strict=True):
            if block and terms.free:
                transform = terms.transform[: terms.free]
                own = block.members[0] if block.role in design.networks else block
                root = local.factor.root(positions([own]))
                raw = transform @ root.reshape(-1, len(terms.names), root.shape[1])
                sd = np.linalg.norm(raw, axis=2).max(axis=0) / np.linalg.norm(transform, axis=1)
                labels = (f"{block.label}[{name}]" for name in terms.names)
                yield from zip(sd / slot.unit, labels, strict=False)
