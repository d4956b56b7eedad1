"""b and W with groups: θ[g]·b(x) + (W(θ[g]) − W(anchor))·x, the one nonlinear term."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.networks import Network
from gdpar.data.rows import Rows
from gdpar.linalg.cells import Sums
from gdpar.linalg.differences import derivative, differences
from gdpar.spec.model import SlotSpec
from gdpar.terms.base import Columns, Start, Term
from gdpar.terms.blocks import Block, Slot, positions
from gdpar.terms.priors import WIDTH
from gdpar.terms.references import mean_design, stan_groups
from gdpar.terms.reports import Reported
from gdpar.terms.source import Source

SCATTERED_STARTS = 4  # with random b and W
REGROUPED = 3  # groups that are tried at another peak, one at a time
MOST_FREE_SLOPES = 8  # of each group, in the estimate of its own intercept
REGROUPING = np.linspace(-3, 3, 97)  # moves of a reference, in about the spread of all


def raw_gaps(spec: SlotSpec, thetas: Sequence[Array], anchors: Sequence[float]) -> Array:
    """B(θ) − B(anchor) for each function of a slot's basis, from each outcome's θ and anchor."""
    assert spec.basis is not None
    origin = [np.full((1,) * thetas[0].ndim, anchor) for anchor in anchors]
    here, there = (np.array(spec.basis.values(at, spec.coordinate)) for at in (thetas, origin))
    return here - there


@dataclass(frozen=True, eq=False)
class Basis:
    """The functions of θ in a slot's W. ``peers`` has, by outcome, the slot whose θ they read."""

    slot: Slot
    peers: tuple[Slot, ...]
    whitening: Array | None
    networks: tuple[Network, ...]  # of θ, whose features follow the functions of the basis

    def gaps(self, thetas: Mapping[Slot, Array]) -> Array:
        """`raw_gaps` as the model recombines them, stacked on a new first axis."""
        spec = self.slot.spec
        read = np.broadcast_arrays(*(thetas[peer] for peer in self.peers))
        gaps = raw_gaps(spec, read, [peer.anchor for peer in self.peers])
        if self.whitening is not None:
            gaps = np.tensordot(self.whitening.T, gaps, axes=1)
        features = [n.gaps(read[spec.coordinate], self.slot.anchor, gaps) for n in self.networks]
        return np.concatenate([gaps, *features]) if features else gaps

    def stan(self, source: Source, thetas: list[str]) -> list[str]:
        """`gaps` before any whitening, for the Stan vectors ``thetas`` of the peers."""
        spec, suffix = self.slot.spec, self.slot.suffix
        assert spec.basis is not None and not self.networks
        functions = spec.basis.stan(thetas, spec.coordinate, source)
        values = spec.basis.values([np.array([p.anchor]) for p in self.peers], spec.coordinate)
        origin = source.declare(
            f"vector[{len(values)}]", f"basis_at_anchor{suffix}", np.ravel(values)
        )
        return [f"({function} - {origin}[{m}])" for m, function in enumerate(functions, start=1)]

    def stan_weights(self, source: Source, covariates: int) -> str:
        """The matrix (scaled covariates, functions) by which `stan`'s gaps enter."""
        slot, suffix = self.slot, self.slot.suffix
        assert slot.W is not None
        count, width = slot.W.size // covariates, source.size(f"x{suffix}", covariates)
        weights = f"to_matrix({source.value(slot.W)}, {width}, {count})"
        if self.whitening is None:
            return weights
        kind = f"matrix[{count}, {count}]"
        return f"{weights} * {source.declare(kind, f'basis_transform{suffix}', self.whitening.T)}"

    def slopes(self, thetas: Mapping[Slot, Array], peer: Slot) -> Array:
        """The derivatives of `gaps` in the θ of ``peer``."""
        step = 1e-4 * peer.unit
        return derivative(lambda shift: self.gaps({**thetas, peer: thetas[peer] + shift}), step)


