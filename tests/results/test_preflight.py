"""The pre-flight report, against R's rules and a closed form."""

import numpy as np
import pytest
from shaped_fits import SHAPES, quick, shaped, table

import gdpar
from gdpar.results.preflight import aggregate, attribution

RIDGE = gdpar.gdpar_prior(shrink="ridge")  # only a learned scale has a form to choose


def test_aggregation_is_rs(oracle):
    for case in oracle["preflight_aggregation"]:
        for method, expected in case["result"].items():
            decision, agreement = aggregate(case["decisions"], method)
            assert decision == expected["global_decision"]
            assert agreement == pytest.approx(expected["agreement"] or np.nan, nan_ok=True)


def test_attribution_is_rs(oracle):
    case = oracle["preflight_attribution"]
    arrays = (np.array(case[name]) for name in ("log_sigma", "raw_norm", "divergent"))
    assert attribution(*arrays) == pytest.approx(case["t"])


def test_the_ratio_is_the_scale_over_the_posterior_sd():
    fit = quick(formula="y ~ x + z + w", prior=RIDGE, iter_sampling=1000)
    sds = [fit.draws(f"a[{x}]").std() * table()[x].std() for x in "xzw"]
    expected = np.median(fit.draws("sigma_a")) / np.mean(sds)
    found = fit.parametrization
    assert found.meta["information_ratio_a"] == pytest.approx(expected, rel=0.2)
    assert (found.cp_a, found.cp_W) == (True, False)
    assert found.meta["decision_reason_a"] == "filter_info_high"
    assert found.meta["decision_reason_W"] == "absent_or_degenerate"
    assert "partially" in repr(found)


@pytest.mark.parametrize(
    ("method", "decision", "flag"),
    [(None, "NCP", False), ("majority", "CP", True), ("per_k", "per_k", None)],
)
def test_coordinates_are_summed_up_as_asked(method, decision, flag):
    data = table().assign(y3=table()["y2"] + 3 * table()["x"])
    fit = quick(
        data, formula="cbind(y, y2, y3) ~ x", prior=RIDGE, parametrization_aggregation=method
    )
    found = fit.parametrization
    assert (found.cp_a, found.cp_a_per_k) == (flag, (True, False, True))
    overall = gdpar.preflight_global_decision(found.report)
    assert list(overall["global_decision"]) == [decision, "absent"]
    assert list(gdpar.preflight_per_dim(found.report)["component"]) == list("aaaWWW")
    summary = found.report.summary()
    assert (summary.n_dims, summary.per_dim_counts) == (3, {"CP": 2, "NCP": 1, "absent": 3})


def test_a_few_well_measured_groups_are_centred():
    fit = quick(formula="y ~ a(x) + b(z) + W(w)", W=gdpar.W_basis("polynomial"), group="site")
    expected = np.median(fit.draws("sigma_theta_ref")) / (0.4 / 30**0.5)  # σ / √(rows per group)
    found = fit.parametrization
    assert found.meta["information_ratio_theta_ref"] == pytest.approx(expected, rel=0.2)
    assert found.cp_theta_ref


def test_forced_forms_and_divergences_are_reported():
    forms = {"parametrization": "ncp", "parametrization_theta_ref": "cp"}
    fit = quick(formula="y ~ a(x) + b(z)", group="site", prior=RIDGE, adapt_delta=0.5, **forms)
    rows = fit.parametrization.report.to_frame().set_index("component")
    assert dict(rows["form"]) == {"a": "ncp", "W": "absent", "b": "ncp", "theta_ref": "cp"}
    assert list(rows["decision_reason"][-2:]) == ["user_global", "user_explicit_theta_ref"]
    assert (rows["n_divergent"] == fit.diagnostics.divergent_count).all()
    assert fit.diagnostics.divergent_count and np.isfinite(rows.loc["a", "t_attribution"])
    assert fit.parametrization.cp_theta_ref and not fit.parametrization.meta["used_preflight"]


@pytest.mark.parametrize("shape", SHAPES)
def test_every_block_has_a_row(shape):
    fit = shaped(shape)
    report = fit.parametrization.report
    assert report.to_frame()["information_ratio"].count() == len(fit.shrinkage)
    assert "By component" in report._repr_html_() and "absent" in repr(report.summary())


def test_print_levels_and_bad_arguments():
    report = shaped("zero-inflated").parametrization.report
    assert "pi.a" in repr(report) and "By coordinate" not in repr(report)
    assert "By component" not in report.format("dim")
    assert report.format("both").count("By co") == 2
    with pytest.raises(gdpar.GdparInputError, match="level"):
        report.format("all")
    with pytest.raises(gdpar.GdparInputError, match="report"):
        gdpar.preflight_per_dim(shaped("plain"))
