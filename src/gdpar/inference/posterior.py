"""The posterior density in the coordinates that the samplers use."""

from dataclasses import dataclass, field, replace

import numpy as np

from gdpar.arrays import Array
from gdpar.inference.centre import Centre
from gdpar.inference.modes import find_centre
from gdpar.inference.plateaus import Plateau, distant_plateaus, is_long, is_vague
from gdpar.inference.transport import Transport, build_transport
from gdpar.model.blocks import Slot
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model


@dataclass(frozen=True, eq=False)
class Posterior:
    model: Model
    likelihood: Likelihood
    centre: Centre
    transport: Transport
    plateaus: tuple[Plateau, ...] = field(default=(), kw_only=True)

    @classmethod
    def of(cls, likelihood: Likelihood) -> "Posterior":
        if likelihood.model.fields:
            from gdpar.latent.transport import field_posterior

            return field_posterior(likelihood)
        centre = find_centre(likelihood)
        model = likelihood.model
        plateaus = distant_plateaus(likelihood, centre)
        found = cls(model, likelihood, centre, build_transport(model, centre), plateaus=plateaus)
        # Values that follow a slot near the mode would be carried off along a long plateau.
        for slot in found.vague_slots:
            if is_long(centre, slot):
                found = replace(found, transport=found.transport.detached(slot.reference.start))
        return found

    @property
    def vague_slots(self) -> list[Slot]:
        distant = [plateau.slot for plateau in self.plateaus]
        later = (slot for slot in self.model.slots if slot.position)
        return [slot for slot in later if slot in distant or is_vague(self.centre, slot)]

    def evaluate(self, z: Array) -> tuple[Array, Array]:
        """The values (dim, draws) that ``z`` stand for, and the log density of each z."""
        # Far proposals overflow; like Stan, count them as impossible.
        with np.errstate(all="ignore"):
            values, density = self.transport(z)
            density += self.model.log_prior(values)
            possible = np.isfinite(density)
            if not possible.all():
                values[:, ~possible] = self.centre.point[:, None]
            density += self.likelihood(values)
        return values, np.where(np.isfinite(density), density, -np.inf)
