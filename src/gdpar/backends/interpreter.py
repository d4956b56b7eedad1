"""stanli itself: loading it, building its models, and hearing what it says.

stanli reports progress with ``print`` and missing functions with ``warnings.warn``. Redirecting
``sys.stdout`` or catching warnings would affect every thread, so those two names are shadowed
inside stanli's module. Outside `heard_by` they do what they did.
"""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from gdpar._util.arrays import Array
from gdpar.errors import (
    GdparInputError,
    GdparMissingDependencyError,
    GdparNumericalError,
    GdparWarning,
    warn,
)

_LISTENER: ContextVar[Callable[[str], Any] | None] = ContextVar("listener", default=None)
_LACKING = re.compile(r"(?:unsupported|region:) function (\w+)")
_NO_OUTPUTS = re.compile(r"failed at every probe point \((.*)\), so")


class CannotInterpret(GdparInputError):
    """stanli cannot run a valid program, for the ``reason`` given."""

    reason: str

    @classmethod
    def because(cls, report: str) -> "CannotInterpret":
        name = _LACKING.search(report)
        reason = f"stanli lacks `{name[1]}`" if name else f"stanli cannot run it ({report})"
        return cls(f'The Stan program needs backend="cmdstan": {reason}.', reason=reason)


def check_support(error: RuntimeError) -> None:
    """Raise `CannotInterpret` if stanli's ``error`` is about a function that it lacks."""
    if _LACKING.search(str(error)):
        raise CannotInterpret.because(str(error)) from None


def _routed(usual: Callable[..., None]) -> Callable[..., None]:
    def say(*words: Any, **options: Any) -> None:
        if (listener := _LISTENER.get()) is None:
            usual(*words, **options)
        elif words:
            listener(str(words[0]))

    return say


@contextmanager
def heard_by(listener: Callable[[str], Any]) -> Iterator[None]:
    """Give ``listener`` whatever stanli prints or warns of on this thread."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def _stanli() -> Any:
    try:
        import stanli
    except (ImportError, OSError) as error:
        raise GdparMissingDependencyError(
            f"Running a Stan program needs stanli ({error}). Run `pip install stanli`. It has no "
            "build for Alpine Linux or Windows on Arm: there, install CmdStan and pass "
            'backend="cmdstan".',
            package="stanli",
        ) from error
    if "print" not in vars(stanli):
        stanli.warnings = SimpleNamespace(warn=_routed(warnings.warn))
        stanli.print = _routed(print)
    return stanli


@lru_cache(maxsize=64)
def _compiled(code: str) -> str:
    try:
        return _stanli().stan_to_mir(code)
    except RuntimeError as error:
        raise GdparInputError(f"Stan cannot compile the program:\n{error}") from None


def load(code: str, data: Mapping[str, Any], outputs: bool = False) -> Any:
    """A stanli model. It must be able to compute its generated quantities if ``outputs``."""
    notes: list[str] = []
    try:
        with heard_by(notes.append):
            model = _stanli().Model(mir=_compiled(code), data=data)
    except RuntimeError as error:
        check_support(error)
        raise
    for note in notes:  # the others say only that a part of the program is slow
        if failure := _NO_OUTPUTS.search(note):
            refusal = CannotInterpret.because(failure[1])
            if outputs:
                raise refusal
            left_out = "Transformed parameters and generated quantities are left out"
            warn(GdparWarning(f"{left_out}: {refusal.reason}."))
    return model


def stay_at(model: Any, points: Array, draws: int, seed: int) -> Any:
    """A chain at each of ``points``, for its generated quantities, which only draws have."""
    try:
        return model.sample(
            chains=len(points),
            warmup=0,
            samples=draws,
            seed=seed,
            inits=points,
            step_size=1e-300,  # too short to move
            max_depth=1,
            adapt_engaged=False,
            parallel_chains=1,
            refresh=0,
        )
    except RuntimeError as error:
        check_support(error)
        raise GdparNumericalError(f"Stan cannot compute its outputs: {error}") from None
