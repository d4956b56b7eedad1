import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from shapes import LATENT_SHAPES, SHAPES, family_data, general_data, latent_data

import gdpar
from gdpar.families.registry import FAMILIES
from gdpar.mcmc.mixing import mixing
from gdpar.model.likelihood import Likelihood

DATA = general_data(80, 4)
RNG = np.random.default_rng(0)


def small(formula="y ~ a(x1) + b(x2)", **arguments):
    return gdpar.gdpar_sampler(formula, DATA, seed=1, **arguments)


def check_density(sampler):
    """The kernel's coordinates keep the values, and its density is that of the inputs now."""
    state = sampler.get_state()
    walker, model = state.walker, state.inputs.problem.model
    likelihood, found = Likelihood(model, state.inputs.installed(), merge=False), []
    walker.load(state.inputs)
    posterior = walker.posterior
    for _ in range(3):
        values = state.values[:, None]
        given = posterior.given(posterior.marginal.outer.free(values))
        z = posterior.whitened(given, values)
        same, weight = posterior.evaluate(given, z)
        np.testing.assert_allclose(same, values, atol=1e-7)
        density = weight + (given.factor.log_det - np.square(z).sum()) / 2 - given.log_jacobian
        found.append(density - likelihood(values) - model.log_prior(values))
        state._has_begun = state._has_warned = True
        state.sweep()
    assert np.ptp(found) < 1e-6


@pytest.mark.parametrize(
    "arguments",
    [
        {"formula": "y ~ a(x1) + b(x2)", "group": "~ g"},
        {"formula": "k ~ x1 + s(x2, k=5)", "family": "poisson"},
    ],
)
def test_an_unmutated_sampler_matches_gdpar(arguments):
    sampler = gdpar.gdpar_sampler(data=DATA, seed=1, **arguments)
    sampler.start_adaptation(100)
    draws = sampler.run(100, 1500).params
    fit = gdpar.gdpar(data=DATA, seed=1, verbose=False, **arguments)
    found = mixing(draws.to_numpy().T[:, None])
    own = mixing(np.array([fit.draws(label) for label in draws]))
    assert (abs(found["mean"] - own["mean"]) < 4 * np.hypot(found["mcse"], own["mcse"])).all()
    assert found["ess_bulk"].min() > 300


def test_sweeps_that_share_a_batch_are_exact_when_most_jumps_fail():
    sampler, fit = small("y ~ x1"), gdpar.gdpar("y ~ x1", DATA, seed=1, verbose=False)
    walker = sampler._chain.walker
    walker.proposal = walker.proposal.widened(10.0)
    sweeps = sampler.run(50, 3000)
    assert sweeps.diagnostics.accept_stat.mean() < 0.2
    assert sweeps.params.theta_ref.is_unique
    squares = [
        np.square(own - fit.draws("sigma").mean())
        for own in (sweeps.params.sigma, fit.draws("sigma"))
    ]
    found, own = (mixing(np.reshape(np.asarray(table), (1, 1, -1))) for table in squares)
    assert abs(found["mean"] - own["mean"]) < 4 * np.hypot(found["mcse"], own["mcse"])


def test_after_each_write_the_density_is_that_of_a_new_sampler():
    sampler = small("y ~ a(s(x1, k=5)) + b(x2)", group="~ g", sigma=1, live_predictors=["x1"])
    for _ in range(2):
        for write in (
            lambda: sampler.set_offset(RNG.normal(size=80)),
            lambda: sampler.set_response(DATA.y + RNG.normal(size=80)),
            lambda: sampler.set_weights(RNG.uniform(0.5, 2, 80)),
            lambda: sampler.set_sigma(RNG.uniform(1, 2)),
            lambda: sampler.set_predictor("x1", RNG.normal(size=3), rows=[0, 5, 7]),
            lambda: sampler.set_predictor("x2", RNG.normal(size=80)),
        ):
            write()
            check_density(sampler)
            sampler.run()


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_follows_its_response_and_offset(name):
    data, arguments = family_data(name, 40)
    sampler = gdpar.gdpar_sampler("y ~ x1", data, offset=0.1, seed=1, **arguments)
    for _ in range(2):
        other = data.y.to_numpy()[::-1]
        sampler.set_response(data.m - data.y if arguments["trials"] else other)
        sampler.set_offset(RNG.normal(0, 0.1, 40))
        check_density(sampler)
    assert sampler.run(0, 20).diagnostics["accept_stat"].mean() > 0.3


