"""An approximate posterior without MCMC: independent draws from a skew-corrected Laplace fit.

The draws are not reweighted. Their importance weights only measure how good they are.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from gdpar.arrays import Array
from gdpar.inference.independence import PILOT, batch_sizes, objection, tune
from gdpar.inference.proposal import Proposal
from gdpar.inference.settings import Run, Settings

WORST_K = 0.7
LEAST_EFFICIENCY = 0.3
EVEN_WEIGHTS = 0.95  # an efficiency at which the weights have no tail for Pareto k to describe
CHECK_CELLS = 1 << 24  # rows × draws that the check may cost
FEWEST_CHECKED = 200
MOST_CHECKED = 4000


def run_laplace(proposal: Proposal, settings: Settings, generator: np.random.Generator) -> Run:
    posterior, proposal = proposal.posterior, replace(proposal, heavy_share=0.0)
    affordable = CHECK_CELLS // posterior.likelihood.size
    if affordable >= 4 * PILOT:
        proposal = tune(proposal, generator).proposal
    checked = min(max(affordable, FEWEST_CHECKED), MOST_CHECKED)
    weights = [
        proposal.weigh(generator, size).log_weight for size in batch_sizes(proposal, checked)
    ]
    pareto_k, efficiency = fidelity(np.concatenate(weights))
    values = np.empty((posterior.model.dim, settings.chains, settings.draws))
    for chain in range(settings.chains):
        values[:, chain] = posterior.transport(proposal.draw(generator, settings.draws)[1])[0]
    doubt = _doubt(pareto_k, efficiency)
    if doubt is None and all(family.native for family in posterior.model.families):
        doubt = objection(posterior)  # mass that no draw reaches leaves no trace in the weights
    details = {
        "approximate": True,
        "pareto_k": pareto_k,
        "efficiency": efficiency,
        "checked_draws": checked,
        "doubt": doubt,
    }
    return Run("laplace", values, {}, details, doubt is None)


def fidelity(log_weight: Array) -> tuple[float, float]:
    """The Pareto k of importance weights, and their effective share of the draws."""
    from arviz_stats.base import array_stats

    if not np.isfinite(log_weight.max()):
        return np.inf, 0.0
    efficiency = float(1 / np.square(softmax(log_weight)).sum() / len(log_weight))
    if np.ptp(log_weight) < 1e-9:
        return -np.inf, efficiency
    with np.errstate(all="ignore"):
        # psislw takes a log likelihood, whose negative is the log weight.
        _, pareto_k = array_stats.psislw(-np.maximum(log_weight - log_weight.max(), -1e4))
    return float(pareto_k), efficiency


def _doubt(pareto_k: float, efficiency: float) -> str | None:
    if efficiency < EVEN_WEIGHTS and not pareto_k <= WORST_K:
        return f"Pareto k is {pareto_k:.2f}, above {WORST_K}"
    if efficiency < LEAST_EFFICIENCY:
        return (
            f"its importance weights keep {efficiency:.0%} of the draws (Pareto k {pareto_k:.2f})"
        )
    return None


def laplace_faults(run: Run) -> tuple[str, ...]:
    """What takes the place of the convergence messages."""
    if run.passed:
        return ()
    return (f'The Laplace approximation is poor: {run.details["doubt"]}. Use method="mcmc".',)
