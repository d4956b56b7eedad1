"""The two fits of a bridge: whether they can be compared, and their draws' differences."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.progress import counted
from gdpar.causal.covariates import clean, pooled
from gdpar.errors import GdparInputError, GdparUnsupportedFeatureError
from gdpar.families.cox import Cox
from gdpar.results.fit import Fit
from gdpar.results.groupings import grouped_terms
from gdpar.results.new_group import Compute, Rule
from gdpar.results.population import Groups
from gdpar.results.prediction import is_cut_short, is_time, quantity, reads_trials
from gdpar.results.predictive import Predictive
from gdpar.results.scenarios import group_columns, is_categorical
from gdpar.results.survival import last_time, restricted_means

NAMES = ("fit_treat", "fit_ctrl")


@dataclass(frozen=True, eq=False)
class Arms:
    """The treated arm's fit and the controls'. ``seed`` fixes how their draws are paired.

    Times count only up to the ``horizon``, and ``modes`` is the argument ``groups``.
    """

    treat: Fit
    ctrl: Fit
    seed: int
    horizon: float = np.inf
    modes: str | Mapping[str, str] = "own"

    def __iter__(self) -> Iterator[Fit]:
        return iter((self.treat, self.ctrl))

    @cached_property
    def training(self) -> pd.DataFrame:
        """The treated rows, then the controls, in the columns that both fits kept."""
        return pooled(self.treat.design.data, self.ctrl.design.data)

    @cached_property
    def treated(self) -> Array:
        return np.arange(len(self.training)) < len(self.treat.design.data)

    @cached_property
    def weights(self) -> Array:
        return np.concatenate([fit.problem.rows.counts for fit in self])

    @cached_property
    def variables(self) -> list[str]:
        """The columns that either arm's predictions read."""
        pairs = zip(self, (own.idle_columns for own in self.groupings), strict=True)
        read = (name for fit, idle in pairs for name in fit.design.variables if name not in idle)
        return list(dict.fromkeys(read))

    @cached_property
    def groupings(self) -> list[Groups]:
        """What becomes of each arm's group effects. A dict may name those of one arm only."""
        if not isinstance(self.modes, Mapping):
            return [Groups.read(fit, self.modes) for fit in self]
        names = [grouped_terms(fit.problem.model) for fit in self]
        given = checks.known_keys("groups", self.modes, names[0] | names[1])
        return [
            Groups.read(fit, {name: given[name] for name in own if name in given})
            for fit, own in zip(self, names, strict=True)
        ]

    @cached_property
    def groups(self) -> set[str]:
        return {name for fit in self for name in group_columns(fit.design)}

    @cached_property
    def labelled(self) -> set[str]:
        """The variables that either model reads as categories."""
        designs = [fit.design for fit in self]
        return {name for d in designs for name in d.variables if is_categorical(d, name)}

    @property
    def missing(self) -> list[str]:
        """Variables of one arm's model that the other fit did not keep."""
        return [name for name in self.variables if name not in self.training.columns]

    @property
    def trials(self) -> Array | None:
        """Those of the training rows, if both arms are binomial."""
        trials = [fit.problem.rows.trials for fit in self]
        return None if any(own is None for own in trials) else np.concatenate(trials)  # type: ignore[arg-type]

    def covariates(self, names: list[str]) -> pd.DataFrame:
        return clean(self.training, names, self.labelled)

    def check(self, type: str) -> list[str]:
        """Refuse arms whose predictions are not one quantity; return what deserves a warning."""
        first, second = (_meaning(fit, type) for fit in self)
        for (what, one), other in zip(first.items(), second.values(), strict=True):
            if one != other and None not in (one, other):
                remedy = 'Use type="response".' if what == "parameters" else "Refit one of them."
                raise GdparUnsupportedFeatureError(
                    f"The arms' {what} differ, so their predictions cannot be subtracted: {one} "
                    f"in fit_treat and {other} in fit_ctrl. {remedy}"
                )
        notes = self._shared_rows()
        families = [[family.name for family in fit.problem.model.families] for fit in self]
        if families[0] != families[1]:
            notes.append(f"The arms have different families: {families[0]} and {families[1]}.")
        if alone := set(self.treat.design.variables) ^ set(self.ctrl.design.variables):
            notes.append(f"Only one arm adjusts for {', '.join(sorted(alone))}.")
        return notes

    def until(self, horizon: Any, type: str) -> "Arms":
        """A mean of censored times rests on what nobody saw, so by default it is restricted."""
        families = [family for fit in self for family in fit.problem.model.families]
        if type != "response" or not all(map(is_time, families)):
            if horizon is not None:
                checks.reject("horizon", horizon, 'None, except for times and type="response"')
            return self
        if horizon is None:
            seen = [fit.problem.rows.response(k) for fit in self for k in range(fit.p)]
            is_cut = any(is_cut_short(fit, k) for fit in self for k in range(fit.p))
            horizon = min(map(last_time, seen)) if is_cut else np.inf
        if not (isinstance(horizon, Real) and float(horizon) > 0):
            checks.reject("horizon", horizon, "a positive time, or np.inf")
        return replace(self, horizon=float(horizon))

    def _shared_rows(self) -> list[str]:
        table, treated = self.training, self.treated
        labelled = pd.util.hash_pandas_object(table).to_numpy()
        if np.array_equal(labelled[treated], labelled[~treated]):
            raise GdparInputError(
                "`fit_treat` and `fit_ctrl` were fitted to the same rows. Fit one to the treated "
                "rows and the other to the controls."
            )
        # Where rows repeat inside an arm, a repeat across the arms says nothing.
        values = pd.util.hash_pandas_object(table, index=False)
        distinct = values[treated].is_unique and values[~treated].is_unique
        if distinct and (count := np.isin(labelled[treated], labelled[~treated]).sum()):
            return [f"{count:,} rows are in both arms, but the intervals assume separate samples."]
        return []

    def contrast(self, table: pd.DataFrame, type: str, trials: Any = None) -> "Contrast":
        """Both posteriors on ``table``, in random pairs: fits of one seed have similar draws."""
        generator = np.random.default_rng(self.seed)
        available = [fit.posterior.values.shape[1] for fit in self]
        orders = [generator.permutation(count)[: min(available)] for count in available]
        sides, counted = [], reads_trials(self.treat, type)
        for name, fit, groups, order in zip(NAMES, self, self.groupings, orders, strict=True):
            try:
                side = groups.predictive(
                    fit, groups.completed(table), generator, counted=counted, trials=trials
                )
            except GdparInputError as error:
                message = f"{name} cannot predict these rows. {error}"
                raise GdparInputError(message, **vars(error)) from error
            sides.append(side.taking(order))
        return Contrast(self, type, *sides)

    def training_contrast(self, type: str) -> "Contrast":
        if self.missing:
            raise GdparInputError(
                f"Only one fit kept the column {self.missing[0]!r}, so the other's rows cannot be "
                "predicted. Pass `newdata`.",
                argument="newdata",
            )
        return self.contrast(
            self.training, type, self.trials if reads_trials(self.treat, type) else None
        )


