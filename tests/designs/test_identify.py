import numpy as np
import pytest
from numpy.testing import assert_allclose

import gdpar
from gdpar import GdparIdentifiabilityError, GdparInputError, W_basis, gdpar_check_identifiability
from gdpar.data.identify import check_design
from gdpar.data.learn import learn_design
from gdpar.families.resolve import resolve_families
from gdpar.spec.model import ModelSpec, SlotSpec


@pytest.fixture
def check(learn):
    def check(data, a="~x", *, anchor=0.0, skip=False, **arguments):
        design, rows = learn(data, a, **arguments)
        return check_design(design, rows, anchors=[anchor] * len(rows.slots), skip=skip)

    return check


def assert_figures(found, expected):
    for name in "lambda_min", "lambda_max":
        if name in expected:
            assert_allclose(getattr(found, name), expected[name], atol=1e-12)
    if expected.get("lambda_min", 0) > 1e-14 and "condition_number" in expected:
        assert_allclose(found.condition_number, expected["condition_number"])


@pytest.mark.filterwarnings("ignore::gdpar.errors.GdparDiagnosticWarning")
def test_reports_match_r(oracle):
    for name, case in oracle["identifiability"].items():
        spec, expected = dict(case["spec"]), case["r_report"]
        spec["W"] = W_basis(**spec["W"]) if "W" in spec else None
        report = gdpar_check_identifiability(
            gdpar.amm_spec(**spec), oracle["data"], case.get("theta_ref_init"), rigor=case["rigor"]
        )
        assert report.passed == case.get("right_passed", expected["passed"]), name
        if "r_is_wrong" in case:
            continue
        assert_figures(report, expected)
        assert list(report.column_labels) == expected.get("column_labels", [*report.column_labels])
        for i, direction in enumerate(expected.get("collinear_directions", [])):
            found = report.collinear_directions[i]
            assert list(found.columns) == direction["columns"]
            assert_allclose(abs(np.dot(found.coefficients, direction["coefficients"])), 1)
        for k, coordinate in enumerate(expected.get("per_k", [])):
            found = report.c4_bis.per_k[k]
            assert (found.coord, found.passed) == (coordinate["coord"], coordinate["passed"])
            assert list(found.shared_cols) == coordinate["shared_cols"]
            assert_figures(found, coordinate)


def test_group_aliasing_matches_r(check, oracle):
    for case in oracle["group_aliasing_C7"].values():
        arguments = {"a": case["a"], "y": "s", "group": case["group"]}
        if case["r_result"] == "accepted" or "r_is_wrong" in case:
            assert check(oracle["data"], **arguments).passed
            continue
        for skip in False, True:
            with pytest.raises(GdparInputError, match=r"gz.*group_covariates") as error:
                check(oracle["data"], **arguments, skip=skip)
            assert isinstance(error.value, GdparIdentifiabilityError)
            assert not error.value.report.passed


def test_group_aliasing_in_b_and_w(check, data):
    for terms in {"b": "~level"}, {"x": "~level", "W": W_basis()}, {"a": "~x + g"}:
        with pytest.raises(GdparIdentifiabilityError, match="group_covariates"):
            check(data, group="g", **terms)
    assert check(data, group="g", group_covariates="~level").passed
    with pytest.raises(GdparIdentifiabilityError, match="group_covariates:level"):
        check(data, group="g", group_covariates="~level + I(2 * level)")


@pytest.mark.parametrize("group", [None, "g"])
@pytest.mark.parametrize("autoscale", [False, True])
def test_the_error_names_the_user_s_columns(check, data, autoscale, group):
    data["b"] = 1e6 * (data.f == "b") - 1e-3 * data.z * 1e9
    arguments = {"a": "~x * h + f + z + b", "autoscale": autoscale, "group": group}
    with pytest.raises(GdparIdentifiabilityError, match="cannot tell") as error:
        check(data, **arguments)
    (direction,) = error.value.report.collinear_directions
    assert set(direction.columns) == {"a:b", "a:z", "a:f[T.b]"}
    assert check(data, **arguments, skip=True).per_slot == {}


SPLINE = {"type": "bspline", "boundary_knots": (10, 20)}


