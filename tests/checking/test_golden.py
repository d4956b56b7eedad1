"""Snapshots and their comparison."""

import copy
from pathlib import Path

import pytest
from shaped_fits import SHAPES, quick, shaped, table

import gdpar
from gdpar import gdpar_golden_compare as compare

SAMPLE = Path(__file__).parents[1] / "data" / "snapshot_1.json"


def snapshot(data=None, **arguments):
    return gdpar.gdpar_snapshot_fit(
        quick(data, **{"formula": "y ~ x + z", "iter_sampling": 1000} | arguments)
    )


def test_verdicts_are_rs_except_where_r_is_wrong(oracle):
    golden = oracle["golden_compare"]["golden"]
    for name, case in oracle["golden_compare"]["cases"].items():
        found = compare(case["observed"], golden, case["k_sigma"], case.get("sanity_floor"))
        assert found.passed == bool(found) == case.get("right_passed", case["r_passed"]), name
        if "r_is_wrong" in case:
            assert list(found.failures["item"]) == ["sigma_y:sigma_y[1]"]
            continue
        assert found.by_layer == {layer: n or 0 for layer, n in case["r_by_layer"].items()}
        rows = [dict(row.dropna()) for _, row in found.to_frame().iterrows()]
        assert rows == [pytest.approx(row) for row in case["r_failures"]]


def test_independent_runs_combine_their_errors(oracle):
    golden = oracle["golden_compare"]["golden"]
    drifted = copy.deepcopy(oracle["golden_compare"]["cases"]["mean_drift"]["observed"])
    drifted["discrete"]["n_leapfrog_total_per_chain"] = [3000, 3000]
    assert compare(drifted, golden, discrete=False).passed
    threshold = compare(drifted, golden, 2, discrete=False).failures["threshold"].item()
    assert threshold == pytest.approx(2 * 0.001 * 2**0.5)


def test_honest_runs_differ_as_often_as_theory_says():
    runs = [snapshot(seed=seed) for seed in range(60)]
    results = [compare(a, b, 2) for a, b in zip(runs[::2], runs[1::2], strict=True)]
    failures = sum(result.by_layer["continuous"] for result in results)
    assert 3 <= failures <= 28  # of 300 figures, 4.6% are expected beyond two errors
    assert not any(result.by_layer["discrete"] for result in results)
    assert compare(runs[0], runs[1], discrete=True).by_layer["discrete"]
    assert compare(snapshot(seed=0), runs[0], 0).passed


def test_real_changes_fail():
    golden, data = snapshot(), table()
    shifted = compare(snapshot(data.assign(y=data["y"] + 0.03 * data["x"]), seed=2), golden, 4)
    assert list(shifted.failures["item"]) == ["a:a[x]"]
    assert "a:a[x] (spread)" in repr(compare(snapshot(weights=2, seed=2), golden, 4))
    other = compare(snapshot(formula="y ~ x + z + w", family="student_t"), golden)
    assert {"families", "a:a[w]", "nu:nu"} <= set(other.failures["item"])


@pytest.mark.filterwarnings("ignore::gdpar.GdparWarning")
@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "laplace"},
        {"path": "vcm"},
        {"path": "vcm", "group": "site", "unconditional": False},
        pytest.param({"path": "hyper"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_fit_without_chains_is_pinned(arguments):
    if arguments.get("path") == "hyper":
        pytest.importorskip("torch")

    def pin(data, seed):
        return gdpar.gdpar_snapshot_fit(gdpar.gdpar("y ~ x + z", data, seed=seed, **arguments))

    golden, data = pin(table(), 1), table()
    assert compare(golden, golden) and compare(pin(data, 2), golden)
    assert not compare(pin(data.assign(y=data["y"] + 0.5 * data["x"]), 1), golden)
    assert not compare(vars(golden) | {"sanity": {"failed_searches": 1}}, golden)


def test_the_default_tolerance_grows_with_the_parameters():
    data = table().assign(unit=lambda rows: range(len(rows))).eval("unit = unit % 60")
    golden, *reruns = (snapshot(data, group="unit", method="laplace", seed=s) for s in range(6))
    assert all(compare(rerun, golden) for rerun in reruns)


def test_absent_layers_and_figures_fail(oracle):
    golden = oracle["golden_compare"]["golden"]
    assert list(compare({}, golden).failures["item"]) == ["snapshot_present"] * 3
    undefined = golden | {"sanity": golden["sanity"] | {"rhat_max": None}}
    assert list(compare(undefined, golden).failures["observed"]) == ["missing"]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_snapshot_holds_every_parameter_and_survives_its_file(shape, tmp_path):
    fit = shaped(shape)
    made = gdpar.gdpar_snapshot_fit(fit)
    means = {k: v["mean"] for group in made.continuous.values() for k, v in group.items()}
    ratios = ["b[z]", "W[1,w]"] if shape == "ungrouped" else []
    assert means == dict(fit.summary()["mean"][fit.posterior.labels].drop(ratios))
    made.save(tmp_path / "golden.json")
    assert gdpar.load_snapshot(tmp_path / "golden.json") == made


def test_the_sample_of_version_1_still_judges_a_fit():
    rerun = snapshot(seed=2, prior=gdpar.gdpar_prior(shrink="ridge"))
    assert compare(rerun, gdpar.load_snapshot(SAMPLE), 4.5).passed


@pytest.mark.parametrize(
    "text",
    [
        '{"schema_version": 2}',
        '{"schema_version": 1, "sanity": {"rhat_',
        '{"schema_version": 1, "continuous": {"a": {"a[x]": {"mean": "1"}}}}',
        '{"schema_version": 1, "other": {}}',
        "[]",
    ],
)
def test_a_bad_file_is_refused(text, tmp_path):
    (tmp_path / "golden.json").write_text(text)
    with pytest.raises(gdpar.GdparInputError, match=r"golden\.json"):
        gdpar.load_snapshot(tmp_path / "golden.json")


@pytest.mark.parametrize(
    "bad", [{"k_sigma": -1}, {"sanity_floor": {"rhat": 1}}, {"discrete": "no"}, {"golden": 3}]
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(gdpar.GdparInputError, match=next(iter(bad))):
        compare(**{"observed": {}, "golden": {}} | bad)
