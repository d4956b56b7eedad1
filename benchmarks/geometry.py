"""Effective draws per CPU second on the geometry suite, against Stan's NUTS, and what chains cost.

Usage: OMP_NUM_THREADS=1 python benchmarks/geometry.py [seeds]

The effective size is the least bulk or tail ESS over the coordinates. Times include warm-up and
that estimate, and the orchestrator's pilots and searches, but not compiling. NUTS has Stan's
defaults: 4 chains of 1,000 + 1,000, on stanli. Each cell is the median over the seeds, and in
brackets the runs that passed R-hat, ESS, divergences and E-BFMI.
"""

import sys
import time
import warnings

import numpy as np

import gdpar
from gdpar.backends.base import Nuts, Program, build
from gdpar.mcmc.convergence import diagnose
from gdpar.mcmc.mixing import mixing

LOGISTIC = """
data { int n; int k; matrix[n, k] x; array[n] int y; }
parameters { vector[k] beta; }
model { beta ~ normal(0, 2.5); y ~ bernoulli_logit_glm(x, 0, beta); }
"""


def timed(function, *arguments, **more):
    start = time.process_time()
    return function(*arguments, **more), time.process_time() - start


def orchestrator(target, seed):
    result, seconds = timed(gdpar.gdpar_geom_orchestrate, target, seed=seed)
    return result.best.fit.diagnostics, seconds


def hmc(target, seed):
    result, seconds = timed(gdpar.gdpar_geom_hmc, target, seed=seed)
    return result.diagnostics, seconds


def nuts(target, seed):
    engine = build("stanli", Program(target.stan_code, target.stan_data, {}))
    (draws, stats), seconds = timed(engine.sample_saved, Nuts(seed=seed))
    columns, more = timed(mixing, np.array(list(draws.values())))
    return diagnose(list(draws), columns, stats, 10), seconds + more


def regression(rows, columns=10):
    """An easy target whose gradient costs something, as a Stan program."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, columns))
    y = rng.binomial(1, 1 / (1 + np.exp(-x @ np.linspace(-0.5, 0.5, columns))))
    return gdpar.gdpar_geom_target(LOGISTIC, data={"n": rows, "k": columns, "x": x, "y": y})


def cost_of_four_chains(target):
    """With the same trajectories, so that only the batch differs."""
    settings = {"epsilon": 0.05, "L": 10, "n_warmup": 0, "seed": 1, "jitter": False}
    settings["n_iter"] = 300  # too short to be judged, which only four chains would be
    times = [
        [timed(gdpar.gdpar_geom_hmc, target, chains=chains, **settings)[1] for chains in (4, 1)]
        for _ in range(3)
    ]
    return np.divide(*np.min(times, axis=0))


def main(seeds: str = "5") -> None:
    warnings.simplefilter("ignore", gdpar.GdparDiagnosticWarning)  # the table counts failures
    suite = gdpar.gdpar_geometry_suite()
    orchestrator(suite["G0_isotropic"].make(), 0)  # loads SciPy's optimiser
    print("| Target | Orchestrator | `gdpar_geom_hmc` | Stan's NUTS | 4 chains / 1 |")
    print("|---" * 5 + "|")
    targets = {name: entry.make() for name, entry in suite.items()}
    targets |= {f"Logistic, {rows:,} rows": regression(rows) for rows in (200, 1000, 5000)}
    for name, target in targets.items():
        cells = []
        for sampler in (orchestrator, hmc, nuts):
            runs = [sampler(target, seed) for seed in range(1, int(seeds) + 1)]
            rate = np.median([min(d.ess_bulk_min, d.ess_tail_min) / seconds for d, seconds in runs])
            cells.append(f"{rate:,.0f} ({sum(d.converged for d, _ in runs)})")
        print(f"| {name} | {' | '.join(cells)} | {cost_of_four_chains(target):.2f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
