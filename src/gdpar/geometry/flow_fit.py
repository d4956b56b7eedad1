"""Learning a `Flow` from draws and their gradients, one layer at a time.

A layer is found by maximum likelihood and refined by matching gradients. The second fit needs no
converged chains: a funnel is recovered exactly from draws that never entered its neck.
"""

import numpy as np

from gdpar.arrays import Array
from gdpar.geometry.adaptation import matrix_power
from gdpar.geometry.flow import Affine, Bend, Flow, Layer, Tails
from gdpar.geometry.hmc import Tick

MAX_BENDS = 4
EXACT = 1e-3  # a mismatch of gradients, for each coordinate, that is not worth another layer
GAIN = 0.75  # a layer must cut the mismatch to this share
TAIL_GAIN = 0.03  # the log likelihood that a heavy tail must add to each draw


def fit_flow(theta: Array, grad: Array, tick: Tick) -> Flow:
    """The flow for points (n, dim) with the gradients ``grad``."""
    layers: list[Layer] = []
    with np.errstate(all="ignore"):
        for _ in range(MAX_BENDS if theta.shape[1] > 1 else 0):
            if not (found := _next_bend(theta, grad, tick)).layers:
                break
            theta = found.inverse(theta)
            grad = found.forward(theta)[2](grad)
            layers += found.layers
        return Flow((*layers, *_tails(theta)))


def _next_bend(theta: Array, grad: Array, tick: Tick) -> Flow:
    centre, spread, dim = theta.mean(axis=0), theta.std(axis=0), theta.shape[1]
    root = spread[:, None] * matrix_power(np.corrcoef(theta.T), 0.5)
    y, h = Affine(centre, root).inverse(theta), grad @ root
    if not (np.isfinite(y).all() and np.isfinite(h).all()):
        return Flow()
    plain = np.vstack([np.eye(dim), np.zeros((5, dim))])
    straight, _ = _minimise(plain, y, h, 60, tick, bend=False)
    if straight < EXACT:
        return Flow()
    tries = []
    for direction in _drivers(y, h):
        start = plain.copy()
        start[:dim] = np.linalg.qr(np.c_[direction, np.eye(dim)])[0].T
        likely = _minimise(start, y, None, 80, tick)[1]
        tries.append(_minimise(likely, y, h, 30, tick))
    mismatch, best = min(tries, key=lambda found: found[0])
    for _ in range(3):
        # Starting afresh in the coordinates just found keeps the search well scaled.
        inverse = np.linalg.inv(best[:dim])
        y, h = y @ best[:dim].T + best[dim], h @ inverse
        root = root @ inverse
        centre = centre - root @ best[dim]
        if mismatch < 1e-3 * EXACT or mismatch > straight:
            break
        mismatch, best = _minimise(np.vstack([plain[: dim + 1], best[-4:]]), y, h, 200, tick)
    else:
        root = root @ np.linalg.inv(best[:dim])
        centre = centre - root @ best[dim]
    return Flow((Affine(centre, root), Bend(*best[-4:])) if mismatch < GAIN * straight else ())


def _drivers(y: Array, h: Array) -> list[Array]:
    """Directions that may set the scale or the centre of the rest, in whitened draws."""
    sizes = [np.log(np.vecdot(x, x) + 1e-300) for x in (h, y)]
    trends = [(size - size.mean()) @ y for size in sizes]
    # The direction whose square best predicts the other coordinates.
    clipped = np.clip(y, -3, 3)
    arcs = np.linalg.eigh(clipped.T @ np.square(clipped @ clipped.T) @ clipped)[1]
    return [*trends, *arcs.T[-2:]]


