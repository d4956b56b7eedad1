"""The wheel is complete, and runs the first example away from the checkout."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    # Building from a copy keeps stale files out of the wheel, and new ones out of the checkout.
    source, wheels, target = map(tmp_path_factory.mktemp, ("source", "wheels", "site"))
    for folder in ("src", "stan"):
        leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info")
        shutil.copytree(ROOT / folder, source / folder, ignore=leftovers)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", wheels, source], check=True)
    (wheel,) = wheels.glob("*.whl")
    subprocess.run([*PIP, "install", "--no-deps", "--target", target, wheel], check=True)
    return target


def sources(folder):
    kinds = (".py", ".stan", ".typed")
    return {path.relative_to(folder) for path in folder.rglob("*") if path.suffix in kinds}


def test_the_wheel_holds_every_source_file(installed):
    expected = sources(ROOT / "src/gdpar") | {"stan" / path for path in sources(ROOT / "stan")}
    assert sources(installed / "gdpar") == expected


def test_the_first_example_runs_from_the_wheel(installed, tmp_path):
    script = shutil.copy(ROOT / "examples/first_fit.py", tmp_path)
    # -S skips the hook of an editable install, so only the dependencies come from this environment.
    path = os.pathsep.join([str(installed), *site.getsitepackages()])
    run = subprocess.run(
        [sys.executable, "-S", script],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path, "PYTHONIOENCODING": "utf-8"},
        capture_output=True,
        encoding="utf-8",
    )
    assert run.returncode == 0, run.stderr
    assert "theta_ref" in run.stdout
    assert "Gdpar" not in run.stderr
