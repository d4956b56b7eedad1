"""The contract by which any learner of conditional effects joins a comparison."""

import shutil
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.display import Displayed, View
from gdpar.errors import GdparInputError, GdparMissingDependencyError

_HAS_R_PACKAGE = "quit(status = !requireNamespace(commandArgs(TRUE)[1], quietly = TRUE))"


@dataclass(frozen=True, eq=False)
class Adapter(Displayed):
    """A learner; see `gdpar_meta_learner_adapter`.

    ``name``, ``fit_predict_fun``, ``predict_fun``, ``requires_r``, ``requires_py``, ``native_ci``
    and ``description`` are its arguments.
    """

    name: str
    fit_predict_fun: Callable[..., Any]
    predict_fun: Callable[..., Any] | None
    requires_r: tuple[str, ...]
    requires_py: tuple[str, ...]
    native_ci: bool
    description: str | None

    @property
    def declarations(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if not name.endswith("_fun")}
        return own | {"has_predict_fun": self.predict_fun is not None}

    def require(self) -> None:
        """Raise the missing-dependency error unless every declared package is installed."""
        for package in self.requires_py:
            if find_spec(package.partition(".")[0]) is None:
                target = '"gdpar[causal]"' if package == "econml" else package
                self._refuse(package, f"Install it with: pip install {target}")
        for package in self.requires_r:
            program = shutil.which("Rscript")
            if program is None or subprocess.call([program, "-e", _HAS_R_PACKAGE, package]):
                self._refuse(package, f"Install R, and in it run: install.packages({package!r})")

    def _refuse(self, package: str, remedy: str) -> None:
        message = f"The adapter {self.name!r} needs the package {package!r}. {remedy}"
        raise GdparMissingDependencyError(message, package=package)

    def read(self, result: Any, n: int) -> dict[str, Any]:
        """What one of the adapter's functions returned for ``n`` rows, checked."""
        if not isinstance(result, Mapping) or result.get("cate_mean") is None:
            raise GdparInputError(f"The adapter {self.name!r} must return a dict with 'cate_mean'.")
        shapes = {"cate_mean": (n,), "cate_ci": (n, 2), "ate_ci": (2,)}
        found: dict[str, Any] = {
            key: None if result.get(key) is None else self._numbers(key, result[key], shape)
            for key, shape in shapes.items()
        }
        notes = result.get("notes") or ()
        found["notes"] = (notes,) if isinstance(notes, str) else tuple(map(str, notes))
        return found | {"state": result.get("state")}

    def _numbers(self, key: str, value: Any, shape: tuple[int, ...]) -> Array:
        start = f"The adapter {self.name!r} must return {key!r} as"
        try:
            numbers = np.array(value, float)
        except (TypeError, ValueError) as error:
            raise GdparInputError(f"{start} numbers: {error}") from error
        if numbers.shape not in (shape, (*shape, 1)):
            raise GdparInputError(f"{start} an array of shape {shape}; got {numbers.shape}.")
        numbers = numbers.reshape(shape)
        if key == "cate_mean" and not np.isfinite(numbers).all():
            raise GdparInputError(f"{start} finite numbers.")
        if key != "cate_mean" and (numbers[..., 0] > numbers[..., 1]).any():
            raise GdparInputError(f"{start} lower ends, then upper ends.")
        return numbers

    def _view(self) -> View:
        return View("Meta-learner adapter", self.declarations)


def gdpar_meta_learner_adapter(
    name: str,
    fit_predict_fun: Callable[..., Any],
    predict_fun: Callable[..., Any] | None = None,
    requires_r: Any = (),
    requires_py: Any = (),
    native_ci: bool = False,
    description: str | None = None,
) -> Adapter:
    """Wrap a learner for `gdpar_compare_meta_learners`.

    Parameters
    ----------
    name
        Its label.
    fit_predict_fun
        Called by keyword with the covariates ``X``, the outcome ``Y``, the 0/1 treatment ``T``,
        ``X_newdata``, ``level`` and ``seed_run``; if the rows are weighted, also with
        ``sample_weight``. It returns a dict with ``cate_mean`` (one number for each new row) and
        any of ``cate_ci`` (n, 2), ``ate_ci`` (2,), ``state`` and ``notes``.
    predict_fun
        Called with ``state``, ``X_newdata`` and ``level``, and returns the like. Without it,
        predicting refits the learner.
    requires_r
        R packages that must be installed.
    requires_py
        Python packages that must be installed, by their import names.
    native_ci
        Whether the learner supplies intervals.
    description
        A line about it.
    """
    if not isinstance(name, str) or not name.strip():
        checks.reject("name", name, "a non-empty string")
    checks.function("fit_predict_fun", fit_predict_fun)
    checks.optional(checks.function, "predict_fun", predict_fun)
    if not isinstance(description, str | None):
        checks.reject("description", description, "a string or None")
    packages = _packages("requires_r", requires_r), _packages("requires_py", requires_py)
    native_ci = checks.flag("native_ci", native_ci)
    return Adapter(name, fit_predict_fun, predict_fun, *packages, native_ci, description)


def is_gdpar_meta_learner_adapter(x: Any) -> bool:
    """Whether ``x`` is an adapter."""
    return isinstance(x, Adapter)


def _packages(argument: str, names: Any) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) else [] if names is None else names
    is_list = isinstance(listed, list | tuple)
    if not is_list or not all(isinstance(name, str) and name[:1].isalpha() for name in listed):
        checks.reject(argument, names, "a list of package names")
    return tuple(listed)
