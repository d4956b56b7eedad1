"""An AMM specification built step by step. Every setter returns a new builder."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gdpar._util import checks
from gdpar.spec.amm import AmmSpec, DimsSpec, amm_spec, check_x_vars, listing, override
from gdpar.spec.basis import MAX_COORDINATES, WBasis, check_basis
from gdpar.spec.wrappers import one_sided


@dataclass(frozen=True, repr=False)
class AmmBuilder:
    """An unfinished specification; :func:`as_amm_spec` finishes it.

    It holds the ``p``, ``dims``, ``W`` and ``x_vars`` that `amm_spec` will get.
    """

    p: int
    dims: DimsSpec = field(default_factory=DimsSpec)
    W: WBasis | None = None
    x_vars: tuple[str, ...] | None = None

    def __repr__(self) -> str:
        rows = {**self.dims.rows(), "W": self.W, "x_vars": self.x_vars}
        return listing(f"AMM builder: p = {self.p}", rows)


def _checked(builder: Any) -> AmmBuilder:
    if not isinstance(builder, AmmBuilder):
        checks.reject("builder", builder, "the result of amm_build()")
    return builder


def _set_base(builder: AmmBuilder, name: str, terms: str | None) -> AmmBuilder:
    base = replace(_checked(builder).dims.base, **{name: one_sided(name, terms)})
    return replace(builder, dims=replace(builder.dims, base=base))


def _set_coordinate(builder: AmmBuilder, k: int, **terms: str | None) -> AmmBuilder:
    k = checks.count("k", k, high=_checked(builder).p)
    return replace(builder, dims=override(builder.dims, k, **terms))


def amm_build(p: int = 1) -> AmmBuilder:
    """Start an empty specification for ``p`` outcome coordinates."""
    return AmmBuilder(checks.count("p", p, high=MAX_COORDINATES))


def amm_set_a_uniform(builder: AmmBuilder, a: str | None) -> AmmBuilder:
    """Give ``builder`` the additive terms ``a``, in each coordinate that has none of its own."""
    return _set_base(builder, "a", a)


def amm_set_b_uniform(builder: AmmBuilder, b: str | None) -> AmmBuilder:
    """Give ``builder`` the multiplicative terms ``b``, in each coordinate without its own."""
    return _set_base(builder, "b", b)


def amm_set_a(builder: AmmBuilder, k: int, a: str | None) -> AmmBuilder:
    """Give coordinate ``k`` (from 1) of ``builder`` the additive terms ``a``, or none."""
    return _set_coordinate(builder, k, a=a)


def amm_set_b(builder: AmmBuilder, k: int, b: str | None) -> AmmBuilder:
    """Give coordinate ``k`` (from 1) of ``builder`` the multiplicative terms ``b``, or none."""
    return _set_coordinate(builder, k, b=b)


def amm_set_W(builder: AmmBuilder, W: WBasis | None) -> AmmBuilder:
    """Give ``builder`` the basis ``W``, common to all coordinates; None removes it."""
    return replace(_checked(builder), W=check_basis("W", W))


def amm_set_x_vars(builder: AmmBuilder, x_vars: Sequence[str] | None) -> AmmBuilder:
    """Give ``builder`` the names ``x_vars`` of W's covariates; None removes them."""
    return replace(_checked(builder), x_vars=check_x_vars(x_vars))


def as_amm_spec(builder: AmmBuilder) -> AmmSpec:
    """The specification that ``builder`` describes."""
    if _checked(builder).p > 1:
        return amm_spec(W=builder.W, x_vars=builder.x_vars, p=builder.p, dims=builder.dims)
    (terms,) = builder.dims.resolve(1)
    return amm_spec(terms.a, terms.b, builder.W, builder.x_vars)
