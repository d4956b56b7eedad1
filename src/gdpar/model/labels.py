"""The parameters as users see them: labelled, and in the units of the data."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.model.model import Model
from gdpar.terms.blocks import Parameter


def parameters(model: Model, values: Array) -> list[Parameter]:
    """Every reported parameter of draws ``values`` (dim, draws), slot by slot."""
    with np.errstate(divide="ignore", invalid="ignore"):
        found = [parameter for term in model.terms for parameter in term.parameters(values)]
    return sorted(
        found, key=lambda p: (p.slot.index, p.is_local, p.hyper, len(p.axes) * p.is_local)
    )


def by_label(found: Iterable[Parameter]) -> dict[str, Array]:
    """The draws of each label."""
    return {label: row for p in found for label, row in zip(p.labels, p.draws, strict=True)}


def check_labels(model: Model) -> None:
    """Refuse names that spell one label twice, as the outcomes y and y.sigma do."""
    found = parameters(model, model.start[:, None])
    # Labels of different stems differ, and so do those along a single axis.
    joined = (label for p in found if len(p.axes) > 1 for label in p.labels)
    counts = Counter([*(p.stem + "[...]" * bool(p.axes) for p in found), *joined])
    if repeated := [label for label, count in counts.items() if count > 1]:
        raise GdparInputError(
            f"Two parameters would have the label {repeated[0]!r}. Rename the outcome, column or "
            "level whose name makes up part of it."
        )
