"""Validators for arguments. Each returns the clean value or raises an input error."""

import math
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from functools import cache
from inspect import getfullargspec
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from gdpar._util import pointers
from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError

_parameters = cache(getfullargspec)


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


def above(name: str, value: Any, low: float = 0) -> float:
    if number(name, value) <= low:
        reject(name, value, f"a number above {low}")
    return float(value)


def optional(check: Callable[..., Any], name: str, value: Any, *bounds: Any) -> Any:
    return None if value is None else check(name, value, *bounds)


def function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        reject(name, value, "a function")
    return value


def numbers(name: str, value: Any, expected: str, fits: Callable[[Array], Any]) -> Array:
    """A copy of ``value`` as finite floats that pass the test ``fits``."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        reject(name, value, expected)
    if not (array.size and np.isfinite(array).all() and fits(array)):
        reject(name, value, expected)
    return array


def known_keys(name: str, given: Any, known: Collection[str]) -> dict[str, Any]:
    """``given``, a mapping or None, as a dict whose keys are all ``known``."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        reject(name, given, "a dict")
    for key in given:
        if key not in known:
            hint = suggestion(str(key), known) or f" It takes {', '.join(known) or 'none'}."
            raise GdparInputError(f"`{name}` has no entry {key!r}.{hint}", argument=name)
    return dict(given)


def arguments(caller: str, given: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The further keyword arguments ``given`` to ``caller``, which must all be ``known``."""
    for name in given:
        if name not in known:
            hint = pointers.for_argument(name, known) or suggestion(name, known)
            raise GdparInputError(f"{caller} has no argument `{name}`.{hint}", argument=name)
    return dict(given)


def call(function: Callable[..., Any], count: int, named: Mapping[str, Any], skip: int) -> None:
    """Refuse a call of ``count`` positional arguments that Python would, but with a remedy.

    The first ``skip`` parameters, such as a method's own object, are not the caller's to give.
    """
    spec, caller = _parameters(function), f"{function.__name__}()"
    if not spec.varkw:
        arguments(caller, named, [*spec.args, *spec.kwonlyargs])
    if (count > len(spec.args) and not spec.varargs) or named.keys() & spec.args[:count]:
        order = ", ".join(f"`{name}`" for name in spec.args[skip:]) or "nothing"
        raise GdparInputError(f"{caller} takes {order} by position. Name any other argument.")


def jobs(name: str, value: Any) -> int | None:
    if value is not None and count(name, value, low=-1) == 0:
        reject(name, value, "a number of processes, or -1 for one on each core")
    return value and int(value)


def generator(seed: Any, name: str = "seed") -> np.random.Generator:
    """A private random stream, so that NumPy's global state is never touched."""
    if seed is None or isinstance(seed, np.random.Generator):
        return np.random.default_rng(seed)
    return np.random.default_rng(count(name, seed, low=0))


def whole_seed(seed: Any) -> int:
    """A seed that can be recorded, and that repeats the run."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(generator(seed).integers(2**31))
    return count("seed", seed, low=0)


def suggestion(word: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest known word, or nothing."""
    folded = {name.casefold(): name for name in known}
    near = get_close_matches(word.casefold(), list(folded), n=1)
    return f" Did you mean {folded[near[0]]!r}?" if near else ""
