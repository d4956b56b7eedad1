"""A fit's groupings, however they were declared, and the effects of their levels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.model.model import Model
from gdpar.results.tables import LEVEL, Statistics
from gdpar.terms.base import Term
from gdpar.terms.blocks import Parameter
from gdpar.terms.groups import INTERCEPT
from gdpar.terms.references import GroupReferences

if TYPE_CHECKING:
    from gdpar.results.fit import Fit


class LevelEffects(NamedTuple):
    """One effect of each of a grouping's ``levels``."""

    levels: Sequence[str]
    draws: Array  # (levels, draws)


def grouping_of(model: Model, term: Term) -> str | None:
    """The name of a term's levels, if they are an independent sample."""
    if isinstance(term, GroupReferences):
        return model.design.group_name
    return None if term.number is None else model.design.spec.effects[term.number][1].grouping


def grouped_terms(model: Model) -> dict[str, list[Term]]:
    """The terms of `group=`, of bars and of iid fields, by their grouping."""
    found: dict[str, list[Term]] = {}
    for term in model.terms:
        if name := grouping_of(model, term):
            found.setdefault(name, []).append(term)
    return found


def spreads(model: Model) -> Iterator[tuple[str, int, list[str]]]:
    """Each grouping, its number of levels, and the stems of its sds and then its correlations."""
    for name, terms in grouped_terms(model).items():
        found = [p for term in terms for p in term.parameters(model.start[:, None])]
        hypers = sorted((p for p in found if p.hyper), key=lambda p: "pair" in p.axes)
        count = max(len(_levels(p)) for p in found if p.is_local)
        yield name, count, [p.stem for p in hypers]


def _levels(parameter: Parameter) -> list[str]:
    return next(iter(parameter.axes.values()))


def level_effects(fit: Fit, group: str | None) -> dict[str, dict[str, LevelEffects]]:
    """The effects of the grouping ``group``, or of all, by grouping and by name."""
    model, values = fit.problem.model, fit.posterior.values
    if not (terms := grouped_terms(model)):
        raise GdparInputError("The fit has no group effects. Add a term such as (1 | g).")
    local = {p.stem: p for p in fit.posterior.parameters if p.is_local}
    found: dict[str, dict[str, LevelEffects]] = {}
    for name in terms if group is None else [checks.choice("group", group, terms)]:
        own = found[name] = {}
        for term in terms[name]:
            prefix = term.slot.prefix
            if isinstance(term, GroupReferences):
                own[prefix + "theta_ref"] = LevelEffects(term.levels, values[term.block.span])
                continue
            parameter = local[prefix + term.stem]
            levels, names = _levels(parameter), parameter.axes.get("term", [INTERCEPT])
            table = parameter.draws.reshape(len(levels), len(names), -1)
            for k, effect in enumerate(names):
                key = prefix + effect if prefix + effect not in own else parameter.stem
                own[key] = LevelEffects(levels, table[:, k])
    return found


def ranef(fit: Fit, group: str | None = None, *, level: float = LEVEL) -> pd.DataFrame:
    """Each level's departure from the population, on the link scale: mean, sd and quantiles.

    The index is (group, term, level). The term of ``group=`` is ``theta_ref``, less its mean.

    Parameters
    ----------
    group
        One grouping, which then leaves the index; by default all.
    level
        The probability between the outer quantiles.
    """
    statistics, tables = Statistics(checks.level(level)), {}
    for name, effects in level_effects(fit, group).items():
        for term, (levels, draws) in effects.items():
            pieces = np.array_split(draws, 1 + len(draws) // 256)
            table = np.vstack(list(map(statistics, pieces)))
            tables[name, term] = pd.DataFrame(table, pd.Index(levels), statistics.columns)
    found = pd.concat(tables, names=["group", "term", "level"])
    return found if group is None else found.droplevel("group")
