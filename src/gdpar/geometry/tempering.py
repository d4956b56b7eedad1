"""Non-reversible parallel tempering (Syed and others, 2022), with every rung in one array.

Rung k samples p^β q^(1 − β). The reference q is a mixture of the modes that were found and one
broad normal, and is drawn from exactly. The swaps correct its weights and shapes.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.geometry.adaptation import DualAverage, matrix_power
from gdpar.geometry.hmc import Tick, Trace, record
from gdpar.geometry.modes import ModeMixture
from gdpar.geometry.target import Point, Target
from gdpar.geometry.transition import Report, Tuning, transition

RUNGS = 6  # besides the reference
BROAD_WEIGHT = 0.1
BROAD_SCALE = 3.0


def first_betas() -> Array:
    return np.linspace(1, 0, RUNGS + 1) ** 2


def typical_root(modes: ModeMixture) -> Array:
    """Of the modes' mean precision, so that a step which suits it suits the narrowest."""
    relative = np.linalg.solve(modes.roots, modes.roots[0])
    return modes.roots[0] @ matrix_power((relative.mT @ relative).mean(axis=0), -0.5)


def reference_of(modes: ModeMixture) -> ModeMixture:
    centre = modes.centres.mean(axis=0)
    pieces = np.vstack([modes.centres - centre, *modes.roots.mT]) / len(modes.weights) ** 0.5
    broad = BROAD_SCALE * np.asarray(np.linalg.qr(pieces, mode="r")).T
    weights = (modes.weights + 1 / len(modes.weights)) / 2 * (1 - BROAD_WEIGHT)
    return ModeMixture(
        np.vstack([modes.centres, centre]),
        np.concatenate([modes.roots, broad[None]]),
        np.append(weights, BROAD_WEIGHT),
    )


@dataclass
class Ladder:
    """The state of all rungs: ``theta`` is (rungs, chains, dim), with the target's own first."""

    target: Target
    reference: ModeMixture
    theta: Array
    betas: Array
    steps: Array

    def _tempered(self) -> Target:
        beta = np.repeat(self.betas[:-1], self.theta.shape[1])

        def both(theta: Array) -> tuple[Array, Array]:
            own, (base, slope) = self.target.at(theta), self.reference.evaluate(theta)
            grad = beta[:, None] * own.grad + (1 - beta[:, None]) * slope
            return beta * own.log_prob + (1 - beta) * base, grad

        return replace(self.target, both=both, grad_log_prob=lambda theta: both(theta)[1])

    def sweep(self, tuning: Tuning, generator: np.random.Generator) -> tuple[Point, Report, Array]:
        """Move every rung, then swap. Returns the first rung and each pair's rejection rate."""
        _, chains, dim = self.theta.shape
        tempered = self._tempered()
        tuning = replace(tuning, step=np.repeat(self.steps, chains)[:, None])
        moved, report = transition(
            tempered, tempered.at(self.theta.reshape(-1, dim)), tuning, generator
        )
        flat = np.vstack([moved.theta, self.reference.draw(chains, generator)])
        with np.errstate(all="ignore"):
            point = self.target.at(flat)
            excess = point.log_prob - self.reference.evaluate(flat)[0]
        excess[~(np.isfinite(excess) & np.isfinite(point.grad).all(axis=1))] = -np.inf
        order, rejection = np.arange(len(flat)).reshape(-1, chains), np.empty(RUNGS)
        for first in (1, 0):
            cold, hot = order[first:-1:2], order[first + 1 :: 2]
            width = -np.diff(self.betas)[first::2, None]
            chance = np.exp(np.minimum(width * (excess[hot] - excess[cold]), 0))
            swap = generator.random(chance.shape) < chance
            cold[swap], hot[swap] = hot[swap], cold[swap]
            rejection[first::2] = 1 - chance.mean(axis=1)
        self.theta = flat[order[:-1]]
        return Point(*(values[order[0]] for values in point)), report, rejection

    def respace(self, rejection: Array) -> None:
        """Place the rungs so that every pair rejects equally often."""
        barrier = np.r_[0, np.cumsum(rejection + 0.01)]
        self.betas = np.interp(np.linspace(0, barrier[-1], RUNGS + 1), barrier, self.betas)


def run_ladder(
    ladder: Ladder,
    tuning: Tuning,
    warmup: int,
    delta: float | None,
    n_iter: int,
    generator: np.random.Generator,
    tick: Tick,
) -> Trace:
    """Tune the spacing and, for a ``delta``, each rung's step; then keep the first rung's draws."""
    chains, average = ladder.theta.shape[1], DualAverage(np.log(ladder.steps))
    rejections, history, early = [], [], 0
    for done in range(1, warmup + n_iter + 1):
        point, report, rejection = ladder.sweep(tuning, generator)
        tick()
        if done > warmup:
            own = {name: getattr(report, name)[:chains] for name in Report._fields[:-1]}
            history.append((point, report._replace(**own)))
            continue
        early += report.divergent[:chains].sum()
        rejections.append(rejection)
        if done % math.ceil(warmup / 5) == 0 and done < 0.7 * warmup:
            ladder.respace(np.mean(rejections, axis=0))
            rejections = []
        if delta is not None:
            shortfall = delta - report.accept_stat.reshape(RUNGS, chains).mean(axis=1)
            steps = average.update(shortfall, tuning.duration / 2)
            ladder.steps = np.exp(np.asarray(average.mean)) if done == warmup else steps
    return {**record(history), "warmup_divergent": np.array(early)}
