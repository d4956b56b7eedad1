"""The nodes of a fit's latent fields, as tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar.errors import GdparInputError
from gdpar.results.tables import LEVEL, Statistics
from gdpar.terms.fields.field import Field
from gdpar.terms.fields.latent import IN_TIME

if TYPE_CHECKING:
    from gdpar.results.fit import Fit


def named_fields(fit: Fit, name: str | None) -> dict[str, Field]:
    """The field ``name``, or every field. Names carry the prefix of their slot."""
    model = fit.problem.model
    found = {t.slot.prefix + t.name: t for t in model.terms if isinstance(t, Field)}
    if not found:
        raise GdparInputError("The fit has no latent field. Add a term such as latent(iid(site)).")
    return found if name is None else {name: found[checks.choice("name", name, found)]}


def latent(fit: Fit, name: str | None = None, *, level: float = LEVEL) -> pd.DataFrame:
    """Each node of a latent field, on the link scale: its mean, sd and three quantiles.

    Parameters
    ----------
    name
        As in ``latent(name)``, after any prefix of its slot; needed if there are several.
    level
        The probability between the outer quantiles.
    """
    (field, *others) = (found := named_fields(fit, name)).values()
    if others:
        checks.choice("name", name, found)
    declared, nodes = field.declared, field.nodes
    index = pd.Index(nodes.times() if declared.kind in IN_TIME else field.labels)
    index.name = declared.index
    if declared.by is not None:
        series = pd.Index(np.repeat(nodes.levels, nodes.lengths), name=declared.by)
        index = pd.MultiIndex.from_arrays([series, index])
    draws, step = field.at_nodes(fit.posterior.values), 256
    blocks = ((slice(at, at + step), [draws[at : at + step]]) for at in range(0, len(draws), step))
    return Statistics(checks.level(level)).by_row(blocks, [""], index).droplevel(0, axis=1)
