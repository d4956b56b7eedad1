"""The error and coverage of path="hyper" on nonlinear and linear truth, and its verdicts.

The script fails unless the median RMSE is at most 0.2 and 0.07, 90% intervals for the mean cover
at least 85%, θ is within 0.04 of the mean truth, and four in five verdicts are right.
"""

import argparse
import time

import numpy as np
import pandas as pd

import gdpar

FORMULA = "y ~ x1 + x2 + x3 + x4"
# The deviation, the largest median RMSE and the right verdict.
TRUTHS = {
    "nonlinear": (lambda d: np.sin(1.6 * d.x1) + 0.6 * d.x2 * d.x3, 0.2, "richer structure"),
    "linear": (lambda d: 0.8 * d.x1 - 0.5 * d.x2, 0.07, "no advantage"),
}


def simulate(truth, n, rng):
    data = pd.DataFrame(rng.standard_normal((n, 4)), columns=["x1", "x2", "x3", "x4"])
    data["eta"] = 1 + TRUTHS[truth][0](data)
    return data.assign(y=rng.normal(data.eta, 0.5))


def trial(truth, seed, folds, n=1600):
    """Error and coverage are those of new rows."""
    rng = np.random.default_rng(seed)
    data, new = simulate(truth, n, rng), simulate(truth, 2000, rng)
    start = time.process_time()
    fit = gdpar.gdpar(FORMULA, data, path="hyper", seed=seed, verbose=False)
    seconds = time.process_time() - start
    simple = gdpar.gdpar(FORMULA, data, path="vcm", seed=seed)
    ours, linear = (f.predict(new, summary="mean_se", level=0.9) for f in (fit, simple))
    found = {
        "RMSE": np.sqrt(np.mean((ours["mean"] - new.eta) ** 2)),
        "linear RMSE": np.sqrt(np.mean((linear["mean"] - new.eta) ** 2)),
        "coverage": new.eta.between(ours.q05, ours.q95).mean(),
        "θ error": abs(fit.draws("theta_ref").mean() - data.eta.mean()),
        "stability": fit.stability["mu"],
        "CPU s": seconds,
    }
    if folds:
        verdict = gdpar.gdpar_compare_paths(simple, fit, folds, seed=seed).verdict
        found["right verdict"] = float(verdict == TRUTHS[truth][2])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=10, help="data sets for each truth")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first set")
    parser.add_argument("--folds", type=int, default=10, help="0 leaves out the verdicts")
    options, missed = parser.parse_args(), []
    seeds = range(options.first, options.first + options.sets)
    for truth, (_, rmse, _) in TRUTHS.items():
        table = pd.DataFrame([trial(truth, seed, options.folds) for seed in seeds])
        print(truth, table.agg(["min", "median", "mean", "max"]).round(3).to_string(), sep="\n")
        met = {
            "RMSE": table["RMSE"].median() <= rmse,
            "coverage": table["coverage"].mean() >= 0.85,
            "θ": table["θ error"].max() <= 0.04,
            "verdicts": not options.folds or table["right verdict"].mean() >= 0.8,
        }
        missed += [f"{name} on {truth} truth" for name, passed in met.items() if not passed]
    if missed:
        raise SystemExit(f"Missed: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
