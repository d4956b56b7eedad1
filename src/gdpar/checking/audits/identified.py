"""The parameters that the likelihood identifies with no help from the prior."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.model.labels import parameters
from gdpar.problem import Problem
from gdpar.terms.blocks import Parameter

DEPENDENT = 1e-10  # the share of a column's variance that earlier columns leave
TOTAL = " (total)"


class Identified:
    """Without groups, a covariate in both a and W has only a total slope.

    `fold` gives each ``redundant`` coefficient to the earlier columns that span its own, which
    leaves every predictor as it was.
    """

    def __init__(self, problem: Problem) -> None:
        self.model, self.design = problem.model, problem.design
        self.folding = np.eye(
            max(b.span.stop for s in self.model.slots for b in (s.reference, *s.coefficients))
        )
        for slot, rows in zip(self.model.slots, problem.rows.slots, strict=True):
            if slot.coefficients and slot.deviations is None:
                columns, first = np.hstack([rows.a, rows.b, rows.x]), slot.coefficients[0].start
                own = slice(first, first + columns.shape[1])
                self.folding[own, own] = _folding(columns.T @ columns)
        self.redundant = np.flatnonzero(self.folding.diagonal() == 0)
        probe = np.random.default_rng(0).standard_normal((self.model.dim, 1))
        plain, folded = self._reported(probe), self._reported(self.fold(probe))
        self.owners = [p for p in plain for _ in p.labels]
        before, after = (np.concatenate([p.draws[:, 0] for p in side]) for side in (plain, folded))
        names = [label for p in plain for label in p.labels]
        is_total = ~np.isclose(before, after, rtol=1e-7, atol=0)
        self.names = [
            name + TOTAL * bool(total) for name, total in zip(names, is_total, strict=True)
        ]
        self.available = np.flatnonzero(np.abs(after) > 1e-12 * np.abs(before))

    def fold(self, values: Array) -> Array:
        shared = len(self.folding)
        return np.vstack([self.folding @ values[:shared], values[shared:]])

    def _reported(self, values: Array) -> list[Parameter]:
        scales = {block.label for block in self.model.blocks if block.role == "scale"}
        found = parameters(self.model, values)
        return [p for p in found if not p.derived and p.stem not in scales]

    def draws(self, values: Array, positions: Sequence[int]) -> Array:
        """The parameters at ``positions`` in ``names``, in the user's units: (positions, draws)."""
        return np.vstack([p.draws for p in self._reported(self.fold(values))])[list(positions)]

    def choose(self, given: Any) -> list[int]:
        """The positions of the labels, or stems such as "a", in ``given``.

        By default, those of all parameters that more rows would pin down: the anchors' mean and
        its covariates need more groups, each anchor has only its own rows, and smooths are slower.
        """
        if given is None:
            owners = {int(at): self.owners[at] for at in self.available}
            owners = {
                at: parameter
                for at, parameter in owners.items()
                if not (parameter.is_basis or parameter.hyper)
            }
            upper = ("mu_theta_ref", "gamma")
            shared = [i for i, p in owners.items() if p.name not in upper and not p.is_local]
            # Independent effects leave their mean as uncertain as that of so many levels.
            grouped = {b.slot for p in self.model.precisions if p.grouping for b in p.blocks}
            pinned = [
                i
                for i in shared
                if not (owners[i].name == "theta_ref" and owners[i].slot.index in grouped)
            ]
            shared = pinned or shared
            return shared or [i for i, p in owners.items() if p.name not in upper]
        given = [given] if isinstance(given, str) else given
        if not np.iterable(given) or not (given := list(given)):
            checks.reject("parameters", given, "a list of labels from the fit's summary")
        known: dict[str, list[int]] = {}
        for at in self.available.tolist():
            for key in {self.names[at], self.names[at].removesuffix(TOTAL), self.owners[at].stem}:
                known.setdefault(key, []).append(at)
        for name in given:
            if not isinstance(name, str) or name not in known:
                names = [self.names[at] for at in self.available[:8]]
                raise GdparInputError(
                    f"`parameters` names {name!r}, which is not among those that the likelihood "
                    f"identifies, such as {', '.join(names)}.",
                    argument="parameters",
                )
        return list(dict.fromkeys(at for name in given for at in known[name]))


def _folding(gram: Array) -> Array:
    """The map from coefficients to equivalent ones that are 0 on each dependent column."""
    rest, kept = gram.copy(), []
    for j in range(len(gram)):
        if rest[j, j] > DEPENDENT * gram[j, j]:
            kept.append(j)
            rest[j:, j:] -= np.outer(rest[j:, j], rest[j, j:] / rest[j, j])
    folding = np.zeros_like(gram)
    folding[kept] = np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept])
    folding[np.ix_(kept, kept)] = np.eye(len(kept))
    return folding
