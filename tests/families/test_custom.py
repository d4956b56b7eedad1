import numpy as np
import pytest
from family_cases import custom_lognormal, custom_poisson
from scipy import stats

from gdpar import GdparInputError, gdpar_family, gdpar_family_custom_K
from gdpar.backends.snippets import Snippets
from gdpar.families.simulated import Lattice


def test_density_is_what_the_snippet_says():
    family, rng = custom_lognormal(), np.random.default_rng(0)
    y, etas = rng.lognormal(size=(300, 1)), [rng.normal(size=(300, 4)), rng.normal(size=(1, 4))]
    assert (family.slots, family.native, family.is_custom) == (("mu", "sigma"), False, True)
    expected = stats.norm.logpdf(np.log(y), etas[0], np.exp(etas[1]))
    np.testing.assert_allclose(family.logpdf(y, etas), expected, rtol=1e-12)
    assert family.support_problem(y[:, 0]) is None


def test_a_refused_row_leaves_its_neighbours_alone():
    y, etas = np.array([1, -1, 3, 0, 2.0]), [np.array([0.5, 0.5, 0.5, 0.5, 800])]
    expected = np.append(stats.poisson.logpmf(y[:4], np.exp(0.5)), -np.inf)
    np.testing.assert_allclose(custom_poisson().logpdf(y, etas), expected)
    assert "such as -1" in custom_poisson().support_problem(y)
    assert "whole numbers" in custom_poisson().support_problem(y + 0.5)


def custom_gaussian():
    return custom_lognormal(
        link="identity",
        stan_loglik_block="y_real[i] ~ normal(eta[i], sigma_y[1]);",
        stan_log_lik_block="log_lik[i] = normal_lpdf(y_real[i] | eta[i], sigma_y[1]);",
        stan_y_pred_block="y_pred[i] = normal_rng(eta[i], sigma_y[1]);",
    )


@pytest.mark.parametrize(
    ("make", "name", "centre"),
    [
        (custom_lognormal, "lognormal", 1),
        (custom_poisson, "poisson", 1),
        (custom_gaussian, "gaussian", 1e6),
    ],
)
def test_a_custom_family_behaves_like_its_built_in_twin(make, name, centre):
    custom, twin = make(), gdpar_family(name)
    etas = [centre + np.linspace(-1, 1, 12), -0.7][: len(twin.slots)]
    y = twin.rng(etas, np.random.default_rng(1))
    assert custom.support_problem(y) is None
    # The tolerances are four standard errors of 10,000 replicates.
    assert (np.abs(custom.mean(etas) - twin.mean(etas)) < 0.04 * twin.variance(etas) ** 0.5).all()
    np.testing.assert_allclose(custom.variance(etas), twin.variance(etas), rtol=0.12)
    np.testing.assert_allclose(custom.cdf(y, etas), twin.cdf(y, etas), atol=0.02)
    np.testing.assert_allclose(custom.cdf_below(y, etas), twin.cdf_below(y, etas), atol=0.02)
    np.testing.assert_allclose(custom.deviance(y, etas), twin.deviance(y, etas), atol=1e-7)
    assert custom.mean([etas[0][3], *etas[1:]]) == custom.mean(etas)[3]


@pytest.mark.parametrize(
    ("link", "call", "centre", "exact"),
    [
        (
            "log",
            "gamma_rng(1e6, 1e6 / exp(eta[i]))",
            0,
            lambda m: stats.gamma(1e6, 0, np.exp(m) / 1e6),
        ),
        ("log", "poisson_log_rng(eta[i])", 7, lambda m: stats.poisson(np.exp(m))),
        ("log", "poisson_log_rng(eta[i])", 14, lambda m: stats.poisson(np.exp(m))),
        ("identity", "lognormal_rng(eta[i], 1.5)", 1, lambda m: stats.lognorm(1.5, 0, np.exp(m))),
        (
            "identity",
            "lognormal_rng(eta[i], 0.02)",
            10,
            lambda m: stats.lognorm(0.02, 0, np.exp(m)),
        ),
        ("identity", "poisson_rng(eta[i]) - 2000", 1000, lambda m: stats.poisson(m, -2000)),
    ],
)
def test_the_simulated_distribution_is_right_however_narrow(link, call, centre, exact):
    y_type = "int" if "poisson" in call else "real"
    lattice = Lattice(Snippets("", "", f"y_pred[i] = {call};", y_type), link == "identity")
    eta = centre + np.linspace(0, 0.05, 40)
    law = exact(eta)
    y = law.rvs(random_state=1).astype(float)
    # Four standard errors of 10,000 replicates.
    np.testing.assert_allclose(lattice.cdf(y, [eta], strict=False), law.cdf(y), atol=0.02)
    below = law.cdf(y - (y_type == "int"))
    np.testing.assert_allclose(lattice.cdf(y, [eta], strict=True), below, atol=0.02)
    assert (np.abs(lattice.moments([eta])[0] - law.mean()) < 0.04 * law.std()).all()


def test_draws_are_seeded_and_follow_each_cell():
    etas = [np.linspace(-2, 2, 5000).reshape(50, 100), np.linspace(-1, 0, 100)]
    first, again = (custom_lognormal().rng(etas, np.random.default_rng(2)) for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert stats.kstest(gdpar_family("lognormal").cdf(first, etas).ravel(), "uniform").pvalue > 1e-4


def test_blocks_that_disagree_are_reported():
    family = custom_lognormal(stan_loglik_block="y_real[i] ~ cauchy(eta[i], sigma_y[1]);")
    assert "different likelihoods" in family.support_problem(np.array([0.5, 1, 4]))


def test_a_generator_that_fails_is_reported():
    family = custom_lognormal(stan_y_pred_block="y_pred[i] = exponential_rng(eta[i]);")
    with pytest.raises(GdparInputError, match="stan_y_pred_block"):
        family.rng([np.array([1.0, -1]), 0], np.random.default_rng(0))


def test_identifiability_is_the_users_declaration():
    assert custom_lognormal().did_status == "holds"
    assert custom_lognormal(did_condition="sigma > 0").did_status == "holds_under_condition"
    assert custom_lognormal(did_holds=False).did_status == "user_responsible"
    assert "<script>" not in custom_lognormal(name="<script>")._repr_html_()


def test_a_registered_pattern_is_the_built_in_likelihood():
    family = gdpar_family_custom_K("mine", "lognormal_loc_scale")
    assert (family.name, family.stan_id, family.is_custom, family.normal) == ("mine", 7, True, True)
    assert family.logpdf(2.0, [0, 0]) == pytest.approx(stats.lognorm.logpdf(2, 1))


@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [
        ("name", "poisson", "built-in"),
        ("link", "inverse", "one of"),
        ("did_holds", "yes", "True or False"),
        ("y_type", "complex", "one of"),
        ("stan_loglik_block", "", "add to the target"),
        ("stan_loglik_block", None, "as text"),
        ("stan_loglik_block", "target += y[i];", "y_real"),
        ("stan_loglik_block", "target += eta[i - 1];", "its own row"),
        ("stan_loglik_block", "target += 1; } {", "braces"),
        ("stan_loglik_block", "#include other.stan\ntarget += 1;", "include"),
        ("stan_log_lik_block", "log_lik[i] = norml_lpdf(1 | 0, 1);", "norml_lpdf"),
        ("stan_y_pred_block", "real z = 1;", "y_pred"),
    ],
)
def test_bad_definitions_name_their_argument(argument, value, message):
    with pytest.raises(GdparInputError, match=message) as caught:
        custom_lognormal(**{argument: value})
    assert caught.value.argument == argument
