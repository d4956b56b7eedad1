"""Choose a kernel, judge its draws, and try again more carefully if they fail."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gdpar._util.progress import progress
from gdpar._util.threads import cores
from gdpar.errors import GdparUnsupportedFeatureError
from gdpar.mcmc.approximate import Approximation
from gdpar.mcmc.convergence import MAX_DIVERGENT
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.gibbs import LocalGibbs
from gdpar.mcmc.hmc import SplitHmc
from gdpar.mcmc.independence import Independence
from gdpar.mcmc.kernel import Kernel, Run
from gdpar.mcmc.nuts import NutsKernel
from gdpar.mcmc.posterior import Posterior
from gdpar.mcmc.settings import Settings

# From the cheapest draw to the most robust. Each gives way to the next if it objects, if its pilot
# is poor, or if its draws fail.
POLICY: tuple[type[Kernel], ...] = (Independence, SplitHmc, LocalGibbs, NutsKernel)
KERNELS = {kernel.name: kernel for kernel in POLICY} | {Approximation.name: Approximation}


def tuned_kernels(
    posterior: Posterior, settings: Settings, generator: np.random.Generator, attempts: list[str]
) -> Iterator[Kernel]:
    """The kernels to try in turn. Why others gave way is added to ``attempts``."""
    classes = POLICY if settings.sampler == "auto" else [KERNELS[settings.sampler]]
    kernels = [cls(posterior, settings, generator) for cls in classes]
    if not (able := [kernel for kernel in kernels if not kernel.refusal()]):
        raise GdparUnsupportedFeatureError(str(kernels[0].refusal()))
    for kernel in able[:-1]:
        with progress(None, "Tuning"):
            reason = kernel.objection() or kernel.pilot()
        if reason:
            attempts.append(f"{kernel.name}: {reason}.")
        else:
            yield kernel
    with progress(None, "Tuning"):
        able[-1].pilot()
    yield able[-1]


def sample(posterior: Posterior, settings: Settings, generator: np.random.Generator) -> Draws:
    with cores(settings.parallel_chains):
        return _sample(posterior.quickened(), settings, generator)


def _sample(posterior: Posterior, settings: Settings, generator: np.random.Generator) -> Draws:
    attempts: list[str] = []
    best: Draws | None = None
    for kernel in tuned_kernels(posterior, settings, generator, attempts):
        while True:
            run = empty_run(kernel)
            draws = finished(kernel, run, max(kernel.run(run.values, run.stats)), attempts)
            verdict = draws.verdict
            sound = draws.run.passed and verdict.divergent_relative <= MAX_DIVERGENT
            is_whole = draws.run.values.shape == run.values.shape
            if is_whole and (verdict.converged or (settings.is_short and sound)):
                return draws
            fault = verdict.messages[0].split(". ")[0] if verdict.messages else "its trees are deep"
            attempts.append(f"{kernel.name}: {fault}.")
            if is_whole and not (best and best.verdict.ess_bulk_min > verdict.ess_bulk_min):
                best = draws
            if not kernel.retry(draws.run, verdict):
                break
    if best and (reason := draws.run.details.get("gave_up")):  # its last draws were hasty
        run = replace(best.run, details=best.run.details | {"gave_up": reason})
        return Draws(best.model, run, tuple(attempts))
    return draws


def empty_run(kernel: Kernel) -> Run:
    shape = (kernel.posterior.model.dim, kernel.settings.chains, kernel.settings.draws)
    return Run(kernel.name, np.empty(shape), {}, {})


def finished(kernel: Kernel, run: Run, count: int, attempts: list[str]) -> Draws:
    """The first ``count`` draws of each chain, with the kernel's report."""
    stats = {name: table[:, :count] for name, table in run.stats.items()}
    details, passed = kernel.report(stats)
    values = np.ascontiguousarray(run.values[..., :count])
    run = replace(run, values=values, stats=stats, details=details, passed=passed)
    return Draws(kernel.posterior.model, run, tuple(attempts))
