"""Group effects in every analysis of a fit, with known levels and new ones."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import gdpar
from gdpar.errors import withheld

QUICK = {"seed": 1, "chains": 2, "iter_sampling": 500, "verbose": False}
CASES = {
    "sloped and crossed": ("y ~ x + f + (1 + x | g) + (1 | h)", {}),
    "nested counts": ("count ~ x + f + (1 | h/g)", {"family": "poisson"}),
    "binomial": ("hits ~ x + f + (x || g)", {"family": "binomial", "trials": 8}),
    "two slots": (gdpar.gdpar_bf("y ~ x + f + (1 | p | g)", "sigma ~ (1 | p | g)"), {}),
    "beside b": ("y ~ a(x + f) + b(x) + (0 + center(x) | g) + (1 | h)", {"group": "~ g"}),
    "two outcomes": ("cbind(y, other) ~ x + f + (1 | p | g)", {}),
}
every_case = pytest.mark.parametrize("name", CASES)


def table(seed=0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(12), 15)
    h, x, f = rng.integers(5, size=180), rng.normal(size=180), rng.choice(["u", "v"], 180)
    eta = rng.normal(0, 0.7, 12)[g] + rng.normal(0, 0.4, 5)[h] + rng.normal(0.5, 0.3, 12)[g] * x
    y, other = eta + rng.normal(0, 0.5, (2, 180))
    found = {"y": y, "other": other, "count": rng.poisson(np.exp(1 + eta)), "x": x, "f": f}
    found["hits"] = rng.binomial(8, 1 / (1 + np.exp(-eta)))
    return pd.DataFrame(found | {"g": [f"g{k}" for k in g], "h": [f"h{k}" for k in h]})


DATA = table()
NEW = DATA.iloc[[0, 20, 40, 60]].assign(
    g=["g0", "new", "new", "other"], h=["new", "h1", "h1", "h2"]
)


@cache
def fitted(name, shift=0):
    formula, arguments = CASES[name]
    with withheld(gdpar.GdparDiagnosticWarning):
        return gdpar.gdpar(formula, DATA.assign(y=DATA.y + shift), **QUICK, **arguments)


def first(found):
    """The draws (draws, rows) of the first outcome or slot."""
    return found[..., 0] if found.ndim == 3 else found


@every_case
def test_every_label_reaches_arviz_under_its_own_levels(name):
    fit = fitted(name)
    posterior = fit.to_arviz(log_likelihood=True, posterior_predictive=True).posterior
    for parameter in fit.posterior.parameters:
        found = posterior[parameter.stem]
        assert [list(found[axis].values) for axis in found.dims[2:]] == [*parameter.axes.values()]
        np.testing.assert_array_equal(found.values.reshape(1000, -1).T, parameter.draws)


@every_case
def test_a_new_group_is_harder_to_predict_than_a_new_row(name):
    fit, named = fitted(name), "h:g" if name == "nested counts" else "g"
    with withheld():
        loo = gdpar.gdpar_loo(fit, refits=0)
        rows, groups = (gdpar.gdpar_kfold(fit, 3, by=by, seed=1, n_jobs=1) for by in (None, named))
    (best, se), (by_row, _), (by_group, _) = (own.estimates.iloc[0] for own in (loo, rows, groups))
    assert by_group < by_row and best - 4 * se < by_row < best + se


@every_case
def test_the_parts_add_up_to_the_prediction(name):
    fit = fitted(name)
    with withheld(gdpar.GdparUnseenGroupWarning):
        parts, whole = fit.decompose(NEW, seed=1), first(fit.predict(NEW, seed=1))
    assert any(part.startswith("r_") for part, _ in parts.columns)
    np.testing.assert_allclose(parts["theta_i", "mean"], whole.mean(axis=0), atol=1e-10)


@every_case
def test_effects_are_differences_of_predictions(name):
    fit = fitted(name)
    for rows in (DATA, NEW):
        with withheld(gdpar.GdparUnseenGroupWarning):
            low, high = (first(fit.predict(rows.assign(x=x), seed=1)).mean() for x in (0, 1))
            slope = fit.slopes("x", rows, type="theta_i", seed=1)
            step = fit.contrasts("x", [0, 1], rows, type="theta_i", seed=1)
        found = [slope["mean"].iloc[0], step["mean"].iloc[0]]
        np.testing.assert_allclose(found, high - low, atol=1e-6)


@every_case
def test_conditional_effects_are_the_populations_unless_a_level_is_named(name):
    fit, at = fitted(name), {"x": [0, 1], "f": "u", "h": "h1"}
    at = {key: value for key, value in at.items() if key in fit.design.variables}
    named = fit.conditional_effects("x", at=at | {"g": "g3"}, type="theta_i")["mean"][:2]
    expected = first(fit.predict(pd.DataFrame(at | {"g": "g3"}))).mean(axis=0)
    np.testing.assert_allclose(named, expected)
    typical = fit.conditional_effects("x", at={"x": [0, 1]}, type="theta_i")["mean"]
    means = fit.summary()["mean"].rename(lambda label: label.removeprefix("y."))
    slope = means["a[x]"]
    if "b[x]" in means:
        slope += (fit.draws("b[x]") * fit.draws("mu_theta_ref")).mean()
    assert typical[1] - typical[0] == pytest.approx(slope)


@pytest.mark.parametrize("name", ["sloped and crossed", "two slots", "beside b"])
def test_the_bridge_finds_a_shift_of_the_outcome(name):
    with withheld():
        known, new = (
            gdpar.gdpar_causal_bridge(fitted(name, 2), fitted(name), rows) for rows in (DATA, NEW)
        )
    assert np.mean(known.cate_mean) == pytest.approx(2, abs=0.03)
    assert np.mean(new.cate_mean) == pytest.approx(2, abs=0.2)


@every_case
def test_calibration_ranks_the_sds(name):
    formula, arguments = CASES[name]
    prior = gdpar.gdpar_prior(sd="normal(0, 0.5)")
    with withheld():
        found = gdpar.gdpar_sbc(
            formula, DATA, n_sims=1, n_ranks=19, seed=1, prior=prior, **arguments
        )
    ranks = found.table.loc[found.table["parameter"].str.contains("sd_"), "rank_statistic"]
    assert not found.failed and len(ranks) and ranks.between(0, 19).all()


@every_case
def test_a_saved_fit_reads_the_same(name, tmp_path):
    fit = fitted(name)
    fit.save(tmp_path / "fit.npz")
    loaded = gdpar.load_fit(tmp_path / "fit.npz")
    assert repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(loaded.ranef(), fit.ranef())
    pd.testing.assert_frame_equal(loaded.variance_shares(), fit.variance_shares())
