"""A normal or Student outcome whose standard error is known in each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code
from gdpar.errors import GdparInputError
from gdpar.families.base import Derivatives, Family, Given, in_slots
from gdpar.families.links import IDENTITY
from gdpar.families.site import Site, StanPredictor
from gdpar.families.slots import FamilySlot

TAKERS = ("gaussian", "student_t")


@dataclass(frozen=True, repr=False)
class KnownError(Family):
    """The ``plain`` family with the scale se, or √(σ² + se²) if there is a ``residual`` σ."""

    plain: Family
    residual: bool

    @classmethod
    def of(cls, family: Family, residual: bool) -> Self:
        family = family.plain if isinstance(family, KnownError) else family
        if family.key not in TAKERS:
            raise GdparInputError(
                f"se() goes with the {' and '.join(TAKERS)} families, not with {family.name}. "
                "Write the outcome on the scale of its standard error, as in log(y) | se(s).",
                argument="family",
            )
        kept = [k for k in range(len(family.slots)) if residual or k != 1]
        links = tuple(family.links[k] for k in kept)
        declared = tuple(family.identifiability[k] for k in kept)
        return cls(family.name, links, declared, family, residual)

    @property
    def key(self) -> str:  # type: ignore[override]
        return self.plain.key

    @property
    def resists_outliers(self) -> bool:  # type: ignore[override]
        return self.plain.resists_outliers

    @property
    def definitions(self) -> tuple[FamilySlot, ...]:
        first, sigma, *others = self.plain.definitions
        return first, *[sigma] * self.residual, *others

    @property
    def reads(self) -> tuple[str, ...]:
        return ("se",)

    @property
    def is_quadratic(self) -> bool:
        return self.links == (IDENTITY,) and not self.is_partial

    def to_state(self) -> dict[str, Any]:
        partial = replace(self.plain, is_partial=self.is_partial)
        return partial.to_state() | {"se": {"sigma": self.residual}}

    def _whole(self, given: Given) -> list[Array]:
        """What the plain family takes."""
        first, *later, se = given
        if self.residual:
            return [first, 0.5 * np.log(np.exp(2 * later[0]) + se * se), *later[1:]]
        return [first, np.log(se), *later]

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return self.plain._support(y, trials)

    def _logpdf(self, y: Array, given: Given) -> Array:
        return self.plain._logpdf(y, self._whole(given))

    def _derivatives(
        self, y: Array, given: Given, upper: bool | None, slots: Sequence[int], order: int
    ) -> Derivatives | None:
        whole, every = self._whole(given), range(len(self.plain.slots))
        if not self.residual:
            return self.plain._derivatives(y, whole, upper, [k + (k > 0) for k in slots], order)
        if (found := self.plain._derivatives(y, whole, upper, every, 2)) is None:
            return None
        scores, information = found
        share = np.exp(2 * (given[1] - whole[1]))  # d log scale / d log σ
        rates = [share if k == 1 else np.ones(1) for k in range(len(scores))]
        information = [
            [rate * other * cell for other, cell in zip(rates, row, strict=True)]
            for rate, row in zip(rates, information, strict=True)
        ]
        information[1][1] = information[1][1] - 2 * share * (1 - share) * scores[1]
        scores = [rate * score for rate, score in zip(rates, scores, strict=True)]
        return in_slots((scores, information), slots)

    def _cdf(self, y: Array, given: Given) -> Array:
        return self.plain._cdf(y, self._whole(given))

    def _logcdf(self, y: Array, given: Given) -> Array:
        return self.plain._logcdf(y, self._whole(given))

    def _logsf(self, y: Array, given: Given) -> Array:
        return self.plain._logsf(y, self._whole(given))

    def _deviance(self, y: Array, given: Given) -> Array:
        return self.plain._deviance(y, self._whole(given))

    def _mean(self, given: Given) -> Array:
        return given[0].copy()

    def _variance(self, given: Given) -> Array:
        return self.plain._variance(self._whole(given))

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.plain._rng(self._whole(given), rng, shape)

    def _spread(self, y: Array, mu: Array, share: Array) -> tuple[float, ...]:
        return self.plain._spread(y, mu, share)[not self.residual :]

    def _stan(self, site: Site, code: Code) -> None:
        first, *later = site.predictors
        scale, name = site.read(code, "se"), f"total_sd{site.suffix}"
        if self.residual:
            total = f"sqrt(square({scale}) + square({later.pop(0).natural}))"
            code.model.append(f"vector[{site.size}] {name} = {total};")
            scale = name
        spread = StanPredictor(f"log({scale})", False, natural=scale)
        self.plain.default().stan(
            replace(site, predictors=(first, spread, *later), typical=()), code
        )

    @property
    def has_stan_tails(self) -> bool:
        return self.plain.has_stan_tails

    def stan_tail(self, code: Code, names: Mapping[str, str], upper: bool) -> str:
        scale = f"hypot({names['value2']}, {names['se']})" if self.residual else names["se"]
        whole = {**names, "eta2": f"log({scale})", "value2": scale}
        if not self.residual and "eta2" in names:
            whole |= {"eta3": names["eta2"], "value3": names["value2"]}
        return self.plain.stan_tail(code, whole, upper)
