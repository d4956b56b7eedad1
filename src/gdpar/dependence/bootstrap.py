"""What the temporal and the spatial bootstrap share: the choice of refits, and the table."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gdpar._util import checks, limits
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar._util.threads import single_blas_thread
from gdpar.dependence import plots
from gdpar.dependence.batch import Modes, coefficients
from gdpar.dependence.blocks import SPREAD, Scheme
from gdpar.dependence.inputs import FitRows
from gdpar.dependence.refits import Refits, Resampler, sampler_settings
from gdpar.dependence.shortfall import Shortfall
from gdpar.errors import (
    GdparDiagnosticWarning,
    GdparInformationWarning,
    GdparInputError,
    GdparNumericalError,
    warn,
)
from gdpar.mcmc.settings import Settings
from gdpar.terms.blocks import Parameter

MAX_RESAMPLES = 1_000_000
FEW_REFITS = 50  # so few whole fits are soon over, and need no notice
MAX_GAP = 0.25  # posterior standard deviations between mode and mean, beyond Monte Carlo error
FEW_BLOCKS = 10


@dataclass(frozen=True, eq=False)
class Robust(Displayed):
    """A block bootstrap of a fit's coefficients.

    ``replicates`` has the estimates of the ``B_ok`` resamples that could be fitted, centred on the
    fit's and completed with the variance that blocks miss. ``refit`` is "newton" or "mcmc", and
    ``mode_gap`` the furthest that a mode lies from its posterior mean, in posterior standard
    deviations. ``n_blocks`` is the effective number of blocks in the data.
    ``table`` sets each coefficient's robust standard error and interval, of the probability
    ``level``, beside the model's. ``B`` resamples were drawn with the ``seed``;
    ``refit_diagnostics`` and ``warnings`` say what went wrong in them.
    """

    table: pd.DataFrame
    replicates: pd.DataFrame
    B: int
    B_ok: int
    n_blocks: float
    level: float
    seed: Seed
    refit: str
    mode_gap: float
    refit_diagnostics: dict[str, Any]
    warnings: tuple[str, ...]

    plot = plots.intervals

    def to_frame(self) -> pd.DataFrame:
        """The table, with ``parameter`` as a column."""
        return self.table.reset_index()

    @property
    def _pinned(self) -> dict[str, pd.DataFrame]:
        return {"": self.table}

    def _describe(self, title: str, blocks: str) -> View:
        fields = {
            "blocks": f"{blocks}; {self.n_blocks:.0f} effective",
            "resamples": f"{self.B_ok} of {self.B}",
            "refits": "by the fit's estimator" if self.refit == "mcmc" else "weighted Newton",
            "level": self.level,
        }
        return View(title, fields, {"": self.table}, self.warnings)


class _Resampled(NamedTuple):
    """The ``moves`` (labels, resamples) around the ``estimate``, with their degrees of freedom."""

    estimate: Array
    moves: Array
    df: Array
    refit: str
    gap: float
    refits: Refits


def _pooled(each: list[_Resampled]) -> _Resampled:
    """Rubin's rules over imputations, with Satterthwaite's degrees of freedom."""
    if (count := len(each)) == 1:
        return each[0]
    estimates, moves, dfs, ways, gaps, refits = zip(*each, strict=True)
    mean = np.mean(estimates, axis=0)
    apart = (np.array(estimates) - mean) * math.sqrt((count + 1) / (count - 1))
    joined = np.hstack([own + gap[:, None] for own, gap in zip(moves, apart, strict=True)])
    total = joined.var(axis=1)
    share = np.square(apart).mean(axis=0) / np.where(total > 0, total, 1)
    df = 1 / ((1 - share) ** 2 / np.mean(dfs, axis=0) + share**2 / (count - 1))
    way = "mcmc" if "mcmc" in ways else "newton"
    return _Resampled(mean, joined, df, way, max(gaps), Refits.joined(refits))


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Checked arguments. ``refit`` is the user's choice, so it may be "auto"."""

    source: FitRows
    B: int
    level: float
    seed: Seed
    generator: np.random.Generator
    refit: str
    settings: Settings
    n_jobs: int | None
    verbose: bool
    clusters: Array | None = None  # each row's block, if blocks never move

    @classmethod
    def read(
        cls,
        source: FitRows,
        sampling: Mapping[str, Any],
        refit: str,
        B: int,
        level: float,
        seed: Seed,
        n_jobs: int | None,
        verbose: bool,
    ) -> "Bootstrap":
        """From the arguments of either public function."""
        given = {name: value for name, value in sampling.items() if value is not None}
        settings = sampler_settings(source.fit, given)
        refit = checks.choice("refit", refit, ("auto", "newton", "mcmc"))
        if given and refit == "newton":
            name = next(iter(given))
            checks.reject(name, given[name], 'left out with refit="newton", which runs no sampler')
        B = checks.count("B", B, low=2, high=MAX_RESAMPLES)
        model = source.fit.problem.model
        limits.check_result_size(B * model.dim, "The resamples", "Lower `B`.")
        if not coefficients(model, source.fit.posterior.values[:, :1]):
            raise GdparInputError(
                "The fit has no intercept or coefficient to give robust errors for.", argument="fit"
            )
        return cls(
            source,
            B,
            checks.level(level),
            seed,
            checks.generator(seed),
            "mcmc" if given else refit,
            settings,
            n_jobs,
            checks.flag("verbose", verbose),
        )

    @cached_property
    def _modes(self) -> Modes:
        fit = self.source.fit
        with single_blas_thread():
            problem = replace(fit.problem, rows=self.source.rows)
            modes = Modes.of(problem, fit.posterior.values.mean(axis=1))
        return replace(modes, clusters=self.clusters)

    def directions(self, residual_type: str | None, randomize_seed: Seed) -> Array:
        """What an "auto" rule reads: the rows' scores, or each outcome's residuals."""
        fit = self.source.fit
        if residual_type is None:
            return np.hstack([slot.gradients() for slot in self._modes.influences()])
        seed = self.generator if randomize_seed is None else randomize_seed
        outcomes = range(1, fit.p + 1)
        return np.column_stack([self.source.residuals(residual_type, k, seed) for k in outcomes])

    def run(self, scheme: Scheme) -> dict[str, Any]:
        """The fields of a `Robust`."""
        fit = self.source.pooled or self.source.fit
        chosen = self._modes.coefficients(fit.problem.model, fit.posterior.values)
        draws = np.vstack([p.draws for p in chosen])
        estimate, model_se = draws.mean(axis=1), draws.std(axis=1, ddof=1)
        others = self.source.pooled.imputations[1:] if self.source.pooled else ()
        sources = (replace(self.source, fit=own) for own in others)
        each = [self, *(replace(self, source=own, verbose=False) for own in sources)]
        found = _pooled([own._resampled(scheme) for own in each])
        messages = found.refits.messages + _few_blocks(scheme.n_blocks)
        for message in messages:
            warn(GdparDiagnosticWarning(message))
        index = pd.Index([label for p in chosen for label in p.labels], name="parameter")
        columns = _columns(estimate, model_se, found.moves, found.df, self.level)
        return {
            "table": pd.DataFrame(columns, index=index),
            "replicates": pd.DataFrame(estimate + found.moves.T, columns=index),
            "B": self.B * len(each),
            "B_ok": found.moves.shape[1],
            "n_blocks": scheme.n_blocks,
            "level": self.level,
            "seed": self.seed,
            "refit": found.refit,
            "mode_gap": found.gap,
            "refit_diagnostics": found.refits.diagnostics,
            "warnings": tuple(messages),
        }

    def _resampled(self, scheme: Scheme) -> _Resampled:
        fit = self.source.fit
        chosen = self._modes.coefficients(fit.problem.model, fit.posterior.values)
        draws = np.vstack([p.draws for p in chosen])
        estimate = draws.mean(axis=1)
        modes, refit, gap = self._method(chosen, estimate, draws.std(axis=1, ddof=1))
        if self.verbose and self.refit == "auto" and refit == "mcmc" and self.B > FEW_REFITS:
            warn(GdparInformationWarning(_long_run(self.B, gap)))
        with single_blas_thread():
            shortfall = Shortfall.of(modes.influences(), scheme, self.generator)
        estimator = fit._refitter(self.settings) if refit == "mcmc" else None
        resampler = Resampler(modes, scheme, estimator)
        refits = resampler.run(self.B, self.generator, self.n_jobs, self.verbose)
        if refits.estimates.shape[1] < 2:
            reason = refits.messages[0]
            raise GdparNumericalError(f"Fewer than two resamples could be fitted. {reason}")
        moves = (refits.estimates - refits.estimates.mean(axis=1, keepdims=True)) / SPREAD
        if self.clusters is not None:
            # A control variate: the variance that the moves' linear parts should have is known.
            with single_blas_thread():
                exact = SPREAD * np.sqrt(modes.sandwich())
            seen = np.hstack(refits.linear).std(axis=1, ddof=1)
            moves *= np.divide(exact, seen, np.ones(len(seen)), where=seen > 0)[:, None]
        moves, df = _completed(moves, shortfall, scheme.n_blocks)
        return _Resampled(estimate, moves, df, refit, gap, refits)

    def _method(
        self, chosen: list[Parameter], estimate: Array, model_se: Array
    ) -> tuple[Modes, str, float]:
        """Modes stand in for posterior means unless the two disagree on the full data."""
        posterior = self.source.fit.posterior

        def judged(modes: Modes) -> tuple[float, bool]:
            mode = modes.estimates(np.ones((1, len(self.source.used))))[:, 0]
            if not (modes.found and np.isfinite(mode).all()):
                return math.inf, False
            gaps = abs(mode - estimate) / np.where(model_se > 0, model_se, np.inf)
            if gaps.max() <= MAX_GAP:
                return float(gaps.max()), True
            ess = np.nan_to_num(posterior.mixing_of(chosen)["ess_bulk"], nan=np.inf)
            return float(gaps.max()), bool((gaps <= MAX_GAP + 2 / np.sqrt(ess)).all())

        with single_blas_thread():
            gap, agree = judged(modes := self._modes)
            if not agree and self.refit != "mcmc":
                finer = modes.integrated(posterior.values.mean(axis=1))
                with suppress(GdparNumericalError):
                    if finer and (verdict := judged(finer))[1]:
                        modes, (gap, agree) = finer, verdict
        if math.isinf(gap) and self.refit == "newton":
            raise GdparNumericalError('The posterior has no mode to follow. Use refit="mcmc".')
        return modes, self.refit if self.refit != "auto" else "newton" if agree else "mcmc", gap


