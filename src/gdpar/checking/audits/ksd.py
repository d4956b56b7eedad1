"""`gdpar_ksd_joint`: a kernel Stein discrepancy, and where it falls among those of full Bayes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar._util.threads import single_blas_thread
from gdpar.checking.audits import plots
from gdpar.checking.audits.pairs import chosen, draws_of, effective, is_lower_level, require_pair
from gdpar.errors import GdparInputError
from gdpar.estimators.empirical.fit import EBFit
from gdpar.results.fit import Fit
from gdpar.results.plots.canvas import spaced

BETA = -0.5
MOST_DRAWS = 4000  # the work grows with their square
BLOCK_CELLS = 1 << 14
NULL_SPLITS = 199
MOST_HELD_OUT, FEWEST_HELD_OUT = 1000, 10
ALARM = 0.01


@dataclass(frozen=True)
class BaseKernel:
    """The base kernel: (h + r)^beta for "imq", exp(−r / 2h) for "rbf"; r is a squared distance."""

    name: str
    h: float
    beta: float

    def stein_mean(self, x: Array, score: Array) -> float:
        """The V-statistic of points (n, d) at which the target has this ``score``."""
        (n, d), h, beta = x.shape, self.h, self.beta
        x = x - x.mean(axis=0)  # only differences matter, and this keeps them accurate
        norms, own, ones = np.square(x).sum(axis=1), (score * x).sum(axis=1), np.ones(n)
        # r and c = (s(x) − s(y))·(x − y) + d, each as one matrix product.
        r_left, r_right = np.c_[x, norms, ones], np.c_[-2 * x, ones, norms]
        c_left, c_right = np.c_[score, x, own, ones], np.c_[-x, -score, ones, own + d]
        total, step = 0.0, max(BLOCK_CELLS // n, 1)
        for at in range(0, n, step):
            rows, later = slice(at, at + step), slice(at, None)
            r = np.maximum(r_left[rows] @ r_right[later].T, 0)
            c, scores = c_left[rows] @ c_right[later].T, score[rows] @ score[later].T
            if self.name == "rbf":
                stein = np.exp(r / (-2 * h)) * (scores + (c - r / h) / h)
            else:
                inverse = 1 / (h + r)
                c += 2 * (beta - 1) * r * inverse
                stein = inverse**-beta * (scores - 2 * beta * c * inverse)
            total += 2 * stein.sum() - stein[:, :step].sum()  # the kernel is symmetric
        return float(total) / n**2


@dataclass(frozen=True, eq=False)
class KSDJoint(Displayed):
    """``ksd_value`` is R's statistic, which depends on the units and has no natural zero.

    ``ksd_whitened`` is free of units. ``null_distribution`` holds its values for as many full-Bayes
    draws, held out from the target, and ``p_value`` is the share at least as large. ``ksd_squared``
    is the square of ``ksd_value``, and ``warnings`` says what may explain a difference.

    ``n_eb_draws`` and ``n_fb_draws`` count the draws behind ``ksd_value``, and ``n_held_out`` those
    behind each whitened value. The target is the normal with the mean ``target_mu`` and the
    covariance ``target_Sigma``, over the ``n_dim`` parameters ``vars``. ``kernel``, ``bandwidth``,
    ``bandwidth_value``, ``beta`` and ``ess_weighted`` are the settings used; with the last,
    ``thinned_to`` is the number of draws kept.
    """

    ksd_squared: float
    ksd_whitened: float
    null_distribution: Array = field(repr=False)
    kernel: str
    bandwidth: str
    bandwidth_value: float
    beta: float
    n_eb_draws: int
    n_fb_draws: int
    n_held_out: int
    target_mu: pd.Series
    target_Sigma: pd.DataFrame
    ess_weighted: bool
    thinned_to: int | None
    warnings: tuple[str, ...]

    @property
    def ksd_value(self) -> float:
        return max(self.ksd_squared, 0.0) ** 0.5

    @property
    def vars(self) -> tuple[str, ...]:
        return tuple(self.target_mu.index)

    @property
    def n_dim(self) -> int:
        return len(self.target_mu)

    @property
    def p_value(self) -> float:
        larger = int((self.null_distribution >= self.ksd_whitened).sum())
        return (1 + larger) / (1 + len(self.null_distribution))

    @property
    def flagged(self) -> bool:
        """Whether the joint distributions differ, at the 1% level."""
        return self.p_value <= ALARM

    def summary(self) -> dict[str, Any]:
        """The statistics, the median and 95% point of the null values, and the verdict."""
        median, high = np.quantile(self.null_distribution, [0.5, 0.95]).tolist()
        names = ("p_value", "flagged", "ksd_value", "kernel", "n_dim", "n_held_out")
        null = {"ksd_whitened": self.ksd_whitened, "null_median": median, "null_q95": high}
        return null | {name: getattr(self, name) for name in names}

    plot = plots.plot_ksd

    def _view(self) -> View:
        return View("Joint kernel Stein discrepancy", self.summary(), notes=self.warnings)


def gdpar_ksd_joint(
    eb_fit: EBFit,
    fb_fit: Fit,
    kernel: str = "imq",
    bandwidth: str = "median",
    bandwidth_value: float | None = None,
    beta: float = BETA,
    ess_weighted: bool = False,
    seed: Seed = None,
) -> KSDJoint:
    """Test whether coefficients, scales and dispersions have one joint distribution in both fits.

    The target is the normal with the mean and covariance of the full-Bayes draws.

    Parameters
    ----------
    eb_fit
        The result of `gdpar_eb`.
    fb_fit
        The result of `gdpar` for the same model and data.
    kernel
        ``"imq"`` (inverse multiquadric) or ``"rbf"``.
    bandwidth
        ``"median"`` for the median squared distance between full-Bayes draws, or ``"fixed"``.
    bandwidth_value
        The fixed bandwidth; 1 unless given.
    beta
        The exponent of the ``"imq"`` kernel, between −1 and 0.
    ess_weighted
        Subsample both fits to the smallest effective size for ``ksd_value``. The whitened statistic
        is always thinned.
    seed
        A whole number or NumPy generator, to repeat the subsamples.
    """
    fixed = _check_kernel(kernel, bandwidth, bandwidth_value, beta)
    weighted, generator = checks.flag("ess_weighted", ess_weighted), checks.generator(seed)
    notes, labels = require_pair(eb_fit, fb_fit), chosen(eb_fit, is_lower_level)
    if not labels:
        raise GdparInputError("The model has only references, which gdpar_compare_eb_fb compares.")
    samples = [draws_of(fit, labels).T for fit in (eb_fit, fb_fit)]
    sizes = [min(max(int(effective(f, labels).min()), 2), MOST_DRAWS) for f in (eb_fit, fb_fit)]
    if weighted:
        eb, fb = (generator.choice(x, min(sizes), replace=False) for x in samples)
    else:
        eb, fb = (x[spaced(len(x), MOST_DRAWS)] for x in samples)
    free = [_unconstrained(f, labels, x) for f, x in zip((eb_fit, fb_fit), samples, strict=True)]
    thinned = [x[spaced(len(x), size)] for x, size in zip(free, sizes, strict=True)]
    with single_blas_thread():
        base = BaseKernel(kernel, fixed or median_bandwidth(fb), beta)
        squared, mean, covariance = raw_statistic(eb, fb, base)
        whitened, null, held = _calibrated(thinned[0], thinned[1], kernel, fixed, beta, generator)
    return KSDJoint(
        squared,
        whitened,
        null,
        kernel,
        bandwidth,
        base.h,
        beta if kernel == "imq" else np.nan,
        len(eb),
        len(fb),
        held,
        pd.Series(mean, index=labels),
        pd.DataFrame(covariance, index=labels, columns=labels),
        weighted,
        min(sizes) if weighted else None,
        notes,
    )


def _check_kernel(kernel: Any, bandwidth: Any, value: Any, beta: Any) -> float | None:
    """The fixed bandwidth, if there is one."""
    checks.choice("kernel", kernel, ("imq", "rbf"))
    if not -1 < checks.number("beta", beta) < 0:
        checks.reject("beta", beta, "strictly between -1 and 0")
    if kernel == "rbf" and beta != BETA:
        checks.reject("beta", beta, 'left out with kernel="rbf", which has no exponent')
    if checks.choice("bandwidth", bandwidth, ("median", "fixed")) == "median":
        if value is not None:
            checks.reject("bandwidth_value", value, 'None unless bandwidth="fixed"')
        return None
    return 1.0 if value is None else checks.above("bandwidth_value", value)


def median_bandwidth(draws: Array) -> float:
    from scipy.spatial.distance import pdist

    return float(np.median(pdist(draws, "sqeuclidean"), overwrite_input=True)) or 1.0


def raw_statistic(eb: Array, fb: Array, kernel: BaseKernel) -> tuple[float, Array, Array]:
    """The squared discrepancy of ``eb`` from the normal fitted to ``fb``, and that normal."""
    mean, covariance = fb.mean(axis=0), np.atleast_2d(np.cov(fb.T))
    try:
        root = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        covariance += max(1e-8, 1e-10 * covariance.diagonal().mean()) * np.eye(len(mean))
        root = np.linalg.cholesky(covariance)
    score = np.linalg.solve(root.T, np.linalg.solve(root, (mean - eb).T)).T
    return kernel.stein_mean(eb, score), mean, covariance


def _unconstrained(fit: Fit, labels: list[str], draws: Array) -> Array:
    """Scales and constant slots on their link scales, where they are nearer to normal."""
    draws, blocks = draws.copy(), fit.problem.model.blocks
    for block in blocks:
        if block.role in ("scale", "constant") and block.label in labels:
            draws[:, labels.index(block.label)] = fit.posterior.values[block.start]
    return draws


def _calibrated(
    eb: Array, fb: Array, name: str, h: float | None, beta: float, generator: np.random.Generator
) -> tuple[float, Array, int]:
    """The whitened statistic, its null values, and the number of draws behind each."""
    held = min(len(eb), len(fb) // 4, MOST_HELD_OUT)
    if held < FEWEST_HELD_OUT or len(fb) - held < 2 * fb.shape[1]:
        raise GdparInputError(
            f"The fits have {len(eb)} and {len(fb)} effective draws, too few to judge "
            f"{fb.shape[1]} parameters jointly. Raise `iter_sampling`."
        )

    def whiten(points: Array, target: Array) -> Array:
        root = np.linalg.cholesky(np.atleast_2d(np.cov(target.T)))
        return np.linalg.solve(root, (points - target.mean(axis=0)).T).T

    kernel = BaseKernel(name, h or median_bandwidth(whiten(fb[spaced(len(fb), 1000)], fb)), beta)
    values = []
    for split in range(NULL_SPLITS + 1):
        shuffled = generator.permutation(fb)
        points = shuffled[:held] if split else generator.choice(eb, held, replace=False)
        z = whiten(points, shuffled[held:])
        values.append(max(kernel.stein_mean(z, -z), 0.0) ** 0.5)
    return values[0], np.array(values[1:]), held
