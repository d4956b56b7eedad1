import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from shaped_fits import quick
from shapes import QUADRATIC
from workflow_fits import DATA, fitted

import gdpar
from gdpar import GdparInputError, gdpar_compare, gdpar_kfold, gdpar_loo
from gdpar.checking.compare import stacking

R = json.loads((Path(__file__).parents[1] / "data" / "r_posteriors.json").read_text("utf-8"))
pytestmark = pytest.mark.filterwarnings("ignore::gdpar.GdparDiagnosticWarning")


@pytest.mark.parametrize("name", R["cases"])
def test_loo_matches_r(name):
    case = R["cases"][name]
    first, *others = case["formula"]
    fit = quick(
        R["data"],
        formula=gdpar.gdpar_bf(first, *others) if others else first,
        family=case["family"],
        group=case.get("group"),
        W=QUADRATIC if "W" in case else None,
        prior=gdpar.gdpar_prior(autoscale=False),
        chains=4,
        iter_sampling=10_000,
    )
    loo = gdpar_loo(fit)
    # R's 4,000 draws leave a Monte Carlo error of up to 0.15. Ours must add little to it.
    assert loo.elpd_loo == pytest.approx(case["elpd_loo"], abs=0.35)
    assert loo.p_loo == pytest.approx(case["p_loo"], abs=0.35)


@pytest.mark.parametrize("r_eff", [0.3, 1.0, 9.0])
def test_pointwise_values_are_those_of_arviz(r_eff):
    fit = quick(DATA, formula="y ~ x1 + f", iter_sampling=1000)
    log_lik, loo = fit.log_lik().T, gdpar_loo(fit, r_eff=r_eff)
    weights, shape = array_stats.psislw(log_lik.copy(), r_eff=r_eff)
    expected = logsumexp(weights + log_lik, axis=1)
    smoothed = loo.pareto_k.to_numpy() != 0
    assert 0 < smoothed.sum() < 60 and shape[~smoothed].max() < 0.7
    assert_allclose(loo.pointwise["elpd_loo"][smoothed], expected[smoothed])
    assert_allclose(loo.pareto_k[smoothed], shape[smoothed], atol=1e-9)
    assert_allclose(loo.pointwise["elpd_loo"], expected, atol=1e-3)
    assert loo.se == pytest.approx(np.sqrt(240) * loo.pointwise["elpd_loo"].std())


def test_cells_are_ordered_by_row_then_outcome():
    fit = fitted("two coordinates of different families")
    cells, subjects = gdpar_loo(fit, "cell").pointwise, gdpar_loo(fit).pointwise
    assert list(cells.index[:3]) == [("r0", "y"), ("r0", "y2"), ("r1", "y")]
    sums = cells["elpd_loo"].to_numpy().reshape(-1, 2).sum(axis=1)
    assert np.median(np.abs(sums - subjects["elpd_loo"])) < 0.01


def test_a_weight_of_two_is_the_row_written_twice():
    data = DATA[:60].assign(n=np.arange(60) % 3)
    arguments = {"formula": "y ~ x1", "iter_sampling": 2000}
    weighted = gdpar_loo(quick(data, weights="n", **arguments))
    written = gdpar_loo(quick(data.loc[data.index.repeat(data.n)], **arguments))
    assert_allclose(weighted.estimates, written.estimates, atol=0.3)


def test_an_influential_row_is_named():
    fit = quick(DATA[:30].assign(y=np.r_[DATA.y[:29], 40]), formula="y ~ x1", iter_sampling=1000)
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="r29"):
        assert gdpar_loo(fit).warnings


def test_kfold_with_a_fold_for_each_row_is_loo():
    fit = quick(DATA[:25], formula="y ~ x1", iter_sampling=1000)
    assert gdpar_kfold(fit, 25, seed=0).elpd_kfold == pytest.approx(
        gdpar_loo(fit).elpd_loo, abs=0.4
    )


def test_kfold_by_group_predicts_as_a_fit_that_never_saw_the_group():
    arguments = {"formula": "y ~ x1", "group": "~ g", "iter_sampling": 2000}
    found = gdpar_kfold(quick(DATA, **arguments), 4, by="group", seed=0).pointwise
    assert (found.groupby(DATA.g)["fold"].nunique() == 1).all()
    held = found["fold"] == 1
    with pytest.warns(gdpar.GdparUnseenGroupWarning):
        log_lik = quick(DATA[~held], **arguments).log_lik(DATA[held], seed=0)
    expected = logsumexp(log_lik, axis=0) - np.log(4000)
    assert found["elpd_kfold"][held].mean() == pytest.approx(expected.mean(), abs=0.05)


def test_kfold_keeps_together_rows_whose_label_is_outside_the_model():
    fit = quick(DATA, formula="y ~ x1")
    folds = gdpar_kfold(fit, 2, by=DATA.g, seed=0).pointwise["fold"]
    assert folds.nunique() == 2 and (folds.groupby(DATA.g).nunique() == 1).all()
    with pytest.raises(gdpar.GdparInputError, match=r"data\['g'\]"):
        gdpar_kfold(fit, by="g")


