"""A fit with path="vcm" as an ordinary fit."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from shapes import general_data

import gdpar

DATA = general_data()
FORMULA = "y ~ s(x1, k=5) + s(x1, by=x2, k=5) + x3"


@pytest.fixture(scope="module")
def fit():
    return gdpar.gdpar(FORMULA, DATA, group="~ g", path="vcm", draws=400, seed=1)


def test_the_summary_shows_smooths_by_scale_and_edf(fit):
    table = fit.summary()
    assert {"a[x2]", "sigma_a[s(x1)]", "sigma_a[s(x1, by=x2)]"} <= set(table.index)
    assert not table.index.str.contains("basis|sigma_a$").any() and table["rhat"].isna().all()
    assert "approximate" in repr(table) and f"freedom: s(x1) {fit.edf['s(x1)']:.1f}" in repr(fit)
    assert list(fit.coef().a[0]["term"]) == ["x2", "x3"]
    assert fit.draws("a_basis[s(x1)[2]]").shape == (1, 400)


# The outermost rows decide how far a nearly straight curve may bend, as they do in a Bayesian fit.
@pytest.mark.filterwarnings("ignore:Pareto k exceeds")
def test_predictions_and_checks_work(fit):
    assert_allclose(fit.predict(DATA[:9]), fit.predict()[:, :9])
    assert 0.9 < fit.residuals(type="pearson").std() < 1.1
    loo, kfold = gdpar.gdpar_loo(fit), gdpar.gdpar_kfold(fit, seed=1)
    assert_allclose([loo.elpd_loo, kfold.elpd_kfold], -fit.aic / 2, atol=6)
    assert gdpar.gdpar_snapshot_fit(fit) == gdpar.gdpar_snapshot_fit(fit.update())


def test_saving_loses_nothing(fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    loaded = gdpar.load_fit(tmp_path / "fit.npz")
    assert repr(loaded) == repr(fit)
    assert_frame_equal(loaded.curve("s(x1, by=x2)"), fit.curve("s(x1, by=x2)"))
    assert_allclose(loaded.predict(DATA), fit.predict())


def test_the_stored_sample_still_loads(fit):
    stored = gdpar.load_fit(Path(__file__).parents[2] / "data" / "vcm_fit_1.npz")
    assert_allclose(stored.curve("s(x1)")["fit"], fit.curve("s(x1)")["fit"], atol=1e-3)
    assert_allclose(stored.curve("s(x1)")["se"].iloc[0], 0.126401, rtol=1e-5)  # as 0.1.1 gave it
    assert_allclose([*stored.edf, *stored.psi], [*fit.edf, *fit.psi], atol=2e-3)
    assert_allclose(stored.estimates["estimate"], fit.estimates["estimate"], atol=1e-3)
    assert_allclose(stored.predict(DATA).mean(axis=0), fit.predict().mean(axis=0), atol=1e-3)


def test_few_draws_leave_the_curve_exact(fit):
    assert_frame_equal(fit.update(draws=3).curve("s(x1)"), fit.curve("s(x1)"))


def test_a_small_k_warns():
    data = DATA.assign(y=np.sin(2 * DATA.x1) + DATA.x2 / 20)
    with pytest.warns(gdpar.GdparInformationWarning, match="Raise its k"):
        gdpar.gdpar("y ~ s(x1, k=8)", data, path="vcm")


@pytest.mark.parametrize(
    ("path", "name", "value"),
    [
        ("vcm", "prior", gdpar.gdpar_prior()),
        ("vcm", "chains", 2),
        ("vcm", "iter_sampling", 10),
        ("vcm", "adapt_delta", 0.9),
        ("vcm", "method", "laplace"),
        ("vcm", "parametrization_a", "cp"),
        ("vcm", "draws", 1),
        ("vcm", "unconditional", "no"),
        ("bayes", "draws", 10),
        ("bayes", "unconditional", False),
    ],
)
def test_arguments_without_meaning_are_refused(path, name, value):
    with pytest.raises(gdpar.GdparInputError, match=f"`{name}`"):
        gdpar.gdpar(FORMULA, DATA, path=path, **{name: value})


def test_there_is_no_prior(fit):
    for ask in (lambda: fit.prior, lambda: fit.stan_code, lambda: gdpar.gdpar_prior_predict(fit)):
        with pytest.raises(gdpar.GdparUnsupportedFeatureError, match="no priors"):
            ask()


def test_a_fold_that_takes_a_whole_level_is_named():
    data = DATA.assign(f=["lone", *DATA.f[1:]])
    with pytest.raises(gdpar.GdparNumericalError, match="holds all of a rare level"):
        gdpar.gdpar_kfold(gdpar.gdpar("y ~ x1 + f", data, path="vcm"), seed=1)
