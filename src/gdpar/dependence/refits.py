"""The estimate on each resample: a weighted mode, or the mean of a weighted posterior."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.parallel import repeat
from gdpar.dependence.batch import Modes
from gdpar.dependence.blocks import Scheme
from gdpar.errors import GdparError
from gdpar.mcmc.settings import Settings, read_settings
from gdpar.results.fit import Fit
from gdpar.results.refit import Refitter, require_sampler
from gdpar.spec.options import SAMPLER_ARGUMENTS, SamplerOptions

CELLS = 1 << 18  # rows × resamples drawn at a time
RHAT = 1.05
SAMPLING = tuple(name for name in SAMPLER_ARGUMENTS if name != "parallel_chains")


def sampler_settings(fit: Fit, given: Mapping[str, Any]) -> Settings:
    """The fit's sampler with shorter runs, and whatever the user has ``given``."""
    checks.arguments("The bootstrap", given, SAMPLING)
    require_sampler(fit, given)
    kept: dict[str, Any] = {}
    if "sampler" not in given:
        kept = {name: getattr(fit.options, name) for name in SAMPLING}
        kept |= {"sampler": "auto"} if given and fit.options.sampler != "nuts" else {}
    quiet = {"chains": 2, "iter_sampling": 500, "parallel_chains": 1, "verbose": False}
    return read_settings(SamplerOptions(**{**kept, **quiet, **given}))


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
    linear: tuple[Array, ...] = ()  # batches of the estimates' moves to first order, with clusters

    @classmethod
    def joined(cls, parts: Sequence["Refits"]) -> "Refits":
        return cls(
            np.hstack([part.estimates for part in parts]),
            [reason for part in parts for reason in part.failures],
            [check for part in parts for check in part.checks],
            tuple(batch for part in parts for batch in part.linear),
        )

    @property
    def diagnostics(self) -> dict[str, Any]:
        found: dict[str, Any] = {"n_failed": len(self.failures)}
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
        if high := self.diagnostics.get("n_high_rhat_refits"):
            found.append(f"{high} refits have an R-hat above {RHAT}. Raise `iter_sampling`.")
        return found


@dataclass(frozen=True, eq=False)
class Resampler:
    """Fits resamples: with the fit's ``estimator``, or else by their ``modes``."""

    modes: Modes
    scheme: Scheme
    estimator: Refitter | None

    def run(
        self, B: int, generator: np.random.Generator, n_jobs: int | None, verbose: bool
    ) -> Refits:
        """The resamples depend on the generator alone: not on the workers, nor on the method."""
        most, shares = min(200, max(8, CELLS // len(self.modes.problem.rows))), []
        batched = self.estimator is None and self.modes.batched
        for size in np.diff(np.linspace(0, B, math.ceil(B / most) + 1).astype(int)).tolist():
            seed = int(generator.integers(1 << 63))
            step = size if batched else math.ceil(min(size, B / 50))
            shares += [Share(seed, size, slice(at, at + step)) for at in range(0, size, step)]
        done = repeat(
            self, shares, seed=generator, n_jobs=n_jobs, description="Resampling", verbose=verbose
        )
        return Refits.joined(done)

    def __call__(self, share: Share, generator: np.random.Generator) -> Refits:
        weights = self.scheme.weights(share.size, np.random.default_rng(share.seed))[share.part]
        # With more weight than a field has nodes, the density would grow without bound as σ → 0.
        counts = self.modes.problem.rows.counts
        weights = weights / np.average(weights, axis=1, weights=counts)[:, None]
        estimates, failures, found, _ = (
            Refits(self.modes.estimates(weights), [], [])
            if self.estimator is None
            else self._estimated(self.estimator, weights, generator)
        )
        finite = np.isfinite(estimates).all(axis=0)
        failures += ["No finite estimate was found."] * int((~finite).sum() - len(failures))
        if self.modes.clusters is None:
            return Refits(estimates[:, finite], failures, found)
        changes = weights - 1
        estimates, linear = estimates + self.modes.of_priors(changes), self.modes.linear(changes)
        return Refits(estimates[:, finite], failures, found, (linear[:, finite],))

    def _estimated(
        self, estimator: Refitter, weights: Array, generator: np.random.Generator
    ) -> Refits:
        problem, failures, found = self.modes.problem, [], []
        estimates = self.modes.reported(np.full((problem.model.dim, len(weights)), np.nan))
        for b, own in enumerate(weights):
            rows = replace(problem.rows, weights=own * problem.rows.counts)
            try:
                draws, _ = estimator(replace(problem, rows=rows), generator)
            except GdparError as error:
                failures.append(str(error).split(". ")[0].split(": ")[0].rstrip(".") + ".")
                continue
            chosen = self.modes.coefficients(draws.model, draws.values)
            estimates[:, b] = np.concatenate([p.draws.mean(axis=1) for p in chosen])
            verdict = draws.diagnostics
            found.append((verdict.rhat_max, verdict.ess_bulk_min, verdict.divergent_count))
        return Refits(estimates, failures, found)
