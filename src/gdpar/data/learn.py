"""Check the training data and learn the design from them."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar._util.text import listing
from gdpar.data import groups
from gdpar.data.columns import ColumnLayout, Levels, learn_levels
from gdpar.data.design import Design, SlotDesign, outcome_values
from gdpar.data.effects import (
    Reading,
    check_distinct,
    check_group,
    check_not_absorbed,
    learn_effects,
)
from gdpar.data.evaluate import Evaluator
from gdpar.data.intake import as_table, refuse_gaps
from gdpar.data.outcomes import coding_of
from gdpar.data.request import (
    Request,
    covariates,
    formulas,
    offset_of,
    predictors,
    slot_terms,
)
from gdpar.data.response import check_informative, check_response, warn_of_misreadings
from gdpar.data.rows import Rows, SlotRows
from gdpar.data.scaling import Scaling, Terms, from_origin, learn_terms
from gdpar.errors import GdparInputError, GdparWarning, warn
from gdpar.families.base import Family
from gdpar.families.categorical import Multinomial
from gdpar.families.cox import Cox
from gdpar.families.response import Response
from gdpar.linalg.indexed import dense_part
from gdpar.spec.model import ModelSpec
from gdpar.spec.terms import check_nothing_idle, names_in, parse_expression
from gdpar.spec.tree import Node

NA_ACTION = "raise"
_DROP = 'Correct them, or pass na_action="drop" to leave those rows out.'
# Dropping rows changes summaries such as min(x), which can make further rows undefined.
_PASSES = 4
# Fractional weights with a mean outside this range are unlikely to be meant as counts of rows.
_USUAL_WEIGHTS = (0.2, 20)


def learn_design(
    spec: ModelSpec,
    data: Any,
    families: Sequence[Family],
    *,
    group: str | None = None,
    group_covariates: str | None = None,
    weights: Any = None,
    trials: Any = None,
    na_action: str = NA_ACTION,
    autoscale: bool = True,
    draws: int = 0,
    sizes: Mapping[Any, Any] | None = None,
) -> tuple[Design, Rows]:
    """The design of ``spec`` on ``data``, and the training rows. Each outcome has one family.

    A model that is too large, or would be with so many ``draws``, is refused before any matrix.
    ``sizes`` are the k of smooths that give none, by their text, and the sizes that declared
    effects asked for, by their number.
    """
    checks.choice("na_action", na_action, ("raise", "drop"))
    autoscale = checks.flag("autoscale", autoscale)
    table = as_table(data)
    grouping = groups.group_expression(group, table.columns)
    if grouping and not all(slot.has_intercept or slot.pinned for slot in spec.slots):
        raise GdparInputError(
            "`group` gives each group an intercept, theta_ref, so no formula can be without one. "
            f"Drop the 0 or -1, or write (1 | {grouping.text}) in place of `group`.",
            argument="group",
        )
    described = _group_terms(group_covariates, grouping)
    outcomes = _outcomes(spec, families, trials)
    nodes = [*predictors(spec), *described, *filter(None, [grouping])]
    amounts = {"weights": weights, "trials": trials}
    request = Request(nodes, outcomes, amounts, table.columns, spec.additions)
    evaluator, dropped = complete_rows(request, table, na_action)
    evaluator.sizes = sizes or {}
    w, known = request.amounts("weights", evaluator), request.known(evaluator)
    if w is not None:
        _check_weights(w)
    coding, y = _learn_outcomes(outcomes, families, evaluator, w, known)
    is_surv = "event" in dict(spec.additions)
    for node, family, values in zip(outcomes, families, y, strict=True):
        warn_of_misreadings(node.label, family, Response(values, w, known), is_surv)
    codes, group_levels = groups.assign(grouping, evaluator, ()) if grouping else (None, ())
    levels = learn_levels([*(n for s in spec.slots for n in slot_terms(s)), *described], evaluator)
    layouts = lay_out(spec, levels, evaluator, w)
    _check_size(spec, layouts, len(group_levels), draws)
    slots, slot_rows = learn_slots(spec, layouts, evaluator, w, autoscale)
    for slot, columns in zip(slots, slot_rows, strict=True):
        for terms, matrix in zip(slot.parts(), (columns.a, columns.b, columns.x), strict=True):
            _check_not_constant(terms, matrix)
    z_terms = z = None
    if group_covariates and grouping and codes is not None and described:
        z_terms, z = _learn_groups(group_covariates, grouping, codes, levels, evaluator, autoscale)
    arguments = {"group": group, "group_covariates": group_covariates}
    arguments |= {name: _argument(request, name) for name in request.per_row}
    design = Design(
        *(spec, slots, z_terms, z, group_levels, coding, levels, evaluator.memory),
        data=evaluator.sample.to_frame(),
        kept=evaluator.sample.positions,
        dropped=dropped,
        arguments={**arguments, "na_action": na_action, "autoscale": autoscale},
        effects=learn_effects(spec, families, Reading(evaluator, levels), w, codes),
    )
    rows = design.located(Rows(design.data.index, slot_rows, y, w, known, codes, z), evaluator)
    if grouping:
        check_group(spec, families, rows, grouping.label)
    _check_strata(spec, families, [grouping] if grouping else [])
    check_distinct(spec, rows, design.group_name)
    check_not_absorbed(spec, rows, [slot.a.free for slot in slots])
    return design, rows


def _check_strata(spec: ModelSpec, families: Sequence[Family], grouping: list[Node]) -> None:
    """A stratum needs a level of the hazard, as well as the shape that the later slots give."""
    for k, family in enumerate(families):
        if isinstance(family, Cox):
            first, *later = (slot for slot in spec.slots if slot.coordinate == k)
            indices = (node for effect in first.effects for node in effect.indices)
            read = names_in([*slot_terms(first), *indices, *grouping])
            strata = names_in(node for slot in later for node in slot_terms(slot))
            if lacking := [name for name in strata if name not in read]:
                warn(
                    GdparWarning(
                        f"`baseline` lets {listing(lacking, len(lacking))} change the shape of the "
                        "hazard, but not its level. For strata, add that to the first formula too."
                    )
                )


def _check_size(
    spec: ModelSpec, layouts: dict[str, ColumnLayout], n_groups: int, draws: int
) -> None:
    """Count what every estimator has: the coefficients, the references and the groups' scales."""
    grouped = sum(slot.modelled for slot in spec.slots) if n_groups else 0
    columns = sum(layouts[formula].width for slot in spec.slots for formula in formulas(slot))
    limits.check_model_size(columns + len(spec.slots) + grouped, n_groups, grouped, draws)


