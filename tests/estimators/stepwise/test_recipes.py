"""The recipes of examples/composition, against gdpar's own fits and the simulated truth."""

from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import numpy as np
import pytest

import gdpar
from gdpar.mcmc.mixing import mixing


def recipe(name):
    return SimpleNamespace(
        **run_path(Path(__file__).parents[3] / f"examples/composition/{name}.py")
    )


@pytest.mark.parametrize("kind", ["probit", "logit"])
def test_augmentation_matches_the_native_family(kind):
    example, rng = recipe("augmentation"), np.random.default_rng(1)
    data = example.simulate(rng)
    family, formula = gdpar.gdpar_family("bernoulli", kind), "y ~ a(x) + b(z) + offset(o)"
    native = gdpar.gdpar(formula, data, family=family, prior=example.PRIOR, seed=1).summary()
    labels = ["theta_ref", "a[x]", "c_b[z]"]
    found = mixing(example.sample(kind, data, rng)[labels].to_numpy().T[:, None])
    native = native.loc[labels]
    assert (abs(found["mean"] - native["mean"]) < 4 * np.hypot(found["mcse"], native["mcse"])).all()
    np.testing.assert_allclose(found["sd"], native["sd"], rtol=0.2)


def mean_for_a_draw(scheme, state, rng):
    scheme.amm.set_offset(state["alpha"] * scheme.w)
    scheme.amm.run()
    return state | {"alpha": scheme.conditional(state["y"] - scheme.amm.fits_without_offset())[0]}


def reading_train(scheme, state, rng):
    scheme.amm.set_offset(state["alpha"] * scheme.w)
    residual = state["y"] - scheme.amm.run().train[0]
    return state | {"alpha": rng.normal(*scheme.conditional(residual))}


def stale_offset(scheme, state, rng):
    """The sampler keeps the offset that it was built with."""
    scheme.amm.run()
    residual = state["y"] - scheme.amm.fits_without_offset()
    return state | {"alpha": rng.normal(*scheme.conditional(residual))}


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, mean_for_a_draw, reading_train, stale_offset])
def test_validation_tells_a_right_scheme_from_wrong_ones(fault):
    scheme = recipe("offset_block").Scheme(np.random.default_rng(2))
    if fault:
        scheme.step = lambda state, rng: fault(scheme, state, rng)
    result = scheme.validate(n_burn=0, n_draws=9, n_thin=3, seed=2)
    assert result.verdict == ("fail" if fault else "pass")


def test_backfitting_recovers_the_sum():
    example, rng = recipe("backfitting"), np.random.default_rng(3)
    data = example.simulate(rng)
    totals = example.sample(data, rng)
    joint = gdpar.gdpar("y ~ s(x, k=8) + s(z, k=8)", data, seed=3, verbose=False).predict()
    assert np.abs((totals.mean(axis=0) - joint.mean(axis=0)) / joint.std(axis=0)).max() < 1
    assert np.median(totals.std(axis=0) / joint.std(axis=0)) == pytest.approx(1, abs=0.2)


def test_a_shared_prior_has_the_variance_of_a_single_one():
    example, rng = recipe("backfitting"), np.random.default_rng(3)
    parts = example.samplers(["y ~ x", "y ~ z"], example.simulate(rng), rng)
    variances = []
    for _ in range(1000):
        for part in parts:
            part.sample_from_prior()
        variances.append(sum(part.fits_without_offset() for part in parts).var())
    assert abs(np.mean(variances) - 1) < 4 * np.std(variances) / 1000**0.5


def test_a_latent_predictor_undoes_the_attenuation():
    example, rng = recipe("latent_predictor"), np.random.default_rng(4)
    data = example.simulate(rng)
    abilities, slopes = example.sample(data, rng)
    assert (np.abs(slopes.mean(axis=0) - [1.5, 0.5]) < 3 * slopes.std(axis=0)).all()
    assert np.polyfit(data.measured, data.score, 1)[0] < np.quantile(slopes[:, 0], 0.01)
    assert np.std(abilities.mean(axis=0) - data.truth) < 0.7 * example.ERROR


def test_an_outer_sigma_matches_the_pooled_estimate():
    example, rng = recipe("outer_sigma"), np.random.default_rng(5)
    data = example.simulate(rng)
    squares = np.polyfit(data.x, data[["y", "v"]], 1, full=True)[1].sum()
    found = mixing(example.sample(data, rng)[None, None] ** 2)
    assert abs(found["mean"][0] - squares / (2 * len(data) - 6)) < 4 * found["mcse"][0]


def test_bart_and_the_amm_each_find_their_part():
    example, rng = recipe("with_bart"), np.random.default_rng(6)
    data = example.simulate(rng)
    draws, f = example.sample(data, rng)
    truth = [1 + data.f.mean() + 1.25 * data.x.mean(), 1.25, 0.5]
    assert (abs(draws.mean() - truth) < 4 * draws.std()).all()
    assert draws["slope"].std() < 0.04 and draws["level"].autocorr() < 0.3
    assert np.corrcoef(f, data.f)[0, 1] > 0.95


def test_the_running_mean_is_the_stored_one():
    example = recipe("running_mean")
    fit, mean = example.sample(example.simulate(np.random.default_rng(7)))
    np.testing.assert_allclose(mean, fit.predict().mean(axis=0), atol=1e-10)
