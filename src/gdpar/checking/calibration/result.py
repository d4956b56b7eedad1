"""The result of `gdpar_sbc`, with its tests and plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.display import Displayed, View
from gdpar.checking.calibration import ranks
from gdpar.checking.calibration.study import LOG_LIK, Simulation, is_under
from gdpar.checking.calibration.trials import NO_ERROR, Trials
from gdpar.errors import GdparInputError
from gdpar.results.plots import canvas

MOST_FAILED = 0.05
SHOWN = 12


def select(argument: str, roots: Any, labels: Sequence[str]) -> list[str]:
    """The labels under one root name or several."""
    roots = [roots] if isinstance(roots, str) else roots
    if not pd.api.types.is_list_like(roots):
        checks.reject(argument, roots, "a list of names, such as ['theta_ref', 'a']")
    for root in (roots := list(roots)):
        if not any(is_under(label, [root]) for label in labels):
            known = list(dict.fromkeys(label.split("[")[0] for label in labels))
            hint = checks.suggestion(str(root), known) or f" There are {', '.join(known)}."
            raise GdparInputError(
                f"`{argument}` has the unknown {root!r}.{hint}", argument=argument
            )
    return [label for label in labels if is_under(label, roots)]


@dataclass(frozen=True, eq=False)
class Calibration(Displayed):
    """``table`` has a row for each trial and quantity."""

    table: pd.DataFrame
    trials: Trials

    @property
    def seed(self) -> int:
        """The seed that repeats this run."""
        return self.trials.seed

    @property
    def _by_trial(self) -> pd.DataFrame:
        return self.table.drop_duplicates("trial")

    @property
    def failed(self) -> float:
        """The share of the trials that ended in an error."""
        return float((self._by_trial["error"] != NO_ERROR).mean())

    @property
    def samplers(self) -> pd.Series:
        """The share of the trials that each sampler handled."""
        return self._by_trial["sampler"].value_counts(normalize=True)

    @cached_property
    def _ranks(self) -> dict[str, Any]:
        groups = self.table.groupby("parameter", sort=False)["rank_statistic"]
        return {str(label): own.dropna().to_numpy() for label, own in groups}

    @cached_property
    def tests(self) -> pd.DataFrame:
        """For each quantity the statistic ``gamma``, its ``p``, and Holm's ``p_adjusted``."""
        return ranks.rank_tests(self._ranks, self.trials.L)

    @property
    def verdict(self) -> str:
        """Either "pass", "fail" (an adjusted p below 0.01) or "inconclusive" (over 5% errors)."""
        if self.failed > MOST_FAILED:
            return "inconclusive"
        return "fail" if (self.tests["p_adjusted"] < ranks.ALPHA).any() else "pass"

    def regenerate(self, trial: int) -> Simulation:
        """The ``truth`` by label and the ``data`` by name of one ``trial``, counted from 0."""
        trial = checks.count("trial", trial, 0, len(self._by_trial) - 1)
        simulation, extra = self.trials.simulate(trial)
        return Simulation(simulation.truth | extra, simulation.data)

    def _chosen(self, var_names: Any) -> list[str]:
        if self.failed == 1:
            raise GdparInputError("Every trial failed, so there is nothing to plot.")
        labels = self.trials.labels
        if var_names is not None:
            return select("var_names", var_names, labels) or list(labels)
        worst = self.tests["p"].nsmallest(SHOWN).index
        return [label for label in labels if label in worst]

    def plot_ecdf(self, var_names: Any = None, *, level: float = 0.99, ax: Any = None) -> Any:
        """The ranks' distribution function less the uniform one, inside a simultaneous band.

        Parameters
        ----------
        var_names
            Root names or labels; by default the 12 quantities with the smallest p.
        level
            The chance that one correct quantity's whole curve lies in the band.
        ax
            Matplotlib axes, one set for each quantity.
        """
        labels, L = self._chosen(var_names), self.trials.L
        N, share = len(self._ranks[labels[0]]), np.arange(1, L + 1) / (L + 1)
        low, high = ranks.band(N, L, checks.level(level))
        axes = canvas.panels(ax, len(labels))
        for own, label in zip(axes, labels, strict=True):
            p = self.tests["p_adjusted"][label]
            own.fill_between(share, low / N - share, high / N - share, color="0.88", linewidth=0)
            gap = ranks.counts_below(self._ranks[label], L) / N - share
            own.plot(share, gap, color=canvas.RED if p < ranks.ALPHA else canvas.BLUE)
            own.set(xlabel="Fractional rank", ylabel="ECDF - uniform")
            own.set_title(f"{canvas.plain(label)}, adjusted p {p:.2g}", fontsize="medium")
        return canvas.returned(axes)

    def plot_shrinkage(self, var_names: Any = None, *, ax: Any = None) -> Any:
        """Each trial's z-score against its shrinkage. Trials with a warning are red.

        Parameters
        ----------
        var_names
            As for `plot_ecdf`. Quantities without a prior variance are left out.
        ax
            Matplotlib axes, one set for each quantity shown.
        """
        table = self.table[self.table["parameter"].isin(self._chosen(var_names))]
        groups = table.dropna(subset="shrinkage").groupby("parameter", sort=False)
        if not groups.ngroups:
            raise GdparInputError("None of these quantities has a prior variance to shrink.")
        axes = canvas.panels(ax, groups.ngroups)
        for own, (label, rows) in zip(axes, groups, strict=True):
            colours = np.where(rows["warning_code"] > 0, canvas.RED, canvas.BLUE)
            own.scatter(rows["shrinkage"], rows["z_score"], s=8, c=colours, alpha=0.6)
            own.axhline(0, color=canvas.GREY, linewidth=0.8)
            own.set(xlabel="Shrinkage", ylabel="z-score")
            own.set_title(canvas.plain(label), fontsize="medium")
        return canvas.returned(axes)

    def _view(self) -> View:
        errors = self._by_trial["error"]
        fields = {
            "verdict": self.verdict,
            "trials": len(errors),
            "failed": f"{self.failed:.1%}",
            "with a warning": self.table.query("warning_code > 0")["trial"].nunique(),
            "samplers": "; ".join(f"{name} {x:.0%}" for name, x in self.samplers.items()),
            "seed": self.seed,
        }
        notes = [f"First error: {text}" for text in errors[errors != NO_ERROR][:1]]
        if LOG_LIK not in self.trials.labels:
            notes.append("No log_lik was ranked, so a program that ignores the data could pass.")
        return View("Simulation-based calibration", fields, {"": self.tests}, notes)
