"""Coverage and cost of the block bootstraps, and the memory of Moran's I.

    python benchmarks/dependence_coverage.py [coverage] [cost] [moran] [--trials 400]

Coverage is that of 95% intervals with default settings, for y = 1 + 0.5 x + error. The exit
status is 1 if a case misses its target.
"""

import argparse
import sys
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

import gdpar

TARGETS = {200: 0.86, 2000: 0.91}
STRONG = 0.85  # the target under strong dependence, at any size


def autoregressive(n, rng, rho):
    """Stationary AR(1) series of variance 1."""

    def draw():
        shocks = rng.standard_normal(n) * np.r_[1, np.full(n - 1, np.sqrt(1 - rho**2))]
        return lfilter([1], [1, -rho], shocks)

    return draw, gdpar.gdpar_dependence_robust


def field(n, rng, reach, nugget):
    """Scattered points, one per unit of area, with covariance (1 − nugget)·exp(−d / reach)."""
    coords = rng.uniform(0, np.sqrt(n), (n, 2))
    covariance = (1 - nugget) * np.exp(-cdist(coords, coords) / reach) + nugget * np.eye(n)
    root = np.linalg.cholesky(covariance)
    robust = partial(gdpar.gdpar_spatial_dependence_robust, coords=coords)
    return lambda: root @ rng.standard_normal(n), robust


# The process of both x and the error, and whether its dependence is mild.
CASES = {
    "independent": (partial(autoregressive, rho=0.0), True),
    "AR(1), rho 0.6": (partial(autoregressive, rho=0.6), True),
    "field, range 1, half noise": (partial(field, reach=1.0, nugget=0.5), True),
    "AR(1), rho 0.9": (partial(autoregressive, rho=0.9), False),
    "field, range 1": (partial(field, reach=1.0, nugget=0.0), False),
    "field, range 2": (partial(field, reach=2.0, nugget=0.0), False),
}


def trial(draw, robust, rng):
    x = draw()
    data = {"x": x, "y": 1 + 0.5 * x + draw()}
    table = robust(gdpar.gdpar("y ~ x", data, iter_sampling=500, seed=rng), seed=rng).table
    truth = np.array([1 + 0.5 * x.mean(), 0.5])  # theta_ref is the predictor at the mean of x
    return [
        abs(table.estimate - truth) < 1.96 * table.model_se,
        (table.ci_lower < truth) & (truth < table.ci_upper),
        table.se_ratio,
    ]


def coverage(trials):
    print(f"{trials} data sets each; pairs are theta_ref and the slope")
    met = True
    for name, (process, mild) in CASES.items():
        for n, target in TARGETS.items():
            rng = np.random.default_rng(n)
            draw, robust = process(n, rng)
            model, found, ratio = np.mean([trial(draw, robust, rng) for _ in range(trials)], axis=0)
            missed = found.min() < (target if mild else STRONG)
            met &= not missed
            figures = f"model {model.round(3)} robust {found.round(3)} se_ratio {ratio.round(2)}"
            print(f"{name:27} n={n:<5} {figures}{' MISSED' * int(missed)}", flush=True)
    return met


def seconds(work, repeats=3):
    """The least CPU time of several runs."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def cost():
    cases = [
        *(("gaussian", n, "y ~ x + z", None) for n in (200, 2000, 20_000)),
        *(("poisson", n, "y ~ x + z", None) for n in (200, 2000, 20_000)),
        ("zinb", 2000, "y ~ x + z", None),
        ("poisson", 2000, "y ~ x + z", 30),
        ("poisson", 2000, "y ~ x + z", 200),
        ("gaussian", 2000, "y ~ a(x) + b(z)", 30),
    ]
    lines = []
    for family, n, formula, groups in cases:
        rng = np.random.default_rng(n)
        draw, robust = autoregressive(n, rng, 0.6)
        data = {"x": draw(), "z": draw(), "g": np.arange(n) % (groups or 1)}
        eta = rng.normal(1, 0.4, groups or 1)[data["g"]] + 0.5 * (data["x"] + draw())
        kept = rng.random(n) < (0.7 if family == "zinb" else 1)
        data["y"] = eta if family == "gaussian" else rng.poisson(np.exp(eta)) * kept
        fit = partial(gdpar.gdpar, formula, data, family=family, group=groups and "g", seed=1)
        spent = seconds(partial(robust, fit(), seed=1, refit="newton"))
        ratios = spent / seconds(fit), spent / seconds(partial(fit, sampler="nuts"), 2)
        lines.append([family, n, formula, groups or 0, 1000 * spent, *ratios])
    columns = ["family", "n", "formula", "groups", "CPU ms", "default fits", "NUTS fits"]
    print("The cost of 199 resamples")
    print(pd.DataFrame(lines, columns=columns).round(2).to_string(index=False))


def moran(n=100_000):
    rng = np.random.default_rng(0)
    fit = gdpar.gdpar("y ~ x", {"x": rng.standard_normal(n), "y": rng.standard_normal(n)}, seed=1)
    test = partial(gdpar.gdpar_spatial_dependence_diagnostic, fit, rng.random((n, 2)), seed=1)
    for weights in ("knn", "distance"):
        tracemalloc.start()
        spent = seconds(partial(test, weights=weights), 1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"Moran's I of {n:,} points, {weights}: {spent:.1f} s, {peak / 1e6:.0f} MB allocated")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["coverage", "cost", "moran"])
    parser.add_argument("--trials", type=int, default=400)
    arguments = parser.parse_args()
    parts = {"coverage": partial(coverage, arguments.trials), "cost": cost, "moran": moran}
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part {min(unknown)!r}; choose from {', '.join(parts)}")
    warnings.simplefilter("ignore", gdpar.GdparWarning)
    return False in [parts[name]() for name in arguments.parts]


if __name__ == "__main__":
    sys.exit(main())
