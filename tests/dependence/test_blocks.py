import numpy as np
import pytest
from arch.bootstrap import CircularBlockBootstrap, MovingBlockBootstrap, optimal_block_length
from audit_figures import R
from dependent_data import ar1
from hypothesis import given
from hypothesis import strategies as st

from gdpar.dependence import sizes
from gdpar.dependence.blocks import SpaceBlocks, TimeBlocks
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


@pytest.mark.parametrize("outsider", [MovingBlockBootstrap, CircularBlockBootstrap])
def test_time_blocks_have_the_law_of_arch(outsider):
    rng = np.random.default_rng(0)
    theirs = outsider(5, np.arange(23), seed=1).apply(lambda i: np.bincount(i, minlength=23), 8000)
    ours = TimeBlocks(timeline(23), 5, outsider is CircularBlockBootstrap).counts(8000, rng)
    assert ours.mean(axis=0) == pytest.approx(theirs.mean(axis=0), abs=0.06)
    assert np.cov(ours.T) == pytest.approx(np.cov(theirs.T), abs=0.08)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.integers(1, 12), st.booleans())
def test_every_resample_of_a_panel_has_its_size(lengths, length, circular):
    counts = TimeBlocks(timeline(*lengths), length, circular).counts(9, np.random.default_rng(0))
    assert (counts >= 0).all() and (counts.sum(axis=1) == sum(lengths)).all()


@pytest.mark.parametrize("circular", [False, True])
def test_series_keep_their_shares_and_short_ones_move_whole(circular):
    line = timeline(2, 3, 40, 155)
    counts = TimeBlocks(line, 6, circular).counts(6000, np.random.default_rng(0))
    shares = np.add.reduceat(counts.mean(axis=0), line.starts) / line.lengths
    assert shares == pytest.approx(1, abs=0.05)
    assert (counts[:, 2] == counts[:, 4]).mean() > 0.97  # unless it is the last, cut block
    assert abs(np.corrcoef(counts[:, 4], counts[:, 5])[0, 1]) < 0.06


def test_points_on_the_upper_edges_join_the_last_cells():
    blocks = SpaceBlocks(LATTICE, 3, moving=False, random_origin=False)
    counts = blocks.counts(50, np.random.default_rng(0))
    assert blocks.n_tiles == np.unique(counts, axis=1).shape[1] == 9


@pytest.mark.parametrize(("moving", "random_origin"), [(False, False), (False, True), (True, True)])
def test_dense_areas_are_not_favoured_and_neighbours_move_together(moving, random_origin):
    rng = np.random.default_rng(0)
    coords = np.vstack([rng.random((150, 2)) * [0.3, 1], LATTICE / 9])
    counts = SpaceBlocks(coords, 6, moving, random_origin).counts(3000, rng)
    assert counts.sum(axis=1) == pytest.approx(250)
    for side in (coords[:, 0] < 0.3, coords[:, 0] > 0.5):
        assert counts[:, side].mean() == pytest.approx(1, abs=0.06)
    together = np.corrcoef(counts[:, [238, 239, 230]].T)[0]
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
