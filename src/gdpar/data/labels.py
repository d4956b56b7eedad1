"""Categorical values, and the checks that tell real categories from misread numbers."""

import re
import string
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar._util.text import label, listing
from gdpar.errors import GdparInputError

_NUMBER = re.compile(r"[-+−($€£¥\s]{0,4}[.,]?\d[\d.,'\s]{0,40}([eE][-+]?\d+)?[%‰$€£¥)\s]{0,3}")
_DATE = re.compile(r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?)([T ].*)?")
_OPEN_BAND = re.compile(r"\d+ ?(\+|or more)")
_MOST_BANDS = 12
# How many values text may have with none, one or both of the signs that it is no factor.
_MOST_VALUES = (np.inf, 20, 8)
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_JUDGED = 10_000


@dataclass(frozen=True)
class Labels:
    """``codes`` point into ``levels``. Only a "declared" origin says that categories are meant."""

    codes: Array
    levels: tuple[str, ...]
    origin: Literal["declared", "text", "date"] = "declared"
    ordered: bool = False  # whether the order of the levels was stated

    def __getitem__(self, positions: Array) -> "Labels":
        return replace(self, codes=self.codes[positions])

    def used(self) -> tuple[str, ...]:
        counts = np.bincount(self.codes.ravel(), minlength=len(self.levels))
        if counts.all():
            return self.levels
        return tuple(self.levels[i] for i in np.flatnonzero(counts).tolist())

    def codes_in(self, levels: Sequence[str]) -> Array:
        """Each value's position in ``levels``, or -1."""
        if levels == self.levels:
            return self.codes
        position = dict(zip(levels, range(len(levels)), strict=True))
        return np.array([position.get(level, -1) for level in self.levels], np.intp)[self.codes]

    def where(self, flags: Iterable[object]) -> Array:
        """Which values have a level that is flagged."""
        return np.array([bool(flag) for flag in flags], dtype=bool)[self.codes]


def numbers_as_labels(values: Array) -> Labels:
    codes, distinct = pd.factorize(np.ravel(values), sort=True)
    return Labels(codes.reshape(np.shape(values)), tuple(map(label, distinct)))


def rows_phrase(index: pd.Index, mask: Array) -> str:
    """How many rows are flagged, and the user's labels of the first few."""
    found = np.flatnonzero(np.broadcast_to(mask, len(index)))
    noun = "row" if len(found) == 1 else "rows"
    return f"{len(found):,} {noun} (index {listing(index[found[:5]].tolist(), len(found))})"


def folded(level: str) -> str:
    """What is left of a level without the differences that a reader would not notice."""
    if not level.isascii():
        level = unicodedata.normalize("NFKC", level).translate(_INVISIBLE)
    return " ".join(level.casefold().split()).rstrip(".,;") or level


def check_spelling(name: str, levels: Sequence[str], values: Labels, index: pd.Index) -> None:
    """Refuse text whose ``levels`` differ only in case, spaces, a final stop or Unicode form."""
    if values.origin != "text" or len(set(map(folded, levels))) == len(levels):
        return
    first: dict[str, str] = {}
    for level in levels:
        twin = first.setdefault(folded(level), level)
        if twin != level:
            rows = rows_phrase(index, values.codes_in([level]) == 0)
            plain = twin.strip().casefold() == level.strip().casefold()
            merge = ".str.strip().str.lower()" if plain else f".replace({level!a}, {twin!a})"
            raise GdparInputError(
                f"Column {name!r} has the levels {twin!r} and {level!r}, which differ only in "
                f"case, spaces, a final stop or encoding; the second is in {rows}. Merge them with "
                f'{merge}, or keep them apart with .astype("category").',
                column=name,
            )


