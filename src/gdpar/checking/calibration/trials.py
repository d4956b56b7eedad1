"""One trial: simulate, fit, and rank each true value among the draws."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.checking.calibration.ranks import rank
from gdpar.checking.calibration.study import (
    DOUBLINGS,
    Sampled,
    Simulation,
    Study,
    named_numbers,
    scalars,
)
from gdpar.errors import GdparInputError, GdparMissingDependencyError, GdparNumericalError
from gdpar.mcmc.convergence import MAX_RHAT, MIN_EFMI, efmi
from gdpar.mcmc.mixing import mixing

NO_ERROR = "no error"
COLUMNS: dict[str, Any] = {
    "trial": int,
    "parameter": str,
    "ground_truth": float,
    "rank_statistic": float,
    "L": int,
    **dict.fromkeys(("mean", "sd", "z_score", "shrinkage", "Rhat", "ess_bulk", "ess_tail"), float),
    **dict.fromkeys(("n_divergences", "n_bad_ebfmi", "n_max_treedepth"), float),
    "average_accept_proxy": float,
    "warning_code": float,
    "sampler": str,
    "prior_predictive_seed": int,
    "posterior_seed": int,
    "error": str,
}
Row = tuple[Any, ...]


def as_frame(rows: list[Row]) -> pd.DataFrame:
    """The table of ``rows``, whose cells may be text, in the order of the trials."""
    typed = [[kind(x) for kind, x in zip(COLUMNS.values(), row, strict=True)] for row in rows]
    return pd.DataFrame(sorted(typed, key=lambda row: row[0]), columns=list(COLUMNS))


@dataclass(frozen=True, eq=False)
class Trials:
    """Everything that a worker needs. ``labels`` are the quantities to rank."""

    study: Study
    seed: int
    L: int
    functionals: Callable[[dict[str, float], Any], Any] | None
    labels: tuple[str, ...] = ()
    prior_sds: dict[str, float] = field(default_factory=dict)

    def seeds(self, trial: int) -> list[int]:
        """For the generator, for the sampler and for ties."""
        return np.random.SeedSequence(self.seed, spawn_key=[trial]).generate_state(3).tolist()

    def simulate(self, trial: int) -> tuple[Simulation, dict[str, float]]:
        """The simulation, and the true values of the functionals."""
        with np.errstate(all="ignore"):
            simulation = self.study.simulate(self.seeds(trial)[0])
            return simulation, self._functionals(*simulation)

    def _functionals(self, draw: dict[str, float], data: dict[str, Any]) -> dict[str, float]:
        if self.functionals is None:
            return {}
        y = next(iter(data.values())) if len(data) == 1 else data
        found = scalars(named_numbers("functionals", self.functionals(dict(draw), y)))
        if taken := found.keys() & draw.keys():
            raise GdparInputError(
                f"`functionals` returns {min(taken)!r}, which the model has. Use another name.",
                argument="functionals",
            )
        return found

    def run(self, trial: int, _: np.random.Generator) -> list[Row]:
        """The trial's rows. Its seeds depend on its number alone, so that a run can resume."""
        first, second, third = self.seeds(trial)
        cells: dict[str, Any] = dict.fromkeys(COLUMNS, np.nan)
        cells |= {"trial": trial, "parameter": self.labels, "L": self.L, "sampler": "none"}
        cells |= {"prior_predictive_seed": first, "posterior_seed": second, "error": NO_ERROR}
        try:
            simulation, extra = self.simulate(trial)
            known = simulation.truth | extra
            truth = cells["ground_truth"] = np.array([known[label] for label in self.labels])
            with np.errstate(all="ignore"):
                cells |= self._judge(truth, *self._sample(simulation, second), third)
        except GdparMissingDependencyError:
            raise
        except Exception as error:  # whatever else fails, the table says so and the run goes on
            cells["error"] = " ".join(f"{type(error).__name__}: {error}".split())
        shape = len(self.labels)
        columns = (map(kind, np.broadcast_to(cells[name], shape)) for name, kind in COLUMNS.items())
        return list(zip(*columns, strict=True))

    def _sample(self, simulation: Simulation, seed: int) -> tuple[Sampled, Array, dict[str, Array]]:
        for doublings in range(DOUBLINGS + 1):
            sampled = self.study.fit(simulation.data, seed, doublings)
            found = dict(sampled.draws)
            if self.functionals is not None:
                table = np.array([found[label] for label in simulation.truth])
                each = (
                    dict(zip(simulation.truth, draw, strict=True))
                    for draw in table.reshape(len(table), -1).T.tolist()
                )
                extra = pd.DataFrame([self._functionals(draw, simulation.data) for draw in each])
                found |= {name: x.to_numpy().reshape(table.shape[1:]) for name, x in extra.items()}
            draws = np.array([found[label] for label in self.labels])
            summary = mixing(draws)
            if not (summary["ess_bulk"] < self.L).any():
                break
        return sampled, draws, summary

    def _judge(
        self, truth: Array, sampled: Sampled, draws: Array, summary: dict[str, Array], seed: int
    ) -> dict[str, Any]:
        draws, stats = draws.reshape(len(draws), -1), sampled.stats
        if (undefined := np.isnan(truth) | np.isnan(draws).any(axis=1)).any():
            raise GdparNumericalError(f"{self.labels[undefined.argmax()]} is NaN.")
        kept = (2 * np.arange(self.L) + 1) * draws.shape[1] // (2 * self.L)
        divergent = np.sum(stats.get("divergent", 0))
        saturated = np.sum(stats.get("treedepth", 0) >= sampled.max_treedepth)
        poor = np.sum(efmi(stats["energy"]) < MIN_EFMI) if "energy" in stats else 0
        flags: list[Any] = [summary["ess_bulk"] < self.L, summary["rhat"] > MAX_RHAT]
        flags += [divergent > 0, saturated > 0, poor > 0]
        prior_sds = np.array([self.prior_sds.get(label, np.nan) for label in self.labels])
        return {
            "rank_statistic": rank(truth, draws[:, kept], np.random.default_rng(seed)),
            **{name: summary[name] for name in ("mean", "sd", "ess_bulk", "ess_tail")},
            "z_score": (summary["mean"] - truth) / summary["sd"],
            "shrinkage": 1 - (summary["sd"] / prior_sds) ** 2,
            "Rhat": summary["rhat"],
            "n_divergences": divergent,
            "n_bad_ebfmi": poor,
            "n_max_treedepth": saturated,
            "average_accept_proxy": np.mean(stats.get("accept_stat", np.nan)),
            "warning_code": sum(flag * 2**bit for bit, flag in enumerate(flags)),
            "sampler": sampled.sampler,
        }
