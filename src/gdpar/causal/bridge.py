"""Treatment effects from one fit for each arm: a Bayesian T-learner."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar._util.progress import Shown
from gdpar.causal import plots
from gdpar.causal.arms import Arms, Contrast
from gdpar.causal.overlap import overlap
from gdpar.causal.population import population_averages, sampled_units
from gdpar.data.intake import as_table, read_sample, read_vector
from gdpar.errors import (
    GdparDiagnosticWarning,
    GdparInputError,
    GdparUnseenGroupWarning,
    warn,
    withheld,
)
from gdpar.results.fit import Fit, require_fit
from gdpar.results.prediction import TYPES, units
from gdpar.results.tables import Statistics, cells_of, noted

MOST_FLAGGED = 0.1  # even a randomised trial has a few rows beyond the other arm's extremes
_COLUMNS = ["effect", "lower", "upper"]


@dataclass(frozen=True, eq=False)
class Effects(Shown, Displayed):
    """Each row's effect ``cate_mean`` (n,) and its interval ``cate_ci`` (n, 2).

    Several slots add an axis after the rows.
    """

    cate_mean: Array
    cate_ci: Array | None

    def _view(self) -> View:
        columns = {"cate_mean": self.cate_mean.ravel()}
        if self.cate_ci is not None:
            lower, upper = self.cate_ci.reshape(-1, 2).T
            columns |= {"cate_lower": lower, "cate_upper": upper}
        return View("Conditional effects", tables={"": pd.DataFrame(columns)})


@dataclass(frozen=True, eq=False)
class BridgeSummary(Displayed):
    """``table`` has each row's effect, and ``averages`` the mean effects, by the rows averaged.

    ``ate`` and ``ate_ci`` are the first of those: the mean over the bridge's own rows. ``level``,
    ``type``, ``n_draws`` and ``n_obs`` are the bridge's, ``population`` is the argument, and
    ``sampled`` names what it treats as a sample. ``units`` says what each effect changes, and
    ``notes`` has the warnings. ``subgroups`` has the mean effects within the cells of ``by``.
    """

    table: pd.DataFrame
    averages: pd.DataFrame
    ate: Any
    ate_ci: Array
    level: float
    type: str
    n_draws: int
    n_obs: int
    population: bool
    sampled: str
    units: tuple[str, ...]
    notes: tuple[str, ...]
    subgroups: pd.DataFrame | None = None
    _subject: str = ""

    @property
    def _pinned(self) -> dict[str, pd.DataFrame]:
        tables = {"averages": self.averages, "subgroups": self.subgroups, "effects": self.table}
        return {name: table for name, table in tables.items() if table is not None}

    def _view(self) -> View:
        fields = {
            "effect on": self._subject,
            "rows": f"{self.n_obs:,}",
            "draws": f"{self.n_draws:,}",
            "level": self.level,
            "averages": f"of the population of {self.sampled}"
            if self.population
            else "of these very rows",
        }
        tables = {"": self.averages} | (
            {} if self.subgroups is None else {"Subgroups": self.subgroups}
        )
        return View("Causal bridge", fields, tables, self.notes)


@dataclass(frozen=True, eq=False)
class CausalBridge(Effects):
    """The posterior of treated minus control at the rows ``newdata``.

    ``overlap`` says of each row whether it lies outside an arm's data or has an extreme propensity.
    The effects are on the scale ``type``, for ``n_obs`` rows, from ``n_draws`` draws, with
    intervals of the probability ``level``. ``on_training_rows`` says that the rows are those of
    both arms. ``fits`` and ``id_check`` have each arm's fit and identifiability report, ``meta``
    names the slots, and ``warnings`` has the messages.
    """

    cate_ci: Array
    newdata: pd.DataFrame
    overlap: pd.DataFrame
    level: float
    warnings: tuple[str, ...]
    contrast: Contrast

    plot = plots.effects
    plot_averages = plots.averages
    plot_overlap = plots.propensities

    @property
    def type(self) -> str:
        return self.contrast.type

    @property
    def units(self) -> tuple[str, ...]:
        """What each effect changes. A binomial outcome counts the successes in a row's trials."""
        fit, horizon = self.contrast.arms.treat, self.contrast.arms.horizon
        if horizon < np.inf:
            return tuple(f"E[min({name}, {horizon:g})]" for name in fit.design.outcome_names)
        return tuple(units(fit, self.type, "in the row's trials"))

    @property
    def _subject(self) -> str:
        notes = dict.fromkeys(own.note for own in self.contrast.arms.groupings)
        return ", ".join(self.units) + "".join(notes)

    @property
    def fits(self) -> dict[str, Fit]:
        return {"treat": self.contrast.arms.treat, "ctrl": self.contrast.arms.ctrl}

    @property
    def id_check(self) -> dict[str, Any]:
        return {arm: fit.identifiability_report for arm, fit in self.fits.items()}

    @property
    def n_draws(self) -> int:
        return self.contrast.treat.draws

    @property
    def n_obs(self) -> int:
        return len(self.cate_mean)

    @property
    def on_training_rows(self) -> bool:
        return self.newdata is self.contrast.arms.training

    @property
    def meta(self) -> dict[str, Any]:
        names = self.contrast.names
        several = "multi" if len(names) == self.contrast.arms.treat.p else "K_individual"
        return {
            "dim_kind": "scalar" if len(names) == 1 else several,
            "dim_size": len(names),
            "dim_names": names,
            "newdata_source": "training_rbind" if self.on_training_rows else "user",
        }

    @cached_property
    def cate_draws(self) -> Array:
        """(draws, rows), or (draws, rows, slots); made when first asked for."""
        shape = (len(self.contrast.names), self.n_obs, self.n_draws)
        remedy = "Use `cate_mean` and `cate_ci`, or predict fewer rows."
        limits.check_result_size(shape[0] * shape[1] * shape[2], "The effects' draws", remedy)
        draws = np.empty(shape)
        for stretch, effects in self.contrast.blocks():
            draws[:, stretch] = effects
        return draws[0].T if len(draws) == 1 else draws.T

    def to_frame(self) -> pd.DataFrame:
        """A line for each row and slot, under the row's label. ``observation`` counts from 1."""
        names, (lower, upper) = self.contrast.names, self.cate_ci.reshape(-1, 2).T
        rows = np.arange(self.n_obs).repeat(len(names))
        columns = {
            "observation": rows + 1,
            **({"slot": names * self.n_obs} if len(names) > 1 else {}),
            "cate_mean": self.cate_mean.ravel(),
            "cate_lower": lower,
            "cate_upper": upper,
            "overlap": self.overlap["overlap"].to_numpy()[rows],
        }
        return self._with_units(pd.DataFrame(columns, index=self.overlap.index[rows]))

    def _with_units(self, table: pd.DataFrame) -> pd.DataFrame:
        return noted(table, [f"Change of {self._subject}."])

    def average_draws(self, population: bool = False) -> dict[str, Array]:
        """Draws (slots, draws) of each mean effect of `summary`, by the rows that it averages.

        ``population`` is as for `summary`.
        """
        arms = self.contrast.arms
        found, average = dict[str, Array](), self._averager(population)
        inside, own = self.overlap["overlap"].to_numpy(), self._weights
        trimmed = {"overlap": own * inside} if _lacks_overlap(inside) and own @ inside else {}

        def add(contrast: Contrast, sets: dict[str, Array]) -> None:
            found.update(zip(sets, average(contrast, np.array([*sets.values()])), strict=True))

        if not self.on_training_rows:
            add(self.contrast, {"newdata": own, **trimmed})
        if (training := self._training) is not None:
            chosen = {"all": True, "treated": arms.treated, "controls": ~arms.treated}
            sets = {name: arms.weights * rows for name, rows in chosen.items()}
            add(training, sets | trimmed if self.on_training_rows else sets)
        return found

    @property
    def _weights(self) -> Array:
        return self.contrast.arms.weights if self.on_training_rows else np.ones(self.n_obs)

    def _averager(self, population: bool) -> Callable[[Contrast, Array], Array]:
        if not checks.flag("population", population):
            return Contrast.averages
        return partial(population_averages, rng=np.random.default_rng([self.contrast.arms.seed, 1]))

    def _subgroups(self, by: Any, population: bool) -> tuple[pd.DataFrame, Array, Array]:
        """The cells' labels, their rows' weights, and the draws (cells, slots, draws)."""
        table = self.newdata
        if not self._names_columns(by):
            given = read_vector("by", by, table.index)
            table = given.to_frame(by := str(given.name or "subgroup"))
        hint = " The fits keep only their own columns: pass a label for each row, as data[name]."
        (codes,), labels = cells_of([table], by, hint)
        limits.check_result_size(len(labels) * self.n_obs, "The subgroups", "Use fewer of them.")
        weights = (codes == np.arange(len(labels))[:, None]) * self._weights
        labels, weights = labels[weights.any(axis=1)], weights[weights.any(axis=1)]
        return labels, weights, self._averager(population)(self.contrast, weights)

    def _names_columns(self, by: Any) -> bool:
        return isinstance(by, str) or (isinstance(by, list | tuple) and len(by) != self.n_obs)

    def _check_order(self, by: Any) -> None:
        """The training rows are the treated and then the controls, which a user's seldom are."""
        index = self.newdata.index
        if not self.on_training_rows or (index.is_unique and index.is_monotonic_increasing):
            return
        if not (isinstance(by, pd.Series) and (by.index.equals(index) or index.is_unique)):
            raise GdparInputError(
                "The bridge's rows are the treated and then the controls, so `by` is matched to "
                "them by label. Pass a Series with the labels of the fits' rows, such as "
                "data[name]; if the arms share labels, one with the index of `bridge.newdata`.",
                argument="by",
            )

    def _subgroup_table(self, by: Any, population: bool) -> pd.DataFrame:
        for key in by if isinstance(by, list | tuple) and self._names_columns(by) else [by]:
            if not isinstance(key, str):
                self._check_order(key)
        (labels, weights, draws), names = self._subgroups(by, population), self.contrast.names
        at, inside = np.arange(len(labels)).repeat(len(names)), self.overlap["overlap"].to_numpy()
        levels = [column.iloc[at] for _, column in labels.items()]
        levels += [pd.Series(names * len(labels), name="slot")] * (len(names) > 1)
        index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
        table = pd.DataFrame(mean_and_ends(np.vstack([*draws]), self.level), index, _COLUMNS)
        shares = weights @ inside / weights.sum(axis=1)
        return self._with_units(
            table.assign(n=np.count_nonzero(weights, 1)[at], overlap=shares[at])
        )

    @property
    def _pinned(self) -> dict[str, pd.DataFrame]:
        return self.summary()._pinned

    @cached_property
    def _training(self) -> Contrast | None:
        """None if an arm cannot predict the other's rows."""
        if self.on_training_rows:
            return self.contrast
        # Unseen groups are in no rows of the user's.
        with suppress(GdparInputError), withheld(GdparUnseenGroupWarning):
            return self.contrast.arms.training_contrast(self.type)
        return None

    def summary(self, *, by: Any = None, population: bool = False) -> BridgeSummary:
        """The effects by row, and averaged over all training rows, the treated and the controls.

        The fits' weights apply to those rows. Rows given as ``newdata`` are averaged too. If
        many of the bridge's rows lack overlap, the line ``overlap`` averages the others.

        Parameters
        ----------
        by
            A column of the bridge's rows or a Series, or a list of them. ``subgroups`` then
            has each one's mean effect, its number of rows ``n`` and their share of overlap.
        population
            Treat the fits' groups as a sample from a population, or without groups the rows.
        """
        draws, names = self.average_draws(population), self.contrast.names
        index = pd.MultiIndex.from_product([list(draws), names], names=["rows", "slot"])
        averages = pd.DataFrame(
            mean_and_ends(np.vstack(list(draws.values())), self.level),
            index=index if len(names) > 1 else index.droplevel(1),
            columns=_COLUMNS,
        )
        first = averages.to_numpy()[slice(len(names)) if len(names) > 1 else 0]
        notes = self.warnings
        if "all" not in draws:
            notes += ("An arm cannot predict the other's rows, so those are not averaged.",)
        return BridgeSummary(
            table=self.to_frame(),
            averages=self._with_units(averages),
            ate=first.T[0],
            ate_ci=first[..., 1:],
            level=self.level,
            type=self.type,
            n_draws=self.n_draws,
            n_obs=self.n_obs,
            population=population,
            sampled=" and ".join(sampled_units(self.contrast)) or "rows",
            units=self.units,
            notes=notes,
            subgroups=None if by is None else self._subgroup_table(by, population),
            _subject=self._subject,
        )

    def predict(
        self,
        newdata: Any,
        level: float | None = None,
        summary: str = "all",
        *,
        trials: Any = None,
        groups: str | Mapping[str, str] | None = None,
    ) -> Any:
        """The effects at other rows.

        Parameters
        ----------
        newdata
            The rows.
        level
            The probability of the intervals; the bridge's by default.
        summary
            ``"all"`` for a bridge at those rows, ``"mean_ci"`` for its ``cate_mean`` and
            ``cate_ci`` alone, or ``"draws"`` for its ``cate_draws``.
        trials
            For a binomial outcome: a column name, vector or number.
        groups
            What becomes of group effects, as in a fit's `predict`; the bridge's choice by default.
        """
        checks.choice("summary", summary, ("all", "draws", "mean_ci"))
        if summary == "draws" and level is not None:
            checks.reject("level", level, 'left out with summary="draws"')
        level = self.level if level is None else read_level(level)
        table, arms = as_table(newdata, "newdata"), self.contrast.arms
        arms = arms if groups is None else replace(arms, modes=groups)
        found = evaluate(arms, table, self.type, level, trials)
        if summary == "mean_ci":
            return Effects(found.cate_mean, found.cate_ci)
        return found.cate_draws if summary == "draws" else found

    def _view(self) -> View:
        return self.summary()._view()


