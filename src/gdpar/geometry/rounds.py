"""One round of the orchestrator: prepare a level, probe it, and run it until it passes or fails."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparUnsupportedFeatureError
from gdpar.geometry.adaptation import ADAPT_DELTA, covariance_root, thinned
from gdpar.geometry.budget import Budget, Criteria
from gdpar.geometry.flow import Flow
from gdpar.geometry.flow_fit import fit_flow
from gdpar.geometry.gate import Gate, measure
from gdpar.geometry.hmc import STATS, Sample, Tick
from gdpar.geometry.journal import Arrays, Journal, Overrun
from gdpar.geometry.levels import LEARNED, Job, Knowledge, Level, build_level
from gdpar.geometry.modes import ModeMixture, find_modes, visits_all
from gdpar.geometry.riemannian import MetricError
from gdpar.geometry.unseen import with_unseen

CAREFUL_DELTAS = (0.95, 0.99)
REFITS = 6
EASY_STEPS = 5  # a mean trajectory that no further flow would shorten much
PROBE_DIVERGENT = 0.03  # more than a shorter step is likely to cure


@dataclass(eq=False)
class Round:
    """``gate`` judges ``trace``, the latest run. ``reason`` says what cut the round short."""

    name: str
    job: Job
    known: Knowledge
    journal: Journal
    criteria: Criteria
    level: Level | None = None
    trace: Arrays = field(default_factory=dict)
    gate: Gate | None = None
    probe_gate: Gate | None = None
    full_gate: Gate | None = None
    reason: str | None = None

    @property
    def budget(self) -> Budget:
        return self.journal.budget

    @property
    def resolved(self) -> bool:
        return self.full_gate is not None and self.full_gate.passed

    @property
    def sample(self) -> Sample:
        assert self.level is not None
        metric, step = self.level.metric_at(self.trace), self.trace["step"].flat[0]
        return Sample.of(self.job.target, self.trace, metric, step)

    def play(self) -> None:
        try:
            level = self.level = build_level(self.name, self.job, self.known)
        except GdparUnsupportedFeatureError as error:
            self.reason = str(error)
            return
        try:
            gate = self._reparametrise(level) if self.name in LEARNED else self._probe(level)
            self.probe_gate = gate.against(self._lenient())
            if self.probe_gate.passed:
                self._complete()
        except (Overrun, MetricError) as error:
            self.reason = str(error)

    def _run(self, level: Level, state: Arrays, plan: tuple[int, int, float]) -> Arrays:
        b = self.budget
        # A saved run is of no use once the density has changed where the chains go.
        visited = np.vstack([self.known.draws[:, -1], self.known.modes.centres])
        with np.errstate(all="ignore"):
            density = [f"{value:.11e}" for value in self.job.target.log_prob(visited)]
        settings = [
            self.name,
            density,
            *plan,
            b.chains,
            b.epsilon,
            b.L,
            b.max_steps,
            b.tune_epsilon,
            b.tune_iter,
        ]
        return self.journal.step(
            settings, lambda *rest: level.run(state, plan, b, *rest), self.job.target
        )

    def _keep(self, trace: Arrays) -> Gate:
        self.trace, gate = trace, measure(self.job.target, trace, self.known.modes)
        self.gate = gate.against(self.criteria, self.budget.hysteresis)
        return self.gate

    def _probe(self, level: Level) -> Gate:
        plan = (self.budget.probe_warmup, self.budget.probe_iter, ADAPT_DELTA)
        trace = self._run(level, level.first_state(self.known, self.budget), plan)
        self.level = level
        return self._keep(trace)

    def _lenient(self) -> Criteria:
        """A probe is too short to pass. It must show that the longest run could."""
        c, b = self.criteria, self.budget
        return replace(
            c,
            rhat_high=max(c.rhat_high, 1.5),
            ess_low=c.ess_low * min(b.probe_iter / max(b.max_iter, b.full_iter), 0.1),
            divergent_rate_high=max(c.divergent_rate_high, PROBE_DIVERGENT),
            edge_accept_low=0.0,
            ebfmi_low=c.ebfmi_low * 0.75,
        )

    def _reparametrise(self, level: Level) -> Gate:
        """Each flow lets the chains reach further, and what they see there improves the next."""
        if self.known.draws.shape[1] < 2:  # no pilot ran
            self._probe(level)
            self.known = replace(self.known, draws=self.trace["draws"])
        for done in range(1, REFITS + 1):
            self.known = replace(self.known, draws=_settled(self.known.draws))
            flow = Flow.from_arrays(self.journal.step(["flow", self.name], self._learn))
            gate = self._probe(replace(level, flow=flow))
            self.known = replace(self.known, draws=self.trace["draws"])
            is_easy = not gate.divergent_rate and self.trace["n_leapfrog"].mean() < EASY_STEPS
            is_usable = (
                done > (self.name == "reparametrised") + bool(flow.layers)
                and gate.against(self._lenient()).passed
            )
            if gate.rhat < 1.1 and (is_easy or is_usable):
                break
        return gate

    def _learn(self, generator: np.random.Generator, tick: Tick) -> Arrays:
        seen = thinned(self.known.draws).reshape(-1, self.job.target.dim)
        return fit_flow(self.job.target, seen, tick, self.name == "reparametrised").to_arrays()

    def _complete(self) -> None:
        """Extend a run that lacks only length; restart one that diverges with a shorter step."""
        assert self.level is not None
        budget, delta = self.budget, ADAPT_DELTA
        careful = list(CAREFUL_DELTAS) if budget.tune_epsilon else []
        trace = self._run(self.level, self.trace, (budget.full_warmup, budget.full_iter, delta))
        while (gate := self._keep(trace)).reasons:
            self.full_gate, length = gate, trace["draws"].shape[1]
            is_rough = not {"divergent_rate", "edge_accept"}.isdisjoint(gate.reasons)
            is_walled = delta > ADAPT_DELTA and "edge_accept" in gate.reasons
            if is_rough and careful and not is_walled:
                delta, warmup = careful.pop(0), max(budget.full_warmup, budget.tune_iter)
                trace = self._run(self.level, trace, (warmup, budget.full_iter, delta))
                continue
            growth = self.criteria.ess_low * (1 + budget.hysteresis) / max(gate.ess, 1)
            lacks_length = set(gate.reasons) <= {"rhat", "ess_bulk", "ess_tail"}
            if not lacks_length or length * max(growth / 2, 1) >= budget.max_iter:
                break
            extra = min(
                math.ceil(length * np.clip(1.3 * growth - 1, 0.5, 2)), budget.max_iter - length
            )
            more = self._run(self.level, trace, (0, extra, delta))
            joined = {name: np.hstack([trace[name], more[name]]) for name in ("draws", *STATS)}
            trace = more | joined | {"warmup_divergent": trace["warmup_divergent"]}
        self.full_gate = self.gate = self._confirm(gate)

    def _confirm(self, gate: Gate) -> Gate:
        """Even chains that agree may have missed a mode, so search again from where they are."""
        before, draws = self.known.modes, self.trace["draws"]
        self.full_gate = None if gate.passed else gate  # in case the budget ends here

        def search(generator: np.random.Generator, tick: Tick) -> Arrays:
            starts, root = np.vstack([draws[:, -1], before.centres]), before.roots[0]
            if len(before.weights) == 1:
                root = covariance_root(self.job.target, draws, self.known.root)
            found, _, stalls = find_modes(self.job.target, starts, root, generator, tick)
            more = None
            if gate.passed and len(found.weights) <= len(before.weights):
                seen = found if len(before.weights) == 1 else before
                with np.errstate(all="ignore"):
                    more = with_unseen(self.job.target, seen, draws, stalls, generator, tick)
            return (more or found).to_arrays() | {"unseen": np.array(more is not None)}

        # Never read from a checkpoint: the target may have gained a mode where no chain went.
        result = self.journal.step(["modes", gate.passed], search, save=False)
        modes = ModeMixture.from_arrays(result)
        if len(modes.weights) > len(before.weights):
            self.known = replace(self.known, modes=modes)
            gate = self._keep(self.trace)
        elif self.name == "tempering":
            return gate  # it proposed every known mode, so one never visited has no mass
        if not result["unseen"] and visits_all(self.job.target, self.known.modes, draws):
            return gate
        return replace(gate, reasons=(*gate.reasons, "unvisited_mode"))


def _settled(draws: Array) -> Array:
    """The draws without any chain that is caught in a far narrower region than the widest."""
    with np.errstate(divide="ignore"):
        moves = np.linalg.svdvals(np.diff(draws, axis=1) / np.ptp(draws, axis=(0, 1)).clip(1e-300))
        width = np.log(moves).mean(axis=1)
    return draws[width >= width.max() - np.log(5)]
