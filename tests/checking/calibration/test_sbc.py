from dataclasses import replace
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from shapes import LATENT_SHAPES, SHAPES, general_data, problem_of

import gdpar
from gdpar.checking.calibration import model_study
from gdpar.checking.calibration.journal import TrialJournal
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.kernel import Run

X = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["x", "z"])
QUICK = {"chains": 2, "iter_sampling": 250}
NORMAL = """
data { int n; array[n] real y; real weight; }
parameters { vector[2] mu; real<lower=0> s; }
model { mu ~ std_normal(); s ~ lognormal(0, 0.3); target += weight * normal_lpdf(y | mu[1], s); }
generated quantities {
  vector[n] log_lik;
  for (i in 1:n) log_lik[i] = normal_lpdf(y[i] | mu[1], s);
}
"""


def prior(theta=1.0, **others):
    scales = {"sigma_a": "normal(0, 1)", "sigma_b": "normal(0, 1)"}
    return gdpar.gdpar_prior(f"normal(0, {theta})", autoscale=False, **scales, **others)


def sbc(n_sims=6, theta=1.0, **arguments):
    settings = {"seed": 1, "sample_kwargs": QUICK, "prior": prior(theta, sigma_y="normal(0, 1)")}
    return gdpar.gdpar_sbc("y ~ a(x) + b(z)", X, n_sims=n_sims, **settings | arguments)


def generate(seed, theta_sd=1.0, noise=1.0):
    """The model of `sbc`, written by hand."""
    rng = np.random.default_rng(seed)
    theta, (sigma_a, sigma_b, sigma) = rng.normal(0, theta_sd), np.abs(rng.normal(size=3))
    a, c_b = rng.normal(0, [sigma_a, sigma_b])
    x = X.to_numpy()
    y = rng.normal(theta + (x - x.mean(axis=0)) @ [a, c_b], noise * sigma)
    scales = {"sigma_a": sigma_a, "sigma_b": sigma_b, "sigma": sigma}
    return {"theta_ref": theta, "a[x]": a, "c_b": [c_b], "y": y, **scales}


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_right_models_pass(family):
    own = {"prior": prior()} if family == "poisson" else {}
    result = sbc(400, family=family, sample_kwargs=None, **own)
    assert result.verdict == "pass" and "log_lik" in result.tests.index


@pytest.mark.parametrize(
    ("theta", "kwargs", "culprit"),
    [(1.0, {}, None), (0.3, {"theta_sd": 3}, "theta_ref"), (1.0, {"noise": 2}, "sigma")],
)
def test_a_generator_that_disagrees_is_caught(theta, kwargs, culprit):
    result = sbc(100, theta, prior_predictive_fun=generate, prior_predictive_kwargs=kwargs)
    assert result.verdict == ("fail" if culprit else "pass")
    assert culprit is None or result.tests["p_adjusted"][culprit] < 0.01


def test_the_prior_as_posterior_is_caught_by_the_log_likelihood_alone(monkeypatch):
    def redraw(settings, problem, generator):
        values = problem.model.sample_prior(generator, 500).reshape(-1, 2, 250)
        return Draws(problem.model, Run("prior", values, {}, {})), ()

    monkeypatch.setattr(model_study, "redraw", redraw)
    assert list(sbc(100).tests.query("p_adjusted < 0.01").index) == ["log_lik"]


def normal_data(seed, n):
    rng = np.random.default_rng(seed)
    mu, s = rng.normal(size=2), rng.lognormal(0, 0.3)
    return {"mu": mu, "s": s, "y": rng.normal(mu[0], s, n)}


@pytest.mark.parametrize(("weight", "verdict"), [(1.0, "pass"), (0.0, "fail")])
def test_a_stan_program_is_calibrated(tmp_path, weight, verdict):
    (path := tmp_path / "model.stan").write_text(NORMAL)
    result = gdpar.gdpar_sbc(
        posterior_stan_file=path,
        measured_data={"y": float},
        additional_posterior_model_data={"n": 10, "weight": weight},
        prior_predictive_fun=normal_data,
        prior_predictive_kwargs={"n": 10},
        sample_kwargs=QUICK | {"iter_warmup": 200},
        n_sims=60,
        seed=1,
    )
    assert list(result.tests.index) == ["mu[1]", "mu[2]", "s", "log_lik"]
    assert result.verdict == verdict
    truth, data = result.regenerate(3)
    exact = stats.norm.logpdf(data["y"], truth["mu[1]"], truth["s"]).sum()
    assert truth["log_lik"] == pytest.approx(exact)


