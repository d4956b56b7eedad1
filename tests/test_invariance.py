"""Units, orders and names change a whole fit only in its units and labels."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gdpar

N = 120
# Each is a family, a group, and formulas in which the braces take the columns' names.
MODELS = {
    "interaction": ("gaussian", None, "{y} ~ {x} * {f} + {z} + I({z}^2)"),
    "groups": ("gaussian", "g", "{y} ~ ns({x}, 3) + {f}"),
    "modelled scale": ("gaussian", None, "{y} ~ {x} + {f}", "sigma ~ {z}"),
    "heavy tails": ("student_t", None, "{y} ~ a({x} + {f}) + b({z})"),
    "amounts": ("gamma", None, "{amount} ~ {x} + {f}"),
    "counts": ("poisson", "g", "{count} ~ {x} + {f}"),
    "events": ("bernoulli", None, "{event} ~ {x} * {z} + {f}"),
}
each_model = pytest.mark.parametrize("name", MODELS)
few = settings(max_examples=4)
units = st.floats(-9, 9).map(lambda power: 10**power)
origins = st.floats(-1000, 1000)


@cache
def table():
    rng = np.random.default_rng(8)
    x, z = rng.normal(size=(2, N))
    f, g = rng.integers(3, size=N), np.arange(N) % 6
    eta = 1 + 0.4 * x + 0.2 * z + 0.3 * f + rng.normal(0, 0.3, 6)[g]
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "f": np.array(list("abc"))[f],
            "g": np.array(list("ABCDEF"))[g],
            "y": rng.normal(eta, 0.5),
            "amount": rng.gamma(4, np.exp(eta) / 4),
            "count": rng.poisson(np.exp(eta)),
            "event": rng.logistic(eta) > 1.3,
        }
    )


def fit_of(name, data, names=None, seed=2):
    family, group, *formulas = MODELS[name]
    names = names or {column: column for column in table()}
    quoted = {column: f"`{text}`" for column, text in names.items()}
    formula = gdpar.gdpar_bf(*(text.format(**quoted) for text in formulas))
    return gdpar.gdpar(formula, data, family=family, group=names.get(group), seed=seed)


@cache
def plain(name):
    return fit_of(name, table(), seed=1)


def assert_same_distribution(found, expected):
    """With 1,500 effective draws or more, these bounds are over four Monte Carlo errors."""
    spread = expected.std(axis=0)
    assert (abs(found.mean(axis=0) - expected.mean(axis=0)) < 0.15 * spread).all()
    assert_allclose(found.std(axis=0), spread, rtol=0.12)


def means(fit, data):
    return fit.predict(data.loc[:9], "response")


@each_model
@few
@given(x=units, z=units, y=units, shifts=st.tuples(origins, origins, origins), flip=st.booleans())
def test_units(name, x, z, y, shifts, flip):
    data, x = table(), -x if flip else x
    changed = data.assign(
        x=x * (data.x + shifts[0]),
        z=z * (data.z + shifts[1]),
        y=y * (data.y + shifts[2]),
        amount=y * data.amount,
    )
    fit = fit_of(name, changed)
    y, shift = {"amount": (y, 0), "y": (y, shifts[2])}.get(fit.design.outcome_names[0], (1, 0))
    assert_same_distribution(means(fit, changed) / y - shift, means(plain(name), data))
    if name == "modelled scale":
        assert_same_distribution(
            fit.draws("a[x]").ravel() * x / y, plain(name).draws("a[x]").ravel()
        )


@each_model
@few
@given(rows=st.permutations(range(N)), f=st.permutations("abc"), g=st.permutations("ABCDEF"))
def test_orders_of_rows_and_levels(name, rows, f, g):
    data = table()
    changed = data.assign(f=pd.Categorical(data.f, f), g=pd.Categorical(data.g, g)).iloc[rows]
    fit = fit_of(name, changed)
    assert_same_distribution(means(fit, data), means(plain(name), data))
    assert_allclose(fit.predict(), fit.predict(data)[:, rows])


NAME = st.text(st.characters(exclude_characters="`", exclude_categories=["Cs"]), min_size=1)


@each_model
@few
@given(texts=st.lists(NAME.filter(".".__ne__), min_size=8, max_size=8, unique=True))
def test_column_names_and_a_round_trip_through_a_file(name, texts, tmp_path_factory):
    names = dict(zip(table(), texts, strict=True))
    changed = table().rename(columns=names).iloc[:, ::-1]
    fit, path = fit_of(name, changed, names, seed=1), tmp_path_factory.getbasetemp() / "named.npz"
    assert_array_equal(fit.summary(), plain(name).summary())
    fit.save(path)
    back = gdpar.load_fit(path)
    pd.testing.assert_frame_equal(back.summary(), fit.summary(), check_exact=True)
    assert_allclose(means(back, changed), means(plain(name), table()))
