"""Fit a list of imputed tables, one by one, and pool the posteriors."""

import re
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

_FIGURE = re.compile(r"(?<= )-?\d[\d.,e+-]*")  # not a digit of a label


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
    problems, fits, found = list[Problem](), [], dict[str, dict[int, GdparWarning]]()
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
    for alike in found.values():
        (first, warning), *others = alike.items()
        where = f"Imputation{'s' * bool(others)} {listing(list(alike), len(alike))}"
        if len(set(map(str, alike.values()))) > 1:
            text = f"{where}, with the figures of {first}: {warning}"
        else:
            text = f"{where}: " * (len(alike) < len(tables)) + str(warning)
        conditions.append(type(warning)(text, **vars(warning)))
        warn(conditions[-1])
    return PooledFit.of(fits, tuple(map(str, conditions)))


def _like(first: Problem, other: Problem) -> Problem:
    if not np.array_equal(first.design.kept, other.design.kept):
        raise GdparInputError(
            f"It has {len(other.rows):,} complete rows, which are not the first one's "
            f"{len(first.rows):,}. Every table of `data` must complete the same rows.",
            argument="data",
        )
    ours, theirs = first.design.data.index, other.design.data.index
    if not theirs.equals(ours) and theirs.is_unique and theirs.isin(ours).all():
        raise GdparInputError(
            "It has the first one's rows in another order. Sort every table of `data` alike, as "
            "with .sort_index().",
            argument="data",
        )
    # Pieces of one long table, as mice exports it, have labels of their own for the same rows.
    return on_table(first, other.design.data.set_axis(ours))


@contextmanager
def _labelled(k: int, found: dict[str, dict[int, GdparWarning]]) -> Iterator[None]:
    """Name the imputation in an error, and note its warnings in ``found``, figures aside."""
    try:
        with withheld() as held:
            yield
    except GdparError as error:
        raise type(error)(f"Imputation {k}: {error}", **vars(error)) from error
    for warning in held:
        found.setdefault(_FIGURE.sub("", str(warning)), {})[k] = warning
