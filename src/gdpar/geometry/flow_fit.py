"""Learning a `Flow` from draws and their gradients, one layer at a time.

A layer is found by maximum likelihood and refined by matching gradients. The second fit needs no
converged chains, and holds at any points, so it also learns the neck that no chain entered.
"""

import numpy as np

from gdpar._util.arrays import Array
from gdpar.geometry.adaptation import matrix_power
from gdpar.geometry.flow import Affine, Bend, Flow, Layer, Tails
from gdpar.geometry.hmc import Tick
from gdpar.geometry.target import Target

MAX_BENDS = 4
EXACT = 1e-3  # a mismatch of gradients, for each coordinate, that is not worth another layer
GAIN = 0.75  # a layer must cut the mismatch to this share
LIKELIHOOD_GAIN = 0.03  # and it must add this to the log likelihood of each draw
RESTARTS = 12
DEPTHS = (0, 2, 4, 7, 10)  # by how much the neck's log width falls beyond the draws
NECK_FIT = 0.05  # the largest mismatch at which a neck counts as a cone
RIDGE = 0.05

# The last rows of the parameters, and those that two simpler layers hold at zero.
Rows = tuple[int, ...]
SLOPE, KINK, SHIFT, ARC = range(-4, 0)
FLAT, CONE = (SLOPE, KINK, SHIFT, ARC), (KINK, ARC)


def fit_flow(target: Target, theta: Array, tick: Tick, bends: bool = True) -> Flow:
    """The flow for draws (n, dim) of ``target``; without ``bends`` it only lightens the tails."""
    layers: list[Layer] = []
    drivers: list[Array] = []
    with np.errstate(all="ignore"):
        for _ in range(MAX_BENDS if bends and theta.shape[1] > 1 else 0):
            if not (found := _next_bend(target, theta, tick)).layers:
                break
            z = found.inverse(theta)
            # A second bend along the same direction would trade the neck's fit for the mouth's.
            if any(abs(np.corrcoef(z[:, 0], earlier)[0, 1]) > 0.5 for earlier in drivers):
                break
            target, theta, drivers = found.pull_back(target), z, [*drivers, z[:, 0]]
            layers += found.layers
        return Flow((*layers, *_tails(theta)))


def _next_bend(target: Target, theta: Array, tick: Tick) -> Flow:
    centre, spread, dim = theta.mean(axis=0), theta.std(axis=0), theta.shape[1]
    if not spread.all():
        return Flow()
    whitening = Affine(centre, spread[:, None] * matrix_power(np.corrcoef(theta.T), 0.5))
    target, y = Flow((whitening,)).pull_back(target), whitening.inverse(theta)
    h = target.grad_log_prob(y)
    if not (np.isfinite(y).all() and np.isfinite(h).all()):
        return Flow()
    plain = np.vstack([np.eye(dim), np.zeros((5, dim))])
    straight, _ = _minimise(plain, y, h, 30, tick, FLAT)
    if straight < EXACT:
        return Flow()
    tries = []
    for direction in _drivers(y, h):
        start = plain.copy()
        start[:dim] = np.linalg.qr(np.c_[direction, np.eye(dim)])[0].T
        tries.append(_minimise(start, y, None, 25, tick))
    cost, best = _converge(min(tries, key=lambda found: found[0])[1], y, None, tick)
    # Half a unit for each new parameter is what chance gives, in about n/4 independent draws.
    if dim / 2 - cost < LIKELIHOOD_GAIN + 8 * dim / len(y):
        return Flow()
    mismatch, best = _converge(best, y, h, tick)
    if not mismatch < GAIN * straight:
        return Flow()
    return _as_flow(_fit_neck(target, best, y, h, tick), whitening)


def _fit_neck(target: Target, best: Array, y: Array, h: Array, tick: Tick) -> Array:
    """Refit a funnel as a cone, on its narrow side and ever further beyond the draws.

    A misfit in the mouth costs a little speed, but one in the neck shuts the chains out.
    """
    cone = best.copy()
    cone[ARC] = cone[KINK] = 0
    cone = _converge(cone, y, h, tick, CONE)[1]
    z, slope = _as_flow(cone).inverse(y), cone[SLOPE]
    if np.abs(slope).max() * z[:, 0].std() < 0.2:
        return best
    narrow = y[(z[:, 0] - np.median(z[:, 0])) * slope.sum() < 0]
    for depth in DEPTHS:
        z = _as_flow(cone).inverse(narrow)
        z[:, 0] -= np.sign(slope.sum()) * depth / np.abs(cone[SLOPE]).max()
        points = np.vstack([narrow[::8], _as_flow(cone).forward(z)[0]])
        grads = target.grad_log_prob(points)
        if not np.isfinite(grads).all():
            break
        mismatch, cone = _converge(cone, points, grads, tick, CONE, 0.0)
        if not mismatch < NECK_FIT:
            break
        if mismatch < loss(best, points, grads, 0.0)[0]:
            best = cone
    return best


