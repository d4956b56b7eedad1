"""The examples run, draw their pictures, and find what the manual says that they find."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import statsmodels.formula.api as smf

ROOT = Path(__file__).parents[1]
PICTURES = runpy.run_path(str(ROOT / "examples" / "pictures.py"))


@pytest.fixture
def run(tmp_path):
    def example(name):
        found = PICTURES["run"](name, tmp_path)
        assert plt.imread(tmp_path / f"{Path(name).stem}.png").std() > 0.05
        return found

    plt.switch_backend("Agg")
    yield example
    plt.close("all")


def test_the_manual_shows_every_picture():
    page = (ROOT / "docs" / "examples.md").read_text(encoding="utf-8")
    for name in PICTURES["EXAMPLES"]:
        picture = f"images/{Path(name).stem}.png"
        assert f"examples/{name}" in page and picture in page and (ROOT / "docs" / picture).exists()


@pytest.mark.slow
def test_yearly_rates_match_the_visits_over_the_days(run):
    found = run("zero_inflated.py")
    people = found["people"]
    observed = 365 * people["visits"].sum() / people["exposure"].sum()
    assert found["rates"].mean() == pytest.approx(observed, rel=0.05)


@pytest.mark.slow
def test_the_notebook_prefers_b_and_W(run):
    stored = json.loads((ROOT / "examples" / "schools.ipynb").read_text(encoding="utf-8"))
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in stored["cells"])
    comparison = run("schools.ipynb").cells[-1].outputs[-1].data["text/plain"]
    assert comparison.partition("\nmodel")[2].lstrip().startswith("a, b and W")


def test_compression_matters_only_for_lean_fuel(run):
    found = run("varying_coefficient.py")
    lean, rich = found["slope"].iloc[1], found["slope"].iloc[-1]
    assert lean["lower"] > 0.08 and rich["lower"] < 0 < rich["upper"]
    assert found["fit"].aic < found["constant"].aic - 50


def test_the_average_effect_is_near_that_of_least_squares(run):
    found = run("treatment_effect.py")
    people = found["people"]
    formula = re.sub(r"poly\((\w+), 2\)", r"\1 + I(\1**2)", found["formula"])
    treated, control = (
        smf.ols(formula, people[people["qsmk"] == arm]).fit().predict(people) for arm in (1, 0)
    )
    # The priors shrink the adjustment a little; the posterior sd is 0.5.
    assert found["bridge"].summary().ate == pytest.approx((treated - control).mean(), abs=0.25)


def test_serial_dependence_widens_the_error_of_the_petrol_price(run):
    found = run("dependent_series.py")
    assert found["robust"].table.loc["a[law]", "ci_upper"] < 0
    petrol = found["robust"].table.loc["a[log(PetrolPrice)]"]
    assert found["check"].durbin_watson < 1.2 and petrol["se_ratio"] > 2 and petrol["ci_upper"] < 0


def test_the_pinned_analysis_passes_with_its_golden(run):
    run("test_pinned.py")
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "examples/test_pinned.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def test_the_recovery_benchmark_scores_each_method():
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "recovery.py"))
    for index in (11, 42):  # Student-t with a modelled sigma, and a zero-inflated Poisson
        ours, baseline, smooth = benchmark["cells"](index, 1)
        assert ours["converged"] and baseline["converged"] and smooth["converged"]
        assert ours["mean"] == pytest.approx(baseline["mean"], rel=0.25)
        assert max(ours["mean"], smooth["mean"]) < 0.25
    for index in range(3):
        true, without = benchmark["grouped_cells"](index, 1)
        assert true["mean"] < 0.1 < without["mean"] and true["coverage"] > 0.8
