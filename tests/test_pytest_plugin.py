"""The plugin, as a user's test suite meets it."""

import subprocess
import sys

import pytest

ANALYSIS = """
import os, pytest, gdpar
from numpy.random import default_rng

@pytest.mark.parametrize("label", ["a/b", "A:b"])
def test_slope(gdpar_golden, label):
    x, noise = default_rng(0).normal(size=(2, 80))
    data = {"x": x, "y": SLOPE * x + noise}
    gdpar_golden(gdpar.gdpar("y ~ x", data, seed=SEED, iter_sampling=DRAWS))
"""


@pytest.mark.slow
def test_a_user_pins_an_analysis(tmp_path):
    def run(*options, slope=1.0, seed=1, draws=1000):
        header = f"SLOPE, SEED, DRAWS = {slope}, {seed}, {draws}"
        (tmp_path / "test_mine.py").write_text(header + ANALYSIS)
        command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:hypothesispytest"]
        return subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)

    assert "There is no golden" in run().stdout
    assert "was not stored" in run("--gdpar-update-goldens", draws=10).stdout
    assert not (tmp_path / "goldens").exists()
    assert "2 passed" in run("--gdpar-update-goldens").stdout
    assert len(list((tmp_path / "goldens" / "test_mine").iterdir())) == 2
    assert "2 passed" in run(seed=2).stdout
    changed = run(slope=1.05).stdout
    assert "2 failed" in changed and "a:a[x]" in changed


def test_loading_the_plugin_imports_nothing_heavy():
    script = "import sys, gdpar.pytest_plugin; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
