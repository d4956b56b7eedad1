"""bambi with nutpie, warm: CPU seconds for 1,000 effective draws. Other scripts run this.

Arguments: a CSV file, a formula, a family and a cap in seconds. Given also a number of draws,
it runs one chain with as many of warm-up, and leaves out the time to build and compile the model.
"""

import os
import signal
import sys
import time
from functools import partial

import arviz
import bambi
import nutpie
import pandas as pd

path, formula, family, cap, *short = sys.argv[1:]
data = pd.read_csv(path)
family = {"binomial": "bernoulli", "nbinom2": "negativebinomial"}.get(family, family)
formula = formula.replace("^", "**").replace("total.fruits", "fruits")
data = data.rename(columns={"total.fruits": "fruits"})
if family in ("cumulative", "sratio", "categorical"):
    data["y"] = pd.Categorical(data["y"], ordered=True)

# bambi's default for these is 1/μ or 1/μ², where gdpar's is the logarithm.
link = "log" if family in ("gamma", "wald", "hurdle_gamma") else None


def fit(draws, chains):
    return bambi.Model(formula, data, family=family, link=link).fit(
        draws=draws,
        tune=draws,
        chains=chains,
        cores=1,
        inference_method="nutpie",
        random_seed=1,
        progressbar=False,
        compute_convergence_checks=False,
    )


def give_up(*_):
    print(f"bambi no draws in {cap} s", flush=True)
    os._exit(0)


if short:
    model, draws = bambi.Model(formula, data, family=family, link=link), int(short[0])
    model.build()
    names = [own.name for own in model.backend.model.free_RVs]  # bambi keeps no values of rows
    compiled = nutpie.compile_pymc_model(model.backend.model, var_names=names)
    settings = {"draws": draws, "tune": draws, "chains": 1, "seed": 1, "progress_bar": False}
    run = partial(nutpie.sample, compiled, **settings)
else:
    fit(5, 1)  # fills the compile caches
    run = partial(fit, 1000, 2)
signal.signal(signal.SIGPROF, give_up)
signal.setitimer(signal.ITIMER_PROF, float(cap))
start = time.process_time()
posterior = run().posterior
seconds = time.process_time() - start
signal.setitimer(signal.ITIMER_PROF, 0)
table = arviz.summary(posterior, kind="diagnostics", round_to="none")
print(f"bambi {1000 * seconds / table[['ess_bulk', 'ess_tail']].min(axis=None):.3g}")
