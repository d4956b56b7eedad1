"""gdpar_validity on whole fits."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.signal import lfilter
from shapes import family_data, general_data

import gdpar
from gdpar.checking.validity.report import _overall
from gdpar.families.registry import FAMILIES

EXPERIMENT = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "validity.py"))


def fitted(data, formula="y ~ x1 + x2", path="vcm", **arguments):
    return gdpar.gdpar(formula, data, path=path, seed=1, verbose=False, **arguments)


def validity(fit, *arguments, **keywords):
    return gdpar.gdpar_validity(fit, *arguments, **{"n_sim": 199, "seed": 1} | keywords)


def simulate(violation, family="gaussian"):
    return EXPERIMENT["simulate"](family, violation, np.random.default_rng(0))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_correct_models_are_rarely_rejected(family):
    rates = EXPERIMENT["rejections"]("vcm", family, None, 40)
    assert rates.max() <= 0.15 and rates.sum() > 0


@pytest.mark.parametrize("path", ["bayes", "vcm"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("violation", ["HOM", "REG", "CLOS"])
def test_each_violation_fails_its_own_test(path, family, violation):
    data = simulate(violation, family)
    found = validity(fitted(data, path=path, family=family), data.time)
    row = found.table.set_index("condition").loc[violation]
    assert (row["verdict"], found.verdict) == ("fail", "invalid")
    assert row["advice"] in repr(found) and "invisible" in found._repr_html_()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_smooths_do_not_hide_a_shift_of_the_extremes(family):
    assert EXPERIMENT["rejections"]("smooths", family, "CLOS", 20)["CLOS"] >= 0.8


def test_a_curve_that_all_rows_show_is_no_shift():
    assert EXPERIMENT["rejections"]("smooths", "gaussian", "strong curve", 20)["CLOS"] <= 0.15
    for truth, said in (("strong curve", "can bend"), (None, "with the plain terms")):
        assert said in validity(fitted(simulate(truth), "y ~ s(x1) + s(x2)")).caveats[-1]


def test_the_details_point_at_the_cause():
    found = validity(fitted(simulate("HOM"))).mixture
    assert found.weights[1] == pytest.approx(0.3, abs=0.06)
    data = simulate("REG").assign(day=pd.date_range("2020-01-01", periods=500))
    data = data.sample(frac=1, random_state=0)
    found = validity(fitted(data), "day", data=data)
    assert abs(found.change_point - data.day[300]) < pd.Timedelta(days=25)
    assert found.mixture.memberships.index.equals(data.index)
    data = simulate("CLOS")
    extremes = validity(fitted(data)).extremes
    assert len(extremes) == 25 and extremes["residual"].mean() > 0.5


def test_small_groups_keep_the_size_of_the_tests():
    rng, found = np.random.default_rng(0), []
    for _ in range(30):
        g, x = rng.permutation(300) // 3, rng.standard_normal(300)
        data = {"g": g, "x": x, "y": rng.standard_normal(100)[g] + x + rng.normal(0, 0.5, 300)}
        found.append(validity(fitted(data, "y ~ x", group="~ g"), np.arange(300), seed=rng).table.p)
    assert (np.abs(np.mean(found, axis=0) - 0.5) < 0.16).all()  # three standard errors


@pytest.mark.parametrize("term", ["(1 + x1 | g) + (1 | h)", "latent(rw1(g)) + (1 | h)"])
def test_other_terms_keep_the_size_and_the_power(term):
    rng, g, h = np.random.default_rng(0), np.arange(500) % 25, np.arange(500) % 7

    def p_values(step):
        x1, x2 = rng.standard_normal((2, 500))
        y = x1 + x2 + rng.standard_normal(25).cumsum()[g] + rng.standard_normal(7)[h]
        y += ("x1" in term) * rng.standard_normal(25)[g] * x1 + step * (np.arange(500) > 250)
        data = {"x1": x1, "x2": x2, "g": g, "h": h, "y": rng.normal(y)}
        return validity(fitted(data, f"y ~ x1 + x2 + {term}"), np.arange(500)).table.p

    null = np.array([p_values(0) for _ in range(15)])
    assert np.isfinite(null).all() and (null <= 0.05).sum() <= 6
    assert p_values(1)[1] <= 0.01


def test_a_field_with_a_node_for_each_row_leaves_nothing_to_test():
    data = general_data().assign(t=np.arange(240))
    table = validity(fitted(data, "y ~ x1 + latent(rw1(t))"), "t").table.set_index("condition")
    assert table.advice[["REG", "CLOS"]].str.contains("almost every row").all()


def test_blocks_allow_for_serial_dependence():
    rng, found = np.random.default_rng(0), []
    for _ in range(20):
        x = rng.standard_normal(600)
        fit = fitted({"x": x, "y": x + lfilter([1], [1, -0.7], rng.standard_normal(600))}, "y ~ x")
        found.append([validity(fit, np.arange(600), block=b).table.p[1] for b in (1, 40, None)])
    alone, blocked, default = np.mean(np.array(found) <= 0.05, axis=0)
    assert alone > 0.5 and blocked <= 0.2 and default <= 0.2


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_is_tested(name):
    data, arguments = family_data(name, 300)
    table = validity(fitted(data, **arguments), np.arange(300)).table
    assert list(table.p.between(0.005, 1)) == [name != "bernoulli", True, True]


def test_weights_count_rows_and_units_do_not_matter():
    data = simulate(None)[:200].assign(w=np.arange(200) % 3)
    copies = data.loc[data.index.repeat(data.w)].reset_index(drop=True)
    expected = validity(fitted(data, weights="w"), data.time).table
    found = validity(fitted(copies.assign(y=copies.y * 1e4)), copies.time).table
    assert_frame_equal(found, expected, rtol=1e-3)
    with pytest.raises(gdpar.GdparUnsupportedFeatureError, match="whole numbers"):
        validity(fitted(data, weights=data.w / 2))


def test_what_cannot_be_tested_says_why():
    data = simulate(None).assign(s=lambda d: d.y > 1)
    found = validity(fitted(data, "s ~ 1", family="bernoulli"), np.zeros(500))
    assert found.verdict == "not tested" and found.table.advice.str.len().all()
    assert found.mixture is found.change_point is found.extremes is None
    table = validity(fitted(data), tail=0.01).to_frame()
    assert list(table.verdict[1:]) == ["not tested"] * 2 and "`time`" in table.advice[1]


def test_several_outcomes_need_a_coordinate():
    fit = fitted(general_data(), "cbind(y, y2) ~ a(x1) + b(x2)", group="~ g")
    assert validity(fit, coord="y2").table.verdict[0] == "fail"
    with pytest.raises(gdpar.GdparInputError, match="`coord`"):
        validity(fit)


def test_the_overall_verdict():
    assert _overall(["pass", "not tested", "pass"]) == "valid"
    assert _overall(["pass", "caution", "pass"]) == "conditionally valid"
    assert _overall(["caution", "caution", "pass"]) == _overall(["fail", "pass"]) == "invalid"


@pytest.mark.parametrize(
    "arguments",
    [
        {"tail": 0.7},
        {"alpha": 5},
        {"n_sim": 50},
        {"block": 10},
        {"block": 200, "time": np.arange(500)},
        {"time": np.arange(7)},
        {"time": "day"},
        {"seed": -1},
    ],
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(gdpar.GdparInputError, match=f"`{next(iter(arguments))}`"):
        validity(fitted(simulate(None)), **arguments)
