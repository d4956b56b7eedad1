"""Check the coverage and the calibration of latent fields.

    python benchmarks/latent_fields.py {coverage,periodic} [--size N]

coverage: N replicates of the recovery benchmark's 16 autocorrelated count scenarios. periodic: N
calibration trials of a periodic AR(1) written with tgmrf.
"""

import argparse
import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy import signal, sparse, special

import gdpar


def _covariates(n, collinear, rng):
    x1, x2, z = rng.standard_normal((3, n))
    return pd.DataFrame({"x1": x1, "x2": x1 + 0.05 * x2 if collinear else x2, "z": z})


def _truth(data, curved, inflated):
    eta = 0.5 + 0.45 * data.x1 - 0.3 * data.x2 + 0.45 * curved * np.sin(1.4 * data.x1)
    return np.exp(eta), inflated * special.expit(-0.6 + 0.5 * data.z)


def _covered(bits, replicate, method):
    """The share of new rows whose 90% interval holds the mean, without and with the field."""
    collinear, curved, inflated, dispersed = bits
    rng = np.random.default_rng([*bits, replicate])
    data = _covariates(1600, collinear, rng).assign(t=np.arange(1600))
    grid = _covariates(200, collinear, np.random.default_rng([*bits, 999])).assign(t=0)
    shocks = 0.3 * rng.standard_normal(1600)
    shocks[0] /= 0.8
    rate, zeros = _truth(data, curved, inflated)
    rate *= np.exp(signal.lfilter([1], [1, -0.6], shocks))
    rate *= rng.gamma(2, 0.5, 1600) if dispersed else 1
    data["y"] = rng.poisson(rate) * (rng.random(1600) >= zeros)
    rate, zeros = _truth(grid, curved, inflated)
    mean, shares = (rate * (1 - zeros)).to_numpy(), []
    family = [["poisson", "neg_binomial_2"], ["zip", "zinb"]][inflated][dispersed]
    for field in ("", " + latent(ar1(t))"):
        terms = f"y ~ a({'bs(x1, df=9)' if curved else 'x1'} + x2){field}"
        formula = gdpar.gdpar_bf(terms, *["pi ~ a(z)"] * inflated)
        options = {"method": method if field else "mcmc", "chains": 2, "iter_sampling": 500}
        fit = gdpar.gdpar(formula, data, family=family, seed=replicate, **options)
        draws = fit.predict(grid, type="response")
        if field:  # the benchmark's truth is the mean where the field is 0
            draws /= np.exp(fit.draws("latent.ar1(t)[0]").reshape(-1, 1))
        low, high = np.quantile(draws, [0.05, 0.95], axis=0)
        shares.append(np.mean((low <= mean) & (mean <= high)))
    return shares


def coverage(replicates=10, method="laplace"):
    warnings.simplefilter("ignore", gdpar.GdparWarning)  # short runs, and bs() beyond its knots
    found = []
    for replicate, bits in product(range(replicates), product((0, 1), repeat=4)):
        found.append(_covered(bits, replicate, method))
        print(replicate, bits, np.round(found[-1], 3), flush=True)
    for summary in (np.median, np.mean):
        print(
            "{} coverage: {:.3f} without a field, {:.3f} with ar1".format(
                summary.__name__, *summary(found, axis=0)
            )
        )


def periodic(trials=200, method="mcmc", n=20):
    nodes = np.arange(n)
    cells = np.tile(nodes, 3), np.r_[nodes, np.roll(nodes, 1), np.roll(nodes, -1)]

    def precision(theta):
        rho = np.tanh(theta[1])
        values = np.repeat([1 + rho**2, -rho, -rho], n) * np.exp(-2 * theta[0])
        return sparse.coo_array((values, cells))

    field = gdpar.tgmrf(
        precision,
        lambda theta: -theta @ theta / 2,
        {"log_sigma": 0, "atanh_rho": 0},
        graph=precision([0, 1]),
        obs_idx="node",
    )
    data = pd.DataFrame({"node": np.tile(nodes, 2), "y": np.cos(np.arange(2 * n))})
    result = gdpar.gdpar_sbc(
        "y ~ latent(ring)",
        data,
        latents={"ring": field},
        n_sims=trials,
        sample_kwargs={"method": method, "chains": 1, "iter_sampling": 400},
        seed=1,
    )
    print(result)


def main():
    jobs = {job.__name__: job for job in (coverage, periodic)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=list(jobs))
    parser.add_argument("--size", type=int)
    parser.add_argument("--method", choices=["mcmc", "laplace"])
    options = parser.parse_args()
    size = [options.size] if options.size else []
    jobs[options.job](*size, **({"method": options.method} if options.method else {}))


if __name__ == "__main__":
    main()
