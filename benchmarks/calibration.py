"""Simulation-based calibration of gdpar's own fits. Prints a table of docs/evidence/methods.md.

    python benchmarks/calibration.py FOLDER [--trials 200] [--cores 1] [--only SCENARIO ...]

Trials are kept in FOLDER as they end, so the same command resumes a run that was stopped.
"""

import argparse
import re
import sys
import time
import zlib
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import gdpar
from gdpar.checking.calibration.ranks import ALPHA, holm
from gdpar.families.registry import FAMILIES
from gdpar.linalg import updates
from gdpar.mcmc import nuts
from gdpar.model.likelihood import Likelihood

SAMPLERS = {"independence": "Indep.", "hmc": "Split HMC", "nuts": "NUTS", "nuts, rerun": "Rerun"}
LATER = {"sigma": -0.5, "phi": 1.2, "shape": 1.0, "nu": 1.5, "pi": -0.8, "p": 0.0}
LATER |= {"zoi": -0.8, "coi": 0.5, "alpha": 0.7, "kappa": 1.5}
QUADRATIC = gdpar.W_basis("polynomial", degree=2)
MILD_W = gdpar.gdpar_prior(sigma_W="normal(0, 0.2)")  # the default draws fits that take minutes
RIDGE = gdpar.gdpar_prior(shrink="ridge")
# Under the default priors, beta outcomes often round to 0 or 1, and Tweedie fits take seconds.
NARROWER = {
    "beta": {"sigma_a": "normal(0, 0.5)", "phi": "lognormal(2.5, 0.5)"},
    "tweedie": {
        "sigma_a": "normal(0, 0.5)",
        "phi": "lognormal(0, 0.5)",
        "priors_by_kind": {"power_p": "uniform(1.2, 1.8)"},
    },
}
NARROWER["zero_one_inflated_beta"] = NARROWER["beta"]


@dataclass(frozen=True)
class Scenario:
    """``model`` and ``sampling`` are arguments of `gdpar`.

    With ``merged``, the fit must see fewer rows than the data have. ``patches`` set a module's
    constant, to reach a route that fits otherwise take too rarely or only when large.
    """

    formula: object
    model: dict = field(default_factory=dict)
    n: int = 60
    sampling: dict = field(default_factory=dict)
    merged: bool = False
    patches: tuple = ()


def of_family(name):
    if name in NARROWER:
        prior = gdpar.gdpar_prior(theta_ref="normal(0.5, 0.5)", **NARROWER[name])
        return Scenario("y ~ x1 + x2", {"family": name, "prior": prior}, n=30)
    trials = {"trials": "m"} if FAMILIES[name].needs_trials else {}
    return Scenario("y ~ x1 + x2", {"family": name, **trials})


