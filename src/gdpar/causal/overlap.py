"""Which rows both arms can speak for."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from gdpar.arrays import Array
from gdpar.causal.arms import Arms
from gdpar.causal.covariates import Coding, clean, is_labelled, many_valued
from gdpar.fit import Fit
from gdpar.results.predictive import row_weights
from gdpar.threads import single_blas_thread

EXTREME = 0.05  # a propensity nearer to 0 or 1, once the arms are given equal size
_FAR = 6.0  # standard deviations, beyond which a covariate's pull on the propensity stops


@dataclass(frozen=True, eq=False)
class Propensity:
    """A ridge logistic regression of the arm on the standardised covariates and their squares."""

    coding: Coding
    curved: Array

    def design(self, table: pd.DataFrame) -> Array:
        z = self.coding.matrix(table, strict=False)
        z[:, self.curved] = z[:, self.curved].clip(-_FAR, _FAR)
        return np.column_stack([np.ones(len(z)), z, z[:, self.curved] ** 2 - 1])

    @classmethod
    def learn(cls, table: pd.DataFrame) -> "Propensity":
        coding = Coding.learn(table)
        return cls(coding.standardised(table), many_valued(coding.matrix(table)))


def _logistic(X: Array, treated: Array, weights: Array) -> Array:
    """The mode under a standard normal prior on the slopes, which keeps separation finite."""
    ridge = np.r_[0.0, np.ones(X.shape[1] - 1)]

    def loss(beta: Array) -> float:
        return weights @ np.logaddexp(0, (1 - 2 * treated) * (X @ beta)) + ridge @ beta**2 / 2

    beta = np.zeros(X.shape[1])
    for _ in range(100):
        p = expit(X @ beta)
        gradient = (weights * (treated - p)) @ X - ridge * beta
        step = np.linalg.solve((X.T * (weights * p * (1 - p))) @ X + np.diag(ridge), gradient)
        if step @ gradient < 1e-6:
            break
        before = loss(beta)
        while loss(beta + step) > before:
            step /= 2
        beta += step
    return beta


def overlap(arms: Arms, table: pd.DataFrame) -> pd.DataFrame:
    """For each row: whether it lies outside an arm's data, its propensity, and the verdict."""
    rows = clean(table, [name for name in arms.variables if name in table.columns], arms.labelled)
    outside = [_outside(fit, rows, arms.labelled) for fit in arms]
    # Groups may be many, and a missing one is caught above.
    names = [name for name in arms.variables if name not in {*arms.groups, *arms.missing}]
    training, treated = arms.covariates(names), arms.treated.astype(float)
    with single_blas_thread():
        model = Propensity.learn(training)
        odds = model.design(rows) @ _logistic(model.design(training), treated, arms.weights)
    balanced = odds - logit(np.average(treated, weights=arms.weights))
    extreme = np.abs(balanced) > logit(1 - EXTREME)
    columns = {
        "outside_treat": outside[0],
        "outside_ctrl": outside[1],
        "propensity": expit(odds),
        "extreme_propensity": extreme,
        "overlap": ~(outside[0] | outside[1] | extreme),
    }
    return pd.DataFrame(columns, index=rows.index)


def _outside(fit: Fit, rows: pd.DataFrame, labelled: set[str]) -> Array:
    names = [name for name in rows.columns if name in fit.design.data.columns]
    seen = clean(fit.design.data[row_weights(fit.problem.rows) > 0], names, labelled)
    outside = np.zeros(len(rows), bool)
    for name, column in seen.items():
        if is_labelled(column):
            outside |= ~rows[name].isin(column.unique()).to_numpy()
        else:
            outside |= ~rows[name].between(column.min(), column.max()).to_numpy()
    return outside
