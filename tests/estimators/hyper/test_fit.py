"""Fits with path="hyper": their accuracy, their constraints, and their life as ordinary fits."""

import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from shapes import QUADRATIC, SHAPES, family_data, general_data

import gdpar
from gdpar.checking.paths import LEVELS, are_calibrated, verdict
from gdpar.data.networks import ACTIVATIONS, Network
from gdpar.families.registry import FAMILIES
from gdpar.mcmc.settings import read_settings

TESTS = Path(__file__).parents[2]
EXPERIMENT = runpy.run_path(str(TESTS.parent / "benchmarks" / "hyper.py"))
SMALL = {"members": 2, "hidden": (16,), "patience": 20, "lr": 0.03}
FORMULA = "y ~ x1 + x2 + x3"


def simulate(n, seed, truth="nonlinear"):
    return EXPERIMENT["simulate"](truth, n, np.random.default_rng(seed))


DATA, NEW = simulate(600, 0), simulate(1000, 1)


def fitted(formula=FORMULA, data=DATA, control=(), **arguments):
    arguments = {"seed": 1, "draws": 200, "hyper_control": SMALL | dict(control)} | arguments
    return gdpar.gdpar(formula, data, path="hyper", **arguments)


def rmse(fit, data, truth, slot=...):
    return np.sqrt(np.mean((fit.predict(data).mean(axis=0)[:, slot].ravel() - truth) ** 2))


@pytest.fixture(scope="module")
def fit():
    return fitted()


@pytest.fixture(scope="module")
def grouped():
    data = simulate(900, 2).assign(g=np.arange(900) % 12)
    theta, bend = np.linspace(0.5, 3, 12)[data.g], np.cos(2 * data.x2)
    data["eta"] = np.sin(2 * data.x1) + theta * (1 + 0.3 * (bend - bend.mean()))
    data["eta"] += np.sin(2 * theta) * (data.x3 - data.x3.mean())
    data["y"] = np.random.default_rng(3).normal(data.eta, 0.3)
    formula = "y ~ a(x1) + b(x2) + W(x3)"
    return fitted(formula, data, W=gdpar.W_basis(), group="~ g", anchor=0.3), data


@pytest.mark.parametrize("term", ["(1 + x1 | g)", "latent(rw1(g))", "latent(ar1(g))"])
def test_other_terms_stand_beside_the_networks(term):
    data, rng = DATA.assign(g=np.arange(600) % 30), np.random.default_rng(0)
    effect = 0.5 * rng.standard_normal(30).cumsum()[data.g]
    truth = np.sin(2 * data.x1) + data.x2**2 / 2 + effect
    data["y"] = rng.normal(truth, 0.3)
    fit = fitted(f"y ~ x1 + x2 + {term}", data)
    assert rmse(fit, data, truth) < 0.17
    assert fit.summary().loc["sigma", "mean"] == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(("truth", "most"), [("nonlinear", 0.2), ("linear", 0.07)])
def test_the_defaults_find_the_truth(truth, most):
    found = EXPERIMENT["trial"](truth, 0, folds=0)
    assert found["RMSE"] <= most and found["coverage"] >= 0.75 and found["θ error"] <= 0.04


def test_a_b_and_W_bend_together(grouped):
    fit, data = grouped
    assert rmse(fit, data, data.eta) < 0.12
    assert fit.predict(data[:3]) == pytest.approx(fit.predict()[:, :3])
    assert fit.plot_W().get_ylabel() == "Slope of x3"
    plt.close("all")


def test_centring_and_anchoring_are_exact(grouped):
    fit, _ = grouped
    model, rows, values = fit.problem.model, fit.problem.rows.slots[0], fit.posterior.values
    slot = model.slots[0]
    for columns, block in ((rows.a, slot.a), (rows.b, slot.b)):
        assert np.abs((columns @ values[block.span]).mean(axis=0)).max() < 1e-10
    gaps = model.terms[0].basis.gaps({slot: np.array([1.0, 0.3, 2.0])})
    assert len(gaps) > 1 and not gaps[:, 1].any() and gaps[:, 0].all()


