"""Validators for the kinds of argument that the geometry functions share."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from gdpar import checks
from gdpar.arrays import Array
from gdpar.errors import GdparInputError


def positive(name: str, value: Any) -> float:
    if checks.number(name, value) <= 0:
        checks.reject(name, value, "a number above 0")
    return float(value)


def optional(check: Callable[..., Any], name: str, value: Any, *bounds: Any) -> Any:
    return None if value is None else check(name, value, *bounds)


def function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        checks.reject(name, value, "a function")
    return value


def numbers(name: str, value: Any, expected: str, fits: Callable[[Array], Any]) -> Array:
    """A copy of ``value`` as finite floats that pass the test ``fits``."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        checks.reject(name, value, expected)
    if not (array.size and np.isfinite(array).all() and fits(array)):
        checks.reject(name, value, expected)
    return array


def position(name: str, value: Any, dim: int) -> Array:
    """One point; the origin for None."""
    if value is None:
        return np.zeros(dim)
    expected = f"a vector of {dim} finite numbers"
    return numbers(name, value, expected, lambda a: a.ndim < 2 and a.size == dim).reshape(dim)


def known_keys(name: str, given: Any, known: Collection[str]) -> dict[str, Any]:
    """``given``, a mapping or None, as a dict whose keys are all ``known``."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        checks.reject(name, given, "a dict")
    for key in given:
        if key not in known:
            hint = checks.suggestion(str(key), known) or f" It takes {', '.join(known)}."
            raise GdparInputError(f"`{name}` has no entry {key!r}.{hint}", argument=name)
    return dict(given)
