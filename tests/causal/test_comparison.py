import sys

import numpy as np
import pandas as pd
import pytest
from audit_figures import R
from trial_data import arms, bridge, effect, fit_arms, study

import gdpar
from gdpar import gdpar_compare_meta_learners as compare
from gdpar import gdpar_meta_learner_adapter as adapter
from gdpar.causal.comparison import Concordance
from gdpar.causal.covariates import Coding

GRID = pd.DataFrame({"x": [-1.0, 0, 1], "z": 0.0, "kind": ["c", "b", "c"]})
DATA = {"X": study()[["x", "z", "kind", "m"]], "T": study().arm, "Y": study().y}


def lines(X, Y, T, X_newdata, level, seed_run):
    """A T-learner of straight lines in x."""
    state = np.polyfit(X.x[T == 1], Y[T == 1], 1) - np.polyfit(X.x[T == 0], Y[T == 0], 1)
    return along(state, X_newdata, level) | {"state": state}


def along(state, X_newdata, level):
    return {"cate_mean": np.polyval(state, X_newdata.x)}


LINES = adapter("lines", lines, along)


def spy(seen):
    def record(**given):
        seen.update(given)
        return {"cate_mean": np.zeros(len(given["X_newdata"]))}

    return adapter("spy", record)


def test_concordance_matches_r():
    case = R["concordance"]
    found = Concordance.of({name: case["cate_mean"][name] for name in case["method_order"]})
    for name in ("rmse", "pearson", "mad"):
        np.testing.assert_allclose(getattr(found, name), np.array(case[name], float), atol=1e-12)


def test_learners_see_the_models_covariates_and_nothing_else():
    seen = {}
    found = compare(bridge(), [spy(seen), LINES], GRID, seed=7)
    assert list(seen["X"].columns) == ["x", "z", "kind"] and seen["seed_run"] == 7
    assert seen["X_newdata"].dtypes.equals(seen["X"].dtypes)
    assert list(seen["Y"][seen["T"] == 1]) == list(study().y[study().arm])
    summary = found.summary()
    assert list(summary.ate_table.method) == ["bridge", "spy", "lines"]
    own = bridge().predict(GRID).summary()
    assert list(summary.ate_table.iloc[0, 1:]) == pytest.approx([own.ate, *own.ate_ci])
    assert summary.ate_table.ate_lower[1:].isna().all()
    assert len(summary.metrics) == 6 and len(summary.timing) == 2
    assert "lines" in repr(found) and "Timing" in repr(summary)


def test_the_bridge_is_always_evaluated_at_the_rows_and_on_the_outcome_scale():
    fits, other = arms("visits ~ x", family="poisson"), GRID.assign(x=[1.2, 1.4, 1.6])
    linked = gdpar.gdpar_causal_bridge(*fits, GRID, type="theta_i")
    data = DATA | {"X": study()[["x"]], "Y": study().visits, "X_newdata": other}
    for rows, found in [
        (GRID, compare(linked, [LINES])),
        (other, compare(linked, [LINES], other)),
        (other, compare(linked, [LINES], data=data)),
        (other, compare(linked, [LINES]).predict(other)),
    ]:
        expected = gdpar.gdpar_causal_bridge(*fits, rows).cate_mean
        assert found.bridge_cate.cate_mean == pytest.approx(expected)
        assert found.external["lines"].cate_mean == pytest.approx(expected, abs=0.1)


def test_added_covariates_weights_trials_and_outcomes_reach_the_learner():
    seen = {}
    found = compare(bridge(), [spy(seen)], data=DATA)
    assert list(seen["X_newdata"].m) == list(study().m)
    assert np.corrcoef(found.bridge_cate.cate_mean, effect(study()))[0, 1] > 0.99
    fits = fit_arms("hits ~ x", family="binomial", trials="m", weights="w")
    compare(gdpar.gdpar_causal_bridge(*fits), [spy(seen)], GRID, trials=7)
    assert seen["sample_weight"].sum() == study().w.sum()
    assert list(seen["X_newdata"]["(trials)"]) == [7] * 3
    both = gdpar.gdpar_causal_bridge(*arms("cbind(visits, y) ~ x"))
    assert compare(both, [LINES], coord="y").comparison.rmse.loc["bridge", "lines"] < 0.05


def test_predict_reuses_the_state_or_else_refits():
    found = compare(bridge(), {"kept": LINES, "refitted": adapter("lines", lines)})
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="'refitted' has no predict_fun"):
        again = found.predict(GRID, level=0.5)
    assert again.comparison.rmse.loc["kept", "refitted"] == 0 and again.level == 0.5
    assert again.external["kept"].state is found.external["kept"].state
    doubled = found.predict(GRID, data=DATA | {"X": study()[["x"]], "Y": 2 * study().y})
    assert doubled.external["kept"].cate_mean == pytest.approx(2 * again.external["kept"].cate_mean)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "must return a dict"),
        ({"cate_mean": [1, 2]}, r"shape \(3,\)"),
        ({"cate_mean": ["a"] * 3}, "numbers"),
        ({"cate_mean": [np.nan] * 3}, "finite"),
        ({"cate_mean": [0] * 3, "cate_ci": [[1, -1]] * 3}, "lower ends"),
    ],
)
def test_one_failure_loses_nothing(result, message):
    broken = adapter("broken", lambda **_: result)
    with pytest.warns(gdpar.GdparDiagnosticWarning, match=message):
        found = compare(bridge(), [broken, LINES], GRID)
    assert isinstance(found.external["broken"].error, gdpar.GdparInputError)
    assert list(found.comparison.rmse["bridge"].isna()) == [False, True, False]
    with pytest.raises(gdpar.GdparInputError, match=message):
        compare(bridge(), [broken], GRID)


