"""The targets and sizes that a user gives the diagnostic or the orchestrator."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from gdpar._util import checks, pointers
from gdpar.errors import GdparInputError
from gdpar.geometry.models import model_source
from gdpar.geometry.sources import Bounds, Targets
from gdpar.geometry.suite import SuiteEntry
from gdpar.geometry.target import Target, as_target, gdpar_geom_target


def read_source(target: Any, difficulty: Any = None, model_arguments: Any = None) -> Targets:
    if isinstance(target, Mapping) and target.get("type") == "gdpar":
        target = model_source({**target, **(model_arguments or {})})
    elif model_arguments:
        name = next(iter(model_arguments))
        hint = pointers.for_argument(name, ())
        raise GdparInputError(f"Unknown argument `{name}` for this target.{hint}", argument=name)
    if isinstance(target, SuiteEntry):
        at, varies = cache(lambda n: target.make(n, difficulty)), target.difficulty_scales_with_n
        at(target.default_n)
        bounds = target.bounds or {}
        return Targets(at, target.id, target.n_grid, target.default_n, varies, bounds, target)
    if difficulty is not None:
        raise GdparInputError("`difficulty` is for suite entries only.", argument="difficulty")
    if isinstance(target, Targets):
        return target
    record = dict(target) if isinstance(target, Mapping) else {}
    bounds, data_at = record.pop("bounds", None), record.pop("data_n_fn", None)
    if data_at is None:
        only = as_target(record or target)
        return Targets(lambda n: only, only.backend, bounds=_read_bounds(bounds, only))
    checks.function("data_n_fn", data_at)

    @cache
    def sized(n: int) -> Target:  # size 0 stands for the data as given
        return gdpar_geom_target(record, data=data_at(n) if n else None)

    if "stan_data" not in record and "data" not in record:
        raise GdparInputError("With `data_n_fn`, give the full data as `stan_data` too.")
    return Targets(sized, "stanli", (0,), 0, True, _read_bounds(bounds, sized(0)))


def _read_bounds(bounds: Any, target: Target) -> Bounds:
    if bounds is None:
        return {}
    names = target.param_names
    if target.constrain is not None:
        names = tuple(target.constrain(np.full((1, target.dim), 0.1)).columns)

    def pair(name: str, value: Any) -> tuple[float, float]:
        expected = "a lower and a greater upper bound"
        ends = checks.numbers(
            f"bounds[{name!r}]", value, expected, lambda a: a.shape == (2,) and a[0] < a[1]
        )
        return float(ends[0]), float(ends[1])

    return {
        name: pair(name, value)
        for name, value in checks.known_keys("bounds", bounds, names).items()
    }


def read_grid(n_grid: Any, source: Targets, default: tuple[int, ...]) -> tuple[int, ...]:
    if n_grid is None:
        return default
    sizes = np.atleast_1d(np.asarray(n_grid, dtype=object))
    if not sizes.size:
        checks.reject("n_grid", n_grid, "one or more sizes")
    grid = tuple(sorted({checks.count("n_grid", n) for n in sizes}))
    if source.entry is None and grid == (1,):  # as in R, one pilot on the data as they are
        return (source.default_n,)
    if source.entry is None and not source.varies:
        expected = "1 or None for a target of one size; `data_n_fn` gives a Stan target others"
        checks.reject("n_grid", n_grid, expected)
    return grid
