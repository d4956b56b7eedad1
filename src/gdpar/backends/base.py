"""What an engine takes and returns, and the choice of one by name."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, Protocol, TypeVar

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.backends.interpreter import CannotInterpret
from gdpar.errors import GdparInputError, GdparMissingDependencyError

Result = TypeVar("Result")

BACKENDS = {"stanli": "StanliEngine", "cmdstan": "CmdStanEngine"}  # module -> class
INSTALL_CMDSTAN = (
    "Run `python -m cmdstanpy.install_cmdstan`, which needs a C++ compiler, or"
    " `conda install -c conda-forge cmdstan` and activate that environment."
)
# Our name and type for each of Stan's sampler columns, in Stan's order.
STATS: dict[str, Any] = {
    "lp": float,
    "accept_stat": float,
    "step_size": float,
    "treedepth": int,
    "n_leapfrog": int,
    "divergent": bool,
    "energy": float,
}
# Both engines report progress in lines of this form.
ITERATION = re.compile(r"(?:Chain \[(\d+)\] )?Iteration: +(\d+)")


@dataclass(frozen=True, eq=False)
class Program:
    """Stan ``code`` with its ``data``, and the shape of each of its ``parameters``.

    A point is the parameters' values end to end, in the order of declaration, with each matrix
    column by column. ``outputs`` says that the generated quantities are needed.
    """

    code: str
    data: dict[str, Any]
    parameters: dict[str, tuple[int, ...]]
    outputs: bool = False

    @property
    def dim(self) -> int:
        return sum(map(math.prod, self.parameters.values()))

    def unpack(self, point: Array) -> dict[str, Array]:
        """Each parameter's value at one ``point``."""
        values, start = {}, 0
        for name, shape in self.parameters.items():
            end = start + math.prod(shape)
            values[name], start = point[start:end].reshape(shape, order="F"), end
        return values


@dataclass(frozen=True)
class Nuts:
    """Settings for one run of the sampler.

    A chain makes ``draws`` transitions after ``warmup``, and keeps the first of every ``thin``.
    Warm-up tunes the step size from ``step_size`` (1 if ``None``). It also learns the metric if
    ``adapt_metric``, for which it needs 150 transitions. ``seed`` is below 2**32, and progress is
    reported every ``refresh`` transitions, or never for 0.
    """

    chains: int = 4
    warmup: int = 1000
    draws: int = 1000
    thin: int = 1
    adapt_delta: float = 0.8
    max_treedepth: int = 10
    seed: int = 1
    parallel_chains: int = 1
    step_size: float | None = None
    metric: Literal["diag", "dense"] = "diag"
    adapt_metric: bool = True
    refresh: int = 100

    @property
    def transitions(self) -> int:
        return self.chains * (self.warmup + self.draws)


@dataclass(frozen=True, eq=False)
class Chains:
    """``points`` of shape (chains, draws, dim), and the sampler's ``stats``, (chains, draws)."""

    points: Array
    stats: dict[str, Array]

    @staticmethod
    def from_columns(sampler: Array, points: Array) -> "Chains":
        """Name Stan's sampler columns, which lie along the last axis of ``sampler``."""
        stats = {name: sampler[..., i].astype(kind) for i, (name, kind) in enumerate(STATS.items())}
        return Chains(np.ascontiguousarray(points), stats)

    def named(self, labels: Sequence[str]) -> dict[str, Array]:
        return dict(zip(labels, np.moveaxis(self.points, 2, 0), strict=True))


class Engine(Protocol):
    """A program that is ready to run."""

    def log_density(self, point: Array) -> tuple[float, Array]:
        """The value and gradient at an unconstrained ``point``; -inf and NaNs if it is rejected."""

    def sample(
        self, nuts: Nuts, inits: Array, inv_metric: Array | None, progress: bool = False
    ) -> Chains:
        """Run NUTS from ``inits`` (chains, dim), with a progress bar if ``progress``.

        ``inv_metric`` is on the unconstrained scale: a vector or a matrix, as ``nuts.metric`` says,
        or ``None`` for the identity.
        """

    def saved_at(self, values: dict[str, Array]) -> dict[str, Array]:
        """Every quantity that the program saves, at the parameters among ``values``."""

    def sample_saved(self, nuts: Nuts) -> tuple[dict[str, Array], dict[str, Array]]:
        """From Stan's own starts: every saved quantity and the stats, each (chains, draws)."""


def require(backend: str) -> None:
    """Raise an error that says what to do, unless ``backend`` is known and can run here."""
    if checks.choice("backend", backend, BACKENDS) == "cmdstan":
        import_module("gdpar.backends.cmdstan").installation()


def build(backend: str, program: Program) -> Engine:
    """Compile ``program`` for ``backend``, reusing an earlier compilation of the same code."""
    require(backend)
    return getattr(import_module(f"gdpar.backends.{backend}"), BACKENDS[backend])(program)


def on_either(argument: str, stanli: Callable[[], Result], cmdstan: Callable[[], Result]) -> Result:
    """Run the user's Stan code, ``argument``, on stanli, or on CmdStan if only that can run it."""
    try:
        return stanli()
    except (CannotInterpret, GdparMissingDependencyError) as error:
        refusal = error
    try:
        require("cmdstan")
    except GdparMissingDependencyError:
        needs = f"`{argument}` needs CmdStan, because"
        if isinstance(refusal, CannotInterpret):
            message = f"{needs} {refusal.reason}. {INSTALL_CMDSTAN} Or write it another way."
            raise GdparInputError(message, argument=argument) from None
        message = f"{needs} stanli is not installed. {INSTALL_CMDSTAN}"
        raise GdparMissingDependencyError(message, package="stanli") from None
    return cmdstan()
