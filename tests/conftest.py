"""Shared fixtures, and the rules that skip tests of a program or package that is absent."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

DATA = Path(__file__).parent / "data"
# These lack wheels for some platforms. A run that demands CmdStan demands them too.
UNPORTABLE = "arch econml polyagamma sklearn stanli statsmodels stochtree torch"
ABSENT = {name for name in UNPORTABLE.split() if find_spec(name) is None}
if os.environ.get("GDPAR_REQUIRE_CMDSTAN"):
    ABSENT.clear()

# Compiling is most of what CmdStan costs here. conda's CPPFLAGS would override make's level, O.
os.environ["CPPFLAGS"] = re.sub(r"(?<!\S)-O\S*", "", os.environ.get("CPPFLAGS", ""))
os.environ.setdefault("O", "1")

settings.register_profile("gdpar", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("gdpar")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    # ArviZ's first import of the day renames a stamp file, and workers would race for it.
    subprocess.run([sys.executable, "-W", "ignore", "-c", "import arviz"], check=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cmdstan"):
        import cmdstanpy

        try:
            cmdstanpy.cmdstan_path()
        except ValueError:
            if os.environ.get("GDPAR_REQUIRE_CMDSTAN"):
                raise
            pytest.skip("CmdStan is not installed, so the cmdstan back end is not tested")


def skip_for_absence(report, call, path):
    """Turn a failure into a skip if the import of an absent package caused it."""
    error = call.excinfo and call.excinfo.value
    while report.failed and error:
        if isinstance(error, ImportError):
            name = (getattr(error, "package", None) or error.name or "").partition(".")[0]
            if name in ABSENT:
                report.outcome, report.longrepr = "skipped", (str(path), 0, f"needs {name}")
        error = error.__cause__ or error.__context__
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return skip_for_absence((yield), call, item.path)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    # The reports that --lf makes for the files that it passes over have no call.
    return skip_for_absence(report, report.call, collector.path) if report.failed else report


@pytest.fixture(scope="session")
def oracle():
    """Figures computed with R gdpar 0.1.0."""
    return json.loads((DATA / "r_model.json").read_text(encoding="utf-8"))
