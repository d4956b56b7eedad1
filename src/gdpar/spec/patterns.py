"""Keys that pick out parameters by their labels."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

_LEVEL = re.compile(r"\[[^\]]*\]")
_BESIDE_A_SIGN = re.compile(r" +(?=\W)|(?<=\W) +")


def _squeezed(text: str) -> str:
    """A user types C(f,Sum) where the label has C(f, Sum)."""
    return _BESIDE_A_SIGN.sub("", text) if " " in text else text


def _spellings(label: str) -> list[str]:
    """``a[f[T.b]:x]`` is also picked by its term, ``a[f:x]``, and by its stem, ``a``."""
    stem, bracket, inner = label.partition("[")
    if not (bracket and label.endswith("]")):
        return [label]
    return [label, f"{stem}[{_LEVEL.sub('', inner[:-1])}]", stem]


class Patterns:
    """Labels, terms and stems, with ``*`` for any text. Brackets stand for themselves."""

    def __init__(self, keys: Iterable[str]) -> None:
        self.places = {key: place for place, key in enumerate(keys)}
        self._plain: dict[str, list[str]] = {}
        for key in self.places:
            self._plain.setdefault(_squeezed(key), []).append(key)
        self._wild = {k: re.sub(r"([\[?])", r"[\1]", k) for k in self.places if "*" in k}

    def matching(self, label: str) -> list[str]:
        spellings = _spellings(label) if self.places else []
        found = [key for own in spellings for key in self._plain.get(_squeezed(own), ())]
        for key, pattern in self._wild.items():
            found += [key] * any(fnmatchcase(own, pattern) for own in spellings)
        return found

    def best(self, label: str) -> str | None:
        """The label itself, or else the key that spells out most of it; of equals, the last."""

        def rank(key: str) -> tuple[bool, bool, int, int]:
            is_whole = _squeezed(key) == _squeezed(label)
            return key == label, is_whole, len(key) - key.count("*"), self.places[key]

        return max(self.matching(label), key=rank, default=None)
