"""How often the 90% bands of path="vcm" hold the true curves, for every family.

The mean over the grid should lie between 0.86 and 0.96; the script fails otherwise.
"""

import argparse

import numpy as np

import gdpar
from gdpar.families.registry import FAMILIES

GRID = np.linspace(0, 1, 21)
FORMULA = "y ~ s(z, range=(0, 1)) + s(z, by=x, range=(0, 1))"
LATER = {"sigma": -0.7, "phi": 1.2, "shape": 1.0, "nu": 1.5, "pi": -0.8, "p": 0.0}  # link scale
LATER |= {"zoi": -0.8, "coi": 0.5, "alpha": 0.7, "kappa": 1.5}


def truth(z):
    return np.array([0.8 + 0.7 * np.sin(2 * np.pi * z), 0.4 * np.cos(2 * np.pi * z)])


def coverage(name, sets, n=500):
    """Pointwise and simultaneous coverage, and the share of the fits that converged."""
    family, results = FAMILIES[name], []
    for seed in range(sets):
        rng = np.random.default_rng(seed)
        z, x, trials = rng.random(n), rng.standard_normal(n), rng.integers(1, 9, n)
        etas = [truth(z)[0] + truth(z)[1] * x, *(LATER[slot] for slot in family.slots[1:])]
        fit = gdpar.gdpar(
            FORMULA,
            {"z": z, "x": x, "y": family.rng(etas, rng, trials)},
            family=name,
            trials=trials if family.needs_trials else None,
            path="vcm",
            verbose=False,
        )
        for term, true in zip(fit.smooths.index, truth(GRID), strict=True):
            pointwise, whole = (
                fit.curve(term, GRID, simultaneous=wide, intercept=term == "s(z)")
                for wide in (False, True)
            )
            inside = [(band.lower <= true) & (true <= band.upper) for band in (pointwise, whole)]
            results.append([inside[0].mean(), inside[1].all(), fit.converged])
    return np.mean(results, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=200, help="data sets for each family")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    options, missed = parser.parse_args(), []
    print("| Family | Pointwise | Simultaneous | Converged |\n|---|---|---|---|")
    for name in options.families:
        shares = coverage(name, options.sets)
        print(f"| {name} | " + " | ".join(f"{share:.3f}" for share in shares) + " |", flush=True)
        missed += [name] * (not 0.86 <= shares[0] <= 0.96)
    if missed:
        raise SystemExit(f"Coverage is outside 0.86 to 0.96 for {', '.join(missed)}.")


if __name__ == "__main__":
    main()