def size_rule(name: str, value: Any, most: int, residual_type: Any, randomize_seed: Seed) -> str:
    """How the argument ``name`` sets the size of the blocks: "rate", "auto" or "fixed"."""
    if isinstance(value, str):
        if value != "auto":
            checks.reject(name, value, 'a whole number, "auto" or None')
        if randomize_seed is not None and residual_type is None:
            checks.reject("randomize_seed", randomize_seed, "given with a `residual_type`")
        return "auto"
    for other, given in {"residual_type": residual_type, "randomize_seed": randomize_seed}.items():
        if given is not None:
            raise GdparInputError(f'`{other}` serves only {name}="auto".', argument=other)
    if value is not None:
        checks.count(name, value, high=most)
    return "rate" if value is None else "fixed"


def _long_run(B: int, gap: float) -> str:
    """Said before the work starts, since a script shows no progress bar."""
    cost = f"so the {B} resamples are fitted by MCMC, each about as slowly as the fit itself"
    if math.isinf(gap):
        return f"The posterior has no mode to follow, {cost}. `n_jobs` shares the work."
    return (
        f"A mode lies {gap:.2f} posterior standard deviations from its mean, {cost}. `n_jobs` "
        'shares the work; refit="newton" is far quicker, but gives the spread of the modes.'
    )


