"""What a meta-analysis reports: each study, their mean, their spread, and a study to come."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar.data.intake import as_table, read_vector
from gdpar.errors import GdparInputError
from gdpar.families.known_error import KnownError
from gdpar.results.groupings import grouped_terms
from gdpar.results.new_group import NewGroup
from gdpar.results.plots.forest import plot_forest
from gdpar.results.population import Groups
from gdpar.results.predictive import Piece, Predictive, coordinate
from gdpar.results.tables import LEVEL, Statistics

if TYPE_CHECKING:
    from gdpar.results.fit import Fit


@dataclass(frozen=True, eq=False)
class MetaAnalysis(Displayed):
    """``studies`` has each estimate of the ``outcome``, with its standard error, the ends of its
    own ``level`` interval, and the posterior of the study's true effect.

    ``pooled`` has the posteriors of the mean effect, of the true effect in a new study, whose
    interval is the prediction interval, of the sd τ of true effects, and of Higgins's I².
    """

    studies: pd.DataFrame
    pooled: pd.DataFrame
    outcome: str
    level: float

    plot = plot_forest

    def _view(self) -> View:
        fields = {"outcome": self.outcome, "studies": len(self.studies)}
        return View("Meta-analysis", fields, {"": self.pooled, "Studies": self.studies})


def meta_analysis(
    fit: Fit,
    newdata: Any = None,
    *,
    labels: Any = None,
    coord: int | str | None = None,
    level: float = LEVEL,
    seed: Seed = None,
) -> MetaAnalysis:
    """The pooled effect, heterogeneity and prediction interval of a fit with ``y | se(s)``.

    Parameters
    ----------
    newdata
        The moderators at which to pool, averaged over its rows; the studies' own by default.
    labels
        A name for each study: a vector, or a column that the model uses. By default the levels of
        a grouping that has one for each row, or else the data's index.
    coord
        If there are several outcomes, one of them, by name or counted from 1.
    level
        The probability between the outer quantiles.
    seed
        Repeats the draws of true effects.
    """
    k, statistics = coordinate(fit, coord), Statistics(checks.level(level))
    generator, rows = checks.generator(seed), fit.problem.rows
    _require_levels(fit, k)
    effects = np.empty((len(rows), len(statistics.columns)))
    for stretch, pieces in Predictive.of(fit).blocks():
        effects[stretch] = statistics(_true_effects(pieces[k], generator))
    y, se, z = rows.response(k).y, rows.known["se"], ndtri((1 + level) / 2)
    studies = pd.DataFrame({"estimate": y, "se": se, "lower": y - z * se, "upper": y + z * se})
    studies[statistics.columns] = effects
    studies.index = _labels(fit, labels)
    mean, new, variance = _population(fit, newdata, k, generator)
    found = {"mean": mean, "new study": new, "tau": np.sqrt(variance)}
    found["I2"] = variance / (variance + _typical_variance(se, rows.counts))
    pooled = statistics.frame(np.array([*found.values()]), pd.Index([*found], name="quantity"))
    return MetaAnalysis(studies[rows.counts > 0], pooled, fit.design.outcome_names[k], level)


def _require_levels(fit: Fit, k: int) -> None:
    """The model must split an estimate into a true effect and its error."""
    family = fit.problem.model.families[k]
    if not isinstance(family, KnownError):
        raise GdparInputError(
            'A meta-analysis needs each study\'s standard error, as in "y | se(s, sigma=TRUE) ~ 1".'
        )
    if family.link != "identity" or family.is_partial:
        raise GdparInputError(
            "A meta-analysis needs the identity link, and estimates that are neither censored nor "
            "truncated. Use predict() for this fit."
        )
    if family.residual and family.key != "gaussian":
        raise GdparInputError(
            "Under student_t, sigma and the known error share one heavy tail, so a study has no "
            'true effect of its own. Write "y | se(s) ~ 1 + (1 | study)".'
        )


def _between(piece: Piece) -> Array:
    """The variance that a residual σ gives to true effects."""
    if "sigma" not in piece.family.slots:
        return np.zeros((1, 1))
    return np.asarray(piece.family.links[1].inverse(piece.etas[1])) ** 2


def _true_effects(piece: Piece, generator: np.random.Generator) -> Array:
    """A residual σ has the studies' deviations integrated out, so they are drawn here."""
    mean, between, within = piece.etas[0], _between(piece), piece.response.known["se"] ** 2
    share = between / (between + within)
    noise = generator.standard_normal(mean.shape)
    return mean + share * (piece.y - mean) + np.sqrt(share * within) * noise


def _population(fit: Fit, newdata: Any, k: int, generator: np.random.Generator) -> Array:
    """Draws of the mean effect, a new study's, and the variance of true effects."""
    groups = Groups.read(fit, "average")
    table = None if newdata is None else groups.completed(as_table(newdata, "newdata"))
    base = groups.predictive(fit, table, counted=False)
    new = groups.new_group(base) or NewGroup(base, [])
    shares = base.rows.counts / base.rows.counts.sum()
    *normals, residual = generator.standard_normal((new.size + 1, base.draws))
    found = np.zeros((3, base.draws))
    for stretch, at in new.blocks():
        mean = (piece := at(np.zeros(new.size))[k]).etas[0]
        drawn = at(np.array(normals))[k]
        steps = sum((at(unit)[k].etas[0] - mean) ** 2 for unit in np.eye(new.size))
        own = mean, drawn.etas[0] + np.sqrt(_between(drawn)) * residual, steps + _between(piece)
        found += [shares[stretch] @ values for values in own]
    return found


def _typical_variance(se: Array, counts: Array) -> float:
    """Higgins and Thompson's (2002), which for one study is its own."""
    if not se.all() or counts.sum() <= 1:
        return float(se.min() ** 2)
    total, squares = counts @ se**-2, counts @ se**-4
    return float((counts.sum() - 1) * total / (total**2 - squares))


def _labels(fit: Fit, labels: Any) -> pd.Index:
    data, design = fit.design.data, fit.design
    if labels is None:
        groups = Groups.read(fit, "own")
        columns = (name for own in grouped_terms(groups.model) for name in groups.columns_of(own))
        labels = next((name for name in columns if data[name].is_unique), None)
        if labels is None:
            return data.index
    if isinstance(labels, str):
        if labels not in data:
            expected = f"a column that the model uses, or a vector such as data[{labels!r}]"
            checks.reject("labels", labels, expected)
        return pd.Index(data[labels])
    is_whole = not isinstance(labels, pd.Series) and np.size(labels) > len(data)
    if is_whole and np.size(labels) == len(data) + len(design.dropped):
        labels = np.asarray(labels)[design.kept]
    return pd.Index(read_vector("labels", labels, data.index))
