"""The worker for bambi, which runs in an environment of its own."""

import time
from dataclasses import replace
from typing import Any

import arviz
import bambi
import numpy as np
import pandas as pd
from speed_job import Job, Result, capped, save_draws, serve, timed, warm_seconds
from speed_workloads import MODELS, Workload

CONSTANTS = {"sigma": "sigma", "nu": "nu", "alpha": "phi", "kappa": "phi"}
# bambi's name for a slot, and the sign between the two predictors: psi is 1 - pi.
SLOTS = {"sigma": ("sigma", 1), "pi": ("psi", -1)}
DEPTH = {"nutpie": "max_treedepth", "numpyro": "max_tree_depth"}


def _stacked(model: Workload, data: pd.DataFrame) -> tuple[Any, pd.DataFrame]:
    """Several outcomes as one long one, each with its own coefficients and sigma."""
    x = data[model.columns] - data[model.columns].mean()
    parts = [
        x.assign(Intercept=1.0).add_prefix(f"{outcome}_").assign(y=data[outcome])
        for outcome in model.outcomes
    ]
    long = pd.concat(parts, ignore_index=True).fillna(0.0)
    intercepts = " + ".join(f"{outcome}_Intercept" for outcome in model.outcomes)
    terms = " + ".join(long.columns.drop("y"))
    return bambi.Formula(f"y ~ 0 + {terms}", f"sigma ~ 0 + {intercepts}"), long


def fit_model(job: Job, data: pd.DataFrame, **nuts: Any) -> tuple[Any, Any]:
    """The whole call that is timed. It stores no log-likelihood and no means of rows."""
    model = MODELS[job.model]
    if len(model.outcomes) > 1:
        formula, data = _stacked(model, data)
    else:
        formula = bambi.Formula(
            f"y ~ {' + '.join(model.columns)}{' + (1 | g)' if model.groups else ''}",
            *(f"{SLOTS[slot][0]} ~ {' + '.join(terms)}" for slot, terms in model.slots.items()),
        )
    built = bambi.Model(formula, data, family=model.bambi_family, noncentered=not job.centred)
    return built, built.fit(
        draws=job.draws,
        tune=job.draws,
        chains=job.chains,
        cores=1,
        inference_method=job.tool,
        random_seed=job.seed,
        nuts=nuts or None,
        progressbar=False,
        compute_convergence_checks=False,
    )


def _short_fit(job: Job, data: pd.DataFrame, draws: int) -> None:
    """A fit that is all set-up, with next to no sampling."""
    fit_model(replace(job, draws=draws), data, **{DEPTH[job.tool]: 2})


def sample(job: Job, data: pd.DataFrame) -> Result:
    fixed = 0.0
    if job.tool == "numpyro" and job.chains == 4:
        with capped(2 * job.cap):
            fit_model(job, data)  # JAX's cache serves only a run of the same length
    else:
        _short_fit(job, data, 10)
    if job.chains < 4:
        _, fixed = timed(_short_fit, job, data, 11)
    with capped(job.cap):
        (_, trace), seconds = timed(fit_model, job, data)
    save_draws(_reported(MODELS[job.model], data, trace.posterior), 0)
    divergent = float(trace.sample_stats["diverging"].mean())
    return {"runs": [{"cpu": seconds, "fixed": min(fixed, seconds), "divergent": divergent}]}


def _reported(model: Workload, data: pd.DataFrame, posterior: Any) -> dict[str, np.ndarray]:
    """bambi's draws as the rows of gdpar's summary, whose reference is at the covariates' mean."""

    def predictor(theirs: str, ours: str, terms: Any, means: Any, sign: int = 1) -> dict:
        slopes = {term: sign * posterior[theirs + term].values for term in terms}
        shift = sum(means[term] * slope for term, slope in slopes.items())
        reference = sign * posterior[f"{theirs}Intercept"].values + shift
        return {f"{ours}theta_ref": reference} | {f"{ours}a[{t}]": s for t, s in slopes.items()}

    means, found = data.mean(), {}
    if len(model.outcomes) > 1:
        for outcome in model.outcomes:
            found |= predictor(f"{outcome}_", f"{outcome}.", model.columns, 0 * means)
            found[f"{outcome}.sigma"] = np.exp(posterior[f"sigma_{outcome}_Intercept"].values)
        return found
    found = predictor("", "", model.columns, means)
    for slot, terms in model.slots.items():
        name, sign = SLOTS[slot]
        found |= predictor(f"{name}_", f"{slot}.", terms, means, sign)
    found |= {ours: posterior[name].values for name, ours in CONSTANTS.items() if name in posterior}
    if model.groups:
        found["mu_theta_ref"] = mean = found.pop("theta_ref")
        found["sigma_theta_ref"] = posterior["1|g_sigma"].values
        effects = np.moveaxis(posterior["1|g"].values, -1, 0)
        for level, effect in zip(posterior["g__factor_dim"].values, effects, strict=True):
            found[f"theta_ref[{level}]"] = mean + effect
    return found


def cold(job: Job, data: pd.DataFrame) -> Result:
    arviz.summary(fit_model(job, data)[1])
    return {"finished": time.time()}


def after(job: Job, data: pd.DataFrame) -> Result:
    model, trace = fit_model(job, data)

    def predict(trace: Any) -> Any:
        model.predict(trace, data=data)
        mean = trace.posterior["mu"]
        return mean.mean(("chain", "draw")), mean.std(("chain", "draw"))

    def loo(trace: Any) -> Any:
        model.compute_log_likelihood(trace)
        return arviz.loo(trace, pointwise=True)

    calls = {
        "predict": predict,
        "log_lik": model.compute_log_likelihood,
        "loo": loo,
        "replicates": lambda trace: model.predict(trace, kind="response"),
    }
    return {
        name: warm_seconds(call, lambda: trace.copy(deep=True), job.repeats)
        for name, call in calls.items()
    }


if __name__ == "__main__":
    serve({"sample": sample, "cold": cold, "after": after})
