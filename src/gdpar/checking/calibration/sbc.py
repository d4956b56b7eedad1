"""`gdpar_sbc`: simulation-based calibration (Talts and others, 2018)."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np

from gdpar._util import checks, limits
from gdpar._util.arrays import Seed
from gdpar._util.parallel import repeat
from gdpar._util.threads import single_blas_thread
from gdpar.checking.calibration import ranks
from gdpar.checking.calibration.journal import TrialJournal, fingerprint
from gdpar.checking.calibration.model_study import ModelStudy
from gdpar.checking.calibration.result import MOST_FAILED, Calibration, select
from gdpar.checking.calibration.stan_study import StanStudy
from gdpar.checking.calibration.study import LOG_LIK, Study, UserGenerator, named_numbers, scalars
from gdpar.checking.calibration.trials import COLUMNS, NO_ERROR, Row, Trials, as_frame
from gdpar.data.intake import as_table, available
from gdpar.errors import GdparDiagnosticWarning, GdparInputError, GdparNumericalError, warn
from gdpar.families.levels import Levelled
from gdpar.families.resolve import resolve_families
from gdpar.mcmc.settings import read_settings
from gdpar.problem import prepare
from gdpar.results.fit import Fit
from gdpar.spec.options import MODEL_ARGUMENTS, SAMPLER_ARGUMENTS, ModelOptions, Options, defaults
from gdpar.spec.resolve import left_side

SAMPLING = ("method", *SAMPLER_ARGUMENTS)
PROBES = 20  # trials in which to find one that can be simulated


def gdpar_sbc(
    formula: Any = None,
    data: Any = None,
    *,
    n_sims: int = 400,
    n_ranks: int = 99,
    sample_kwargs: Mapping[str, Any] | None = None,
    var_names: Any = None,
    ignored_var_names: Any = (),
    functionals: Callable[[dict[str, float], Any], Any] | None = None,
    prior_predictive_fun: Callable[..., Any] | None = None,
    prior_predictive_kwargs: Mapping[str, Any] | None = None,
    prior_sds_fun: Callable[[], Any] | None = None,
    posterior_stan_file: Any = None,
    measured_data: Mapping[str, type] | None = None,
    additional_posterior_model_data: Mapping[str, Any] | None = None,
    cores: int | None = None,
    seed: Seed = None,
    progress_bar: bool = False,
    output_csv: Any = None,
    overwrite: bool = False,
    resume: bool = False,
    **model: Any,
) -> Calibration:
    """Draw parameters from the prior, simulate data, fit them, and rank the truth among the draws.

    Parameters
    ----------
    formula
        As for `gdpar`; or a fit, whose model, data and sampler are then used.
    data
        The covariates. Its outcome only sets the default priors and the anchor, once, and may be
        absent under ``gdpar_prior(autoscale=False)``.
    n_sims
        The number of trials.
    n_ranks
        L, the number of evenly spaced draws among which the truth is ranked.
    sample_kwargs
        Arguments of `gdpar` for the sampler, such as ``{"sampler": "nuts"}``.
    var_names
        Root names to rank, such as ``"a"``; all by default. The total log likelihood and the
        functionals are always ranked.
    ignored_var_names
        Root names to leave out.
    functionals
        (draw, y) → a dict of more numbers to rank. ``draw`` is a dict by label, and ``y`` the
        outcome, or a dict of them if there are several.
    prior_predictive_fun
        Replaces the model's generator. It is called with ``seed=``, must draw from that seed alone,
        and returns a dict of all parameters and outcomes.
    prior_predictive_kwargs
        Its other arguments.
    prior_sds_fun
        Returns prior standard deviations by label, for the shrinkage. Otherwise they come from
        4,000 prior draws.
    posterior_stan_file
        A Stan program to calibrate, in place of a formula.
    measured_data
        Its simulated data, with their types: ``{"y": float}``.
    additional_posterior_model_data
        Its other data.
    cores
        How many trials run at once; -1 for every core. ``None`` is one at a time, unless
        ``joblib.parallel_config`` says otherwise, as it does for a Dask cluster.
    seed
        A whole number or NumPy generator. A resumed run takes its file's by default.
    progress_bar
        Show one in a terminal or notebook.
    output_csv
        A file to which each trial's rows are added as it ends.
    overwrite
        Replace that file if it exists.
    resume
        Keep the trials in that file, and run only the missing ones.
    model
        The arguments of `gdpar` that define the model, such as ``family`` and ``prior``.
    """
    checks.arguments("gdpar_sbc()", model, [*MODEL_ARGUMENTS, *signature(gdpar_sbc).parameters])
    n_sims, L = checks.count("n_sims", n_sims), checks.count("n_ranks", n_ranks)
    ranks.check_size(n_sims, L)
    checks.flag("progress_bar", progress_bar)
    checks.jobs("cores", cores)
    journal = TrialJournal.open(output_csv, overwrite, resume)
    generator = _generator(prior_predictive_fun, prior_predictive_kwargs)
    stan = (measured_data, additional_posterior_model_data)
    if posterior_stan_file is not None and (formula is not None or data is not None or model):
        raise GdparInputError("Give `posterior_stan_file` or a formula and its data, not both.")
    if posterior_stan_file is None and (formula is None or any(x is not None for x in stan)):
        raise GdparInputError(
            "Give a formula with its data, a fit, or `posterior_stan_file` with `measured_data`."
        )
    with single_blas_thread():
        study: Study
        if posterior_stan_file is None:
            study = _model_study(formula, data, model, sample_kwargs, generator)
        else:
            study = StanStudy.of(posterior_stan_file, *stan, sample_kwargs, generator)
        trials = Trials(study, _root(seed, journal), L, functionals)
        trials, digest = _planned(trials, var_names, ignored_var_names, prior_sds_fun)
    cells = n_sims * len(trials.labels) * len(COLUMNS)
    limits.check_result_size(cells, "The table", "Lower `n_sims`, or give `var_names`.")
    rows: list[Row] = []
    if journal:
        settings = {"seed": trials.seed, "n_sims": n_sims, "n_ranks": L, "hash": digest}
        rows = [row for row in journal.begin(settings, len(trials.labels)) if row[0] < n_sims]
    fresh = repeat(
        trials.run,
        sorted(set(range(n_sims)) - {row[0] for row in rows}),
        n_jobs=cores,
        description="Calibrating",
        verbose=progress_bar,
        on_result=journal.append if journal else None,
    )
    result = Calibration(as_frame([*rows, *(row for own in fresh for row in own)]), trials)
    if result.failed > MOST_FAILED:
        first = next(text for text in result.table["error"] if text != NO_ERROR)
        message = f"{result.failed:.0%} of the trials failed, so the result is inconclusive."
        warn(GdparDiagnosticWarning(f"{message} Narrower priors may help. First error: {first}"))
    return result


def _root(seed: Any, journal: TrialJournal | None) -> int:
    if seed is None and journal and journal.settings:
        return journal.settings["seed"]
    return checks.whole_seed(seed)


def _model_study(
    formula: Any,
    data: Any,
    model: Mapping[str, Any],
    sample_kwargs: Any,
    generator: UserGenerator | None,
) -> ModelStudy:
    sampling = checks.known_keys("sample_kwargs", sample_kwargs, SAMPLING)
    if not isinstance(formula, Fit):
        options = Options(formula=formula, **model)
        problem = prepare(options, _template(options, data))
    elif type(formula) is not Fit or formula.path != "bayes":
        raise GdparInputError(
            "Only a full Bayesian fit has a proper prior for every parameter to draw from. "
            "Pass the formula and data, to calibrate that fit of the same model."
        )
    elif data is None and not model:
        problem = formula.problem
        reset = SAMPLING if sampling.keys() & {"sampler", "method"} else ()
        options = replace(formula.options, **defaults(reset))
    else:
        raise GdparInputError("A fit brings its own model and data. Pass a formula to change them.")
    quiet: dict[str, Any] = {"parallel_chains": 1, "verbose": False}
    options = replace(options, **quiet | sampling)
    return ModelStudy(problem, options.anchor, read_settings(options), generator)


def _generator(given: Any, kwargs: Any) -> UserGenerator | None:
    if kwargs is not None and (given is None or not isinstance(kwargs, Mapping)):
        checks.reject("prior_predictive_kwargs", kwargs, "a dict for `prior_predictive_fun`")
    if given is None:
        return None
    return UserGenerator(checks.function("prior_predictive_fun", given), dict(kwargs or {}))


def _template(options: ModelOptions, data: Any) -> Any:
    """``data``, with any values in place of absent outcomes if the model learns nothing of them."""
    table, left = as_table(data), left_side(options.formula).outcomes
    names = [node.label for node in left if node.kind == "column"]
    if len(names) < len(left) or any(available(table, name) for name in names):
        return table
    follows = isinstance(options.anchor, str) and options.anchor == "empirical_y"
    if follows or getattr(options.prior, "autoscale", True):
        raise GdparInputError(
            f"`data` lacks the outcome {names[0]!r}, whose scale sets the default priors and "
            'the anchor "empirical_y". Add it, or use gdpar_prior(autoscale=False).',
            argument="data",
        )
    stream, ones = np.random.default_rng(0), np.ones(len(table))
    families = resolve_families(options.family, len(names))
    if any(isinstance(family, Levelled) for family in families):
        raise GdparInputError(
            f"`data` lacks the outcome {names[0]!r}, whose levels set the slots. Add it.",
            argument="data",
        )
    fill = (f.rng([ones / 2] * len(f.links), stream, ones) for f in families)
    return table.assign(**dict(zip(names, fill, strict=True)))


def _planned(
    trials: Trials, var_names: Any, ignored_var_names: Any, prior_sds_fun: Any
) -> tuple[Trials, str]:
    """Try the user's functions before any long work, and choose the quantities.

    The hash covers what those functions do, since their text would not show their inputs.
    """
    study = trials.study
    checks.optional(checks.function, "functionals", trials.functionals)
    if study.n_draws < trials.L:
        checks.reject("n_ranks", trials.L, f"at most the {study.n_draws} draws of a fit")
    (truth, data), extra, digest = _probe(trials)
    labels = list(truth)
    chosen = labels if var_names is None else select("var_names", var_names, labels)
    ignored = select("ignored_var_names", ignored_var_names, labels)
    if LOG_LIK in ignored:
        raise GdparInputError("log_lik is always ranked: only it shows that the data were ignored.")
    kept = {*chosen, LOG_LIK} - {*ignored}
    if not (labels := [*(label for label in labels if label in kept), *extra]):
        raise GdparInputError("Nothing is left to rank. Change `var_names`.", argument="var_names")
    with np.errstate(all="ignore"):
        if own := checks.optional(checks.function, "prior_sds_fun", prior_sds_fun):
            sds = scalars(named_numbers("prior_sds_fun", own()), [*truth, *extra])
            select("prior_sds_fun", list(sds), [*truth, *extra])
        else:
            sds = study.prior_sds(trials.seed)
    spreads = np.array([sds.get(label, -1.0) for label in labels])
    described = [study.describe(), trials.seed, trials.L, labels, list(data), digest]
    digest = fingerprint([*described, np.nan_to_num(spreads, nan=-1)])
    return replace(trials, labels=tuple(labels), prior_sds=sds), digest


def _probe(trials: Trials) -> tuple[Any, dict[str, float], str]:
    """The first trial that can be simulated, and a hash of it."""
    for trial in range(PROBES):
        try:
            twice = [trials.simulate(trial) for _ in range(2)]
            break
        except GdparNumericalError:
            if trial == PROBES - 1:
                raise
    first, second = (
        fingerprint([np.array([*truth.values(), *extra.values()]), *data.values()])
        for (truth, data), extra in twice
    )
    if first != second:
        raise GdparInputError(
            "One seed gave two different simulations, so no trial could be repeated. "
            "`prior_predictive_fun` must draw from its `seed` alone, and `functionals` not at all.",
            argument="prior_predictive_fun",
        )
    return *twice[0], first
