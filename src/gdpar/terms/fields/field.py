"""A field as a term: its blocks, its labels, and its values at new nodes."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.rows import Rows
from gdpar.families.links import ATANH, IDENTITY, LOG, LOGIT
from gdpar.spec.distributions import Distribution, parse_distribution
from gdpar.spec.effects import with_tuples
from gdpar.terms.base import Columns, Layout, Term
from gdpar.terms.blocks import Block, Role, Slot
from gdpar.terms.fields import structures
from gdpar.terms.fields.latent import Latent
from gdpar.terms.fields.nodes import Nodes
from gdpar.terms.fields.precisions import (
    Autoregressive,
    Intrinsic,
    VarianceShare,
    Written,
    WrittenPrior,
)
from gdpar.terms.precisions import Precision, Scaled
from gdpar.terms.priors import FixedPrior
from gdpar.terms.reports import Reported, hyper, natural
from gdpar.terms.source import Source

_NEAR_ZERO = FixedPrior(Distribution("normal", (0.0, 1.0)))
_ANY_SHARE = FixedPrior(Distribution("beta", (1.0, 1.0)), LOGIT)


class Field(Term):
    """The field ``number`` of the design, in the predictor of ``slot``: the sum of its parts.

    ``hypers`` are its hyperparameters, in the order of its first precision.
    """

    number: int

    def __init__(self, layout: Layout, slot: Slot, number: int, name: str, declared: Any) -> None:
        self.slot, self.number, self.name, self.declared = slot, number, name, declared
        self.nodes = Nodes(**with_tuples(layout.design.effects[number]))
        self.stem, self.variable = f"latent.{name}", f"latent{number + 1}"
        self.precisions = self._precisions(layout, np.zeros(self.nodes.size(declared)))
        self.hypers = self.precisions[0].hypers
        self.parts = tuple(precision.blocks[0] for precision in self.precisions)

    @abstractmethod
    def _precisions(self, layout: Layout, zeros: Array) -> list[Precision]:
        """Add its hyperparameters and then its parts, which start at ``zeros``."""

    @abstractmethod
    def hyperparameters(self) -> Iterator[Reported]: ...

    def _add(
        self, layout: Layout, word: str, label: str, role: Role, start: Any, **links: Any
    ) -> Block:
        """``word`` and ``label`` end its name in Stan and its label, unless they are empty."""
        name = self.variable + (word and f"_{word}")
        label = self.slot.prefix + self.stem + (label and f".{label}")
        return layout.add(name, label, role, self.slot.index, start, **links)

    def columns(self, rows: Rows) -> list[Columns]:
        return [Columns(part, None, rows.effects[self.number].index) for part in self.parts]

    def reports(self) -> Iterator[Reported]:
        yield from self.hyperparameters()
        axes = {"node": self.labels}
        yield Reported(self.slot, self.stem, axes, self.at_nodes, self._stan_nodes, self.variable)

    def stan(self, source: Source, rows: Rows) -> list[str]:
        index, total = rows.effects[self.number].index, self._stan_nodes(source)
        assert index is not None
        node = source.index(f"node{self.number + 1}", source.rows(self.slot.index), index)
        return [f"({total})[{node}]" if len(self.parts) > 1 else f"{total}[{node}]"]

    @cached_property
    def labels(self) -> list[str]:
        return self.nodes.labels(self.declared)

    def at_nodes(self, values: Array) -> Array:
        first, *others = (values[part.span] for part in self.parts)
        return sum(others, first)

    def _stan_nodes(self, source: Source) -> str:
        return " + ".join(map(source.value, self.parts))


class WrittenField(Field):
    """A `tgmrf` field."""

    def _precisions(self, layout: Layout, zeros: Array) -> list[Precision]:
        declared, add = self.declared, partial(self._add, layout)
        theta = add("theta", "theta", "hyper", declared.init, prior=WrittenPrior(declared))
        return [Written(add("", "", "effects", zeros), theta, declared)]

    def hyperparameters(self) -> Iterator[Reported]:
        for at, name in enumerate(self.declared.theta_names, self.hypers[0].start):
            own = Block(name, f"{self.slot.prefix}{self.stem}.{name}", "hyper", 0, at, 1)
            yield hyper(self.slot, own, IDENTITY)


class BuiltInField(Field):
    """A field with a scale σ; `ar1` also has a correlation ρ, and `bym2` a share φ."""

    declared: Latent

    def _precisions(self, layout: Layout, zeros: Array) -> list[Precision]:
        declared, slot, add = self.declared, self.slot, partial(self._add, layout)
        name, label = self.variable, slot.prefix + self.stem
        law = Distribution("student_t", (3.0, 0.0, layout.prior_unit(slot.unit)))
        if declared.sigma_prior is not None:
            law = parse_distribution(declared.sigma_prior, "sigma_prior")
        prior = FixedPrior(law, LOG, declared.sigma_prior is not None)
        sigma = layout.scale(slot, f"{name}_sigma", f"{self.stem}.sigma", slot.unit / 2, prior)
        if declared.kind == "ar1":
            word = "rho" if layout.chooser.prior.of_label(f"{label}.rho") else "atanh_rho"
            names, prior = (f"{name}_{word}", f"{label}.rho (atanh scale)"), _NEAR_ZERO
            angle = layout.scalar(names, "hyper", slot.index, 0.3, prior, ATANH, f"{label}.rho")
            build = partial(structures.autoregression, self.nodes.starts)
            return [Autoregressive(add("", "", "effects", zeros), (sigma, angle), build)]
        if declared.kind == "bym2":
            names = f"{name}_phi", f"{label}.phi"
            phi = layout.scalar(names, "hyper", slot.index, 0.3, _ANY_SHARE, LOGIT)
            shared = VarianceShare(add("shared", "", "effects", zeros), sigma, phi, 1)
            unshared = VarianceShare(add("unshared", "unshared", "effects", zeros), sigma, phi, -1)
            return [Intrinsic(shared, partial(structures.neighbourhood, declared)), unshared]
        scaled = Scaled(add("", "", "effects", zeros), sigma, (declared.index, self.nodes.levels))
        if declared.kind == "iid":
            return [scaled]
        if declared.kind == "icar":
            return [Intrinsic(scaled, partial(structures.neighbourhood, declared))]
        return [Intrinsic(scaled, partial(structures.walk, declared, len(zeros)))]

    def hyperparameters(self) -> Iterator[Reported]:
        yield hyper(self.slot, self.hypers[0])
        if self.declared.kind == "bym2":
            yield hyper(self.slot, self.hypers[1], LOGIT)
        if self.declared.kind == "ar1":
            name, variable = f"{self.stem}.rho", f"{self.variable}_rho"
            yield natural(self.slot, name, self.hypers[1], ATANH, variable)._replace(hyper=True)

    def unseen(
        self, values: Array, rows: Rows, generator: np.random.Generator
    ) -> dict[Block, Array]:
        new = rows.effects[self.number].unseen
        return {self.parts[0]: self._drawn(values, new, generator)[None]} if new else {}

    def _drawn(self, values: Array, new: Sequence[Any], generator: np.random.Generator) -> Array:
        """The ``new`` nodes, given the known ones."""
        known, hypers = self.at_nodes(values), [h.numpy(values)[0] for h in self.hyperparameters()]
        if self.declared.kind == "iid":
            return hypers[0] * generator.standard_normal((len(new), known.shape[1]))
        nodes, found = self.nodes, {}
        for series, pairs in groupby(new, key=lambda pair: pair[0]):
            steps = [step for _, step in pairs]
            if series < len(nodes.lengths):
                first = nodes.firsts[series]
                path = known[nodes.starts[series] : nodes.starts[series + 1]]
            else:
                first = steps[0]
                path = hypers[0] * generator.standard_normal((1, known.shape[1]))
                found[series, first] = path[0]
            last = first + len(path) - 1
            # Each of these processes looks the same backwards in time.
            for end, history, ahead in (
                (last, path, [step for step in steps if step > last]),
                (first, path[::-1], [step for step in steps[::-1] if step < first]),
            ):
                gaps = np.abs(np.diff([end, *ahead])).astype(float)
                drawn = self._forecast(history, gaps, hypers, generator)
                found.update(zip(((series, step) for step in ahead), drawn, strict=True))
        return np.array([found[pair] for pair in new])

    def _forecast(
        self, path: Array, gaps: Array, hypers: list[Array], generator: np.random.Generator
    ) -> Iterator[Array]:
        kind, level, sd = self.declared.kind, path[-1], hypers[0]
        if kind != "ar1":
            cells = self.precisions[0].cells()  # the corner is the precision of one innovation
            sd = sd / math.sqrt(cells.values[cells.rows == 0].sum())
        slope = path[-1] - path[-2] if kind == "rw2" else 0.0
        for gap in gaps:
            one, other = sd * generator.standard_normal((2, len(level)))
            if kind == "ar1":
                kept = hypers[1] ** gap
                level = kept * level + np.sqrt(1 - kept**2) * one
            elif kind == "rw1":
                level = level + math.sqrt(gap) * one
            else:
                turn = math.sqrt(gap) * one
                rest = math.sqrt(gap * (gap**2 - 1) / 12) * other
                level, slope = level + gap * slope + (gap + 1) / 2 * turn + rest, slope + turn
            yield level
