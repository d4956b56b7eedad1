"""Bias and coverage of default fits when the truth is fixed, beside maximum likelihood's.

    python benchmarks/fixed_truths.py [--replicates N] [PART_OF_A_NAME ...]

Simulation-based calibration draws its truths from the prior, so it cannot see a prior that
overrules the data. Here each case has one true coefficient. Bias is in maximum likelihood's median
standard errors, and coverage is that of 90% intervals. A case passes if, within two Monte Carlo
errors, the bias is at most maximum likelihood's plus 0.1, and the coverage is at least 0.86 or
maximum likelihood's. The exit status is 1 if one does not. Needs `statsmodels`.
"""

import argparse
import sys
import time
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from recovery import show
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_hess
from threadpoolctl import threadpool_limits

import gdpar

EXTRA_BIAS, LEAST_COVERAGE = 0.1, 0.86
Z = special.ndtri(0.95)


@dataclass(frozen=True)
class Case:
    """``simulate`` makes a table in which the parameter ``label`` is ``truth``.

    ``likelihood`` gives its estimate and standard error by maximum likelihood; by default, those
    of the same formula in statsmodels.
    """

    name: str
    simulate: Callable[[np.random.Generator], pd.DataFrame]
    formula: Any
    truth: float
    label: str = "a[x]"
    family: str = "gaussian"
    options: dict[str, Any] = field(default_factory=dict)
    likelihood: Callable[[pd.DataFrame], tuple[float, float]] | None = None


def outcome(rng, family, eta):
    if family == "bernoulli":
        return (rng.logistic(size=len(eta)) < eta).astype(int)
    if family == "neg_binomial_2":
        return rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(eta)))
    return rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta)


def regression(name, family, n, truth, x, nulls=0, intercept=0.0):
    """A case with one covariate that acts, drawn by ``x``, beside some that do not."""
    names = [f"z{j}" for j in range(nulls)]

    def simulate(rng):
        data = pd.DataFrame(rng.standard_normal((n, nulls)), columns=names).assign(x=x(rng, n))
        return data.assign(y=outcome(rng, family, intercept + truth * data.x.to_numpy()))

    formula = " + ".join(["y ~ x", *names])
    return Case(f"{name}, {family}", simulate, formula, truth, family=family)


def share(fraction):
    return lambda rng, n: (np.arange(n) < fraction * n).astype(float)


def normal(rng, n):
    return rng.standard_normal(n)


def skewed(rng, n):
    return rng.lognormal(0, 1.5, n)


def panel(rng):
    unit, year = np.divmod(np.arange(48 * 7), 7)
    level = rng.standard_normal(48)[unit]
    x = 0.5 * level + 0.08 * rng.standard_normal(len(unit))
    y = -0.64 * x + 0.5 * level + rng.normal(0, 0.5, 48)[unit] - 0.02 * year
    return pd.DataFrame({"unit": unit, "year": year, "x": x, "y": rng.normal(y, 0.19)})


def confounded(rng):
    data = pd.DataFrame(rng.standard_normal((600, 20))).add_prefix("z")
    data["x"] = outcome(rng, "bernoulli", 1.5 * data.z0.to_numpy())
    return data.assign(y=rng.normal(0.4 * data.z0))


def interaction(rng, family):
    x, z = rng.normal(10, 1, 200), rng.integers(2, size=200)
    return pd.DataFrame({"x": x, "z": z, "y": outcome(rng, family, (x - 10) * (0.2 + 0.4 * z))})


def correlated(rng, family):
    x, z = rng.multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], 200).T
    return pd.DataFrame({"x": x, "z": z, "y": outcome(rng, family, x - z)})


def heteroscedastic(rng):
    data = pd.DataFrame(rng.standard_normal((200, 6)), columns=["x", *"abcde"])
    return data.assign(y=rng.normal(0.5 * data.x, np.exp(0.3 * data.x)))


def heteroscedastic_likelihood(data, position):
    design = sm.add_constant(data.drop(columns="y").to_numpy())

    def loss(values):
        mean, log_sd = np.split(values, 2)
        return -stats.norm.logpdf(data.y, design @ mean, np.exp(design @ log_sd)).sum()

    return maximised(loss, np.zeros(14), position)


def maximised(loss, start, position):
    found = optimize.minimize(loss, start).x
    return found[position], np.linalg.inv(approx_hess(found, loss))[position, position] ** 0.5


