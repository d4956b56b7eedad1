"""What the diagnostic and the orchestrator study: one target for each size of the data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gdpar.geometry.learning import gdpar_geom_fisher_simulator
from gdpar.geometry.suite import SuiteEntry
from gdpar.geometry.target import Target

Bounds = Mapping[str, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Targets:
    """``at(n)`` is the target for n rows, and ``at(default_n)`` the one to sample.

    ``varies`` says whether n matters, and ``entry`` holds the known truth of a suite target.
    """

    at: Callable[[int], Target] = field(repr=False)
    id: str
    n_grid: tuple[int, ...] = (1,)
    default_n: int = 1
    varies: bool = False
    bounds: Bounds = field(default_factory=dict)
    entry: SuiteEntry | None = field(default=None, repr=False)
    fisher: Callable[[Any], Any] | None = field(default=None, repr=False)

    def fisher_of(self, target: Target) -> Callable[[Any], Any] | None:
        """The Fisher information that comes with ``target``, if any does."""
        if self.fisher is not None and target is self.at(self.default_n):
            return self.fisher
        return gdpar_geom_fisher_simulator(target) if target.simulate and target.score else None
