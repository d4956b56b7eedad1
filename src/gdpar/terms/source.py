"""A Stan program under construction, to which each term and precision adds its own part."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code
from gdpar.families.links import IDENTITY
from gdpar.terms.blocks import PLAIN_ROLES, Block, Slot, positions
from gdpar.terms.priors import FixedPrior
from gdpar.terms.variables import Bounded, Quantity, Variable, Vector, zero


class Product(NamedTuple):
    """A dense ``design`` times ``coefficients``, which Stan's GLM functions take apart."""

    design: str
    coefficients: str


class StanPrior(Protocol):
    def stan(self, source: "Source") -> None: ...


def joined(vectors: Sequence[str]) -> str:
    return reduce("append_row({}, {})".format, vectors)


@dataclass(kw_only=True)
class Source(Code):
    """A block is declared, with its prior, when its `value` is first asked for.

    ``held`` blocks are data. ``intercepts`` are the positions at which a run of effects starts
    that each row adds once. ``information`` is the likelihood's curvature in each value at the
    central ``point``, and ``forms`` has "cp" or "ncp" for the roles on which the user forced one.
    Those decide the sampler's coordinates, and never the posterior.
    """

    slots: Sequence[Slot]
    precision_of: Mapping[Block, StanPrior]
    held: Collection[Block]
    intercepts: Collection[int]
    point: Array
    information: Array
    forms: Mapping[str, str]
    variables: list[Variable] = field(default_factory=list)
    defined: dict[Block, str] = field(default_factory=dict)
    _absorbed: set[int] = field(default_factory=set)

    def outcome_suffix(self, slot: int) -> str:
        return self.slots[slot - self.slots[slot].position].suffix

    def rows(self, slot: int) -> str:
        """The Stan int that counts the rows of a slot."""
        return "n" + self.outcome_suffix(slot)

    def size(self, name: str, value: int) -> str:
        return self.declare("int<lower=0>", f"n_{name}", int(value))

    def length(self, block: Block) -> str:
        return " + ".join(self.size(part.name, part.size) for part in block.members)

    def index(self, name: str, size: str, index: Array) -> str:
        """Data of positions, which Stan counts from 1."""
        return self.declare(f"array[{size}] int<lower=1>", name, np.asarray(index) + 1)

    def product(self, block: Block, design: Array) -> list[Product]:
        """A dense ``design`` times a block; each of the block's members gets its own columns."""
        found = []
        for part in block.members:
            kind = f"matrix[{self.rows(block.slot)}, {self.size(part.name, part.size)}]"
            own = design[:, part.start - block.start :][:, : part.size]
            name = self.declare(kind, f"X_{part.name}", np.ascontiguousarray(own))
            found.append(Product(name, self.value(part)))
        return found

    def value(self, block: Block) -> str:
        """A block's Stan expression. A scalar, but for θ, is on the scale of its prior."""
        if block.parts:
            return joined([self.value(part) for part in block.parts])
        if block not in self.defined:
            if block.prior:
                self._with_own_prior(block)
            else:
                self.precision_of[block].stan(self)
        return self.defined[block]

    def scale(self, block: Block) -> Quantity:
        return Quantity(self.value(block), lambda values: np.exp(values[block.span]))

    def linked(self, block: Block) -> str:
        """A scalar as the model holds it."""
        return (getattr(block.prior, "link", None) or IDENTITY).stan_link(self.value(block))

    def _with_own_prior(self, block: Block) -> None:
        prior = block.prior
        assert isinstance(prior, FixedPrior)
        name, link, law = block.name, prior.link or IDENTITY, prior.distribution
        shape = (block.size,) if block.role in (*PLAIN_ROLES, "local") else ()
        kind = f"vector{{}}[{self.size(name, block.size)}]" if shape else "real{}"
        if block.role in PLAIN_ROLES:
            name = f"{name}_written"
        if block.role == "constant" and not prior.link:
            slot = self.slots[block.slot]
            name = f"{slot.family.links[slot.position].name}_{name}"
        self.defined[block] = name
        if block.role == "reference" and prior.link:
            name = f"natural_{name}"
            self.defined[block] = link.stan_link(name)
        if block in self.held:
            held = link.inverse(self.point[block.span])
            self.declare(kind.format(""), name, held if shape else float(held[0]), "held")
            return
        if law.args:
            vector, args = f"vector[{len(law.args)}]", np.array(law.args)
            arguments = self.declare(vector, f"prior_{name}", args, law.usage)
            self.model.append(f"target += {law.stan(name, arguments)};")
        ends = {k: v for k, v in zip(("lower", "upper"), prior.ends, strict=True) if np.isfinite(v)}
        texts = {side: f"{end:g}" for side, end in ends.items()}
        if law.name == "uniform" or law.is_truncated:  # the user's numbers are data
            texts = {k: self.declare("real", f"{name}_{k}", float(end)) for k, end in ends.items()}
        bounds = ", ".join(map("=".join, texts.items()))
        self.parameters.append(f"{kind.format(bounds and f'<{bounds}>')} {name};")
        self.variables.append(Bounded(name, shape, positions([block]), link, prior.ends))

    def vector(
        self,
        block: Block,
        name: str,
        size: str,
        sd: Quantity | None = None,
        mean: Quantity | None = None,
        *,
        at: Array | None = None,
        is_shifted: bool = False,
        information: Array | None = None,
        **basis: Any,
    ) -> str:
        """Declare the values of ``block``, or those ``at`` some positions, but not their prior.

        Given its ``sd`` and ``mean``, each is centred as far as the data determine it. If it
        ``is_shifted``, the model holds it less that mean. See `Vector` for a ``basis``, in which
        the ``information`` is then given.
        """
        at = positions([block]) if at is None else at
        information = self.information[at] if information is None else information
        shift = mean.numpy if mean and is_shifted else zero
        plain = Vector(name, (len(information),), at, shift, **basis)
        centre = plain.declared(self.point[:, None])[:, 0]
        if block in self.held:
            return self.declare(f"vector[{size}]", name, centre, "held")
        form = self.forms.get("anchors" if is_shifted else block.role)
        if sd is None or form == "cp":
            self.parameters.append(f"vector[{size}] {name};")
            self.variables.append(plain)
            return name
        offset, multiplier = mean, sd
        if form is None:
            beside = None if mean or basis else self._reference_beside(block, at)
            offset, multiplier = self._centring(name, size, centre, information, sd, mean, beside)
        first = f"offset={offset.stan},\n       " if offset else ""
        self.parameters.append(f"vector<{first}multiplier={multiplier.stan}>[{size}] {name};")
        moved = offset.numpy if offset else zero
        self.variables.append(replace(plain, offset=moved, multiplier=multiplier.numpy))
        return name

    def _reference_beside(self, block: Block, at: Array) -> Quantity | None:
        """The data determine the sum of θ and a level's intercept, so one set is centred on it."""
        slot = self.slots[block.slot]
        if slot.deviations or at[0] not in self.intercepts or slot.index in self._absorbed:
            return None
        self._absorbed.add(slot.index)
        return Quantity(self.value(slot.reference), lambda values: values[slot.reference.span])

    def _centring(
        self,
        name: str,
        size: str,
        centre: Array,
        information: Array,
        sd: Quantity,
        mean: Quantity | None,
        beside: Quantity | None,
    ) -> tuple[Quantity, Quantity]:
        """The posterior mean and sd of each value, if its data were one normal estimate.

        Without information this is the non-centred form (Papaspiliopoulos and others, 2007).
        """
        point, weights = self.point[:, None], np.maximum(information, 0)[:, None]
        origin = mean or beside
        start, level = mean.numpy if mean else zero, origin.numpy if origin else zero

        def precision(values: Array) -> Array:
            return weights + sd.numpy(values) ** -2

        share = weights / precision(point)
        gaps = (centre[:, None] - start(point)) / np.where(share > 1e-9, share, np.inf)
        estimates = level(point) + gaps

        def offset(values: Array) -> Array:
            return start(values) + (estimates - level(values)) * weights / precision(values)

        name, note = name.replace("_scaled", ""), "tuning: any values give the same posterior"
        estimate = self.declare(f"vector[{size}]", f"{name}_estimate", estimates[:, 0], note)
        note = "tuning: zeros give the non-centred form"
        weight = self.declare(
            f"vector<lower=0>[{size}]", f"{name}_information", weights[:, 0], note
        )
        total = f"{weight} + inv_square({sd.stan})"
        gap = f"({estimate} - {origin.stan})" if origin else estimate
        text = f"{gap} .* {weight}\n              ./ ({total})"
        return (
            Quantity(f"{mean.stan} + {text}" if mean else text, offset),
            Quantity(f"inv_sqrt({total})", lambda values: precision(values) ** -0.5),
        )
