import numpy as np
import pytest
from arch.bootstrap import CircularBlockBootstrap, optimal_block_length
from audit_figures import R
from dependent_data import ar1
from hypothesis import given
from hypothesis import strategies as st

from gdpar.dependence import sizes
from gdpar.dependence.blocks import SPREAD, SpaceBlocks, TimeBlocks
from gdpar.dependence.timeline import Timeline

LATTICE = np.indices((10, 10)).reshape(2, -1).T.astype(float)


def timeline(*lengths):
    return Timeline.of(np.arange(sum(lengths)), np.repeat(np.arange(len(lengths)), lengths))


def test_default_sizes_and_the_smoother_match_r():
    figures = R["default_sizes"]
    assert list(map(sizes.default_length, figures["n"])) == figures["temporal_block_length"]
    assert list(map(sizes.default_cells, figures["n"])) == figures["spatial_cells_per_axis"]
    for case in R["spatial_auto_smoother"]["cases"]:
        assert list(sizes.running_median(np.array(case["variances"]))) == case["smoothed"]
    candidates = [sizes.candidate_cells(n) for n in (48, 100, 400)]
    assert candidates == [[2, 3, 4], [2, 3, 4, 5], [2, 3, 4, 6, 8, 11]]


@pytest.mark.parametrize("case", R["temporal"]["cases"].values(), ids=R["temporal"]["cases"])
def test_politis_white_matches_r_and_arch(case):
    r, expected = np.array(case["residuals"])[:, None], case["politis_white"]
    length = sizes.automatic_length(r, timeline(len(r)))
    assert length == (expected["block_length"] if expected["method"] == "auto" else None)
    if length:
        outside = optimal_block_length(r).circular.item()
        assert sizes.politis_white(r, timeline(len(r))) == pytest.approx(outside)


def test_circular_weights_have_the_covariance_of_arch():
    theirs = CircularBlockBootstrap(4, np.arange(60), seed=1).apply(
        lambda i: np.bincount(i, minlength=60), 8000
    )
    ours = TimeBlocks(timeline(60), 4, True).weights(8000, np.random.default_rng(0))
    # Their weights have a fixed total, which is the same as centring.
    ours = (ours - ours.mean(axis=1, keepdims=True)) / SPREAD
    assert np.cov(ours.T) == pytest.approx(np.cov(theirs.T), abs=0.1)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.integers(1, 12), st.booleans())
def test_no_row_of_a_panel_is_ever_missed(lengths, length, circular):
    weights = TimeBlocks(timeline(*lengths), length, circular).weights(9, np.random.default_rng(0))
    assert weights.shape == (9, sum(lengths)) and (weights > 0).all()


def test_weights_follow_the_bartlett_kernel_and_short_series_move_whole():
    line = timeline(2, 6, 25)
    weights = TimeBlocks(line, 6, False).weights(10_000, np.random.default_rng(0))
    kernel = np.maximum(1 - abs(np.subtract.outer(range(33), range(33))) / 6, 0)
    kernel[:8, :8] = 1
    kernel *= np.equal.outer(line.series, line.series)
    assert weights.mean(axis=0) == pytest.approx(1, abs=0.03)
    assert np.cov(weights.T) / SPREAD**2 == pytest.approx(kernel, abs=0.07)


def test_patches_are_shared_as_the_exponential_correlogram_says():
    rng, line = np.random.default_rng(0), timeline(3, 6)
    lags = abs(np.subtract.outer(range(9), range(9)))
    for scheme, distance in [
        (
            TimeBlocks(line, 2, False),
            np.where(np.equal.outer(line.series, line.series), lags, np.inf),
        ),
        (SpaceBlocks(LATTICE[::7], 2, False, True), abs(LATTICE[::7, None] - LATTICE[::7]).sum(2)),
    ]:
        labels = scheme.patches(3, 5000, rng)
        shared = (labels[:, None] == labels[:, :, None]).mean(axis=0)
        assert shared == pytest.approx(np.exp(-distance / 3), abs=0.03)


def test_points_on_the_upper_edges_join_the_last_cells():
    blocks = SpaceBlocks(LATTICE, 3, moving=False, random_origin=False)
    weights = blocks.weights(50, np.random.default_rng(0))
    assert blocks.n_tiles == np.unique(weights, axis=1).shape[1] == 9


@pytest.mark.parametrize(("moving", "random_origin"), [(False, False), (False, True), (True, True)])
def test_dense_areas_are_not_favoured_and_neighbours_move_together(moving, random_origin):
    rng = np.random.default_rng(0)
    coords = np.vstack([rng.random((150, 2)) * [0.3, 1], LATTICE / 9])
    weights = SpaceBlocks(coords, 6, moving, random_origin).weights(3000, rng)
    assert (weights > 0).all() and weights.std() == pytest.approx(SPREAD, rel=0.03)
    for side in (coords[:, 0] < 0.3, coords[:, 0] > 0.5):
        assert weights[:, side].mean() == pytest.approx(1, abs=0.06)
    together = np.corrcoef(weights[:, [238, 239, 230]].T)[0]
    assert together[1] > 0.2 > abs(together[2])


def test_the_automatic_rules_take_larger_blocks_for_stronger_dependence():
    rng, coords = np.random.default_rng(0), np.indices((40, 40)).reshape(2, -1).T.astype(float)
    lengths, cells = [], []
    for rho in (0.0, 0.8):
        lengths.append(sizes.automatic_length(ar1(rng, (3, 900), rho).T, timeline(900)))
        noise = ar1(rng, (40, 6, 40), rho).T
        for i in range(1, 40):
            noise[..., i] = rho * noise[..., i - 1] + np.sqrt(1 - rho**2) * noise[..., i]
        scores = noise.transpose(0, 2, 1).reshape(-1, 6)
        cells.append(sizes.automatic_cells(scores, lambda g: SpaceBlocks(coords, g, 0, 1), rng))
    assert lengths[0] <= 4 and lengths[1] >= 15
    assert cells[1] <= 4 < (cells[0] or sizes.default_cells(1600))
