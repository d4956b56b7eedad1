"""No platform is asked for a package that has no wheel there."""

import runpy
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
HEAVY = {"torch", "econml", "stochtree"}
UNPORTABLE = HEAVY | {"stanli", "arch", "statsmodels", "polyagamma"}


def installed(lines, environment):
    for need in map(Requirement, lines):
        if need.marker is None or need.marker.evaluate(environment):
            yield need.name
            for extra in need.extras if need.name == "gdpar" else ():
                yield from installed(PROJECT["optional-dependencies"][extra], environment)


@pytest.mark.parametrize(
    ("system", "machine", "left_out"),
    [
        ("linux", "x86_64", set()),
        ("linux", "aarch64", set()),
        ("darwin", "arm64", set()),
        ("win32", "AMD64", set()),
        ("darwin", "x86_64", HEAVY),
        ("win32", "ARM64", UNPORTABLE),
    ],
)
def test_markers_leave_out_what_has_no_wheel(system, machine, left_out):
    environment = {"sys_platform": system, "platform_machine": machine}
    found = installed([*PROJECT["dependencies"], "gdpar[test]"], environment)
    assert UNPORTABLE - set(found) == left_out


def test_run_py_leaves_them_out_on_alpine():
    needs, own = runpy.run_path(str(ROOT / "run.py"))["installations"]("test", musl=True)
    found = set(installed(needs, {"sys_platform": "linux"}))
    assert {"numpy", "pytest"} <= found and not found & {"stanli", *HEAVY}
    assert "--no-deps" in own
