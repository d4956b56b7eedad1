"""The notebook and the recovery benchmark run, and find what they say that they find."""

import runpy
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_notebook_prefers_b_and_W(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook = nbformat.read(ROOT / "examples" / "schools.ipynb", as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    done = NotebookClient(notebook, timeout=600).execute()
    comparison = done.cells[-1].outputs[-1].data["text/plain"]
    assert comparison.partition("\nmodel")[2].lstrip().startswith("a, b and W")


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
