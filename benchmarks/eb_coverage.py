"""Coverage of empirical Bayes's 95% intervals in simulated data sets.

    python benchmarks/eb_coverage.py [--sets 500] [--jobs 1]

Exits with status 1 if any coverage with the correction lies outside 92% to 98%.
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd

import gdpar
from gdpar._util.parallel import repeat

SLOPE, MEAN, LEVEL = 0.8, 0.5, 0.95
BOUNDS = (0.92, 0.98)
# Family, rows, groups, and the standard deviation of their anchors.
DESIGNS = {
    "Poisson, n = 100": ("poisson", 100, 0, 0.0),
    "Poisson, n = 1000": ("poisson", 1000, 0, 0.0),
    "Poisson, 20 groups of 5, τ = 0.5": ("poisson", 100, 20, 0.5),
    "Gaussian, 20 groups of 5, τ = 0.3": ("gaussian", 100, 20, 0.3),
    "Gaussian, 20 groups of 5, τ = 1": ("gaussian", 100, 20, 1.0),
}


def covered(draws, truth):
    lower, upper = np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
    return np.mean((lower <= truth) & (truth <= upper))


def trial(design, rng):
    family, n, groups, tau = design
    x, g = rng.standard_normal(n), np.arange(n) % max(groups, 1)
    anchors = MEAN + tau * rng.standard_normal(max(groups, 1))
    eta = anchors[g] + SLOPE * (x - x.mean())
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta)
    data, group = {"y": y, "x": x, "g": g}, "~ g" if groups else None
    with warnings.catch_warnings(action="ignore", category=gdpar.GdparWarning):
        fit = gdpar.gdpar_eb("y ~ x", data, family=family, group=group, seed=rng, verbose=False)
    found = {}
    for name, each in (("corrected", fit), ("θ fixed", fit.conditional_fit)):
        found[name, "slope"] = covered(each.draws("a[x]").ravel(), SLOPE)
        found[name, "predictor"] = covered(each.predict(fit.design.data[:100]), eta[:100])
        reference = each.draws("mu_theta_ref" if groups else "theta_ref")
        found[name, "reference"] = covered(reference.ravel(), MEAN)
        if groups:
            draws = [each.draws(f"theta_ref[{level}]").ravel() for level in range(groups)]
            found[name, "anchors"] = covered(np.transpose(draws), anchors)
    return found | {("fits", "warned"): bool(fit.warnings)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sets", type=int, default=500)
    parser.add_argument("--jobs", type=int, default=1)
    arguments, rows = parser.parse_args(), {}
    for seed, (name, design) in enumerate(DESIGNS.items()):
        designs = [design] * arguments.sets
        results = repeat(trial, designs, seed=seed, n_jobs=arguments.jobs, description=name)
        rows[name] = pd.DataFrame(results).mean().to_dict()
    table = pd.DataFrame(rows).T.sort_index(axis=1)
    print(table.to_string(float_format="{:.3f}".format, na_rep=""))
    return int(not table["corrected"].stack().dropna().between(*BOUNDS).all())


if __name__ == "__main__":
    sys.exit(main())
