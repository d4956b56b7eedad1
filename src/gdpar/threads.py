"""Control of the linear-algebra threads."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


def single_blas_thread() -> AbstractContextManager:
    """Our products are small: more threads only spin, and make rounding depend on the machine."""
    return _controller().limit(limits=1, user_api="blas")
