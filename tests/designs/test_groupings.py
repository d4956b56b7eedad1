"""Groupings that the rows cannot inform are refused, however they are written."""

import numpy as np
import pandas as pd
import pytest

import gdpar
from gdpar.errors import GdparIdentifiabilityError, GdparInputError

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"row": range(60), "one": "a", "g": np.repeat(list("abcdef"), 10)})
DATA = DATA.assign(x=RNG.normal(size=60), y=RNG.normal(size=60), h=np.repeat(list("uvw"), 20))
DATA = DATA.assign(k=RNG.poisson(np.exp(1 + DATA.y)), event=DATA.y > 0, twice=2, f=[*"pq"] * 30)


def prepared(formula, **arguments):
    return gdpar.gdpar_prior_predict(formula, DATA, seed=1, **arguments)


def spellings(outcome, g):
    yield f"{outcome} ~ x + (1 | {g})", {}
    yield f"{outcome} ~ x + latent(iid({g}))", {}
    yield f"{outcome} ~ x", {"group": f"~ {g}"}


@pytest.mark.parametrize(
    ("outcome", "family", "g", "message"),
    [
        ("y", "gaussian", "one", "at least 2"),
        ("y", "student_t", "row", "told from sigma"),
        ("event", "bernoulli", "row", "told from chance"),
    ],
)
def test_one_level_or_one_row_a_level(outcome, family, g, message):
    for formula, arguments in spellings(outcome, g):
        expect, kind = pytest.raises, GdparInputError
        if arguments and g == "row":
            expect, kind = pytest.warns, gdpar.GdparInformationWarning
        with expect(kind, match=message):
            prepared(formula, family=family, **arguments)


def test_one_row_a_level_passes_where_it_has_a_meaning():
    for formula, arguments in spellings("k", "row"):
        prepared(formula, family="poisson", **arguments)
    for formula, arguments in spellings("y", "row"):
        prepared(formula, weights="twice", **arguments)
    prepared("y ~ b(x)", group="~ row")


@pytest.mark.parametrize(
    "terms",
    ["g + (1 | g)", "g + latent(iid(g))", "g + (1 | h)", "x:g + (x | g)", "g * f + (1 | g:f)"],
)
def test_levels_that_ordinary_terms_already_fit(terms):
    with pytest.raises(GdparIdentifiabilityError, match="nothing tells the two apart"):
        prepared(f"y ~ {terms}")


@pytest.mark.parametrize("terms", ["h + (1 | g)", "g + x + (0 + x | g)", "g + f + (1 | g:f)"])
def test_levels_that_they_leave_free(terms):
    prepared(f"y ~ {terms}")