def _meaning(fit: Fit, type: str) -> dict[str, Any]:
    """What must agree between the arms. None agrees with anything."""
    found: dict[str, Any] = {"outcomes": list(fit.design.outcome_names)}
    for k, levels in enumerate(fit.design.outcome_levels):
        found[f"levels of outcome {k + 1}"] = getattr(
            fit.problem.model.families[k], "levels", levels
        )
    if type != "response":
        if any(family.key == Cox.key for family in fit.problem.model.families):
            raise GdparInputError(
                "Each Cox fit has a baseline hazard of its own, so their predictors cannot be "
                'compared. Use type="response", or fit both arms at once and use survival(at=...).',
                argument="type",
            )
        found["parameters"] = [
            f"{slot.family.key} {slot.spec.slot}"
            + ("" if type == "parameters" else f" ({slot.family.links[slot.position].name})")
            for slot in fit.problem.model.slots
            if slot.spec.modelled or type == "parameters"
        ]
    return found


@dataclass(frozen=True, eq=False)
class Contrast:
    """Treated minus control, draw by draw, computed a block of rows at a time."""

    arms: Arms
    type: str
    treat: Predictive
    ctrl: Predictive

    @property
    def index(self) -> pd.Index:
        return self.treat.rows.index

    @property
    def names(self) -> list[str]:
        return self.arms.treat.prediction_names(self.type)

    def _plans(self) -> Iterator[tuple[Predictive, Groups, Compute, Rule]]:
        """For each arm: what to compute, and the rule that averages it over groups."""
        arms = self.arms
        for fit, side, groups in zip(arms, (self.treat, self.ctrl), arms.groupings, strict=True):
            compute = quantity(fit, self.type)
            if arms.horizon < np.inf:
                compute = partial(restricted_means, arms.horizon)
            new = groups.new_group(side)
            yield side, groups, compute, new.rule(compute) if new else ()

    def blocks(self) -> Iterator[tuple[slice, Array]]:
        """Each stretch of rows, with its effects (names, rows, draws)."""
        plans = list(zip(self._plans(), (np.add, np.subtract), strict=True))
        # Each arm's blocks limit the BLAS threads while they last, so they must end in turn.
        for stretch in counted(self.treat.stretches(1 << 20), "Rows"):
            shape = (len(self.names), stretch.stop - stretch.start, self.treat.draws)
            effects = np.zeros(shape)
            for (side, groups, compute, rule), add in plans:
                part = replace(side, rows=side.rows.take(stretch))
                for rows, outputs in groups.blocks(part, compute, rule):
                    for target, values in zip(effects[:, rows], outputs, strict=True):
                        add(target, values, out=target)
            yield stretch, effects

    def take(self, positions: Array) -> "Contrast":
        sides = (replace(side, rows=side.rows.take(positions)) for side in (self.treat, self.ctrl))
        return Contrast(self.arms, self.type, *sides)

    def averages(self, weights: Array) -> Array:
        """Draws (sets, names, draws) of the mean effect under each row of ``weights``."""
        totals = np.zeros((len(self.names), len(weights), self.treat.draws))
        for stretch, effects in self.blocks():
            totals += weights[:, stretch] @ effects
        return (totals / weights.sum(axis=1)[:, None]).swapaxes(0, 1)
