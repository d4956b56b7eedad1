"""What R gdpar's manual and guides do, done in Python, mostly at the same sizes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from statsmodels.stats.diagnostic import acorr_ljungbox

import gdpar

SHORT = {"iter_warmup": 200, "iter_sampling": 200, "chains": 2}
SHORTEST = {"iter_warmup": 100, "iter_sampling": 100, "chains": 2}
QUADRATIC = gdpar.W_basis(type="polynomial", degree=2)
# These runs keep 400 draws or fewer, too few for an effective sample size of 400.
pytestmark = pytest.mark.filterwarnings("ignore::gdpar.errors.GdparDiagnosticWarning")


def normal_columns(n, *names):
    return pd.DataFrame(np.random.default_rng(1).normal(size=(n, len(names))), columns=names)


def noise_fit(n, **settings):
    data = normal_columns(n, "x1", "y")
    return gdpar.gdpar("y ~ x1", amm=gdpar.amm_spec(a="~ x1"), data=data, seed=1, **settings), data


def plane(estimator):
    data = normal_columns(200, "x1", "x2", "error")
    data["y"] = 1 + 0.5 * data.x1 - 0.3 * data.x2 + 0.5 * data.error
    family, spec = gdpar.gdpar_family("gaussian"), gdpar.amm_spec(a="~ x1 + x2")
    return estimator(formula="y ~ x1 + x2", family=family, amm=spec, data=data, seed=1, **SHORT)


@pytest.fixture(scope="module")
def full():
    return plane(gdpar.gdpar)


@pytest.fixture(scope="module")
def empirical():
    return plane(gdpar.gdpar_eb)


# Specifications


def test_bases():
    assert_allclose(QUADRATIC.evaluator(0.5), [0.5, 0.25])
    pair = gdpar.W_basis(type="polynomial", degree=2, p=2)
    assert [list(block) for block in pair.block_indices] == [[0, 1], [2, 3]]
    own = gdpar.W_basis(type="user", basis_fn=lambda t: [t, t**2, np.sin(t)], dim=3)
    assert_allclose(own.evaluator(0.5), [0.5, 0.25, np.sin(0.5)])
    parts = gdpar.as_per_k(gdpar.W_basis(type="polynomial", degree=2, p=3))
    assert [part.dim for part in parts] == [2, 2, 2]
    assert "polynomial" in repr(pair)


def test_dim_of_a_built_in_basis_is_checked():
    assert gdpar.W_basis("polynomial", degree=2, dim=2) == QUADRATIC
    assert gdpar.W_basis("bspline", df=4, dim=8, p=2).dim == 8
    with pytest.raises(gdpar.GdparInputError, match="`dim` must be 1, as `degree`"):
        gdpar.W_basis("polynomial", dim=3)


def test_builder_of_one_coordinate():
    builder = gdpar.amm_set_a_uniform(gdpar.amm_build(p=1), "~ x1 + x2")
    assert "x2" in repr(gdpar.amm_set_x_vars(builder, ["x1", "x2"]))
    builder = gdpar.amm_set_W(gdpar.amm_set_b_uniform(builder, "~ x1"), QUADRATIC)
    assert "polynomial" in repr(builder)
    assert gdpar.as_amm_spec(builder) == gdpar.amm_spec(a="~ x1 + x2", b="~ x1", W=QUADRATIC)


def test_builder_of_several_coordinates():
    builder = gdpar.amm_set_a(gdpar.amm_build(p=3), k=2, a="~ x1")
    builder = gdpar.amm_set_a(gdpar.amm_set_a_uniform(builder, "~ x1 + x2"), k=3, a=None)
    builder = gdpar.amm_set_b(gdpar.amm_set_b_uniform(builder, "~ x1"), k=3, b=None)
    dims = gdpar.override(gdpar.dimwise(a="~ x1 + x2", b="~ x1"), k=2, a="~ x1")
    dims = gdpar.override(dims, k=3, a=None, b=None)
    assert gdpar.as_amm_spec(builder) == gdpar.amm_spec(p=3, dims=dims)
    assert "x1 + x2" in repr(builder) and "x1 + x2" in repr(dims)


@pytest.mark.parametrize(
    "terms",
    [
        {"a": "~ x1 + x2"},
        {"a": "~ x1 + x2", "b": "~ x1"},
        {"p": 2, "dims": gdpar.dimwise(a="~ x1 + x2", b="~ x1")},
    ],
)
def test_specification_and_its_file(terms, tmp_path):
    spec = gdpar.amm_spec(W=QUADRATIC, **terms)
    gdpar.amm_save_spec(spec, tmp_path / "model.gdpar")
    assert gdpar.amm_load_spec(tmp_path / "model.gdpar") == spec
    assert spec.level == 2 and "x1 + x2" in repr(spec)


def test_formula_sets():
    formulas = gdpar.gdpar_formula_set(mu="y ~ a(x1) + b(z1)", sigma="~ a(x2)")
    assert formulas == gdpar.gdpar_bf("y ~ a(x1) + b(z1)", "sigma ~ a(x2)")
    assert formulas["mu"] == "y ~ a(x1) + b(z1)"
    assert list(formulas.param_names) == ["mu", "sigma"] and len(formulas) == 2


def test_priors():
    assert "normal(0, 2.5)" in repr(gdpar.gdpar_prior())
    assert "normal(0, 5)" in repr(gdpar.gdpar_prior(theta_ref="normal(0, 5)"))


def test_families():
    poisson = gdpar.gdpar_family("poisson")
    assert poisson.link == "log"
    assert "gaussian" in repr(gdpar.gdpar_family_multi("gaussian", p=2))
    assert "poisson" in repr(gdpar.gdpar_family_multi(poisson, p=3))
    declared = {"did_holds": True, "did_reference": "Declared"}
    pattern = gdpar.gdpar_family_custom_K("two_slots", "lognormal_loc_scale", **declared)
    assert pattern.slots == ("mu", "sigma")
    density = "normal_lpdf(log(y_real[i]) | eta[i], sigma_y[1]);"
    own = gdpar.gdpar_family_custom(
        name="logged",
        link="log",
        did_condition=None,
        stan_loglik_block=f"target += {density}",
        stan_log_lik_block=f"log_lik[i] = {density}",
        stan_y_pred_block="y_pred[i] = exp(normal_rng(eta[i], sigma_y[1]));",
        y_type="real",
        **declared,
    )
    assert own.slots == ("mu", "sigma") and "logged" in repr(own)


def test_a_covariate_in_two_components_fails_the_identifiability_check():
    spec = gdpar.amm_spec(a="~ x1 + x2", b="~ x1", W=gdpar.W_basis(degree=1), x_vars="x2")
    data = normal_columns(50, "x1", "x2")
    report = gdpar.gdpar_check_identifiability(spec, data, theta_ref_init=0.5)
    assert not report.passed and "x1" in repr(report)


# Fits and their audits


@pytest.mark.parametrize("which", ["full", "empirical"])
def test_fit(which, request):
    fit = request.getfixturevalue(which)
    means = fit.summary().loc[["a[x1]", "a[x2]", "sigma"], "mean"]
    assert_allclose(means, [0.5, -0.3, 0.5], atol=0.12)
    assert "a[x1]" in repr(fit)


@pytest.mark.parametrize("estimator", [gdpar.gdpar, gdpar.gdpar_eb])
def test_arguments_for_cmdstanr_point_to_ours(estimator):
    data = normal_columns(20, "x", "y")
    for name, pointer in {"show_messages": "verbose=False", "init": "Leave it out"}.items():
        with pytest.raises(gdpar.GdparInputError, match=pointer):
            estimator("y ~ x", data, **{name: False})
    with pytest.raises(gdpar.GdparInputError, match="`formula`, `data` by position"):
        estimator("y ~ x", gdpar.gdpar_family("gaussian"), data=data)


def test_show_messages_points_to_ours_wherever_r_passes_it_on(empirical):
    for function, subject in [
        (gdpar.gdpar_dependence_robust, empirical),
        (gdpar.gdpar_geometry_diagnostic, normal_target()),
    ]:
        with pytest.raises(gdpar.GdparInputError, match="Leave it out"):
            function(subject, show_messages=False)


def test_a_level_for_draws_points_to_quantiles(full):
    with pytest.raises(gdpar.GdparInputError, match='summary="quantiles"'):
        full.predict(level=0.9)


def test_a_dict_of_formulas_is_a_set_of_them():
    formulas = gdpar.gdpar_bf("y ~ a(x)", "sigma ~ a(z)")
    data = normal_columns(60, "x", "z", "y")
    fit = gdpar.gdpar(formulas[["mu", "sigma"]], data, seed=1)
    assert fit.call["formula"] == formulas and fit.slot_names == ("mu", "sigma")


def test_the_guide_to_grouped_anchors():
    data = normal_columns(120, "x1", "x2", "y").assign(school=np.resize(list("ABCDEF"), 120))
    prior = gdpar.gdpar_prior(sigma_theta_ref="student_t(3, 0, 1)")
    model = {"formula": "y ~ x1 + x2", "amm": gdpar.amm_spec(a="~ x1 + x2"), "group": "~ school"}
    fit = gdpar.gdpar(
        **model, family=gdpar.gdpar_family("gaussian"), data=data, prior=prior, seed=1
    )
    found = fit.coef()
    assert found.group_levels == tuple(fit.group_info["levels"]) == tuple("ABCDEF")
    assert list(found.theta_ref) == ["g", "k", "mean", "q05", "q50", "q95"]
    assert len(found.mu_theta_ref) == len(found.sigma_theta_ref) == 1
    assert {"mu_theta_ref", "sigma_theta_ref"} <= set(found.to_frame()["component"])
    assert fit.parametrization.meta and fit.call["group"] == "~ school"
    with pytest.warns(gdpar.GdparUnseenGroupWarning, match="X"):
        draws = fit.predict(
            newdata=data.head(10).assign(school=list("AAAAAAAAXX")), summary="draws"
        )
    assert draws.shape == (4000, 10)
    with pytest.raises(gdpar.GdparInputError, match="school"):
        fit.predict(data.drop(columns="school"))
    with pytest.raises(gdpar.GdparError, match="school"):
        gdpar.gdpar("y ~ factor(school)", data, group="~ school")


def test_empirical_against_full_bayes(empirical, full):
    assert "theta_ref" in repr(gdpar.gdpar_compare_eb_fb(empirical, full))
    assert gdpar.gdpar_ksd_joint(empirical, full).ksd_value > 0
    weighted = gdpar.gdpar_ksd_joint(empirical, full, ess_weighted=True, seed=1)
    assert weighted.ksd_value > 0 and 0 < weighted.p_value <= 1


def test_diagnostics_and_large_sample_checks():
    fit, data = noise_fit(400, **SHORT)
    assert gdpar.diagnostics(fit).rhat_max < 1.1
    assert not gdpar.gdpar_bvm_check(fit).flagged
    report = gdpar.gdpar_contraction_diagnostic(fit, data=data, replicates=1, seed=1)
    assert report.verdict in ("consistent", "inconclusive")


def test_loo(full):
    fit = full.update(amm=None, iter_warmup=500, iter_sampling=500, refresh=0)
    assert gdpar.gdpar_loo(fit).p_loo == pytest.approx(4, abs=1.5)


def test_snapshot_of_one_chain():
    fit, _ = noise_fit(50, **SHORTEST | {"chains": 1}, refresh=0, verbose=False)
    assert "a[x1]" in repr(gdpar.gdpar_snapshot_fit(fit).continuous)


@pytest.mark.parametrize(("mean", "passed"), [(0.5005, True), (0.51, False)])
def test_snapshots_written_by_hand(mean, passed):
    def snapshot(value):
        row = {"sd": 0.01, "ess_bulk": 1000, "ess_tail": 1000, "rhat": 1.001, "mc_se": 0.001}
        sanity = {"rhat_max": 1.0, "ess_bulk_min": 1000, "ess_tail_min": 1000}
        return {
            "structural": None,
            "discrete": None,
            "continuous": {"theta_ref": {"theta_ref[1]": {"mean": value, **row}}},
            "sanity": {"divergent_pct": 0, "ebfmi_min": 1.0, **sanity},
        }

    assert gdpar.gdpar_golden_compare(snapshot(mean), snapshot(0.5), k_sigma=3).passed == passed


# Treatment effects


@pytest.fixture(scope="module")
def bridge():
    data = normal_columns(600, "x1", "error").assign(arm=np.repeat(["treat", "ctrl"], 300))
    data["y"] = 0.5 * (data.arm == "treat") + 0.8 * data.x1 + 0.5 * data.error
    spec = gdpar.amm_spec(a="~ x1")
    fits = [
        gdpar.gdpar("y ~ x1", amm=spec, data=data[data.arm == arm], seed=seed, **SHORT)
        for seed, arm in enumerate(["treat", "ctrl"])
    ]
    return gdpar.gdpar_causal_bridge(*fits, newdata={"x1": np.linspace(-2, 2, 21)})


def test_causal_bridge(bridge):
    assert bridge.cate_mean.shape == (21,)
    assert bridge.summary().ate == pytest.approx(0.5, abs=0.15)


def test_forests_against_the_bridge(bridge):
    assert gdpar.is_gdpar_meta_learner_adapter(gdpar.gdpar_adapter_econml(n_estimators=200))
    forest = gdpar.gdpar_adapter_grf(num_trees=52)
    comparison = gdpar.gdpar_compare_meta_learners(bridge, methods=[forest], seed=1)
    assert comparison.external["grf"].cate_mean.mean() == pytest.approx(0.5, abs=0.25)
    assert "grf" in repr(comparison.summary())


def test_own_learner(bridge):
    def two_lines(X, Y, T, X_newdata, level, seed_run):
        treated, control = (np.polyfit(X.x1[arm == T], Y[arm == T], 1) for arm in (1, 0))
        effect = np.polyval(treated - control, X_newdata.x1)
        return {"cate_mean": effect, "cate_ci": None, "state": None, "notes": []}

    adapter = gdpar.gdpar_meta_learner_adapter(
        name="lines", fit_predict_fun=two_lines, native_ci=False, description="One line per arm"
    )
    assert gdpar.is_gdpar_meta_learner_adapter(adapter)
    assert not gdpar.is_gdpar_meta_learner_adapter([])
    comparison = gdpar.gdpar_compare_meta_learners(bridge, [adapter])
    assert_allclose(comparison.external["lines"].cate_mean, bridge.cate_mean, atol=0.03)


# Dependent data


def line_with(error):
    data = normal_columns(100, "x")
    data["y"] = 1 + 0.5 * data.x + error
    spec = gdpar.amm_spec(a="~ x")
    return gdpar.gdpar_eb("y ~ x", amm=spec, data=data, seed=1, **SHORTEST), data


def assert_robust(result):
    assert result.B_ok == 10
    assert (result.to_frame()["robust_se"] > 0).all()


def test_dependence_in_time():
    fit, data = line_with(lfilter([1], [1, -0.6], np.random.default_rng(2).normal(size=100)))
    time = np.arange(1, 101)
    check = gdpar.gdpar_dependence_diagnostic(fit, index=time)
    residuals = data.y - np.polyval(np.polyfit(data.x, data.y, 1), data.x)
    expected = acorr_ljungbox(residuals, [check.ljung_box_df])["lb_stat"].item()
    assert check.ljung_box_statistic == pytest.approx(expected, rel=0.05)
    for length in (None, "auto"):
        settings = {"block_length": length, "B": 10, "seed": 1, **SHORTEST}
        assert_robust(gdpar.gdpar_dependence_robust(fit, data=data, index=time, **settings))


def test_dependence_in_space():
    rng = np.random.default_rng(2)
    coords = rng.random((100, 2))
    fit, data = line_with(coords.sum(axis=1) + rng.normal(size=100))
    moran = gdpar.gdpar_spatial_dependence_diagnostic(fit, coords=coords, seed=1)
    assert moran.morans_i > moran.expected_i
    for size in (None, "auto"):
        settings = {"block_size": size, "B": 10, "seed": 1, **SHORTEST}
        assert_robust(gdpar.gdpar_spatial_dependence_robust(fit, data, coords, **settings))


# Geometry

ORIGIN = np.zeros(2)
BRIEF = {"tune_epsilon": False, "probe_iter": 60, "full_iter": 80, "full_warmup": 80}


def normal_target(precision=((1, 0), (0, 1)), mean=ORIGIN, **parts):
    return gdpar.gdpar_geom_target(
        log_prob=lambda theta: -0.5 * (theta - mean) @ precision @ (theta - mean),
        grad_log_prob=lambda theta: (mean - theta) @ precision,
        dim=2,
        **parts,
    )


def location_model(covariance):
    root, precision = np.linalg.cholesky(covariance), np.linalg.inv(covariance)
    return {
        "simulate": lambda theta, rng: theta + root @ rng.normal(size=2),
        "score": lambda theta, y: precision @ (y - theta),
    }


def test_target_and_metrics():
    target = normal_target()
    assert target.log_prob(ORIGIN) == 0
    assert_allclose(gdpar.gdpar_geom_metric_euclidean(dim=3).mass(np.zeros(3)), np.eye(3))
    softabs = gdpar.gdpar_geom_metric_riemannian(target, curvature="softabs")
    assert_allclose(softabs.mass(ORIGIN), np.eye(2) / np.tanh(1), atol=1e-5)  # alpha is 1
    as_in_r = gdpar.gdpar_geom_metric_riemannian(target, curvature="softabs", alpha=1e6)
    assert_allclose(as_in_r.mass(ORIGIN), np.eye(2), atol=1e-5)


def test_metric_learned_from_a_reservoir():
    target = normal_target()
    sites = gdpar.gdpar_geom_reservoir(target, n_sites=30, n_warmup=100, seed=1)
    assert sites.shape == (30, 2)
    metric = gdpar.gdpar_geom_metric_gp_fisher(target, fisher=lambda _: np.eye(2), sites=sites)
    assert_allclose(metric.mass(ORIGIN), np.eye(2), atol=0.01)


def test_simulated_fisher():
    covariance = np.array([[1, 0.3], [0.3, 2]])
    target = normal_target(**location_model(covariance))
    fisher = gdpar.gdpar_geom_fisher_simulator(target, n_sim=4000, seed=1)
    assert_allclose(fisher(ORIGIN), np.linalg.inv(covariance), atol=0.08)


def test_hmc():
    run = gdpar.gdpar_geom_hmc(normal_target(), epsilon=0.3, L=12, n_iter=200, n_warmup=100, seed=1)
    assert_allclose(run.draws.mean(axis=(0, 1)), 0, atol=0.2)


def test_relativistic_metric_on_heavy_tails():
    target = gdpar.gdpar_geom_target(
        log_prob=lambda theta: -1.5 * np.log1p(theta**2 / 2).sum(),
        grad_log_prob=lambda theta: -3 * theta / (2 + theta**2),
        dim=2,
    )
    metric = gdpar.gdpar_geom_metric_relativistic(target, fisher=lambda _: 0.6 * np.eye(2), speed=5)
    settings = {"epsilon": 0.4, "L": 10, "n_iter": 200, "n_warmup": 100, "chains": 1, "seed": 1}
    assert gdpar.gdpar_geom_hmc(target, metric=metric, **settings).ebfmi > 0.3


def test_subriemannian_metric_in_a_canyon():
    precision = np.diag([1.0, 100.0])
    target = normal_target(precision)
    metric = gdpar.gdpar_geom_metric_subriemannian(target, fisher=lambda _: precision)
    settings = {"epsilon": 0.5, "L": 10, "n_iter": 200, "n_warmup": 100, "seed": 1}
    assert gdpar.gdpar_geom_hmc(target, metric=metric, **settings).ebfmi > 0.3


def test_adaptive_metric():
    precision = np.diag([1, 0.25])
    target = normal_target(
        precision, hessian=lambda _: -precision, **location_model(np.linalg.inv(precision))
    )
    sizes = {"n_sim": 80, "n_sites_init": 8, "batch": 10, "L": 8, "n_iter": 20, "n_warmup": 10}
    assert gdpar.gdpar_geom_rmhmc_adaptive(target, max_rounds=1, seed=1, **sizes).n_rounds == 1


def test_laplace():
    precision, mean = np.array([[2, 0.8], [0.8, 1]]), np.array([1, -0.5])
    target = normal_target(precision, mean, hessian=lambda _: -precision)
    result = gdpar.gdpar_geom_laplace(target, draws=200, seed=1)
    assert result.fit_quality_label == "good"
    assert_allclose(result.mode, mean, atol=1e-6)


def test_settings_are_plain_data():
    assert gdpar.gdpar_geom_orchestrate_budget()["max_rounds"] >= 1
    assert gdpar.gdpar_geom_orchestrate_criteria() and gdpar.gdpar_geometry_thresholds()


def test_suite_and_diagnostic():
    funnel = gdpar.gdpar_geometry_suite()["G2_funnel"]
    instance = funnel.make(n=1, difficulty=3)
    assert np.isfinite(instance.log_prob(np.zeros(instance.dim)))
    found = gdpar.gdpar_geometry_diagnostic(funnel, pilot_warmup=150, pilot_sampling=150)
    assert found.pathology == "funnel"


def test_orchestrator():
    result = gdpar.gdpar_geom_orchestrate(
        gdpar.gdpar_geometry_suite()["G0_isotropic"],
        n_grid=1,
        budget=gdpar.gdpar_geom_orchestrate_budget() | BRIEF,
        pilot_warmup=80,
        pilot_sampling=80,
        verbose=False,
    )
    assert result.status == "resolved"


@pytest.fixture(scope="module")
def location_scale():
    data = normal_columns(80, "x", "z", "error")
    data["y"] = 0.5 + 0.8 * data.x + np.exp(0.4 * data.z - 0.2) * data.error
    formula = gdpar.gdpar_bf("y ~ a(x)", "sigma ~ a(z)")
    return {"formula": formula, "data": data, "skip_id_check": True, "verbose": False}


def test_geometry_of_a_fit(location_scale):
    fit = gdpar.gdpar(**location_scale, **SHORT | {"chains": 1}, refresh=0, seed=1)
    assert gdpar.gdpar_geom_bridge(fit).dim == 4  # a reference and a slope per slot


def test_a_grid_of_one_pilots_the_whole_data(location_scale):
    target = {"type": "gdpar", "formula": "y ~ x", "data": location_scale["data"]}
    assert list(gdpar.gdpar_geometry_diagnostic(target, n_grid=1).signals["n"]) == [80]
    with pytest.raises(gdpar.GdparInputError, match="`n_grid` must be 1 or None"):
        gdpar.gdpar_geometry_diagnostic(normal_target(), n_grid=[10, 100])


def test_fit_by_the_orchestrator(location_scale):
    budget = gdpar.gdpar_geom_orchestrate_budget() | BRIEF
    assert gdpar.gdpar_geom_fit(**location_scale, budget=budget, n_grid=1).status == "resolved"
