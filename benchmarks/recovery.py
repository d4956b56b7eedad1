"""How closely fits recover known conditional moments: R gdpar's 64 scenarios, and six with groups.

docs/evidence/accuracy.md describes the scenarios. The bounds belong to R's priors: with --r-priors
the script fails if a figure is past its bound. The defaults are shown beside maximum likelihood.
"""

import argparse
import itertools
import time
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from formulaic import model_matrix
from scipy import optimize, signal, special, stats
from threadpoolctl import threadpool_limits

import gdpar

ROWS, TRAINING, GRID, GROUPS = 2000, 1600, 200, 40
FIRST_SEED = 91005
COUNT_FAMILIES = [["poisson", "neg_binomial_2"], ["zip", "zinb"]]
# Stratum, metric and R gdpar 0.1.0's published median. Ours may be 1.2 times as large.
STRATA = [
    ("not counts and heavy", "tail", 0.228),
    ("counts and second", "mean", 0.118),
    ("not counts and second and not heavy", "sd", 0.064),
    ("counts and heavy", "sd", 0.198),
    ("serial", "mean", 0.084),
    ("curved", "mean", 0.088),
]
OVERALL = [("mean", 0.0599, 0.066), ("sd", 0.1043, 0.115), ("tail", 0.3464, 0.38)]


@dataclass(frozen=True)
class Scenario:
    counts: bool
    collinear: bool
    curved: bool
    serial: bool
    second: bool  # z acts on sigma, or on the share of zeros
    heavy: bool

    @property
    def family(self):
        if self.counts:
            return COUNT_FAMILIES[self.second][self.heavy]
        return "student_t" if self.heavy else "gaussian"

    def covariates(self, n, rng):
        x1, x2, z = rng.standard_normal((3, n))
        return pd.DataFrame({"x1": x1, "x2": x1 + 0.05 * x2 if self.collinear else x2, "z": z})

    def truth(self, rows):
        """Each slot's value at each row. As in R's benchmark, it leaves out the autocorrelation."""
        x1, x2, z = rows.to_numpy().T[:3]
        if self.counts:
            eta = 0.5 + 0.45 * x1 - 0.3 * x2 + self.curved * 0.45 * np.sin(1.4 * x1)
            slots = {"mu": np.exp(eta), "phi": 2.0, "pi": special.expit(-0.6 + 0.5 * z)}
        else:
            eta = 0.3 + 0.8 * x1 - 0.5 * x2 + self.curved * 0.9 * np.sin(1.6 * x1)
            slots = {"mu": eta, "sigma": 0.45 * np.exp(0.55 * z) if self.second else 0.5, "nu": 3.0}
        return {name: slots[name] for name in gdpar.gdpar_family(self.family).slots}

    def noise(self, rng):
        if self.heavy and not self.counts:
            shocks = rng.standard_t(3, ROWS)
        else:
            shocks = rng.standard_normal(ROWS)
            shocks[0] /= 0.8 if self.serial else 1  # the stationary start
        return signal.lfilter([1], [1, -0.6 * self.serial], shocks)

    def simulate(self, rng):
        rows = self.covariates(ROWS, rng)
        true, noise = self.truth(rows), self.noise(rng)
        if self.counts:
            rate = true["mu"] * np.exp(0.3 * self.serial * noise)
            rate *= rng.gamma(2, 0.5, ROWS) if self.heavy else 1
            rows["y"] = rng.poisson(rate) * (rng.random(ROWS) >= true.get("pi", 0))
        else:
            rows["y"] = true["mu"] + true["sigma"] * noise
        return rows.head(TRAINING)

    def terms(self, curve="bs(x1, df=9)"):
        """The right-hand side of each modelled slot."""
        terms = {"mu": f"{curve if self.curved else 'x1'} + x2"}
        return terms | ({"pi" if self.counts else "sigma": "z"} if self.second else {})


SCENARIOS = [Scenario(*bits) for bits in itertools.product([False, True], repeat=6)]


def continuous_moments(mu, sigma, nu=None):
    """Draws (draws, rows) of the mean, and estimates of the sd and the 0.95 quantile."""
    spread, upper = 1, special.ndtri(0.95)
    if nu is not None:
        nu = nu[:, :1]  # the same in every row
        spread, upper = (1 - 2 / np.maximum(nu, 2.01)) ** -0.5, special.stdtrit(nu, 0.95)
    return mu, (sigma * spread).mean(0), (mu + sigma * upper).mean(0)


