"""Calibration of a gdpar model. The priors, anchors and design stay those of the template."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar.checking.calibration.study import (
    LOG_LIK,
    PRIOR_DRAWS,
    Sampled,
    Simulation,
    UserGenerator,
    scalars,
)
from gdpar.data.rows import Rows
from gdpar.errors import GdparInputError, GdparNumericalError
from gdpar.families.categorical import Multinomial
from gdpar.families.censoring import CensoringScheme
from gdpar.families.response import Response
from gdpar.linalg.differences import slopes
from gdpar.mcmc.settings import TREE_DEPTH, Settings
from gdpar.model.labels import by_label, parameters
from gdpar.model.model import Model
from gdpar.problem import Problem
from gdpar.results.prediction import replicate_names, replicates
from gdpar.results.predictive import Predictive
from gdpar.results.refit import redraw
from gdpar.terms.blocks import Block, Parameter
from gdpar.terms.priors import FixedPrior

LARGEST_COUNT = 2**31 - 1  # Stan's integers
# Where a family's generator puts the outcomes that floating point cannot tell from 0 or 1.
EDGES = (np.finfo(float).tiny, np.nextafter(1, 0))
RERUN = "nuts, rerun"


@dataclass(frozen=True, eq=False)
class ModelStudy:
    """A `Study` that fits by the route that `gdpar` takes with these ``settings``."""

    problem: Problem
    anchor: Any
    settings: Settings
    generator: UserGenerator | None

    def __post_init__(self) -> None:
        if (weights := self.problem.rows.weights) is not None and (weights != 1).any():
            raise GdparInputError(
                "A weighted likelihood describes no way of generating data, so it cannot be "
                "calibrated. Remove `weights`, and repeat rows instead.",
                argument="weights",
            )
        if "cens" in self.problem.rows.known and len(self.problem.model.families) > 1:
            raise GdparInputError(
                "Simulated outcomes would be censored in different rows. Calibrate one at a time."
            )

    @property
    def n_draws(self) -> int:
        return self.settings.chains * self.settings.draws

    @cached_property
    def labels(self) -> list[str]:
        return list(self._labelled(self.problem.model.start[:, None]))

    def _labelled(self, values: Array, keep: Callable[[Parameter], Any] = bool) -> dict[str, Array]:
        return by_label(filter(keep, parameters(self.problem.model, values)))

    def _predictive(self, values: Array, rows: Rows) -> Predictive:
        return Predictive.at(self.problem.model, self.problem.design, rows, values, 0)

    def _rows(self, data: dict[str, Any]) -> Rows:
        """With simulated outcomes, censored at limits like those of the data."""
        rows, family = self.problem.rows, self.problem.model.families[0]
        if isinstance(family, Multinomial):
            seen = family.with_counts(np.column_stack([*data.values()]), rows.response(0))
        elif "cens" in rows.known:
            seen = CensoringScheme.drawn(rows.response(0), np.random.default_rng(0)).applied(
                *data.values()
            )
        else:
            return replace(rows, y=tuple(data.values()))
        return replace(rows, y=(seen.y,), known=seen.known)

    def _quantities(self, values: Array, data: dict[str, Any]) -> dict[str, Array]:
        """The log likelihood comes from the rows themselves, not from a fit's merged ones."""
        blocks = self._predictive(values, self._rows(data)).blocks()
        terms = [piece.logpdf().sum(axis=0) for _, pieces in blocks for piece in pieces]
        return self._labelled(values) | {LOG_LIK: np.sum(terms, axis=0)}

    def simulate(self, seed: int) -> Simulation:
        names, rows = replicate_names(self.problem.model), self.problem.rows
        if self.generator is None:
            stream = np.random.default_rng(seed)
            values = self.problem.model.sample_prior(stream, 1)
            y = replicates(self._predictive(values, rows), stream).reshape(len(rows), -1)
            data = dict(zip(names, y.T.copy(), strict=True))
        else:
            given, data = self.generator(seed, names)
            if wrong := [name for name, y in data.items() if y.shape != (len(rows),)]:
                raise GdparInputError(
                    f"`prior_predictive_fun` must return {len(rows):,} values of {wrong[0]!r}; "
                    f"it returned the shape {data[wrong[0]].shape}.",
                    argument="prior_predictive_fun",
                )
            values = self._values(scalars(given, self.labels))
        truth = self._quantities(values, data)
        return Simulation({label: float(row[0]) for label, row in truth.items()}, data)

    def _values(self, given: Mapping[str, float]) -> Array:
        """The internal values (dim, 1) whose reported parameters are ``given``, by Newton."""
        model = self.problem.model
        point, longest = model.start.copy(), np.full(model.dim, np.inf)
        longest[[b.start for b in model.blocks if b.role in ("scale", "hyper", "constant")]] = 2
        needed = self._labelled(point[:, None], _is_free)
        if absent := [label for label in needed if label not in given]:
            raise GdparInputError(
                f"`prior_predictive_fun` must return every parameter, named as in a fit's "
                f"summary; it lacks {', '.join(absent[:8])}.",
                argument="prior_predictive_fun",
            )
        target = np.array([given[label] for label in needed])

        def reported(points: Array) -> Array:
            found = self._labelled(points.reshape(-1, model.dim).T, _is_free)
            return np.column_stack([*found.values()]).reshape(*points.shape[:-1], -1)

        for _ in range(100):
            steps = 1e-6 * (1 + np.abs(point))
            rises = slopes(reported, point, steps).T * steps
            size = np.abs(rises).max(axis=1)
            if not np.isfinite(gaps := (target - reported(point)) / size).all():
                break
            if np.abs(gaps).max() < 1e-6:
                return point[:, None]
            move = steps * np.linalg.lstsq(rises / size[:, None], gaps)[0]
            point += np.clip(move, -longest, longest)
        raise GdparNumericalError("The generator's parameters lie outside the model's range.")

    def fit(self, data: dict[str, Any], seed: int, doublings: int) -> Sampled:
        model, rows = self.problem.model, self._rows(data)
        for family, y in zip(model.families, rows.y or (), strict=True):
            if fault := Response(y, None, rows.known).problem(family):
                raise GdparNumericalError(fault)
            if family.discrete and y.max() > LARGEST_COUNT:
                raise GdparNumericalError(f"A simulated count overflows: {y.max():.3g}.")
            if np.isin(y, EDGES).any():
                raise GdparNumericalError("A simulated outcome rounds to the edge of its support.")
        # The search starts where a fit of these data would start it.
        start = self.problem.recalibrated(rows, self.anchor).start
        problem = replace(self.problem, rows=rows, model=replace(model, start=start))
        settings = replace(self.settings, draws=self.settings.draws << doublings)
        draws, _ = redraw(settings, problem, np.random.default_rng(seed))
        run, found = draws.run, self._quantities(draws.values, data)
        return Sampled(
            {label: row.reshape(run.values.shape[1:]) for label, row in found.items()},
            run.stats,
            RERUN if any(note.startswith("nuts") for note in draws.attempts) else run.sampler,
            run.details.get("max_treedepth", TREE_DEPTH),
        )

    def prior_sds(self, seed: int) -> dict[str, float]:
        model = self.problem.model
        if self.generator is not None:
            return self.generator.sds(seed, replicate_names(model), self.labels)
        values = model.sample_prior(np.random.default_rng(seed), PRIOR_DRAWS)
        for block in model.blocks:
            if not _has_variance(model, block):
                values[block.span] = np.nan
        found = self._labelled(values, lambda parameter: not parameter.derived)
        return {label: float(row.std(ddof=1)) for label, row in found.items()}

    def describe(self) -> dict[str, Any]:
        model, rows = self.problem.model, self.problem.rows
        return {
            "model": self.problem.design.spec.to_state(),
            "families": [family.to_state() for family in model.families],
            "priors": model.prior.used,
            "sampler": vars(replace(self.settings, parallel_chains=1)),
            "rows": [
                [vars(slot) for slot in rows.slots],
                rows.group,
                rows.trials,
                *map(vars, rows.effects),
            ],
        }


def _is_free(parameter: Parameter) -> bool:
    return not (parameter.derived or (parameter.name == "c_b" and "group" in parameter.axes))


def _has_variance(model: Model, block: Block) -> bool:
    slot = model.slots[block.slot]
    if block.prior is None:
        parents = [
            *model.precision_of[block].hypers,
            *[slot.reference] * (block is slot.deviations),
        ]
        return all(_has_variance(model, parent) for parent in parents if parent.role != "hyper")
    if not isinstance(block.prior, FixedPrior) or block.role == "hyper":
        return True
    distribution = block.prior.distribution
    if block.role == "constant" and block.prior.link is None:  # reported on its natural scale
        if np.isfinite(slot.family.links[slot.position].bounds).all():
            return True
        return distribution.name == "normal" or distribution.support[1] < np.inf
    return bool(np.isfinite(distribution.variance))
