"""A model's priors, without a fit."""

from typing import Any

import pandas as pd

from gdpar._util import checks
from gdpar._util.threads import single_blas_thread
from gdpar.data.intake import is_imputed
from gdpar.errors import GdparInputError
from gdpar.model.listing import prior_table
from gdpar.problem import prepare
from gdpar.results.fit import Fit
from gdpar.spec.options import MODEL_ARGUMENTS, Options


def gdpar_prior_table(formula: Any, data: Any = None, **model: Any) -> pd.DataFrame:
    """The ``prior`` that each label would get, and its ``source``. Nothing is sampled.

    These labels, and ``Intercept``, are what `gdpar_prior` takes in ``coefs``.

    Parameters
    ----------
    formula
        As for `gdpar`; or a fit, whose priors are then listed.
    data
        As for `gdpar`.
    model
        The arguments of `gdpar` that define the model, such as ``family`` and ``prior``.
    """
    checks.arguments("gdpar_prior_table()", model, MODEL_ARGUMENTS)
    if not isinstance(formula, Fit):
        data = data[0] if is_imputed(data) else data  # whose priors all imputations share
        with single_blas_thread():
            return prior_table(prepare(Options(formula=formula, **model), data).model)
    if data is not None or model:
        raise GdparInputError("A fit brings its own model and data. Pass a formula to change them.")
    flat = [label for label, text in formula.prior.used if text == "flat"]  # as an estimator has it
    table = prior_table(formula.problem.model)
    table.loc[table.index.isin(flat), "prior"] = "flat"
    return table
