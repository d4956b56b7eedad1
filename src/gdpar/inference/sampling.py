"""Choose a sampler, judge its draws, and try again more carefully if they fail."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from gdpar.arrays import Array
from gdpar.design.design import Design
from gdpar.inference.convergence import MAX_DIVERGENT, MIN_ESS, Diagnostics, diagnose
from gdpar.inference.hamiltonian import is_wide, run_hamiltonian
from gdpar.inference.independence import WORST_LAG, Pilot, objection, run_independence, tune
from gdpar.inference.laplace import laplace_faults, run_laplace
from gdpar.inference.mixing import mixing
from gdpar.inference.mixture import is_learnable, learn
from gdpar.inference.posterior import Posterior
from gdpar.inference.proposal import Proposal
from gdpar.inference.settings import TREE_DEPTH, Run, Settings
from gdpar.model.labels import Parameter, parameters
from gdpar.model.model import Model

SHORT_STAY = 0.025  # as a share of the draws
STICKY = (
    "The {} sampler stayed too long at one point, so it may miss a tail of the "
    'posterior. Use sampler="auto" or "nuts".'
)


@dataclass(frozen=True, eq=False)
class Draws:
    """A run, in the user's units and judged. ``attempts`` says why earlier runs were set aside."""

    model: Model
    design: Design
    run: Run
    attempts: tuple[str, ...] = ()

    @property
    def values(self) -> Array:
        """(dim, draws), chain after chain."""
        return self.run.values.reshape(self.model.dim, -1)

    @cached_property
    def parameters(self) -> list[Parameter]:
        return parameters(self.model, self.design, self.values)

    @cached_property
    def labels(self) -> pd.Index:
        names = [label for parameter in self.parameters for label in parameter.labels]
        return pd.Index(names, name="variable")

    @cached_property
    def mixing(self) -> dict[str, Array]:
        shape = (-1, *self.run.values.shape[1:])
        large = [p.draws.size > 1 << 20 for p in self.parameters]  # not worth copying
        pieces = [p.draws for p in self.parameters]
        tables = [
            mixing(piece.reshape(shape))
            for piece in (pieces if any(large) else [np.vstack(pieces)])
        ]
        found = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        if self.run.details.get("approximate"):  # independent draws agree, however wrong they are
            found["rhat"][:] = np.nan
        return found

    @cached_property
    def diagnostics(self) -> Diagnostics:
        depth = self.run.details.get("max_treedepth", TREE_DEPTH)
        found = diagnose(self.labels, self.mixing, self.run.stats, depth)
        if self.run.sampler == "laplace":
            return replace(found, messages=laplace_faults(self.run))
        if self.run.sampler == "normal":
            return replace(found, messages=tuple(self.run.details["faults"]))
        if self.run.passed:
            return found
        return replace(found, messages=(*found.messages, STICKY.format(self.run.sampler)))


def sample(
    posterior: Posterior, design: Design, settings: Settings, generator: np.random.Generator
) -> Draws:
    attempts: list[str] = []
    # So few draws cannot pass the rules on mixing, however good the sampler.
    is_short = settings.chains * settings.draws < 4 * MIN_ESS
    for run in _runs(posterior, settings, generator, attempts):
        draws = Draws(posterior.model, design, run, tuple(attempts))
        verdict = draws.diagnostics
        sound = run.passed and verdict.divergent_relative <= MAX_DIVERGENT
        if verdict.converged or (is_short and sound):
            break
        attempts.append(f"{run.sampler}: {verdict.messages[0].split('. ')[0]}.")
    return draws


def _runs(
    posterior: Posterior, settings: Settings, generator: np.random.Generator, attempts: list[str]
) -> Iterator[Run]:
    if posterior.model.fields:
        from gdpar.latent.engines import quick_runs, sparse_runs

        if runs := sparse_runs(posterior, settings, generator):
            yield from runs
            return
        yield from quick_runs(posterior, settings, generator, attempts)
    proposal = Proposal.of(posterior)
    if settings.sampler == "laplace":
        yield run_laplace(proposal, settings, generator)
        return
    if settings.sampler == "independence":
        yield run_independence(_pilot(proposal, generator), settings, generator)
        return
    if settings.sampler == "auto":
        yield from _near_normal_runs(proposal, settings, generator, attempts)
    from gdpar.inference.nuts import nuts_runs  # most fits never load Stan

    yield from nuts_runs(proposal, settings, generator)


def _pilot(proposal: Proposal, generator: np.random.Generator) -> Pilot:
    return (learn if is_learnable(proposal.posterior) else tune)(proposal, generator)


def _near_normal_runs(
    proposal: Proposal, settings: Settings, generator: np.random.Generator, attempts: list[str]
) -> Iterator[Run]:
    """Runs of the samplers that lean on the normal approximation, where that is safe."""
    posterior = proposal.posterior
    if (reason := objection(posterior)) and not is_learnable(posterior):
        attempts.append(f"independence: {reason}.")
        return
    if (pilot := _pilot(proposal, generator)).lag > WORST_LAG:
        attempts.append(f"independence: the pilot needs {pilot.lag:.0f} steps for each draw.")
    else:
        yield (first := run_independence(pilot, settings, generator))
        # A plateau's heavy weights may only need a longer run; a very long stay shows missed mass.
        if reason and first.details["longest_stay"] <= SHORT_STAY * first.stats["lp"].size:
            yield run_independence(replace(pilot, lag=3 * pilot.lag), settings, generator)
    if not reason and is_wide(posterior):
        if run := run_hamiltonian(posterior, settings, generator):
            yield run
        else:
            attempts.append("hamiltonian: too few trajectories are accepted.")