@pytest.mark.parametrize("shape", SHAPES | LATENT_SHAPES)
def test_every_shape_follows_its_offset(shape):
    arguments = {
        name: value for name, value in (SHAPES | LATENT_SHAPES)[shape].items() if name != "weights"
    }
    sampler = gdpar.gdpar_sampler(data=latent_data(), seed=1, **arguments)
    offset = RNG.normal(0, 0.05, 240)
    sampler.set_offset(offset, sampler.prediction_names()[-1])
    check_density(sampler)
    gap = sampler.run().train[0] - sampler.fits_without_offset()
    np.testing.assert_allclose(gap.reshape(240, -1)[:, -1], offset, atol=1e-12)


def test_readers_agree_with_each_other_and_write_nothing():
    offset, weights = RNG.normal(size=80), RNG.uniform(0.5, 2, 80)
    sampler = small(group="~ g", offset=offset, weights=weights)
    train, before = sampler.run(5).train[0], sampler.params
    fits, parts = sampler.fits_without_offset(), sampler.components()
    np.testing.assert_allclose(train, fits + offset)
    np.testing.assert_allclose(sampler.predict(DATA), fits)
    np.testing.assert_allclose(parts[["theta_ref", "a", "b"]].sum(axis=1), fits)
    np.testing.assert_allclose(parts["theta_ref"], sampler.theta_ref[DATA.g])
    exact = stats.norm.logpdf(DATA.y, train, sampler.sigma / np.sqrt(weights))
    np.testing.assert_allclose(sampler.log_lik(), exact)
    np.testing.assert_allclose(
        sampler.log_lik(DATA), stats.norm.logpdf(DATA.y, fits, sampler.sigma)
    )
    assert sampler.params == before and "sigma_theta_ref" in repr(sampler)


def test_writes_are_copied_and_leave_priors_and_centres_alone():
    sampler, y = small("y ~ x1 + f"), DATA.y.to_numpy() * 100
    prior, fits = sampler.prior, sampler.predict(DATA)
    sampler.set_response(y)
    assert sampler.set_predictor("x1", DATA.x1.iloc[::-1] + 5).all()
    sampler.set_predictor("f", ["u"], rows=[3])
    before = sampler.log_lik()
    y[:] = 0
    np.testing.assert_array_equal(sampler.log_lik(), before)
    np.testing.assert_array_equal(sampler.predict(DATA), fits)
    now = DATA.assign(x1=DATA.x1 + 5, f=DATA.f.mask(DATA.index == 3, "u"))
    np.testing.assert_allclose(sampler.fits_without_offset(), sampler.predict(now))
    assert sampler.prior == prior


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_a_fixed_sigma_stays_where_it_was_set(family):
    sampler = small(sigma=2, family=family)
    sampler.set_sigma(0.7)
    sampler.sample_from_prior()
    np.testing.assert_allclose(sampler.run(0, 10).params["sigma"], 0.7)
    check_density(sampler)


def test_a_restored_state_repeats_the_sweeps_even_during_adaptation():
    sampler = small(offset=0)
    sampler.start_adaptation(60)
    sampler.run(10)
    state, first = sampler.get_state(), sampler.run(0, 70)
    assert first.diagnostics["adapting"].sum() == 49
    assert first.diagnostics["step_size"][49:].nunique() == 1
    for _ in range(2):
        sampler.set_offset(3)
        sampler.run()
        sampler.set_state(state)
        pd.testing.assert_frame_equal(sampler.run(0, 70).params, first.params, rtol=1e-4)


