"""Time path="vcm" against pyGAM's grid search, and compare their errors. Prints a Markdown table.

Both fit β₀(z) + β₁(z)·x to the same data sets, on one thread. pyGAM pins SciPy, so it runs in an
environment of its own. The script fails if gdpar is under twice as fast in any row, or if its
error is the larger in geometric mean at either size.
"""

import argparse
import json
import os
import subprocess
import sys
import time

import numpy as np

GRID = np.linspace(0.01, 0.99, 99)
SETS = {1_000: 100, 100_000: 8}  # rows: data sets


def wave(z):
    return np.sin(2 * np.pi * z)


def arch(z):
    return z * (1 - z) * np.cos(3 * z)


# The family, and β₀ and β₁. The first two are the truths of the comparison with mgcv.
CASES = {
    "wave and arch": ("gaussian", lambda z: (1 + wave(z), 0.5 + 4 * arch(z))),
    "two waves": ("poisson", lambda z: (0.8 + 0.7 * wave(z), 0.4 * wave(z + 0.25))),
    "wave and low arch": ("gaussian", lambda z: (0.8 + 0.7 * wave(z), 0.1 + 1.5 * arch(z))),
    "the same, counts": ("poisson", lambda z: (0.8 + 0.7 * wave(z), 0.1 + 1.5 * arch(z))),
    "wave and line": ("gaussian", lambda z: (1 + wave(z), 0.5 - 0.4 * z)),
    "three waves and one": ("gaussian", lambda z: (wave(3 * z), wave(z))),
}


def simulate(case, n, seed):
    rng, (family, truth) = np.random.default_rng([n, seed]), CASES[case]
    z, x = rng.random(n), rng.standard_normal(n)
    eta = truth(z)[0] + truth(z)[1] * x
    return z, x, rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta, 0.5)


def fit_gdpar(family, k, z, x, y):
    """A function that gives β₀ and β₁ on the grid."""
    import gdpar

    size = f", k={k}" if k else ""
    formula, data = f"y ~ s(z{size}) + s(z, by=x{size})", {"z": z, "x": x, "y": y}
    fit = gdpar.gdpar(formula, data, family=family, path="vcm", seed=1, verbose=False)
    return lambda: (fit.curve("s(z)", GRID, intercept=True).fit, fit.curve("s(z, by=x)", GRID).fit)


def fit_pygam(family, k, z, x, y):
    from pygam import LinearGAM, PoissonGAM, s

    size = {"n_splines": k} if k else {}
    model = (PoissonGAM if family == "poisson" else LinearGAM)(s(0, **size) + s(0, by=1, **size))
    model.gridsearch(np.c_[z, x], y, progress=False)

    def curves():
        means = [model.predict_mu(np.c_[GRID, np.full(len(GRID), at)]) for at in (0.0, 1.0)]
        low, high = np.log(means) if family == "poisson" else means
        return low, high - low

    return curves


def measure(library, sizes, k):
    """For each size and case: every data set's CPU seconds and mean square error."""
    fit, results = {"gdpar": fit_gdpar, "pygam": fit_pygam}[library], []
    for n in sizes:
        for case, (family, truth) in CASES.items():
            fit(family, k, *simulate(case, 300, 0))  # imports are not timed
            seconds, squares = [], []
            for seed in range(SETS[n]):
                data, start = simulate(case, n, seed), time.process_time()
                curves = fit(family, k, *data)
                seconds.append(time.process_time() - start)
                squares.append(np.mean((np.array(curves()) - truth(GRID)) ** 2))
            results.append([n, case, seconds, squares])
    return results


def run(python, library, sizes, k):
    command = [*python, __file__, "--measure", library, f"--k={k}", "--rows", *map(str, sizes)]
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    output = subprocess.check_output(command, env=os.environ | threads, text=True)
    return json.loads(output.splitlines()[-1])


def error_ratio(ours, theirs):
    """Of the root mean square errors, with the standard error that pairing the data sets gives."""
    ratio = np.sqrt(np.mean(ours) / np.mean(theirs))
    gaps = ours / np.mean(ours) - theirs / np.mean(theirs)
    return ratio, ratio * np.std(gaps, ddof=1) / np.sqrt(len(gaps)) / 2


def report(ours, theirs):
    """Print the table, and return what is missed."""
    ratios, missed = {}, []
    print("| Rows | Truth | Family | gdpar, s | Speed-up | gdpar's error | Over pyGAM's |")
    print("|---" * 7 + "|")
    for (n, case, seconds, squares), (*_, peer_seconds, peer) in zip(ours, theirs, strict=True):
        speed, (ratio, se) = (
            np.median(peer_seconds) / np.median(seconds),
            error_ratio(squares, peer),
        )
        print(
            f"| {n:,} | {case} | {CASES[case][0]} | {np.median(seconds):.3f} | {speed:.1f} | "
            f"{np.sqrt(np.mean(squares)):.4f} | {ratio:.2f} ± {se:.2f} |"
        )
        ratios.setdefault(n, []).append(ratio)
        missed += [f"the speed of {case} at {n:,} rows"] * int(speed < 2)
    for n, own in ratios.items():
        print(
            f"\nAt {n:,} rows the error is {(mean := np.exp(np.log(own).mean())):.3f} of pyGAM's."
        )
        missed += [f"the error at {n:,} rows"] * int(mean > 1)
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--k", type=int, default=0, help="B-splines; else each library's default")
    parser.add_argument("--peer-python", help="a Python with pyGAM; by default uv makes one")
    parser.add_argument("--measure", choices=("gdpar", "pygam"), help="just this one, as JSON")
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure, options.rows, options.k)))
        return
    isolated = [sys.executable, "-m", "uv", "run", "--no-project", "--isolated", "--with=pygam"]
    peer = [options.peer_python] if options.peer_python else [*isolated, "python"]
    theirs = run(peer, "pygam", options.rows, options.k)
    if missed := report(run([sys.executable], "gdpar", options.rows, options.k), theirs):
        raise SystemExit(f"Missed: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
