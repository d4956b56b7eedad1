from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdpar import GdparInputError, W_basis, amm_load_spec, amm_save_spec, amm_spec, dimwise
from gdpar.spec.storage import MAX_CHARACTERS, parse_spec, spec_text

DATA = Path(__file__).parents[1] / "data"
SAMPLES = {
    "spec_0.1.0.gdpar": amm_spec("~x1 + x2", "~x1:x2 + I(x1^2)", W_basis(degree=2), ["x3", "x2"]),
    "spec_0.2.0_bspline.gdpar": amm_spec(
        a="~`año fiscal`", W=W_basis("bspline", 2, [-0.5, 0.1], boundary_knots=(-2, 3))
    ),
    "spec_0.2.0_user.gdpar": amm_spec(
        W=W_basis("user", basis_fn=lambda t: [t[0] * t[1], np.sin(t[1]) / 2], p=2),
        x_vars=["x3"],
        p=2,
        dims=dimwise("~x1"),
    ),
    "spec_0.3.0.gdpar": amm_spec("~x1", effects="~ (1 + x1 | `año fiscal`/g) + gp(x2, k=9)"),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_stored_samples_load_and_are_written_again(name, tmp_path):
    assert amm_load_spec(DATA / name) == SAMPLES[name]
    path = amm_save_spec(SAMPLES[name], tmp_path / name)
    assert path.read_text("utf-8") == (DATA / name).read_text("utf-8")


def test_files_match_r(oracle):
    for case in oracle["spec_files"].values():
        arguments = dict(case["spec"])
        basis = dict(arguments.pop("W", {}))
        if "missing_line" in case:
            written = spec_text(amm_spec(**arguments, W=W_basis(**basis))).splitlines()
            assert set(written[1:]) == {*case["text"].splitlines()[1:], case["missing_line"]}
            del basis["boundary_knots"]
        spec = amm_spec(**arguments, W=W_basis(**basis) if basis else None)
        assert spec_text(spec) == case["text"]
        assert parse_spec(case["text"]) == spec


def test_verdicts_match_r(oracle):
    for name, case in oracle["spec_file_loading"].items():
        if name == "minimal":  # R accepts it, but it is also the start of a longer file
            with pytest.raises(GdparInputError, match=r"cut short.*`W.type: NULL`"):
                parse_spec(case["text"])
            assert parse_spec(case["text"] + "W.type: NULL\n").level == 1
        elif case["r_result"] == "accepted":
            assert parse_spec(case["text"]).level == 1
        else:
            with pytest.raises(GdparInputError):
                parse_spec(case["text"])


@pytest.mark.parametrize("name", SAMPLES)
def test_a_byte_order_mark_and_crlf_change_nothing(name, tmp_path):
    path = tmp_path / name
    path.write_text((DATA / name).read_text("utf-8"), encoding="utf-8-sig", newline="\r\n")
    assert amm_load_spec(path) == SAMPLES[name]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_cut_short_is_refused(name):
    text = spec_text(SAMPLES[name])
    for end in range(len(text) - 1):
        with pytest.raises(GdparInputError):
            parse_spec(text[:end])


def test_nothing_in_a_file_is_executed(tmp_path):
    code = f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()"
    text = spec_text(SAMPLES["spec_0.2.0_user.gdpar"])
    for old, new in (("~x1", f"~I({code})"), ("theta[1] * theta[2]", code)):
        with pytest.raises(GdparInputError):
            parse_spec(text.replace(old, new))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"# gdpar_spec_version: 0.4.0\np: 1\n", "newer gdpar"),
        (b"# gdpar_spec_version: 0.1.0\n\np: one\n", "Line 3"),
        (b"# gdpar_spec_version: 0.1.0\np: 1e12\n", "1,000"),
        (b"# gdpar_spec_version: 0.1.0\nx_vars: c(" + b"[" * 10**5 + b")\n", "double quotes"),
        (b"\xff\xfe#", "UTF-8"),
        (b"#" * (MAX_CHARACTERS + 1), "at most"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_cause(contents, message, tmp_path):
    if contents:
        (tmp_path / "spec").write_bytes(contents)
    with pytest.raises(GdparInputError, match=message):
        amm_load_spec(tmp_path / "spec")


FORMULAS = st.sampled_from([None, "~x", "~ . - z", "~poly(x,degree=2)*`a: #b`", "~I(-x^2/1e-3)"])
KNOTS = st.lists(st.floats(-1e6, 1e6), unique=True, max_size=4)
BASES = st.one_of(
    st.none(),
    st.builds(W_basis, degree=st.integers(1, 15)),
    st.builds(lambda k: W_basis("bspline", knots=k, boundary_knots=(-1e7, 1e7)), KNOTS),
    st.builds(lambda c: W_basis("user", basis_fn=lambda t: np.exp(c * t)), st.floats(-9, 9)),
)


@st.composite
def specs(draw):
    dims = draw(st.lists(st.fixed_dictionaries({"a": FORMULAS, "b": FORMULAS}), min_size=1))
    names = draw(st.none() | st.lists(st.text(min_size=1), min_size=1, unique=True))
    terms = dims[0] if len(dims) == 1 else {"dims": dims}
    return amm_spec(W=draw(BASES), x_vars=names, p=len(dims), **terms)


@given(specs())
def test_round_trip(spec):
    assert parse_spec(spec_text(spec)) == spec


@settings(max_examples=400)
@given(
    st.sampled_from(list(SAMPLES.values())),
    st.integers(0, 250),
    st.integers(0, 12),
    st.text(max_size=5) | st.text('c(),"~.-1e9: \nNULW[]', max_size=5),
)
def test_any_edit_gives_a_spec_or_an_input_error(spec, start, length, edit):
    text = spec_text(spec)
    try:
        edited = parse_spec(text[:start] + edit + text[start + length :])
    except GdparInputError:
        return
    assert parse_spec(spec_text(edited)) == edited
