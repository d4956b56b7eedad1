"""lme4's group effects, such as ``(1 + x | g)``, and brms's ``(1 | id | g)`` across slots.

All the terms of one grouping in one slot make one effect, since they share their labels.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gdpar._util import limits
from gdpar._util.arrays import Array
from gdpar.data import columns, groups
from gdpar.data.effects import Reading, Training, is_independent, noise_like_levels, splits_alike
from gdpar.data.request import covariates
from gdpar.data.rows import EffectRows, Rows
from gdpar.errors import GdparInputError
from gdpar.spec.effects import Effect, Learned
from gdpar.spec.terms import check_nothing_idle, parse_expression, parse_terms
from gdpar.spec.tree import Node, refuse
from gdpar.spec.wrappers import one_sided, summands
from gdpar.terms.base import Columns, Layout, Term
from gdpar.terms.blocks import Block, Slot
from gdpar.terms.joint import MOST_EFFECTS, BarColumns, Joint
from gdpar.terms.reports import Reported, stacked
from gdpar.terms.source import Source

INTERCEPT = "Intercept"


class Bar(NamedTuple):
    """The left of one term: an ``intercept`` and the formula ``slopes``.

    Terms of a grouping that have the same ``id`` are correlated with each other.
    """

    text: str
    slopes: str
    intercept: bool
    correlated: bool
    id: str | None


@dataclass(frozen=True)
class GroupEffect(Effect):
    """The terms ``bars`` whose levels are the combinations of the expressions ``factors``."""

    keyword = "|"
    factors: tuple[str, ...]
    bars: tuple[Bar, ...]

    @classmethod
    def read(cls, terms: Sequence[Node], latents: Mapping[str, Any]) -> list[Effect]:
        found: dict[tuple[str, ...], list[Bar]] = {}
        for factors, bar in (pair for term in terms for pair in _read(term)):
            bars = found.setdefault(factors, [])
            if any((bar.slopes, bar.intercept) == (own.slopes, own.intercept) for own in bars):
                raise GdparInputError(f"The formula has the term {bar.text} twice. Remove one.")
            bars.append(bar)
        return [
            cls(" + ".join(bar.text for bar in bars), factors, tuple(bars))
            for factors, bars in found.items()
        ]

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Effect:
        return cls(state["name"], tuple(state["factors"]), tuple(Bar(*b) for b in state["bars"]))

    @property
    def covariates(self) -> list[Node]:
        return [node for bar in self.bars for node in covariates(bar.slopes)]

    @property
    def indices(self) -> list[Node]:
        return list(map(parse_expression, self.factors))

    @property
    def grouping(self) -> str:
        return ":".join(node.label for node in self.indices)

    def across_levels(self, coordinate: int) -> Effect:
        """Correlated between the slots, as they share the first level's own effect."""
        bars = (
            bar._replace(id=f"({coordinate} {bar.intercept} {bar.slopes})")
            if bar.correlated and not bar.id
            else bar
            for bar in self.bars
        )
        return replace(self, bars=tuple(bars))

    def learn(self, training: Training) -> Learned:
        """The levels; and for each bar its effects' names, and the map to internal columns."""
        evaluator, counts = training.reading.evaluator, training.counts
        known = [groups.assign(node, evaluator, ())[1] for node in self.indices]
        index, levels = groups.assign_crossed(self.indices, evaluator, known, ())
        names, raw = zip(*(_columns(bar, training.reading) for bar in self.bars), strict=True)
        used = counts > 0
        level, has_reference = pd.factorize(index[used])[0], splits_alike(training.group, index)
        sample = _Sample(level, counts[used], ":".join(self.factors), has_reference)
        sample.check_levels(self.name)
        for bar, own, matrix in zip(self.bars, names, raw, strict=True):
            sample.check_slopes(bar, own, matrix[used])
        is_diagonal = not any(
            bar.id or (bar.correlated and len(own) > 1)
            for bar, own in zip(self.bars, names, strict=True)
        )
        sample.check_together(self.name, np.hstack(raw)[used], training, is_diagonal)
        maps = (_standardiser(*pair, counts) for pair in zip(self.bars, raw, strict=True))
        return {
            "factors": list(map(list, known)),
            "levels": list(levels),
            "names": list(names),
            "maps": [own.tolist() for own in maps],
        }

    def rows(self, learned: Learned, reading: Reading) -> EffectRows:
        index, unseen = groups.assign_crossed(
            self.indices, reading.evaluator, learned["factors"], learned["levels"]
        )
        if not self.covariates:
            return EffectRows(index, None, unseen)
        pairs = zip(self.bars, learned["maps"], strict=True)
        loadings = [_columns(bar, reading)[1] @ np.array(own) for bar, own in pairs]
        return EffectRows(index, np.hstack(loadings), unseen)

    def term(self, layout: Layout, slot: Slot, number: int) -> Term:
        return GroupEffects(layout, slot, number, self)


