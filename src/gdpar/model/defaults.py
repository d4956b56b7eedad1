"""What a model learns from the data before fitting: centres, units, anchors and default priors.

The result has one entry per slot under each key, and is saved with a fit, which therefore does
not depend on these rules.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.design import Design
from gdpar.data.request import formulas
from gdpar.data.rows import Rows
from gdpar.families.base import Family
from gdpar.families.categorical import Categorical
from gdpar.families.levels import Levelled
from gdpar.families.ordinal import Ordinal
from gdpar.families.start import start_of
from gdpar.linalg.cells import Cells
from gdpar.linalg.indexed import IndexedMatrix, beside, dense_part
from gdpar.model import default_prior, level_priors, w_basis
from gdpar.model.anchors import read_anchors
from gdpar.model.default_prior import Information, Regression
from gdpar.model.pilot import Observed, fit_pilot, spread_between
from gdpar.spec.model import ModelSpec
from gdpar.spec.prior import Prior
from gdpar.terms import priors
from gdpar.terms.blocks import Role
from gdpar.terms.coefficients import columns_of
from gdpar.terms.rules import Plain, plain_parts, prefix_of

COMPONENTS: tuple[Role, ...] = ("a", "b", "W")


def calibrate(
    design: Design,
    families: Sequence[Family],
    rows: Rows,
    prior: Prior,
    anchor: Any,
    flat: bool = False,
) -> dict[str, list]:
    """What ``rows`` teach each slot. With ``flat``, plain coefficients are to have no prior.

    - "centre", "spread", "anchor": the slot's moment estimate, the outcome's sd, and W's anchor.
    - "ridge": those of "a", "b" and "W" whose plain coefficients share a learned scale.
    - "whitening": how W's basis is recombined, if it is. Its last "curved" ones share a scale.
    - "precision": joint normal priors, each with its "roles", "matrix" and the "sd" of a
      pseudo-observation. The matrix is over the roles' plain internal columns that have no rule,
      in that order. So is the "mean", which only a slot without an intercept has. With large
      factors, the lower "cells" of the matrix stand in its place.
      A "start", if there is one, is the reference and those coefficients at the pilot fit.
    - "reference": the default prior of θ or of a constant; see `priors.Default`.
    - "tau": the scale of the default prior of the references' spread.
    """
    spec, (centres, spreads) = design.spec, _centres_and_spreads(families, rows)
    anchors = read_anchors(anchor, design, families, centres, prior)
    learned: dict[str, list] = {"centre": centres, "spread": spreads, "anchor": anchors}
    if rows.weights is not None and not rows.weights.all():
        rows = rows.take(rows.weights > 0)
    slots = range(len(spec.slots))
    places = [(family, position) for family in families for position in range(len(family.slots))]
    plain = [plain_parts(design, prior, i, prefix_of(design, families, i)) for i in slots]
    learned |= {
        "ridge": [[] if flat else _ridge(own, rows, prior) for own in plain],
        "whitening": [None for _ in slots],
        "curved": [0 for _ in slots],
        "precision": [[] for _ in slots],
        "reference": [priors.literal_reference(*places[i], spec.slots[i].modelled) for i in slots],
        "tau": [1.0 for _ in slots],
    }
    if not prior.autoscale:
        return learned
    for i, basis in enumerate(slot.basis for slot in spec.slots):
        if not basis or rows.group is None:
            continue
        if not plain[i]["W"].is_default.all():  # its rules are for the functions as they are
            learned["whitening"][i] = np.eye(basis.size).tolist()
        elif basis.type != "bspline":
            widths = [unit(*place, spread) for place, spread in zip(places, spreads, strict=True)]
            learned["whitening"][i] = w_basis.whitening(spec, learned, i, widths).tolist()
        elif not (flat or "W" in learned["ridge"][i]):
            learned["whitening"][i] = w_basis.line_and_hinges(basis).tolist()
            learned["curved"][i] = basis.size - 1
    defaults = Defaults(spec, rows, learned)
    for k, family in enumerate(families):
        indices = (i for i in slots if spec.slots[i].coordinate == k)
        weak = {i: {} if flat else defaults.weak(plain[i], i) for i in indices}
        add = defaults.add_levels if isinstance(family, Levelled) else defaults.add
        add(Observed(family, rows.response(k)), weak)
    return learned


def _centres_and_spreads(families: Sequence[Family], rows: Rows) -> tuple[list[float], list[float]]:
    """For each slot, its moment estimate less its mean offset, and its outcome's sd."""
    centres: list[float] = []
    spreads: list[float] = []
    for k, family in enumerate(families):
        response, offset = rows.response(k), rows.slots[len(centres)].offset
        y, start = response.rough(family), start_of(family, response, offset)
        for position, centre in enumerate(start):
            other = rows.slots[len(centres)].offset if position else None
            shift = 0.0 if other is None else np.average(other, weights=rows.weights)
            centres.append(float(centre - shift))
        spread = _spread(family, y, rows.weights, offset)
        if family.is_partial and any(family.in_outcome_units[1:]):  # y shows a part of its spread
            spread = max(spread, float(family.links[1].inverse(start[1])))
        if "se" in family.reads:  # a few studies may agree far better than their errors
            spread = max(spread, float(np.median(response.known["se"])))
        spreads += [spread] * len(start)
    return centres, spreads


