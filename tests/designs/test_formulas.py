"""Boolean factors, empty cells, and the spellings of R, NumPy, pandas and patsy."""

import json
from decimal import Decimal
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from formulaic import model_matrix
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gdpar
from gdpar import GdparInputError
from gdpar.data.design import Design
from gdpar.errors import GdparInformationWarning

DATA = Path(__file__).parents[1] / "data"
rank = np.linalg.matrix_rank


def raw(design, rows):
    terms = design.slots[0].a
    return rows.slots[0].a @ np.linalg.inv(terms.transform) + terms.means


def assert_is_basis(ours, theirs):
    ours = np.c_[np.ones(len(ours)), ours]
    assert ours.shape[1] == rank(ours, 1e-8) == rank(theirs, 1e-8)
    assert rank(np.c_[ours, theirs], 1e-8) == ours.shape[1]


@pytest.mark.parametrize(
    "formula", ["p / x", "x:p", "p * x", "p:q", "p:f", "f / p", "p / q / x", "x + x:p", "x:p:q"]
)
def test_booleans_in_interactions_are_factors(learn, data, formula):
    data = data.assign(p=data.z > 2, q=data.k > 50)
    design, rows = learn(data, f"~{formula}")
    theirs = model_matrix(formula, data.astype({"p": "category", "q": "category"}))
    assert_is_basis(raw(design, rows), theirs.to_numpy())
    for new in data[:1], data[:1].astype({"p": int, "q": float}):
        assert_allclose(design.rows(new).slots[0].a, rows.slots[0].a[:1], atol=1e-12)


def test_names_of_boolean_columns(learn, data):
    data = data.assign(p=data.z > 2, dose=data.k * (data.z > 2))
    for formula, names in {
        "~p * x": ("p", "x", "p:x"),
        "~x:I(z > 2)": ("x:I(z > 2)[False]", "x:I(z > 2)[True]"),
        "~p / dose": ("p", "p[True]:dose"),
    }.items():
        assert learn(data, formula)[0].slots[0].a.names == names


@pytest.mark.parametrize(
    "terms",
    [
        *("x + (x - mean(x))^2", "(x)^2", "(log(z))**3", "(x / z)^2", "(x - 3)^2", "(x - 1)^2"),
        *("(x + 1)^2", "x + x * x", "x + x:x", "log(k) - log(z)", "((x - mean(x)) / sd(x))^2"),
        *("a(z) + b((x - z)^2)", "f * (x - mean(x))^2", "(x / 10)^2"),
    ],
)
def test_arithmetic_is_never_silently_lost(data, terms):
    with pytest.raises(GdparInputError, match=r"arithmetic inside I\(\)"):
        gdpar.gdpar(f"y ~ {terms}", data)


def test_a_dot_may_lack_what_is_removed_or_crossed(data):
    fit = gdpar.gdpar("y ~ .^2 - g", data[["y", "x", "g"]], group="g", method="laplace", seed=1)
    assert fit.design.slots[0].a.names == ("x",)


CELLS = pd.MultiIndex.from_product([[*"abc"], [*"uvw"], [*"st"]], names=[*"fhg"]).to_frame(False)


@settings(max_examples=60)
@given(
    empty=st.sets(st.integers(0, 17), max_size=8),
    formula=st.sampled_from(
        ["f * h * g", "f / h", "f:h:g", "(f + h + g)^2", "f * h * x", "C(f, Sum) * h * g"]
    ),
)
def test_empty_cells_leave_a_basis_and_only_estimable_predictions(learn, empty, formula):
    table = CELLS.loc[CELLS.index.repeat(3)]
    table = table.assign(
        **dict(zip("xy", np.random.default_rng(0).normal(size=(2, 54)), strict=True))
    )
    full = model_matrix(formula.replace("C(f, Sum)", "f"), table.reset_index(drop=True)).to_numpy()
    seen = ~table.index.isin(empty)
    if rank(model_matrix("f + h + g", table.reset_index(drop=True)).to_numpy()[seen]) < 6:
        return
    design, rows = learn(table[seen], f"~{formula}")
    assert_is_basis(raw(design, rows), full[seen])
    for cell in empty:
        if rank(np.vstack([full[seen], full[3 * cell]]), 1e-8) == rank(full[seen], 1e-8):
            design.rows(table.iloc[[3 * cell]])
        else:
            with pytest.raises(GdparInputError, match="not estimable"):
                design.rows(table.iloc[[3 * cell]])


