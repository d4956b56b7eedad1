"""What every sampler offers to the policy, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gdpar._util.arrays import Array
from gdpar.mcmc.convergence import Diagnostics
from gdpar.mcmc.posterior import Posterior
from gdpar.mcmc.settings import Settings

LONGEST_STAY = 0.005  # share of a run that one state may fill


@dataclass(frozen=True, eq=False)
class Run:
    """Draws ``values`` (dim, chains, draws) and how they were made.

    ``stats`` are the sampler's arrays (chains, draws), ``details`` are JSON values, and
    ``passed`` is the sampler's own check of the run.
    """

    sampler: str
    values: Array
    stats: dict[str, Array]
    details: dict[str, Any]
    passed: bool = True


class Kernel(ABC):
    """A sampler of one posterior. Its `pilot` comes before its first `run`."""

    name: ClassVar[str]

    def __init__(
        self, posterior: Posterior, settings: Settings, generator: np.random.Generator
    ) -> None:
        self.posterior, self.settings, self.generator = posterior, settings, generator

    def refusal(self) -> str | None:
        """Why it cannot sample this posterior at all, if it cannot."""
        if self.posterior.model.has_local_scales:
            return (
                "A horseshoe has a scale for each coefficient, and is far from any one normal "
                'approximation. Use method="mcmc" with sampler="auto", "gibbs" or "nuts".'
            )
        return None

    def objection(self) -> str | None:
        """Why it should not be chosen, if that is known before the pilot."""
        return None

    @abstractmethod
    def pilot(self) -> str | None:
        """Tune. The result is why a later kernel would do better, if one would."""

    @abstractmethod
    def run(self, values: Array, stats: dict[str, Array]) -> Iterator[int]:
        """Fill ``values`` (dim, chains, draws) and ``stats``; yield how many draws are complete."""

    @abstractmethod
    def report(self, stats: dict[str, Array]) -> tuple[dict[str, Any], bool]:
        """A `Run`'s details, and whether it passes."""

    def retry(self, run: Run, verdict: Diagnostics) -> bool:
        """Become more careful after a run that failed, unless that would not help."""
        return False


def metropolis_report(stats: dict[str, Array], steps: float) -> tuple[dict[str, Any], bool]:
    """A run passes unless one state lasts too long. It takes each draw's "stay" from ``stats``."""
    stays = stats.pop("stay")
    stay, acceptance = int(stays.max()), float(stats["accept_stat"].mean())
    details = {"acceptance": acceptance, "steps_per_draw": steps, "longest_stay": stay}
    return details, stay <= max(LONGEST_STAY * stays.size, 20)
