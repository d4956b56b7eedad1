"""``gp(x)`` and ``gp(x, y)``: a Gaussian process on the sines of a box around the data.

Each sine's coefficient has the variance that the kernel's spectrum gives its frequency (Solin and
Särkkä, 2020). Lengths are in units of each input's range, and the data lie between ±1/2.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv, gammainccinv

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar.data.effects import Reading, Training
from gdpar.data.rows import EffectRows, Rows
from gdpar.errors import GdparInputError, GdparWarning, warn
from gdpar.families.links import LOG
from gdpar.spec.distributions import Distribution
from gdpar.spec.effects import Effect, Learned
from gdpar.spec.terms import parse_expression
from gdpar.spec.tree import Node, refuse
from gdpar.terms.base import Columns, Layout, Pilot, Start, Term
from gdpar.terms.blocks import Block, Slot, positions
from gdpar.terms.precisions import Diagonal
from gdpar.terms.priors import FixedPrior
from gdpar.terms.reports import Reported, as_held, hyper, numbered, stacked
from gdpar.terms.source import Source

SMOOTHNESS = {"matern32": 1.5, "matern52": 2.5, "exp_quad": math.inf}  # ν
USUAL_LENGTH = 0.25  # the prior's median; its logarithm has the sd 1
FIRST = {1: 160, 2: 20}  # sines along each input, for the pilot fit
MOST = {1: 400, 2: 24}
GAP = 2.0  # from the data to the box, in length scales
LEFT_OUT = 0.04  # of the posterior variance, in frequencies beyond the basis
FLOOR = 1e-12  # of a coefficient's variance over σ², so that its precision stays finite
WAVES = 16  # in each draw of what the box lacks


@dataclass(frozen=True)
class Matern:
    """Matérn's correlation of smoothness ``nu`` in ``dim`` inputs, at the length scale 1."""

    nu: float
    dim: int

    @property
    def peak(self) -> float:
        """The spectral density at 0."""
        nu, half = self.nu, self.dim / 2
        ratio = 1.0 if nu == math.inf else math.gamma(nu + half) / math.gamma(nu) / nu**half
        return (2 * math.pi) ** half * ratio

    def spectrum(self, squares: Array) -> Array:
        """The density at these squared frequencies."""
        if self.nu == math.inf:
            return self.peak * np.exp(-squares / 2)
        return self.peak * (1 + squares / (2 * self.nu)) ** -(self.nu + self.dim / 2)

    def stan_spectrum(self, squares: str) -> str:
        """The density over its `peak`."""
        if self.nu == math.inf:
            return f"exp(-0.5 * ({squares}))"
        return f"exp(-{self.nu + self.dim / 2:g} * log1p(({squares}) / {2 * self.nu:g}))"

    def correlation(self, distance: Array) -> Array:
        if self.nu == math.inf:
            return np.exp(-(distance**2) / 2)
        r = math.sqrt(2 * self.nu) * distance
        return (1 + r + r**2 / 3 * (self.nu > 2)) * np.exp(-r)

    def reach(self, density: float) -> float:
        """The frequency up to which a basis must go, given the data's information per volume."""
        shares = np.geomspace(1e-14, 1, 400)[:-1]  # of the variance, beyond each frequency
        if self.nu == math.inf:
            squares = 2 * gammainccinv(self.dim / 2, shares)
        else:
            squares = 2 * self.nu * (1 / betaincinv(self.nu, self.dim / 2, shares) - 1)
        posterior = np.trapezoid(1 / (1 + density * self.spectrum(squares)), shares)
        return math.sqrt(np.interp(LEFT_OUT * posterior, shares, squares))

    def frequencies(self, generator: np.random.Generator, draws: int) -> Array:
        """Draws from the spectrum, which is a Student t."""
        normal = generator.standard_normal((self.dim, draws))
        if self.nu == math.inf:
            return normal
        return normal / np.sqrt(generator.gamma(self.nu, 1 / self.nu, draws))


