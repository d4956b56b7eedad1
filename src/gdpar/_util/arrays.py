"""Array type names, and small helpers for arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Seed: TypeAlias = int | np.random.Generator | None

# glibc keeps free memory up to twice the largest block yet freed, if that is under 32 MiB. Without
# this untouched one, it hands back every batch's temporaries, and faults them in for the next.
np.empty(31 << 20, np.uint8)


def in_batches(values: Array, width: int) -> list[Array]:
    """Even parts of the last axis, each of at most ``width``."""
    return np.array_split(values, -(-values.shape[-1] // width), axis=-1)


def or_impossible(log_density: Array) -> Array:
    """−∞ wherever it is not finite."""
    return np.where(np.isfinite(log_density), log_density, -np.inf)


def squared_lengths(columns: Array) -> Array:
    return np.einsum("ij,ij->j", columns, columns)


def sum_of_logs(values: Array) -> Array:
    """Along the first axis. Products of eight save most of the logarithms, unless they overflow."""
    whole = len(values) - len(values) % 8
    if values.size > 2048:
        with np.errstate(all="ignore"):
            products = values[:whole].reshape(8, -1, *values.shape[1:]).prod(axis=0)
            found = np.log(products).sum(axis=0, dtype=float) + np.log(values[whole:]).sum(axis=0)
        if products.min(initial=1) > 1e-300 and np.isfinite(found).all():
            return found
    return np.log(values).sum(axis=0, dtype=float)
