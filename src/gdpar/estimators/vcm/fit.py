"""The result of ``path="vcm"``, and the steps that lead to it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar._util.display import View
from gdpar._util.threads import single_blas_thread
from gdpar.errors import (
    GdparDiagnosticWarning,
    GdparUnsupportedFeatureError,
    GdparWarning,
    warn,
)
from gdpar.estimators.vcm.estimate import estimate, reestimate
from gdpar.estimators.vcm.stiffness import stiffness_warnings
from gdpar.mcmc.settings import Settings
from gdpar.model.labels import by_label, parameters
from gdpar.model.likelihood import Likelihood
from gdpar.model.smooths import smooth_terms
from gdpar.problem import piloted
from gdpar.results.curves import Normal
from gdpar.results.fit import Fit
from gdpar.results.leftover_slopes import slope_warnings
from gdpar.results.refit import Refitter
from gdpar.spec.options import Options


def needs_priors(fit: Fit) -> NoReturn:
    raise GdparUnsupportedFeatureError(
        f'A fit with path="{fit.path}" has no priors, sampler or Stan program. Use path="bayes".'
    )


@dataclass(frozen=True, eq=False)
class VcmFit(Fit):
    """A `Fit` by penalised likelihood, whose draws come from a normal approximation.

    ``laml`` is the restricted marginal log likelihood and ``loglik`` the log likelihood at the
    estimates. ``at_bound`` names the hyperparameters and constants that the data push to a limit,
    or say nothing of. ``point`` is the internal estimate, and ``root`` a root of its covariance.
    """

    point: Array
    root: Array
    laml: float
    loglik: float
    at_bound: tuple[str, ...]

    prior = identifiability_post_fit = parametrization = property(needs_priors)
    stan_code = stan_data = property(needs_priors)

    @property
    def converged(self) -> bool:
        """Whether the search for the smoothing parameters reached a maximum."""
        return self.posterior.run.passed

    @cached_property
    def _coefficients(self) -> tuple[pd.Index, Array, Array]:
        """Labels, estimates and a root of the covariance of what is linear in the shared values."""
        model = self.problem.model
        values = np.c_[self.point, self.point[:, None] + self.root]
        kept = [
            p
            for p in parameters(model, values)
            if p.slot.spec.modelled and not (p.derived or p.is_local or p.hyper)
        ]
        table = np.vstack([p.draws for p in kept])
        labels = pd.Index([label for p in kept for label in p.labels], name="variable")
        return labels, table[:, 0], table[:, 1:] - table[:, :1]

    @property
    def estimates(self) -> pd.DataFrame:
        """The ``estimate`` and ``se`` of every coefficient, those of the smooths included."""
        labels, values, root = self._coefficients
        return pd.DataFrame({"estimate": values, "se": np.linalg.norm(root, axis=1)}, labels)

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of `estimates`."""
        labels, _, root = self._coefficients
        return pd.DataFrame(root @ root.T, labels, labels)

    @property
    def psi(self) -> pd.Series:
        """The family's constant parameters, on their natural scales."""
        found = {
            slot.reference.label: link.inverse(self.point[slot.reference.start])
            for slot in self.problem.model.slots
            if not slot.spec.modelled
            for link in [slot.family.links[slot.position]]
        }
        return pd.Series(found, dtype=float, name="psi")

    @property
    def hyperparameters(self) -> pd.Series:
        """The estimates of the scales, correlations and other parameters of the penalties."""
        found = by_label(p for p in parameters(self.problem.model, self.point[:, None]) if p.hyper)
        return pd.Series({k: v[0] for k, v in found.items()}, dtype=float, name="hyperparameters")

    @property
    def lam(self) -> pd.Series:
        """λ of each penalty, in the units of the data; for independent effects, 1 / variance."""
        model, point, found = self.problem.model, self.point[:, None], {}
        for term in smooth_terms(model, self.design):
            for block, penalty in zip(term.blocks, term.curve.penalties, strict=True):
                weight = model.precision_of[block].weights(point).item()
                found[term.prefix + penalty.label] = weight / term.terms.stretch(penalty) ** 2
        for block in model.blocks:
            if block.role == "effects" and model.scale_of(block):
                found[block.label] = model.precision_of[block].weights(point).item()
        return pd.Series(found, dtype=float, name="lam")

    @property
    def edf(self) -> pd.Series:
        """Effective degrees of freedom of each smooth, and the ``total`` of all coefficients."""
        model = self.problem.model
        total = len(model.modelled) + sum(
            own.rank * self.shrinkage.get(own.blocks[0].label, 1.0) for own in model.precisions
        )
        return pd.Series({**self.smooths["edf"], "total": total}, name="edf")

    @property
    def aic(self) -> float:
        """−2·``loglik``, plus twice the total `edf` and twice the number of constants in `psi`."""
        return -2 * self.loglik + 2 * (float(self.edf["total"]) + len(self.psi))

    @property
    def _normal(self) -> Normal:
        return self.point, self.root

    def _refitter(self, settings: Settings) -> Refitter:
        return partial(reestimate, self.posterior.values.shape[1], self.options.unconditional)

    def _view(self) -> View:
        view, draws = super()._view(), self.posterior.values.shape[1]
        fields = {
            **view.fields,
            "sampler": f"none: {draws:,} draws from a normal approximation",
            "converged": self.converged,
            "edf": self.edf["total"],
            "REML": self.laml,
            "AIC": self.aic,
        }
        notes = list(view.notes)
        if self.at_bound:
            notes.append(f"Held at a limit, without uncertainty: {', '.join(self.at_bound)}.")
        return replace(view, fields=fields, notes=notes)


def fit_vcm(options: Options, data: Any) -> VcmFit:
    """The fit that `gdpar` makes with these ``options``."""
    draws = checks.count("draws", options.draws, low=2)
    generator = checks.generator(options.seed)
    with single_blas_thread():
        problem, pilot = piloted(options, data)
        limits.check_result_size(problem.model.dim * draws, "The draws", "Lower `draws`.")
        found = estimate(problem, draws, options.unconditional, generator, pilot)
    fit = VcmFit(options, problem, warnings=(), **vars(found))
    conditions = list(_conditions(fit, options.verbose))
    for condition in conditions:
        warn(condition)
    return replace(fit, warnings=tuple(map(str, conditions)))


def _conditions(fit: VcmFit, verbose: bool) -> Iterator[GdparWarning]:
    yield from map(GdparDiagnosticWarning, fit.sampler["faults"])
    if not (model := fit.problem.model).is_linear:
        fitted = Likelihood(model, fit.problem.rows), fit.point
        yield from slope_warnings([fitted], fit.options.formula)
    if verbose:
        yield from stiffness_warnings(fit, fit.point)
