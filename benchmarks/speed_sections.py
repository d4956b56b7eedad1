"""The sections of the benchmark. Each asks for its jobs and yields Markdown."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from speed_job import Job, Result
from speed_runner import BAMBI, Runner
from speed_workloads import MODELS, WORKLOADS

# Model, rows, groups, and what grows tenfold. More groups bring their rows with them.
GROWTH = (
    ("million", 100_000, 0, "rows"),
    ("bernoulli", 10_000, 0, "rows"),
    ("poisson", 5000, 50, "rows"),
    ("poisson", 5000, 50, "groups"),
    ("groups", 5000, 500, "groups"),
)
AFTER = ("predict", "log_lik", "loo", "replicates")


def table(title: str, header: str, rows: Iterable[Iterable[Any]]) -> str:
    names = header.split("|")
    lines = [names, ["---"] * len(names), *([_cell(value) for value in row] for row in rows)]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value
    if np.isnan(value):
        return "–"
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.3g}"


def _figure(result: Result, name: str) -> float:
    return result.get(name, np.nan)


def _job(options: Namespace, task: str, name: str, rows: int = 0, groups: int = 0) -> Job:
    """gdpar's job for a model, at its own size unless one is given."""
    model = MODELS[name]
    rows, groups = rows or model.rows, groups or model.groups
    if model.simulate:
        rows = max(round(rows * options.scale), 30, 3 * model.covariates)
        groups = groups and max(round(groups * options.scale), 5)
    return Job(task, name, "gdpar", rows, groups, options.seed, options.draws, 4, options.repeats)


def _size(job: Job) -> str:
    return f"{job.rows:,}" + (f" in {job.groups:,} groups" if job.groups else "")


def _peer_jobs(options: Namespace, ours: Job) -> list[Job]:
    model = MODELS[ours.model]
    tools = list(BAMBI) if model.bambi_family else []
    # bambi takes several outcomes only when they are stacked, so both kinds of peer run.
    if not model.bambi_family or len(model.outcomes) > 1:
        tools.append("cmdstan")
    base = replace(ours, chains=model.peer_chains, repeats=1, cap=options.cap)
    return [
        replace(base, tool=tool, centred=centred)
        for tool in tools
        if tool in options.peers
        for centred in ((False, True) if model.groups and tool in BAMBI else (False,))
    ]


@dataclass(frozen=True)
class Entry:
    """One tool's sampling of one workload."""

    job: Job
    result: Result

    @property
    def name(self) -> str:
        form = ", centred" if self.job.centred else ", non-centred"
        return self.job.tool + (form if self.job.groups and self.job.tool in BAMBI else "")

    @property
    def runs(self) -> list[Result]:
        return self.result.get("runs", [])

    @property
    def rate(self) -> float:
        """ESS per CPU second with 4 chains; for a capped run, as if every draw were effective."""
        if "capped" in self.result:
            return self.job.chains * self.job.draws / self.job.cap
        # Set-up is paid once, so a run of fewer chains bears only their share of it.
        spared = 1 - self.job.chains / 4
        rates = [run["ess"] / (run["cpu"] - spared * run.get("fixed", 0)) for run in self.runs]
        return median(rates) if rates else np.nan


def sampling(options: Namespace, run: Runner) -> Iterator[str]:
    contests = []
    for name in options.only or WORKLOADS:
        ours = _job(options, "sample", name)
        contests.append([Entry(job, run(job)) for job in (ours, *_peer_jobs(options, ours))])
    yield _ratios(contests)
    yield table(
        "gdpar's convergence, worst of its seeds",
        "Workload|Sampler|R-hat|ESS|Divergent, %|R-hat ≤ 1.01, ESS ≥ 400, divergent ≤ 0.1%",
        (_convergence(ours) for ours, *_ in contests if ours.runs),
    )
    yield table(
        "Every run, and how far its posterior is from gdpar's",
        "Workload|Tool|Chains|CPU s|ESS|ESS/s|R-hat|Divergent, %|Peak MB"
        "|Largest gap in means, sds|Ratio of sds",
        (_details(entry, entries[0]) for entries in contests for entry in entries),
    )


def _ratios(contests: list[list[Entry]]) -> str:
    rows, ratios = [], []
    for ours, *peers in contests:
        row = [MODELS[ours.job.model].title, _size(ours.job), ours.rate]
        peers = [peer for peer in peers if "error" not in peer.result]
        if not peers or not ours.runs:
            rows.append([*row, "–", "–", "–"])
            continue
        best = max(peers, key=lambda peer: peer.rate)
        ratios.append(ours.rate / best.rate)
        below, above = ("", "") if best.runs else ("< ", "> ")
        rows.append([*row, best.name, below + _cell(best.rate), above + _cell(ratios[-1])])
    header = "Workload|Rows|gdpar|Best peer|Its figure|Ratio"
    text = table("Smallest bulk or tail ESS per CPU second", header, rows)
    if ratios:
        text += (
            f"\nOver {len(ratios)} workloads the smallest ratio is {min(ratios):.1f}"
            f" and the geometric mean is {geometric_mean(ratios):.1f}.\n"
        )
    return text


