"""Time every public function, and a fit's main methods, on a small and a large input.

Prints CPU seconds as a Markdown table. Exits with status 1 if a public function has no entry, or
if a call passes the cap. Needs the "test" extra and a Unix.
Preparing inputs is not timed, and a quick call on the first size runs twice, so that imports do not
count.
"""

import argparse
import inspect
import re
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from functools import partial as call
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

import gdpar as g

SIZES = {"small": (200, 2, 2), "large": (20_000, 10, 50)}  # see `Inputs`
REPEAT_BELOW = 6.0  # seconds; a quicker first call runs twice, so that its imports do not count


@dataclass
class Inputs:
    """Data and fits of one size, each made when first needed and never timed."""

    n: int  # rows, and nodes of a field
    k: int  # covariates
    dim: int  # of a geometric target; also the terms and outcomes of a specification
    folder: Path

    @cached_property
    def data(self):
        rng = np.random.default_rng(1)
        x = rng.normal(size=(self.n, self.k))
        data = pd.DataFrame(x).add_prefix("x")
        data[["east", "north"]] = rng.uniform(size=(self.n, 2))
        eta = 1 + x.sum(axis=1) / (2 * self.k**0.5)
        site = np.arange(self.n) % max(self.n // 100, 10)
        return data.assign(y=rng.normal(eta), count=rng.poisson(np.exp(eta)), site=site)

    def formula(self, outcome="count"):
        return f"{outcome} ~ " + " + ".join(f"x{j}" for j in range(self.k))

    def on_counts(self, function, **more):
        return call(function, self.formula(), self.data, family="poisson", seed=1, **more)

    def on_normal(self, function, **more):
        return call(function, self.formula("y"), self.data, seed=1, **more)

    def on_target(self, function, **more):
        return call(function, self.target, **more)

    def file(self, name, save):
        save(self.folder / name)
        return self.folder / name

    fit = cached_property(lambda s: s.on_counts(g.gdpar)())
    grouped = cached_property(lambda s: s.on_counts(g.gdpar, group="~ site")())
    eb = cached_property(lambda s: s.on_counts(g.gdpar_eb)())
    loo = cached_property(lambda s: g.gdpar_loo(s.fit))
    snapshot = cached_property(lambda s: g.gdpar_snapshot_fit(s.grouped))
    arms = cached_property(lambda s: [s.fit.update(data=s.data[arm::2]) for arm in (0, 1)])
    bridge = cached_property(lambda s: g.gdpar_causal_bridge(*s.arms))
    hyper = cached_property(lambda s: s.train())
    train = property(lambda s: s.on_counts(g.gdpar, path="hyper", hyper_control={"members": 2}))
    terms = property(lambda s: " + ".join(f"x{j}" for j in range(s.dim)))
    spec = property(lambda s: g.amm_spec(p=s.dim, dims=g.dimwise(a=f"~ {s.terms}")))
    builder = property(lambda s: g.amm_set_a_uniform(g.amm_build(s.dim), f"~ {s.terms}"))
    chain = property(lambda s: sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(s.n, s.n)))
    binary = property(lambda s: 1.0 * (s.data.y > 1))
    sites = property(lambda s: np.random.default_rng(1).normal(size=(10 * s.dim, s.dim)))

    def fisher(self, theta):
        return np.diag(1 + np.exp(theta))

    @cached_property
    def functions(self):
        """One Poisson count of 1 for each log rate, under standard normal priors."""
        return {
            "log_prob": lambda theta: (theta - np.exp(theta) - theta**2 / 2).sum(axis=-1),
            "grad_log_prob": lambda theta: 1 - np.exp(theta) - theta,
            "simulate": lambda theta, rng: rng.poisson(np.exp(theta)),
            "score": lambda theta, y: y - np.exp(theta),
            "dim": self.dim,
            "vectorized": True,
        }

    target = cached_property(lambda s: g.gdpar_geom_target(**s.functions))


def sweeps(s):
    sampler = s.on_normal(g.gdpar_sampler)()
    for _ in range(100):
        sampler.run()


