"""`gdpar_validity`, and its result."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar._util.threads import single_blas_thread
from gdpar.checking.validity.conditions import FEWEST, Conditions, Finding
from gdpar.checking.validity.evidence import Evidence
from gdpar.checking.validity.mixture import ResidualMixture
from gdpar.dependence.inputs import FitRows
from gdpar.errors import GdparInputError, GdparUnsupportedFeatureError
from gdpar.families.categorical import Categorical
from gdpar.results.fit import Fit, require_fit
from gdpar.results.predictive import coordinate

MAX_SIMULATIONS = 1_000_000
MAX_ROWS = 20_000_000
FAILING = 5  # a p-value this many times below alpha fails
ADVICE = {
    "HOM": "Find the grouping and pass it as `group`.",
    "REG": "Fit each period apart.",
    "CLOS": "Model the extreme rows apart.",
}
CAVEATS = (
    "A wrong family, missing curvature or very persistent dependence can also trigger these tests.",
    "A normally distributed hidden effect in a Gaussian model is invisible to them.",
)
BENT = "The smooths or networks can bend to the extreme rows, so CLOS sees little but their spread."
STRAIGHT = (
    "Apart from the extreme rows, the data do not need the smooths or networks. So CLOS compared "
    "those rows with the plain terms."
)


@dataclass(frozen=True, eq=False)
class Validity(Displayed):
    """The tests of homogeneity (HOM), regularity (REG) and closure (CLOS).

    ``verdict`` is "valid", "conditionally valid" or "invalid", or "not tested" if no test could be
    made. ``change_point`` is the first time after the likeliest change, and ``extremes`` has the
    deviation and residual of the most deviant rows. Like ``mixture``, each is None if its test was
    not made, and means little if that test passed. ``table`` has a row for each test, made on ``n``
    rows at the level ``alpha``, and ``caveats`` says what limits them.
    """

    table: pd.DataFrame
    verdict: str
    mixture: ResidualMixture | None
    change_point: Any
    extremes: pd.DataFrame | None
    n: int
    alpha: float
    caveats: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """The condition, statistic, p, verdict and advice of each test."""
        return self.table.copy()

    def _view(self) -> View:
        table = self.table.set_index("condition")
        fields = {"verdict": self.verdict, "n": self.n, "alpha": self.alpha}
        if table.loc["REG", "p"] <= self.alpha:
            fields["change point"] = self.change_point
        advice = [f"{name}: {text}" for name, text in table["advice"].items() if text]
        tables = {"": table.drop(columns="advice")}
        return View("Validity of the reference", fields, tables, [*advice, *self.caveats])


def gdpar_validity(
    fit: Fit,
    time: Any = None,
    tail: float = 0.05,
    alpha: float = 0.05,
    n_sim: int = 999,
    block: int | None = None,
    seed: Seed = None,
    *,
    data: Any = None,
    coord: int | str | None = None,
) -> Validity:
    """Test, from the responses and without refitting, whether one reference suits all rows.

    HOM asks for no hidden subpopulations, REG for one regime over time, and CLOS that the most
    deviant rows belong to that regime. A row of weight 2 counts as two rows.

    Parameters
    ----------
    fit
        A fit of any path.
    time
        Each row's time, as numbers, dates or a column name. REG needs it.
    tail
        The share of the rows, by the size of their deviation, that CLOS calls extreme.
    alpha
        A p-value up to this is a caution, and one up to a fifth of it a failure.
    n_sim
        Simulations for each p-value; at least 10/alpha − 1, so that a test can fail.
    block
        For REG under serial dependence: how many consecutive rows depend on each other. By default
        it follows from the residuals' autocorrelation.
    seed
        A whole number or NumPy generator, to repeat the result.
    data
        The fit's table, needed only to look up a ``time`` that the model does not use.
    coord
        With several outcomes, the one to test, by name or counted from 1.
    """
    require_fit("fit", fit)
    k, alpha = coordinate(fit, coord), checks.level(alpha, "alpha")
    if checks.level(tail, "tail") > 0.5:
        checks.reject("tail", tail, "a share of at most 0.5")
    n_sim = checks.count("n_sim", n_sim, math.ceil(2 * FAILING / alpha) - 1, MAX_SIMULATIONS)
    for name, value in (("block", block), ("data", data)):
        if time is None and value is not None:
            raise GdparInputError(f"`{name}` serves only with `time`.", argument=name)
    streams, source = checks.generator(seed).spawn(4), FitRows.of(fit, data)
    ranks = np.zeros(len(source.used), int) if time is None else source.ranks("time", time)
    order = _copies(source)
    order = order[np.argsort(ranks[order], kind="stable")]
    if block is not None:
        block = checks.count("block", block, high=max(1, len(order) // FEWEST))
    rows, family = replace(source.rows, weights=None).take(order), fit.problem.model.families[k]
    if isinstance(family, Categorical):
        raise GdparUnsupportedFeatureError(
            "The conditions are about one predictor, and levels without an order have several. "
            'Fit a level against the rest with family="bernoulli" or "binomial", and test that.'
        )
    is_binary = family.binary or bool(family.needs_trials and np.all(rows.trials == 1))
    with single_blas_thread():
        evidence = Evidence.of(fit, rows, k, streams[0])
        tests = Conditions(evidence, n_sim)
        hom = tests.homogeneity(family, is_binary, rows.index, streams[1])
        reg = Finding(reason="Pass `time` to test it.")
        if time is not None:
            reg = tests.regularity(ranks[order], block, streams[2])
        clos = tests.closure(tail, streams[3])
    table = _table({"HOM": hom, "REG": reg, "CLOS": clos}, alpha)
    once = np.unique(order, return_index=True)[1]  # each row's first copy, in the data's order
    extremes, caveats = None, list(CAVEATS)
    if not clos.reason:
        extreme, tested = clos.detail
        deviations = {"deviation": tested.deviation, "residual": tested.residual}
        extremes = pd.DataFrame(deviations, rows.index).iloc[once[extreme[once]]]
        if evidence.straightened:
            caveats.append(BENT if tested is evidence else STRAIGHT)
    return Validity(
        table,
        _overall(list(table["verdict"])),
        hom.detail and replace(hom.detail, memberships=hom.detail.memberships.iloc[once]),
        None if reg.reason else source.column("time", time).iloc[order[reg.detail]],
        extremes,
        len(order),
        alpha,
        tuple(caveats),
    )


def _copies(source: FitRows) -> Array:
    """The position of each used row, as often as its weight says. Rows without trials go."""
    rows = source.rows
    weights = rows.counts * (1 if rows.trials is None else rows.trials > 0)
    if (weights % 1).any():
        raise GdparUnsupportedFeatureError(
            "The tests count a row as often as its weight says, so the weights must be whole "
            f"numbers; one is {weights[weights % 1 > 0][0]:g}. Test a fit without them."
        )
    remedy = "Test a fit to a sample of them."
    limits.check_limit(int(weights.sum()), MAX_ROWS, "The tests", "rows, by weight", remedy)
    return np.repeat(np.arange(len(rows)), weights.astype(int))


def _table(findings: dict[str, Finding], alpha: float) -> pd.DataFrame:
    rows = []
    for name, found in findings.items():
        verdict, advice = "pass", ""
        if found.reason:
            verdict, advice = "not tested", found.reason
        elif found.p <= alpha:
            verdict, advice = "fail" if found.p <= alpha / FAILING else "caution", ADVICE[name]
        rows.append((name, found.statistic, found.p, verdict, advice))
    return pd.DataFrame(rows, columns=["condition", "statistic", "p", "verdict", "advice"])


def _overall(verdicts: list[str]) -> str:
    if "fail" in verdicts or verdicts.count("caution") > 1:
        return "invalid"
    if "caution" in verdicts:
        return "conditionally valid"
    return "valid" if "pass" in verdicts else "not tested"
