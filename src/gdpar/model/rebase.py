"""Recombine a design's columns, so that a coefficient with a rule is one of the model's values.

Centring and whitening mix the coefficients. A written prior is for one in the user's units, and
a horseshoe for one on its own standardised column.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.design import Design
from gdpar.data.rows import Rows
from gdpar.data.scaling import Terms, recentred
from gdpar.errors import GdparInputError
from gdpar.families.base import Family
from gdpar.families.ordinal import Ordinal
from gdpar.linalg.indexed import dense_part, with_dense_part
from gdpar.spec.prior import Prior
from gdpar.terms.rules import Plain, plain_parts, prefix_of, reference_stem, written_intercept
from gdpar.terms.thresholds import threshold_priors


def rebased(
    design: Design, rows: Rows, families: Sequence[Family], prior: Prior
) -> tuple[Design, Rows]:
    """The same likelihood. Where `Intercept` has a prior, the columns are no longer centred."""
    if not prior.coefs and prior.shrink in (None, "ridge"):
        return design, rows
    slots, slot_rows, gammas, uncentred = list(design.slots), list(rows.slots), [], []
    for i, spec in enumerate(design.spec.slots):
        prefix = prefix_of(design, families, i)
        is_at_zero = spec.modelled and spec.has_intercept and written_intercept(prior, prefix)
        if is_at_zero:
            _require_intercept(design, families[spec.coordinate], i, prefix)
        uncentred += [bool(is_at_zero)] * spec.modelled
        for role, plain in plain_parts(design, prior, i, prefix).items():
            if role == "gamma":
                gammas.append(plain)
                continue
            name = "x" if role == "W" else role
            terms, columns = _apart([plain], getattr(rows.slots[i], name), rows.weights)
            if is_at_zero:
                terms, columns = _uncentred(terms, columns)
            slots[i] = replace(slots[i], **{name: terms})  # type: ignore[arg-type]
            slot_rows[i] = replace(slot_rows[i], **{name: columns})
    design, rows = replace(design, slots=tuple(slots)), replace(rows, slots=tuple(slot_rows))
    if not gammas or rows.group_covariates is None:
        return design, rows
    terms, columns = _apart(gammas, rows.group_covariates, None)
    if all(uncentred):
        terms, columns = _uncentred(terms, columns)
    elif any(uncentred):
        raise GdparInputError(
            "All slots share the columns of `group_covariates`, so either each Intercept has a "
            'prior or none has. Write one for each, or give one to "mu_theta_ref".',
            argument="prior",
        )
    design = replace(design, group_covariates=terms, group_values=columns)
    return design, replace(rows, group_covariates=columns)


def _require_intercept(design: Design, family: Family, index: int, prefix: str) -> None:
    """Refuse a prior for `Intercept` where that is not one of the model's values."""
    spec = design.spec.slots[index]
    if spec.b or spec.basis:
        raise GdparInputError(
            f"b and W read the reference at the columns' means, so {prefix}Intercept is "
            f"computed from it and takes no prior. Give one to {prefix}"
            f"{reference_stem(design)}.",
            argument="prior",
        )
    if isinstance(family, Ordinal) and spec.slot == family.slots[0]:
        raise GdparInputError(
            f"Ordered levels have thresholds and no {prefix}Intercept. "
            + threshold_priors(prefix, reference_stem(design)),
            argument="prior",
        )


def _uncentred(terms: Terms, columns: Array) -> tuple[Terms, Array]:
    return recentred(terms, columns, 0 * terms.means)


def _apart(uses: list[Plain], columns: Array, weights: Array | None) -> tuple[Terms, Array]:
    """New terms and internal ``columns``, for all ``uses`` of the same terms."""
    terms, transform = uses[0].terms, uses[0].terms.transform
    written, shrunk = np.zeros((2, len(transform)), dtype=bool)
    for plain in uses:
        pool = np.zeros_like(shrunk)
        pool[: terms.free] = plain.by_column([rule == "ridge" for rule in plain.rules])
        written[: terms.free] |= plain.by_column(plain.is_written)
        shrunk[: terms.free] |= plain.by_column([rule == "horseshoe" for rule in plain.rules])
        # A ridge keeps a term's white columns, so that no level is special, unless it splits one.
        if pool.any():
            shrunk |= pool & transform[:, ~pool].any(axis=1)
    if not (ruled := written | shrunk).any():
        return terms, columns
    if any(ruled[span].any() for span in terms.indexed):
        terms, columns = replace(terms, transform=np.asarray(transform)), np.asarray(columns)
    at = terms.places
    core, dense = _recombined(terms.core, dense_part(columns), written[at], shrunk[at], weights)
    return terms.with_core(core, terms.indexed), with_dense_part(columns, dense)


def _recombined(
    transform: Array, columns: Array, written: Array, shrunk: Array, weights: Array | None
) -> tuple[Array, Array]:
    own = np.flatnonzero(written | shrunk)
    sizes, change = np.linalg.norm(transform, axis=1), np.eye(len(transform))
    change[own] = transform[own] / sizes[own, None]
    inverse = np.linalg.inv(change)
    factors = np.where(written, 1 / sizes, 1.0)
    if (shrunk := shrunk & ~written).any():
        raw = columns @ np.linalg.inv(transform / sizes[:, None])[:, shrunk]
        factors[shrunk] = np.average(raw**2, axis=0, weights=weights) ** -0.5
    inverse *= factors
    found = transform @ inverse
    found[own] = 0  # exactly, so that a constant stays one
    found[own, own] = np.where(written, 1.0, sizes * factors)[own]
    return found, columns @ inverse