def check_not_misread(name: str, values: Labels, index: pd.Index) -> None:
    """Refuse dates, and text that is mostly numbers."""
    if values.origin == "declared":
        return
    seen = values
    if len(values.levels) > _JUDGED:  # too many for a factor; a sample picks the message
        spread = values.codes[:: len(values.codes) // _JUDGED + 1]
        seen = Labels(np.arange(len(spread)), tuple(values.levels[i] for i in spread))
    if values.origin == "date" or seen.where(map(_DATE.fullmatch, seen.levels)).mean() > 0.5:
        raise GdparInputError(
            f"Column {name!r} holds dates or durations, such as {values.levels[0]!r}. Make it a "
            f"number, as in (pd.to_datetime(data[{name!r}]) - pd.Timestamp('2000-01-01')).dt.days "
            f"for a date or data[{name!r}] / pd.Timedelta(days=1) for a duration, or wrap it in "
            "C() to treat each value as a level.",
            column=name,
        )
    # A short scale with an open top, such as 0, 1, 2, 3+, cannot be numbers that were misread.
    if len(values.levels) <= _MOST_BANDS and any(map(_OPEN_BAND.fullmatch, values.levels)):
        return
    numeric = [bool(_NUMBER.fullmatch(level)) for level in seen.levels]
    if seen.where(numeric).mean() > 0.5 or np.mean(numeric) > 2 / 3:
        odd = values.where(np.isnan(parse_levels(values)))
        examples = values[odd].used() or values.levels
        place = f" in {rows_phrase(index, odd)}" if odd.any() else ""
        raise GdparInputError(
            f"Column {name!r} holds numbers as text: {listing(examples, len(examples))}{place}. "
            "Convert it with pd.to_numeric, or read the file with decimal=, thousands= or "
            "na_values=. If these are categories, wrap the column in C().",
            column=name,
        )


def check_is_factor(name: str, values: Labels) -> None:
    """Refuse text with many values, unless they are words or codes that repeat."""
    if values.origin != "text":
        return
    counts = np.bincount(values.codes, minlength=len(values.levels))
    used, rows = values.used(), len(values.codes)
    # Good and Turing: the share of values seen once is the chance that the next row's is new.
    once = np.count_nonzero(counts == 1)
    rare = once > rows / 10
    figures = np.mean([any(map(str.isdigit, level)) for level in used]) > 0.5
    # "USD47" is spelt like a code, but a measurement has tails, where values are seen once.
    figures &= bool(once) or not _are_codes(used)
    limit = min(_MOST_VALUES[int(rare) + int(figures)], rows - 1)
    if len(used) > limit:
        like = "a measurement, a date or an identifier" if figures else "an identifier or free text"
        raise GdparInputError(
            f"Column {name!r} is text with {len(used):,} different values in {rows:,} rows "
            f"({listing(used, len(used), 3)}), like {like}; the limit for such text is {limit:,}. "
            "If each value is a level with its own coefficient, wrap the column in C() or use "
            '.astype("category"). Otherwise pass it as group=, or convert it to a number '
            "(.str.extract, pd.to_numeric, pd.to_datetime, pd.to_timedelta).",
            column=name,
        )


def _are_codes(levels: Sequence[str]) -> bool:
    """Whether the levels are single words, such as "NE83404", or count from "site 1"."""
    stem = levels[0].rstrip(string.digits)
    numbers = [level.removeprefix(stem) for level in levels]
    counted = all(map(str.isdecimal, numbers)) and any(n.lstrip("0") == "1" for n in numbers)
    return (counted and stem[:1].isalpha()) or all(map(str.isidentifier, levels))


def check_not_rounded(name: str, values: Array) -> None:
    """Refuse floats as levels where their type no longer holds every whole number."""
    if np.abs(values).max() > 2.0 ** (np.finfo(values.dtype).nmant + 1):
        raise GdparInputError(
            f"{name!r} is used as levels, but holds {values.dtype} numbers as large as "
            f"{np.abs(values).max():.3g}, so rounding may have merged different identifiers. Read "
            'it with dtype=str or dtype="Int64". If the values are exact, use .astype("category").',
            column=name,
        )


def parse_levels(values: Labels) -> Array:
    """The number that each level spells, or NaN."""
    numbers = np.full(len(values.levels), np.nan)
    for i, level in enumerate(values.levels):
        try:
            numbers[i] = float(level)
        except ValueError:
            continue
    return numbers


def recode(name: str, values: Labels, known: Sequence[str], index: pd.Index) -> Array:
    """Positions in ``known``; any other level is an error."""
    codes = values.codes_in(known)
    if (codes < 0).any():
        unknown = values[codes < 0].used()
        raise GdparInputError(
            f"{name!r} has the unknown level {listing(unknown, len(unknown))} in "
            f"{rows_phrase(index, codes < 0)}. The known levels are "
            f"{listing(known, len(known), 30)}. Recode or remove those rows.",
            column=name,
        )
    return codes
