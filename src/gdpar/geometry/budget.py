"""What the orchestrator may spend, and what it must see before it says "resolved"."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from gdpar._util import checks
from gdpar.mcmc.convergence import MAX_DIVERGENT, MAX_RHAT, MIN_EFMI, MIN_ESS


@dataclass(frozen=True)
class Budget:
    max_rounds: int = 10
    max_levels: int = 8
    chains: int = 4
    probe_warmup: int = 150
    probe_iter: int = 150
    full_warmup: int = 200
    full_iter: int = 1000
    max_iter: int = 16_000
    epsilon: float = 0.25
    L: int | None = None
    max_steps: int = 256
    tune_epsilon: bool = True
    tune_iter: int = 60
    max_seconds: float = 3600.0
    max_seconds_per_fit: float = math.inf
    max_fits: int = 60
    n_rediagnose: int = 1
    stall_limit: int = 3
    hysteresis: float = 0.1


@dataclass(frozen=True)
class Criteria:
    rhat_high: float = MAX_RHAT
    ess_low: float = MIN_ESS
    divergent_rate_high: float = MAX_DIVERGENT
    ebfmi_low: float = MIN_EFMI
    accept_low: float = 0.5
    accept_high: float = 1.0
    edge_accept_low: float = 0.35


def gdpar_geom_orchestrate_budget() -> dict[str, Any]:
    """The default budget of `gdpar_geom_orchestrate`, which also takes any few of its entries.

    - ``max_rounds``, ``max_levels``: The most rounds, each of which tries one level, and levels.
    - ``chains``: At least 4.
    - ``probe_warmup``, ``probe_iter``: The short run that every level gets first.
    - ``full_warmup``, ``full_iter``: The run that follows a promising probe.
    - ``max_iter``: A healthy run is extended to at most this many draws a chain.
    - ``epsilon``: The first step size; with ``tune_epsilon=False`` the only one.
    - ``L``: A fixed mean number of steps, or None to learn it, up to ``max_steps``.
    - ``tune_iter``: The last transitions of a warm-up, which tune only the step.
    - ``max_seconds``, ``max_seconds_per_fit``: Wall time in all, and for any one run.
    - ``max_fits``: The most runs, pilots included.
    - ``n_rediagnose``: Groups of a failed run's chains that must agree on a new diagnosis for it
      to choose the next level; 0 keeps to the fixed order.
    - ``stall_limit``: Stop after this many rounds in a row that beat no earlier one.
    - ``hysteresis``: The final gate tightens every criterion but R-hat by this share.
    """
    return asdict(Budget())


def gdpar_geom_orchestrate_criteria() -> dict[str, float]:
    """The default criteria of `gdpar_geom_orchestrate`, which also takes any few of them.

    ``rhat_high`` and ``ess_low`` (bulk and tail) apply to every coordinate, to the log density and
    to the share of each mode. The others bound the kept transitions' divergences, each chain's
    E-BFMI, and the acceptance rate: overall, and from the outermost draws of any coordinate.
    """
    return asdict(Criteria())


def read_budget(given: Any) -> Budget:
    values = asdict(Budget())
    least = {"chains": 4, "n_rediagnose": 0, "full_warmup": 0}
    least |= dict.fromkeys(("probe_warmup", "probe_iter", "full_iter", "max_iter"), 10)
    for key, value in checks.known_keys("budget", given, values).items():
        name = f"budget[{key!r}]"
        if key == "tune_epsilon":
            values[key] = checks.flag(name, value)
        elif key == "hysteresis":
            values[key] = checks.number(name, value, 0, 1)
        elif isinstance(values[key], float):
            endless = key != "epsilon" and isinstance(value, float) and value == math.inf
            values[key] = value if endless else checks.above(name, value)
        elif key != "L" or value is not None:
            values[key] = checks.count(name, value, least.get(key, 1))
    checks.count("budget['n_rediagnose']", values["n_rediagnose"], 0, values["chains"])
    return Budget(**values)


def read_criteria(given: Any) -> Criteria:
    ranges = {"rhat_high": (1, math.inf), "ess_low": (0, math.inf)}
    criteria = Criteria(
        **{
            key: checks.number(f"criteria[{key!r}]", value, *ranges.get(key, (0, 1)))
            for key, value in checks.known_keys("criteria", given, asdict(Criteria())).items()
        }
    )
    checks.number("criteria['accept_high']", criteria.accept_high, criteria.accept_low, 1)
    return criteria
