"""The estimate on each resample: a weighted mode, or the mean of a weighted posterior."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.parallel import repeat
from gdpar.dependence import batch
from gdpar.dependence.blocks import Scheme
from gdpar.dependence.rare import rare_rows
from gdpar.errors import GdparError, GdparNumericalError
from gdpar.estimators.bayes import DEFAULTS
from gdpar.inference.newton import Newton
from gdpar.mcmc.settings import SAMPLER_ARGUMENTS, Settings, read_settings
from gdpar.model.labels import Parameter, parameters
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.problem import Problem
from gdpar.results.fit import Fit
from gdpar.results.predictive import row_weights
from gdpar.results.refit import Refitter, require_sampler

CELLS = 1 << 18  # rows × resamples drawn at a time
RHAT = 1.05
MISSED = 0.01  # the share of resamples that may miss a level without a warning
SAMPLING = tuple(name for name in SAMPLER_ARGUMENTS if name != "parallel_chains")


def coefficients(model: Model, found: list[Parameter]) -> tuple[list[str], Array]:
    """The labels and values (labels, draws) of what resampled rows inform.

    Scales stay fixed, and the population of groups is not resampled, so both are left out, as
    are the single basis functions of smooths.
    """
    scales = {block.label for block in model.blocks if block.role == "scale"}
    chosen = [
        p
        for p in found
        if p.slot.spec.modelled
        and not (p.derived or p.is_basis or p.stem in scales or p.name in ("mu_theta_ref", "gamma"))
    ]
    return [label for p in chosen for label in p.labels], np.vstack([p.draws for p in chosen])


def sampler_settings(fit: Fit, given: Mapping[str, Any]) -> Settings:
    """The fit's sampler with shorter runs, and whatever the user has ``given``."""
    checks.arguments("The bootstrap", given, SAMPLING)
    require_sampler(fit, given)
    call = dict(DEFAULTS)
    if "sampler" not in given:
        call |= {name: fit.call[name] for name in SAMPLING if name in fit.call}
        call |= {"sampler": "auto"} if given and call["sampler"] != "nuts" else {}
    quiet = {"chains": 2, "iter_sampling": 500, "parallel_chains": 1, "verbose": False}
    return read_settings(call | quiet | dict(given))


class Share(NamedTuple):
    """A task's work: ``part`` of the ``size`` resamples that ``seed`` gives."""

    seed: int
    size: int
    part: slice


class Refits(NamedTuple):
    """``estimates`` (labels, successes), why the others failed, and each MCMC run's checks."""

    estimates: Array
    failures: list[str]
    checks: list[tuple[float, float, int]]  # largest R-hat, least bulk ESS, divergences
    missed: Counter[str]  # how many resamples have no row of each rare level or step

    @property
    def diagnostics(self) -> dict[str, Any]:
        found: dict[str, Any] = {"n_failed": len(self.failures), "n_missed": dict(self.missed)}
        if not self.checks:
            return found
        rhat, ess, divergences = np.array(self.checks).T
        return found | {
            "max_rhat": float(rhat.max()),
            "min_ess_bulk": float(ess.min()),
            "n_divergent_refits": int(np.count_nonzero(divergences)),
            "n_high_rhat_refits": int((rhat > RHAT).sum()),
            "rhat_threshold": RHAT,
        }

    @property
    def messages(self) -> list[str]:
        total = len(self.failures) + self.estimates.shape[1]
        found = [
            f"{count} of {total} resamples failed and are left out: {reason}"
            for reason, count in Counter(self.failures).most_common(3)
        ]
        found += [
            f"{count} of {total} resamples have no row that informs {name}, so its prior decides "
            "there and distorts the robust interval. Look at `replicates`, or merge rare levels."
            for name, count in self.missed.most_common(3)
            if count > MISSED * total
        ]
        if high := self.diagnostics.get("n_high_rhat_refits"):
            found.append(f"{high} refits have an R-hat above {RHAT}. Raise `iter_sampling`.")
        return found


@dataclass(frozen=True, eq=False)
class Resampler:
    """Fits resamples of the problem's rows: with the fit's ``estimator``, or else from ``mode``."""

    problem: Problem
    scheme: Scheme
    mode: Array
    estimator: Refitter | None

    @property
    def _batched(self) -> bool:
        return self.estimator is None and batch.suits(self.problem.model)

    @cached_property
    def _batch(self) -> batch.Batch:
        return batch.Batch(self.problem.model, self.problem.rows, self.mode)

    @cached_property
    def _rare(self) -> dict[str, Array]:
        return rare_rows(self.problem)

    def run(
        self, B: int, generator: np.random.Generator, n_jobs: int | None, verbose: bool
    ) -> Refits:
        """The resamples depend on the generator alone: not on the workers, nor on the method."""
        most, shares = min(200, max(8, CELLS // len(self.problem.rows))), []
        for size in np.diff(np.linspace(0, B, math.ceil(B / most) + 1).astype(int)).tolist():
            seed = int(generator.integers(1 << 63))
            step = size if self._batched else math.ceil(min(size, B / 50))
            shares += [Share(seed, size, slice(at, at + step)) for at in range(0, size, step)]
        done = repeat(
            self, shares, seed=generator, n_jobs=n_jobs, description="Resampling", verbose=verbose
        )
        return Refits(
            np.hstack([part.estimates for part in done]),
            [reason for part in done for reason in part.failures],
            [check for part in done for check in part.checks],
            sum((part.missed for part in done), Counter()),
        )

    def __call__(self, share: Share, generator: np.random.Generator) -> Refits:
        counts = self.scheme.counts(share.size, np.random.default_rng(share.seed))[share.part]
        values = np.full((self.problem.model.dim, len(counts)), np.nan)
        estimates = self._reported(self._batch.modes(counts) if self._batched else values)
        failures, found = [], []
        for b in np.flatnonzero(np.isnan(estimates).any(axis=0)):
            try:
                estimate, check = self._refit(counts[b], generator)
            except GdparError as error:
                failures.append(str(error).split(". ")[0].split(": ")[0].rstrip(".") + ".")
                continue
            estimates[:, b] = estimate
            found += check
        missed = Counter(
            {name: int((~counts[:, at].any(axis=1)).sum()) for name, at in self._rare.items()}
        )
        return Refits(estimates[:, ~np.isnan(estimates).any(axis=0)], failures, found, missed)

    def _reported(self, values: Array) -> Array:
        return coefficients(
            self.problem.model, parameters(self.problem.model, self.problem.design, values)
        )[1]

    def _refit(
        self, counts: Array, generator: np.random.Generator
    ) -> tuple[Array, list[tuple[float, float, int]]]:
        rows, found = (
            replace(self.problem.rows, weights=counts * row_weights(self.problem.rows)),
            [],
        )
        if self.estimator is None:
            newton = Newton(Likelihood(self.problem.model, rows))
            point = newton.maximise(self.mode, batch.TOLERANCE**2).point
            estimate = self._reported(point[:, None])[:, 0]
        else:
            draws, _ = self.estimator(replace(self.problem, rows=rows), generator)
            estimate = coefficients(draws.model, draws.parameters)[1].mean(axis=1)
            verdict = draws.diagnostics
            found.append((verdict.rhat_max, verdict.ess_bulk_min, verdict.divergent_count))
        if not np.isfinite(estimate).all():
            raise GdparNumericalError("The estimate is not finite.")
        return estimate, found
