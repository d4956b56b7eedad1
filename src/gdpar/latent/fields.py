"""Fields as blocks of a model: their layout, their labels, and their values at new nodes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
from scipy.special import expit

from gdpar.arrays import Array
from gdpar.families.links import LINKS
from gdpar.latent import structures
from gdpar.latent.custom import Tgmrf
from gdpar.latent.laws import Weighted, Written, WrittenPrior
from gdpar.latent.nodes import Nodes
from gdpar.model.blocks import Block
from gdpar.model.priors import FixedPrior
from gdpar.spec.distributions import Distribution, parse_distribution
from gdpar.spec.fields import Latent

# Up to these sizes a block is among the shared values, which samplers rotate as a whole.
ROTATED_LEVELS, ROTATED_NODES = 100, 500
# The second hyperparameter: its name, its prior, and the map from its unconstrained value.
SECOND: dict[str, tuple[str, FixedPrior, Callable[[Array], Array]]] = {
    "ar1": ("rho", FixedPrior(Distribution("normal", (0.0, 1.0))), np.tanh),
    "bym2": ("phi", FixedPrior(Distribution("beta", (1.0, 1.0)), LINKS["logit"]), expit),
}


@dataclass(frozen=True, eq=False)
class Field:
    """A field in the predictor of slot number ``slot``. It is the sum of its ``parts``."""

    slot: int
    name: str
    declared: Latent
    nodes: Nodes
    hypers: tuple[Block, ...]
    parts: tuple[Block, ...]

    @property
    def stem(self) -> str:
        return f"latent.{self.name}"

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

    def extended(self, values: Array, new: Sequence[Any], generator: np.random.Generator) -> Array:
        """The known nodes and then those ``new`` ones, drawn given them."""
        known, hypers = self.at_nodes(values), dict(self.hyperparameters(values))
        if self.declared.kind == "iid":
            fresh = hypers["sigma"] * generator.standard_normal((len(new), known.shape[1]))
            return np.vstack([known, fresh])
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
        return np.vstack([known, *(found[pair] for pair in new)])

    def _forecast(
        self, path: Array, gaps: Array, hypers: dict[str, Array], generator: np.random.Generator
    ) -> Iterator[Array]:
        kind, level, sd = self.declared.kind, path[-1], hypers["sigma"]
        if kind != "ar1":
            law = self.parts[0].law
            assert isinstance(law, Weighted)
            term = law.structure.terms[0]  # its corner is the precision of one innovation
            sd = sd / math.sqrt(term.values[(term.rows == 0) & (term.columns == 0)].sum())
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


class FieldBuilder:
    """Adds one field's blocks as a model's layout reaches their places.

    ``add`` appends a block: it takes a Stan name, a label, a role, starting values and links.
    """

    def __init__(
        self, number: int, slot: int, name: str, declared: Latent, nodes: Nodes, add: Any
    ) -> None:
        self.slot, self.name, self.declared, self.nodes = slot, name, declared, nodes
        self.size, self.parts = nodes.size(declared), {}  # type: ignore[var-annotated]
        self.hypers: tuple[Block, ...] = ()
        self._add = lambda stem, label, *rest, **links: add(
            f"latent{number + 1}{stem}", f"latent.{name}{label}", *rest, **links
        )

    def add_hypers(self, unit: float, prior_unit: float) -> None:
        declared = self.declared
        if isinstance(declared, Tgmrf):
            law = WrittenPrior(declared)
            self.hypers = (self._add("_theta", ".theta", "hyper", declared.init, law=law),)
            return
        distribution = Distribution("student_t", (3.0, 0.0, prior_unit))
        if declared.sigma_prior is not None:
            distribution = parse_distribution(declared.sigma_prior, "sigma_prior")
        prior = FixedPrior(distribution, LINKS["log"])
        self.hypers = (self._add("_sigma", ".sigma", "scale", [math.log(unit / 2)], prior=prior),)
        if declared.kind in SECOND:
            name, prior, _ = SECOND[declared.kind]
            label = f".{name}" if prior.link else f".{name} (atanh scale)"
            self.hypers += (self._add(f"_free_{name}", label, "hyper", [0.3], prior=prior),)

    def _laws(self) -> list[tuple[Weighted | Written, int]]:
        """The prior of each part, and the size up to which it is rotated."""
        declared, size, hypers = self.declared, self.size, self.hypers
        if isinstance(declared, Tgmrf):
            return [(Written(declared, hypers[0]), 0)]
        plain, graph = (
            partial(structures.independent, size),
            partial(structures.neighbourhood, declared),
        )
        if declared.kind == "iid":
            return [(Weighted("scale", hypers, plain), ROTATED_LEVELS)]
        if declared.kind == "bym2":
            shared, unshared = (
                Weighted("shared", hypers, graph),
                Weighted("unshared", hypers, plain),
            )
            return [(shared, ROTATED_NODES), (unshared, ROTATED_LEVELS)]
        if declared.kind == "ar1":
            lags = partial(structures.autoregression, self.nodes)
            return [(Weighted("ar1", hypers, lags), ROTATED_NODES)]
        build = graph if declared.kind == "icar" else partial(structures.walk, declared, size)
        return [(Weighted("scale", hypers, build), ROTATED_NODES)]

    def add_parts(self, rotated: bool, noise: Block | None) -> None:
        for k, (law, most) in enumerate(self._laws()):
            if (self.size <= most) == rotated:
                stem, label = ("_unshared", ".unshared") if k else ("", "")
                role = "field" if rotated else "nodes"
                start = np.zeros(self.size)
                self.parts[k] = self._add(stem, label, role, start, law=law, noise=noise)

    def field(self) -> Field:
        parts = tuple(self.parts[k] for k in sorted(self.parts))
        return Field(self.slot, self.name, self.declared, self.nodes, self.hypers, parts)
