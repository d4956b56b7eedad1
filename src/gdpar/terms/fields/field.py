"""A field as a term: its blocks, its labels, and its values at new nodes."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
from scipy.special import expit

from gdpar._util.arrays import Array
from gdpar.data.rows import Rows
from gdpar.families.links import LINKS
from gdpar.spec.distributions import Distribution, parse_distribution
from gdpar.terms.base import Columns, Layout, Term
from gdpar.terms.blocks import Block, Parameter, Role, Slot
from gdpar.terms.fields import structures
from gdpar.terms.fields.custom import Tgmrf
from gdpar.terms.fields.latent import Latent
from gdpar.terms.fields.nodes import Nodes
from gdpar.terms.fields.precisions import (
    Autoregressive,
    Structured,
    Unshared,
    Written,
    WrittenPrior,
)
from gdpar.terms.precisions import Precision, Scaled
from gdpar.terms.priors import FixedPrior
from gdpar.terms.source import Source

# The second hyperparameter: its name, its prior, and the map from its unconstrained value.
SECOND: dict[str, tuple[str, FixedPrior, Callable[[Array], Array]]] = {
    "ar1": ("rho", FixedPrior(Distribution("normal", (0.0, 1.0))), np.tanh),
    "bym2": ("phi", FixedPrior(Distribution("beta", (1.0, 1.0)), LINKS["logit"]), expit),
}


class Field(Term):
    """The field ``number`` of the design, in the predictor of ``slot``: the sum of its parts."""

    number: int

    def __init__(
        self, layout: Layout, slot: Slot, number: int, name: str, declared: Latent
    ) -> None:
        self.slot, self.number, self.name, self.declared = slot, number, name, declared
        self.nodes = Nodes.from_state(layout.design.effects[number])
        self.stem = f"latent.{self.name}"
        self.hypers = self._add_hypers(layout)
        self.precisions = self._add_parts(layout)
        self.parts = tuple(precision.blocks[0] for precision in self.precisions)

    def _add(self, layout: Layout, part: str, role: Role, start: Any, **links: Any) -> Block:
        words = part.replace("rho (atanh scale)", "atanh_rho").split()
        words = words or ["shared"] * (getattr(self.declared, "kind", None) == "bym2")
        name = "_".join([f"latent{self.number + 1}", *words])
        label = self.slot.prefix + self.stem + (part and f".{part}")
        return layout.add(name, label, role, self.slot.index, start, **links)

    def _add_hypers(self, layout: Layout) -> tuple[Block, ...]:
        declared, unit, add = self.declared, self.slot.unit, partial(self._add, layout)
        if isinstance(declared, Tgmrf):
            return (add("theta", "hyper", declared.init, prior=WrittenPrior(declared)),)
        distribution = Distribution("student_t", (3.0, 0.0, layout.prior_unit(unit)))
        if declared.sigma_prior is not None:
            distribution = parse_distribution(declared.sigma_prior, "sigma_prior")
        prior = FixedPrior(distribution, LINKS["log"])
        sigma = add("sigma", "scale", [math.log(unit / 2)], prior=prior)
        if declared.kind not in SECOND:
            return (sigma,)
        name, prior, _ = SECOND[declared.kind]
        return sigma, add(
            name if prior.link else f"{name} (atanh scale)", "hyper", [0.3], prior=prior
        )

    def _add_parts(self, layout: Layout) -> list[Precision]:
        declared, hypers, size = self.declared, self.hypers, self.nodes.size(self.declared)
        block = self._add(layout, "", "effects", np.zeros(size))
        if isinstance(declared, Tgmrf):
            return [Written(block, hypers[0], declared)]
        if declared.kind == "iid":
            return [Scaled(block, hypers[0], (declared.index, self.nodes.levels))]
        if declared.kind == "ar1":
            return [
                Autoregressive(block, hypers, partial(structures.autoregression, self.nodes.starts))
            ]
        if declared.kind in ("rw1", "rw2"):
            return [Structured(block, hypers, partial(structures.walk, declared, size))]
        shared = Structured(block, hypers, partial(structures.neighbourhood, declared))
        if declared.kind == "icar":
            return [shared]
        return [shared, Unshared(self._add(layout, "unshared", "effects", np.zeros(size)), hypers)]

    def columns(self, rows: Rows, slot: int) -> list[Columns]:
        index = rows.effects[self.number].index
        return [Columns(slot, part, None, index) for part in self.parts if part.slot == slot]

    def parameters(self, values: Array) -> Iterator[Parameter]:
        for name, draws in self.hyperparameters(values):
            yield Parameter(self.slot, f"{self.stem}.{name}", {}, draws[None], hyper=True)
        yield Parameter(self.slot, self.stem, {"node": self.labels}, self.at_nodes(values))

    def stan(self, source: Source, rows: Rows, slot: int) -> list[str]:
        if slot != self.slot.index or (index := rows.effects[self.number].index) is None:
            return []
        node = source.index(f"node{self.number + 1}", source.rows(slot), index)
        total = " + ".join(map(source.value, self.parts))
        return [f"({total})[{node}]" if len(self.parts) > 1 else f"{total}[{node}]"]

    def stan_report(self, source: Source) -> None:
        name, total = f"latent{self.number + 1}", " + ".join(map(source.value, self.parts))
        source.report(self.slot, self.stem, name, f"vector[n_{self.parts[0].name}]", total)
        source.report_scale(self.hypers[0])
        if self.declared.kind in SECOND:
            (second, prior, _), value = SECOND[self.declared.kind], source.value(self.hypers[1])
            value = value if prior.link else f"tanh({value})"
            source.report(self.slot, f"{self.stem}.{second}", f"{name}_{second}", "real", value)

    def unseen(
        self, values: Array, rows: Rows, generator: np.random.Generator
    ) -> dict[Block, Array]:
        new = rows.effects[self.number].unseen
        return {self.parts[0]: self._drawn(values, new, generator)[None]} if new else {}

    @cached_property
    def labels(self) -> list[str]:
        return self.nodes.labels(self.declared)

    def at_nodes(self, values: Array) -> Array:
        first, *others = (values[part.span] for part in self.parts)
        return sum(others, first)

    def hyperparameters(self, values: Array) -> Iterator[tuple[str, Array]]:
        """Each one's name and draws, on its natural scale."""
        if isinstance(self.declared, Tgmrf):
            yield from zip(self.declared.theta_names, values[self.hypers[0].span], strict=True)
            return
        yield "sigma", np.exp(values[self.hypers[0].start])
        if self.declared.kind in SECOND:
            name, _, natural = SECOND[self.declared.kind]
            yield name, natural(values[self.hypers[1].start])

    def _drawn(self, values: Array, new: Sequence[Any], generator: np.random.Generator) -> Array:
        """The ``new`` nodes, given the known ones."""
        known, hypers = self.at_nodes(values), dict(self.hyperparameters(values))
        if self.declared.kind == "iid":
            return hypers["sigma"] * generator.standard_normal((len(new), known.shape[1]))
        nodes, found = self.nodes, {}
        for series, pairs in groupby(new, key=lambda pair: pair[0]):
            steps = [step for _, step in pairs]
            if series < len(nodes.lengths):
                first = nodes.firsts[series]
                path = known[nodes.starts[series] : nodes.starts[series + 1]]
            else:
                first = steps[0]
                path = hypers["sigma"] * generator.standard_normal((1, known.shape[1]))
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
        self, path: Array, gaps: Array, hypers: dict[str, Array], generator: np.random.Generator
    ) -> Iterator[Array]:
        kind, level, sd = self.declared.kind, path[-1], hypers["sigma"]
        if kind != "ar1":
            cells = self.precisions[0].cells()  # the corner is the precision of one innovation
            sd = sd / math.sqrt(cells.values[cells.rows == 0].sum())
        slope = path[-1] - path[-2] if kind == "rw2" else 0.0
        for gap in gaps:
            one, other = sd * generator.standard_normal((2, len(level)))
            if kind == "ar1":
                kept = hypers["rho"] ** gap
                level = kept * level + np.sqrt(1 - kept**2) * one
            elif kind == "rw1":
                level = level + math.sqrt(gap) * one
            else:
                turn = math.sqrt(gap) * one
                rest = math.sqrt(gap * (gap**2 - 1) / 12) * other
                level, slope = level + gap * slope + (gap + 1) / 2 * turn + rest, slope + turn
            yield level
