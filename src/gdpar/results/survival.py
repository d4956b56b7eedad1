"""Survival curves, with their medians and restricted means."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import leggauss

from gdpar._util import checks, limits
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar._util.text import label
from gdpar.data.intake import as_table, available
from gdpar.errors import GdparInputError
from gdpar.families.censoring import hazards
from gdpar.families.response import INTERVAL, NONE, RIGHT, Response
from gdpar.results.averages import AveragedRows, Averaging, combinations
from gdpar.results.plots.survival import plot_survival
from gdpar.results.prediction import is_time
from gdpar.results.predictive import Piece, coordinate, observed_rows
from gdpar.results.tables import LEVEL, Statistics
from gdpar.spec.response import addition
from gdpar.spec.terms import names_in

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

CELLS, FEWEST_DRAWS = 200_000, 200  # rows × draws at each time, by default
MOST_CURVES, MOST_TIMES = 1_000, 1_000
# Shares of the span: an even grid to draw, and a wider one in which to find medians.
_EVEN = np.linspace(0, 1, 61)
_WIDE = np.r_[
    _EVEN[1] * 2.0 ** np.arange(-14, 0), _EVEN[1:], 1.25 ** np.arange(1, 9), 8 * 2.0 ** np.arange(8)
]
# A rule on (0, 1). Squaring Gauss's nodes makes the integrand smooth, even where the hazard starts
# infinite.
_ROOTS, _GAUSS = leggauss(24)
_NODES, _WEIGHTS = (_ROOTS + 1) ** 2 / 4, (_ROOTS + 1) * _GAUSS / 2


@dataclass(frozen=True, eq=False)
class Survival(Displayed):
    """The share of rows whose ``outcome`` lies beyond each time, among those beyond ``after``.

    ``curves`` has the posterior of each curve at each time, with the ``level`` interval.
    ``median`` has that of the time at which it crosses ½, and ``restricted_mean`` that of the mean
    of min(time, ``horizon``). ``differences`` compares both with the first curve's. ``draws`` has
    their arrays (draws, curves). ``kaplan_meier`` has the steps of that estimate, or is None.
    """

    curves: pd.DataFrame
    median: pd.DataFrame
    restricted_mean: pd.DataFrame
    differences: pd.DataFrame
    kaplan_meier: pd.DataFrame | None
    draws: dict[str, Array] = field(repr=False)
    outcome: str
    after: float
    horizon: float
    level: float

    plot = plot_survival

    def _view(self) -> View:
        fields = {"outcome": self.outcome, **({"after": self.after} if self.after else {})}
        tables = {"Median": self.median, f"Mean up to {self.horizon:g}": self.restricted_mean}
        if len(self.differences):
            tables[f"Difference from {self.median.index[0]}"] = self.differences
        return View("Survival", fields, tables)


def survival(
    fit: Fit,
    newdata: Any = None,
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    times: Any = None,
    horizon: float | None = None,
    after: float | None = None,
    groups: str | Mapping[str, str] = "own",
    coord: int | str | None = None,
    level: float = LEVEL,
    ndraws: int | None = None,
    seed: Seed = None,
) -> Survival:
    """Survival curves, with median and restricted mean times.

    Parameters
    ----------
    newdata
        Rows that each get a curve, or that are averaged if `by` or `at` is given. By default the
        training rows are averaged.
    by
        A column, or several, within whose values to average. Rows with their outcomes also give
        Kaplan and Meier's estimate, unless any is censored to the left or to an interval that
        holds another row's time.
    at
        Columns and the values to give every row, as in `average_predictions`: adjusted curves.
    times
        Those at which to give the curves; by default an even grid up to the horizon.
    horizon
        The end of the restricted mean; by default the last time in the training rows.
    after
        Describe only those who outlast this time; by default 0, or the earliest entry.
    groups
        What becomes of frailties and other group effects, as in `predict`.
    coord
        If there are several outcomes, one of them, by name or counted from 1.
    level
        The probability between the outer quantiles.
    ndraws
        Use at most this many draws; by default fewer, down to 200, as the rows pass 50.
    seed
        Repeats the effects drawn for groups that the fit has not seen.
    """
    k, statistics = coordinate(fit, coord), Statistics(checks.level(level))
    after, horizon, times = _span(fit, k, after, horizon, times)
    is_each = newdata is not None and by is None and at is None
    if is_each:
        table = as_table(newdata, "newdata").dropna(how="all")
        limits.check_limit(
            len(table), MOST_CURVES, "`newdata`", "curves", "Average them with `by`."
        )
        newdata, by = table.assign(**{"(row)": np.arange(len(table))}), "(row)"
    settings, newdata = combinations(fit, newdata, at)
    averaging = Averaging.of(fit, newdata, by, None, groups, "response", seed)
    averaging.check_settable("at", *settings[0])
    cells = (
        [str(i) for i in table.index] if is_each else _named(averaging.labels.to_dict("records"))
    )
    cells = cells or [""]
    labels = [", ".join(filter(None, (s, c))) or "all" for s in _named(settings) for c in cells]
    limits.check_limit(len(labels), MOST_CURVES, "The result", "curves", "Choose fewer.")

    span = horizon - after
    grids = [times, after + span * _WIDE, after + span * _NODES]
    every, place = np.unique(np.concatenate([[after], *grids]), return_inverse=True)
    shares = np.concatenate(
        [_averaged(averaging, own, k, every, horizon, ndraws) for own in settings], axis=1
    )
    with np.errstate(invalid="ignore"):
        shares = shares[place[1:]] / shares[place[0]]
    shown, wide, nodes = np.split(shares, np.cumsum(list(map(len, grids)))[:-1])
    draws = {
        "median": after + span * _median(wide),
        "restricted_mean": after + span * np.tensordot(_WEIGHTS, nodes, 1),
    }
    index = pd.Index(labels, name="curve")
    gaps = {name: statistics.frame(own[1:] - own[0], index[1:]) for name, own in draws.items()}
    cases = pd.MultiIndex.from_product([index, times], names=["curve", "time"])
    is_observed = not is_each and not settings[0]
    return Survival(
        statistics.frame(np.vstack([*shown.swapaxes(0, 1)]), cases),
        median=statistics.frame(draws["median"], index),
        restricted_mean=statistics.frame(draws["restricted_mean"], index),
        differences=pd.concat(gaps, names=["of"]),
        kaplan_meier=_kaplan_meier(averaging, newdata, k, index, after) if is_observed else None,
        draws={name: own.T for name, own in draws.items()},
        outcome=fit.design.outcome_names[k],
        after=after,
        horizon=horizon,
        level=level,
    )


def _named(settings: Sequence[Mapping[Any, Any]]) -> list[str]:
    return [", ".join(f"{name}={label(value)}" for name, value in own.items()) for own in settings]


def last_time(response: Response) -> float:
    """The end of follow-up."""
    if response.weights is not None:
        response = response.take(response.weights > 0)
    upper = response.known.get("upper", response.y)
    return float(max(response.y.max(), upper[np.isfinite(upper)].max(initial=0)))


def _beyond(piece: Piece, times: Array) -> list[Array]:
    family, etas, response = piece
    return response.window(family, etas, response.bounds(family, entry=False)).beyond(times)


def restricted_means(horizon: float, pieces: list[Piece]) -> list[Array]:
    """E[min(Y, horizon)] of each outcome."""
    return [horizon * np.tensordot(_WEIGHTS, _beyond(own, horizon * _NODES), 1) for own in pieces]


def _span(fit: Fit, k: int, after: Any, horizon: Any, times: Any) -> tuple[float, float, Array]:
    family, response = fit.problem.model.families[k], fit.problem.rows.response(k)
    if not is_time(family):
        raise GdparInputError(
            f"Survival curves are for a positive, continuous outcome, which the {family.name} "
            'family does not describe. Fit the time itself, with a family such as "weibull", '
            '"lognormal" or "cox".'
        )
    if response.weights is not None:
        response = response.take(response.weights > 0)
    if after is None:
        after = max(0.0, response.known["entry"].min()) if "entry" in response.known else 0.0
    after = checks.number("after", after)
    horizon = checks.number("horizon", last_time(response) if horizon is None else horizon)
    if not 0 <= after < horizon:
        checks.reject("horizon", horizon, f"beyond `after` ({after:g}), which is at least 0")
    if times is None:
        return after, horizon, after + (horizon - after) * _EVEN
    times = checks.numbers(
        "times",
        np.atleast_1d(times),
        f"up to {MOST_TIMES:,} finite numbers of at least {after:g}",
        lambda own: own.ndim == 1 and 0 < len(own) <= MOST_TIMES and bool((own >= after).all()),
    )
    return after, horizon, np.unique(times)


def _averaged(
    averaging: Averaging,
    settings: Mapping[str, Any],
    k: int,
    times: Array,
    horizon: float,
    ndraws: int | None,
) -> Array:
    """(times, cells, draws): the mean of P(Y > time) over each cell's rows."""
    # These choose the rule that integrates frailties. Far tails would ask for digits of nothing.
    telling = np.quantile(times[times <= horizon], [0.2, 0.4, 0.6, 0.8, 1])

    def of(part: AveragedRows) -> Array:
        base = replace(part.base, compute=lambda own: _beyond(own[k], telling))
        base = (base.at(settings) if settings else base).refined()
        predictive, cells = base.predictive, len(base.predictive.rows) * math.prod(base.rule)
        most = max(FEWEST_DRAWS, CELLS // cells) if ndraws is None else ndraws
        count = min(-(-checks.count("ndraws", most) // len(averaging.parts)), predictive.draws)
        limits.check_result_size(len(times) * part.cells * count, "The curves", "Lower `ndraws`.")
        thinned = predictive.taking(np.arange(count) * predictive.draws // count)
        base = replace(base, compute=lambda own: _beyond(own[k], times), predictive=thinned)
        return replace(part, share=part.share[[k] * len(times)]).average(base)

    return np.concatenate([of(part) for part in averaging.parts], axis=-1)


def _median(shares: Array) -> Array:
    """Where curves on `_WIDE` cross ½, on the scales on which a Weibull's is a straight line."""
    heights = np.log(-np.log(np.clip(shares, 1e-300, 1 - 1e-16)) / np.log(2))
    past = np.clip((heights < 0).sum(axis=0), 1, len(_WIDE) - 1)
    low, high = (np.take_along_axis(heights, at[None], 0)[0] for at in (past - 1, past))
    with np.errstate(all="ignore"):
        return _WIDE[past - 1] * (_WIDE[past] / _WIDE[past - 1]) ** (-low / (high - low))


def _kaplan_meier(
    averaging: Averaging, newdata: Any, k: int, index: pd.Index, after: float
) -> pd.DataFrame | None:
    fit, cell = averaging.fit, averaging.parts[0].cell
    if newdata is None:
        response = fit._parts[0].problem.rows.response(k)
    else:
        table, spec = averaging.parts[0].base.table, fit.design.spec
        read = map(addition, [*spec.outcomes, *dict(spec.additions).values()])
        if not all(available(table, name) for name in names_in(read, table.columns)):
            return None
        response = observed_rows(fit, table).response(k)
    if not (response := _at_period_ends(response)).is_exact_or_right_censored:
        return None
    steps = [
        _steps(response.take((cell == i) & (response.y > after)), after) for i in range(len(index))
    ]
    return pd.concat(steps, keys=index, names=["curve", "time"]).to_frame("survival")


def _at_period_ends(response: Response) -> Response:
    """If no time lies inside an interval, events at the intervals' ends have the same estimate."""
    y, known = response.y, response.known
    if "upper" not in known:
        return response
    is_interval, upper = known["cens"] == INTERVAL, known["upper"]
    times = np.unique(np.r_[y, upper[is_interval], known.get("entry", [])])
    if (times.searchsorted(upper) > times.searchsorted(y) + 1)[is_interval].any():
        return response
    is_event = is_interval & np.isfinite(upper)
    cens = np.select([is_event, is_interval], [NONE, RIGHT], known["cens"])
    return Response(np.where(is_event, upper, y), response.weights, {**known, "cens": cens})


def _steps(response: Response, after: float) -> pd.Series:
    """From 1 at ``after`` to the last time at which a row was seen."""
    times, shares = hazards(
        response.y, ~response.censored, response.weights, response.known.get("entry")
    )
    heights = np.cumprod(np.r_[1, 1 - shares])
    steps = pd.Series(
        np.r_[heights, heights[-1]], np.r_[after, times, response.y.max(initial=after)]
    )
    return steps[~steps.index.duplicated()]
