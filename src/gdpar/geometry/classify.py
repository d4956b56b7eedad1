"""From signals to the name of a pathology. The name is advice on where to start sampling."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gdpar._util import checks

# The first rule whose signal reaches its threshold gives the class.
RULES = (
    ("boundary", "boundary_proximity", "boundary_prox_high"),
    ("multimodal", "multimodality", "multimodal_high"),
    ("funnel", "curvature_trend", "funnel_trend_high"),
    ("heavy_tails", "tail_softening", "tail_softening_high"),
    ("quasi_deterministic", "difficulty_slope", "nslope_grows"),
    ("flat_direction", "variance_inflation", "flat_var_high"),
    ("anisotropic", "condition_number", "condition_high"),
)


def gdpar_geometry_thresholds() -> dict[str, float]:
    """The thresholds of `gdpar_geometry_diagnostic`, which also takes any few of them."""
    return {
        "boundary_prox_high": 0.03,
        "boundary_eps": 0.01,
        "multimodal_high": 1.0,
        "funnel_trend_high": 0.5,
        "tail_softening_high": 1.6,
        "nslope_grows": 0.8,
        "flat_var_high": 100.0,
        "condition_high": 8.0,
        "treedepth_sat_high": 0.2,
        "target_ess": 400.0,
    }


def read_thresholds(given: Any) -> dict[str, float]:
    defaults = gdpar_geometry_thresholds()
    merged = defaults | checks.known_keys("thresholds", given, defaults)
    return {name: checks.above(f"thresholds[{name!r}]", value) for name, value in merged.items()}


class Verdict(NamedTuple):
    """``confidence`` is a margin, not a probability: ½ at a threshold and 1 far from it."""

    pathology: str
    confidence: float
    rule: str


def classify(signals: Mapping[str, float], thresholds: Mapping[str, float]) -> Verdict:
    """A signal that is absent or NaN fires no rule."""
    nearest = 0.0
    for pathology, signal, name in RULES:
        value, threshold = signals.get(signal, 0.0), thresholds[name]
        margin = 1 - threshold / (value + threshold) if value > 0 else 0.0
        if value >= threshold:
            return Verdict(pathology, margin, f"{signal} {value:.3g} >= {threshold:g}")
        nearest = max(nearest, margin)
    return Verdict("isotropic", 1 - nearest, "no signal reached its threshold")
