"""The first stage of a Cholesky factorisation: a block-diagonal term, for a batch of priors.

Its cells across to the other variables come from the data alone, so the Schur complement is one
product of a fixed matrix with the inverse blocks.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array, sum_of_logs
from gdpar.linalg.cells import Cells, cell_keys, matrix, pairs, symmetric

FEW = 4  # priors in a batch that do not repay any preparation
MOST_PAIRS = 30_000_000  # cells of the fixed matrix; beyond that, each prior takes a product


class Lead(NamedTuple):
    """``positions`` (effects, levels) of variables that meet only within a level.

    If ``rotated``, they all meet, but their prior is one weight times a fixed matrix. One rotation
    then makes both that and the data's curvature diagonal. The rows of ``null_space`` span that
    matrix's null space, in which constraints allow no solution, so it may be made definite there.
    """

    positions: Array
    rotated: bool = False
    null_space: Array | None = None


def inverse_root(blocks: Array) -> Array:
    """The lower R with RR' the inverse of ``blocks`` (q, q, ...), whose lower triangle is read.

    So a level's first effect depends on its first z alone, and the later ones follow it.
    """
    if (size := len(blocks)) == 1:
        return 1 / np.sqrt(blocks)
    lower, inverse = np.empty_like(blocks), np.zeros_like(blocks)  # blocks = lower'·lower
    for f in reversed(range(size)):
        for e in reversed(range(f, size)):
            left = blocks[e, f] - sum(lower[k, e] * lower[k, f] for k in range(e + 1, size))
            if f < e:
                lower[e, f] = left * inverse[e, e]
        inverse[f, f] = 1 / np.sqrt(left)
        for e in range(f + 1, size):
            found = sum(inverse[e, k] * lower[k, f] for k in range(f + 1, e + 1))
            inverse[e, f] = -inverse[f, f] * found
    return inverse


def _times(lower: Array, right: Array, transposed: bool = False) -> Array:
    """Triangular blocks (q, q, levels, batch) times vectors (q, levels, batch)."""
    size = len(lower)
    if size == 1:
        return lower[0] * right
    out = np.empty(np.broadcast_shapes(lower.shape[1:], right.shape))
    for e in range(size):
        np.multiply(lower[e, e], right[e], out=out[e])
        for f in range(e + 1, size) if transposed else range(e):
            out[e] += (lower[f, e] if transposed else lower[e, f]) * right[f]
    return out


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
    def prior_map(self) -> tuple[Array, Any]:
        """The pieces that the blocks' prior has, and the map from their weights to the blocks."""
        pieces, piece = np.unique(self.prior.piece, return_inverse=True)
        if self.lead.rotated:
            return pieces[:1], np.ones((self.levels, 1))
        cells = self.block_cell(self.prior.rows, self.prior.columns)
        shape = (self.q**2 * self.levels, len(pieces))
        return pieces, matrix(cells, piece, self.prior.values, shape)

    @cached_property
    def _first_map(self) -> Any:
        return self.prior_map[1][:: self.levels]

    def prior_block(self, weights: Array) -> Array:
        """The lower triangle (q, q, batch) of the prior that a grouping's levels share."""
        return (self._first_map @ weights[self.prior_map[0]]).reshape(self.q, self.q, -1)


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
            self.rotation, self.blocks, self.log_det = _rotated(data, prior, null_space is not None)
            self.links = (self.rotation.T @ self.links.reshape(levels, -1)).reshape(1, -1)
        else:
            cells = pattern.block_cell(rows, columns)
            self.blocks = np.bincount(cells, values[inside], q * q * levels)
        self.cross = pattern.cross(self.links)
        self.transposed = self.cross.T

    @cached_property
    def _kinds(self) -> tuple[Array, Array]:
        """Levels with equal blocks, as a balanced design has: one of each kind, and each's kind."""
        pattern, (pieces, prior) = self.pattern, self.pattern.prior_map
        mix = np.random.default_rng(0).random
        table = np.r_[self.blocks, prior @ mix(len(pieces))].reshape(2, pattern.q, pattern.q, -1)
        # The data's cells and the prior's have units of their own, and so has each effect.
        units = np.sqrt(np.abs(np.einsum("peel->pel", table)).max(axis=2)).clip(1e-150)
        table = table / units[:, :, None, None] / units[:, None, :, None]
        keys = np.round(np.tensordot(mix(table.shape[:3]), table, 3), 10)
        first, kind = np.unique(keys, return_index=True, return_inverse=True)[1:]
        gaps = np.abs(table[..., first[kind]] - table)
        is_alike = gaps <= 1e-13 * np.abs(table).max(axis=(1, 2), keepdims=True)
        is_shared = 2 * len(first) < pattern.levels and is_alike.all()
        return (first, kind) if is_shared else (np.arange(pattern.levels),) * 2

    @cached_property
    def _distinct(self) -> tuple[Any, Array]:
        """The prior's map and the data's cells, for one level of each kind."""
        pattern = self.pattern
        cells = (pattern.levels * np.arange(pattern.q**2)[:, None] + self._kinds[0]).ravel()
        return pattern.prior_map[1][cells], self.blocks[cells]

    def _map(self, i: Array, j: Array, rows: Array, size: int) -> Any:
        """From the distinct inverses' lower triangles to ``rows`` where links i and j meet."""
        first, kind = self._kinds
        pattern, links = self.pattern, self.links
        entries = list(combinations_with_replacement(range(pattern.q), 2))
        columns = (len(first) * np.arange(len(entries))[:, None] + kind[pattern.level[i]]).ravel()
        values = [
            links[e, i] * links[f, j] + (e != f) * links[f, i] * links[e, j] for f, e in entries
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
            white = pattern.cross(_times(column[:, :, pattern.level], self.links, True))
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
        q, (pieces, prior), data, kind = self.pattern.q, self.pattern.prior_map, self.blocks, None
        if weights.shape[1] > FEW:
            (prior, data), kind = self._distinct, self._kinds[1]
        blocks = prior @ weights[pieces]
        blocks += data[:, None]
        roots = inverse_root(blocks.reshape(q, q, -1, weights.shape[1]))
        pivots = roots[0, 0] if q == 1 else np.prod([roots[e, e] for e in range(q)], 0)
        is_shared = len(pivots) < self.pattern.levels
        logs = (
            np.bincount(kind) @ np.log(pivots)
            if kind is not None and is_shared
            else sum_of_logs(pivots)
        )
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


def _inverse(root: Array) -> Array:
    """The lower triangles of the inverse blocks, cell after cell: (cells × levels, batch)."""
    size = len(root)
    found = np.empty((size * (size + 1) // 2, *root.shape[2:]))
    for own, (f, e) in zip(found, combinations_with_replacement(range(size), 2), strict=True):
        np.multiply(root[e, f], root[f, f], out=own)
        for k in range(f):
            own += root[e, k] * root[f, k]
    return found.reshape(-1, root.shape[-1])


@dataclass(frozen=True, eq=False)
class BlockFactor:
    data: BlockData
    roots: Array  # (q, q, kinds, batch): the `inverse_root` of each distinct block
    kind: Array | None  # each level's; without it, there is a root for each level

    @cached_property
    def root(self) -> Array:
        """Level by level."""
        if self.kind is None or len(self.kind) == self.roots.shape[2]:
            return self.roots
        return self.roots.take(self.kind, axis=2)

    def whiten(self, right: Array, rest: Array) -> Array:
        """The blocks' part of L⁻¹·right. Their share is taken from ``rest``, in place."""
        data, own = self.data, right[self.data.pattern.at]
        if data.rotation is not None:
            own = data.rotation.T @ own
        white = _times(self.root, own.reshape(*self.root.shape[1:3], -1), True)
        if len(rest):
            rest -= data.cross @ _times(self.root, white).reshape(len(own), -1)
        return white.reshape(len(own), -1)

    def colour(self, white: Array, rest: Array) -> Array:
        """The blocks' part of L⁻ᵀ·z, from their ``white`` and the ``rest`` of the result."""
        data, shape = self.data, (*self.root.shape[1:3], -1)
        own = white.reshape(shape)
        if len(rest):
            own = own - _times(self.root, (data.transposed @ rest).reshape(shape), True)
        own = _times(self.root, own).reshape(shape[0] * shape[1], -1)
        return own if data.rotation is None else data.rotation @ own

    def where(self, chosen: Array, other: "BlockFactor") -> "BlockFactor":
        return BlockFactor(self.data, np.where(chosen, self.roots, other.roots), self.kind)