@pytest.mark.parametrize("cell", [("a", "u"), ("c", "v")])
def test_a_table_with_an_empty_cell_gives_its_cell_means(cell, tmp_path):
    table = pd.concat([CELLS] * 10, ignore_index=True)
    rng = np.random.default_rng(0)
    table["y"] = rng.normal(size=9)[table.groupby(["f", "h"]).ngroup()] + rng.normal(0, 0.1, 180)
    empty = (table.f == cell[0]) & (table.h == cell[1])
    with pytest.warns(GdparInformationWarning, match=r"redundant.*'f\[T.c\]:h\[T.[vw]\]'"):
        gdpar.gdpar("y ~ f * h", table[~empty], seed=1).save(tmp_path / "fit.npz")
    fit = gdpar.load_fit(tmp_path / "fit.npz")
    assert fit.design.redundant[0] in str(fit)
    means = table[~empty].groupby(["f", "h"]).y.transform("mean")
    assert_allclose(fit.predict(summary="mean_se")["mean"], means, atol=0.01)
    with pytest.raises(
        GdparInputError, match=rf"20 rows.*not estimable.*f = {cell[0]}, h = {cell[1]}"
    ):
        fit.predict(table)


def test_nested_labels_and_group_covariates(learn, data):
    data["plot"] = data.f + data.h
    design, rows = learn(data, "~f / plot")
    assert_is_basis(raw(design, rows), pd.get_dummies(data["plot"]).to_numpy(float))
    data = data.assign(p=data.g > "B", q=data.g == "D")
    design, rows = learn(data, group="g", group_covariates="~p * q")
    assert (design.redundant, rows.group_covariates.shape) == (("p:q",), (4, 2))


SPELLINGS = {
    "poly(z, 2, raw=T)": lambda d: np.c_[d.z, d.z**2],
    "scale(z, T, F)": lambda d: d.z - d.z.mean(),
    "I(T - mean(T, na.rm=T))": lambda d: d["T"] - d["T"].mean(),
    "np.power(z, 2)": lambda d: d.z**2,
    "np.multiply(x + 1, z)": lambda d: (d.x + 1) * d.z,
    "np.where(x > 0, z, 0)": lambda d: np.where(d.x > 0, d.z, 0),
    "np.maximum(x, 0)": lambda d: np.maximum(d.x, 0),
    "np.clip(x, -1, 1)": lambda d: d.x.clip(-1, 1),
    "x.clip(upper=0)": lambda d: d.x.clip(upper=0),
    "np.round(x, decimals=1)": lambda d: d.x.round(1),
    "as.integer(3 * x)": lambda d: (3 * d.x).astype(int),
    "plogis(x)": lambda d: 1 / (1 + np.exp(-d.x)),
    "I((x - x.mean()) / x.std() * var(z))": lambda d: (d.x - d.x.mean()) / d.x.std() * d.z.var(),
    "I(x / np.std(x))": lambda d: d.x / d.x.std(ddof=0),
    "standardize(x)": lambda d: (d.x - d.x.mean()) / d.x.std(ddof=0),
    "I(x > quantile(x, 0.8))": lambda d: d.x > d.x.quantile(0.8),
    "np.logical_and(x > 0, np.logical_not(z > 2))": lambda d: (d.x > 0) & (d.z <= 2),
    "Q('x')": lambda d: d.x,
    "{z**2}": lambda d: d.z**2,
    "I(k %in% c(1:30, 50:60))": lambda d: (d.k <= 30) | d.k.between(50, 60),
    "f.isin(['a', 'c'])": lambda d: d.f != "b",
    "factor(k %% 3, levels=2:0)": lambda d: np.c_[d.k % 3 == 1, d.k % 3 == 0],
    "C(k %% 3, levels=range(3))": lambda d: np.c_[d.k % 3 == 1, d.k % 3 == 2],
    "factor(f, labels=c('p', 'q', 'p'))": lambda d: d.f == "b",
    "C(f, Treatment(reference='b'))": lambda d: np.c_[d.f == "a", d.f == "c"],
    "C(f, Sum)": lambda d: np.c_[d.f == "a", d.f == "b"] - 1.0 * np.c_[d.f == "c"],
    "C(f, contr.helmert)": lambda d: d.f.map({"a": (-1, -1), "b": (1, -1), "c": (0, 2)}).tolist(),
    "ordered(f)": lambda d: (
        d.f.map({"a": (-1, 1), "b": (0, -2), "c": (1, 1)}).tolist() / np.sqrt([2, 6])
    ),
    "cut(z, 3)": lambda d: pd.get_dummies(pd.cut(d.z, 3), drop_first=True),
    "cut(x, c(-Inf, 0, Inf), labels=c('low', 'high'))": lambda d: d.x > 0,
    "pd.cut(k, bins=seq(0, 100, by=25), right=False)": lambda d: pd.get_dummies(d.k // 25).values[
        :, 1:
    ],
    "pd.qcut(x, 4)": lambda d: pd.get_dummies(pd.qcut(d.x, 4), drop_first=True),
    "cut(x, quantile(x, 0:4 / 4), include.lowest=T)": lambda d: pd.get_dummies(
        pd.qcut(d.x, 4), drop_first=True
    ),
}