def test_weighted_rows_are_centred_and_those_of_weight_0_are_unseen():
    data = DATA.assign(w=np.arange(600) % 3)
    fit = fitted(data=data, weights="w")
    assert abs(np.average(fit.decompose()["a", "mean"], weights=data.w)) < 1e-10
    other = fitted(data=data.assign(y=data.y.where(data.w > 0, 9)), weights="w")
    assert_allclose(other.predict(), fit.predict(), atol=1e-3)


def test_coefficients_are_the_linear_part(fit):
    plain = gdpar.gdpar(FORMULA, DATA, path="vcm").estimates["estimate"]
    assert_allclose(fit.summary()["mean"][plain.index], plain, atol=1e-6)
    assert "cover less than their level" in repr(fit.summary()) and "stability" in repr(fit)
    assert list(fit.coef().a[0]["term"]) == ["x1", "x2", "x3"] and fit.converged
    assert not fit.draws("a_network[1]")[1].any() and fit.draws("a_network[1]")[0].all()


def test_a_seed_repeats_the_fit_and_leaves_torch_alone(fit):
    import torch

    before = torch.get_rng_state(), torch.get_num_threads()
    with torch.no_grad():
        assert_array_equal(fit.update().predict(), fit.predict())
    assert torch.equal(before[0], torch.get_rng_state()) and before[1] == torch.get_num_threads()
    assert not np.allclose(fit.update(seed=2).predict(), fit.predict())


def test_units_do_not_matter(fit):
    other = fitted(data=DATA.assign(y=1e4 * DATA.y + 5e4, x1=DATA.x1 / 1000 + 7))
    assert_allclose(other.predict().mean(axis=0) / 1e4 - 5, fit.predict().mean(axis=0), atol=0.01)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_numpy_repeats_what_torch_computes(activation):
    import torch

    from gdpar.estimators.hyper.control import Control
    from gdpar.estimators.hyper.training import _Perceptron

    rng = np.random.default_rng(0)
    network, x = _Perceptron(3, 2, Control((5, 4), activation), rng), rng.standard_normal((9, 3))
    network.head = torch.tensor(head := rng.standard_normal((4, 2)))
    frozen = Network(activation, network.export(), head, np.zeros((4, 2)))
    assert_allclose(frozen.columns(x), network(torch.tensor(x)).detach(), atol=1e-12)


def test_other_settings_learn_too():
    controls = [{}, {"batch_size": 64}, {"shrink": 0.1}, {"activation": "relu"}]
    fits = [fitted(hyper_control={"members": 3} | control) for control in controls]
    errors = {rmse(fit, NEW, NEW.eta) for fit in fits}
    assert len(errors) == len(controls) and max(errors) < 0.3


def test_members_that_disagree_warn():
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="do not identify the networks"):
        assert fitted(control={"hidden": 2, "members": 5}).stability["mu"] > 2


def test_each_slot_has_its_own_network():
    log_sigma = -0.7 + 0.6 * np.cos(2 * DATA.x4)
    data = DATA.assign(y=np.random.default_rng(0).normal(np.sin(2 * DATA.x1), np.exp(log_sigma)))
    fit = fitted(gdpar.gdpar_bf("y ~ x1", "sigma ~ x4"), data)
    assert rmse(fit, data, np.sin(2 * data.x1), 0) < 0.12 and rmse(fit, data, log_sigma, 1) < 0.2


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_is_fitted(name):
    data, arguments = family_data(name, 400)
    truth = 0.6 + 0.4 * (data.x1 - data.x1.mean()) - 0.3 * (data.x2 - data.x2.mean())
    assert rmse(fitted("y ~ x1 + x2", data, **arguments), data, truth) < 0.3


@pytest.mark.parametrize("shape", ["a, b and W", "two coordinates of different families"])
def test_other_shapes_survive_saving(shape, tmp_path):
    data = general_data()
    fit = fitted(data=data, **SHAPES[shape])
    fit.save(tmp_path / "fit.npz")
    loaded = gdpar.load_fit(tmp_path / "fit.npz")
    assert repr(loaded) == repr(fit)
    assert_allclose(loaded.predict(data), fit.predict(), atol=1e-9)


