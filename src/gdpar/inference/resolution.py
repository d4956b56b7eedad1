"""How many B-splines a smooth needs, where the user gave no k.

With the rest of the model held at its centre, and the likelihood taken as quadratic, one curve's
marginal likelihood has a closed form for any basis. Rows enter it through sums over narrow bins.
"""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gdpar.arrays import Array
from gdpar.design.design import Design
from gdpar.design.rows import Rows
from gdpar.design.smooths import SmoothBasis
from gdpar.design.splines import PSpline
from gdpar.inference.centre import search
from gdpar.inference.curvature import Expansion
from gdpar.inference.newton import Newton
from gdpar.inference.waves import log_marginal_gains
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.model.smooths import SmoothTerm, smooth_terms

MOST_FUNCTIONS = 80
MOST_PER_ROW = 0.6
CLEARLY = 4.0  # how much higher the log marginal likelihood of a finer basis must be
OUTLYING = 2.5  # standard deviations
MIDDLES = (np.arange(560) + 0.5) / 560  # of the bins, within the range
VARIANCES = np.exp(np.arange(-5, 40, 0.25))  # of the penalised coefficients, over the least noise


class Scores(NamedTuple):
    """Of each row that a curve moves: z, the slope and curvature in its height, and the weight."""

    z: Array
    slope: Array
    curvature: Array
    weight: Array
    basis: SmoothBasis


def scores_along(
    term: SmoothTerm, design: Design, rows: Rows, point: Array, expansion: Expansion
) -> Scores:
    """``expansion`` is that of the unmerged ``rows`` at ``point``."""
    own, k = expansion.terms[term.slot.spec.coordinate], term.slot.position
    basis = design.layout(term.terms, rows.weights).bases[term.curve.smooth]
    rate = basis.multiplier(term.curve.level)
    if term.whole.role == "b" and term.slot.anchors:
        rate = rate * point[term.slot.anchors.span][rows.group]
    weight = np.ones(len(rows)) if rows.weights is None else rows.weights
    columns = (basis.points()[0], rate * own.slope[k], rate**2 * own.curvature[k, k], weight)
    moved = np.abs(columns[1]) > 0
    z, slope, curvature, weight = (column[moved] for column in columns)
    return Scores(z, slope, curvature, weight, basis)


def finer_sizes(model: Model, design: Design, rows: Rows) -> dict[str, int]:
    """By their text, a larger k for the smooths that clearly need one and may have it."""
    terms = [term for term in smooth_terms(model, design) if _is_adjustable(term)]
    if not terms or model.fields:  # a field is there to take up what a smooth leaves
        return {}
    point, sizes = search(Newton(Likelihood(model, rows)), model.start).point, dict[str, int]()
    with np.errstate(all="ignore"):
        expansion = Expansion(Likelihood(model, rows, merge=False), point, None)
        for term in terms:
            scores, text = scores_along(term, design, rows, point, expansion), term.smooth.node.text
            if len(scores.z) and (k := _finer_size(term, scores, point)):
                sizes[text] = max(k, sizes.get(text, 0))
    return sizes


def _is_adjustable(term: SmoothTerm) -> bool:
    smooth = term.smooth
    return len(smooth.variables) == 1 and not {"k", "knots", "lam"} & smooth.options.keys()


def _finer_size(term: SmoothTerm, scores: Scores, point: Array) -> int | None:
    (margin,) = scores.basis.margins
    low, high = margin.breaks[0], margin.breaks[-1]
    position = (scores.z - low) / (high - low)
    position = position % 1 if margin.cyclic else position
    information, noise = _information(scores)
    slope, curvature = (
        np.histogram(position, len(MIDDLES), (0, 1), weights=own)[0]
        for own in (scores.slope, information)
    )
    if not (np.isfinite(slope).all() and curvature.sum() > 0 and 0 < noise < np.inf):
        return None
    coefficients = term.terms.transform[term.curve.columns] @ point[term.whole.span]
    height = scores.basis.functions([low + (high - low) * MIDDLES], term.curve.level) @ coefficients
    n, seen = scores.weight.sum(), curvature > 0
    root = np.sqrt(curvature[seen] / noise)
    fitted, step = root * height[seen], root * slope[seen] / curvature[seen]
    most = min(MOST_FUNCTIONS, MOST_PER_ROW * n, len(np.unique(scores.z)))
    found, pieces = dict[int, float](), len(margin.breaks) - 1
    while (spline := replace(margin, breaks=tuple(np.linspace(0, 1, pieces + 1)))).size <= most:
        columns = root[:, None] * _table(spline)[seen]
        found[spline.size] = _log_marginal(columns, spline.free, fitted, step, n)
        pieces *= 2  # so that each basis holds the one before
    enough = (size for size, value in found.items() if value > max(found.values()) - CLEARLY)
    size = next(enough, margin.size)
    return size if size > margin.size else None


def _information(scores: Scores) -> tuple[Array, float]:
    """Each row's curvature, raised so that no outlier passes for a curve, and the dispersion."""
    squares = scores.slope**2 / scores.weight
    typical = squares.sum() / np.abs(scores.curvature).sum()
    information = np.maximum(scores.curvature, squares / (typical * OUTLYING**2))
    by_row = np.average(squares / information, weights=scores.weight)
    return information, max(squares.sum() / information.sum(), by_row)


@lru_cache(maxsize=32)
def _table(spline: PSpline) -> Array:
    return spline(MIDDLES)


def _log_marginal(columns: Array, free: int, fitted: Array, step: Array, n: float) -> float:
    """The most that any λ gains over the ``free`` first columns, for the response fitted + step."""
    line, both = columns[:, :free], np.column_stack([fitted, columns[:, free:]])
    both -= line @ np.linalg.lstsq(line, both, rcond=None)[0]
    bend, rest = both[:, 0], both[:, 1:]
    values, vectors = np.linalg.eigh(rest.T @ rest)
    seen = values > 1e-12 * values[-1]
    ratios = np.outer(VARIANCES, values[seen] / values[-1])
    squares = ((bend + step) @ rest @ vectors[:, seen]) ** 2 / values[seen]
    shares = (squares * ratios / (1 + ratios)).sum(axis=1) / (n + bend @ (bend + 2 * step))
    return float(log_marginal_gains(shares, 1 + ratios, n).max())
