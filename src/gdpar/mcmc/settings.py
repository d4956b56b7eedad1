"""What a sampler is to do, worked out from the user's options."""

import math
import os
from dataclasses import dataclass

from gdpar.backends.base import require
from gdpar.errors import GdparInputError
from gdpar.mcmc.convergence import MIN_ESS
from gdpar.spec.options import FORM_ARGUMENTS, SamplerOptions, defaults

TREE_DEPTH = 12


@dataclass(frozen=True)
class Settings:
    """Checked sampler arguments; None leaves the choice to gdpar.

    ``draws`` is what a chain keeps after thinning, and ``forms`` maps a block's role to "cp" or
    "ncp" where the user forced one. If ``watched``, a callback sees each draw as it is made.
    """

    sampler: str
    backend: str
    chains: int
    draws: int
    thin: int | None
    warmup: int | None
    adapt_delta: float | None
    max_treedepth: int | None
    parallel_chains: int
    refresh: int
    verbose: bool
    forms: dict[str, str]
    watched: bool = False

    @property
    def is_short(self) -> bool:
        """Whether the draws are too few to pass the rules on mixing, however good the sampler."""
        return self.chains * self.draws < 4 * MIN_ESS

    @property
    def show_progress(self) -> bool:
        return self.verbose and self.refresh > 0


def read_settings(options: SamplerOptions) -> Settings:
    """Refuse options that contradict each other, or that this machine cannot obey."""
    require(options.backend)
    return Settings(
        sampler=_sampler(options),
        backend=options.backend,
        chains=options.chains,
        draws=math.ceil(options.iter_sampling / (options.thin or 1)),
        thin=options.thin,
        warmup=options.iter_warmup,
        adapt_delta=options.adapt_delta,
        max_treedepth=options.max_treedepth,
        parallel_chains=min(options.chains, options.parallel_chains or os.cpu_count() or 1),
        refresh=options.refresh,
        verbose=options.verbose,
        forms=options.forms,
    )


def _sampler(options: SamplerOptions) -> str:
    """An argument that only NUTS can obey selects NUTS."""
    usual = defaults(("iter_warmup", "adapt_delta", "max_treedepth", "backend", *FORM_ARGUMENTS))
    given = [name for name, default in usual.items() if getattr(options, name) != default]
    sampler = options.sampler
    if options.method == "laplace":
        given += ["sampler"] * (sampler != "auto") + ["thin"] * (options.thin is not None)
        sampler = "laplace"
    if given and sampler not in ("auto", "nuts"):
        chosen = 'method="laplace"' if sampler == "laplace" else f'sampler="{sampler}"'
        raise GdparInputError(
            f"`{given[0]}` has no meaning with {chosen}. Remove one of the two.", argument=given[0]
        )
    return "nuts" if given else sampler
