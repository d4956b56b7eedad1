"""Effective draws per CPU second for each kind of outcome, beside bambi or the plain Stan program.

    python benchmarks/outcomes.py [--only CASE ...] [--rows 200 20000] [--bambi PYTHON] [--stan]
        [--draws 300] [--cap SECONDS]

Prints the table of docs/evidence/speed.md. PYTHON needs bambi and nutpie, and --stan needs CmdStan.
A peer runs one chain of `--draws`, after as many of warm-up. The time to compile it is left out,
while gdpar's is that of the whole call.
"""

import argparse
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from multilevel import HERE, peers
from scipy import stats
from speed_job import timed
from speed_runner import CACHE, effective_sizes

import gdpar

TERMS = "x1 + x2 + x3"


@dataclass(frozen=True)
class Case:
    """``outcome(rng, eta)`` gives the columns that the formula's ``left`` side reads.

    ``bambi`` is its left side and family there, if it has such a model. ``right`` adds terms.
    """

    family: str
    outcome: Callable[[np.random.Generator, np.ndarray], dict]
    left: str = "y"
    bambi: tuple[str, str] | None = None
    right: str = ""

    def data(self, rows):
        rng = np.random.default_rng(1)
        data = pd.DataFrame(rng.standard_normal((rows, 3)), columns=["x1", "x2", "x3"])
        return data.assign(**self.outcome(rng, 0.3 + data.to_numpy() @ [0.4, -0.3, 0]))

    @property
    def model(self):
        return {"formula": f"{self.left} ~ {TERMS}{self.right}", "family": self.family}


def drawn(name, later, bambi=None):
    """A family's own draws, with its ``later`` slots at these natural values."""
    family = gdpar.gdpar_family(name)
    constants = [link.link(value) for link, value in zip(family.links[1:], later, strict=True)]

    def outcome(rng, eta):
        n = rng.integers(5, 40, len(eta))
        return {"y": family.rng([eta, *constants], rng, n), "n": n}

    ours, theirs = ("y | trials(n)", "p(y, n)") if family.needs_trials else ("y", "y")
    return Case(name, outcome, ours, bambi and (theirs, bambi))


def levelled(name, count):
    """One of so many levels, or for "multinomial" their counts in 5 to 40 trials."""
    levels = list("ABCDEFGHIJ"[:count])
    family = gdpar.gdpar_family(name).with_levels(levels)

    def outcome(rng, eta):
        later = (
            np.zeros(count - 2) if family.ordered else np.outer(np.linspace(-1, 1, count - 2), eta)
        )
        if family.needs_trials:
            counts = family.drawn_counts([eta, *later], rng, rng.integers(5, 40, len(eta)))
            return dict(zip(levels, counts.astype(int), strict=True))
        return {"y": family.rng([eta, *later], rng).astype(int)}

    if family.needs_trials:  # nutpie fails on the commas in bambi's name for such an outcome
        return Case(name, outcome, f"cbind({', '.join(levels)})")
    return Case(name, outcome, "y", ("y", name))


def lifetimes(rng, eta):
    """Weibull times, a third of them censored, with times of entry and ten rows to a group."""
    g = np.arange(len(eta)) // 10
    time, end = np.exp(eta) * rng.weibull(1.5, len(eta)), rng.uniform(0, 4, len(eta))
    y, event = np.minimum(time, end), 1 * (time < end)
    found = {"y": y, "event": event, "c": np.where(event, "none", "right"), "g": g}
    return found | {"start": y * rng.uniform(0, 0.5, len(eta))}