GROUPS, SIZE = 20, 15


def grouped(rng, slope, centre=2.0):
    """References of sd 1, and a slope of x that is a function of them."""
    g = np.repeat(np.arange(GROUPS), SIZE)
    data = pd.DataFrame(rng.standard_normal((len(g), 4)), columns=["x", *"uvw"])
    data -= data.mean()
    theta = rng.normal(centre, 1, GROUPS)[g]
    return data.assign(g=g, y=rng.normal(theta + slope(theta) * data.x))


def grouped_likelihood(data, slope, start, position=-1):
    """The references are integrated out on a grid. The first three values are μ, log τ, log σ."""
    x, y = (data[name].to_numpy().reshape(GROUPS, SIZE, 1) for name in "xy")
    theta = y.mean(axis=1) + np.linspace(-1.6, 1.6, 65)

    def loss(values):
        (mean, log_tau, log_sigma), rest = values[:3], values[3:]
        gaps = y - theta[:, None] - x * slope(theta, *rest)[:, None]
        density = -(gaps**2).sum(axis=1) * np.exp(-2 * log_sigma) / 2 - SIZE * log_sigma
        density -= (theta - mean) ** 2 * np.exp(-2 * log_tau) / 2 + log_tau
        return -special.logsumexp(density, axis=1).sum()

    return maximised(loss, np.r_[y.mean(), 0, 0, start], position)


def shifted_likelihood(data):
    middle = data.y.mean()
    return grouped_likelihood(data, lambda t, a, b: a + b * (t - middle), [0, 0])


def clustered(rng):
    """A treatment given to whole groups, beside 20 null covariates of the rows."""
    g = np.repeat(np.arange(GROUPS), SIZE)
    data = pd.DataFrame(rng.standard_normal((len(g), 20))).add_prefix("z").assign(g=g, x=g % 2)
    return data.assign(y=rng.normal(2 * data.x + rng.standard_normal(GROUPS)[g]))


def clustered_likelihood(data):
    fit = smf.mixedlm(f"y ~ x + {NULLS}", data, groups=data.g).fit(reml=False)
    return fit.params["x"], fit.bse["x"]


NULLS = " + ".join(f"z{j}" for j in range(20))
GLMS = ("gaussian", "bernoulli", "poisson")
BY_GROUP = {"group": "~ g"}
BOTH_SLOTS = gdpar.gdpar_bf("y ~ x + a + b + c + d + e", "sigma ~ x + a + b + c + d + e")
CASES = [
    *(regression(f"{k} null covariates", "gaussian", 200, 0.5, share(0.5), k) for k in (5, 20, 50)),
    *(regression("20 null covariates", f, 200, 0.5, share(0.5), 20) for f in GLMS[1:]),
    Case("two-way fixed effects", panel, "y ~ x + C(unit) + C(year)", -0.64),
    Case("a confounder among 20", confounded, f"y ~ x + {NULLS}", 0.0),
    *(regression("a 3% predictor", f, 600, 1.0, share(0.03), 3) for f in GLMS),
    regression("rare events", "bernoulli", 1000, 0.7, normal, 3, intercept=-4.0),
    *(
        Case(f"interaction, {f}", partial(interaction, family=f), "y ~ x * z", 0.4, "a[x:z]", f)
        for f in GLMS
    ),
    *(
        Case(f"correlation 0.95, {f}", partial(correlated, family=f), "y ~ x + z", 1.0, family=f)
        for f in GLMS
    ),
    *(regression("n = 20", f, 20, 0.8, normal, 2 * (f != "bernoulli")) for f in GLMS),
    regression("skewed covariate", "gaussian", 200, 0.5, skewed, 3),
    regression("skewed covariate", "bernoulli", 400, 1.0, skewed, 3, intercept=-1.5),
    regression("skewed covariate", "poisson", 400, -0.5, skewed, 3, intercept=1.0),
    regression("wide range", "neg_binomial_2", 100, 2.0, normal, 3, intercept=4.0),
    *(
        Case(
            f"modelled sigma, {label}", heteroscedastic, BOTH_SLOTS, truth, label,
            likelihood=partial(heteroscedastic_likelihood, position=position),
        )
        for label, truth, position in (("a[x]", 0.5, 1), ("sigma.a[x]", 0.3, 8))
    ),
    Case(
        "a group covariate", clustered, f"y ~ {NULLS}", 2.0, "gamma[x]",
        options=BY_GROUP | {"group_covariates": "~ x"}, likelihood=clustered_likelihood,
    ),
    Case(
        "b with groups", partial(grouped, slope=lambda t: 0.3 * t), "y ~ b(x + u + v + w)", 0.3,
        "b[x]", options=BY_GROUP,
        likelihood=partial(grouped_likelihood, slope=lambda t, b: b * t, start=[0]),
    ),
    Case(
        "a and b with groups near 100",
        partial(grouped, slope=lambda t: 0.4 * (t - 100), centre=100.0), "y ~ a(x) + b(x)", 0.4,
        "b[x]", options=BY_GROUP, likelihood=shifted_likelihood,
    ),
    Case(
        "quadratic W with groups", partial(grouped, slope=lambda t: 0.6 * t - 0.25 * t**2),
        "y ~ W(x)", -0.25, "W[2,x]", options=BY_GROUP | {"W": gdpar.W_basis(degree=2)},
        likelihood=partial(grouped_likelihood, slope=lambda t, u, v: t * (u + v * t), start=[0, 0]),
    ),
]  # fmt: skip


