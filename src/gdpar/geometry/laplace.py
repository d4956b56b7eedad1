"""The normal approximation at a mode, with a measure of how far it can be trusted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gdpar._util import checks, limits
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar._util.threads import single_blas_thread
from gdpar.errors import GdparDiagnosticWarning, GdparNumericalError, warn
from gdpar.geometry.hmc import is_possible
from gdpar.geometry.modes import ascend, find_modes
from gdpar.geometry.target import FD_STEP, Target, as_target, position
from gdpar.mcmc.importance import WORST_K, efficiency, pareto_k


class NoCurvatureError(GdparNumericalError):
    """The Hessian is not finite where the climb ended."""


@dataclass(frozen=True, eq=False)
class Laplace(Displayed):
    """N(``mode``, ``cov``). ``M``, ``eig`` and ``cond_unfloored`` are of the raw curvature.

    ``draws`` come from the approximation, never from the target. ``fit_quality`` compares the two.
    ``fit_quality_label`` grades it as "good", "poor" or "very_poor".

    ``Lhalf`` is the symmetric root of ``cov`` in ``dim`` coordinates; ``logdet`` and ``cond`` are
    the log determinant and the condition number of its inverse. ``n_floored`` eigenvalues of the
    curvature at unit diagonal were raised to ``floor_value``, and ``all_pos`` says that all were
    positive. ``method`` says how the curvature was found. At the mode, ``logp`` is the log density,
    ``grad_norm`` the gradient's length and ``mode_offset_sd`` the Newton step in standard
    deviations; ``converged`` says that this is below 0.001.
    """

    mode: Array
    M: Array
    cov: Array
    Lhalf: Array
    logdet: float
    eig: Array
    cond: float
    cond_unfloored: float
    n_floored: int
    floor_value: float
    all_pos: bool
    mode_offset_sd: float
    grad_norm: float
    logp: float
    converged: bool
    method: str
    dim: int
    draws: Array
    fit_quality: dict[str, float]

    @property
    def fit_quality_label(self) -> str:
        return quality_label(self.dim, self.all_pos, self.mode_offset_sd, self.fit_quality)

    def _view(self) -> View:
        names = ("fit_quality_label", "dim", "method", "converged", "all_pos", "cond", "logp")
        fields = {name: getattr(self, name) for name in names}
        return View("Laplace approximation", {**fields, **self.fit_quality})


def quality_label(dim: int, all_pos: bool, offset: float, quality: dict[str, float]) -> str:
    share, drop, k = quality["ess_is_frac"], quality["logdrop_mean"], quality["pareto_k"]
    elsewhere = quality["mass_elsewhere"]
    if not (all_pos and np.isfinite(share + drop)) or offset > 2 or elsewhere > 0.1:
        return "very_poor"
    is_close = offset <= 0.5 and drop <= dim and elsewhere <= 0.01
    if is_close and share >= 0.9:
        return "good"
    if share < 0.1 or drop >= 2 * dim or (k >= 1 and share < 0.5):
        return "very_poor"
    return "good" if is_close and share >= 0.5 and not k >= WORST_K else "poor"


class _Curvature:
    """Minus the Hessian, decomposed at unit diagonal so that units do not count as singularity."""

    def __init__(self, target: Target, theta: Array, floor: float) -> None:
        self.matrix = target.curvature(theta)
        width = np.abs(self.matrix.diagonal()) ** -0.5
        if target.hessian is None and np.isfinite(width).all():
            self.matrix = target.curvature(theta, FD_STEP * np.clip(1, width / 10, width * 10))
        if not np.isfinite(self.matrix).all():
            raise NoCurvatureError(
                f"The curvature is not finite at {theta.tolist()!s:.80}, so there is no normal "
                "approximation there. The density may be unbounded, or highest on an edge."
            )
        width = np.where(np.isfinite(width), width, 1)
        self.values, vectors = np.linalg.eigh(self.matrix * np.outer(width, width))
        self.axes = width[:, None] * vectors
        self.floor = floor * (np.abs(self.values).max() or 1)
        self.root = self.axes / np.sqrt(np.maximum(self.values, self.floor))


def _climb(target: Target, theta: Array, steps: int) -> Array:
    """L-BFGS, then Newton steps, which leave a saddle along its negative curvature."""
    theta = ascend(target, theta, 5000, 10 * np.finfo(float).eps)
    for _ in range(steps):
        point, local = target.at(theta), _Curvature(target, theta, 1e-12)
        root = local.axes / np.sqrt(np.maximum(np.abs(local.values), local.floor))
        move = point.grad @ root
        if local.values[0] < -1e-8:
            move[0] += np.copysign(1, move[0])
        tries = theta + 0.5 ** np.arange(30)[:, None] * (root @ move)
        found = target.at(tries)
        gains = np.where(is_possible(found), found.log_prob - point.log_prob, -np.inf)
        if np.linalg.norm(move) < 1e-6:  # the gain is lost in rounding, but the step is sound
            return tries[0] if np.isfinite(gains[0]) else theta
        if gains.max() <= 0:
            break
        theta = tries[gains.argmax()]
    return theta


def _quality(target: Target, points: Array, z: Array, peak: float) -> dict[str, float]:
    density = np.concatenate(
        [target.log_prob(points[at : at + 256]) for at in range(0, len(z), 256)]
    )
    finite = np.isfinite(density)
    log_weight = np.where(finite, density + np.vecdot(z, z) / 2, -np.inf)
    share, drop = efficiency(log_weight), peak - density[finite]
    return {
        "ess_is": share * len(z),
        "ess_is_frac": share,
        "pareto_k": pareto_k(log_weight[finite]) if finite.any() else np.nan,
        "logdrop_mean": float(drop.sum() / np.float64(len(drop))),
        "logdrop_max": float(drop.max(initial=-np.inf)),
        "logdrop_expected": target.dim / 2,
        "n_finite": len(drop),
        "n_total": len(z),
    }


def gdpar_geom_laplace(
    geom_target: Any,
    reference: Any = None,
    draws: int = 0,
    climb: bool = True,
    seed: Seed = None,
    fit_quality_draws: int = 4000,
    eigen_floor_rel: float = 1e-10,
    climb_steps: int = 300,
    cond_warn: float = 1e12,
) -> Laplace:
    """Approximate a target by a normal at its heaviest mode, and grade the approximation.

    Parameters
    ----------
    geom_target
        The result of `gdpar_geom_target`, or an ``object`` that it accepts.
    reference
        Where the climb starts; the origin by default.
    draws
        How many draws of the approximation to return.
    climb
        False takes ``reference`` for the mode.
    seed
        A whole number or NumPy generator; None gives the same result each time.
    fit_quality_draws
        Draws with which to compare the approximation with the target.
    eigen_floor_rel
        The least eigenvalue of the curvature at unit diagonal, as a share of the largest.
    climb_steps
        The most Newton steps after L-BFGS.
    cond_warn
        Warn if the condition number of the curvature is above this.
    """
    target = as_target(geom_target, "geom_target")
    theta, kept = position("reference", reference, target.dim), checks.count("draws", draws, low=0)
    size = max(kept, checks.count("fit_quality_draws", fit_quality_draws), 2)
    limits.check_result_size(size * target.dim, "The draws", "Ask for fewer draws.")
    floor = checks.above("eigen_floor_rel", eigen_floor_rel)
    limit = checks.above("cond_warn", cond_warn)
    steps, climb = checks.count("climb_steps", climb_steps, low=0), checks.flag("climb", climb)
    generator = checks.generator(20260625 if seed is None else seed)
    with single_blas_thread(), np.errstate(all="ignore"):
        if not is_possible(target.at(theta)):
            checks.reject("reference", theta.tolist(), "a point of finite log density and gradient")
        theta = _climb(target, theta, steps) if climb else theta
        local = _Curvature(target, theta, floor)
        modes, *_ = find_modes(target, theta[None], local.root, generator, lambda: None)
        share = modes.weights[modes.nearest(theta[None])[0]]
        if climb and modes.weights[0] > 1.01 * share:
            theta, share = _climb(target, modes.centres[0], steps), modes.weights[0]
            local = _Curvature(target, theta, floor)
        z = generator.standard_normal((size, target.dim))
        result = _describe(target, theta, local, z, kept, float(1 - share))
    if not result.all_pos:
        warn(GdparDiagnosticWarning("The curvature is not positive definite: this is no mode."))
    elif result.cond_unfloored > limit:
        text = f"The curvature's condition number is {result.cond_unfloored:.3g}."
        warn(GdparDiagnosticWarning(f"{text} Rescale the target, or remove a flat direction."))
    return result


def _describe(
    target: Target, theta: Array, local: _Curvature, z: Array, kept: int, elsewhere: float
) -> Laplace:
    point, root, points = target.at(theta), local.root, theta + z @ local.root.T
    axes, widths, _ = np.linalg.svd(root)
    eig, offset = np.linalg.eigvalsh(local.matrix)[::-1], float(np.linalg.norm(point.grad @ root))
    quality = _quality(target, points, z, float(point.log_prob))
    return Laplace(
        mode=theta,
        M=local.matrix,
        cov=root @ root.T,
        Lhalf=axes * widths @ axes.T,
        logdet=float(-2 * np.linalg.slogdet(root)[1]),
        eig=eig,
        cond=float((widths[0] / widths[-1]) ** 2),
        cond_unfloored=float(np.abs(eig).max() / np.abs(eig).min()),
        n_floored=int((local.values < local.floor).sum()),
        floor_value=float(local.floor),
        all_pos=bool(local.values[0] > 0),
        mode_offset_sd=offset,
        grad_norm=float(np.linalg.norm(point.grad)),
        logp=float(point.log_prob),
        converged=offset < 1e-3,
        method="finite_difference" if target.hessian is None else "exact_hessian",
        dim=target.dim,
        draws=points[:kept].copy(),
        fit_quality={**quality, "mass_elsewhere": elsewhere},
    )
