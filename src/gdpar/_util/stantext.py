"""Pieces of a Stan program, which components contribute and one function joins."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cache
from importlib.resources import files
from string import Template
from textwrap import fill, indent
from typing import Any


@dataclass
class Code:
    """Lines for each block of a program, with the values of the data that they declare."""

    functions: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)
    transformed_data: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    transformed_parameters: list[str] = field(default_factory=list)
    model: list[str] = field(default_factory=list)
    generated_quantities: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)

    def declare(self, kind: str, name: str, value: Any, comment: str = "") -> str:
        """Add a data variable, such as ``("vector[n]", "y", y)``, and return its name."""
        if name not in self.values:
            self.data.append(f"{kind} {name};" + (f"  // {comment}" if comment else ""))
            self.values[name] = value
        return name

    def extend(self, other: "Code") -> None:
        for block in _BLOCKS:
            getattr(self, block).extend(getattr(other, block))
        self.values.update(other.values)

    def text(self) -> str:
        """The program. A function that several components need is written once."""
        parts = []
        for block in _BLOCKS:
            lines: Iterable[str] = getattr(self, block)
            if block == "functions":
                lines = dict.fromkeys(lines)
            else:
                lines = (_folded(line) for entry in lines for line in entry.split("\n"))
            if body := "\n".join(lines):
                parts.append(f"{block.replace('_', ' ')} {{\n{indent(body, '  ')}\n}}\n")
        return "".join(parts)


_BLOCKS = [block.name for block in fields(Code) if block.name != "values"]
_WIDTH = 96


def _folded(line: str) -> str:
    """A line that fits the page, with any comment above it."""
    if len(line) <= _WIDTH or '"' in line:
        return line
    statement, mark, comment = line.partition("  // ")
    margin = " " * (len(line) - len(line.lstrip()) + 4)
    # Break only before an operator of addition, or after a comma or a bar.
    tied = re.sub(r"(?<=[^,| ]) (?![-+] )", "\0", statement)
    folded = fill(
        tied, _WIDTH, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
    )
    return f"// {comment}\n" * bool(mark) + folded.replace("\0", " ")


@cache
def snippet(path: str, **names: str) -> str:
    """A file of the ``stan`` folder, such as ``families/poisson``, with its ``$names`` filled."""
    text = files("gdpar.stan").joinpath(f"{path}.stan").read_text(encoding="utf-8")
    return Template(text).substitute(names).rstrip()
