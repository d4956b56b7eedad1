import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdpar import GdparInputError, W_basis, amm_spec, dimwise, gdpar_bf, gdpar_formula_set, override
from gdpar.spec.model import ModelSpec, SlotSpec
from gdpar.spec.resolve import resolve_model
from gdpar.spec.terms import variables
from gdpar.spec.wrappers import parse_formula

LINE = W_basis()
COLUMNS = ["y", "y2", "Y", "x1", "x2", "x3", "t", "g", "a", "my ~ . var"]
ZINB = ("mu", "phi", "pi")


def resolve(formula, amm=None, W=None, families=None, columns=COLUMNS):
    return resolve_model(
        formula,
        amm,
        W,
        slots_of=lambda p: families or [("mu", "sigma")] * p,
        columns=columns,
        exclude=["g"],
        width=lambda name: 2 if name == "Y" else 1,
    )


def test_wrappers_match_r(oracle):
    # R refuses these, which gdpar reads.
    added = {"y ~ W(x1)": (None, None, True), "log(y) ~ a(x1)": ("~x1", None, False)}
    added["y ~ s(x1)"] = (None, None, False)
    added["y ~ a(x1) - 1"] = ("~x1 - 1", None, False)
    added["y ~ a(x1 + 0)"] = ("~x1 + 0", None, False)
    for case in oracle["wrapper_formulas"]:
        expected = added.get(case["formula"], case["r_result"])
        if expected == "gdpar_input_error":
            with pytest.raises(GdparInputError):
                parse_formula(case["formula"])
        else:
            parsed = parse_formula(case["formula"])
            expected = tuple(expected.values()) if isinstance(expected, dict) else expected
            assert (parsed.a, parsed.b, parsed.W) == expected


def test_every_way_of_declaring_a_model_agrees():
    slots = (SlotSpec(0, "mu", True, "~x1", "~x2", "~x3", LINE, ("log(t)",)), SlotSpec(0, "sigma"))
    spec = amm_spec("~x1", "~x2", LINE, ["x3"])
    wrapped = "y ~ a(x1) + b(x2) + W(x3) + offset(log(t))"
    for model in (
        resolve(wrapped, W=LINE),
        resolve(wrapped.replace("x3", ""), amm_spec(x_vars=["x3"]), LINE),
        resolve(gdpar_bf(wrapped, "sigma ~ 1"), W=LINE),
        resolve("y ~ x1 + x2 + x3 + offset(log(t))", spec),
        resolve("y ~ x3 + offset(log(t))", amm_spec("~x1", "~x2", LINE)),
        resolve("y ~ offset(log(t))", {"sigma": amm_spec(), "mu": spec}),
    ):
        assert model == ModelSpec(("y",), slots)
        assert model.level == 2


def test_plain_terms_are_additive_in_every_slot():
    model = resolve(gdpar_bf("y ~ 1 + x1*x2 + a", "sigma ~ `my ~ . var`"))
    assert model == resolve(gdpar_bf("y ~ a(x1 * x2 + a)", "sigma ~ a(`my ~ . var`)"))
    assert (model.level, resolve("y ~ 1").level) == (1, 0)


def test_slots_match_by_name():
    model = resolve(gdpar_bf("y ~ 1", "pi ~ x1", "phi ~ a(1)"), families=[ZINB])
    found = [(s.slot, s.modelled, s.a) for s in model.slots]
    assert found == [("mu", True, None), ("phi", True, None), ("pi", True, "~x1")]
    mu, sigma = resolve(gdpar_formula_set(sigma="y ~ x1")).slots
    assert (mu, sigma.a) == (SlotSpec(0, "mu", True), "~x1")


def test_W_stays_in_its_slot_and_defaults_to_the_variables_of_a_and_b():
    mu, sigma = resolve(gdpar_bf("y ~ a(log(x1))", "sigma ~ b(x2) + W()"), W=LINE).slots
    assert (mu.x, mu.basis, sigma.x, sigma.basis) == (None, None, "~x1 + x2", LINE)


@pytest.mark.parametrize(
    ("left", "expected"),
    [
        ("log( y )", ("log(y)",)),
        ("cbind(y, y2/t)", ("y", "y2 / t")),
        ("Y", ("Y[1]", "Y[2]")),
        ("cbind(log(Y[2]), y)", ("log(Y[2])", "y")),
        ("`my ~ . var`", ("`my ~ . var`",)),
    ],
)
def test_outcomes(left, expected):
    model = resolve(f"{left} ~ x1")
    assert model.outcomes == expected
    assert [s.coordinate for s in model.slots if s.a] == list(range(len(expected)))


