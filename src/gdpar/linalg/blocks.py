"""The first stage of a Cholesky factorisation: a block-diagonal term, for a batch of priors.

Its cells across to the other variables come from the data alone, so the Schur complement is one
product of a fixed matrix with the inverse blocks.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array, sum_of_logs
from gdpar.linalg.cells import Cells, cell_keys, matrix, pairs, symmetric

FEW = 4  # priors in a batch that do not repay any preparation
MOST_PAIRS = 30_000_000  # cells of the fixed matrix; beyond that, each prior takes a product


class Lead(NamedTuple):
    """``positions`` (effects, levels) of variables that meet only within a level.

    Every level has the same prior. If ``rotated``, they all meet, but their prior is one weight
    times a fixed matrix. One rotation then makes both that and the data's curvature diagonal. The
    rows of ``null_space`` span that matrix's null space, in which constraints allow no solution, so
    it may be made definite there.
    """

    positions: Array
    rotated: bool = False
    null_space: Array | None = None


def inverse_root(blocks: Array, added: Array | None = None) -> Array:
    """The lower R with RR' the inverse of ``blocks`` + ``added``, lower triangles (q, q, ...).

    So a level's first effect depends on its first z alone, and the later ones follow it. R is held
    as (I − N)⁻¹·D, with D on the diagonal, N below it, and nothing set above it.
    """
    added = np.zeros_like(blocks) if added is None else added
    root = np.empty(np.broadcast(blocks, added).shape)
    for e in range(len(root)):
        np.add(blocks[e, : e + 1], added[e, : e + 1], out=root[e, : e + 1])
    for e in reversed(range(len(root))):
        pivot, row = root[e, e], root[e, :e]
        np.divide(1, np.sqrt(pivot, out=pivot), out=pivot)
        if e:
            row *= pivot
            for f in range(e):
                root[f, : f + 1] -= row[f] * row[: f + 1]
            row *= -pivot
    return root


def _times(root: Array, right: Array) -> Array:
    """R·right, for an `inverse_root` (q, q, levels, batch) and vectors (q, levels, batch)."""
    found = np.multiply(root.diagonal().transpose(2, 0, 1), right, order="C")
    for e in range(len(root) - 1):
        found[e + 1 :] += root[e + 1 :, e] * found[e]
    return found


def _transposed_times(root: Array, right: Array) -> Array:
    """R'·right, in place."""
    for e in range(len(root) - 1, 0, -1):
        right[:e] += root[e, :e] * right[e]
    right *= root.diagonal().transpose(2, 0, 1)
    return right


class BlockPattern:
    """Where the data's and the prior's cells fall, given each other variable's ``place``."""

    def __init__(self, lead: Lead, place: Array, rows: Array, columns: Array, prior: Cells) -> None:
        self.lead, self.rest = lead, int(place.max(initial=-1)) + 1
        self.q, self.levels = lead.positions.shape
        self.at: Any = lead.positions.ravel()
        own = np.full(len(place), -1)
        own[self.at] = np.arange(len(self.at))
        if (np.diff(self.at) == 1).all():
            self.at = slice(self.at[0], self.at[-1] + 1)
        inside = np.flatnonzero((own[rows] >= 0) & (own[columns] >= 0))
        self.inside = inside, own[rows[inside]], own[columns[inside]]
        mine, other = np.maximum(own[rows], own[columns]), np.maximum(place[rows], place[columns])
        across = np.flatnonzero((mine >= 0) & (other >= 0))
        effect, level = np.divmod(mine[across], self.levels)
        links = level * self.rest + other[across]
        if lead.rotated:
            found, link = np.arange(self.levels * self.rest), links
        else:
            found, link = np.unique(links, return_inverse=True)
        self.level, self.other = np.divmod(found, max(self.rest, 1))
        self.across = across, effect * len(found) + link
        kept = (own[prior.rows] >= 0) & (own[prior.columns] >= 0)
        self.prior = prior.take(kept).moved(own)

    def cross(self, links: Array) -> Any:
        """The matrix (rest, effects × levels) whose cells are ``links`` (effects, links)."""
        columns = (self.levels * np.arange(self.q)[:, None] + self.level).ravel()
        shape = (self.rest, self.q * self.levels)
        return matrix(np.tile(self.other, self.q), columns, links.ravel(), shape)

    def fill(self) -> Array:
        """The keys of the cells among the other variables that elimination fills."""
        touched = self.cross(np.ones((self.q, len(self.level))))
        rows, columns = (touched @ touched.T).nonzero()
        return cell_keys(rows.astype(np.intp), columns, self.rest)[rows >= columns]

    def block_cell(self, one: Array, other: Array) -> Array:
        high, low = np.maximum(one, other), np.minimum(one, other)
        return high // self.levels * self.q * self.levels + low

    @cached_property
    def _prior_map(self) -> tuple[Array, Array]:
        """The pieces that the blocks' prior has, and the map from their weights to a block."""
        if self.lead.rotated:
            return self.prior.piece[:1], np.ones((1, 1))
        first = self.prior.take(self.prior.rows % self.levels == 0)
        pieces, piece = np.unique(first.piece, return_inverse=True)
        cells = self.block_cell(first.rows, first.columns) // self.levels
        return pieces, matrix(cells, piece, first.values, (self.q**2, len(pieces)))

    def prior_block(self, weights: Array) -> Array:
        """The lower triangle (q, q, batch) of the prior that the levels share."""
        pieces, cells = self._prior_map
        return (cells @ weights[pieces]).reshape(self.q, self.q, -1)


