"""The two values of a column between which each row's slope is taken."""

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.design import Design
from gdpar.data.request import covariates, predictors
from gdpar.results.predictive import Predictive
from gdpar.spec.tree import Node

_STEP_FUNCTIONS = {"floor", "ceiling", "ceil", "round", "sign", "cut", "C", "factor", "as.factor"}
_FINEST_LATTICE = 0.02  # in standard deviations; few rows would cross a step on a finer one
_ROUNDING = 1e-3  # in spacings, as when tenths were stored in single precision


def has_steps(design: Design, name: str) -> bool:
    """Whether the column is compared, rounded or binned on its way into the model."""
    terms = design.group_covariates
    roots = [*predictors(design.spec), *(covariates(terms.formula) if terms else [])]
    return any(_is_step(node) and name in node.columns() for root in roots for node in root.walk())


def _is_step(node: Node) -> bool:
    if node.kind == "chain":
        return not set(node.value) <= set("+-*/^")
    return node.kind == "call" and node.value in _STEP_FUNCTIONS


def around(values: Array, training: Array, width: float = 1e-5) -> tuple[Array, Array]:
    """Points ``width`` sds to both sides of each value, within the training range if it is."""
    step = np.full(len(values), width * (training.std() or 1.0))
    if (values > 0).all():  # the column may be under a logarithm or a root
        step = np.minimum(step, 10 * width * values)
    step = np.maximum(step, 64 * np.spacing(np.abs(values)))
    least, most = training.min(), training.max()
    inside = (least <= values) & (values <= most) & (least < most)
    low, high = values - step, values + step
    return np.where(inside, low.clip(least), low), np.where(inside, high.clip(None, most), high)


def difference_quotients(below: Predictive, above: Predictive, gaps: Array) -> Array:
    """The slopes (draws, rows, slots) of the linear predictors, in a few of the draws."""

    def etas(whole: Predictive) -> Array:
        thinned = whole.taking(slice(None, None, max(whole.draws // 8, 1)))
        return thinned.collect(
            lambda pieces: [eta for piece in pieces for eta in piece.etas], len(whole.model.slots)
        ).reshape(thinned.draws, len(gaps), -1)

    return (etas(above) - etas(below)) / gaps[:, None]


def finite_step(training: Array) -> float:
    """The spacing of a column on a coarse lattice, such as whole years; else about sd / 4."""
    return _spacing(training) or float(f"{(training.std() or 1.0) / 4:.1g}")


def _spacing(training: Array) -> float | None:
    gaps = np.diff(np.unique(training))
    if not len(gaps) or (least := float(gaps.min())) < _FINEST_LATTICE * training.std():
        return None
    return least if np.abs(gaps / least - np.rint(gaps / least)).max() < _ROUNDING else None


def raised(values: Array, training: Array) -> tuple[Array, Array]:
    """Each value and the one a `finite_step` above, moved down where it would leave the range."""
    seen, step = np.unique(training), finite_step(training)
    low = np.where(values <= seen[-1], np.minimum(values, seen[-1] - step), values)
    ends = np.array([low, low + step])
    if _spacing(training):  # 0.2 + 0.1 must not pass a threshold at 0.3
        near = seen[np.searchsorted(seen, ends - _ROUNDING * step).clip(max=len(seen) - 1)]
        ends = np.where(np.abs(near - ends) <= _ROUNDING * step, near, ends)
    return ends[0], ends[1]