class Box:
    """The sines on ±``halves``: up to ``counts`` along each input, less the grid's far corner."""

    def __init__(self, learned: Learned) -> None:
        self.halves, self.counts = np.array(learned["halves"]), np.array(learned["counts"])
        orders = np.array(list(product(*(range(1, count + 1) for count in self.counts))))
        self.orders = orders[(((orders - 1) / self.counts) ** 2).sum(axis=1) < 1]
        self.frequencies = self.orders * np.pi / (2 * self.halves)

    def sines(self, points: Array) -> Array:
        found = np.ones((len(points), len(self.orders)))
        for at, half, orders in zip(points.T, self.halves, self.orders.T, strict=True):
            phase = np.pi * np.clip((at + half) / (2 * half), 0, 1)
            found *= np.sin(np.outer(phase, np.arange(orders.max() + 1)))[:, orders]
        return found

    @property
    def faithful(self) -> Array:
        """How far from the middle its walls are not yet felt."""
        return 0.5 + (self.halves - 0.5) / 8


@dataclass(frozen=True)
class ProcessEffect(Effect):
    """``k`` sines along each of the ``inputs``, on a box ``c`` times as wide as their range.

    With ``iso`` the inputs share a length scale, in their own units.
    """

    keyword = "gp"
    written: str
    inputs: tuple[str, ...]
    cov: str = "matern52"
    iso: bool = False
    k: int | None = None
    c: float | None = None

    @classmethod
    def read(cls, terms: Sequence[Node], latents: Mapping[str, Any]) -> list[Effect]:
        found: dict[str, Effect] = {}
        for term in terms:
            pairs = list(zip(term.keywords, term.args, strict=True))
            inputs = [parse_expression(node.text) for key, node in pairs if not key]
            given = {key: node for key, node in pairs if key}
            if len({node.text for node in inputs}) != len(inputs) or len(inputs) not in FIRST:
                refuse(term.text, "it takes one variable or two, as in gp(x) or gp(x, y).")
            name = f"gp({','.join(node.label for node in inputs)})"
            if name in found:
                raise GdparInputError(f"The formula has the term {name} twice. Remove one.")
            options = _options(term, given, len(inputs))
            found[name] = cls(name, term.text, tuple(node.text for node in inputs), **options)
        return list(found.values())

    @property
    def text(self) -> str:
        return self.written

    @property
    def covariates(self) -> list[Node]:
        return list(map(parse_expression, self.inputs))

    def _values(self, reading: Reading) -> Array:
        return np.column_stack([reading.evaluator.per_row(node) for node in self.covariates])

    def learn(self, training: Training) -> Learned:
        used = training.counts > 0
        values, dim = self._values(training.reading)[used], len(self.inputs)
        for text, column in zip(self.inputs, values.T, strict=True):
            if len(pd.unique(column)) < 3:
                raise GdparInputError(
                    f"The term {self.name} needs at least 3 distinct values of {text}. Remove it, "
                    "or make that an ordinary term.",
                    column=text,
                )
        shares = np.histogramdd(values, 10, weights=training.counts[used])[0]
        size = training.size or {
            "halves": [(self.c or 1.5) / 2] * dim,
            "counts": [self.k or FIRST[dim]] * dim,
        }
        limits.check_design_size(len(used), len(Box(size).orders), self.name)
        return size | {
            "middle": ((values.min(axis=0) + values.max(axis=0)) / 2).tolist(),
            "ranges": np.ptp(values, axis=0).tolist(),
            "crowding": float(shares.size * (shares**2).sum() / shares.sum() ** 2),
            "resized": training.size is not None,
        }

    def rows(self, learned: Learned, reading: Reading) -> EffectRows:
        """Points near or beyond the box's walls are unseen levels; all others are level 0."""
        box, points = Box(learned), (self._values(reading) - learned["middle"]) / learned["ranges"]
        is_far = (np.abs(points) > box.faithful).any(axis=1)
        if reading.evaluator.learning or not is_far.any():
            return EffectRows(None, box.sines(points))
        far, codes = np.unique(points[is_far], axis=0, return_inverse=True)
        index = np.zeros(len(points), dtype=np.intp)
        index[is_far] = 1 + codes.ravel()
        return EffectRows(index, box.sines(points), tuple(map(tuple, far.tolist())))

    def term(self, layout: Layout, slot: Slot, number: int) -> Term:
        return Process(layout, slot, number, self)


def _options(term: Node, given: Mapping[str, Node], dim: int) -> dict[str, Any]:
    rules = {
        "cov": lambda name, value: checks.choice(name, value, SMOOTHNESS),
        "iso": checks.flag,
        "k": lambda name, value: checks.count(name, value, 3, MOST[dim]),
        "c": lambda name, value: checks.above(name, value, 1),
    }
    if given.keys() - rules.keys() or any(node.kind != "literal" for node in given.values()):
        refuse(term.text, 'its options are written out, as in cov="exp_quad", iso=TRUE, k=30, c=2.')
    return {key: rules[key](f"{key} of {term.text}", node.value) for key, node in given.items()}


