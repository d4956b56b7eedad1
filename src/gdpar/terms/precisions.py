"""Normal priors, by their precision Q(ψ) = Σₖ wₖ(ψ)·Qₖ. Every method takes a batch of values."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.stantext import snippet
from gdpar.errors import GdparNumericalError
from gdpar.families.special import LOG_ROOT_2PI
from gdpar.linalg.cells import Cells
from gdpar.linalg.cholesky import Pattern
from gdpar.linalg.indexed import as_dense
from gdpar.terms.blocks import Block, positions
from gdpar.terms.source import Source, joined
from gdpar.terms.variables import CorrelationRoot, Quantity, correlation_root

# An effect's variance over that given the others. Beyond it, rounding in the factor would lend any
# density to a covariance, so it counts as impossible.
MOST_INFLATION = 1e12


class Precision(ABC):
    """The prior of ``blocks``, which depends on the ``hypers``.

    If the values are independent and alike across the levels of a ``grouping``, they lie level by
    level within each effect. ``constraints`` are orthonormal rows that map the values to 0.
    """

    blocks: tuple[Block, ...]
    hypers: tuple[Block, ...] = ()
    grouping: Hashable | None = None
    levels: int = 1
    has_fixed_mean = True
    stan_refusal: str | None = None  # why it cannot be written in Stan

    @property
    def constraints(self) -> Array | None:
        return None

    @cached_property
    def positions(self) -> Array:
        return positions(self.blocks)

    @cached_property
    def at(self) -> Any:
        """Its positions; as a slice where they run on, so that reading them copies nothing."""
        first, last = self.positions[[0, -1]]
        return slice(first, last + 1) if last - first < len(self.positions) else self.positions

    @property
    def rank(self) -> int:
        return len(self.positions) - (0 if self.constraints is None else len(self.constraints))

    @abstractmethod
    def cells(self) -> Cells:
        """The pieces Qₖ, with the values numbered from 0."""

    @abstractmethod
    def weights(self, values: Array) -> Array:
        """(pieces, draws)."""

    @abstractmethod
    def log_det(self, values: Array) -> Array | float: ...

    @abstractmethod
    def times(self, own: Array, values: Array) -> Array:
        """Q·own."""

    @abstractmethod
    def sample(self, generator: np.random.Generator, values: Array) -> Array: ...

    @abstractmethod
    def stan(self, source: Source) -> None:
        """Declare its blocks, enter them in ``source.defined``, and add their log density."""

    def gap(self, values: Array) -> Array:
        """Its values less their prior mean."""
        return values[self.at]

    def log_density(self, values: Array) -> Array:
        gap = self.gap(values)
        squares = np.einsum("ij,ij->j", gap, self.times(gap, values))
        return (self.log_det(values) - squares) / 2 - self.rank * LOG_ROOT_2PI


class Diagonal(Precision):
    """Independent values, with one standard deviation or with one each."""

    @abstractmethod
    def log_sds(self, values: Array) -> Array:
        """(1 or size, draws)."""

    def cells(self) -> Cells:
        return Cells.diagonal(np.arange(self.rank), piece=np.arange(self.rank))

    def weights(self, values: Array) -> Array:
        return np.exp(-2 * self.log_sds(values))

    def log_det(self, values: Array) -> Array:
        logs = self.log_sds(values)
        return -2 * self.rank / len(logs) * logs.sum(axis=0)

    def times(self, own: Array, values: Array) -> Array:
        return own * self.weights(values)

    def sample(self, generator: np.random.Generator, values: Array) -> Array:
        noise = generator.standard_normal((self.rank, values.shape[1]))
        return noise * np.exp(self.log_sds(values))

    @abstractmethod
    def stan_sds(self, source: Source) -> str:
        """The standard deviations, as a real or a vector. Stan's own functions only."""

    def sds(self, source: Source) -> Quantity:
        return Quantity(self.stan_sds(source), lambda values: np.exp(self.log_sds(values)))

    def stan_gap(self, source: Source) -> str:
        """Declare its block without a prior, and return its values less their mean."""
        block, sd = self.blocks[0], self.sds(source) if self.hypers else None
        name = block.name + "_scaled" * (block.role != "effects")
        source.defined[block] = source.vector(block, name, source.size(block.name, block.size), sd)
        return name

    def stan(self, source: Source) -> None:
        gap = self.stan_gap(source)
        source.model.append(f"target += normal_lpdf({gap} | 0, {self.stan_sds(source)});")


