"""What to write here for a name from lme4, brms, bambi, cmdstanr or R's gdpar.

These only complete an error message. No name in them is accepted.
"""

from collections.abc import Collection, Mapping


def _by_name(table: Mapping[str, str]) -> dict[str, str]:
    return {name: value for names, value in table.items() for name in names.split()}


# Advice is given only by functions that take the argument of ours, if any, that stands before it.
_ARGUMENTS = {
    "link": ("family", "Write family=gdpar_family(name, link=...)."),
    "priors": ("prior", 'Write prior=gdpar_prior(coefs={"a[x]": "normal(0, 1)"}).'),
    "sample_prior": ("prior", "Call gdpar_prior_predict() for draws from the prior."),
    "auto_scale": ("prior", "Write prior=gdpar_prior(autoscale=False)."),
    "offset": ("family", "Add offset(...) to the formula."),
    "subset": ("family", "Select the rows first, as in data.query(...)."),
    "categorical contrasts": ("family", "Write C(f) or C(f, Sum) in the formula."),
    "ziformula dispformula": ("family", 'Write gdpar_bf("y ~ x", "pi ~ z"), or "sigma ~ z".'),
    "random re_formula groups": ("family", "Write group effects in the formula, as in (1 | g)."),
    "autocor": ("family", "Add latent(ar1(time)) to the formula."),
    "dropna": ("na_action", 'Write na_action="drop".'),
    "REML reml nAGQ": ("chains", 'Leave it out for the posterior, or pass path="vcm" for REML.'),
    "iter": ("iter_sampling", "Write `iter_sampling`, the draws of a chain after its warm-up."),
    "warmup tune": ("iter_warmup", "Leave it out, or write `iter_warmup`, which selects NUTS."),
    "control target_accept": ("adapt_delta", "Leave it out, or pass `adapt_delta` itself."),
    "cores threads threads_per_chain": ("parallel_chains", "Write `parallel_chains`."),
    "algorithm inference_method": ("sampler", 'Choose with `sampler`, or method="laplace".'),
    "init inits initvals start step_size metric": (
        "chains",
        "Leave it out: the chains take their starts and scales from the posterior's mode.",
    ),
    "noncentered": ("parametrization", 'Leave it out, or write parametrization="ncp".'),
    "show_messages show_exceptions silent progressbar": (
        None,
        "Leave it out: Stan prints nothing here, and verbose=False hides a fit's progress bar.",
    ),
    "file output_dir": ("chains", "Call fit.save(path) afterwards, and load_fit(path)."),
    "save_pars idata_kwargs": ("chains", "Leave it out: every fit can give log_lik() and LOO."),
    "random_seed": ("seed", "Write `seed`."),
    "re_form re_formula include_group_specific": (
        "groups",
        'Write groups="zero" to leave the group effects out, or "average" for their population.',
    ),
    "allow_new_levels sample_new_levels sample_new_groups": (
        "groups",
        "Leave it out: a new level's effects are drawn from the population of groups.",
    ),
    "data": ("newdata", "Write `newdata`."),
    "newdata": ("data", "Write `data`."),
    "kind dpar": ("summary", 'Write type="response" or "parameters".'),
    "se_fit interval": ("summary", 'Write summary="mean_se" or "quantiles".'),
    "prob probs hdi_prob ci_prob conf_level": ("level", "Write `level`, such as level=0.95."),
    "nsamples nsim": ("ndraws", "Write `ndraws`."),
    "effects": ("variable", "Write `variable`, and `by` for a second one."),
    "conditions": ("at", "Write `at`."),
}
_METHODS = _by_name(
    {
        "fixef confint posterior_summary posterior_interval VarCorr params": "fit.summary()",
        "vcov as_draws as_draws_df as_draws_array": "fit.draws(label) or fit.to_arviz()",
        "fitted posterior_epred": 'fit.predict(type="response")',
        "posterior_linpred": "fit.predict()",
        "posterior_predict simulate": "gdpar.gdpar_posterior_predict(fit)",
        "prior_predictive": "gdpar.gdpar_prior_predict(fit)",
        "loo waic add_criterion": "gdpar.gdpar_loo(fit)",
        "kfold": "gdpar.gdpar_kfold(fit)",
        "anova loo_compare compare": "gdpar.gdpar_compare([fit, other])",
        "prior_summary get_prior default_prior": "gdpar.gdpar_prior_table(fit)",
        "stancode make_stancode": "fit.stan_code",
        "standata make_standata": "fit.stan_data",
        "bayes_R2": "fit.bayes_r2()",
        "logLik": "fit.log_lik()",
        "plot mcmc_plot": "fit.plot_coefficients() or fit.plot_trace()",
        "fit idata": "the result of gdpar() as it is, or fit.to_arviz() for its draws",
        "amm_list_canonical": "fit.amm",
        "design_K": "fit.design",
    }
)
_FUNCTIONS = _METHODS | _by_name(
    {
        "lm glm lmer glmer glmmTMB brm Model fit": "gdpar.gdpar(formula, data, family=...)",
        "bf brmsformula Formula": 'gdpar.gdpar_bf("y ~ x", "sigma ~ z")',
        "prior set_prior Prior": 'gdpar.gdpar_prior(coefs={"a[x]": "normal(0, 1)"})',
        **{
            name: f"fit.{name}()"
            for name in (
                *("predict", "coef", "summary", "residuals", "pp_check", "ranef", "update"),
                *("hypothesis", "conditional_effects", "log_lik"),
            )
        },
    }
)


def for_argument(name: str, known: Collection[str]) -> str:
    """A sentence on what replaces ``name`` in a function that takes ``known``, or nothing."""
    for names, (ours, advice) in _ARGUMENTS.items():
        if name.replace(".", "_") in names.split() and ours in (None, *known):
            return f" {advice}"
    return ""


def for_method(name: str) -> str:
    """A sentence on what replaces ``fit.name``, or nothing."""
    return f" Use {_METHODS[name]}." if name in _METHODS else ""


def for_function(name: str) -> str:
    """A sentence on what replaces ``gdpar.name``, or nothing."""
    return f" Use {_FUNCTIONS[name]}." if name in _FUNCTIONS else ""
