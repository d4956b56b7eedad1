"""Laplace's approximation for any ψ, from one expansion of the likelihood.

With δ the move of the outer values that the predictors read, the likelihood of u is taken as

    ℓ(u₀, ψ) + exp(κ·δ)·[(g + F·δ)'(u − u₀) − ½ (u − u₀)'H(u − u₀)].

That is exact for a normal outcome with linear terms. It needs no pass over the rows, and H is the
same for a whole batch.
"""

from copy import copy
from functools import cached_property

import numpy as np

from gdpar._util.arrays import Array
from gdpar.laplace.curvature import row_terms
from gdpar.laplace.marginal import Conditional, Local, Marginal
from gdpar.linalg.dual import Dual
from gdpar.linalg.factor import Curvature, Plan
from gdpar.linalg.updates import Updates
from gdpar.terms.blocks import positions
from gdpar.terms.precisions import Precision

# A dispersion or a zero share stops mattering as it vanishes, so u follows it only this far.
REACH = 1.5
NUDGE = 0.05  # of a constant, to measure how the information follows it
MOST_PIECES = 40  # of a prior whose gradients are stored, one for each


class Quadratic:
    """Around the single point of ``local``. A ``plan`` from another of the marginal is reused.

    If it may be ``rough``, a large factor is updated and not repeated.
    """

    def __init__(
        self,
        marginal: Marginal,
        local: Local,
        sds: list[Array] | None,
        plan: Plan | None = None,
        rough: bool = False,
    ) -> None:
        model, outer = marginal.model, marginal.outer
        self.marginal, self.local, self.point = marginal, local, local.values
        slots = np.repeat([block.slot for block in model.blocks], [b.size for b in model.blocks])
        if plan is None:
            lead = marginal.prior.lead(slots) if len(outer) else None
            plan = marginal.plan(lead) if lead and lead.rotated else marginal.single_plan
        self._data = marginal.assembly.of(local.cells)
        self.curvature = self._factoriser(plan, rough)
        self.is_rough = isinstance(self.curvature, Updates)
        self.is_exact = marginal.is_quadratic and not self.is_rough
        self.read = positions(b for b in outer.blocks if b.role not in ("scale", "hyper"))
        noises = [model.noise(k) for k in range(len(model.families))]
        later = np.array([bool(model.slots[i].position) for i in slots[self.read]], dtype=bool)
        self._is_noise = np.isin(self.read, positions(filter(None, noises)))
        self._noisy = [k for k, noise in enumerate(noises) if noise in outer.blocks]
        self._saturates, self._scales = later & ~self._is_noise, 0
        self._rates = self._information_rates(sds)
        # Each value's row of the precision ratios; the last row, of ones, is for the later slots.
        first = [-1 if slot.position else slot.spec.coordinate for slot in model.slots]
        self._ratio_of = np.take(first, slots)
        self._is_uniform = len({*self._ratio_of[marginal.prior.free]}) == 1
        cells = marginal.prior.cells
        at = np.unique(cells.piece, return_index=True)[1]
        self._piece_ratios = self._ratio_of[cells.rows[at]], self._ratio_of[cells.columns[at]]
        follow = -self._cross() - self._rates[self._ratio_of] * local.expansion.gradient
        self._gradients = np.c_[
            local.expansion.gradient, follow[:, ~self._is_noise], self._prior_gradients()
        ]

    def _factoriser(self, plan: Plan, rough: bool) -> Curvature | Dual | Updates:
        """What gives the factors for a batch of ψ most quickly."""
        prior, curvature = self.marginal.prior, Curvature(plan, self.local.cells)
        if not len(self.marginal.outer):
            return curvature
        weights = prior.weights(self.point)
        if dual := Dual.of(plan, self._data, prior.cells, weights):
            return dual
        if rough and Updates.would_pay(curvature, 2 * prior.contrasts > plan.pattern.size):
            return Updates(curvature, self.local.factor, weights)
        return curvature

    def _prior_gradients(self) -> Array:
        """−Qₖ(u₀ − m) for each piece of the priors that ψ only weighs, as columns."""
        prior, point = self.marginal.prior, self.point
        owners = prior.owners(point)
        self._known: list[Precision] = []
        self._steady, gaps = np.zeros(len(owners), dtype=bool), np.zeros(len(point))
        for k, precision in enumerate(prior.precisions):
            own = owners == k
            is_weighed = precision.has_fixed_mean and prior.free[precision.at].all()
            if is_weighed and own.sum() <= MOST_PIECES:
                self._known.append(precision)
                self._steady[own] = True
                gaps[precision.at] = precision.gap(point)[:, 0]
        rows, columns, values, piece = prior.cells.take(self._steady[prior.cells.piece]).mirrored()
        count = int(self._steady.sum())
        places = rows * count + (np.cumsum(self._steady) - 1)[piece]
        found = np.bincount(places, -values * gaps[columns], len(point) * count)
        found = found.reshape(len(point), count)
        self._squares = -gaps @ found
        return found

    def _information_rates(self, sds: list[Array] | None) -> Array:
        """κ: how each outcome's log information on its first predictor changes with a constant."""
        model, outcomes = self.marginal.model, self.marginal.likelihood.outcomes
        rates = np.zeros((len(outcomes) + 1, len(self.read)))
        for k, outcome in enumerate(outcomes):
            constants = [p.slot.reference for p in outcome.predictors if not p.slot.spec.modelled]
            own = np.flatnonzero(np.isin(self.read, positions(constants)))
            if model.noise(k):
                rates[k, own] = -2
            elif len(own):
                moved = self.point.repeat(len(own) + 1, axis=1)
                moved[self.read[own], np.arange(len(own))] += NUDGE
                terms = row_terms(outcome, moved, sds[k] if sds else None, [0])
                *after, before = terms.information[0, 0].sum(axis=0)
                rates[k, own] = np.clip(np.nan_to_num(np.log(after / before) / NUDGE), -2, 2)
        return rates

    def _cross(self) -> Array:
        """The columns of H for the outer values that the predictors read."""
        data, place = self._data, np.full(len(self.point), -1)
        place[self.read] = np.arange(len(self.read))
        own = (place[data.rows] >= 0) != (place[data.columns] >= 0)
        rows, columns, values, _ = data.take(own).mirrored()
        found, own = np.zeros((len(self.point), len(self.read))), place[columns] >= 0
        np.add.at(found, (rows[own], place[columns[own]]), values[own])
        return found

    def following(self, scales: Array, others: list[Local]) -> "Quadratic":
        """A copy that also agrees with ``others``, each settled at another value of one scale."""
        found, cells, here = copy(self), self._data.mirrored(), self.local.expansion
        rates = np.zeros((len(self._rates), len(scales)))
        slopes = np.empty((len(self.point), len(scales)))
        for j, (at, other) in enumerate(zip(scales, others, strict=True)):
            gap = (other.values - self.point)[:, 0]
            both = zip(other.expansion.terms, here.terms, strict=True)
            ratios = [
                one.information[0, 0].sum() / two.information[0, 0].sum() for one, two in both
            ]
            rates[:-1, j] = np.nan_to_num(np.log(ratios)) / gap[at]
            gradient = other.expansion.gradient[:, 0] * np.exp(-rates[self._ratio_of, j] * gap[at])
            gradient += np.bincount(cells.rows, cells.values * gap[cells.columns], len(gap))
            slopes[:, j] = (gradient - here.gradient[:, 0]) / gap[at]
        found.read, found._rates = np.r_[scales, self.read], np.c_[rates, self._rates]
        found._saturates = np.r_[np.zeros(len(scales), dtype=bool), self._saturates]
        found._scales = len(scales)
        found._is_noise = np.r_[np.zeros(len(scales), dtype=bool), self._is_noise]
        found._gradients = np.c_[self._gradients[:, :1], slopes, self._gradients[:, 1:]]
        return found

    def at(self, x: Array, with_marginal: bool = True, point: Array | None = None) -> Conditional:
        """The approximation at each column of ``x``. Callers ignore floating-point errors.

        A ``point`` is the quadratic's own, with other local scales in each column.
        """
        prior = self.marginal.prior
        values, jacobian = self.marginal.outer.fill(self.point if point is None else point, x)
        weights, scale = prior.weights(values), None
        moves = values[self.read] - self.point[self.read]
        if self._scales:  # a small scale acts through its variance, and a large one in proportion
            own = moves[: self._scales]
            own[:] = np.where(own < 0, np.expm1(2 * own) / 2, np.expm1(own.clip(max=1)))
        moves[self._saturates] = REACH * np.tanh(moves[self._saturates] / REACH)
        parts = self._gradients
        factors = [np.ones((1, x.shape[1])), moves[~self._is_noise], weights[self._steady]]
        if self._rates.any():
            roots = np.exp(self._rates @ moves / 2)
            scale = roots[self._ratio_of[prior.free][:1] if self._is_uniform else self._ratio_of]
        if scale is None or len(scale) == 1:
            factors[:2] = [own * (1 if scale is None else scale**2) for own in factors[:2]]
            gradient = parts @ np.concatenate(factors)
        else:
            count = 1 + len(factors[1])
            gradient = parts[:, :count] @ np.concatenate(factors[:2]) * scale**2
            gradient += parts[:, count:] @ factors[2]
        prior.add_gradient(gradient, values, self._known)
        if scale is not None:
            weights = weights / (roots[self._piece_ratios[0]] * roots[self._piece_ratios[1]])
        factor = self.curvature.factor(weights, scale)
        white = factor.whiten(gradient)
        rest: Array | float = np.nan
        if with_marginal:
            rest = self._log_likelihood(values, moves) + prior.log_volume
            rest = rest + prior.log_density(values, self._known) - self._squares @ factors[2] / 2
        return Conditional.of(values, factor, white, jacobian, rest)

    @cached_property
    def only(self) -> Conditional:
        """The one approximation of a marginal without outer values."""
        return self.at(np.empty((0, 1)))

    def _log_likelihood(self, values: Array, moves: Array) -> Array:
        """ℓ(u₀, ψ). A normal's has a closed form in σ."""
        likelihood, expansion = self.marginal.likelihood, self.local.expansion
        if not (self.marginal.is_quadratic and self._is_noise.all()):
            return likelihood(values) if len(self.read) else likelihood(self.point)
        squares = np.array([expansion.terms[k].information[1, 1].sum() / 2 for k in self._noisy])
        counts = squares - expansion.gradient[self.read, 0]
        return expansion.value - counts @ moves - squares @ np.expm1(-2 * moves) / 2

    def log_marginal(self, x: Array) -> Array:
        step = self.width
        with np.errstate(all="ignore"):
            parts = [
                self.at(x[:, at : at + step]).log_marginal for at in range(0, x.shape[1], step)
            ]
        return np.concatenate(parts)

    @property
    def cost(self) -> int:
        """Roughly, the cells that a true factor takes."""
        if isinstance(own := self.curvature, Dual):
            return own.root.size + int(own.cost) // 30
        return len(own.plan.keys) + int(own.plan.pattern.cost) // 30

    @property
    def width(self) -> int:
        """How many columns are best taken at once."""
        plan = self.curvature.plan
        rest = 0 if self.is_rough else len(plan.keys) + plan.pattern.size**2 * plan.pattern.is_dense
        fewest = 8 if isinstance(self.curvature, Curvature) else 32
        return int(np.clip(2**19 // (len(self.point) + rest), fewest, 8192))