def test_tuning_survives_a_response_that_moves_far():
    sampler = small()
    sampler.start_adaptation(100)
    sampler.run(100, 0)
    sampler.set_offset(4.0)
    draws = sampler.run(100, 300)
    assert draws.diagnostics["accept_stat"].mean() > 0.7
    assert draws.train.mean() == pytest.approx(DATA.y.mean(), abs=0.05)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda s: s.set_offset(np.ones(3)), "each of the 80 rows"),
        (lambda s: s.set_offset(np.full(80, np.nan)), "finite"),
        (lambda s: s.set_offset(1e6 * DATA.x3), "log scale"),
        (lambda s: s.set_offset(0, slot="pi"), "`slot`"),
        (lambda s: s.set_response(DATA.y), "whole numbers"),
        (lambda s: s.set_weights(1), "Gaussian"),
        (lambda s: s.set_sigma(1), "poisson lacks"),
        (lambda s: s.set_predictor("g", 1), "`name`"),
        (lambda s: s.set_predictor("m", -1), "log"),
        (lambda s: s.set_predictor("f", ["new"], [0]), "new"),
        (lambda s: s.set_predictor("m", [1, 2], [0, 80]), "`rows`"),
        (lambda s: s.set_state({}), "get_state"),
        (lambda s: s.run(0, 10**8), "keep=False"),
    ],
)
def test_a_refused_write_changes_nothing(write, message):
    sampler = small("k ~ log(m) + f", family="poisson", group="~ g")
    before = sampler.get_state()
    with pytest.raises(gdpar.GdparInputError, match=message):
        write(sampler)
    after = sampler.get_state()
    assert after.inputs is before.inputs and after.values is before.values


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: small().set_sigma(1), "draws sigma itself"),
        (lambda: small(gdpar.gdpar_bf("y ~ x1", "sigma ~ x2"), sigma=1), "constant sigma"),
        (lambda: small(sigma=1, prior=gdpar.gdpar_prior(sigma_y="normal(0, 1)")), "no prior"),
        (lambda: small(sigma=0), "above 0"),
        (lambda: small(weights=0), "above 0"),
        (lambda: small(live_predictors=["x3"]), "live_predictors"),
        (lambda: small(famly="poisson"), "family"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(gdpar.GdparInputError, match=message):
        make()


def test_a_wild_offset_can_be_undone():
    sampler = small("k ~ x1", family="poisson")
    usual = sampler.run(0, 20).train.mean()
    sampler.set_offset(40)
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="another scale"):
        sampler.run(5)
    sampler.set_offset(0)
    assert sampler.run(20, 20).train.mean() == pytest.approx(usual, abs=0.1)


def test_a_callback_sees_the_draws_and_can_stop_or_fail():
    sampler, seen = small(), []
    run = sampler.run(3, 50, lambda draw: seen.append(draw) or draw.index == 9)
    np.testing.assert_array_equal([draw.train for draw in seen], run.train)
    pd.testing.assert_frame_equal(pd.DataFrame([dict(draw.params) for draw in seen]), run.params)
    assert len(seen) == 10 and not seen[0].train.flags.writeable
    with pytest.raises(ZeroDivisionError):
        sampler.run(0, 5, lambda draw: seen.append(draw) or 1 / 0)
    assert sampler.params == seen[-1].params


def test_unkept_sweeps_take_no_memory():
    sampler = gdpar.gdpar_sampler("y ~ a(x1) + b(x2)", family_data("gaussian", 2000)[0], seed=1)
    tracemalloc.start()
    assert sampler.run(0, 300, keep=False).train.shape == (1, 2000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 2000 * 8


def test_a_fit_keeps_what_its_callback_saw_and_can_be_saved(tmp_path):
    seen = []

    def watch(draw):
        seen.append((draw.index, draw.chain, draw.params["a[x1]"]))
        return draw.index == 599 and draw.chain == 1

    fit = gdpar.gdpar("y ~ x1", DATA, callback=watch, seed=1)
    whole = gdpar.gdpar("y ~ x1", DATA, seed=1).draws("a[x1]")
    np.testing.assert_allclose([value for *_, value in seen], whole[:, :600].T.ravel())
    fit.save(tmp_path / "fit.npz")
    np.testing.assert_allclose(gdpar.load_fit(tmp_path / "fit.npz").draws("a[x1]"), whole[:, :600])
    with pytest.raises(gdpar.GdparInputError, match="callback"):
        gdpar.gdpar("y ~ x1", DATA, callback=watch, path="vcm")
    with pytest.raises(gdpar.GdparInputError, match="callback"):
        gdpar.gdpar_eb("y ~ x1", DATA, callback=watch)


def agree(draws, fit):
    found = mixing(draws.to_numpy().T[:, None])
    own = mixing(np.array([fit.draws(label) for label in draws]))
    assert (abs(found["mean"] - own["mean"]) < 4.5 * np.hypot(found["mcse"], own["mcse"])).all()
    np.testing.assert_allclose(found["sd"], own["sd"], rtol=0.3)


@pytest.mark.parametrize("placeholder", [RNG.normal(size=80), 1e7 * DATA.x3, DATA.x3 - 5e4])
def test_a_placeholder_response_does_not_set_the_priors(placeholder):
    real = DATA.assign(y=1000 * DATA.y)
    sampler = gdpar.gdpar_sampler("y ~ x1", DATA.assign(y=placeholder), seed=1)
    sampler.set_response(real.y)
    draws, fit = sampler.run(0, 400).params, gdpar.gdpar("y ~ x1", real, seed=1)
    assert sampler.prior == fit.prior
    agree(draws, fit)


def test_priors_change_only_outside_the_valid_sweeps():
    sampler = small("y ~ x1")
    prior = sampler.prior
    sampler.run()
    sampler.set_response(1000 * DATA.y)
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="start_adaptation"):
        sampler.run()
    assert sampler.prior == prior
    sampler.start_adaptation(5)
    sampler.run()
    assert sampler.prior != prior
    pinned = small("y ~ x1")
    pinned.sample_from_prior()
    pinned.set_response(1000 * DATA.y)
    pinned.run()
    assert pinned.prior == prior


