"""What the audits of an empirical-Bayes fit against a full-Bayes one share."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.estimators.empirical.fit import EBFit
from gdpar.model.labels import by_label
from gdpar.results.fit import Fit
from gdpar.terms.blocks import Parameter

REFERENCES = ("theta_ref", "mu_theta_ref")
FEWEST_DRAWS = 100


def require_pair(eb_fit: Any, fb_fit: Any) -> tuple[str, ...]:
    """Refuse fits of different models or data. Returns notes on what else could part them."""
    if not isinstance(eb_fit, EBFit):
        checks.reject("eb_fit", eb_fit, "the result of gdpar_eb()")
    if not isinstance(fb_fit, Fit) or fb_fit.path != "bayes":
        checks.reject("fb_fit", fb_fit, 'the result of gdpar() with path="bayes"')
    for (what, one), (_, other) in zip(_traits(eb_fit), _traits(fb_fit), strict=True):
        if one != other:
            raise GdparInputError(
                f"`eb_fit` and `fb_fit` differ in their {what}. Fit the same model to the same "
                "data with both.",
                argument="fb_fit",
            )
    notes = []
    for name, fit in (("eb_fit", eb_fit), ("fb_fit", fb_fit)):
        if (draws := fit.posterior.values.shape[1]) < FEWEST_DRAWS:
            raise GdparInputError(
                f"`{name}` has {draws} draws, and the audit needs {FEWEST_DRAWS}. Raise "
                "`iter_sampling`.",
                argument=name,
            )
        notes += [f"`{name}`: {message}" for message in fit.diagnostics.messages[:1]]
    if eb_fit.problem.model.declared.to_state() != fb_fit.problem.model.declared.to_state():
        notes.append("The fits were given different priors, which may explain any difference.")
    return tuple(notes)


def _traits(fit: Fit) -> Iterator[tuple[str, Any]]:
    design, model = fit.design, fit.problem.model
    yield "outcomes", design.outcome_names
    yield "families", [(f.name, [link.name for link in f.links]) for f in model.families]
    yield "groups", (design.group_name, set(design.group_levels))
    yield "terms", set(fit.posterior.labels)
    yield "offsets", [sorted(slot.offsets) for slot in design.spec.slots]
    modulated = [slot for slot in model.slots if slot.spec.basis]
    yield "bases of W", [slot.spec.basis.to_state() for slot in modulated if slot.spec.basis]
    rows, data = fit.problem.rows, design.data
    if rows.group is not None:  # by label, since 1 and "1" name the same group
        data = data.assign(**{str(design.group_name): np.array(design.group_levels)[rows.group]})
    yield "data", row_hashes(data)
    yield "anchors of W", [f"{slot.anchor:.10g}" for slot in modulated]
    assert rows.y is not None
    amounts = enumerate([*rows.y, rows.weights, *(rows.known[n] for n in sorted(rows.known))])
    table = pd.DataFrame({k: 1.0 if values is None else values for k, values in amounts})
    yield "weights, trials or coding of the outcome", row_hashes(table)


def row_hashes(table: pd.DataFrame) -> bytes:
    """Equal for tables with the same rows, whatever their order and numeric types."""
    numbers = table.select_dtypes(["number", "bool"]).columns
    table = table.astype(dict.fromkeys(numbers, float))[sorted(table.columns)]
    return np.sort(pd.util.hash_pandas_object(table, index=False).to_numpy()).tobytes()


def is_lower_level(parameter: Parameter) -> bool:
    """Whether it belongs to ξ: a coefficient, scale or dispersion that all levels share."""
    return not (parameter.derived or parameter.name in REFERENCES or parameter.is_local)


def chosen(fit: Fit, wanted: Callable[[Parameter], bool]) -> list[str]:
    return [label for p in fit.posterior.parameters if wanted(p) for label in p.labels]


def draws_of(fit: Fit, labels: list[str]) -> Array:
    """(labels, draws)."""
    rows = by_label(fit.posterior.parameters)
    return np.reshape([rows[label] for label in labels], (-1, fit.posterior.values.shape[1]))


def effective(fit: Fit, labels: list[str]) -> Array:
    """For each parameter, how many independent draws the fit is worth, at most its own number."""
    mixing, at = fit.posterior.mixing, fit.posterior.labels.get_indexer(pd.Index(labels))
    return np.fmin(
        np.fmin(mixing["ess_bulk"], mixing["ess_tail"])[at], fit.posterior.values.shape[1]
    )
