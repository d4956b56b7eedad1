"""y = AMM(x) + forest(u, v) + noise, with the BART of `stochtree`; and which fit to read back.

The forest conditions on `fits_without_offset()`. The ``train`` of a run already holds the forest,
so reading it would subtract the forest twice, and nothing would raise an error.
The reference and the forest's level are confounded: only their sum is reported.
"""

import numpy as np
import pandas as pd
import stochtree

import gdpar

TREES = 50


def simulate(rng, n=400):
    data = pd.DataFrame({"x": rng.normal(size=n), "u": rng.random(n), "v": rng.random(n)})
    data["f"] = np.sin(2 * np.pi * data.u) + 1.5 * (data.v > 0.5)
    return data.assign(y=rng.normal(1 + 1.25 * data.x + data.f, 0.5))


class Forest:
    """One sweep of BART at a time, from leaves at 0. Its prior standard deviation is 1."""

    def __init__(self, covariates, seed):
        n, width = covariates.shape
        self.values, self.rng = np.zeros(n), stochtree.RNG(seed)
        self.dataset, self.residual = stochtree.Dataset(), stochtree.Residual(np.zeros(n))
        self.dataset.add_covariates(covariates)
        self.noise = stochtree.GlobalModelConfig(global_error_variance=1.0)
        self.config = stochtree.ForestModelConfig(
            num_trees=TREES,
            num_features=width,
            num_observations=n,
            feature_types=np.zeros(width, dtype=int),
            variable_weights=np.full(width, 1 / width),
            leaf_model_type=0,
            leaf_model_scale=np.array([[1 / TREES]]),
        )
        self.store = stochtree.ForestContainer(TREES, 1, True, False)
        self.trees = stochtree.Forest(TREES, 1, True, False)
        self.sampler = stochtree.ForestSampler(self.dataset, self.noise, self.config)
        self.sampler.prepare_for_sampler(self.dataset, self.residual, self.trees, 0, np.zeros(1))

    def sweep(self, target, sigma):
        self.residual.update_data(target - self.values)  # it expects its own fit taken out too
        self.noise.update_global_error_variance(sigma**2)
        parts = self.store, self.trees, self.dataset, self.residual, self.rng, self.noise
        # Growing from the root (gfr) is not a valid MCMC step.
        self.sampler.sample_one_iteration(
            *parts, self.config, keep_forest=False, gfr=False, num_threads=1
        )
        self.values = self.sampler.get_cached_forest_predictions().copy()


def sample(data, rng, burn=300, draws=400):
    amm = gdpar.gdpar_sampler("y ~ x", data, seed=rng)
    forest = Forest(data[["u", "v"]].to_numpy(), int(rng.integers(2**31)))
    amm.start_adaptation(burn)
    kept, forests = [], []
    for _ in range(burn + draws):
        amm.set_offset(forest.values)
        amm.run()
        forest.sweep(data.y.to_numpy() - amm.fits_without_offset(), amm.sigma)
        level = amm.theta_ref + forest.values.mean()
        kept.append({"level": level, "slope": amm.params["a[x]"], "sigma": amm.sigma})
        forests.append(forest.values)
    return pd.DataFrame(kept[burn:]), np.mean(forests[burn:], axis=0)


if __name__ == "__main__":
    rng = np.random.default_rng(6)
    data = simulate(rng)
    draws, f = sample(data, rng)
    print(draws.agg(["mean", "std"]))
    print("Correlation of the forest with the truth:", np.corrcoef(f, data.f)[0, 1])
