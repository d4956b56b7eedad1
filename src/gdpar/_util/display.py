"""How results print, as text and in a notebook."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_MAX_ROWS = 60


def _show(value: Any) -> str:
    if not isinstance(value, Real) or isinstance(value, Integral):
        return str(value)
    number = float(value)
    return f"{number:.0f}" if 1e3 <= abs(number) < 1e15 else f"{number:.4g}"


@dataclass(frozen=True)
class View:
    """A title, then named values, tables under their captions (which may be empty), and notes."""

    title: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def text(self) -> str:
        width = max(map(len, self.fields), default=0)
        lines = [f"  {name:<{width}}  {_show(value)}" for name, value in self.fields.items()]
        parts = ["\n".join([self.title, *lines])]
        for caption, table in self.tables.items():
            body = table.to_string(float_format=_show, max_rows=_MAX_ROWS)
            parts.append(f"{caption}\n{body}" if caption else body)
        return "\n\n".join([*parts, "\n".join(self.notes)]).rstrip()

    def html(self) -> str:
        cell = '<td style="text-align: left">'
        rows = "".join(
            f"<tr><th>{escape(name)}</th>{cell}{escape(_show(value))}</td></tr>"
            for name, value in self.fields.items()
        )
        parts = [f"<p><strong>{escape(self.title)}</strong></p><table>{rows}</table>"]
        for caption, table in self.tables.items():
            body = table.to_html(float_format=_show, max_rows=_MAX_ROWS, border=0)
            parts.append(f"<p>{escape(caption)}</p>{body}" if caption else body)
        parts += [f"<p>{escape(note)}</p>" for note in self.notes]
        # The classes stop notebooks from reading dollar signs in labels as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Displayed:
    """Gives ``repr`` and ``_repr_html_`` to a class that defines ``_view``."""

    def __init_subclass__(cls) -> None:
        # ``dataclass`` replaces an inherited repr, but keeps one that the class holds itself.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def _view(self) -> View:
        return View(type(self).__name__, vars(self))

    def __repr__(self) -> str:
        return self._view().text()

    def _repr_html_(self) -> str:
        return self._view().html()
