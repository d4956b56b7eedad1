"""Each field's density, draws and forecasts against dense linear algebra."""

import numpy as np
import pandas as pd
import pytest
from latent_cases import counts, written_ar1
from scipy import linalg, sparse, stats
from shapes import GRAPH, problem_of

import gdpar
from gdpar.results.predictive import Predictive
from gdpar.terms.blocks import by_level
from gdpar.terms.fields.field import Field

SIGMA, RHO, PHI = 1.7, -0.6, 0.3
DATA = pd.DataFrame({"t": [0, 1, 2, 3, 4, 6, 7, 7], "y": [1.0, 3, 2, 5, 4, 1, 0, 2]})


def scaled(structure):
    covariance = np.linalg.pinv(structure, hermitian=True, rcond=1e-10)
    return covariance / stats.gmean(covariance.diagonal())


def walk(order, cyclic=False):
    ring = np.linalg.matrix_power(np.eye(8) - np.roll(np.eye(8), 1, axis=0), order)
    differences = ring if cyclic else np.diff(np.eye(8), order, axis=0)
    return scaled(differences.T @ differences)


PATH = np.diff(np.eye(4), axis=0)
ICAR = linalg.block_diag(scaled(PATH.T @ PATH), scaled(3 * np.eye(3) - 1), 1)
FIELDS = {
    "iid": (gdpar.iid("t"), [np.eye(7)]),
    "ar1": (gdpar.ar1("t"), [linalg.toeplitz(RHO ** np.arange(8))]),
    "rw1": (gdpar.rw1("t"), [walk(1)]),
    "rw2": (gdpar.rw2("t"), [walk(2)]),
    "cyclic rw1": (gdpar.rw1("t", cyclic=True), [walk(1, True)]),
    "cyclic rw2": (gdpar.rw2("t", cyclic=True), [walk(2, True)]),
    "icar": (gdpar.icar("t", GRAPH), [ICAR]),
    "bym2": (gdpar.bym2("t", GRAPH), [PHI * ICAR, (1 - PHI) * np.eye(8)]),
}


def drawn(block, draws=20_000, data=DATA):
    """The problem, its field, and prior draws at the fixed hyperparameters."""
    problem = problem_of(data, formula="y ~ latent(f)", latents={"f": block})
    (field,), rng = problem.model.of_kind(Field), np.random.default_rng(0)
    values = np.zeros((problem.model.dim, draws))
    second = np.arctanh(RHO) if block.kind == "ar1" else np.log(PHI / (1 - PHI))
    for hyper, value in zip(field.hypers, (np.log(SIGMA), second), strict=False):
        values[hyper.start] = value
    for part in field.parts:
        values[part.span] = problem.model.precision_of[part].sample(rng, values)
    return problem, field, values


@pytest.mark.parametrize("name", FIELDS)
def test_density_and_draws(name):
    problem, field, values = drawn(FIELDS[name][0])
    for part, covariance in zip(field.parts, FIELDS[name][1], strict=True):
        own, law = (
            values[part.span],
            stats.multivariate_normal(cov=SIGMA**2 * covariance, allow_singular=True),
        )
        np.testing.assert_allclose(np.cov(own) / SIGMA**2, covariance, atol=0.08)
        found = problem.model.precision_of[part].log_density(values[:, :5])
        np.testing.assert_allclose(found, law.logpdf(own[:, :5].T), rtol=1e-8)


def forecast(block, new, data=DATA):
    problem, field, values = drawn(block, data=data)
    rows = problem.design.rows(new)
    fresh = Predictive.at(problem.model, problem.design, rows, values, 1).fresh
    (nodes,) = by_level(field.parts[0], 1, values, fresh)
    return nodes[rows.effects[0].index], field.at_nodes(values)


def test_ar1_forecasts_keep_the_process_stationary():
    times, series = np.array([-3, -1, 2, 7, 8, 11, 0, 2]), np.array([*"aaaaaabb"])
    found, _ = forecast(gdpar.ar1("t", by="s"), {"t": times, "s": series}, DATA.assign(s="a"))
    expected = RHO ** np.abs(times - times[:, None]) * (series == series[:, None])
    np.testing.assert_allclose(np.cov(found) / SIGMA**2, expected, atol=0.04)


@pytest.mark.parametrize("order", [1, 2])
def test_walks_go_on_with_the_same_innovations(order):
    block = FIELDS[f"rw{order}"][0]
    path, known = forecast(block, {"t": np.arange(-4, 14)})
    innovations = np.diff(path, order, axis=0) / np.diff(known, order, axis=0).std()
    np.testing.assert_allclose(np.cov(innovations), np.eye(18 - order), atol=0.04)
    leaps, _ = forecast(block, {"t": [-4, 10, 13]})
    np.testing.assert_allclose(leaps.std(axis=1), path[[0, 14, 17]].std(axis=1), rtol=0.03)


def test_a_cycle_repeats_and_new_levels_come_from_the_prior():
    path, known = forecast(FIELDS["cyclic rw1"][0], {"t": [9, -1]})
    np.testing.assert_array_equal(path, known[[1, 7]])
    with pytest.warns(gdpar.GdparUnseenGroupWarning, match="'50'"):
        found, _ = forecast(gdpar.iid("t"), {"t": [50, 51, 50]})
    np.testing.assert_allclose(
        np.cov(found) / SIGMA**2, [[1, 0, 1], [0, 1, 0], [1, 0, 1]], atol=0.04
    )


