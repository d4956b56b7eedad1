"""The result of ``path="hyper"``, and the steps that lead to it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks, extras
from gdpar._util.display import View
from gdpar._util.threads import single_blas_thread
from gdpar.errors import (
    GdparDiagnosticWarning,
    GdparInputError,
    warn,
)
from gdpar.estimators.hyper.conformal import conformal
from gdpar.estimators.hyper.control import Control, read_control
from gdpar.estimators.hyper.ensemble import (
    FEWEST_GROUPS,
    check_size,
    fit_ensemble,
    network_sites,
    refit_ensemble,
)
from gdpar.estimators.vcm.estimate import estimate
from gdpar.estimators.vcm.fit import needs_priors
from gdpar.mcmc.settings import Settings
from gdpar.problem import Problem, prepare
from gdpar.results.fit import Fit
from gdpar.results.prediction import quantity
from gdpar.results.predictive import Predictive
from gdpar.results.refit import Refitter
from gdpar.spec.options import Options

STABLE = 2.0  # between members over within them
STABILITY_ROWS = 2000
FEWEST_DRAWS = 2  # of each member


@dataclass(frozen=True, eq=False)
class HyperFit(Fit):
    """A `Fit` by an ensemble of networks. Each member's draws are one chain.

    ``training`` has each member's best step, the steps that it took, and its loss on the rows
    that it held out. ``stability`` is, for each predictor, the median over the rows of the
    standard deviation between members over that within them; up to 2 is stable.
    """

    training: pd.DataFrame
    stability: dict[str, float]

    prior = identifiability_post_fit = parametrization = property(needs_priors)
    stan_code = stan_data = property(needs_priors)
    conformal = conformal

    @property
    def control(self) -> Control:
        """`hyper_control`, with its defaults."""
        return read_control(self.options.hyper_control)

    @property
    def converged(self) -> bool:
        """Whether every member stopped gaining, and its last layer reached a maximum."""
        return self.posterior.run.passed and not _unfinished(self)

    def _refitter(self, settings: Settings) -> Refitter:
        _require_torch()
        return partial(refit_ensemble, self.control, self.options.draws)

    def _view(self) -> View:
        view, (_, members, draws) = super()._view(), self.posterior.run.values.shape
        fields = {
            **view.fields,
            "sampler": f"none: {draws:,} normal draws from each of {members} members",
            "converged": self.converged,
            "networks": f"{' × '.join(map(str, self.control.hidden))}, {self.control.activation}",
            "stability": max(self.stability.values()),
        }
        return replace(view, fields=fields)


def fit_hyper(options: Options, data: Any) -> HyperFit:
    """The fit that `gdpar` makes with these ``options``."""
    control = read_control(options.hyper_control)
    draws = checks.count("draws", options.draws, FEWEST_DRAWS * control.members)
    given = options.hyper_control
    plain = None if given is None else {key: getattr(control, key) for key in given}  # to be saved
    options = replace(options, draws=draws, hyper_control=plain)
    verbose, generator = options.verbose, checks.generator(options.seed)
    with single_blas_thread():
        problem = prepare(options, data)
        _check_terms(problem)
        check_size(problem, control, draws)
        _require_torch()
        estimate(problem, 2, False, generator)  # what has no plain fit fails before any training
        found = fit_ensemble(problem, problem.rows, control, draws, generator, verbose)
    training = pd.DataFrame(found.records, pd.RangeIndex(1, control.members + 1, name="member"))
    fit = HyperFit(options, found.problem, found.posterior, found.shrinkage, (), training, {})
    fit = replace(fit, stability=_stability(fit))
    messages = tuple(_faults(fit))
    for message in messages:
        warn(GdparDiagnosticWarning(message))
    return replace(fit, warnings=messages)


def _require_torch() -> None:
    extras.load("torch", "hyper", 'Training on path="hyper"')


def _check_terms(problem: Problem) -> None:
    if not all(slot.has_intercept for slot in problem.design.spec.slots):
        raise GdparInputError(
            'A network has a constant of its own, so path="hyper" has no model without an '
            "intercept. Drop the 0 or -1.",
            argument="formula",
        )
    for terms in (terms for slot in problem.design.slots for terms in slot.parts()):
        if terms.curves:
            raise GdparInputError(
                f'{terms.curves[0].label} has no meaning with path="hyper", whose networks learn '
                'the curves. Write its variables as plain terms, or use path="vcm".',
                argument="formula",
            )
    if not network_sites(problem):
        raise GdparInputError(
            'path="hyper" has nothing to learn here. A network needs terms in a or b with more '
            f"combinations of values than coefficients, or W with at least {FEWEST_GROUPS} groups. "
            'Use path="bayes" or "vcm".',
            argument="formula",
        )


def _stability(fit: Fit) -> dict[str, float]:
    counted = np.flatnonzero(fit.problem.rows.counts)
    rows = fit.problem.rows.take(counted[:: -(-len(counted) // STABILITY_ROWS)])
    ratios = []
    for _, pieces in Predictive.of(fit, rows).blocks():
        etas = np.array(np.broadcast_arrays(*quantity(fit, "theta_i")(pieces)))
        etas = etas.reshape(*etas.shape[:2], *fit.posterior.run.values.shape[1:])
        within = np.sqrt(etas.var(axis=3, ddof=1).mean(axis=2))
        ratios.append(etas.mean(axis=3).std(axis=2, ddof=1) / np.where(within > 0, within, np.inf))
    medians = np.median(np.hstack(ratios), axis=1).tolist()
    return dict(zip(fit.prediction_names(), medians, strict=True))


def _unfinished(fit: HyperFit) -> int:
    return int((fit.training["steps"] - fit.training["best_step"] < fit.control.patience).sum())


def _faults(fit: HyperFit) -> Iterator[str]:
    yield from fit.sampler["faults"]
    if count := _unfinished(fit):
        yield (
            f"{count} of {len(fit.training)} members were still gaining after "
            f"{fit.control.max_steps:,} steps. Raise `max_steps` in `hyper_control`."
        )
    if (ratio := max(fit.stability.values())) > STABLE:
        yield (
            f"The members differ {ratio:.1f} times as much as each one's own uncertainty, so the "
            "data do not identify the networks. Use fewer covariates or a simpler path."
        )