class Weak(NamedTuple):
    """The ``columns`` that shape the weak prior, and which coefficients then ``take`` it."""

    columns: Array
    take: Array


def _is_wide(counted: Iterable[Array], rows: Rows) -> bool:
    """Whether as many columns are ``counted`` as there are rows, which is too many to fit."""
    return sum(map(np.count_nonzero, counted)) >= len(rows)


def _ridge(plain: dict[Role, Plain], rows: Rows, prior: Prior) -> list[str]:
    """Beside a ridge for chosen terms, the prior of its scale pools no others."""
    unruled = (own.by_column(own.is_default) for role, own in plain.items() if role != "gamma")
    every = prior.shrink == "ridge" or not prior.autoscale or _is_wide(unruled, rows)
    chosen = [role for role, own in plain.items() if "ridge" in own.rules]
    return [r for r in COMPONENTS if every or (prior.written(f"sigma_{r}") and r not in chosen)]


def _densified(weak: dict[str, Weak]) -> dict[str, Weak]:
    return {role: own._replace(columns=np.asarray(own.columns)) for role, own in weak.items()}


@dataclass(frozen=True)
class Defaults:
    """Enters default priors in ``learned``, from the ``rows`` that have weight."""

    spec: ModelSpec
    rows: Rows
    learned: dict[str, list]

    def weak(self, plain: dict[Role, Plain], index: int) -> dict[str, Weak]:
        """By role. The weak prior is a margin of what it would be if no prior were written.

        So it leaves room for a coefficient to cancel one that has a written prior.
        """
        rows, unpooled, found = self.rows, plain.keys() - self.learned["ridge"][index], {}
        parts = {role: plain[role] for role in (*COMPONENTS, "gamma") if role in unpooled}
        shaping = {r: own.by_column(own.is_default | own.is_written) for r, own in parts.items()}
        # A margin of a sparse prior would be dense.
        if _is_wide(shaping.values(), rows) or isinstance(rows.slots[index].a, IndexedMatrix):
            shaping = {role: own.by_column(own.is_default) for role, own in parts.items()}
        for role, own in parts.items():
            columns = columns_of(rows, index, role)[:, : own.terms.free]
            columns = columns if shaping[role].all() else columns[:, shaping[role]]
            if columns.size:
                take = own.is_default.reshape(-1, own.terms.free)[:, shaping[role]].ravel()
                found[str(role)] = Weak(columns[rows.group] if role == "gamma" else columns, take)
        return found if any(own.take.any() for own in found.values()) else {}

    def add(self, outcome: Observed, weak: dict[int, dict[str, Weak]]) -> None:
        """For one outcome's slots, whose indices are the keys of ``weak``."""
        rows, learned, family, indices = self.rows, self.learned, outcome.family, list(weak)
        modelled = [self.spec.slots[i].modelled for i in indices]
        curved = {i: _densified(own) for i, own in weak.items() if self._is_curved(own)}
        weak = weak | curved
        regressions = [self._regression(outcome, k, i, weak[i]) for k, i in enumerate(indices)]
        if (family.normal and not modelled[1] and not curved) or not any(weak.values()):
            pilots = [default_prior.equal_information(r.columns, rows.weights) for r in regressions]
        else:
            pilots = fit_pilot(outcome, regressions)
        adjusted = [r.intercept for r in regressions]
        if len(indices) > 1 and pilots[0].eta is not None:
            adjusted = list(start_of(family, outcome.response, pilots[0].eta))
        for position, (i, r, found) in enumerate(zip(indices, regressions, pilots, strict=True)):
            moved = 0.0
            if r.whole is not None:
                by_leverage = not outcome.is_location(position)
                learned["precision"][i], moved = self._sparse(weak[i], r, found, by_leverage)
            elif weak[i]:
                learned["precision"][i], moved = self._dense(i, weak[i], r, found)
            estimates = [r.intercept]
            if position and r.offset is None:
                estimates.append(adjusted[position])
            if family.discrete and family.definitions[position].prior_kind == "log_phi":
                counts = rows.trials if family.needs_trials else outcome.y
                assert counts is not None
                phi = float(family.links[position].link(priors.poisson_like(counts, rows.counts)))
                estimates = [min(*estimates, phi), phi]
            learned["reference"][i] = priors.scaled_reference(
                family, position, modelled[position], estimates, r.unit, learned["spread"][i], moved
            )
            learned["tau"][i] = priors.tau_scale(family, position, r.unit)

    def add_levels(self, outcome: Observed, weak: dict[int, dict[str, Weak]]) -> None:
        """As `add`, for an outcome with levels."""
        (family, response), (first, *later) = outcome, weak

        def regress(split: Observed, i: int) -> level_priors.LogisticPrior:
            own = {key: list(values) for key, values in self.learned.items()}
            own["precision"][i] = []
            (own["centre"][i],) = start_of(*split, self.rows.slots[i].offset)
            replace(self, learned=own).add(split, {i: weak[i]})
            return level_priors.LogisticPrior(own["precision"][i], *own["reference"][i]["args"])

        if isinstance(family, Categorical):
            weak = {i: _densified(own) for i, own in weak.items()}  # their covariances are averaged
            keys = {
                i: (formulas(self.spec.slots[i]), *((r, own[r].take.tobytes()) for r in own))
                for i, own in weak.items()
            }
            level_priors.add_categorical(family, response, keys, regress, self.learned)
        elif isinstance(family, Ordinal):
            self.add(outcome, weak if any(weak[i] for i in later) else {i: {} for i in weak})
            level_priors.add_ordinal(family, response, first, regress, self.learned)

    def _is_curved(self, weak: dict[str, Weak]) -> bool:
        return self.rows.group is not None and ("b" in weak or "W" in weak)

    def _regression(
        self, outcome: Observed, position: int, index: int, weak: dict[str, Weak]
    ) -> Regression:
        rows, family, centre = self.rows, outcome.family, self.learned["centre"][index]
        size = unit(family, position, self.learned["spread"][index])
        offset = rows.slots[index].offset
        if position == 0 and not outcome.is_location(0):
            size = priors.linked_spread(family, outcome.y, rows.counts, rows.trials, offset)
        elif family.links[position].name == "softplus":  # nearly the identity, for large values
            size = max(size, centre)
        elif family.definitions[position].role == "baseline":  # each stratum's is as smooth as one
            size = 1 / priors.WIDTH
        groupings = [] if rows.group is None else [rows.group]
        effects = zip(rows.effects, self.spec.effects, strict=True)
        groupings += [e.index for e, (i, _) in effects if i == index and e.index is not None]
        stacked = beside([own.columns for own in weak.values()] or [np.empty((len(rows), 0))])
        count = float(rows.counts.sum())
        sized = tuple((level, count / np.count_nonzero(np.bincount(level))) for level in groupings)
        whole = stacked if isinstance(stacked, IndexedMatrix) else None
        return Regression(dense_part(stacked), centre, size, offset, sized, whole)

    def _dense(
        self, index: int, weak: dict[str, Weak], regression: Regression, found: Information
    ) -> tuple[list[level_priors.Entry], float]:
        """A slot's entries under "precision", and how much they widen the prior of its θ."""
        has_intercept, width = self.spec.slots[index].has_intercept, priors.WIDTH * regression.unit
        # Without an intercept, the coefficients also get the pseudo-observation that was its prior.
        scatter = found.scatter + np.outer(found.centre, found.centre) * (not has_intercept)
        joint = default_prior.covariance(scatter, regression.unit)
        moved, parts, entries = found.moved(joint), {tuple(weak): np.arange(len(joint))}, []
        if is_curved := self._is_curved(weak):
            joint, parts = self._with_groups(index, weak, found, regression.unit)
        for roles, positions in parts.items():
            take = np.concatenate([weak[role].take for role in roles])
            if not len(at := positions if take.all() else positions[take]):
                continue
            matrix = default_prior.marginal_precision(joint, at)
            entries.append({"roles": list(roles), "matrix": matrix, "sd": width})
            if not has_intercept:
                entries[-1]["mean"] = joint[at] @ found.centre * regression.intercept / width**2
            elif moved > regression.unit and take.all() and not is_curved:
                # From slopes of 0, such rows make Newton's steps so short that they seem settled.
                entries[-1]["start"] = found.coefficients
        return entries, moved

    def _sparse(
        self, weak: dict[str, Weak], regression: Regression, found: Information, by_leverage: bool
    ) -> tuple[list[level_priors.Entry], float]:
        """As `_dense`, for a slot with large factors."""
        assert regression.whole is not None
        width = priors.WIDTH * regression.unit
        information = self.rows.counts if found.information is None else found.information
        scatter = default_prior.sparse_scatter(regression, information, by_leverage)
        entry = {"roles": list(weak), "cells": list(Cells.of(scatter / width**2)[:3]), "sd": width}
        moved = found.moved(default_prior.covariance(found.scatter, regression.unit))
        if moved > regression.unit:
            entry["start"] = start = np.zeros(1 + regression.whole.shape[1])
            start[np.r_[0, 1 + regression.whole.places]] = found.coefficients
        return [entry], moved

    def _with_groups(
        self, index: int, weak: dict[str, Weak], found: Information, size: float
    ) -> tuple[Array, dict[tuple[str, ...], Array]]:
        """The joint covariance where b or W meet groups, and each prior's positions within it.

        a, b and W get its marginals. In a(x) + b(x), references far from 0 call for a large a and a
        large b that cancel, and the marginals leave room for both.
        """
        rows, learned = self.rows, self.learned
        assert rows.group is not None
        varying = np.hstack([weak[role].columns for role in ("b", "W") if role in weak])
        width = spread_between(found, rows.group, varying, rows.counts, size)
        thetas = w_basis.plausible(learned["centre"], [width] * len(self.spec.slots))
        factors = {"b": thetas[index][None]}
        if "W" in weak:
            gaps = w_basis.basis_gaps(self.spec, learned, index, thetas)
            gaps = gaps @ np.array(learned["whitening"][index])
            gaps = gaps[:, : gaps.shape[1] - learned["curved"][index]].T
            factors["W"] = np.where(np.isfinite(gaps), gaps, 0.0)
        roles = np.repeat(list(weak), [own.columns.shape[1] for own in weak.values()])
        pieces = [
            (np.flatnonzero(roles == role), factor)
            for role in weak
            for factor in factors.get(role, np.ones((1, thetas.shape[1])))
        ]
        joint = default_prior.covariance(default_prior.modulated(found.scatter, pieces), size)
        roles = np.concatenate([roles[columns] for columns, _ in pieces])
        linear = tuple(role for role in weak if role not in factors)
        parts = (linear if role in linear else (role,) for role in weak)
        return joint, {own: np.flatnonzero(np.isin(roles, own)) for own in parts}


def unit(family: Family, position: int, spread: float) -> float:
    """A typical spread of a slot's predictor. Only an identity link carries the outcome's unit."""
    return spread if position == 0 and family.links[0].name == "identity" else 1.0


def _spread(family: Family, y: Array, weights: Array | None, offset: Array | None) -> float:
    if not any(family.in_outcome_units) and family.links[0].name != "identity":
        return 1.0
    y = family.transform(y)
    if offset is not None and family.links[0].name == "identity":
        y = y - offset
    if family.period:
        y = family.nearest(y, family.start(y, weights)[0])
    if not (seen := np.isfinite(y)).all():  # a hurdle's zeros have no logarithm
        y, weights = np.where(seen, y, 0), seen * (1.0 if weights is None else weights) + 1e-300
    squares = (y - np.average(y, weights=weights)) ** 2
    return float(np.sqrt(np.average(squares, weights=weights))) or 1.0