def validate_normal(s):
    return g.validate_composition(
        draw_prior=lambda rng: rng.normal(),
        simulate_data=lambda mu, rng: rng.normal(mu, size=s.n),
        init_state=lambda mu, y, rng: {"mu": mu, "sum": y.sum()},
        step=lambda at, rng: at | {"mu": rng.normal(at["sum"], (s.n + 1) ** 0.5) / (s.n + 1)},
        functionals=lambda at: {"mu": at["mu"]},
        seed=1,
    )


def mean_difference(X, Y, T, X_newdata, level, seed_run):
    return {"cate_mean": np.full(len(X_newdata), Y[T == 1].mean() - Y[T == 0].mean())}


def wide_logistic(s):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(60 * s.dim, 10 * s.dim))
    y = rng.logistic(size=len(x)) < x @ rng.normal(0, (2 * s.dim) ** -0.5, 10 * s.dim)
    data = pd.DataFrame(x).add_prefix("x").assign(y=y)
    return call(g.gdpar, "y ~ .", data, family="bernoulli", seed=1)


def many_outcomes(s):
    y = np.random.default_rng(1).normal(s.data[["x0"]][:200], size=(200, 4 * s.dim))
    data = pd.DataFrame(y).add_prefix("y")
    return call(g.gdpar, f"cbind({', '.join(data)}) ~ x0", data.assign(x0=s.data.x0), seed=1)


def with_far_row(s):
    return g.gdpar(s.formula("y"), s.data.assign(y=np.r_[100, s.data.y[1:]]), seed=1)


def five_imputations(s):
    rng, is_seen = np.random.default_rng(1), np.arange(s.n) % 5 > 0
    tables = [s.data.assign(x0=s.data.x0.where(is_seen, rng.normal(size=s.n))) for _ in range(5)]
    return call(g.gdpar, s.formula(), tables, family="poisson", seed=1)


CUSTOM = {
    "name": "weibull",
    "link": "log",
    "did_holds": True,
    "did_condition": None,
    "stan_loglik_block": "target += weibull_lpdf(y_real[i] | phi[1], exp(eta[i]));",
    "stan_log_lik_block": "log_lik[i] = weibull_lpdf(y_real[i] | phi[1], exp(eta[i]));",
    "stan_y_pred_block": "y_pred[i] = weibull_rng(phi[1], exp(eta[i]));",
    "y_type": "real",
    "did_reference": None,
}
PLACE = ["east", "north"]
WRITTEN = g.gdpar_prior(coefs={"a[x0]": "student_t(3, 0, 1, lb=0)", "Intercept": "normal(0, 2)"})
HORSESHOE = g.gdpar_prior(shrink={"a": "horseshoe", "a[x0]": None})

