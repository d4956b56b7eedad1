"""Outcomes as one number for each row. Levels without an order are taken one at a time."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gdpar._util import checks
from gdpar.families.categorical import Categorical
from gdpar.results.predictive import Piece, coordinate

if TYPE_CHECKING:
    from gdpar.results.fit import Fit


class Margin(NamedTuple):
    """The outcome number ``coordinate``, or the count of its ``level`` against all others."""

    name: str
    coordinate: int
    level: int | None = None

    def of(self, pieces: list[Piece]) -> Piece:
        family, etas, response = piece = pieces[self.coordinate]
        if self.level is None or not isinstance(family, Categorical):
            return piece
        shares = family.probabilities(etas)
        odds = np.log(shares[self.level]) - np.log(np.delete(shares, self.level, 0).sum(axis=0))
        if response.y is not None:
            response = replace(
                response, y=family.counts(response.y, response.known)[..., self.level]
            )
        return Piece(family.margin, [odds], response)


def margins(fit: Fit, coord: Any, by_level: bool) -> list[Margin]:
    """What ``coord`` names: an outcome, a level, or with None every outcome.

    A multinomial outcome is always split into its levels, and a categorical one if ``by_level``.
    """
    found, named = [], dict[str, Margin]()
    for k, (name, family) in enumerate(
        zip(fit.design.outcome_names, fit.problem.model.families, strict=True)
    ):
        found.append([Margin(name, k)])
        if isinstance(family, Categorical):
            prefix = f"{name}." * (fit.p > 1)
            own = [Margin(prefix + level, k, j) for j, level in enumerate(family.levels)]
            named |= {margin.name: margin for margin in own}
            if by_level or family.needs_trials:
                found[k] = own
    if coord is None:
        return [margin for own in found for margin in own]
    if isinstance(coord, str) and named:
        checks.choice("coord", coord, [*dict.fromkeys([*fit.design.outcome_names, *named])])
        if coord in named:
            return [named[coord]]
    return found[coordinate(fit, coord)]


def one_margin(fit: Fit, coord: Any, by_level: bool) -> Margin:
    """Likewise, where only one will do."""
    if coord is None:
        coordinate(fit, coord)
    first, *others = found = margins(fit, coord, by_level)
    if others:
        checks.reject("coord", coord, f"one of the levels {[margin.name for margin in found]}")
    return first