GROUPS, NUTS = {"group": "~ g"}, {"sampler": "nuts"}
POISSON, BERNOULLI = {"family": "poisson"}, {"family": "bernoulli"}
STRUCTURES = {
    "groups": Scenario("y ~ x1 + x2", GROUPS),
    "groups, poisson": Scenario("y ~ x1 + x2", GROUPS | POISSON),
    "group covariates": Scenario("y ~ x1", GROUPS | {"group_covariates": "~ z"}),
    "b": Scenario("y ~ a(x1) + b(x2)"),
    "b with groups": Scenario("y ~ a(x1) + b(x2)", GROUPS),
    "b with groups, ridge": Scenario("y ~ a(x1) + b(x2)", GROUPS | {"prior": RIDGE}),
    "W": Scenario("y ~ a(x1) + W(x2)", {"W": QUADRATIC}),
    "W with groups": Scenario("y ~ a(x1) + W(x2)", GROUPS | {"W": QUADRATIC, "prior": MILD_W}),
    "modelled sigma": Scenario(gdpar.gdpar_bf("y ~ a(x1)", "sigma ~ a(x2)")),
    "modelled pi, zip": Scenario(gdpar.gdpar_bf("y ~ a(x1)", "pi ~ a(x2)"), {"family": "zip"}),
    "p = 2": Scenario("cbind(y, y2) ~ x1 + x2", {"family": ["gaussian", "poisson"]}),
    "smooth": Scenario("y ~ x1 + s(x2, k=6)"),
    "smooth, bernoulli": Scenario("y ~ s(x2, k=6)", BERNOULLI),
}
RING = {"latents": {"map": gdpar.bym2("r", {k: [(k - 1) % 12, (k + 1) % 12] for k in range(12)})}}
LATENT_FIELDS = {
    "iid, crossed with groups": Scenario("y ~ x1 + latent(iid(m))", GROUPS),
    "ar1, poisson": Scenario("y ~ x1 + latent(ar1(r))", POISSON),
    "rw2": Scenario("y ~ latent(rw2(r))"),
    "bym2, bernoulli": Scenario("y ~ x1 + latent(map)", RING | BERNOULLI),
}
CAREFUL = (nuts, "ATTEMPTS", nuts.ATTEMPTS[1:])
HMC = {"sampler": "hmc"}
UPDATED = ((updates, "FEWEST_VARIABLES", 0), (updates, "MOST_UPDATED", 3))
GROUP_EFFECTS = {
    "sloped": Scenario("y ~ x1 + (1 + x1 | g)"),
    "nested, poisson": Scenario("y ~ x1 + (1 | g/f)", POISSON),
    "crossed, bernoulli": Scenario("y ~ x1 + (1 | g) + (1 | m)", BERNOULLI),
    "small groups, sloped": Scenario("y ~ x1 + (1 + x1 | few)", BERNOULLI, 160),
    "small groups, crossed": Scenario("y ~ x1 + (1 | few) + (1 | g)", BERNOULLI, 160),
}
KERNELS = {
    "independence Metropolis": Scenario("y ~ x1 + x2", POISSON, 200, {"sampler": "independence"}),
    "split HMC": Scenario("y ~ x1 + x2", GROUPS | BERNOULLI, sampling=HMC),
    "split HMC, rw1": Scenario("y ~ x1 + latent(rw1(r))", sampling=HMC),
    "NUTS": Scenario("y ~ x1 + x2", GROUPS, sampling=NUTS),
    "NUTS, careful rerun": Scenario("y ~ x1 + x2", GROUPS, sampling=NUTS, patches=(CAREFUL,)),
    "merged rows": Scenario("y ~ f", GROUPS | BERNOULLI, 400, merged=True),
    "sufficient statistics": Scenario("y ~ x1 + x2 + offset(x3)", GROUPS, 400, merged=True),
    "sufficient statistics by group": Scenario("y ~ a(x1) + b(x2)", GROUPS, 400, merged=True),
    "updated factor": Scenario("y ~ x1 + (1 | r) + (1 | m)", n=200, patches=UPDATED),
}
TIMES, WEIBULL = "Surv(y, event) ~ x1 + x2", {"family": "weibull"}
COX, RIGHT = {"family": "cox"}, "y | cens(1 - event) ~ x1 + x2"
PARTLY_SEEN = {
    "weibull, censored": Scenario(TIMES, WEIBULL),
    "exponential, censored": Scenario(TIMES, {"family": "exponential"}),
    "loglogistic, censored": Scenario(TIMES, {"family": "loglogistic"}),
    "cox, censored": Scenario(TIMES, COX),
    "cox, delayed entry": Scenario("Surv(start, y, event) ~ x1", COX),
    "weibull, frailty": Scenario("Surv(y, event) ~ x1 + (1 | g)", WEIBULL),
    "left and interval censoring": Scenario("y | cens(side, upper) ~ x1 + x2"),
    "poisson, censored": Scenario(RIGHT, POISSON),
    "truncation": Scenario("y | trunc(lb=floor) ~ x1 + x2"),
    "known error": Scenario("y | se(m / 8) ~ x1 + (1 | g)"),
    "known error and sigma": Scenario("y | se(m / 8, sigma=TRUE) ~ x1", n=15),
}
# Under the default priors of references and gaps, most trials leave some level empty.
GAPS = {"cumulative": {"log_gap": "normal(0, 0.5)"}, "sratio": {"gap": "normal(0, 1)"}}


def with_levels(formula, name, link=None, coefs=None, **model):
    kinds = {"logit_p": "normal(0, 1)", **GAPS.get(name, {})}
    prior = gdpar.gdpar_prior(priors_by_kind=kinds, coefs=coefs)
    return Scenario(formula, {"family": gdpar.gdpar_family(name, link), "prior": prior, **model})


LEVELS = {
    **{name: with_levels("y ~ x1 + x2", name) for name in ("cumulative", "sratio", "categorical")},
    "multinomial": with_levels("cbind(y, y2, y3, y4) ~ x1 + x2", "multinomial"),
    "cumulative probit, disc": with_levels(
        gdpar.gdpar_bf("y ~ x1", "disc ~ x2"), "cumulative", "probit", {"*a[x*]": "normal(0, 0.5)"}
    ),
    "sratio cloglog": with_levels("y ~ x1", "sratio", "cloglog"),
    "cumulative, group effects": with_levels("y ~ x1 + (1 | g)", "cumulative"),
    "categorical with groups": with_levels(
        "y ~ x1", "categorical", coefs={"*sigma_theta_ref": "normal(0, 1)"}, **GROUPS
    ),
}
SCENARIOS = {name: of_family(name) for name in FAMILIES} | STRUCTURES | LATENT_FIELDS
SCENARIOS |= LEVELS | GROUP_EFFECTS | KERNELS | PARTLY_SEEN