# Each entry prepares a call, which alone is timed. A label defaults to the function's name.
FITTING = [
    lambda s: s.on_counts(g.gdpar),
    ("gdpar, groups", lambda s: s.on_counts(g.gdpar, group="~ site")),
    ("gdpar, 5 imputations", five_imputations),
    ("gdpar, priors by label", lambda s: s.on_counts(g.gdpar, prior=WRITTEN)),
    ("gdpar, horseshoe", lambda s: s.on_counts(g.gdpar, prior=HORSESHOE)),
    ("gdpar, no intercept", lambda s: call(g.gdpar, s.formula("y") + " - 1", s.data, seed=1)),
    ("gdpar, NUTS", lambda s: s.on_counts(g.gdpar, sampler="nuts")),
    ("gdpar, wide logistic", wide_logistic),
    ("gdpar, many outcomes", many_outcomes),
    ("gdpar, vcm", lambda s: call(g.gdpar, "y ~ s(x0) + s(x1)", s.data, path="vcm", seed=1)),
    ("gdpar, 2 networks", lambda s: s.train),
    lambda s: s.on_counts(g.gdpar_eb),
    ("gdpar_sampler, 100 sweeps", lambda s: call(sweeps, s)),
    lambda s: call(g.draw_latents, "probit", s.data.x0, s.binary, rng=1),
    lambda s: call(g.working_response, "probit", s.data.y - 1, s.binary),
    ("validate_composition", lambda s: call(validate_normal, s)),
]
RESULTS = [
    ("fit.summary", lambda s: s.grouped.summary),
    ("fit.coef", lambda s: s.grouped.coef),
    ("fit.predict", lambda s: call(s.fit.predict, type="response")),
    ("fit.predict, quantiles", lambda s: call(s.fit.predict, s.data, summary="quantiles")),
    ("fit.log_lik", lambda s: s.fit.log_lik),
    ("fit.residuals", lambda s: s.fit.residuals),
    ("fit.bayes_r2", lambda s: s.fit.bayes_r2),
    ("fit.decompose", lambda s: s.fit.decompose),
    ("fit.conditional_effects", lambda s: call(s.fit.conditional_effects, "x0")),
    ("fit.contrasts", lambda s: call(s.fit.contrasts, "x0", [0, 1])),
    ("fit.slopes", lambda s: call(s.fit.slopes, "x0")),
    ("fit.ratios", lambda s: s.grouped.ratios),
    ("fit.hypothesis", lambda s: call(s.grouped.hypothesis, "-Intercept / a[x0] < a[x1]")),
    ("fit.average_predictions", lambda s: call(s.grouped.average_predictions, by="site")),
    (
        "fit.average_predictions, over groups",
        lambda s: call(s.grouped.average_predictions, groups="average"),
    ),
    ("fit.predict, typical group", lambda s: call(s.grouped.predict, s.data, groups="zero")),
    (
        "fit.contrasts, pairwise ratios",
        lambda s: call(s.fit.contrasts, "x0", [0, 1, 2], pairwise=True, comparison="ratio"),
    ),
    ("fit.plot_conditional_effects", lambda s: call(s.fit.plot_conditional_effects, "x0")),
    ("gdpar_snapshot_fit, a bridge", lambda s: call(g.gdpar_snapshot_fit, s.bridge)),
    ("fit.pp_check", lambda s: s.fit.pp_check),
    ("fit.plot_coefficients", lambda s: s.fit.plot_coefficients),
    ("fit.plot_trace", lambda s: s.fit.plot_trace),
    ("fit.to_arviz", lambda s: s.grouped.to_arviz),
    ("fit.update", lambda s: call(s.fit.update, seed=2)),
    ("fit.save", lambda s: call(s.grouped.save, s.folder / "fit.npz")),
    lambda s: call(g.load_fit, s.file("fit.npz", s.grouped.save)),
    lambda s: call(g.diagnostics, s.grouped),
    lambda s: call(g.preflight_global_decision, s.grouped.parametrization.report),
    lambda s: call(g.preflight_per_dim, s.grouped.parametrization.report),
    lambda s: call(g.gdpar_posterior_predict, s.fit),
    lambda s: s.on_counts(g.gdpar_prior_predict),
    lambda s: call(g.gdpar_prior_table, s.formula(), s.data, family="poisson"),
    lambda s: call(g.gdpar_stan_code, s.formula(), s.data, family="poisson"),
    ("fit.prior_sensitivity", lambda s: s.fit.prior_sensitivity),
    lambda s: call(g.gdpar_snapshot_fit, s.grouped),
    lambda s: call(g.load_snapshot, s.file("snapshot.json", s.snapshot.save)),
    lambda s: call(g.gdpar_golden_compare, s.snapshot, s.snapshot),
]
CHECKING = [
    lambda s: call(g.gdpar_loo, s.fit),
    ("gdpar_loo, by group", lambda s: call(g.gdpar_loo, s.grouped, by="site")),
    ("gdpar_loo, a far row", lambda s: call(g.gdpar_loo, with_far_row(s))),
    (
        "gdpar_dependence_robust, clusters",
        lambda s: call(g.gdpar_dependence_robust, s.fit, cluster=s.data.site, n_jobs=1, seed=1),
    ),
    lambda s: call(g.gdpar_kfold, s.fit, n_jobs=1, seed=1),
    lambda s: call(g.gdpar_compare, {"one": s.loo, "other": s.loo}),
    lambda s: call(g.gdpar_dharma_object, s.fit, seed=1),
    lambda s: call(g.gdpar_compare_eb_fb, s.eb, s.fit),
    lambda s: call(g.gdpar_ksd_joint, s.eb, s.fit, seed=1),
    lambda s: call(g.gdpar_bvm_check, s.fit),
    lambda s: call(g.gdpar_contraction_diagnostic, s.fit, n_jobs=1, seed=1),
    ("gdpar_sbc, 40 trials", lambda s: s.on_normal(g.gdpar_sbc, n_sims=40, cores=1)),
    lambda s: call(g.gdpar_validity, s.fit, time=np.arange(s.n), seed=1),
    (
        "gdpar_compare_paths, 2 folds",
        lambda s: call(g.gdpar_compare_paths, s.fit, s.hyper, folds=2, n_jobs=1, seed=1),
    ),
    lambda s: call(g.gdpar_dependence_diagnostic, s.fit),
    lambda s: call(g.gdpar_spatial_dependence_diagnostic, s.fit, s.data[PLACE], seed=1),
    lambda s: call(g.gdpar_dependence_robust, s.fit, n_jobs=1, seed=1),
    lambda s: call(g.gdpar_spatial_dependence_robust, s.fit, s.data, PLACE, n_jobs=1, seed=1),
]
CAUSAL = [
    lambda s: call(g.gdpar_causal_bridge, *s.arms),
    ("bridge.summary, subgroups", lambda s: call(s.bridge.summary, by=s.data.site)),
    ("bridge.plot", lambda s: call(s.bridge.plot, "x0")),
    (
        "gdpar_compare_meta_learners, 50 trees",
        lambda s: call(g.gdpar_compare_meta_learners, s.bridge, [g.gdpar_adapter_grf(50)], seed=1),
    ),
    lambda s: call(g.gdpar_meta_learner_adapter, "means", mean_difference),
    lambda s: call(g.is_gdpar_meta_learner_adapter, s.data),
    lambda s: call(g.gdpar_adapter_econml),
    lambda s: call(g.gdpar_adapter_grf),
]
GEOMETRY = [
    lambda s: call(g.gdpar_geom_target, **s.functions),
    lambda s: call(g.gdpar_geom_metric_euclidean, M=np.eye(s.dim)),
    lambda s: s.on_target(g.gdpar_geom_metric_riemannian, fisher=s.fisher),
    lambda s: s.on_target(g.gdpar_geom_metric_relativistic, fisher=s.fisher),
    lambda s: s.on_target(g.gdpar_geom_metric_subriemannian, fisher=s.fisher),
    lambda s: s.on_target(g.gdpar_geom_metric_gp_fisher, fisher=s.fisher, sites=s.sites),
    lambda s: s.on_target(g.gdpar_geom_fisher_simulator),
    lambda s: s.on_target(g.gdpar_geom_hmc, seed=1),
    lambda s: s.on_target(g.gdpar_geom_reservoir, seed=1),
    (
        "gdpar_geom_rmhmc_adaptive, at most 10 dimensions",
        lambda s: replace(s, dim=min(s.dim, 10)).on_target(
            g.gdpar_geom_rmhmc_adaptive, fisher=s.fisher, seed=1
        ),
    ),
    lambda s: s.on_target(g.gdpar_geom_laplace, seed=1),
    lambda s: s.on_target(g.gdpar_geometry_diagnostic),
    lambda s: s.on_target(g.gdpar_geom_orchestrate),
    lambda s: call(g.gdpar_geom_bridge, s.fit),
    lambda s: s.on_counts(g.gdpar_geom_fit),
    lambda s: call(g.gdpar_geometry_suite),
    lambda s: call(g.gdpar_geometry_thresholds),
    lambda s: call(g.gdpar_geom_orchestrate_budget),
    lambda s: call(g.gdpar_geom_orchestrate_criteria),
]
DECLARING = [
    lambda s: call(g.gdpar_check_identifiability, s.fit.amm, s.data),
    lambda s: call(g.gdpar_family, "zinb"),
    lambda s: call(g.gdpar_family_multi, "poisson", s.dim),
    lambda s: call(g.gdpar_family_custom, **CUSTOM),
    lambda s: call(g.gdpar_family_custom_K, "loc_scale", "lognormal_loc_scale"),
    lambda s: call(g.gdpar_prior, theta_ref="normal(0, 1)"),
    lambda s: call(g.W_basis, "bspline", df=s.k + 3, boundary_knots=(-3, 3)),
    lambda s: call(g.as_per_k, g.W_basis(degree=2, p=s.dim)),
    lambda s: call(g.gdpar_bf, f"y ~ {s.terms}", f"sigma ~ {s.terms}"),
    lambda s: call(g.gdpar_formula_set, mu=f"y ~ {s.terms}"),
    lambda s: call(g.amm_spec, a=f"~ {s.terms}", b="~ z"),
    lambda s: call(g.dimwise, a=f"~ {s.terms}"),
    lambda s: call(g.override, g.dimwise(), s.dim, a=f"~ {s.terms}"),
    lambda s: call(g.amm_build, s.dim),
    lambda s: call(g.amm_set_a, s.builder, 1, f"~ {s.terms}"),
    lambda s: call(g.amm_set_b, s.builder, 1, f"~ {s.terms}"),
    lambda s: call(g.amm_set_a_uniform, s.builder, f"~ {s.terms}"),
    lambda s: call(g.amm_set_b_uniform, s.builder, f"~ {s.terms}"),
    lambda s: call(g.amm_set_W, s.builder, g.W_basis(degree=2)),
    lambda s: call(g.amm_set_x_vars, s.builder, s.terms.split(" + ")),
    lambda s: call(g.as_amm_spec, s.builder),
    lambda s: call(g.amm_save_spec, s.spec, s.folder / "spec"),
    lambda s: call(g.amm_load_spec, s.file("spec", call(g.amm_save_spec, s.spec))),
    lambda s: call(g.iid, "site"),
    lambda s: call(g.ar1, "site"),
    lambda s: call(g.rw1, "site"),
    lambda s: call(g.rw2, "site"),
    lambda s: call(g.icar, "site", s.chain),
    lambda s: call(g.bym2, "site", s.chain),
    lambda s: call(g.tgmrf, lambda t: np.exp(t[0]) * sparse.eye_array(s.n), np.sum, [0.0]),
]


