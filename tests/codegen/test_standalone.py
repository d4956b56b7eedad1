"""The program that users get runs by itself, and is an outside check of the default fit."""

import numpy as np
import pytest
from shapes import GRAPH, QUADRATIC, general_data, latent_data

import gdpar
from gdpar.backends.base import Nuts, Program, build
from gdpar.mcmc.mixing import mixing

pytestmark = pytest.mark.filterwarnings("ignore::gdpar.errors.GdparInformationWarning")

DATA = latent_data().assign(
    wave=lambda d: d.y + np.sin(2 * d.x1), count=lambda d: np.round(3 * d.y2).astype(int)
)
MODELS = {
    "groups with b and W": {
        "formula": "y ~ a(x1) + b(x2) + W(x3)",
        "group": "~ g",
        "W": gdpar.W_basis("polynomial", degree=1),
    },
    "smooth": {"formula": "wave ~ x2 + s(x1, k=8)"},
    "field": {"formula": "count ~ x1 + latent(rw1(g))", "family": "poisson"},
    "distributional": {"formula": gdpar.gdpar_bf("y ~ x1 + f", "sigma ~ x2")},
    "extra zeros": {"formula": "k ~ x1", "family": "zip", "weights": "w"},
}
# One program for CmdStan, which takes long to compile.
SEVERAL_TERMS = {
    "formula": "wave ~ a(s(x1, k=8) + x3) + b(x2) + (1 + x3 | m)",
    "group": "~ g",
}


def assert_the_fits_posterior(fit, saved):
    """Means agree within Monte Carlo error, and so do the shares below the fit's quantiles."""
    for label, name in fit.stan_names.items():
        both = np.array([fit.draws(label), saved[name]])
        cuts = np.quantile(both[0], [0.1, 0.9])
        found = [mixing(np.array([own, *(1.0 * (own < cut) for cut in cuts)])) for own in both]
        error = np.hypot(found[0]["mcse"], found[1]["mcse"])
        assert (abs(found[0]["mean"] - found[1]["mean"]) < 4.5 * error).all(), label
        assert found[1]["rhat"][0] < 1.02, label
    parameters = [p for p in fit.posterior.parameters if not p.is_basis]
    assert set(fit.stan_names) >= {label for p in parameters for label in p.labels}


@pytest.mark.parametrize("name", MODELS)
def test_with_stans_defaults_it_gives_the_default_fit(name):
    fit = gdpar.gdpar(data=DATA, seed=1, **MODELS[name])
    assert fit.sampler["name"] != "nuts"
    engine = build("stanli", Program(fit.stan_code, fit.stan_data, {}, outputs=True))
    assert_the_fits_posterior(fit, engine.sample_saved(Nuts())[0])


@pytest.mark.cmdstan
@pytest.mark.slow
def test_alone_in_cmdstan_it_gives_the_default_fit_on_two_data_sets(tmp_path):
    import cmdstanpy

    model = SEVERAL_TERMS
    (tmp_path / "model.stan").write_text(gdpar.gdpar_stan_code(data=DATA, **model).code, "utf-8")
    program = cmdstanpy.CmdStanModel(stan_file=tmp_path / "model.stan", cpp_options={"O": 1})
    for data in (DATA, DATA[DATA.g > 0].iloc[20:]):
        stan_data = gdpar.gdpar_stan_code(data=data, **model).data
        run = program.sample(stan_data, seed=1, show_progress=False, output_dir=tmp_path)
        saved = dict(zip(run.column_names, run.draws().T, strict=True))
        assert_the_fits_posterior(gdpar.gdpar(data=data, seed=1, **model), saved)


def test_without_a_fit_it_is_the_fits_program():
    model = MODELS["groups with b and W"]
    stan, fit = gdpar.gdpar_stan_code(data=DATA, **model), gdpar.gdpar(data=DATA, seed=1, **model)
    assert (str(stan), stan.names) == (fit.stan_code, fit.stan_names)
    np.testing.assert_equal(stan.data, fit.stan_data)
    np.testing.assert_array_equal(stan.data["y"], DATA.y)
    with pytest.raises(gdpar.GdparInputError, match="chains"):
        gdpar.gdpar_stan_code("y ~ x1", DATA, chains=2)


def test_names_follow_the_manuals_rules():
    formula = gdpar.gdpar_bf("cbind(y, y2) ~ s(x1, k=5) + latent(ar1(m))", "sigma ~ x2")
    names = gdpar.gdpar_stan_code(formula, DATA).names
    assert names["y2.sigma.a[x2]"] == "a_sigma_2[1]"
    assert names["y.sigma.theta_ref"] == "theta_ref_sigma_1"
    assert names["y2.latent.ar1(m).rho"] == "latent2_rho"
    assert "sigma_a_smooth1_2" in names.values()


def test_source_holds_neither_sizes_nor_the_users_text():
    hostile = general_data(n=300, groups=5, seed=1).rename(columns={"x1": "real */ x"})
    hostile["g"] = hostile["g"].map('"; // {}'.format)
    first = gdpar.gdpar_stan_code("y ~ x1 + x2", general_data(), group="~ g")
    assert first.code == gdpar.gdpar_stan_code("y ~ `real */ x` + f", hostile, group="~ g").code


def test_tuning_leaves_the_posterior_alone():
    """Two points differ by the same log density, since they have the same scales."""
    model = {"formula": "y ~ W(x3) + latent(map)", "W": QUADRATIC, "group": "~ g"}
    stan = gdpar.gdpar_stan_code(data=DATA, latents={"map": gdpar.bym2("region", GRAPH)}, **model)
    zeros = {k: 0 * v for k, v in stan.data.items() if k.endswith(("_estimate", "_information"))}
    assert len(zeros) == 6
    rises = []
    for data in (stan.data, stan.data | zeros):
        engine, rng = build("stanli", Program(stan.code, data, {}))._model, np.random.default_rng(1)
        point = {"mu_theta_ref": 1, "sigma": 1, "sigma_theta_ref": 0.5}
        point |= {"latent1_sigma": 0.3, "latent1_phi": 0.4, "W_scaled": [0.1, 0.2]}
        sizes = {"theta_ref": 8, "latent1_unshared": 8, "latent1_shared_free": 6}
        points = [point | {k: rng.normal(size=n) for k, n in sizes.items()} for _ in range(2)]
        rises.append(np.diff([engine.log_prob_grad(engine.unconstrain(p))[0] for p in points]))
    np.testing.assert_allclose(*rises, rtol=1e-10)
