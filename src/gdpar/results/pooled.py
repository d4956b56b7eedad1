"""One posterior from the fits to several imputations of the same data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar._util.display import View
from gdpar.data.design import Design
from gdpar.errors import GdparInputError
from gdpar.mcmc.convergence import Diagnostics
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.kernel import Run
from gdpar.mcmc.mixing import mixing
from gdpar.model.build import build_model
from gdpar.model.model import Model
from gdpar.problem import Problem
from gdpar.results.fit import Fit
from gdpar.results.scenarios import group_covariate_values
from gdpar.results.tables import LEVEL, Statistics
from gdpar.terms.blocks import Parameter, positions


def on_table(problem: Problem, table: pd.DataFrame) -> Problem:
    """The same model, columns and priors on another imputation of its rows."""
    design: Design = replace(problem.design, data=table)
    rows = design.rows(table, outcome=True)
    if unseen := [*rows.unseen_levels, *(level for own in rows.effects for level in own.unseen)]:
        raise GdparInputError(
            f"It has the level {unseen[0]!r}, which the first lacks. Impute among the levels seen.",
            argument="data",
        )
    if design.group_values is not None and rows.group is not None:
        values, heads = design.group_values.copy(), np.unique(rows.group, return_index=True)
        values[heads[0]] = group_covariate_values(design, table)[heads[1]]
        design, rows = replace(design, group_values=values), replace(rows, group_covariates=values)
    old = problem.model
    model, _ = build_model(design, old.families, rows, old.declared, old.calibration)
    return replace(problem, design=design, rows=rows, model=model)


def _moved(values: Array, source: Model, target: Model) -> Array:
    """The same references θ[g], as departures from the group covariates of ``target``."""
    values = values.copy()
    if source.design.group_values is not None:
        change = source.design.group_values - target.design.group_values
        for slot in source.modelled:
            if slot.gamma and slot.deviations:
                values[slot.deviations.span] += np.tensordot(change, values[slot.gamma.span], 1)
    return values


def _spread(model: Model, values: Array, count: int, power: float) -> Array:
    """Move the imputations apart, so that the variance between them is Rubin's (1 + 1/m)·B.

    A plain mixture has only (1 − 1/m)·B. A ``power`` of −1 moves them back.
    """
    free = (b for b in model.blocks if not (b.prior and np.isfinite(b.prior.bounds).any()))
    at, apart = positions(free), values.reshape(len(values), count, -1).copy()
    means = apart.mean(axis=2, keepdims=True)[at]
    factor = ((count + 1) / (count - 1)) ** (power / 2)
    apart[at] += (factor - 1) * (means - means.mean(axis=1, keepdims=True))
    return apart.reshape(values.shape)


@dataclass(frozen=True, eq=False)
class PooledDraws(Draws):
    """The chains of ``count`` imputations, which are compared only within each."""

    count: int = 1

    def mixing_of(self, chosen: list[Parameter]) -> dict[str, Array]:
        statistics, tables, length = Statistics(LEVEL), [], self.run.values.shape[2]
        for draws in (
            own for p in chosen for own in np.array_split(p.draws, 1 + len(p.draws) // 64)
        ):
            each = mixing(draws.reshape(len(draws) * self.count, -1, length))
            each = {name: column.reshape(-1, self.count) for name, column in each.items()}
            table = dict(zip(statistics.columns, statistics(draws).T, strict=True))
            table["mcse"] = np.linalg.norm(each["mcse"], axis=1) / self.count
            table["rhat"] = each["rhat"].max(axis=1)
            tables.append(table | {n: each[n].sum(axis=1) for n in ("ess_bulk", "ess_tail")})
        found = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        if self.run.details.get("approximate"):
            found["rhat"][:] = np.nan
        return found


@dataclass(frozen=True, eq=False)
class PooledFit(Fit):
    """A `Fit` to several imputed tables, whose chains are those of one after the other.

    ``tables`` has the columns that the model reads of each, and ``records`` each sampler's record.
    In the summary ``rhat`` is the worst within an imputation, and the sample sizes are summed.
    """

    tables: tuple[pd.DataFrame, ...]
    records: tuple[dict[str, Any], ...]

    def __post_init__(self) -> None:
        draws = self.posterior
        pooled = PooledDraws(draws.model, draws.run, draws.attempts, count=len(self.tables))
        object.__setattr__(self, "posterior", pooled)

    @classmethod
    def of(cls, fits: Sequence[Fit], warnings: tuple[str, ...]) -> PooledFit:
        first, runs = fits[0], [fit.posterior.run for fit in fits]
        model = first.problem.model
        moved = [_moved(fit.posterior.run.values, fit.problem.model, model) for fit in fits]
        values = _spread(model, np.concatenate(moved, axis=1), len(fits), 1)
        shared = (name for name in runs[0].stats if all(name in run.stats for run in runs))
        stats = {name: np.vstack([run.stats[name] for run in runs]) for name in shared}
        run = replace(runs[0], values=values, stats=stats, passed=all(run.passed for run in runs))
        records = tuple(
            {
                "run": {
                    name: own for name, own in vars(fit.posterior.run).items() if name != "values"
                },
                "attempts": fit.posterior.attempts,
                "shrinkage": fit.shrinkage,
                "warnings": fit.warnings,
            }
            for fit in fits
        )
        shrinkage = pd.DataFrame([fit.shrinkage for fit in fits]).mean().to_dict()
        tables = tuple(fit.design.data for fit in fits)
        draws = Draws(model, run, first.posterior.attempts)
        return cls(first.options, first.problem, draws, shrinkage, warnings, tables, records)

    @cached_property
    def _problems(self) -> list[Problem]:
        return [self.problem, *(on_table(self.problem, table) for table in self.tables[1:])]

    def _split(self, values: Array) -> tuple[Fit, ...]:
        fits, pieces = [], np.split(values, len(self.tables), axis=1)
        for problem, record, own in zip(self._problems, self.records, pieces, strict=True):
            run = Run(values=_moved(own, self.problem.model, problem.model), **record["run"])
            draws = Draws(problem.model, run, record["attempts"])
            fits.append(Fit(self.options, problem, draws, record["shrinkage"], record["warnings"]))
        return tuple(fits)

    @cached_property
    def imputations(self) -> tuple[Fit, ...]:
        """The fit to each table."""
        values = self.posterior.run.values
        return self._split(_spread(self.problem.model, values, len(self.tables), -1))

    @cached_property
    def _parts(self) -> tuple[Fit, ...]:
        return self._split(self.posterior.run.values)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """The worst of the imputations' figures, with the messages of each."""
        return _worst([fit.diagnostics for fit in self.imputations])

    @cached_property
    def _verdict(self) -> Diagnostics:
        return _worst([fit._verdict for fit in self.imputations])

    def _view(self) -> View:
        view, (_, chains, draws) = super()._view(), self.posterior.run.values.shape
        names = " or ".join(dict.fromkeys(record["run"]["sampler"] for record in self.records))
        fields = {k: v for k, v in view.fields.items() if k not in ("log evidence", "Pareto k")}
        fields["sampler"] = f"{names}, {chains // len(self.tables)} chains of {draws:,} draws each"
        return replace(
            view, title=f"gdpar fit, pooled over {len(self.tables)} imputations", fields=fields
        )


def _worst(each: list[Diagnostics]) -> Diagnostics:
    def over(way: Any, *names: str) -> dict[str, Any]:
        return {name: way([getattr(own, name) for own in each]).item() for name in names}

    rows = pd.concat([own.summary for own in each]).groupby(level=0, sort=False)
    return Diagnostics(
        **over(np.fmax.reduce, "rhat_max", "divergent_relative", "treedepth_relative"),
        **over(np.fmin.reduce, "ess_bulk_min", "ess_tail_min", "efmi_min"),
        **over(np.sum, "divergent_count", "treedepth_saturated"),
        summary=rows.agg({"rhat": "max", "ess_bulk": "min", "ess_tail": "min"}),
        messages=tuple(
            f"Imputation {k}: {text}" for k, own in enumerate(each, 1) for text in own.messages
        ),
    )
