"""The basis of W: the functions of the reference θ that set the slopes of W's covariates."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.stantext import Code
from gdpar.errors import GdparInputError, GdparWarning, warn
from gdpar.spec import symbolic
from gdpar.spec.bspline import Spline

MAX_DEGREE = 15
MAX_FUNCTIONS = 500
MAX_COORDINATES = 1000

_FIELDS = {
    "polynomial": {"degree"},
    "bspline": {"degree", "knots", "df", "boundary_knots"},
    "user": {"functions"},
}


@dataclass(frozen=True, repr=False)
class WBasis:
    """A basis for W, as made by :func:`W_basis`. ``functions`` are a user basis's expressions.

    ``type``, ``degree``, ``knots``, ``df``, ``boundary_knots`` and ``p`` are the arguments.
    """

    type: str
    degree: int | None = None
    knots: tuple[float, ...] | None = None
    df: int | None = None
    boundary_knots: tuple[float, ...] | None = None
    functions: tuple[str, ...] | None = None
    p: int | None = None

    @property
    def dim(self) -> int | None:
        """The length of ``evaluator``'s result; None while it depends on an unknown ``p``."""
        if self.functions:
            return len(self.functions)
        return self.p and self.p * self.size

    @property
    def block_indices(self) -> tuple[range, ...] | None:
        """Each coordinate's positions, from 0, in ``evaluator``'s result."""
        if self.functions or self.p is None:
            return None
        size = self.size
        return tuple(range(k * size, (k + 1) * size) for k in range(self.p))

    def evaluator(self, theta: Any) -> Array:
        """The basis at one reference ``theta``, a number or a vector with one per coordinate."""
        point = [np.asarray(value) for value in _numbers("theta", theta)]
        self.check(len(point))
        blocks = range(1 if self.coupled(len(point)) else len(point))
        return np.array([value for k in blocks for value in self.values(point, k)])

    def check(self, p: int) -> None:
        """Raise unless a model with ``p`` coordinates can use this basis."""
        if self.p not in (None, p):
            raise GdparInputError(f"The basis of W has p = {self.p}, but is used with p = {p}.")
        if self.type == "bspline" and self.boundary_knots is None:
            raise GdparInputError(
                "A B-spline basis needs the range of theta_ref on the link scale: give "
                "W_basis(..., boundary_knots=(low, high)), or add the line "
                "`W.boundary_knots: c(low, high)` to its spec file.",
                argument="boundary_knots",
            )

    @property
    def size(self) -> int:
        """How many functions each coordinate uses."""
        return len(self.functions or ()) or self.df or len(self.knots or ()) + (self.degree or 0)

    def coupled(self, p: int) -> bool:
        """Whether one coordinate's functions read the references of the others."""
        return self.type == "user" and p > 1 and self.p == p

    def values(self, thetas: Sequence[Array], coordinate: int) -> list[Array]:
        """Each function of a ``coordinate`` (from 0), given every coordinate's references."""
        if self.type == "bspline":
            return self._spline.values(np.asarray(thetas[coordinate], dtype=float))
        read = [np.asarray(theta, dtype=float) for theta in self._read(thetas, coordinate)]
        if self.type == "user":
            return [symbolic.evaluate(tree, read) for tree in self._trees]
        powers = [read[0]]
        while len(powers) < self.size:
            powers.append(powers[-1] * read[0])
        return powers

    def stan(self, theta_names: Sequence[str], coordinate: int, code: Code) -> list[str]:
        """:meth:`values` as Stan vector expressions. What they need is added to ``code``."""
        names = self._read(theta_names, coordinate)
        if self.type == "bspline":
            return self._spline.stan(names[0], code)
        if self.type == "user":
            return [symbolic.to_stan(tree, names) for tree in self._trees]
        return [names[0], *(f"pow({names[0]}, {m})" for m in range(2, self.size + 1))]

    def _read(self, thetas: Sequence[Any], coordinate: int) -> Sequence[Any]:
        return thetas if self.coupled(len(thetas)) else [thetas[coordinate]]

    @cached_property
    def _trees(self) -> list[symbolic.Node]:
        return [symbolic.parse(text, self.p or 1) for text in self.functions or ()]

    @cached_property
    def _spline(self) -> Spline:
        self.check(self.p or 1)
        assert self.boundary_knots and self.degree
        low, high = self.boundary_knots
        if self.df:
            return Spline.on(np.linspace(low, high, self.df - self.degree + 2), self.degree)
        return Spline.on(np.array([low, *(self.knots or ()), high]), self.degree)

    def to_state(self) -> dict[str, Any]:
        """The fields that are set, as JSON values."""
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in asdict(self).items()
            if value is not None
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "WBasis":
        """The basis with these fields, each of them checked."""
        given = {name: value for name, value in state.items() if value is not None}
        kind = checks.choice("type", given.pop("type", None), _FIELDS)
        p = checks.count("p", given.pop("p"), high=MAX_COORDINATES) if "p" in given else None
        if foreign := sorted(given.keys() - _FIELDS[kind]):
            raise GdparInputError(f"A {kind} basis takes no `{foreign[0]}`.", argument=foreign[0])
        if kind == "user":
            return cls(kind, functions=_functions(given.get("functions"), p or 1), p=p)
        degree = given.pop("degree", 3 if kind == "bspline" else 1)
        degree = checks.count("degree", degree, high=MAX_DEGREE)
        return cls(kind, degree, p=p, **(_knots(degree, **given) if kind == "bspline" else {}))

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in self.to_state().items())
        return f"W_basis({', '.join(fields)})"


