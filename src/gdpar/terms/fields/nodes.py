"""The nodes of a field, learned from the training rows, and the node of any other row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import limits
from gdpar._util.arrays import Array
from gdpar._util.text import label
from gdpar.data import groups
from gdpar.data.evaluate import Evaluator
from gdpar.data.labels import Labels, parse_levels, recode, rows_phrase
from gdpar.errors import GdparInputError
from gdpar.spec.tree import column
from gdpar.terms.fields.custom import Tgmrf
from gdpar.terms.fields.latent import IN_TIME, ON_GRAPH, Latent

MOST_RW2_NODES = 2_000  # its precision's condition number grows as the fourth power
OFF_GRID = 1e-3  # of a step
_SECONDS = {"second": 1, "day": 86_400}


@dataclass(frozen=True)
class Nodes:
    """``levels`` are those of an `iid` field, or the series of a field in time.

    Series k has ``lengths[k]`` nodes, from ``firsts[k]`` steps after ``origin``. Time is counted
    in the ``unit`` "number", "second", or by the local calendar "day" or "month".
    """

    levels: tuple[str, ...] = ()
    firsts: tuple[int, ...] = ()
    lengths: tuple[int, ...] = ()
    origin: float = 0.0
    step: float = 1.0
    unit: str = "number"

    @cached_property
    def starts(self) -> Array:
        """The first node of each series, and then the number of nodes."""
        return np.r_[0, np.cumsum(self.lengths)].astype(np.intp)

    def size(self, declared: Latent) -> int:
        if isinstance(declared, Tgmrf):
            return declared.n_latent
        return sum(self.lengths) or len(declared.regions or self.levels)

    def times(self) -> Any:
        """The number or date of every node."""
        spans = zip(self.firsts, self.lengths, strict=True)
        steps = np.concatenate([np.arange(first, first + length) for first, length in spans])
        at = self.origin + self.step * steps
        if self.unit == "number":
            return at.round(9 - int(np.floor(np.log10(self.step))))
        if self.unit == "month":
            return at.round().astype(int).astype("datetime64[M]")
        return (at * 1000 * _SECONDS[self.unit]).round().astype(int).astype("datetime64[ms]")

    def labels(self, declared: Latent) -> list[str]:
        if declared.kind not in IN_TIME:
            return list(declared.regions or self.levels or map(str, range(self.size(declared))))
        times = self.times()
        names = list(map(str, times) if self.unit == "month" else map(label, times.tolist()))
        if declared.by is None:
            return names
        series = np.repeat(self.levels, self.lengths)
        return [f"{level},{name}" for level, name in zip(series, names, strict=True)]

    def locate(self, declared: Latent, evaluator: Evaluator) -> tuple[Array, tuple[Any, ...]]:
        """Each row's node. New nodes follow the known ones, and are described too.

        They are levels, or sorted pairs of a series and a step.
        """
        node = column(str(declared.index))
        if declared.kind == "iid":
            return groups.assign(node, evaluator, self.levels)
        if declared.kind not in IN_TIME:
            known = self.labels(declared)
            return recode(node.label, evaluator.labels(node), known, evaluator.index), ()
        steps = self.steps(node.label, _clock(declared, evaluator, self.unit)[0], evaluator.index)
        series = np.zeros(len(steps), dtype=np.intp)
        if declared.by is not None:
            series = groups.assign(column(declared.by), evaluator, self.levels)[0]
        if declared.cyclic:
            steps %= self.lengths[0]
        seen = np.minimum(series, len(self.lengths) - 1)
        place = steps - np.take(self.firsts, seen)
        is_new = (series != seen) | (place < 0) | (place >= np.take(self.lengths, seen))
        found = self.starts[seen] + place
        new, codes = np.unique(np.c_[series, steps][is_new], axis=0, return_inverse=True)
        found[is_new] = self.starts[-1] + codes.ravel()
        return found, tuple(map(tuple, new.tolist()))

    def steps(self, name: str, times: Array, index: pd.Index) -> Array:
        steps = (times - self.origin) / self.step
        if (off := (np.abs(steps - steps.round()) > OFF_GRID) | (np.abs(steps) > 1e15)).any():
            unit = "" if self.unit == "number" else f" {self.unit}s"
            raise GdparInputError(
                f"A field needs {name!r} on a grid, here with steps of {self.step:g}{unit}, "
                f"but it is off the grid in {rows_phrase(index, off)}. Round it to a grid, or use "
                "a smooth, s().",
                column=name,
            )
        return steps.round().astype(np.intp)


def _clock(declared: Latent, evaluator: Evaluator, unit: str | None) -> tuple[Array, str]:
    """Times as numbers in ``unit``. Unless given, it is the longest that the dates keep to."""
    node = column(str(declared.index))
    values = evaluator.value(node)
    is_dated = isinstance(values, Labels) and np.isnan(parse_levels(values)[values.codes]).any()
    if unit == "number" or (unit is None and not is_dated):
        return evaluator.per_row(node), "number"
    values = evaluator.labels(node)
    levels = values.used()
    dates = pd.to_datetime(pd.Index(levels), format="ISO8601", errors="coerce", utc=True)
    if not is_dated or dates.hasnans:
        raise GdparInputError(
            f"{node.label!r} must hold {'dates' if unit else 'numbers or dates'} such as "
            f"2024-03-31, but has {levels[int(dates.isna().argmax())]!r}. Convert it with "
            "pd.to_datetime, or number the times.",
            column=node.label,
        )
    local = pd.to_datetime(pd.Index([level[:19] for level in levels]), format="ISO8601")
    months = np.asarray((local.year - 1970) * 12 + local.month - 1, dtype=float)
    if unit is None:
        aligned = local.is_month_end.all() or local.day.nunique() == 1
        daily = len(set(local.time)) == 1 and local.is_unique
        unit = (
            "month" if aligned and len(set(months)) == len(months) else "day" if daily else "second"
        )
    if unit == "month":
        return months[values.codes_in(levels)], unit
    if unit == "day":  # a day is a day, even when the clocks change
        dates = local.tz_localize("UTC")
    times = (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=_SECONDS[unit])
    return np.asarray(times)[values.codes_in(levels)], unit


def _refuse_packed_dates(name: str, distinct: Array) -> None:
    """As numbers, 202312 and 202401 would be 89 steps apart."""
    if (distinct % 1).any() or min(len(set(part)) for part in np.divmod(distinct, 100)) < 2:
        return
    for form, year in (("%Y%m", 100), ("%Y%m%d", 10_000)):
        if 1800 * year < distinct[0] and distinct[-1] < 2200 * year:
            text = distinct.astype(int).astype(str)
            if not pd.to_datetime(text, format=form, errors="coerce").hasnans:
                raise GdparInputError(
                    f"{name!r} seems to hold dates written as numbers, such as {text[0]}, which "
                    f'are unevenly spaced. Convert it with pd.to_datetime(..., format="{form}"). '
                    "If they are plain numbers, subtract the first.",
                    column=name,
                )


def learn_nodes(name: str, declared: Latent, evaluator: Evaluator) -> Nodes:
    nodes = Nodes()
    if declared.kind == "iid":
        nodes = Nodes(groups.assign(column(str(declared.index)), evaluator, ())[1])
    elif declared.kind in IN_TIME:
        nodes = _learn_times(declared, evaluator)
    size, least = nodes.size(declared), 3 if declared.kind == "rw2" or declared.cyclic else 2
    most = MOST_RW2_NODES if declared.kind == "rw2" else limits.GROUPS
    remedy = (
        "Merge regions." if declared.kind in ON_GRAPH else f"Round or merge {declared.index!r}."
    )
    limits.check_limit(size, most, f"The field {name!r}", "nodes", remedy)
    if size < least and declared.kind != "tgmrf":
        raise GdparInputError(
            f"The field {name!r} needs at least {least} values of {declared.index!r}; the data "
            f"have {size}. Remove the term.",
            column=declared.index,
        )
    return nodes


def _learn_times(declared: Latent, evaluator: Evaluator) -> Nodes:
    times, unit = _clock(declared, evaluator, None)
    distinct, step = np.unique(times), 1.0
    if unit == "number":
        _refuse_packed_dates(str(declared.index), distinct)
    gaps = np.diff(distinct)
    gaps = gaps[gaps > 1e-12 * np.ptp(distinct)]
    if len(gaps) and not (gaps % 1).any() and gaps.max() < 2**53:
        step = float(np.gcd.reduce(gaps.astype(np.int64)))
    elif len(gaps):  # averaged over the whole span, against rounding in the data
        step = float(np.ptp(distinct) / np.round(gaps / gaps.min()).sum())
    origin = float(distinct[0])
    steps = Nodes(origin=origin, step=step, unit=unit).steps(
        str(declared.index), times, evaluator.index
    )
    series, levels = np.zeros(len(steps), dtype=np.intp), ()
    if declared.by is not None:
        series, levels = groups.assign(column(declared.by), evaluator, ())  # type: ignore[assignment]
    span = pd.Series(steps).groupby(series).agg(["min", "max"])
    firsts, lengths = span["min"].tolist(), (span["max"] - span["min"] + 1).tolist()
    return Nodes(levels, tuple(firsts), tuple(lengths), origin, step, unit)
