"""A log density on unconstrained coordinates, evaluated at many points at once."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar._util.display import Displayed, View
from gdpar.backends.base import Program, build
from gdpar.errors import GdparInputError
from gdpar.linalg.differences import slopes

MAX_DIM = 2_000
FD_STEP = 1e-4
Field = Callable[[Array], Array]  # points (..., dim) -> one result for each


class Point(NamedTuple):
    """One position for each chain, (chains, dim), with its log density and gradient."""

    theta: Array
    log_prob: Array
    grad: Array


@dataclass(frozen=True, eq=False)
class Target(Displayed):
    """Each function of θ takes one point or an array of them, (..., dim).

    ``both`` gives density and gradient together, where that is cheaper. ``constrain`` maps points
    (n, dim) to a table of the quantities that they stand for. ``log_prob``, ``grad_log_prob`` and
    ``hessian`` are the log density and its derivatives in the ``dim`` coordinates ``param_names``.
    ``simulate`` and ``score`` serve `gdpar_geom_fisher_simulator`. ``backend`` says what evaluates
    them, and ``stan_code`` and ``stan_data`` give the target as a Stan program, if it has one.
    """

    log_prob: Field
    grad_log_prob: Field
    dim: int
    param_names: tuple[str, ...]
    hessian: Field | None = None
    simulate: Callable[[Array, np.random.Generator], Any] | None = None
    score: Callable[[Array, Any], Any] | None = None
    backend: str = "closure"
    both: Callable[[Array], tuple[Array, Array]] | None = None
    constrain: Callable[[Array], pd.DataFrame] | None = None
    stan_code: str | None = None
    stan_data: Mapping[str, Any] | None = None

    def at(self, theta: Array) -> Point:
        if self.both is not None:
            return Point(theta, *self.both(theta))
        return Point(theta, self.log_prob(theta), self.grad_log_prob(theta))

    def curvature(self, theta: Array, step: float | Array = FD_STEP) -> Array:
        """Minus the Hessian at ``theta``: the exact one, or by differences of size ``step``."""
        if self.hessian is not None:
            return -symmetric(self.hessian(theta))
        return -symmetric(slopes(self.grad_log_prob, theta, step))

    def table(self, theta: Array) -> pd.DataFrame:
        """Points ``theta`` (n, dim) with names; on the constrained scale if there is one."""
        if self.constrain is None:
            return pd.DataFrame(theta, columns=list(self.param_names))
        return self.constrain(theta)

    def _view(self) -> View:
        fields = {"dim": self.dim, "backend": self.backend, "Hessian": self.hessian is not None}
        return View("Geometry target", fields)


def position(name: str, value: Any, dim: int) -> Array:
    """One point; the origin for None."""
    if value is None:
        return np.zeros(dim)
    expected = f"a vector of {dim} finite numbers"
    return checks.numbers(name, value, expected, lambda a: a.ndim < 2 and a.size == dim).reshape(
        dim
    )


def symmetric(matrices: Array) -> Array:
    return (matrices + matrices.mT) / 2


@dataclass(frozen=True, eq=False)
class UserField:
    """A user's function as a `Field`. It sees only finite points, and its errors pass through."""

    name: str
    call: Callable[[Array], Any]
    dim: int
    shape: tuple[int, ...]
    vectorized: bool = False

    def __call__(self, theta: Array) -> Array:
        theta = np.asarray(theta, dtype=float)
        if theta.shape[-1:] != (self.dim,):
            checks.reject("theta", theta, f"a vector of {self.dim} numbers")
        rows = theta.reshape(-1, self.dim)
        if np.isfinite(rows).all():
            values = self._values(rows.copy())
        else:
            values, finite = np.full((len(rows), *self.shape), np.nan), np.isfinite(rows).all(1)
            if finite.any():
                values[finite] = self._values(rows[finite])
        return values.reshape(theta.shape[:-1] + self.shape)[()]

    def _values(self, rows: Array) -> Array:
        if self.vectorized:
            return self._checked(self.call(rows), (len(rows), *self.shape))
        return np.array([self._checked(self.call(row), self.shape) for row in rows])

    def _checked(self, result: Any, shape: tuple[int, ...]) -> Array:
        value = np.asarray(result)
        if value.dtype.kind in "fiu":
            if value.shape == shape:
                return value.astype(float)
            if value.squeeze().shape == tuple(size for size in shape if size != 1):
                return value.astype(float).reshape(shape)
        found = f"shape {value.shape}" if value.dtype.kind in "fiu" else type(result).__name__
        wanted = f"an array of shape {shape}" if shape else "one number"
        raise GdparInputError(
            f"`{self.name}` must return {wanted}; it returned {found}.", argument=self.name
        )


