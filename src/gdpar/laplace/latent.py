"""The prior of the latent values u, which is normal given the outer ones, or else expanded."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from functools import cached_property

import numpy as np

from gdpar._util.arrays import Array
from gdpar.families.special import LOG_ROOT_2PI
from gdpar.linalg.blocks import Lead
from gdpar.linalg.cells import Cells
from gdpar.linalg.differences import differences
from gdpar.linalg.updates import FEWEST_VARIABLES, MOST_UPDATED
from gdpar.model.model import Model
from gdpar.terms.blocks import Block, positions
from gdpar.terms.precisions import Fixed, Precision, Scaled
from gdpar.terms.priors import BlockPrior, FixedPrior

MOST_ROTATED = 400  # nodes of a field; beyond that, a sparse factor is quicker
WIDEST_BLOCK = 8  # effects of a level that are eliminated together
DIFFUSE = 1e3  # in units: a prior so wide would cost a rotated lead its digits


class Expanded:
    """The ``prior`` of one latent value, of any shape, by its slope and curvature."""

    def __init__(self, at: int, prior: BlockPrior, unit: float) -> None:
        self.at, self.prior, self.step = at, prior, np.array([1e-4 * unit])

    def __call__(self, values: Array) -> tuple[Array, Array]:
        _, slope, hessian = differences(
            lambda shifts: self.prior.logpdf(values[self.at] + shifts.T), np.zeros(1), self.step
        )
        return slope[0], np.maximum(-hessian[0], 0)


def _is_diffuse(precision: Precision) -> bool:
    block = precision.blocks[0]
    if not (isinstance(precision, Fixed) and block.units is not None):
        return False
    return bool((precision.matrix.diagonal() * block.units**2 < DIFFUSE**-2).any())


class LatentPrior:
    """The priors of all but the ``flat`` blocks, and their precision in the ``latent`` ones."""

    def __init__(self, model: Model, latent: Collection[Block], flat: Collection[Block]) -> None:
        latent, flat = set(latent), set(flat)
        self.own = [(b, b.prior) for b in model.blocks if b.prior and b not in flat]
        self.joint = [p for p in model.precisions if not flat.issuperset(p.blocks)]
        self.precisions = [p for p in self.joint if latent.intersection(p.blocks)]
        self.expanded: list[Expanded] = []
        for block, prior in (pair for pair in self.own if pair[0] in latent):
            if not (isinstance(prior, FixedPrior) and prior.is_quadratic):
                units = np.broadcast_to(block.unit(model.slots[block.slot]), block.size)
                self.expanded += map(Expanded, positions([block]), [prior] * block.size, units)
            elif not prior.is_improper:
                mean, sd = prior.distribution.args
                self.precisions.append(Fixed([block], np.eye(block.size) / sd**2, mean))
        self.dim, self.free = model.dim, np.isin(np.arange(model.dim), positions(latent))
        # The contrasts of large factors, if they are too many to treat as a dense matrix.
        designs = (model.design.slots[s.index].a for s in model.slots if s.a and s.is_linear)
        count = sum(own.stop - own.start for terms in designs for own in terms.indexed)
        self.contrasts = count if count > FEWEST_VARIABLES else 0

    @cached_property
    def cells(self) -> Cells:
        found, count = [], 0
        for precision in self.precisions:
            found.append(precision.cells().moved(precision.positions, count))
            count = int(found[-1].piece.max()) + 1
        at = np.array([own.at for own in self.expanded], np.intp)
        return Cells.joined([*found, Cells.diagonal(at, 1.0, count + np.arange(len(at)))])

    def owners(self, point: Array) -> Array:
        """For each of the `weights`, its number among the ``precisions``; −1 if it is expanded."""
        counts = [len(precision.weights(point)) for precision in self.precisions]
        return np.repeat([*range(len(counts)), -1], [*counts, len(self.expanded)])

    @cached_property
    def constraints(self) -> Array:
        rows = [np.empty((0, self.dim))]
        for precision in self.precisions:
            if (own := precision.constraints) is not None:
                rows.append(np.zeros((len(own), self.dim)))
                rows[-1][:, precision.at] = own
        return np.vstack(rows)

    @property
    def log_volume(self) -> float:
        """What a normal integral over the latent values adds besides its determinant."""
        return (self.free.sum() - len(self.constraints)) * LOG_ROOT_2PI

    def weights(self, values: Array) -> Array:
        found = [precision.weights(values) for precision in self.precisions]
        return np.concatenate([values[:0], *found, *(own(values)[1] for own in self.expanded)])

    def log_density(self, values: Array, without_squares: Collection[Precision] = ()) -> Array:
        """The quadratic forms of some precisions may be left to the caller."""
        total, skipped = np.zeros(values.shape[1]), {own.blocks[0] for own in without_squares}
        alike: dict[FixedPrior, list[Array]] = defaultdict(list)  # one call serves them all
        for block, prior in (own for own in self.own if own[0] not in skipped):
            if isinstance(prior, FixedPrior):
                alike[prior].append(values[block.span])
            else:
                total += prior.logpdf(values[block.span]).sum(axis=0)
        total += sum(prior.logpdf(np.concatenate(own)).sum(axis=0) for prior, own in alike.items())
        for precision in without_squares:
            total += precision.log_det(values) / 2 - precision.rank * LOG_ROOT_2PI
        return sum((p.log_density(values) for p in self.joint if p not in without_squares), total)

    def add_gradient(
        self, total: Array, values: Array, without: Collection[Precision] = ()
    ) -> Array:
        for precision in self.precisions:
            if precision not in without:
                total[precision.at] -= precision.times(precision.gap(values), values)
        for own in self.expanded:
            total[own.at] += own(values)[0]
        return total

    def lead(self, slots: Array | None = None) -> Lead | None:
        """The largest set of values whose precision is block-diagonal.

        Given each value's slot, coefficients or a small intrinsic field whose prior has one weight
        count too, unless a large field would then fill in. Nor may they, or a few levels, fill in
        the ``contrasts``.
        """
        leads = [*self._grouped_leads(), *(() if slots is None else self._rotated_leads(slots))]
        if self.contrasts:
            leads = [own for own in leads if not own.rotated and own.positions.size > MOST_UPDATED]
        return max(leads, key=lambda lead: lead.positions.size, default=None)

    def _grouped_leads(self) -> Iterator[Lead]:
        sets: dict[Hashable, list[Precision]] = defaultdict(list)
        for p in (p for p in self.precisions if p.grouping is not None):
            own = sets[p.grouping]
            if not own or sum(each.rank for each in (*own, p)) <= WIDEST_BLOCK * own[0].levels:
                own.append(p)
        for own in sets.values():
            if all(self.free[p.at].all() for p in own):
                yield Lead(np.concatenate([p.positions for p in own]).reshape(-1, own[0].levels))

    def _rotated_leads(self, slots: Array) -> Iterator[Lead]:
        sets: dict[Hashable, list[Precision]] = defaultdict(list)
        effects = sum(p.rank for p in self.precisions if p.blocks[0].role == "effects")
        for p in self.precisions:
            if isinstance(p, Fixed | Scaled) and p.grouping is None and not _is_diffuse(p):
                scale = p.scale if isinstance(p, Scaled) else 1.0
                sets[p if p.hypers else (slots[p.positions[0]], scale)].append(p)
        for own in sets.values():
            at = np.sort(np.concatenate([p.positions[self.free[p.at]] for p in own]))
            if len(at) >= effects:
                yield Lead(at[None], rotated=True)
        for p in self.precisions:
            is_field = p.constraints is not None and effects <= len(p.positions) <= MOST_ROTATED
            if is_field and self.free[p.at].all() and not p.cells().piece.any():
                yield Lead(p.positions[None], True, p.constraints)
