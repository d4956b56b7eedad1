"""The mean prediction over the population of groups, by quadrature in each draw.

Whatever their number, a row's group effects add one normal to each slot's predictor. So the
integral has a dimension for each slot, and one for each reference that b or W reads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce

import numpy as np
from scipy.special import ndtri

from gdpar._util.arrays import Array
from gdpar.results.predictive import Piece, Predictive
from gdpar.terms.base import Term
from gdpar.terms.blocks import Slot
from gdpar.terms.modulation import Modulation
from gdpar.terms.precisions import Correlated, Diagonal, Precision
from gdpar.terms.references import mean_design

Compute = Callable[[list[Piece]], list[Array]]
Rule = tuple[int, ...]  # Gauss-Hermite nodes in each dimension

LADDER = (1, 3, 5, 8, 12, 18, 27, 40, 60, 90, 135)
TOLERANCE = 2e-3  # of a prediction's posterior spread, so well under its Monte Carlo error
MOST_NODES = 512  # beyond which Sobol points replace the product rule
PILOT_ROWS, PILOT_DRAWS = 40, 50


def effect_root(precision: Precision, values: Array) -> Array:
    """A root (effects, effects, draws) of the covariance of one level's effects."""
    if isinstance(precision, Correlated):
        return precision.root(values)
    assert isinstance(precision, Diagonal)
    return np.exp(precision.log_sds(values))[None]


@dataclass(frozen=True, eq=False)
class NewGroup:
    """Each row of ``base``, where the effects of ``terms`` are 0, in a group drawn at random."""

    base: Predictive
    terms: Sequence[Term]

    @property
    def _nonlinear(self) -> list[Slot]:
        """The slots whose references enter b or W, and any that are correlated with those."""
        peers = (peer for term in self.base.model.of_kind(Modulation) for peer in term.peers)
        read, slots = {peer.deviations for peer in peers}, self.base.model.slots
        found = (p for term in self.terms for p in term.precisions if read & {*p.blocks})
        return [slots[block.slot] for p in dict.fromkeys(found) for block in p.blocks]

    @property
    def size(self) -> int:
        return len(self._nonlinear) + max(slot.position for slot in self.base.model.slots) + 1

    def blocks(self) -> Iterator[tuple[slice, Callable[[Array], list[Piece]]]]:
        """Each stretch of rows, and a function from `size` standard normals to its pieces."""
        model, rows, nonlinear = self.base.model, self.base.rows, self._nonlinear
        precisions = [p for term in self.terms for p in term.precisions]
        roots = {p.blocks: effect_root(p, self.base.values) for p in precisions}
        sds: dict[Slot, dict[int, Array]] = {}  # by the normals that move each reference
        for blocks in [own for own in roots if own[0] in {slot.deviations for slot in nonlinear}]:
            first = len(sds)
            for block, row in zip(blocks, roots.pop(blocks), strict=True):
                sds[model.slots[block.slot]] = dict(enumerate(row, first))
        columns = [own for t in self.terms for own in t.columns(rows)]
        loadings = {own.block: own.loadings for own in columns}
        means = mean_design(rows, len(model.design.group_levels))
        for stretch, pieces in self.base.blocks():
            # For each slot, its row's loadings on the independent normals behind all effects.
            parts: list[dict[tuple[int, int], Array]] = [{} for _ in model.slots]
            for number, (blocks, root) in enumerate(roots.items()):
                for block in blocks:
                    z = np.ones((1, 1)) if (z := loadings[block]) is None else z[stretch]
                    own, root = root[: z.shape[1]], root[z.shape[1] :]
                    for j in range(own.shape[1]):
                        earlier = parts[block.slot].get((number, j), 0)
                        parts[block.slot][number, j] = earlier + z @ own[:, j]
            factors = [_triangle([parts[i] for i in model.slots_of(k)]) for k in range(len(pieces))]
            yield stretch, _Shifter(self.base, stretch, pieces, factors, sds, means)

    def means(self, compute: Compute, rule: Rule) -> Iterator[tuple[slice, list[Array]]]:
        for stretch, at in self.blocks():
            yield stretch, _integrate(at, compute, rule)

    def drawn(self, generator: np.random.Generator) -> Iterator[tuple[slice, list[Piece]]]:
        """Each stretch's pieces, with other effects in every row and draw."""
        for stretch, at in self.blocks():
            shape = (self.size, stretch.stop - stretch.start, self.base.draws)
            yield stretch, at(generator.standard_normal(shape))

    def rule(self, compute: Compute) -> Rule:
        """The fewest nodes that suffice for a sample of the rows and draws."""
        rows, chosen = self.base.rows, _spaced(len(self.base.rows), PILOT_ROWS)
        for z in (own.loadings for own in rows.effects if own.loadings is not None):
            chosen = np.union1d(chosen, np.r_[z.argmin(axis=0), z.argmax(axis=0)])
        sample = self.base.taking(_spaced(self.base.draws, PILOT_DRAWS))
        pilot = list(replace(self, base=replace(sample, rows=rows.take(chosen))).blocks())

        def means(rule: Rule) -> Array:
            return np.vstack([own for _, at in pilot for own in _integrate(at, compute, rule)])

        counts = [1] * self.size
        for axis in range(self.size):
            before, after = tuple(counts[:axis]), tuple(counts[axis + 1 :])
            if math.prod(before) > MOST_NODES // LADDER[3]:
                before = (1,) * axis
            found = means((*before, 1, *after))
            for count in LADDER[1:]:
                if _agree(found, finer := means((*before, count, *after))):
                    break
                counts[axis], found = count, finer
        return tuple(counts)


