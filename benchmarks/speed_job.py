"""One measurement: what the driver asks of a worker process, and the worker's instruments."""

import json
import resource
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

Result = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """Equal jobs give the same measurement, so a job is also the key for resuming."""

    task: str
    model: str
    tool: str
    rows: int
    groups: int
    seed: int
    draws: int
    chains: int = 4
    repeats: int = 1
    centred: bool = False
    cap: float = 0  # CPU seconds for the timed fit; 0 is no limit


def cpu_seconds() -> float:
    """User and system time of every thread of this process, and of its finished children."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = cpu_seconds()
    value = call(*arguments)
    return value, cpu_seconds() - start


def warm_seconds(call: Callable[[Any], Any], fresh: Callable[[], Any], repeats: int) -> float:
    """The median CPU time of ``call(fresh())`` after an untimed call; ``fresh`` is not timed."""
    call(fresh())
    return median(timed(call, fresh())[1] for _ in range(repeats))


@contextmanager
def capped(seconds: float) -> Iterator[None]:
    """End the process with SIGPROF once the block has used this much CPU time."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    yield
    signal.setitimer(signal.ITIMER_PROF, 0)


def peak_megabytes() -> float:
    # ru_maxrss would not do: it starts from the size of the parent process.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def save_draws(draws: Mapping[str, np.ndarray], run: int) -> None:
    """Leave each parameter's (chain, draw) array for the driver to judge."""
    np.savez(f"draws{run}.npz", labels=list(draws), values=np.stack(list(draws.values())))


def serve(tasks: Mapping[str, Callable[[Job, pd.DataFrame], Result]]) -> None:
    """Do the job on the command line, in a working folder that holds its data."""
    job = Job(**json.loads(sys.argv[1]))
    with np.load("data.npz") as columns:
        data = pd.DataFrame(dict(columns))
    result = tasks[job.task](job, data)
    Path("result.json").write_text(json.dumps({"peak_mb": peak_megabytes(), **result}))
