"""Learning a metric: the simulated Fisher information, its sites, and the loop that joins them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar.errors import GdparDiagnosticWarning, GdparInputError, GdparNumericalError, withheld
from gdpar.geometry.gp_fisher import MAX_SITES, gdpar_geom_metric_gp_fisher
from gdpar.geometry.hmc import Sample
from gdpar.geometry.masses import compose, matrix_field
from gdpar.geometry.metric import Metric, require_metric
from gdpar.geometry.single import gdpar_geom_hmc
from gdpar.geometry.target import Field, Target, as_target, position, symmetric

CHAINS = 4
THINNING = 5


class CostlyFisher:
    """Marks a Fisher function that the orchestrator evaluates at sites but never differentiates."""


@dataclass(frozen=True, eq=False)
class SimulatedFisher(CostlyFisher):
    """θ → the mean outer product of ``n_sim`` scores of the ``target``.

    They are simulated from the ``seed``. ``prior_curvature`` is added to it, and its eigenvalues
    are raised to ``floor``.
    """

    target: Target
    n_sim: int
    seed: int
    floor: float
    prior_curvature: Field | None

    def __call__(self, theta: Array) -> Array:
        target, dim = self.target, self.target.dim
        assert target.simulate is not None and target.score is not None
        theta, total = position("theta", theta, dim), np.zeros((dim, dim))
        # The same random numbers at every θ make the estimate as smooth as the simulator is.
        generator, expected = np.random.default_rng(self.seed), f"{dim} finite numbers"
        for _ in range(self.n_sim):
            score = target.score(theta.copy(), target.simulate(theta.copy(), generator))
            score = checks.numbers("score(theta, y)", score, expected, lambda a: a.size == dim)
            total += np.outer(score, score) / self.n_sim
        if self.prior_curvature is not None:
            total += symmetric(self.prior_curvature(theta))
        else:
            total += _unseen_curvature(target, theta, total)
        values, vectors = np.linalg.eigh(total)
        return compose(np.maximum(values, self.floor), vectors)


def _unseen_curvature(target: Target, theta: Array, information: Array) -> Array:
    """In directions that the data do not see, the target's curvature is the prior's."""
    scale = np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), 1))
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    blind = np.linalg.qr(vectors[:, values < 1e-10] / scale[:, None])[0]
    if not blind.size:
        return np.zeros_like(information)
    values, vectors = np.linalg.eigh(blind.T @ target.curvature(theta) @ blind)
    return compose(np.abs(values), blind @ vectors)


def gdpar_geom_fisher_simulator(
    target: Any,
    n_sim: int = 64,
    seed: Seed = 1,
    floor: float = 1e-8,
    *,
    prior_curvature: Callable[[Array], Any] | None = None,
) -> SimulatedFisher:
    """A function θ → the mean outer product of the scores of data simulated at θ.

    Parameters
    ----------
    target
        A target with ``simulate`` and ``score``.
    n_sim
        Data sets for each estimate; take several times the dimension.
    seed
        Every θ uses the same random numbers, from this seed.
    floor
        The least eigenvalue.
    prior_curvature
        θ → minus the Hessian of the log prior, to add. Without it, directions that the data do not
        see take the target's own curvature.
    """
    target = as_target(target)
    if target.simulate is None or target.score is None:
        raise GdparInputError(
            "Simulating the Fisher information needs a target with `simulate` and `score`. "
            "Give them to gdpar_geom_target().",
            argument="target",
        )
    prior = checks.optional(matrix_field, "prior_curvature", prior_curvature, target.dim)
    n_sim, floor = checks.count("n_sim", n_sim), checks.number("floor", floor, 0)
    return SimulatedFisher(target, n_sim, int(checks.generator(seed).integers(2**63)), floor, prior)


def distinct(draws: Array, size: int) -> Array:
    """Up to ``size`` different points, spread evenly over the chains and their draws."""
    flat = draws.reshape(-1, draws.shape[-1])
    first = np.sort(np.unique(flat, axis=0, return_index=True)[1])
    return flat[first[np.linspace(0, len(first) - 1, min(size, len(first))).round().astype(int)]]


def gdpar_geom_reservoir(
    target: Any,
    n_sites: int = 50,
    metric: Metric | str | None = None,
    epsilon: float | None = None,
    L: int | None = None,
    n_warmup: int = 200,
    init: Any = None,
    seed: Seed = None,
) -> Array:
    """Different positions (rows), thinned from four chains of `gdpar_geom_hmc`.

    Parameters
    ----------
    n_sites
        How many.
    target
        As for `gdpar_geom_hmc`.
    metric
        As for `gdpar_geom_hmc`.
    epsilon
        As for `gdpar_geom_hmc`.
    L
        As for `gdpar_geom_hmc`.
    n_warmup
        As for `gdpar_geom_hmc`.
    init
        As for `gdpar_geom_hmc`.
    seed
        As for `gdpar_geom_hmc`.
    """
    n_sites = checks.count("n_sites", n_sites, high=MAX_SITES)
    n_iter = THINNING * math.ceil(n_sites / CHAINS)
    with withheld(GdparDiagnosticWarning):  # sites need not be draws from the target
        run = gdpar_geom_hmc(
            target, metric, epsilon, L, n_iter, n_warmup, init, seed, chains=CHAINS
        )
    sites = distinct(run.draws, n_sites)
    if len(sites) < n_sites:
        raise GdparNumericalError(
            f"The chains reached only {len(sites)} of {n_sites} different sites, accepting "
            f"{run.accept_rate:.0%} of proposals. Lower `epsilon`, or leave it to be tuned."
        )
    return sites


@dataclass(frozen=True, eq=False)
class AdaptiveSample(Sample):
    """The final run, with the ``sites`` of its metric and each round's record.

    Over the ``n_rounds`` rounds, ``n_sites_trace`` has the number of sites and ``novelty_trace``
    the largest novelty met.
    """

    sites: Array
    n_sites_trace: tuple[int, ...]
    novelty_trace: tuple[float, ...]

    @property
    def n_rounds(self) -> int:
        return len(self.novelty_trace)


def gdpar_geom_rmhmc_adaptive(
    target: Any,
    fisher: Callable[[Array], Any] | None = None,
    n_sim: int = 64,
    n_sites_init: int = 30,
    max_rounds: int = 5,
    batch: int = 60,
    n_add: int = 20,
    decay: float = 0.5,
    novelty_tol: float = 0.2,
    warmup_metric: Metric | None = None,
    epsilon: float | None = None,
    L: int | None = None,
    n_iter: int = 500,
    n_warmup: int = 200,
    init: Any = None,
    seed: Seed = None,
    alpha: float = 1.0,
    nugget: float = 1e-4,
    lengthscale: float | None = None,
) -> AdaptiveSample:
    """Learn a `gdpar_geom_metric_gp_fisher` where the chains go, then freeze it and sample.

    Parameters
    ----------
    fisher
        θ → the Fisher information; by default simulated from ``n_sim`` data sets.
    n_sites_init
        The size of the first reservoir.
    max_rounds
        The most rounds of exploring and adding sites.
    batch
        Draws from each chain in a round.
    n_add
        Sites added in the first round; each later round adds ``decay`` times as many.
    novelty_tol
        Learning ends when no draw of a round is this novel.
    warmup_metric
        The metric for the first reservoir; by default a learned diagonal one.
    target
        As for `gdpar_geom_hmc`.
    epsilon
        As for `gdpar_geom_hmc`.
    L
        As for `gdpar_geom_hmc`.
    n_iter
        As for `gdpar_geom_hmc`.
    n_warmup
        As for `gdpar_geom_hmc`.
    init
        As for `gdpar_geom_hmc`.
    seed
        As for `gdpar_geom_hmc`.
    alpha
        As for `gdpar_geom_metric_gp_fisher`.
    nugget
        As for `gdpar_geom_metric_gp_fisher`.
    lengthscale
        As for `gdpar_geom_metric_gp_fisher`.
    """
    target, generator = as_target(target), checks.generator(seed)
    n_sim, n_iter = checks.count("n_sim", n_sim), checks.count("n_iter", n_iter)
    size = checks.count("n_sites_init", n_sites_init, 2)
    rounds = checks.count("max_rounds", max_rounds, 0)
    batch, n_add = checks.count("batch", batch), checks.count("n_add", n_add)
    decay, tolerance = checks.number("decay", decay, 0, 1), checks.above("novelty_tol", novelty_tol)
    kernel: dict[str, Any] = {
        "nugget": checks.above("nugget", nugget),
        "alpha": checks.above("alpha", alpha),
    }
    kernel["lengthscale"] = checks.optional(checks.above, "lengthscale", lengthscale)
    first = checks.optional(require_metric, "warmup_metric", warmup_metric, target.dim)
    if fisher is None:
        fisher = gdpar_geom_fisher_simulator(target, n_sim, generator)
    known = _remembered(checks.function("fisher", fisher))
    sites = gdpar_geom_reservoir(target, size, first, epsilon, L, n_warmup, init, generator)
    start, sizes, novelties = np.resize(sites[::-1], (CHAINS, target.dim)), [size], []
    metric = gdpar_geom_metric_gp_fisher(target, known, sites, **kernel)
    for done in range(rounds):
        with withheld(GdparDiagnosticWarning):
            run = gdpar_geom_hmc(
                target, metric, epsilon, L, batch, 0 if epsilon else 30, start, generator
            )
        start, visited = run.draws[:, -1], distinct(run.draws, CHAINS * batch)
        novelty = metric.novelty(visited)
        novelties.append(float(novelty.max()))
        chosen = np.argsort(-novelty)[: math.ceil(n_add * decay**done)]
        if not (chosen := chosen[novelty[chosen] >= tolerance]).size:
            break
        sites = np.vstack([sites, visited[chosen]])
        metric = gdpar_geom_metric_gp_fisher(target, known, sites, **kernel)
        sizes.append(len(sites))
    run = gdpar_geom_hmc(target, metric, epsilon, L, n_iter, n_warmup, start, generator)
    return AdaptiveSample(
        **vars(run), sites=sites, n_sites_trace=tuple(sizes), novelty_trace=tuple(novelties)
    )


def _remembered(fisher: Callable[[Array], Any]) -> Callable[[Array], Any]:
    found: dict[bytes, Any] = {}

    def at(theta: Array) -> Any:
        if (key := theta.tobytes()) not in found:
            found[key] = np.array(fisher(theta))
        return found[key]

    return at
