"""What every term offers, and the layout from which it takes its blocks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.design import Design
from gdpar.data.request import formulas
from gdpar.data.rows import Rows
from gdpar.families.links import LOG, Link
from gdpar.terms.blocks import Block, Parameter, Role, Slot
from gdpar.terms.precisions import Precision
from gdpar.terms.priors import FixedPrior, PriorChooser, written_prior
from gdpar.terms.reports import Reported
from gdpar.terms.source import Product, Source


class Columns(NamedTuple):
    """How the rows of a slot depend on a block.

    Without an ``index`` the ``loadings`` are a design (rows, values), dense or an `IndexedMatrix`.
    With one, each row reads the effects of its own level, times its ``loadings`` (rows, effects),
    or once if there are none. A Jacobian's loadings may have a last axis of draws.
    """

    block: Block
    loadings: Array | None
    index: Array | None = None  # type: ignore[assignment]

    @property
    def width(self) -> int:
        return 1 if self.loadings is None else self.loadings.shape[1]

    @property
    def levels(self) -> int:
        return self.block.size // self.width

    def matrix(self) -> Any:
        """The design (rows, values) of a single point: sparse if there is an ``index``."""
        if self.index is None:
            return np.asarray(self.loadings)
        from scipy import sparse

        places = (self.index[:, None] + self.levels * np.arange(self.width)).ravel()
        entries = np.ones(len(places)) if self.loadings is None else self.loadings.ravel()
        starts = np.arange(0, len(places) + 1, self.width)
        return sparse.csr_array((entries, places, starts), (len(self.index), self.block.size))

    def stan(self, source: Source) -> Sequence[str | Product]:
        block, loadings, index = self
        if index is None:
            assert loadings is not None
            return source.product(block, loadings)
        name, size = block.name, source.rows(block.slot)
        level, values = source.index(f"level_{name}", size, index), source.value(block)
        if loadings is None:
            return [f"{values}[{level}]"]
        width = source.size(f"{name}_effects", self.width)
        table = f"to_matrix({values}, {source.size(f'{name}_levels', self.levels)}, {width})"
        design = source.declare(f"matrix[{size}, {width}]", f"Z_{name}", loadings)
        return [f"rows_dot_product({design}, {table}[{level}])"]


class Start(NamedTuple):
    """A ``point`` from which to look for other mass, and the ``blocks`` in which it differs.

    Unless the other values have ``settled`` around those blocks, the blocks are held at first.
    """

    point: Array
    blocks: tuple[Block, ...] = ()
    settled: bool = False


class Pilot(NamedTuple):
    """The posterior's modes (dim, modes), rough sds around them, and the information in a slot."""

    points: Array
    spreads: Array
    information: float


class Term(ABC):
    """A part of the predictor of ``slot``. Its values have the normal priors ``precisions``."""

    slot: Slot
    stem: str = ""  # its name among the parts of a predictor
    number: int | None = None  # among `ModelSpec.effects`, if it is one of them
    adapts: bool = False  # whether it asks a pilot fit for its size
    precisions: Sequence[Precision] = ()

    @abstractmethod
    def columns(self, rows: Rows) -> list[Columns]:
        """Its design on ``rows``."""

    @abstractmethod
    def reports(self) -> Iterator[Reported]:
        """What users see of it."""

    def parameters(self, values: Array) -> Iterator[Parameter]:
        """Its `reports` of the draws ``values``."""
        return (report.at(values) for report in self.reports())

    def stan(self, source: Source, rows: Rows) -> Sequence[str | Product]:
        """What it adds to its slot's predictor, in Stan."""
        return [part for own in self.columns(rows) for part in own.stan(source)]

    def unseen(
        self, values: Array, rows: Rows, generator: np.random.Generator
    ) -> dict[Block, Array]:
        """For the levels of ``rows`` that the fit has not seen, draws (effects, levels, draws)."""
        return {}

    def starts(self, point: Array, rows: Rows, by_row: Callable[[Array], Array]) -> Iterator[Start]:
        """Where else than around ``point`` the posterior may have mass.

        ``by_row`` gives the log likelihood of each of its outcome's ``rows``, for a batch.
        """
        return iter(())

    def resized(self, pilot: Pilot) -> Any:
        """If it `adapts` and the pilot calls for another size, that size, for `Effect.learn`."""
        return None

    def check_size(self) -> None:  # noqa: B027
        """Warn if the size at which it ended is too small."""


@dataclass
class Layout:
    """A model under construction. ``learned`` is what `calibrate` found in the training rows."""

    design: Design
    rows: Rows
    chooser: PriorChooser
    learned: dict[str, list]
    slots: list[Slot] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    start: list[float] = field(default_factory=list)
    shared: dict[Any, Any] = field(default_factory=dict)  # what a term leaves for later ones

    def add(self, name: str, label: str, role: Role, slot: int, start: Any, **links: Any) -> Block:
        """Append a block with the starting values ``start``, moved inside any prior's support."""
        block = Block(name, label, role, slot, len(self.start), len(start), **links)
        self.blocks.append(block)
        self.start += list(inside(start, block) if block.prior else start)
        return block

    def scalar(
        self,
        names: tuple[str, str],
        role: Role,
        slot: int,
        start: float,
        prior: FixedPrior,
        link: Link | None,
        reported: str = "",
        **links: Any,
    ) -> Block:
        """One value with a name and a label, and a default ``prior`` that `coefs` may replace.

        Users know it on the natural scale of the ``link``, as ``reported`` or else by its label.
        """
        if law := self.chooser.prior.of_label(reported := reported or names[1]):
            prior = written_prior(reported, law, link)
        return self.add(*names, role, slot, [start], prior=prior, labels=(reported,), **links)

    def prior_unit(self, unit: float) -> float:
        return unit if self.chooser.prior.autoscale else 1.0

    def level_slots(self, slot: Slot, alike: bool) -> tuple[Slot, ...]:
        """If ``slot`` is a level's, its outcome's slots; if ``alike``, those with its terms."""
        if not slot.family.definitions[slot.position].symbol:
            return ()
        own = (other for other in self.slots if other.spec.coordinate == slot.spec.coordinate)
        if not alike:
            return tuple(own)
        if self.design.slots[slot.index].networks:  # each slot has features of its own
            return (slot,)
        return tuple(other for other in own if formulas(other.spec) == formulas(slot.spec))

    def common_scale(
        self, slots: Sequence[Slot], name: str, label: str, *args: Any, **links: Any
    ) -> Block:
        """One `scale` for all of ``slots``, which belongs to the first."""
        if (key := (slots[0], label)) not in self.shared:
            self.shared[key] = self.scale(slots[0], name + slots[0].suffix, label, *args, **links)
        return self.shared[key]

    def scale(
        self, slot: Slot, name: str, label: str, start: float, prior: FixedPrior, **links: Any
    ) -> Block:
        """A learned scale, with its ``label`` within ``slot``."""
        names = name, slot.prefix + label
        return self.scalar(names, "scale", slot.index, math.log(start), prior, LOG, **links)


def inside(start: Any, block: Block) -> Array:
    """Starting values of a block, moved into the support of its prior."""
    assert block.prior is not None
    start = np.asarray(start, dtype=float)
    if isinstance(block.prior, FixedPrior) and block.is_constant:
        return np.full(len(start), block.prior.value)
    low, high = block.prior.bounds
    margin = np.minimum(1.0 if block.units is None else block.units / 10, (high - low) / 2)
    return np.where(start <= low, low + margin, np.where(start >= high, high - margin, start))
