"""The runner for repeated work, such as folds, resamples and refits."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Seed
from gdpar._util.progress import hidden, progress
from gdpar._util.threads import single_blas_thread
from gdpar.errors import warn, withheld

Item = TypeVar("Item")
Result = TypeVar("Result")

_ROUND = 4  # tasks for each worker between reports, where a back end cannot stream its results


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
    Each distinct warning that gdpar gives in the tasks is given once, in the caller.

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
    n_jobs = checks.jobs("n_jobs", n_jobs)
    root = np.random.SeedSequence(checks.generator(seed).integers(1 << 63, size=2).tolist())
    jobs = zip(items, root.spawn(len(items)), strict=True)
    results: list[Result] = []
    found: dict[tuple[type, str], Any] = {}
    with progress(len(items), description, checks.flag("verbose", verbose)) as bar:
        for result, caught in _dispatch(task, jobs, n_jobs):
            results.append(result)
            if on_result is not None:
                on_result(result)
            found |= {(type(warning), str(warning)): warning for warning in caught}
            bar.update()
    for warning in found.values():
        warn(warning)
    return results


def _dispatch(task: Callable, jobs: Iterator[tuple], n_jobs: int | None) -> Iterator[Any]:
    """The result of `_run` for each job, in order, on joblib's active back end."""
    from joblib import Parallel, delayed, effective_n_jobs, wrap_non_picklable_objects
    from joblib.parallel import get_active_backend

    run, caller = delayed(_run), os.getpid()
    if get_active_backend()[0].supports_return_generator:
        yield from Parallel(n_jobs, return_as="generator")(run(task, *job, caller) for job in jobs)
        return
    # The multiprocessing back end also uses plain pickle, which refuses a user's lambda.
    task = wrap_non_picklable_objects(task, keep_wrapper=False)
    with Parallel(n_jobs) as pool:
        while some := list(islice(jobs, _ROUND * effective_n_jobs(n_jobs))):
            yield from pool(run(task, *job, caller) for job in some)


def _run(
    task: Callable[[Item, np.random.Generator], Result],
    item: Item,
    seed: np.random.SeedSequence,
    caller: int,
) -> tuple[Result, list[Any]]:
    with (
        single_blas_thread(),
        hidden(),
        withheld(Warning) as held,
        nullcontext() if os.getpid() == caller else _recorded(held),
    ):
        return task(item, np.random.default_rng(seed)), held


_LOCK, _FILTERS = threading.Lock(), ExitStack()
_RECORDS: dict[int, list[Any]] = {}  # by thread, for the tasks under way in this worker


@contextmanager
def _recorded(held: list[Any]) -> Iterator[None]:
    """Hold every warning of this thread. Threads share their filters, so the last restores them."""
    with _LOCK:
        if not _RECORDS:
            _FILTERS.enter_context(warnings.catch_warnings(action="always"))
            warnings.showwarning = partial(_record, warnings.showwarning)
        _RECORDS[threading.get_ident()] = held
    try:
        yield
    finally:
        with _LOCK:
            del _RECORDS[threading.get_ident()]
            if not _RECORDS:
                _FILTERS.close()


def _record(show: Callable[..., None], warning: Any, *place: Any) -> None:
    if (held := _RECORDS.get(threading.get_ident())) is None:
        show(warning, *place)
    else:
        held.append(warning)