@dataclass(frozen=True, eq=False)
class _Shifter:
    """Moves a block's ``pieces`` by each outcome's ``factors``, and its references by ``sds``."""

    base: Predictive
    stretch: slice
    pieces: list[Piece]
    factors: list[list[list[Array | float]]]
    sds: dict[Slot, dict[int, Array]]
    means: Array

    def __call__(self, normals: Array) -> list[Piece]:
        model, moves = self.base.model, self._through_references(normals)
        found = []
        for k, (piece, factor) in enumerate(zip(self.pieces, self.factors, strict=True)):
            etas = []
            for i, eta, row in zip(model.slots_of(k), piece.etas, factor, strict=True):
                pairs = zip(row, normals[len(self.sds) :], strict=False)
                etas.append(sum((sd * z for sd, z in pairs if np.ndim(sd)), eta) + moves.get(i, 0))
            found.append(piece._replace(etas=etas))
        return found

    def _through_references(self, normals: Array) -> dict[int, Array]:
        if not self.sds:
            return {}
        values, rows = self.base.values, self.base.rows.take(self.stretch)
        moves = {
            slot.index: np.asarray(sum(sd * normals[j] for j, sd in own.items()))
            for slot, own in self.sds.items()
        }
        middle = {slot: self.means[rows.group] @ values[slot.mean_span] for slot in self.sds}
        moved = {slot: theta + moves[slot.index] for slot, theta in middle.items()}
        for term in self.base.model.of_kind(Modulation):
            change = term.given(moved, values, rows) - term.given(middle, values, rows)
            moves[term.slot.index] = moves[term.slot.index] + change
        return moves


def _triangle(slots: list[dict[tuple[int, int], Array]]) -> list[list[Array | float]]:
    """The Cholesky factor of the slots' covariance, in each row and draw, from their loadings."""
    found: list[list[Array | float]] = []
    for own in slots:
        row: list[Array | float] = []
        found.append(row)
        for other, theirs in zip(slots, found, strict=False):
            shared = [own[key] * other[key] for key in own if key in other]
            earlier = zip(row, theirs, strict=False)
            left = sum(shared, 0.0) - sum(a * b for a, b in earlier)
            if other is own:
                row.append(np.sqrt(np.maximum(left, 0)))
            else:
                row.append(left / np.where(theirs[-1] > 0, theirs[-1], np.inf) if own else 0.0)
    return found


def _integrate(at: Callable[[Array], list[Piece]], compute: Compute, rule: Rule) -> list[Array]:
    totals: list[Array] = []
    for node, weight in zip(*_nodes(rule), strict=True):
        parts = [weight * own for own in compute(at(node))]
        totals = list(map(np.add, totals, parts)) if totals else parts
    return totals


@lru_cache(maxsize=64)
def _nodes(rule: Rule) -> tuple[Array, Array]:
    """Standard normal points (nodes, dimensions) and their weights."""
    if math.prod(rule) > MOST_NODES:
        from scipy.stats import qmc

        half = ndtri(qmc.Sobol(len(rule), seed=0).random(MOST_NODES // 2))
        points = np.r_[half, -half]
        root = np.linalg.cholesky(points.T @ points / MOST_NODES)  # exact for quadratics
        return np.linalg.solve(root, points.T).T, np.full(MOST_NODES, 1 / MOST_NODES)
    points, weights = zip(*map(np.polynomial.hermite_e.hermegauss, rule), strict=True)
    grid, product = np.stack(np.meshgrid(*points, indexing="ij"), -1), reduce(np.kron, weights)
    return grid.reshape(-1, len(rule)), product / product.sum()


def _agree(coarse: Array, fine: Array) -> bool:
    """In nine draws of ten, for every row: a wild draw of a scale must not set the rule."""
    with np.errstate(invalid="ignore"):
        spread = np.median(np.abs(fine - np.median(fine, axis=1, keepdims=True)), axis=1)
        apart = np.abs(coarse - fine) > TOLERANCE * spread[:, None] + 1e-12 * np.abs(fine)
    return bool(apart.mean(axis=1).max() <= 0.1)


def _spaced(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).astype(int)
