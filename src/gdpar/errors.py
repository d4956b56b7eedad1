"""Classed errors and warnings. Keyword details become attributes of the condition."""

import functools
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any

# A cached property puts a frame of functools between two of ours.
_OURS = (str(Path(__file__).parent), functools.__file__)


class _Condition(Exception):
    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.__dict__.update(details)


class GdparError(_Condition):
    """Root of every error that gdpar raises."""


class GdparInputError(GdparError, ValueError):
    """An argument, the data or a file cannot be used."""


class GdparIdentifiabilityError(GdparError, ValueError):
    """The data cannot tell some coefficients apart; ``report`` has the details."""


class GdparUnsupportedFeatureError(GdparError):
    """The request is valid but this combination is not available."""


class GdparMissingDependencyError(GdparError, ImportError):
    """An optional program or package is absent; ``package`` names it."""


class GdparNumericalError(GdparError, ArithmeticError):
    """An optimiser or a sampler could not run."""


class GdparWarning(_Condition, UserWarning):
    """Root of every warning that gdpar gives."""


class GdparDiagnosticWarning(GdparWarning):
    """A check of the sampler or of an approximation failed."""


class GdparInformationWarning(GdparWarning):
    """The data say little about a parameter, so its prior decides."""


class GdparUnseenGroupWarning(GdparWarning):
    """New data hold groups that the fit has not seen; see ``unseen_levels``."""


_HELD: ContextVar[tuple[tuple[type[Warning], list[Any]], ...]] = ContextVar("held", default=())
# A line of progress sets this, to leave the screen while a warning is printed.
AROUND_WARNING: ContextVar[Any] = ContextVar("around_warning", default=nullcontext)


@contextmanager
def withheld(category: type[Warning] = GdparWarning) -> Iterator[list[Any]]:
    """Put this thread's calls of `warn` with a ``category`` in a list, in place of giving them.

    ``warnings.catch_warnings`` would change the filters of every thread, and can leave them so.
    """
    held: list[Any] = []
    token = _HELD.set(((category, held), *_HELD.get()))
    try:
        yield held
    finally:
        _HELD.reset(token)


def warn(warning: Warning) -> None:
    """Give a warning that points at the first caller outside this package."""
    for category, held in _HELD.get():
        if isinstance(warning, category):
            held.append(warning)
            return
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_OURS):
        level, frame = level + 1, frame.f_back
    with AROUND_WARNING.get()():
        warnings.warn(warning, stacklevel=level)
