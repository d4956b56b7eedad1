"""A model's Stan program, without a fit."""

from typing import Any

from gdpar._util import checks
from gdpar._util.threads import single_blas_thread
from gdpar.codegen.program import StanProgram
from gdpar.mcmc.nuts import program_of
from gdpar.problem import prepare
from gdpar.spec.formula_set import FormulaSet
from gdpar.spec.options import FORM_ARGUMENTS, MODEL_ARGUMENTS, Options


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
    options = Options(formula=formula, **checks.arguments("gdpar_stan_code()", model, allowed))
    with single_blas_thread():
        problem = prepare(options, data)
    return program_of(problem.model, problem.rows, options.forms)