def _read(term: Node) -> Iterator[tuple[tuple[str, ...], Bar]]:
    """Each grouping that a term has: ``a/b`` is ``a`` and ``a:b``."""
    text, (left, *between, right) = f"({term.text})", term.args
    if between and (term.value != ("|", "|") or between[0].kind not in ("column", "literal")):
        refuse(text, "a group term is (x | g), (x || g), or (x | id | g) with any name for id.")
    while left.kind == "bracket":
        (left,) = left.args
    intercept, slopes = True, "1"
    for sign, node in summands(left):
        if node.text in ("0", "1", "-1"):
            intercept = (node.text == "1") == (sign == "+")
        else:
            slopes += f" {sign} {node.text}"
    if "." in term.columns():
        refuse(text.replace("`.`", "."), "a dot cannot be in a group term. Name the columns.")
    slopes = str(one_sided("formula", "~" + slopes.removeprefix("1 + ")))
    check_nothing_idle(slopes)
    if not (covariates(slopes) or intercept):
        refuse(text, f"it has no effect. For an intercept in each level, write (1 | {right.text}).")
    nesting = parse_terms(f"~{right.text}")
    if nesting.offsets or nesting.smooths or nesting.idle or not nesting.terms:
        refuse(text, "after the bar comes a grouping, such as g, a:b or a/b.")
    opening = term.text.removesuffix(right.text)
    tie = between[0].text if between else None
    for nodes in nesting.terms:
        factors = tuple(node.text for node in nodes)
        own = f"({opening}{':'.join(factors)})"
        yield factors, Bar(own, slopes, intercept, term.value != ("||",), tie)


def _columns(bar: Bar, reading: Reading) -> tuple[list[str], Array]:
    """A term's effects and their columns, in the user's units."""
    layout = columns.ColumnLayout(
        bar.slopes, reading.levels, reading.evaluator, intercept=bar.intercept
    )
    names, matrix = layout.build()
    ones = np.ones((len(matrix), int(bar.intercept)))
    return [INTERCEPT] * bar.intercept + list(names), np.hstack([ones, matrix])


def _standardiser(bar: Bar, raw: Array, counts: Array) -> Array:
    """The matrix that takes a term's columns to those on which its prior is set.

    Centring changes the model unless the effects are correlated and can make up a constant.
    """
    shift = np.eye(raw.shape[1])
    # The intercept, or else the run of indicators of all of a factor's levels.
    constant = np.isin(raw, (0, 1)).all(axis=0)
    constant &= (np.cumsum(raw * constant, axis=1) <= 1).all(axis=0)
    if bar.correlated and (raw @ constant == 1).all():
        shift -= np.outer(constant, np.average(raw, axis=0, weights=counts) * ~constant)
    sizes = np.sqrt(np.average((raw @ shift) ** 2, axis=0, weights=counts))
    return shift / sizes