def _lacks_overlap(inside: Array) -> bool:
    return bool(np.mean(~inside) > MOST_FLAGGED)


def read_level(level: Any) -> float:
    return checks.number("level", level, 0.001, 0.999)


def mean_and_ends(draws: Array, level: float) -> Array:
    """For each row of draws: the mean, and the ends of the central interval."""
    return Statistics(level)(draws)[:, [0, 2, 4]]


def evaluate(
    arms: Arms,
    table: pd.DataFrame | None,
    type: str,
    level: float,
    trials: Any = None,
    notes: tuple[str, ...] = (),
) -> CausalBridge:
    """The bridge at ``table``, or at the training rows. It warns of ``notes`` and of overlap."""
    if table is None:
        if trials is not None:
            checks.reject("trials", trials, "left out unless `newdata` is given")
        table, contrast = arms.training, arms.training_contrast(type)
    else:
        contrast = arms.contrast(table, type, trials)
        table = table.iloc[read_sample(table, arms.variables, {}, {})[0].positions].copy()
    found = np.empty((len(table), len(contrast.names), 3))
    for stretch, effects in contrast.blocks():
        for j, draws in enumerate(effects):
            found[stretch, j] = mean_and_ends(draws, level)
    found = found if found.shape[1] > 1 else found[:, 0]
    flags = overlap(arms, table)
    if _lacks_overlap(inside := flags["overlap"].to_numpy()):
        notes += (
            f"{(~inside).sum():,} of {len(flags):,} rows lack overlap, so their effects rest on "
            "the models' form and not on data. See `overlap`.",
        )
    for note in notes:
        warn(GdparDiagnosticWarning(note))
    return CausalBridge(found[..., 0], found[..., 1:], table, flags, level, notes, contrast)


