"""Nested Laplace: a mixture, over points of the outer values, of Gaussians for the inner ones."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from gdpar.arrays import Array
from gdpar.errors import GdparUnsupportedFeatureError
from gdpar.inference.curvature import Expansion
from gdpar.inference.settings import Run, Settings
from gdpar.latent.joint import Gaussian, Joint
from gdpar.latent.mixture import adapt
from gdpar.latent.outer import Marginal, Peak, find_peak
from gdpar.latent.transport import FieldPosterior
from gdpar.progress import progress

MOST_OUTER = 6
GRID_STEP, GRID_DROP, MOST_GRID = 0.75, 8.0, 3000
EFFECTIVE, FEWEST_EFFECTIVE = 400, 100  # points of an importance sample
WITHIN = 1e-3  # the decrement at which a point's density is accurate enough to be a weight
SKEW_DRAWS, SKEW_BLUR = 40, 0.2
MOST_ERROR = 0.5  # the spread, over the outer posterior, of the log density's next term


class Points(NamedTuple):
    """Outer points and the log of the mass that each stands for, spread evenly over ``cell``."""

    x: Array
    log_mass: Array
    cell: Array
    doubt: str | None


def run_nested(
    posterior: FieldPosterior, settings: Settings, generator: np.random.Generator
) -> Run:
    joint, model = posterior.joint, posterior.model
    with np.errstate(all="ignore"):
        marginal = Marginal(joint, posterior.peak.inner.mean, limited=True)
        peak = find_peak(marginal)
        points = _grid(marginal, peak) if len(peak.x) <= 2 else _sample(marginal, peak, generator)
        total = settings.chains * settings.draws
        shares = np.cumsum(softmax(points.log_mass))
        counts = np.diff(np.floor(total * shares / shares[-1] + generator.random()), prepend=0)
        values, errors = np.empty((model.dim, total)), np.zeros(total)
        places = np.split(generator.permutation(total), np.cumsum(counts[:-1]).astype(int))
        with progress(total, "Drawing", settings.show_progress) as bar:
            for x, own in zip(points.x, places, strict=True):
                if len(own):
                    values[:, own], errors[own] = _draw(
                        marginal, x, points.cell, len(own), generator
                    )
                    bar.update(len(own))
    doubt = points.doubt
    if not errors.std() <= MOST_ERROR:
        doubt = "each node has too little data for its posterior to be nearly normal"
    truncated = sum(block.prior.log_mass for block in joint.outer_blocks if block.prior)
    details = {
        "approximate": True,
        "log_evidence": float(logsumexp(points.log_mass) - truncated),
        "points": len(points.x),
        "error": float(errors.std()),
        "doubt": doubt,
    }
    return Run("laplace", values.reshape(model.dim, settings.chains, -1), {}, details, not doubt)


def require_latent_gaussian(joint: Joint) -> None:
    """Refuse a model that nested Laplace does not suit."""
    reason = None
    if not joint.is_linear:
        reason = "a predictor that is linear in its parameters, which b or W with groups is not"
    elif not joint.has_normal_priors:
        reason = "normal priors for theta_ref"
    elif joint.interpolates:
        reason = "several rows for each node when the outcome's spread is modelled too"
    elif len(joint.outer) > MOST_OUTER:
        reason = f"at most {MOST_OUTER} scales and constants, but this model has {len(joint.outer)}"
    if reason:
        raise GdparUnsupportedFeatureError(
            f'With latent fields, method="laplace" needs {reason}. Use method="mcmc".'
        )


def _grid(marginal: Marginal, peak: Peak) -> Points:
    """Fill a lattice outwards from the mode, for as long as the density stays high."""
    cell, dim = GRID_STEP * peak.root, len(peak.x)
    found, waiting = {(0,) * dim: peak.value}, [(0,) * dim]
    while waiting and len(found) < MOST_GRID:
        for near in np.add(waiting.pop(0), np.r_[np.eye(dim, dtype=int), -np.eye(dim, dtype=int)]):
            if (key := tuple(near)) not in found:
                found[key] = marginal.at(peak.x + cell @ near, WITHIN)[0]
                if found[key] > peak.value - GRID_DROP:
                    waiting.append(key)
    log_mass = np.array(list(found.values())) + np.linalg.slogdet(cell)[1]
    doubt = "the hyperparameters' posterior reaches beyond the grid" if waiting else None
    return Points(peak.x + np.array(list(found)) @ cell.T, log_mass, cell, doubt)


def _sample(marginal: Marginal, peak: Peak, generator: np.random.Generator) -> Points:
    """Importance sampling, where a grid would need thousands of points."""
    found = adapt(lambda x: marginal.at(x, WITHIN)[0], peak.x, peak.root, EFFECTIVE, generator)
    doubt = None
    if found.effective < FEWEST_EFFECTIVE:
        doubt = f"only {found.effective:.0f} points stand for the hyperparameters' posterior"
    return Points(found.x, found.log_mass, np.zeros_like(peak.root), doubt)


def _draw(
    marginal: Marginal, x: Array, cell: Array, count: int, generator: np.random.Generator
) -> tuple[Array, float]:
    joint, found = marginal.joint, marginal.at(x, WITHIN)[1]
    assert found is not None
    shift, error = (0.0, 0.0) if joint.is_exact else _skew(joint, found)
    values = (found.mean + shift)[:, None] + found.factor.draw(generator, count)
    spread = x + (generator.random((count, len(x))) - 0.5) @ cell.T
    values[joint.outer] = np.transpose([marginal.outer(point)[0] for point in spread])
    return values, error


def _skew(joint: Joint, found: Gaussian) -> tuple[Array, float]:
    """The move from the mode to the mean, ½H⁻¹Aᵀ(ℓ‴·variance), and Laplace's next term.

    Blurring eta by b adds b²/2 times the third derivative to a row's slope, and likewise the
    fourth to its second derivative.
    """
    point = found.data.point
    sds = joint.row_sds(found, found.factor.draw(np.random.default_rng(0), SKEW_DRAWS))
    blurs = [SKEW_BLUR * by_slot[0] for by_slot in sds]
    plain, blurred = (Expansion(joint.likelihood, point, b).terms for b in (None, blurs))
    pull, error = np.zeros(len(point)), 0.0
    for before, after, designs, sd in zip(plain, blurred, joint.designs(point), sds, strict=True):
        third = (after.slope - before.slope) / SKEW_BLUR**2
        fourth = (before.curvature[0, 0] - after.curvature[0, 0]) / SKEW_BLUR**2
        pull += sum(transposed @ third[k] for k, (_, transposed) in designs.items())
        error += sd[0] ** 2 @ (fourth / 4 + third[0] ** 2 / 3)
    shift = found.factor.solve(pull)
    return shift, float(error + shift @ pull / 2)
