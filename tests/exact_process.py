"""The exact Gaussian process under gp()'s priors, by dense algebra and quadrature."""

import numpy as np
from scipy import stats

KERNELS = {
    "exp_quad": lambda r: np.exp(-(r**2) / 2),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
}


def covariance(cov, one, other, lengths):
    gaps = (one[:, None] - other[None]) / lengths
    return KERNELS[cov](np.linalg.norm(gaps, axis=2))


def exact_posterior(fit, cov, x, y, new, draws=400):
    """The mean and sd of the predictor at ``new``, and of the log hyperparameters.

    The fit lends its priors, and a Student t around its draws for importance sampling.
    """
    model = fit.problem.model
    (reference, *_), blocks = model.blocks, [b for b in model.blocks[1:] if b.prior]
    own = fit.posterior.values[[block.start for block in blocks]]
    proposal = stats.multivariate_t(own.mean(axis=1), 1.3 * np.cov(own), df=6, seed=0)
    points = proposal.rvs(draws)
    centre, sd = reference.prior.distribution.args
    logs = sum(b.prior.logpdf(at) for b, at in zip(blocks, points.T, strict=True))
    logs, moments = logs - proposal.logpdf(points), []
    for k, (noise, sigma, *lengths) in enumerate(np.exp(points)):
        inner, cross = (sd**2 + sigma**2 * covariance(cov, x, z, lengths) for z in (x, new))
        root = np.linalg.cholesky(inner + noise**2 * np.eye(len(y)))
        solved = np.linalg.solve(root, np.c_[y - centre, cross])
        logs[k] -= np.log(root.diagonal()).sum() + solved[:, 0] @ solved[:, 0] / 2
        mean = centre + solved[:, 0] @ solved[:, 1:]
        square = mean**2 + sd**2 + sigma**2 - (solved[:, 1:] ** 2).sum(axis=0)
        moments.append([np.r_[mean, points[k]], np.r_[square, points[k] ** 2]])
    mean, square = np.average(moments, axis=0, weights=np.exp(logs - logs.max()))
    return mean, np.sqrt(square - mean**2), own
