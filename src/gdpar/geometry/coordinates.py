"""A model's posterior in coordinates z in which it is near a standard normal."""

from collections.abc import Mapping

import numpy as np

from gdpar._util.arrays import Array
from gdpar.codegen.program import sampling_program
from gdpar.mcmc.nuts import approximation
from gdpar.mcmc.posterior import Posterior


class Whitened:
    """Stan's unconstrained parameters are ``centre`` + ``root``·z, for a triangular root."""

    def __init__(self, posterior: Posterior, forms: Mapping[str, str]) -> None:
        self.posterior = posterior
        self.program, self.coordinates = sampling_program(posterior.centre, forms)
        self.centre, root = approximation(posterior, self.coordinates, is_exact=True)
        upper = np.asarray(np.linalg.qr(root.T, mode="r"))
        self.root, self.dim = upper.T * np.copysign(1, upper.diagonal()), len(self.centre)

    def free(self, z: Array) -> Array:
        """For points (..., dim)."""
        return self.centre + z @ self.root.T

    def values(self, z: Array) -> tuple[Array, Array]:
        """For points (n, dim), the model's values and their log Jacobian, less a constant."""
        with np.errstate(all="ignore"):
            return self.coordinates.from_free(self.free(z).T)

    @property
    def names(self) -> tuple[str, ...]:
        """Each coordinate by the block that it is the first to move."""
        blocks = self.posterior.model.blocks
        every = [
            f"z:{b.label}" + f"[{i + 1}]" * (b.size > 1) for b in blocks for i in range(b.size)
        ]
        return tuple(every[at] for v in self.coordinates.variables for at in v.at[: v.size])