def _sines_wanted(halves: Array, reach: Array) -> tuple[Array, float]:
    """Along each input, up to the frequency ``reach``; and the factor by which that is too many."""
    wanted = np.maximum(2 * halves * reach / np.pi, 6)
    return wanted, max(1, np.prod(wanted) ** (1 / len(wanted)) / MOST[len(wanted)])


class Spectral(Diagonal):
    """The coefficients of a ``box``'s sines, for σ and each input's length scale in its units."""

    def __init__(
        self, block: Block, sigma: Block, lengths: list[Block], kernel: Matern, learned: Learned
    ) -> None:
        self.blocks, self.hypers = (block,), (sigma, *dict.fromkeys(lengths))
        self.sigma, self.lengths, self.kernel = sigma, lengths, kernel
        self.box, self.ranges = Box(learned), np.array(learned["ranges"])

    def relative(self, values: Array) -> Array:
        """The length scales over the ranges: (inputs, draws)."""
        return np.exp(values[positions(self.lengths)]) / self.ranges[:, None]

    def log_sds(self, values: Array) -> Array:
        lengths = self.relative(values)
        density = self.kernel.spectrum(self.box.frequencies**2 @ lengths**2)
        variances = density * (lengths / self.box.halves[:, None]).prod(axis=0)
        return values[self.sigma.span] + np.log(variances + FLOOR) / 2

    def stan_sds(self, source: Source) -> str:
        name, lengths = self.blocks[0].name, list(map(source.value, self.lengths))
        kind, squares = f"vector[{source.size(name, self.rank)}]", []
        for j, column in enumerate((self.box.frequencies / self.ranges).T):
            frequency = source.declare(kind, f"{name}_frequency{j + 1}", column.copy())
            squares.append(f"square({lengths[j]} * {frequency})")
        volume = float((self.box.halves * self.ranges).prod())
        peak = source.declare("real", f"{name}_peak", self.kernel.peak / volume)
        density = (
            f"{peak} * {' * '.join(lengths)} * {self.kernel.stan_spectrum(' + '.join(squares))}"
        )
        return f"({source.value(self.sigma)} * sqrt({density} + {FLOOR}))"