class BlockData:
    """The data's cells ``values`` in a `BlockPattern`. ``keys`` are the other variables' cells."""

    def __init__(self, pattern: BlockPattern, values: Array, keys: Array) -> None:
        self.pattern, self.keys = pattern, keys
        q, levels = pattern.q, pattern.levels
        (inside, rows, columns), (across, link) = pattern.inside, pattern.across
        self.links = np.bincount(link, values[across], q * len(pattern.level)).reshape(q, -1)
        self.rotation, self.log_det = None, 0.0
        if pattern.lead.rotated:
            data = symmetric(rows, columns, values[inside], levels)
            prior, null_space = symmetric(*pattern.prior[:3], levels), pattern.lead.null_space
            if null_space is not None:
                prior += prior.diagonal().mean() * null_space.T @ null_space
            self.rotation, blocks, self.log_det = _rotated(data, prior, null_space is not None)
            self.links = (self.rotation.T @ self.links.reshape(levels, -1)).reshape(1, -1)
        else:
            cells = pattern.block_cell(rows, columns)
            blocks = np.bincount(cells, values[inside], q * q * levels)
        self.blocks = blocks.reshape(q, q, levels)
        self.cross = pattern.cross(self.links)
        self.transposed = self.cross.T

    @cached_property
    def _kinds(self) -> tuple[Array, Array]:
        """Levels with equal blocks, as a balanced design has: one of each kind, and each's kind."""
        units = np.sqrt(np.abs(self.blocks.diagonal()).max(axis=0)).clip(1e-150)
        table = (self.blocks / np.outer(units, units)[..., None]).reshape(len(units) ** 2, -1)
        keys = np.round(np.random.default_rng(0).random(len(table)) @ table, 10)
        first, kind = np.unique(keys, return_index=True, return_inverse=True)[1:]
        is_alike = np.abs(table[:, first[kind]] - table) <= 1e-13 * np.abs(table).max(axis=0)
        is_shared = 2 * len(first) < len(kind) and is_alike.all()
        return (first, kind) if is_shared else (np.arange(len(kind)),) * 2

    def _map(self, i: Array, j: Array, rows: Array, size: int) -> Any:
        """From the distinct inverses' lower triangles to ``rows`` where links i and j meet."""
        first, kind = self._kinds
        pattern, links = self.pattern, self.links
        entries = _triangle(pattern.q)
        columns = (len(first) * np.arange(len(entries))[:, None] + kind[pattern.level[i]]).ravel()
        values = [
            links[e, i] * links[f, j] + (e != f) * links[f, i] * links[e, j] for e, f in entries
        ]
        shape = (size, len(entries) * len(first))
        return matrix(np.tile(rows, len(entries)), columns, np.concatenate(values), shape)

    @cached_property
    def _schur_map(self) -> Any:
        """None if it is too large."""
        pattern = self.pattern
        if np.square(np.bincount(pattern.level)).sum() * pattern.q**2 > 2 * MOST_PAIRS:
            return None
        i, j = pairs(pattern.level)
        keys = cell_keys(pattern.other[i], pattern.other[j], pattern.rest)
        return self._map(i, j, np.searchsorted(self.keys, keys), len(self.keys))

    @cached_property
    def _diagonal_map(self) -> Any:
        every = np.arange(len(self.pattern.other))
        return self._map(every, every, self.pattern.other, self.pattern.rest)

    def schur_diagonal(self, factor: "BlockFactor") -> Array:
        is_distinct = factor.kind is not None
        roots = factor.roots if is_distinct else factor.roots[:, :, self._kinds[0]]
        return self._diagonal_map @ _inverse(roots)

    def schur(self, factor: "BlockFactor") -> Array:
        """What the other variables' cells lose."""
        pattern, batch = self.pattern, factor.roots.shape[-1]
        if factor.kind is not None and self._schur_map is not None:
            return self._schur_map @ _inverse(factor.roots)
        found = np.empty((batch, len(self.keys)))
        for own, column in zip(found, np.moveaxis(factor.root, -1, 0), strict=True):
            links = _transposed_times(
                column[:, :, pattern.level, None], self.links[..., None].copy()
            )
            white = pattern.cross(links)
            product = white @ white.T
            if isinstance(product, np.ndarray):
                own[:] = product.ravel()[self.keys]
            else:
                cells = Cells.of(product)
                at = np.searchsorted(self.keys, cells.rows * pattern.rest + cells.columns)
                own[:] = np.bincount(at, cells.values, len(own))
        return found.T

    def eliminate(self, weights: Array) -> tuple["BlockFactor", Array]:
        """The factor and its log determinant."""
        first, kind = self._kinds if weights.shape[1] > FEW else (slice(None), None)
        prior = self.pattern.prior_block(weights)
        roots = inverse_root(self.blocks[:, :, first, None], prior[:, :, None])
        pivots = reduce(np.multiply, (roots[e, e] for e in range(len(roots))))
        if kind is None or len(pivots) == len(kind):
            logs = sum_of_logs(pivots)
        else:
            logs = np.bincount(kind) @ np.log(pivots)
        return BlockFactor(self, roots, kind), self.log_det - 2 * logs


