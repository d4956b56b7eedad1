"""The regularised horseshoe (Piironen and Vehtari, 2017), for standardised coefficients.

Each is normal with the precision 1/(τλ)² + 1/c²: a global scale τ draws all towards 0, a
half-Cauchy λ lets each escape, and the slab's scale c bounds those that do.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gdpar._util.arrays import Array
from gdpar.families.links import LOG
from gdpar.spec.distributions import Distribution
from gdpar.terms.base import Layout
from gdpar.terms.blocks import Block, Slot, positions
from gdpar.terms.precisions import Diagonal
from gdpar.terms.priors import FixedPrior
from gdpar.terms.source import Source

SHARE = 0.1  # of the coefficients that are expected to matter; at least one
# Of c, in units. It has the median and the tail of the paper's Student-t(4, 0, 2) slab.
SLAB_SHAPE, SLAB_SCALE = 4.0, 8.0
WALKS = (3.0, 1.5, 3.0, 1.5)  # the steps in log λ of one update


def _random_walk(
    density: Callable[[Array], Array],
    at: Array,
    steps: Sequence[float],
    generator: np.random.Generator,
) -> None:
    """Metropolis steps, in place, for independent values ``at`` with their log ``density``."""
    here = density(at)
    for step in steps:
        there = density(proposed := at + step * generator.standard_normal(at.shape))
        moved = there - here > -generator.standard_exponential(at.shape)
        at[moved], here[moved] = proposed[moved], there[moved]


class Horseshoe(Diagonal):
    def __init__(self, block: Block, overall: Block, slab: Block, local: Block) -> None:
        self.blocks, self.hypers, self.local = (block,), (overall, slab), local

    def log_sds(self, values: Array) -> Array:
        overall, slab = (values[block.span] for block in self.hypers)
        return -np.logaddexp(-2 * (overall + values[self.local.span]), -2 * slab) / 2

    def stan_sds(self, source: Source) -> str:
        overall, slab, local = map(source.value, (*self.hypers, self.local))
        return f"inv_sqrt(inv_square({overall} * {local}) + inv_square({slab}))"

    def update_local(self, values: Array, generator: np.random.Generator) -> None:
        """Metropolis steps in each λ. Given all else in ``values``, they are independent."""
        local, squares = values[self.local.span], values[self.at] ** 2
        overall, slab = (np.exp(-2 * values[block.span]) for block in self.hypers)

        def density(logs: Array) -> Array:
            inverse = np.exp(-2 * logs)
            weights = overall * inverse + slab
            return np.log(np.sqrt(weights) / (1 + inverse)) - logs - weights * squares / 2

        _random_walk(density, local, WALKS, generator)


def rescale_jointly(
    sharing: list[Horseshoe], values: Array, generator: np.random.Generator
) -> None:
    """Multiply the τ that some horseshoes share, and divide each λ alike.

    The data see only the products, along which steps in τ or in a λ alone would creep.
    """
    overall, at = sharing[0].hypers[0], positions(own.local for own in sharing)
    assert overall.prior is not None
    prior, local, moves = overall.prior, values[at], np.zeros(values.shape[1])

    def density(shift: Array) -> Array:
        cauchies = np.logaddexp(local - shift, shift - local).sum(axis=0)
        return prior.logpdf(values[overall.span] + shift)[0] - cauchies

    _random_walk(density, moves, [2.4 / math.sqrt((len(at) + 1) / 2)] * len(WALKS), generator)
    values[overall.span] += moves
    values[at] -= moves


def horseshoes(layout: Layout, slot: Slot, blocks: list[Block], unit: float) -> list[Horseshoe]:
    """For ``blocks`` that share τ and c. ``unit`` is the size of a large coefficient."""
    rows, count = layout.rows, sum(block.size for block in blocks)
    observations = float(rows.counts.sum())
    expected, stem = max(SHARE * count, 1.0), f"sigma_{blocks[0].role}"
    usual = expected / max(count - expected, 1.0) * unit / math.sqrt(observations)
    laws = {
        "global": Distribution("cauchy", (0.0, usual)),
        "slab": Distribution("inv_gamma", (SLAB_SHAPE, SLAB_SCALE * unit)),
    }
    overall, slab = (
        layout.scale(slot, f"{stem}_{k}{slot.suffix}", f"{stem}[{k}]", start, FixedPrior(law, LOG))
        for (k, law), start in zip(laws.items(), (usual, 2 * unit), strict=True)
    )
    found, prior = [], FixedPrior(Distribution("cauchy", (0.0, 1.0)), LOG)
    for block in blocks:
        names = f"{block.name}_local", f"{block.label} (local scales)"
        local = layout.add(*names, "local", slot.index, np.zeros(block.size), prior=prior)
        found.append(Horseshoe(block, overall, slab, local))
    return found
