from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from eb_cases import R, counts, linear
from shapes import QUADRATIC

import gdpar
from gdpar.checking.audits.comparison import total_variation, tv_noise
from gdpar.checking.audits.ksd import BaseKernel, median_bandwidth, raw_statistic

DATA = counts(slope=1.5)
MODEL = {"formula": "y ~ x", "data": DATA, "family": "poisson", "iter_sampling": 500}
AUDITS = [gdpar.gdpar_compare_eb_fb, gdpar.gdpar_ksd_joint]


@pytest.fixture(scope="module")
def eb():
    return gdpar.gdpar_eb(**MODEL, seed=1)


@pytest.fixture(scope="module")
def fb():
    return gdpar.gdpar(**MODEL, seed=2)


@pytest.mark.parametrize("case", R["histogram_tv"]["cases"].values())
def test_total_variation_matches_r(case):
    found = [
        total_variation(np.array(case["eb"]), np.array(case["fb"]), b)[0] for b in case["bins"]
    ]
    assert found == pytest.approx(np.array(case["tv"], dtype=float), abs=1e-12, nan_ok=True)


@pytest.mark.parametrize("n", [1000, 4000])
def test_the_noise_floor_is_the_distance_between_samples_of_one_distribution(n):
    samples = np.random.default_rng(0).standard_normal((300, 2, n))
    distances, shares = zip(*(total_variation(*pair, 30) for pair in samples), strict=True)
    floor, sd = np.mean([tv_noise(share, n, n) for share in shares], axis=0)
    assert floor == pytest.approx(np.mean(distances), rel=0.04)
    assert sd == pytest.approx(np.std(distances), rel=0.15)


@pytest.mark.parametrize("case", R["ksd"]["cases"])
def test_the_raw_discrepancy_matches_r(case):
    eb, fb = np.array(R["ksd"]["eb_draws"]), np.array(R["ksd"]["fb_draws"])
    h = median_bandwidth(fb) if case["bandwidth"] == "median" else case["bandwidth_value"]
    assert h == pytest.approx(case["bandwidth_value"], rel=1e-12)
    kernel = BaseKernel(case["kernel"], h, case["beta"])
    assert raw_statistic(eb, fb, kernel)[0] == pytest.approx(case["ksd_squared"], rel=1e-11)
    # Repeating the sample leaves a V-statistic as it is, and takes it over several blocks.
    repeated = raw_statistic(np.tile(eb, (11, 1)), fb, kernel)[0]
    assert repeated == pytest.approx(case["ksd_squared"], rel=1e-11)


def test_the_comparison_passes_corrected_draws_and_flags_uncorrected_ones(eb, fb):
    good, bad = (gdpar.gdpar_compare_eb_fb(fit, fb) for fit in (eb, eb.conditional_fit))
    assert good.flagged == () and good.warnings == () and good.n_common_params == 1
    assert good.summary().loc["prediction_width_ratio", "mean"] == pytest.approx(1, abs=0.07)
    assert good.coverage_table.set_index("cell").loc["a[x]", "inflation"] > 1.5
    assert list(bad.tv_table["flagged"]) == [True]
    assert {"theta_ref", "a[x]"} < set(bad.flagged) and bad.prediction_table["flagged"].mean() > 0.8
    assert "a[x]" in repr(bad) and len(bad.plot().get_yticks()) == 3
    plt.close("all")


def test_a_prior_that_moves_the_reference_is_flagged_and_named(eb, fb):
    prior = gdpar.gdpar_prior(theta_ref="normal(0, 0.05)")
    with pytest.warns(gdpar.GdparInformationWarning, match="prior has moved"):
        moved = fb.update(prior=prior)
    report = gdpar.gdpar_compare_eb_fb(eb, moved)
    assert report.theta_diff_table["flagged"].all() and "different priors" in report.warnings[0]


def test_groups_are_matched_by_label_whatever_the_order_of_rows():
    data = linear(tau=1.0)
    eb = gdpar.gdpar_eb("y ~ x", data, group="~ g", seed=1)
    fb = gdpar.gdpar("y ~ a(x)", data[::-1].astype({"g": str}), group="~ g", seed=2)
    report = gdpar.gdpar_compare_eb_fb(eb, fb)
    assert len(report.theta_diff_table) == 21 and report.flagged == ()


