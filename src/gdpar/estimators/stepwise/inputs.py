"""What an outer scheme may write into a model. Each write gives new, checked inputs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.data.intake import read_vector
from gdpar.data.request import predictors
from gdpar.data.response import check_response
from gdpar.data.rows import Rows
from gdpar.errors import GdparInputError, withheld
from gdpar.model.defaults import calibrate
from gdpar.model.likelihood import Likelihood
from gdpar.problem import Problem, prepare
from gdpar.spec.options import Options
from gdpar.spec.terms import names_in
from gdpar.terms.blocks import Block, Slot

LARGEST, WIDEST = 1e100, 1400.0  # spans whose squares, and whose exponentials, are still finite


def per_row(name: str, value: Any, index: pd.Index) -> Array:
    """A copy of one finite number for each row, or of one for all. A Series matches by label."""
    if isinstance(value, pd.Series):
        value = read_vector(name, value, index)
    expected = f"one finite number for each of the {len(index):,} rows"
    array = checks.numbers(name, value, expected, lambda a: a.shape in ((), (len(index),)))
    return array if array.ndim else np.full(len(index), array)


def sigma_slot(problem: Problem, name: str) -> Slot:
    """The constant σ of a model with one outcome, which the argument ``name`` would fix."""
    model = problem.model
    slot = next((slot for slot in model.slots if slot.spec.slot == "sigma"), None)
    if len(model.families) > 1:
        reason = "a model of one outcome"
    elif slot is None:
        reason = f"a family with a sigma, which {model.families[0].name} lacks"
    elif slot.spec.modelled:
        reason = "a constant sigma, but this model has a formula for it"
    else:
        return slot
    raise GdparInputError(f"`{name}` needs {reason}.", argument=name)


def column_names(problem: Problem) -> list[str]:
    """The columns that `Inputs.with_predictor` can write."""
    spec = problem.design.spec
    nodes = predictors(spec) + [node for _, effect in spec.effects for node in effect.covariates]
    return names_in(nodes, problem.design.data.columns)


def _levels(rows: Rows) -> list[Array]:
    return [own for own in (rows.group, *(e.index for e in rows.effects)) if own is not None]


@dataclass(frozen=True, eq=False)
class Inputs:
    """``problem`` is learned from ``options`` and ``data``; ``rows`` and ``table`` may change.

    ``offsets`` are keyed by the position of their slot, and add to any in the formula.
    """

    options: Options
    data: pd.DataFrame
    problem: Problem
    rows: Rows
    table: pd.DataFrame
    offsets: dict[int, Array]
    weights: Array | None = None
    sigma: float | None = None

    @property
    def modelled(self) -> list[int]:
        return [i for i, slot in enumerate(self.problem.model.slots) if slot.spec.modelled]

    def installed(self) -> Rows:
        """The rows that the likelihood sees. A variance of σ²/w is an offset of log σ."""
        slots, added = list(self.rows.slots), list(self.offsets.items())
        if self.weights is not None:
            added.append((1, -0.5 * np.log(self.weights)))
        for i, offset in added:
            own = slots[i].offset
            slots[i] = replace(slots[i], offset=offset if own is None else own + offset)
        return replace(self.rows, slots=tuple(slots))

    def likelihood(self) -> Likelihood:
        return Likelihood(self.problem.model, self.installed(), merge=False)

    @property
    def held(self) -> list[Block]:
        return [] if self.sigma is None else [sigma_slot(self.problem, "sigma").reference]

    def with_held(self, values: Array) -> Array:
        """A copy of ``values`` that has any fixed σ in its place."""
        values = values.copy()
        if self.sigma is not None:
            slot = sigma_slot(self.problem, "sigma")
            values[slot.reference.start] = slot.family.links[slot.position].link(self.sigma)
        return values

    def mismatch(self) -> float:
        """How far the response is from the one that set the default priors, in units of that one.

        A prior that is too wide does far less harm than one that is too narrow.
        """
        model, rows = self.problem.model, replace(self, weights=None).installed()
        if not model.declared.autoscale:
            return 0.0
        literal = replace(model.declared, autoscale=False)
        now, then = calibrate(model.design, model.families, rows, literal, 0.0), model.calibration
        found = []
        for i, slot in ((slot.index, slot) for slot in model.slots if not slot.position):
            ratio = now["spread"][i] / then["spread"][i]
            found += [ratio, 0.1 / ratio, abs(now["centre"][i] - then["centre"][i]) / slot.unit]
        return max(found)

    def relearned(self) -> "Inputs":
        """With the default priors and smooths that this response and these offsets would give."""

        def seen(rows: Rows) -> Rows:
            return replace(self, rows=replace(rows, y=self.rows.y), weights=None).installed()

        with withheld():  # they were given when the sampler was built
            problem = prepare(self.options, self.data, seen=seen)
        now = problem.design.rows(self.table)
        rows = replace(problem.rows, y=self.rows.y, slots=now.slots, effects=now.effects)
        return replace(self, problem=problem, rows=rows)

    def with_response(self, y: Any) -> "Inputs":
        families, rows = self.problem.model.families, self.rows
        if len(families) == 1:
            columns = [per_row("y", y, rows.index)]
        else:
            shape, names = (len(rows), len(families)), list(self.problem.design.outcome_names)
            if isinstance(y, pd.DataFrame) and {*names} <= {*y.columns}:
                y = np.column_stack([per_row("y", y[name], rows.index) for name in names])
            expected = f"finite numbers in an array of shape {shape}"
            columns = list(checks.numbers("y", y, expected, lambda a: a.shape == shape).T.copy())
        for family, column in zip(families, columns, strict=True):
            response = replace(rows.response(0), y=column)
            if fault := response.problem(family):
                raise GdparInputError(f"`y` cannot be the response. {fault}", argument="y")
            if not response.is_complete:
                check_response("y", family, response, rows.index)
        return replace(self, rows=replace(rows, y=tuple(columns)))

    def with_offset(self, offset: Any, slot: int) -> "Inputs":
        values, own = per_row("offset", offset, self.rows.index), self.problem.model.slots[slot]
        link = own.family.links[own.position].name
        if np.ptp(values) > (LARGEST if link in ("identity", "softplus") else WIDEST):
            raise GdparInputError(
                f"`offset` spans {np.ptp(values):.3g}, over which the density is not finite. It is "
                f"added to the predictor, so give it on the {link} scale.",
                argument="offset",
            )
        return replace(self, offsets=self.offsets | {slot: values})

    def with_weights(self, weights: Any) -> "Inputs":
        first, *others = self.problem.model.families
        if others or first.key != "gaussian" or first.links[1].name != "log":
            raise GdparInputError(
                "A sampler's `weights` divide a variance, so they need one Gaussian outcome whose "
                "sigma has the log link.",
                argument="weights",
            )
        values = per_row("weights", weights, self.rows.index)
        if values.min() <= 0:
            checks.reject("weights", float(values.min()), "above 0 in every row")
        return replace(self, weights=values)

    def with_sigma(self, sigma: Any) -> "Inputs":
        sigma_slot(self.problem, "sigma")
        return replace(self, sigma=checks.above("sigma", sigma))

    def with_predictor(self, name: Any, x: Any, chosen: Array) -> "Inputs":
        """``x`` in the rows at the positions ``chosen``, through the frozen centres and knots."""
        old = self.table[checks.choice("name", name, column_names(self.problem))]
        if not len(chosen) and not np.size(x):
            return self
        if pd.api.types.is_numeric_dtype(old) and not pd.api.types.is_bool_dtype(old):
            column, values = old.to_numpy(float, copy=True), per_row("x", x, old.index[chosen])
        else:
            column = old.to_numpy(object, copy=True)
            values = read_vector("x", x, old.index[chosen]).to_numpy(object)
        column[chosen] = values
        table = self.table.assign(**{name: column})
        rows = self.problem.design.rows(table)
        for new, old in zip(*map(_levels, (rows, self.rows)), strict=True):
            if not np.array_equal(new, old):
                raise GdparInputError(
                    f"{name!r} defines the groups or nodes, which are fixed.", argument="name"
                )
        rows = replace(self.rows, slots=rows.slots, effects=rows.effects)
        return replace(self, table=table, rows=rows)

    def positions(self, rows: Any) -> Array:
        """Positions from a mask, from positions, or of all rows for None."""
        n = len(self.rows)
        given = np.arange(n) if rows is None else np.atleast_1d(rows)
        if given.dtype == bool and given.shape == (n,):
            return np.flatnonzero(per_row("rows", rows, self.rows.index))
        whole = given.ndim == 1 and (given.dtype.kind in "iu" or not given.size)
        if not (whole and ((given >= 0) & (given < n)).all() and len({*given}) == len(given)):
            checks.reject("rows", rows, f"a mask of {n:,} rows, or different positions from 0")
        return given.astype(np.intp)
