"""`tgmrf`: a field whose sparse precision the user writes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.display import View
from gdpar.errors import GdparInputError, GdparUnsupportedFeatureError
from gdpar.linalg.cells import Cells
from gdpar.terms.fields.latent import Latent
from gdpar.terms.fields.structures import Structure

ASYMMETRY = 1e-10


@dataclass(frozen=True, eq=False, repr=False)
class Tgmrf(Latent):
    """The result of `tgmrf`. In a loaded fit, only its sizes, names and ``obs_idx`` remain.

    ``Q``, ``prior``, ``init``, ``mu``, ``graph``, ``bounds``, ``constraints`` and ``name`` are the
    arguments, and ``pattern`` marks the cells that Q fills. The field has ``n_latent`` nodes and
    the ``theta_dim`` parameters ``theta_names``.
    """

    init: Array = field(default_factory=lambda: np.empty(0))
    theta_names: tuple[str, ...] = ()
    n_latent: int = 0
    obs_idx: Any = None
    name: str | None = None
    Q: Any = None
    prior: Any = None
    mu: Any = None
    graph: Any = None
    pattern: Any = None
    bounds: tuple[Array, Array] | None = None
    constraints: Array | None = None

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def theta_dim(self) -> int:
        return len(self.init)

    def to_state(self) -> dict[str, Any]:
        """What can be stored without code."""
        state = {name: getattr(self, name) for name in ("kind", "index", "n_latent", "name")}
        state["init"] = list(map(list, zip(self.theta_names, self.init.tolist(), strict=True)))
        return state | {"obs_idx": np.asarray(self.obs_idx).tolist()}

    @classmethod
    def restored(cls, state: Mapping[str, Any]) -> "Tgmrf":
        names, init = zip(*state["init"], strict=True)
        return cls(**{**state, "theta_names": names, "init": np.array(init, dtype=float)})

    def require_functions(self) -> None:
        if self.Q is None:
            raise GdparUnsupportedFeatureError(
                "A saved fit holds the draws of a tgmrf() field but not its functions, which this "
                "needs. Fit it again with fit.update(latents={...})."
            )

    def bound(self, name: str, table: pd.DataFrame) -> tuple["Tgmrf", pd.DataFrame]:
        """This field with a column of nodes, which is added to the table if need be."""
        self.require_functions()
        if self.index is not None:
            return self, table
        column = f"(node of {name})"
        if column not in table.columns:  # a fit's own data have it
            nodes = np.arange(self.n_latent) if self.obs_idx is None else self.obs_idx
            if len(nodes) != len(table):
                raise GdparInputError(
                    f"The field {name!r} gives the nodes of {len(nodes):,} rows, but the data have "
                    f"{len(table):,}. Pass `obs_idx` with one node for each row, or a column name.",
                    argument="obs_idx",
                )
            table = table.assign(**{column: nodes})
        return replace(self, index=column), table

    def require_nodes(self, table: pd.DataFrame) -> None:
        if str(self.index).startswith("(node of ") and self.index not in table.columns:
            raise GdparInputError(
                f"The nodes of new rows are unknown. Give them the column {self.index!r}, or fit "
                "with `obs_idx` as the name of a column.",
                column=self.index,
            )

    @cached_property
    def _keys(self) -> Array:
        """Every cell that Q may fill, as its row times the size plus its column, in order."""
        self.require_functions()
        cells = (self.pattern if self.graph is None else self.graph).tocoo()
        return np.sort(cells.row.astype(np.intp) * self.n_latent + cells.col)

    @cached_property
    def structure(self) -> Structure:
        """Each lower cell is a piece, so that the factor has one pattern whatever θ is."""
        rows, columns = np.divmod(self._keys, self.n_latent)
        rows, columns = rows[rows >= columns], columns[rows >= columns]
        cells = Cells(rows, columns, np.ones(len(rows)), np.arange(len(rows)))
        orthonormal = None if self.constraints is None else np.linalg.qr(self.constraints.T)[0].T
        return Structure(self.n_latent, cells, orthonormal)

    def precision(self, theta: Array) -> Array:
        """The weights of the `structure`."""
        known, size = self._keys, self.n_latent
        given = _entries(self.Q(theta.copy()), size)
        keys = given.row.astype(np.intp) * size + given.col
        at = np.minimum(np.searchsorted(known, keys), len(known) - 1)
        if (outside := (known[at] != keys) & (given.data != 0)).any():
            row, column = divmod(int(keys[outside][0]), size)
            raise GdparInputError(
                f"At theta = {theta.tolist()}, Q fills the cell ({row}, {column}), outside its "
                "pattern. Pass a `graph` with every cell that Q can fill.",
                argument="graph",
            )
        values, (rows, columns, *_) = np.bincount(at, given.data, len(known)), self.structure.cells
        lower, upper = values[
            np.searchsorted(known, [rows * size + columns, columns * size + rows])
        ]
        if np.abs(lower - upper).max() > ASYMMETRY * np.abs(lower).max():
            raise GdparInputError(
                f"`Q` is not symmetric at theta = {theta.tolist()}.", argument="Q"
            )
        return lower

    def is_definite(self, theta: Array) -> bool:
        weights, cells = self.precision(theta), self.structure.cells
        with np.errstate(all="ignore"):
            factor = self.structure.factor(weights[:, None])
            draws = factor.colour(factor.noise(np.random.default_rng(0), 4))
            # Rounding can leave a singular matrix a tiny positive pivot, and so a huge variance.
            return bool((np.abs(draws.T) * weights[cells.rows == cells.columns] ** 0.5 < 1e6).all())

    def mean(self, theta: Array) -> Array:
        if self.mu is None:
            return np.zeros(self.n_latent)
        expected = f"a function that returns {self.n_latent:,} numbers"
        return _vector("mu", self.mu(theta.copy()), self.n_latent, expected)

    def log_prior(self, theta: Array) -> float:
        self.require_functions()
        value = _vector("prior", self.prior(theta.copy()), 1, "a function that returns one number")
        return float(value[0]) if np.isfinite(value[0]) else -np.inf

    def _view(self) -> View:
        fields = {"n_latent": self.n_latent, "theta": ", ".join(self.theta_names)}
        return View(f"Latent field {self.name or 'tgmrf'}", fields)


def tgmrf(
    Q: Callable[[Array], Any],
    prior: Callable[[Array], float],
    init: Any,
    mu: Callable[[Array], Any] | None = None,
    graph: Any = None,
    bounds: Any = None,
    obs_idx: Any = None,
    name: str | None = None,
    constraints: Any = None,
) -> Tgmrf:
    """A field z ~ N(mu(θ), Q(θ)⁻¹), for ``latents=``. θ is an array of unconstrained numbers.

    Parameters
    ----------
    Q
        From θ to a sparse, symmetric precision. Where it is indefinite, θ has no density.
    prior
        From θ to its log density.
    init
        A starting θ: a sequence, or a dict that also names the elements.
    mu
        From θ to the mean; 0 by default.
    graph
        A sparse matrix with every cell that Q can fill, if some are 0 at ``init``.
    bounds
        ``(lower, upper)``, each like θ. They limit ``method="laplace"``, but not MCMC.
    obs_idx
        Each row's node, counted from 0: a column name, which new data can then have too, or a
        vector. By default the rows are the nodes, in order.
    name
        Shown when the field is printed.
    constraints
        A matrix C of full row rank, for Cz = 0.
    """
    for argument, function in {"Q": Q, "prior": prior, "mu": Q if mu is None else mu}.items():
        checks.function(argument, function)
    if not isinstance(name, str | None):
        checks.reject("name", name, "text")
    names, start = _start(init)
    first = _entries(Q(start.copy()), None)
    size = first.shape[0]
    declared = Tgmrf(
        kind="tgmrf",
        index=obs_idx if isinstance(obs_idx, str) else None,
        Q=Q,
        prior=prior,
        mu=mu,
        name=name,
        init=start,
        theta_names=names,
        n_latent=size,
        obs_idx=obs_idx if isinstance(obs_idx, str | None) else _nodes(obs_idx, size),
        pattern=_pattern(first, size),
        graph=None if graph is None else _pattern(_entries(graph, size, "graph"), size),
        bounds=None if bounds is None else _bounds(bounds, start),
        constraints=None if constraints is None else _constraints(constraints, size),
    )
    _check_start(declared, first)
    return declared


def _check_start(declared: Tgmrf, first: Any) -> None:
    prior = np.array(declared.log_prior(declared.init))
    parts = {"Q": first.data, "prior": prior, "mu": declared.mean(declared.init)}
    for argument, values in parts.items():
        if not np.isfinite(values).all():
            raise GdparInputError(f"`{argument}` is not finite at `init`.", argument=argument)
    if not declared.is_definite(declared.init):
        raise GdparInputError(
            "`Q` is not positive definite at `init`. If it is singular by design, pass "
            "`constraints` that remove its null space.",
            argument="Q",
        )


def _vector(name: str, value: Any, size: int, expected: str) -> Array:
    """So many numbers, which need not be finite."""
    try:
        vector = np.atleast_1d(np.asarray(value, dtype=float))
    except (TypeError, ValueError):
        checks.reject(name, value, expected)
    if vector.shape != (size,):
        checks.reject(name, value, expected)
    return vector


def _start(init: Any) -> tuple[tuple[str, ...], Array]:
    expected, named = "a dict or sequence of finite numbers", isinstance(init, Mapping)
    given = list(init.values()) if named else init
    start = checks.numbers("init", given, expected, lambda own: own.ndim < 2).ravel()
    return tuple(map(str, init) if named else (f"theta{k + 1}" for k in range(len(start)))), start


def _entries(matrix: Any, size: int | None, name: str = "Q") -> Any:
    from scipy import sparse

    if not sparse.issparse(matrix) or matrix.shape != (size or matrix.shape[0] or 1,) * 2:
        shape = f"{size:,} by {size:,}" if size else "square"
        raise GdparInputError(
            f"`{name}` must give a {shape} matrix from scipy.sparse; got a "
            f"{type(matrix).__name__} of shape {getattr(matrix, 'shape', ())}.",
            argument=name,
        )
    return matrix.tocoo()


def _pattern(entries: Any, size: int) -> Any:
    from scipy import sparse

    filled = abs(sparse.csr_array(entries, dtype=float))
    pattern = sparse.csr_array(filled + filled.T + sparse.eye_array(size)).sign()
    pattern.eliminate_zeros()
    pattern.sort_indices()
    return pattern


def _nodes(obs_idx: Any, size: int) -> Array:
    expected = f"a column name, or whole numbers from 0 to {size - 1:,}"
    nodes = checks.numbers("obs_idx", obs_idx, expected, lambda own: own.ndim < 2).ravel()
    if not np.isin(nodes, np.arange(size)).all():
        checks.reject("obs_idx", obs_idx, expected)
    return nodes.astype(np.intp)


def _bounds(bounds: Any, start: Array) -> tuple[Array, Array]:
    expected = f"(lower, upper), each with {len(start)} numbers, around `init`"
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        checks.reject("bounds", bounds, expected)
    lower, upper = (_vector("bounds", side, len(start), expected) for side in bounds)
    if not ((lower < start) & (start < upper)).all():
        checks.reject("bounds", bounds, expected)
    return lower, upper


def _constraints(given: Any, size: int) -> Array:
    def fits(array: Array) -> bool:
        rows, *rest = (matrix := np.atleast_2d(array)).shape
        return rest == [size] and size > rows == np.linalg.matrix_rank(matrix)

    expected = f"a finite matrix of {size:,} columns and fewer rows, all independent"
    dense = given.toarray() if hasattr(given, "toarray") else given
    return np.atleast_2d(checks.numbers("constraints", dense, expected, fits))
