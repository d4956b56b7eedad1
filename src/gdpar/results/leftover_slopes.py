"""A score test for variation in the groups' slopes that b and W leave unexplained.

Without free slopes all such variation has to pass through the reference, so b and W look surer
than they are. The test is that of a variance component at 0 (Lin, 1997), in the linearised model.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np
from scipy import special

from gdpar._util.arrays import Array
from gdpar._util.text import listing
from gdpar.errors import GdparInformationWarning
from gdpar.laplace.curvature import row_terms
from gdpar.linalg.cells import Sums
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.results.slope_variation import free_slopes, slope_columns
from gdpar.spec.formula_set import FormulaSet
from gdpar.spec.terms import parse_terms
from gdpar.spec.tree import Node
from gdpar.terms.blocks import Slot
from gdpar.terms.modulation import Modulation
from gdpar.terms.references import GroupReferences

SIZE = 0.01  # for all columns together


def score_test(
    score: Array,
    information: Array,
    group: Array,
    columns: Array,
    shared: Array,
    rate: Array,
    deviations: Array,
    variance: float,
    rows: float | None = None,
) -> Array:
    """For each of ``columns``, the p-value of its slope being the same in all groups.

    ``score`` and ``information`` are the rows' derivatives in their predictor. That depends on
    coefficients through ``shared``, and through ``rate`` on the groups' ``deviations``, whose prior
    has the given ``variance``. If the residuals also set σ, ``rows`` is their number.
    """
    by_group, weighted = Sums(group, len(deviations)), shared * information[:, None]
    precision = by_group(information * rate**2) + 1 / variance
    gradient = by_group(score * rate) - deviations / variance
    cross = by_group(weighted * rate[:, None])
    # The deviations are eliminated first, and then the coefficients, which `root` whitens.
    gram = weighted.T @ shared
    sizes = np.sqrt(gram.diagonal()) + 1e-150
    rest = gram - cross.T @ (cross / precision[:, None])
    eigenvalues, vectors = np.linalg.eigh(rest / sizes / sizes[:, None])
    root = vectors[:, (kept := eigenvalues > 1e-10)] / np.sqrt(eigenvalues[kept]) / sizes[:, None]
    step = (score @ shared - (gradient / precision) @ cross) @ root
    found = np.ones(columns.shape[1])
    for j, x in enumerate(columns.T):
        regression = by_group(information * rate * x) / precision
        own = np.maximum(by_group(information * x**2) - regression**2 * precision, 0)
        ties = (by_group(weighted * x[:, None]) - regression[:, None] * cross) @ root
        scores = by_group(score * x) - regression * gradient - ties @ step
        # The scores have the covariance diag(own) − ties·ties'.
        weights = 1 / (own + own.mean() + 1e-300)  # so that a few large groups do not rule
        own, ties = own * weights, ties * np.sqrt(weights)[:, None]
        lost = np.square(ties).sum(axis=1)
        trace = own.sum() - lost.sum()
        squares = own @ own - 2 * own @ lost + np.square(ties.T @ ties).sum()
        if not (trace > 1e-6 and squares > 0):
            continue
        degrees, statistic = trace**2 / squares, weights @ scores**2 * trace / squares
        if rows is None:  # Satterthwaite's χ²
            found[j] = special.chdtrc(degrees, statistic)
        elif (left := rows - kept.sum() - (1 - 1 / (precision * variance)).sum()) > degrees + 1:
            found[j] = special.betaincc(degrees / 2, (left - degrees) / 2, min(statistic / left, 1))
    return found


def p_values(likelihood: Likelihood, point: Array, slot: Slot) -> dict[str, float]:
    """`score_test` for the columns of b and W that vary inside groups and have no free slope."""
    model, point = likelihood.model, point[:, None]
    outcome = likelihood.outcomes[slot.spec.coordinate]
    rows, (references,) = outcome.rows, model.of_kind(GroupReferences, slot)
    if rows.group is None or not (named := slope_columns(model, slot, rows)):
        return {}
    columns = np.column_stack(list(named.values()))
    one_row = np.zeros((references.block.size, len(named)))
    one_row[rows.group] = columns
    tested = np.abs(columns - one_row[rows.group]).max(axis=0) > 1e-9 * np.ptp(columns, axis=0)
    for own in free_slopes(model, slot, rows, columns):
        tested &= ~own.loadings.any(axis=1)
    if not tested.any():
        return {}
    parts = outcome.predictors[slot.position].jacobian(point)
    (rate,) = (own.loadings for own in parts if own.block is references.block)
    assert rate is not None
    count = rows.counts.sum()
    with np.errstate(all="ignore"):
        terms = row_terms(outcome, point, None, [slot.position])
    if not all(np.isfinite(own).all() for own in terms):
        return {}
    found = score_test(
        terms.score.ravel(),
        np.maximum(terms.information.ravel(), 0),
        rows.group,
        columns[:, tested],
        np.hstack(
            [own.loadings for own in parts if own.index is None and own.loadings is not None]
        ),
        rate.ravel(),
        point[references.block.span, 0],
        math.exp(2 * point[references.scale.start, 0]),
        count if model.noise(slot.spec.coordinate) else None,
    )
    return dict(zip(np.array(list(named))[tested].tolist(), found.tolist(), strict=True))


def slope_warnings(
    fitted: Iterable[tuple[Likelihood, Array]], formula: str | FormulaSet
) -> Iterator[GdparInformationWarning]:
    """One warning for all likelihoods, each ``fitted`` at a point. It has a wider ``formula``."""
    tests = [
        (likelihood.model, term.slot, name, p)
        for likelihood, point in fitted
        for term in likelihood.model.of_kind(Modulation)
        for name, p in p_values(likelihood, point, term.slot).items()
    ]
    if not (failed := [test for test in tests if test[-1] * len(tests) < SIZE]):
        return
    slopes: dict[str | None, dict[str, None]] = {}
    for model, slot, name, _ in failed:
        own = slopes.setdefault(slot.spec.slot if slot.position else None, {})
        own |= dict.fromkeys(_expressions(model, slot, name))
    design = failed[0][0].design
    group = design._group
    assert group is not None
    bars = {
        slot: f"(0 + {' + '.join(own)} {'||' if len(own) > 1 else '|'} {group.text})"
        for slot, own in slopes.items()
    }
    names = list(dict.fromkeys(slot.prefix + name for _, slot, name, _ in failed))
    p = min(p for *_, p in failed) * len(tests)
    evidence = f"p = {p:.1g}" if p > 1e-4 else "p < 0.0001"
    wider = _widened(formula, bars)
    remedy = f"the formula {wider!r}"
    if wider is None:
        remedy = " and ".join(
            f"effects={f'~ {bar}'!r} in the amm_spec of {slot or 'the first slot'}"
            for slot, bar in bars.items()
        )
    yield GdparInformationWarning(
        f"The slopes of {listing(names, len(names))} vary between the levels of {group.label} "
        f"more than the reference explains (score test, {evidence}), so the intervals of a, b and "
        f"W are too narrow. Give the groups free slopes, with {remedy}.",
        formula=wider,
        p_value=p,
    )


def _widened(formula: str | FormulaSet, bars: dict[str | None, str]) -> str | FormulaSet | None:
    """None if a slot has no formula to take its term, since `amm` declares it."""
    if not isinstance(formula, FormulaSet):
        return f"{formula.strip()} + {bars[None]}" if set(bars) == {None} else None
    first, found = formula.param_names[0], dict(formula.formulas)
    for slot, bar in bars.items():
        found[slot or first] += f" + {bar}"
    return FormulaSet(found)


def _expressions(model: Model, slot: Slot, name: str) -> list[str]:
    """Slopes that cover the column ``name``. Centred, they leave the reference its meaning."""
    design, levels = model.design.slots[slot.index], model.design.levels
    terms = design.b if name in design.b.names else design.x
    formula, at = parse_terms(terms.formula), terms.names.index(name)
    for curve in terms.curves:
        if curve.start <= at < curve.start + curve.free:
            return [f"center({node.text})" for node in formula.smooths[curve.smooth].variables]

    def codings(node: Node) -> dict[str, str]:
        own = {f"{node.label}[{v}]": f"{node.text} == {v!r}" for v in levels.get(node.text, ())}
        return own or {node.label: node.text, f"{node.label}[True]": node.text}

    for term in formula.terms:
        for parts in product(*(codings(node).items() for node in term)):
            if ":".join(label for label, _ in parts) == name:
                texts = [f"({t})" if len(parts) > 1 and " " in t else t for _, t in parts]
                return [f"center({' * '.join(texts)})"]
    # A column of a basis or of other contrasts has no expression, so its whole term goes in.
    term = max(formula.terms, key=lambda own: (all(n.label in name for n in own), len(own)))
    if len(term) == 1 and term[0].text in levels:
        return [f"center({text})" for text in codings(term[0]).values()][1:]
    return [":".join(node.text for node in term)]
