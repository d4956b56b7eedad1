"""Whether the data bound every parameter that has a flat prior. If not, there is no posterior."""

from collections.abc import Iterator

import numpy as np

from gdpar.errors import GdparInputError, GdparNumericalError
from gdpar.laplace.centre import Centre, units
from gdpar.laplace.resolution import PilotFit
from gdpar.laplace.starts import weakly_identified
from gdpar.terms.blocks import Block, positions

UNBOUNDED = 1e4  # a standard error, in units, that only a maximum at infinity gives
FAR = np.array([6.0, 8.0])  # in units of a log scale: where a tail is as it will stay
LEAST_FALL = 0.5  # of the log density between those. A tail that falls as 1/sd² gives 2


def require_proper(pilot: PilotFit) -> None:
    if not (flat := [block for block in pilot.model.blocks if block.is_improper]):
        return
    try:
        with np.errstate(all="ignore"):
            labels = list(dict.fromkeys(_unbounded(pilot.centre(), flat)))
    except GdparNumericalError:
        labels = [label for block in flat for label in block.labels]
    if labels:
        raise GdparInputError(
            f"The data set no bound on {', '.join(labels[:5])}, so a flat prior leaves no "
            "posterior. That happens when a column separates the outcomes, a scale has too few "
            "levels, or extra zeros or dispersion may be absent. Write a proper prior, or keep the "
            "default.",
            argument="prior",
        )


def _unbounded(centre: Centre, flat: list[Block]) -> Iterator[str]:
    marginal, point, x = centre.marginal, centre.point[:, None], centre.peak.x
    for slot in (slot for slot in weakly_identified(centre) if slot.reference in flat):
        yield from slot.reference.labels
    if latent := [block for block in flat if block in marginal.latent]:
        # Newton's method also stops where the likelihood levels off on its way to infinity.
        factor = marginal.usable(marginal.mode(point, 1e-10)).factor
        for block in latent:
            errors = np.sqrt(factor.variances(positions([block])))
            is_loose = ~(errors / block.unit(marginal.model.slots[block.slot]) < UNBOUNDED)
            yield from np.array(block.labels)[is_loose].tolist()
    for at, (block, unit) in enumerate(zip(marginal.outer.owners, units(marginal), strict=True)):
        if block in flat:
            moves = np.outer(np.arange(len(x)) == at, unit * np.r_[FAR, -FAR])
            heights = [marginal.at(own[:, None], point).log_marginal[0] for own in x + moves.T]
            if (np.diff(heights)[::2] > -LEAST_FALL).any():
                yield block.labels[marginal.outer.positions[at] - block.start]
