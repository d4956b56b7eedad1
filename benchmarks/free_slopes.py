"""False findings of b when slopes vary freely, and the test that warns of such variation.

    python benchmarks/free_slopes.py [--replicates N]

The data have the design and scales of lme4's sleepstudy. The exit status is 1 if, with free slopes,
the 95% interval of b excludes its true value of 0 in more than 8% of the data sets.
"""

import argparse
import sys

import numpy as np
import pandas as pd

import gdpar
from gdpar.errors import withheld

GROUPS, DAYS, MOST_FALSE = 18, 10, 0.08
TIED = "y ~ a(x) + b(x)"
FREE = TIED + " + (0 + center(x) | g)"


def simulate(rng, b, free_sd):
    g, x = np.repeat(np.arange(GROUPS), DAYS), np.tile(np.arange(DAYS), GROUPS)
    deviations = rng.normal(0, 38, GROUPS)
    slopes = 10.5 + b * deviations + rng.normal(0, free_sd, GROUPS)
    y = 298.5 + deviations[g] + slopes[g] * (x - x.mean()) + rng.normal(0, 25.6, len(g))
    return pd.DataFrame({"y": y, "x": x, "g": g})


def judge(formula, data, seed):
    """Whether the interval of b excludes 0, and whether the fit warns of left-over variation."""
    with withheld():
        fit = gdpar.gdpar(formula, data, group="~ g", chains=2, iter_sampling=500, seed=seed)
    low, high = np.quantile(fit.draws("b[x]"), [0.025, 0.975])
    return not low < 0 < high, any("score test" in text for text in fit.warnings)


def rates(replicates):
    found = []
    for seed in range(replicates):
        rng = np.random.default_rng(seed)
        free, tied = simulate(rng, 0, 6), simulate(rng, 0.13, 0)
        false, warned = judge(TIED, free, seed)
        found.append(
            {
                "false b, with free slopes": judge(FREE, free, seed)[0],
                "false b, without": false,
                "false b, without, and no warning": false and not warned,
                "power of the test": warned,
                "size of the test": judge(TIED, tied, seed)[1],
            }
        )
    return pd.DataFrame(found).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200, help="data sets for each rate")
    table = rates(parser.parse_args().replicates)
    print(table.to_string(float_format="{:.3f}".format))
    sys.exit(int(table["false b, with free slopes"] > MOST_FALSE))
