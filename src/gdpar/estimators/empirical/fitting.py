"""`gdpar_eb`, the function that fits a model by empirical Bayes."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.threads import single_blas_thread
from gdpar.errors import GdparDiagnosticWarning, warn
from gdpar.estimators.bayes import gdpar
from gdpar.estimators.empirical.control import read_control
from gdpar.estimators.empirical.estimate import EBEstimate, estimate, verdict
from gdpar.estimators.empirical.fit import EBFit, EBOptions
from gdpar.mcmc.outcomes import Part
from gdpar.mcmc.settings import read_settings
from gdpar.problem import prepare
from gdpar.results.information import information_warnings
from gdpar.results.leftover_slopes import slope_warnings
from gdpar.spec.formula_set import FormulaSet
from gdpar.spec.options import PATH_ARGUMENTS

_KEYWORDS = [p for p in inspect.signature(gdpar).parameters.values() if p.kind == p.KEYWORD_ONLY]
_OTHER = {name for names in PATH_ARGUMENTS.values() for name in names} - {*PATH_ARGUMENTS["bayes"]}
_SHARED = {p.name: p for p in _KEYWORDS if p.name not in ("path", "method", "callback", *_OTHER)}


def gdpar_eb(
    formula: str | FormulaSet,
    data: Any,
    *,
    eb_correction: bool = True,
    laplace_control: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> EBFit:
    """Estimate the reference θ by maximum marginal likelihood, and sample the rest given it.

    With groups θ is the anchors' mean. It has no prior unless you write one.

    Parameters
    ----------
    formula
        As for `gdpar`.
    data
        As for `gdpar`.
    eb_correction
        Carry the uncertainty of θ into every draw. Without it, intervals for coefficients and
        predictions are too narrow.
    laplace_control
        Any of ``multi_start_M`` (5 starts), ``optim_algorithm`` (``"lbfgs"``, ``"bfgs"`` or
        ``"newton"``), ``kappa_threshold`` (the largest condition number of the Hessian, 1e10),
        ``epsilon_lm`` (the eigenvalue below which a Newton step is damped, 1.49e-8), ``ridge_init``
        (1e-6), ``ridge_grow_factor`` (10), ``ridge_max_iter`` (10) and ``laplace_draws`` (1000,
        which measure the error of the Laplace marginal).
    **arguments
        Any argument of `gdpar` for the model or the sampler.
    """
    checks.arguments("gdpar_eb()", arguments, [*_SHARED, "eb_correction", "laplace_control"])
    correct, control = checks.flag("eb_correction", eb_correction), read_control(laplace_control)
    given = dict(laplace_control or {})
    options = EBOptions(formula=formula, eb_correction=correct, laplace_control=given, **arguments)
    settings, generator = read_settings(options), checks.generator(options.seed)
    with single_blas_thread():
        problem = prepare(options, data, settings.chains * settings.draws * (1 + correct))
        model = problem.model
        found = estimate(problem, settings, control, correct, generator)
        parts = [Part(found.posterior, found.draws)]
        conditions = [
            *map(GdparDiagnosticWarning, _faults(found, correct)),
            *information_warnings(parts, found.draws, settings.verbose),
            *slope_warnings([(found.posterior.likelihood, found.posterior.centre.point)], formula),
        ]
    for condition in conditions:
        warn(condition)
    labels = [block.label for block in model.references]
    conditional = found.conditional.run.values
    return EBFit(
        options,
        problem,
        found.draws,
        found.posterior.centre.shrinkage,
        tuple(map(str, conditions)),
        estimates=found.table,
        theta_ref_cov=pd.DataFrame(found.covariance, index=labels, columns=labels),
        marginal_log_lik=found.log_likelihood,
        diagnostics_numerical=found.diagnostics,
        conditional_draws={b.name: conditional[b.span] for b in model.blocks if correct},
    )


_own = inspect.signature(gdpar_eb)
gdpar_eb.__signature__ = _own.replace(  # type: ignore[attr-defined]
    parameters=[*list(_own.parameters.values())[:-1], *_SHARED.values()]
)


def _faults(found: EBEstimate, correct: bool) -> Iterator[str]:
    yield from verdict(found.conditional).messages
    if (optima := found.diagnostics["n_optima"]) > 1:
        history = found.diagnostics["marginal_log_lik_history"]
        yield (
            f"The starts reached {optima} distinct maxima of the marginal likelihood, whose "
            f"logarithms span {np.nanmax(history) - np.nanmin(history):.3g}. The highest was kept, "
            "and intervals describe it alone."
        )
    if not correct:
        yield (
            "With eb_correction=False the draws treat the estimated reference as known, so "
            "intervals for coefficients and predictions are too narrow."
        )
