"""A bridge beside other learners of the same effect."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from gdpar import __version__
from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.display import Displayed, View
from gdpar._util.progress import Shown
from gdpar.causal import plots
from gdpar.causal.adapter import Adapter
from gdpar.causal.bridge import CausalBridge, Effects, evaluate, mean_and_ends, read_level
from gdpar.causal.forests import read_seed
from gdpar.causal.training import TRIALS, TrainingArms
from gdpar.data.intake import as_table
from gdpar.errors import GdparDiagnosticWarning, GdparInputError, GdparUnsupportedFeatureError, warn
from gdpar.families.levels import Levelled
from gdpar.results.predictive import coordinate


@dataclass(frozen=True, eq=False)
class External(Effects):
    """One learner's effects. If it failed, they are NaN and ``error`` is what it raised.

    ``ate_ci`` is its interval for the mean effect, ``state`` what it needs to predict, ``notes``
    its messages and ``time_sec`` its running time. ``method``, ``native_ci`` and
    ``has_predict_fun`` describe its ``adapter``.
    """

    ate_ci: Array | None
    state: Any
    notes: tuple[str, ...]
    adapter: Adapter
    time_sec: float
    error: Exception | None = None

    @property
    def method(self) -> str:
        return self.adapter.name

    @property
    def native_ci(self) -> bool:
        return self.adapter.native_ci and self.cate_ci is not None

    @property
    def has_predict_fun(self) -> bool:
        return self.adapter.predict_fun is not None


@dataclass(frozen=True, eq=False)
class Concordance(Displayed):
    """For each pair of methods: root mean square gap, correlation, and mean absolute gap.

    They are ``rmse``, ``pearson`` and ``mad``.
    """

    rmse: pd.DataFrame
    pearson: pd.DataFrame
    mad: pd.DataFrame

    @classmethod
    def of(cls, effects: Mapping[str, Array]) -> "Concordance":
        values = np.array(list(effects.values()), float)
        rmse = [np.sqrt(np.square(values - own).mean(axis=1)) for own in values]
        mad = [np.abs(values - own).mean(axis=1) for own in values]
        varies = np.ptp(values, axis=1) > 1e-12 * np.abs(values).max(axis=1)
        gaps = values - values.mean(axis=1, keepdims=True)
        gaps /= np.where(varies, np.linalg.norm(gaps, axis=1), np.nan)[:, None]
        pearson = np.clip(gaps @ gaps.T, -1, 1)
        np.fill_diagonal(pearson, 1)
        labels = list(effects)
        return cls(*(pd.DataFrame(table, labels, labels) for table in (rmse, pearson, mad)))

    def _view(self) -> View:
        return View("Concordance of the conditional effects", tables=vars(self))


@dataclass(frozen=True, eq=False)
class ComparisonSummary(Displayed):
    """Each method's mean effect over the rows, each pair's concordance, and the time taken.

    They are ``ate_table``, ``metrics`` and ``timing``.
    """

    ate_table: pd.DataFrame
    metrics: pd.DataFrame
    timing: pd.DataFrame

    def _view(self) -> View:
        captions = ("Average effects", "Concordance", "Timing")
        return View("Meta-learners", tables=dict(zip(captions, vars(self).values(), strict=True)))


@dataclass(frozen=True, eq=False)
class Comparison(Shown, Displayed):
    """The effects on E[y] of ``bridge`` and of each ``external`` learner, at the same rows.

    Those are the ``n_obs`` rows ``newdata``, with intervals of the probability ``level``.
    ``bridge_cate`` has the bridge's effects on the ``outcome`` (from 0), and ``comparison`` their
    agreement with the ``n_methods`` learners. ``meta`` records the version, the ``seed`` and the
    adapters.
    """

    bridge: CausalBridge
    external: dict[str, External]
    training: TrainingArms
    outcome: int
    seed: int | None

    plot = plots.agreement

    @property
    def bridge_cate(self) -> Effects:
        mean = self.bridge.cate_mean.reshape(self.n_obs, -1)
        ends = self.bridge.cate_ci.reshape(self.n_obs, -1, 2)
        return Effects(mean[:, self.outcome], ends[:, self.outcome])

    @property
    def comparison(self) -> Concordance:
        every = {"bridge": self.bridge_cate, **self.external}
        return Concordance.of({label: found.cate_mean for label, found in every.items()})

    @property
    def newdata(self) -> pd.DataFrame:
        return self.bridge.newdata

    @property
    def level(self) -> float:
        return self.bridge.level

    @property
    def n_obs(self) -> int:
        return self.bridge.n_obs

    @property
    def n_methods(self) -> int:
        return len(self.external)

    @property
    def meta(self) -> dict[str, Any]:
        adapters = {label: found.adapter.declarations for label, found in self.external.items()}
        return {"package_version": __version__, "seed": self.seed, "adapters": adapters}

    def summary(self) -> ComparisonSummary:
        """Averages give every row equal weight. A learner has an interval only if it made one."""
        draws = self.bridge.contrast.averages(np.ones((1, self.n_obs)))[0]
        averages = [("bridge", *mean_and_ends(draws, self.level)[self.outcome])]
        for label, found in self.external.items():
            ends = (np.nan, np.nan) if found.ate_ci is None else found.ate_ci
            averages.append((label, found.cate_mean.mean(), *ends))
        tables = vars(self.comparison)
        metrics = [
            (*pair, *(table.loc[pair] for table in tables.values()))
            for pair in permutations(["bridge", *self.external], 2)
        ]
        timing = [(label, own.time_sec, own.native_ci) for label, own in self.external.items()]
        return ComparisonSummary(
            pd.DataFrame(averages, columns=["method", "ate", "ate_lower", "ate_upper"]),
            pd.DataFrame(metrics, columns=["method_i", "method_j", *tables]),
            pd.DataFrame(timing, columns=["method", "time_sec", "native_ci"]),
        )

    def predict(
        self,
        newdata: Any,
        level: float | None = None,
        bridge: CausalBridge | None = None,
        data: Any = None,
        *,
        trials: Any = None,
    ) -> "Comparison":
        """The comparison at other rows. Learners without a ``predict_fun`` are refitted.

        Parameters
        ----------
        newdata
            The rows.
        level
            The probability of the intervals; this comparison's by default.
        bridge
            A bridge to use in place of this comparison's.
        data
            A dict of ``X``, ``T`` and ``Y`` on which to refit every learner.
        trials
            For a binomial outcome: a column name, vector or number.
        """
        training = self.training if data is None else TrainingArms.read(data)
        table = _evaluation_rows(as_table(newdata, "newdata"), data)
        level = self.level if level is None else read_level(level)
        bridge = self.bridge if bridge is None else _require_bridge(bridge)
        bridge = evaluate(bridge.contrast.arms, table, "response", level, trials)
        rows, external = training.rows(bridge.newdata, bridge.contrast.treat.rows.trials), {}
        for label, old in self.external.items():
            adapter = old.adapter
            adapter.require()
            if adapter.predict_fun and data is None and old.error is None:
                found = _run(adapter, partial(adapter.predict_fun, state=old.state), rows, level)
                external[label] = replace(found, state=old.state)
                continue
            if data is None and not adapter.predict_fun:
                warn(GdparDiagnosticWarning(f"{label!r} has no predict_fun, so it is refitted."))
            external[label] = _fit(adapter, training, self.seed, rows, level)
        _report(external)
        return Comparison(bridge, external, training, self.outcome, self.seed)

    def _view(self) -> View:
        summary = self.summary()
        against = summary.metrics[summary.metrics["method_i"] == "bridge"]
        tables = {
            "Average effects": summary.ate_table.set_index("method"),
            "Against the bridge": against.set_index("method_j").iloc[:, 1:].rename_axis("method"),
        }
        notes = [f"{label}: {note}" for label, own in self.external.items() for note in own.notes]
        fields = {"rows": f"{self.n_obs:,}", "level": self.level}
        return View("Meta-learners", fields, tables, notes)


def gdpar_compare_meta_learners(
    bridge: CausalBridge,
    methods: Any,
    newdata: Any = None,
    data: Any = None,
    seed: int | None = None,
    *,
    coord: int | str | None = None,
    trials: Any = None,
) -> Comparison:
    """Describe how far other learners agree with a bridge, always on the effect on E[y].

    Parameters
    ----------
    bridge
        The result of `gdpar_causal_bridge`, which also sets the level.
    methods
        A list of adapters, or a dict of them by label.
    newdata
        Where to compare; the bridge's rows by default.
    data
        What the learners train on: a dict of ``X``, ``T`` and ``Y``, and any of ``sample_weight``
        and ``X_newdata`` (which stands for ``newdata``). By default the arms' rows, with the
        models' covariates.
    seed
        Handed to every learner.
    coord
        The outcome, by name or counted from 1, if there are several.
    trials
        For a binomial outcome in ``newdata``: a column name, vector or number.
    """
    arms, adapters, seed = (
        _require_bridge(bridge).contrast.arms,
        _labelled(methods),
        read_seed(seed),
    )
    for adapter in adapters.values():
        adapter.require()
    outcome = coordinate(arms.treat, coord)
    if any(isinstance(family, Levelled) for family in arms.treat.problem.model.families):
        raise GdparUnsupportedFeatureError(
            "A meta-learner estimates one effect on a number, but this bridge has one for each "
            'level. Fit both arms to an event, such as I(y == "high"), with family="bernoulli".'
        )
    training = TrainingArms.of(arms, outcome) if data is None else TrainingArms.read(data)
    bridge = _on_outcome_scale(bridge, _evaluation_rows(newdata, data), trials, training)
    rows = training.rows(bridge.newdata, bridge.contrast.treat.rows.trials)
    external = {
        label: _fit(adapter, training, seed, rows, bridge.level)
        for label, adapter in adapters.items()
    }
    errors = [found.error for found in external.values() if found.error is not None]
    if len(errors) == len(external):
        raise errors[0]
    _report(external)
    return Comparison(bridge, external, training, outcome, seed)


def _on_outcome_scale(
    bridge: CausalBridge, table: pd.DataFrame | None, trials: Any, training: TrainingArms
) -> CausalBridge:
    """The bridge for E[y] at ``table``, or else at its own rows."""
    arms = bridge.contrast.arms
    if table is None and bridge.on_training_rows and set(training.X) - {*arms.training, TRIALS}:
        table = training.X  # the fits did not keep the columns that the user added
    if table is None:
        if bridge.type == "response" and trials is None:
            return bridge
        table = None if bridge.on_training_rows else bridge.newdata
    return evaluate(arms, table, "response", bridge.level, trials)


def _require_bridge(bridge: Any) -> CausalBridge:
    if not isinstance(bridge, CausalBridge):
        checks.reject("bridge", bridge, "the result of gdpar_causal_bridge()")
    return bridge


def _labelled(methods: Any) -> dict[str, Adapter]:
    listed = [methods] if isinstance(methods, Adapter) else methods
    listed = list(methods.values()) if isinstance(methods, Mapping) else listed
    is_list = isinstance(listed, list | tuple) and listed
    if not is_list or not all(isinstance(adapter, Adapter) for adapter in listed):
        checks.reject("methods", methods, "a list or dict of adapters, such as gdpar_adapter_grf()")
    labels = list(map(str, methods)) if isinstance(methods, Mapping) else [a.name for a in listed]
    if len({"bridge", *labels}) <= len(labels):
        checks.reject(
            "methods", labels, "labelled apart from each other and from 'bridge', in a dict"
        )
    return dict(zip(labels, listed, strict=True))


def _evaluation_rows(newdata: Any, data: Any) -> pd.DataFrame | None:
    inside = None if data is None else data.get("X_newdata")
    if inside is not None and newdata is not None:
        raise GdparInputError("Give the rows once: as `newdata`, or as `X_newdata` in `data`.")
    given = inside if newdata is None else newdata
    return None if given is None else as_table(given, "newdata")


def _fit(
    adapter: Adapter, training: TrainingArms, seed: int | None, rows: pd.DataFrame, level: float
) -> External:
    call = partial(adapter.fit_predict_fun, **training.arguments(), seed_run=seed)
    return _run(adapter, call, rows, level)


def _run(adapter: Adapter, call: Callable[..., Any], rows: pd.DataFrame, level: float) -> External:
    start = perf_counter()
    try:
        found = adapter.read(call(X_newdata=rows.copy(), level=level), len(rows))
    except Exception as error:  # any learner may fail in any way, and the others' work must stay
        notes = (f"Failed with {type(error).__name__}: {error}",)
        missing = np.full(len(rows), np.nan)
        return External(missing, None, None, None, notes, adapter, perf_counter() - start, error)
    return External(**found, adapter=adapter, time_sec=perf_counter() - start)


def _report(external: Mapping[str, External]) -> None:
    for label, found in external.items():
        if found.error is not None:
            warn(GdparDiagnosticWarning(f"{label!r} has no effects. {found.notes[0]}"))
