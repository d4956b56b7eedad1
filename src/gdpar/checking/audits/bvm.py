"""`gdpar_bvm_check`: is the posterior yet the normal around the maximum-likelihood estimate?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.display import Displayed, View
from gdpar._util.threads import single_blas_thread
from gdpar.checking.audits import plots
from gdpar.checking.audits.identified import Identified
from gdpar.errors import (
    GdparDiagnosticWarning,
    GdparNumericalError,
    GdparUnsupportedFeatureError,
    warn,
)
from gdpar.estimators.empirical.optimise import WIDEST
from gdpar.estimators.vcm.reml import climb, restricted_marginal
from gdpar.laplace.centre import find_centre
from gdpar.laplace.marginal import Marginal
from gdpar.laplace.starts import find_modes
from gdpar.model.likelihood import Likelihood
from gdpar.results.fit import Fit, require_fit
from gdpar.results.tables import Statistics

WIDEST_RATIO = 2.0
LARGEST_SHIFT = 1.0  # standard errors


@dataclass(frozen=True, eq=False)
class BvMReport(Displayed):
    """``table`` sets posterior intervals beside Wald intervals.

    ``width_ratio`` is posterior over Wald, and ``shift`` is the posterior mean less the estimate,
    in standard errors on the link scale. Both intervals have the probability ``level``. ``flagged``
    names the parameters on which they disagree, and ``warnings`` has the messages.
    """

    table: pd.DataFrame
    level: float
    warnings: tuple[str, ...]

    @property
    def discrepancy(self) -> pd.Series:
        """The size of each log ratio of widths."""
        with np.errstate(divide="ignore"):
            return np.log(self.table.set_index("variable")["width_ratio"]).abs()

    @property
    def flagged(self) -> tuple[str, ...]:
        return tuple(self.table["variable"][self.table["flagged"]])

    plot = plots.plot_bvm

    def _view(self) -> View:
        shown = ["bayes_mean", "asymp_mean", "bayes_width", "asymp_width", "width_ratio", "shift"]
        table = self.table.set_index("variable")[shown]
        return View("Bernstein-von Mises check", {"level": self.level}, {"": table}, self.warnings)


def gdpar_bvm_check(
    fit: Fit, parameters: Sequence[str] | None = None, level: float = 0.95, verbose: bool = True
) -> BvMReport:
    """Compare posterior intervals with those of maximum likelihood.

    A parameter is flagged if the widths differ by a factor of 2, or the centres by a standard
    error. Then the prior still matters, or the sample is too small for normal theory. Groups,
    smooths and fields are integrated out of the likelihood, with their scales at REML estimates.

    Parameters
    ----------
    fit
        A fitted model.
    parameters
        Labels, or stems such as ``"a"``; by default every reference, coefficient and dispersion. A
        covariate in both a and W has one total slope.
    level
        The probability of the intervals.
    verbose
        Warn of flagged parameters. The report lists them either way.
    """
    require_fit("fit", fit)
    level, verbose = checks.level(level), checks.flag("verbose", verbose)
    identified = Identified(fit.problem)
    positions = identified.choose(parameters)
    for at in positions:
        if (own := identified.owners[at]).is_local or own.is_basis or own.hyper:
            raise GdparUnsupportedFeatureError(
                f"The Bernstein-von Mises theorem says nothing of {identified.names[at]}, which "
                "belongs to a smooth, group or field: maximum likelihood integrates over those. "
                "Name a reference, coefficient or dispersion in `parameters`."
            )
    with single_blas_thread():
        table = _table(fit, identified, positions, *_maximum(fit, identified, positions), level)
    found = tuple(
        f"{row.variable}: the posterior interval is {row.width_ratio:.2f} times as wide as "
        f"the Wald interval, and shifted by {row.shift:.2f} standard errors."
        for row in table[table["flagged"]].itertuples()
    )
    if found and verbose:
        warn(GdparDiagnosticWarning(" ".join([*found[:5], "The prior or small sample matters."])))
    return BvMReport(table, level, found)


def _maximum(fit: Fit, identified: Identified, chosen: list[int]) -> tuple[Array, Array]:
    """The estimate (dim, 1), and a root of its covariance."""
    model, likelihood = fit.problem.model, Likelihood(fit.problem.model, fit.problem.rows)
    marginal = restricted_marginal(likelihood)
    if is_parametric := not marginal.prior.precisions:
        marginal = Marginal(likelihood, (), marginal.held, model.blocks, marginal.assembly)
    marginal.prior.free[identified.redundant] = False
    shared = np.flatnonzero(marginal.prior.free & model.is_shared)
    try:
        if is_parametric:
            local, carried = marginal.maximum(model.start, 1e-16), np.empty((model.dim, 0))
        else:
            centre = find_modes(find_centre(Marginal(likelihood)))[0].centre
            found = climb(
                fit.problem, marginal, centre, identified.fold(centre.point[:, None])[:, 0]
            )
            local, carried = found.surface.local, found.surface.sensitivity(found.root)
    except GdparNumericalError as error:
        raise GdparNumericalError(f"Maximum likelihood failed. {error}") from error
    root = np.c_[local.factor.colour(local.factor.axes(shared)), carried]
    errors, named = np.linalg.norm(root, axis=1), {identified.owners[at].stem for at in chosen}
    for block in model.blocks:
        is_weak = errors[block.span].max() > WIDEST * model.slots[block.slot].unit
        is_stuck = block.role == "constant" and block.label in named and not errors[block.start]
        if is_stuck or (is_parametric and is_weak):
            raise GdparNumericalError(
                f"The likelihood has no maximum in {block.label}: it is flat, or keeps rising "
                "towards infinity, so only the prior bounds that parameter.",
                parameter=block.label,
            )
    return local.values, root


def _table(
    fit: Fit, identified: Identified, positions: list[int], point: Array, root: Array, level: float
) -> pd.DataFrame:
    draws = identified.draws(fit.posterior.values, positions)
    lower, _, upper = Statistics(level, None)(draws).T
    # Coefficients are linear in the values, so one step along each root gives their errors.
    estimate = identified.draws(point, positions)[:, 0]
    with np.errstate(over="ignore"):
        se = np.linalg.norm(identified.draws(point + root, positions) - estimate[:, None], axis=1)
    z = ndtri((1 + level) / 2) * np.array([-1, 1])
    ends: Array = estimate[:, None] + se[:, None] * z
    shift = (draws.mean(axis=1) - estimate) / se
    for row, at in enumerate(positions):
        if not (slot := identified.owners[at].slot).spec.modelled:
            own = slot.reference.start
            centre, error = point[own, 0], np.linalg.norm(root[own])
            ends[row] = np.sort(slot.family.links[slot.position].inverse(centre + error * z))
            shift[row] = (fit.posterior.values[own].mean() - centre) / error
    table = pd.DataFrame({"variable": [identified.names[at] for at in positions]})
    sides = {"bayes": (draws.mean(axis=1), lower, upper), "asymp": (estimate, *ends.T)}
    for side, (mean, low, high) in sides.items():
        columns = {"mean": mean, "lower": low, "upper": high, "width": high - low}
        table = table.assign(**{f"{side}_{name}": column for name, column in columns.items()})
    ratio = table["bayes_width"] / table["asymp_width"]
    flagged = ~ratio.between(1 / WIDEST_RATIO, WIDEST_RATIO) | (np.abs(shift) > LARGEST_SHIFT)
    return table.assign(width_ratio=ratio, shift=shift, flagged=flagged)
