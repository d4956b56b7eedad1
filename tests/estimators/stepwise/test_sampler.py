import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from shapes import SHAPES, family_data, general_data

import gdpar
from gdpar.estimators.stepwise.chain import Chain
from gdpar.families.registry import FAMILIES
from gdpar.mcmc.mixing import mixing
from gdpar.model.likelihood import Likelihood

DATA = general_data(80, 4)
RNG = np.random.default_rng(0)


def small(formula="y ~ a(x1) + b(x2)", **arguments):
    return gdpar.gdpar_sampler(formula, DATA, seed=1, **arguments)


def check_density(sampler, afresh=False):
    """Differences of the live Stan density are those of NumPy's, and of a new Stan model."""
    chain, state = sampler._chain, sampler.get_state()
    model, rng = state.inputs.problem.model, np.random.default_rng(1)
    likelihood = Likelihood(model, state.inputs.installed(), merge=False)
    chains, found = [chain, *([Chain(state.inputs, rng)] if afresh else [])], []
    for _ in range(3):
        point = state.values + 0.01 * rng.standard_normal(model.dim)
        for own in chains:
            own.move(point)
        values = chain.state.values[:, None]
        exact = (likelihood(values) + model.log_prior(values))[0]
        found.append([own.log_density() - exact for own in chains])
    chain.move(state.values)
    assert np.ptp(found, axis=0).max() < (1e-10 if afresh else 1e-7)


@pytest.mark.parametrize(
    "arguments",
    [
        {"formula": "y ~ a(x1) + b(x2)", "group": "~ g"},
        {"formula": "k ~ x1 + s(x2, k=5)", "family": "poisson"},
    ],
)
def test_an_unmutated_sampler_matches_gdpar(arguments):
    sampler = gdpar.gdpar_sampler(data=DATA, seed=1, **arguments)
    sampler.start_adaptation(300)
    draws = sampler.run(300, 3000).params
    fit = gdpar.gdpar(data=DATA, seed=1, verbose=False, **arguments)
    found = mixing(draws.to_numpy().T[:, None])
    own = mixing(np.array([fit.draws(label) for label in draws]))
    assert (abs(found["mean"] - own["mean"]) < 4 * np.hypot(found["mcse"], own["mcse"])).all()
    assert found["ess_bulk"].min() > 300


def test_after_each_write_the_density_is_that_of_a_new_sampler():
    sampler = small("y ~ a(s(x1, k=5)) + b(x2)", group="~ g", sigma=1, live_predictors=["x1"])
    for _ in range(2):  # the first round makes the inputs live, and the second only fills them
        for write in (
            lambda: sampler.set_offset(RNG.normal(size=80)),
            lambda: sampler.set_response(DATA.y + RNG.normal(size=80)),
            lambda: sampler.set_weights(RNG.uniform(0.5, 2, 80)),
            lambda: sampler.set_sigma(RNG.uniform(1, 2)),
            lambda: sampler.set_predictor("x1", RNG.normal(size=3), rows=[0, 5, 7]),
            lambda: sampler.set_predictor("x2", RNG.normal(size=80)),
        ):
            write()
            check_density(sampler, afresh=True)
            sampler.run()
    live = sampler._chain._conditional._program.live
    assert "Z" in live and "Z_b" not in live


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_follows_its_response_and_offset(name):
    data, arguments = family_data(name, 40)
    sampler = gdpar.gdpar_sampler("y ~ x1", data, offset=0.1, seed=1, **arguments)
    for _ in range(2):
        other = data.y.to_numpy()[::-1]
        sampler.set_response(data.m - data.y if name == "binomial" else other)
        sampler.set_offset(RNG.normal(0, 0.1, 40))
        check_density(sampler)
    assert sampler.run(0, 20).diagnostics["accept_stat"].mean() > 0.3


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_follows_its_offset(shape):
    arguments = {name: value for name, value in SHAPES[shape].items() if name != "weights"}
    sampler = gdpar.gdpar_sampler(data=general_data(), seed=1, **arguments)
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


def test_an_impossible_state_is_an_error_and_can_be_undone():
    sampler = small("k ~ x1", family="poisson")
    sampler.set_offset(1000)
    with pytest.raises(gdpar.GdparNumericalError, match="not finite"):
        sampler.run()
    sampler.set_offset(0)
    assert np.isfinite(sampler.run().train).all()


def test_a_callback_sees_the_draws_and_can_stop_or_fail():
    sampler, seen = small(), []
    run = sampler.run(3, 50, lambda draw: seen.append(draw) or draw.index == 9)
    np.testing.assert_array_equal([draw.train for draw in seen], run.train)
    pd.testing.assert_frame_equal(pd.DataFrame([dict(draw.params) for draw in seen]), run.params)
    assert len(seen) == 10 and not seen[0].train.flags.writeable
    with pytest.raises(ZeroDivisionError):
        sampler.run(0, 5, lambda draw: seen.append(draw) or 1 / 0)
    assert sampler.params == seen[-1].params


def test_a_changed_offset_is_quick_and_unkept_sweeps_take_no_memory():
    sampler = gdpar.gdpar_sampler("y ~ a(x1) + b(x2)", family_data("gaussian", 2000)[0], seed=1)
    sampler.start_adaptation(50)
    seconds = []
    for offset in RNG.normal(0, 0.1, (150, 2000)):
        start = time.thread_time()
        sampler.set_offset(offset)
        sampler.run()
        seconds.append(time.thread_time() - start)
    assert np.median(seconds[50:]) < 0.003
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


def test_a_chain_that_a_write_leaves_stuck_warns():
    x, noise = np.random.default_rng(0).standard_normal((2, 200))
    sampler = gdpar.gdpar_sampler("y ~ x", {"x": x, "y": x + noise}, seed=1)
    sampler.run(50)
    sampler.set_response(1000 * (x + noise))
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="stuck"):
        for _ in range(30):
            sampler.run()
