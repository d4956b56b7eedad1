"""Time path="vcm" against pyGAM's grid search, and compare their errors. Prints a Markdown table.

Both fit β₀(z) + β₁(z)·x with ``--k`` B-splines for each curve, on one thread. pyGAM pins SciPy,
so it runs in an environment of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import time

import numpy as np

GRID = np.linspace(0.01, 0.99, 99)
SETS = {1_000: 20, 100_000: 3}  # rows: data sets
FAMILIES = ("gaussian", "poisson")


def truth(z, x):
    return 0.8 + 0.7 * np.sin(2 * np.pi * z) + (0.1 + 1.5 * z * (1 - z) * np.cos(3 * z)) * x


def simulate(family, n, seed):
    rng = np.random.default_rng([n, seed])
    z, x = rng.random(n), rng.standard_normal(n)
    eta = truth(z, x)
    return z, x, rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta, 0.5)


def fit_gdpar(family, k, z, x, y):
    """A function that gives β₀ and β₁ on the grid."""
    import gdpar

    formula, data = f"y ~ s(z, k={k}) + s(z, by=x, k={k})", {"z": z, "x": x, "y": y}
    fit = gdpar.gdpar(formula, data, family=family, path="vcm", seed=1, verbose=False)
    return lambda: (fit.curve("s(z)", GRID, intercept=True).fit, fit.curve("s(z, by=x)", GRID).fit)


def fit_pygam(family, k, z, x, y):
    from pygam import LinearGAM, PoissonGAM, s

    model = (PoissonGAM if family == "poisson" else LinearGAM)(
        s(0, n_splines=k) + s(0, by=1, n_splines=k)
    )
    model.gridsearch(np.c_[z, x], y, progress=False)

    def curves():
        means = [model.predict_mu(np.c_[GRID, np.full(len(GRID), at)]) for at in (0.0, 1.0)]
        low, high = np.log(means) if family == "poisson" else means
        return low, high - low

    return curves


def measure(library, sizes, k):
    """For each family and size: the median CPU seconds, and the root mean square error."""
    fit, results = {"gdpar": fit_gdpar, "pygam": fit_pygam}[library], []
    true = np.array([truth(GRID, 0), truth(GRID, 1) - truth(GRID, 0)])
    for family in FAMILIES:
        fit(family, k, *simulate(family, 300, 0))  # imports are not timed
        for n in sizes:
            seconds, squares = [], []
            for seed in range(SETS[n]):
                data, start = simulate(family, n, seed), time.process_time()
                curves = fit(family, k, *data)
                seconds.append(time.process_time() - start)
                squares.append(np.mean((np.array(curves()) - true) ** 2))
            results.append([family, n, np.median(seconds), np.sqrt(np.mean(squares))])
    return results


def run(python, library, sizes, k):
    command = [*python, __file__, "--measure", library, f"--k={k}", "--rows", *map(str, sizes)]
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    output = subprocess.check_output(command, env=os.environ | threads, text=True)
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--k", type=int, default=10, help="gdpar's default is 10, pyGAM's 20")
    parser.add_argument("--peer-python", help="a Python with pyGAM; by default uv makes one")
    parser.add_argument("--measure", choices=("gdpar", "pygam"), help="just this one, as JSON")
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure, options.rows, options.k)))
        return
    isolated = [sys.executable, "-m", "uv", "run", "--no-project", "--isolated", "--with=pygam"]
    peer = [options.peer_python] if options.peer_python else [*isolated, "python"]
    theirs = run(peer, "pygam", options.rows, options.k)
    ours = run([sys.executable], "gdpar", options.rows, options.k)
    print("| Family | Rows | gdpar, s | pyGAM, s | Speed-up | gdpar's error | pyGAM's error |")
    print("|---" * 7 + "|")
    for (family, n, seconds, error), (*_, peer_seconds, peer_error) in zip(
        ours, theirs, strict=True
    ):
        print(
            f"| {family} | {n:,} | {seconds:.3f} | {peer_seconds:.3f} | "
            f"{peer_seconds / seconds:.1f} | {error:.5f} | {peer_error:.5f} |"
        )


if __name__ == "__main__":
    main()
