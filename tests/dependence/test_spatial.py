import tracemalloc
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from audit_figures import R
from dependent_data import fitted, series
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from shaped_fits import quick

import gdpar
from gdpar import gdpar_spatial_dependence_diagnostic as diagnose
from gdpar.dependence import neighbours
from gdpar.dependence.spatial import moran

COORDS = series()[["east", "north"]]


def listed(links):
    return [np.flatnonzero(row).tolist() for row in links.toarray()]


@pytest.mark.parametrize("weights", ["knn_default", "knn_7", "distance_band"])
@pytest.mark.parametrize("name", R["spatial"]["cases"])
def test_neighbours_and_statistics_match_r(name, weights):
    case = R["spatial"]["cases"][name]
    expected, coords = case["weights"][weights], np.array(case["coords"], float)
    links = neighbours.nearest(coords, expected["k"]) if expected["k"] else neighbours.band(coords)
    assert listed(links) == expected["neighbours"]
    found = moran(np.array(case["residuals"]), neighbours.standardised(links)[0], None, None)
    for key in ("morans_i", "expected_i", "var_i", "z", "p_value"):
        assert found[key] == pytest.approx(expected[key], rel=1e-9)


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 2), min_size=2, max_size=40), st.integers(1, 9))
def test_ties_and_repeated_places_go_to_the_earlier_row(points, k):
    coords, k = np.array(points, float), min(k, len(points) - 1)
    distances = cdist(coords, coords)
    np.fill_diagonal(distances, np.inf)
    expected = np.sort(np.argsort(distances, axis=1, kind="stable")[:, :k]).tolist()
    assert listed(neighbours.nearest(coords, k)) == expected


def test_the_permutation_p_value_matches_enumeration():
    rng = np.random.default_rng(0)
    matrix, r = neighbours.standardised(neighbours.nearest(rng.random((8, 2)), 2))[0], rng.random(8)
    z = np.array(list(permutations((r - r.mean()) / r.std())))
    gaps = abs(np.einsum("ij,ij->i", z, z @ matrix.toarray()) / 8 + 1 / 7)
    found = moran(r, matrix, 10**6, rng)
    assert found["n_perm"] == 40319
    assert found["p_value"] == pytest.approx((gaps >= gaps[0] - 1e-12).mean(), abs=0.01)


def test_a_field_is_found_and_noise_is_not():
    found = diagnose(fitted("patchy ~ x"), COORDS, seed=1)
    assert (found.p_value, found.k, found.dependent) == (0.001, 6, True)
    assert "spatially dependent" in found._repr_html_()
    counts = fitted("count ~ x", "poisson")
    first, second = (diagnose(counts, COORDS, weights="distance", seed=1) for _ in range(2))
    assert first.morans_i == second.morans_i and not first.dependent


def test_every_way_of_giving_places_and_weights_agrees():
    fit, array = fitted("patchy ~ x"), COORDS.to_numpy()
    links = neighbours.nearest(array, 6)
    tables = (COORDS[::-1], array, array.tolist(), list(array.T), pl.DataFrame(array))
    ways = [
        *({"coords": table} for table in tables),
        {"coords": ["east", "north"], "data": series()},
        *({"W": W} for W in (links, sparse.coo_matrix(links), 3 * links.toarray() + np.eye(400))),
    ]
    scores = [diagnose(fit, test="analytic", **way).z for way in ways]
    assert scores == pytest.approx([scores[0]] * len(ways))


def test_isolated_points_are_dropped_and_counted():
    W = neighbours.nearest(COORDS.to_numpy(), 6).toarray()
    W[:2] = 0
    W[1, 0] = 1  # isolated once the first point is gone
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="2 of 400 points"):
        found = diagnose(fitted(), W=W, test="analytic")
    rest = W[2:, 2:] / W[2:, 2:].sum(axis=1, keepdims=True)
    z = fitted().residuals().to_numpy()[2:]
    z = z - z.mean()
    assert found.morans_i == pytest.approx(z @ rest @ z / (z @ z))
    assert (found.n, found.n_zero_weight, found.weights) == (398, 2, "user")


def test_few_points_and_complete_graphs_warn():
    fit = quick(series()[:15], formula="y ~ x")
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="very little power"):
        diagnose(fit, COORDS[:15])
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="no variance"):
        assert "cannot vary" in diagnose(fit, COORDS[:15], k=14, test="analytic").verdict


@pytest.mark.slow
def test_a_hundred_thousand_points_need_little_memory():
    rng = np.random.default_rng(0)
    coords = rng.random((100_000, 2))
    coords[:30_000] = 0.5
    fit = quick({"y": rng.normal(coords[:, 0])}, formula="y ~ 1")
    tracemalloc.start()
    found = diagnose(fit, coords, n_perm=39, seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e8 and found.p_value == 1 / 40
    with pytest.raises(gdpar.GdparInputError, match="the limit is 50,000,000"):
        diagnose(fit, coords, weights="distance")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"coords": None}, "coords"),
        ({"coords": np.ones((400, 3))}, "two columns"),
        ({"coords": np.ones((400, 2))}, "one point"),
        ({"coords": COORDS.assign(east=np.inf)}, "infinite"),
        ({"coords": COORDS.assign(east="1,5")}, "not text"),
        ({"k": 400}, "`k`"),
        ({"k": 3, "weights": "distance"}, "`k`"),
        ({"W": -np.ones((400, 400))}, "negative"),
        ({"W": np.ones((9, 9))}, "9 rows"),
        ({"W": np.ones(400)}, "square"),
        ({"W": np.eye(400)}, "3 points"),
        ({"test": "analytic", "n_perm": 9}, "n_perm"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(gdpar.GdparInputError, match=message):
        diagnose(fitted(), **{"coords": COORDS} | arguments)


@pytest.mark.parametrize("test", ["permutation", "analytic"])
def test_anchors_of_small_sites_are_not_taken_for_dependence(test):
    rng, site = np.random.default_rng(0), np.arange(400) // 5
    coords = rng.uniform(0, 100, (80, 2))[site] + rng.random((400, 2))
    data = {"site": site, "y": rng.normal(0, 2, 80)[site] + rng.normal(size=400)}
    absorbed, ignored = (
        gdpar.gdpar_spatial_dependence_diagnostic(
            gdpar.gdpar("y ~ 1", data, group=group, seed=1), coords, test=test, seed=1
        )
        for group in ("site", None)
    )
    assert absorbed.morans_i < -0.1 and not absorbed.dependent and ignored.dependent
