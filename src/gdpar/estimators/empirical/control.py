"""The ``laplace_control`` argument."""

from dataclasses import asdict, dataclass
from typing import Any

from gdpar._util import checks

ALGORITHMS = ("lbfgs", "bfgs", "newton")


@dataclass(frozen=True)
class LaplaceControl:
    multi_start_M: int = 5
    kappa_threshold: float = 1e10
    ridge_init: float = 1e-6
    epsilon_lm: float = 1.49e-8
    ridge_max_iter: int = 10
    ridge_grow_factor: float = 10.0
    laplace_draws: int = 1000
    optim_algorithm: str = "lbfgs"


def read_control(given: Any) -> LaplaceControl:
    values = asdict(LaplaceControl())
    values |= checks.known_keys("laplace_control", given, values)

    def read(key: str, check: Any, *bounds: Any) -> None:
        values[key] = check(f"laplace_control[{key!r}]", values[key], *bounds)

    read("multi_start_M", checks.count, 1, 1000)
    read("ridge_max_iter", checks.count, 1, 100)
    read("laplace_draws", checks.count, 1, 1_000_000)
    read("optim_algorithm", checks.choice, ALGORITHMS)
    read("ridge_grow_factor", checks.above, 1)
    for key in ("kappa_threshold", "ridge_init", "epsilon_lm"):
        read(key, checks.above, 0)
    return LaplaceControl(**values)
