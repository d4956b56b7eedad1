"""`gdpar_geom_hmc`: one sampler with one metric, and a warning if its draws cannot be trusted."""

from dataclasses import replace
from typing import Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Seed
from gdpar._util.progress import progress
from gdpar._util.threads import single_blas_thread
from gdpar.errors import GdparDiagnosticWarning, GdparInputError, warn
from gdpar.geometry.adaptation import ADAPT_DELTA, Adaptation, Mass, covariance_root
from gdpar.geometry.budget import Criteria
from gdpar.geometry.gate import edge_acceptance
from gdpar.geometry.hmc import Sample, check_size, run_chains, starting_point
from gdpar.geometry.metric import Euclidean, Metric, require_metric
from gdpar.geometry.modes import find_modes, visits_all
from gdpar.geometry.riemannian import Riemannian
from gdpar.geometry.target import as_target
from gdpar.geometry.transition import Tuning
from gdpar.mcmc.convergence import MIN_ESS

FP_TOL, FP_MAX = 1e-9, 100
JUDGED_DRAWS = 4 * MIN_ESS  # fewer can hardly pass, and are a pilot or a part of another sampler


def gdpar_geom_hmc(
    target: Any,
    metric: Metric | str | None = None,
    epsilon: float | None = None,
    L: int | None = None,
    n_iter: int = 1000,
    n_warmup: int = 500,
    init: Any = None,
    seed: Seed = None,
    fp_tol: float = FP_TOL,
    fp_max: int = FP_MAX,
    *,
    chains: int = 4,
    jitter: bool = True,
    adapt_delta: float | None = None,
) -> Sample:
    """Hamiltonian Monte Carlo with any metric. Warm-up learns whatever is not given.

    A run of 1,600 draws or more warns if it fails its diagnostics or has missed a mode or a neck.

    Parameters
    ----------
    target
        The result of `gdpar_geom_target`, or an ``object`` that it accepts.
    metric
        A fixed metric from a ``gdpar_geom_metric_*`` function, or ``"diagonal"`` or ``"dense"`` to
        learn a constant one. The default is ``"diagonal"``, or the identity if ``epsilon`` is
        given.
    epsilon
        A fixed step size.
    L
        A fixed mean number of steps.
    n_iter
        Draws kept from each chain.
    n_warmup
        Transitions before those.
    init
        One starting point, or one for each chain; by default random within 2 of the origin.
    seed
        A whole number or NumPy generator.
    fp_tol
        The tolerance of an implicit step, in the metric's own units.
    fp_max
        The iterations after which an implicit step has failed.
    chains
        The number of chains, which advance together.
    jitter
        Randomise each trajectory's length and step. Without it a length near a period of the target
        returns the chain to where it was.
    adapt_delta
        The acceptance that the step is tuned for; 0.85 unless given.
    """
    target, generator = as_target(target), checks.generator(seed)
    epsilon = checks.optional(checks.above, "epsilon", epsilon)
    L = checks.optional(checks.count, "L", L)
    n_iter, n_warmup = checks.count("n_iter", n_iter), checks.count("n_warmup", n_warmup, low=0)
    chains = checks.count("chains", chains, high=1000)
    check_size(chains, n_iter, target.dim)
    delta = checks.optional(checks.number, "adapt_delta", adapt_delta, 0.5, 0.999)
    if delta and epsilon:
        raise GdparInputError("`adapt_delta` tunes the step, which `epsilon` fixes. Give one.")
    if not n_warmup and (epsilon is None or isinstance(metric, str)):
        raise GdparInputError("With `n_warmup=0` nothing is learned: fix `epsilon` and `metric`.")
    solver = {"fp_tol": checks.above("fp_tol", fp_tol), "fp_max": checks.count("fp_max", fp_max)}
    fixed, mass = _read_metric(metric, epsilon, target.dim)
    if isinstance(fixed, Riemannian):
        fixed = replace(fixed, **solver)  # type: ignore[arg-type]
    elif solver != {"fp_tol": FP_TOL, "fp_max": FP_MAX}:
        raise GdparInputError("`fp_tol` and `fp_max` need a Riemannian or relativistic `metric`.")
    tuning = Tuning(fixed, epsilon or 1.0, n_steps=L, jitter=checks.flag("jitter", jitter))
    adaptation = Adaptation(n_warmup, mass, None if epsilon else delta or ADAPT_DELTA)
    with single_blas_thread(), progress(n_warmup + n_iter, "Sampling") as bar:
        point = starting_point(target, init, chains, generator)
        trace, tuning = run_chains(target, point, tuning, adaptation, n_iter, generator, bar.update)
        run = Sample.of(target, trace, tuning.metric, tuning.step)
        return _judged(run, not epsilon, generator) if chains * n_iter >= JUDGED_DRAWS else run


def _judged(run: Sample, is_tuned: bool, generator: np.random.Generator) -> Sample:
    """Chains that all miss the same neck or mode agree with one another, so look for both."""
    target, draws = run.target, run.draws
    if run.diagnostics.converged:
        root = covariance_root(target, draws, np.diag(draws.std(axis=(0, 1))))
        modes = find_modes(target, draws[:, -1], root, generator, lambda: None)[0]
        if not visits_all(target, modes, draws):
            run = replace(run, missed="a mode that holds mass")
        elif (
            is_tuned and edge_acceptance(run.stats | {"draws": draws}) < Criteria().edge_accept_low
        ):
            run = replace(run, missed="a narrow region, where most proposals fail")
    for message in run.diagnostics.messages:
        warn(GdparDiagnosticWarning(message))
    return run


def _read_metric(metric: Any, epsilon: float | None, dim: int) -> tuple[Metric, Mass]:
    if metric is None:
        return Euclidean(np.ones(dim)), None if epsilon else "diagonal"
    if isinstance(metric, str):
        dense = checks.choice("metric", metric, ("diagonal", "dense")) == "dense"
        return Euclidean(np.ones(dim)), "dense" if dense else "diagonal"
    return require_metric("metric", metric, dim), None
