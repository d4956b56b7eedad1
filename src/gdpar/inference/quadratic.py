"""Quadratic approximations of a log density, with the block structure of groups.

Anchors of different groups meet only through the shared parameters, so the work is linear in
the number of groups.
"""

from dataclasses import dataclass

import numpy as np

from gdpar.arrays import Array
from gdpar.model.blocks import Block
from gdpar.model.model import Model


@dataclass
class Quadratic:
    """gradient·δ − ½ δ'Hδ around a point, for G shared values and Q anchors in each of J groups."""

    gradient: Array  # (G + Q·J,)
    shared: Array  # (G, G)
    cross: Array  # (J, Q, G)
    local: Array  # (J, Q, Q)

    @classmethod
    def zero(cls, model: Model) -> "Quadratic":
        G, J, Q = model.n_shared, model.n_groups, len(model.grouped)
        return cls(np.zeros(model.dim), np.zeros((G, G)), np.zeros((J, Q, G)), np.zeros((J, Q, Q)))

    def copy(self) -> "Quadratic":
        return Quadratic(*(part.copy() for part in vars(self).values()))

    def hold(self, model: Model, anchors: Block) -> None:
        """Cut a slot's anchors loose from the rest, so that a step leaves them in place."""
        q = model.grouped.index(model.owner[anchors])
        self.gradient[anchors.span] = self.cross[:, q] = self.local[:, q] = self.local[..., q] = 0
        self.local[:, q, q] = 1

    def add_prior(self, model: Model, block: Block, point: Array) -> None:
        """Add a block's prior, with its scale held at its value in ``point``."""
        if joint := block.joint:
            self.gradient[joint.positions] -= joint.precision @ point[joint.positions]
            self.shared[np.ix_(joint.positions, joint.positions)] += joint.precision
            return
        own = np.arange(block.start, block.span.stop)
        slope, precision = prior_derivatives(model, block, point)
        self.gradient[own] += slope
        if block.role != "anchors":
            self.shared[own, own] += precision
            return
        slot, means = model.owner[block], model.group_means
        q, mean = model.grouped.index(slot), slot.mean_span
        self.gradient[mean] -= slope @ means
        self.shared[mean, mean] += precision * means.T @ means
        self.cross[:, q, mean] -= precision * means
        self.local[:, q, q] += precision


def prior_derivatives(model: Model, block: Block, point: Array) -> tuple[Array, Array]:
    """Slope and curvature of a block's prior in its own values, with a barrier at any bound.

    The barrier is the Jacobian of the sampler's transform. The curvature is kept positive.
    """
    if block.scale:
        precision = np.exp(-2 * point[block.scale.start])
        return precision * (model.prior_mean(block, point) - point[block.span]), precision
    assert block.prior is not None
    value, unit = point[block.span], model.owner[block].unit
    low, high = block.prior.bounds
    below, above = value - low, high - value
    step = (value + 1e-3 * np.minimum(np.minimum(below, above), unit)) - value
    left, centre, right = block.prior.logpdf(value + np.multiply.outer([-1, 0, 1], step))
    slope = (right - left) / (2 * step) + 1 / below - 1 / above
    curvature = (2 * centre - left - right) / step**2 + below**-2 + above**-2
    return slope, np.maximum(curvature, 1e-3 / unit**2)


def _unit_lower_inverse(lower: Array) -> Array:
    if len(lower) < 300:  # not worth importing SciPy's routine, which does an eighth of the work
        return np.linalg.inv(lower)
    from scipy.linalg.lapack import dtrtri

    return dtrtri(lower, lower=True)[0]


class Factor:
    """The inverse of a quadratic's H in the shared values marked ``free`` and in all anchors.

    Raises `numpy.linalg.LinAlgError` unless that H is positive definite.
    """

    def __init__(self, quadratic: Quadratic, free: Array) -> None:
        local_root = np.linalg.cholesky(quadratic.local)
        self.local = np.linalg.inv(quadratic.local)  # covariance given the shared values
        self.gain = self.local @ quadratic.cross  # how far each anchor moves against them
        G = len(free)
        schur = quadratic.shared - quadratic.cross.reshape(-1, G).T @ self.gain.reshape(-1, G)
        root = np.linalg.cholesky(schur[free][:, free])
        diagonal = np.diagonal(root)
        self.root = np.zeros((G, len(root)))  # of the shared values' covariance
        self.root[free] = _unit_lower_inverse(root / diagonal[:, None]).T / diagonal[:, None]
        pivots = np.r_[diagonal, np.diagonal(local_root, axis1=1, axis2=2).ravel()]
        self.log_det = 2 * float(np.log(pivots).sum())
        if not np.isfinite(self.log_det):
            raise np.linalg.LinAlgError("The curvature is not finite.")

    def solve(self, vector: Array) -> Array:
        (J, Q, G) = self.gain.shape
        per_group = vector[G:].reshape(Q, J).T
        reduced = vector[:G] - per_group.ravel() @ self.gain.reshape(-1, G)
        shared = self.root @ (reduced @ self.root)
        local = (self.local @ per_group[:, :, None])[:, :, 0] - self.gain @ shared
        return np.concatenate([shared, local.T.ravel()])

    def deviations(self, z: Array, own: Array) -> Array:
        """Draws (dim, draws) of N(0, H⁻¹), from standard normal (free, draws) and (J, Q, draws)."""
        shared = self.root @ z
        anchors = np.linalg.cholesky(self.local) @ own - self.gain @ shared
        return np.vstack([shared, *anchors.transpose(1, 0, 2)])

    def variance(
        self, span: slice, columns: Array, q: int | None, weight: Array | float, group: Array | None
    ) -> Array:
        """Row by row, the variance of columns·value[span] + weight·anchor[q, group]."""
        loadings = columns @ self.root[span]
        own: Array | float = 0.0
        if q is not None:
            loadings -= (self.gain[:, q] @ self.root)[group] * np.reshape(weight, (-1, 1))
            own = self.local[group, q, q] * weight**2
        return np.einsum("ij,ij->i", loadings, loadings) + own