def test_the_stored_sample_predicts_without_torch():
    script = f"""
import sys
sys.modules["torch"] = None
import gdpar
fit = gdpar.load_fit({str(TESTS / "data" / "hyper_fit_1.npz")!r})
print(fit.residuals("response", newdata=fit.design.data).std())
try:
    fit.update()
except gdpar.GdparMissingDependencyError as error:
    print(error.package)
"""
    spread, package = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert float(spread) == pytest.approx(0.3, abs=0.03) and package == "torch"


def test_checks_bootstraps_and_the_bridge_work(fit):
    assert 0.85 < fit.residuals().std() < 1.1
    assert gdpar.gdpar_validity(fit, np.arange(600), n_sim=199, seed=1).table.p.notna().all()
    assert gdpar.gdpar_dependence_robust(fit, B=40, seed=1).table.se_ratio.between(0.6, 1.6).all()
    treated = fitted(data=NEW.assign(y=NEW.y + 2))
    assert gdpar.gdpar_causal_bridge(treated, fit, seed=1).cate_mean.mean() == pytest.approx(
        2, 0.05
    )
    with pytest.raises(gdpar.GdparUnsupportedFeatureError, match="no priors"):
        _ = fit.stan_code


def test_networks_do_not_hide_a_shift_of_the_extremes():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(800)
    data = {"x": x, "y": rng.normal(0.4 * x + (np.abs(x) > 1.96), 0.5)}
    fit = gdpar.gdpar("y ~ x", data, path="hyper", hyper_control={"members": 2}, seed=1)
    assert gdpar.gdpar_validity(fit, seed=1).table.verdict[2] == "fail"


def test_validity_sees_a_change_with_fewer_rows_than_features():
    data = DATA[:250].assign(y=DATA.y[:250] + 0.6 * (np.arange(250) >= 150))
    fit = fitted("y ~ x1 + x2 + x3 + x4", data, hyper_control=None)
    found = gdpar.gdpar_validity(fit, np.arange(250), seed=1)
    assert found.table.verdict[1] == "fail" and abs(found.change_point - 150) < 15
    assert "bend to the extreme rows" in repr(found)


