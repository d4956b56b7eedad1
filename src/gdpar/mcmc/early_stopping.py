"""Tell from the start of a run of NUTS that it cannot converge, and why."""

from typing import NamedTuple

import numpy as np

from gdpar.mcmc.convergence import MIN_ESS, Diagnostics
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.mixing import ess

DOUBT = 1.5  # by which so short a run may misjudge its effective size
MOST_SATURATED, MOST_DIVERGENT = 0.25, 0.1  # shares that no care brings within the rules
APART = 1.5  # the R-hat above which chains may lie in separate modes
SETTLED = 0.1  # the effective share of its draws with which a chain has explored its own mode


class Obstacle(NamedTuple):
    """``is_final`` unless a better metric might remove it."""

    reason: str
    is_final: bool = False


def deep_trees(begun: Draws) -> Obstacle | None:
    if (share := begun.verdict.treedepth_relative) <= MOST_SATURATED:
        return None
    return Obstacle(
        f"{share:.0%} of the trajectories reach their greatest length, so the posterior has a "
        f"narrow ridge or funnel, along which {_slowest(begun.verdict)} moves least"
    )


def obstacle(begun: Draws, reach: float) -> Obstacle | None:
    """What keeps a run that is ``reach`` times as long as the one ``begun`` from converging."""
    verdict = begun.verdict
    if verdict.rhat_max > APART:
        label = verdict.summary["rhat"].idxmax()
        (own,) = (p.draws[p.labels.index(label)] for p in begun.parameters if label in p.labels)
        chains = own.reshape(begun.run.values.shape[1], 1, -1)
        if (ess(chains) > SETTLED * chains.shape[2]).all():
            places = ", ".join(f"{place:.3g}" for place in np.median(chains, axis=(1, 2)))
            return Obstacle(f"the chains stay in separate modes, with {label} near {places}", True)
    if found := deep_trees(begun):
        return found
    if verdict.divergent_relative > MOST_DIVERGENT:
        return Obstacle(
            f"{verdict.divergent_relative:.0%} of the trajectories diverge, so the posterior has a "
            f"spike or an edge, near which {_slowest(verdict)} moves least"
        )
    return slowness(begun.verdict, reach * DOUBT)


def slowness(verdict: Diagnostics, reach: float) -> Obstacle | None:
    if verdict.ess_bulk_min * reach >= MIN_ESS:
        return None
    return Obstacle(f"{_slowest(verdict)} hardly moves, as when the data barely identify it")


def _slowest(verdict: Diagnostics) -> str:
    return str(verdict.summary["ess_bulk"].fillna(np.inf).idxmin())
