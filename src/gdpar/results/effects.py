"""What a covariate does to the prediction: average slopes and contrasts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array, Seed
from gdpar.errors import GdparInputError
from gdpar.results import averages, increments, scenarios
from gdpar.results.averages import AveragedRows, Averaging, with_columns
from gdpar.results.population import Prediction
from gdpar.results.tables import LEVEL, Statistics, noted

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

UNSTABLE = 0.05  # a derivative that changes by this share with its step does not describe the rows
MOST_PAIRS = 5_000
# For each comparison: what joins two values in a label, and what the table's note calls it.
COMPARISONS = {
    "difference": ("vs", "Change"),
    "ratio": ("/", "Ratio of the means"),
    "odds_ratio": ("/", "Odds ratio of the means"),
}


def _slope(
    rows: AveragedRows, name: str, training: Array, setting: Mapping[str, Any]
) -> tuple[Array, float | None]:
    """Draws of the average slope, and the step that it is taken over unless a derivative."""
    base = rows.base.at(setting) if setting else rows.base
    values = base.table[name].to_numpy(float)

    def between(low: Array, high: Array) -> tuple[Prediction, Prediction, Array]:
        try:
            return base.at({name: low}), base.at({name: high}), high - low
        except GdparInputError as error:
            raise GdparInputError(
                f"The model has no slope in {name!r}: it is undefined beside some rows' "
                f"values. Compare chosen values with contrasts({name!r}, [from, to]).",
                argument="variables",
            ) from error

    smooth = len(np.unique(training)) != 2 and not increments.has_steps(base.fit.design, name)
    if smooth:
        ends = between(*increments.around(values, training))
        wider = between(*increments.around(values, training, 1e-3))
        fine, coarse = (
            increments.difference_quotients(low.predictive, high.predictive, gaps)
            for low, high, gaps in (ends, wider)
        )
        smooth = np.abs(fine - coarse).sum() <= UNSTABLE * np.abs(coarse).sum()
    step = None if smooth else increments.finite_step(training)
    below, above, gaps = between(*increments.raised(values, training)) if step else ends
    return rows.average(above, 1 / gaps) - rows.average(below, 1 / gaps), step


def slopes(
    fit: Fit,
    variables: Any = None,
    newdata: Any = None,
    *,
    by: Any = None,
    at: Mapping[str, Any] | None = None,
    weights: Any = None,
    groups: str | Mapping[str, str] = "own",
    type: str = "response",
    level: float = LEVEL,
    seed: Seed = None,
) -> pd.DataFrame:
    """The change of E[y] per unit of a numeric column, averaged over the rows with their weights.

    It is a derivative, except for a column that has two values or enters through a step or an
    infinitely steep curve. That gets a finite change per unit, whose step the table's notes give.
    A binomial outcome is taken per trial.

    Parameters
    ----------
    variables
        A column or a list of them; by default every numeric one in the model.
    newdata
        The rows to average over; the training rows by default.
    by
        A column or a Series, or a list of them, within whose values to average separately.
    at
        Columns and the values to give every row first, as in `average_predictions`.
    weights
        The rows' weights, as in `average_predictions`.
    groups
        What becomes of group effects, as in `predict`.
    type
        What changes, as in `predict`.
    level
        The probability between the outer quantiles.
    seed
        Repeats the references drawn for groups that the fit has not seen.
    """
    design, statistics = fit.design, Statistics(checks.level(level))
    numeric = [name for name in design.variables if not scenarios.is_categorical(design, name)]
    names = (
        numeric if variables is None else [variables] if isinstance(variables, str) else variables
    )
    if not (isinstance(names, list | tuple) and names and all(name in numeric for name in names)):
        expected = f"among the model's numeric columns {numeric} (`contrasts` compares levels)"
        checks.reject("variables", variables, expected)
    settings, newdata = averages.combinations(fit, newdata, at)
    averaging = Averaging.of(fit, newdata, by, weights, groups, type, seed)
    averaging.check_settable("at", *settings[0])
    names, found = list(dict.fromkeys(names)), []
    notes = averaging.notes("Change", " for one unit of the variable")
    for name, setting in product(names, settings):
        training = design.data[name].to_numpy(float)
        parts = (_slope(rows, name, training, setting) for rows in averaging.parts)
        draws, steps = zip(*parts, strict=True)
        found.append(statistics(np.vstack([*np.concatenate(draws, axis=-1)])))
        if step := next(filter(None, steps), None):
            notes.append(
                f"{name}: from a rise of {step:.6g}, not a derivative. For others, see contrasts()."
            )
    table = averaging.frame(_keys("variable", names, settings), found, statistics.columns)
    return noted(table, list(dict.fromkeys(notes)))


def contrasts(
    fit: Fit,
    variable: str,
    values: Any = None,
    newdata: Any = None,
    *,
    pairwise: bool = False,
    comparison: str = "difference",
    by: Any = None,
    at: Mapping[str, Any] | None = None,
    weights: Any = None,
    groups: str | Mapping[str, str] = "own",
    type: str = "response",
    level: float = LEVEL,
    seed: Seed = None,
) -> pd.DataFrame:
    """The average change of E[y] when every row's ``variable`` goes from one value to another.

    A binomial outcome is taken per trial.

    Parameters
    ----------
    variable
        A column of the model.
    values
        The baseline, then the values to compare with it. By default the levels of a factor, the two
        values of a binary column, or the quartiles of another number.
    newdata
        The rows to average over, with their weights; the training rows by default.
    pairwise
        Compare each value with every earlier one, not only with the first.
    comparison
        ``"difference"``, ``"ratio"`` or ``"odds_ratio"``, of the two averages.
    by
        A column or a Series, or a list of them, within whose values to average separately.
    at
        Columns and the values to give every row first, as in `average_predictions`.
    weights
        The rows' weights, as in `average_predictions`.
    groups
        What becomes of group effects, as in `predict`.
    type
        What changes, as in `predict`.
    level
        The probability between the outer quantiles.
    seed
        Repeats the references drawn for groups that the fit has not seen.
    """
    design, statistics = fit.design, Statistics(checks.level(level))
    checks.choice("variable", variable, design.variables)
    joint, what = COMPARISONS[checks.choice("comparison", comparison, COMPARISONS)]
    chosen = scenarios.chosen_values(design, variable, values, [0.25, 0.75])
    if len(chosen) < 2:
        checks.reject("values", values, "a baseline and at least one other value")
    pairs = [(0, j) for j in range(1, len(chosen))]
    if checks.flag("pairwise", pairwise):
        pairs = list(combinations(range(len(chosen)), 2))
        limits.check_limit(
            len(pairs), MOST_PAIRS, repr(variable), "pairs", "Choose fewer `values`."
        )
    settings, newdata = averages.combinations(fit, newdata, at)
    if variable in settings[0]:
        checks.reject("at", at, f"without {variable!r}, whose values go in `values`")
    newdata = with_columns(newdata, {variable: chosen[0]})
    averaging = Averaging.of(fit, newdata, by, weights, groups, type, seed)
    averaging.check_settable("variable", variable)
    averaging.check_settable("at", *settings[0])
    found = {}
    for k, setting in enumerate(settings):
        kept = dict[int, Array]()
        for pair in pairs:
            wanted = (j for j in pair if j not in kept)
            means = kept | {j: averaging.at({**setting, variable: chosen[j]}) for j in wanted}
            kept = means if pairwise else {0: means[0]}
            before, after = (means[j] for j in pair)
            found[pair, k] = statistics(np.vstack([*_compared(before, after, comparison)]))
    labels = [f"{_label(chosen[j])} {joint} {_label(chosen[i])}" for i, j in pairs]
    ordered = [found[key] for key in product(pairs, range(len(settings)))]
    table = averaging.frame(_keys("contrast", labels, settings), ordered, statistics.columns)
    return noted(table, averaging.notes(what))


def _keys(title: str, labels: Sequence[str], settings: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    rows = [(label, *own.values()) for label, own in product(labels, settings)]
    return pd.DataFrame(rows, columns=[title, *settings[0]])


def _compared(before: Array, after: Array, comparison: str) -> Array:
    if comparison == "difference":
        return after - before
    both, has_odds = np.array([before, after]), comparison == "odds_ratio"
    if (both <= 0).any() or (has_odds and (both >= 1).any()):
        needs = "probabilities" if has_odds else "positive means"
        raise GdparInputError(
            f'comparison="{comparison}" needs {needs}, but the averages run from '
            f'{np.nanmin(both):.3g} to {np.nanmax(both):.3g}. Use comparison="difference".',
            argument="comparison",
        )
    return after / before * ((1 - before) / (1 - after) if has_odds else 1)


def _label(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    with np.errstate(over="ignore"):
        single = np.float32(value)  # whose shortest text lacks the digits that widening adds
    return f"{float(str(single)) if float(single) == value and value % 1 else value:.12g}"
