"""What a calibration needs of a model, and the reading of a user's own generator."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError

LOG_LIK = "log_lik"
PRIOR_DRAWS = 4000
DOUBLINGS = 3


class Simulation(NamedTuple):
    """The ``truth`` by label, and the ``data`` simulated at it by name."""

    truth: dict[str, float]
    data: dict[str, Any]


class Sampled(NamedTuple):
    """``draws`` by label and the sampler's ``stats``, each (chains, draws)."""

    draws: dict[str, Array]
    stats: Mapping[str, Array]
    sampler: str
    max_treedepth: int


class Study(Protocol):
    """A way to simulate data and a way to fit them. It is sent to the workers."""

    @property
    def n_draws(self) -> int:
        """How many draws a fit has before any doubling."""

    def simulate(self, seed: int) -> Simulation: ...

    def fit(self, data: dict[str, Any], seed: int, doublings: int) -> Sampled: ...

    def prior_sds(self, seed: int) -> dict[str, float]: ...

    def describe(self) -> dict[str, Any]:
        """What determines a fit, besides its data, as JSON values and arrays."""


def is_under(label: str, roots: Collection[str]) -> bool:
    return any(label == root or label.startswith(f"{root}[") for root in roots)


def stan_labels(name: str, shape: tuple[int, ...]) -> list[str]:
    cells = (",".join(str(i + 1) for i in cell) for cell in np.ndindex(shape))
    return [f"{name}[{cell}]" if cell else name for cell in cells]


def named_numbers(argument: str, result: Any) -> dict[str, Array]:
    """What the user's function ``argument`` returned, as arrays by name."""
    try:
        found = {name: np.asarray(value, dtype=float) for name, value in result.items()}
    except (AttributeError, TypeError, ValueError):
        found = {}
    if not found or not all(isinstance(name, str) for name in found):
        checks.reject(argument, result, "a function whose result is a dict of numbers by name")
    return found


def scalars(values: Mapping[str, Array], labels: Sequence[str] = ()) -> dict[str, float]:
    """An array fills the ``labels`` under its name, in order; any other is labelled as in Stan."""
    found: dict[str, float] = {}
    for name, value in values.items():
        exact = value.size == 1 and name in labels
        own = [name] if exact else [label for label in labels if is_under(label, [name])]
        if own and len(own) != value.size:
            raise GdparInputError(f"{name!r} needs {len(own)} values; got {value.size}.")
        found |= zip(own or stan_labels(name, value.shape), value.ravel().tolist(), strict=True)
    return found


@dataclass(frozen=True, eq=False)
class UserGenerator:
    """``prior_predictive_fun``, whose result holds the data ``names`` and the parameters."""

    function: Callable[..., Any]
    kwargs: Mapping[str, Any]

    def __call__(
        self, seed: int, names: Collection[str]
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        found = named_numbers("prior_predictive_fun", self.function(seed=seed, **self.kwargs))
        if absent := [name for name in names if name not in found]:
            raise GdparInputError(
                f"`prior_predictive_fun` must return the data {absent[0]!r}; it returned "
                f"{', '.join(found)}.",
                argument="prior_predictive_fun",
            )
        return found, {name: found.pop(name) for name in names}

    def sds(
        self, seed: int, names: Collection[str], labels: Sequence[str] = ()
    ) -> dict[str, float]:
        seeds = np.random.SeedSequence(seed).generate_state(PRIOR_DRAWS).tolist()
        draws = [self(own, names)[0] for own in seeds]
        sds = {name: np.std([draw[name] for draw in draws], axis=0, ddof=1) for name in draws[0]}
        return scalars(sds, labels)
