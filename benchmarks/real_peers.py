"""What `real_data.py` compares with: statsmodels' estimates, and the times of fits in R."""

import os
import re
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from real_cases import Case
from speed_runner import ENVIRONMENT
from statsmodels.othermod.betareg import BetaModel

PREDICTED_ROWS = 500
IN_STATSMODELS = {"gaussian", "lognormal", "bernoulli", "binomial", "poisson", "gamma", "tweedie"}
IN_STATSMODELS |= {"neg_binomial_2", "zip", "zinb", "beta"}
# Those that glmmTMB names otherwise. It takes the logarithm of a lognormal outcome instead.
IN_R = {
    "bernoulli": "binomial",
    "beta": "beta_family",
    "beta_binomial": "betabinomial",
    "gamma": "Gamma(log)",
    "hurdle_gamma": 'ziGamma("log")',
    "hurdle_lognormal": "lognormal",
    "hurdle_neg_binomial_2": "truncated_nbinom2",
    "hurdle_poisson": "truncated_poisson",
    "lognormal": "gaussian",
    "neg_binomial_2": "nbinom2",
    "skew_normal": "skewnormal",
    "student_t": "t_family",
    "zero_inflated_binomial": "binomial",
    "zinb": "nbinom2",
    "zip": "poisson",
}


def r_call(case: Case) -> str:
    """The case in R, of a table ``d``: by mgcv's REML if it has a smooth, and else by glmmTMB."""
    if case.r is not None:
        return case.r
    formula, *later = case.formula.replace("C(", "factor(").split("; ")
    if trials := case.options.get("trials"):
        formula = formula.replace(" ~", f" | trials({trials}) ~")
    formula = re.sub(r"(\w+) \| trials\((\w+)\)", r"cbind(\1, \2 - \1)", formula)
    formula = re.sub(r"latent\(ar1\((\w+)\)\)", r"ar1(factor(\1) + 0 | one)", formula)
    if case.family == "lognormal":
        formula = "log({}) ~{}".format(*formula.split(" ~"))
    family = IN_R.get(case.family, case.family)
    if re.search(r"\b(s|te)\(", formula):
        return f'gam({formula}, {family}, d, method = "REML")'
    formula += f" + (1 | {case.group})" if case.group else ""
    formula = (
        f"formula(terms({formula}, data = d, simplify = TRUE))" if "~ ." in formula else formula
    )
    slots = {"pi": "1"} if case.family.startswith(("z", "hurdle")) else {}
    slots |= dict(text.split(" ~ ") for text in later)
    more = [f", {'zi' if slot == 'pi' else 'disp'}formula = ~{own}" for slot, own in slots.items()]
    table = "cbind(d, one = 1)" if "| one" in formula else "d"
    return f"glmmTMB({formula}, {table}, {family}{''.join(more)})"


def r_seconds(cases: list[Case], rscript: str, cap: float) -> dict[str, float | None]:
    """CPU seconds by name, from one session of R. None stands for a fit that failed."""
    with tempfile.TemporaryDirectory() as folder:
        jobs = [(f"{folder}/{k}.csv", r_call(case)) for k, case in enumerate(cases)]
        for case, (path, _) in zip(cases, jobs, strict=True):
            case.load().to_csv(path, index=False)
        pd.DataFrame(jobs, columns=["path", "call"]).to_csv(listed := f"{folder}/jobs.csv")
        command = [rscript, Path(__file__).with_name("real_peers.R"), listed, str(cap)]
        printed = subprocess.check_output(command, env=os.environ | ENVIRONMENT, text=True)
    seconds = [None if text == "NA" else float(text) for text in printed.split()]
    return {case.name: own for case, own in zip(cases, seconds, strict=True)}


def is_compared(case: Case) -> bool:
    """Whether statsmodels has the model: plain terms in the mean, and at most `group`."""
    special = re.search(r"[|;]|\b(s|te|gp|latent|b|W|Surv)\(", case.formula)
    several = case.formula.startswith("cbind") and case.family != "binomial"
    is_plain = case.family in IN_STATSMODELS and case.r != "" and not (special or several)
    return case.compared and is_plain


def estimates(case: Case, data: pd.DataFrame) -> dict[str, Any]:
    """statsmodels' slopes and errors by `key`, and its means at some of the rows that it used."""
    with warnings.catch_warnings(action="ignore"):
        slopes, errors, means, y = _outside(case, data)
    names = [_numbered_from_one(key(name)) for name in slopes.index]
    rows = np.random.default_rng(1).permutation(len(y))[:PREDICTED_ROWS]
    return {
        "slopes": dict(zip(names, slopes, strict=True)),
        "errors": dict(zip(names, errors, strict=True)),
        "rows": rows.tolist(),
        "means": means[rows].tolist(),
        "spread": float(np.std(y)),
    }


