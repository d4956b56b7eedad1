"""Data and figures that the tests of empirical Bayes and of the audits share."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

R = json.loads((Path(__file__).parent / "data" / "r_audits_eb.json").read_text(encoding="utf-8"))


def counts(n=150, slope=0.8, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.standard_normal(n), "z": rng.standard_normal(n)})
    return data.assign(y=rng.poisson(np.exp(0.3 + slope * data.x)))


def linear(n=100, groups=20, tau=0.0, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.standard_normal(n), "g": np.arange(n) % groups})
    anchors = 1 + tau * rng.standard_normal(groups)
    return data.assign(y=anchors[data.g] + 0.5 * data.x + rng.standard_normal(n))
