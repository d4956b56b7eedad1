"""The result of empirical Bayes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.display import View
from gdpar.codegen.program import StanProgram
from gdpar.estimators.empirical.control import read_control
from gdpar.estimators.empirical.estimate import reestimate, verdict
from gdpar.estimators.empirical.marginal import flat_references
from gdpar.mcmc.convergence import Diagnostics
from gdpar.mcmc.nuts import program_of
from gdpar.mcmc.settings import Settings
from gdpar.results.coefficients import Coefficients
from gdpar.results.fit import Fit
from gdpar.results.refit import Refitter
from gdpar.results.tables import LEVEL
from gdpar.spec.options import Options
from gdpar.spec.prior import Prior
from gdpar.terms.blocks import positions

R_CONSTANT = 1.92


@dataclass(frozen=True, eq=False, kw_only=True)
class EBOptions(Options):
    """With the arguments that only `gdpar_eb` takes."""

    eb_correction: bool = True
    laplace_control: Mapping[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class EBFit(Fit):
    """A `Fit` whose references were estimated by maximum marginal likelihood.

    ``estimates`` has the ``estimate`` and ``se`` of each reference and group anchor,
    ``theta_ref_cov`` the covariance of the references (with groups, of the anchors' means), and
    ``marginal_log_lik`` the Laplace marginal at the estimates. ``diagnostics_numerical`` records
    the climb. ``conditional_draws`` has, by block, the draws before the correction; it is empty
    without one.
    """

    _made_by = "gdpar_eb"
    _options_class = EBOptions

    options: EBOptions
    estimates: pd.DataFrame
    theta_ref_cov: pd.DataFrame
    marginal_log_lik: float
    diagnostics_numerical: dict[str, Any]
    conditional_draws: dict[str, Array]

    @property
    def path(self) -> str:
        return "eb"

    @property
    def correction_applied(self) -> bool:
        """Whether the draws include the uncertainty of the estimated references."""
        return self.options.eb_correction

    @property
    def _anchors(self) -> pd.DataFrame:
        grouped = bool(self.design.group_levels)
        return self.estimates.drop(self.theta_ref_cov.index) if grouped else self.estimates

    @property
    def theta_ref_hat(self) -> pd.Series:
        """The estimate of θ for each modelled slot, coordinate and group."""
        return self._anchors["estimate"]

    @property
    def theta_ref_se(self) -> pd.Series:
        """The standard errors of `theta_ref_hat`."""
        return self._anchors["se"]

    @property
    def theta_ref_kp_hat(self) -> Array:
        """`theta_ref_hat` as an array (groups, slots, coordinates); NaN where not modelled."""
        return self._by_slot(self.theta_ref_hat)

    @property
    def theta_ref_kp_se(self) -> Array:
        """`theta_ref_se` in the shape of `theta_ref_kp_hat`."""
        return self._by_slot(self.theta_ref_se)

    @property
    def theta_ref_kp_cov_per_slot(self) -> dict[str, pd.DataFrame]:
        """For each slot, the part of ``theta_ref_cov`` that is between its coordinates."""
        names = np.array([slot.spec.slot for slot in self.problem.model.modelled])
        return {k: self.theta_ref_cov.loc[names == k, names == k] for k in self.slot_names}

    @property
    def eb_correction_constant(self) -> float | pd.DataFrame:
        """R's constant 1.92·Σ, for comparison with R only; NaN without the correction."""
        constant = self.theta_ref_cov * (R_CONSTANT if self.correction_applied else np.nan)
        return constant if len(constant) > 1 else float(constant.to_numpy()[0, 0])

    def _by_slot(self, values: pd.Series) -> Array:
        rows = values.to_numpy().reshape(len(self.problem.model.modelled), -1)
        table = np.full((rows.shape[1], len(self.slot_names), self.p), np.nan)
        for slot, row in zip(self.problem.model.modelled, rows, strict=True):
            table[:, self.slot_names.index(slot.spec.slot), slot.spec.coordinate] = row
        return table

    def theta_table(self, level: float = 0.95) -> pd.DataFrame:
        """``estimates`` with the ends of Wald intervals that have the probability ``level``."""
        table = self.estimates
        reach = ndtri((1 + checks.level(level)) / 2) * table["se"]
        return table.assign(lower=table["estimate"] - reach, upper=table["estimate"] + reach)

    @cached_property
    def conditional_fit(self) -> "EBFit":
        """The same fit without the correction: every draw has the estimated references."""
        if not self.correction_applied:
            return self
        blocks = self.problem.model.blocks
        values = np.concatenate([self.conditional_draws[block.name] for block in blocks])
        return replace(
            self,
            options=replace(self.options, eb_correction=False),
            posterior=replace(self.posterior, run=replace(self.posterior.run, values=values)),
            conditional_draws={},
        )

    @property
    def diagnostics(self) -> Diagnostics:
        """Those of the conditional draws: the correction's independent noise would flatter them."""
        return verdict(self.conditional_fit.posterior)

    @property
    def _verdict(self) -> Diagnostics:
        return verdict(self.conditional_fit.posterior, quick=True)

    @property
    def prior(self) -> Prior:
        """The priors that were used."""
        model = self.problem.model
        flat = {block.label for block in flat_references(model)}
        used = [(name, "flat" if name in flat else text) for name, text in model.prior.used]
        return replace(model.prior, used=tuple(used))

    @cached_property
    def _program(self) -> StanProgram:
        model = self.problem.model
        held, start = model.references, model.start.copy()
        start[positions(held)] = self.estimates["estimate"][self.theta_ref_cov.index]
        return program_of(model, self.problem.rows, self.options.forms, held, start)

    def _refitter(self, settings: Settings) -> Refitter:
        control = read_control(self.options.laplace_control)
        return partial(reestimate, settings, control, self.correction_applied)

    def coef(self, level: float = LEVEL) -> Any:
        """As for any fit; the rows of θ also have ``method`` and ``eb_correction_applied``.

        ``level`` is the probability between the outer quantiles.
        """

        def marked(found: Coefficients) -> Coefficients:
            table = found.table
            notes = {"method": "EB", "eb_correction_applied": self.correction_applied}
            rows = table.index[table["component"].isin(["theta_ref", "mu_theta_ref"])]
            return replace(found, table=table.join(pd.DataFrame(notes, index=rows)))

        found = super().coef(level)
        return {k: marked(c) for k, c in found.items()} if self.K > 1 else marked(found)

    def _view(self) -> View:
        view, numerical = super()._view(), self.diagnostics_numerical
        starts = numerical["marginal_log_lik_history"]
        fields = {
            "marginal log lik": self.marginal_log_lik,
            "starts": f"{np.isfinite(starts).sum()} of {len(starts)} converged, to "
            f"{numerical['n_optima']} {'optimum' if numerical['n_optima'] == 1 else 'optima'}",
            "eb_correction": self.correction_applied,
        }
        return replace(view, title="gdpar empirical-Bayes fit", fields={**view.fields, **fields})
