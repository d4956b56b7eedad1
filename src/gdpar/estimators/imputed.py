"""Fit a list of imputed tables, one by one, and pool the posteriors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from gdpar._util.progress import progress
from gdpar._util.text import listing
from gdpar.errors import GdparError, GdparInputError, GdparWarning, warn, withheld
from gdpar.problem import Problem, prepare
from gdpar.results.fit import Fit
from gdpar.results.pooled import PooledFit, on_table
from gdpar.spec.options import Options


def fit_imputations(
    options: Options, tables: Sequence[Any], draws: int, sample: Callable[[Problem], Fit]
) -> PooledFit:
    """All share the first table's columns and default priors, so that their draws mean the same."""
    if len(set(map(id, tables))) < len(tables):
        raise GdparInputError(
            "`data` holds the same data frame twice. An imputer may reuse its frame for each "
            "imputation: take a .copy() of each.",
            argument="data",
        )
    problems, fits, found = list[Problem](), [], dict[str, tuple[GdparWarning, list[int]]]()
    for k, table in enumerate(tables, start=1):
        with _labelled(k, found):
            own = prepare(options, table, draws * len(tables))
            problems.append(_like(problems[0], own) if problems else own)
    with progress(len(tables), "Fitting imputations", options.verbose) as bar:
        for k, problem in enumerate(problems, start=1):
            with _labelled(k, found):
                fits.append(sample(problem))
            bar.update()
    conditions = []
    for text, (warning, numbers) in found.items():
        where = f"Imputation{'s' * (len(numbers) > 1)} {listing(numbers, len(numbers))}: "
        conditions.append(
            type(warning)(where * (len(numbers) < len(tables)) + text, **vars(warning))
        )
        warn(conditions[-1])
    return PooledFit.of(fits, tuple(map(str, conditions)))


def _like(first: Problem, other: Problem) -> Problem:
    if not np.array_equal(first.design.kept, other.design.kept):
        raise GdparInputError(
            f"It has {len(other.rows):,} complete rows, which are not the first one's "
            f"{len(first.rows):,}. Every table of `data` must complete the same rows.",
            argument="data",
        )
    return on_table(first, other.design.data)


@contextmanager
def _labelled(k: int, found: dict[str, tuple[GdparWarning, list[int]]]) -> Iterator[None]:
    """Name the imputation in an error, and note its warnings in ``found``."""
    try:
        with withheld() as held:
            yield
    except GdparError as error:
        raise type(error)(f"Imputation {k}: {error}", **vars(error)) from error
    for warning in held:
        found.setdefault(str(warning), (warning, []))[1].append(k)
