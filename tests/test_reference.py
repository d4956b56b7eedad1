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
SUBJECTS = HOOK["subjects"]()
CLASSES = {name: value for name, value in SUBJECTS.items() if inspect.isclass(value)}
METHODS = {
    f"{owner}.{name}": function
    for owner, value in CLASSES.items()
    for name, function in HOOK["documented"](value).items()
}
FUNCTIONS = {name: value for name, value in EXPORTS.items() if inspect.isfunction(value)}
SOURCES = {path: path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py")}
OUR_CLASSES = set(re.findall(r"^class (\w+)", "\n".join(SOURCES.values()), re.MULTILINE))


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
    table = page("guides/coming-from-r.md").split("## The functions")[1].split("\n## ")[0]
    assert len(R_ARGUMENTS) == 66
    assert set(R_ARGUMENTS) <= set(re.findall(r"`(\w+)`", table))


def test_reference_has_every_public_name():
    headings = re.findall(r"heading: (\S+)", HOOK["on_page_markdown"](page("reference/api.md")))
    assert sorted(headings) == sorted({*EXPORTS, *CLASSES, *METHODS})
    methods = [name for name, _ in inspect.getmembers(gdpar.Fit, callable) if name[0] != "_"]
    assert {f"Fit.{name}" for name in methods} <= set(headings)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_reference_has_the_class_that_a_function_returns(name):
    returned = str(FUNCTIONS[name].__annotations__["return"])
    assert "Any" not in re.sub(r"\[.*\]", "", returned)
    assert set(re.findall(r"\w+", returned)) & OUR_CLASSES <= set(CLASSES)


@pytest.mark.parametrize("name", CLASSES)
def test_class_describes_every_field_and_member(name):
    cls = CLASSES[name]
    assert not cls.__doc__.startswith(f"{name}("), "that is the docstring that dataclass makes"
    bases = [base for base in cls.__mro__ if base in CLASSES.values()]
    described = {word for base in bases for word in re.findall(r"``(\w+)", base.__doc__)}
    described |= {member for base in bases for member in HOOK["documented"](base)}
    assert {*dict(HOOK["fields"](cls)), *dict(HOOK["members"](cls))} - described == set()


def test_docstrings_are_in_numpy_style():
    section = re.compile(r"^ +(Args|Returns|Raises|Yields|Attributes):$", re.MULTILINE)
    assert [path.name for path, text in SOURCES.items() if section.search(text)] == []


@pytest.mark.parametrize("name", FUNCTIONS | METHODS)
def test_docstring_names_every_argument(name):
    function = (FUNCTIONS | METHODS)[name]
    found = inspect.getargs(inspect.unwrap(function).__code__)
    arguments = {*found.args[name in METHODS :], found.varargs, found.varkw} - {None}
    text = inspect.getdoc(function) or ""
    section = text.partition("Parameters\n----------\n")[2]
    if name in METHODS and not issubclass(owner := CLASSES[name.partition(".")[0]], gdpar.Fit):
        text += "".join(base.__doc__ or "" for base in owner.__mro__)
    entries = " ".join(re.findall(r"^\S.*", section, re.MULTILINE))
    described = {*re.findall(r"\w+", entries), *re.findall(r"``\**(\w+)", text)}
    assert arguments - described == set()
