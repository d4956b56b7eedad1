"""NUTS on the generated program: first a short, tuned run, then more careful ones if needed."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gdpar.arrays import Array
from gdpar.backends.base import Nuts, Program, build
from gdpar.codegen.program import write_program
from gdpar.design.rows import Rows
from gdpar.inference.convergence import MAX_DIVERGENT
from gdpar.inference.posterior import Posterior
from gdpar.inference.proposal import Proposal
from gdpar.inference.settings import TREE_DEPTH, Run, Settings, forced_forms
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.threads import single_blas_thread

# Warm-up, target acceptance and transitions per kept draw, for each attempt in turn.
ATTEMPTS = ((140, 0.85, 1), (600, 0.95, 2), (1000, 0.99, 4), (1000, 0.999, 4))
NEAR_MISS = 0.01  # the largest share of divergences for which the last attempt pays
METRIC_WARMUP = 150  # the shortest warm-up in which Stan learns a metric
CANDIDATES = 64  # for each chain's start


def program_of(model: Model, rows: Rows, call: Mapping[str, Any]) -> Program:
    """The program that NUTS runs for the arguments ``call`` of a fit."""
    with single_blas_thread():
        posterior = Posterior.of(Likelihood(model, rows))
    return write_program(posterior.likelihood, posterior.transport.forced(forced_forms(call)))


def nuts_runs(
    proposal: Proposal, settings: Settings, generator: np.random.Generator
) -> Iterator[Run]:
    """Ever more careful runs, each made only when asked for."""
    posterior = proposal.posterior
    model = posterior.model
    forms = [block for block in model.blocks if block.role in settings.forms]
    transport = posterior.transport.forced(settings.forms)
    engine = build(settings.backend, write_program(posterior.likelihood, transport))
    batch = proposal.weigh(generator, CANDIDATES + 4 * settings.chains)
    z = transport.adopt(batch.z, batch.values)
    # Starts are spread like the proposal, less the quarter that the posterior favours least.
    usable = np.argsort(batch.log_weight)[len(z.T) // 4 :]
    inits = z[:, generator.choice(usable, settings.chains, replace=False)].T
    variances = _variances(proposal)
    for block in forms:
        variances[block.span] = z[block.span][:, usable].var(axis=1)
    tried = set()
    for warmup, adapt_delta, stride in ATTEMPTS:
        if forms and stride == 1:
            warmup = 1000  # a forced form is not scaled to the posterior
        warmup = warmup if settings.warmup is None else settings.warmup
        plan = (warmup, settings.adapt_delta or adapt_delta, settings.thin or stride)
        if plan in tried:
            continue
        tried.add(plan)
        nuts = Nuts(
            chains=settings.chains,
            warmup=warmup,
            draws=settings.draws * plan[2],
            thin=plan[2],
            adapt_delta=plan[1],
            max_treedepth=settings.max_treedepth or TREE_DEPTH,
            seed=int(generator.integers(2**32)),
            parallel_chains=settings.parallel_chains,
            step_size=model.dim**-0.25,
            adapt_metric=warmup >= METRIC_WARMUP and bool(forms or stride > 1),
            refresh=settings.refresh,
        )
        chains = engine.sample(nuts, inits, variances, settings.show_progress)
        with np.errstate(all="ignore"):
            values, _ = transport(np.ascontiguousarray(chains.points.reshape(-1, model.dim).T))
        details = {
            "backend": settings.backend,
            "iter_warmup": warmup,
            "adapt_delta": nuts.adapt_delta,
            "max_treedepth": nuts.max_treedepth,
            "steps_per_draw": nuts.thin,
        }
        yield Run("nuts", values.reshape(model.dim, settings.chains, -1), chains.stats, details)
        if adapt_delta == ATTEMPTS[-2][1] and not (
            MAX_DIVERGENT < chains.stats["divergent"].mean() <= NEAR_MISS
        ):
            return
        inits = chains.points[:, -1]


def _variances(proposal: Proposal) -> Array:
    """The proposal's variance in each coordinate, which is the sampler's first metric."""
    variances = np.ones(proposal.posterior.model.dim)
    variances[: len(proposal.mean)] = np.square(proposal.root).sum(axis=1)
    variances[proposal.axes] *= proposal.axis_variances
    return variances
