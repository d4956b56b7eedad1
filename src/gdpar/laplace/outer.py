"""The outer values ψ, which Laplace's marginal is a function of."""

from collections.abc import Collection

import numpy as np

from gdpar._util.arrays import Array
from gdpar.model.model import Model
from gdpar.terms.blocks import Block, positions
from gdpar.terms.precisions import Correlated, Precision, Scaled
from gdpar.terms.variables import from_free, to_free


def outer_blocks(model: Model) -> list[Block]:
    """By default: the scales and other hyperparameters, and whatever else has no normal prior."""
    return [
        block
        for block in model.blocks
        if block.prior
        and block not in model.held
        and not (block.is_coefficient and getattr(block.prior, "is_quadratic", False))
    ]


class Outer:
    """The outer values ψ, in free coordinates x that map onto any bounded support.

    Flat covariances among the ``precisions`` have the coordinates of `Correlated.regressions`.
    Coefficients whose scale is outer too would make a funnel, with its mode where the scale is 0.
    So they are non-centred where the scale is below their ``spread``, a rough sd for each value.
    """

    def __init__(
        self,
        blocks: Collection[Block],
        flat: Collection[Block] = (),
        precisions: Collection[Precision] = (),
        spread: Array | None = None,
    ) -> None:
        self.blocks, self.spread = sorted(blocks, key=lambda block: block.start), spread
        self.positions = positions(self.blocks)
        self.owners = [block for block in self.blocks for _ in range(block.size)]
        bounds = [b.prior.bounds if b.prior else (-np.inf, np.inf) for b in self.owners]
        self._bounded = [(at, *own) for at, own in enumerate(bounds) if np.isfinite(own).any()]
        self._counted = ~np.isin(self.positions, positions(flat))
        unbounded = np.delete(self.positions, [at for at, *_ in self._bounded])
        plain = set(np.intersect1d(unbounded, positions(flat)).tolist())
        self._covariances = [
            (own, np.searchsorted(self.positions, positions(own.hypers)))
            for own in precisions
            if isinstance(own, Correlated)
            and own.partials
            and plain.issuperset(positions(own.hypers).tolist())
        ]
        self._funnels = [
            (own, np.searchsorted(self.positions, own.positions), spread[own.positions, None])
            for own in precisions
            if spread is not None
            and isinstance(own, Scaled)
            and own.hypers
            and {*own.blocks, *own.hypers} <= {*blocks}
        ]

    def __len__(self) -> int:
        return len(self.positions)

    def has_role(self, *roles: str) -> Array:
        return np.array([block.role in roles for block in self.owners], dtype=bool)

    def free(self, values: Array) -> Array:
        x = values[self.positions]
        for at, low, high in self._bounded:
            x[at] = to_free(x[at], low, high)
        for precision, rows in self._covariances:
            x[rows] = precision.regressions(values)
        for scaled, rows, spread in self._funnels:
            x[rows] *= np.hypot(1, spread * np.exp(-scaled.log_sds(values)))
        return x

    def fill(self, point: Array, x: Array) -> tuple[Array, Array | float]:
        """``point`` (dim, 1 or draws) with ψ from ``x``, and the log Jacobian of ψ with priors."""
        values, jacobian = np.empty((len(point), x.shape[1])), 0.0
        values[:], values[self.positions] = point, x
        for at, low, high in self._bounded:
            values[self.positions[at]], change = from_free(x[at], low, high)
            jacobian = jacobian + change * self._counted[at]
        for precision, rows in self._covariances:
            values[self.positions[rows]] = precision.of_regressions(x[rows])
        for scaled, rows, spread in self._funnels:
            stretch = np.hypot(1, spread * np.exp(-scaled.log_sds(values)))
            values[self.positions[rows]] /= stretch
            jacobian = jacobian - np.log(stretch).sum(axis=0)
        return values, jacobian
