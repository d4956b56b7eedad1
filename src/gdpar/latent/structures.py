"""The fixed matrices of the built-in fields, whose precisions are weighted sums of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gdpar import limits
from gdpar.arrays import Array
from gdpar.latent.nodes import Nodes
from gdpar.latent.sparse import Entries, Factor, elimination_order
from gdpar.spec.fields import Latent


@dataclass(frozen=True, eq=False)
class Structure:
    """``constraints`` are orthonormal rows that span the null space of a lone term."""

    size: int
    terms: tuple[Entries, ...]
    constraints: Array | None = None

    @property
    def rank(self) -> int:
        return self.size - (0 if self.constraints is None else len(self.constraints))

    @cached_property
    def _places(self) -> Array:
        return elimination_order(Entries.joined(list(self.terms)), np.zeros(self.size, dtype=bool))

    def precision(self, weights: Array) -> Entries:
        pairs = zip(self.terms, weights, strict=True)
        total = Entries.joined([term._replace(values=term.values * w) for term, w in pairs])
        return total if self.constraints is None else total.lifted()

    def factor(self, weights: Array) -> Factor:
        return Factor(self.precision(weights), self._places, self.constraints)

    @cached_property
    def log_det(self) -> float:
        """Of an intrinsic field's lone term, apart from its null space."""
        return 0.0 if self.constraints is None else self.factor(np.ones(1)).log_det


def independent(size: int) -> Structure:
    return Structure(size, (Entries.diagonal(np.arange(size), 1.0),))


def autoregression(nodes: Nodes) -> Structure:
    """The terms of the first nodes' squares, the later nodes', the earlier nodes', and the lag."""
    size = int(nodes.starts[-1])
    later = np.setdiff1d(np.arange(size), nodes.starts)
    lag = Entries(np.r_[later, later - 1], np.r_[later - 1, later], np.ones(2 * len(later)))
    squares = (Entries.diagonal(at, 1.0) for at in (nodes.starts[:-1], later, later - 1))
    return Structure(size, (*squares, lag))


def walk(block: Latent, size: int) -> Structure:
    order = int(block.kind[-1])
    count = size if block.cyclic else size - order
    rows = np.repeat(np.arange(count), order + 1)
    columns = (rows + np.tile(np.arange(order + 1), count)) % size
    stencil = np.tile([-1.0, 1.0] if order == 1 else [1.0, -2.0, 1.0], count)
    differences = sparse.csr_array((stencil, (rows, columns)), shape=(count, size))
    null = np.vander(np.linspace(-1, 1, size), 1 if block.cyclic else order)
    constraints = (null / np.linalg.norm(null, axis=0)).T
    return _scaled(Entries.of(differences.T @ differences), constraints, np.zeros(size, np.intp))


def neighbourhood(block: Latent) -> Structure:
    size, (first, second) = len(block.regions), np.array(block.edges).T
    links = Entries(np.r_[first, second], np.r_[second, first], -np.ones(2 * len(first)))
    degree = np.bincount(links.rows, minlength=size)
    part = connected_components(links.matrix(size), directed=False)[1]
    members = np.bincount(part)
    joined = np.flatnonzero(members > 1)
    remedy = "Join the small parts of the graph to their nearest neighbours."
    limits.check_limit(len(joined) * size, 50_000_000, "The graph", "parts × regions", remedy)
    constraints = (part == joined[:, None]) / np.sqrt(members[joined, None])
    diagonal = Entries.diagonal(np.arange(size), np.maximum(degree, 1.0))
    return _scaled(Entries.joined([links, diagonal]), constraints, part)


def _scaled(term: Entries, constraints: Array, part: Array) -> Structure:
    """In each connected ``part``, the geometric mean of the variances becomes 1."""
    size = len(part)
    variances = Structure(size, (term,), constraints).factor(np.ones(1)).variances(np.arange(size))
    members = np.bincount(part)
    scale = np.where(members > 1, np.exp(np.bincount(part, np.log(variances)) / members), 1.0)
    return Structure(
        size, (term._replace(values=term.values * scale[part[term.rows]]),), constraints
    )
