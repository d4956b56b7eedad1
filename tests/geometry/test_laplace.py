import numpy as np
import pytest
from geometry_cases import OUTSIDE, SUITE, R, small_funnel, standard_normal
from numpy.testing import assert_allclose

import gdpar
from gdpar import gdpar_geom_laplace
from gdpar.geometry.laplace import quality_label

A, MU = np.array([[2, 0.8], [0.8, 1]]), np.array([1, -0.5])
NORMAL = gdpar.gdpar_geom_target(
    None, lambda t: -(t - MU) @ A @ (t - MU) / 2, lambda t: A @ (MU - t), 2, lambda t: -A
)
TARGETS = {
    0: NORMAL,
    1: small_funnel(),
    2: "G3_heavy_tails",
    4: "G6_boundary",
    5: "G7_flat_direction",
}


@pytest.mark.parametrize("index", TARGETS)
def test_matches_r(index):
    known, target = R["laplace"]["cases"][index], TARGETS[index]
    found = gdpar_geom_laplace(SUITE[target].make() if isinstance(target, str) else target, draws=7)
    for name in ("mode", "M", "cov", "logdet", "eig", "cond", "n_floored", "all_pos", "logp"):
        assert_allclose(getattr(found, name), known[name], 1e-7, 1e-8, err_msg=name)
    # G3's weights have no variance, so chance decides between "poor" and "very_poor".
    labels = {"poor", "very_poor"} if target == "G3_heavy_tails" else {known["sampled"]["label"]}
    assert found.method == known["method"] and found.fit_quality_label in labels
    assert_allclose(found.Lhalf @ found.Lhalf, found.cov, atol=1e-9)
    assert found.converged and found.draws.shape == (7, found.dim)


@pytest.mark.parametrize("case", R["laplace_label"])
def test_labels_match_r(case):
    quality = case | {"mass_elsewhere": 0}
    assert quality_label(4, case["all_pos"], case["mode_offset_sd"], quality) == case["label"]


def test_it_leaves_a_saddle_and_sees_the_other_mode():
    target = SUITE["G5_multimodal"].make()
    found = gdpar_geom_laplace(target)
    assert_allclose(np.abs(found.mode), 4)
    assert found.fit_quality["mass_elsewhere"] == pytest.approx(0.5)
    assert found.fit_quality_label == "very_poor"
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="not positive definite"):
        saddle = gdpar_geom_laplace(target, climb=False)
    assert_allclose(saddle.eig, R["laplace"]["cases"][3]["eig"], 1e-6)


def test_it_moves_to_the_heaviest_mode():
    found = gdpar_geom_laplace(OUTSIDE["unequal modes"].target, reference=[12, 5])
    assert_allclose(found.mode, 0, atol=1e-6)


def test_units_are_not_mistaken_for_singularity():
    case = OUTSIDE["scales 1e-6 to 1e6"]
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="condition number"):
        found = gdpar_geom_laplace(case.target)
    assert_allclose(found.cov.diagonal(), case.moments[1], 1e-4)
    assert found.fit_quality_label == "good"


def test_impossible_draws_have_no_weight():
    cut = gdpar.gdpar_geom_target(
        None, lambda t: -t @ t / 2 if t[0] < 0.5 else -np.inf, np.negative, 1
    )
    assert gdpar_geom_laplace(cut).fit_quality["ess_is_frac"] == pytest.approx(0.691, abs=0.03)
    with pytest.raises(gdpar.GdparInputError, match="`reference`"):
        gdpar_geom_laplace(cut, reference=1)
    with pytest.raises(gdpar.GdparInputError, match="`draws`"):
        gdpar_geom_laplace(standard_normal(), draws=-1)
