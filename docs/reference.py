"""The MkDocs hook that fills api.md, so that the reference follows what gdpar exports."""

import inspect
import re
import sys
from typing import NoReturn

import gdpar

MARK = re.compile(r"^<!-- names in (.+) -->$", re.MULTILINE)

# Classes that results hold for the library's own use.
INTERNAL = """
    Contrast CostlyFisher Displayed Draws Flow GpMass Identifiability Link MassField Point
    EBOptions Options Posterior Problem SamplerState Shown Targets TrainingArms Trials _Condition
"""
# Members that are there for other modules, not for users.
PLUMBING = {
    "Adapter": "declarations read require",
    "Design": """arguments complete effects group_covariates group_name inherited layout levels
        located memory rows slots spec""",
    "DimsSpec": "resolve rows",
    "Distribution": "is_truncated",
    "Draw": "at",
    "Euclidean": "matrix_root pull whiten",
    "Family": """default definitions ratios fitted_to has_stan_tails in_outcome_units
        is_quadratic on_default_scales stan stan_limits stan_tail start""",
    "Gate": "against score",
    "GramTest": "culprits",
    "Latent": "columns",
    "Metric": "integrate",
    "Prior": "distribution keys of_label shrinkage_of written",
    "Target": "at",
    "Tgmrf": """bound is_definite log_prior mean precision require_functions require_nodes restored
        structure""",
    "WBasis": "check coupled size stan values",
    "object": "from_state of to_state",
}


def _is_offered(cls, name):
    hidden = " ".join(PLUMBING.get(base.__name__, "") for base in cls.__mro__)
    return not name.startswith("_") and name not in hidden.split()


def members(cls):
    """The public methods and properties that ``cls`` itself offers, with their functions."""
    for name, member in vars(cls).items():
        function = member.fget if isinstance(member, property) else getattr(member, "func", member)
        refuses = getattr(function, "__annotations__", {}).get("return") is NoReturn
        is_code = inspect.isfunction(function) or isinstance(member, property)
        if is_code and not refuses and _is_offered(cls, name):
            yield name, inspect.unwrap(function)


def documented(cls):
    """The members that have a docstring, and so an entry. The class describes the others."""
    return {name: f for name, f in members(cls) if inspect.isfunction(f) and f.__doc__}


def fields(cls):
    """The public fields that ``cls`` itself declares, with their types as text."""
    for name, kind in inspect.get_annotations(cls).items():
        text = str(getattr(kind, "__forward_arg__", kind))
        words = {"ClassVar", *INTERNAL.split()} & {*re.findall(r"\w+", text)}
        if _is_offered(cls, name) and not words:
            yield name, text


def _named(text, owner):
    """Our classes that ``text`` names, in full or as the module of ``owner`` knows them."""
    for home, word in re.findall(r"(?:(gdpar[\w.]*)\.)?(\w+)", text):
        found = getattr(sys.modules[home or owner.__module__], word, None)
        ours = inspect.isclass(found) and found.__module__.startswith("gdpar.")
        if ours and word not in INTERNAL.split():
            yield found


def _reached(value):
    """The classes that a function returns or its docstring cites, or that a class leads to."""
    if inspect.isclass(value):
        yield from _named(str(value.__bases__), value)
        for _, text in fields(value):
            yield from _named(text, value)
        for _, function in members(value):
            yield from _reached(function)
    elif inspect.isfunction(value):
        cited = re.findall(r"(?<!`)`(\w+)`", value.__doc__ or "")
        yield from _named(" ".join([str(value.__annotations__.get("return")), *cited]), value)


def subjects():
    """Everything that gdpar exports, each followed by the classes that it brings in."""
    found, pending = {}, [inspect.unwrap(getattr(gdpar, name)) for name in gdpar.__all__[::-1]]
    while pending:
        if found.setdefault((value := pending.pop()).__name__, value) is not value:
            raise ValueError(f"Two public objects are called {value.__name__}.")
        pending += [each for each in _reached(value) if each not in found.values()][::-1]
    return found


def _entry(heading, value):
    options = {"heading": heading, "toc_label": heading, "members": "false"}
    lines = [f"::: {value.__module__}.{value.__qualname__}", "    options:"]
    return "\n".join([*lines, *(f"      {key}: {text}" for key, text in options.items())])


def _entries(mark):
    listed = subjects()
    for package in mark[1].split():
        for name, value in listed.items():
            if value.__module__.split(".")[1] == package:
                yield _entry(name, value)
                own = documented(value) if inspect.isclass(value) else {}
                yield from (_entry(f"{name}.{member}", each) for member, each in own.items())


def on_page_markdown(markdown, **_):
    return MARK.sub(lambda mark: "\n\n".join(_entries(mark)), markdown)
