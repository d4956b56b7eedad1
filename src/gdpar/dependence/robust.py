"""Standard errors and intervals that allow for serial, spatial or clustered dependence."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Seed
from gdpar._util.display import View
from gdpar.dependence import sizes
from gdpar.dependence.blocks import SpaceBlocks, TimeBlocks
from gdpar.dependence.bootstrap import Bootstrap, Robust, size_rule
from gdpar.dependence.inputs import FitRows
from gdpar.dependence.timeline import Timeline
from gdpar.errors import GdparInputError
from gdpar.results.fit import Fit

MAX_CELLS = 300


@dataclass(frozen=True, eq=False)
class DependenceRobust(Robust):
    """A bootstrap of blocks of time. The method is "rate" also when "auto" could not decide.

    Blocks of the ``type`` have the length ``block_length``, chosen by ``block_length_method``. They
    lie in ``n_series`` series, in the order of the rows unless ``index_supplied``.
    """

    block_length: int
    block_length_method: str
    type: str
    n_series: int
    index_supplied: bool

    def _view(self) -> View:
        blocks = f"{self.type}, length {self.block_length} ({self.block_length_method})"
        return self._describe("Errors robust to serial dependence", blocks)


@dataclass(frozen=True, eq=False)
class ClusterRobust(Robust):
    """A bootstrap of ``n_clusters`` whole clusters. Without ``group=`` it reports ``Intercept``."""

    n_clusters: int

    def _view(self) -> View:
        return self._describe("Errors robust to clustering", f"{self.n_clusters:,} clusters")


@dataclass(frozen=True, eq=False)
class SpatialDependenceRobust(Robust):
    """A bootstrap of blocks of space. ``n_tiles`` counts the grid's cells that hold a point.

    The grid has ``block_size`` cells on each axis, chosen by ``block_size_method``. ``scheme`` and
    ``random_origin`` are the arguments.
    """

    block_size: int
    block_size_method: str
    scheme: str
    random_origin: bool
    n_tiles: int

    def _view(self) -> View:
        blocks = f"{self.scheme}, {self.block_size} per axis ({self.block_size_method})"
        return self._describe("Errors robust to spatial dependence", blocks)


def gdpar_dependence_robust(
    object: Fit,
    data: Any = None,
    index: Any = None,
    block_length: int | str | None = None,
    residual_type: str | None = None,
    randomize_seed: Seed = None,
    type: str = "moving",
    B: int = 199,
    level: float = 0.95,
    seed: Seed = None,
    iter_warmup: int | None = None,
    iter_sampling: int | None = None,
    chains: int | None = None,
    verbose: bool = True,
    *,
    series: Any = None,
    cluster: Any = None,
    refit: str = "auto",
    n_jobs: int | None = None,
    **sampling: Any,
) -> DependenceRobust | ClusterRobust:
    """Bootstrap a fit's coefficients by blocks of times, or by clusters. The estimates stay.

    Parameters
    ----------
    object
        A fit. If it pools imputations, each gets ``B`` resamples, and Rubin's rules join them.
    data
        The fit's table, needed only to look up columns that the model does not use.
    index
        Each row's time, as numbers, dates or a column name; the row order by default. Rows of one
        series that share a time are resampled together.
    block_length
        Times in a block: n^(1/3) by default, or ``"auto"`` for the rule of Politis and White on the
        rows' scores.
    residual_type
        Makes ``"auto"`` read these residuals in place of the scores.
    randomize_seed
        Repeats those residuals for a discrete outcome.
    type
        ``"moving"``, or ``"circular"`` for blocks that wrap round the end of a series.
    B
        The number of resamples.
    level
        The probability of the intervals.
    seed
        A whole number or NumPy generator, to repeat the result on any workers.
    iter_warmup
        For MCMC refits. Giving any sampler argument selects them.
    iter_sampling
        Draws per chain in MCMC refits; 500 unless given.
    chains
        Chains in MCMC refits; 2 unless given.
    verbose
        Show a progress bar for long work, and warn before ``"auto"`` starts many MCMC refits.
    series
        For a panel, each row's series, or a column name. No block crosses series.
    cluster
        In place of the arguments about time: each row's cluster, or a column name. Rows may depend
        on each other in any way within a cluster.
    refit
        ``"newton"`` finds each resample's mode, and ``"mcmc"`` its posterior mean. ``"auto"`` uses
        modes unless they disagree with the means on the full data.
    n_jobs
        How many processes share the resamples; -1 uses every core.
    sampling
        Other sampler arguments of `gdpar`, such as ``adapt_delta``.
    """
    sampling |= {"iter_warmup": iter_warmup, "iter_sampling": iter_sampling, "chains": chains}
    source = FitRows.pooling(object, data)
    bootstrap = Bootstrap.read(source, sampling, refit, B, level, seed, n_jobs, verbose)
    circular = checks.choice("type", type, ("moving", "circular")) == "circular"
    if cluster is not None:
        others = {"index": index, "series": series, "block_length": block_length}
        others |= {"residual_type": residual_type, "randomize_seed": randomize_seed}
        return _by_cluster(bootstrap, cluster, others | {"type": type if circular else None})
    timeline = Timeline.read(bootstrap.source, index, series)
    method = size_rule(
        "block_length", block_length, timeline.longest, residual_type, randomize_seed
    )
    length = checks.count("block_length", block_length) if method == "fixed" else None
    if method == "auto":
        scores = bootstrap.directions(residual_type, randomize_seed)
        length = sizes.automatic_length(scores, timeline)
    if length is None:
        length, method = min(sizes.default_length(timeline.n), timeline.longest), "rate"
    return DependenceRobust(
        block_length=length,
        block_length_method=method,
        type=type,
        n_series=len(timeline.lengths),
        index_supplied=index is not None,
        **bootstrap.run(TimeBlocks(timeline, length, circular)),
    )


def _by_cluster(bootstrap: Bootstrap, cluster: Any, others: dict[str, Any]) -> ClusterRobust:
    """A cluster is a series whose rows all share one time."""
    for name in (name for name, value in others.items() if value is not None):
        checks.reject(name, others[name], "left out with `cluster`, which resamples whole clusters")
    if isinstance(cluster, list | tuple) and len(cluster) == 2 != len(bootstrap.source.table):
        checks.reject("cluster", cluster, "one column; for nested clusters, the outer one")
    codes = bootstrap.source.labels("cluster", cluster)
    if not codes.any():
        checks.reject("cluster", cluster, "the labels of at least two clusters")
    scheme = TimeBlocks(Timeline.of(np.zeros_like(codes), codes), 1, False)
    found = replace(bootstrap, clusters=codes).run(scheme)
    return ClusterRobust(n_clusters=int(codes.max()) + 1, **found)


def gdpar_spatial_dependence_robust(
    object: Fit,
    data: Any = None,
    coords: Any = None,
    block_size: int | str | None = None,
    residual_type: str | None = None,
    randomize_seed: Seed = None,
    scheme: str = "tiled",
    random_origin: bool = True,
    B: int = 199,
    level: float = 0.95,
    seed: Seed = None,
    iter_warmup: int | None = None,
    iter_sampling: int | None = None,
    chains: int | None = None,
    verbose: bool = True,
    *,
    refit: str = "auto",
    n_jobs: int | None = None,
    **sampling: Any,
) -> SpatialDependenceRobust:
    """Bootstrap a fit's coefficients by blocks of nearby points. The estimates stay.

    Parameters
    ----------
    coords
        Planar coordinates: two column names, or two columns of numbers.
    block_size
        Cells per axis, so more means smaller blocks: n^(1/4) by default, or ``"auto"`` to compare
        several on the rows' scores.
    scheme
        ``"tiled"`` weights the cells of a grid, and ``"moving"`` overlapping boxes.
    random_origin
        Shift the grid of tiles at random in each resample.
    object
        As for `gdpar_dependence_robust`.
    data
        As for `gdpar_dependence_robust`.
    residual_type
        As for `gdpar_dependence_robust`.
    randomize_seed
        As for `gdpar_dependence_robust`.
    B
        As for `gdpar_dependence_robust`.
    level
        As for `gdpar_dependence_robust`.
    seed
        As for `gdpar_dependence_robust`.
    iter_warmup
        As for `gdpar_dependence_robust`.
    iter_sampling
        As for `gdpar_dependence_robust`.
    chains
        As for `gdpar_dependence_robust`.
    verbose
        As for `gdpar_dependence_robust`.
    refit
        As for `gdpar_dependence_robust`.
    n_jobs
        As for `gdpar_dependence_robust`.
    sampling
        As for `gdpar_dependence_robust`.
    """
    sampling |= {"iter_warmup": iter_warmup, "iter_sampling": iter_sampling, "chains": chains}
    source = FitRows.pooling(object, data)
    bootstrap = Bootstrap.read(source, sampling, refit, B, level, seed, n_jobs, verbose)
    moving = checks.choice("scheme", scheme, ("tiled", "moving")) == "moving"
    if not checks.flag("random_origin", random_origin) and moving:
        checks.reject("random_origin", random_origin, 'left out with scheme="moving"')
    places = bootstrap.source.coords(coords)
    if (np.ptp(places, axis=0) <= np.finfo(float).eps * np.abs(places).max(axis=0)).any():
        raise GdparInputError(
            "One of the `coords` is constant. For points on a line, pass the other as the "
            "`index` of gdpar_dependence_robust().",
            argument="coords",
        )
    blocks_of = partial(SpaceBlocks, places, moving=moving, random_origin=random_origin)
    method = size_rule("block_size", block_size, MAX_CELLS, residual_type, randomize_seed)
    cells = checks.count("block_size", block_size) if method == "fixed" else None
    if method == "auto":
        scores = bootstrap.directions(residual_type, randomize_seed)
        if residual_type is not None:  # residuals pull a level, and a trend along each axis
            trends = np.column_stack([np.ones(len(places)), places - places.mean(axis=0)])
            scores = np.hstack([trends * (r - r.mean())[:, None] for r in scores.T])
        cells = sizes.automatic_cells(scores, blocks_of, bootstrap.generator)
    if cells is None:
        cells, method = sizes.default_cells(len(places)), "rate"
    blocks = blocks_of(cells)
    return SpatialDependenceRobust(
        block_size=cells,
        block_size_method=method,
        scheme=scheme,
        random_origin=random_origin,
        n_tiles=blocks.n_tiles,
        **bootstrap.run(blocks),
    )
