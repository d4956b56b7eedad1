"""Runs of numbers, quantiles, and the intervals of ``cut``, as R computes them."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.spec.tree import refuse

MAX_LIST = 10_000


def sequence(text: str, function: str, given: Mapping[str, float]) -> list[float]:
    """R's ``seq`` and NumPy's ``linspace`` include their end; ``range`` and ``arange`` do not."""
    if function == "seq":
        start, stop = given["from"], given["to"]
        step, size = given.get("by", 1 if start <= stop else -1), given.get("length.out")
    else:
        start, stop = (given["start"], given["stop"]) if "stop" in given else (0, given["start"])
        step, size = given.get("step", 1), given.get("num")
    if size is not None and "by" not in given:
        values = np.linspace(start, stop, checks.count("the length", size, 1, MAX_LIST))
    else:
        steps = (stop - start) / step if step else -1
        if steps < 0 or size is not None:
            refuse(text, "give a length, or a step that leads from the start to the end.")
        size = np.floor(steps + 1e-10) + 1 if function == "seq" else np.ceil(steps - 1e-10)
        if size > MAX_LIST:
            refuse(text, f"a list may have at most {MAX_LIST:,} values.")
        values = start + step * np.arange(size)
    # The decimals that were meant: three steps of 0.1 are 0.3.
    return [float(f"{value:.15g}") for value in values]


def quantiles(x: Array, probs: Array) -> list[float]:
    if not ((probs >= 0) & (probs <= 1)).all():
        raise GdparInputError("the probabilities must lie between 0 and 1.")
    return list(np.quantile(x, probs).tolist())


def learn_breaks(x: Array, asked: Array, equal_counts: bool) -> list[float]:
    """``asked`` is a number of intervals or, for ``equal_counts``, their probabilities."""
    if len(asked) != 1:
        return sorted(quantiles(x, asked))
    count = checks.count("the number of intervals", asked[0], 2, limits.DESIGN_COLUMNS)
    if equal_counts:
        return quantiles(x, np.linspace(0, 1, count + 1))
    breaks = np.linspace(x.min(), x.max(), count + 1)
    breaks[[0, -1]] += np.array([-1, 1]) * np.ptp(x) / 1000
    return list(breaks.tolist())


def interval_names(text: str, breaks: Array, right: bool, closed: bool) -> list[str]:
    """As "(0,10]". With ``closed``, the outermost open end is closed too."""
    if len(breaks) < 2 or not (breaks[1:] > breaks[:-1]).all():
        refuse(text, "the breaks must all differ. Use fewer intervals, or give other breaks.")
    for digits in range(6, 18):
        ends = [f"{value:.{digits}g}".replace("inf", "Inf") for value in breaks]
        if len(set(ends)) == len(ends):
            break
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(ends)]
    if closed and right:
        names[0] = f"[{names[0][1:]}"
    elif closed:
        names[-1] = f"{names[-1][:-1]}]"
    return names


def interval_codes(x: Array, breaks: Array, right: bool, closed: bool) -> Array:
    """Each value's interval, or -1."""
    codes = np.searchsorted(breaks, x, "left" if right else "right") - 1
    if closed:
        codes[x == breaks[0 if right else -1]] = 0 if right else len(breaks) - 2
    return np.where(codes < len(breaks) - 1, codes, -1)
