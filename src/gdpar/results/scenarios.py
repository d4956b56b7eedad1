"""Predictions for rows whose covariates have been set to other values."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar.data.columns import ColumnLayout
from gdpar.data.design import Design
from gdpar.data.evaluate import Evaluator
from gdpar.data.intake import refuse_gaps
from gdpar.data.request import Request, covariates, slot_terms
from gdpar.errors import GdparInputError
from gdpar.results import increments
from gdpar.results.predictive import Predictive, read_rows
from gdpar.spec.terms import names_in, parse_expression
from gdpar.terms.blocks import by_level

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

GRID = 50
MAX_VALUES = 1_000


def group_columns(design: Design) -> list[str]:
    return names_in(filter(None, [design._group]), design.data.columns)


def _picking_columns(design: Design) -> list[set[str]]:
    """For each declared effect, the columns whose change moves a row to another level or node.

    A covariate that also labels groups, as in ``trt + (1 | block/trt)``, is changed with each
    row's group held, since a group's effect is no part of the covariate's.
    """
    terms = names_in(
        (n for slot in design.spec.slots for n in slot_terms(slot)), design.data.columns
    )
    return [
        set(effect.index_columns).difference(terms if effect.grouping else ())
        for _, effect in design.spec.effects
    ]


def picking_columns_of(design: Design, grouping: str) -> set[str]:
    """The columns whose change moves a row to another level of a grouping."""
    pairs = zip(design.spec.effects, _picking_columns(design), strict=True)
    own = group_columns(design) if grouping == design.group_name else []
    return set(own).union(*(columns for (_, e), columns in pairs if e.grouping == grouping))


def field_columns(design: Design) -> list[str]:
    return sorted(set().union(*_picking_columns(design)))


def group_covariate_columns(design: Design) -> list[str]:
    terms = design.group_covariates
    return names_in(covariates(terms.formula), design.data.columns) if terms else []


def is_categorical(design: Design, name: str) -> bool:
    """Whether the model knows the column only at the values that it has seen."""
    column = design.data[name]
    if column.dtype.kind not in "iuf" or name in (*group_columns(design), *field_columns(design)):
        return True
    return any(
        names_in([parse_expression(text)], design.data.columns) == [name]
        and column.nunique() <= len(levels)
        for text, levels in design.levels.items()
    )


def seen_values(design: Design, name: str) -> list[Any]:
    return design.data[name].drop_duplicates().sort_values().tolist()


def listed(argument: str, values: Any) -> list[Any]:
    if not (pd.api.types.is_list_like(values) and len(found := list(values))):
        checks.reject(argument, values, "a list of values")
    return found


def chosen_values(
    design: Design, name: str, given: Any, quantiles: list[float] | None
) -> list[Any]:
    """The ``given`` values, else the levels, else the ``quantiles``, else a grid."""
    column = design.data[name]
    if given is not None:
        found = listed("values", given)
    elif is_categorical(design, name) or column.nunique() <= 2:
        found = seen_values(design, name)
    elif quantiles is None and column.nunique() <= GRID and increments.has_steps(design, name):
        found = seen_values(design, name)  # an even grid would miss I(x == 3)
    elif quantiles is None:
        found = _grid(column.to_numpy(float)).tolist()
    else:
        found = column.quantile(quantiles, interpolation="nearest").drop_duplicates().tolist()
        found = found if len(found) > 1 else column.quantile([0, 1]).tolist()
    limits.check_limit(len(found), MAX_VALUES, repr(name), "values", "Choose some of them.")
    return found


def _grid(values: Array) -> Array:
    """Even, unless one step would skip a third of the values: then it is denser among them."""
    distinct = np.unique(values)
    even = np.linspace(distinct[0], distinct[-1], GRID)
    if np.histogram(distinct, even)[0].max() <= max(len(distinct) / 3, 2):
        return even
    places = (distinct - even[0]) / np.ptp(even) + np.linspace(0, 1, len(distinct))
    return np.interp(np.linspace(0, 2, GRID), places, distinct)


def settings(design: Design, at: Any) -> dict[str, Any]:
    """The argument ``at``, whose keys are columns of the model."""
    if not isinstance(at := {} if at is None else at, Mapping):
        checks.reject("at", at, "a dict from columns to values")
    return {checks.choice("at", name, design.variables): value for name, value in at.items()}


def changed(fit: Fit, base: Predictive, table: pd.DataFrame, name: str | None) -> Predictive:
    """``base`` on ``table``, which holds its rows with other values in any column ``name``.

    Each row has one trial, and each group keeps its own deviation from the mean of the references.
    """
    design = fit.design
    rows = read_rows(design, fit.problem.rows, table, counted=False)
    effects, fresh = [], dict(base.fresh)
    every = zip(
        design.spec.effects, _picking_columns(design), rows.effects, base.rows.effects, strict=True
    )
    for (_, effect), picking, new, old in every:
        if name in picking and new.unseen:
            raise GdparInputError(
                f"A contrast in {name!r} compares levels and times that the fit has seen. For "
                "others, use predict().",
                argument="values",
            )
        is_held = name not in picking and bool(effect.indices)
        effects.append(replace(old, loadings=new.loadings) if is_held else new)
    rows = replace(rows, effects=tuple(effects))
    for term in base.model.terms:
        if term.number is not None and not design.spec.effects[term.number][1].indices:
            # One seed, so that every scenario sees the same function beyond the data.
            fresh |= term.unseen(base.values, rows, np.random.default_rng(term.number))
    base = replace(base, fresh=fresh)
    if name in group_columns(design):
        if rows.unseen_levels:
            checks.reject("values", list(rows.unseen_levels), f"levels of {name!r} in the fit")
        return replace(base, rows=rows)
    rows = replace(base.rows, slots=rows.slots, known=rows.known, effects=rows.effects)
    return with_group_covariates(replace(base, rows=rows), design, table)


def group_covariate_values(design: Design, table: pd.DataFrame) -> Array:
    """The internal group covariates of each row of ``table``."""
    terms = design.group_covariates
    assert terms is not None
    nodes = covariates(terms.formula)
    sample, gaps = Request(nodes, [], {}).read(table, design.data.columns)
    evaluator = Evaluator(sample, design.memory)
    refuse_gaps(gaps or evaluator.gaps(nodes), sample.index, "Correct or remove those rows.")
    return terms.internal(ColumnLayout(terms.formula, design.levels, evaluator).build()[1])


def with_group_covariates(base: Predictive, design: Design, table: pd.DataFrame) -> Predictive:
    """Move each row's reference by γ times the change of its group covariates in ``table``."""
    terms, rows = design.group_covariates, base.rows
    if terms is None or rows.group is None or rows.group_covariates is None:
        return base
    columns = group_covariate_values(design, table)
    # Each pair of a group and its new covariates becomes a new level with that group's deviation.
    cells, codes = np.unique(np.column_stack([rows.group, columns]), axis=0, return_inverse=True)
    known, fresh = len(design.group_levels), dict(base.fresh)
    for block in filter(None, (slot.deviations for slot in base.model.slots)):
        fresh[block] = by_level(block, 1, base.values, base.fresh)[:, cells[:, 0].astype(int)]
    moved = np.vstack([rows.group_covariates[:known], cells[:, 1:]])
    rows = replace(rows, group=known + codes.ravel(), group_covariates=moved)
    return replace(base, rows=rows, fresh=fresh)


def in_typical_group(base: Predictive) -> Predictive:
    """Every group's reference at its mean, given the group's covariates."""
    return base.without([slot.deviations for slot in base.model.slots if slot.deviations])


def at_typical_nodes(base: Predictive, design: Design, named: Collection[str]) -> Predictive:
    """Every field and group effect at 0, unless a column that picks its level is ``named``."""
    picking, blocks = _picking_columns(design), []
    for term in base.model.terms:
        if (number := term.number) is None or not design.spec.effects[number][1].indices:
            continue
        if picking[number].isdisjoint(named):
            blocks += [own.block for own in term.columns(base.rows)]
    return base.without(blocks)
