"""Fits that the tests of predictions and checks share."""

from functools import cache

from shaped_fits import quick
from shapes import QUADRATIC, SHAPES, family_data, general_data

DATA = general_data().set_axis([f"r{i}" for i in range(240)])
MODELS = {
    **SHAPES,
    "stateful terms": {"formula": "y ~ poly(x1, 2) + bs(x2, df=4) + scale(x3):f + C(m)"},
    "everything": {
        "formula": "y ~ a(x1 + f) + b(x2) + W(x3) + offset(w)",
        "W": QUADRATIC,
        "group": "~ g",
        "group_covariates": "~ z",
    },
}


@cache
def fitted(name):
    return quick(DATA, **MODELS[name])


@cache
def of_family(name):
    data, arguments = family_data(name, 500)
    return quick(data, formula="y ~ x1 + x2", **arguments), data


def flat(fit, label):
    return fit.draws(label).ravel()