def _rotated(data: Array, prior: Array, is_stiff: bool) -> tuple[Array, Array, float]:
    """R with R'·prior·R = I and R'·data·R diagonal; that diagonal; and −2 log |R|.

    A field's prior ``is_stiff``: whitening by it would lose the data's small eigenvalues. Whitening
    by a blend of the two loses neither's.
    """
    root = None
    if is_stiff and (share := np.trace(data) / np.trace(prior)) > 0:
        with suppress(np.linalg.LinAlgError):  # the data's curvature need not be definite
            root = np.linalg.cholesky(data / share + prior)
    is_blend, root = root is not None, np.linalg.cholesky(prior) if root is None else root
    inverse = np.linalg.inv(root)
    blocks, axes = np.linalg.eigh(inverse @ data @ inverse.T)
    rotation = inverse.T @ (axes * np.where(axes[0] < 0, -1, 1))
    sizes = np.vecdot(rotation.T, (prior @ rotation).T) if is_blend else np.ones(len(prior))
    log_det = 2 * np.log(root.diagonal()).sum() + np.log(sizes).sum()
    return rotation / np.sqrt(sizes), blocks / sizes, float(log_det)


def _triangle(size: int) -> list[tuple[int, int]]:
    """The cells of a lower triangle, row by row."""
    return [(e, f) for e in range(size) for f in range(e + 1)]


def _inverse(root: Array) -> Array:
    """The lower triangles of RR' by Takahashi's recursion, in rows: (cells × levels, batch)."""
    entries = _triangle(len(root))
    found, cell = np.empty((len(entries), *root.shape[2:])), dict[tuple[int, int], Array]()
    for own, (e, f) in zip(found, entries, strict=True):
        terms = [(root[e, k], cell[k, f]) for k in range(e)] + [(root[e, e],) * 2] * (e == f)
        cell[e, f] = cell[f, e] = np.multiply(terms[-1][0], terms[-1][1], out=own)
        for one, other in terms[:-1]:
            own += one * other
    return found.reshape(-1, root.shape[-1])


@dataclass(frozen=True, eq=False)
class BlockFactor:
    data: BlockData
    roots: Array  # (q, q, kinds, batch): the `inverse_root` of each distinct block
    kind: Array | None  # each level's; without it, there is a root for each level

    @cached_property
    def root(self) -> Array:
        """Level by level."""
        q, _, kinds, batch = self.roots.shape
        if self.kind is None or kinds == len(self.kind):
            return self.roots
        if kinds == 1:
            return np.broadcast_to(self.roots, (q, q, len(self.kind), batch))
        return self.roots.take(self.kind, axis=2)

    def written_out(self) -> Array:
        """Each level's R as a plain lower triangle."""
        root, q = self.root, len(self.roots)
        found = np.zeros(root.shape)
        for e in range(q):
            found[e, e] = root[e, e]
            for f in range(e):
                found[e, : f + 1] += root[e, f] * found[f, : f + 1]
        return found

    def whiten(self, right: Array, rest: Array) -> Array:
        """The blocks' part of L⁻¹·right, from theirs of ``right``, which may be overwritten.

        Their share is taken from ``rest``, in place.
        """
        data, root = self.data, self.root
        own = right if data.rotation is None else data.rotation.T @ right
        white = _transposed_times(root, own.reshape(*root.shape[1:3], -1))
        if len(rest):
            rest -= data.cross @ _times(root, white).reshape(len(own), -1)
        return white.reshape(len(own), -1)

    def colour(self, white: Array, rest: Array) -> Array:
        """The blocks' part of L⁻ᵀ·z, from their ``white`` and the ``rest`` of the result."""
        data, shape = self.data, (*self.root.shape[1:3], -1)
        own = white.reshape(shape)
        if len(rest):
            share = _transposed_times(self.root, (data.transposed @ rest).reshape(shape))
            own = np.subtract(own, share, out=share)
        own = _times(self.root, own).reshape(shape[0] * shape[1], -1)
        return own if data.rotation is None else data.rotation @ own

    def where(self, chosen: Array, other: "BlockFactor") -> "BlockFactor":
        return BlockFactor(self.data, np.where(chosen, self.roots, other.roots), self.kind)