def test_the_table_describes_each_trial():
    def spread(draw, y):
        return {"gap": draw["theta_ref"] - y.mean()}

    result = sbc(var_names=["theta_ref", "a", "b"], ignored_var_names="a", functionals=spread)
    rows = result.table.query("trial == 2").set_index("parameter")
    assert list(rows.index) == ["theta_ref", "b[z]", "log_lik", "gap"]
    truth, data = result.regenerate(2)
    assert rows["ground_truth"].to_dict() == {label: truth[label] for label in rows.index}
    eta = truth["theta_ref"] + (X - X.mean()) @ [truth["a[x]"], truth["c_b[z]"]]
    assert truth["log_lik"] == pytest.approx(
        stats.norm.logpdf(data["y"], eta, truth["sigma"]).sum()
    )
    theta = rows.loc["theta_ref"]
    assert theta["z_score"] == pytest.approx((theta["mean"] - truth["theta_ref"]) / theta["sd"])
    assert 1 - theta["shrinkage"] == pytest.approx(theta["sd"] ** 2, rel=0.1)
    assert np.isnan(rows["shrinkage"]["b[z]"]) and (rows["error"] == "no error").all()
    assert "pass" in repr(result)
    plt.switch_backend("Agg")
    assert len(result.plot_ecdf()) == 4
    assert len(result.plot_shrinkage().collections[0].get_offsets()) == 6
    plt.close("all")


def test_priors_without_a_variance_have_no_shrinkage():
    wide = gdpar.gdpar_prior(sigma_a="cauchy(0, 1)", autoscale=False)
    found = sbc(1, prior=wide).table.set_index("parameter")["shrinkage"]
    assert list(found.index[found.isna()]) == ["a[x]", "b[z]", "sigma_a", "log_lik"]


# Only the simulation matters here. A smooth σ from the prior can be too wild to fit.
@pytest.mark.filterwarnings("ignore:100% of the trials failed")
@pytest.mark.parametrize("shape", ["coupled coordinates", "grouped smooths in two slots"])
def test_reported_parameters_lead_back_to_the_same_truth(shape):
    arguments = {"n_sims": 1, "seed": 1, "sample_kwargs": {"method": "laplace"}}
    result = gdpar.gdpar_sbc(data=general_data(), **SHAPES[shape], **arguments)
    truth, data = result.regenerate(0)
    study = replace(result.trials.study, generator=lambda seed, names: (given, data))
    given = {label: np.array(value) for label, value in truth.items()}
    assert study.simulate(0).truth == pytest.approx(truth, rel=1e-6)


def test_a_fit_brings_its_frozen_priors_and_its_sampler():
    data = X.assign(y=1000 + 50 * X.x + 20 * X.z)
    fit = gdpar.gdpar("y ~ x", data, sampler="nuts", seed=1)
    result = gdpar.gdpar_sbc(fit, n_sims=3, seed=1)
    assert result.trials.study.problem.model.prior == fit.prior
    assert "independence" not in result.samplers
    with pytest.raises(gdpar.GdparInputError, match="proper prior"):
        gdpar.gdpar_sbc(gdpar.gdpar("y ~ x", data, path="vcm"))


def test_too_few_effective_draws_are_doubled_and_then_flagged():
    short = {"chains": 1, "iter_sampling": 99, "max_treedepth": 1, "adapt_delta": 0.999}
    assert (sbc(2, sample_kwargs=short).table["warning_code"] % 2 == 1).any()
    table = sbc(4, sample_kwargs={"chains": 1, "iter_sampling": 99}).table
    assert (table["ess_bulk"] >= 99).all()


@pytest.mark.parametrize(("family", "cause"), [("poisson", "overflows"), ("beta", "rounds")])
def test_failed_trials_keep_their_rows(family, cause):
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="inconclusive"):
        result = sbc(12, family=family, prior=prior(30))
    failed = result.table.query("error != 'no error'")
    assert result.verdict == "inconclusive" and len(result.table) == 12 * len(result.tests)
    assert failed["rank_statistic"].isna().all() and failed["error"].str.contains(cause).any()


def test_processes_and_dask_give_the_serial_table():
    from distributed import Client

    serial = sbc().table
    pd.testing.assert_frame_equal(sbc(cores=2).table, serial)
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    cluster = Client(processes=False, n_workers=1, threads_per_worker=2, **local)
    with cluster, joblib.parallel_config(backend="dask"):
        pd.testing.assert_frame_equal(sbc().table, serial)


