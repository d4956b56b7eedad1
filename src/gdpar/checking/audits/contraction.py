"""`gdpar_contraction_diagnostic`: do intervals narrow like 1/√n on subsamples of the data?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar._util.parallel import repeat
from gdpar.checking.audits import plots
from gdpar.checking.audits.identified import Identified
from gdpar.data.intake import as_table
from gdpar.data.rows import Rows
from gdpar.errors import GdparDiagnosticWarning, GdparInputError, GdparNumericalError, warn
from gdpar.mcmc.settings import read_settings
from gdpar.problem import Problem
from gdpar.results.fit import Fit, require_fit
from gdpar.results.refit import Refitter, require_sampler
from gdpar.results.tables import Statistics
from gdpar.spec.options import SAMPLER_ARGUMENTS

PARAMETRIC = (-0.6, -0.4)
LONGEST_REACH = 0.25  # a longer half-interval cannot tell the rate n^(-1/2) from n^(-1/4)
FEWEST_SIZES = 3
RUN = {"iter_warmup": None, "iter_sampling": 500, "chains": 2}  # the defaults


@dataclass(frozen=True, eq=False)
class ContractionReport(Displayed):
    """Slopes of log width on log n, with 95% intervals.

    ``table`` has each refit's median width, which the ``slope_`` fields and ``verdict`` describe.
    ``widths`` has its width for each parameter, and ``slopes`` a row for each parameter. A verdict
    is "consistent" (with −1/2), "faster", "slower" or "inconclusive". ``slope_estimate`` has the
    standard error ``slope_se`` and the interval ``slope_ci_lower`` to ``slope_ci_upper``. Widths
    are those of intervals with the probability ``level``, and ``warnings`` has the messages.
    """

    table: pd.DataFrame
    widths: pd.DataFrame
    slopes: pd.DataFrame
    slope_estimate: float
    slope_se: float
    slope_ci_lower: float
    slope_ci_upper: float
    verdict: str
    level: float
    warnings: tuple[str, ...]

    @property
    def flagged(self) -> tuple[str, ...]:
        """The parameters whose own intervals narrow at another rate."""
        return tuple(self.slopes.index[self.slopes["verdict"].isin(["faster", "slower"])])

    plot = plots.plot_contraction

    def _view(self) -> View:
        interval = f"{self.slope_ci_lower:.2f} to {self.slope_ci_upper:.2f}"
        fields = {"slope": f"{self.slope_estimate:.2f} ({interval})", "verdict": self.verdict}
        return View("Posterior contraction", fields, {"": self.slopes}, self.warnings)


def gdpar_contraction_diagnostic(
    fit: Fit,
    data: Any = None,
    sizes: Sequence[int] | None = None,
    replicates: int = 3,
    parameters: Sequence[str] | None = None,
    level: float = 0.95,
    iter_warmup: int | None = None,
    iter_sampling: int = 500,
    chains: int = 2,
    verbose: bool = True,
    *,
    seed: Seed = None,
    n_jobs: int | None = None,
    **sampler: Any,
) -> ContractionReport:
    """Refit on random subsamples, and regress the log width of intervals on log n.

    Refits keep the fit's estimator, columns and priors, and each group keeps its share of the
    rows. Wrong models also contract like 1/√n, so passing does not validate a model.

    Parameters
    ----------
    fit
        A fitted model.
    data
        The data of the fit. It is only checked, since the fit holds them.
    sizes
        At least three numbers of rows; by default five, from n/8 (at least 20) to n.
    replicates
        Refits for each size.
    parameters
        Labels, or stems such as ``"a"``; by default every reference, coefficient and dispersion
        that all rows inform.
    level
        The probability of the intervals whose width is measured.
    iter_warmup
        As for `gdpar`, for each refit; likewise ``iter_sampling`` and ``chains``.
    verbose
        Show progress.
    seed
        A whole number or NumPy generator, to repeat the subsamples and refits.
    n_jobs
        How many refits run at once; -1 uses every core.
    **sampler
        Other arguments of `gdpar` for the sampler, such as ``adapt_delta``.
    """
    require_fit("fit", fit)
    checks.arguments("gdpar_contraction_diagnostic()", sampler, SAMPLER_ARGUMENTS)
    sampler |= {"iter_warmup": iter_warmup, "iter_sampling": iter_sampling, "chains": chains}
    require_sampler(fit, {name: v for name, v in sampler.items() if v != RUN.get(name)})
    settings = read_settings(replace(fit.options, verbose=False, **sampler))
    level, replicates = checks.level(level), checks.count("replicates", replicates, 1, 1000)
    if data is not None:
        _require_same(fit, data)
    identified = Identified(fit.problem)
    positions = identified.choose(parameters)
    weights = fit.problem.rows.weights
    usable = np.arange(len(fit.problem.rows)) if weights is None else np.flatnonzero(weights)
    plan = [(n, r + 1) for n in _sizes(sizes, len(usable)) for r in range(replicates)]
    task = partial(
        _refit, fit.problem, fit._refitter(settings), identified, positions, usable, level
    )
    items = [n for n, _ in plan]
    results = repeat(task, items, seed=seed, n_jobs=n_jobs, description="Refits", verbose=verbose)
    return _report(plan, results, [identified.names[at] for at in positions], level)


def _require_same(fit: Fit, data: Any) -> None:
    design, own, table = fit.design, fit.problem.rows, as_table(data)
    if len(table) == len(design.kept) + len(design.dropped):
        table = table.iloc[design.kept]
    if len(table) == len(own):
        rows = design.rows(table, outcome=True, weights=own.weights, trials=own.trials)
        pairs = zip(_arrays(rows), _arrays(own), strict=True)
        if all(np.allclose(one, other, rtol=1e-9, atol=1e-9) for one, other in pairs):
            return
    raise GdparInputError(
        "`data` is not what the fit was made from. Leave it out: the fit holds its data.",
        argument="data",
    )


def _arrays(rows: Rows) -> list[Array]:
    found = [*(rows.y or ()), rows.group, *(x for slot in rows.slots for x in vars(slot).values())]
    found += [values for effect in rows.effects for values in (effect.index, effect.loadings)]
    return [values for values in found if values is not None]


def _sizes(given: Any, n: int) -> list[int]:
    if given is None:
        found = np.geomspace(min(max(20, math.ceil(n / 8)), n), n, 5).round().astype(int).tolist()
    elif isinstance(given, str) or not np.iterable(given):
        checks.reject("sizes", given, "a list of numbers of rows")
    else:
        found = [checks.count("sizes", size, 5, n) for size in given]
    if len(found := sorted(set(found))) < FEWEST_SIZES:
        checks.reject("sizes", given, f"at least {FEWEST_SIZES} different numbers from 5 to {n}")
    return found


def _subsample(group: Array | None, usable: Array, n: int, stream: np.random.Generator) -> Array:
    """Evenly spaced positions among rows shuffled within groups, so each keeps its share."""
    order = stream.permutation(usable)
    if group is not None:
        order = order[np.argsort(group[order], kind="stable")]
    return np.sort(order[(np.arange(n) * len(order) + stream.integers(len(order))) // n])


def _refit(
    problem: Problem,
    refitter: Refitter,
    identified: Identified,
    positions: list[int],
    usable: Array,
    level: float,
    n: int,
    generator: np.random.Generator,
) -> tuple[Array | None, str | None]:
    """The widths of one refit's intervals, or None and why it failed."""
    rows = problem.rows.take(_subsample(problem.rows.group, usable, n, generator))
    try:
        draws, messages = refitter(replace(problem, rows=rows), generator)
    except GdparNumericalError as error:
        return None, str(error)
    values = identified.draws(draws.values, positions)
    lower, _, upper = Statistics(level, None)(values).T
    return upper - lower, next(iter(messages), None)


