"""Proportional hazards with a smooth baseline.

The cumulative hazard is exp(eta) · scale · Σ wᵢ Iᵢ(u), where u = (t / scale)^power is that of a
Weibull fitted without covariates, and the Iᵢ are integrals of cubic B-splines. So equal weights
give a Weibull, and so do times beyond the knots. The log weights are a sum of cosines, with a slot
for each. The j-th is scaled by 1 / j, so that a prior of one width makes them a random walk.

The factor scale makes exp(eta) a rate per unit of time. Without it the reference θ would be about
0 in all data, where b(x)·θ has no sign.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.stantext import Code
from gdpar.families.base import Derivatives, Family, Given, in_slots
from gdpar.families.lifetimes import TIME_REMEDY, TIMES, Weibull, extreme_tail, log1mexp_exp
from gdpar.families.links import IDENTITY, LOG
from gdpar.families.response import RIGHT, Response
from gdpar.families.site import Site
from gdpar.families.slots import FamilySlot
from gdpar.families.special import blank
from gdpar.families.start import start_of
from gdpar.spec.bspline import b_splines

DF, MOST_DF = 10, 20  # with 6, an abrupt baseline moved a strong effect by 2 standard errors
DEGREE = 3
# B-splines for each slot. With several, the log hazard is nearly linear in the slots, and so their
# posterior nearly normal.
FINER = 2
HAZARD = FamilySlot("mu", LOG, "location", "mu")
MOST_KEPT_ROWS = 512  # of times whose splines are remembered
_STEP = 0.2  # of log u, in the integral for a moment


@dataclass(frozen=True, repr=False)
class Cox(Family):
    """``knots`` are values of u, from one end of the spline to the other.

    Only the first ``df`` slots act on the hazard, and any others keep their prior.
    """

    knots: tuple[float, ...] = ()
    scale: float = 1.0
    power: float = 1.0
    df: int = MOST_DF

    key = "cox"
    remedy = TIME_REMEDY
    has_exact_hazard = True

    @classmethod
    def sized(cls, df: int = DF) -> Self:
        """With ``df`` slots, on knots that `fitted_to` will move."""
        df = checks.count("df", df, low=2, high=MOST_DF)
        bare = cls(cls.key, (), (), tuple(np.linspace(0, 2, FINER * df - DEGREE + 1).tolist()))
        links = tuple(slot.scale for slot in bare.definitions)
        return replace(bare, links=links, identifiability=(HAZARD.identifiability,) * df)

    @property
    def _count(self) -> int:
        return len(self.knots) + DEGREE - 1

    @cached_property
    def definitions(self) -> tuple[FamilySlot, ...]:
        numbers = range(1, self._count // FINER)
        return HAZARD, *(
            FamilySlot(f"baseline{j}", IDENTITY, "baseline", "baseline") for j in numbers
        )

    def ratios(self, slot: int, constants: Mapping[str, Array]) -> dict[str, Array | float]:
        is_proportional = not slot and self.link == "log"
        return {"hazard ratio": 1.0} if is_proportional else {}

    def _latent_variance(self, given: Given) -> Array:
        """That of the log cumulative hazard."""
        return np.full((1, 1), Weibull.z_sd**2)

    def to_state(self) -> dict[str, Any]:
        baseline = [self.scale, self.power, *self.knots]
        return super().to_state() | {"baseline": baseline, "df": self.df}

    @classmethod
    def with_baseline(cls, stored: list[float], df: int) -> Self:
        scale, power, *knots = map(float, stored)
        if not min(scale, power, *np.diff(knots)) > 0:
            raise ValueError("its baseline hazard has no ordered knots")
        sized = cls.sized((len(knots) + DEGREE - 1) // FINER)
        return replace(sized, knots=(*knots,), scale=scale, power=power, df=int(df))

    def fitted_to(self, response: Response) -> Self:
        """The knots lie at quantiles of the distinct times of events.

        So many times fix as many values of the baseline. More freedom would put a spike on each
        tie, or move the hazard about inside the intervals of censored rows.
        """
        if response.weights is not None:
            response = response.take(response.weights > 0)
        log_scale, log_power = start_of(Weibull.default(), response)
        found = replace(self, scale=float(np.exp(log_scale)), power=float(np.exp(log_power)))
        is_event = response.known.get("cens", 0 * response.y) != RIGHT
        events = response.rough(self)[is_event]
        ends = np.r_[response.y[is_event], response.known.get("upper", response.y)[is_event]]
        df = min(len(np.unique(ends[ends > 0])), MOST_DF)
        first = max(response.known["entry"].min(), 0) if "entry" in response.known else 0.0
        times = np.unique(np.r_[min(first, events.min() / 2), events])
        knots = np.quantile(found._u(times), np.linspace(0, 1, len(self.knots)))
        if not np.diff(knots).min() > 0:  # the clock has underflowed
            knots = np.linspace(0, max(knots[-1], 1), len(knots))
        return replace(found, knots=tuple(knots.tolist()), df=df)

    def _u(self, y: Array) -> Array:
        return np.minimum((np.maximum(y, 0) / self.scale) ** self.power, 1e200)

    def _log_rate(self, y: Array) -> Array:
        """log du/dy."""
        return np.log(self.power / self.scale) + (self.power - 1) * np.log(y / self.scale)

    @cached_property
    def _splines(self) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
        padded = np.pad(self.knots, DEGREE, mode="edge")
        splines = b_splines(padded, self.scale * np.eye(self._count), DEGREE)
        return splines, splines.antiderivative()

    def _hazards(self, u: Array) -> Array:
        """Each B-spline at ``u``, on a last axis."""
        return self._splines[0](np.clip(u, self.knots[0], self.knots[-1]))

    def _integrals(self, u: Array) -> Array:
        found = self._splines[1](np.clip(u, self.knots[0], self.knots[-1]))
        found[..., 0] += self.scale * np.minimum(u, self.knots[0])
        found[..., -1] += self.scale * np.maximum(u - self.knots[-1], 0)
        return found

    @cached_property
    def _cosines(self) -> Array:
        """(splines, later slots)."""
        count, waves = self._count, np.arange(1, len(self.slots))
        cosines = np.cos(np.outer(np.arange(count) + 0.5, waves) * np.pi / count)
        return 2**0.5 * cosines / waves * (waves < self.df)

    def _weights(self, given: Given) -> Array:
        """On a last axis."""
        later = np.empty((*np.broadcast(*given[1:]).shape, len(given) - 1))
        for j, eta in enumerate(given[1:]):
            later[..., j] = eta
        out = later @ self._cosines.T
        return np.exp(out.clip(-100, 100, out=out), out=out)

    def _mixed(self, given: Given, *bases: Array) -> list[Array]:
        """Σ basisᵢ weightsᵢ for each basis. The rows of a stratum share their weights."""
        strata = _strata(given[1:]) if bases[0].shape[1:-1] == (1,) else None
        if strata is None:
            weights = self._weights(given)
            return [_mixed(basis, weights) for basis in bases]
        firsts, codes = strata
        found = np.empty((len(bases), *given[1].shape))
        stacked = np.broadcast_to(np.array(bases)[:, :, 0], (len(bases), len(codes), self._count))
        for k, weights in enumerate(self._weights([given[0], *(e[firsts] for e in given[1:])])):
            found[:, codes == k] = stacked[:, codes == k] @ weights.T
        return list(found)

    def _bases(self, y: Array) -> tuple[Array, Array]:
        """The hazards per unit of time, and their integrals. A sampler asks for the same often."""
        y = np.asarray(y, float)
        compute = _bases_at if y.size > MOST_KEPT_ROWS else _kept_bases
        return compute(self, y.tobytes(), y.shape)

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return y > 0, "positive numbers"

    def _logpdf(self, y: Array, given: Given) -> Array:
        hazard, cumulative = self._mixed(given, *self._bases(y))
        out = np.minimum(given[0], 700, out=blank(y, *given))
        np.exp(out, out=out)
        out *= cumulative
        np.subtract(given[0], out, out=out)
        out += np.log(hazard, out=hazard)
        return out

    def _logsf(self, y: Array, given: Given) -> Array:
        out = np.exp(given[0], out=blank(y, *given))
        out *= self._mixed(given, self._bases(y)[1])[0]
        return np.negative(out, out=out)

    def _log_cumulative(self, y: Array, given: Given) -> Array:
        return given[0] + np.log(self._mixed(given, self._bases(y)[1])[0])

    def _logcdf(self, y: Array, given: Given) -> Array:
        return log1mexp_exp(self._log_cumulative(y, given))

    def _cdf(self, y: Array, given: Given) -> Array:
        return -np.expm1(self._logsf(y, given))

    @cached_property
    def _loadings(self) -> tuple[Array, Array]:
        """Of each slot on the log weights, and the products of each pair; splines come last."""
        loadings = np.vstack([np.ones(self._count), self._cosines.T])
        return loadings, loadings[:, None] * loadings

    def _log_slopes(self, terms: Array, order: int) -> tuple[Array, Array, Array]:
        """The sum of ``terms``, and its derivatives in the slots, each divided by that sum."""
        flat, shape = terms.reshape(-1, self._count).T, terms.shape[:-1]
        sums = [(own @ flat).reshape(*own.shape[:-1], *shape) for own in self._loadings[:order]]
        total = sums[0][0].copy()
        for own in sums:
            own /= total
        return total, sums[0], sums[-1]

    def _derivatives(
        self, y: Array, given: Given, upper: bool | None, slots: Sequence[int], order: int
    ) -> Derivatives:
        (hazards, integrals), weights = self._bases(y), self._weights(given)
        total, first, second = self._log_slopes(integrals * weights, order)
        slope, curvature = extreme_tail(given[0] + np.log(total), upper is not False)
        score, information = slope * first, -slope * second if order > 1 else np.empty(0)
        if order > 1 and upper is False:
            information += ((slope - curvature) * first)[:, None] * first
        if upper is None:
            _, first, second = self._log_slopes(hazards * weights, order)
            score += first
            if order > 1:
                information += first[:, None] * first - second
        return in_slots((score, information if order > 1 else []), slots)

    def _deviance(self, y: Array, given: Given) -> Array:
        z = self._log_cumulative(y, given)
        return 2 * (np.expm1(z) - z)

    def _moment(self, given: Given, power: int) -> Array:
        """The trapezoid rule in log u, on nodes that cover every cell."""
        weights, rate = self._weights(given), np.exp(given[0])
        low, high = np.clip(-np.log([rate.max(), rate.min()]) - np.log(self.scale), -48, 52)
        low, high = low - 12, high + 8
        high += np.log1p(power / self.power)
        total = mass = np.zeros(1)
        for u in np.exp(_STEP * np.arange(np.floor(low / _STEP), high / _STEP)):
            share = np.exp(-rate * (weights @ self._integrals(u)))
            share *= u * (weights @ self._hazards(u))
            total, mass = total + share * u ** (power / self.power), mass + share
        return self.scale**power * total / np.maximum(mass, 1e-300)

    def _mean(self, given: Given) -> Array:
        return self._moment(given, 1)

    def _variance(self, given: Given) -> Array:
        return np.maximum(self._moment(given, 2) - self._moment(given, 1) ** 2, 0)

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Newton's method for the u at which the cumulative hazard is an exponential draw."""
        weights, target = self._weights(given), rng.standard_exponential(shape) * np.exp(-given[0])
        low, high = (target / self.scale / own(weights, axis=-1) for own in (np.max, np.min))
        u = np.sqrt(low) * np.sqrt(high)
        for _ in range(100):
            gap = np.vecdot(self._integrals(u), weights) - target
            if (is_found := np.abs(gap) <= 1e-9 * target).all():
                break
            low, high = np.where(gap < 0, u, low), np.where(gap > 0, u, high)
            moved = u - gap / np.vecdot(self._hazards(u), weights)
            moved = np.where((moved > low) & (moved < high), moved, np.sqrt(low) * np.sqrt(high))
            u = np.where(is_found, u, moved)
        return np.clip(self.scale * u ** (1 / self.power), *TIMES)

    def start(
        self,
        y: Array,
        weights: Array | None = None,
        trials: Array | None = None,
        offset: Array | float | None = None,
    ) -> tuple[float, ...]:
        exposure = self.scale * self._u(y) * np.exp(0.0 if offset is None else offset)
        rate = np.clip(1 / np.average(exposure, weights=weights), 1e-100, 1e100)
        first = np.clip(rate, 0, self.links[0].bounds[1] * 0.99)
        return float(self.links[0].link(first)), *[0.0] * (len(self.slots) - 1)

    def _stan_basis(self, code: Code, name: str, size: str, basis: Array) -> str:
        count = code.declare("int<lower=1>", f"splines{self._count}", self._count)
        return code.declare(f"matrix[{size}, {count}]", name, basis)

    def _stan_weights(self, code: Code, etas: list[str], suffix: str, by_row: bool) -> str:
        count = self._count
        cosines = code.declare(f"matrix[{count}, {len(etas)}]", f"cosines{suffix}", self._cosines)
        weights = f"exp({cosines} * [{', '.join(etas)}]')"
        if by_row:
            return weights
        if (line := f"vector[{count}] spline_weights{suffix} = {weights};") not in code.model:
            code.model.append(line)
        return f"spline_weights{suffix}"

    def _stan(self, site: Site, code: Code) -> None:
        u, s, n, later = self._u(site.y), site.suffix, site.size, site.predictors[1:]
        hazards = self._stan_basis(code, f"hazard_basis{s}", n, self._hazards(u))
        integrals = self._stan_basis(code, f"cumulative_basis{s}", n, self._integrals(u))
        rate = code.declare(f"vector[{n}]", f"log_clock_rate{s}", self._log_rate(site.y))
        by_row = not all(p.constant for p in later)
        etas = [p.expr if p.constant else f"{p.expr}[i]" for p in later]
        weights, eta = self._stan_weights(code, etas, s, by_row), site.by_row(0)
        for name, basis in (("hazard", hazards), ("cumulative", integrals)):
            value = f";\nfor (i in 1:{n}) {name}{s}[i] = {basis}[i]" if by_row else f" = {basis}"
            code.model.append(f"vector[{n}] {name}{s}{value} * {weights};")
        density = f"{eta} + log(hazard{s}) + {rate} - exp({eta}) .* cumulative{s}"
        code.model.append(f"target += {site.total(code, density)};")

    def stan_limits(self, code: Code, name: str, size: str, values: Array) -> str:
        return self._stan_basis(code, f"{name}_basis", size, self._integrals(self._u(values)))

    def stan_tail(self, code: Code, names: Mapping[str, str], upper: bool) -> str:
        etas = [names[f"eta{k + 1}"] for k in range(1, len(self.slots))]
        weights = self._stan_weights(code, etas, names["s"], any("[i]" in eta for eta in etas))
        log_survival = f"-exp({names['eta1']}) * ({names['y']} * {weights})"
        return log_survival if upper else f"log1m_exp({log_survival})"


