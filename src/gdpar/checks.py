"""Validators for arguments. Each returns the clean value or raises an input error."""

import math
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from gdpar.errors import GdparInputError


def reject(name: str, value: Any, expected: str) -> NoReturn:
    shown = repr(value)
    shown = shown if len(shown) <= 80 else f"a {type(value).__name__}"
    raise GdparInputError(f"`{name}` must be {expected}; got {shown}.", argument=name)


def _is_number(value: Any) -> bool:
    is_real: bool = isinstance(value, Real) and not isinstance(value, bool)
    return is_real and abs(value) < math.inf


def count(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    if not (_is_number(value) and value == int(value) and low <= value <= high):
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        reject(name, value, f"a whole number {span}")
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not (_is_number(value) and low <= value <= high):
        unbounded = (low, high) == (-math.inf, math.inf)
        reject(name, value, "a finite number" if unbounded else f"a number in [{low}, {high}]")
    return float(value)


def level(value: Any, name: str = "level") -> float:
    if not (_is_number(value) and 0 < value < 1):
        reject(name, value, "a probability strictly between 0 and 1, such as 0.9")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        reject(name, value, "True or False")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        reject(name, value, f"one of {', '.join(map(repr, options))}")
    return value


def settings(name: str, given: Any, defaults: Mapping[str, Any], example: str) -> dict[str, Any]:
    """``defaults``, updated by the dict ``given``. Its values are still to be checked."""
    if given is not None and not isinstance(given, Mapping):
        reject(name, given, f"a dict such as {example}")
    for key in given or ():
        if key not in defaults:
            hint = suggestion(str(key), defaults) or f" It takes {', '.join(defaults)}."
            raise GdparInputError(f"`{name}` has no setting {key!r}.{hint}", argument=name)
    return {**defaults, **(given or {})}


def above(name: str, value: Any, low: float) -> float:
    if number(name, value) <= low:
        reject(name, value, f"a number above {low}")
    return float(value)


def generator(seed: Any, name: str = "seed") -> np.random.Generator:
    """A private random stream, so that NumPy's global state is never touched."""
    if seed is None or isinstance(seed, np.random.Generator):
        return np.random.default_rng(seed)
    return np.random.default_rng(count(name, seed, low=0))


def suggestion(word: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest known word, or nothing."""
    folded = {name.casefold(): name for name in known}
    near = get_close_matches(word.casefold(), list(folded), n=1)
    return f" Did you mean {folded[near[0]]!r}?" if near else ""