def test_refits_never_see_the_rows_that_they_leave_out(fit):
    refit, found = fit._refitter(read_settings(fit.options)), []
    for other in (fit, fitted(data=DATA.assign(y=np.r_[DATA.y[:400], DATA.y[:399:-1]]))):
        problem = replace(other.problem, rows=other.problem.rows.take(slice(400)))
        draws, _ = refit(problem, np.random.default_rng(0))
        found.append(draws.model.design.rows(NEW).slots[0].a)
    assert_allclose(*found, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_cross_validation_estimates_the_density_of_new_rows(fit):
    expected = np.log(np.exp(fit.log_lik(NEW)).mean(axis=0)).mean()
    found = [gdpar.gdpar_kfold(fit, 3, seed=1).elpd_kfold, gdpar.gdpar_loo(fit).elpd_loo]
    assert_allclose(np.divide(found, 600), expected, atol=0.1)


def test_conformal_intervals_hold_under_a_wrong_family(fit):
    rng = np.random.default_rng(0)
    rows = simulate(4000, 5).assign(y=lambda d: d.eta + rng.standard_exponential(4000))
    ends = fit.conformal(rows[:2000], rows[2000:].drop(columns="y"), level=0.8)
    tails = [(rows.y[2000:] < ends.lower).mean(), (rows.y[2000:] > ends.upper).mean()]
    assert_allclose(tails, 0.1, atol=0.03)
    for calibration, cause in ((DATA, "rows of the fit"), (NEW[:18], "at least 19")):
        with pytest.raises(gdpar.GdparInputError, match=cause):
            fit.conformal(calibration, NEW)


def test_conformal_intervals_hold_only_possible_counts():
    data, arguments = family_data("binomial", 1200)
    ends = fitted("y ~ x1 + x2", data[:300], **arguments).conformal(data[300:700], data[700:])
    assert data.y[700:].between(ends.lower, ends.upper).mean() > 0.86
    assert ends.lower.min() == 0 and (ends.upper <= data.m[700:]).all() and not any(ends.upper % 1)


@pytest.mark.parametrize(
    ("truth", "expected"), [("nonlinear", "richer structure"), ("linear", "no advantage")]
)
def test_the_comparison_names_the_truth(truth, expected):
    data, formula = simulate(1200, 0, truth), "y ~ a(x2 + x3) + b(x1)"
    simple, hyper = gdpar.gdpar(formula, data, seed=1), fitted(formula, data)
    found = gdpar.gdpar_compare_paths(simple, hyper, folds=3, seed=1)
    assert found.verdict == expected and expected in repr(found)
    assert found.to_frame()["difference"].sum() == pytest.approx(found.elpd_diff)
    if truth == "nonlinear":  # the product has a variance of 0.36, and the sine's bend 0.3
        assert_allclose(found.shares, [[0.55, 0.45, 0]], atol=0.1)


def test_the_first_matching_verdict_is_given():
    neither, simple = {"simple": False, "hyper": False}, {"simple": True, "hyper": False}
    assert verdict(3, False, neither) == "misspecified"
    assert verdict(3, False, simple) == "not identified"
    assert verdict(1, False, simple) == "no advantage"
    assert verdict(1, True, simple) == "point predictions only"


def test_the_comparison_needs_like_fits(fit):
    simple, other = (gdpar.gdpar(FORMULA, data, path="vcm") for data in (DATA, NEW))
    cases = {"`hyper`": (fit, simple), "`simple`": (fit, fit), "outcomes": (other, fit)}
    for cause, arguments in (cases | {"`folds`": (simple, fit, 1)}).items():
        with pytest.raises(gdpar.GdparInputError, match=cause):
            gdpar.gdpar_compare_paths(*arguments)


def test_too_few_steps_warn():
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="Raise `max_steps`"):
        assert not fitted(control={"max_steps": 5}).converged


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"prior": gdpar.gdpar_prior()}, "`prior`"),
        ({"chains": 2}, "`chains`"),
        ({"unconditional": False}, "`unconditional`"),
        ({"draws": 3}, "`draws`"),
        ({"hyper_control": 5}, "a dict"),
        ({"control": {"member": 3}}, "Did you mean 'members'"),
        ({"control": {"members": 1}}, "members"),
        ({"control": {"hidden": ()}}, "hidden"),
        ({"control": {"hidden": 2000, "members": 3}}, "limit is"),
        ({"control": {"lr": 0}}, "lr"),
        ({"control": {"validation": 0.001}}, "hold out"),
        ({"control": {"activation": "step"}}, "activation"),
        ({"formula": "y ~ s(x1)"}, "no meaning"),
        ({"formula": "y ~ a(I(x1 > 0)) + W(x2)", "W": QUADRATIC}, "nothing to learn"),
    ],
)
def test_what_has_no_meaning_is_refused(arguments, cause):
    with pytest.raises(gdpar.GdparInputError, match=cause):
        fitted(**arguments)


def test_other_paths_take_no_control():
    with pytest.raises(gdpar.GdparInputError, match="`hyper_control`"):
        gdpar.gdpar(FORMULA, DATA, hyper_control={})


def test_a_curved_spread_is_found_beside_a_straight_mean():
    errors, covered = [], []
    for seed in range(2):
        data = simulate(1600, seed, "linear")
        truth = -0.7 + 0.5 * np.sin(2 * data.x2)
        data["y"] = data.eta + 2 * (data.y - data.eta) * np.exp(truth)
        formula = gdpar.gdpar_bf("y ~ x1 + x2", "sigma ~ x1 + x2 + x3 + x4")
        draws = gdpar.gdpar(formula, data, path="hyper", seed=1).predict()[..., 1]
        errors.append(draws.mean(axis=0) - truth)
        covered.append(truth.between(*np.quantile(draws, [0.05, 0.95], axis=0)))
    assert np.std(errors) < truth.std() / 2 and np.mean(covered) > 0.8


@pytest.mark.parametrize("rows", [60, 200, 2000])
def test_chance_alone_is_not_miscalibration(rows):
    levels, shares = np.array(LEVELS), np.random.default_rng(0).random((rows, 500))
    right = pd.DataFrame((shares < levels[:, None, None]).mean(axis=1), levels)
    assert np.mean(list(are_calibrated(right, np.ones(rows)).values())) > 0.94
    assert not any(are_calibrated(0.7 * right, np.ones(rows)).values())