def _plain(text: str) -> str:
    """A name or formula that statsmodels can read."""
    return re.sub(r"(?<=\w)\.(?=\w)", "_", text).replace("^", "**").replace("yield", "yield_")


def key(name: str) -> str:
    """A column's name, free of the two libraries' differences in spelling."""
    return re.sub(r"np\.|[ ._]", "", name).replace("**", "^")


def _numbered_from_one(name: str) -> str:
    """statsmodels counts a spline's columns from 0."""
    return re.sub(r"^(bs\(.*\))\[(\d+)\]", lambda found: f"{found[1]}[{int(found[2]) + 1}]", name)


def _formula(case: Case, data: pd.DataFrame) -> tuple[str, pd.Series | None]:
    """The formula with its dot written out, and its offset apart."""
    formula, _, exposure = _plain(case.formula).partition(" + offset(log(")
    left, right = formula.split(" ~ ")
    if right.startswith("."):
        right = " + ".join(name for name in data if name not in re.findall(r"\w+", formula))
    left = f"log({left})" if case.family == "lognormal" else left
    offset = np.log(data[exposure.rstrip(")")]) if exposure else None
    return f"{left} ~ {right}".replace("log(", "np.log("), offset


def _outside(case: Case, data: pd.DataFrame) -> tuple[pd.Series, pd.Series, Any, Any]:
    """statsmodels' slopes, standard errors, fitted means and outcomes."""
    data = data.rename(columns=_plain)
    formula, offset = _formula(case, data)
    trials = case.options.get("trials")
    if pair := re.match(r"cbind\((\w+), (\w+)\)", formula):
        formula, trials = formula.replace(pair[0], pair[1]), f"{pair[1]} + {pair[2]}"
    name = formula.split(" ~ ")[0]
    if case.family == "bernoulli":
        data[name] = (data[name] == data[name].max()).astype(float)
    if case.group:
        return _outside_grouped(case, formula, data)
    size: Any = 1.0
    if trials:
        size = data.eval(trials)
        data[name] = data[name] / size
    counts = {"zip": sm.ZeroInflatedPoisson, "zinb": sm.ZeroInflatedNegativeBinomialP}
    counts |= {"neg_binomial_2": sm.NegativeBinomial, "beta": BetaModel}
    if case.family in counts:
        fit = (
            counts[case.family].from_formula(formula, data).fit(method="bfgs", maxiter=999, disp=0)
        )
    else:
        log = sm.families.links.Log()
        family = {
            **dict.fromkeys(("gaussian", "lognormal"), sm.families.Gaussian()),
            **dict.fromkeys(("bernoulli", "binomial"), sm.families.Binomial()),
            "poisson": sm.families.Poisson(),
            "gamma": sm.families.Gamma(log),
            "tweedie": sm.families.Tweedie(log, var_power=1.5),
        }[case.family]
        weights = np.broadcast_to(size, len(data))
        fit = smf.glm(formula, data, family=family, offset=offset, var_weights=weights).fit()
    return fit.params, fit.bse, np.asarray(fit.predict() * size), np.asarray(fit.model.endog * size)


def _outside_grouped(
    case: Case, formula: str, data: pd.DataFrame
) -> tuple[pd.Series, pd.Series, Any, Any]:
    if case.family == "gaussian":
        fit = smf.mixedlm(formula, data, groups=data[case.group]).fit(method="powell")
        return fit.fe_params, fit.bse_fe, np.asarray(fit.fittedvalues), fit.model.endog
    kind = sm.PoissonBayesMixedGLM if case.family == "poisson" else sm.BinomialBayesMixedGLM
    model = kind.from_formula(formula, {"g": f"0 + C({case.group})"}, data, fe_p=10)
    # Its optimiser and its independent normal approximation need standardised columns.
    scales = model.exog[:, 1:].std(axis=0)
    model.exog = sm.add_constant((model.exog - model.exog.mean(axis=0))[:, 1:] / scales)
    size = model.k_fep + model.k_vcp + model.k_vc
    fit = model.fit_vb(mean=np.zeros(size), sd=np.full(size, 0.5))
    means = model.family.link.inverse(model.exog @ fit.fe_mean + model.exog_vc @ fit.vc_mean)
    slopes = pd.Series(fit.fe_mean[1:] / scales, model.fep_names[1:])
    return slopes, slopes * np.nan, means, model.endog  # its standard errors are far too small
