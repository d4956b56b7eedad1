"""A model's Stan program, without a fit."""

from typing import Any

from gdpar._util import checks
from gdpar._util.threads import single_blas_thread
from gdpar.codegen.program import StanProgram
from gdpar.estimators.bayes import DEFAULTS
from gdpar.mcmc.nuts import program_of
from gdpar.mcmc.settings import FORM_ARGUMENTS, forced_forms
from gdpar.problem import MODEL_ARGUMENTS, prepare
from gdpar.spec.formula_set import FormulaSet


def gdpar_stan_code(formula: str | FormulaSet, data: Any, **model: Any) -> StanProgram:
    """The Stan program and data of the model that `gdpar` would fit. Nothing is sampled.

    Parameters
    ----------
    formula
        As for `gdpar`.
    data
        As for `gdpar`.
    model
        The arguments of `gdpar` from ``family`` to ``id_check_rigor``, the parametrizations, and
        ``verbose``.
    """
    allowed = [*MODEL_ARGUMENTS, *FORM_ARGUMENTS, "verbose"]
    call = {**DEFAULTS, **checks.arguments("gdpar_stan_code()", model, allowed), "formula": formula}
    forced_forms(call)
    checks.flag("verbose", call["verbose"])
    with single_blas_thread():
        problem = prepare(call, data)
    return program_of(problem.model, problem.rows, call)
