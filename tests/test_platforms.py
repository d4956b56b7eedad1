"""No platform is asked for a package that has no wheel there."""

import platform
import runpy
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
HEAVY = {"torch", "econml", "stochtree"}
UNPORTABLE = HEAVY | {"stanli", "arch", "statsmodels", "polyagamma"}


def dependencies(monkeypatch, libc):
    """What setup.py asks for on a Linux with this C library."""
    given = {}
    monkeypatch.setitem(sys.modules, "setuptools", SimpleNamespace(setup=given.update))
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(platform, "libc_ver", lambda: (libc, ""))
    runpy.run_path(str(ROOT / "setup.py"))
    return given["install_requires"]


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
def test_markers_leave_out_what_has_no_wheel(system, machine, left_out, monkeypatch):
    environment = {"sys_platform": system, "platform_machine": machine}
    found = installed([*dependencies(monkeypatch, "glibc"), "gdpar[test]"], environment)
    assert UNPORTABLE - set(found) == left_out


@pytest.mark.parametrize(("version", "has_wheel"), [("3.11", True), ("3.15", False)])
def test_cvxopt_is_asked_for_only_where_it_has_a_wheel(version, has_wheel, monkeypatch):
    environment = {"sys_platform": "linux", "python_version": version}
    assert ("cvxopt" in installed(dependencies(monkeypatch, "glibc"), environment)) == has_wheel


@pytest.mark.parametrize("libc", ["", "musl"])  # Python names musl from 3.14
def test_they_are_left_out_on_alpine(libc, monkeypatch):
    _, _, *extras = runpy.run_path(str(ROOT / "run.py"))["requirements"]("test", musl=True)
    found = set(installed(dependencies(monkeypatch, libc) + extras, {"sys_platform": "linux"}))
    assert {"numpy", "pytest"} <= found and not found & {"stanli", *HEAVY}