def test_the_joint_test_passes_corrected_draws_and_flags_uncorrected_ones(eb, fb):
    good, bad = (gdpar.gdpar_ksd_joint(fit, fb, seed=1) for fit in (eb, eb.conditional_fit))
    assert not good.flagged and bad.flagged
    assert good.vars == ("a[x]",) and good.n_eb_draws == 2000
    assert good.target_mu["a[x]"] == pytest.approx(fb.draws("a[x]").mean())
    assert "p_value" in repr(bad) and bad.plot().lines[0].get_xdata()[0] == bad.ksd_whitened
    plt.close("all")


def test_only_the_raw_discrepancy_depends_on_units(eb, fb):
    short = {"kernel": "rbf", "bandwidth": "fixed", "ess_weighted": True, "seed": 1}
    scaled = [fit.update(data=DATA.assign(x=100 * DATA.x)) for fit in (eb, fb)]
    one, other = gdpar.gdpar_ksd_joint(eb, fb, **short), gdpar.gdpar_ksd_joint(*scaled, **short)
    assert other.ksd_value > 10 * one.ksd_value and one.thinned_to == one.n_fb_draws <= 2000
    assert other.ksd_whitened == pytest.approx(one.ksd_whitened, rel=1e-3)


def test_the_null_distribution_holds_its_level(eb, fb):
    def with_draws(fit, rng):
        values = rng.standard_normal((len(fit.posterior.values), 2, 100))
        run = replace(fit.posterior.run, values=values, stats={})
        return replace(fit, posterior=replace(fit.posterior, run=run))

    rng = np.random.default_rng(0)
    p = [
        gdpar.gdpar_ksd_joint(with_draws(eb, rng), with_draws(fb, rng), seed=rng).p_value
        for _ in range(60)
    ]
    assert np.mean(np.array(p) <= 0.1) < 0.22 and 0.38 < np.mean(p) < 0.62


@pytest.mark.parametrize("audit", AUDITS)
@pytest.mark.parametrize(
    ("change", "what"),
    [
        ({"family": "neg_binomial_2"}, "families"),
        ({"formula": "y ~ x + z"}, "terms"),
        ({"formula": "y ~ x + offset(z / 99)"}, "offsets"),
        ({"data": DATA.assign(x=DATA.x + (DATA.index == 7))}, "data"),
        ({"data": DATA[1:]}, "data"),
        ({"weights": np.full(150, 2.0)}, "data|weights"),
    ],
)
def test_other_models_and_data_are_refused(eb, audit, change, what):
    other = gdpar.gdpar(**MODEL | change, seed=1)
    with pytest.raises(gdpar.GdparInputError, match=f"differ in their ({what})"):
        audit(eb, other)


def test_another_anchor_of_W_is_refused():
    model = {"formula": "y ~ W(x)", "data": linear(), "W": QUADRATIC, "seed": 1}
    with pytest.raises(gdpar.GdparInputError, match="anchors of W"):
        gdpar.gdpar_compare_eb_fb(gdpar.gdpar_eb(**model), gdpar.gdpar(**model, anchor=3))


def test_bad_arguments_are_refused(eb, fb):
    compare, ksd = AUDITS
    for audit, fits, arguments, name in [
        (compare, (fb, eb), {}, "eb_fit"),
        (ksd, (eb, eb), {}, "fb_fit"),
        (compare, (eb, fb), {"tv_bins": 4}, "tv_bins"),
        (compare, (eb, fb), {"level": 95}, "level"),
        (ksd, (eb, fb), {"beta": -1}, "beta"),
        (ksd, (eb, fb), {"kernel": "rbf", "beta": -0.3}, "beta"),
        (ksd, (eb, fb), {"bandwidth_value": 2}, "bandwidth_value"),
        (ksd, (eb, fb), {"bandwidth": "fixed", "bandwidth_value": 0}, "bandwidth_value"),
    ]:
        with pytest.raises(gdpar.GdparInputError, match=f"`{name}` must be"):
            audit(*fits, **arguments)
