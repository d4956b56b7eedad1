"""The runner for repeated work, such as folds, resamples and refits."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np

from gdpar import checks
from gdpar.arrays import Seed
from gdpar.errors import warn
from gdpar.progress import progress
from gdpar.threads import single_blas_thread

Item = TypeVar("Item")
Result = TypeVar("Result")


def repeat(
    task: Callable[[Item, np.random.Generator], Result],
    items: Sequence[Item],
    *,
    seed: Seed = None,
    n_jobs: int | None = None,
    description: str = "Working",
    verbose: bool = True,
    on_result: Callable[[Result], None] | None = None,
) -> list[Result]:
    """``task(item, generator)`` for each item, in order.

    Each item has its own random stream, so the results do not depend on where the tasks run.
    Each distinct warning of the tasks is given once, in the caller.

    Parameters
    ----------
    task
        A function that joblib can send to a worker.
    items
        Its first arguments.
    seed
        The root of the streams.
    n_jobs
        How many tasks run at once; -1 uses every core. ``None`` is one at a time, unless
        ``joblib.parallel_config`` says otherwise, as it does for a Dask cluster.
    description
        The label of the progress bar.
    verbose
        Whether to show that bar.
    on_result
        Called in the caller with each result, as soon as those before it are in.
    """
    from joblib import Parallel, delayed

    n_jobs = checks.jobs("n_jobs", n_jobs)
    root = np.random.SeedSequence(checks.generator(seed).integers(1 << 63, size=2).tolist())
    jobs = (delayed(_run)(task, *job) for job in zip(items, root.spawn(len(items)), strict=True))
    results: list[Result] = []
    found: dict[tuple[type, str], Any] = {}
    with progress(len(items), description, checks.flag("verbose", verbose)) as bar:
        for result, caught in Parallel(n_jobs, return_as="generator")(jobs):
            results.append(result)
            if on_result is not None:
                on_result(result)
            found |= {(type(warning), str(warning)): warning for warning in caught}
            bar.update()
    for warning in found.values():
        warn(warning)
    return results


def _run(
    task: Callable[[Item, np.random.Generator], Result], item: Item, seed: np.random.SeedSequence
) -> tuple[Result, list[Any]]:
    with _PROCESS.task() as caught:
        return task(item, np.random.default_rng(seed)), caught


class _Process:
    """Warning filters and BLAS threads belong to the process, but a worker runs tasks on threads.

    So the first task to start sets both, the last to end restores them, and each warning goes to
    the task on whose thread it arose.
    """

    def __init__(self) -> None:
        self.lock, self.settings = threading.Lock(), ExitStack()
        self.running: list[tuple[int, list[Any]]] = []

    @contextmanager
    def task(self) -> Iterator[list[Any]]:
        caught: list[Any] = []
        with self.lock:
            if not self.running:
                self._take_over()
            self.running = [(threading.get_ident(), caught), *self.running]
        try:
            yield caught
        finally:
            with self.lock:
                self.running = [entry for entry in self.running if entry[1] is not caught]
                if not self.running:
                    self.settings.close()

    def _take_over(self) -> None:
        self.settings.enter_context(warnings.catch_warnings(action="always"))
        self.settings.enter_context(single_blas_thread())
        usual = warnings.showwarning

        def route(message: Any, *place: Any, **options: Any) -> None:
            for thread, caught in self.running:
                if thread == threading.get_ident():
                    return caught.append(message)
            return usual(message, *place, **options)

        warnings.showwarning = route


_PROCESS = _Process()
