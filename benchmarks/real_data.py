"""Fit real tables with default settings, beside other tools, and print a Markdown table.

    python benchmarks/real_data.py [PART_OF_A_NAME ...] [--peers FILE] [--rscript PATH]
        [--released FOLDER] [--seed N] [--cap SECONDS]

benchmarks/README.md explains the columns. The exit status is 1 if a fit is refused, is stopped,
does not converge, or differs from statsmodels without a cause.
"""

import argparse
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import real_peers
from real_cases import CASES, Case

import gdpar

LINEAR_GAP, OTHER_GAP, MEAN_GAP = 0.35, 0.6, 0.25
REPEATED_UNDER, PEER_CAP = 0.4, 10.0  # seconds
COLUMNS = ["model", "family", "rows", "sampler", "call", "1,000 draws", "0.1.1", "gain", "R"]
COLUMNS += ["ratio", "slopes", "worst", "means", "verdict", "said"]
Row = dict[str, Any]


def timed(case: Case, data: pd.DataFrame, seed: int, cap: float) -> tuple[gdpar.Fit, Row]:
    """One whole call. At the cap the process is killed, since compiled code heeds nothing else."""
    signal.setitimer(signal.ITIMER_PROF, cap)
    start = time.process_time()
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = case.fit(data, seed)
    seconds = time.process_time() - start
    signal.setitimer(signal.ITIMER_PROF, 0)
    if path := {gdpar.VcmFit: "vcm", gdpar.HyperFit: "hyper"}.get(type(fit)):
        sampler, size, converged = path, 1000, getattr(fit, "converged", True)
    else:
        verdict, sampler = fit.diagnostics, fit.sampler["name"]
        size, converged = min(verdict.ess_bulk_min, verdict.ess_tail_min), verdict.converged
    return fit, {
        "sampler": sampler,
        "call": seconds,
        "1,000 draws": 1000 * seconds / size,
        "verdict": "ok" if converged else "not converged",
        "said": " ".join(str(warning.message).split(". ")[0] for warning in caught),
    }


def gaps(case: Case, fit: gdpar.Fit, data: pd.DataFrame, theirs: Row) -> Row:
    ours = fit.summary().filter(regex=r"^a\[", axis=0)
    ours = ours.rename(lambda label: real_peers.key(label[2:-1]))
    slopes, errors = (pd.Series(theirs[name], dtype=float) for name in ("slopes", "errors"))
    apart = ((ours["mean"] - slopes[ours.index]) / errors[ours.index].fillna(ours["sd"])).abs()
    kind = "theta_i" if case.family == "lognormal" else "response"
    predicted = fit.predict(data.iloc[theirs["rows"]], type=kind, summary="mean_se")["mean"]
    means = np.sqrt(np.mean((predicted.to_numpy() - theirs["means"]) ** 2)) / theirs["spread"]
    row = {"slopes": apart.max(), "worst": apart.idxmax() if len(apart) else "", "means": means}
    bound = LINEAR_GAP if case.family in ("gaussian", "lognormal") else OTHER_GAP
    if row["slopes"] > bound or not means <= MEAN_GAP:
        row |= {"said": case.excused} if case.excused else {"verdict": "differs"}
    return row


def measure(name: str, seed: int, cap: float, theirs: Row | None) -> tuple[Row, Row | None]:
    """The case's row, and statsmodels' estimates: ``theirs``, or new ones if that is empty."""
    data = (case := CASES[name]).load()
    try:
        fit, row = timed(case, data, seed, cap)
    except (gdpar.GdparError, TypeError) as error:
        return {"verdict": "refused", "said": str(error)}, theirs
    if row["call"] < REPEATED_UNDER:
        runs = [row, *(timed(case, data, seed + k, cap)[1] for k in (1, 2))]
        row = max(runs, key=lambda run: run["verdict"] != "ok")
        row |= {key: np.median([run[key] for run in runs]) for key in ("call", "1,000 draws")}
    data = data.drop(fit.design.dropped)
    if theirs is not None:
        theirs = theirs or real_peers.estimates(case, data)
        found = gaps(case, fit, data, theirs)
        row = row | found if row["verdict"] == "ok" else found | row
    return row | {"rows": len(data)}, theirs


def isolated(case: Case, seed: int, cap: float, theirs: Row | None) -> tuple[Row, Row | None]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(measure, case.name, seed, cap, theirs).result()
        except BrokenProcessPool:
            return {"call": cap, "1,000 draws": cap, "verdict": "stopped"}, theirs