def test_a_run_resumes_from_wherever_it_was_cut(tmp_path):
    def odd(draw, y):
        return {'=1+1,"é"\n#': draw["sigma"] ** 2}

    path = tmp_path / "run.csv"
    whole = sbc(4, output_csv=path, functionals=odd).table
    content = path.read_bytes()
    assert b"'=1+1" in content
    for cut in (content.rindex("é".encode()) + 1, content.rindex(b"#"), len(content) // 2, -3):
        path.write_bytes(content[:cut])
        resumed = sbc(4, output_csv=path, functionals=odd, resume=True, seed=None)
        pd.testing.assert_frame_equal(resumed.table, whole, check_exact=True)
        assert path.read_bytes() == content


def test_an_interrupt_loses_only_the_trial_in_hand(tmp_path, monkeypatch):
    path, calls, redraw = tmp_path / "run.csv", [], model_study.redraw

    def counted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return redraw(*arguments)

    monkeypatch.setattr(model_study, "redraw", counted)
    with pytest.raises(KeyboardInterrupt):
        sbc(4, output_csv=path)
    assert set(pd.read_csv(path, comment="#")["trial"]) == {0, 1}
    resumed = sbc(5, output_csv=path, resume=True).table
    assert len(calls) == 6
    pd.testing.assert_frame_equal(resumed, sbc(5).table)


@pytest.mark.parametrize(
    "change",
    [{}, *({"resume": True, **c} for c in ({"seed": 2}, {"theta": 2}, {"n_ranks": 19}))],
)
def test_a_file_is_never_lost_by_accident(tmp_path, change):
    sbc(1, output_csv=(path := tmp_path / "run.csv"))
    content = path.read_bytes()
    with pytest.raises(gdpar.GdparInputError, match="overwrite=True"):
        sbc(2, output_csv=path, **change)
    assert path.read_bytes() == content
    sbc(2, output_csv=path, overwrite=True)
    assert pd.read_csv(path, comment="#")["trial"].nunique() == 2


def test_the_stored_format_is_read_and_others_are_refused():
    folder = Path(__file__).parents[2] / "data"
    journal = TrialJournal.open(folder / "sbc_1.csv", False, True)
    assert journal.settings["seed"] == 1 and journal.rows[0][:2] == (0, "theta_ref")
    with pytest.raises(gdpar.GdparInputError, match="first line"):
        TrialJournal.open(folder / "snapshot_1.json", False, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior": None}, "lacks the outcome"),
        ({"anchor": "empirical_y"}, "lacks the outcome"),
        ({"weights": 2}, "weighted"),
        ({"var_names": ["thetaref"]}, "theta_ref"),
        ({"ignored_var_names": ["log_lik"]}, "always ranked"),
        ({"sample_kwargs": {"chain": 2}}, "chains"),
        ({"n_ranks": 501}, "500 draws"),
        ({"n_sims": 10**7}, "limit"),
        ({"resume": True}, "output_csv"),
        ({"measured_data": {"y": float}}, "posterior_stan_file"),
        ({"prior_predictive_fun": lambda seed: generate(None)}, "its `seed` alone"),
        ({"prior_predictive_fun": lambda seed: {"y": np.ones(50)}}, "lacks theta_ref"),
        ({"prior_predictive_fun": lambda seed: generate(seed) | {"y": [1]}}, "50 values"),
        ({"functionals": lambda draw, y: {"sigma": 1}}, "another name"),
        ({"prior_sds_fun": lambda: {"sgma": 1}}, "sigma"),
    ],
)
def test_bad_arguments_are_named_before_any_fit(arguments, message, monkeypatch):
    monkeypatch.delattr(model_study, "redraw")
    with pytest.raises(gdpar.GdparInputError, match=message):
        sbc(**arguments)


@pytest.mark.parametrize("partial", [-2, -0.5, 0.5, 2])
def test_reported_correlations_lead_back_to_the_internal_values(partial):
    problem = problem_of(general_data(), **LATENT_SHAPES["group effects across outcomes"])
    study, values = model_study.ModelStudy(problem, None, None, None), problem.model.start.copy()
    values[[block.start for block in problem.model.blocks if block.role == "hyper"]] = partial
    given = {label: row[0] for label, row in study._labelled(values[:, None]).items()}
    assert study._values(given)[:, 0] == pytest.approx(values, abs=1e-6)
    with np.errstate(all="ignore"), pytest.raises(gdpar.GdparNumericalError, match="range"):
        study._values(dict.fromkeys(given, -1.0))
