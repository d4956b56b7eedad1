"""`gdpar`, the function that fits a model."""

from collections.abc import Callable, Mapping
from typing import Any

from gdpar._util import checks
from gdpar._util.arrays import Seed
from gdpar._util.threads import single_blas_thread
from gdpar.data.intake import is_imputed
from gdpar.errors import GdparDiagnosticWarning, GdparInputError, warn
from gdpar.estimators.imputed import fit_imputations
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.outcomes import Part, sample_outcomes
from gdpar.mcmc.settings import read_settings
from gdpar.problem import Problem, prepare
from gdpar.results.fit import Fit
from gdpar.results.information import information_warnings
from gdpar.results.leftover_slopes import slope_warnings
from gdpar.spec.amm import AmmSpec
from gdpar.spec.basis import WBasis
from gdpar.spec.formula_set import FormulaSet
from gdpar.spec.options import PATH_ARGUMENTS, Options
from gdpar.spec.prior import Prior


def gdpar(
    formula: str | FormulaSet,
    data: Any,
    *,
    family: Any = "gaussian",
    amm: AmmSpec | Mapping[str, AmmSpec] | None = None,
    W: WBasis | None = None,
    prior: Prior | None = None,
    anchor: Any = "prior_mean",
    group: str | None = None,
    group_covariates: str | None = None,
    latents: Mapping[str, Any] | None = None,
    weights: Any = None,
    trials: Any = None,
    na_action: str = "raise",
    skip_id_check: bool = False,
    id_check_rigor: str = "full",
    path: str = "bayes",
    draws: int = 1000,
    unconditional: bool = True,
    hyper_control: Mapping[str, Any] | None = None,
    method: str = "mcmc",
    sampler: str = "auto",
    backend: str = "stanli",
    chains: int = 4,
    iter_sampling: int = 1000,
    iter_warmup: int | None = None,
    thin: int | None = None,
    adapt_delta: float | None = None,
    max_treedepth: int | None = None,
    parametrization: str = "auto",
    parametrization_a: str | None = None,
    parametrization_b: str | None = None,
    parametrization_W: str | None = None,
    parametrization_theta_ref: str | None = None,
    parametrization_aggregation: str | None = None,
    parallel_chains: int | None = None,
    seed: Seed = None,
    refresh: int = 100,
    verbose: bool = True,
    callback: Callable[[Any], Any] | None = None,
) -> Fit:
    """Fit eta = θ[g] + a(x) + θ[g]·b(x) + (W(θ[g]) − W(anchor))·x + offset.

    Parameters
    ----------
    formula
        Such as ``"y ~ x1 + x2"``, ``"y ~ a(x1) + b(x2) + W(x3)"`` or ``"cbind(y1, y2) ~ x"``, or
        the result of `gdpar_bf` to model several family parameters. A list stands for the
        arguments of `gdpar_bf`, and a dict for those of `gdpar_formula_set`.
    data
        A pandas or polars data frame, or a dict of columns. A list of imputed data frames gives a
        `PooledFit`.
    family
        A name, or the result of `gdpar_family` or one of its relatives.
    amm
        An `amm_spec`, or one for each slot, in place of wrappers in the formula.
    W
        The `W_basis` for ``W(...)`` in the formula.
    prior
        The result of `gdpar_prior`. The default follows the scale of the data.
    anchor
        Where W is zero: a number, one per slot or coordinate, ``"empirical_y"`` (the linked mean
        outcome) or ``"prior_mean"`` (that of a prior you wrote, otherwise 0).
    group
        Such as ``"~ site"``: each level gets its own reference θ.
    group_covariates
        Such as ``"~ area"``: group-level terms for the mean of the references.
    latents
        The fields that ``latent(name)`` terms name, such as ``{"name": gdpar.icar(...)}``.
        ``latent(iid(site))``, and likewise ``ar1``, ``rw1`` and ``rw2``, need no entry.
    weights
        A column name or vector; a weight of 2 counts a row twice.
    trials
        A column name, vector or number, for the binomial families.
    na_action
        ``"raise"``, or ``"drop"`` to leave out incomplete rows.
    skip_id_check
        Skip the test for collinear terms.
    id_check_rigor
        ``"full"`` or ``"fast"``; see `gdpar_check_identifiability`.
    path
        ``"bayes"``; ``"vcm"`` for penalised likelihood with smoothing chosen by REML; or
        ``"hyper"`` for an ensemble of networks. The last two take no ``prior``, and no argument
        from ``method`` to ``refresh`` but ``seed``.
    draws
        For ``"vcm"`` and ``"hyper"``: how many draws to take from normal approximations.
    unconditional
        For ``"vcm"``: let standard errors include the uncertainty of the smoothing parameters and
        of the family's constants.
    hyper_control
        For ``"hyper"``: a dict with any of ``hidden``, ``activation``, ``members``, ``lr``,
        ``weight_decay``, ``validation``, ``patience``, ``max_steps``, ``shrink`` and
        ``batch_size``.
    method
        ``"mcmc"``, or ``"laplace"`` for an approximation without MCMC.
    sampler
        ``"auto"`` takes the first that suits the posterior of ``"independence"`` (Metropolis),
        ``"hmc"``, ``"gibbs"`` (for a horseshoe) and ``"nuts"``. A name forces it. All are exact.
    backend
        What runs NUTS: ``"stanli"`` or ``"cmdstan"``, which also selects NUTS.
    chains
        The number of chains.
    iter_sampling
        Draws per chain, before any ``thin``.
    iter_warmup
        NUTS warm-up. Giving this, ``adapt_delta``, ``max_treedepth`` or a parametrization selects
        NUTS; ``None`` leaves each to gdpar, which raises them in a rerun if the diagnostics fail.
    thin
        Keep one draw in this many.
    adapt_delta
        NUTS's target acceptance, from 0.5 to 0.999.
    max_treedepth
        NUTS's deepest tree; 12 unless given.
    parametrization
        ``"auto"`` centres each coefficient as far as the data determine it; ``"cp"`` and ``"ncp"``
        force the centred or non-centred form on every block.
    parametrization_a
        ``"cp"`` or ``"ncp"`` for a alone; likewise ``parametrization_b``, ``parametrization_W``
        and, for the group anchors, ``parametrization_theta_ref``.
    parametrization_aggregation
        How the pre-flight report sums up the coordinates: ``"any_ncp"`` (the default),
        ``"majority"`` or ``"per_k"``.
    parallel_chains
        How many cores a long fit may use, up to ``chains``; the draws do not depend on it.
    seed
        A whole number or NumPy generator, to repeat a fit exactly.
    refresh
        NUTS iterations between updates of the progress bar; 0 hides all progress.
    verbose
        Show progress, and warn of parameters that the data inform only weakly.
    callback
        Called with each draw as it is made: its ``chain``, ``index``, ``params`` and ``train``
        (eta). A true result ends the run, and the fit keeps the draws up to that index.
    """
    given = {name: value for name, value in locals().items() if name != "data"}
    _refuse_other_paths(checks.choice("path", path, PATH_ARGUMENTS), given)
    checks.optional(checks.function, "callback", given.pop("callback"))
    options = Options(**given)
    tables = data if is_imputed(data) else [data]
    if len(tables) > 1 and path != "bayes":
        checks.reject("path", path, '"bayes" for a list of imputed tables')
    if len(tables) > 1 and callback is not None:
        checks.reject("callback", callback, "left out for a list of imputed tables")
    if path == "hyper":
        from gdpar.estimators.hyper.fit import fit_hyper

        return fit_hyper(options, tables[0])
    if path == "vcm":
        from gdpar.estimators.vcm.fit import fit_vcm

        return fit_vcm(options, tables[0])
    settings, generator = read_settings(options), checks.generator(seed)
    count = settings.chains * settings.draws

    def sample(problem: Problem) -> Fit:
        sampled, parts = sample_outcomes(
            problem.model, problem.design, problem.rows, settings, generator, callback
        )
        return judged_fit(options, problem, parts, sampled)

    with single_blas_thread():
        if len(tables) > 1:
            return fit_imputations(options, tables, count, sample)
        return sample(prepare(options, tables[0], count))


def judged_fit(options: Options, problem: Problem, parts: list[Part], draws: Draws) -> Fit:
    """The fit of ``draws``, with a warning for each thing that is wrong with them."""
    centres = ((own.likelihood, own.centre.point) for own, _ in parts)
    found = [
        *map(GdparDiagnosticWarning, draws.verdict.messages),
        *information_warnings(parts, draws, options.verbose),
        *slope_warnings(centres, options.formula),
    ]
    for warning in found:
        warn(warning)
    shrinkage = {k: v for part in parts for k, v in part.posterior.centre.shrinkage.items()}
    return Fit(options, problem, draws, shrinkage, tuple(map(str, found)))


def _refuse_other_paths(path: str, given: Mapping[str, Any]) -> None:
    for name in (name for names in PATH_ARGUMENTS.values() for name in names):
        value, default = given[name], getattr(Options, name, None)
        if name not in PATH_ARGUMENTS[path] and not (
            isinstance(value, type(default)) and value == default
        ):
            is_mcmc_length = (name, path) == ("draws", "bayes")
            remedy = "Write `iter_sampling`." if is_mcmc_length else "Remove one of the two."
            raise GdparInputError(
                f'`{name}` has no meaning with path="{path}". {remedy}', argument=name
            )
