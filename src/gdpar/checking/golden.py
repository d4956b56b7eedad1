"""Compare a snapshot with a stored one, layer by layer."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist
from typing import Any, NamedTuple

import pandas as pd

from gdpar._util import checks
from gdpar._util.display import Displayed, View
from gdpar.checking.snapshot import LAYERS, Snapshot, as_snapshot

SANITY_FLOOR = {
    "rhat_max": 1.05,
    "ess_bulk_min": 100.0,
    "ess_tail_min": 100.0,
    "divergent_pct": 0.01,
    "ebfmi_min": 0.3,
}
FALSE_ALARMS = 1e-4  # the chance that an unchanged analysis fails, whatever its size
_PATHS = {"n_leapfrog_total_per_chain", "acceptance_per_chain"}
_ERRORS = {"mean": "mc_se", "spread": "spread_mc_se"}
_EPSILON = 2.2e-16
Layer = Mapping[str, Any]


class _Failure(NamedTuple):
    item: str
    expected: Any
    observed: Any
    delta: float = math.nan
    threshold: float = math.nan


@dataclass(frozen=True, eq=False)
class GoldenComparison(Displayed):
    """``failures`` has a row for each difference, and ``by_layer`` counts them.

    ``passed`` says that there is none, and is also the comparison's truth value.
    """

    passed: bool
    failures: pd.DataFrame
    by_layer: dict[str, int]

    def __bool__(self) -> bool:
        return self.passed

    def to_frame(self) -> pd.DataFrame:
        """One row for each failure."""
        return self.failures.copy()

    def _view(self) -> View:
        tables = {} if self.passed else {"": self.failures.set_index(["layer", "item"])}
        verdict = "passed" if self.passed else "failed"
        return View(f"Golden comparison: {verdict}", self.by_layer, tables)


def gdpar_golden_compare(
    observed: Snapshot | Mapping[str, Any],
    golden: Snapshot | Mapping[str, Any],
    k_sigma: float | None = None,
    sanity_floor: Mapping[str, float] | None = None,
    *,
    discrete: bool | None = None,
) -> GoldenComparison:
    """Test whether a fit still gives the stored answer.

    Parameters
    ----------
    observed
        The `gdpar_snapshot_fit` of the new fit.
    golden
        The snapshot to compare it with.
    k_sigma
        How many Monte Carlo errors a posterior mean or spread may move. The errors of two
        independent runs are combined; a run that repeats the golden's sampler path adds none.
        By default 3 for such a run; for an independent one, enough for one false alarm in 10,000.
    sanity_floor
        Other limits for ``rhat_max`` (1.05), ``ess_bulk_min`` (100), ``ess_tail_min`` (100),
        ``divergent_pct`` (0.01) or ``ebfmi_min`` (0.3).
    discrete
        Whether the sampler must take the very same path. By default it must, unless the fits have
        different seeds or none.
    """
    new, old = as_snapshot("observed", observed), as_snapshot("golden", golden)
    floors = _floors(sanity_floor)
    seeds = {(snapshot.discrete or {}).get("seed", "unrecorded") for snapshot in (new, old)}
    same_seed = len(seeds) == 1 and None not in seeds
    discrete = same_seed if discrete is None else checks.flag("discrete", discrete)
    same_path = (
        same_seed and new.discrete == old.discrete and bool(_PATHS & {*(old.discrete or ())})
    )
    if k_sigma is None:
        k_sigma = 3 if same_path else _bonferroni(old)
    k_sigma = checks.number("k_sigma", k_sigma, low=0)
    rows = []
    for layer in LAYERS if discrete else [name for name in LAYERS if name != "discrete"]:
        ours, theirs = getattr(new, layer), getattr(old, layer)
        if layer == "sanity" and ours is not None:
            found = _sanity(ours, floors)
        elif layer == "sanity" or (ours is None) != (theirs is None):
            found = iter([_Failure("snapshot_present", theirs is not None, ours is not None)])
        elif layer == "continuous":
            found = _continuous(ours or {}, theirs or {}, k_sigma, same_path)
        else:
            found = _exact(ours or {}, theirs or {}, with_delta=layer == "discrete")
        rows += [(layer, f.item, _text(f.expected), _text(f.observed), *f[3:]) for f in found]
    failures = pd.DataFrame(rows, columns=["layer", *_Failure._fields]).assign(severity="fail")
    counts = {layer: int((failures["layer"] == layer).sum()) for layer in LAYERS}
    return GoldenComparison(not rows, failures, counts)


def _bonferroni(golden: Snapshot) -> float:
    """The bound for a mean and a spread of each variable."""
    figures = 2 * sum(map(len, (golden.continuous or {}).values()))
    return -NormalDist().inv_cdf(FALSE_ALARMS / 2 / max(figures, 1))


def _floors(given: Any) -> dict[str, float]:
    floors = checks.known_keys("sanity_floor", given, SANITY_FLOOR)
    return SANITY_FLOOR | {name: checks.number(name, value) for name, value in floors.items()}


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value))
    if value is None:
        return "missing"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _exact(new: Layer, old: Layer, with_delta: bool) -> Iterator[_Failure]:
    for name in {**old, **new}:
        ours, theirs = new.get(name), old.get(name)
        # E-BFMI is no count, and the sanity layer judges it.
        if ours != theirs and name != "ebfmi_min":
            numeric = with_delta and isinstance(ours, Real) and isinstance(theirs, Real)
            yield _Failure(name, theirs, ours, new[name] - old[name] if numeric else math.nan)


def _continuous(new: Layer, old: Layer, k_sigma: float, same_path: bool) -> Iterator[_Failure]:
    ours, theirs = (
        {f"{group}:{name}": figures for group in layer for name, figures in layer[group].items()}
        for layer in (new, old)
    )
    for item in {**theirs, **ours}:
        now, before = ours.get(item, {}), theirs.get(item, {})
        if now.get("mean") is None or before.get("mean") is None:
            yield _Failure(item, before.get("mean"), now.get("mean"))
            continue
        for figure, error in _ERRORS.items():
            if now.get(figure) is None or before.get(figure) is None:
                continue
            se = math.hypot(before.get(error) or 0, 0 if same_path else now.get(error) or 0)
            # The floor is relative, so that a change of units changes no verdict.
            threshold = k_sigma * max(se, _EPSILON * abs(before[figure]))
            if (delta := abs(now[figure] - before[figure])) > threshold:
                name = item if figure == "mean" else f"{item} ({figure})"
                yield _Failure(name, before[figure], now[figure], delta, threshold)


def _sanity(figures: Layer, floors: Mapping[str, float]) -> Iterator[_Failure]:
    if "tables" in figures:  # no sampler made them
        floors = {}
    if "failed_searches" in figures:  # a fit without chains
        floors = {"failed_searches": 0}
    for name, floor in floors.items():
        if name == "ebfmi_min" and name not in figures:  # only NUTS has an energy
            continue
        if (value := figures.get(name)) is None:
            yield _Failure(name, floor, None, threshold=floor)
        elif value < floor if name.endswith("_min") else value > floor:
            yield _Failure(name, floor, value, value - floor, floor)
