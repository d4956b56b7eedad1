"""`gdpar_check_identifiability`: the test of a specification, without an outcome or a fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gdpar._util import checks
from gdpar.data.columns import learn_levels
from gdpar.data.identify import RIGORS, TOL, Check
from gdpar.data.intake import as_table
from gdpar.data.learn import complete_rows, lay_out, learn_slots
from gdpar.data.report import (
    FamilyCheck,
    IdentifiabilityReport,
)
from gdpar.data.request import Request, slot_terms
from gdpar.data.rows import Rows
from gdpar.errors import (
    GdparDiagnosticWarning,
    GdparInputError,
    warn,
)
from gdpar.families.resolve import resolve_families
from gdpar.spec.amm import AmmSpec
from gdpar.spec.model import ModelSpec, SlotSpec
from gdpar.spec.wrappers import one_sided, sum_of


def _family_check(family: Any, p: int, rigor: str) -> FamilyCheck:
    by_coordinate = [
        [spec for spec in member.param_specs if spec.scope == "per_observation"]
        for member in resolve_families(family, p)
    ]
    specs = tuple(spec for modelled in by_coordinate for spec in modelled)
    separable = all(len({s.prior_canonical_kind for s in m}) == len(m) for m in by_coordinate)
    passed = all(s.did_status != "user_responsible" for s in specs) and (
        separable or rigor == "fast"
    )
    K = max(map(len, by_coordinate))
    return FamilyCheck(passed, K, specs, separable if rigor == "full" else None, rigor)


def _as_model(amm: Any, formula_rhs: Any) -> ModelSpec:
    if not isinstance(amm, AmmSpec):
        checks.reject("amm", amm, "a specification made by amm_spec()")
    x = one_sided("formula_rhs", formula_rhs)
    if amm.x_vars:
        x = f"~{sum_of(amm.x_vars)}"
    if amm.W and x is None:
        raise GdparInputError('W has no covariates. Give `amm` x_vars, or pass formula_rhs="~ x".')
    slots = tuple(
        SlotSpec(k, "mu", True, terms.a, terms.b, x if amm.W else None, amm.W)
        for k, terms in enumerate(amm.components)
    )
    return ModelSpec(tuple(f"y{k + 1}" for k in range(amm.p)), slots)


def _references(theta_ref_init: Any, spec: ModelSpec) -> list[float]:
    if theta_ref_init is None:
        return [float(slot.b is not None) for slot in spec.slots]
    cells = np.atleast_1d(np.asarray(theta_ref_init, dtype=object))
    if len(cells) not in (1, len(spec.slots)):
        checks.reject("theta_ref_init", theta_ref_init, "one number, or one for each coordinate")
    values = [checks.number("theta_ref_init", cell) for cell in cells]
    values *= len(spec.slots) // len(values)
    if any(slot.b and value == 0 for slot, value in zip(spec.slots, values, strict=True)):
        warn(GdparDiagnosticWarning("b has no effect at theta_ref_init = 0. Try another value."))
    return values


def gdpar_check_identifiability(
    amm: AmmSpec,
    data: Any,
    theta_ref_init: float | Sequence[float] | None = None,
    formula_rhs: str | None = None,
    family: Any = None,
    tol: float = TOL,
    rigor: str = "full",
) -> IdentifiabilityReport:
    """Report whether the columns of a, θ·b and W are linearly independent, without groups.

    Parameters
    ----------
    amm
        A specification made by :func:`amm_spec`.
    data
        A table with the covariates.
    theta_ref_init
        The reference to test at: one number, or one for each coordinate. By default 1 where there
        is a b, and 0 otherwise.
    formula_rhs
        A one-sided formula with the covariates of W, if ``amm`` has no ``x_vars``.
    family
        If given, its parameters must also be declared identifiable (``did_pre_fit``).
    tol
        The least ratio of the smallest eigenvalue to the largest that passes.
    rigor
        With several coordinates, "fast" only warns of a column that a and W share.
    """
    tol, rigor = checks.number("tol", tol, 0, 1), checks.choice("rigor", rigor, RIGORS)
    spec = _as_model(amm, formula_rhs)
    references = _references(theta_ref_init, spec)
    did = None if family is None else _family_check(family, amm.p, rigor)
    nodes = [node for slot in spec.slots for node in slot_terms(slot)]
    remedy = "Correct or remove those rows."
    evaluator, _ = complete_rows(Request(nodes, [], {}), as_table(data), "raise", remedy)
    layouts = lay_out(spec, learn_levels(nodes, evaluator), evaluator, None)
    slots, columns = learn_slots(spec, layouts, evaluator, None, False)
    check = Check(spec, slots, Rows(evaluator.index, columns), 0, references, tol, rigor)
    report = replace(check.conclude(check.slot_tests()), did_pre_fit=did)
    if did and not did.passed:
        message = "The family's parameters are not declared identifiable; see did_pre_fit."
        return replace(report, passed=False, message=message if report.passed else report.message)
    return report
