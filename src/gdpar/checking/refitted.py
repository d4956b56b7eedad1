"""The predictive density of left-out rows, from refits.

It is the ratio of two marginal likelihoods, with the rows and without. The mean of their density
over a refit's draws misses it badly for a far row, whose density lies in the refit's tail. So the
refit is bridged to the fit (Meng and Wong, 1996), through refits with a part of the rows' weight
where the two do not overlap.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from gdpar._util.arrays import Array
from gdpar.checking.elpd import log_mean_exp
from gdpar.checking.held_out import Integrator, Unit, joint_density
from gdpar.errors import GdparNumericalError
from gdpar.mcmc.draws import Draws
from gdpar.problem import Problem
from gdpar.results.refit import Refitter

OVERLAP = 0.05  # at which a bridge of 4,000 draws has an error of about 0.07
LEAST_SHARED = 10  # draws in the overlap, below which a bridge cannot be trusted
STRIDE = 3  # standard deviations of the log density, between one refit and the next


class Refitted(NamedTuple):
    """The log density, NaN if a refit failed; and whether it can be relied on."""

    value: float
    sound: bool


def bridge(lower: Array, upper: Array) -> tuple[float, float]:
    """log(Z₁ / Z₀), from log(p₁ / p₀) in draws of each; and their overlap, from 0 to 1/2."""
    from scipy.optimize import brentq

    def balance(ratio: float) -> float:
        shares = np.logaddexp(0, ratio - lower), np.logaddexp(0, upper - ratio)
        return float(log_mean_exp(-shares[0][None])[0] - log_mean_exp(-shares[1][None])[0])

    both = np.r_[lower, upper]
    if np.isnan(both).any() or not (np.isfinite(lower).any() and np.isfinite(upper).all()):
        raise GdparNumericalError("The rows have no finite density in a refit.")
    both = both[np.isfinite(both)]
    ratio = brentq(balance, both.min() - 40, both.max() + 40, xtol=1e-6, maxiter=2000)
    return ratio, float(expit(lower - ratio).mean())


@dataclass(frozen=True, eq=False)
class Refitting:
    """Scores a unit of ``problem``, whose own draws are ``values``.

    ``rungs`` is how many more refits a bridge may take. An approximate posterior has none: it is
    no Bayesian update of its refit, so the plain mean over the refit's draws is its prediction.
    """

    problem: Problem
    values: Array
    refitter: Refitter
    rungs: int | None

    def __call__(self, unit: Unit, generator: np.random.Generator) -> Refitted:
        try:
            return self._scored(unit, generator)
        except GdparNumericalError:
            return Refitted(np.nan, False)

    def _refit(
        self, unit: Unit, scored: Array, share: float, generator: np.random.Generator
    ) -> tuple[Draws, bool]:
        """With the unit's amounts replaced by a ``share`` of ``scored``."""
        rows, weights = self.problem.rows, self.problem.rows.counts.astype(float)
        weights[unit.members] += share * scored - unit.amounts
        kept = replace(rows, weights=None if np.isin(weights, (0, 1)).all() else weights)
        draws, faults = self.refitter(replace(self.problem, rows=kept.take(weights > 0)), generator)
        return draws, not faults

    def _scored(self, unit: Unit, generator: np.random.Generator) -> Refitted:
        model, rows, upper = self.problem.model, self.problem.rows, self.values
        scored, point = np.ones(1) if unit.is_row else unit.amounts, self.values.mean(axis=1)
        without, sound = self._refit(unit, scored, 0, generator)
        whole = unit._replace(amounts=scored)
        if without.model.design is not model.design:
            model, point = without.model, without.values.mean(axis=1)
            rows = model.design.complete(rows)  # networks are learned anew
        lower = Integrator(model, rows, point, without.values).log_ratio(whole, generator)
        if self.rungs is None:
            return Refitted(float(log_mean_exp(lower[None])[0]), sound)
        if (scored != unit.amounts).any():
            upper = self._refit(unit, scored, 1, generator)[0].values
        value, overlap = bridge(lower, Integrator(model, rows, point, upper).log_ratio(whole))
        if overlap >= OVERLAP:
            return Refitted(value, sound)
        value, is_bridged = self._tempered(unit, scored, without.values, upper, generator)
        return Refitted(value, sound and is_bridged)

    def _tempered(
        self, unit: Unit, scored: Array, lower: Array, upper: Array, generator: np.random.Generator
    ) -> Refitted:
        """Bridge from the draws ``lower`` to ``upper``, raising the rows' weight step by step."""
        model, rows = self.problem.model, self.problem.rows.take(unit.members)
        here, top = (joint_density(model, rows, scored, values) for values in (lower, upper))
        share, total, sound = 0.0, 0.0, True
        for left in range(self.rungs or 0, -1, -1):
            value, overlap = bridge((1 - share) * here, (1 - share) * top)
            if overlap >= OVERLAP or not left:
                break
            step = STRIDE / np.std(here[np.isfinite(here)])
            if share:  # long enough that the refits which are left can reach the end
                step = max(step, share ** (1 - 1 / (left + 1)) - share)
            step = min(step, (1 - share) / 2)
            draws, converged = self._refit(unit, scored, share + step, generator)
            above = joint_density(model, rows, scored, draws.values)
            part, overlap = bridge(step * here, step * above)
            sound &= converged and overlap * len(here) >= LEAST_SHARED
            share, total, here = share + step, total + part, above
        return Refitted(total + value, bool(sound and overlap * len(here) >= LEAST_SHARED))
