"""CPU time of method="laplace" against statsmodels' formula GLM, each from a frame to a summary.

    python benchmarks/laplace_speed.py [--rows 100000]

Exits with status 1 if gdpar takes over 5 times as long. Both are timed after their imports.
"""

import argparse
import sys
import time

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit
from threadpoolctl import threadpool_limits

import gdpar

FORMULA, MOST = "y ~ x1 + x2 + x3 + x4 + x5", 5.0
FAMILIES = {
    "gaussian": (sm.families.Gaussian, lambda eta, rng: rng.normal(eta)),
    "poisson": (sm.families.Poisson, lambda eta, rng: rng.poisson(np.exp(eta))),
    "bernoulli": (sm.families.Binomial, lambda eta, rng: rng.binomial(1, expit(eta))),
}


def seconds(task):
    """The median of five runs, after one that loads the code."""
    times = []
    for _ in range(6):
        start = time.process_time()
        task()
        times.append(time.process_time() - start)
    return np.median(times[1:])


def measure(name, n):
    family, simulate = FAMILIES[name]
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((n, 5)), columns=[f"x{j}" for j in range(1, 6)])
    data["y"] = simulate(0.3 + data.to_numpy() @ [0.4, -0.3, 0.2, 0.1, 0.0], rng)

    def ours():
        return gdpar.gdpar(FORMULA, data, family=name, method="laplace", seed=1).summary()

    def theirs():
        return smf.glm(FORMULA, data, family=family()).fit()

    times = {"gdpar": seconds(ours), "statsmodels": seconds(lambda: theirs().bse)}
    reference = theirs()
    gap = np.abs(ours()["mean"].to_numpy()[1:6] - reference.params[1:]) / reference.bse[1:]
    return times | {"ratio": times["gdpar"] / times["statsmodels"], "gap in SE": gap.max()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000)
    rows = parser.parse_args().rows
    with threadpool_limits(1):
        table = pd.DataFrame({name: measure(name, rows) for name in FAMILIES}).T
    print(table.to_string(float_format="{:.3f}".format))
    return int(table["ratio"].max() > MOST)


if __name__ == "__main__":
    sys.exit(main())
