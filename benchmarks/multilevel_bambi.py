"""bambi with nutpie, warm: CPU seconds for 1,000 effective draws. Other scripts run this.

Arguments: a CSV file, a formula, a family and a cap in seconds. Given also a number of draws,
it runs one chain of that length, and scales all but the set-up to four chains of 1,000.
"""

import os
import signal
import sys
import time

import arviz
import bambi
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


def fit(draws, chains, **nuts):
    return bambi.Model(formula, data, family=family, link=link).fit(
        draws=draws,
        tune=draws,
        chains=chains,
        cores=1,
        inference_method="nutpie",
        random_seed=1,
        nuts=nuts or None,
        progressbar=False,
        compute_convergence_checks=False,
    )


def give_up(*_):
    print(f"bambi no draws in {cap} s", flush=True)
    os._exit(0)


fit(5, 1, max_treedepth=2)  # fills the compile caches
draws, chains, scale, fixed = 1000, 2, 1.0, 0.0
if short:
    draws, chains, scale, start = int(short[0]), 1, 4000 / int(short[0]), time.process_time()
    fit(6, 1, max_treedepth=2)
    fixed = time.process_time() - start
signal.signal(signal.SIGPROF, give_up)
signal.setitimer(signal.ITIMER_PROF, float(cap))
start = time.process_time()
posterior = fit(draws, chains).posterior
seconds = time.process_time() - start
signal.setitimer(signal.ITIMER_PROF, 0)
seconds -= min(fixed, seconds) * (1 - 1 / scale)
table = arviz.summary(posterior, kind="diagnostics", round_to="none")
print(f"bambi {1000 * seconds / table[['ess_bulk', 'ess_tail']].min(axis=None):.3g}")
