"""Adapters for EconML's causal forests."""

import math
import threading
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.causal.adapter import Adapter, gdpar_meta_learner_adapter
from gdpar.causal.covariates import Coding
from gdpar.errors import GdparInputError, GdparUnsupportedFeatureError

MAX_TREES = 1_000_000

# scikit-learn saves and restores the warning filters, which two threads would do out of turn.
_ONE_FOREST = threading.Lock()


class Forest(NamedTuple):
    """An adapter's state: EconML's fitted ``model``, and the ``coding`` of its columns."""

    model: Any
    coding: Coding


def read_seed(seed: Any) -> int | None:
    return None if seed is None else checks.count("seed", seed, low=0, high=2**31 - 1)


def gdpar_adapter_econml(
    estimator: str = "CausalForestDML",
    n_estimators: int = 1000,
    model_y: Any = None,
    model_t: Any = None,
    seed: int | None = None,
) -> Adapter:
    """EconML's ``CausalForestDML``, told that the treatment is binary.

    Parameters
    ----------
    estimator
        ``"CausalForestDML"``. Wrap others with `gdpar_meta_learner_adapter`.
    n_estimators
        The number of trees, a multiple of 4.
    model_y
        A scikit-learn regressor for the outcome; EconML's choice by default.
    model_t
        A scikit-learn classifier for the treatment; EconML's choice by default.
    seed
        Repeats the forest, unless the comparison has a seed of its own.
    """
    if estimator != "CausalForestDML":
        raise GdparUnsupportedFeatureError(
            f'The estimator {estimator!r} is not available; use "CausalForestDML", or wrap it '
            "with gdpar_meta_learner_adapter()."
        )
    if checks.count("n_estimators", n_estimators, 8, MAX_TREES) % 4:
        checks.reject("n_estimators", n_estimators, "a multiple of 4")
    settings = {"n_estimators": int(n_estimators)}
    for name, model in (("model_y", model_y), ("model_t", model_t)):
        if model is not None:
            if not (isinstance(model, str | list) or hasattr(model, "fit")):
                checks.reject(name, model, "a scikit-learn estimator, or None")
            settings[name] = model
    return gdpar_meta_learner_adapter(
        "econml",
        partial(_fit_predict, partial(_grow_dml, settings), _predict_dml, read_seed(seed)),
        _predict_dml,
        requires_py="econml",
        native_ci=True,
        description=f"EconML's CausalForestDML with {int(n_estimators):,} trees",
    )


def gdpar_adapter_grf(
    num_trees: int = 2000,
    sample_fraction: float = 0.5,
    mtry: int | None = None,
    honesty: bool = True,
    seed: int | None = None,
) -> Adapter:
    """A generalised random forest on the outcome and treatment, less their out-of-bag means.

    This is the method of R's ``grf::causal_forest``, run by ``econml.grf``.

    Parameters
    ----------
    num_trees
        The number of trees, rounded up to an even one.
    sample_fraction
        The share of the rows that each tree sees, at most 0.5.
    mtry
        Columns tried at each split; by default 20 more than the root of their number.
    honesty
        Split on one half of a tree's rows and estimate on the other.
    seed
        Repeats the forest, unless the comparison has a seed of its own.
    """
    settings = {
        "n_estimators": 2 * math.ceil(checks.count("num_trees", num_trees, 4, MAX_TREES) / 2),
        "max_samples": checks.number("sample_fraction", sample_fraction, 0.001, 0.5),
        "max_features": None if mtry is None else checks.count("mtry", mtry),
        "honest": checks.flag("honesty", honesty),
    }
    return gdpar_meta_learner_adapter(
        "grf",
        partial(_fit_predict, partial(_grow_grf, settings), _predict_grf, read_seed(seed)),
        _predict_grf,
        requires_py="econml",
        native_ci=True,
        description=f"A generalised random forest with {settings['n_estimators']:,} trees",
    )


def _fit_predict(
    grow: Any,
    predict: Any,
    seed: int | None,
    /,
    X: pd.DataFrame,
    Y: Array,
    T: Array,
    X_newdata: pd.DataFrame,
    level: float,
    seed_run: int | None,
    sample_weight: Array | None = None,
) -> dict[str, Any]:
    # EconML's linear models of the outcome and the treatment are not indifferent to units.
    coding = Coding.learn(X).standardised(X)
    if not coding.levels:
        raise GdparInputError("A causal forest needs at least one covariate.")
    coding.matrix(X_newdata)  # refuse bad rows before the trees are grown
    seed = seed if seed_run is None else seed_run
    if seed is None:  # scikit-learn would draw from NumPy's global state
        seed = int(np.random.default_rng().integers(2**31))
    with _ONE_FOREST, warnings.catch_warnings():  # about EconML's own use of scikit-learn
        warnings.filterwarnings("ignore", category=FutureWarning, module="sklearn")
        model = grow(coding.matrix(X), np.asarray(Y, float), np.asarray(T), sample_weight, seed)
    state = Forest(model, coding)
    return predict(state=state, X_newdata=X_newdata, level=level) | {"state": state}


def _grow_dml(
    settings: dict[str, Any], X: Array, Y: Array, T: Array, weights: Array | None, seed: int
) -> Any:
    from econml.dml import CausalForestDML

    model = CausalForestDML(discrete_treatment=True, random_state=seed, **settings)
    return model.fit(Y, T, X=X, sample_weight=weights)


def _predict_dml(state: Forest, X_newdata: pd.DataFrame, level: float) -> dict[str, Any]:
    X, alpha = state.coding.matrix(X_newdata), 1 - level
    inference = state.model.effect_inference(X)
    return {
        "cate_mean": inference.point_estimate,
        "cate_ci": np.column_stack(inference.conf_int(alpha=alpha)),
        "ate_ci": np.ravel(inference.population_summary().conf_int_mean(alpha=alpha)),
        "notes": "EconML's interval for the average effect is conservative.",
    }


def _grow_grf(
    settings: dict[str, Any], X: Array, Y: Array, T: Array, weights: Array | None, seed: int
) -> Any:
    from econml.grf import CausalForest, RegressionForest

    width = X.shape[1]
    tried = settings["max_features"] or min(math.ceil(math.sqrt(width) + 20), width)
    checks.count("mtry", tried, high=width)
    if settings["max_samples"] * len(X) < 4:
        checks.reject("sample_fraction", settings["max_samples"], "enough to give a tree 4 rows")
    shared = settings | {"max_features": tried, "subforest_size": 2, "random_state": seed}
    smaller = {"n_estimators": max(50, settings["n_estimators"] // 4), "inference": False}
    treatment, outcome = (
        values
        - RegressionForest(**shared | smaller)
        .fit(X, values, sample_weight=weights)
        .oob_predict(X)
        .ravel()
        for values in (T.astype(float), Y)
    )
    return CausalForest(**shared).fit(X, treatment, outcome, sample_weight=weights)


def _predict_grf(state: Forest, X_newdata: pd.DataFrame, level: float) -> dict[str, Any]:
    mean, variance = map(np.ravel, state.model.predict_and_var(state.coding.matrix(X_newdata)))
    reach = ndtri((1 + level) / 2) * np.sqrt(np.maximum(variance, 0))
    return {"cate_mean": mean, "cate_ci": np.column_stack([mean - reach, mean + reach])}
