"""Eight targets, each with one known difficulty, in NumPy and in Stan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.display import Displayed, View
from gdpar._util.stantext import snippet
from gdpar.geometry.target import MAX_DIM, Field, Target, indexed

REMEDIES = {
    "isotropic": ("euclidean_diagonal", 0),
    "anisotropic": ("euclidean_dense", 1),
    "funnel": ("riemannian", 3),
    "heavy_tails": ("finsler_relativistic", 4),
    "quasi_deterministic": ("sub_riemannian", 5),
    "multimodal": ("tempering", 6),
    "boundary": ("boundary_reparam", 6),
    "flat_direction": ("reparam_eliminate", -1),
}


def _target(
    dim: int, log_prob: Field, gradient: Field, names: tuple[str, ...] = (), **more: Any
) -> Target:
    def on_arrays(field: Field) -> Field:
        return lambda theta: field(np.asarray(theta))

    names = names or indexed("theta", dim)
    return Target(on_arrays(log_prob), on_arrays(gradient), dim, names, **more)


def _normal(precisions: Array) -> Target:
    slopes = -precisions
    return _target(len(slopes), lambda t: np.square(t) @ slopes / 2, lambda t: t * slopes)


def _isotropic(dim: int, n: int, delta: float) -> Target:
    return _normal(np.ones(dim))


def _anisotropic(dim: int, n: int, delta: float) -> Target:
    return _normal(delta ** -np.linspace(0, 1, dim))


def _quasi_deterministic(dim: int, n: int, delta: float) -> Target:
    return _normal(np.r_[1.0, np.full(dim - 1, n)])


def _funnel(dim: int, n: int, delta: float) -> Target:
    def log_prob(t: Array) -> Array:
        v, x = t[..., 0], t[..., 1:]
        return -(v**2 / delta**2 + (dim - 1) * v + np.exp(-v) * np.vecdot(x, x)) / 2

    def gradient(t: Array) -> Array:
        grad = t * -np.exp(-t[..., :1])
        grad[..., 0] = (np.vecdot(grad[..., 1:], t[..., 1:]) + (dim - 1)) / -2 - t[
            ..., 0
        ] / delta**2
        return grad

    return _target(dim, log_prob, gradient, ("v", *indexed("x", dim - 1)))


def _heavy_tails(dim: int, n: int, delta: float) -> Target:
    return _target(
        dim,
        lambda t: -(delta + 1) / 2 * np.log1p(t**2 / delta).sum(axis=-1),
        lambda t: -(delta + 1) * t / (delta + t**2),
    )


def _multimodal(dim: int, n: int, delta: float) -> Target:
    def log_prob(t: Array) -> Array:
        along = delta * t.sum(axis=-1)
        return np.logaddexp(along, -along) - np.log(2) - (np.vecdot(t, t) + dim * delta**2) / 2

    return _target(dim, log_prob, lambda t: delta * np.tanh(delta * t.sum(-1, keepdims=True)) - t)


def _boundary(dim: int, n: int, delta: float) -> Target:
    names = indexed("z", dim - 1)

    def log_prob(t: Array) -> Array:
        phi, z = t[..., 0], t[..., 1:]
        return delta * log_expit(phi) + log_expit(-phi) - np.vecdot(z, z) / 2

    def gradient(t: Array) -> Array:
        grad = t * -1.0
        grad[..., 0] = delta - (delta + 1) * expit(t[..., 0])
        return grad

    def constrain(t: Array) -> pd.DataFrame:
        return pd.DataFrame(np.c_[expit(t[:, 0]), t[:, 1:]], columns=["b", *names])

    return _target(dim, log_prob, gradient, ("phi_b", *names), constrain=constrain)


def _flat_direction(dim: int, n: int, delta: float) -> Target:
    return _target(
        dim,
        lambda t: -(t.sum(axis=-1) ** 2 + np.vecdot(t, t) / delta**2) / 2,
        lambda t: -t.sum(axis=-1, keepdims=True) - t / delta**2,
        ("a", "b", *indexed("c", dim - 2)),
    )


@dataclass(frozen=True, eq=False)
class SuiteEntry(Displayed):
    """A family of targets with a known pathology. Without a ``dim``, the difficulty is that.

    ``id`` and ``label`` name it. It has the ``pathology`` in the parameters ``culprit``, which may
    have ``bounds``, and ``geometry_remedy`` cures it. `make` calls ``build``, by default at
    ``default_n`` and ``default_difficulty``. The diagnostic tries the sizes ``n_grid``, and
    ``difficulty_scales_with_n`` says whether they matter.
    """

    id: str
    label: str
    build: Callable[[int, int, float], Target]
    dim: int | None
    default_difficulty: float
    culprit: tuple[str, ...] = ()
    bounds: dict[str, tuple[float, float]] | None = None
    default_n: int = 1
    n_grid: tuple[int, ...] = (1, 4, 16)
    difficulty_scales_with_n: bool = False

    @property
    def pathology(self) -> str:
        return self.id[3:]

    @property
    def geometry_remedy(self) -> str:
        return REMEDIES[self.pathology][0]

    def make(
        self, n: int | None = None, difficulty: float | None = None, dim: int | None = None
    ) -> Target:
        """The target at the data size ``n``, a ``difficulty`` and a ``dim``, or at its own."""
        n = checks.count("n", self.default_n if n is None else n)
        delta = self.default_difficulty if difficulty is None else difficulty
        delta = checks.above("difficulty", delta)
        if dim is None:
            dim = self.dim or checks.count("difficulty", difficulty or delta, high=MAX_DIM)
        else:
            dim = checks.count("dim", dim, low=2, high=MAX_DIM)
        code = snippet(f"geometry/{self.pathology}")
        data = {"d": dim, "n": n, "delta": delta}
        return replace(self.build(dim, n, delta), stan_code=code, stan_data=data)

    def _view(self) -> View:
        names = ("label", "geometry_remedy", "default_difficulty", "default_n", "n_grid")
        return View(f"Suite entry {self.id}", {name: getattr(self, name) for name in names})


def gdpar_geometry_suite(which: str | Sequence[str] | None = None) -> dict[str, SuiteEntry]:
    """Targets whose geometry is known, by id.

    Parameters
    ----------
    which
        The ids wanted, such as ``"G2_funnel"``; all eight by default.
    """
    entries = [
        SuiteEntry("G0_isotropic", "Standard normal", _isotropic, None, 5),
        SuiteEntry("G1_anisotropic", "Normal with unequal scales", _anisotropic, 5, 100),
        SuiteEntry("G2_funnel", "Neal's funnel", _funnel, 10, 3, ("v",)),
        SuiteEntry("G3_heavy_tails", "Independent Student t", _heavy_tails, 5, 2),
        SuiteEntry(
            "G4_quasi_deterministic",
            "Canyon that narrows with n",
            _quasi_deterministic,
            None,
            5,
            default_n=100,
            n_grid=(10, 100, 1000),
            difficulty_scales_with_n=True,
        ),
        SuiteEntry("G5_multimodal", "Two separated normals", _multimodal, 3, 4),
        SuiteEntry(
            "G6_boundary", "Mass piled on a bound", _boundary, 4, 0.3, ("b",), {"b": (0, 1)}
        ),
        SuiteEntry("G7_flat_direction", "Only a sum is known", _flat_direction, 2, 100, ("a", "b")),
    ]
    suite = {entry.id: entry for entry in entries}
    if which is None:
        return suite
    ids = np.atleast_1d(np.asarray(which, dtype=object))
    return {name: suite[name] for name in (checks.choice("which", i, suite) for i in ids)}
