"""From a user's model arguments to a checked model: the stage that every estimator shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gdpar import checks
from gdpar.design.design import Design
from gdpar.design.identify import IdentifiabilityReport, check_design
from gdpar.design.intake import as_table
from gdpar.design.learn import learn_design
from gdpar.design.rows import Rows
from gdpar.errors import GdparWarning, warn
from gdpar.families.resolve import resolve_families
from gdpar.model.build import build_model
from gdpar.model.calibration import calibrate
from gdpar.model.model import Model
from gdpar.spec.prior import Prior, gdpar_prior
from gdpar.spec.resolve import resolve_model
from gdpar.spec.terms import variables


@dataclass(frozen=True, eq=False)
class Problem:
    """A model with its training rows."""

    design: Design
    rows: Rows
    model: Model
    identifiability: IdentifiabilityReport


def prepare(call: Mapping[str, Any], data: Any) -> Problem:
    """Check the model arguments among those of a call to `gdpar`, and learn from ``data``."""
    prior = gdpar_prior() if call["prior"] is None else call["prior"]
    if not isinstance(prior, Prior):
        checks.reject("prior", prior, "the result of gdpar_prior()")
    skip = checks.flag("skip_id_check", call["skip_id_check"])
    rigor = checks.choice("id_check_rigor", call["id_check_rigor"], ("full", "fast"))
    table = as_table(data)
    row_arguments = ("group", "group_covariates", "weights", "trials")
    spec = resolve_model(
        call["formula"],
        call["amm"],
        call["W"],
        slots_of=lambda p: [family.slots for family in resolve_families(call["family"], p)],
        columns=table.columns,
        exclude=[name for key in row_arguments for name in _columns_named(call[key])],
        width=lambda name: _width(table, name),
    )
    families = resolve_families(call["family"], len(spec.outcomes))
    design, rows = learn_design(
        spec,
        table,
        families,
        autoscale=prior.autoscale,
        **{key: call[key] for key in (*row_arguments, "na_action")},
    )
    learned = calibrate(spec, families, rows, prior, call["anchor"])
    report = check_design(design, rows, anchors=learned["anchor"], rigor=rigor, skip=skip)
    model, taken = build_model(design, families, rows, prior, learned)
    if unused := [name for name in prior.given if name not in taken]:
        warn(
            GdparWarning(
                f"No parameter of this model takes the prior for {', '.join(unused)}. "
                "`fit.prior` shows the priors that were used."
            )
        )
    return Problem(design, rows, model, report)


def _columns_named(argument: Any) -> list[str]:
    if not isinstance(argument, str):
        return []
    return variables(argument) if argument.lstrip().startswith("~") else [argument]


def _width(table: pd.DataFrame, name: str) -> int:
    column = table[name]
    if column.ndim > 1 or column.dtype != object:
        return 1
    return next((len(cell) for cell in column if np.ndim(cell) == 1), 1) if column.size else 1
