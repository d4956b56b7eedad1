"""The arguments of a fit as frozen values, checked when they are made.

`gdpar` documents each. What needs the data to be judged, such as a formula, is judged with them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Seed
from gdpar.backends.base import BACKENDS
from gdpar.spec.amm import AmmSpec
from gdpar.spec.basis import WBasis
from gdpar.spec.formula_set import FormulaSet, gathered
from gdpar.spec.prior import Prior

FORMS = {"a": "a", "b": "b", "W": "W", "anchors": "theta_ref"}  # role -> name in arguments
FORM_ARGUMENTS = ("parametrization", *(f"parametrization_{name}" for name in FORMS.values()))
SAMPLER_ARGUMENTS = (
    *("sampler", "backend", "chains", "iter_sampling", "iter_warmup", "thin", "adapt_delta"),
    *("max_treedepth", "parallel_chains", *FORM_ARGUMENTS),
)
# The arguments that only some paths take.
PATH_ARGUMENTS = {
    "bayes": (
        *("prior", "method", *SAMPLER_ARGUMENTS),
        *("refresh", "parametrization_aggregation", "callback"),
    ),
    "vcm": ("draws", "unconditional"),
    "hyper": ("draws", "hyper_control"),
}


def _settle(options: Any, name: str, check: Callable[..., Any], *bounds: Any) -> None:
    """Replace a field by its checked value. None passes where it is the default."""
    value = getattr(options, name)
    if value is not None or getattr(type(options), name) is not None:
        object.__setattr__(options, name, check(name, value, *bounds))


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelOptions:
    """The arguments that define a model."""

    formula: str | FormulaSet
    family: Any = "gaussian"
    amm: AmmSpec | Mapping[str, AmmSpec] | None = None
    W: WBasis | None = None
    prior: Prior | None = None
    anchor: Any = "prior_mean"
    group: str | None = None
    group_covariates: str | None = None
    latents: Mapping[str, Any] | None = None
    weights: Any = None
    trials: Any = None
    na_action: str = "raise"
    skip_id_check: bool = False
    id_check_rigor: str = "full"

    def __post_init__(self) -> None:
        object.__setattr__(self, "formula", gathered(self.formula))
        if not isinstance(self.prior, Prior | None):
            example = 'gdpar_prior(coefs={"a[x]": "normal(0, 1)"})'
            checks.reject("prior", self.prior, f"the result of gdpar_prior(), as in {example}")
        _settle(self, "skip_id_check", checks.flag)
        _settle(self, "id_check_rigor", checks.choice, ("full", "fast"))


MODEL_ARGUMENTS = tuple(field.name for field in fields(ModelOptions) if field.name != "formula")


@dataclass(frozen=True, eq=False, kw_only=True)
class SamplerOptions:
    """The arguments that steer a sampler; None leaves the choice to gdpar."""

    method: str = "mcmc"
    sampler: str = "auto"
    backend: str = "stanli"
    chains: int = 4
    iter_sampling: int = 1000
    iter_warmup: int | None = None
    thin: int | None = None
    adapt_delta: float | None = None
    max_treedepth: int | None = None
    parametrization: str = "auto"
    parametrization_a: str | None = None
    parametrization_b: str | None = None
    parametrization_W: str | None = None
    parametrization_theta_ref: str | None = None
    parametrization_aggregation: str | None = None
    parallel_chains: int | None = None
    refresh: int = 100
    verbose: bool = True

    def __post_init__(self) -> None:
        _settle(self, "method", checks.choice, ("mcmc", "laplace"))
        _settle(self, "sampler", checks.choice, ("auto", "independence", "hmc", "gibbs", "nuts"))
        _settle(self, "backend", checks.choice, BACKENDS)
        _settle(self, "chains", checks.count, 1, 1000)
        _settle(self, "iter_sampling", checks.count)
        _settle(self, "iter_warmup", checks.count, 0)
        _settle(self, "thin", checks.count)
        _settle(self, "adapt_delta", checks.number, 0.5, 0.999)
        _settle(self, "max_treedepth", checks.count, 1, 30)
        _settle(self, "parametrization", checks.choice, ("auto", "ncp", "cp"))
        for name in FORM_ARGUMENTS[1:]:
            _settle(self, name, checks.choice, ("ncp", "cp"))
        aggregations = ("any_ncp", "majority", "per_k")
        _settle(self, "parametrization_aggregation", checks.choice, aggregations)
        _settle(self, "parallel_chains", checks.count)
        _settle(self, "refresh", checks.count, 0)
        _settle(self, "verbose", checks.flag)

    @property
    def own_forms(self) -> dict[str, str]:
        """By role, the form, "cp" or "ncp", that was given for that role alone."""
        given = {role: getattr(self, f"parametrization_{name}") for role, name in FORMS.items()}
        return {role: form for role, form in given.items() if form}

    @property
    def forms(self) -> dict[str, str]:
        """By role, the form that was forced in either way."""
        overall = dict.fromkeys(
            FORMS if self.parametrization != "auto" else (), self.parametrization
        )
        return overall | self.own_forms


@dataclass(frozen=True, eq=False, kw_only=True)
class Options(SamplerOptions, ModelOptions):
    """Every argument of `gdpar` but the data and the callback: no code, so it can be saved."""

    path: str = "bayes"
    draws: int = 1000
    unconditional: bool = True
    hyper_control: Mapping[str, Any] | None = None
    seed: Seed = None

    def __post_init__(self) -> None:
        _settle(self, "path", checks.choice, PATH_ARGUMENTS)
        ModelOptions.__post_init__(self)
        SamplerOptions.__post_init__(self)
        _settle(self, "unconditional", checks.flag)
        # The caller may go on to change a vector of weights or a list of families.
        for name, value in self.as_dict().items():
            if isinstance(value, list | dict | np.ndarray | pd.Series):
                object.__setattr__(self, name, value.copy())

    def as_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def defaults(names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(Options, name) for name in names}
