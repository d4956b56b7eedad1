"""Each row's posterior mean from a callback, with no array of rows × draws."""

import numpy as np
import pandas as pd

import gdpar


class RunningMean:
    def __init__(self):
        self.count, self.mean = 0, 0.0

    def __call__(self, draw):
        self.count += 1
        self.mean += (draw.train - self.mean) / self.count


def simulate(rng, n=500):
    data = pd.DataFrame({"x": rng.normal(size=n), "site": rng.integers(8, size=n)})
    return data.assign(y=rng.poisson(np.exp(data.x / 2 + data.site / 6)))


def sample(data):
    running = RunningMean()
    fit = gdpar.gdpar("y ~ x", data, family="poisson", group="~ site", callback=running, seed=7)
    return fit, running.mean


if __name__ == "__main__":
    fit, mean = sample(simulate(np.random.default_rng(7)))
    print("Largest gap from the stored draws:", np.abs(mean - fit.predict().mean(axis=0)).max())
