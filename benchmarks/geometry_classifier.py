"""Recall of the geometry diagnostic on seeds and dimensions that did not set its thresholds.

Usage: python benchmarks/geometry_classifier.py [replicas]

The thresholds were set with seed 1, at each entry's default dimension (and 3, 10 and 20 where the
difficulty is the dimension).
"""

import sys
from dataclasses import replace
from itertools import product

import pandas as pd

import gdpar

DIMENSIONS = (6, 8, 15, 30)
# Mild, default and severe. G0 and G4 have no difficulty but their dimension.
DIFFICULTIES = {
    "G0_isotropic": (None,) * 3,
    "G1_anisotropic": (15, 100, 3000),
    "G2_funnel": (1.2, 3, 5),
    "G3_heavy_tails": (5, 2, 1.1),
    "G4_quasi_deterministic": (None,) * 3,
    "G5_multimodal": (2, 4, 7),
    "G6_boundary": (0.5, 0.3, 0.15),
    "G7_flat_direction": (25, 100, 500),
}


def main(replicas: str = "3") -> None:
    rows = []
    for name, entry in gdpar.gdpar_geometry_suite().items():
        for dim, difficulty, _ in product(DIMENSIONS, DIFFICULTIES[name], range(int(replicas))):
            found = gdpar.gdpar_geometry_diagnostic(
                replace(entry, dim=dim), difficulty=difficulty, seed=1000 + len(rows)
            )
            rows.append({"truth": entry.pathology, "found": found.pathology, "hit": found.correct})
    table = pd.DataFrame(rows)
    recall = table.groupby("truth")["hit"].agg(["sum", "size", "mean"])
    print(recall, f"Balanced accuracy: {recall['mean'].mean():.3f}", sep="\n")
    print(table[~table["hit"]].value_counts(["truth", "found"]).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
