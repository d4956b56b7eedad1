"""Mass that agreeing chains missed and that has no smooth peak of its own.

A spike or a slab shares its centre with what the chains saw, and a kinked mode has no curvature.
Importance sampling over all radii about a centre weighs either kind without bias.
"""

import math

import numpy as np
from scipy.special import logsumexp, softmax

from gdpar._util.arrays import Array
from gdpar.geometry.adaptation import thinned
from gdpar.geometry.flow import Affine, Flow
from gdpar.geometry.hmc import Tick
from gdpar.geometry.modes import RADII, ModeMixture, ascend
from gdpar.geometry.target import Target

POINTS = 1000
SCALES = (math.log(1e-4), math.log(RADII[-1]))
STALLS = 3
FLUKES = 2  # the largest weights, which are left out
MIN_SHARE = 0.03  # 400 effective draws leave about a quarter of this beyond their extremes


def with_unseen(
    target: Target,
    modes: ModeMixture,
    draws: Array,
    stalls: Array,
    generator: np.random.Generator,
    tick: Tick,
) -> ModeMixture | None:
    """``modes`` and one more normal, if much mass lies beyond the extremes of the ``draws``.

    It looks around the peak among the draws, and around the highest ``stalls`` away from them.
    """
    dim, root = target.dim, modes.roots[0]
    seen = thinned(draws).reshape(-1, dim)
    if len(modes.weights) == 1:
        modes = ModeMixture(seen.mean(axis=0)[None], modes.roots, modes.weights)
    density, cover = target.log_prob(seen), modes.evaluate(seen)[0]
    # This overstates the mass seen by a Kullback-Leibler divergence, so the share errs low.
    log_seen = np.mean(density - cover) + dim / 2 * math.log(2 * math.pi)
    scaled = Flow((Affine(modes.centres[0], root),)).pull_back(target)
    centres = [modes.centres[0] + root @ ascend(scaled, np.zeros(dim), 80, 1e-13)]
    if len(far := stalls[modes.evaluate(stalls)[0] < cover.min()]):
        centres += list(far[np.argsort(-target.log_prob(far))[:STALLS]])
    for centre in centres:
        tick()
        z, log_volume = _shells(dim, generator)
        points = centre + z @ root.T
        found = np.concatenate([target.log_prob(part) for part in np.array_split(points, 8)])
        is_new = (found < density.min()) | (found > density.max())
        is_new |= modes.evaluate(points)[0] < cover.min()
        weights = np.where(is_new & np.isfinite(found), found + log_volume, -np.inf)
        weights[np.argsort(weights)[-FLUKES:]] = -np.inf
        log_share = logsumexp(weights) + np.linalg.slogdet(root)[1] - log_seen
        if log_share > math.log(MIN_SHARE):
            scale = math.sqrt(softmax(weights) @ np.vecdot(z, z) / dim)
            masses = np.append(np.log(modes.weights), np.clip(log_share, None, 10))
            order = np.argsort(-masses)
            return ModeMixture(
                np.vstack([modes.centres, centre])[order],
                np.concatenate([modes.roots, scale * root[None]])[order],
                softmax(masses)[order],
            )
    return None


def _shells(dim: int, generator: np.random.Generator) -> tuple[Array, Array]:
    """Points at evenly spaced log radii, and the log of the volume that each stands for."""
    width = (SCALES[1] - SCALES[0]) / POINTS
    log_radius = SCALES[0] + width * (np.arange(POINTS) + generator.random()) + math.log(dim) / 2
    z = generator.standard_normal((POINTS, dim))
    z *= (np.exp(log_radius) / np.linalg.norm(z, axis=1))[:, None]
    log_sphere = math.log(2) + dim / 2 * math.log(math.pi) - math.lgamma(dim / 2)
    return z, dim * log_radius + log_sphere + math.log(width)
