"""Data as users bring it gives the same rows as clean data, or an error that names the cause."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gdpar import GdparInputError
from gdpar.data.intake import as_table

FORMS = {
    "string": lambda d: d.astype({"f": "string", "g": "string"}),
    "object": lambda d: d.astype(object),
    "category": lambda d: d.astype({"f": "category", "g": "category"}),
    "unused levels": lambda d: d.assign(f=pd.Categorical(d.f, ["none", "a", "b", "c"], True)),
    "nullable": lambda d: d.convert_dtypes(),
    "int8": lambda d: d.astype({"k": "int8"}),
    "decimal": lambda d: d.assign(x=[Decimal(v) for v in d.x]),
    "sparse": lambda d: d.astype({"x": pd.SparseDtype(float)}),
    "bytes": lambda d: d.assign(f=[v.encode() for v in d.f]),
    "0 and 1": lambda d: d.assign(flag=d.flag.astype(int)),
    "polars": lambda d: pl.DataFrame(d.to_dict("list")),
    "polars levels": lambda d: pl.DataFrame(d.to_dict("list")).cast(
        {"f": pl.Enum(["a", "b", "c"]), "g": pl.Categorical}
    ),
    "dict": lambda d: {name: values.to_numpy() for name, values in d.items()},
    "records": lambda d: d.to_dict("records"),
    "structured": lambda d: d.to_records(),
    "repeated index": lambda d: d.set_axis([0] * len(d)),
    "shuffled index": lambda d: d.set_axis(d.index[::-1]),
    "unused gaps": lambda d: d.assign(other=np.nan),
    "empty rows": lambda d: d.reindex([-1, *d.index, -2]),
    "blank rows": lambda d: d.reindex([*d.index, -2]).fillna({"f": " ", "h": ""}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(learn, data, form):
    data = data.assign(flag=data.z > 2)
    formula = "~x + f + flag + k:I(k) + I(k^2 * k)"
    design, plain = learn(data, formula, group="g")
    other, rows = learn(FORMS[form](data), formula, group="g")
    assert other.slots[0].a.names == design.slots[0].a.names
    assert len(other.dropped) == 0
    for found in rows, design.rows(FORMS[form](data), outcome=True), other.rows(data, outcome=True):
        assert_allclose(found.slots[0].a, plain.slots[0].a, atol=1e-12)
        assert_array_equal(found.y, plain.y)
        assert_array_equal(found.group, plain.group)


@pytest.mark.parametrize(
    "name", ["my var", "a.b", "año", "class", "C", "scale", "pi", "TRUE", "*/ <script>\"'", "2x", 7]
)
def test_any_column_name(learn, data, name):
    _, plain = learn(data, "~z + scale(log(z))")
    design, rows = learn(data.rename(columns={"z": name}), f"~`{name}` + scale(log(`{name}`))")
    assert design.slots[0].a.names[0] == str(name)
    assert_allclose(rows.slots[0].a, plain.slots[0].a)


@pytest.mark.parametrize(
    "spell",
    [
        lambda k: [f"{v},5" for v in k],
        lambda k: [f"{v * 1000:,}" for v in k],
        lambda k: [f"{v}%" for v in k],
        lambda k: [f"${v}" for v in k],
        lambda k: [str(v) for v in k],
        lambda k: ["n/a", *k[1:]],
        lambda k: ["n/a"] * 25 + [str(v) for v in k[25:]],
    ],
)
def test_numbers_as_text(learn, data, spell):
    text = data.assign(k=spell(data.k.tolist()))
    design, _ = learn(data, "~k")
    for attempt in (
        lambda: learn(text, "~k"),
        lambda: learn(text, "~log(k)"),
        lambda: learn(text, y="k"),
        lambda: design.rows(text),
    ):
        with pytest.raises(GdparInputError, match=r"'k' holds numbers as text.*to_numeric"):
            attempt()
    for declared in learn(text, "~C(k)"), learn(text.astype({"k": "category"}), "~k"):
        assert len(declared[0].slots[0].a.names) == text.k.nunique() - 1


def test_look_alike_levels(learn, data):
    data["s"] = ["Male", "female"] * 19 + ["male ", "female"]
    for arguments in {"a": "~s"}, {"a": "~C(s)"}, {"group": "s"}:
        with pytest.raises(GdparInputError, match=r"'Male' and 'male '.*index 38"):
            learn(data, **arguments)
    design, rows = learn(data.astype({"s": "category"}), "~s", group="g")
    assert_allclose(design.rows(data).slots[0].a, rows.slots[0].a)
    with pytest.raises(GdparInputError, match="'A' and 'a '"):
        design.rows(data.assign(g="a "))


DAYS = pd.date_range("2020-01-01", periods=8).repeat(5)


@pytest.mark.parametrize(
    "dates",
    [
        DAYS,
        DAYS.tz_localize("UTC"),
        DAYS.date,
        DAYS.to_period("D"),
        DAYS - DAYS[0],
        DAYS.astype(str),
    ],
)
def test_dates(learn, data, dates):
    data["day"] = dates
    for formula in "~day", "~as.numeric(day)":
        with pytest.raises(GdparInputError, match=r"dt\.days"):
            learn(data, formula)
    assert len(learn(data, "~C(day)")[0].slots[0].a.names) == 7
    assert len(learn(data, group="day")[0].group_levels) == 8


def test_a_date_is_one_level_in_any_type(learn, data):
    design, _ = learn(data.assign(day=DAYS), group="day")
    for day in datetime.date(2020, 1, 3), "2020-01-03":
        assert design.rows({"x": 0.0, "day": day}).group.tolist() == [2]


def test_gaps_are_counted_or_dropped_everywhere(learn, data):
    clean = data.copy()
    data.index = clean.index = data.index + 100
    data["w"] = 1.0
    data.loc[[101, 102], "x"] = np.nan, np.inf
    data.loc[103, "g"] = None
    data.loc[104, "f"] = " "
    data.loc[105, "y"] = data.loc[106, "w"] = np.nan
    data.loc[107, "z"] = -1
    model = {"a": "~x + f", "b": "~scale(log(z))", "group": "~ g"}
    with pytest.raises(GdparInputError, match=r"'x' in 2 rows \(index 101, 102\).*na_action") as e:
        learn(data, **model, weights="w")
    assert e.value.counts == {"y": 1, "x": 2, "f": 1, "g": 1, "w": 1}
    with pytest.raises(GdparInputError, match=r"log\(z\)\)' in 1 row \(index 107\)"):
        learn(data.loc[107:], **model)
    design, rows = learn(data, **model, weights="w", na_action="drop")
    _, expected = learn(clean.drop(range(101, 108)), **model)
    assert design.dropped.tolist() == list(range(101, 108))
    assert data.index[design.kept].equals(rows.index)
    assert rows.index.equals(expected.index)
    assert_allclose(rows.slots[0].a, expected.slots[0].a)
    assert_allclose(rows.slots[0].b, expected.slots[0].b)
    for bad in data, data.loc[107:], {"x": [0.0, None], "f": "a", "z": 1, "g": "A"}:
        with pytest.raises(GdparInputError, match="new data"):
            design.rows(bad)


def test_a_gap_in_a_single_column_is_not_an_empty_row(learn, data):
    with pytest.raises(GdparInputError, match="'x' in 1 row"):
        learn(data)[0].rows({"x": [1.0, np.nan]})


def test_large_identifiers_stay_distinct(learn, data):
    ids = pd.array([2**60 + i % 4 for i in range(39)] + [None], dtype="Int64")
    design, _ = learn(data.assign(g=ids), group="g", na_action="drop")
    assert design.group_levels == tuple(str(2**60 + i) for i in range(4))


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (["yes", "no"], ("no", "yes")),
        ([True, False], ("False", "True")),
        (pd.Categorical(["ill", "well"], ["well", "ill"]), ("well", "ill")),
        (pd.Categorical([1, 0], [1, 0]), ("0", "1")),
        ([1, 0], None),
    ],
)
def test_two_level_outcomes(learn, data, values, levels):
    data["y"] = pd.Series(values).take([0, 1] * 20).array
    design, rows = learn(data, family="bernoulli")
    assert design.outcome_levels == (levels,)
    assert rows.y[0].tolist() == [1, 0] * 20
    for new in data[:1], data[:1].assign(y=1):
        assert design.rows(new, outcome=True).y[0].tolist() == [1]


def test_cells_with_several_values(learn, data):
    table = {"x": data.x.to_numpy(), "y": data[["y", "z"]].to_numpy()}
    design, rows = learn(table, y=("y[1]", "y[2]"))
    assert design.outcome_names == ("y[1]", "y[2]")
    for found in rows, design.rows(table, outcome=True), design.rows(design.data, outcome=True):
        assert_array_equal(np.transpose(found.y), table["y"])
    with pytest.raises(GdparInputError, match=r"list of 2 values.*index 1"):
        design.rows({"x": [1, 2], "y": [[1, 2], [1, 2, 3]]}, outcome=True)


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        ({"y": [1.5, 1] * 20}, {"family": "poisson"}, "'y'.*1.5"),
        ({"y": [-1, 1] * 20}, {"family": "poisson"}, "'y'.*-1"),
        ({"y": [0, 0.5] * 20}, {"family": "beta"}, "'y'.*beta"),
        ({"y": 3.0}, {}, "'y' is constant"),
        ({"x": [0.3, 0.1 + 0.2] * 20}, {}, "'x' is constant"),
        ({"x": "a"}, {}, "'x' is constant"),
        ({"x": 2}, {"a": "~scale(x)"}, "constant"),
        ({"x": [1e200, 0] * 20}, {}, "too large"),
        ({"x": 1j}, {}, "complex"),
        ({"x": [[1]] * 40}, {}, "one real number"),
        ({"x": [f"id{i}" for i in range(40)]}, {}, "identifier.*limit"),
        ({"x": np.nan}, {"na_action": "drop"}, "No complete row"),
        ({}, {"a": "~log(x - min(x))", "na_action": "drop"}, "stays undefined"),
        ({}, {"y": "f"}, "has the levels 'a', 'b', 'c'.*categorical"),
        ({}, {"y": "f", "family": "bernoulli"}, "two levels"),
        ({}, {"a": "~levl"}, "Did you mean 'level'"),
        ({}, {"group": "~ g + f"}, "one variable"),
        ({}, {"group": ["g"]}, "one variable"),
        ({}, {"group_covariates": "~ level"}, "needs groups"),
        ({}, {"group": "g", "group_covariates": "~ z"}, "constant within"),
        ({}, {"b": "~z + offset(k)"}, "offset"),
        ({}, {"weights": "x"}, "at least 0"),
        ({}, {"weights": np.zeros(40)}, "Every weight"),
        ({}, {"weights": [1, 2]}, "each of 40 rows"),
        ({}, {"weights": pd.Series(1, range(5, 45))}, "index"),
        ({}, {"trials": "k"}, "binomial"),
        ({}, {"y": "k", "family": "binomial"}, "needs `trials`"),
        ({}, {"y": "k", "family": "binomial", "trials": "z"}, "whole numbers"),
        ({}, {"y": "k", "family": "binomial", "trials": 5}, "'k' cannot be used"),
        ({}, {"na_action": "omit"}, "'raise', 'drop'"),
    ],
)
def test_refusals(learn, data, change, arguments, message):
    with pytest.raises(GdparInputError, match=message):
        learn(data.assign(**change), **arguments)


def test_tables_that_cannot_be_used(learn, data):
    for table, message in (
        (data[:0], "no rows"),
        (data.set_index("x"), "reset_index"),
        (pd.concat([data, data.x], axis=1), "Several columns"),
    ):
        with pytest.raises(GdparInputError, match=message):
            learn(table)
    for table in "data.csv", None, np.ones((3, 2)), {"x": [1], "y": [1, 2]}, pl.LazyFrame():
        with pytest.raises(GdparInputError, match="`data`"):
            as_table(table)


def test_the_design_keeps_a_private_copy(learn, data):
    before = data.copy()
    design, rows = learn(data, "~x + f", weights="z")
    pd.testing.assert_frame_equal(data, before)
    data.loc[:, ["x", "y", "z"]] = 0.0
    assert list(design.data.columns) == ["y", "x", "f", "z"]
    assert_array_equal(design.data.x, before.x)
    assert_array_equal([rows.y[0], rows.weights], [before.y, before.z])


def test_bands_are_levels_but_a_detection_limit_is_not(learn, data):
    design, _ = learn(data.assign(x=["<1", "1-2", ">2", "<1"] * 10))
    assert design.slots[0].a.names == ("x[T.<1]", "x[T.>2]")
    with pytest.raises(GdparInputError, match="numbers as text: '<1' in 1 row"):
        learn(data.assign(x=["<1", *data.k[1:]]))
