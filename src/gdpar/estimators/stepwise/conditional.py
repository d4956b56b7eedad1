"""The posterior given the current inputs, as a target for Hamiltonian Monte Carlo."""

from dataclasses import replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.codegen.program import write_program
from gdpar.errors import GdparNumericalError
from gdpar.estimators.stepwise.inputs import Inputs, sigma_slot
from gdpar.estimators.stepwise.live import LiveProgram
from gdpar.geometry.target import Point, Target, indexed
from gdpar.inference.centre import Centre
from gdpar.inference.curvature import Expansion
from gdpar.inference.modes import find_centre
from gdpar.inference.transport import Stage, Transport, build_transport
from gdpar.model.build import build_model
from gdpar.model.likelihood import Likelihood

REACH = 30.0  # later inputs can move a slot anywhere, so no series may be cut to suit the centre


def centre_of(inputs: Inputs) -> Centre:
    """The middle of the posterior. A fixed σ is held in place by a narrow prior."""
    problem, model = inputs.problem, inputs.problem.model
    if inputs.sigma is not None:
        slot, prior = sigma_slot(problem, "sigma"), model.declared
        kind = slot.family.param_specs[slot.position].prior_canonical_kind
        start = with_sigma(inputs, model.start)
        kinds = prior.priors_by_kind | {kind: f"normal({start[slot.reference.start]:.17g}, 0.001)"}
        prior = replace(prior, priors_by_kind=kinds, given=(*prior.given, kind))
        model, _ = build_model(
            problem.design, model.families, problem.rows, prior, model.calibration
        )
        model = replace(model, start=start)
    centre = find_centre(Likelihood(model, inputs.installed(), merge=inputs.weights is None))
    return replace(centre, reach=REACH)


def with_sigma(inputs: Inputs, values: Array) -> Array:
    """A copy of ``values`` that has any fixed σ in its place."""
    values = values.copy()
    if inputs.sigma is not None:
        slot = sigma_slot(inputs.problem, "sigma")
        values[slot.reference.start] = slot.family.links[slot.position].link(inputs.sigma)
    return values


class Conditional:
    """The coordinates are those of `Transport`, less a fixed σ.

    They depend on the centre and the inputs alone, never on the chain, so each sweep is a valid
    Gibbs step. For normal outcomes they follow the inputs exactly, however far those move.
    """

    _transport: Transport
    _z: Array

    def __init__(self, inputs: Inputs, centre: Centre) -> None:
        self.model = model = inputs.problem.model
        self._held = None if inputs.sigma is None else sigma_slot(inputs.problem, "sigma").reference
        self._free = np.delete(np.arange(model.dim), self._held.start if self._held else [])
        self._follows = all(slot.reference.noise for slot in model.slots if not slot.position)
        self._program: LiveProgram | None = None
        self._centre: Centre | None = None
        dim = len(self._free)
        self.target = Target(
            lambda theta: self._both(theta)[0],
            lambda theta: self._both(theta)[1],
            dim,
            indexed("z", dim),
            both=self._both,
        )
        self.load(inputs, centre, promote=False)

    def load(self, inputs: Inputs, centre: Centre, promote: bool) -> None:
        likelihood = Likelihood(self.model, inputs.installed(), merge=False)
        if self._follows:
            data = Expansion(likelihood, centre.point, None).quadratic()
            self._transport = self._map(replace(centre, data=data))
        elif centre is not self._centre:
            self._transport = self._map(centre)
        program = write_program(likelihood, self._transport)
        if self._program is None:
            self._program = LiveProgram(program)
        else:
            self._program.load(program, promote and centre is self._centre)
        self._centre = centre

    def _map(self, centre: Centre) -> Transport:
        transport = build_transport(self.model, centre)
        stages = (
            Stage(stage.block, "affine", stage.centre) if stage.block is self._held else stage
            for stage in transport.stages
        )
        return replace(transport, stages=tuple(stages))

    def _both(self, theta: Array) -> tuple[Array, Array]:
        assert self._program is not None
        self._z[self._free] = theta[0]
        value, gradient = self._program.log_density(self._z)
        return np.array([value]), gradient[None, self._free]

    def enter(self, values: Array) -> Point:
        """The sampler's point for the parameters ``values``."""
        with np.errstate(all="ignore"):
            self._z = self._transport.invert(values[:, None])[:, 0]
        point = self.target.at(self._z[None, self._free])
        if not (np.isfinite(point.log_prob).all() and np.isfinite(point.grad).all()):
            raise GdparNumericalError(
                "The density is not finite at the current parameters, so the chain cannot move. "
                "Look for an extreme response, offset, weight or predictor."
            )
        return point

    def leave(self, point: Point) -> tuple[Array, float]:
        """The parameters at ``point``, and their log density up to a constant."""
        self._z[self._free] = point.theta[0]
        values, log_jacobian = self._transport(self._z[:, None])
        return values[:, 0], float(point.log_prob[0] - log_jacobian[0])