@pytest.mark.parametrize("term", SPELLINGS)
def test_spellings(learn, data, term):
    data["T"] = data.k
    design, rows = learn(data, f"~{term}")
    expected = np.asarray(SPELLINGS[term](data), float).reshape(len(data), -1)
    assert_allclose(raw(design, rows), expected, atol=1e-10)
    assert_allclose(design.rows(data[7:8]).slots[0].a, rows.slots[0].a[7:8], atol=1e-10)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("cut(x, c(0, 1, 9))", "undefined"),
        ("cut(x, c(0, 0, 1))", "must all differ"),
        ("cut(x, 3, labels=c('a', 'b'))", "one label for each"),
        ("C(f, contr='other')", "the contrasts are"),
        ("C(f, Sum('a'))", "only Treatment"),
        ("I(x * 1:3)", "a list belongs"),
        ("I(k %in% 1:1e9)", "at most 10,000"),
        ("max(x, 0)", "pmax"),
    ],
)
def test_refusals(learn, data, term, message):
    with pytest.raises(GdparInputError, match=message):
        learn(data, f"~{term}")


@pytest.mark.parametrize("dtype", ["float16", "float32", "Float32", "float64"])
@pytest.mark.parametrize("test", ["z > 0.3", "z == 0.3", "0.7 <= z", "abs(-z) * 2 != 0.6"])
def test_comparisons_select_the_rows_that_pandas_does(learn, data, dtype, test):
    table = data.assign(z=pd.Series(data.index % 10 / 10).astype(dtype))
    design, rows = learn(table, f"~I({test})")
    assert_allclose(raw(design, rows)[:, 0], eval(test, {"z": table.z}).astype(float), atol=1e-12)
    loaded = Design.from_state(*design.to_state())
    for new in loaded.data, table.astype({"z": float}), data.assign(z=data.index % 10 / 10):
        assert_allclose(loaded.rows(new).slots[0].a, rows.slots[0].a)


def test_float32_levels_are_found_in_double_precision(learn, data):
    table = data.assign(z=(data.k % 3 / 10).astype("float32"))
    design, rows = learn(table, "~C(z)")
    assert_allclose(design.rows(table.astype({"z": float})).slots[0].a, rows.slots[0].a)


IDS = [2**62 + i % 6 for i in range(39)] + [None]