def gdpar_causal_bridge(
    fit_treat: Fit,
    fit_ctrl: Fit,
    newdata: Any = None,
    type: str = "response",
    level: float = 0.95,
    *,
    trials: Any = None,
    groups: str | Mapping[str, str] = "own",
    horizon: float | None = None,
    seed: Seed = 0,
) -> CausalBridge:
    """The effect of treatment given the covariates, from a fit for each arm.

    It is causal only if the covariates account for all confounding.

    Parameters
    ----------
    fit_treat
        A fit of any kind to the treated rows.
    fit_ctrl
        A fit of the same outcome to the controls. Its formula may differ.
    newdata
        Where to evaluate the effect; by default the treated rows, then the controls.
    type
        ``"response"`` for the effect on E[y]; ``"parameters"`` for that on each slot; or
        ``"theta_i"`` or ``"linear_predictor"`` for that on each modelled slot's link scale.
    level
        The probability of the intervals.
    trials
        For a binomial outcome in ``newdata``: a column name, vector or number.
    groups
        What becomes of group effects, as in a fit's `predict`. Where whole groups were treated,
        ``"average"`` compares the two populations of groups.
    horizon
        For times: give the effect on the restricted mean E[min(y, horizon)]. If any are
        right-censored it is by default the end of the shorter follow-up; ``np.inf`` gives E[y].
    seed
        Fixes the random pairing of the arms' draws, and the references of unseen groups.
    """
    require_fit("fit_treat", fit_treat)
    require_fit("fit_ctrl", fit_ctrl)
    checks.choice("type", type, TYPES)
    level, table = read_level(level), None if newdata is None else as_table(newdata, "newdata")
    arms = Arms(fit_treat, fit_ctrl, int(checks.generator(seed).integers(1 << 63)), modes=groups)
    return evaluate(arms.until(horizon, type), table, type, level, trials, tuple(arms.check(type)))
