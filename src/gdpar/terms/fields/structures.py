"""The fixed matrices of the built-in fields, whose precisions are weighted sums of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gdpar._util import limits
from gdpar._util.arrays import Array
from gdpar.linalg.cells import Cells, matrix
from gdpar.linalg.factor import Curvature, Factor, Plan
from gdpar.terms.fields.latent import Latent

SOLVED_NODES = 2_000  # beyond this, a field's variances are estimated from a fixed set of draws


class Steps(NamedTuple):
    """First or second differences of ``nodes`` (2 or 3, steps), and ``islands`` that have none.

    The squares of the islands, and of the differences times ``scales``, add up to u'Qu.
    """

    nodes: Array
    scales: Array
    islands: Array


@dataclass(frozen=True, eq=False)
class Structure:
    """``constraints`` are orthonormal rows that span the null space of a lone piece."""

    size: int
    cells: Cells
    constraints: Array | None = None
    steps: Steps | None = None

    @cached_property
    def matrices(self) -> list[Any]:
        """Each piece, with both triangles."""
        rows, columns, values, piece = self.cells.mirrored()
        chosen = (piece == k for k in range(piece.max() + 1))
        return [matrix(rows[own], columns[own], values[own], (self.size,) * 2) for own in chosen]

    @cached_property
    def _curvature(self) -> Curvature:
        return Plan.of_prior(self.cells, self.size, self.constraints)

    def factor(self, weights: Array) -> Factor:
        return self._curvature.factor(weights)

    def sample(self, generator: np.random.Generator, weights: Array) -> Array:
        """One draw of mean 0 for each column of ``weights``."""
        factor = self.factor(weights)
        return factor.colour(factor.noise(generator, weights.shape[1]))

    @cached_property
    def unit(self) -> Factor:
        """The factor of a lone piece."""
        return self.factor(np.ones((1, 1)))


def autoregression(starts: Array) -> Structure:
    """The pieces of the first nodes' squares, the later nodes', the earlier nodes', and the lag.

    ``starts`` has the first node of each series, and then the number of nodes.
    """
    size = int(starts[-1])
    later = np.setdiff1d(np.arange(size), starts)
    lag = Cells.diagonal(later, piece=3)._replace(columns=later - 1)
    places = enumerate((starts[:-1], later, later - 1))
    return Structure(size, Cells.joined([*(Cells.diagonal(at, piece=k) for k, at in places), lag]))


def walk(declared: Latent, size: int) -> Structure:
    order = int(declared.kind[-1])
    count = size if declared.cyclic else size - order
    rows = np.repeat(np.arange(count), order + 1)
    columns = (rows + np.tile(np.arange(order + 1), count)) % size
    stencil = np.tile([-1.0, 1.0] if order == 1 else [1.0, -2.0, 1.0], count)
    differences = matrix(rows, columns, stencil, (count, size))
    null = np.vander(np.linspace(-1, 1, size), 1 if declared.cyclic else order)
    constraints = (null / np.linalg.norm(null, axis=0)).T
    cells, nodes = Cells.of(differences.T @ differences), columns.reshape(count, -1).T
    return _scaled(cells, constraints, np.zeros(size, np.intp), nodes)


def neighbourhood(declared: Latent) -> Structure:
    from scipy.sparse.csgraph import connected_components

    size, (first, second) = len(declared.regions), np.array(declared.edges).T
    links = Cells.diagonal(second, -1.0)._replace(columns=first)
    degree = np.bincount(np.r_[first, second], minlength=size)
    part = connected_components(matrix(*links[:3], (size, size)), directed=False)[1]
    members = np.bincount(part)
    joined = np.flatnonzero(members > 1)
    remedy = "Join the small parts of the graph to their nearest neighbours."
    limits.check_limit(len(joined) * size, 50_000_000, "The graph", "parts × regions", remedy)
    constraints = (part == joined[:, None]) / np.sqrt(members[joined, None])
    diagonal = Cells.diagonal(np.arange(size), np.maximum(degree, 1.0))
    return _scaled(Cells.joined([links, diagonal]), constraints, part, np.array([first, second]))


def _scaled(cells: Cells, constraints: Array, part: Array, nodes: Array) -> Structure:
    """In each connected ``part``, the geometric mean of the variances becomes 1."""
    size, generator = len(part), np.random.default_rng(0)
    factor = Structure(size, cells, constraints).unit
    if size <= SOLVED_NODES:
        variances = factor.variances(np.arange(size))
    else:
        batches = (factor.colour(factor.noise(generator, 100)) for _ in range(10))
        variances = np.mean([np.square(batch).mean(axis=1) for batch in batches], axis=0)
    members = np.bincount(part)
    scale = np.where(members > 1, np.exp(np.bincount(part, np.log(variances)) / members), 1.0)
    steps = Steps(nodes, np.sqrt(scale[part[nodes[0]]]), np.flatnonzero(members[part] == 1))
    cells = cells._replace(values=cells.values * scale[part[cells.rows]])
    return Structure(size, cells, constraints, steps)
