"""bambi with nutpie, warm: CPU seconds for 1,000 effective draws. `multilevel.py` runs this.

Arguments: a CSV file, a formula, a family and a cap in seconds.
"""

import os
import signal
import sys
import time

import arviz
import bambi
import pandas as pd

path, formula, family, cap = sys.argv[1:]
data = pd.read_csv(path)
family = {"binomial": "bernoulli", "nbinom2": "negativebinomial"}.get(family, family)
formula = formula.replace("^", "**").replace("total.fruits", "fruits")
data = data.rename(columns={"total.fruits": "fruits"})


def fit(draws, chains, **nuts):
    return bambi.Model(formula, data, family=family).fit(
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
signal.signal(signal.SIGPROF, give_up)
signal.setitimer(signal.ITIMER_PROF, float(cap))
start = time.process_time()
posterior = fit(1000, 2).posterior
seconds = time.process_time() - start
signal.setitimer(signal.ITIMER_PROF, 0)
table = arviz.summary(posterior, kind="diagnostics", round_to="none")
print(f"bambi {1000 * seconds / table[['ess_bulk', 'ess_tail']].min(axis=None):.3g}")