@pytest.mark.parametrize(
    ("convert", "first"),
    [
        (lambda t: 1990 + 5 * t, "1990"),
        (lambda t: 0.3 + t / 10, "0.3"),
        (lambda t: pd.Timestamp("2024-03-28") + pd.to_timedelta(t, "D"), "2024-03-28"),
        (lambda t: pd.date_range("2024-03-28", periods=20, tz="Europe/Paris")[t], "2024-03-28"),
        (lambda t: pd.date_range("2024-01-31", periods=20, freq="ME")[t], "2024-01"),
        (lambda t: pd.period_range("2023-11", periods=20, freq="M")[t], "2023-11"),
        (lambda t: [f"2024-05-{day + 1:02}" for day in t], "2024-05-01"),
    ],
)
def test_times_as_users_keep_them(convert, first):
    problem = problem_of(DATA.assign(t=convert(DATA.t.to_numpy())), formula="y ~ latent(ar1(t))")
    np.testing.assert_array_equal(problem.rows.effects[0].index, DATA.t)
    assert problem.model.of_kind(Field)[0].labels[0] == first
    assert problem.design.rows({"t": convert(np.array([12]))}).effects[0].unseen == ((0, 12),)


def test_graphs_in_every_form():
    matrix = np.array([[other in GRAPH[region] for other in GRAPH] for region in GRAPH])
    forms = [matrix, sparse.csr_array(matrix), pd.DataFrame(matrix).iloc[:, ::-1]]
    assert all(gdpar.icar("t", form) == gdpar.icar("t", GRAPH) for form in forms)


def test_the_scale_prior_follows_the_outcome_unless_written():
    def used(data, block):
        model = problem_of(data, formula="y ~ latent(f)", latents={"f": block}).model
        return model.of_kind(Field)[0].hypers[0].prior.distribution.args

    large = DATA.assign(y=1000 * DATA.y)
    np.testing.assert_allclose(used(large, gdpar.iid("t")), [3, 0, large.y.std(ddof=0)])
    assert used(large, gdpar.iid("t", sigma_prior="normal(0, 2)")) == (0, 2)


def test_theta_is_drawn_from_its_written_prior():
    block = written_ar1(8, obs_idx="t", prior=lambda t: -((t[0] - 1) ** 2) * 2 - t[1] ** 2 / 2)
    model = problem_of(DATA, formula="y ~ latent(f)", latents={"f": block}).model
    theta = model.sample_prior(np.random.default_rng(0), 400)[
        model.of_kind(Field)[0].hypers[0].span
    ]
    assert stats.kstest(theta[0], stats.norm(1, 0.5).cdf).pvalue > 0.01
    assert stats.kstest(theta[1], "norm").pvalue > 0.01
    flat = written_ar1(8, obs_idx="t", prior=lambda t: 0.0)
    with pytest.raises(gdpar.GdparInputError, match="improper"):
        gdpar.gdpar_prior_predict("y ~ latent(f)", DATA, latents={"f": flat}, seed=1)


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"Q": lambda t: np.eye(4)}, "scipy.sparse"),
        ({"Q": lambda t: sparse.eye_array(4, 3)}, "square"),
        ({"Q": lambda t: sparse.eye_array(4) + sparse.eye_array(4, k=1) / 9}, "symmetric"),
        ({"Q": lambda t: sparse.eye_array(4) * np.nan}, "not finite"),
        ({"Q": lambda t: -sparse.eye_array(4)}, "positive definite"),
        ({"Q": lambda t: sparse.csr_array(0.1 * PATH.T @ PATH)}, "positive definite"),
        ({"Q": None}, "function"),
        ({"prior": lambda t: t}, "one number"),
        ({"prior": lambda t: np.nan}, "not finite"),
        ({"init": []}, "init"),
        ({"init": [0, np.inf]}, "init"),
        ({"mu": lambda t: [0, 1]}, "4 numbers"),
        ({"graph": sparse.eye_array(4)}, "outside its pattern"),
        ({"bounds": ([1, 1], [2, 2])}, "around `init`"),
        ({"obs_idx": [0, 4]}, "from 0 to 3"),
        ({"constraints": np.ones((2, 4))}, "independent"),
    ],
)
def test_tgmrf_refuses(options, match):
    with pytest.raises(gdpar.GdparInputError, match=match):
        written_ar1(4, **options)


@pytest.mark.parametrize(
    ("term", "latents", "match"),
    [
        ("latent(f)", None, "has no 'f'"),
        ("x", {"f": gdpar.iid("g")}, "no formula has"),
        ("latent(f)", {"f": "iid"}, "must be a dict"),
        ("a(x + latent(f))", None, "term of its own"),
        ("latent(icar(g))", None, "name in `latents`"),
        ("latent(iid(g, size=2))", None, "size"),
        ("latent(iid(g)) + latent(iid(g))", None, "twice"),
        ("latent(iid(site))", None, "no column 'site'"),
        ("latent(ar1(x))", None, "off the grid"),
        ("latent(f)", {"f": gdpar.icar("t", GRAPH)}, "unknown level"),
        ("latent(f)", {"f": written_ar1(7)}, "obs_idx"),
    ],
)
def test_bad_terms(term, latents, match):
    with pytest.raises(gdpar.GdparInputError, match=match):
        problem_of(counts(), formula=f"y ~ {term}", latents=latents)


@pytest.mark.parametrize(
    "graph",
    [{0: [1], 1: []}, {0: [2], 1: []}, {0: [], 1: []}, [[0, 2], [2, 0]], "map", np.ones((2, 3))],
)
def test_bad_graphs(graph):
    with pytest.raises(gdpar.GdparInputError, match="graph"):
        gdpar.bym2("t", graph)


def test_a_grouping_cannot_be_repeated():
    with pytest.raises(gdpar.GdparIdentifiabilityError, match="`group`"):
        problem_of(counts(), formula="y ~ latent(iid(g))", group="g")
