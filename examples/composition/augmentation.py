"""A binary outcome through latent variables that the outer loop draws.

The host is Gaussian with sigma fixed at 1. Its priors are literal, since the default ones would
follow the scale of a starting response that means nothing.
"""

import numpy as np
import pandas as pd

import gdpar

PRIOR = gdpar.gdpar_prior(autoscale=False)


def simulate(rng, n=300):
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "o": 0.25})
    return data.assign(y=1.0 * (rng.logistic(size=n) < 0.5 + data.x - 0.5 * data.z + data.o))


def sample(kind, data, rng, burn=200, draws=1000):
    start = data.assign(y=2 * data.y - 1)
    host = gdpar.gdpar_sampler("y ~ a(x) + b(z)", start, prior=PRIOR, sigma=1, seed=rng)
    host.start_adaptation(burn)
    kept = []
    for _ in range(burn + draws):
        latents = gdpar.draw_latents(kind, host.fits_without_offset(), data.y, data.o, rng)
        response, weights = gdpar.working_response(kind, latents, data.y, data.o)
        host.set_response(response)
        host.set_weights(weights)
        host.run()
        kept.append(host.params)
    return pd.DataFrame(kept[burn:])


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    data = simulate(rng)
    print(pd.DataFrame({kind: sample(kind, data, rng).median() for kind in ("probit", "logit")}))