def test_missing_packages_are_named_before_any_work(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "econml", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    seen = {}
    for needy, message in [
        (gdpar.gdpar_adapter_grf(), r'pip install "gdpar\[causal\]"'),
        (gdpar.gdpar_adapter_econml(), r'pip install "gdpar\[causal\]"'),
        (adapter("r", lines, requires_r="grf"), "install.packages"),
    ]:
        with pytest.raises(gdpar.GdparMissingDependencyError, match=message):
            compare(bridge(), [spy(seen), needy])
    assert not seen


def test_categories_are_coded_as_in_r():
    coding = Coding.learn({"f": list("bab"), "x": [1, 2, 3], "g": list("uvw")})
    assert coding.matrix({"g": ["w"], "f": ["a"], "x": [5]}).tolist() == [[1, 0, 5, 0, 1]]
    with pytest.raises(gdpar.GdparInputError, match="'q'"):
        coding.matrix({"g": ["q"], "f": ["a"], "x": [5]})


@pytest.mark.slow
@pytest.mark.filterwarnings("error:lbfgs failed")
def test_econml_does_not_depend_on_the_units_of_covariates():
    from sklearn.linear_model import LogisticRegression, Ridge

    fit = gdpar.gdpar_adapter_econml("CausalForestDML", 60, Ridge(), LogisticRegression())
    X = DATA["X"]
    plain, rescaled = (
        fit.fit_predict_fun(**DATA | {"X": own}, X_newdata=own[:20], level=0.9, seed_run=1)
        for own in (X, X.assign(x=X.x / 4096, z=X.z * 2**20))
    )
    assert rescaled["cate_mean"] == pytest.approx(plain["cate_mean"])


def test_the_real_forests_recover_the_effect():
    from econml.dml import CausalForestDML
    from econml.grf import CausalForest
    from sklearn.linear_model import LinearRegression, LogisticRegression

    dml = gdpar.gdpar_adapter_econml(
        "CausalForestDML", 60, LinearRegression(), LogisticRegression()
    )
    found = compare(bridge(), [dml, gdpar.gdpar_adapter_grf(99, seed=5)], seed=1)
    truth = effect(found.newdata)
    for own, kind in zip(found.external.values(), (CausalForestDML, CausalForest), strict=True):
        assert isinstance(own.state.model, kind) and own.native_ci
        assert own.state.model.random_state == 1
        assert np.sqrt(np.mean((own.cate_mean - truth) ** 2)) < 0.25 * truth.std()
        assert ((own.cate_ci[:, 0] < truth) & (truth < own.cate_ci[:, 1])).mean() > 0.7
    own = found.external["econml"]
    model, X = own.state.model, own.state.coding.matrix(found.newdata)
    assert model.discrete_treatment and own.cate_mean == pytest.approx(model.effect(X))
    assert pytest.approx(np.array(model.effect_interval(X, alpha=0.05))) == own.cate_ci.T
    assert own.ate_ci == pytest.approx(np.array(model.ate_interval(X, alpha=0.05)))
    again = found.predict(found.newdata[:5])
    for label, own in found.external.items():
        assert again.external[label].cate_ci == pytest.approx(own.cate_ci[:5])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: adapter("", lines), "name"),
        (lambda: adapter("a", None), "fit_predict_fun"),
        (lambda: adapter("a", lines, 3), "predict_fun"),
        (lambda: adapter("a", lines, requires_py=[3]), "requires_py"),
        (lambda: gdpar.gdpar_adapter_econml(n_estimators=50), "multiple of 4"),
        (lambda: gdpar.gdpar_adapter_econml("DRLearner"), "not available"),
        (lambda: gdpar.gdpar_adapter_grf(sample_fraction=0.6), "sample_fraction"),
        (lambda: compare(arms()[0], [LINES]), "bridge"),
        (lambda: compare(bridge(), []), "methods"),
        (lambda: compare(bridge(), [LINES, LINES]), "labelled apart"),
        (lambda: compare(bridge(), {"bridge": LINES}), "labelled apart"),
        (lambda: compare(bridge(), [LINES], data=study()), "a dict with X, T and Y"),
        (lambda: compare(bridge(), [LINES], data=DATA | {"T": study().site}), "0 or 1"),
        (lambda: compare(bridge(), [LINES], data=DATA | {"Y": [1, 2]}), "`Y`"),
        (lambda: compare(bridge(), [LINES], data=DATA | {"X": study()}), "'arm' is the treatment"),
        (lambda: compare(bridge(), [LINES], GRID, DATA), "no column 'm'"),
        (lambda: compare(bridge(), [LINES], GRID, DATA | {"X_newdata": GRID}), "rows once"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(gdpar.GdparError, match=message):
        call()


def test_adapters_are_recognised():
    assert gdpar.is_gdpar_meta_learner_adapter(LINES) and "lines" in repr(LINES)
    assert not gdpar.is_gdpar_meta_learner_adapter(lines)
