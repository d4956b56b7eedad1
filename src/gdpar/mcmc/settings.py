"""What the user asks of a sampler."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gdpar._util import checks
from gdpar.backends.base import require
from gdpar.errors import GdparInputError

TREE_DEPTH = 12
FORMS = {"a": "a", "b": "b", "W": "W", "anchors": "theta_ref"}  # role -> name in arguments
FORM_ARGUMENTS = ("parametrization", *(f"parametrization_{name}" for name in FORMS.values()))
SAMPLER_ARGUMENTS = (
    *("sampler", "backend", "chains", "iter_sampling", "iter_warmup", "thin", "adapt_delta"),
    *("max_treedepth", "parallel_chains", *FORM_ARGUMENTS),
)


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
    def show_progress(self) -> bool:
        return self.verbose and self.refresh > 0


def read_settings(call: Mapping[str, Any]) -> Settings:
    """Check the sampler's arguments among those of a call to `gdpar`."""

    def optional(name: str, check: Callable[..., Any], *bounds: Any) -> Any:
        return None if call[name] is None else check(name, call[name], *bounds)

    require(call["backend"])
    chains = checks.count("chains", call["chains"], high=1000)
    iterations = checks.count("iter_sampling", call["iter_sampling"])
    thin = optional("thin", checks.count)
    optional("parametrization_aggregation", checks.choice, ("any_ncp", "majority", "per_k"))
    return Settings(
        sampler=_sampler(call),
        backend=call["backend"],
        chains=chains,
        draws=math.ceil(iterations / (thin or 1)),
        thin=thin,
        warmup=optional("iter_warmup", checks.count, 0),
        adapt_delta=optional("adapt_delta", checks.number, 0.5, 0.999),
        max_treedepth=optional("max_treedepth", checks.count, 1, 30),
        parallel_chains=min(
            chains, optional("parallel_chains", checks.count) or os.cpu_count() or 1
        ),
        refresh=checks.count("refresh", call["refresh"], low=0),
        verbose=checks.flag("verbose", call["verbose"]),
        forms=forced_forms(call),
    )


def forced_forms(call: Mapping[str, Any]) -> dict[str, str]:
    overall = checks.choice("parametrization", call["parametrization"], ("auto", "ncp", "cp"))
    forms = {}
    for role, name in FORMS.items():
        if (own := call[f"parametrization_{name}"]) is not None:
            forms[role] = checks.choice(f"parametrization_{name}", own, ("ncp", "cp"))
        elif overall != "auto":
            forms[role] = overall
    return forms


def _sampler(call: Mapping[str, Any]) -> str:
    """An argument that only NUTS can obey selects NUTS."""
    defaults = {"backend": "stanli", "parametrization": "auto"}
    names = ["iter_warmup", "adapt_delta", "max_treedepth", *defaults]
    names += [f"parametrization_{name}" for name in FORMS.values()]
    given = [name for name in names if call[name] != defaults.get(name)]
    sampler = checks.choice("sampler", call["sampler"], ("auto", "independence", "hmc", "nuts"))
    if checks.choice("method", call["method"], ("mcmc", "laplace")) == "laplace":
        given += ["sampler"] * (sampler != "auto") + ["thin"] * (call["thin"] is not None)
        sampler = "laplace"
    if given and sampler not in ("auto", "nuts"):
        chosen = 'method="laplace"' if sampler == "laplace" else f'sampler="{sampler}"'
        raise GdparInputError(
            f"`{given[0]}` has no meaning with {chosen}. Remove one of the two.", argument=given[0]
        )
    return "nuts" if given else sampler