def _minimise(
    start: Array, y: Array, h: Array | None, iterations: int, tick: Tick, bend: bool = True
) -> tuple[float, Array]:
    from scipy.optimize import minimize

    free = np.ones_like(start)
    free[-4:, : 1 if bend else None] = 0
    worst = loss(start, y, h)[0]

    def objective(flat: Array) -> tuple[float, Array]:
        tick()
        value, slope = loss(flat.reshape(start.shape), y, h)
        if np.isfinite(value) and np.isfinite(slope).all():
            return value, (slope * free).ravel()
        return worst + abs(worst) + 1, np.zeros(start.size)

    options = {"maxiter": iterations, "maxcor": 30, "ftol": 1e-10, "gtol": 1e-8}
    found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return float(np.nan_to_num(found.fun, nan=np.inf)), found.x.reshape(start.shape)


def loss(parameters: Array, points: Array, grads: Array | None) -> tuple[float, Array]:
    """How far z is from a standard normal, with the gradient in ``parameters``.

    Their rows are a matrix and an offset, which map ``points`` to the image of a `Bend`, and then
    its four vectors. Without ``grads`` the loss is minus the log likelihood. With them it is the
    mean of log(1 + mean square of ∇log p(z) + z), a Fisher divergence that outliers cannot rule.
    """
    (n, dim), matrix = points.shape, parameters[:-5]
    offset, slope, kink, shift, arc = parameters[-5:]
    sign, logdet = np.linalg.slogdet(matrix)
    if not sign:
        return np.inf, parameters
    inverse, y = np.linalg.inv(matrix), points @ matrix.T + offset
    u = y[:, 0]
    radius, square = np.hypot(u, 1), u * u
    log_scale, rate = (
        np.outer(u, slope) + np.outer(radius, kink),
        slope + np.outer(u / radius, kink),
    )
    scale, spread = np.exp(log_scale), y - np.outer(square, arc)
    z = spread / scale - shift
    # Each d_x is n times the derivative of the loss in x.
    if grads is None:
        value = (np.vdot(z, z) / 2 + log_scale.sum()) / n - logdet
        d_z, d_log_scale, d_spread, d_u = z, np.ones_like(z), 0.0, np.zeros(n)
        d_rate, d_arc, d_matrix = np.zeros_like(z), 0.0, -n * inverse.T
    else:
        h = grads @ inverse
        gap, lever = h * scale + z, h * spread + 1
        gap[:, 0] += np.vecdot(rate, lever) + 2 * u * (h @ arc)
        size = 1 + np.vecdot(gap, gap) / dim
        value, d_z = np.log(size).mean(), gap * (2 / dim / size[:, None])
        first = d_z[:, :1]
        d_log_scale, d_spread, d_rate = d_z * h * scale, first * rate * h, first * lever
        d_u, d_arc = 2 * first[:, 0] * (h @ arc), 2 * (first[:, 0] * u) @ h
        d_h = d_z * scale + first * (rate * spread + 2 * np.outer(u, arc))
        d_matrix = -h.T @ d_h @ inverse.T
    d_log_scale, d_y = d_log_scale - d_z * (z + shift), d_spread + d_z / scale
    d_u += np.vecdot(d_log_scale, rate) + d_rate @ kink / radius**3 - 2 * u * (d_y @ arc)
    d_slope, d_kink = u @ d_log_scale + d_rate.sum(0), radius @ d_log_scale + u / radius @ d_rate
    d_arc = d_arc - square @ d_y
    d_y[:, 0] += d_u
    rows = [d_matrix + d_y.T @ points, d_y.sum(0), d_slope, d_kink, -d_z.sum(0), d_arc]
    return float(value), np.vstack(rows) / n


def _tails(theta: Array) -> tuple[Layer, ...]:
    """For each coordinate, the most likely of a few rates of `Tails`."""
    centre = np.median(theta, axis=0)
    spread = 1.5 * np.median(np.abs(theta - centre), axis=0)
    x, rates = (theta - centre) / spread, np.array([1e-3, 0.5, 1.0, 1.5])
    costs = np.array(
        [np.log((np.arcsinh(r * x) / r).std(0)) + np.log(np.hypot(r * x, 1)).mean(0) for r in rates]
    )
    costs[0] -= TAIL_GAIN
    if not np.isfinite(costs).all() or not (best := costs.argmin(axis=0)).any():
        return ()
    return Affine(centre, np.diag(spread)), Tails(rates[best])