def template(scenario):
    """Covariates, and the outcomes from which the default priors take their centres and scales."""
    rng, n = np.random.default_rng(0), scenario.n
    data = pd.DataFrame(rng.standard_normal((n, 3)), columns=["x1", "x2", "x3"])
    data["g"], data["m"] = np.arange(n) % 6, rng.integers(1, 9, n)
    data["z"], data["f"] = rng.standard_normal(6)[data.g], rng.choice(["u", "v", "w"], n)
    data["r"], data["few"] = np.arange(n) * 12 // n, np.arange(n) // 4
    eta = (0.6 + 0.4 * data.x1 - 0.3 * data.x2).to_numpy()
    if scenario in LEVELS.values():  # four levels; or their counts, of which y is the first
        counts = rng.multinomial(data.m, [0.25] * 4)
        data[["y", "y2", "y3", "y4"]] = counts
        return data if "cbind" in str(scenario.formula) else data.assign(y=np.arange(n) % 4)
    names = np.atleast_1d(scenario.model.get("family", "gaussian"))
    for column, name in zip(("y", "y2"), names, strict=False):
        family = FAMILIES["weibull" if name == "cox" else name]
        etas = [eta, *(LATER[slot] for slot in family.slots[1:])]
        data[column] = family.rng(etas, rng, data.m.to_numpy())
    if data.y.dtype == float:  # how a study might have seen y
        data["event"], data["side"] = 1 * (data.m > 2), np.array([-1, 0, 0, 2])[data.m % 4]
        data["start"], data["upper"] = data.y * rng.uniform(0, 0.5, n), data.y + 1
        data["floor"] = data.y - rng.exponential(1, n)
    return data


def calibrate(name, folder, trials, cores):
    scenario = SCENARIOS[name]
    with ExitStack() as stack:
        for change in scenario.patches:
            stack.enter_context(patch.object(*change))
        result = gdpar.gdpar_sbc(
            scenario.formula,
            template(scenario),
            n_sims=trials,
            sample_kwargs=scenario.sampling,
            cores=1 if scenario.patches else cores,  # other processes would not see the patch
            seed=zlib.crc32(name.encode()),
            progress_bar=True,
            output_csv=folder / (re.sub(r"\W+", "_", name) + ".csv"),
            resume=True,
            **scenario.model,
        )
    problem = result.trials.study.problem
    assert not scenario.merged or Likelihood(problem.model, problem.rows).size < scenario.n / 2
    return result


def report(results):
    """Holm's adjustment runs over every quantity of every scenario."""
    tests = pd.concat({name: result.tests for name, result in results.items()})
    tests["overall"] = holm(tests["p"].to_numpy())
    header = ["Scenario", "Trials", "Quantities", "Smallest p", "For", "Holm, own", "Holm, all"]
    header += [*SAMPLERS.values(), "Unconverged", "Errors", "Verdict"]
    lines = [header, ["---"] * len(header)]
    for name, result in results.items():
        own, table = tests.loc[name], result.table
        worst = own["p"].idxmin()
        shares = dict(result.samplers)
        if CAREFUL in SCENARIOS[name].patches:
            shares["nuts, rerun"] = shares.pop("nuts", 0) + shares.get("nuts, rerun", 0)
        unconverged = table[table["warning_code"] % 4 > 0]["trial"].nunique()
        rates = [*(shares.get(key, 0) for key in SAMPLERS), unconverged / table["trial"].nunique()]
        verdict = "fail" if own["overall"].min() < ALPHA else "pass"
        lines.append(
            [
                *(name, str(table["trial"].nunique()), str(len(own))),
                *(f"{own['p'][worst]:.2g}", f"`{worst}`"),
                *(f"{own[column][worst]:.2g}" for column in ("p_adjusted", "overall")),
                *(f"{100 * rate:.3g}%" for rate in (*rates, result.failed)),
                "inconclusive" if result.verdict == "inconclusive" else verdict,
            ]
        )
    print("\n".join(f"| {' | '.join(cells)} |" for cells in lines))
    print(f"\n{len(tests)} quantities; the smallest adjusted p is {tests['overall'].min():.2g}.")
    return all(cells[-1] == "pass" for cells in lines[2:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=list(SCENARIOS), metavar="SCENARIO")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    results = {}
    for name in options.only or SCENARIOS:
        start = time.process_time()
        result = results[name] = calibrate(name, options.folder, options.trials, options.cores)
        seconds, p = time.process_time() - start, result.tests["p_adjusted"].min()
        print(f"{name}: {result.verdict}, adjusted p {p:.2g}, {seconds:.0f} s", file=sys.stderr)
    return 0 if report(results) else 1


if __name__ == "__main__":
    sys.exit(main())