def gdpar_geom_target(
    object: Any = None,
    log_prob: Callable[[Array], Any] | None = None,
    grad_log_prob: Callable[[Array], Any] | None = None,
    dim: int | None = None,
    hessian: Callable[[Array], Any] | None = None,
    param_names: Sequence[str] | None = None,
    data: Mapping[str, Any] | None = None,
    simulate: Callable[[Array, np.random.Generator], Any] | None = None,
    score: Callable[[Array, Any], Any] | None = None,
    *,
    vectorized: bool = False,
) -> Target:
    """Wrap a log density on unconstrained coordinates θ for the geometric samplers.

    Parameters
    ----------
    object
        Stan source text, a target such as a suite entry's ``make()``, or a dict that holds the
        arguments below.
    log_prob
        θ → the log density, up to a constant; -inf where θ is impossible.
    grad_log_prob
        θ → its gradient.
    dim
        The length of θ.
    hessian
        θ → its matrix of second derivatives. Otherwise differences are used.
    param_names
        One name for each coordinate.
    data
        The data of the Stan program.
    simulate
        (θ, generator) → one data set, drawn with that NumPy generator.
    score
        (θ, data set) → the gradient of its log likelihood.
    vectorized
        The first three functions take points (n, dim) and return n results, so that all chains
        advance in one call.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    if isinstance(object, Mapping):
        names = list(inspect.signature(gdpar_geom_target).parameters)[1:]
        record = checks.known_keys("object", object, [*names, "stan_code", "stan_data"])
        record["object"], stan_data = record.pop("stan_code", None), record.pop("stan_data", None)
        record["vectorized"] = vectorized or record.get("vectorized", False)
        del given["object"], given["vectorized"]
        return gdpar_geom_target(**{"data": stan_data, **record, **given})
    checks.flag("vectorized", vectorized)
    if data is not None and not isinstance(object, str):
        raise GdparInputError("`data` needs Stan source text as `object`.", argument="data")
    if object is None:
        size = checks.count("dim", dim, high=MAX_DIM)
        target = Target(
            UserField("log_prob", checks.function("log_prob", log_prob), size, (), vectorized),
            UserField(
                "grad_log_prob",
                checks.function("grad_log_prob", grad_log_prob),
                size,
                (size,),
                vectorized,
            ),
            size,
            indexed("theta", size),
        )
    elif log_prob is not None or grad_log_prob is not None:
        raise GdparInputError("Give `object` or `log_prob` and `grad_log_prob`, not both.")
    else:
        target = stan_target(object, data) if isinstance(object, str) else object
    if not isinstance(target, Target):
        checks.reject("object", object, "a target, a dict of functions or Stan source text")
    if dim is not None and checks.count("dim", dim) != target.dim:
        checks.reject("dim", dim, f"{target.dim}, the dimension of `object`")
    return _extended(target, given)


def _extended(target: Target, given: Mapping[str, Any]) -> Target:
    dim = target.dim
    changes = {
        name: checks.optional(checks.function, name, given.get(name))
        for name in ("simulate", "score")
    }
    if changes["simulate"] is not None:
        try:
            inspect.signature(changes["simulate"]).bind(None, None)
        except TypeError:
            checks.reject("simulate", given["simulate"], "a function of (theta, generator)")
    if "hessian" in given:
        hessian = checks.function("hessian", given["hessian"])
        changes["hessian"] = UserField("hessian", hessian, dim, (dim, dim), given["vectorized"])
    if "param_names" in given:
        names = np.atleast_1d(np.asarray(given["param_names"], dtype=object))
        if not (all(isinstance(n, str) for n in names) and len(set(names)) == len(names) == dim):
            checks.reject("param_names", given["param_names"], f"{dim} different names")
        changes["param_names"] = tuple(names)
    changes = {name: value for name, value in changes.items() if value is not None}
    return replace(target, **changes) if changes else target


def as_target(value: Any, name: str = "target") -> Target:
    if not isinstance(value, Target | Mapping | str):
        expected = "from gdpar_geom_target(), a suite entry's make() or a bridge's geom_target"
        checks.reject(name, value, expected)
    return gdpar_geom_target(value)


def indexed(stem: str, size: int) -> tuple[str, ...]:
    return tuple(f"{stem}[{i}]" for i in range(1, size + 1))


def stan_target(code: str, data: Mapping[str, Any] | None) -> Target:
    """Stan's density on its unconstrained scale, Jacobian included."""
    if not isinstance(data, Mapping | None):
        checks.reject("data", data, "a dict of the Stan program's data")
    engine: Any = build("stanli", Program(code, dict(data or {}), {}))
    dim = engine.dim
    if not dim:
        raise GdparInputError("The Stan program has no parameters.", argument="object")
    limits.check_limit(dim, MAX_DIM, "The target", "coordinates", "Use Stan's own sampler.")

    def both(theta: Array) -> tuple[Array, Array]:
        theta = np.asarray(theta, dtype=float)
        if theta.shape[-1:] != (dim,):
            checks.reject("theta", theta, f"a vector of {dim} numbers")
        values, grads = zip(*map(engine.log_density, theta.reshape(-1, dim)), strict=True)
        return np.array(values).reshape(theta.shape[:-1])[()], np.array(grads).reshape(theta.shape)

    return Target(
        lambda theta: both(theta)[0],
        lambda theta: both(theta)[1],
        dim,
        indexed("theta", dim),
        backend="stanli",
        both=both,
        constrain=lambda theta: pd.DataFrame(engine.constrain(theta)),
        stan_code=code,
        stan_data=data,
    )