class _Sample(NamedTuple):
    """The training rows that have weight: each one's level of the ``grouping``, and its count."""

    level: Array
    counts: Array
    grouping: str
    has_reference: bool  # `group=` gives these levels their intercepts

    def check_levels(self, text: str) -> None:
        if not self.level.any():
            raise GdparInputError(
                f"The term {text} needs at least 2 levels of {self.grouping}, but the data have "
                "one. Remove the term.",
                column=self.grouping,
            )

    def check_slopes(self, bar: Bar, names: list[str], raw: Array) -> None:
        remedy = "Use fewer slopes, or give a factor's levels one scale, as in (1 | g) + (1 | g:f)."
        limits.check_limit(len(names), MOST_EFFECTS, f"The term {bar.text}", "effects", remedy)
        is_split = len(names) > 1 and (np.count_nonzero(raw, axis=1) == 1).all()
        if is_split and not bar.correlated:  # (0 + f || g): a scale for each kind of level
            return
        heads = np.unique(self.level, return_index=True)[1]
        varies = np.abs(raw - raw[heads][self.level]).max(axis=0) > 1e-9 * np.ptp(raw, axis=0)
        remedy = f"Make it an ordinary term, beside (1 | {self.grouping})"
        if self.has_reference:
            remedy = "Move it to `group_covariates`"
        if constant := np.array(names)[~varies].tolist()[bar.intercept :]:
            name = constant[0]
            raise GdparInputError(
                f"In the term {bar.text}, {name!r} does not vary inside any level of "
                f"{self.grouping}, so no level has a slope in it. {remedy}.",
                column=name,
            )

    def check_together(self, text: str, raw: Array, training: Training, is_diagonal: bool) -> None:
        if raw.shape[1] > 1 and not is_independent(raw):
            raise GdparInputError(
                f"In {text}, one effect repeats others, so the data cannot tell their scales "
                "apart. Remove it. A term has an intercept unless it starts with 0, as in "
                f"(1 | {self.grouping}) + (0 + x | {self.grouping})."
            )
        family, sizes = training.family, np.bincount(self.level, self.counts)
        if training.position or not (noise := noise_like_levels(family)):
            return
        # A binary row has no scale of its own, so only a lone row says nothing of its level.
        if max(sizes.max(), np.bincount(self.level).max()) > (1 if family.binary else raw.shape[1]):
            return
        if raw.shape[1] == 1 and not raw.all():  # the rows without the effect show σ
            return
        if is_diagonal and sizes.max() > 1 and not self._mimics_noise(raw):
            return
        fewer = "Keep fewer" + f", as in (1 | {self.grouping})" * (not self.has_reference)
        remedy = fewer if sizes.max() > 1 else "Remove it"
        raise GdparInputError(
            f"The term {text} has {raw.shape[1] * len(sizes):,} effects for {len(raw):,} rows, and "
            f"no level has more rows than effects, so they cannot be told from {noise}. {remedy}.",
            column=self.grouping,
        )

    def _mimics_noise(self, raw: Array) -> bool:
        """Whether independent effects' covariances, zz' in each level, can add up to σ²I."""
        z = np.c_[np.ones((len(raw), int(self.has_reference))), raw / np.abs(raw).max(axis=0)]
        weighted = z * self.counts[:, None]
        products = [[np.bincount(self.level, e * f) for e in weighted.T] for f in z.T]
        traces = (weighted * z).sum(axis=0)
        fitted = np.linalg.lstsq(np.square(products).sum(axis=-1), traces, rcond=None)[0]
        return bool(traces @ fitted > (1 - 1e-8) * self.counts.sum())


