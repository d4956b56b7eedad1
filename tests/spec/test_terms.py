import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdpar import GdparInputError
from gdpar.spec.terms import parse_terms, variables


def labels(formula):
    return [":".join(node.label for node in term) for term in parse_terms(formula).terms]


@pytest.mark.parametrize(
    "formula",
    [
        "a * b * c",
        "a:b + c + a",
        "(a + b + c)^2 - a:b",
        "(a + b) / c",
        "a / (b + c)",
        "a + b %in% a",
        "(a + b):(c + d)",
        "a * b:c",
        "(a)^2 + a:a",
    ],
)
def test_terms_agree_with_formulaic(formula):
    from formulaic import Formula

    theirs = {frozenset(map(str, term.factors)) for term in Formula(formula)}
    ours = {frozenset(label.split(":")) for label in labels(f"~{formula}")}
    assert ours == theirs - {frozenset("1")}


def test_main_effects_come_first():
    assert labels("~ x1 * x2 + I(x1 ** 2)") == ["x1", "x2", "I(x1^2)", "x1:x2"]
    assert labels("~ 1") == []


def test_variables():
    formula = "~ scale(a.b) + log(class):`my var` + sin(2 * pi * año) + C + offset(log(t)) + a.b"
    assert variables(formula) == ["a.b", "año", "C", "class", "my var", "t"]
    assert variables("~ pi + log(pi)") == ["pi"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ x + (1 | g)", "brackets of its own"),
        ("~ z * (x - 1)", "intercept"),
        ("~ (0 + x):z", "intercept"),
        ("~ 2 * x", r"inside I\(\)"),
        ("~ x > 0", r"inside I\(\)"),
        ("~ x^0.5", r"inside I\(\)"),
        ("~ I(__import__('os'))", "cannot call"),
        ("~ np.load(x)", "cannot call"),
        ("~ I(lambda x: x)", "not expected"),
        ("~ lgo(x)", "Did you mean 'log'"),
        ("~ poly(x, degre=2)", "degree"),
        ("~ log()", "arguments"),
        ("~ my var", "backticks"),
        ("~ 'x'", "names no column"),
        ("~ x +", "ends too early"),
        ("~ x:offset(t)", "offset"),
        ("y ~ x", "one-sided"),
        (None, "one-sided"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(GdparInputError, match=message):
        parse_terms(formula)


NAMES = [f"x{i}" for i in range(2000)]


@pytest.mark.parametrize(
    "text",
    [
        "(" * 50_000 + "x" + ")" * 50_000,
        "I(" + "-" * 50_000 + "x)",
        "I(x" + "^x" * 50_000 + ")",
        "log(" * 60 + "x" + ")" * 60,
        "x + " * 100_000 + "x",
        "*".join(NAMES[:40]),
        f"({' + '.join(NAMES)})^2000",
        "*".join([f"({'+'.join(NAMES[:10])})"] * 2000),
    ],
    ids=lambda text: text[:12],
)
def test_limits_are_quick(text):
    start = time.process_time()
    with pytest.raises(GdparInputError, match="the limit is"):
        parse_terms(f"~{text}")
    assert time.process_time() - start < 3


def test_a_long_sum_is_not_nesting():
    assert variables("~" + " + ".join(NAMES)) == NAMES
    assert variables(f"~I({' + '.join(NAMES)})") == NAMES


PIECES = [*"x1()[]+-*/:^,|=!`'. ", "I(", "log(", "poly(", "c(", "offset(", "%in%", "TRUE", "1e999"]


@settings(max_examples=500)
@given(st.one_of(st.text(), st.lists(st.sampled_from(PIECES), max_size=12).map("".join)))
def test_any_text_gives_names_or_an_input_error(text):
    try:
        names = variables(f"~{text}")
    except GdparInputError:
        return
    assert all(name.partition("[")[0] in text for name in names)