def _bases_at(family: Cox, times: bytes, shape: tuple[int, ...]) -> tuple[Array, Array]:
    u = family._u(y := np.frombuffer(times).reshape(shape))
    with np.errstate(divide="ignore", invalid="ignore"):
        rate = np.exp(np.minimum(family._log_rate(y), 600))
    return family._hazards(u) * rate[..., None], family._integrals(u)


_kept_bases = lru_cache(256)(_bases_at)


def _strata(etas: Sequence[Array]) -> tuple[Array, Array] | None:
    """If ``etas`` (rows, draws) have few distinct rows: one of each kind, and each row's kind."""
    if etas[0].ndim != 2 or any(eta.shape != etas[0].shape for eta in etas):
        return None
    _, firsts, codes = np.unique(etas[0][:, 0], return_index=True, return_inverse=True)
    like = firsts[codes]
    if 8 * len(firsts) > len(codes) or not all((eta[like] == eta).all() for eta in etas):
        return None
    return firsts, codes


def _mixed(basis: Array, weights: Array) -> Array:
    """Σ basisᵢ weightsᵢ: one matrix product, if rows share the weights and draws the basis."""
    if basis.ndim == 3 and basis.shape[1] == 1 and weights.ndim == 3 and len(weights) == 1:
        return basis[:, 0] @ weights[0].T
    return np.vecdot(basis, weights)