def _report(
    plan: list[tuple[int, int]],
    results: list[tuple[Array | None, str | None]],
    names: list[str],
    level: float,
) -> ContractionReport:
    notes, failures, kept = [], [], {}
    for (n, replicate), (found, message) in zip(plan, results, strict=True):
        if found is None:
            failures.append(f"Refit {replicate} on {n} rows failed. {message}")
        else:
            kept[n, replicate] = found
            notes += [f"Refit {replicate} on {n} rows: {message}"] if message else []
    if len({n for n, _ in kept}) < FEWEST_SIZES:
        raise GdparNumericalError(f"Too few sizes could be refitted for a slope. {failures[0]}")
    if failures:
        warn(GdparDiagnosticWarning(f"{len(failures)} refits were left out. {failures[0]}"))
    index = pd.MultiIndex.from_tuples(kept, names=["n", "replicate"])
    widths = pd.DataFrame(list(kept.values()), index=index, columns=names)
    n, median = index.get_level_values("n").to_numpy(), widths.median(axis=1)
    overall = rates(n, median.to_frame()).iloc[0]
    slopes = rates(n, widths).rename_axis("variable")
    table = median.rename("median_width").reset_index()
    slope, se, lower, upper, verdict = overall
    found_notes = (*failures, *notes)
    return ContractionReport(
        table, widths, slopes, slope, se, lower, upper, verdict, level, found_notes
    )


def rates(n: Array, widths: pd.DataFrame) -> pd.DataFrame:
    """Least squares of each column's logarithm on log n, with a t interval and a verdict."""
    x = np.log(n) - np.log(n).mean()
    y = np.log(widths.where(widths > 0).to_numpy())  # a fixed reference has no width
    y = y - y.mean(axis=0)
    slope, degrees = x @ y / (x @ x), len(x) - 2
    se = np.sqrt(np.square(y - np.outer(x, slope)).sum(axis=0) / degrees / (x @ x))
    reach = stdtrit(degrees, 0.975) * se
    lower, upper = slope - reach, slope + reach
    cases = [upper < PARAMETRIC[0], lower > PARAMETRIC[1], reach <= LONGEST_REACH]
    verdict = np.select(cases, ["faster", "slower", "consistent"], "inconclusive")
    columns = {"slope": slope, "se": se, "lower": lower, "upper": upper, "verdict": verdict}
    return pd.DataFrame(columns, index=widths.columns)