@pytest.mark.slow
def test_processes_give_the_same_numbers():
    fit = fitted("two coordinates of different families")
    serial, spread = (gdpar_kfold(fit, 2, seed=1, n_jobs=n).pointwise for n in (None, 2))
    assert_array_equal(serial, spread)
    assert_allclose(gdpar_loo(fit, cores=2).pointwise, gdpar_loo(fit).pointwise, atol=1e-9)


def test_compare_ranks_the_true_model_first():
    table = gdpar_compare({"empty": fitted("no terms"), "true": fitted("grouped a, b and W")})
    assert list(table.index) == ["true", "empty"]
    assert table.loc["empty", "elpd_diff"] < -5 * table.loc["empty", "se_diff"] < 0
    assert table.loc["true", "weight"] > 0.95


def test_stacking_recovers_a_mixture():
    densities = np.log([[0.9, 0.1], [0.1, 0.9], [0.2, 0.2]])
    assert_allclose(stacking(densities, np.array([66.0, 34.0])), [0.7, 0.3, 0], atol=1e-5)


def test_a_model_of_log_y_is_the_lognormal_model():
    logged = quick(DATA, formula="log(y2) ~ x1")
    table = gdpar_compare([logged, quick(DATA, formula="y2 ~ x1", family="lognormal")])
    assert_allclose(table["elpd_diff"], 0, atol=0.5)
    expected = gdpar_loo(logged).elpd_loo - np.log(DATA.y2).sum()
    assert table.loc["model1", "elpd"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"data": DATA[1:]}, "same complete rows"),
        ({"data": DATA[::-1].reset_index(drop=True)}, "cannot be paired"),
        ({"formula": "y2 ~ 1"}, "outcomes differ"),
        ({"formula": "abs(y) ~ 1"}, "one-to-one"),
        ({"formula": "I(y > 1) ~ 1", "family": "bernoulli"}, "probabilities"),
        ({"weights": "w"}, "weights"),
    ],
)
def test_compare_refuses_other_data(other, reason):
    with pytest.raises(GdparInputError, match=reason):
        gdpar_compare([fitted("no terms"), quick(**{"data": DATA, "formula": "y ~ 1"} | other)])


def two_orders():
    """Both have the same sequence of outcomes."""
    data = DATA.assign(hit=(DATA.y > DATA.y.median()).astype(int))
    return data.sort_values(["hit", "x1"]), data.sort_values(["hit", "x2"])


def logistic(data, terms="x1"):
    return quick(data, formula=f"hit ~ {terms}", family="bernoulli")


def test_compare_pairs_rows_by_label():
    one, other = two_orders()
    renumbered, rescaled = one.reset_index(drop=True), other.assign(x1=3 * other.x1)
    for rows in (other, one[::-1], renumbered, rescaled):
        assert gdpar_compare([logistic(one), logistic(rows)])["se_diff"].max() < 0.1
    tables = [gdpar_compare([logistic(one), logistic(rows, "x2")]) for rows in (one, other)]
    assert_allclose(*tables, atol=0.1)


def test_folds_cells_and_jacobians_follow_their_rows():
    model = {"formula": "cbind(y, y2) ~ x1", "iter_sampling": 1000}
    fits = [quick(rows, **model) for rows in (DATA, DATA[::-1])]
    assert gdpar_compare([gdpar_loo(fit, "cell") for fit in fits])["se_diff"].max() < 0.2
    fits = [quick(DATA, formula="y2 ~ x1", family="lognormal")]
    fits.append(quick(DATA[::-1], formula="log(y2) ~ x1"))
    scores = [gdpar_kfold(fit, folds=pd.Series(DATA.g % 2), seed=0) for fit in fits]
    assert gdpar_compare(scores)["se_diff"].max() < 0.5


def test_rows_that_cannot_be_paired_are_refused():
    one, other = two_orders()
    stale = [logistic(rows.reset_index(drop=True)) for rows in (one, other)]
    subsets = [logistic(one.iloc[1:]), logistic(one.drop(one.index[9]), "x2")]
    for fits in (stale, subsets):
        with pytest.raises(GdparInputError, match="cannot be paired"):
            gdpar_compare(fits)


def test_compare_needs_the_same_folds():
    fit = fitted("no terms")
    first = gdpar_kfold(fit, 2, seed=0)
    again = gdpar_kfold(fitted("groups alone"), folds=first.pointwise["fold"], seed=0)
    assert gdpar_compare([first, again]).index[0] == "model2"
    for other in (fit, gdpar_kfold(fit, folds=pd.Series(DATA.g % 2), seed=0)):
        with pytest.raises(GdparInputError, match="cannot be compared"):
            gdpar_compare([first, other])