def frail(rng, eta):
    return lifetimes(rng, eta + rng.normal(0, 0.4, len(eta) // 10).repeat(10))


def visits(rng, eta):
    """The same times, known only to lie between two looks."""
    y = np.floor(2 * np.exp(eta) * rng.weibull(1.5, len(eta))) / 2
    return {"y": np.minimum(y, 3), "upper": y + 0.5, "c": np.where(y < 3, "interval", "right")}


def tobit(rng, eta):
    y = np.maximum(rng.normal(eta), 0)
    return {"y": y, "c": np.where(y > 0, "none", "left")}


def positive(rng, eta):
    return {"y": stats.truncnorm.rvs(-eta, np.inf, eta, random_state=rng)}


def studies(rng, eta):
    se = rng.uniform(0.1, 0.6, len(eta))
    return {"y": rng.normal(eta, np.hypot(se, 0.3)), "s": se}


SURVIVAL, CENSORED = "Surv(y, event)", "censored(y, c)"
CASES = {
    "weibull": Case("weibull", lifetimes, SURVIVAL, (CENSORED, "weibull")),
    "exponential": Case("exponential", lifetimes, SURVIVAL, (CENSORED, "exponential")),
    "loglogistic": Case("loglogistic", lifetimes, SURVIVAL),
    "cox": Case("cox", lifetimes, SURVIVAL),
    "entry": Case("weibull", lifetimes, "Surv(start, y, event)"),
    "frailty": Case("weibull", frail, SURVIVAL, (CENSORED, "weibull"), " + (1 | g)"),
    "interval": Case("weibull", visits, "y | cens(c, upper)"),
    "tobit": Case("gaussian", tobit, "y | cens(c)", (CENSORED, "gaussian")),
    "truncated": Case("gaussian", positive, "y | trunc(lb=0)"),  # bambi fails to start
    "known_error": Case("gaussian", studies, "y | se(s, sigma=TRUE)"),
    "beta_binomial": drawn("beta_binomial", [8], "beta_binomial"),
    "zero_inflated_binomial": drawn("zero_inflated_binomial", [0.3], "zero_inflated_binomial"),
    "zero_one_inflated_beta": drawn("zero_one_inflated_beta", [8, 0.3, 0.6]),
    "hurdle_gamma": drawn("hurdle_gamma", [2, 0.3], "hurdle_gamma"),
    "hurdle_lognormal": drawn("hurdle_lognormal", [0.7, 0.3], "hurdle_lognormal"),
    "skew_normal": drawn("skew_normal", [0.7, 3]),
    "inverse_gaussian": drawn("inverse_gaussian", [4], "wald"),
    "von_mises": drawn("von_mises", [4], "vonmises"),
    "cumulative": levelled("cumulative", 5),
    "sratio": levelled("sratio", 5),
    "categorical": levelled("categorical", 4),
    "multinomial": levelled("multinomial", 4),
}


def fitted(case, data, seed):
    """The kernel, and the effective draws per second of a whole default call."""
    fit, seconds = timed(lambda: gdpar.gdpar(data=data, parallel_chains=1, seed=seed, **case.model))
    verdict, kernel = fit.diagnostics, fit.sampler["name"] + " (warns)" * bool(fit.warnings)
    return min(verdict.ess_bulk_min, verdict.ess_tail_min) / seconds, seconds, kernel


def by_bambi(case, data, options):
    """Effective draws per second, or None at the cap."""
    (left, family), command = case.bambi, [options.bambi, HERE / "multilevel_bambi.py"]
    formula = f"{left} ~ {TERMS}{case.right}"
    text = peers(command, data, formula, family, options.cap, options.draws)["bambi"]
    return None if text.startswith("no draws") else 1000 / float(text)


def by_stan(case, data, options):
    import cmdstanpy

    stan = gdpar.gdpar_stan_code(data=data, **case.model)
    path = CACHE / f"outcome_{zlib.crc32(stan.code.encode()):x}.stan"
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():  # else it is compiled already
        path.write_text(stan.code, "utf-8")
    program = cmdstanpy.CmdStanModel(stan_file=path)
    lengths = {"iter_warmup": options.draws, "iter_sampling": options.draws, "timeout": options.cap}
    with tempfile.TemporaryDirectory() as folder:
        settings = {"chains": 1, "seed": 1, "show_progress": False, "output_dir": Path(folder)}
        try:
            chain, seconds = timed(lambda: program.sample(stan.data, **settings, **lengths))
        except TimeoutError:
            return None
        columns = dict(zip(chain.column_names, chain.draws().T, strict=True))
    draws = np.stack([columns[name] for name in stan.names.values()])
    return effective_sizes(draws[draws.std(axis=(1, 2)) > 0]).min() / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 20_000])
    parser.add_argument("--bambi")
    parser.add_argument("--stan", action="store_true")
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--cap", type=float, default=60)
    options = parser.parse_args()
    print("| Outcome | Rows | Kernel | Seconds | Draws a second | Peer | Its draws | Ratio |")
    print("|---|---|---|---|---|---|---|---|")
    for name in options.only:
        case = CASES[name]
        fitted(case, case.data(200), 0)  # loads what a fit loads
        peer, measure = ("bambi", by_bambi) if case.bambi else ("Stan", by_stan)
        for rows in options.rows:
            data = case.data(rows)
            runs = [fitted(case, data, 1)]
            runs += [fitted(case, data, seed) for seed in (2, 3) if runs[0][1] < 1]
            (rate, seconds, kernel), cells = sorted(runs)[len(runs) // 2], "| | "
            if options.bambi if case.bambi else options.stan:
                theirs = measure(case, data, options)
                cells = f"{peer} | no draws in {options.cap:g} s | "
                if theirs:
                    cells = f"{peer} | {theirs:,.1f} | {rate / theirs:,.0f}"
            ours = f"{rows:,} | {kernel} | {seconds:.2g} | {rate:,.0f}"
            print(f"| {name} | {ours} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
