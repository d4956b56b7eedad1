"""The parameters of a model, as named stretches of one flat vector.

Values are on the link scale, for centred and scaled columns; a scale is held as its logarithm.
Batches of values are arrays of shape (dim, draws).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
from scipy.special import expit, log_expit, logit

from gdpar.arrays import Array
from gdpar.design.networks import Network
from gdpar.design.smooths import Penalty
from gdpar.families.base import Family
from gdpar.families.special import LOG_ROOT_2PI
from gdpar.model.priors import FixedPrior
from gdpar.spec.model import SlotSpec

Role = Literal[
    "scale", "constant", "reference", "gamma", "a", "b", "W", "anchors", "hyper", "field", "nodes"
]


class Law(Protocol):
    """A joint prior for a block's ``own`` values, given the earlier ones among ``values``."""

    def log_density(self, own: Array, values: Array) -> Array: ...

    def sample(self, generator: np.random.Generator, values: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class JointNormal:
    """One block's factor of a joint normal prior: ``root`` @ values is standard normal.

    The values are those of the ``earlier`` blocks, then the block's own, in which ``root`` is
    lower triangular. ``sd`` is that of one pseudo-observation.
    """

    earlier: tuple["Block", ...]
    positions: Array
    root: Array
    sd: float

    def log_density(self, values: Array) -> Array:
        z = np.tensordot(self.root, values[self.positions], axes=1)
        return self.log_det - len(z) * LOG_ROOT_2PI - np.einsum("i...,i...->...", z, z) / 2

    @cached_property
    def log_det(self) -> float:
        return float(np.log(self.root[:, -len(self.root) :].diagonal()).sum())

    @cached_property
    def precision(self) -> Array:
        return self.root.T @ self.root

    def sample(self, generator: np.random.Generator, values: Array) -> Array:
        size = len(self.root)
        z = generator.standard_normal((size, *values.shape[1:]))
        z -= self.root[:, :-size] @ values[self.positions[:-size]]
        return np.linalg.solve(self.root[:, -size:], z)


@dataclass(frozen=True, eq=False)
class Block:
    """Parameters that share a prior: a fixed one, or a normal whose ``scale`` is learned."""

    name: str  # in Stan source, so never the user's text
    label: str
    role: Role
    start: int
    size: int
    prior: FixedPrior | None = None
    scale: "Block | None" = None
    noise: "Block | None" = None  # the constant σ of a normal outcome, which sets the curvature
    parts: tuple["Block", ...] = ()  # if it only joins blocks of the model that lie side by side
    penalty: Penalty | None = None  # if it is the penalised part of a smooth, or that part's scale
    law: Law | None = None  # in place of ``prior`` and ``scale``, for a latent field
    joint: JointNormal | None = None  # in their place, for plain coefficients

    @property
    def members(self) -> tuple["Block", ...]:
        """The blocks of the model that make up this one."""
        return self.parts or (self,)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    def prior_variance(self, point: Array) -> float:
        if self.scale:
            return math.exp(2 * point[self.scale.start])
        assert self.prior is not None
        return float(self.prior.distribution.variance)

    def edf(self, shrinkage: Mapping[str, float]) -> float:
        """Its effective degrees of freedom, given the share of each block that the data decide."""
        return self.size * shrinkage.get(self.label, 1.0)

    @property
    def is_scalar(self) -> bool:
        return self.role in ("scale", "constant", "reference", "hyper")


@dataclass(frozen=True, eq=False)
class Slot:
    """The blocks behind one family parameter of one coordinate.

    ``reference`` is θ, or with groups the anchors' mean, or the value of a constant slot.
    Without groups ``b`` holds θ·b and ``W`` one slope per covariate. With groups ``W`` holds
    a row of covariates for each basis function, after ``whitening``. With smooths, ``a`` and
    ``b`` join several `Block.members`: the unpenalised columns, then one for each penalty.
    """

    spec: SlotSpec
    family: Family
    position: int  # among the family's slots
    prefix: str
    suffix: str
    unit: float  # a typical spread of the predictor
    anchor: float
    reference: Block
    a: Block | None = None
    b: Block | None = None
    W: Block | None = None
    gamma: Block | None = None
    anchors: Block | None = None
    whitening: Array | None = None
    peers: tuple[int, ...] = ()  # per coordinate, the slot whose θ the basis of W reads
    networks: tuple[Network, ...] = ()  # of θ, whose features follow the functions of that basis

    @property
    def coefficients(self) -> list[Block]:
        return [block for block in (self.a, self.b, self.W) if block is not None]

    @property
    def mean_span(self) -> slice:
        """The reference and, right after it, the coefficients of the group covariates."""
        return slice(self.reference.start, (self.gamma or self.reference).span.stop)

    @property
    def is_linear(self) -> bool:
        return self.anchors is None or (self.b is None and self.W is None)


def unbounded(block: Block, value: Array) -> Array:
    """A scalar on a scale where the bounds of its prior are at infinity."""
    assert block.prior is not None
    low, high = block.prior.bounds
    if np.isfinite(high - low):
        return logit((value - low) / (high - low))
    if np.isfinite(low) or np.isfinite(high):
        return np.log(np.minimum(value - low, high - value))
    return value


def bounded(block: Block, free: Array) -> tuple[Array, Array | float]:
    """The inverse of `unbounded`, and its log Jacobian."""
    assert block.prior is not None
    low, high = block.prior.bounds
    if np.isfinite(high - low):
        jacobian = np.log(high - low) + log_expit(free) + log_expit(-free)
        return low + (high - low) * expit(free), jacobian
    if np.isfinite(low) or np.isfinite(high):
        return (low + np.exp(free) if np.isfinite(low) else high - np.exp(free)), free
    return free, 0.0
