"""The three statistics, each with its simulated null."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from gdpar._util.arrays import Array
from gdpar.checking.validity import mixture
from gdpar.checking.validity.evidence import Evidence, Straightened
from gdpar.families.base import Family

CELLS = 1 << 16  # simulated values held at a time
TRIM = 0.15  # the share of the rows, at each end, in which no change is sought
FEWEST = 10  # extreme rows, or degrees of freedom, that a test needs
# The deviance that smooths and networks must save: for each degree of freedom, and beyond that.
# AIC's price of 2 is too low for features that were learned from the same rows.
PRICE, CLEAR = 3.0, 4.0

Shift = Callable[[Array], Array]  # from residuals (count, rows) to the evidence of a shift in each


class Finding(NamedTuple):
    """A test's result, with what it found. One that was not made has a ``reason`` alone."""

    statistic: float = np.nan
    p: float = np.nan
    detail: Any = None
    reason: str = ""


class Extremes(NamedTuple):
    """A mask of the extreme rows, and the fit against which they were tested."""

    rows: Array
    fit: Evidence | Straightened


_SATURATED = Finding(
    reason="The model leaves too few degrees of freedom: its effects can follow almost every row."
)


@dataclass(frozen=True, eq=False)
class Conditions:
    """The tests of one fit. Rows are in order of time, if there is any."""

    evidence: Evidence
    n_sim: int

    @property
    def n(self) -> int:
        return len(self.evidence.residual)

    def _p(self, observed: float, simulate: Callable[[int], Array], width: int) -> float:
        sizes = np.diff([*range(0, self.n_sim, max(1, CELLS // width)), self.n_sim])
        least = observed - 1e-9 * (1 + abs(observed))  # ties count, whatever the rounding
        return (1 + sum(int((simulate(size) >= least).sum()) for size in sizes)) / (self.n_sim + 1)

    def homogeneity(
        self, family: Family, is_binary: bool, index: pd.Index, generator: np.random.Generator
    ) -> Finding:
        """The detail is the `Mixture`."""
        residual, freedom = self.evidence.residual, self.n - self.evidence.edf
        if is_binary:
            return Finding(reason="A mixture of binary outcomes is again one binary outcome.")
        if freedom < FEWEST:
            return _SATURATED
        ratio, found = mixture.fit_residuals(residual, index)

        def simulate(size: int) -> Array:
            return mixture.fit_counts(mixture.null_counts(self.n, size, generator))[0]

        p = self._p(ratio, simulate, len(mixture.GRID) * len(mixture.SPLITS))
        if not family.has_dispersion:  # then hidden groups show mostly as extra variance
            p = min(1.0, 2 * min(p, float(chdtrc(freedom, residual @ residual))))
        return Finding(ratio, p, found)

    def regularity(
        self, times: Array, block: int | None, generator: np.random.Generator
    ) -> Finding:
        """The detail is the first row after the likeliest change."""
        project, information = self.evidence.projection, self.evidence.information
        if project.free.sum() < FEWEST:
            return _SATURATED
        root, before = np.sqrt(information), np.arange(1, self.n)
        total = information.cumsum()[:-1]
        variance = total - project.explained(root)[:-1]
        inside = (TRIM * self.n <= before) & (before <= (1 - TRIM) * self.n)
        cuts = np.flatnonzero(inside & (np.diff(times) > 0) & (variance > 1e-6 * total))
        if not len(cuts):
            return Finding(reason="No time in the middle 70% of the rows has a change to test.")

        def scan(vectors: Array) -> Array:
            return (project(vectors) * root).cumsum(axis=1)[:, cuts] ** 2 / variance[cuts]

        score = self.evidence.score[None] / root
        observed = scan(score)[0]
        # Projecting shrinks each row by its leverage, and the flipped rows are projected again.
        restored, best = project(score) / np.sqrt(project.free), int(observed.argmax())
        if block is None:  # a change would pass for dependence, so the likeliest is taken out
            step = project((root * (np.arange(self.n) > cuts[best]))[None])[0]
            rest = project(score)[0] - step * (score[0] @ step) / (step @ step)
            blocks = _serial_blocks(rest * root, times)
        else:
            blocks = np.arange(self.n) // block

        def simulate(size: int) -> Array:
            signs = 2.0 * generator.integers(2, size=(size, blocks[-1] + 1), dtype=np.int8) - 1
            return scan(restored * signs[:, blocks]).max(axis=1)

        return Finding(observed[best], self._p(observed[best], simulate, self.n), cuts[best] + 1)

    def closure(self, tail: float, generator: np.random.Generator) -> Finding:
        """The detail is the `Extremes`.

        Smooths and networks would bend to a shift of the extreme rows and so hide it. They are
        therefore kept only if the other rows need them.
        """
        whole, straight = self.evidence, self.evidence.straightened
        if straight:
            extreme, reason = _extremes(straight.deviation, tail)
            if not reason and not self._bends(straight, ~extreme):
                return self._closure(straight, extreme, generator)
        extreme, reason = _extremes(whole.deviation, tail)
        return Finding(reason=reason) if reason else self._closure(whole, extreme, generator)

    def _bends(self, straight: Straightened, rows: Array) -> bool:
        """Whether the smooths and networks clearly lower the deviance of these ``rows``."""
        score = self.evidence.score / np.sqrt(self.evidence.information)
        rests = straight.step.within(rows)(np.array([score + straight.departure, score]) * rows)
        plain, curved = np.square(rests).sum(axis=1)
        return plain - curved > PRICE * straight.edf + CLEAR

    def _closure(
        self, fit: Evidence | Straightened, extreme: Array, generator: np.random.Generator
    ) -> Finding:
        project, deviation = fit.projection, fit.deviation
        if project.free.sum() < FEWEST:
            return _SATURATED
        sides = np.column_stack([deviation > 0, deviation < 0]) * extreme[:, None]
        shift = _summed(sides) if isinstance(fit, Evidence) else self._beyond_a_curve(fit, sides)

        def statistic(vectors: Array) -> Array:
            rest = project(vectors)
            rest /= np.sqrt(np.square(rest).mean(axis=1, keepdims=True))
            return shift(rest) + (rest[:, extreme] ** 2 - 1).sum(axis=1) ** 2 / (2 * extreme.sum())

        def simulate(size: int) -> Array:
            return statistic(generator.standard_normal((size, self.n)))

        observed = statistic(fit.residual[None])[0]
        return Finding(observed, self._p(observed, simulate, self.n), Extremes(extreme, fit))

    def _beyond_a_curve(self, fit: Straightened, sides: Array) -> Shift:
        """How much better a step on each side fits than gentle curves do.

        The model allows such curves, which the other rows alone may be too few to show.
        """
        root = np.sqrt(fit.information)[:, None]
        curves = np.c_[(fit.deviation / fit.deviation.std())[:, None] ** [2, 3], fit.gentle]
        curved, stepped = (fit.projection.extended(root * own) for own in (curves, sides))
        return lambda rest: (np.square(curved(rest)) - np.square(stepped(rest))).sum(axis=1)


def _serial_blocks(scores: Array, times: Array) -> Array:
    """Each row's block: itself, unless the sums of the scores at successive times are correlated.

    Blocks of b times miss about 2ρ / (b(1 − ρ²)) of an AR(1) sum's variance; this allows a tenth.
    """
    codes = np.unique(times, return_inverse=True)[1]
    sums = np.bincount(codes, scores)
    products = sums[1:] * sums[:-1]
    if products.sum() <= 2 * np.linalg.norm(products):
        return np.arange(len(scores))
    rho = products.sum() / (sums @ sums)
    return codes // int(np.clip(20 * rho / (1 - rho**2), 1, max(len(sums) // FEWEST, 1)))


def _summed(sides: Array) -> Shift:
    scaled = sides / np.sqrt(np.maximum(sides.sum(axis=0), 1))
    return lambda rest: np.square(rest @ scaled).sum(axis=1)


def _extremes(deviation: Array, tail: float) -> tuple[Array, str]:
    """The most deviant rows with those that tie, and any reason why they cannot be tested."""
    size, count = np.abs(deviation), int(tail * len(deviation) + 1e-9)
    extreme = size >= np.sort(size)[-max(count, 1)] * (1 - 1e-9)
    if not size.any():
        return extreme, "The model has no deviations from the reference."
    if extreme.sum() < FEWEST:
        return extreme, f"Fewer than {FEWEST} rows are extreme. Raise `tail`."
    return extreme, "Most rows share the largest deviation." * bool(extreme.mean() > 0.5 + 1e-9)
