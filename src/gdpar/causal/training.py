"""The rows on which other learners are trained."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.causal.arms import Arms
from gdpar.causal.covariates import Coding, clean, is_labelled
from gdpar.data.intake import as_table, read_vector
from gdpar.errors import GdparInputError

KEYS = ("X", "T", "Y", "X_newdata", "sample_weight")
TRIALS = (
    "(trials)"  # a binomial outcome grows with its trials, so learners need them as a covariate
)


@dataclass(frozen=True, eq=False)
class TrainingArms:
    """Covariates, 0/1 treatment, outcome, and weights if the rows have them."""

    X: pd.DataFrame
    T: Array
    Y: Array
    sample_weight: Array | None

    def __post_init__(self) -> None:
        if set(np.unique(self.T)) != {0, 1}:
            checks.reject("T", np.unique(self.T).tolist(), "0 or 1, with rows of both")
        for name, column in self.X.items():
            values = column.cat.codes.to_numpy() if is_labelled(column) else column.to_numpy()
            treated, controls = values[self.T == 1], values[self.T == 0]
            if np.ptp(treated) == np.ptp(controls) == 0 and treated[0] != controls[0]:
                raise GdparInputError(
                    f"The covariate {name!r} is the treatment itself. Remove it from `X`.",
                    column=name,
                )

    @classmethod
    def of(cls, arms: Arms, outcome: int) -> "TrainingArms":
        """The models' covariates: a spare column may be an identifier, or follow the treatment."""
        if arms.missing:
            raise GdparInputError(
                f"Only one fit kept the column {arms.missing[0]!r}. Pass the rows as `data`.",
                argument="data",
            )
        responses = [fit.problem.rows.response(outcome) for fit in arms]
        if any(own.censored.any() or "entry" in own.known for own in responses):
            raise GdparInputError(
                "The meta-learners would take censored outcomes for exact ones, and know nothing "
                "of delayed entry. Pass outcomes that allow for those, such as pseudo-values, as "
                "`data`.",
                argument="data",
            )
        X, treated = arms.covariates(arms.variables), arms.treated
        for name in arms.groups:  # groups that lie inside the arms would give the treatment away
            if not X[name][treated].isin(X[name][~treated]).any():
                X = X.drop(columns=name)
        if arms.trials is not None:
            X[TRIALS] = arms.trials
        Y = np.concatenate([own.y for own in responses])
        weights, kept = arms.weights, arms.weights > 0
        weighted = None if (weights[kept] == 1).all() else weights[kept]
        return cls(X[kept], treated[kept].astype(int), Y[kept], weighted)

    @classmethod
    def read(cls, data: Any) -> "TrainingArms":
        if not (isinstance(data, Mapping) and set(KEYS[:3]) <= set(data) <= set(KEYS)):
            checks.reject("data", data, f"a dict with X, T and Y, and any of {KEYS[3:]}")
        table = as_table(data["X"], "X")
        names = [key for key in ("T", "Y", "sample_weight") if data.get(key) is not None]
        vectors = {key: read_vector(key, data[key], table.index).array for key in names}
        given = clean(pd.DataFrame(vectors, index=table.index), ["T", "Y", *names[2:]])
        for key in names:
            if is_labelled(given[key]):
                checks.reject(key, given[key].iloc[0], "numbers")
        weights = given["sample_weight"].to_numpy() if "sample_weight" in names else None
        if weights is not None and (weights < 0).any():
            checks.reject("sample_weight", weights.min(), "at least 0")
        X = clean(table, list(table.columns))
        if len(X) != len(given):
            raise GdparInputError("`X` has empty rows that `T` and `Y` have not. Remove them.")
        T = given["T"].to_numpy()
        return cls(X, T.astype(int) if (T % 1 == 0).all() else T, given["Y"].to_numpy(), weights)

    def rows(self, table: pd.DataFrame, trials: Array | None) -> pd.DataFrame:
        """The covariates of other rows, with the columns and the categories of ``X``."""
        if TRIALS in self.X.columns:
            table = table.assign(**{TRIALS: trials})
        found = Coding.learn(self.X).read(table)
        for name, column in self.X.items():
            if is_labelled(column):
                known = column.cat.categories
                levels = known.append(found[name].cat.categories.difference(known))
                found[name] = found[name].cat.set_categories(levels)
        return found

    def arguments(self) -> dict[str, Any]:
        """Copies, so that no learner can change what the next one sees."""
        return {name: value.copy() for name, value in vars(self).items() if value is not None}
