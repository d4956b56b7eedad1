"""Levels and steps that so few rows have that a resample can miss them all."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.scaling import Terms
from gdpar.problem import Problem
from gdpar.results.predictive import row_weights

_LEVEL = re.compile(r"\[T\.[^:]*\]$")


def rare_rows(problem: Problem) -> dict[str, Array]:
    """For each column that is constant but for a minority of the rows, where those rows are."""
    used, found = np.flatnonzero(row_weights(problem.rows)), {}
    for design, own in zip(problem.design.slots, problem.rows.slots, strict=True):
        for terms, columns in zip(design.parts(), (own.a, own.b, own.x), strict=True):
            for name, differs in _departures(terms, columns[used, : len(terms.names)]):
                if 0 < np.count_nonzero(differs) <= len(used) / 2:
                    found[name] = used[differs]
    return found


def _departures(terms: Terms, internal: Array) -> Iterator[tuple[str, Array]]:
    if not terms.plain:
        return
    raw = (internal @ np.linalg.inv(terms.transform) + terms.means).T[: terms.plain]
    factors = defaultdict(list)
    for name, column in zip(terms.names, raw, strict=False):
        yield repr(name), np.abs(column - np.median(column)) > 1e-6 * np.ptp(column)
        if ":" not in name and _LEVEL.search(name):
            factors[_LEVEL.sub("", name)].append(column)
    # A baseline has no column, and with two levels the other's column stands for it.
    for name, dummies in factors.items():
        if len(dummies) > 1:
            yield f"the baseline of {name!r}", np.sum(dummies, axis=0) < 0.5