def count_moments(mu, phi=None, pi=None):
    """The same for counts, with the quantile at the mean of the parameters."""
    pi = np.zeros((1, 1)) if pi is None else pi
    mean = (1 - pi) * mu
    variance = mean * (1 + pi * mu + (0 if phi is None else mu / phi))
    level = np.maximum((0.95 - pi.mean(0)) / (1 - pi.mean(0)), 1e-12)
    if phi is None:
        upper = stats.poisson.ppf(level, mu.mean(0))
    else:
        upper = stats.nbinom.ppf(level, phi.mean(0), phi.mean(0) / (phi.mean(0) + mu.mean(0)))
    return mean, np.sqrt(variance).mean(0), upper


def score(slots, truth, counts):
    moments = count_moments if counts else continuous_moments
    means, *rest = moments(**slots)
    found = [means.mean(0), *rest]
    true = moments(**{name: np.atleast_2d(value) for name, value in truth.items()})
    errors = [np.sqrt(np.mean((a - b) ** 2)) for a, b in zip(found, true, strict=True)]
    lower, upper = np.quantile(means, [0.05, 0.95], axis=0)
    inside = (lower <= true[0]) & (true[0] <= upper)
    coverage = inside.mean() if len(means) > 1 else np.nan
    return dict(zip(["mean", "sd", "tail", "coverage"], [*errors, coverage], strict=True))


def by_gdpar(terms, family, data, grid, **options):
    """Draws of each slot on the grid, and facts about the fit."""
    formulas = [f"{'y' if slot == 'mu' else slot} ~ {side}" for slot, side in terms.items()]
    with warnings.catch_warnings():
        # Convergence is reported from the fit; the grid is meant to reach beyond the data.
        warnings.simplefilter("ignore", gdpar.GdparWarning)
        start = time.process_time()
        fit = gdpar.gdpar(gdpar.gdpar_bf(*formulas), data, family=family, seed=1, **options)
        seconds = time.process_time() - start
        draws = np.atleast_3d(fit.predict(grid, type="parameters", ndraws=1000))
    slots = dict(zip(gdpar.gdpar_family(family).slots, np.moveaxis(draws, 2, 0), strict=True))
    converged = fit.converged if options.get("path") == "vcm" else fit.diagnostics.converged
    return slots, {"seconds": seconds, "converged": converged}


def by_likelihood(terms, family, data, grid):
    """The baseline: the same model by maximum likelihood, with SciPy's BFGS."""
    start, family = time.process_time(), gdpar.gdpar_family(family)
    designs = [model_matrix(terms.get(slot, "1"), data) for slot in family.slots]
    bases, triangles = zip(*(np.linalg.qr(design.to_numpy()) for design in designs), strict=True)
    cuts, y = np.cumsum([basis.shape[1] for basis in bases]), data["y"].to_numpy(float)

    def loss(vector):
        etas = np.array([q @ v for q, v in zip(bases, np.split(vector, cuts[:-1]), strict=True)])
        value, steps = family.logpdf(y, etas), 1e-7 * np.eye(len(etas))[..., None]
        slopes = [(family.logpdf(y, etas + step) - value) / 1e-7 for step in steps]
        return -value.sum(), -np.concatenate([s @ q for s, q in zip(slopes, bases, strict=True)])

    found = optimize.minimize(loss, np.zeros(cuts[-1]), jac=True, options={"gtol": 1e-3})
    facts, slots = {"seconds": time.process_time() - start, "converged": found.success}, {}
    for k, name in enumerate(family.slots):
        coefficients = np.linalg.solve(triangles[k], np.split(found.x, cuts[:-1])[k])
        eta = designs[k].model_spec.get_model_matrix(grid).to_numpy() @ coefficients
        identity = name == "mu" and "sigma" in family.slots
        slots[name] = (eta if identity else special.expit(eta) if name == "pi" else np.exp(eta))[
            None
        ]
    return slots, facts


def cells(index, replicates, prior=None):
    """The scores of each method in each replicate of one of R's scenarios."""
    scenario, seed = SCENARIOS[index], 1000 * (FIRST_SEED + index)
    grid = scenario.covariates(GRID, np.random.default_rng(seed + 999))
    for replicate in range(1, replicates + 1):
        job = scenario.family, scenario.simulate(np.random.default_rng(seed + 10 * replicate)), grid
        fits = {
            "gdpar": by_gdpar(scenario.terms(), *job, prior=prior),
            "ML": by_likelihood(scenario.terms("bs(x1, df=9, extrapolation='extend')"), *job),
        }
        if scenario.curved:
            fits["vcm"] = by_gdpar(scenario.terms("s(x1)"), *job, path="vcm")
        for method, (slots, facts) in fits.items():
            scores = score(slots, scenario.truth(grid), scenario.counts)
            yield {"method": method, "replicate": replicate} | vars(scenario) | scores | facts


# The terms of each true model, and the slope of x2 in a group of reference t.
GROUPED = {
    "groups": ("a(x1 + x2)", lambda t: -0.3 + 0 * t),
    "b": ("a(x1) + b(x2)", lambda t: 0.25 * t),
    "W": ("a(x1) + W(x2)", lambda t: 0.6 * t - 0.35 * t**2),
}
GROUPED_SCENARIOS = list(itertools.product(["gaussian", "poisson"], GROUPED))


