import numpy as np
import pytest
from eb_cases import counts, linear
from scipy import stats

import gdpar
from gdpar.mcmc.importance import efficiency, pareto_k


@pytest.mark.parametrize(
    "model",
    [
        {"formula": "y ~ x + z", "data": counts(), "family": "poisson"},
        {"formula": "y ~ x", "data": linear(tau=0.5), "group": "~ g"},
    ],
)
def test_it_is_close_to_mcmc_and_labelled_as_approximate(model, tmp_path):
    fit = gdpar.gdpar(**model, method="laplace", seed=1)
    found, exact = fit.summary(), gdpar.gdpar(**model, seed=1).summary()
    for column in ("q05", "q50", "q95"):
        assert ((found[column] - exact[column]) / exact["sd"]).abs().max() < 0.3
    assert found["rhat"].isna().all() and fit.diagnostics.converged
    assert "Laplace approximation" in repr(fit) and "Pareto k" in repr(fit)
    assert "approximate" in repr(found)
    fit.save(tmp_path / "fit.npz")
    assert gdpar.load_fit(tmp_path / "fit.npz").sampler == fit.sampler
    assert fit.update().summary().equals(found)


def test_large_data_agree_with_statsmodels_after_a_short_check():
    import statsmodels.api as sm

    data = counts(100_000)
    fit = gdpar.gdpar("y ~ x + z", data, family="poisson", method="laplace", seed=1)
    reference = sm.GLM(data.y, sm.add_constant(data[["x", "z"]]), sm.families.Poisson()).fit()
    found, se = fit.summary().loc[["a[x]", "a[z]"]], reference.bse.to_numpy()[1:]
    assert (found["mean"] - reference.params.to_numpy()[1:]).abs().max() < 0.1 * se.min()
    assert found["sd"].to_numpy() == pytest.approx(se, rel=0.05)
    assert fit.sampler["checked_draws"] == 200


def test_the_evidence_of_counts_is_that_of_quadrature():
    y, grid = counts(30).y.to_numpy(), np.linspace(-2, 3, 2001)
    prior = gdpar.gdpar_prior(theta_ref="normal(0, 2)")
    fit = gdpar.gdpar("y ~ 1", {"y": y}, family="poisson", prior=prior, method="laplace", seed=1)
    heights = stats.poisson.pmf(y[:, None], np.exp(grid)).prod(axis=0) * stats.norm.pdf(grid, 0, 2)
    assert fit.sampler["log_evidence"] == pytest.approx(
        np.log(np.trapezoid(heights, grid)), abs=0.01
    )


def test_a_poor_approximation_warns():
    x = np.random.default_rng(0).standard_normal((30, 40))  # so many columns separate the rows
    data = {f"x{j}": own for j, own in enumerate(x)} | {"y": x[0] > 0}
    wide = gdpar.gdpar_prior(sigma_a="lognormal(3, 0.1)")
    with pytest.warns(gdpar.GdparWarning) as caught:
        fit = gdpar.gdpar("y ~ .", data, family="bernoulli", prior=wide, method="laplace", seed=1)
    assert any("approximation is poor" in str(w.message) for w in caught)
    assert "Pareto k" in fit.diagnostics.messages[0] and not fit.diagnostics.converged


@pytest.mark.parametrize("k", [0.2, 0.9])
def test_pareto_k_recovers_a_known_tail(k):
    weights = stats.genpareto(k).ppf((np.arange(20_000) + 0.5) / 20_000)
    assert pareto_k(np.log(weights)) == pytest.approx(k, abs=0.03)


def test_equal_weights_are_perfect_and_impossible_ones_are_not():
    even, none = np.zeros(200), np.full(200, -np.inf)
    assert np.isnan(pareto_k(even)) and efficiency(even) == pytest.approx(1)
    assert (pareto_k(none), efficiency(none)) == (np.inf, 0)
