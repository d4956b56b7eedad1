"""The ``laplace_control`` argument."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from gdpar import checks
from gdpar.errors import GdparInputError

ALGORITHMS = ("lbfgs", "bfgs", "newton")


@dataclass(frozen=True)
class Control:
    multi_start_M: int = 5
    kappa_threshold: float = 1e10
    ridge_init: float = 1e-6
    epsilon_lm: float = 1.49e-8
    ridge_max_iter: int = 10
    ridge_grow_factor: float = 10.0
    laplace_draws: int = 1000
    optim_algorithm: str = "lbfgs"


def read_control(given: Any) -> Control:
    if given is not None and not isinstance(given, Mapping):
        checks.reject("laplace_control", given, 'a dict such as {"multi_start_M": 10}')
    values = asdict(Control())
    for key in given or ():
        if key not in values:
            hint = checks.suggestion(str(key), values) or f" It takes {', '.join(values)}."
            raise GdparInputError(
                f"`laplace_control` has no setting {key!r}.{hint}", argument="laplace_control"
            )
    values |= given or {}

    def read(key: str, check: Any, *bounds: Any) -> None:
        values[key] = check(f"laplace_control[{key!r}]", values[key], *bounds)

    read("multi_start_M", checks.count, 1, 1000)
    read("ridge_max_iter", checks.count, 1, 100)
    read("laplace_draws", checks.count, 1, 1_000_000)
    read("optim_algorithm", checks.choice, ALGORITHMS)
    read("ridge_grow_factor", _above, 1)
    for key in ("kappa_threshold", "ridge_init", "epsilon_lm"):
        read(key, _above, 0)
    return Control(**values)


def _above(name: str, value: Any, low: float) -> float:
    if checks.number(name, value) <= low:
        checks.reject(name, value, f"a number above {low}")
    return float(value)
