"""Which prior each parameter gets, and how defaults follow the scale of the outcome."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypedDict

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.families.base import Family
from gdpar.families.links import IDENTITY, LOG, Link
from gdpar.spec.distributions import Distribution
from gdpar.spec.prior import Prior, gdpar_prior

WIDTH = 2.5  # of a default prior, in units of the outcome's spread
_R_DEFAULTS = gdpar_prior(autoscale=False)
_SHAPES = ("log_nu", "skewness")  # whose reference keeps its own prior when it is modelled


class BlockPrior(Protocol):
    """The prior of values that have no `Precision`, on their link scale."""

    @property
    def bounds(self) -> tuple[float, float]: ...

    @property
    def log_mass(self) -> float: ...

    def logpdf(self, value: Array) -> Array:
        """For ``value`` (size, draws), terms that add up along the first axis."""

    def sample(self, generator: np.random.Generator, size: tuple[int, ...]) -> Array: ...


@dataclass(frozen=True)
class FixedPrior:
    """A distribution for a link-scale value or, with a ``link``, for its natural value."""

    distribution: Distribution
    link: Link | None = None
    is_written: bool = False  # by the user

    def __post_init__(self) -> None:
        low, high = self.bounds
        if not low < high or (self.is_constant and not math.isfinite(self.value)):
            raise GdparInputError(
                f"The prior {self.distribution} has no mass where its parameter can lie.",
                argument="prior",
            )

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The support on the link scale. A constant is held, and so needs none."""
        low, high = self.distribution.support
        if self.link is None:
            return low, high
        floor, ceiling = self.link.bounds
        if low >= ceiling or high <= floor:
            return 0.0, 0.0
        return (
            float(self.link.link(low)) if low > floor else -math.inf,
            float(self.link.link(high)) if high < ceiling else math.inf,
        )

    def logpdf(self, value: Array) -> Array:
        """The density of the link-scale value, up to the constant of any truncation."""
        if self.link is None or self.is_constant:
            return self.distribution.logpdf(value)
        return self.distribution.logpdf(self.link.inverse(value)) + self.link.log_jacobian(value)

    @property
    def log_mass(self) -> float:
        """The constant of truncation that `logpdf` leaves out."""
        if self.is_improper:
            return math.nan
        is_cut = self.link or self.distribution.is_truncated
        return math.log(self.distribution.mass(*self.ends)) if is_cut else 0.0

    @property
    def ends(self) -> tuple[float, float]:
        """The support on the scale of the distribution."""
        (low, high), (floor, ceiling) = self.distribution.support, (self.link or IDENTITY).bounds
        return max(low, floor), min(high, ceiling)

    @property
    def is_constant(self) -> bool:
        return self.distribution.name == "constant"

    @property
    def value(self) -> float:
        """A constant's, on the link scale."""
        with np.errstate(invalid="ignore"):
            return float((self.link or IDENTITY).link(np.float64(self.distribution.args[0])))

    @property
    def is_improper(self) -> bool:
        return self.distribution.name == "flat" and not np.isfinite(self.ends).all()

    @property
    def is_quadratic(self) -> bool:
        """Whether it is normal or flat on the whole link scale, so that the value may be latent."""
        law = self.distribution
        return self.link is None and law.name in ("normal", "flat") and not law.is_truncated

    def sample(self, generator: np.random.Generator, size: int | tuple[int, ...]) -> Array:
        if self.link is None:
            return self.distribution.sample(generator, size)
        return self.link.link(self.distribution.sample(generator, size, *self.link.bounds))


def written_prior(label: str, law: Distribution, link: Link | None = None) -> FixedPrior:
    if law.name != "lkj":
        with suppress(GdparInputError):
            return FixedPrior(law, None if link is IDENTITY else link, is_written=True)
    low, high = (link or IDENTITY).bounds
    reason = f"it lies strictly between {low:g} and {high:g}"
    if law.name == "lkj":
        reason = "that is for all the correlations of a group term, as in cor_g"
    raise GdparInputError(f"{label} cannot have the prior {law}: {reason}.", argument="prior")


class Default(TypedDict):
    """A default prior as a fit stores it: for the ``natural`` value, or else on the link scale."""

    name: str
    args: list[float]
    natural: bool


def normal(mean: float, sd: float) -> Default:
    return Default(name="normal", args=[mean, sd], natural=False)


def _dispersion(family: Family, position: int, modelled: bool) -> str | None:
    """The argument of `gdpar_prior` for a constant σ or φ."""
    kind = family.definitions[position].prior_kind
    return None if modelled else {"log_sigma": "sigma_y", "log_phi": "phi"}.get(kind)


