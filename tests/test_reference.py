"""The manual covers the public interface, and that interface covers R's."""

import inspect
import json
import re
import runpy
from pathlib import Path

import pytest

import gdpar

ROOT = Path(__file__).parents[1]
HOOK = runpy.run_path(str(ROOT / "docs" / "reference.py"))
R_ARGUMENTS = json.loads((ROOT / "tests" / "data" / "r_signatures.json").read_text("utf-8"))
DATA_COMES_SECOND = ("gdpar", "gdpar_eb", "gdpar_geom_fit")

EXPORTS = {name: getattr(gdpar, name) for name in gdpar.__all__}
METHODS = {
    f"{owner}.{name}": function
    for owner, value in EXPORTS.items()
    if inspect.isclass(value) and issubclass(value, gdpar.Fit)
    for name, function in HOOK["members"](value)
}
FUNCTIONS = {name: value for name, value in EXPORTS.items() if inspect.isfunction(value)}


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", R_ARGUMENTS)
def test_function_takes_the_arguments_of_r(name):
    wanted = [argument for argument in R_ARGUMENTS[name] if argument != "..."]
    ours = list(inspect.signature(EXPORTS[name]).parameters)
    assert set(wanted) <= set(ours)
    if name not in DATA_COMES_SECOND:
        assert ours[: len(wanted)] == wanted


def test_every_function_of_r_is_mapped():
    table = page("coming-from-r.md").split("## The functions")[1].split("\n## ")[0]
    assert len(R_ARGUMENTS) == 66
    assert set(R_ARGUMENTS) <= set(re.findall(r"`(\w+)`", table))


def test_reference_has_every_public_name():
    headings = re.findall(r"heading: (\S+)", HOOK["on_page_markdown"](page("api.md")))
    assert sorted(headings) == sorted([*EXPORTS, *METHODS])
    methods = [name for name, _ in inspect.getmembers(gdpar.Fit, callable) if name[0] != "_"]
    assert {f"Fit.{name}" for name in methods} <= set(headings)


def test_docstrings_are_in_numpy_style():
    section = re.compile(r"^ +(Args|Returns|Raises|Yields|Attributes):$", re.MULTILINE)
    sources = (ROOT / "src").rglob("*.py")
    assert [path.name for path in sources if section.search(path.read_text("utf-8"))] == []


@pytest.mark.parametrize("name", FUNCTIONS | METHODS)
def test_docstring_names_every_argument(name):
    function = (FUNCTIONS | METHODS)[name]
    found = inspect.getargs(function.__code__)
    arguments = {*found.args[name in METHODS :], found.varargs, found.varkw} - {None}
    text = inspect.getdoc(function) or ""
    section = text.partition("Parameters\n----------\n")[2]
    entries = " ".join(re.findall(r"^\S.*", section, re.MULTILINE))
    described = {*re.findall(r"\w+", entries), *re.findall(r"``\**(\w+)", text)}
    assert arguments - described == set()