def _as_flow(parameters: Array, outer: Affine | None = None) -> Flow:
    root = np.linalg.inv(parameters[:-5])
    centre = -root @ parameters[-5]
    if outer is not None:
        centre, root = outer.forward(centre)[0], outer.root @ root
    return Flow((Affine(centre, root), Bend(*parameters[-4:])))


def _drivers(y: Array, h: Array) -> list[Array]:
    """Directions that may set the scale or the centre of the rest, in whitened draws."""
    sizes = [np.log(np.vecdot(x, x) + 1e-300) for x in (h, y)]
    trends = [(size - size.mean()) @ y for size in sizes]
    # The direction whose square best predicts the other coordinates.
    clipped = np.clip(y, -3, 3)
    arcs = np.linalg.eigh(clipped.T @ np.square(clipped @ clipped.T) @ clipped)[1]
    return [*trends, *arcs.T[-2:]]


def _converge(
    best: Array, y: Array, h: Array | None, tick: Tick, fixed: Rows = (), along: float = 1.0
) -> tuple[float, Array]:
    """Each restart rescales the search to the point that it has reached."""
    value = np.inf
    for _ in range(RESTARTS):
        last, (value, best) = value, _minimise(best, y, h, 40, tick, fixed, along)
        if last - value < (0.01 if h is None else 0.03 * value + 1e-5 * EXACT):
            break
    return value, best


def _minimise(
    start: Array,
    y: Array,
    h: Array | None,
    iterations: int,
    tick: Tick,
    fixed: Rows = (),
    along: float = 1.0,
) -> tuple[float, Array]:
    from scipy.optimize import minimize

    free = np.ones_like(start)
    free[SLOPE:, 0] = free[list(fixed)] = 0
    dim, worst, roots = y.shape[1], loss(start, y, h, along)[0], _preconditioners(start, y, fixed)

    def by_coordinate(parameters: Array) -> Array:
        return np.hstack([parameters[:dim], parameters[dim:].T])

    def moved(flat: Array) -> Array:
        change = (roots @ flat.reshape(dim, -1, 1))[..., 0]
        return start + free * np.vstack([change[:, :dim], change[:, dim:].T])

    def objective(flat: Array) -> tuple[float, Array]:
        tick()
        value, slope = loss(moved(flat), y, h, along)
        if np.isfinite(value) and np.isfinite(slope).all():
            return value, (by_coordinate(slope * free)[:, None] @ roots).ravel()
        return worst + abs(worst) + 1, np.zeros(start.size)

    options = {"maxiter": iterations, "maxcor": 20, "ftol": 1e-10, "gtol": 1e-8}
    found = minimize(objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    return float(np.nan_to_num(found.fun, nan=np.inf)), moved(found.x)


def _preconditioners(parameters: Array, points: Array, fixed: Rows) -> Array:
    """For each coordinate, the changes in its parameters that move z by about 1.

    A draw deep in a neck is many times more sensitive than one in the mouth.
    """
    (n, dim), (offset, slope, kink, _, arc) = points.shape, parameters[-5:]
    y = points @ parameters[:dim].T + offset
    u, ones, roots = y[:, :1], np.ones((n, 1)), []
    scale = np.exp(u * slope + np.hypot(u, 1) * kink)
    for i in range(dim):
        own = scale[:, i : i + 1]
        size = (y[:, i : i + 1] - u**2 * arc[i]) / own
        rows = np.hstack(
            [points / own, 1 / own, -size * u, -size * np.hypot(u, 1), -ones, -(u**2) / own]
        )
        rows[:, list(fixed)] = 0
        if not i:
            rows[:, -4:] = 0
            rows *= np.sqrt(1 + 2 * np.vdot(slope, slope))
        gram = np.nan_to_num(rows.T @ rows / n, posinf=0, neginf=0)
        roots.append(matrix_power(gram + RIDGE * np.eye(dim + 5), -0.5))
    return np.array(roots)


def loss(
    parameters: Array, points: Array, grads: Array | None, along: float = 1.0
) -> tuple[float, Array]:
    """How far z is from a standard normal, with the gradient in ``parameters``.

    Their rows are a matrix and an offset, which map ``points`` to the image of a `Bend`, and then
    its four vectors. Without ``grads`` the loss is minus the log likelihood. With them it is the
    mean of log(1 + mean square of ∇log p(z) + z), a Fisher divergence that outliers cannot rule.
    An ``along`` of 0 leaves out the first coordinate, whose own distribution is then free.
    """
    (n, dim), matrix = points.shape, parameters[:-5]
    offset, slope, kink, shift, arc = parameters[-5:]
    sign, logdet = np.linalg.slogdet(matrix)
    if not sign:
        return np.inf, parameters
    inverse, y = np.linalg.inv(matrix), points @ matrix.T + offset
    u = y[:, 0]
    radius, square = np.hypot(u, 1), u * u
    log_scale = np.outer(u, slope) + np.outer(radius, kink)
    rate = slope + np.outer(u / radius, kink)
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
        gap[:, 0] *= along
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
    costs[0] -= LIKELIHOOD_GAIN
    if not np.isfinite(costs).all() or not (best := costs.argmin(axis=0)).any():
        return ()
    return Affine(centre, np.diag(spread)), Tails(rates[best])