@pytest.mark.parametrize(
    "make",
    [
        pl.DataFrame,
        lambda d: pl.DataFrame(d).cast({"g": pl.UInt64}),
        lambda d: pl.DataFrame(d).cast({"g": pl.Int128}),
        lambda d: pl.DataFrame(d).cast({"g": pl.Decimal(20, 0)}),
        lambda d: d,
        lambda d: pl.DataFrame(d).to_dicts(),
        lambda d: d | {"g": [i and Decimal(i) for i in IDS]},
    ],
)
def test_long_identifiers_beside_a_null(learn, data, make):
    table = make(data.to_dict("list") | {"g": IDS})
    design, _ = learn(table, group="g", na_action="drop")
    assert design.group_levels == tuple(map(str, IDS[:6]))


def test_identifiers_that_were_already_rounded(learn, data):
    with pytest.raises(GdparInputError, match="merged different identifiers"):
        learn(data.assign(g=pd.Series(IDS)), group="g", na_action="drop")


@pytest.mark.parametrize("rows", [120, 700])
@pytest.mark.parametrize(
    "form",
    [
        *("{}-Feb-2020", "Feb {}, 2020", "20{:02}-12", "7:{:02}", "0 days 00:{}:00", "{} kg"),
        *("Feb-{:02}", "USD {}", "USD{}", "week {}", "第{}週"),
    ],
)
def test_text_that_is_no_factor(learn, make_data, form, rows):
    values = np.r_[69, np.arange(rows - 1) % 69]
    table = make_data(rows).assign(t=[form.format(value) for value in values])
    with pytest.raises(GdparInputError, match=r"'t' is text with 70 different values.*C\(\)"):
        learn(table, "~t")
    assert len(learn(table, "~C(t)")[0].slots[0].a.names) == 69


def test_names_that_repeat_and_short_scales_are_factors(learn, make_data):
    table = make_data(119)
    words = ["".join(pair) for pair in product("ABCDEFGH", "aeiouxyz")]
    for names in words[:59], [f"site {i}" for i in range(20)], [f"{i} mg" for i in range(18)]:
        table["t"] = np.resize(names, 119)
        assert len(learn(table, "~t")[0].slots[0].a.names) == len(names) - 1
    with pytest.raises(GdparInputError, match="free text"):
        learn(table.assign(t=np.resize(words + [w * 2 for w in words[:6]], 119)), "~t")


@pytest.mark.parametrize("form", ["S{:02}", "site {}", "plot-{:03}", "NE83{}b"])
def test_codes_that_repeat_are_factors(learn, make_data, form):
    table = make_data(130).assign(t=[form.format(1 + i % 30) for i in range(130)])
    assert len(learn(table, "~t")[0].slots[0].a.names) == 29


@pytest.mark.parametrize("form", ["USD {}", "{} kg", "Feb {}, 2020"])
def test_quantities_that_repeat_serve_only_as_groups_or_when_declared(learn, make_data, form):
    table = make_data(120).assign(t=[form.format(2 + i % 30) for i in range(120)])
    with pytest.raises(GdparInputError, match="a measurement, a date"):
        learn(table, "~t")
    assert len(learn(table, group="t")[0].group_levels) == 30
    assert len(learn(table.astype({"t": "category"}), "~t")[0].slots[0].a.names) == 29


@pytest.mark.parametrize("name", ["design_1_booleans.json", "design_2.json"])
def test_stored_designs_keep_their_columns(name):
    sample = json.loads((DATA / name).read_text(encoding="utf-8"))
    arrays = {name: np.array(*stored) for name, stored in sample["arrays"].items()}
    design = Design.from_state(sample["header"], arrays)
    assert_allclose(design.rows(design.data).slots[0].a, sample["rows"], atol=1e-10)


def test_a_stray_stop_makes_no_new_level(learn, data):
    data.loc[0, "f"] = "a."
    with pytest.raises(GdparInputError, match=r"'a' and 'a\.'"):
        learn(data, "~f")


def test_a_file_read_with_another_separator():
    with pytest.raises(GdparInputError, match="sep=';'"):
        gdpar.gdpar("y ~ x", {"y;x": ["1;2", "3;4"]})
