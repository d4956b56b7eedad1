"""The MkDocs hook that fills api.md, so that the reference follows what gdpar exports."""

import inspect
import re
from typing import NoReturn

import gdpar

MARK = re.compile(r"^<!-- (names in|members of) (.+) -->$", re.MULTILINE)


def members(cls):
    """The public methods and properties that ``cls`` itself offers, with their functions."""
    for name, member in vars(cls).items():
        function = member.fget if isinstance(member, property) else getattr(member, "func", member)
        public = not name.startswith("_") and inspect.isfunction(function)
        if public and function.__annotations__.get("return") is not NoReturn:
            yield name, function


def _entry(heading, value):
    options = {"heading": heading, "toc_label": heading, "members": "false"}
    lines = [f"::: {value.__module__}.{value.__qualname__}", "    options:"]
    return "\n".join([*lines, *(f"      {key}: {text}" for key, text in options.items())])


def _entries(mark):
    kind, subjects = mark[1], mark[2].split()
    for subject in subjects:
        if kind == "members of":
            for name, function in members(getattr(gdpar, subject)):
                yield _entry(f"{subject}.{name}", function)
            continue
        for name in gdpar.__all__:
            if (value := getattr(gdpar, name)).__module__.split(".")[1] == subject:
                yield _entry(name, value)


def on_page_markdown(markdown, **_):
    return MARK.sub(lambda mark: "\n\n".join(_entries(mark)), markdown)
