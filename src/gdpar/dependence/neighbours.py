"""Sparse spatial weights."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from gdpar._util import checks, limits
from gdpar._util.arrays import Array

MAX_LINKS = 50_000_000
_WHAT = "The neighbour graph"


def nearest(coords: Array, k: int) -> sparse.csr_array:
    """Links from each point to its ``k`` nearest others; ties go to the earlier row."""
    n = len(coords)
    limits.check_limit(n * k, MAX_LINKS, _WHAT, "links", "Lower `k`.")
    places, place, counts = np.unique(coords, axis=0, return_inverse=True, return_counts=True)
    place = place.ravel()
    # Only the first k + 1 rows of a place can be chosen, however many share it.
    order = np.argsort(place, kind="stable")
    rank = np.arange(n) - np.repeat(np.cumsum(counts) - counts, counts)
    candidates = np.sort(order[rank <= k])
    found = candidates[_closest(KDTree(coords[candidates]), places, k + 1)][place]
    spare = found == np.arange(n)[:, None]
    spare[~spare.any(axis=1), -1] = True
    return sparse.csr_array((np.ones(n * k), found[~spare], k * np.arange(n + 1)), shape=(n, n))


def _closest(tree: KDTree, places: Array, k: int) -> Array:
    """The search widens until it holds every point that ties with the k-th."""
    chosen = np.empty((len(places), k), np.intp)
    open_, reach = np.arange(len(places)), k + 1
    while len(open_):
        reach = min(reach, tree.n)
        distance, found = tree.query(places[open_], reach)
        order = np.lexsort((found, distance))[:, :k]
        chosen[open_] = np.take_along_axis(found, order, axis=1)
        open_ = open_[(distance[:, -1] == distance[:, k - 1]) & (reach < tree.n)]
        reach += max(8, reach // 2)
    return chosen


def band(coords: Array) -> sparse.csr_array:
    """Links between points no further apart than the loneliest is from its nearest neighbour."""
    n, tree = len(coords), KDTree(coords)
    radius = tree.query(coords, 2)[0][:, 1].max() * (1 + 1e-12)  # the tree compares squares
    links = int(tree.count_neighbors(tree, radius)) - n
    remedy = 'A remote point widens the distance band; use weights="knn".'
    limits.check_limit(links, MAX_LINKS, _WHAT, "links", remedy)
    pairs = tree.query_pairs(radius, output_type="ndarray").astype(np.int32)
    upper = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(n, n))
    return upper + upper.T


def given(W: Any) -> sparse.csr_array:
    """A user's dense or sparse matrix, without its diagonal."""
    expected = "a square matrix of finite weights, none negative"
    try:
        matrix = sparse.csr_array(W if sparse.issparse(W) else np.asarray(W, float), dtype=float)
    except (TypeError, ValueError):
        checks.reject("W", W, expected)
    if matrix.shape != (matrix.shape[0],) * 2 or not np.isfinite(matrix.data).all():
        checks.reject("W", W, expected)
    matrix = sparse.csr_array(matrix - sparse.diags_array(matrix.diagonal()))
    if (matrix.data < 0).any():
        checks.reject("W", W, expected)
    return matrix


def standardised(links: sparse.csr_array) -> tuple[sparse.csr_array, Array]:
    """Rows that sum to one, among the points that have a neighbour, and those points."""
    linked = np.ones(links.shape[0], bool)
    while (linked != (still := linked & (links @ linked.astype(float) > 0))).any():
        linked = still
    kept = np.flatnonzero(linked)
    if not linked.all():
        links = links[kept][:, kept]
    return sparse.csr_array(sparse.diags_array(1 / links.sum(axis=1)) @ links), kept