def _few_blocks(n_blocks: float) -> list[str]:
    if n_blocks >= FEW_BLOCKS:
        return []
    outcome = "are rough" if n_blocks >= 2 else "cannot be estimated"
    return [
        f"The effective number of blocks is only {n_blocks:.1f}, so the robust errors {outcome}. "
        "They need smaller blocks or more data."
    ]


def _completed(moves: Array, shortfall: Shortfall, n_blocks: float) -> tuple[Array, Array]:
    """The resamples' ``moves`` with the shortfall added, and each variance's degrees of freedom."""
    seen, missed = moves.var(axis=1, ddof=1), np.square(shortfall.moves).mean(axis=1)
    total = seen + missed
    moves = moves + shortfall.moves.take(range(moves.shape[1]), axis=1, mode="wrap")
    moves -= moves.mean(axis=1, keepdims=True)
    # The parts are uncorrelated but for chance, which the sum need not inherit.
    moves *= np.sqrt(total / np.where(total > 0, moves.var(axis=1, ddof=1), 1))[:, None]
    if n_blocks < 2:
        return moves, np.full(len(total), np.nan)
    share = missed / np.where(total > 0, total, 1)
    blocks = min(n_blocks, moves.shape[1]) - 1
    return moves, 1 / ((1 - share) / blocks + share / min(shortfall.df, blocks))


def _columns(
    estimate: Array, model_se: Array, moves: Array, df: Array, level: float
) -> dict[str, Array]:
    robust_se = np.where(np.isnan(df), np.nan, moves.std(axis=1, ddof=1))
    reach = robust_se * stdtrit(df, (1 + level) / 2)
    return {
        "estimate": estimate,
        "model_se": model_se,
        "robust_se": robust_se,
        "se_ratio": robust_se / np.where(model_se > 0, model_se, np.nan),
        "ci_lower": estimate - reach,
        "ci_upper": estimate + reach,
    }