def _convergence(entry: Entry) -> list[Any]:
    rhat, divergent = (max(run[name] for run in entry.runs) for name in ("rhat", "divergent"))
    ess = min(run["ess"] for run in entry.runs)
    samplers = ", ".join(sorted({run["sampler"] for run in entry.runs}))
    verdict = "yes" if rhat <= 1.01 and ess >= 400 and divergent <= 0.001 else "NO"
    return [MODELS[entry.job.model].title, samplers, f"{rhat:.4f}", ess, 100 * divergent, verdict]


def _details(entry: Entry, ours: Entry) -> list[Any]:
    row = [MODELS[entry.job.model].title, entry.name, entry.job.chains]
    if not entry.runs:
        return [*row, f"> {entry.job.cap:g}" if "capped" in entry.result else "failed", *"–" * 7]
    cpu, ess, rhat, divergent = (
        median(run[name] for run in entry.runs) for name in ("cpu", "ess", "rhat", "divergent")
    )
    # CmdStan's memory is in another process than the worker's.
    peak = np.nan if entry.job.tool == "cmdstan" else entry.result["peak_mb"]
    row += [cpu, ess, entry.rate, f"{rhat:.3f}", 100 * divergent, peak]
    if entry is ours or not ours.runs:
        return [*row, "–", "–"]
    return [*row, *_agreement(ours.runs[0]["moments"], entry.runs[0]["moments"])]


def _agreement(ours: dict[str, list[float]], theirs: dict[str, list[float]]) -> tuple[str, str]:
    labels = list(theirs)
    (mean, sd), (peer_mean, peer_sd) = (
        np.array([moments[label] for label in labels]).T for moments in (ours, theirs)
    )
    gaps, ratios = np.abs(peer_mean - mean) / sd, peer_sd / sd
    worst = f"{gaps.max():.2f} (`{labels[gaps.argmax()]}`)"
    return worst, f"{ratios.min():.2f} to {ratios.max():.2f}"


def cold(options: Namespace, run: Runner) -> Iterator[str]:
    ours = _job(options, "cold", "gaussian")
    jobs = [ours, *(replace(ours, tool=tool) for tool in BAMBI if tool in options.peers)]
    walls = [_figure(run(job), "wall") for job in jobs]
    yield table(
        f"Cold process to first summary: Gaussian, {_size(ours)} rows",
        "Tool|Wall s|Peak MB|gdpar's share of the time",
        (
            [job.tool, wall, _figure(run(job), "peak_mb"), walls[0] / wall]
            for job, wall in zip(jobs, walls, strict=True)
        ),
    )


def imports(options: Namespace, run: Runner) -> Iterator[str]:
    # gdpar loads its names on first use, so the last line shows what a fit will load.
    statements = ("import pandas", "import gdpar", "from gdpar import gdpar")
    jobs = [
        Job("import", text, "gdpar", 0, 0, 0, 0, 0, 2 * options.repeats + 1) for text in statements
    ]
    walls = [run(job)["wall"] for job in jobs]
    yield table(
        "A process that only imports",
        "Statement|Wall s|Times pandas",
        (
            [f"`{text}`", wall, wall / walls[0]]
            for text, wall in zip(statements, walls, strict=True)
        ),
    )


def growth(options: Namespace, run: Runner) -> Iterator[str]:
    rows = []
    for name, n, groups, what in GROWTH:
        small = _job(options, "cost", name, n, groups)
        factor = 10 if what == "groups" else 1
        large = replace(small, rows=10 * small.rows, groups=factor * small.groups)
        row = [MODELS[name].title, f"{_size(small)} → {_size(large)}"]
        for figure in ("cpu", "peak_mb"):
            before, now = (_figure(run(job), figure) for job in (small, large))
            row += [f"{_cell(before)} → {_cell(now)}", now / before]
        added = (_cell(_figure(run(job), "added_mb")) for job in (small, large))
        rows.append([*row, " → ".join(added)])
    header = "Model|Rows|CPU s|Ratio|Peak MB|Ratio|Of which the fit adds"
    yield table("Ten times the rows or the groups", header, rows)


def least_squares(options: Namespace, run: Runner) -> Iterator[str]:
    ours = _job(options, "cost", "million")
    results = {tool: run(replace(ours, tool=tool)) for tool in ("statsmodels", "gdpar")}
    base = _figure(results["statsmodels"], "cpu")
    yield table(
        f"Gaussian, {_size(ours)} rows and 10 covariates, against formula OLS",
        "Tool|CPU s|Peak MB|Times statsmodels",
        (
            [
                tool,
                _figure(result, "cpu"),
                _figure(result, "peak_mb"),
                _figure(result, "cpu") / base,
            ]
            for tool, result in results.items()
        ),
    )


def after(options: Namespace, run: Runner) -> Iterator[str]:
    rows = []
    for name in ("gaussian", "zinb"):
        job = _job(options, "after", name)
        ours = run(job)
        theirs = run(replace(job, tool="nutpie")) if "nutpie" in options.peers else {}
        for call in AFTER:
            mine, peer = _figure(ours, call), _figure(theirs, call)
            rows.append([MODELS[name].title, call, mine, peer, peer / mine])
    header = "Model|Call|gdpar|bambi with ArviZ|Ratio"
    yield table("After the fit, CPU seconds", header, rows)


SECTIONS = {
    "sampling": sampling,
    "cold": cold,
    "import": imports,
    "growth": growth,
    "ols": least_squares,
    "after": after,
}
