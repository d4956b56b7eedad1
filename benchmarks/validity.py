"""How often gdpar_validity rejects at 0.05, under a correct model and under each violation.

The size should lie between 0.02 and 0.10, and each test's power against its own violation be at
least 0.9; the script fails otherwise.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import gdpar

CONDITIONS = ["HOM", "REG", "CLOS"]
SHIFTS = {
    "gaussian": {"HOM": 1.5, "REG": 0.3, "CLOS": 0.6},
    "poisson": {"HOM": 0.8, "REG": 0.35, "CLOS": 0.6},
}


def simulate(family, violation, rng, n=500):
    """One covariate trends in time. The violation is None or the name of a condition."""
    time = np.arange(n)
    x1, x2 = rng.standard_normal((2, n))
    x1 += np.linspace(-1, 1, n)
    deviation = 0.3 * x1 - 0.2 * x2
    shifted = {
        None: False,
        "HOM": rng.random(n) < 0.3,
        "REG": time >= 0.6 * n,
        "CLOS": np.abs(deviation) > np.quantile(np.abs(deviation), 0.95),
    }[violation]
    eta = 1 + deviation + SHIFTS[family].get(violation, 0) * shifted
    y = rng.normal(eta, 0.5) if family == "gaussian" else rng.poisson(np.exp(eta))
    return pd.DataFrame({"y": y, "x1": x1, "x2": x2, "time": time})


def rejections(path, family, violation, sets, **arguments):
    found = []
    for seed in range(sets):
        rng = np.random.default_rng(seed)
        data = simulate(family, violation, rng)
        fit = gdpar.gdpar(
            "y ~ x1 + x2", data, family=family, path=path, seed=rng, verbose=False, **arguments
        )
        found.append(gdpar.gdpar_validity(fit, data.time, n_sim=199, seed=rng).table.p <= 0.05)
    return pd.Series(np.mean(found, axis=0), CONDITIONS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--null", type=int, default=500, help="correct data sets")
    parser.add_argument("--sets", type=int, default=100, help="data sets for each violation")
    parser.add_argument("--paths", nargs="+", default=["bayes", "vcm", "hyper"])
    parser.add_argument("--members", type=int, default=10, help='for path="hyper"')
    options, missed = parser.parse_args(), []
    warnings.simplefilter("ignore", gdpar.GdparWarning)
    print("| Path | Family | Violated | HOM | REG | CLOS |\n|---|---|---|---|---|---|")
    for path in options.paths:
        arguments = {"hyper_control": {"members": options.members}} if path == "hyper" else {}
        for family in SHIFTS:
            for violation in (None, *CONDITIONS):
                sets = options.sets if violation else options.null
                rates = rejections(path, family, violation, sets, **arguments)
                cells = [path, family, violation or "none", *(f"{rate:.3f}" for rate in rates)]
                print(f"| {' | '.join(cells)} |", flush=True)
                if not (rates[violation] >= 0.9 if violation else rates.between(0.02, 0.1).all()):
                    missed.append(" ".join(cells[:3]))
    if missed:
        raise SystemExit(f"Size or power is missed for: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
