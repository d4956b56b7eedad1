"""Train one member's networks. Only this module imports torch.

Training starts from the fit without networks, whose parameters move along their Jacobian there.
That is exact unless b or W meet groups, and only the networks' bodies are kept.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise, repeat

import numpy as np
import torch
from torch import Tensor

from gdpar._util.arrays import Array
from gdpar.data.networks import Site
from gdpar.data.rows import Rows
from gdpar.estimators.hyper.control import Control
from gdpar.families.derivatives import scores
from gdpar.laplace.centre import find_centre
from gdpar.laplace.marginal import Marginal
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.model.predictor import Predictor
from gdpar.terms.base import Columns
from gdpar.terms.coefficients import CoefficientTerm
from gdpar.terms.references import mean_design

KNOT_SLOPE = 2.0  # in standard deviations of an input


@dataclass(frozen=True, eq=False)
class Trained:
    """Each network's layers at the ``best`` of the ``steps``, and each slot's θ at the start."""

    layers: dict[Site, tuple[Array, ...]]
    references: list[Array]
    best: int
    steps: int
    loss: float


def _tensor(values: Array) -> Tensor:
    return torch.tensor(np.ascontiguousarray(values), device="cpu")


def _zeros(*shape: int) -> Tensor:
    return _tensor(np.zeros(shape)).requires_grad_()


def _size(values: Array) -> Array:
    size = np.sqrt(np.square(values).mean(axis=0))
    return np.where(size > 0, size, 1.0)


def _bend_along_inputs(units: Array, generator: np.random.Generator) -> None:
    """Start these units as knots, each on one input. Their last row is the bias.

    Small random weights give nearly straight features. On weak data training stops before they
    bend, and the last layer's intervals then leave out curves that the data allow.
    """
    inputs, count = len(units) - 1, units.shape[1]
    slopes = KNOT_SLOPE * generator.choice([-1, 1], count)
    units[:] = 0
    units[np.resize(generator.permutation(inputs), count), np.arange(count)] = slopes
    units[-1] = slopes * generator.standard_normal(count)


class _Perceptron:
    """Its output starts at 0. The weights come from NumPy, so torch's own stream is untouched."""

    def __init__(
        self, inputs: int, outputs: int, control: Control, generator: np.random.Generator
    ) -> None:
        self.activation = getattr(torch.nn.functional, control.activation)
        layers = [
            generator.uniform(-1, 1, (before + 1, after)) / math.sqrt(before)
            for before, after in pairwise((inputs, *control.hidden))
        ]
        _bend_along_inputs(layers[0][:, : control.hidden[0] // 3], generator)
        self.body = [
            (_tensor(layer[:-1]).requires_grad_(), _tensor(layer[-1]).requires_grad_())
            for layer in layers
        ]
        self.head = _zeros(control.hidden[-1], outputs)

    def __call__(self, values: Tensor) -> Tensor:
        for weight, bias in self.body:
            values = self.activation(torch.addmm(bias, values, weight))
        return values @ self.head

    def export(self) -> tuple[Array, ...]:
        return tuple(torch.vstack(layer).detach().numpy() for layer in self.body)


class _Linear:
    """One part of a Jacobian, as a map from the moves of all values to those of eta."""

    def __init__(self, columns: Columns) -> None:
        block, loadings, index = columns
        self.span, self.width = block.span, columns.width
        self.index = None if index is None else _tensor(index).long()
        self.loadings = _tensor(np.ones((1, 1)) if loadings is None else loadings)

    def __call__(self, moves: Tensor) -> Tensor:
        if self.index is None:
            return self.loadings @ moves[self.span]
        return (moves[self.span].view(self.width, -1).T[self.index] * self.loadings).sum(dim=1)


class _Batch:
    """Some rows, with what each slot's predictor needs of them. Their weights sum to 1."""

    def __init__(self, member: "_Member", rows: Rows) -> None:
        weights = rows.counts / rows.counts.sum()
        model, point = member.model, member.point[:, None]
        self.outcomes = Likelihood(model, replace(rows, weights=weights), merge=False).outcomes
        self.weights = _tensor(weights)
        self.group = _tensor(np.zeros(len(rows), int) if rows.group is None else rows.group).long()
        self.starts, self.jacobians, self.effects = [], [], []
        for predictor in (own for outcome in self.outcomes for own in outcome.predictors):
            self.starts.append(_tensor(np.broadcast_to(predictor(point)[:, 0], len(rows))))
            self.jacobians.append(list(map(_Linear, predictor.jacobian(point))))
            declared = (t for t in model.terms if t.slot is predictor.slot and t.number is not None)
            columns = (own for term in declared for own in term.columns(rows))
            self.effects.append(list(map(_Linear, columns)))
        self.inputs = {
            (i, role): _tensor(getattr(rows.slots[i], "x" if role == "W" else role))
            for i, role in member.networks
        }
        self.offsets = [0.0 if s.offset is None else _tensor(s.offset) for s in rows.slots]

    def likelihood(self, etas: Sequence[Tensor]) -> tuple[float, list[Tensor]]:
        """The mean negative log likelihood, and its gradient in each eta."""
        total, gradients = 0.0, list[Tensor]()
        for outcome in self.outcomes:
            own = [etas[p.slot.index].detach().numpy()[:, None] for p in outcome.predictors]
            response, unit = outcome.response(slice(None)), outcome.predictors[0].slot.unit
            with np.errstate(all="ignore"):
                total -= outcome.total(slice(None), own)[0]
                slopes = scores(outcome.family, response, own, unit, list(range(len(own))))
            total -= outcome.constant
            gradients += (-self.weights * _tensor(slope[:, 0]) for slope in slopes)
        return total, gradients


class _Member:
    """Every parameter is of order 1, since Adam takes steps of one size."""

    def __init__(
        self,
        model: Model,
        rows: Rows,
        sites: Sequence[Site],
        control: Control,
        generator: np.random.Generator,
    ) -> None:
        self.model, self.total = model, float(rows.counts.sum())
        centre = find_centre(Marginal(Likelihood(model, rows)))
        self.point, values = centre.point, centre.point[:, None]
        means = mean_design(rows, len(model.design.group_levels))
        self.references = [slot.theta(values, means)[:, 0] for slot in model.slots]
        # Early stopping restrains the coefficients; all other terms keep their priors.
        others = [term for term in model.terms if not isinstance(term, CoefficientTerm)]
        self.precisions = [precision for term in others for precision in term.precisions]
        units = np.zeros(model.dim)
        for slot in model.slots:
            linear = Predictor(model, slot.index, rows).jacobian(values)[0]
            units[linear.block.span] = slot.unit / _size(linear.matrix())
        for block in (block for precision in self.precisions for block in precision.blocks):
            units[block.span] = _size(np.hypot(self.point, centre.spread)[block.span])
        self.means, self.units, self.shifts = _tensor(means), _tensor(units), _zeros(model.dim)
        self.networks = {}
        for i, role in sites:
            width = getattr(rows.slots[i], "x" if role == "W" else role).shape[1]
            inputs, outputs = (1, width) if role == "W" else (width, 1)
            self.networks[i, role] = _Perceptron(inputs, outputs, control, generator)

    def optimiser(self, control: Control) -> torch.optim.Optimizer:
        networks = self.networks.values()
        bodies = [part for network in networks for layer in network.body for part in layer]
        others = [*(network.head for network in networks), self.shifts]
        groups: list[dict] = [{"params": bodies}, {"params": others, "weight_decay": 0.0}]
        return torch.optim.AdamW(groups, control.lr, weight_decay=control.weight_decay, fused=True)

    def _penalty(self, moves: Tensor) -> Tensor:
        """It has the gradient of the negative log prior, for each row."""
        values = (self.point + moves.detach().numpy())[:, None]
        gradient = np.zeros(values.shape)
        for precision in self.precisions:
            gradient[precision.at] = precision.times(precision.gap(values), values)
        return moves @ _tensor(gradient[:, 0] / self.total)

    def _standard(self, i: int) -> tuple[float, float]:
        """The centre and spread by which W's network reads θ."""
        theta = self.references[i]
        return float(theta.mean()), max(float(theta.std()), 0.1 * self.model.slots[i].unit)

    def forward(
        self, batch: _Batch, centres: dict[Site, Tensor], shrink: float = 0.0
    ) -> tuple[list[Tensor], Tensor]:
        """Each slot's eta, and the penalties. ``centres`` that are missing are the batch's."""
        moves, etas = self.units * self.shifts, []
        penalty = self._penalty(moves)
        for i, slot in enumerate(self.model.slots):
            eta = sum((part(moves) for part in batch.jacobians[i]), batch.starts[i])
            theta = _tensor(self.references[i])
            if slot.deviations:
                theta = theta + self.means @ moves[slot.mean_span] + moves[slot.deviations.span]
            else:
                theta = theta + moves[slot.reference.span]
            for site in self.networks:
                if site[0] == i:
                    eta = eta + slot.unit * self._term(site, batch, theta, centres)
            if shrink and slot.coefficients:
                values = _tensor(self.point) + moves
                own = sum((part(values) for part in batch.effects[i]), theta[batch.group])
                deviation = (eta - own - batch.offsets[i]) / slot.unit
                penalty = penalty + shrink * (batch.weights @ deviation.square())
            etas.append(eta)
        return etas, penalty

    def _term(
        self, site: Site, batch: _Batch, theta: Tensor, centres: dict[Site, Tensor]
    ) -> Tensor:
        (i, role), network, inputs = site, self.networks[site], batch.inputs[site]
        if role == "W":
            centre, spread = self._standard(i)
            points = torch.cat([theta, theta.new_tensor([self.model.slots[i].anchor])])
            slopes = network((points[:, None] - centre) / spread)
            return ((slopes[:-1] - slopes[-1])[batch.group] * inputs).sum(dim=1)
        values = network(inputs)[:, 0]
        values = values - centres.setdefault(site, batch.weights @ values)
        if role == "b" and self.model.slots[i].deviations:
            return values * theta[batch.group] / float(_size(self.references[i]))
        return values

    def export(self) -> dict[Site, tuple[Array, ...]]:
        found = {site: network.export() for site, network in self.networks.items()}
        for (i, role), (first, *_) in found.items():
            if role == "W":
                centre, spread = self._standard(i)
                first[0] /= spread
                first[1] -= centre * first[0]
        return found


_LOCK = threading.Lock()
_EARLIER: list[int] = []  # torch's number of threads, once for each training under way


@contextmanager
def _one_thread() -> Iterator[None]:
    """With more, rounding would depend on the machine."""
    with _LOCK:
        count = torch.get_num_threads()  # a new thread inherits the 1 of a training under way
        _EARLIER.append(_EARLIER[0] if _EARLIER else count)
        torch.set_num_threads(1)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        with _LOCK:
            torch.set_num_threads(_EARLIER.pop())


def _batches(
    member: _Member, rows: Rows, size: int | None, generator: np.random.Generator
) -> Iterator[_Batch]:
    if size is None:
        yield from repeat(_Batch(member, rows))
    while size:
        for part in np.array_split(generator.permutation(len(rows)), len(rows) // size):
            yield _Batch(member, rows.take(part))


def train(
    model: Model,
    rows: Rows,
    held: Rows,
    sites: Sequence[Site],
    control: Control,
    generator: np.random.Generator,
) -> Trained:
    """Descend on ``rows`` until ``held`` has not gained for ``patience`` steps."""
    size = control.batch_size if (control.batch_size or math.inf) < len(rows) else None
    every = max(1, min(len(held) // (size or len(held)), control.patience // 5))
    with _one_thread():
        member = _Member(model, rows, sites, control, generator)
        optimiser, validation = member.optimiser(control), _Batch(member, held)
        best = Trained(member.export(), member.references, 0, 0, math.inf)
        for step, batch in enumerate(_batches(member, rows, size, generator)):
            centres: dict[Site, Tensor] = {}
            etas, penalty = member.forward(batch, centres, control.shrink)
            if step % every == 0 or step == control.max_steps:
                with torch.no_grad():
                    # A small batch's centres are noisier than the held rows' own.
                    checked, _ = member.forward(validation, {} if size else centres)
                if (loss := validation.likelihood(checked)[0]) < best.loss:
                    best = replace(best, layers=member.export(), best=step, loss=float(loss))
            if step == control.max_steps or step - best.best >= control.patience:
                break
            pairs = zip(etas, batch.likelihood(etas)[1], strict=True)
            optimiser.zero_grad()
            (penalty + sum(eta @ gradient for eta, gradient in pairs)).backward()
            optimiser.step()
    return replace(best, steps=step)
