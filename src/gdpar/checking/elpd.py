"""The result of cross-validation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar._util.display import Displayed, View
from gdpar.problem import Problem


def total(pointwise: Array, weights: Array) -> tuple[float, float]:
    """The sum of weighted values and its standard error, each row counting ``weights`` times."""
    counts = weights > 0
    values, weights = pointwise[counts], weights[counts]
    size = weights.sum()
    freedom = size - weights @ np.minimum(weights, 1) / size  # n − 1, for whole weights
    with np.errstate(invalid="ignore", divide="ignore"):
        squares = weights @ (values / weights - values.sum() / size) ** 2
        return float(values.sum()), float(np.sqrt(size * squares / freedom))


@dataclass(frozen=True, eq=False)
class CrossValidation(Displayed):
    """The expected log predictive density (elpd) of new observations; higher is better.

    ``method`` is "loo" or "kfold". ``pointwise`` has a row for each observation, with its
    ``weight`` and its share of each total. ``warnings`` says where the estimate is unreliable.
    If whole groups were left out they are the observations, and ``groups`` has the position among
    them of each of the fit's rows, or −1 for a row without weight.
    """

    method: str
    pointwise: pd.DataFrame
    problem: Problem
    warnings: tuple[str, ...] = ()
    groups: Array | None = None

    @property
    def estimates(self) -> pd.DataFrame:
        """The elpd, the effective number of parameters and −2·elpd, with standard errors."""
        names = [f"elpd_{self.method}", f"p_{self.method}", f"{self.method}ic"]
        weights = self.pointwise["weight"].to_numpy()
        totals = [total(self.pointwise[name].to_numpy(), weights) for name in names]
        return pd.DataFrame(totals, index=names, columns=["estimate", "se"])

    @property
    def se(self) -> float:
        """The standard error of the elpd."""
        return float(self.estimates["se"].iloc[0])

    @property
    def _pinned(self) -> dict[str, pd.DataFrame]:
        return {"": self.estimates.iloc[:1]}

    def _sum(self, name: str) -> float:
        return float(self.pointwise[name].to_numpy().sum())

    def to_frame(self) -> pd.DataFrame:
        """The pointwise values."""
        return self.pointwise.copy()

    def _view(self) -> View:
        fields = {"method": self.method, "observations": len(self.pointwise)}
        if self.groups is not None:
            fields["left out"] = f"whole groups ({self.pointwise.index.name or 'as labelled'})"
        if "pareto_k" in self.pointwise:
            fields["largest Pareto k"] = self.pointwise["pareto_k"].max()
            fields["refitted"] = self.pointwise["refitted"].sum()
        return View("Cross-validation", fields, {"": self.estimates}, self.warnings)


class Loo(CrossValidation):
    """Leave-one-out cross-validation, from `gdpar_loo`.

    ``elpd_loo`` is the total, ``p_loo`` the effective number of parameters and ``looic`` −2·elpd.
    ``pareto_k`` has each observation's tail shape; above 0.7 importance sampling is unreliable,
    and a refit replaces it. It is 0 where the weights are too even to have a tail.
    """

    elpd_loo = property(lambda self: self._sum("elpd_loo"))
    p_loo = property(lambda self: self._sum("p_loo"))
    looic = property(lambda self: self._sum("looic"))
    pareto_k = property(lambda self: self.pointwise["pareto_k"])


class KFold(CrossValidation):
    """K-fold cross-validation, from `gdpar_kfold`.

    ``elpd_kfold`` is the total, ``p_kfold`` the effective number of parameters and ``kfoldic``
    −2·elpd.
    """

    elpd_kfold = property(lambda self: self._sum("elpd_kfold"))
    p_kfold = property(lambda self: self._sum("p_kfold"))
    kfoldic = property(lambda self: self._sum("kfoldic"))


def pointwise_table(
    method: str, held_out: Array, within: Array, weights: Array, index: pd.Index
) -> pd.DataFrame:
    """From the log predictive density of one copy of each row, when held out and when not."""
    elpd, fitted = (np.where(weights > 0, values, 0) * weights for values in (held_out, within))
    columns = {f"elpd_{method}": elpd, f"p_{method}": fitted - elpd, f"{method}ic": -2 * elpd}
    return pd.DataFrame({**columns, "weight": weights}, index=index)


def log_mean_exp(values: Array) -> Array:
    """Along each row; many times faster than SciPy's logsumexp, which allows for more."""
    top = values.max(axis=1, keepdims=True)
    top[~np.isfinite(top)] = 0
    work = values - top
    with np.errstate(divide="ignore"):
        return np.log(np.exp(work, out=work).mean(axis=1)) + top[:, 0]
