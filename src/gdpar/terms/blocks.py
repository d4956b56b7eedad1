"""The parameters of a model, as named stretches of one flat vector, and as users see them.

Values are on the link scale, for centred and scaled columns; a scale is held as its logarithm.
Batches of values are arrays of shape (dim, draws).
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.smooths import Penalty
from gdpar.families.base import Family
from gdpar.families.ordinal import Ordinal
from gdpar.spec.distributions import Distribution
from gdpar.spec.model import SlotSpec
from gdpar.terms.priors import BlockPrior

# A "hyper" block is a parameter of a precision other than a scale. "effects" belong to levels,
# and a "basis" has the coefficients of a declared effect that all rows read. "local" scales have
# one value for each coefficient, too many to optimise: approximations hold them.
Role = Literal[
    "scale", "hyper", "local", "constant", "reference", "gamma", "a", "b", "W", "effects", "basis"
]
PLAIN_ROLES: tuple[Role, ...] = ("gamma", "a", "b", "W")
Rule = Distribution | str | None  # a text is one of `SHRINKAGES`


@dataclass(frozen=True, eq=False)
class Block:
    """Values of the slot number ``slot``. They have a ``prior`` of their own, or a `Precision`."""

    name: str  # in Stan source, so never the user's text
    label: str
    role: Role
    slot: int
    start: int
    size: int
    prior: BlockPrior | None = None
    penalty: Penalty | None = None  # if it is the penalised part of a smooth, or that part's scale
    parts: tuple["Block", ...] = ()  # if it only joins blocks of the model that lie side by side
    labels: tuple[str, ...] = ()  # by which `coefs` can give it, or its values, a prior
    rule: Rule = None  # what the user asked for these plain coefficients
    units: Array | None = None  # typical sizes of its values, if they are in the user's units
    is_baseline: bool = False  # a constant that is a coefficient of the log baseline hazard

    @property
    def is_coefficient(self) -> bool:
        """Whether the likelihood is about as near normal in it as in a slope."""
        return self.is_baseline or self.role in ("reference", *PLAIN_ROLES)

    def unit(self, slot: "Slot") -> Array | float:
        return slot.unit if self.units is None else self.units

    @property
    def is_constant(self) -> bool:
        return getattr(self.prior, "is_constant", False)

    @property
    def is_improper(self) -> bool:
        return getattr(self.prior, "is_improper", False)

    @property
    def members(self) -> tuple["Block", ...]:
        """The blocks of the model that make up this one."""
        return self.parts or (self,)

    @property
    def plain(self) -> tuple["Block", ...]:
        """The members without a penalty."""
        return tuple(block for block in self.members if not block.penalty)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    def edf(self, shrinkage: Mapping[str, float]) -> float:
        """Its effective degrees of freedom, given the share of each block that the data decide."""
        return self.size * shrinkage.get(self.label, 1.0)


def positions(blocks: Iterable[Block]) -> Array:
    return np.concatenate([np.arange(0), *(np.arange(b.start, b.span.stop) for b in blocks)])


@dataclass(frozen=True, eq=False)
class Slot:
    """One family parameter of one outcome, with the blocks that its formula names.

    ``reference`` is θ, or with groups the mean of the θ[g], or the value of a constant slot.
    Without groups ``b`` holds θ·b and ``W`` one slope per covariate. With groups ``W`` holds a row
    of covariates for each basis function, and ``deviations`` each θ[g] less its mean.
    """

    index: int  # among the model's slots
    spec: SlotSpec
    family: Family
    position: int  # among the family's slots
    prefix: str  # of its labels
    suffix: str  # of its names in Stan
    unit: float  # a typical spread of the predictor
    anchor: float
    reference: Block
    gamma: Block | None = None
    a: Block | None = None
    b: Block | None = None
    W: Block | None = None
    deviations: Block | None = None

    @property
    def coefficients(self) -> list[Block]:
        return [block for block in (self.a, self.b, self.W) if block is not None]

    def unruled(self, roles: Iterable[str]) -> list[Block]:
        """The plain blocks of some ``roles`` for which the user asked nothing."""
        return [part for role in roles for part in getattr(self, role).plain if not part.rule]

    @property
    def mean_span(self) -> slice:
        """The reference and, right after it, the coefficients of the group covariates."""
        return slice(self.reference.start, (self.gamma or self.reference).span.stop)

    @property
    def has_thresholds(self) -> bool:
        """Whether it locates ordered levels, whose thresholds stand in for its intercept."""
        return isinstance(self.family, Ordinal) and not self.position

    @property
    def is_linear(self) -> bool:
        return self.deviations is None or (self.b is None and self.W is None)

    def theta(
        self,
        values: Array,
        means: Array,
        fresh: Mapping[Block, Array] = {},
        groups: Array | slice = slice(None),
    ) -> Array:
        """θ: a row for each of the ``groups``, or one row. ``means`` is [1, covariates] of all."""
        if self.deviations is None:
            return values[self.reference.span]
        deviations = by_level(self.deviations, 1, values, fresh)[0]
        return means[groups] @ values[self.mean_span] + deviations[groups]


def by_level(block: Block, width: int, values: Array, fresh: Mapping[Block, Array]) -> Array:
    """A block of effects as (effects, levels, draws), followed by any ``fresh`` levels."""
    table = values[block.span].reshape(width, -1, values.shape[1])
    return np.concatenate([table, fresh[block]], axis=1) if block in fresh else table


class Parameter(NamedTuple):
    """A scalar, vector or table of one slot, such as ``a`` or ``W``, in the units of the data.

    ``axes`` maps "group", "basis", "term", "pair", "function" or "node" to labels; the last runs
    fastest. A ``derived`` parameter is a function of others that may have no mean. A ``hyper`` one
    belongs to a prior.
    """

    slot: Slot
    name: str
    axes: dict[str, list[str]]
    draws: Array  # (cells, draws)
    derived: bool = False
    hyper: bool = False

    @property
    def is_basis(self) -> bool:
        """Whether these are coefficients of smooths or networks, which mean little one by one."""
        return "function" in self.axes

    @property
    def is_local(self) -> bool:
        """Whether it has a value for each group, or for each node of a field."""
        return "group" in self.axes or "node" in self.axes

    @property
    def stem(self) -> str:
        return self.slot.prefix + self.name if self.slot.spec.modelled else self.slot.prefix[:-1]

    @property
    def labels(self) -> list[str]:
        if not self.axes:
            return [self.stem]
        stem = self.stem
        return [f"{stem}[{','.join(cell)}]" for cell in product(*self.axes.values())]