@pytest.mark.parametrize("anchor", [0.0, -2.0, 1e9])
@pytest.mark.parametrize(
    ("groups", "a", "b", "W", "identified"),
    [
        (1, "~x", "~x", None, False),
        (1, "~x", None, {}, False),
        (1, "~z", None, {"degree": 3}, True),
        (1, None, "~x", None, True),
        (2, "~x", "~x", None, True),
        (2, "~x", None, {}, True),
        (2, "~x", None, {"degree": 2}, False),
        (3, "~x", None, {"degree": 2}, True),
        (3, None, None, {"degree": 4}, False),
        (30, "~x", "~x", {}, False),
        (30, "~x", None, {"degree": 12}, True),
        (7, "~x", None, {**SPLINE, "knots": (10.1, 10.2, 10.3)}, True),
        (6, "~x", None, {**SPLINE, "df": 6}, False),
        (30, "~x", "~x", {**SPLINE, "df": 6}, False),
        (30, "~x", None, {**SPLINE, "df": 20}, True),
    ],
)
def test_what_groups_identify(check, make_data, anchor, groups, a, b, W, identified):
    data = make_data(300).assign(g=np.arange(300) % groups)
    arguments = {"a": a, "b": b, "anchor": anchor, "group": "g" if groups > 1 else None}
    arguments |= {} if W is None else {"x": "~x", "W": W_basis(**W)}
    if identified:
        assert check(data, **arguments).passed
    else:
        with pytest.raises(GdparIdentifiabilityError, match=r"\*.*:x"):
            check(data, **arguments)


def test_the_grouped_test_equals_one_with_indicators(check, data):
    report = check(data, "~x + z + k", group="g", weights="z")
    root = np.sqrt(data[["z"]].to_numpy())
    indicators = (data[["g"]].to_numpy() == list("ABCD")) * root
    columns = data[["x", "z", "k"]].to_numpy() * root
    columns -= indicators @ np.linalg.lstsq(indicators, columns, rcond=None)[0]
    values = np.linalg.svd(columns / np.linalg.norm(columns, axis=0))[1] ** 2 / 40
    assert_allclose([report.lambda_max, report.lambda_min], values[[0, -1]])


def test_valid_models_pass(check, data):
    assert check(data.assign(year=1980 + np.arange(40)), "~year + I(year^2) + I(year^3)").passed
    assert check(data.assign(g=range(40)), y="k", family="poisson", group="g").passed
    assert check(data, None, group="g").passed
    slots = (SlotSpec(0, "mu", True, "~x"), SlotSpec(0, "sigma", True, "~x"))
    learned = learn_design(ModelSpec(("y",), slots), data, resolve_families("gaussian", 1))
    assert list(check_design(*learned, anchors=[0, 0]).per_slot) == ["mu", "sigma"]


def test_more_columns_than_rows_is_a_warning(check, data):
    with pytest.warns(gdpar.GdparInformationWarning, match="prior decides"):
        assert not check(data[:5], "~x * z * k").passed


def test_arguments_of_the_public_check(data):
    amm = gdpar.amm_spec(a="~x", b="~k", W=W_basis(degree=2))
    report = gdpar_check_identifiability(amm, data, formula_rhs="~z", family="poisson")
    assert report.column_labels == ("a:x", "b*theta:k", "W*x:z")
    assert (report.theta_ref_used, report.tol_used, report.did_pre_fit.K) == ((1.0,), 1e-8, 1)
    assert "shape of W needs groups" in repr(report)
    assert not gdpar_check_identifiability(amm, data, formula_rhs="~z", tol=0.99).passed
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="theta_ref_init"):
        gdpar_check_identifiability(amm, data, 0, "~z")
    unsure = gdpar.gdpar_family("poisson", did_override={"mu": {"did_status": "user_responsible"}})
    assert not gdpar_check_identifiability(amm, data, 1, "~z", unsure).passed
    for bad in {"tol": 2}, {"rigor": "x"}, {"theta_ref_init": [1, 2]}, {"formula_rhs": None}:
        with pytest.raises(GdparInputError, match=next(iter(bad))):
            gdpar_check_identifiability(amm, data, **{"formula_rhs": "~z", **bad})


def test_fast_rigor_forgives_only_shared_columns(data):
    def report(a):
        amm = gdpar.amm_spec(p=2, dims=gdpar.dimwise(a=a), W=W_basis(), x_vars=["x", "z"])
        with pytest.warns(gdpar.GdparDiagnosticWarning, match="share"):
            return gdpar_check_identifiability(amm, data, rigor="fast")

    assert report("~x").passed
    assert not report("~x + I(2 * z)").passed


def test_names_are_escaped_in_html(data):
    amm = gdpar.amm_spec(a="~x + `<script>`")
    html = gdpar_check_identifiability(amm, data.assign(**{"<script>": data.x}))._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