def literal_reference(family: Family, position: int, modelled: bool) -> Default:
    """R's prior for a slot's θ or constant value."""
    name = family.definitions[position].prior_kind
    natural = name == "power_p"
    dispersion = _dispersion(family, position, modelled)
    if dispersion == "sigma_y" or (dispersion == "phi" and family.discrete):
        name, natural = dispersion, True
    elif not natural and (position == 0 or (modelled and name not in _SHAPES)):
        name = "theta_ref"
    found = _R_DEFAULTS.distribution(name)
    return Default(name=found.name, args=list(found.args), natural=natural)


def scaled_reference(
    family: Family,
    position: int,
    modelled: bool,
    estimates: Sequence[float],
    unit: float,
    spread: float,
    moved: float,
) -> Default:
    """The prior for a slot's θ or constant value, for an outcome whose sd is ``spread``.

    It spans the ``estimates``, such as a dispersion's with and without the covariates. ``moved``
    is a further standard deviation.
    """
    kind = family.definitions[position].prior_kind
    if kind == "power_p":
        return literal_reference(family, position, modelled)
    if _dispersion(family, position, modelled) == "sigma_y":
        return Default(name="student_t", args=[3.0, 0.0, WIDTH * spread], natural=True)
    if kind in ("log_nu", "logit_pi", "baseline", "skewness"):
        mean, sd = _R_DEFAULTS.distribution(kind).args
    else:
        low, high = min(estimates), max(estimates)
        mean, sd = (low + high) / 2, max(WIDTH * unit, (high - low) / 2)
    sd = math.hypot(sd, moved)
    # An angle has a copy in every turn, which this leaves four standard deviations away.
    return normal(mean, min(sd, family.period / 4) if family.period and not position else sd)


def poisson_like(y: Array, weights: Array) -> float:
    """The φ at which the larger counts have a tenth more variance than a Poisson's.

    Of a row's trials, it is that at which they have a tenth more than a binomial's.
    """
    counts = np.abs(y) * weights
    return 10 * float(counts @ np.abs(y) / counts.sum()) if counts.any() else 1.0


def linked_spread(
    family: Family, y: Array, weights: Array, trials: Array | None, offset: Array | None
) -> float:
    """The unit of a predictor under a link: 1, or more if the linked outcome varies more."""
    link = family.links[0]
    if family.binary:
        return 1.0
    if family.needs_trials and trials is not None:
        y = (y + 0.5) / (trials + 1)
    elif family.discrete:
        y = y + 0.5
    with np.errstate(all="ignore"):
        linked = link.link(family.transform(y))
    counts = np.isfinite(linked) * weights
    if not counts.any():
        return 1.0
    linked = np.where(counts > 0, linked, 0.0)
    # Rare counts say little of their rates, and would take on the spread of the offset.
    variances = (
        np.average((z - np.average(z, weights=counts)) ** 2, weights=counts)
        for z in ([linked] if offset is None else [linked, linked - offset])
    )
    return max(1.0, math.sqrt(min(variances)))


def tau_scale(family: Family, position: int, unit: float) -> float:
    """Of τ's prior. Groups' probabilities may lie near 0 and 1, which no moment of y shows."""
    return max(unit, WIDTH) if np.isfinite(family.links[position].bounds).all() else unit


class PriorChooser:
    """Hands out priors, and remembers which of the user's were asked for."""

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self.taken: set[str] = set()

    def scale(self, name: str, unit: float) -> FixedPrior:
        """For the scale of a block of coefficients or of the group anchors."""
        self.taken.add(name)
        law, is_written = self.prior.distribution(name), self.prior.written(name)
        if not is_written:
            law = Distribution(law.name, (*law.args[:-1], law.args[-1] * unit))
        return FixedPrior(law, LOG, is_written)

    def lkj(self) -> float:
        """The shape of the prior of a correlation matrix."""
        self.taken.add("lkj")
        return self.prior.lkj

    def reference(
        self, family: Family, position: int, modelled: bool, default: Default
    ) -> FixedPrior:
        """For a slot's θ or constant value: the prior that the user wrote, or the ``default``."""
        link, slot = family.links[position], family.definitions[position]
        kind = slot.prior_kind
        # The names under which a prior may be written, each with its link if it is natural.
        natural = kind if kind == "power_p" else _dispersion(family, position, modelled)
        names: list[tuple[str | None, Link | None]] = [(natural, link), (kind, None)]
        is_like_first = modelled and not self.prior.autoscale and kind not in (*_SHAPES, "power_p")
        if position == 0 or slot.symbol or is_like_first:
            names.append(("theta_ref", None))
        for name, scale in names:
            if name and self.prior.written(name):
                self.taken.add(name)
                return FixedPrior(self.prior.distribution(name), scale, is_written=True)
        distribution = Distribution(default["name"], tuple(default["args"]))
        return FixedPrior(distribution, link if default["natural"] else None)
