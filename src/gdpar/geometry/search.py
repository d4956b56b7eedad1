"""The orchestrator's loop: pilots, then one level after another until a run passes the gate."""

from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar._util.progress import progress
from gdpar.geometry.adaptation import covariance_root
from gdpar.geometry.budget import Criteria
from gdpar.geometry.classify import classify
from gdpar.geometry.diagnostic import Diagnosis, conclude
from gdpar.geometry.hmc import NoStartError
from gdpar.geometry.journal import Exhausted, Journal, Overrun
from gdpar.geometry.levels import LEVELS, Job, Knowledge
from gdpar.geometry.modes import ModeMixture
from gdpar.geometry.pilot import Controls, Pilot, run_pilot
from gdpar.geometry.rounds import Round
from gdpar.geometry.signals import SIGNALS, shape_signals
from gdpar.geometry.sources import Bounds, Targets
from gdpar.geometry.target import Target

FIGURES = (
    "accept",
    "edge_accept",
    "divergent_rate",
    "ebfmi",
    "rhat",
    "ess_bulk",
    "ess_tail",
    "reasons",
)
LEDGER = ("round", "level", "diagnosis", "metric_ok", "probe_passed", "full_passed", "n_iter")


@dataclass(eq=False)
class Search:
    """``starts`` (chains, dim) are used if no pilot of the sampled target succeeds."""

    source: Targets
    job: Job
    starts: Array
    controls: Controls
    criteria: Criteria
    journal: Journal
    level_map: dict[str, str]
    pilots: dict[int, Pilot] = field(default_factory=dict)
    best: Round | None = None
    rows: list[dict[str, Any]] = field(default_factory=list)

    @property
    def diagnosis(self) -> Diagnosis:
        return conclude(self.source, self.pilots, self.controls, self.journal.seed)

    @property
    def ledger(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=[*LEDGER, *FIGURES, "seconds", "reason"])

    def run(self, sizes: tuple[int, ...], entry_level: str | None, verbose: bool) -> str:
        """Returns what ended the search."""
        with progress(self.journal.budget.max_rounds + 1, "Orchestrating", verbose) as bar:
            try:
                known = self._explore(sizes)
                bar.update()
                return self._climb(known, entry_level, bar.update)
            except Exhausted as limit:
                return str(limit)

    def _pilot(self, target: Target, bounds: Bounds, n: int | None) -> Pilot:
        given = self.job.reference
        reference = (
            given if given is not None and len(given) == target.dim else np.zeros(target.dim)
        )
        settings = ["pilot", n, asdict(self.controls), dict(bounds), fingerprint(target, reference)]
        try:
            work = partial(run_pilot, target, bounds, reference, self.controls)
            return self.journal.step(settings, work, target)
        except (Overrun, NoStartError):
            return {}

    def _explore(self, sizes: tuple[int, ...]) -> Knowledge:
        pilot = None
        for n in sizes:
            self.pilots[n] = self._pilot(self.source.at(n), self.source.bounds, n)
            if self.source.at(n) is self.job.target:
                pilot = self.pilots[n]
        if pilot is None:
            pilot = self._pilot(self.job.target, {}, None)
        if pilot:
            return Knowledge(pilot["draws"], pilot["root"], ModeMixture.from_arrays(pilot))
        root = np.eye(self.job.target.dim)
        return Knowledge(
            self.starts[:, None], root, ModeMixture(self.starts[:1], root[None], np.ones(1))
        )

    def _climb(self, known: Knowledge, entry_level: str | None, advance: Any) -> str:
        budget, pathology = self.journal.budget, self.diagnosis.pathology
        wish, untried, stalled = entry_level or self.level_map[pathology], list(LEVELS), 0
        for _ in range(budget.max_rounds):
            if not untried:
                return "every level"
            name = wish if wish in untried else untried[0]
            if len({name, *(row["level"] for row in self.rows)}) > budget.max_levels:
                return "max_levels"
            untried.remove(name)
            played = self._play(
                Round(name, self.job, known, self.journal, self.criteria), pathology
            )
            advance()
            if played.resolved:
                return "resolved"
            if played.gate is None:
                continue
            stalled = 0 if played is self.best else stalled + 1
            found_more = len(played.known.modes.weights) > len(known.modes.weights)
            if found_more and "tempering" not in untried:
                untried.append("tempering")
            if stalled >= budget.stall_limit and not found_more:
                return "stall_limit"
            known, pathology = self._review(played, replace(known, modes=played.known.modes))
            wish = self.level_map[pathology]
            if pathology == "multimodal" and wish not in untried and "tempering" in untried:
                wish = "tempering"
        return "max_rounds"

    def _play(self, played: Round, pathology: str) -> Round:
        began = self.journal.seconds
        try:
            played.play()
        except Exhausted as limit:
            played.reason = str(limit)
            raise
        finally:
            gate, rival = played.gate, self.best and self.best.gate
            if gate and (played.resolved or not rival or gate.score > rival.score):
                self.best = played
            passed = [stage and stage.passed for stage in (played.probe_gate, played.full_gate)]
            length = played.trace["draws"].shape[1] if gate else 0
            head = [len(self.rows) + 1, played.name, pathology, bool(played.level), *passed, length]
            row = dict(zip(LEDGER, head, strict=True)) | (asdict(gate) if gate else {"reasons": ()})
            self.rows.append(
                row | {"seconds": self.journal.seconds - began, "reason": played.reason}
            )
        return played

    def _review(self, played: Round, known: Knowledge) -> tuple[Knowledge, str]:
        """Learn from a failed run, and diagnose the target again from its draws."""
        draws, groups = played.trace["draws"], self.journal.budget.n_rediagnose
        if played.trace["accepted"].mean() < 0.1 or not np.abs(draws).max() < 1e100:
            return known, "unknown"
        if len(known.modes.weights) > 1:
            return known, "multimodal"
        generator, verdicts = self.journal.generator(), set()
        with np.errstate(all="ignore"):
            for part in np.array_split(draws, groups) if groups else ():
                found = shape_signals(self.job.target, part, known.root, generator)
                signals = {name: float(found[name]) for name in SIGNALS if name in found}
                verdicts.add(classify(signals, self.controls.thresholds).pathology)
            if played is self.best:
                root = covariance_root(self.job.target, draws, known.root)
                known = Knowledge(draws, root, ModeMixture(draws[:1, -1], root[None], np.ones(1)))
        return known, verdicts.pop() if len(verdicts) == 1 else "unknown"


def fingerprint(target: Target, reference: Array) -> list[str]:
    """The density at fixed points, which tells one problem's checkpoints from another's."""
    radii = np.array([0, 0.01, 1, 1, 1, 3, 10, 30, 100])[:, None]
    with np.errstate(all="ignore"):
        shifts = radii * np.random.default_rng(0).uniform(-1, 1, (len(radii), target.dim))
        point = target.at(reference + np.vstack([shifts, -shifts[-3:]]))
    return [f"{value:.11e}" for value in (*reference, *point.log_prob, *point.grad.sum(axis=1))]