def _check_weights(weights: Array) -> None:
    if not weights.any():
        raise GdparInputError("Every weight is 0, so no row is left.", argument="weights")
    mean = weights[weights > 0].mean()
    if not _USUAL_WEIGHTS[0] <= mean <= _USUAL_WEIGHTS[1] and (weights % 1).any():
        warn(
            GdparWarning(
                f"`weights` count rows, so these {len(weights):,} rows weigh as "
                f"{weights.sum():.4g}, and intervals are as wide as for that many. If they are "
                "relative or survey weights, divide them by their mean."
            )
        )


def _argument(request: Request, name: str) -> Any:
    """One number for all rows stays a number, since it also holds for new rows."""
    given = request.per_row[name]
    return float(given) if pd.api.types.is_number(given) else request.column_of(name)


def _group_terms(formula: Any, grouping: Node | None) -> list[Node]:
    if formula is None:
        return []
    if not (isinstance(formula, str) and formula.lstrip().startswith("~")):
        checks.reject("group_covariates", formula, 'a one-sided formula such as "~ z"')
    if grouping is None:
        raise GdparInputError('`group_covariates` needs groups, as in group="~ site".')
    check_nothing_idle(formula)
    return covariates(formula)


def _outcomes(spec: ModelSpec, families: Sequence[Family], trials: Any) -> list[Node]:
    counted = [family.name for family in families if family.needs_trials]
    if counted and trials is None:
        raise GdparInputError(
            f"The {counted[0]} family needs `trials`: a column name, a vector or one number.",
            argument="trials",
        )
    if trials is not None and not counted:
        raise GdparInputError(
            '`trials` needs family="binomial", or one like it, such as "beta_binomial".',
            argument="trials",
        )
    return list(map(parse_expression, spec.outcomes))


def complete_rows(
    request: Request, table: pd.DataFrame, na_action: str, remedy: str = _DROP
) -> tuple[Evaluator, pd.Index]:
    """An evaluator that has learned on the rows without gaps, and the labels of the others."""
    sample, gaps = request.read(table, table.columns)
    dropped = sample.positions[:0]
    for _ in range(_PASSES):
        if not gaps:
            evaluator = Evaluator(sample)
            gaps = evaluator.gaps(request.nodes)
            if not gaps:
                return evaluator, table.index[np.sort(dropped)]
        if na_action == "raise":
            refuse_gaps(gaps, sample.index, remedy)
        incomplete = np.logical_or.reduce(list(gaps.values()))
        if incomplete.all():
            refuse_gaps(gaps, sample.index, "No complete row is left. Remove those terms.")
        dropped = np.concatenate([dropped, sample.positions[incomplete]])
        last, sample, gaps = list(gaps), sample.without(incomplete), {}
    raise GdparInputError(
        f"{listing(last, len(last))} stays undefined in some rows however many are dropped. "
        "Compute it as a column of the data."
    )


