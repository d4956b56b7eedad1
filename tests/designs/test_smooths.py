import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from shapes import general_data, problem_of

import gdpar
from gdpar.data.design import Design
from gdpar.data.splines import PSpline

DATA = general_data()
Z = np.linspace(0, 1, 200)


def design_of(terms, data=DATA, **arguments):
    return problem_of(data, formula=f"y ~ {terms}", **arguments).design


@given(st.integers(1, 4), st.integers(1, 4), st.integers(5, 30), st.booleans())
def test_the_penalty_is_the_sum_of_squared_differences(degree, order, k, cyclic):
    intervals = k if cyclic else k - degree
    spline = PSpline(tuple(np.linspace(0, 1, intervals + 1)), degree, order, cyclic)
    knots = np.arange(-degree, intervals + degree + 1) / intervals
    c = np.random.default_rng(k).standard_normal(k)
    curve = BSpline(knots, np.resize(c, intervals + degree), degree)(Z)
    ours = np.linalg.lstsq(spline(Z), curve)[0]
    assert_allclose(spline(Z) @ ours, curve, atol=1e-8)
    differences = np.diff(np.resize(c, k + order) if cyclic else c, order)
    assert_allclose(np.square(ours[spline.free :]).sum(), differences @ differences, rtol=1e-7)


@pytest.mark.parametrize("adaptive", [False, True])
def test_uneven_knots_leave_a_line_free(adaptive):
    values = PSpline((0, 0.05, 0.1, 0.5, 1), 3, 2, False, adaptive)(Z)
    assert_allclose(values[:, 0], 1)
    assert_allclose(np.diff(values[:, 1], 2), 0, atol=1e-12)


@given(st.integers(1, 4), st.integers(1, 4))
def test_on_even_knots_the_adaptive_penalty_is_the_plain_one(degree, order):
    plain, adaptive = (PSpline(tuple(Z[::20]), degree, order, False, a) for a in (False, True))
    assert_allclose(adaptive(Z), plain(Z), atol=1e-8)


def test_curves_run_straight_or_wrap_beyond_the_range():
    straight, cyclic = (PSpline(tuple(np.linspace(2, 4, 7)), 3, 2, c) for c in (False, True))
    slope = (straight(np.array([4.0])) - straight(np.array([4 - 1e-7]))) / 1e-7
    beyond = straight(np.array([4.0, 5, 6]))
    assert_allclose(np.diff(beyond, axis=0), [slope[0]] * 2, atol=1e-4)
    assert_allclose(cyclic(Z + 2.5), cyclic(Z - 1.5), atol=1e-10)


@pytest.mark.parametrize(
    ("terms", "free", "penalties"),
    [
        ("s(x1)", 1, [8]),
        ("x2 + s(x1, by=x2)", 2, [8]),
        ("s(x1, by=f, k=6)", 5, [4, 4, 4]),
        ("s(x1, by=f, k=6) - f", 3, [4, 4, 4]),
        ("s(x1, bs='cc', range=(0, 2 * pi))", 0, [9]),
        ("s(log(m), k=5, order=1)", 0, [4]),
        ("s(x1, knots=c(-5, -1, 0, 5))", 1, [4]),
        ("te(x1, x2)", 3, [6, 6, 9]),
        ("te(x1, x2, k=c(4, 6), bs=c('ps', 'cc'), range=c(-5, 5, 0, 6))", 1, [2, 10, 10]),
    ],
)
def test_columns_are_counted_centred_and_stored(terms, free, penalties):
    problem = problem_of(DATA, formula=f"y ~ {terms}")
    learned, columns = problem.design.slots[0].a, problem.rows.slots[0].a
    assert (learned.free, [p.size for p in learned.penalties]) == (free, penalties)
    assert_allclose(columns.mean(axis=0), 0, atol=1e-10)
    for penalty in learned.penalties:
        assert_allclose(columns[:, penalty.span].var(axis=0).sum(), 1)
    header, arrays = problem.design.to_state()
    restored = Design.from_state(json.loads(json.dumps(header)), arrays)
    assert restored.slots[0].a.curves == learned.curves
    assert_allclose(restored.rows(DATA.iloc[5:6]).slots[0].a, columns[5:6], atol=1e-10)