class Scaled(Diagonal):
    """N(0, scale²·I). The ``scale`` is a block if it is learned, and otherwise a number."""

    def __init__(
        self, block: Block, scale: Block | float, grouping: Hashable | None = None
    ) -> None:
        self.blocks, self.scale, self.grouping = (block,), scale, grouping
        self.hypers = (scale,) if isinstance(scale, Block) else ()
        self.levels = 1 if grouping is None else block.size

    def cells(self) -> Cells:
        return Cells.diagonal(np.arange(self.rank))

    def log_sds(self, values: Array) -> Array:
        if isinstance(self.scale, Block):
            return values[self.scale.span]
        return np.full((1, values.shape[1]), math.log(self.scale))

    def stan_sds(self, source: Source) -> str:
        if isinstance(self.scale, Block):
            return source.value(self.scale)
        return source.declare("real<lower=0>", f"prior_sd_{self.blocks[0].name}", float(self.scale))


class Fixed(Precision):
    """A known ``matrix``, dense or sparse, and ``mean``."""

    def __init__(self, blocks: Sequence[Block], matrix: Any, mean: Array | float = 0.0) -> None:
        self.blocks, self.matrix, self.mean = tuple(blocks), matrix, np.reshape(mean, (-1, 1))

    @cached_property
    def _root(self) -> Array:
        return np.linalg.cholesky(as_dense(self.matrix))

    @cached_property
    def _log_det(self) -> float:
        rows, columns, values, _ = self.cells()
        return float(Pattern(rows, columns, self.rank).factor(values[:, None]).log_det[0])

    def cells(self) -> Cells:
        return Cells.of(self.matrix)

    def weights(self, values: Array) -> Array:
        return np.ones((1, values.shape[1]))

    def log_det(self, values: Array) -> float:
        return self._log_det

    def gap(self, values: Array) -> Array:
        return values[self.at] - self.mean if self.mean.any() else values[self.at]

    def times(self, own: Array, values: Array) -> Array:
        return self.matrix.dot(own)

    def sample(self, generator: np.random.Generator, values: Array) -> Array:
        noise = generator.standard_normal((self.rank, values.shape[1]))
        return self.mean + np.linalg.solve(self._root.T, noise)

    def stan(self, source: Source) -> None:
        sizes = [source.size(block.name, block.size) for block in self.blocks]
        for block, size in zip(self.blocks, sizes, strict=True):
            source.defined[block] = source.vector(block, f"{block.name}_scaled", size)
        kind, name = f"matrix[{' + '.join(sizes)}, {' + '.join(sizes)}]", self.blocks[0].name
        note = "a triangular root of the prior's precision"
        root = source.declare(kind, f"prior_root_{name}", self._root.T.copy(), note)
        values = joined([source.value(block) for block in self.blocks])
        if self.mean.any():
            mean = source.declare(
                f"vector[{' + '.join(sizes)}]", f"prior_mean_{name}", self.mean[:, 0]
            )
            values = f"({values} - {mean})"
        density = f"std_normal_lpdf({root} * {values}) + sum(log(diagonal({root})))"
        source.model.append(f"target += {density};  // multivariate normal")