class GroupEffects(Term):
    """The effects of one grouping in one slot: a piece of a `Joint` for each of its bars.

    A joint across slots belongs to the first of them.
    """

    number: int

    def __init__(self, layout: Layout, slot: Slot, number: int, effect: GroupEffect) -> None:
        self.slot, self.number = slot, number
        self.grouping, self.levels = effect.grouping, layout.design.effects[number]["levels"]
        self.stem, self.has_slopes = f"r_{self.grouping}", bool(effect.covariates)
        self.owned: list[Joint] = []
        self.parts: list[tuple[Joint, int]] = []
        for k, bar in enumerate(effect.bars):
            members = _tied(layout, effect, bar.id) if bar.id else [(number, k)]
            if (key := (GroupEffects, members[0])) not in layout.shared:
                pieces = [_piece(layout, *member) for member in members]
                name = f"group{number + 1}" + f"_{k + 1}" * (len(effect.bars) > 1)
                layout.shared[key] = Joint(layout, name, self.grouping, pieces, bar.correlated)
                self.owned.append(layout.shared[key])
            self.parts.append((layout.shared[key], members.index((number, k))))
        self.precisions = [joint.precision for joint in self.owned]
        self.names = [name for joint, k in self.parts for name in joint.pieces[k].names]

    def columns(self, rows: Rows) -> list[Columns]:
        own, found = rows.effects[self.number], []
        for joint, k in self.parts:
            piece, loadings = joint.pieces[k], None
            if own.loadings is not None and piece.names != [INTERCEPT]:
                loadings = own.loadings[:, piece.first : piece.first + len(piece.names)]
                loadings = loadings if piece.change is None else loadings @ piece.change
            found.append(Columns(joint.blocks[k], loadings, own.index))
        return found

    def reports(self) -> Iterator[Reported]:
        """Each correlation is reported by the slot of the first of its two effects."""
        name, grouping = f"group{self.number + 1}", self.grouping
        own = [(j, e) for j, k in self.parts for e in range(len(j.effects))[j.spans[k]]]
        sds = [joint.covariance_of(e, e) for joint, e in own]
        yield stacked(f"sd_{grouping}", {"term": self.names}, sds, f"{name}_sds")
        if cors := [
            joint.covariance_of(e, f)
            for joint in dict.fromkeys(joint for joint, _ in self.parts)
            for e, f in combinations(range(len(joint.effects) * joint.correlated), 2)
            if joint.effects[e][0] is self.slot
        ]:
            axes = {"pair": [cor.name for cor in cors]}
            yield stacked(f"cor_{grouping}", axes, cors, f"{name}_cors")
        axes = {"group": list(self.levels), "term": self.names}
        yield Reported(self.slot, self.stem, axes, self._table, self._stan_table, f"{name}_effects")

    def _table(self, values: Array) -> Array:
        """The effects in the user's units: (levels, effects, draws)."""
        table = np.empty((len(self.levels), len(self.names), values.shape[1]))
        for joint, k in self.parts:
            piece, width = joint.pieces[k], len(joint.pieces[k].names)
            own = values[joint.blocks[k].span].reshape(width, len(self.levels), -1).swapaxes(0, 1)
            np.matmul(piece.transform, own, out=table[:, piece.first : piece.first + width])
        return table

    def _stan_table(self, source: Source) -> str:
        levels = source.size(f"group{self.number + 1}", len(self.levels))
        tables = (joint.stan_table(source, k, levels) for joint, k in self.parts)
        return reduce("append_col({}, {})".format, tables)

    def unseen(
        self, values: Array, rows: Rows, generator: np.random.Generator
    ) -> dict[Block, Array]:
        found, count = dict[Block, Array](), len(rows.effects[self.number].unseen)
        for joint in self.owned if count else ():
            drawn = joint.covariance.draw(generator, values, count)
            found |= {b: drawn[span] for b, span in zip(joint.blocks, joint.spans, strict=True)}
        return found


def _tied(layout: Layout, effect: GroupEffect, tie: str) -> list[tuple[int, int]]:
    """The numbers of the effects, and of their bars, that have this grouping and id."""
    return [
        (number, k)
        for number, (_, other) in enumerate(layout.design.spec.effects)
        if isinstance(other, GroupEffect) and other.factors == effect.factors
        for k, bar in enumerate(other.bars)
        if bar.id == tie
    ]


def _piece(layout: Layout, number: int, k: int) -> BarColumns:
    learned, (index, _) = layout.design.effects[number], layout.design.spec.effects[number]
    first = sum(map(len, learned["names"][:k]))
    return BarColumns(
        number, layout.slots[index], learned["names"][k], np.array(learned["maps"][k]), first
    )
