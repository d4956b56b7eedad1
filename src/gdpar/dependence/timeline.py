"""Rows in order of time, in one series or several, and sums over their lags."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar.dependence.inputs import FitRows


@dataclass(frozen=True, eq=False)
class Timeline:
    """Steps lie series after series, each in order of time. Rows of one time share a step."""

    step: Array  # of each row
    lengths: Array  # steps in each series

    @classmethod
    def of(cls, times: Array, series: Array) -> "Timeline":
        """From each row's time and series, both whole numbers from 0."""
        span = int(times.max()) + 1
        keys, step = np.unique(series.astype(np.int64) * span + times, return_inverse=True)
        return cls(step, np.bincount(keys // span))

    @classmethod
    def read(cls, source: FitRows, index: Any, series: Any) -> "Timeline":
        n = len(source.used)
        return cls.of(
            np.arange(n) if index is None else source.ranks("index", index),
            np.zeros(n, int) if series is None else source.labels("series", series),
        )

    @cached_property
    def n(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def series(self) -> Array:
        """Of each step."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def gather(self, values: Array) -> Array:
        """For each step, the sum of its rows' values."""
        return np.bincount(self.step, values)

    def lagged(self, values: Array, max_lag: int) -> Array:
        """Σ v[t]·v[t + k] inside the series, for k from 0 to ``max_lag``."""
        sums = np.zeros(max_lag + 1)
        for length in np.unique(self.lengths):
            alike = values[self.starts[self.lengths == length, None] + np.arange(length)]
            size = 1 << int(2 * length - 1).bit_length()
            power = np.square(np.abs(np.fft.rfft(alike, size))).sum(axis=0)
            lags = min(length, max_lag + 1)
            sums[:lags] += np.fft.irfft(power, size)[:lags]
        return sums

    def pairs(self, max_lag: int, values: Array | None = None) -> Array:
        """How many pairs of steps lie k apart, or the sum over them of their series' value."""
        by_length = np.bincount(self.lengths, values)
        return by_length[::-1].cumsum().cumsum()[::-1][1 : max_lag + 2]