def _learn_outcomes(
    nodes: list[Node],
    families: Sequence[Family],
    evaluator: Evaluator,
    weights: Array | None,
    known: dict[str, Array],
) -> tuple[tuple[tuple[str, ...] | None, ...], tuple[Array, ...]]:
    pairs = list(zip(nodes, families, strict=True))
    coding = tuple(coding_of(node, family, evaluator) for node, family in pairs)
    y = tuple(outcome_values(*pair, evaluator) for pair in zip(nodes, coding, strict=True))
    counts = [values for values, family in zip(y, families, strict=True) if family.needs_trials]
    if len(counts) == len(y) == 2 and (counts[0] + counts[1] == known["trials"]).all():
        raise GdparInputError(
            "The two outcomes add up to `trials`. Write cbind(successes, failures) without "
            "`trials`, or the successes alone with it.",
            argument="trials",
        )
    for (node, family), values in zip(pairs, y, strict=True):
        response = Response(values, weights, known)
        check_response(node.label, family, response, evaluator.index)
        check_informative(node.label, response)
        if not (response.censored.any() or "se" in known or isinstance(family, Multinomial)):
            _check_varies(node.label, values, weights, response.read_by(family).get("trials"))
    return coding, y


def _check_varies(name: str, y: Array, weights: Array | None, trials: Array | None) -> None:
    seen = y if weights is None else y[weights > 0]
    if np.ptp(seen) == 0 and (trials is None or seen[0] == 0 or np.ptp(trials) == 0):
        raise GdparInputError(
            f"The outcome {name!r} is constant: every row has {seen[0]:g}. A model needs rows "
            "whose outcomes differ.",
            column=name,
        )


def _check_not_constant(terms: Terms, matrix: Array) -> None:
    matrix, places = dense_part(matrix), np.arange(len(terms.names))[terms.places]
    suspects = np.flatnonzero(matrix[0] == 0)
    if constant := [terms.names[places[j]] for j in suspects if not matrix[:, j].any()]:
        raise GdparInputError(
            f"{listing(constant, len(constant))} is constant over the {len(matrix):,} rows, so its "
            f"effect cannot be told from theta_ref. Remove it from the model.",
            column=constant[0],
        )


def lay_out(
    spec: ModelSpec, levels: Levels, evaluator: Evaluator, weights: Array | None
) -> dict[str, ColumnLayout]:
    """The columns that each distinct formula will have."""
    layouts = {
        f: ColumnLayout(f, levels, evaluator, weights)
        for f in {f: 0 for s in spec.slots for f in formulas(s)}
    }
    cells = len(evaluator.index) * sum(layout.width for layout in layouts.values())
    limits.check_limit(
        cells, limits.DESIGN_CELLS, "The design", "cells", "Use fewer rows or terms."
    )
    return layouts


def learn_slots(
    spec: ModelSpec,
    layouts: dict[str, ColumnLayout],
    evaluator: Evaluator,
    weights: Array | None,
    autoscale: bool,
) -> tuple[tuple[SlotDesign, ...], tuple[SlotRows, ...]]:
    """Each slot's terms and columns. Slots with the same formula share one matrix."""
    modulated = {formula for slot in spec.slots for formula in formulas(slot)[1:]}

    @cache
    def learn(formula: str, scaling: Scaling) -> tuple[Terms, Array]:
        layout = layouts[formula]
        is_indexed = scaling == "whiten" and formula not in modulated
        built = layout.build(layout.large_factors(weights) if is_indexed else ())
        return learn_terms(formula, *built, layout.blocks(), scaling, weights, layout.curves)

    scalings: tuple[Scaling, ...] = ("whiten",) * 3 if autoscale else ("centre", "centre", "sd")
    slots, rows = [], []
    for slot in spec.slots:
        a, b, x = map(learn, formulas(slot), scalings)
        if slot.pinned:
            a = from_origin(*a, layouts[a[0].formula].build()[1])
        slots.append(SlotDesign(a[0], b[0], x[0]))
        rows.append(SlotRows(a[1], b[1], x[1], offset_of(slot, evaluator)))
    return tuple(slots), tuple(rows)


def _learn_groups(
    formula: str, group: Node, codes: Array, levels: Levels, evaluator: Evaluator, autoscale: bool
) -> tuple[Terms, Array]:
    nodes = covariates(formula)
    names = names_in(nodes, evaluator.sample.columns)
    heads, order = groups.one_row_each(evaluator, names, codes, group.label)
    heads.gaps(nodes)
    ColumnLayout(formula, levels, evaluator)  # learns the coding, which `heads` only applies
    layout = ColumnLayout(formula, levels, heads)
    scaling: Scaling = "whiten" if autoscale else "sd"
    terms, values = learn_terms(formula, *layout.build(), layout.blocks(), scaling, None)
    _check_not_constant(terms, values)
    return terms, values[order]
