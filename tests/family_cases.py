"""Data, outside references and small Stan programs for the tests of families."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from gdpar._util.stantext import Code
from gdpar.families.base import Family
from gdpar.families.site import Site, StanPredictor

TYPICAL = {"mu": 0.4, "sigma": -0.3, "phi": 0.6, "shape": 0.9, "nu": 2.2, "p": 0.2, "pi": -0.8}
TYPICAL |= {"zoi": -0.8, "coi": 0.5, "alpha": 0.7, "kappa": 1.1}


def typical(family):
    return [TYPICAL[slot] for slot in family.slots]


def trials_for(family, shape=()):
    return np.full(shape, 9.0) if family.needs_trials else None


def _negative_binomial(mu, phi):
    return stats.nbinom(phi, phi / (phi + mu))


def _inflated(count, y, pi):
    return np.log(pi * (y == 0) + (1 - pi) * count.pmf(y))


def _hurdle(count, y, pi):
    return np.where(y == 0, np.log(pi), np.log1p(-pi) + count.logpmf(y) - count.logsf(0))


def _spiked(amounts, y, pi):
    return np.where(y == 0, np.log(pi), np.log1p(-pi) + amounts.logpdf(y + (y == 0) / 2))


def _zero_one(y, mu, phi, zoi, coi):
    ends = np.log(np.where(y == 0, 1 - coi, np.where(y == 1, coi, 1)))
    return _spiked(stats.beta(mu * phi, (1 - mu) * phi), y % 1, zoi) + ends


def skew_normal(mu, sigma, alpha):
    mean, variance = stats.skewnorm.stats(alpha)
    scale = sigma / np.sqrt(variance)
    return stats.skewnorm(alpha, mu - scale * mean, scale)


def tweedie_logpdf(y, mu, phi, p, terms=400):
    """The Poisson mixture of gammas, term by term."""
    y, mu, phi, p = (array[..., None] for array in np.broadcast_arrays(y, mu, phi, p))
    rate, j = mu ** (2 - p) / (phi * (2 - p)), np.arange(1, terms)
    amounts = stats.gamma(j * (2 - p) / (p - 1), scale=phi * (p - 1) * mu ** (p - 1))
    mixture = stats.poisson.logpmf(j, rate) + amounts.logpdf(np.where(y > 0, y, 1))
    return np.where(y[..., 0] > 0, special.logsumexp(mixture, axis=-1), -rate[..., 0])


SCIPY = {
    "gaussian": stats.norm.logpdf,
    "lognormal": lambda y, mu, sigma: stats.lognorm.logpdf(y, sigma, scale=np.exp(mu)),
    "student_t": lambda y, mu, sigma, nu: stats.t.logpdf(y, nu, mu, sigma),
    "gamma": lambda y, mu, shape: stats.gamma.logpdf(y, shape, scale=mu / shape),
    "beta": lambda y, mu, phi: stats.beta.logpdf(y, mu * phi, (1 - mu) * phi),
    "tweedie": tweedie_logpdf,
    "weibull": lambda y, mu, shape: stats.weibull_min.logpdf(y, shape, scale=mu),
    "exponential": lambda y, mu: stats.expon.logpdf(y, scale=mu),
    "loglogistic": lambda y, mu, shape: stats.fisk.logpdf(y, shape, scale=mu),
    "bernoulli": stats.bernoulli.logpmf,
    "binomial": lambda y, mu: stats.binom.logpmf(y, 9, mu),
    "poisson": stats.poisson.logpmf,
    "neg_binomial_2": lambda y, mu, phi: _negative_binomial(mu, phi).logpmf(y),
    "zip": lambda y, mu, pi: _inflated(stats.poisson(mu), y, pi),
    "zinb": lambda y, mu, phi, pi: _inflated(_negative_binomial(mu, phi), y, pi),
    "hurdle_poisson": lambda y, mu, pi: _hurdle(stats.poisson(mu), y, pi),
    "hurdle_neg_binomial_2": lambda y, mu, phi, pi: _hurdle(_negative_binomial(mu, phi), y, pi),
    "beta_binomial": lambda y, mu, phi: stats.betabinom.logpmf(y, 9, mu * phi, (1 - mu) * phi),
    "zero_inflated_binomial": lambda y, mu, pi: _inflated(stats.binom(9, mu), y, pi),
    "zero_one_inflated_beta": _zero_one,
    "hurdle_gamma": lambda y, mu, k, pi: _spiked(stats.gamma(k, scale=mu / k), y, pi),
    "hurdle_lognormal": lambda y, mu, s, pi: _spiked(stats.lognorm(s, scale=np.exp(mu)), y, pi),
    "skew_normal": lambda y, *slots: skew_normal(*slots).logpdf(y),
    "inverse_gaussian": lambda y, mu, shape: stats.invgauss.logpdf(y, mu / shape, scale=shape),
    "von_mises": lambda y, mu, kappa: stats.vonmises.logpdf(y, kappa, mu),
}


@dataclass
class Case:
    """One covariate. Slot k has its typical value, plus q[k] times 1 or the covariate."""

    family: Family
    modelled: tuple[bool, ...]
    weighted: bool = False
    reach: float = 0.5
    y: np.ndarray | None = None

    def __post_init__(self):
        rng = np.random.default_rng(5)
        self.x = rng.uniform(-1, 1, 25)
        self.trials = trials_for(self.family, 25)
        self.weights = rng.uniform(0.2, 3, 25) if self.weighted else None
        if self.y is None:
            etas = [np.full(25, eta) for eta in typical(self.family)]
            self.y = self.family.rng(etas, rng, self.trials)

    def total(self, q):
        etas = [
            eta + q[k] * (self.x if self.modelled[k] else 1)
            for k, eta in enumerate(typical(self.family))
        ]
        values = self.family.logpdf(self.y, etas, self.trials)
        return values.sum() if self.weights is None else self.weights @ values

    def add_to(self, code, suffix):
        size = code.declare("int", f"n{suffix}", len(self.y))
        x = code.declare(f"matrix[{size}, 1]", f"X{suffix}", self.x[:, None])
        predictors = []
        for k, eta in enumerate(typical(self.family)):
            slope = f"q[{k + 1}:{k + 1}]"
            predictors.append(
                StanPredictor(f"{eta} + {x} * {slope}", False, (x, str(eta), slope))
                if self.modelled[k]
                else StanPredictor(f"{eta} + q[{k + 1}]", True)
            )
        etas = tuple(typical(self.family))
        known = {} if self.trials is None else {"trials": self.trials}
        site = Site(suffix, size, self.y, self.weights, known, tuple(predictors), etas, self.reach)
        code.extend(self.family.stan(site))


def program(cases):
    code = Code(parameters=["vector[4] q;"])
    for number, case in enumerate(cases):
        case.add_to(code, f"_{number}")
    return code


def assert_matches_numpy(cases, log_prob_grad, q=(0.3, -0.2, 0.25)):
    def total(q):
        return sum(case.total(q) for case in cases)

    q = np.r_[q, -0.15]
    density, gradient = log_prob_grad(q)
    np.testing.assert_allclose(density, total(q), rtol=1e-11)
    slopes = [(total(q + step) - total(q - step)) / 2e-5 for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-6)


def on_stanli(cases):
    import stanli

    code = program(cases)
    return stanli.Model(stan_code=code.text(), data=code.values).log_prob_grad


def custom_lognormal(**changes):
    """The example in R's manual."""
    import gdpar

    density = "normal_lpdf(log(y_real[i]) | eta[i], sigma_y[1])"
    arguments = {
        "name": "my_log_normal",
        "link": "log",
        "did_holds": True,
        "did_condition": None,
        "stan_loglik_block": f"target += {density};",
        "stan_log_lik_block": f"log_lik[i] = {density};",
        "stan_y_pred_block": "y_pred[i] = exp(normal_rng(eta[i], sigma_y[1]));",
        "y_type": "real",
        "did_reference": "User declaration",
    }
    return gdpar.gdpar_family_custom(**(arguments | changes))


def custom_poisson():
    return custom_lognormal(
        name="my_poisson",
        stan_loglik_block="target += poisson_log_lpmf(y_int[i] | eta[i]);  // sigma_y[1] */ }",
        stan_log_lik_block="real rate = exp(eta[i]);\nlog_lik[i] = poisson_lpmf(y_int[i] | rate);",
        stan_y_pred_block="y_pred[i] = poisson_log_rng(eta[i]);",
        y_type="integer",
    )
