"""The raw columns of a formula: contrasts for factors, and products for interactions."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import Any

import numpy as np

from gdpar._util import limits
from gdpar._util.arrays import Array
from gdpar.data import bases
from gdpar.data.aliasing import Alias, Coded, Product, find_aliases, name_of, not_estimable
from gdpar.data.evaluate import Evaluator
from gdpar.data.labels import Labels, check_is_factor, check_not_misread, recode, rows_phrase
from gdpar.data.smooths import Curve, SmoothBasis
from gdpar.errors import GdparInputError
from gdpar.linalg.indexed import IndexedMatrix, LevelColumns
from gdpar.spec.terms import Term, contrasts_of, parse_terms
from gdpar.spec.tree import Node

Levels = Mapping[str, Sequence[str]]
# A piece of a term: the factors coded by contrasts, and those coded by all their levels.
_Piece = tuple[frozenset[str], frozenset[str]]
_TRUTH = ("False", "True")
MOST_DUMMIES = 50  # beyond which looking up a level is quicker than a product


def learn_levels(expressions: Sequence[Node], evaluator: Evaluator) -> dict[str, tuple[str, ...]]:
    """The levels in use of each expression that is a factor."""
    levels = {}
    for node in expressions:
        values = evaluator.value(node)
        if not isinstance(values, Labels):
            continue
        check_not_misread(node.label, values, evaluator.index)
        levels[node.text] = used = values.used()
        limits.check_design_size(len(evaluator.index), len(used) - 1, node.text)
        if len(used) == 1:
            raise GdparInputError(
                f"{node.label!r} is constant: every row has {used[0]!r}. Remove it from the model.",
                column=node.label,
            )
        check_is_factor(node.label, values)
    return levels


def redundant_columns(formula: str, memory: Mapping[str, Any]) -> list[str]:
    """The names of the columns that the layout of the factors took from ``formula``."""
    return [name for _, name, _ in memory.get(formula, {}).get("aliases", ())]


@dataclass(frozen=True)
class TermColumns:
    """The columns of one term, and the earlier blocks that are marginal to it."""

    columns: slice
    margins: tuple[slice, ...]
    penalised: bool = False
    heights: bool = False  # its coefficients are the heights of a B-spline curve


class ColumnLayout:
    """Which columns a formula has. Sizes are checked before anything large is made.

    Without an ``intercept`` beside them, the first factor has a column for each of its levels.
    """

    def __init__(
        self,
        formula: str,
        levels: Levels,
        evaluator: Evaluator,
        weights: Array | None = None,
        intercept: bool = True,
    ) -> None:
        key = formula if intercept else f"{formula} - 1"
        self.intercept = intercept and parse_terms(formula).intercept
        self.formula, self.levels, self.evaluator = formula, levels, evaluator
        self.terms = parse_terms(formula).terms
        self.pieces: list[list[_Piece]] = []
        self.spans: list[slice] = []
        self.lenders: list[set[int]] = []
        self.width = 0
        self._owners: dict[tuple[frozenset[str], frozenset[str]], int] = {}
        self._choices: dict[tuple[str, bool], list[Coded]] = {}
        learning = evaluator.learning and key not in evaluator.memory
        learned = evaluator.memory.get(key, {})
        self.booleans = self._find_booleans() if learning else learned.get("booleans", [])
        self.factors = {*levels, *self.booleans}
        for term in self.terms:
            self._add(term)
        stored = {j: alias for j, _, alias in learned.get("aliases", ())}
        self.aliases: dict[int, Alias] = self._find_aliases() if learning else stored
        if learning and (self.booleans or self.aliases):
            aliases = [[j, name_of(self._products[j]), alias] for j, alias in self.aliases.items()]
            evaluator.memory[key] = {"booleans": self.booleans, "aliases": aliases}
        self._close_gaps()
        smooths = parse_terms(formula).smooths
        self.bases = [SmoothBasis(smooth, levels, evaluator, weights) for smooth in smooths]
        self.curves = self._add_curves()

    def _find_booleans(self) -> list[str]:
        """The Boolean members of interactions. There they are factors with two levels."""
        nodes = {node.text: node for term in self.terms if len(term) > 1 for node in term}
        values = {text: self.evaluator.value(node) for text, node in nodes.items()}
        return [t for t, v in values.items() if not isinstance(v, Labels) and v.dtype == bool]

    def _find_aliases(self) -> dict[int, Alias]:
        """Only interactions give way. Main effects that repeat each other are an error."""
        droppable: list[bool] = []
        for term, span in zip(self.terms, self.spans, strict=True):
            crossed = len(term) > 1 and any(node.text in self.factors for node in term)
            droppable += [crossed] * (span.stop - span.start)
        return find_aliases(self._products, droppable, self.intercept) if any(droppable) else {}

    def _close_gaps(self) -> None:
        gone = list(self.aliases)
        ends = ((span.start, span.stop) for span in self.spans)
        self.spans = [slice(*(end - bisect_left(gone, end) for end in pair)) for pair in ends]
        self.width -= len(gone)

    def _add_curves(self) -> tuple[Curve, ...]:
        """After the plain terms come every curve's free columns, and then the penalised ones."""
        curves, start = [], self.width
        self.width += sum(basis.free * len(basis.curves) for basis in self.bases)
        for i, basis in enumerate(self.bases):
            for level, label in zip(basis.curves, basis.labels(), strict=True):
                penalties = basis.penalties(label, self.width)
                curves.append(Curve(label, i, level, start, basis.free, penalties))
                start, self.width = start + basis.free, penalties[-1].span.stop
            limits.check_design_size(len(self.evaluator.index), self.width, self.formula)
        return tuple(curves)

    def _size(self, node: Node, full: bool) -> int:
        if node.text in self.levels:
            return len(self.levels[node.text]) - (not full)
        if node.text in self.booleans:
            return 1 + full
        value = self.evaluator.value(node)
        return 1 if isinstance(value, Labels) or value.ndim < 2 else value.shape[1]

    def _add(self, term: Term) -> None:
        """Code the part of a term that earlier terms and the intercept do not span."""
        factors = [node.text for node in term if node.text in self.factors]
        numeric = frozenset(node.text for node in term if node.text not in self.factors)
        cells = math.prod(self._size(node, full=True) for node in term)
        limits.check_design_size(0, cells - 1, self.formula)
        position = len(self.pieces)
        pieces: dict[_Piece, None] = {}
        lenders = set()
        for size in range(int(self.intercept and not numeric), len(factors) + 1):
            for subset in map(frozenset, combinations(factors, size)):
                owner = self._owners.setdefault((numeric, subset), position)
                if owner == position:
                    pieces[subset, frozenset()] = None
                else:
                    lenders.add(owner)
        # A factor's contrasts together with its absence are all of its levels.
        for factor in reversed(factors):
            for contrasts, full in list(pieces):
                if factor not in contrasts and (contrasts | {factor}, full) in pieces:
                    del pieces[contrasts, full], pieces[contrasts | {factor}, full]
                    pieces[contrasts, full | {factor}] = None
        start = self.width
        for piece in pieces:
            self.width += math.prod(self._size(*member) for member in self._members(term, piece))
        limits.check_design_size(len(self.evaluator.index), self.width, self.formula)
        self.pieces.append(list(pieces))
        self.spans.append(slice(start, self.width))
        self.lenders.append(lenders)

    def _members(self, term: Term, piece: _Piece) -> list[tuple[Node, bool]]:
        contrasts, full = piece
        present = contrasts | full
        kept = (n for n in term if n.text in present or n.text not in self.factors)
        return [(node, node.text in full) for node in kept]

    def blocks(self) -> list[TermColumns]:
        """Terms with the fewest variables first. A term's margins use only its own variables."""
        terms = [*self.terms, *(self.bases[curve.smooth].smooth.inputs for curve in self.curves)]
        spans = [*self.spans, *(slice(c.start, c.start + c.free) for c in self.curves)]
        lenders = [*self.lenders, *(set() for _ in self.curves)]
        used = [frozenset(name for node in term for name in node.columns()) for term in terms]
        # Without an intercept, the first term of factors stands in for it, as everyone's margin.
        cells = (i for i, term in enumerate(self.terms) if {n.text for n in term} <= self.factors)
        constant = None if self.intercept else next(cells, None)
        order = sorted(range(len(used)), key=lambda i: (i != constant, len(used[i])))
        blocks = []
        for place, i in enumerate(order):
            margins = {
                j for j in order[:place] if used[j] <= used[i] or j in {*lenders[i], constant}
            }
            heights = not margins and [(n.kind, n.value) for n in terms[i]] == [("call", "bs")]
            blocks.append(
                TermColumns(spans[i], tuple(spans[j] for j in sorted(margins)), False, heights)
            )
        for i, curve in enumerate(self.curves, len(self.terms)):
            within = tuple(span for j, span in enumerate(spans) if used[j] <= used[i])
            blocks += [TermColumns(penalty.span, within, True) for penalty in curve.penalties]
        return blocks

    def _code(self, node: Node, full: bool) -> list[Coded]:
        """The columns of one expression."""
        evaluator, label = self.evaluator, node.label
        if node.text in self.levels:
            known = self.levels[node.text]
            codes = self._codes(node)
            if full:
                return [Coded(f"{label}[{v}]", codes, i) for i, v in enumerate(known)]
            codings = bases.contrasts(contrasts_of(node), known)
            return [Coded(f"{label}[{name}]", codes, coding) for name, coding in codings.items()]
        if node.text in self.booleans:
            codes = self._codes(node)
            both = [Coded(f"{label}[{bool(i)}]", codes, i) for i in range(2)]
            return both if full else [Coded(label, codes, 1)]
        value = evaluator.value(node)
        if isinstance(value, Labels) or value.ndim < 2:
            return [Coded(label, np.broadcast_to(evaluator.number(node), len(evaluator.index)))]
        return [Coded(f"{label}[{i}]", values) for i, values in enumerate(value.T, 1)]

    def _codes(self, node: Node) -> Array:
        """Each row's level. A factor has one such array, however it is coded."""
        if coded := self._choices.get((node.text, False)) or self._choices.get((node.text, True)):
            return coded[0].codes
        values = self.evaluator.labels(node)
        known = self.levels.get(node.text, _TRUTH)
        if node.text in self.booleans and set(values.used()) <= {"0", "1"}:
            known = ("0", "1")
        index = self.evaluator.index
        return np.broadcast_to(recode(node.label, values, known, index), len(index))

    @cached_property
    def _products(self) -> list[Product]:
        """Every plain column, the redundant ones too."""
        columns = []
        for term, pieces in zip(self.terms, self.pieces, strict=True):
            for piece in pieces:
                choices = []
                for node, full in self._members(term, piece):
                    if (node.text, full) not in self._choices:
                        self._choices[node.text, full] = self._code(node, full)
                    choices.append(self._choices[node.text, full])
                # The first expression varies fastest, as in R.
                columns += [parts[::-1] for parts in product(*choices[::-1])]
        return columns

    def _level(self, node: Node, row: int) -> str:
        return self.levels.get(node.text, _TRUTH)[self._codes(node)[row]]

    def _check_estimable(self) -> None:
        if self.evaluator.learning or not self.aliases:
            return
        evaluator = self.evaluator
        bad = np.zeros(len(evaluator.index), dtype=bool)
        for j, alias in self.aliases.items():
            bad[not_estimable(self._products, j, alias)] = True
        if bad.any():
            crossed = {n.text: n for term in self.terms if len(term) > 1 for n in term}
            factors = (node for text, node in crossed.items() if text in self.factors)
            cell = (f"{n.label} = {self._level(n, int(bad.argmax()))}" for n in factors)
            raise GdparInputError(
                f"The prediction for {rows_phrase(evaluator.index, bad)} is not estimable: the "
                f"training rows say nothing of such a combination ({', '.join(cell)[:300]}). "
                "Pass `newdata` without those rows, or fit without the interaction."
            )

    def large_factors(self, weights: Array | None) -> list[slice]:
        """The columns of main effects with many levels, on which no other term is built."""
        found, blocks = [], self.blocks()
        margins = [span for own in blocks for span in own.margins]
        margins += [own.columns for own in blocks if own.margins]
        for (node, *others), span in zip(self.terms, self.spans, strict=True):
            count = span.stop - span.start
            if others or node.text not in self.levels or count <= MOST_DUMMIES or span in margins:
                continue
            if self.intercept and contrasts_of(node) == "Treatment":
                self._choices.setdefault((node.text, False), self._code(node, False))
                totals = np.bincount(self._codes(node), weights, count + 1)
                found += [span] * bool(totals.min() > 1e-9 * totals.sum())
        return found

    def _write_curves(self, matrix: Array, skipped: int) -> list[str]:
        names: dict[int, str] = {}
        every = (columns for basis in self.bases for columns in basis.columns())
        for curve, columns in zip(self.curves, every, strict=True):
            matrix[:, np.subtract(curve.columns, skipped)] = columns
            names |= {at: f"{curve.label}[{j}]" for j, at in enumerate(curve.columns, 1)}
        return [names[at] for at in sorted(names)]

    def build(self, indexed: Sequence[slice] = ()) -> tuple[tuple[str, ...], Any]:
        """Column names, and a new matrix with contiguous columns.

        With some of the `large_factors` to be ``indexed``, it is an `IndexedMatrix`.
        """
        self._check_estimable()
        kept = [parts for j, parts in enumerate(self._products) if j not in self.aliases]
        names, skipped = list(map(name_of, kept)), {j for span in indexed for j in np.r_[span]}
        matrix = np.empty((len(self.evaluator.index), self.width - len(skipped)), order="F")
        dense = (parts for j, parts in enumerate(kept) if j not in skipped)
        for column, parts in zip(matrix.T, dense, strict=False):
            first, *others = (part.values() for part in parts)
            column[:] = first
            for values in others:
                with np.errstate(over="ignore", invalid="ignore"):
                    column *= values
            if others and not np.isfinite(column).all():
                raise GdparInputError(
                    f"The product {name_of(parts)!r} overflows. Use larger units."
                )
        names += self._write_curves(matrix, len(skipped))
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise GdparInputError(f"Two design columns are called {twice!r}. Rename a column.")
        factors = tuple(_dummies(span, kept[span.start][0].codes) for span in indexed)
        return tuple(names), IndexedMatrix(matrix, factors) if factors else matrix


def _dummies(span: slice, codes: Array) -> LevelColumns:
    from scipy import sparse

    count = span.stop - span.start
    coding = sparse.eye_array(count + 1, count, k=-1, format="csr")
    return LevelColumns(span.start, codes.astype(np.intp), coding)
