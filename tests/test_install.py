"""The sdist is complete, and so is the wheel built from it, which runs away from the checkout."""

import os
import shutil
import site
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Building from a copy keeps stale files out of the sdist, and new ones out of the checkout."""
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    return shutil.copytree(ROOT, tmp_path_factory.mktemp("source") / "gdpar", ignore=leftovers)


@pytest.fixture(scope="module")
def sdist(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    build = "import sys, setuptools.build_meta as backend; backend.build_sdist(sys.argv[1])"
    subprocess.run([sys.executable, "-c", build, folder], cwd=source, check=True)
    (archive,) = folder.glob("*.tar.gz")
    return archive


@pytest.fixture(scope="module")
def installed(sdist, tmp_path_factory):
    target = tmp_path_factory.mktemp("site")
    offline = ["--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    subprocess.run([*PIP, "install", *offline, "--target", target, sdist], check=True)
    return target


def test_the_sdist_holds_all_that_the_tests_read(source, sdist):
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    wanted = [source / "run.py", source / "mkdocs.yml"]
    for folder in ("benchmarks", "docs", "examples", "tests"):
        wanted += filter(Path.is_file, (source / folder).rglob("*"))
    assert {path.relative_to(source).as_posix() for path in wanted} - held == set()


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