class Process(Term):
    """The sines times their coefficients; and far from the data, a draw of what they lack."""

    number: int

    def __init__(self, layout: Layout, slot: Slot, number: int, effect: ProcessEffect) -> None:
        self.slot, self.number, self.effect, self.stem = slot, number, effect, effect.name
        self.learned, self.adapts = layout.design.effects[number], effect.k is None
        name, label, ranges = f"gp{number + 1}", slot.prefix + self.stem, self.learned["ranges"]
        unit, inputs = layout.learned["tau"][slot.index], [n.label for n in effect.covariates]
        prior = layout.chooser.scale("sd", unit)
        sigma = layout.scale(slot, f"{name}_sigma", f"{self.stem}.sigma", slot.unit, prior)
        self.axes = {} if effect.iso or len(inputs) == 1 else {"term": inputs}
        lengths = []
        for j, extent in enumerate(ranges if self.axes else [max(ranges)]):
            usual, own = math.log(USUAL_LENGTH * extent), f"[{inputs[j]}]" * bool(self.axes)
            prior = FixedPrior(Distribution("lognormal", (usual, 1.0)), LOG)
            names = f"{name}_length{j + 1}", f"{label}.length{own}"
            lengths.append(layout.scalar(names, "hyper", slot.index, usual - 1, prior, prior.link))
        size, kernel = len(Box(self.learned).orders), Matern(SMOOTHNESS[effect.cov], len(inputs))
        self.block = layout.add(name, label, "basis", slot.index, np.zeros(size))
        self.rest = Block(f"{name}_rest", label, "effects", slot.index, 0, 0)  # has no known level
        lengths *= len(inputs) // len(lengths)
        self.prior = Spectral(self.block, sigma, lengths, kernel, self.learned)
        self.precisions = [self.prior]

    def columns(self, rows: Rows) -> list[Columns]:
        own = rows.effects[self.number]
        far = [] if own.index is None else [Columns(self.rest, None, own.index)]
        return [Columns(self.block, own.loadings), *far]

    def reports(self) -> Iterator[Reported]:
        sigma, *lengths = (hyper(self.slot, block) for block in self.prior.hypers)
        yield sigma
        name, variable = f"{self.stem}.length", f"{self.block.name}_lengths"
        yield stacked(name, self.axes, lengths, variable) if self.axes else lengths[0]
        yield as_held(self.slot, self.stem, {"function": numbered(self.block.size)}, self.block)

    def unseen(
        self, values: Array, rows: Rows, generator: np.random.Generator
    ) -> dict[Block, Array]:
        """The sines die out at the walls. Random waves make up the process's variance there."""
        if not len(far := np.array(rows.effects[self.number].unseen)):
            return {}
        box, kernel, draws = self.prior.box, self.prior.kernel, values.shape[1]
        lengths, kept = self.prior.relative(values), np.ones((len(far), draws))
        for at, half, edge, length in zip(far.T, box.halves, box.faithful, lengths, strict=True):
            # A wall takes away the correlation with a point's mirror image.
            inside = np.clip(half - np.abs(at), 0, half - edge)[:, None]
            lost = kernel.correlation(2 * inside / length)
            kept *= (1 - lost) / (1 - kernel.correlation(2 * (half - edge) / length))
        waves = np.zeros_like(kept)
        for _ in range(WAVES):
            phases = far @ (kernel.frequencies(generator, draws) / lengths)
            phases += generator.uniform(0, 2 * np.pi, draws)
            waves += generator.rayleigh(size=draws) * np.cos(phases)
        waves *= np.exp(values[self.prior.sigma.span]) * np.sqrt(np.maximum(1 - kept, 0) / WAVES)
        return {self.rest: np.vstack([np.zeros(draws), waves])[None]}

    def starts(self, point: Array, rows: Rows, by_row: Callable[[Array], Array]) -> Iterator[Start]:
        """A short length scale with little noise, and a long one with much, are often two modes."""
        shortest = 2 / self.prior.box.frequencies.max(axis=0)  # that the basis can show
        for length in (shortest, 0.5):
            start = point.copy()
            start[positions(self.prior.lengths)] = np.log(length * self.prior.ranges)
            start[self.prior.sigma.start] = math.log(self.slot.unit)
            yield Start(start, self.prior.hypers, settled=True)

    def resized(self, pilot: Pilot) -> Learned | None:
        """A box for the longest plausible length scale, and sines enough for the shortest."""
        prior, box, learned = self.prior, self.prior.box, self.learned
        lengths = prior.relative(pilot.points)
        doubt = np.exp(1.5 * np.minimum(pilot.spreads[positions(prior.lengths)], 0.7))
        fitting = 0.5 + GAP * np.minimum(lengths * doubt, 1.5).max(axis=1)
        halves = box.halves if self.effect.c else fitting
        strength = pilot.information * learned["crowding"] * lengths.prod(axis=0)
        strength *= np.exp(2 * pilot.points[prior.sigma.start])
        if prior.kernel.nu < math.inf:  # σ moves with the length, which keeps the spectrum's tail
            doubt **= 0.25
        reach = (np.array(list(map(prior.kernel.reach, strength))) * doubt / lengths).max(axis=1)
        if learned["resized"]:  # from now on it only grows, so that the search ends
            had = box.frequencies.max(axis=0)
            if (halves < 1.2 * box.halves).all() and (reach < 1.3 * had).all():
                return None
            halves, reach = np.maximum(halves, box.halves), np.maximum(reach, had)
        excess = _sines_wanted(halves, reach)[1]
        if excess > 1 and learned.get("full"):
            return None
        if not self.effect.c:  # at the limit, the walls give way first
            halves = 0.5 + (halves - 0.5) / min(excess**1.5, 2.5)
        wanted, short = _sines_wanted(halves, reach)
        counts = np.maximum(np.round(wanted / short), 3).astype(int).tolist()
        return {
            "halves": halves.tolist(),
            "counts": counts,
            "full": bool(excess > 1),
            "short": float(short),
        }

    def check_size(self) -> None:
        if self.learned.get("short", 1) > 2:
            warn(
                GdparWarning(
                    f"{self.stem} changes too quickly for the largest basis, so its finest detail "
                    "is taken for noise. Fit a narrower range, or use a field such as ar1()."
                )
            )
