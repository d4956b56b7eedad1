"""Judging a run of several chains."""

from dataclasses import dataclass, replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.display import Displayed
from gdpar.geometry.budget import Criteria
from gdpar.geometry.hmc import Trace, ebfmi
from gdpar.geometry.modes import ModeMixture
from gdpar.geometry.target import Target
from gdpar.mcmc.mixing import mixing

EDGE_DRAWS = 20


@dataclass(frozen=True)
class Gate(Displayed):
    """The worst figures over everything monitored. ``reasons`` names each failed criterion.

    ``passed`` says that there is none.

    ``accept`` is the acceptance rate and ``edge_accept`` its least value among the outermost draws.
    ``divergent_rate``, ``ebfmi``, ``rhat``, ``ess_bulk`` and ``ess_tail`` are as for a fit, and
    ``ess`` is the lesser of the last two.
    """

    accept: float
    edge_accept: float
    divergent_rate: float
    ebfmi: float
    rhat: float
    ess_bulk: float
    ess_tail: float
    reasons: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return not self.reasons

    @property
    def ess(self) -> float:
        return min(self.ess_bulk, self.ess_tail)

    @property
    def score(self) -> float:
        """For ranking failed runs."""
        return float(np.log1p(self.ess) - min(self.rhat, 10) - 20 * self.divergent_rate)

    def against(self, criteria: Criteria, margin: float = 0.0) -> "Gate":
        c, h = criteria, 1 + margin
        met = {
            "accept": c.accept_low * h <= self.accept <= c.accept_high,
            "edge_accept": self.edge_accept >= c.edge_accept_low * h,
            "divergent_rate": self.divergent_rate <= c.divergent_rate_high / h,
            "ebfmi": self.ebfmi >= c.ebfmi_low * h,
            "rhat": self.rhat <= c.rhat_high,
            "ess_bulk": self.ess_bulk >= c.ess_low * h,
            "ess_tail": self.ess_tail >= c.ess_low * h,
        }
        return replace(self, reasons=tuple(name for name in met if not met[name]))


def occupancy(modes: ModeMixture, draws: Array) -> Array:
    """Whether each draw belongs to each mode: (modes, chains, draws)."""
    nearest = np.array([modes.nearest(chain) for chain in draws])
    return nearest == np.arange(len(modes.weights))[:, None, None]


def edge_acceptance(trace: Trace) -> float:
    """The lowest mean acceptance of moves from the outermost draws of any coordinate.

    Chains that cannot enter a neck agree with one another and may seldom diverge, but at its
    entrance nearly every proposal fails.
    """
    chance, least = trace["accept_stat"][:, 1:].ravel(), 1.0
    size = min(max(EDGE_DRAWS, len(chance) // 1000), len(chance) // 2)
    for series in (trace["lp"], *np.moveaxis(trace["draws"], 2, 0)):
        order = np.argpartition(series[:, :-1], (size, -size), axis=None)
        least = min(least, chance[order[:size]].mean(), chance[order[-size:]].mean())
    return float(least)


def measure(target: Target, trace: Trace, modes: ModeMixture) -> Gate:
    draws = trace["draws"]
    series = [trace["lp"][None]]
    if len(modes.weights) > 1:
        series.append(occupancy(modes, draws))
    if target.backend == "model":  # what the fit will report
        table = target.table(draws.reshape(-1, target.dim))
        series.append(table.to_numpy().T.reshape(-1, *draws.shape[:2]))
    own, others = mixing(np.moveaxis(draws, 2, 0)), mixing(np.concatenate(series))
    # A coordinate that never moved fails; any other quantity may well be constant.
    rhat = np.append(np.nan_to_num(own["rhat"], nan=np.inf, posinf=np.inf), others["rhat"])
    bulk, tail = (
        float(np.nanmin(np.append(np.nan_to_num(own[name]), others[name])))
        for name in ("ess_bulk", "ess_tail")
    )
    rates = (
        float(trace["accepted"].mean()),
        edge_acceptance(trace),
        float(trace["divergent"].mean()),
    )
    return Gate(*rates, ebfmi(trace["energy"]), float(np.nanmax(rhat)), bulk, tail)
