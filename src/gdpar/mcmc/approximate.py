"""An approximate posterior without MCMC: independent draws from a skew-corrected Laplace fit.

The draws are not reweighted. Their importance weights only measure how good they are.
"""

from dataclasses import replace

import numpy as np

from gdpar.arrays import Array
from gdpar.inference import importance
from gdpar.inference.independence import batch_sizes, objection
from gdpar.inference.proposal import Proposal
from gdpar.inference.settings import Run, Settings

HOPELESS, LEAST_EFFICIENCY, GOOD_EFFICIENCY = 0.005, 0.3, 0.8
ROUNDS = 3
EVEN_WEIGHTS = 0.95  # an efficiency at which the weights have no tail for Pareto k to describe
CHECK_CELLS = 1 << 24  # rows × draws that the check may cost
FEWEST_CHECKED = 200
MOST_CHECKED = 4000


def run_laplace(proposal: Proposal, settings: Settings, generator: np.random.Generator) -> Run:
    posterior, proposal = proposal.posterior, replace(proposal, heavy_share=0.0)
    affordable = CHECK_CELLS // posterior.likelihood.size
    checked = min(max(affordable, FEWEST_CHECKED), MOST_CHECKED)
    rounds = ROUNDS if checked == MOST_CHECKED else 1  # moments from fewer draws would add noise
    proposal, log_weight = _refined(proposal, checked, rounds, generator)
    pareto_k, efficiency = importance.pareto_k(log_weight), importance.efficiency(log_weight)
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


def _refined(
    proposal: Proposal, draws: int, rounds: int, generator: np.random.Generator
) -> tuple[Proposal, Array]:
    """Match the posterior's moments while the weights are uneven, and keep the best attempt."""
    attempts = []
    for _ in range(rounds):
        batches = (proposal.weigh(generator, size) for size in batch_sizes(proposal, draws))
        normals, weights = zip(*((b.normal, b.log_weight) for b in batches), strict=True)
        attempts.append((proposal, log_weight := np.concatenate(weights)))
        if not HOPELESS < importance.efficiency(log_weight) < GOOD_EFFICIENCY:
            break
        proposal = proposal.matched(np.hstack(normals), log_weight)
    return max(attempts, key=lambda attempt: importance.efficiency(attempt[1]))


def _doubt(pareto_k: float, efficiency: float) -> str | None:
    if efficiency < EVEN_WEIGHTS and not pareto_k <= importance.WORST_K:
        return f"Pareto k is {pareto_k:.2f}, above {importance.WORST_K}"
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
