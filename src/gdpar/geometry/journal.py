"""One clock and one record for every piece of the orchestrator's work.

The orchestrator is deterministic, so a run resumes by replaying its decisions: a step whose
result is in the checkpoint directory is read, not run. A step's file is named by a hash of the
problem, of all steps before it and of its own settings, so it is never used for anything else.
A run also keeps the density at its draws, and is not used once that has changed.
"""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.files import as_path, atomic_write
from gdpar.errors import GdparInputError
from gdpar.geometry.adaptation import thinned
from gdpar.geometry.budget import Budget
from gdpar.geometry.hmc import Tick
from gdpar.geometry.target import Target
from gdpar.results.storage.archive import read_archive, write_archive

VERSION = 1
Arrays = dict[str, Array]


class Exhausted(Exception):
    """A limit of the budget, which the message names, is reached."""


class Overrun(Exception):
    """One run took longer than ``max_seconds_per_fit``."""


def open_directory(path: Any) -> Path:
    directory = as_path(path, "checkpoint_dir")
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GdparInputError(
            f"Cannot use {str(path)!r} for checkpoints: {error.strerror}.",
            argument="checkpoint_dir",
        ) from error
    with atomic_write(directory / "version") as file:  # fails now, not after the first run
        file.write(f"gdpar geometry checkpoints {VERSION}\n".encode())
    return directory


def read_step(path: Path) -> Arrays:
    try:
        with read_archive(path) as (content, arrays):
            if content["checkpoint"] != VERSION:
                raise ValueError("another version")
            return arrays
    except GdparInputError as error:
        raise GdparInputError(
            f"The checkpoint {str(path)!r} is damaged. Delete it, and that step is run again.",
            argument="checkpoint_dir",
        ) from error


def _density(target: Target, run: Arrays) -> Array:
    with np.errstate(all="ignore"):
        return target.log_prob(thinned(run["draws"]).reshape(-1, target.dim))


def _still_holds(target: Target, run: Arrays) -> bool:
    if "density" not in run:  # from gdpar 0.1.1, where the file's name alone identifies the target
        return True
    return np.allclose(_density(target, run), run["density"], rtol=1e-11, atol=1e-9)


class Journal:
    """Steps read from a checkpoint cost nothing, so each call gets its whole budget."""

    def __init__(self, budget: Budget, seed: int, directory: Path | None, problem: Any) -> None:
        self.budget, self.seed, self.directory = budget, seed, directory
        self.fits = self.resumed = self._steps = 0
        self._began, self._key = monotonic(), ""
        self._note([VERSION, seed, problem])

    @property
    def seconds(self) -> float:
        return monotonic() - self._began

    def _note(self, event: Any) -> None:
        self._key = hashlib.sha256(json.dumps([self._key, event]).encode()).hexdigest()

    def generator(self) -> np.random.Generator:
        """A stream that depends only on the seed and on how many were asked for before."""
        self._steps += 1
        return np.random.default_rng([self.seed, self._steps])

    def step(
        self,
        settings: list[Any],
        work: Callable[[np.random.Generator, Tick], Arrays],
        sampled: Target | None = None,
        save: bool = True,
    ) -> Arrays:
        """The result of ``work``. ``settings`` are JSON values; a fit names what it ``sampled``."""
        self._note(settings)
        generator, fit = self.generator(), sampled is not None
        if save and (result := self._recall(sampled)):
            self.resumed += fit
        else:
            if fit and self.fits >= self.budget.max_fits:
                raise Exhausted("max_fits")
            tick = self._watch()
            tick()
            self.fits += fit
            # The same layout in memory as a result read back, so that rounding is the same too.
            result = {name: np.array(a, order="C") for name, a in work(generator, tick).items()}
            if save and (path := self._path()):
                check = {"density": _density(sampled, result)} if sampled else {}
                write_archive(path, {"checkpoint": VERSION, "step": settings}, result | check)
        self._note("finished")
        return result

    def _path(self) -> Path | None:
        return self.directory and self.directory / f"{self._steps:03}-{self._key[:24]}.npz"

    def _recall(self, sampled: Target | None) -> Arrays:
        while (path := self._path()) and path.exists():
            result = read_step(path)
            if sampled is None or _still_holds(sampled, result):
                return result
            self._note("changed")  # this step and all after it get other files
        return {}

    def _watch(self) -> Tick:
        end = self._began + self.budget.max_seconds
        own_end = monotonic() + self.budget.max_seconds_per_fit

        def tick() -> None:
            if (now := monotonic()) > end:
                raise Exhausted("max_seconds")
            if now > own_end:
                raise Overrun("max_seconds_per_fit")

        return tick
