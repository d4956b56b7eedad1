"""CPU seconds of LOO, residuals, effects and summarised predictions, beside one pass.

    python benchmarks/after_fit.py [--rows 100000] [--only FAMILY ...] [--calls CALL ...]

The pass computes the predictor and the log density of every row in every draw, a block at a time,
and keeps nothing. The script also runs under gdpar 0.1.1, where it leaves the pass out.
"""

import argparse
import time

import numpy as np
import pandas as pd

import gdpar

OUTCOMES = {
    "gaussian": lambda rng, eta: rng.normal(eta),
    "bernoulli": lambda rng, eta: rng.binomial(1, 1 / (1 + np.exp(-eta))),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "neg_binomial_2": lambda rng, eta: rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, len(eta))),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
}
CALLS = {
    "loo": gdpar.gdpar_loo,
    "quantile": lambda fit: fit.residuals(randomize_seed=1),
    "pearson": lambda fit: fit.residuals("pearson"),
    "slopes": lambda fit: fit.slopes("x1"),
    "contrasts": lambda fit: fit.contrasts("x1", [0, 1]),
    "mean_se": lambda fit: fit.predict(type="response", summary="mean_se"),
    "quantiles": lambda fit: fit.predict(type="response", summary="quantiles"),
}


def one_pass(fit):
    from gdpar.results.predictive import Predictive

    for _, pieces in Predictive.of(fit).blocks():
        pieces[0].logpdf()


def fitted(family, rows):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.standard_normal((rows, 5)), columns=[f"x{k + 1}" for k in range(5)])
    data["y"] = OUTCOMES[family](rng, 0.3 + data.to_numpy() @ [0.4, -0.3, 0.2, 0, 0])
    return gdpar.gdpar("y ~ .", data, family=family, seed=1)


def seconds(call, fit):
    start = time.process_time()
    call(fit)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--only", nargs="+", choices=OUTCOMES, default=list(OUTCOMES))
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=list(CALLS))
    options = parser.parse_args()
    calls = {} if gdpar.__version__ == "0.1.1" else {"one pass": one_pass}
    calls |= {name: CALLS[name] for name in options.calls}
    print(f"| Family | {' | '.join(calls)} |\n{'|---' * (1 + len(calls))}|")
    for family in options.only:
        small, fit = fitted(family, 100), fitted(family, options.rows)
        for call in calls.values():  # loads what it loads
            call(small)
        cells = (f"{seconds(call, fit):.2f}" for call in calls.values())
        print(f"| {family} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