def test_a_smooth_is_sized_for_the_response_less_its_offset():
    x, rng = np.linspace(0, 1, 600), np.random.default_rng(0)
    wave, data = np.sin(50 * x), pd.DataFrame({"x": x, "y": rng.normal(0, 0.3, 600)})
    built, written = (gdpar.gdpar_sampler("y ~ s(x)", data, offset=o, seed=1) for o in (wave, None))
    written.set_response(data.y - wave)
    for sampler in (built, written):
        assert len(sampler.run(0, 5).params.dropna()) == 5
        assert np.std(sampler.fits_without_offset() + wave) < 0.15


@pytest.mark.parametrize(
    ("formula", "family", "shift"),
    [("y ~ x1 + (1 | g)", "gaussian", 30.0), ("k ~ x1", "poisson", 6), ("k ~ x1", "poisson", -6)],
)
def test_a_large_write_needs_no_new_adaptation(formula, family, shift):
    shared = {
        "family": family,
        "prior": gdpar.gdpar_prior(autoscale=False, theta_ref="normal(0, 50)"),
    }
    sampler, offset = small(formula, **shared), shift + shift * DATA.x1 / 6
    sampler.start_adaptation(50)
    sampler.run(50)
    sampler.set_offset(offset)
    fit = gdpar.gdpar(
        f"{formula} + offset(o)", DATA.assign(o=offset), seed=1, verbose=False, **shared
    )
    agree(sampler.run(20, 500).params[["theta_ref", "a[x1]"]], fit)


@pytest.mark.slow
@pytest.mark.parametrize(
    "formula", ["y ~ x1", "k ~ x1 + latent(rw1(m, sigma_prior='normal(0, 0.3)'))"]
)
def test_alternating_with_new_data_keeps_the_prior(formula):
    """Geweke's (2004) test. Each sweep must be exact for inputs that follow the state."""
    prior = gdpar.gdpar_prior(theta_ref="normal(0, 0.3)", sigma_a="lognormal(-1.5, 0.3)")
    model = {"family": "poisson"} if formula[0] == "k" else {"sigma": 0.5}
    sampler = gdpar.gdpar_sampler(formula, DATA[:12], prior=prior, seed=1, **model)
    rng, kept = np.random.default_rng(1), []
    sampler.sample_from_prior()
    for _ in range(700):
        eta = sampler.run().train[0]
        sampler.set_response(rng.normal(eta, 0.5) if "sigma" in model else rng.poisson(np.exp(eta)))
        kept.append((sampler.theta_ref / 0.3, (np.log(sampler.params["sigma_a"]) + 1.5) / 0.3))
    kept = np.array(kept).T
    found = mixing(np.r_[kept, kept**2 - 1][:, None])
    assert (abs(found["mean"]) < 4 * found["mcse"]).all()


def test_slopes_of_group_effects_follow_a_predictor_and_levels_are_fixed():
    sampler = small("y ~ (1 + x1 | g)")
    sampler.set_predictor("x1", DATA.x2)
    sampler.run()
    now = sampler.predict(DATA.assign(x1=DATA.x2))
    np.testing.assert_allclose(sampler.fits_without_offset(), now)
    with pytest.raises(gdpar.GdparInputError, match="fixed"):
        sampler.set_predictor("g", [1], [0])