def labelled(entry) -> tuple[str, Callable]:
    """An entry without a label is named for the first public function that its code mentions."""
    if isinstance(entry, tuple):
        return entry
    return next(name for name in entry.__code__.co_names if name in g.__all__), entry


ENTRIES = dict(map(labelled, FITTING + RESULTS + CHECKING + CAUSAL + GEOMETRY + DECLARING))


def untimed() -> list[str]:
    """The public functions without an entry."""
    timed = {label.split(",")[0] for label in ENTRIES}
    return [
        name for name in g.__all__ if inspect.isfunction(getattr(g, name)) and name not in timed
    ]


def seconds(job: Callable, cap: float) -> float:
    """The CPU time of ``job``, or infinity if it had to be stopped."""
    start = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, cap)
    try:
        job()
        return time.process_time() - start
    except KeyboardInterrupt:
        if signal.getitimer(signal.ITIMER_PROF)[0]:  # the user's, not the timer's
            raise
        return np.inf
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        plt.close("all")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression to find in the labels")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--cap", type=float, default=60, help="CPU seconds allowed for a call")
    options = parser.parse_args()
    if missing := untimed():
        sys.exit(f"No entry times {', '.join(missing)}.")
    matplotlib.use("Agg")
    warnings.simplefilter("ignore", g.GdparWarning)
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    print(f"| Call | {' | '.join(options.sizes)} |\n|---|{'---|' * len(options.sizes)}")
    stopped = False
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        inputs = [Inputs(*SIZES[size], Path(folder)) for size in options.sizes]
        for label in filter(re.compile(options.only).search, ENTRIES):
            times = []
            for job in map(ENTRIES[label], inputs):
                first = seconds(job, options.cap)
                again = not times and first < REPEAT_BELOW
                times.append(seconds(job, options.cap) if again else first)
            stopped |= np.inf in times
            cells = (f"{t:.3f}" if t < np.inf else f"over {options.cap:g}" for t in times)
            print(f"| `{label}` | {' | '.join(cells)} |", flush=True)
    return int(stopped)


if __name__ == "__main__":
    sys.exit(main())
