"""The raw columns of a formula: treatment contrasts, and products for interactions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np

from gdpar import limits
from gdpar.arrays import Array
from gdpar.design.evaluate import Evaluator
from gdpar.design.labels import Labels, check_not_misread, recode
from gdpar.design.smooths import Curve, SmoothBasis
from gdpar.errors import GdparInputError
from gdpar.spec.terms import Term, parse_terms
from gdpar.spec.tree import Node

Levels = Mapping[str, Sequence[str]]
# A piece of a term: the factors coded by contrasts, and those coded by all their levels.
_Piece = tuple[frozenset[str], frozenset[str]]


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
        if values.origin == "text" and len(used) == len(evaluator.index):
            raise GdparInputError(
                f"Column {node.label!r} has a different value in each of its {len(used):,} rows, "
                "like an identifier; the limit for text is one level fewer than the rows. Remove "
                "it, pass it as group=, or wrap it in C() if it is meant as a factor.",
                column=node.label,
            )
    return levels


@dataclass(frozen=True)
class Block:
    """The columns of one term, and the earlier blocks that are marginal to it."""

    columns: slice
    margins: tuple[slice, ...]
    penalised: bool = False
    heights: bool = False  # its coefficients are the heights of a B-spline curve


class Layout:
    """Which columns a formula has. Sizes are checked before anything large is made."""

    def __init__(
        self, formula: str, levels: Levels, evaluator: Evaluator, weights: Array | None = None
    ) -> None:
        self.formula, self.levels, self.evaluator = formula, levels, evaluator
        self.terms = parse_terms(formula).terms
        self.pieces: list[list[_Piece]] = []
        self.spans: list[slice] = []
        self.lenders: list[set[int]] = []
        self.width = 0
        self._owners: dict[tuple[frozenset[str], frozenset[str]], int] = {}
        for term in self.terms:
            self._add(term)
        smooths = parse_terms(formula).smooths
        self.bases = [SmoothBasis(smooth, levels, evaluator, weights) for smooth in smooths]
        self.curves = self._add_curves()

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
        value = self.evaluator.value(node)
        return 1 if isinstance(value, Labels) or value.ndim < 2 else value.shape[1]

    def _add(self, term: Term) -> None:
        """Code the part of a term that earlier terms and the intercept do not span."""
        factors = [node.text for node in term if node.text in self.levels]
        numeric = frozenset(node.text for node in term if node.text not in self.levels)
        cells = math.prod(self._size(node, full=True) for node in term)
        limits.check_design_size(0, cells - 1, self.formula)
        position = len(self.pieces)
        pieces: dict[_Piece, None] = {}
        lenders = set()
        for size in range(0 if numeric else 1, len(factors) + 1):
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
        return [(n, n.text in full) for n in term if n.text in present or n.text not in self.levels]

    def blocks(self) -> list[Block]:
        """Terms with the fewest variables first. A term's margins use only its own variables."""
        terms = [*self.terms, *(self.bases[curve.smooth].smooth.inputs for curve in self.curves)]
        spans = [*self.spans, *(slice(c.start, c.start + c.free) for c in self.curves)]
        lenders = [*self.lenders, *(set() for _ in self.curves)]
        used = [frozenset(name for node in term for name in node.columns()) for term in terms]
        order = sorted(range(len(used)), key=lambda i: len(used[i]))
        blocks = []
        for place, i in enumerate(order):
            margins = {j for j in order[:place] if used[j] <= used[i] or j in lenders[i]}
            heights = not margins and [(n.kind, n.value) for n in terms[i]] == [("call", "bs")]
            blocks.append(Block(spans[i], tuple(spans[j] for j in sorted(margins)), False, heights))
        for i, curve in enumerate(self.curves, len(self.terms)):
            within = tuple(span for j, span in enumerate(spans) if used[j] <= used[i])
            blocks += [Block(penalty.span, within, True) for penalty in curve.penalties]
        return blocks

    def _choices(self, node: Node, full: bool) -> list[tuple[str, Array, Any]]:
        """The name, values and level (None for numbers) of each column of one expression."""
        evaluator = self.evaluator
        if node.text in self.levels:
            known = self.levels[node.text]
            codes = recode(node.label, evaluator.labels(node), known, evaluator.index)
            mark = "" if full else "T."
            return [(f"{node.label}[{mark}{v}]", codes, i) for i, v in enumerate(known)][1 - full :]
        value = evaluator.value(node)
        if isinstance(value, Labels) or value.ndim < 2:
            return [(node.label, evaluator.number(node), None)]
        return [(f"{node.label}[{i}]", values, None) for i, values in enumerate(value.T, 1)]

    def _products(self) -> Iterator[tuple[tuple[str, Array, Any], ...]]:
        for term, pieces in zip(self.terms, self.pieces, strict=True):
            for piece in pieces:
                choices = [self._choices(*member) for member in self._members(term, piece)]
                # The first expression varies fastest, as in R.
                yield from (parts[::-1] for parts in product(*choices[::-1]))

    def _write_curves(self, matrix: Array) -> list[str]:
        names: dict[int, str] = {}
        every = (columns for basis in self.bases for columns in basis.columns())
        for curve, columns in zip(self.curves, every, strict=True):
            matrix[:, curve.columns] = columns
            names |= {at: f"{curve.label}[{j}]" for j, at in enumerate(curve.columns, 1)}
        return [names[at] for at in sorted(names)]

    def build(self) -> tuple[tuple[str, ...], Array]:
        """Column names, and a new matrix with contiguous columns."""
        matrix = np.empty((len(self.evaluator.index), self.width), order="F")
        names = []
        for column, parts in zip(matrix.T, self._products(), strict=False):
            names.append(":".join(name for name, _, _ in parts))
            first, *others = (v if level is None else v == level for _, v, level in parts)
            column[:] = first
            for values in others:
                with np.errstate(over="ignore", invalid="ignore"):
                    column *= values
            if others and not np.isfinite(column).all():
                raise GdparInputError(f"The product {names[-1]!r} overflows. Use larger units.")
        names += self._write_curves(matrix)
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise GdparInputError(f"Two design columns are called {twice!r}. Rename a column.")
        return tuple(names), matrix
