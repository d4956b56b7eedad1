"""Which prior each parameter gets, and how defaults follow the scale of the outcome."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gdpar.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.families.base import Family
from gdpar.families.links import LINKS, Link
from gdpar.spec.distributions import Distribution
from gdpar.spec.prior import Prior

WIDTH = 2.5  # of a default prior, in units of the outcome's spread


@dataclass(frozen=True)
class FixedPrior:
    """A distribution for a link-scale value or, with a ``link``, for its natural value."""

    distribution: Distribution
    link: Link | None = None

    def __post_init__(self) -> None:
        low, high = self.bounds
        if not low < high:
            raise GdparInputError(
                f"The prior {self.distribution} has no mass where its parameter can lie.",
                argument="prior",
            )

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The support on the link scale."""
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
        if self.link is None:
            return self.distribution.logpdf(value)
        return self.distribution.logpdf(self.link.inverse(value)) + self.link.log_jacobian(value)

    @property
    def log_mass(self) -> float:
        """The constant of truncation that `logpdf` leaves out."""
        return math.log(self.distribution.mass(*self.link.bounds)) if self.link else 0.0

    def barrier(self, value: Array) -> Array | float:
        """The log Jacobian of the samplers' map onto a bounded support; it keeps modes inside."""
        with np.errstate(divide="ignore"):
            return sum(np.log(abs(value - bound)) for bound in self.bounds if math.isfinite(bound))

    def sample(self, generator: np.random.Generator, size: int | tuple[int, ...]) -> Array:
        if self.link is None:
            return self.distribution.sample(generator, size)
        return self.link.link(self.distribution.sample(generator, size, *self.link.bounds))


class PriorChooser:
    """Hands out priors, and remembers which of the user's were asked for."""

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self.taken: set[str] = set()

    def _first_written(self, *names: str) -> Distribution | None:
        for name in names:
            if self.prior.written(name):
                self.taken.add(name)
                return self.prior.distribution(name)
        return None

    def _in_units(self, name: str, unit: float) -> Distribution:
        default = self.prior.distribution(name)
        return Distribution(default.name, (*default.args[:-1], default.args[-1] * unit))

    def scale(self, name: str, unit: float) -> FixedPrior:
        """For the scale of a block of coefficients or of the group anchors."""
        return FixedPrior(self._first_written(name) or self._in_units(name, unit), LINKS["log"])

    def gamma(self, unit: float) -> FixedPrior:
        return FixedPrior(Distribution("normal", (0.0, WIDTH * unit)))

    def reference(
        self, family: Family, position: int, modelled: bool, centre: float, unit: float
    ) -> FixedPrior:
        """For a slot's θ or constant value. ``centre`` and ``unit`` describe the outcome."""
        kind = family.param_specs[position].prior_canonical_kind
        link = family.links[position]
        dispersion = None if modelled else {"log_sigma": "sigma_y", "log_phi": "phi"}.get(kind)
        if dispersion and (written := self._first_written(dispersion)):
            return FixedPrior(written, link)
        if kind == "power_p":
            return FixedPrior(self._first_written(kind) or self.prior.distribution(kind), link)
        as_theta = position == 0 or (modelled and not self.prior.autoscale and kind != "log_nu")
        if written := self._first_written(kind, *(["theta_ref"] if as_theta else [])):
            return FixedPrior(written)
        if dispersion == "sigma_y":
            return FixedPrior(self._in_units(dispersion, unit), link)
        if dispersion == "phi" and family.discrete:
            return FixedPrior(self.prior.distribution(dispersion), link)
        if not self.prior.autoscale or kind in ("log_nu", "logit_pi"):
            return FixedPrior(self.prior.distribution("theta_ref" if as_theta else kind))
        # The centre of a dispersion ignores the covariates, so its prior must be wide too.
        return FixedPrior(Distribution("normal", (centre, WIDTH * (1.0 if position else unit))))
