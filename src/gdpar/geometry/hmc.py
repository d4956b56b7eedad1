"""The sampling loop and its result."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar._util.display import Displayed, View
from gdpar.errors import GdparInputError
from gdpar.geometry.adaptation import Adaptation
from gdpar.geometry.metric import Metric
from gdpar.geometry.target import Point, Target, position
from gdpar.geometry.transition import Report, Tuning, transition
from gdpar.mcmc.convergence import Diagnostics, diagnose, efmi
from gdpar.mcmc.mixing import mixing

Tick = Callable[[], None]  # called between transitions; it may raise to stop the work
Trace = dict[str, Array]  # `draws` and `STATS`, each (chains, draws, ...)
CANDIDATES = 25
STATS = ("lp", *Report._fields)
REMEDY = "Use gdpar_geom_orchestrate, which also lengthens a run that needs it."


class NoStartError(GdparInputError):
    """No point of positive density was found."""


def record(history: list[tuple[Point, Report]]) -> Trace:
    columns = zip(*(point[:2] + report for point, report in history), strict=True)
    names = ("draws", *STATS)
    trace = {name: np.array(column) for name, column in zip(names, columns, strict=True)}
    trace["n_leapfrog"] = np.broadcast_to(trace["n_leapfrog"][:, None], trace["lp"].shape)
    return {name: np.ascontiguousarray(column.swapaxes(0, 1)) for name, column in trace.items()}


def run_chains(
    target: Target,
    point: Point,
    tuning: Tuning,
    adaptation: Adaptation,
    n_iter: int,
    generator: np.random.Generator,
    tick: Tick = lambda: None,
) -> tuple[Trace, Tuning]:
    """Warm up, then keep ``n_iter`` draws. The trace also has the total ``warmup_divergent``."""
    tuning, early = adaptation.start(target, point, tuning, generator), 0
    for _ in range(adaptation.length):
        point, report = transition(target, point, tuning, generator)
        tuning = adaptation.update(target, point, report, tuning, generator)
        early += report.divergent.sum()
        tick()
    history = []
    for _ in range(n_iter):
        point, report = transition(target, point, tuning, generator)
        history.append((point, report))
        tick()
    return {**record(history), "warmup_divergent": np.array(early)}, tuning


def is_possible(point: Point) -> Array:
    return np.isfinite(point.log_prob) & np.isfinite(point.grad).all(axis=-1)


def disperse(target: Target, centre: Array, chains: int, generator: np.random.Generator) -> Point:
    """Starts within 2 of ``centre``, or nearer if there is no density there.

    Each is the best of a few. A chain that starts high on a steep wall falls into the narrowest
    part of the target, and is slow to leave it.
    """
    for radius in 2 * 0.5 ** np.maximum(np.arange(50) - 3, 0):
        shifts = generator.uniform(-radius, radius, (chains, CANDIDATES, target.dim))
        with np.errstate(all="ignore"):
            found = target.at((centre + shifts).reshape(-1, target.dim))
        density = np.where(is_possible(found), found.log_prob, -np.inf).reshape(chains, -1)
        if np.isfinite(density).any(axis=1).all():
            best = density.argmax(axis=1) + CANDIDATES * np.arange(chains)
            return Point(*(values[best] for values in found))
    raise NoStartError(
        f"The log density or its gradient is not finite anywhere near {centre.tolist()!s:.80}. "
        "Give a starting point (`init` or `reference`) that has positive density."
    )


def starting_point(target: Target, init: Any, chains: int, generator: np.random.Generator) -> Point:
    if init is None:
        return disperse(target, np.zeros(target.dim), chains, generator)
    shape = (chains, target.dim)
    expected = f"{target.dim} finite numbers, or such a row for each of {chains} chains"
    theta = checks.numbers("init", init, expected, lambda a: a.ndim < 2 or a.shape == shape)
    if theta.ndim < 2:
        theta = np.tile(position("init", init, target.dim), (chains, 1))
    with np.errstate(all="ignore"):
        point = target.at(theta)
    if not is_possible(point).all():
        checks.reject("init", init, "a point where the log density and its gradient are finite")
    return point


def ebfmi(energy: Array) -> float:
    """The least over the chains; NaN for a single draw or a constant energy."""
    return float(efmi(energy).min())


@dataclass(frozen=True, eq=False)
class Sample(Displayed):
    """Unconstrained ``draws`` (chains, draws, dim) and the sampler's ``stats`` (chains, draws).

    Every statistic but ``n_divergent_warmup`` is of the kept draws. ``L`` is the mean length. The
    run sampled the ``target`` with the ``metric`` and the step ``epsilon``; ``metric_type`` says
    whether the metric depends on the position. ``accept_rate``, ``n_divergent``, ``energy`` and
    ``ebfmi`` describe the transitions, and ``diagnostics`` judges them as for a fit.
    ``missed`` describes a part of the target that chains which agree were found to have missed.
    """

    target: Target
    draws: Array
    stats: dict[str, Array]
    metric: Metric
    epsilon: float
    n_divergent_warmup: int
    missed: str | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, target: Target, trace: Trace, metric: Metric, step: Any, **more: Any) -> Any:
        stats, early = {name: trace[name] for name in STATS}, int(trace["warmup_divergent"])
        return cls(target, trace["draws"], stats, metric, float(step), early, **more)

    @property
    def accept_rate(self) -> float:
        return float(self.stats["accepted"].mean())

    @property
    def n_divergent(self) -> int:
        return int(self.stats["divergent"].sum())

    @property
    def energy(self) -> Array:
        return self.stats["energy"]

    @property
    def ebfmi(self) -> float:
        return ebfmi(self.energy)

    @property
    def L(self) -> float:
        return float(self.stats["n_leapfrog"].mean())

    @property
    def metric_type(self) -> str:
        return "position_dependent" if self.metric.position_dependent else "euclidean_constant"

    @property
    def diagnostics(self) -> Diagnostics:
        table = mixing(np.moveaxis(self.draws, 2, 0))
        found = diagnose(self.target.param_names, table, self.stats, 1)
        faults = [message.split(". ")[0] for message in found.messages]  # less a fit's remedies
        faults += [f"The chains missed {self.missed}"] * bool(self.missed)
        return replace(found, messages=tuple(f"{fault}. {REMEDY}" for fault in faults))

    def to_frame(self) -> pd.DataFrame:
        """The draws by chain and draw; on the constrained scale if the target has one."""
        table = self.target.table(self.draws.reshape(-1, self.target.dim))
        levels = [range(size) for size in self.draws.shape[:2]]
        return table.set_axis(pd.MultiIndex.from_product(levels, names=["chain", "draw"]))

    def summary(self) -> pd.DataFrame:
        """Moments, quantiles, R-hat and effective sample sizes for the columns of `to_frame`."""
        table = self.to_frame()
        columns = mixing(table.to_numpy().T.reshape(-1, *self.draws.shape[:2]))
        return pd.DataFrame(columns, index=table.columns.rename("variable"))

    def _view(self) -> View:
        names = ("epsilon", "L", "accept_rate", "n_divergent", "ebfmi")
        fields = {
            "metric": self.metric.metric_kind,
            "draws": "{} chains of {:,}".format(*self.draws.shape[:2]),
            **{name: getattr(self, name) for name in names},
        }
        return View("Geometric HMC", fields, {"": self.summary()}, self.diagnostics.messages)


def check_size(chains: int, n_iter: int, dim: int) -> None:
    cells = chains * n_iter * (dim + len(STATS))
    limits.check_result_size(cells, "The draws", "Ask for fewer draws.")
