"""The ``gdpar_golden`` fixture. Every pytest run loads this, so it imports little until used."""

from __future__ import annotations  # pytest 6 does not export the types

import re
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gdpar").addoption(
        "--gdpar-update-goldens",
        action="store_true",
        help="store the fits given to the gdpar_golden fixture as the new goldens",
    )


@pytest.fixture
def gdpar_golden(request: pytest.FixtureRequest) -> Callable[..., None]:
    """A function that fails the test if a fit, or a result's table, differs from its golden.

    ``gdpar_golden(fit, name=None, *, k_sigma=None, sanity_floor=None, discrete=False)`` reads
    ``goldens/<test file>/<test>.json`` beside the test. ``name`` tells a test's fits apart.
    ``k_sigma`` by default grows with the number of parameters. See `gdpar_golden_compare`.
    """
    module = Path(request.module.__file__)
    folder = module.parent / "goldens" / module.stem
    test = request.node.nodeid.partition("::")[2].replace("::", ".")
    used = set()

    def pin(
        fit: Any,
        name: str | None = None,
        *,
        k_sigma: float | None = None,
        sanity_floor: Mapping[str, float] | None = None,
        discrete: bool = False,
    ) -> None:
        __tracebackhide__ = True
        import gdpar
        from gdpar._util.files import writing

        path = folder / _file_name(test if name is None else f"{test}.{name}")
        if path in used:
            pytest.fail(
                "This test pins several fits; give each its own name: gdpar_golden(fit, 'a')."
            )
        used.add(path)
        snapshot = gdpar.gdpar_snapshot_fit(fit)
        update = request.config.getoption("--gdpar-update-goldens")
        if not (update or path.exists()):
            pytest.fail(f"There is no golden {path}. Run pytest --gdpar-update-goldens to make it.")
        # A new golden is compared with itself, so that a fit that failed to converge is not stored.
        golden = snapshot if update else gdpar.load_snapshot(path)
        found = gdpar.gdpar_golden_compare(
            snapshot, golden, k_sigma, sanity_floor, discrete=discrete
        )
        if not found.passed:
            remedy = f"If the change is meant, run pytest --gdpar-update-goldens to replace {path}."
            pytest.fail(f"{found}\n\n{'The golden was not stored.' if update else remedy}")
        if update:
            with writing(path):
                folder.mkdir(parents=True, exist_ok=True)
            snapshot.save(path)

    return pin


def _file_name(test: str) -> str:
    """A name that any file system takes, and that differs for different tests, even in case."""
    safe = re.sub(r"[^a-z0-9_.-]+", "-", test.lower()).strip("-")[:100]
    return f"{safe}.json" if safe == test else f"{safe}-{zlib.crc32(test.encode()):08x}.json"