def warm_up() -> None:
    """Load what fits load, so that no case pays for it."""
    case = CASES["Salaries, dollars"]
    for more in ({}, {"sampler": "nuts"}, {"path": "vcm"}):
        case.fit(case.load(), **more).summary()
    assert gdpar.HyperFit and gdpar.gdpar_eb


def add_peers(peers: dict[str, Row], cases: list[Case], options: argparse.Namespace) -> None:
    """Time the peers that were asked for, on the cases that ``peers`` lacks."""
    in_r = [case for case in cases if case.name not in peers["R"] and real_peers.r_call(case)]
    if options.rscript and in_r:
        peers["R"] |= real_peers.r_seconds(in_r, options.rscript, options.cap)
    if options.released and (names := [c.name for c in cases if c.name not in peers["0.1.1"]]):
        command = [sys.executable, __file__, "--json", "--cap", str(PEER_CAP), *names]
        environment = os.environ | {"PYTHONPATH": options.released}
        run = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
        peers["0.1.1"] |= json.loads(run.stdout)


def beside_peers(row: Row, released: Row, in_r: float | None) -> Row:
    ours, before = row.get("1,000 draws", np.nan), released.get("1,000 draws", np.nan)
    mark = {"stopped": "> ", "not converged": "not converged: "}.get(released.get("verdict"), "")
    row |= {"0.1.1": mark + cell(before), "gain": before / ours}
    return row | {"R": in_r or np.nan, "ratio": ours / (in_r or np.nan)}


def cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{float(f'{value:.2g}'):g}"
    return f"{value:,}" if isinstance(value, int) else str(value).replace("|", r"\|")


def summarise(table: pd.DataFrame) -> None:
    print(f"\n{table['verdict'].value_counts().to_dict()} of {len(table)} fits.")
    for name, text, worst in (("ratio", "Time over R's", max), ("gain", "Gain on 0.1.1", min)):
        if len(own := table[name].dropna()):
            mean, model = np.exp(np.log(own).mean()), worst(own.index, key=own.get)
            print(f"{text}, {len(own)} fits: geometric mean {mean:.2f}, ", end="")
            print(f"worst {own[model]:.2f} ({model}).")
    is_linear = table["family"].isin(["gaussian", "lognormal"])
    counted = table.index.map(lambda name: not CASES[name].excused)
    for text, chosen in (("least squares", is_linear), ("other estimates", ~is_linear)):
        if len(own := table["slopes"][chosen & counted].dropna()):
            print(f"Gap from {text}, {len(own)} fits: at most {own.max():.2f} ({own.idxmax()}).")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PART_OF_A_NAME")
    parser.add_argument("--peers", type=Path, help="a JSON file that keeps the peers' results")
    parser.add_argument("--rscript", help="an Rscript with glmmTMB and mgcv")
    parser.add_argument("--released", help="a folder in which gdpar 0.1.1 is installed")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cap", type=float, default=60, help="CPU seconds for one fit")
    parser.add_argument("--json", action="store_true", help="print only gdpar's times, as JSON")
    options = parser.parse_args()
    cases = [c for c in CASES.values() if any(part in c.name for part in options.names or [""])]
    warm_up()
    if options.json:
        print(json.dumps({c.name: isolated(c, options.seed, options.cap, None)[0] for c in cases}))
        return 0
    peers: dict[str, Row] = {"R": {}, "0.1.1": {}, "statsmodels": {}}
    if options.peers and options.peers.exists():
        peers = json.loads(options.peers.read_text("utf-8"))
    rows = []
    try:
        add_peers(peers, cases, options)
        print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
        for case in cases:
            theirs = peers["statsmodels"].get(case.name, {})
            theirs = theirs if real_peers.is_compared(case) else None
            row, peers["statsmodels"][case.name] = isolated(case, options.seed, options.cap, theirs)
            row |= {"model": case.name, "family": case.family}
            row = beside_peers(row, peers["0.1.1"].get(case.name, {}), peers["R"].get(case.name))
            print(f"| {' | '.join(cell(row.get(name, '')) for name in COLUMNS)} |", flush=True)
            rows.append(row)
    finally:
        if options.peers:
            options.peers.write_text(json.dumps(peers), "utf-8")
    summarise(table := pd.DataFrame(rows, columns=COLUMNS).set_index("model"))
    return int((table["verdict"] != "ok").any())


if __name__ == "__main__":
    sys.exit(main())
