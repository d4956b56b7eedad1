"""The coefficients of a fit, arranged as the R package arranges them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import pandas as pd

from gdpar._util import checks
from gdpar._util.display import Displayed, View
from gdpar.results.reported import LEADING, SLOPE
from gdpar.results.tables import LEVEL, Statistics, with_level
from gdpar.terms.blocks import Parameter
from gdpar.terms.groups import INTERCEPT

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

REFERENCES = ("theta_ref", "mu_theta_ref", "sigma_theta_ref")
TERMS = ("gamma", "a", "b", "c_b", "W", "W_slope")
ORDER = (*LEADING, *REFERENCES, *TERMS)
_KEYS = ["component", "g", "k", "identifier", "x_name"]


@dataclass(frozen=True, eq=False)
class Coefficients(Displayed):
    """Posterior means and quantiles of one slot's coefficients, in the units of the data.

    ``a``, ``b``, ``c_b`` (θ·b), ``W``, ``W_slope`` and ``gamma`` are lists with a table, or None,
    for each coordinate. ``k`` counts coordinates from 1, and ``g`` is a group's level.
    ``theta_ref`` has the references or the groups' anchors, and ``mu_theta_ref`` and
    ``sigma_theta_ref`` the anchors' mean and spread. ``intercept`` is the predictor where every
    column is 0, and ``slope`` a list with the whole slopes at the mean reference. ``table`` has
    every row, with the statistics ``summary_stats``. ``p`` counts the coordinates, and
    ``J_groups`` the ``group_levels``.
    """

    table: pd.DataFrame
    p: int
    group_levels: tuple[str, ...] | None
    summary_stats: tuple[str, ...]

    @property
    def J_groups(self) -> int:
        return len(self.group_levels) if self.group_levels else 1

    def _rows(self, *components: str) -> pd.DataFrame:
        rows = self.table[self.table["component"].isin(components)]
        return rows.dropna(axis=1, how="all").reset_index(drop=True)

    def _reference(self, component: str) -> pd.DataFrame | None:
        rows = self._rows(component)
        return rows.drop(columns="component") if len(rows) else None

    def _terms(self, component: str) -> list[pd.DataFrame | None]:
        rows = self._rows(component)
        rows = rows.rename(columns={"identifier": "basis_idx" if component == "W" else "term"})
        if "basis_idx" in rows:
            rows = rows.astype({"basis_idx": int})
        found = dict(list(rows.groupby("k"))) if len(rows) else {}
        return [
            found[k].drop(columns=["component", "k"]).reset_index(drop=True) if k in found else None
            for k in range(1, self.p + 1)
        ]

    theta_ref = property(lambda self: self._reference("theta_ref"))
    mu_theta_ref = property(lambda self: self._reference("mu_theta_ref"))
    sigma_theta_ref = property(lambda self: self._reference("sigma_theta_ref"))
    intercept = property(lambda self: self._reference(INTERCEPT))
    slope = property(lambda self: self._terms(SLOPE))
    gamma = property(lambda self: self._terms("gamma"))
    a = property(lambda self: self._terms("a"))
    b = property(lambda self: self._terms("b"))
    c_b = property(lambda self: self._terms("c_b"))
    W = property(lambda self: self._terms("W"))
    W_slope = property(lambda self: self._terms("W_slope"))

    @property
    def scales(self) -> pd.DataFrame:
        """The learned scales, the groupings' correlations, and the family's constants."""
        return self._rows(*set(self.table["component"]) - {*ORDER})

    def to_frame(self) -> pd.DataFrame:
        """One long table: component, g, k, identifier, x_name and the statistics."""
        return self.table.copy()

    def summary(self) -> dict[str, Any]:
        """p, how many coordinates have each of a, b and W, and the mean reference."""
        sources = {"a": ["a"], "b": ["b"], "W": ["W", "W_slope"]}
        active = {
            name: self.table.loc[self.table["component"].isin(components), "k"].nunique()
            for name, components in sources.items()
        }
        references = self.theta_ref  # held at 0 without an intercept
        return {
            "p": self.p,
            "n_active": active,
            "theta_ref_mean": 0.0 if references is None else float(references["mean"].mean()),
            "summary_stats": self.summary_stats,
        }

    def format(self, level: str = "global", digits: int = 4) -> str:
        """The coefficients as text. The tables of single groups come last.

        Parameters
        ----------
        level
            ``"global"`` shows the references, ``"coord"`` adds the mean of every other coefficient,
            and ``"full"`` their quantiles too.
        digits
            Significant digits.
        """
        return self._view(level, digits).text()

    def _view(self, level: str = "full", digits: int = 4) -> View:
        checks.choice("level", level, ("global", "coord", "full"))
        pattern = f"{{:.{checks.count('digits', digits, high=17)}g}}"
        tables, of_groups = dict[str, pd.DataFrame](), dict[str, pd.DataFrame]()
        for component in REFERENCES if level == "global" else (*ORDER, "scales"):
            rows = self.scales if component == "scales" else self._rows(component)
            if len(rows):
                hidden = [] if component == "scales" else ["component"]
                keys = [key for key in _KEYS if key in rows and key not in hidden]
                is_whole = level == "full" or component in REFERENCES
                shown = list(self.summary_stats if is_whole else ["mean"])
                labelled = rows.fillna(dict.fromkeys(keys, "")).set_index(keys)
                section = of_groups if "g" in keys else tables
                section[component] = labelled[shown].map(pattern.format)
        fields = {"p": self.p, "groups": self.J_groups}
        return View("Coefficients", fields, tables | of_groups)


def _is_left_out(parameter: Parameter) -> bool:
    """The effects of levels and nodes have tables of their own: `ranef` and `latent`."""
    return parameter.is_basis or (parameter.is_local and parameter.name not in REFERENCES + TERMS)


def coef(fit: Fit, level: float = LEVEL) -> Any:
    """The `Coefficients`; if several slots are modelled, a dict with those of each slot.

    Parameters
    ----------
    level
        The probability between the outer quantiles.
    """
    keys, owners, statistics = [], [], ("mean", *Statistics(checks.level(level), None).columns)
    parameters = [p for p in fit._reported if not _is_left_out(p)]
    for parameter in parameters:
        spec = parameter.slot.spec
        for cell in product(*parameter.axes.values()):
            at = dict(zip(parameter.axes, cell, strict=True))
            term = at.get("term", at.get("pair"))
            names = (at["basis"], term) if "basis" in at else (term, None)
            keys.append((parameter.name, at.get("group"), spec.coordinate + 1, *names))
            owners.append(spec.slot if spec.modelled else parameter.slot.family.slots[0])
    table = pd.DataFrame(keys, columns=_KEYS)
    # Without rows of groups, the few others cost less than a table that may hold a large field.
    mixing = fit._mixing_of if any(p.is_local for p in parameters) else fit.posterior.mixing_of
    found = with_level(mixing(parameters), (p.draws for p in parameters), level)
    table = table.assign(**{name: found[name] for name in statistics})
    rank = {name: i for i, name in enumerate(ORDER)}
    order = {
        "component": table["component"].map(rank).fillna(len(rank)),
        "g": pd.factorize(table["g"])[0],
        "k": table["k"],
        "x_name": table.groupby("k")["x_name"].transform(lambda x: pd.factorize(x)[0]),
    }
    table = table.loc[pd.DataFrame(order).sort_values(list(order), kind="stable").index]
    levels = fit.design.group_levels or None
    if fit.K == 1:
        return Coefficients(table.reset_index(drop=True), fit.p, levels, statistics)
    parts = dict(list(table.groupby(pd.Series(owners))))
    return {
        name: Coefficients(parts[name].reset_index(drop=True), fit.p, levels, statistics)
        for name in fit.slot_names
    }
