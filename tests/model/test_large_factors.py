"""A factor of many levels is held as an index, and gives what its dummies would."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import gdpar
from gdpar.data import columns
from gdpar.data.contrasts import haar
from gdpar.linalg.indexed import IndexedMatrix
from gdpar.model.likelihood import Likelihood
from gdpar.problem import prepare
from gdpar.spec.options import Options

QUICK = {"seed": 1, "verbose": False}


def panel(levels, each=6, seed=0):
    """Unequal levels, which explain most of x."""
    rng = np.random.default_rng(seed)
    f = np.r_[np.arange(2 * levels) % levels, rng.integers(levels, size=(each - 2) * levels)]
    effects, (z, noise, within) = rng.normal(size=levels), rng.normal(size=(3, len(f)))
    data = pd.DataFrame({"f": pd.Categorical(f), "x": 50 + 5 * effects[f] + within, "z": z})
    data["h"], data["w"] = rng.integers(7, size=len(f)), rng.integers(1, 4, len(f))
    data["y"] = data.x - 5 * effects[f] + np.sin(z) + noise
    data["count"] = rng.negative_binomial(5, 5 / (5 + np.exp(2 + (z + effects[f]) / 3)))
    return data


@pytest.mark.parametrize("levels", [2, 3, 7, 64, 101])
def test_contrasts_are_centred_white_and_sparse(levels):
    shares = np.random.default_rng(levels).dirichlet(np.ones(levels))
    contrasts = haar(shares[1:]).toarray()
    assert np.allclose(shares @ contrasts, 0)
    assert np.allclose(contrasts.T * shares @ contrasts, np.eye(levels - 1))
    assert np.count_nonzero(contrasts, axis=1).max() == np.ceil(np.log2(levels))


def test_an_indexed_matrix_acts_as_its_array(monkeypatch):
    monkeypatch.setattr(columns, "MOST_DUMMIES", 4)
    matrix = prepare(Options(formula="y ~ x + f + z + C(h)"), panel(9)).rows.slots[0].a
    full, rng = np.asarray(matrix), np.random.default_rng(0)
    assert [own.span for own in matrix.factors] == [slice(1, 9), slice(10, 16)]
    right, left = rng.normal(size=(16, 3)), rng.normal(size=(2, 54))
    at, mask = np.s_, np.arange(16) > 0
    keys = [3, at[2:9], at[:, :9], at[:, 2:5], at[:, 9], at[4, 5], at[:, mask], at[:, ::-1]]
    for key in [*keys, left[0] > 0, at[[1, 2], [3, 4]], at[..., None]]:
        assert np.array_equal(matrix[key], full[key])
    for use in (lambda m: m @ right, lambda m: left @ m, lambda m: left[0] @ m, lambda m: 2 * m.T):
        assert np.allclose(use(matrix), use(full))
    assert np.allclose(matrix.cross(matrix, left[0]).toarray(), full.T * left[0] @ full)


@pytest.mark.parametrize("shrink", [None, "ridge"])
def test_a_normal_posterior_is_that_of_the_dummies(shrink, monkeypatch):
    data, found = panel(9), []
    prior = gdpar.gdpar_prior(shrink=shrink)
    options = Options(formula="y ~ x + f + s(z, k=5) + C(h)", weights="w", prior=prior)
    for most in (4, 50):
        monkeypatch.setattr(columns, "MOST_DUMMIES", most)
        problem = prepare(options, data)
        model, terms = problem.model, problem.design.slots[0].a
        assert len(terms.indexed) == 2 * (most == 4)
        values = model.start[:, None].repeat(4, axis=1)
        natural = np.random.default_rng(0).normal(size=(len(terms.names), 4))
        values[model.slots[0].a.span] = np.linalg.solve(terms.transform, natural)
        found.append([Likelihood(model, problem.rows)(values), np.diff(model.log_prior(values))])
    assert np.allclose(found[0][0], found[1][0]) and np.allclose(*(f[1] for f in found), rtol=1e-4)


def test_hundreds_of_levels_match_least_squares_and_never_become_dense(monkeypatch, tmp_path):
    data = panel(320)
    monkeypatch.delattr(IndexedMatrix, "__getattr__")
    monkeypatch.setattr(IndexedMatrix, "__array__", lambda *_, **__: pytest.fail("dense"))
    gdpar.gdpar("y ~ x + f", data, **QUICK).save(tmp_path / "fit.npz")
    fit, ols = gdpar.load_fit(tmp_path / "fit.npz"), smf.ols("y ~ x + f", data).fit()
    table = fit.summary().loc[[f"a[{name}]" for name in ols.params.index[1:]]]
    assert np.abs((table["mean"].to_numpy() - ols.params[1:]) / ols.bse[1:]).max() < 0.1
    assert np.allclose(table["sd"], ols.bse[1:], rtol=0.07)
    new = data.iloc[::200]
    assert np.allclose(fit.predict(new).mean(axis=0), ols.predict(new), atol=0.05)


def test_a_covariate_that_the_levels_absorb_is_named():
    data = panel(60).assign(size=lambda own: own.f.astype(float) ** 2)
    with pytest.raises(gdpar.GdparIdentifiabilityError, match="size"):
        gdpar.gdpar("y ~ x + size + f", data)
    with pytest.raises(gdpar.GdparIdentifiabilityError, match="already give each"):
        gdpar.gdpar("y ~ x + f + (1 | f)", data)


def test_the_prior_of_counts_ignores_the_levels_order_and_the_units():
    data, found = panel(60), []
    other = data.assign(f=pd.Categorical(data.f.astype(int) * 7 % 60), z=100 + 7 * data.z)
    for table in (data, other):
        problem = prepare(Options(formula="count ~ z + f", family="poisson"), table)
        design, (prior,) = np.asarray(problem.rows.slots[0].a), problem.model.precisions
        identity = np.eye(prior.rank)
        found.append(design @ np.linalg.solve(prior.matrix @ identity, design.T))
    assert np.allclose(*found, atol=1e-3)