def _numbers(name: str, values: Any) -> tuple[float, ...]:
    cells = np.atleast_1d(np.asarray(values, dtype=object))
    return tuple(checks.number(name, value) for value in cells)


def _functions(texts: Any, p: int) -> tuple[str, ...]:
    if not (
        isinstance(texts, list | tuple)
        and 1 <= len(texts) <= MAX_FUNCTIONS
        and all(isinstance(text, str) for text in texts)
    ):
        checks.reject("functions", texts, f"from 1 to {MAX_FUNCTIONS} expressions in theta")
    for text in texts:
        symbolic.parse(text, p)
    return tuple(texts)


def _knots(
    degree: int, knots: Any = None, df: Any = None, boundary_knots: Any = None
) -> dict[str, Any]:
    if (knots is None) == (df is None):
        raise GdparInputError("A B-spline basis needs exactly one of `knots` and `df`.")
    if df is not None:
        df = checks.count("df", df, low=degree, high=MAX_FUNCTIONS)
    else:
        knots = tuple(sorted(_numbers("knots", knots)))
        if len(knots) + degree > MAX_FUNCTIONS:
            checks.reject("knots", knots, f"at most {MAX_FUNCTIONS - degree} numbers")
        if max(Counter(knots).values(), default=0) > degree:
            checks.reject("knots", knots, f"repeated at most {degree} times, or W would jump")
    if boundary_knots is not None:
        boundary_knots = ends = _numbers("boundary_knots", boundary_knots)
        if len(ends) != 2 or not 0 < ends[1] - ends[0] < math.inf:
            checks.reject("boundary_knots", ends, "two increasing numbers")
        if not all(ends[0] < knot < ends[1] for knot in knots or ()):
            checks.reject("knots", knots, f"strictly inside boundary_knots {ends}")
    return {"knots": knots, "df": df, "boundary_knots": boundary_knots}


def W_basis(
    type: str = "polynomial",
    degree: int | None = None,
    knots: Sequence[float] | None = None,
    df: int | None = None,
    boundary_knots: Sequence[float] | None = None,
    basis_fn: Callable[..., Any] | None = None,
    dim: int | None = None,
    p: int | None = None,
) -> WBasis:
    """Declare how the slopes of W's covariates may depend on the reference θ.

    Parameters
    ----------
    type
        ``"polynomial"`` (θ, θ², ...), ``"bspline"`` or ``"user"``.
    degree
        1 by default for a polynomial, 3 for a B-spline.
    knots
        A B-spline's interior knots, on the link scale.
    df
        In place of ``knots``, the number of B-spline functions; knots are evenly spaced.
    boundary_knots
        ``(low, high)``, needed to fit a B-spline. W is constant beyond them.
    basis_fn
        Maps the vector θ to the basis's values, by arithmetic, indexing and NumPy functions. It is
        called once, on symbols.
    dim
        The number of basis functions. The other arguments decide it, so it is only checked.
    p
        The number of outcome coordinates. With it, ``basis_fn`` receives all of them; without it,
        each coordinate applies the basis to its own θ.
    """
    state = {"degree": degree, "knots": knots, "df": df, "boundary_knots": boundary_knots}
    functions = None
    if checks.choice("type", type, _FIELDS) == "user":
        if not callable(basis_fn):
            checks.reject("basis_fn", basis_fn, "a function of theta")
        length = 1 if p is None else checks.count("p", p, high=MAX_COORDINATES)
        functions = symbolic.trace(basis_fn, length)
    elif basis_fn is not None:
        raise GdparInputError(f'`basis_fn` needs type="user"; got type={type!r}.')
    basis = WBasis.from_state({"type": type, "p": p, "functions": functions, **state})
    if dim is not None and checks.count("dim", dim) != (size := basis.dim or basis.size):
        source = "the length of basis_fn's result" if functions else "as `degree`, `df` and `p` say"
        checks.reject("dim", dim, f"{size}, {source}")
    return basis


def check_basis(name: str, value: Any) -> WBasis | None:
    if not isinstance(value, WBasis | None):
        checks.reject(name, value, 'a basis such as W_basis("polynomial", degree=2), or None')
    return value


def as_per_k(wb: WBasis) -> list[WBasis] | None:
    """Split the basis ``wb``, which must have ``p``, into one basis for each coordinate.

    A user basis may couple the coordinates, so it gives a warning and None.
    """
    if not isinstance(wb, WBasis):
        checks.reject("wb", wb, "a basis made by W_basis()")
    if wb.type == "user":
        warn(GdparWarning("A user basis may couple coordinates, so it is not split."))
        return None
    if wb.p is None:
        raise GdparInputError("as_per_k needs a basis with `p`: W_basis(..., p=2).", argument="wb")
    return [replace(wb, p=1)] * wb.p
