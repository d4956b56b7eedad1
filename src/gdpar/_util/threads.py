"""Threads: ours, which share the long loops of a fit, and those of linear algebra."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")

SHARES = 4  # even parts into which work is cut, whatever the cores, so that results are the same
_POOL: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@contextmanager
def cores(count: int) -> Iterator[None]:
    """Let `in_threads` use so many threads. None starts until there is work for it."""
    with ThreadPoolExecutor(count) as pool:
        token = _POOL.set(pool if count > 1 else None)
        try:
            yield
        finally:
            _POOL.reset(token)


def in_threads(job: Callable[..., Result], *parts: Iterable, is_long: bool) -> Iterator[Result]:
    """`map`, on the `cores` if the work ``is_long``. NumPy lets other threads run meanwhile."""
    if not is_long or (pool := _POOL.get()) is None:
        return map(job, *parts)
    context = copy_context()  # it holds NumPy's error state
    context.run(_POOL.set, None)  # a job that waited for the pool could wait for itself
    return pool.map(lambda *own: context.copy().run(job, *own), *parts)


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _is_shared(library: Any) -> bool:
    """Whether other threads see the limit just set: they do with OpenBLAS, but not with MKL."""
    seen: list[int] = []
    witness = threading.Thread(target=lambda: seen.append(library.get_num_threads()))
    witness.start()
    witness.join()
    return seen == [1]


class _Limit:
    """Calls overlap on threads, so a limit that they share is lifted by the last to end."""

    def __init__(self) -> None:
        self.users = 0
        self.shared: dict[Any, int] = {}
        self.new_lock()

    def new_lock(self) -> None:
        self.lock = threading.RLock()  # the collector may end a generator's call at any moment

    @contextmanager
    def held(self) -> Iterator[None]:
        """Our products are small: more threads only spin, and rounding would vary by machine."""
        earlier: dict[Any, int] = {}
        with self.lock:
            self.users += 1
            for library in _libraries():
                if (count := library.get_num_threads() or 1) > 1:
                    library.set_num_threads(1)
                    (self.shared if _is_shared(library) else earlier)[library] = count
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    earlier, self.shared = earlier | self.shared, {}
                for library, count in earlier.items():
                    library.set_num_threads(count)


_LIMIT = _Limit()
single_blas_thread = _LIMIT.held
if hasattr(os, "register_at_fork"):  # a forked worker lacks the thread that may hold the lock
    os.register_at_fork(after_in_child=_LIMIT.new_lock)
