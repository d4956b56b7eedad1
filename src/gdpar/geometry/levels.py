"""The samplers that the orchestrator chooses among, each run in segments from an explicit state."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparUnsupportedFeatureError
from gdpar.geometry.adaptation import Adaptation, Mass
from gdpar.geometry.budget import Budget
from gdpar.geometry.flow import Affine, Flow
from gdpar.geometry.gp_fisher import gdpar_geom_metric_gp_fisher
from gdpar.geometry.hmc import Tick, run_chains
from gdpar.geometry.journal import Arrays
from gdpar.geometry.learning import CostlyFisher, distinct
from gdpar.geometry.masses import MAX_CURVED_DIM, FisherMass, MassField, SoftAbsMass, matrix_field
from gdpar.geometry.metric import Euclidean, Metric
from gdpar.geometry.modes import ModeMixture
from gdpar.geometry.riemannian import Relativistic, Riemannian
from gdpar.geometry.subriemannian import gdpar_geom_metric_subriemannian
from gdpar.geometry.target import FD_STEP, Target
from gdpar.geometry.tempering import (
    RUNGS,
    Ladder,
    first_betas,
    reference_of,
    run_ladder,
    typical_root,
)
from gdpar.geometry.transition import Tuning

# In the order in which they are tried when no diagnosis points to one.
LEVELS = (
    "euclidean_dense",
    "reparametrised",
    "tail_transform",
    "riemannian",
    "relativistic",
    "sub_riemannian",
    "tempering",
    "euclidean_diagonal",
)
LEVEL_FOR = {
    "isotropic": "euclidean_diagonal",
    "anisotropic": "euclidean_dense",
    "quasi_deterministic": "euclidean_dense",
    "flat_direction": "euclidean_dense",
    "funnel": "reparametrised",
    "heavy_tails": "tail_transform",
    "boundary": "euclidean_dense",
    "multimodal": "tempering",
    "unknown": "euclidean_dense",
}
LEARNED = ("reparametrised", "tail_transform")
IMPLICIT_STEPS = 64
SOLVER = {"fp_tol": 1e-6, "fp_max": 40}
SITES = 60


@dataclass(frozen=True, eq=False)
class Job:
    """The target to sample, and what the user knows about it."""

    target: Target
    fisher: Callable[[Array], Any] | None
    reference: Array | None
    speed: float
    rest_mass: float
    alpha: float


@dataclass(frozen=True, eq=False)
class Knowledge:
    """From earlier runs: draws (chains, draws, dim), a root of their covariance, and the modes."""

    draws: Array
    root: Array
    modes: ModeMixture

    def starts(self, chains: int) -> Array:
        """The latest draws, from as many different chains as there are."""
        latest = self.draws[:, ::-5].swapaxes(0, 1).reshape(-1, len(self.root))
        return np.resize(latest, (chains, len(self.root)))


@dataclass(frozen=True, eq=False)
class Level:
    """HMC in the coordinates of ``flow``, learning a ``mass`` or with a fixed ``metric``.

    With a ``reference`` it is tempered. A state is the arrays ``theta``, ``step``, ``duration``
    and ``root``, and when tempered ``betas``.
    """

    target: Target
    flow: Flow
    mass: Mass = None
    metric: Metric | None = None
    reference: ModeMixture | None = None

    def first_state(self, known: Knowledge, budget: Budget) -> Arrays:
        theta, step = self.flow.inverse(known.starts(budget.chains)), np.array(budget.epsilon)
        root = np.eye(len(known.root)) if self.flow.layers else known.root
        if self.mass == "diagonal":
            root = np.linalg.norm(root, axis=1)
        state = {"theta": theta, "step": step, "duration": np.array(math.pi), "root": root}
        if self.reference is not None:
            state["theta"], state["step"] = np.tile(theta, (RUNGS, 1, 1)), np.full(RUNGS, step)
            state["betas"] = first_betas()
        return state

    def metric_at(self, state: Arrays) -> Metric:
        return self.metric or Euclidean(state["root"])

    def run(
        self,
        state: Arrays,
        plan: tuple[int, int, float],
        budget: Budget,
        generator: np.random.Generator,
        tick: Tick,
    ) -> Arrays:
        """A trace, with its draws in θ, and the next state. ``plan`` is (warm-up, draws, delta)."""
        (warmup, n_iter, delta), metric = plan, self.metric_at(state)
        cap = (
            min(budget.max_steps, IMPLICIT_STEPS) if metric.position_dependent else budget.max_steps
        )
        step, aim = float(state["step"].flat[0]), delta if budget.tune_epsilon else None
        tuning = Tuning(metric, step, float(state["duration"]), budget.L, max_steps=cap)
        if self.reference is not None:
            ladder = Ladder(
                self.target, self.reference, state["theta"], state["betas"], state["step"]
            )
            trace = run_ladder(ladder, tuning, warmup, aim, n_iter, generator, tick)
            return (
                state | trace | {"theta": ladder.theta, "betas": ladder.betas, "step": ladder.steps}
            )
        target = self.flow.pull_back(self.target)
        adaptation = Adaptation(warmup, self.mass, aim, cap, budget.tune_iter, max(8, warmup // 4))
        point = target.at(state["theta"])
        trace, tuning = run_chains(target, point, tuning, adaptation, n_iter, generator, tick)
        return trace | {
            "draws": self.flow.forward(trace["draws"])[0],
            "theta": trace["draws"][:, -1],
            "step": np.array(tuning.step),
            "duration": np.array(tuning.duration),
            "root": getattr(tuning.metric, "root", state["root"]),
        }


def build_level(name: str, job: Job, known: Knowledge) -> Level:
    """A `LEARNED` level starts as the dense one, until it is given its flow."""
    target = job.target
    if name.startswith("euclidean"):
        return Level(target, Flow(), "dense" if name == "euclidean_dense" else "diagonal")
    if name == "tempering":
        metric = Euclidean(typical_root(known.modes))
        return Level(target, Flow(), metric=metric, reference=reference_of(known.modes))
    if name not in ("sub_riemannian", "tail_transform") and target.dim > MAX_CURVED_DIM:
        raise GdparUnsupportedFeatureError(f"it is limited to {MAX_CURVED_DIM} coordinates")
    if name in LEARNED:
        return Level(target, Flow(), "dense")
    return _curved_level(name, job, known)


def _curved_level(name: str, job: Job, known: Knowledge) -> Level:
    """These run in whitened coordinates, where one alpha and one floor suit any target."""
    target = job.target
    centre = np.median(known.draws, axis=(0, 1))
    flow = Flow((Affine(centre, known.root),))
    whitened, fisher = flow.pull_back(target), None
    if job.fisher is not None:
        given = matrix_field("fisher", job.fisher, target.dim)

        def fisher(z: Array) -> Array:
            return known.root.T @ given(flow.forward(z)[0]) @ known.root

    if name == "sub_riemannian":
        if fisher is None:
            raise GdparUnsupportedFeatureError("it needs `fisher`")
        at = flow.inverse(centre if job.reference is None else job.reference)
        return Level(target, flow, metric=gdpar_geom_metric_subriemannian(whitened, fisher, at))
    field: MassField = SoftAbsMass(whitened, job.alpha, 1e-8, FD_STEP)
    curvature = "softabs"
    if fisher is not None and isinstance(job.fisher, CostlyFisher):
        sites = flow.inverse(distinct(known.draws, SITES))
        surrogate = gdpar_geom_metric_gp_fisher(
            whitened, fisher, sites, nugget=0.01, alpha=job.alpha
        )
        field, curvature = surrogate.field, "gp_fisher"
    elif fisher is not None:
        field, curvature = FisherMass(fisher, None, 1e-8, FD_STEP), "fisher"
    curved = Riemannian(field, target.dim, curvature)
    if name == "relativistic":
        curved = Relativistic(
            field, target.dim, curvature, speed=job.speed, rest_mass=job.rest_mass
        )
    return Level(target, flow, metric=replace(curved, **SOLVER))  # type: ignore[arg-type]