def test_new_rows_outside_the_range_warn():
    with pytest.warns(gdpar.GdparWarning, match="'x1' has 1 of 2 values outside"):
        design_of("s(x1)").rows({"x1": [0.0, 50.0]})


def test_incomplete_rows_are_dropped_before_the_range_is_learned():
    gappy = DATA.assign(x2=DATA.x2.where(DATA.x1 < 1))
    design = design_of("s(x1, by=x2)", gappy, na_action="drop")
    assert design.memory == design_of("s(x1, by=x2)", gappy.dropna()).memory


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(x1, k=3)", "larger than the degree"),
        ("s(x1, k=4, order=4)", "the order"),
        ("s(x1, k=4.5)", "whole number"),
        ("s(x1, k=1e9)", "whole number from"),
        ("s(x1, k=c(5, 6))", "takes one value"),
        ("s(x1, k=m)", "written out"),
        ("s(m)", "'m' has 8"),
        ("s(f)", "must hold numbers"),
        ("s(1 / (m - 1), k=4)", "na_action"),
        ("s(x1, bs='tp')", "Leave it out"),
        ("s(x1, bs='zz')", "'ps', 'cc'"),
        ("s(m, bs='cc', k=5)", "needs the period of 'm'"),
        ("te(x1, x2, bs=c('ps', 'cc'))", "period of 'x2'.*four numbers"),
        ("s(x1, lam=0)", "`lam` must"),
        ("s(x1, range=(1, 0))", "`range` must"),
        ("s(x1, range=(50, 60))", "outside the range"),
        ("s(x1, knots=c(0, 1, 1))", "must increase"),
        ("s(x1, k=5, knots=c(0, 1))", "alone"),
        ("s(x1, df=3)", "the arguments are"),
        ("s(x1, x2)", "takes one variable"),
        ("te(x1, x1)", "the same"),
        ("s(x1):f", "interaction"),
        ("s(x1) + s(x1, k=5)", "twice"),
        ("log(s(x1))", "term of its own"),
    ],
)
def test_bad_smooths_are_refused(terms, message):
    with pytest.raises(gdpar.GdparInputError, match=message):
        design_of(terms)


def test_smooths_belong_in_a_and_b():
    with pytest.raises(gdpar.GdparInputError, match="belongs in a"):
        design_of("W(s(x1))", W=gdpar.W_basis("polynomial"))
    with pytest.raises(gdpar.GdparInputError, match="belongs in a"):
        design_of("x1", group="~ g", group_covariates="~ s(z, k=4)")


@pytest.mark.parametrize("terms", ["x1 + s(x1)", "a(s(x1)) + b(s(x1))", "s(x1) + te(x1, x2)"])
def test_the_unpenalised_columns_must_be_identified(terms):
    with pytest.raises(gdpar.GdparIdentifiabilityError, match="already holds its straight line"):
        design_of(terms)


def test_a_factor_that_describes_groups_can_still_have_curves():
    data = DATA.assign(arm=np.where(DATA.g < 4, "old", "new"))
    with pytest.raises(gdpar.GdparIdentifiabilityError, match=r"by=f\) - f"):
        design_of("s(x1, by=arm)", data, group="~ g")
    design = design_of("s(x1, by=arm) - arm", data, group="~ g", group_covariates="~ arm")
    assert len(design.slots[0].a.curves) == 2


def test_none_stands_for_an_option_left_out():
    spelled = design_of("s(x1, by=None, k=6, range=None, knots=None, lam=None)")
    assert spelled.memory == design_of("s(x1, k=6)").memory


def test_a_level_with_one_row_is_named():
    data = general_data().assign(f=lambda d: ["lone", *d.f[1:]])
    with pytest.raises(gdpar.GdparInputError, match="level 'lone', whose 1 row cannot"):
        design_of("s(x1, by=f)", data)