class Modulation(Term):
    """It has no values of its own: b and W, and their priors, are the `CoefficientTerm`'s."""

    def __init__(self, slot: Slot, basis: Basis | None, groups: int) -> None:
        self.slot, self.basis, self.groups = slot, basis, groups
        self.peers = tuple(dict.fromkeys([slot, *(basis.peers if basis else ())]))
        self.blocks = tuple(part for b in (slot.b, slot.W) if b for part in b.members)

    @property
    def is_bilinear(self) -> bool:
        """Whether it is linear in θ, given b and W."""
        basis = self.slot.spec.basis
        is_line = basis is not None and basis.type == "polynomial" and basis.size == 1
        return self.basis is None or (is_line and not self.basis.networks)

    def columns(self, rows: Rows) -> list[Columns]:
        return []

    def reports(self) -> Iterator[Reported]:
        return iter(())

    def stan(self, source: Source, rows: Rows) -> list[str]:
        own, slot, found = self.slot, self.slot.index, []
        group, columns = stan_groups(source, rows, slot), rows.slots[slot]
        thetas = {peer: source.value(peer.deviations) for peer in self.peers if peer.deviations}
        if own.b:
            b = " + ".join(map(" * ".join, source.product(own.b, columns.b)))
            found.append(f"{thetas[own]}[{group}] .* ({b})")
        if self.basis:
            gaps = self.basis.stan(source, [thetas[peer] for peer in self.basis.peers])
            weights, width = self.basis.stan_weights(source, columns.x.shape[1]), f"n_x{own.suffix}"
            x = source.declare(
                f"matrix[{source.rows(slot)}, {width}]", f"X_W{own.suffix}", columns.x
            )
            name = f"W_by_function{own.suffix}"
            source.model.append(f"matrix[{width}, {len(gaps)}] {name} = {weights};")
            found += [
                f"{gap}[{group}] .* ({x} * col({name}, {m}))" for m, gap in enumerate(gaps, 1)
            ]
        return found

    def thetas(
        self,
        values: Array,
        rows: Rows,
        fresh: Mapping[Block, Array] = {},
        groups: Array | slice = slice(None),
    ) -> dict[Slot, Array]:
        means = mean_design(rows, self.groups)
        return {peer: peer.theta(values, means, fresh, groups) for peer in self.peers}

    def _products(
        self, thetas: Mapping[Slot, Array], values: Array, rows: Rows
    ) -> list[tuple[Array, Array, Array]]:
        """The term is a sum of a function of θ, times columns times coefficients."""
        slot, own = self.slot, rows.slots[self.slot.index]
        found = [(thetas[slot], own.b, values[slot.b.span])] if slot.b else []
        if slot.W and self.basis:
            gaps = self.basis.gaps(thetas)
            slopes = np.split(values[slot.W.span], len(gaps))
            found += [(gap, own.x, slope) for gap, slope in zip(gaps, slopes, strict=True)]
        return found

    def given(self, thetas: Mapping[Slot, Array], values: Array, rows: Rows) -> Array:
        """The term (rows, draws) where each row has the references ``thetas``."""
        products = self._products(thetas, values, rows)
        return np.sum([factor * (columns @ slopes) for factor, columns, slopes in products], axis=0)

    def bind(
        self, values: Array, rows: Rows, fresh: Mapping[Block, Array] = {}
    ) -> Callable[[slice], Array]:
        """A function from a stretch of rows to the term (rows, draws)."""
        assert rows.group is not None
        if len(codes := rows.group) < self.groups:  # θ is wanted only at each row's own group
            thetas, codes = self.thetas(values, rows, fresh, codes), np.arange(len(codes))
        else:
            thetas = self.thetas(values, rows, fresh)
        products = self._products(thetas, values, rows)

        def at(stretch: slice) -> Array:
            first, *others = (
                np.dot(columns[stretch], slopes) * factor.take(codes[stretch], axis=0)
                for factor, columns, slopes in products
            )
            return sum(others, first)

        return at

    def jacobian(self, values: Array, rows: Rows) -> tuple[list[Array], dict[Slot, Array]]:
        """Its derivatives in b and W, (rows, values, draws), and in each θ[g], (rows, draws)."""
        slot, group, thetas = self.slot, rows.group, self.thetas(values, rows)
        products = self._products(thetas, values, rows)
        columns = [design[:, :, None] * factor[group, None] for factor, design, _ in products]
        effects = [np.dot(design, slopes) for _, design, slopes in products]
        rates = {slot: effects.pop(0)} if slot.b else {}
        for peer in self.peers if self.basis else ():
            assert self.basis is not None
            slopes = self.basis.slopes(thetas, peer)[:, group]
            rates[peer] = rates.get(peer, 0.0) + np.einsum("mib,mib->ib", slopes, effects)
        return columns, rates

    def starts(self, point: Array, rows: Rows, by_row: Callable[[Array], Array]) -> Iterator[Start]:
        """The groups' slopes can also be met with θ mirrored or moved, and b or W to match."""
        generator = np.random.default_rng(0)
        for attempt in range(1 + SCATTERED_STARTS):
            start = point.copy()
            for block in self.blocks:
                width = np.sqrt(np.mean(point[block.span] ** 2)) * 2.0 ** (attempt % 3)
                scattered = width * generator.standard_normal(block.size)
                start[block.span] = scattered if attempt else -point[block.span]
            yield Start(start, self.blocks)
        yield self._own_intercepts(point, rows, by_row)
        if not self.is_bilinear:
            yield from self._regrouped(point, rows, by_row)

    def _own_intercepts(self, point: Array, rows: Rows, by_row: Callable[[Array], Array]) -> Start:
        """Each group's intercept when it has free slopes, which no wrong b or W can distort."""
        slot, own, start = self.slot, rows.slots[self.slot.index], point.copy()
        assert slot.deviations is not None and rows.group is not None
        start[positions(self.blocks)] = 0
        along = np.arange(len(point)) == slot.reference.start
        with np.errstate(all="ignore"):
            _, (score,), ((second,),) = differences(
                lambda shifts: by_row(start[:, None] + np.outer(along, shifts)).T,
                np.zeros(1),
                np.full(1, 0.01 * slot.unit),
            )
        columns = np.column_stack([np.ones(len(rows)), own.b, own.x])[:, :MOST_FREE_SLOPES]
        by_group = Sums(rows.group, slot.deviations.size)
        weighted = columns * np.abs(second)[:, None]
        ridge = np.diag([1.0] + [1e-4] * (columns.shape[1] - 1)) / (WIDTH * slot.unit) ** 2
        curvature = by_group(np.nan_to_num(weighted[:, :, None] * columns[:, None])) + ridge
        moves = (
            np.linalg.pinv(curvature, hermitian=True)
            @ by_group(np.nan_to_num(columns * score[:, None]))[..., None]
        )
        start[slot.deviations.span] += moves[:, 0, 0]
        return Start(start, tuple(filter(None, (slot.reference, slot.gamma, slot.deviations))))

    def _regrouped(
        self, point: Array, rows: Rows, by_row: Callable[[Array], Array]
    ) -> Iterator[Start]:
        """A curved W gives one slope at several references, so each group has peaks of its own.

        The groups that lose least at another peak move there, one at a time and then together.
        """
        block, middle = self.slot.deviations, len(REGROUPING) // 2
        assert block is not None and rows.group is not None
        present = point[block.span]
        width = np.hypot(
            self.slot.unit * np.ptp(present) / (self.slot.unit + np.ptp(present)), present.std()
        )
        values = point[:, None].repeat(len(REGROUPING), axis=1)
        values[block.span] += width * REGROUPING
        with np.errstate(all="ignore"):
            density = np.nan_to_num(Sums(rows.group, block.size)(by_row(values)), nan=-np.inf)
            left, top, right = density[:, :-2], density[:, 1:-1], density[:, 2:]
            # The vertex of a parabola, since a narrow peak falls between the points of the grid.
            heights = top + (right - left) ** 2 / (8 * (2 * top - left - right))
        heights = np.where(
            (top > left) & (top > right), np.nan_to_num(heights, nan=-np.inf), -np.inf
        )
        heights[:, middle - 2 : middle + 1] = -np.inf
        losses = density[:, middle] - heights.max(axis=1)
        others = width * REGROUPING[1 + heights.argmax(axis=1)]
        sizes = np.bincount(rows.group, rows.weights, block.size)
        near = [g for g in np.argsort(losses)[:REGROUPED] if losses[g] < 10 + 2 * sizes[g]]
        gaining = np.flatnonzero(losses < 0).tolist()
        for moved in [[g] for g in near] + ([gaining] if len(gaining) > 1 else []):
            start = point.copy()
            start[block.start + np.array(moved)] += others[moved]
            yield Start(start, (block,))
