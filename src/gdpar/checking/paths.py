"""Whether a fit with networks has found more than a simpler one."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar._util.parallel import repeat
from gdpar.checking.elpd import total
from gdpar.checking.kfold import FOLDS, deal, fold_refitter, held_out_predictive, log_scores
from gdpar.errors import GdparDiagnosticWarning, GdparInputError, warn
from gdpar.estimators.hyper.fit import STABLE, HyperFit
from gdpar.problem import Problem
from gdpar.results.fit import Fit, require_fit
from gdpar.results.refit import Refitter
from gdpar.results.residuals import scaled

NAMES = ("simple", "hyper")
LEVELS = (0.95, 0.8, 0.5)
SLACK = 0.05  # of coverage
CHANCE = 2.5  # binomial standard errors, which three right levels pass about 97% of the time
WINNING_FOLDS = 0.8
PARTS = ("a", "b", "W")
MEANINGS = {
    "misspecified": "Neither fit's predictive intervals hold their level. Try another family.",
    "not identified": "The members disagree, so the networks' structure cannot be trusted.",
    "no advantage": "The networks do not predict clearly better. Keep the simple fit.",
    "point predictions only": "The networks predict better, but their intervals miss their level.",
    "richer structure": "The networks have found structure that the simple fit lacks.",
}


@dataclass(frozen=True, eq=False)
class PathComparison(Displayed):
    """Differences of elpd are the networks' less the simple fit's.

    ``folds`` has each fold's elpd, ``coverage`` the share of held-out responses inside central
    predictive intervals, and ``shares`` how a, b and W divide the squared gap between the fits.
    ``elpd_diff`` is the total difference and ``se_diff`` its standard error. ``win`` says that it
    exceeds twice that error and holds in most folds, ``calibrated`` whether each fit's coverage is
    near the nominal one, and ``stability`` is the largest of `HyperFit.stability`. ``verdict``
    combines these three. ``warnings`` are those of the refits.
    """

    verdict: str
    stability: float
    elpd_diff: float
    se_diff: float
    win: bool
    folds: pd.DataFrame
    coverage: pd.DataFrame
    calibrated: dict[str, bool]
    shares: pd.DataFrame
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """The elpd of each fold."""
        return self.folds.reset_index()

    def _view(self) -> View:
        fields = {
            "verdict": self.verdict,
            "stability": f"{self.stability:.2f} (stable up to {STABLE:g})",
            "elpd difference": f"{self.elpd_diff:.1f} (se {self.se_diff:.1f})",
            "folds won": f"{(self.folds['difference'] > 0).sum()} of {len(self.folds)}",
        }
        tables = {"Held-out coverage": self.coverage, "Shares of the difference": self.shares}
        return View("Comparison of paths", fields, tables, [MEANINGS[self.verdict], *self.warnings])


def gdpar_compare_paths(
    simple: Fit, hyper: Fit, folds: int = FOLDS, *, n_jobs: int | None = None, seed: Seed = None
) -> PathComparison:
    """Judge the networks by their stability, held-out density and held-out coverage.

    Both models are refitted without each fold, the networks from scratch.

    Parameters
    ----------
    simple
        A fit with ``path="bayes"`` or ``"vcm"``.
    hyper
        A fit with ``path="hyper"``, of the same family and rows.
    folds
        The number of folds.
    n_jobs
        How many refits run at once; -1 uses every core. The result does not depend on it.
    seed
        A whole number or NumPy generator, to repeat the folds and the refits.
    """
    require_fit("simple", simple)
    if not isinstance(hyper, HyperFit):
        checks.reject("hyper", hyper, 'a fit with path="hyper"')
    _check_alike(simple, hyper)
    generator, counted = checks.generator(seed), np.flatnonzero(hyper.problem.rows.counts)
    labels = deal(hyper, checks.count("folds", folds, 2, len(counted)), None, generator)[counted]
    held = [counted[labels == label] for label in np.unique(labels)]
    fits = [(fit.problem, fold_refitter(fit, n_jobs)) for fit in (simple, hyper)]
    task = partial(_fold, fits)
    results = repeat(task, held, seed=generator, n_jobs=n_jobs, description="Refitting")
    found = np.concatenate([table for table, _ in results], axis=2)
    weights = hyper.problem.rows.counts[np.concatenate(held)]
    fold = pd.Index(np.sort(labels), name="fold")
    elpd = pd.DataFrame((found[:, 0] * weights).T, fold, list(NAMES))
    elpd["difference"] = elpd["hyper"] - elpd["simple"]
    (gain, se), by_fold = total(elpd["difference"].to_numpy(), weights), elpd.groupby("fold").sum()
    win = bool(gain > 2 * se and (by_fold["difference"] > 0).mean() >= WINNING_FOLDS)
    coverage = _coverage(found[:, 1:], weights)
    calibrated = are_calibrated(coverage, weights)
    messages = tuple(dict.fromkeys(message for _, own in results for message in own))
    for message in messages:
        warn(GdparDiagnosticWarning(message))
    stability = max(hyper.stability.values())
    return PathComparison(
        *(verdict(stability, win, calibrated), stability, gain, se, win, by_fold, coverage),
        *(calibrated, _shares(simple, hyper), messages),
    )


def are_calibrated(coverage: pd.DataFrame, weights: Array) -> dict[str, bool]:
    """Whether each column is near the levels in the index, or as near as chance allows."""
    levels = coverage.index.to_numpy()
    rows = weights.sum() ** 2 / (weights @ weights)  # a row's copies are held out together
    slack = np.maximum(SLACK, CHANCE * np.sqrt(levels * (1 - levels) / rows))
    return coverage.sub(levels, axis=0).abs().le(slack, axis=0).all().to_dict()


def verdict(stability: float, win: bool, calibrated: dict[str, bool]) -> str:
    matches = (not any(calibrated.values()), stability > STABLE, not win, not calibrated["hyper"])
    return list(MEANINGS)[[*matches, True].index(True)]


def _check_alike(simple: Fit, hyper: Fit) -> None:
    if simple.path == "hyper":
        checks.reject("simple", simple, 'a fit with path="bayes" or "vcm"')
    first, second = (
        {
            "families or links": [(f.name, f.link) for f in fit.problem.model.families],
            "outcomes": np.array(fit.problem.rows.y),
            "weights": fit.problem.rows.counts,
            "trials": fit.problem.rows.trials,
            "censoring": fit.problem.rows.response(0).censored,
        }
        for fit in (simple, hyper)
    )
    for what in first:
        if not np.array_equal(first[what], second[what]):  # type: ignore[arg-type]
            raise GdparInputError(
                f"The {what} of `simple` and `hyper` differ. Fit both to the same rows, in the "
                "same order and with the same family."
            )


def _fold(
    fits: list[tuple[Problem, Refitter]], held: Array, generator: np.random.Generator
) -> tuple[Array, list[str]]:
    """For each fit, the held rows' log densities and then each outcome's randomised PIT."""
    uniforms = generator.random((len(fits[0][0].model.families), len(held), 1))
    tables, messages = [], []
    for name, (problem, refitter) in zip(NAMES, fits, strict=True):
        predictive, faults = held_out_predictive(problem, refitter, held, generator)
        shares = [
            [scaled(piece, uniforms[k, rows]).mean(axis=1) for k, piece in enumerate(pieces)]
            for rows, pieces in predictive.blocks()
        ]
        tables.append(np.vstack([log_scores(predictive), np.hstack(shares)]))
        messages += [f"A refit of `{name}` did not converge. {fault}" for fault in faults[:1]]
    return np.array(tables), messages


def _coverage(shares: Array, weights: Array) -> pd.DataFrame:
    inside = np.abs(shares - 0.5) <= np.reshape(LEVELS, (-1, 1, 1, 1)) / 2
    table = np.average(inside.mean(axis=2), axis=2, weights=weights)
    return pd.DataFrame(table, pd.Index(LEVELS, name="level"), list(NAMES))


def _shares(simple: Fit, hyper: Fit) -> pd.DataFrame:
    """For each predictor of the networks' fit. A part that a fit lacks is 0 there."""

    def parts(fit: Fit) -> dict[tuple[int, str], Array]:
        slots = [(slot.coordinate, slot.slot) for slot in fit.design.spec.slots if slot.modelled]
        means = (fit.decompose(slot=n).xs("mean", axis=1, level=1) for n in fit.prediction_names())
        tables = (mean.reindex(columns=PARTS, fill_value=0.0).to_numpy() for mean in means)
        return dict(zip(slots, tables, strict=True))

    theirs, weights = parts(simple), hyper.problem.rows.counts
    gaps = np.array([weights @ (own - theirs.get(at, 0)) ** 2 for at, own in parts(hyper).items()])
    totals = gaps.sum(axis=1, keepdims=True)
    shares = gaps / np.where(totals > 0, totals, 1)
    return pd.DataFrame(shares, pd.Index(hyper.prediction_names(), name="slot"), list(PARTS))
