import pandas as pd
import pytest

import gdpar as g
from gdpar import GdparInputError, W_basis, amm_spec, dimwise, override


def terms(spec):
    return [(c.a, c.b) for c in spec.components]


def test_levels():
    assert amm_spec().level == 0
    assert amm_spec(a="~x").level == 1
    assert amm_spec(b="~x").level == amm_spec(W=W_basis()).level == 2
    assert amm_spec(p=2, dims=[{}, {"a": "~x"}]).level == 1


def test_overrides_change_only_what_they_name():
    base = dimwise(a="~ x1+x2", b="~ x3")
    dims = override(override(override(base, 2, a="~x1"), 3, b=None), 2, b="~x4")
    expected = [("~x1 + x2", "~x3"), ("~x1", "~x4"), ("~x1 + x2", None)]
    assert terms(amm_spec(p=3, dims=dims)) == expected
    assert base.overrides == {}


def test_the_builder_gives_what_amm_spec_gives():
    empty = g.amm_build(3)
    builder = g.amm_set_a_uniform(g.amm_set_a(empty, 2, "~x1"), "~x1 + x2")
    builder = g.amm_set_b(g.amm_set_b_uniform(builder, "~x3"), 3, None)
    builder = g.amm_set_x_vars(g.amm_set_W(builder, W_basis()), pd.Index(["x4"]))
    dims = override(override(dimwise("~x1 + x2", "~x3"), 2, a="~x1"), 3, b=None)
    assert g.as_amm_spec(builder) == amm_spec(W=W_basis(), x_vars="x4", p=3, dims=dims)
    assert empty == g.amm_build(3)
    assert "k = 3  : a = ~x1 + x2, b = None" in repr(builder)
    assert g.as_amm_spec(g.amm_set_a(g.amm_build(), 1, "~x")) == amm_spec(a="~x")


def test_repr():
    assert repr(amm_spec(a="~x", W=W_basis(degree=2))).splitlines() == [
        "AMM specification: level 2, p = 1",
        "  a      : ~x",
        "  b      : None",
        "  W      : W_basis(type='polynomial', degree=2)",
        "  x_vars : None",
    ]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: amm_spec(a="y ~ x"), "one-sided"),
        (lambda: amm_spec(a="x"), "~ x1"),
        (lambda: amm_spec(a="~ x * (z - 1)"), "term of its own"),
        (lambda: amm_spec(a="~ x + offset(t)"), "term of its own"),
        (lambda: amm_spec(W="polynomial"), "W_basis"),
        (lambda: amm_spec(W=W_basis(p=2)), "p = 2"),
        (lambda: amm_spec(x_vars=[]), "x_vars"),
        (lambda: amm_spec(x_vars=["x", "x"]), "distinct"),
        (lambda: amm_spec(p=1.5), "whole number"),
        (lambda: amm_spec(dims=dimwise()), "p > 1"),
        (lambda: amm_spec(a="~x", p=2), "dimwise"),
        (lambda: amm_spec(p=2, dims="~x"), "dimwise"),
        (lambda: amm_spec(p=2, dims=[{}]), "2 records"),
        (lambda: amm_spec(p=2, dims=[{}, {"A": "~x"}]), "records"),
        (lambda: amm_spec(p=2, dims=override(dimwise(), 3, a="~x")), "k = 3"),
        (lambda: override(dimwise(), 1), "needs `a` or `b`"),
        (lambda: override(dimwise(), 0, a=None), "at least 1"),
        (lambda: g.amm_set_a(g.amm_build(2), 3, "~x"), "from 1 to 2"),
        (lambda: g.amm_set_W(amm_spec(), None), "amm_build"),
    ],
)
def test_bad_specifications_are_refused(build, message):
    with pytest.raises(GdparInputError, match=message):
        build()
