"""The parameters that families are made of, and what is declared about their identifiability."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gdpar.families.links import GENERAL_LINKS, IDENTITY, LOG, LOGIT, POWER, SKEWNESS, Link

DID_STATUSES = ("holds", "holds_under_condition", "user_responsible")
_SUPPORTS = {
    "identity": "real_line",
    "log": "positive_real",
    **dict.fromkeys(("logit", "probit", "cloglog"), "unit_interval"),
    "bounded_logit": "bounded_open",
    "skewness": "real_line",
}


@dataclass(frozen=True)
class Identifiability:
    """Whether different values of a parameter give different distributions (condition D-ID)."""

    did_status: str = "holds"
    did_condition: str | None = None
    did_reference: str | None = "Lemma 1B of the AMM identifiability theory"


@dataclass(frozen=True)
class ParamSpec:
    """One parameter of a family, as ``family.param_specs`` describes it.

    ``name`` lies in ``support``, has the ``link``, with ``linkfun`` and its inverse ``inv_link``,
    and plays the ``family_role``. ``prior_canonical_kind`` is its key in ``priors_by_kind``, and
    ``scope`` says whether it varies by row by default. ``did_status``, ``did_condition`` and
    ``did_reference`` say when it is identifiable.
    """

    name: str
    link: str
    linkfun: Callable[[Any], Any]
    inv_link: Callable[[Any], Any]
    support: str
    family_role: str
    prior_canonical_kind: str
    scope: str
    did_status: str
    did_condition: str | None
    did_reference: str | None


@dataclass(frozen=True)
class FamilySlot:
    """A parameter. ``scale`` is its default link, on which the densities are written.

    A slot that is named for one of the outcome's levels has a ``symbol`` for Stan source.
    """

    name: str
    scale: Link
    role: str
    prior_kind: str
    condition: str | None = None
    in_outcome_units: bool = False
    symbol: str = ""
    has_one_link: bool = False
    has_intercept: bool = True

    @property
    def stan_name(self) -> str:
        return self.symbol or self.name

    @property
    def link_names(self) -> list[str]:
        """The links that keep this parameter inside its support."""
        if self.has_one_link:
            return [self.scale.name]
        return [link.name for link in GENERAL_LINKS if link.fits_in(self.scale)]

    @property
    def identifiability(self) -> Identifiability:
        if self.condition is None:
            return Identifiability()
        return Identifiability("holds_under_condition", self.condition)

    def describe(self, link: Link, did: Identifiability) -> ParamSpec:
        return ParamSpec(
            name=self.name,
            link=link.name,
            linkfun=link.link,
            inv_link=link.inverse,
            support=_SUPPORTS[self.scale.name],
            family_role=self.role,
            prior_canonical_kind=self.prior_kind,
            scope="per_observation" if self.role == "location" else "population",
            **vars(did),
        )


_SPREAD = "the outcome varies around its mean"

LOCATION = FamilySlot("mu", IDENTITY, "location", "mu", in_outcome_units=True)
MEAN = FamilySlot("mu", LOG, "location", "mu", in_outcome_units=True)
PROBABILITY = FamilySlot("mu", LOGIT, "location", "logit_p")
SIGMA = FamilySlot("sigma", LOG, "scale", "log_sigma", _SPREAD, in_outcome_units=True)
PHI = FamilySlot("phi", LOG, "scale", "log_phi", "the data show the dispersion")
SHAPE = FamilySlot("shape", LOG, "shape", "log_shape", _SPREAD)
NU = FamilySlot("nu", LOG, "df", "log_nu", "the data show the thickness of the tails")
PI = FamilySlot("pi", LOGIT, "mixture_pi", "logit_pi", "the data hold zeros and positive counts")
LOG_ODDS = FamilySlot("mu", LOGIT, "location", "logit_p", symbol="level", has_one_link=True)
DISC = FamilySlot("disc", LOG, "discrimination", "mu", has_one_link=True, has_intercept=False)
LOG_GAP = FamilySlot("gap", LOG, "gap", "log_gap", has_one_link=True)
GAP = FamilySlot("gap", IDENTITY, "gap", "gap", has_one_link=True)
TWEEDIE_POWER = FamilySlot(
    "p", POWER, "power", "power_p", "the data show how variance follows the mean", has_one_link=True
)
HURDLE = replace(PI, condition="the data hold zeros and positive values")
ZOI = replace(PI, name="zoi", condition="the data hold values of 0 or 1, and values between")
COI = replace(PI, name="coi", condition="the data hold values of 0 or 1")
ALPHA = FamilySlot("alpha", SKEWNESS, "shape", "skewness", _SPREAD, has_one_link=True)
DIRECTION = replace(LOCATION, has_one_link=True)
KAPPA = replace(SHAPE, name="kappa")
