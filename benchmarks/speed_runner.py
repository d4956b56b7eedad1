"""Runs each job in a process of its own, judges its draws, and keeps the results."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from arviz_stats.base import array_stats
from platformdirs import user_cache_path
from speed_job import Job, Result
from speed_workloads import make_data

HERE = Path(__file__).resolve().parent
CACHE = user_cache_path("gdpar") / "benchmarks"
BAMBI = ("nutpie", "numpyro")
PEER_PACKAGES = ("bambi", "nutpie", "numpyro")
AXES = {"chain_axis": 1, "draw_axis": 2}
# A peer's idle threads would spin, and add to its CPU time.
ENVIRONMENT = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")},
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
    "JAX_COMPILATION_CACHE_DIR": str(CACHE / "jax"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
}


def effective_sizes(values: np.ndarray) -> np.ndarray:
    """The smaller of the bulk's and the tails', for draws (parameters, chains, draws)."""
    return np.minimum(
        array_stats.ess(values, method="bulk", **AXES),
        array_stats.ess(values, method="tail", prob=(0.05, 0.95), **AXES),
    )


def judge(path: Path) -> Result:
    """Mixing and moments of saved draws, by the same outside code for every tool."""
    with np.load(path) as saved:
        labels, values = saved["labels"].tolist(), saved["values"]
    ess = effective_sizes(values)
    moments = np.column_stack([values.mean(axis=(1, 2)), values.std(axis=(1, 2))])
    # ArviZ gives no R-hat for a single chain, so its halves stand for two.
    half = values.shape[2] // 2
    chains = values if values.shape[1] > 1 else values[..., : 2 * half].reshape(-1, 2, half)
    return {
        "ess": float(ess.min()),
        "slowest": labels[ess.argmin()],
        "rhat": float(array_stats.rhat(chains, **AXES).max()),
        "moments": dict(zip(labels, moments.tolist(), strict=True)),
    }


class Runner:
    """Measures jobs, or recalls them from ``output`` unless their tool is in ``redo``."""

    def __init__(self, output: Path | None, peer_python: str | None, redo: list[str]) -> None:
        self._output, self._given_python = output, peer_python
        self._results: dict[Job, Result] = {}
        self.failures: list[Job] = []
        if output and output.exists():
            for record in map(json.loads, output.read_text().splitlines()):
                if record["job"]["tool"] not in redo and "error" not in record["result"]:
                    self._results[Job(**record["job"])] = record["result"]

    @cached_property
    def peer_python(self) -> str:
        if self._given_python:
            return os.path.abspath(self._given_python)  # resolving links would leave the venv
        home, uv = CACHE / "peers", [sys.executable, "-m", "uv"]
        python = str(home / "bin" / "python")
        subprocess.run([*uv, "venv", "--allow-existing", "--python", "3.12", home], check=True)
        subprocess.run([*uv, "pip", "install", "--python", python, *PEER_PACKAGES], check=True)
        return python

    def __call__(self, job: Job) -> Result:
        if job not in self._results:
            start = time.time()
            self._results[job] = result = self._measure(job)
            name = f"{job.task} {job.model} {job.tool}{' centred' * job.centred}"
            note = result.get("error", "stopped at the cap" * ("capped" in result))
            print(f"{name}: {time.time() - start:.0f} s {note}", file=sys.stderr, flush=True)
            if "error" in result:
                self.failures.append(job)
            if self._output:
                with self._output.open("a") as file:
                    print(json.dumps({"job": asdict(job), "result": result}), file=file)
        return self._results[job]

    def _measure(self, job: Job) -> Result:
        if job.task == "import":
            return {"wall": median(_import_seconds(job.model) for _ in range(job.repeats))}
        python = self.peer_python if job.tool in BAMBI else sys.executable
        worker = HERE / ("speed_bambi.py" if job.tool in BAMBI else "speed_gdpar.py")
        command = [python, str(worker), json.dumps(asdict(job))]
        with TemporaryDirectory(prefix="gdpar-speed-") as name:
            folder = Path(name)
            data = make_data(job.model, job.rows, job.groups, job.seed)
            np.savez(folder / "data.npz", **{column: data[column] for column in data})
            if job.task != "cold":
                return _work(command, folder)
            # The first process fills the caches on disk, and is not counted.
            results = [_work(command, folder) for _ in range(1 + job.repeats)][1:]
            failed = [result for result in results if "error" in result]
            return (failed or sorted(results, key=lambda r: r["wall"])[len(results) // 2 :])[0]


def _run(command: list[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    environment = os.environ | ENVIRONMENT
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def _import_seconds(statement: str) -> float:
    start = time.time()
    _run([sys.executable, "-c", statement]).check_returncode()
    return time.time() - start


def _work(command: list[str], folder: Path) -> Result:
    start = time.time()
    process = _run(command, folder)
    if process.returncode == -signal.SIGPROF:
        return {"capped": True}
    if process.returncode:
        return {"error": f"exit status {process.returncode}\n{process.stderr[-2000:]}"}
    result = json.loads((folder / "result.json").read_text())
    if "finished" in result:
        result["wall"] = result.pop("finished") - start
    for index, run in enumerate(result.get("runs", ())):
        run |= judge(folder / f"draws{index}.npz")
    return result