def grouped_cells(index, replicates, prior=None):
    """The scores of the true model, and of the model that lacks its groups, b or W."""
    family, name = GROUPED_SCENARIOS[index]
    terms, slope = GROUPED[name]
    true_model = {"group": "~ g"} | ({"W": gdpar.W_basis(degree=2)} if name == "W" else {})
    models = {
        "true": (terms, true_model),
        "without": ("x1 + x2", {} if name == "groups" else {"group": "~ g"}),
    }
    for replicate in range(1, replicates + 1):
        rng = np.random.default_rng(1000 * (FIRST_SEED + len(SCENARIOS) + index) + 10 * replicate)
        rows = pd.DataFrame(rng.standard_normal((TRAINING + GRID, 2)), columns=["x1", "x2"])
        rows["g"] = rows.index % GROUPS
        theta = rng.normal(1, 0.5, GROUPS)[rows.g]
        x1, x2 = (rows - rows.head(TRAINING).mean())[["x1", "x2"]].to_numpy().T
        eta, counts = theta + 0.45 * x1 + slope(theta) * x2, family == "poisson"
        rows["y"] = rng.poisson(np.exp(eta)) if counts else rng.normal(eta, 0.5)
        truth = {"mu": np.exp(eta[TRAINING:])} if counts else {"mu": eta[TRAINING:], "sigma": 0.5}
        for model, (side, options) in models.items():
            job = {"mu": side}, family, rows.head(TRAINING), rows.tail(GRID)
            slots, facts = by_gdpar(*job, prior=prior, **options)
            labels = {"family": family, "scenario": name, "model": model}
            yield labels | score(slots, truth, counts) | facts


def acceptance(table):
    """Each figure of R's scenarios beside R's own, the baseline's and its bound."""
    ours, baseline, smooth = (table[table.method == name] for name in ("gdpar", "ML", "vcm"))
    medians = [("all", *line) for line in OVERALL] + [(*s, 1.2 * s[2]) for s in STRATA]
    lines = []
    for rows, metric, r, bound in medians:
        found = [(t if rows == "all" else t.query(rows))[metric].median() for t in (ours, baseline)]
        lines.append([rows, metric, r, *found, bound])
    lines += [
        ["worst", "mean", 0.41, ours["mean"].max(), baseline["mean"].max(), 1],
        ['curved, path="vcm"', "mean", np.nan, smooth["mean"].median(), np.nan, 0.082],
        [
            "not serial",
            "coverage",
            np.nan,
            ours.query("not serial").coverage.median(),
            np.nan,
            0.86,
        ],
    ]
    result = pd.DataFrame(lines, columns=["cells", "metric", "R", "gdpar", "ML", "bound"])
    above = result.metric == "coverage"
    return result.assign(
        met=(result.gdpar <= result.bound).mask(above, result.gdpar >= result.bound)
    )


def overview(table, keys):
    columns = dict.fromkeys(["mean", "sd", "tail", "coverage", "seconds"], "median")
    return table.groupby(keys, sort=False).agg(columns | {"converged": "mean"}).reset_index()


def show(table):
    print("| " + " | ".join(table) + " |\n" + "|---" * table.shape[1] + "|")
    for row in table.itertuples(index=False):
        texts = [f"{v:.4f}".replace("nan", "") if isinstance(v, float) else str(v) for v in row]
        print("| " + " | ".join(texts) + " |")
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=10, help="data sets for each scenario")
    parser.add_argument("--only", choices=["r", "grouped"], help="one of the two sets of scenarios")
    priors = parser.add_mutually_exclusive_group()
    priors.add_argument("--r-priors", action="store_true", help="R's in place of the defaults")
    priors.add_argument("--ridge", action="store_true", help='the defaults with shrink="ridge"')
    options = parser.parse_args()
    shrink = "ridge" if options.ridge else None
    settings = options.replicates, gdpar.gdpar_prior(autoscale=not options.r_priors, shrink=shrink)

    def run(function, scenarios):
        return pd.DataFrame(
            cell for index in range(len(scenarios)) for cell in function(index, *settings)
        )

    if options.only != "r":
        show(overview(run(grouped_cells, GROUPED_SCENARIOS), ["family", "scenario", "model"]))
    if options.only != "grouped":
        table = run(cells, SCENARIOS)
        verdict = acceptance(table)
        for part in (overview(table, ["method"]), overview(table, ["method", "serial"]), verdict):
            show(part)
        if options.r_priors and not verdict.met.all():
            raise SystemExit(f"{(~verdict.met).sum()} of the figures are past their bounds.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
