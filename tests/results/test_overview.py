import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from shaped_fits import quick
from workflow_fits import DATA, MODELS, fitted

import gdpar


@pytest.mark.parametrize("name", MODELS)
def test_coefficients_hold_every_row_of_the_summary(name):
    fit = fitted(name)
    objects = list(fit.coef().values()) if fit.K > 1 else [fit.coef()]
    means = np.concatenate([found.to_frame()["mean"] for found in objects])
    assert_array_equal(np.sort(means), np.sort(fit.summary()["mean"]))
    for found in objects:
        sizes = [len(found.format(level)) for level in ("global", "coord", "full")]
        assert sizes == sorted(sizes)
        assert len(found.theta_ref) == found.J_groups * fit.p
    assert gdpar.diagnostics(fit) is fit.diagnostics
    assert "converged" in repr(fit)


def test_coefficient_tables():
    fit = fitted("two coordinates of different families")
    found = fit.coef()
    assert found.theta_ref[["g", "k"]][:3].to_numpy().tolist() == [["0", 1], ["0", 2], ["1", 1]]
    assert found.a[1].set_index("term").loc["x1", "q95"] == fit.summary().loc["y2.a[x1]", "q95"]
    assert found.W == [None, None]
    assert found.summary()["n_active"] == {"a": 2, "b": 2, "W": 0}
    table = fitted("spline, offset, weights and group covariates").coef().W[0]
    assert table.x_name.is_monotonic_increasing
    assert table.basis_idx.tolist()[:2] == [1, 2]


def test_fields():
    fit = fitted("two grouped slots")
    assert (fit.p, fit.K, fit.slot_names, fit.path) == (1, 2, ("mu", "pi"), "bayes")
    assert (fit.family.name, fit.anchor) == ("zinb", {"mu": 0, "pi": 0})
    assert (fit.amm["mu"].b, fit.amm["pi"].x_vars) == ("~x2", ("x3",))
    assert_array_equal(fit.group_info["group_id"], DATA.g + 1)


def test_the_fit_says_what_is_needed_to_read_it():
    data = DATA.assign(y=np.where(DATA.y > 1.5, "<up>", "<down>"), x1=DATA.x1.shift())
    arguments = {"family": "bernoulli", "na_action": "drop", "W": gdpar.W_basis("polynomial")}
    fit = quick(data, formula="y ~ a(x1) + W(x3)", **arguments)
    assert "1 incomplete" in repr(fit)
    for shown in (fit, fit.summary()):
        assert "'<up>' is 1" in repr(shown)
        assert "needs groups" in shown._repr_html_()
        assert "<up>" not in shown._repr_html_()


@pytest.mark.filterwarnings("ignore::gdpar.GdparDiagnosticWarning")
def test_update_repeats_or_changes_the_fit():
    data = DATA.assign(x1=DATA.x1.shift())[["y", "x1", "x2"]]
    fit = quick(data, formula="y ~ .", weights=DATA.w.to_numpy(), na_action="drop")
    assert_allclose(fit.update().summary(), fit.summary())
    assert "a[x2]" not in fit.update("y ~ x1").summary().index
    assert "a[x3]" in fit.update("y ~ x3", DATA).summary().index
    with pytest.raises(gdpar.GdparInputError, match="pass `data`"):
        fit.update("y ~ x3")
    with pytest.raises(gdpar.GdparInputError, match="Did you mean 'family'"):
        fit.update(famly="poisson")


@pytest.mark.filterwarnings("ignore::gdpar.GdparDiagnosticWarning")
def test_update_keeps_a_column_of_vectors():
    fit = quick(DATA.assign(Y=list(DATA[["y", "y2"]].to_numpy())), formula="Y ~ x1")
    assert_allclose(fit.update().summary(), fit.summary())


def test_prior_predictions_follow_the_prior():
    prior = gdpar.gdpar_prior(theta_ref="normal(3, 2)", sigma_y="uniform(0.999, 1.001)")
    draws = gdpar.gdpar_prior_predict("y ~ 1", DATA, prior=prior, ndraws=2000, seed=0)
    assert stats.kstest(draws[:, 0], stats.norm(3, np.sqrt(5)).cdf).pvalue > 0.01
    with pytest.raises(gdpar.GdparInputError, match="chains"):
        gdpar.gdpar_prior_predict("y ~ 1", DATA, chains=2)


@pytest.mark.parametrize("name", MODELS)
def test_every_shape_simulates_from_its_prior(name):
    fit = fitted(name)
    draws = gdpar.gdpar_prior_predict(fit, newdata=DATA[:7], ndraws=200, seed=0)
    assert draws.shape[:2] == (200, 7)
    assert not np.isnan(draws).any()
