"""How often gdpar_validity rejects at 0.05, under a correct model and under each violation.

The size should lie between 0.02 and 0.10, and each test's power against its own violation be at
least 0.9; the script fails otherwise. Two curved truths, which only smooths and networks can fit,
are reported beside these.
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

FITS = {
    "bayes": ("y ~ x1 + x2", "bayes"),
    "vcm": ("y ~ x1 + x2", "vcm"),
    "smooths": ("y ~ s(x1) + s(x2)", "vcm"),
    "hyper": ("y ~ x1 + x2", "hyper"),
}
CURVES = {"gentle curve": lambda x: 0.05 * x**2, "strong curve": lambda x: 0.4 * np.sin(1.6 * x)}


def simulate(family, violation, rng, n=500):
    """One covariate trends in time. The violation is None, a condition or a curve."""
    time = np.arange(n)
    x1, x2 = rng.standard_normal((2, n))
    x1 += np.linspace(-1, 1, n)
    deviation = 0.3 * x1 - 0.2 * x2
    shifted = {
        "HOM": rng.random(n) < 0.3,
        "REG": time >= 0.6 * n,
        "CLOS": np.abs(deviation) > np.quantile(np.abs(deviation), 0.95),
    }.get(violation, False)
    eta = 1 + deviation + SHIFTS[family].get(violation, 0) * shifted
    eta += CURVES[violation](x1) if violation in CURVES else 0
    y = rng.normal(eta, 0.5) if family == "gaussian" else rng.poisson(np.exp(eta))
    return pd.DataFrame({"y": y, "x1": x1, "x2": x2, "time": time})


def rejections(kind, family, violation, sets):
    (formula, path), found = FITS[kind], []
    for seed in range(sets):
        rng = np.random.default_rng(seed)
        data = simulate(family, violation, rng)
        fit = gdpar.gdpar(formula, data, family=family, path=path, seed=rng, verbose=False)
        found.append(gdpar.gdpar_validity(fit, data.time, n_sim=199, seed=rng).table.p <= 0.05)
    return pd.Series(np.mean(found, axis=0), CONDITIONS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--null", type=int, default=500, help="correct data sets")
    parser.add_argument("--sets", type=int, default=100, help="data sets for each violation")
    parser.add_argument("--fits", nargs="+", choices=FITS, default=list(FITS))
    options, missed = parser.parse_args(), []
    warnings.simplefilter("ignore", gdpar.GdparWarning)
    print("| Fit | Family | Truth | HOM | REG | CLOS |\n|---|---|---|---|---|---|")
    for kind in options.fits:
        for family in SHIFTS:
            for violation in (None, *CONDITIONS, *(CURVES if kind in ("smooths", "hyper") else ())):
                sets = options.sets if violation else options.null
                rates = rejections(kind, family, violation, sets)
                cells = [kind, family, violation or "straight", *(f"{rate:.3f}" for rate in rates)]
                print(f"| {' | '.join(cells)} |", flush=True)
                if violation in CURVES:
                    continue
                if not (rates[violation] >= 0.9 if violation else rates.between(0.02, 0.1).all()):
                    missed.append(" ".join(cells[:3]))
    if missed:
        raise SystemExit(f"Size or power is missed for: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