def by_statsmodels(case, data):
    if case.family == "neg_binomial_2":
        start = smf.glm(case.formula, data, family=sm.families.NegativeBinomial()).fit().params
        fit = smf.negativebinomial(case.formula, data).fit(np.r_[start, 0.5], disp=0)
    else:
        families = sm.families.Gaussian(), sm.families.Binomial(), sm.families.Poisson()
        fit = smf.glm(case.formula, data, family=families[GLMS.index(case.family)]).fit()
    return fit.params[case.label[2:-1]], fit.bse[case.label[2:-1]]


def replicate(case, seed, prior):
    data = case.simulate(np.random.default_rng([zlib.crc32(case.name.encode()), seed]))
    with warnings.catch_warnings(action="ignore"):
        estimate, error = (case.likelihood or partial(by_statsmodels, case))(data)
        fit = gdpar.gdpar(
            case.formula, data, family=case.family, prior=prior, seed=seed, verbose=False,
            **case.options,
        )  # fmt: skip
    draws = fit.draws(case.label)
    low, high = np.quantile(draws, [0.05, 0.95])
    return {
        "ours": draws.mean() - case.truth,
        "theirs": estimate - case.truth,
        "error": error,
        "covered": float(low < case.truth < high),
        "they covered": float(abs(estimate - case.truth) < Z * error),
        "converged": fit.diagnostics.converged,
    }


def score(case, replicates, prior=None):
    every = pd.DataFrame(replicate(case, seed, prior) for seed in range(replicates))
    # A separated data set has no estimate by maximum likelihood, so it has no part in either bias.
    finite = every[every.error < 20 * every.error.median()]
    ours, theirs = (finite[name] / finite.error.median() for name in ("ours", "theirs"))
    excess, error = abs(ours.mean()) - abs(theirs.mean()), (ours - theirs).sem()
    coverage, theirs_cover = every.covered.mean(), every["they covered"].mean()
    least = min(LEAST_COVERAGE, theirs_cover)
    passed = excess <= EXTRA_BIAS + 2 * error
    passed &= coverage >= least - 2 * np.sqrt(least * (1 - least) / replicates)
    return {
        "case": case.name,
        "bias": ours.mean(),
        "ML bias": theirs.mean(),
        "error of the difference": error,
        "coverage": coverage,
        "ML coverage": theirs_cover,
        "converged": every.converged.mean(),
        "passed": passed,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("--replicates", type=int, default=400, help="data sets for each case")
    parser.add_argument("--ridge", action="store_true", help='shrink="ridge", for comparison')
    options = parser.parse_args()
    prior = gdpar.gdpar_prior(shrink="ridge") if options.ridge else None
    cases = [c for c in CASES if not options.names or any(n in c.name for n in options.names)]
    if not cases:
        parser.error(f"no case has such a name; there are {[case.name for case in CASES]}")
    rows = []
    for case in cases:
        start = time.process_time()
        rows.append(score(case, options.replicates, prior))
        print(f"{case.name}: {time.process_time() - start:.1f} s", file=sys.stderr)
    table = pd.DataFrame(rows)
    show(table)
    if not table.passed.all():
        raise SystemExit(f"{(~table.passed).sum()} of the cases are past their bounds.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