def test_coordinates_have_their_own_terms_and_families():
    spec = amm_spec(p=2, dims=override(dimwise("~x1"), 2, a=None, b="~x2"))
    slots = resolve("Y ~ x1 + x2", spec, families=[("mu",), ("mu",)]).slots
    assert [(s.a, s.b) for s in slots] == [("~x1", None), (None, "~x2")]
    slots = resolve(gdpar_bf("Y ~ 1", "pi ~ x1"), families=[("mu", "sigma"), ZINB]).slots
    assert [(s.coordinate, s.slot) for s in slots if s.a] == [(1, "pi")]


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        (".", ["x.1", "x 2", "t"]),
        ("a(.)", ["x.1", "x 2", "t"]),
        (". - x.1", ["x 2", "t"]),
        (".^2 + offset(log(t))", ["x.1", "x 2"]),
    ],
)
def test_the_dot_is_every_other_column(right, expected):
    model = resolve(f"log(y) ~ {right}", columns=["y", "x.1", "g", "x 2", "t"])
    assert variables(model.slots[0].a) == expected


def test_state_round_trip():
    W = W_basis("user", basis_fn=lambda t: t[0] * t[1], p=2)
    model = resolve(gdpar_bf("Y ~ a(x1) + W(x2) + offset(t)", "sigma ~ x3"), W=W)
    assert ModelSpec.from_state(json.loads(json.dumps(model.to_state()))) == model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["~ x1"], "y ~ x1"),
        ([None], "gdpar_bf"),
        (["y ~ x1 + 1 | g"], "brackets of its own"),
        (["y ~ a(x1 + (x1 | g))"], "outside a"),
        (["y ~ (0 + x1):x2"], "term of its own"),
        (["y ~ 0 + b(x1)"], "b and W read the intercept"),
        (["y | trails(t) ~ x1"], "after the bar"),
        (["mvbind(y, y2) ~ x1"], "cbind"),
        (["cbind(y, y) ~ x1"], "twice"),
        (["log(Y) ~ x1"], "matrix"),
        (["Y[3] ~ x1"], "no column"),
        (["y ~ x11"], "Did you mean 'x1'"),
        (["y ~ . - nothing"], "no column 'nothing'"),
        (["y ~ log(.)"], "dot"),
        (["y ~ offset(hours)"], "no column 'hours'"),
        (["y ~ x1 + y"], "also a covariate"),
        (["y ~ x1 - offset(t)"], "term of its own"),
        (["y ~ a()"], "one argument"),
        (["y ~ W(x1)"], "needs a basis"),
        (["y ~ x1", None, LINE], "no formula has"),
        (["y ~ W()", None, LINE], "no covariates"),
        (["y ~ W(x1)", None, W_basis("bspline", df=4)], "boundary_knots"),
        (["y ~ W(x1)", None, W_basis(p=2)], "p = 2"),
        (["y ~ x1 + x2", amm_spec("~x1")], "'x2', which `amm` never uses"),
        (["y ~ a(x1)", amm_spec("~x1")], "Keep one"),
        (["y ~ x1", amm_spec("~x1"), LINE], "amm_spec"),
        (["y ~ x1", amm_spec("~x1", x_vars="x2")], "has no W"),
        (["y ~ x1", {}], "dict of them"),
        (["Y ~ x1", amm_spec("~x1")], "dimwise"),
        ([gdpar_bf("y ~ 1", "phi ~ x1")], "'mu', 'sigma'"),
        (["y ~ " + "(" * 5000 + "x1" + ")" * 5000], "limit"),
        (["y ~ " + "x1 + " * 100_000 + "x1"], "limit"),
    ],
)
def test_bad_models_are_refused(arguments, message):
    with pytest.raises(GdparInputError, match=message):
        resolve(*arguments)


NAMES = st.sampled_from(["x1", "x2", "y", "Y", ".", "1", "0", "W()", "`a`", "'s'"])
TERMS = st.recursive(
    NAMES,
    lambda inner: (
        st.tuples(inner, st.sampled_from("+++-*:^|,~"), inner).map(" ".join)
        | st.builds("{}({})".format, st.sampled_from(["a", "b", "W", "offset", "log", ""]), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=400)
@given(
    st.text() | st.builds("y ~ {}".format, TERMS | st.text()) | st.builds("{} ~ 1".format, TERMS)
)
def test_any_text_gives_a_model_or_an_input_error(text):
    W = LINE if "W(" in text else None
    try:
        model = resolve(text, W=W)
    except GdparInputError:
        return
    assert resolve(parse_formula(text).text, W=W) == model
