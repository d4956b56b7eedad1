"""Two regressions that share one sigma, which the outer loop draws.

A sampler built with ``sigma=`` never draws it. The value is a standard deviation, not a variance.
"""

import numpy as np
import pandas as pd

import gdpar


def simulate(rng, n=100):
    data = pd.DataFrame({"x": rng.normal(size=n)})
    return data.assign(y=rng.normal(1 + data.x, 0.75), v=rng.normal(-2 * data.x, 0.75))


def sample(data, rng, burn=100, draws=500):
    models = {name: gdpar.gdpar_sampler(f"{name} ~ x", data, sigma=1, seed=rng) for name in "yv"}
    for model in models.values():
        model.start_adaptation(burn)
    sigmas = [1.0]
    for _ in range(burn + draws):
        squares = 0.0
        for name, model in models.items():
            model.set_sigma(sigmas[-1])
            model.run()
            squares += np.square(data[name].to_numpy() - model.fits_without_offset()).sum()
        sigmas.append(np.sqrt(squares / rng.chisquare(2 * len(data))))  # a flat prior on log sigma
    return np.array(sigmas[-draws:])


if __name__ == "__main__":
    rng = np.random.default_rng(5)
    print("Sigma, truly 0.75:", sample(simulate(rng), rng).mean())
