"""Does "resolved" mean right? The orchestrator, at its defaults, on targets with known answers.

Usage: python benchmarks/geometry_accuracy.py [seeds [part of a target's name]]

Every mean, variance and quantile gives an error in Monte Carlo standard errors. For exact draws
their root mean square is near 1. "pooled" is the largest error of the mean over the seeds, which
would show a bias too small for one run to reveal.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

import gdpar

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from geometry_cases import INSIDE, OUTSIDE, z_scores


def main(seeds: str = "10", only: str = "") -> None:
    warnings.simplefilter("ignore", gdpar.GdparDiagnosticWarning)
    print(
        "| Target | Resolved | Level | CPU s | RMS error | Largest | Pooled |\n" + "|---" * 7 + "|"
    )
    for name, case in (INSIDE | OUTSIDE).items():
        if only not in name:
            continue
        start = time.process_time()
        runs = [gdpar.gdpar_geom_orchestrate(case.target, seed=s) for s in range(1, int(seeds) + 1)]
        seconds = (time.process_time() - start) / len(runs)
        good = [run for run in runs if run.status == "resolved"]
        z = np.array([z_scores(case, run.draws) for run in good] or [[np.nan]])
        levels = ", ".join(sorted({run.level for run in good}))
        errors = (np.sqrt(np.mean(z**2)), np.abs(z).max(), np.abs(z.sum(0)).max() / len(z) ** 0.5)
        figures = " | ".join(f"{x:.2f}" for x in (seconds, *errors))
        print(f"| {name} | {len(good)}/{len(runs)} | {levels} | {figures} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
