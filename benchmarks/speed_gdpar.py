"""The worker for what runs in gdpar's environment: gdpar, CmdStan and statsmodels."""

import signal
import time
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
from speed_job import Job, Result, peak_megabytes, save_draws, serve, timed, warm_seconds
from speed_workloads import MODELS

import gdpar


def model_arguments(job: Job) -> dict[str, Any]:
    model = MODELS[job.model]
    left = f"cbind({', '.join(model.outcomes)})" if len(model.outcomes) > 1 else "y"
    formula = f"{left} ~ {model.deviation or ' + '.join(model.columns)}"
    if model.slots:
        others = (f"{slot} ~ {' + '.join(terms)}" for slot, terms in model.slots.items())
        formula = gdpar.gdpar_bf(formula, *others)
    return {
        "formula": formula,
        "family": model.family,
        "group": "~ g" if model.groups else None,
        "W": gdpar.W_basis("polynomial", degree=2) if model.deviation else None,
    }


def fit_model(job: Job, data: pd.DataFrame, run: int = 0, **options: Any) -> Any:
    """The whole call that is timed: a fit with default settings, and its summary."""
    options = {"chains": job.chains, "iter_sampling": job.draws, **options}
    fit = gdpar.gdpar(data=data, seed=100 * job.seed + run, **model_arguments(job), **options)
    fit.summary()
    return fit


def _warm_up(job: Job, data: pd.DataFrame) -> None:
    """Load what a fit loads, on few enough rows and groups to cost little time or memory."""
    few = data[data.g < 20] if job.groups else data
    fit_model(job, few.head(1000), job.repeats)


def sample(job: Job, data: pd.DataFrame) -> Result:
    if job.tool == "cmdstan":
        return _sample_cmdstan(job, data)
    _warm_up(job, data)
    runs = []
    for run in range(job.repeats):
        fit, seconds = timed(fit_model, job, data, run)
        peak = runs[0]["peak_mb"] if runs else peak_megabytes()
        save_draws({label: fit.draws(label) for label in fit.summary().index}, run)
        divergent, sampler = fit.diagnostics.divergent_relative, fit.sampler["name"]
        runs.append({"cpu": seconds, "divergent": divergent, "sampler": sampler, "peak_mb": peak})
    return {"runs": runs, "peak_mb": peak}


def _sample_cmdstan(job: Job, data: pd.DataFrame) -> Result:
    import cmdstanpy

    stan = gdpar.gdpar_stan_code(data=data, parametrization="ncp", **model_arguments(job))
    Path("model.stan").write_text(stan.code, encoding="utf-8")
    program = cmdstanpy.CmdStanModel(stan_file="model.stan")

    def run() -> Any:
        chains = program.sample(
            stan.data,
            chains=job.chains,
            iter_warmup=job.draws,
            iter_sampling=job.draws,
            seed=job.seed,
            show_progress=False,
            force_one_process_per_chain=False,  # so that the timeout is for all chains
            timeout=job.cap,
        )
        chains.draws()
        return chains

    try:
        chains, seconds = timed(run)
    except TimeoutError:
        signal.raise_signal(signal.SIGPROF)
    columns = dict(zip(chains.column_names, chains.draws().T, strict=True))
    save_draws({label: columns[name] for label, name in stan.names.items()}, 0)
    divergent = float(chains.method_variables()["divergent__"].mean())
    return {"runs": [{"cpu": seconds, "divergent": divergent}]}


def cold(job: Job, data: pd.DataFrame) -> Result:
    fit_model(job, data)
    return {"finished": time.time()}


def cost(job: Job, data: pd.DataFrame) -> Result:
    """CPU time of a fit with its summary, and how far it raises the peak of memory."""
    if job.tool == "statsmodels":
        from statsmodels.formula.api import ols

        formula = f"y ~ {' + '.join(MODELS[job.model].columns)}"
        ols(formula, data.head(1000)).fit().summary()
        calls = [lambda: ols(formula, data).fit().summary()] * job.repeats
    else:
        _warm_up(job, data)
        calls = [lambda run=run: fit_model(job, data, run) for run in range(job.repeats)]
    before = peak_megabytes()
    seconds = median(timed(call)[1] for call in calls)
    return {"cpu": seconds, "added_mb": peak_megabytes() - before}


def after(job: Job, data: pd.DataFrame) -> Result:
    calls = {
        "predict": lambda fit: fit.predict(data, type="response", summary="mean_se"),
        "log_lik": lambda fit: fit.log_lik(),
        "loo": gdpar.gdpar_loo,
        "replicates": gdpar.gdpar_posterior_predict,
    }
    # A new fit for each call, so that nothing cached on the fit is reused.
    return {
        name: warm_seconds(call, lambda: fit_model(job, data), job.repeats)
        for name, call in calls.items()
    }


if __name__ == "__main__":
    serve({"sample": sample, "cold": cold, "cost": cost, "after": after})
