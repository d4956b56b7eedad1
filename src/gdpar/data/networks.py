"""Frozen networks, whose features are further columns of a design. They need NumPy alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, ndtr

from gdpar._util.arrays import Array

# Each has the name of its twin in torch.nn.functional.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda z: z * ndtr(z),
    "relu": lambda z: np.maximum(z, 0),
    "silu": lambda z: z * expit(z),
    "tanh": np.tanh,
}
BLOCK = 4096  # rows at a time, so that the hidden units stay in cache

Site = tuple[int, str]  # of a network: a slot's position, and "a", "b" or "W"


@dataclass(frozen=True, eq=False)
class Network:
    """A perceptron's last hidden units times ``readout``, less what plain columns explain.

    The last row of each of ``layers``, and of ``explained``, is a constant.
    """

    activation: str
    layers: tuple[Array, ...]
    readout: Array
    explained: Array

    @property
    def width(self) -> int:
        return self.readout.shape[1]

    def units(self, inputs: Array) -> Array:
        found = np.empty((len(inputs), self.width))
        for at in range(0, len(inputs), BLOCK):
            values = inputs[at : at + BLOCK]
            for layer in self.layers:
                values = ACTIVATIONS[self.activation](values @ layer[:-1] + layer[-1])
            found[at : at + BLOCK] = values @ self.readout
        return found

    def columns(self, plain: Array) -> Array:
        """For a or b: the features of rows with the ``plain`` columns."""
        return self.units(plain) - plain @ self.explained[:-1] - self.explained[-1]

    def gaps(self, theta: Array, anchor: float, plain: Array) -> Array:
        """For W: the features at θ less those at the anchor, stacked like the basis's ``plain``."""
        gaps = self.units(theta.reshape(-1, 1)) - self.units(np.full((1, 1), anchor))
        gaps[theta.ravel() == anchor] = 0  # the two products round differently
        return gaps.T.reshape(-1, *theta.shape) - np.tensordot(self.explained[:-1].T, plain, 1)

    def to_state(self, arrays: dict[str, Array]) -> dict[str, Any]:
        parts = (*self.layers, self.readout, self.explained)
        keys = [f"design.network{len(arrays)}.{i}" for i in range(len(parts))]
        arrays.update(zip(keys, parts, strict=True))
        return {"activation": self.activation, "arrays": keys}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], arrays: Mapping[str, Array]) -> "Network":
        *layers, readout, explained = (arrays[key] for key in state["arrays"])
        if state["activation"] not in ACTIVATIONS:
            raise ValueError(f"the activation {state['activation']!r} is unknown")
        return cls(state["activation"], tuple(layers), readout, explained)


def with_features(plain: Array, networks: Sequence[Network]) -> Array:
    """The ``plain`` columns, and then those of each network."""
    if not networks:
        return plain
    return np.hstack([plain, *(network.columns(plain) for network in networks)])
