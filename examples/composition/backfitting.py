"""A sum of K samplers, each fitted to what the others leave.

K copies of one prior would give the sum K times its variance, so each scale is divided by √K.
Only the first sampler has a free reference, and the outer loop fixes the one sigma they share.
"""

import numpy as np
import pandas as pd

import gdpar

SIGMA = 0.5


def simulate(rng, n=200):
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["x", "z"])
    data["truth"] = 1 + np.sin(1.5 * data.x) + 0.4 * data.z**2
    return data.assign(y=rng.normal(data.truth, SIGMA))


def samplers(formulas, data, rng):
    scale = f"normal(0, {len(formulas) ** -0.5})"
    references = ["normal(0, 2.5)"] + ["normal(0, 1e-4)"] * (len(formulas) - 1)
    priors = [gdpar.gdpar_prior(theta_ref=text, sigma_a=scale) for text in references]
    return [
        gdpar.gdpar_sampler(formula, data, prior=prior, sigma=SIGMA, seed=rng)
        for formula, prior in zip(formulas, priors, strict=True)
    ]


def sample(data, rng, burn=150, draws=300):
    parts = samplers(["y ~ s(x, k=8)", "y ~ s(z, k=8)"], data, rng)
    fits, totals = np.zeros((len(parts), len(data))), []
    for part in parts:
        part.start_adaptation(burn)
    for _ in range(burn + draws):
        for k, part in enumerate(parts):
            part.set_response(data.y - (fits.sum(axis=0) - fits[k]))
            part.run()
            fits[k] = part.fits_without_offset()
        totals.append(fits.sum(axis=0))
    return np.array(totals[burn:])


if __name__ == "__main__":
    rng = np.random.default_rng(3)
    data = simulate(rng)
    print("Correlation with the truth:", np.corrcoef(sample(data, rng).mean(0), data.truth)[0, 1])
