import pytest

from gdpar import GdparInputError, gdpar_bf, gdpar_formula_set


def test_both_constructors_agree():
    formulas = gdpar_bf("y~a(x)", "sigma ~ a(z)")
    assert formulas == gdpar_formula_set(mu="y ~ a( x )", sigma="~a(z)")
    assert formulas == gdpar_bf("y ~ a(x)", sigma="sigma ~ a(z)")
    assert gdpar_bf(theta="y ~ 1").param_names == ("theta",)


def test_fields_and_indexing():
    formulas = gdpar_bf("y ~ a(x)", "sigma ~ a(z)")
    assert (formulas.outcome, len(formulas), list(formulas)) == ("y", 2, ["mu", "sigma"])
    assert formulas[1] == formulas["sigma"] == "~a(z)"
    assert formulas[["sigma"]] == formulas[1:] == {"sigma": "~a(z)"}
    assert repr(formulas) == "gdpar_formula_set(mu='y ~ a(x)', sigma='~a(z)')"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (gdpar_bf, "needs formulas"),
        (lambda: gdpar_bf("~ x"), "names the outcome"),
        (lambda: gdpar_bf("y ~ x", "~ z"), "slot on the left"),
        (lambda: gdpar_bf("y ~ x", phi="sigma ~ z"), "phi ~"),
        (lambda: gdpar_bf("y ~ x", "mu ~ z"), "two formulas"),
        (lambda: gdpar_formula_set("y ~ x"), "Name each"),
        (lambda: gdpar_formula_set(mu="y ~ x", sigma="sigma ~ z"), "one-sided"),
    ],
)
def test_bad_sets_are_refused(build, message):
    with pytest.raises(GdparInputError, match=message):
        build()
