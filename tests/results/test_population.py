"""``groups=`` against closed forms and simulated groups, and averages against plain arithmetic."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, ndtri
from shaped_fits import quick, shaped, table

import gdpar
from gdpar import GdparInputError

POISSON = {"family": "poisson"}
MODELS = {
    "group": {"formula": "count ~ x", "group": "site", **POISSON},
    "bar": {"formula": "count ~ x + (1 | site)", **POISSON},
    "iid": {"formula": "count ~ x + latent(iid(site))", **POISSON},
    "slopes": {"formula": "count ~ x + (1 + x | site) + (1 | site:kind)", **POISSON},
    "logit": {"formula": "I(y > 1.5) ~ x + (1 | site)", "family": "bernoulli"},
    "b": {"formula": "I(y > 1.5) ~ a(x) + b(z)", "group": "site", "family": "bernoulli"},
    "two slots": {
        "formula": gdpar.gdpar_bf("exp(y) ~ x + (1 | p | site)", "sigma ~ (1 | p | site)"),
        "family": "lognormal",
    },
}
NEW = table()[["x", "z", "w", "area"]].head(3)


@cache
def fitted(name):
    return shaped(name) if name == "grouped" else quick(**MODELS[name], method="laplace")


@pytest.mark.parametrize(
    ("name", "centre", "sd"),
    [
        ("group", "mu_theta_ref", "sigma_theta_ref"),
        ("bar", "theta_ref", "sd_site[Intercept]"),
        ("iid", "theta_ref", "latent.iid(site).sigma"),
    ],
)
def test_a_log_link_has_the_lognormal_mean(name, centre, sd):
    fit = fitted(name)
    centre, slope, sd = (fit.draws(label).reshape(-1, 1) for label in (centre, "a[x]", sd))
    eta = centre + slope * (NEW["x"].to_numpy() - table()["x"].mean())
    assert_allclose(fit.predict(NEW, groups="zero"), eta)
    assert_allclose(fit.predict(NEW, groups="average"), eta)
    found = fit.predict(NEW, "response", groups="average")
    assert np.quantile(abs(found / np.exp(eta + sd**2 / 2) - 1), 0.9) < 3e-4
    with pytest.raises(GdparInputError, match=r"no column 'site'.*groups=\"zero\""):
        fit.predict(NEW)


@pytest.mark.filterwarnings("ignore::gdpar.GdparUnseenGroupWarning")
@pytest.mark.parametrize("name", ["slopes", "logit", "b", "two slots", "grouped"])
def test_the_average_is_the_mean_over_new_groups(name):
    fit, count = fitted(name), 3000
    row = NEW.iloc[[0]].assign(kind="_low")
    many = row.iloc[np.zeros(count, int)].assign(site=[f"new{i}" for i in range(count)])
    type = "parameters" if name == "two slots" else "response"  # its mean is infinite
    drawn = fit.predict(many, type, ndraws=10, seed=1)
    found = fit.predict(row, type, groups="average", ndraws=10)[:, 0]
    assert (abs(found - drawn.mean(axis=1)) < 4.5 * drawn.std(axis=1) / count**0.5).all()


def test_simulated_new_groups_are_correlated_across_slots_as_the_fit_says():
    fit = fitted("two slots")
    many = NEW.iloc[np.zeros(20_000, int)]
    logs = np.log(gdpar.gdpar_posterior_predict(fit, 3, newdata=many, groups="average", seed=1))
    with pytest.warns(gdpar.GdparUnseenGroupWarning):
        each = many.assign(site=np.arange(len(many)))
        expected = np.log(gdpar.gdpar_posterior_predict(fit, 3, newdata=each, seed=2))
    levels = [0.1, 0.5, 0.9]
    assert_allclose(np.quantile(logs, levels, 1), np.quantile(expected, levels, 1), atol=0.07)


def test_levels_that_do_not_matter_may_be_anything():
    fit = fitted("slopes")
    odd = NEW.assign(site=[None, "new", "_s$0^$"])
    assert_allclose(fit.predict(odd, groups="zero"), fit.predict(NEW, groups="zero"))
    assert_allclose(fit.predict(groups="zero")[:, :3], fit.predict(NEW, groups="zero"))
    inner = fit.draws(f"r_site:kind[_s$0^$:{table()['kind'].iloc[0]},Intercept]").ravel()
    own = fit.predict(table()[["x", "site"]].head(1), groups={"site:kind": "zero"})
    assert_allclose(own[:, 0] + inner, fit.predict(table().head(1))[:, 0])


def test_group_covariates_come_from_the_rows_or_else_from_their_groups():
    fit, rows = shaped("grouped"), table().head(5)
    expected = fit.predict(groups="zero")[:, :5]
    for dropped in ("site", "area"):
        assert_allclose(fit.predict(rows.drop(columns=dropped), groups="zero"), expected)
    with pytest.raises(GdparInputError, match="no column 'area'"):
        fit.predict(rows.drop(columns=["site", "area"]), groups="zero")


@pytest.mark.parametrize("groups", ["zero", "average"])
def test_effects_follow_the_predictions(groups):
    fit, rows = fitted("logit"), table()[["x"]].head(20)

    at_zero, rate = fit.predict(rows.assign(x=0), groups="zero"), fit.draws("a[x]").reshape(-1, 1)
    sd = fit.draws("sd_site[Intercept]").reshape(-1, 1) * (groups == "average")
    effects = sd * ndtri((np.arange(400) + 0.5) / 400)[:, None, None]

    def mean(x):
        return expit(at_zero + rate * np.asarray(x) + effects).mean()

    found = fit.contrasts("x", [0, 1], rows, groups=groups)
    assert found["mean"].item() == pytest.approx(mean(1) - mean(0), abs=1e-4)
    slope = (mean(rows.x + 0.01) - mean(rows.x - 0.01)) / 0.02
    assert fit.slopes("x", rows, groups=groups)["mean"].item() == pytest.approx(slope, abs=1e-4)
    along = fit.conditional_effects("x", at={"x": [0, 1]}, groups=groups)
    assert_allclose(along["mean"], [mean(0), mean(1)], atol=1e-4)
    with pytest.raises(GdparInputError, match="only picks a group"):
        fit.contrasts("site", groups=groups)


def test_post_stratification_is_a_weighted_mean_of_probabilities():
    fit = shaped("binomial")
    census = pd.DataFrame({"x": [-1, 0, 1, 2], "region": list("baba"), "N": [10, 30, 20, 0]})
    p = fit.predict(census, "response", trials=1)
    found = fit.average_predictions(census, by="region", weights="N")
    expected = np.c_[p[:, 1], (p[:, 0] + 2 * p[:, 2]) / 3]
    assert list(found.index) == ["a", "b"]
    assert_allclose(found[["mean", "sd"]].T, [expected.mean(0), expected.std(0, ddof=1)])
    whole = fit.average_predictions(census, weights=census["N"].to_numpy())
    assert whole["mean"].item() == pytest.approx(expected.mean())


def test_marginal_means_give_the_pairwise_contrasts():
    fit = quick(formula="yes ~ x * kind + I(z > 0)", family="bernoulli")
    rows = table().assign(high=table()["z"] > 0, heavy=table()["wt"] > 1)
    means = fit.average_predictions(rows, at={"kind": None}, by=["high", "heavy"])
    pairs = fit.contrasts("kind", newdata=rows, pairwise=True, by=["high", "heavy"])
    assert means.index.names == ["kind", "high", "heavy"]
    first, second, third = means.index.unique("kind")
    assert len(pairs) == 12
    assert_allclose(
        pairs["mean"][f"{third} vs {second}"], means["mean"][third] - means["mean"][second]
    )
    p, q = (fit.predict(rows.assign(kind=k), "response").mean(axis=1) for k in (first, second))
    for comparison, draws in (("ratio", q / p), ("odds_ratio", q * (1 - p) / p / (1 - q))):
        found = fit.contrasts("kind", comparison=comparison).loc[f"{second} / {first}"]
        assert_allclose(found[["mean", "q50"]], [draws.mean(), np.median(draws)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.predict(groups="none"), "one of 'own', 'zero', 'average'"),
        (lambda fit: fit.predict(groups={"sit": "zero"}), "Did you mean 'site'"),
        (lambda fit: fit.average_predictions(by="wt"), "pass others as Series"),
        (lambda fit: fit.average_predictions(weights=0), "Every weight is 0"),
        (lambda fit: fit.average_predictions(at={"q": 1}), "`at` must be one of"),
        (lambda fit: fit.contrasts("x", comparison="odds_ratio"), "needs probabilities"),
        (lambda fit: fit.conditional_effects("x", groups="own"), "needs a level of site"),
    ],
)
def test_bad_arguments_name_a_remedy(call, message):
    with pytest.raises(GdparInputError, match=message):
        call(fitted("bar"))
