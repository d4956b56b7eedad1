"""The fitted model. Its methods hand the work to `gdpar.results` and `gdpar.results.plots`."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from gdpar._util import checks, pointers
from gdpar._util.arrays import Array
from gdpar._util.display import Displayed, View
from gdpar._util.progress import Shown
from gdpar.codegen.program import StanProgram
from gdpar.data.design import Design
from gdpar.data.report import IdentifiabilityReport
from gdpar.errors import GdparInputError
from gdpar.mcmc.convergence import Diagnostics
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.mixing import COLUMNS
from gdpar.mcmc.nuts import program_of
from gdpar.mcmc.settings import Settings
from gdpar.model.labels import by_label
from gdpar.problem import Problem
from gdpar.results import (
    coefficients,
    decomposition,
    effects,
    export,
    overview,
    prediction,
    preflight,
    refit,
)
from gdpar.results.averages import average_predictions
from gdpar.results.conditional import conditional_effects
from gdpar.results.curves import Normal, curve, smooths
from gdpar.results.explained import bayes_r2
from gdpar.results.fields import latent
from gdpar.results.groupings import ranef
from gdpar.results.hypothesis import hypothesis
from gdpar.results.information import contraction
from gdpar.results.meta import meta_analysis
from gdpar.results.plots import parameters as parameter_plots
from gdpar.results.plots import predictive as predictive_plots
from gdpar.results.plots.decomposition import plot_decomposition
from gdpar.results.plots.effects import plot_conditional_effects
from gdpar.results.plots.fields import plot_latent
from gdpar.results.plots.groupings import plot_ranef
from gdpar.results.plots.smooths import plot_smooths
from gdpar.results.ratios import ratios
from gdpar.results.reported import leading_rows
from gdpar.results.residuals import residuals
from gdpar.results.sensitivity import prior_sensitivity
from gdpar.results.slope_variation import slope_shares
from gdpar.results.storage.fits import save_fit
from gdpar.results.survival import survival
from gdpar.results.variance import variance_shares
from gdpar.spec.options import Options
from gdpar.spec.prior import Prior
from gdpar.terms.blocks import Parameter


@dataclass(frozen=True, eq=False)
class Fit(Shown, Displayed):
    """A posterior, with the model and data that it came from.

    ``options`` are the checked arguments behind `call`, and ``warnings`` what the fit warned of.
    ``shrinkage`` has, for each block with a learned scale, the share that the data decide.
    """

    # The public function that makes such fits, by name, since it lies in a layer above.
    _made_by: ClassVar[str] = "gdpar"
    _options_class: ClassVar[type[Options]] = Options

    options: Options
    problem: Problem
    posterior: Draws
    shrinkage: dict[str, float]
    warnings: tuple[str, ...]

    @property
    def call(self) -> dict[str, Any]:
        """The arguments of the fit, except the data and any callback."""
        return self.options.as_dict()

    @property
    def design(self) -> Design:
        """The levels, knots, centres and scales learned from the training rows."""
        return self.problem.design

    @property
    def path(self) -> str:
        """The estimator: ``"bayes"``, ``"eb"``, ``"vcm"`` or ``"hyper"``."""
        return self.options.path

    @property
    def p(self) -> int:
        """The number of outcomes."""
        return len(self.design.spec.outcomes)

    @property
    def K(self) -> int:
        """The most slots that any outcome models."""
        return self.design.spec.K

    @property
    def slot_names(self) -> tuple[str, ...]:
        """The family parameters that are modelled, not constant."""
        return self.design.spec.slot_names

    @property
    def family(self) -> Any:
        """The family; if p > 1, a tuple with that of each outcome."""
        families = self.problem.model.families
        return families if self.p > 1 else families[0]

    @property
    def anchor(self) -> float | dict[str, float]:
        """Where W is zero; a dict by `prediction_names` if there are several predictors."""
        anchors = [slot.anchor for slot in self.problem.model.modelled]
        named = dict(zip(self.prediction_names(), anchors, strict=True))
        return named if len(anchors) > 1 else anchors[0]

    @property
    def group_info(self) -> dict[str, Any] | None:
        """``var_name``, ``levels`` and each row's ``group_id`` (from 1); None without groups."""
        design, codes = self.design, self.problem.rows.group
        if codes is None:
            return None
        return {"var_name": design.group_name, "levels": design.group_levels, "group_id": codes + 1}

    @property
    def prior(self) -> Prior:
        """The priors that were used."""
        return self.problem.model.prior

    @property
    def identifiability_report(self) -> IdentifiabilityReport:
        """The test for collinear terms that was made before fitting."""
        return self.problem.identifiability

    @property
    def identifiability_post_fit(self) -> pd.DataFrame:
        """For each modelled slot, how far the data narrowed the prior of its reference."""
        return contraction(self.posterior)

    @property
    def diagnostics(self) -> Diagnostics:
        """Convergence over every parameter; ``converged`` is the verdict."""
        return self.posterior.diagnostics

    @property
    def _verdict(self) -> Diagnostics:
        """`diagnostics`, quick however many effects there are."""
        return self.posterior.verdict

    @property
    def sampler(self) -> dict[str, Any]:
        """Which sampler made the draws, its settings, and why earlier attempts were set aside."""
        run = self.posterior.run
        return {"name": run.sampler, **run.details, "attempts": self.posterior.attempts}

    @cached_property
    def _program(self) -> StanProgram:
        return program_of(self.problem.model, self.problem.rows, self.options.forms)

    @property
    def stan_code(self) -> str:
        """The model as a Stan program that runs by itself; see `gdpar_stan_code`."""
        return self._program.code

    @property
    def stan_data(self) -> dict[str, Any]:
        """The data of `stan_code`."""
        return deepcopy(self._program.data)

    @property
    def stan_names(self) -> dict[str, str]:
        """For each label of the summary, the quantity that `stan_code` saves."""
        return dict(self._program.names)

    summary = overview.summary
    coef = coefficients.coef
    ratios = ratios
    hypothesis = hypothesis
    predict = prediction.predict
    prediction_names = prediction.prediction_names
    log_lik = prediction.log_lik
    decompose = decomposition.decompose
    residuals = residuals
    bayes_r2 = bayes_r2
    slopes = effects.slopes
    contrasts = effects.contrasts
    average_predictions = average_predictions
    conditional_effects = conditional_effects
    survival = survival
    meta_analysis = meta_analysis
    curve = curve
    latent = latent
    ranef = ranef
    variance_shares = variance_shares
    slope_shares = slope_shares
    smooths = property(smooths)
    prior_sensitivity = prior_sensitivity
    update = refit.update
    amm = property(overview.amm)

    def draws(self, label: str) -> Array:
        """The draws of the summary's row ``label``, as an array (chain, draw)."""
        found = by_label(p for p in self._reported if str(label).startswith(p.stem))
        if not isinstance(label, str) or label not in found:
            hint = checks.suggestion(str(label), by_label(self._reported))
            raise GdparInputError(f"The fit has no parameter {label!r}.{hint}", argument="label")
        return found[label].reshape(self.posterior.run.values.shape[1:]).copy()

    @cached_property
    def _leading(self) -> list[Parameter]:
        return list(leading_rows(self.problem.model, self.problem.rows, self.posterior.values))

    @cached_property
    def _leading_mixing(self) -> list[dict[str, Array]]:
        return [self.posterior.mixing_of(self._leading)] if self._leading else []

    def _mixing_of(self, chosen: list[Parameter]) -> dict[str, Array]:
        """The summary's columns for some of `_reported`, from tables that are computed once."""
        every = [*self.posterior.parameters, *self._leading]
        ends = dict(zip(map(id, every), np.cumsum([len(p.draws) for p in every]), strict=True))
        order = np.concatenate([np.arange(ends[id(p)] - len(p.draws), ends[id(p)]) for p in chosen])
        tables = [self.posterior.mixing, *self._leading_mixing]
        return {name: np.concatenate([own[name] for own in tables])[order] for name in COLUMNS}

    @property
    def _reported(self) -> list[Parameter]:
        """Slot by slot, the leading rows and the parameters; those of single groups come last."""
        every = [*self._leading, *self.posterior.parameters]
        return sorted(every, key=lambda p: (p.is_local, p.slot.index))

    @property
    def parametrization(self) -> preflight.Parametrization:
        """Which form, centred or not, suits each block, with the pre-flight ``report``."""
        return preflight.parametrization(self)

    save = save_fit
    to_arviz = export.to_arviz
    pp_check = predictive_plots.pp_check
    plot_decomposition = plot_decomposition
    plot_conditional_effects = plot_conditional_effects
    plot_smooths = plot_smooths
    plot_latent = plot_latent
    plot_ranef = plot_ranef
    plot_coefficients = parameter_plots.plot_coefficients
    plot_anchors = parameter_plots.plot_anchors
    plot_W = parameter_plots.plot_W
    plot_trace = parameter_plots.plot_trace
    plot_rank = parameter_plots.plot_rank

    @property
    def _parts(self) -> tuple["Fit", ...]:
        """The fits whose draws, one after the other, are its own, each with its training rows."""
        return (self,)

    def _require_one_table(self) -> None:
        if len(self._parts) > 1:
            raise GdparInputError(
                "This needs one table of training rows, and the fit pools several imputations. "
                "Apply it to each fit in `fit.imputations`."
            )

    @property
    def _normal(self) -> Normal | None:
        """The distribution behind the draws, where that is a known normal."""
        return None

    def _refitter(self, settings: Settings) -> refit.Refitter:
        """Small enough to send to a worker, since it does not hold the fit."""
        return partial(refit.redraw, settings)

    def _view(self) -> View:
        return overview.view(self)

    if not TYPE_CHECKING:  # which would then allow any attribute

        def __getattr__(self, name: str) -> Any:
            if hint := pointers.for_method(name):
                raise AttributeError(f"A fit has no attribute {name!r}.{hint}")
            return object.__getattribute__(self, name)  # the error that Python would give


def require_fit(name: str, value: Any, imputed: bool = False) -> None:
    """Unless the caller can pool over ``imputed`` tables, the fit must have one set of rows."""
    if not isinstance(value, Fit):
        checks.reject(name, value, "a fitted model, such as the result of gdpar()")
    if not imputed:
        value._require_one_table()


def diagnostics(fit: Fit) -> Diagnostics:
    """The convergence diagnostics of ``fit``, over every parameter."""
    require_fit("fit", fit, imputed=True)
    return fit.diagnostics