class Correlated(Precision):
    """Σ⁻¹ ⊗ I: each level has one effect for each of the ``scales``.

    ``partials`` hold logit((1 + ρ) / 2) of the canonical partial correlations ρ, row by row through
    the lower triangle (Lewandowski, Kurowicka and Joe, 2009). Without them Σ is diagonal. ``lkj``
    is the shape of their joint prior, unless some have priors of their own.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        scales: Sequence[Block],
        partials: Sequence[Block],
        grouping: Hashable,
        lkj: float | None = None,
    ) -> None:
        self.blocks, self.scales, self.partials = tuple(blocks), tuple(scales), tuple(partials)
        self.hypers, self.grouping, self.lkj = (*scales, *partials), grouping, lkj
        self.levels, self._entries = self.rank // len(scales), np.tril_indices(len(scales))
        self._scales, self._partials = positions(scales), positions(partials)

    def root(self, values: Array) -> Array:
        """The Cholesky factor of Σ: (effects, effects, draws)."""
        sds, count = np.exp(values[self._scales]), len(self.scales)
        if not self.partials:
            return sds[:, None] * np.eye(count)[..., None]
        return sds[:, None] * correlation_root(values[self._partials] / 2, count)

    def regressions(self, values: Array) -> Array:
        """Its hypers as Σ = T·D²·T' with a unit triangle T: log D, and then T row by row.

        Those regress each effect on the earlier ones. A likelihood stays near quadratic in them
        where a correlation nears ±1. A prior on the correlations has a cusp there, at a scale of 0.
        """
        root = self.root(values)
        rows, columns = np.tril_indices(len(root), -1)
        diagonal = np.diagonal(root).T
        return np.r_[np.log(diagonal), root[rows, columns] / diagonal[columns]]

    def of_regressions(self, x: Array) -> Array:
        """The inverse of `regressions`."""
        size, found = len(self.scales), x.copy()
        rows, columns = np.tril_indices(size, -1)
        for at in reversed(range(len(rows))):
            e, f = rows[at], columns[at]
            half = np.arcsinh(x[size + at] * np.exp(x[f] - found[e]))
            found[size + at], found[e] = 2 * half, found[e] + np.log(np.cosh(half))
        return found

    def _inverse(self, values: Array) -> Array:
        root = self.root(values)
        inverse = np.zeros_like(root)
        for e in range(len(root)):  # substitution keeps its digits as a correlation nears ±1
            inverse[e, e] = 1 / root[e, e]
            inverse[e, :e] = -np.einsum("kb,kfb->fb", root[e, :e], inverse[:e, :e]) * inverse[e, e]
        return np.einsum("kib,kjb->ijb", inverse, inverse)

    def _places(self, effects: Array) -> Array:
        return (self.levels * effects[:, None] + np.arange(self.levels)).ravel()

    def cells(self) -> Cells:
        rows, columns = map(self._places, self._entries)
        return Cells(rows, columns, np.ones(len(rows)), np.arange(len(rows)) // self.levels)

    def weights(self, values: Array) -> Array:
        inverse = self._inverse(values)
        is_lost = self._inflation(inverse, values) > MOST_INFLATION
        return np.where(is_lost, np.nan, inverse[self._entries])

    def _inflation(self, inverse: Array, values: Array) -> Array:
        return (np.diagonal(inverse).T * np.exp(2 * values[self._scales])).max(axis=0)

    def require_regular(self, point: Array) -> None:
        """Refuse a posterior whose peak, at ``point`` (dim, 1), is close to `MOST_INFLATION`."""
        if self.partials and self._inflation(self._inverse(point), point)[0] > MOST_INFLATION / 100:
            raise GdparNumericalError(
                f"Among the effects {self.blocks[0].label}, one follows from the others to five "
                "digits, so rounding would decide their covariance. Give the term one effect for "
                "them, such as (0 + I(1 + x) | g), or centre a covariate that lies far from 0."
            )

    def log_det(self, values: Array) -> Array:
        shrunk = np.log(np.cosh(values[self._partials] / 2)).sum(axis=0)
        return 2 * self.levels * (shrunk - values[self._scales].sum(axis=0))

    def times(self, own: Array, values: Array) -> Array:
        table = own.reshape(len(self.scales), self.levels, -1)
        return np.einsum("ijb,jkb->ikb", self._inverse(values), table).reshape(len(own), -1)

    def draw(self, generator: np.random.Generator, values: Array, levels: int) -> Array:
        """The effects of so many levels: (effects, levels, draws)."""
        noise = generator.standard_normal((len(self.scales), levels, values.shape[1]))
        return np.einsum("ijb,jkb->ikb", self.root(values), noise)

    def sample(self, generator: np.random.Generator, values: Array) -> Array:
        return self.draw(generator, values, self.levels).reshape(self.rank, -1)

    def stan(self, source: Source) -> None:
        stem, count = self.blocks[0].name, len(self.scales)
        size, sds = source.size(f"{stem}_levels", self.levels), list(map(source.scale, self.scales))
        root = self.stan_correlation_root(source) if self.partials else ""
        owners = [block for block in self.blocks for _ in range(block.size // self.levels)]
        names = [f"{stem}_effect{e + 1}" for e in range(count)]
        for e, at in enumerate(self.positions.reshape(count, -1)):
            given = self._stan_given(e, names, sds, root) if root and e else (sds[e],)
            source.vector(owners[e], names[e], size, *given, at=at)
            if not root:
                source.model.append(f"target += normal_lpdf({names[e]} | 0, {sds[e].stan});")
        for block in self.blocks:
            own = [name for name, owner in zip(names, owners, strict=True) if owner is block]
            source.defined[block] = joined(own)
        if root:
            source.functions.append(snippet("correlated_normal"))
            table = f"to_matrix({joined(names)}, {size}, {count})"
            scaled = f"diag_pre_multiply([{', '.join(sd.stan for sd in sds)}]', {root})"
            source.model.append(f"target += correlated_normal_lpdf({table} |\n  {scaled});")

    def stan_correlation_root(self, source: Source) -> str:
        """The Cholesky factor of the correlations: a parameter, or made of the partial ones."""
        name, count = f"{self.blocks[0].name}_L", len(self.scales)
        if self.lkj is None or self.partials[0] in source.held:
            rest, rows = iter(self.partials), []
            for e in range(count):
                left, row = "1.0", []
                for angle in (f"{source.linked(block)} / 2" for block in islice(rest, e)):
                    row.append(f"{left} * tanh({angle})")
                    left = f"{left} / cosh({angle})"
                rows.append(f"[{', '.join([*row, left, *['0.0'] * (count - 1 - e)])}]")
            return f"[{', '.join(rows)}]"
        if f"prior_{name}" not in source.values:
            note = "lkj_corr_cholesky(shape)"
            eta = source.declare("real<lower=0>", f"prior_{name}", self.lkj, note)
            source.parameters.append(f"cholesky_factor_corr[{count}] {name};")
            source.variables.append(CorrelationRoot(name, (count, count), positions(self.partials)))
            source.model.append(f"target += lkj_corr_cholesky_lpdf({name} | {eta});")
        return name

    def _stan_given(
        self, e: int, names: list[str], sds: list[Quantity], root: str
    ) -> tuple[Quantity, Quantity]:
        """The standard deviation and mean of the effect ``e``, given those before it."""

        def mean(values: Array) -> Array:
            whole = self.root(values).transpose(2, 0, 1)
            slopes = np.linalg.solve(whole[:, :e, :e].mT, whole[:, e, :e, None])[..., 0]
            earlier = values[self.positions[: e * self.levels]].reshape(e, self.levels, -1)
            return np.einsum("bf,flb->lb", slopes, earlier)

        slopes = f"mdivide_right_tri_low({root}[{e + 1}, 1:{e}], {root}[1:{e}, 1:{e}])"
        each = [f"{slopes}[{f + 1}]" for f in range(e)] if e > 1 else [f"{root}[2, 1]"]
        terms = (f"{each[f]} * {sds[e].stan} / {sds[f].stan} * {names[f]}" for f in range(e))
        sd = f"{sds[e].stan} * {root}[{e + 1}, {e + 1}]"
        return (
            Quantity(sd, lambda values: self.root(values)[e, e][None]),
            Quantity(f"({' + '.join(terms)})", mean),
        )
