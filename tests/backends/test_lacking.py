"""Stan code that stanli cannot run goes to CmdStan, or is refused by the function's name."""

import sys

import numpy as np
import pytest
from family_cases import custom_lognormal
from scipy import stats

import gdpar
from gdpar.backends import cmdstan, interpreter, snippets

SKEWED = "skew_normal_lpdf(y_real[i] | eta[i], sigma_y[1], 3)"
# stanli has no complex numbers.
NORMAL = "normal_lpdf(y_real[i] | get_real(to_complex(eta[i], 1)), sigma_y[1])"
PROGRAM = """
data { vector[5] y; }
parameters { vector[2] mu; }
model { mu ~ std_normal(); y ~ normal(mu[1], 1); }
generated quantities {
  real log_lik = normal_lpdf(y | mu[1], 1);
  real again = skew_normal_rng(mu[1], 1, 0);
}
"""


def family(density=SKEWED, draw="y_pred[i] = skew_normal_rng(eta[i], sigma_y[1], 3);"):
    return custom_lognormal(
        link="identity",
        stan_loglik_block=f"target += {density};",
        stan_log_lik_block=f"log_lik[i] = {density};",
        stan_y_pred_block=draw,
    )


def calibrate(folder, program=PROGRAM, omit=None, **sampling):
    def generate(seed):
        mu = (rng := np.random.default_rng(seed)).normal(size=2)
        return {omit or "mu": mu, "y": rng.normal(mu[0], 1, 5)}

    (path := folder / "model.stan").write_text(program)
    return gdpar.gdpar_sbc(
        posterior_stan_file=path,
        prior_predictive_fun=generate,
        measured_data={"y": float},
        sample_kwargs={"chains": 2, "iter_warmup": 200, "iter_sampling": 300} | sampling,
        n_sims=12,
        seed=1,
    )


@pytest.fixture
def no_cmdstan(monkeypatch):
    monkeypatch.setattr(cmdstan.cmdstanpy, "cmdstan_version", lambda: None)


@pytest.mark.parametrize(
    ("blocks", "argument", "name"),
    [
        ({}, "stan_y_pred_block", "skew_normal_rng"),
        (
            {"draw": "y_pred[i] = bernoulli_rng(0.02) ? von_mises_rng(eta[i], 1) : 0;"},
            "stan_y_pred_block",
            "von_mises_rng",
        ),
        ({"density": NORMAL}, "stan_loglik_block", "(get_real|to_complex)"),
    ],
)
def test_a_family_is_refused_when_it_is_defined(no_cmdstan, blocks, argument, name):
    pytest.importorskip("stanli")
    with pytest.raises(gdpar.GdparInputError, match=f"lacks `{name}`.*install_cmdstan") as caught:
        family(**blocks)
    assert caught.value.argument == argument


@pytest.mark.parametrize("sampling", [{}, {"backend": "stanli"}])
def test_calibration_never_drops_the_log_likelihood(no_cmdstan, tmp_path, sampling):
    pytest.importorskip("stanli")
    with pytest.raises(gdpar.GdparInputError, match="lacks `skew_normal_rng`"):
        calibrate(tmp_path, **sampling)


def test_a_program_without_a_log_likelihood_is_warned_of(tmp_path):
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="no `log_lik`"):
        calibrate(tmp_path, PROGRAM.partition("generated")[0])


def test_a_geometric_target_says_what_it_leaves_out():
    with pytest.warns(gdpar.GdparWarning, match="left out: stanli lacks `skew_normal_rng`"):
        assert gdpar.gdpar_geom_target(PROGRAM, data={"y": np.ones(5)}).dim == 2


def test_without_stanli_only_stan_programs_are_refused(no_cmdstan, monkeypatch):
    monkeypatch.setitem(sys.modules, "stanli", None)
    interpreter._compiled.cache_clear()
    snippets._model.cache_clear()
    x, noise = np.random.default_rng(1).normal(size=(2, 100))
    data = {"x": x, "y": x + noise}
    assert gdpar.gdpar("y ~ x", data, seed=1).diagnostics.converged
    with pytest.raises(gdpar.GdparMissingDependencyError, match=r'stanli.*backend="cmdstan"'):
        gdpar.gdpar("y ~ x", data, sampler="nuts")
    with pytest.raises(gdpar.GdparMissingDependencyError, match="stanli is not installed"):
        family()


@pytest.mark.cmdstan
@pytest.mark.slow
def test_cmdstan_draws_what_stanli_cannot():
    skewed, eta = family(), np.linspace(-2, 2, 100_000)
    y = skewed.rng([eta, np.log(2)], np.random.default_rng(1))
    assert stats.kstest(y - eta, stats.skewnorm(3, scale=2).cdf).pvalue > 1e-3
    exact = stats.skewnorm(3, 1, 2)
    assert skewed.mean([1, np.log(2)]) == pytest.approx(exact.mean(), abs=0.04 * exact.std())


@pytest.mark.cmdstan
@pytest.mark.slow
def test_cmdstan_evaluates_a_density_that_stanli_cannot():
    normal = family(NORMAL, "y_pred[i] = normal_rng(eta[i], sigma_y[1]);")
    y, eta = np.arange(3.0)[:, None], np.random.default_rng(1).normal(size=(3, 4))
    scale = np.array([[0, 0.5, -800, 1]])  # Stan refuses a scale of 0
    expected = stats.norm.logpdf(y, eta, np.exp(scale.clip(-1)))
    found = normal.snippets.log_lik(y[:, 0], np.broadcast_arrays(eta, scale))
    np.testing.assert_allclose(found, np.where(scale < -1, -np.inf, expected))
    scores = normal.snippets.scores("stan_loglik_block", y[:, 0], np.array([eta[:, 0], [0, 0, 0]]))
    residual = y[:, 0] - eta[:, 0]
    np.testing.assert_allclose(scores, [*residual, *residual**2 - 1])


@pytest.mark.cmdstan
@pytest.mark.slow
def test_cmdstan_calibrates_what_stanli_cannot(tmp_path):
    result = calibrate(tmp_path)
    assert (list(result.tests.index), result.verdict) == (["mu[1]", "mu[2]", "log_lik"], "pass")
    truth, data = result.regenerate(3)
    assert truth["log_lik"] == pytest.approx(stats.norm.logpdf(data["y"], truth["mu[1]"]).sum())
    with pytest.raises(gdpar.GdparInputError, match="parameters' values"):
        calibrate(tmp_path, omit="nu")
