"""What every family offers. A subclass supplies the mathematics on its slots' default scales."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from string import Template
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code
from gdpar.families.links import IDENTITY, LOG, Link
from gdpar.families.site import Site
from gdpar.families.slots import FamilySlot, Identifiability, ParamSpec
from gdpar.families.special import limited

if TYPE_CHECKING:
    from gdpar.families.response import Response

STATE_VERSION = 1
Etas: TypeAlias = Sequence[Array | float]
# What a subclass computes from: each slot on its default scale, then the values that it `reads`.
Given: TypeAlias = Sequence[Array]
# The score in each slot, and the information in each pair of slots: lists of arrays that broadcast,
# or whole arrays with the slots on the first axes.
Derivatives: TypeAlias = tuple[Any, Any]


@dataclass(frozen=True, repr=False)
class Family(ABC):
    """A distribution for the outcome, with a link for each of its parameters (slots).

    The numerical methods take ``etas``, one array per slot on the link scale, and broadcast them
    against ``y``, ``trials`` and any other ``known`` values that the family ``reads``. Rows are
    the first axis. ``rng`` draws with the NumPy ``generator``.

    ``name`` is the family's name. ``slots`` names its parameters, and ``param_specs`` describes
    them. ``link``, ``linkfun`` and ``inv_link`` are the first slot's link, by name, as a function
    and as its inverse; ``did_status``, ``did_condition`` and ``did_reference`` say when that slot
    is identifiable. ``discrete`` marks whole-number outcomes, ``has_dispersion`` a scale or shape
    parameter, and ``is_custom`` a user's family. A fit's family ``is_partial`` if its outcome is
    censored or truncated. ``atoms`` are the values to which a continuous family gives mass.
    """

    name: str
    links: tuple[Link, ...]
    identifiability: tuple[Identifiability, ...]
    is_partial: bool = field(default=False, kw_only=True)
    _floats: type = field(default=np.float64, kw_only=True)  # that its densities are computed in

    key: ClassVar[str]
    parameters: ClassVar[tuple[FamilySlot, ...]]
    stan_id: ClassVar[int | None] = None
    binary: ClassVar[bool] = False
    needs_trials: ClassVar[bool] = False
    has_cdf: ClassVar[bool] = True
    native: ClassVar[bool] = True
    resists_outliers: ClassVar[bool] = False
    has_exact_hazard: ClassVar[bool] = False  # `logsf` keeps its digits even where it is near 0
    has_single: ClassVar[bool] = False  # `logpdf` holds up in single precision, tails included
    period: ClassVar[float] = 0.0  # of an outcome that wraps around
    # Stan's own density (see `Site.arguments`), and its function for a linear predictor. NUTS on
    # stanli uses them only if they are as quick there as `_stan`, which also takes weights.
    stan_density: ClassVar[str] = ""
    stan_glm: ClassVar[str] = ""
    stan_is_quick: ClassVar[bool] = False
    # Stan's log CDF and log survival function for one row; see `stan_tail`.
    stan_lcdf: ClassVar[str] = ""
    stan_lccdf: ClassVar[str] = ""
    remedy: ClassVar[str] = "Correct them or choose another family."

    @classmethod
    def default(cls) -> Self:
        links = tuple(slot.scale for slot in cls.parameters)
        return cls(cls.key, links, tuple(slot.identifiability for slot in cls.parameters))

    @property
    def definitions(self) -> tuple[FamilySlot, ...]:
        return self.parameters

    @property
    def slots(self) -> tuple[str, ...]:
        return tuple(slot.name for slot in self.definitions)

    @property
    def param_specs(self) -> tuple[ParamSpec, ...]:
        return tuple(map(FamilySlot.describe, self.definitions, self.links, self.identifiability))

    @property
    def in_outcome_units(self) -> tuple[bool, ...]:
        """For each slot, whether its natural value is in the units of ``transform(y)``."""
        return tuple(slot.in_outcome_units for slot in self.definitions)

    @property
    def discrete(self) -> bool:
        return False

    @property
    def reads(self) -> tuple[str, ...]:
        """The names of the values that must be known for each row."""
        return ("trials",) * self.needs_trials

    @cached_property
    def _possible(self) -> dict[float, bool]:
        probes = np.array([-1e6, 0.0, 1.0, 1e6])
        return dict(zip(probes.tolist(), self._support(probes, None)[0].tolist(), strict=True))

    def span(self, trials: Array | None = None) -> tuple[float, Array | float]:
        """The ends of the support, by default the line, [0, ∞), [0, 1] or [0, trials]."""
        high = np.inf if self._possible[1e6] else 1.0
        is_counted = self.needs_trials and trials is not None
        return -np.inf if self._possible[-1e6] else 0.0, np.asarray(trials) if is_counted else high

    @cached_property
    def atoms(self) -> tuple[float, ...]:
        ends = () if self.discrete or not self.native else self.span()
        return tuple(end for end in (0.0, 1.0) if end in ends and self._possible[end])

    def fitted_to(self, response: "Response") -> "Family":
        """The family, with the same slots, once it has learned from the training ``response``."""
        return self

    @property
    def normal(self) -> bool:
        """Whether ``transform(y)`` is exactly Normal(eta_0, exp(eta_1)), and is seen in full."""
        return False

    @property
    def lognormal_beside_zeros(self) -> bool:
        """Whether log y is `normal` where y > 0, and the chance of a 0 has a slot of its own."""
        return False

    @property
    def is_quadratic(self) -> bool:
        """Whether the log density is a parabola in its only slot."""
        return False

    @property
    def link(self) -> str:
        return self.links[0].name

    @property
    def linkfun(self) -> Callable[[Any], Any]:
        return self.links[0].link

    @property
    def inv_link(self) -> Callable[[Any], Any]:
        return self.links[0].inverse

    @property
    def has_dispersion(self) -> bool:
        return any(slot.role in ("scale", "shape") for slot in self.definitions)

    @property
    def is_custom(self) -> bool:
        return self.name != self.key or not self.native

    @property
    def did_status(self) -> str:
        return self.identifiability[0].did_status

    @property
    def did_condition(self) -> str | None:
        return self.identifiability[0].did_condition

    @property
    def did_reference(self) -> str | None:
        return self.identifiability[0].did_reference

    def __repr__(self) -> str:
        lines = [f"<gdpar family {self.name}>"]
        for spec in self.param_specs:
            status = spec.did_status.replace("_", " ")
            condition = f" ({spec.did_condition})" if spec.did_condition else ""
            lines.append(f"  {spec.name}: {spec.link} link; identifiability: {status}{condition}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"

    def ratios(self, slot: int, constants: Mapping[str, Array]) -> dict[str, Array | float]:
        """The ratios that exp(factor · coefficient) is in the slot at this position: their factors.

        ``constants`` has the draws of the slots that are not modelled.
        """
        link, is_event = self.links[slot].name, not slot and (self.binary or self.needs_trials)
        logged = "risk" if is_event else "rate" if self.discrete and not slot else "mean"
        name = {"logit": "odds", "cloglog": "hazard", "log": self.slots[slot] if slot else logged}
        return {f"{name[link]} ratio": 1.0} if link in name else {}

    def to_state(self) -> dict[str, Any]:
        """The family as JSON, for ``family_from_state``."""
        return {
            "version": STATE_VERSION,
            "key": self.key,
            "name": self.name,
            "links": [link.name for link in self.links],
            "identifiability": [dict(vars(did)) for did in self.identifiability],
            **({"is_partial": True} if self.is_partial else {}),
        }

    def transform(self, y: Array) -> Array:
        """The outcome on the scale that the first slot locates."""
        return y

    def nearest(self, y: Array, centre: Array | float) -> Array:
        """y or, if it is an angle, the same angle within half a turn of ``centre``."""
        return y - self.period * np.rint((y - centre) / self.period) if self.period else y

    def logpdf(self, y: Array, etas: Etas, trials: Array | None = None, **known: Array) -> Array:
        """The log density or mass, constants included."""
        return self._evaluate(self._logpdf, y, etas, trials, known, limit_first=False)

    def log_likelihood(
        self, y: Array, etas: Etas, trials: Array | None = None, **known: Array
    ) -> Array:
        """The sum of `logpdf` over the rows."""
        return self.logpdf(y, etas, trials, **known).sum(axis=0, dtype=float)

    def cdf(self, y: Array, etas: Etas, trials: Array | None = None, **known: Array) -> Array:
        """P(Y <= y)."""
        return np.clip(self._evaluate(self._cdf, y, etas, trials, known), 0, 1)

    def cdf_below(self, y: Array, etas: Etas, trials: Array | None = None, **known: Array) -> Array:
        """P(Y < y)."""
        return np.clip(self._evaluate(self._cdf_below, y, etas, trials, known), 0, 1)

    def logcdf(self, y: Array, etas: Etas, trials: Array | None = None, **known: Array) -> Array:
        """log P(Y <= y)."""
        return self._tail(self._logcdf, (-np.inf, 0.0), y, etas, trials, known)

    def logsf(self, y: Array, etas: Etas, trials: Array | None = None, **known: Array) -> Array:
        """log P(Y > y)."""
        return self._tail(self._logsf, (0.0, -np.inf), y, etas, trials, known)

    def _tail(
        self,
        kernel: Callable[[Array, Given], Array],
        beyond: tuple[float, float],
        y: Array,
        etas: Etas,
        trials: Array | None,
        known: Mapping[str, Array],
    ) -> Array:
        """``kernel`` within the `span`, and the values ``beyond`` it on either side."""
        y, (low, high) = np.floor(y) if self.discrete else np.asarray(y), self.span(trials)
        below, above = (y < low) | (y == -np.inf), y >= high
        if not (outside := below | above).any():
            return self._evaluate(kernel, y, etas, trials, known)
        inner = np.where(outside, 0.0 if self.discrete else 0.5, y)
        with np.errstate(invalid="ignore"):
            found = self._evaluate(kernel, inner, etas, trials, known)
        return np.where(below, beyond[0], np.where(above, beyond[1], found))

    def deviance(self, y: Array, etas: Etas, trials: Array | None = None, **known: Array) -> Array:
        """Twice the log density lost against the best mean for y, at the given dispersion."""
        return np.maximum(self._evaluate(self._deviance, y, etas, trials, known), 0)

    def mean(self, etas: Etas, trials: Array | None = None, **known: Array) -> Array:
        """E[y]."""
        return self._evaluate(lambda _, given: self._mean(given), 0.0, etas, trials, known)

    def variance(self, etas: Etas, trials: Array | None = None, **known: Array) -> Array:
        """Var[y]."""
        return self._evaluate(lambda _, given: self._variance(given), 0.0, etas, trials, known)

    def rng(
        self,
        etas: Etas,
        generator: np.random.Generator,
        trials: Array | None = None,
        **known: Array,
    ) -> Array:
        """One outcome for each cell, as floats."""

        def draw(_: Array, given: Given) -> Array:
            return np.asarray(self._rng(given, generator, np.broadcast(*given).shape), float)

        return self._evaluate(draw, 0.0, etas, trials, known)

    def _evaluate(
        self,
        kernel: Callable[[Array, Given], Array],
        y: Array | float,
        etas: Etas,
        trials: Array | None,
        known: Mapping[str, Array] = MappingProxyType({}),
        limit_first: bool = True,
    ) -> Array:
        extra = [trials if name == "trials" else known[name] for name in self.reads]
        arrays: list[Array] = [np.asarray(own, self._floats) for own in (y, *etas, *extra)]
        shape = np.broadcast(*arrays).shape
        if 0 in shape:
            return np.empty(shape)
        y, *given = (a.reshape((1,) * (max(len(shape), 1) - a.ndim) + a.shape) for a in arrays)
        if y.size > 1 and y.flat[0] == y.flat[-1] and y.min() == y.max():
            y = y[(slice(1),) * y.ndim]  # one value of y makes every term in it a scalar
        with np.errstate(over="ignore", divide="ignore", under="ignore"):
            for k, (slot, link) in enumerate(zip(self.definitions, self.links, strict=True)):
                given[k] = link.rescale(given[k], slot.scale)
                if slot.scale is not IDENTITY and (k or limit_first):
                    given[k] = limited(given[k])
            result = kernel(y, given)
        if result.size == math.prod(shape):
            return result.reshape(shape)
        return np.broadcast_to(result, shape).copy()

    def support_problem(self, y: Array, trials: Array | None = None, **known: Array) -> str | None:
        """A sentence on the values of y that the family cannot have produced, if there are any."""
        y = np.asarray(y, float)
        return self._described(y, *self._support(y, trials))

    def _described(self, y: Array, inside: Array, expected: str) -> str | None:
        outside = y[~(inside & np.isfinite(y))]
        if not outside.size:
            return None
        return (
            f"The {self.name} family needs {expected}, but {outside.size:,} of {y.size:,} values "
            f"are not (such as {outside[0]:.15g}). {self.remedy}"
        )

    def start_from(self, response: "Response", offset: Array | None) -> tuple[float, ...]:
        """`start` from a whole ``response``, with the first slot's ``offset``."""
        return self.start(response.rough(self), response.weights, response.trials, offset)

    def start(
        self,
        y: Array,
        weights: Array | None = None,
        trials: Array | None = None,
        offset: Array | float | None = None,
    ) -> tuple[float, ...]:
        """A finite moment estimate of each slot on its link scale; ``offset`` is the first's."""
        y = self.transform(np.asarray(y, float))
        weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
        if trials is not None:
            y, weights = y / np.maximum(trials, 1), weights * np.maximum(trials, 1e-9)
        margin = 0.5 / (max(weights.sum(), len(y)) + 1)
        share = weights / weights.sum()
        offset = np.broadcast_to(0.0 if offset is None else offset, y.shape)
        link, shift = self.links[0], share @ offset
        if link is LOG:
            shift = offset.max() + np.log(share @ np.exp(offset - offset.max()))
        first = _linked(link, share @ y, margin) - shift
        with np.errstate(all="ignore"):
            others = self._spread(y, link.inverse(first + offset), share)
        pairs = zip(self.links[1:], others, strict=True)
        return float(first), *(_linked(link, value, margin) for link, value in pairs)

    def on_default_scales(self, site: Site) -> Site:
        """``site`` with each predictor on the scale on which the densities are written."""
        predictors, typical = list(site.predictors), list(site.typical)
        for k, (slot, link) in enumerate(zip(self.definitions, self.links, strict=True)):
            if link is not slot.scale:
                expr = link.stan_rescale(predictors[k].expr, slot.scale)
                predictors[k] = replace(predictors[k], expr=expr, linear=None)
                if typical:
                    typical[k] = link.rescale(np.asarray(typical[k], float), slot.scale)
        y = np.asarray(site.y, float)
        return replace(site, y=y, predictors=tuple(predictors), typical=tuple(typical))

    def stan(self, site: Site, code: Code | None = None) -> Code:
        """The data and statements, after any ``code``, that add the weighted log density."""
        site, code = self.on_default_scales(site), code or Code()
        y, (first, *later) = site.y, site.predictors
        is_own = site.weights is None and (site.is_standalone or self.stan_is_quick)
        counts = [y, *([] if site.trials is None else [site.trials])] * self.discrete
        if not (self.stan_density and is_own and np.max(counts, initial=0) < 2**31):
            self._stan(site.named(code, self.definitions), code)
            return code
        is_glm = bool(self.stan_glm and first.linear) and all(p.constant for p in later)
        site = site.named(code, self.definitions, but_first=is_glm)
        names = site.arguments | {"linear": ", ".join(first.linear or ())}
        names["y"] = site.integers(code, "y", y) if self.discrete else site.outcome(code)
        if site.trials is not None:
            names["trials"] = site.integers(code, "trials", site.trials)
        density = Template(self.stan_glm if is_glm else self.stan_density).substitute(names)
        code.model.append(f"target += {density};")
        return code

    @property
    def has_stan_tails(self) -> bool:
        return bool(self.stan_lcdf) or type(self).stan_tail is not Family.stan_tail

    def stan_limits(self, code: Code, name: str, size: str, values: Array) -> str:
        """Declare the values at which `stan_tail` is wanted, one for each of ``size`` rows."""
        if self.discrete:
            return code.declare(f"array[{size}] int", name, values.astype(np.int64))
        return code.declare(f"vector[{size}]", name, np.array(values, float))

    def stan_tail(self, code: Code, names: Mapping[str, str], upper: bool) -> str:
        """Stan's log P(Y <= y) for one row, or log P(Y > y) if ``upper``.

        ``names`` has "y", the suffix "s", what the family `reads`,
        and "eta1", its natural "value1", and so on.
        """
        return Template(self.stan_lccdf if upper else self.stan_lcdf).substitute(names)

    def _logcdf(self, y: Array, given: Given) -> Array:
        """For y within the `span`. A family overrides this and `_logsf` to reach far tails."""
        return np.log(np.clip(self._cdf(y, given), 0, 1))

    def _logsf(self, y: Array, given: Given) -> Array:
        return np.log1p(-np.clip(self._cdf(y, given), 0, 1))

    def _tail_derivatives(self, y: Array, given: Given, upper: bool) -> Derivatives | None:
        """Those of `_logcdf`, or of `_logsf` if ``upper``, where a closed form is cheap."""
        return None

    def _derivatives(
        self, y: Array, given: Given, upper: bool | None, slots: Sequence[int], order: int
    ) -> Derivatives | None:
        """Those of a tail, or of the density if ``upper`` is None, in ``slots``, if in closed form.

        For ``order`` 1 the information may be empty, and a score None. A family whose slots share
        most of the work overrides this, and not `_score`, `_information` or `_tail_derivatives`.
        """
        if upper is not None:
            found = self._tail_derivatives(y, given, upper)
            return found and in_slots(found, slots)
        if (information := self._information(y, given) if order > 1 else []) is None:
            return None
        scores = [self._score(y, given, k) for k in slots]
        return scores, information and [[information[k][m] for m in slots] for k in slots]

    def _cdf_below(self, y: Array, given: Given) -> Array:
        return self._cdf(np.ceil(y) - 1 if self.discrete else y, given)

    def _score(self, y: Array, given: Given, slot: int) -> Array | None:
        """The log density's derivative in one slot, where a closed form is cheap."""
        return None

    def _information(self, y: Array, given: Given) -> list[list[Array]] | None:
        """Minus its second derivatives in every pair of slots, if every `_score` is given too."""
        return None

    def _latent_variance(self, given: Given) -> Array | None:
        """If a function of y is the first slot plus noise, the variance of that noise."""
        return None

    def _spread(self, y: Array, mu: Array, share: Array) -> tuple[float, ...]:
        """Natural values of the later slots, from row means and weights that sum to one."""
        return ()

    @abstractmethod
    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        """Which values are possible, and those values in words."""

    @abstractmethod
    def _logpdf(self, y: Array, given: Given) -> Array:
        """The first slot may be any finite number here; everywhere else it is ``limited``."""

    @abstractmethod
    def _cdf(self, y: Array, given: Given) -> Array: ...

    @abstractmethod
    def _deviance(self, y: Array, given: Given) -> Array: ...

    @abstractmethod
    def _mean(self, given: Given) -> Array: ...

    @abstractmethod
    def _variance(self, given: Given) -> Array: ...

    @abstractmethod
    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array: ...

    @abstractmethod
    def _stan(self, site: Site, code: Code) -> None: ...


def in_slots(every: Derivatives, slots: Sequence[int]) -> Derivatives:
    """The part for ``slots`` of the derivatives in all."""
    scores, information = every
    if list(slots) == list(range(len(scores))):
        return every
    kept = [[information[k][m] for m in slots] for k in slots] if len(information) else []
    return [scores[k] for k in slots], kept


def _linked(link: Link, value: float, margin: float) -> float:
    """The link of a value, moved inside the link's bounds when it is not there already."""
    low, high = link.bounds
    if not np.isfinite(value):
        return 0.0
    if not low < value < high:
        value = low + margin if value <= low else high - margin
    return float(link.link(value))
