"""What a term reports, declared once for both the draws and the Stan program."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.families.links import LOG, Link
from gdpar.terms.blocks import Block, Parameter, Slot
from gdpar.terms.source import Source
from gdpar.terms.variables import Reader


class Reported(NamedTuple):
    """How to make a `Parameter`: from the values by ``numpy``, and in a program by ``stan``.

    A program saves it as the generated quantity ``variable``. Without one, the expression is the
    name of a parameter.
    """

    slot: Slot
    name: str
    axes: dict[str, list[str]]
    numpy: Reader
    stan: Callable[[Source], str]
    variable: str = ""
    derived: bool = False
    hyper: bool = False

    def at(self, values: Array) -> Parameter:
        draws = self.numpy(values).reshape(-1, values.shape[1])
        return Parameter(self.slot, self.name, self.axes, draws, self.derived, self.hyper)

    def saved(self, source: Source) -> str:
        """Have the program save it, and return its name there."""
        if (value := self.stan(source)) == (name := self.variable or value):
            return name
        sizes = [source.size(f"{axis}_{name}", len(own)) for axis, own in self.axes.items()]
        kind = ("real", "vector[{}]", "matrix[{}, {}]")[len(sizes)].format(*sizes)
        source.generated_quantities.append(f"{kind} {name} = {value};")
        return name


def numbered(count: int) -> list[str]:
    return [str(j + 1) for j in range(count)]


def as_held(slot: Slot, name: str, axes: dict[str, list[str]], block: Block) -> Reported:
    """A block's own values."""
    return Reported(slot, name, axes, lambda values: values[block.span], lambda s: s.value(block))


def natural(slot: Slot, name: str, block: Block, link: Link, variable: str = "") -> Reported:
    """A single value that the model holds on the scale of a ``link``."""

    def stan(source: Source) -> str:
        value = source.value(block)
        return value if getattr(block.prior, "link", None) else link.stan_inverse(value)

    return Reported(slot, name, {}, lambda values: link.inverse(values[block.span]), stan, variable)


def hyper(slot: Slot, block: Block, link: Link = LOG) -> Reported:
    """A parameter of a precision under its own label; by default a scale."""
    return natural(slot, block.label.removeprefix(slot.prefix), block, link)._replace(hyper=True)


def in_units(
    slot: Slot, name: str, axis: str, labels: Sequence[str], transform: Array, block: Block
) -> Reported:
    """Coefficients in the units of the data: the ``transform`` of a block's first values."""
    variable, at = name + slot.suffix, slice(block.start, block.start + transform.shape[1])

    def stan(source: Source) -> str:
        size = source.size(f"{axis}_{variable}", len(transform))
        width = source.length(block)
        note = "from the scaled columns to the units of the data"
        matrix = source.declare(
            f"matrix[{size}, {width}]", f"to_units_{variable}", np.asarray(transform), note
        )
        return f"{matrix} * {source.value(block)}"

    axes = {axis: list(labels)}
    return Reported(slot, name, axes, lambda values: transform @ values[at], stan, variable)


def stacked(
    name: str, axes: dict[str, list[str]], cells: Sequence[Reported], variable: str
) -> Reported:
    """Single values as one vector."""
    return cells[0]._replace(
        name=name,
        axes=axes,
        numpy=lambda values: np.vstack([cell.numpy(values) for cell in cells]),
        stan=lambda source: "[" + ",\n  ".join(cell.stan(source) for cell in cells) + "]'",
        variable=variable,
    )
