"""Shared fixtures, and the rule that skips CmdStan tests where CmdStan is absent."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

DATA = Path(__file__).parent / "data"

settings.register_profile("gdpar", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("gdpar")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cmdstan"):
        import cmdstanpy

        try:
            cmdstanpy.cmdstan_path()
        except ValueError:
            if os.environ.get("GDPAR_REQUIRE_CMDSTAN"):
                raise
            pytest.skip("CmdStan is not installed, so the cmdstan back end is not tested")


@pytest.fixture(scope="session")
def oracle():
    """Figures computed with R gdpar 0.1.0."""
    return json.loads((DATA / "r_model.json").read_text(encoding="utf-8"))
