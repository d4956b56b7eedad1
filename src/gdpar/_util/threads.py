"""Control of the linear-algebra threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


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
