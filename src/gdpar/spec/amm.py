"""AMM specifications: the terms of a(x), b(x) and W(θ)·x, for each outcome coordinate."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import EllipsisType
from typing import Any

from gdpar._util import checks
from gdpar.errors import GdparInputError
from gdpar.spec.basis import MAX_COORDINATES, WBasis, check_basis
from gdpar.spec.model import amm_level
from gdpar.spec.wrappers import effect_terms, one_sided


@dataclass(frozen=True)
class Components:
    """One coordinate's additive terms ``a`` and multiplicative terms ``b``, as formulas."""

    a: str | None = None
    b: str | None = None

    def __str__(self) -> str:
        return f"a = {self.a}, b = {self.b}"


@dataclass(frozen=True, repr=False)
class DimsSpec:
    """Terms for every coordinate (``base``), and ``overrides`` by coordinate, counted from 1."""

    base: Components = Components()
    overrides: dict[int, dict[str, str | None]] = field(default_factory=dict)

    def resolve(self, p: int) -> tuple[Components, ...]:
        """The terms of each of ``p`` coordinates."""
        if (last := max(self.overrides, default=1)) > p:
            raise GdparInputError(f"`dims` overrides k = {last}, but p = {p}.", argument="dims")
        return tuple(replace(self.base, **self.overrides.get(k + 1, {})) for k in range(p))

    def rows(self) -> dict[str, Any]:
        changed = {f"k = {k}": replace(self.base, **new) for k, new in self.overrides.items()}
        return {"base": self.base, **changed}

    def __repr__(self) -> str:
        return listing("Terms by coordinate", self.rows())


@dataclass(frozen=True, repr=False)
class AmmSpec:
    """A specification made by :func:`amm_spec`. ``dims`` replaces ``a`` and ``b`` when p > 1.

    ``W`` is the basis that modulates the covariates ``x_vars``, and ``p`` the number of outcomes.
    ``effects`` has the terms that stand beside a, b and W.
    """

    a: str | None = None
    b: str | None = None
    W: WBasis | None = None
    x_vars: tuple[str, ...] | None = None
    p: int = 1
    dims: tuple[Components, ...] | None = None
    effects: str | None = None

    @property
    def components(self) -> tuple[Components, ...]:
        """Each coordinate's terms, whatever p is."""
        return self.dims or (Components(self.a, self.b),)

    @property
    def level(self) -> int:
        """0 without terms, 1 with a alone, 2 with any b or W."""
        return amm_level((c.a for c in self.components), (c.b or self.W for c in self.components))

    def __repr__(self) -> str:
        terms: dict[str, Any] = {f"k = {k}": c for k, c in enumerate(self.dims or (), start=1)}
        rows = {**(terms or {"a": self.a, "b": self.b}), "W": self.W, "x_vars": self.x_vars}
        rows |= {"effects": self.effects} if self.effects else {}
        return listing(f"AMM specification: level {self.level}, p = {self.p}", rows)


def listing(title: str, rows: Mapping[str, Any]) -> str:
    width = max(map(len, rows))
    return "\n".join([title, *(f"  {name:<{width}} : {value}" for name, value in rows.items())])


def check_x_vars(x_vars: Any) -> tuple[str, ...] | None:
    if x_vars is None:
        return None
    several = isinstance(x_vars, Iterable) and not isinstance(x_vars, str)
    names = list(x_vars) if several else [x_vars]
    if not (names and all(isinstance(n, str) and n for n in names)) or len(set(names)) < len(names):
        checks.reject("x_vars", x_vars, 'distinct column names, such as ["x1", "x2"], or None')
    return tuple(map(str, names))


def _record(record: Any) -> Components:
    terms = vars(record) if isinstance(record, Components) else record
    if not isinstance(terms, Mapping) or not terms.keys() <= {"a", "b"}:
        checks.reject("dims", record, 'made of records such as {"a": "~ x1", "b": None}')
    return Components(**{name: one_sided(name, text) for name, text in terms.items()})


def dimwise(a: str | None = None, b: str | None = None) -> DimsSpec:
    """Give every coordinate the additive terms ``a`` and the multiplicative terms ``b``.

    Both are one-sided formulas or None. Use :func:`override` for a coordinate that differs.
    """
    return DimsSpec(_record({"a": a, "b": b}))


def override(
    dims: DimsSpec, k: int, a: str | EllipsisType | None = ..., b: str | EllipsisType | None = ...
) -> DimsSpec:
    """A copy of ``dims`` in which coordinate ``k``, counted from 1, has its own ``a`` or ``b``.

    None switches a component off; one that is not given stays as it was.
    """
    if not isinstance(dims, DimsSpec):
        checks.reject("dims", dims, "the result of dimwise()")
    k = checks.count("k", k)
    given = {name: one_sided(name, text) for name, text in (("a", a), ("b", b)) if text is not ...}
    if not given:
        raise GdparInputError("override needs `a` or `b`; None switches a component off.")
    overrides = {**dims.overrides, k: {**dims.overrides.get(k, {}), **given}}
    return replace(dims, overrides=dict(sorted(overrides.items())))


def amm_spec(
    a: str | None = None,
    b: str | None = None,
    W: WBasis | None = None,
    x_vars: Sequence[str] | None = None,
    p: int = 1,
    dims: DimsSpec | Sequence[Mapping[str, str | None] | Components] | None = None,
    effects: str | None = None,
) -> AmmSpec:
    """Declare the deviation a(x) + b(x)·θ + W(θ)·x from the reference θ.

    Parameters
    ----------
    a
        The additive terms, a one-sided formula such as ``"~ x1 + x2"``; for p = 1.
    b
        The terms that multiply θ; for p = 1.
    W
        A basis from :func:`W_basis`, common to all coordinates.
    x_vars
        W's covariates. By default, the right-hand side of the model's formula.
    p
        The number of outcome coordinates.
    dims
        For p > 1, the result of :func:`dimwise`, or p records ``{"a": ..., "b": ...}``.
    effects
        Group effects, fields and Gaussian processes, such as ``"~ (1 + x | g)"``, for all
        coordinates. They are added to any that the model's formula has.
    """
    p = checks.count("p", p, high=MAX_COORDINATES)
    W, x_vars = check_basis("W", W), check_x_vars(x_vars)
    effects = effect_terms("effects", effects)
    if W and W.p not in (None, p):
        raise GdparInputError(f"`W` has p = {W.p}, but the specification has p = {p}.")
    if p == 1:
        if dims is not None:
            raise GdparInputError("`dims` is for p > 1: give `p` too, or use `a` and `b`.")
        return AmmSpec(one_sided("a", a), one_sided("b", b), W, x_vars, effects=effects)
    if a is not None or b is not None:
        raise GdparInputError(f"With p = {p}, give the terms as dims=dimwise(a=..., b=...).")
    if isinstance(dims, DimsSpec):
        return AmmSpec(W=W, x_vars=x_vars, p=p, dims=dims.resolve(p), effects=effects)
    if not isinstance(dims, list | tuple) or len(dims) != p:
        checks.reject("dims", dims, f"dimwise(a=..., b=...) or a list of {p} records")
    return AmmSpec(W=W, x_vars=x_vars, p=p, dims=tuple(map(_record, dims)), effects=effects)
