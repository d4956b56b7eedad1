"""The built-in fields, as users declare them, and the ``latent(...)`` terms that name them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.text import label, listing
from gdpar.errors import GdparInputError
from gdpar.spec.distributions import parse_distribution
from gdpar.spec.tree import Node, refuse
from gdpar.terms.fields.custom import Tgmrf
from gdpar.terms.fields.latent import IN_TIME, ON_GRAPH, Latent

_GRAPH = "a dict from each region to its neighbours, or a symmetric matrix of 0 and 1"


def _declared(kind: str, index: Any, sigma_prior: Any, **options: Any) -> Latent:
    if not isinstance(index, str):
        checks.reject("time" if kind == "ar1" else "index", index, "the name of a column")
    if sigma_prior is not None and parse_distribution(sigma_prior, "sigma_prior").support[1] <= 0:
        checks.reject("sigma_prior", sigma_prior, "a distribution with mass above 0")
    return Latent(kind, index, sigma_prior=sigma_prior, **options)


def iid(index: str, *, sigma_prior: str | None = None) -> Latent:
    """Independent effects N(0, σ²): a second, nested or crossed grouping.

    Parameters
    ----------
    index
        The column of levels.
    sigma_prior
        Such as ``"normal(0, 2)"``, taken literally. The default is ``student_t(3, 0, 1)``, in units
        of the outcome's spread.
    """
    return _declared("iid", index, sigma_prior)


def ar1(time: str, by: str | None = None, *, sigma_prior: str | None = None) -> Latent:
    """A stationary autoregression with standard deviation σ and lag-one correlation ρ.

    Parameters
    ----------
    time
        A column of numbers or dates on a regular grid. Gaps become unobserved nodes.
    by
        A column whose levels are independent series with the same σ and ρ.
    sigma_prior
        As for `iid`.
    """
    if not isinstance(by, str | None):
        checks.reject("by", by, "the name of a column")
    return _declared("ar1", time, sigma_prior, by=by)


def rw1(index: str, cyclic: bool = False, *, sigma_prior: str | None = None) -> Latent:
    """A random walk that sums to 0, scaled so that σ is a node's typical standard deviation.

    Parameters
    ----------
    index
        A column of numbers or dates on a regular grid. Gaps become unobserved nodes.
    cyclic
        Let the first node follow the last.
    sigma_prior
        As for `iid`.
    """
    return _declared("rw1", index, sigma_prior, cyclic=checks.flag("cyclic", cyclic))


def rw2(index: str, cyclic: bool = False, *, sigma_prior: str | None = None) -> Latent:
    """A smooth curve whose slope is a random walk, scaled like `rw1`.

    Parameters
    ----------
    index
        A column of numbers on a regular grid. Unless ``cyclic``, the field has no linear trend, and
        this column is added to the terms of a.
    cyclic
        Let the first node follow the last.
    sigma_prior
        As for `iid`.
    """
    return _declared("rw2", index, sigma_prior, cyclic=checks.flag("cyclic", cyclic))


def icar(index: str, graph: Any, *, sigma_prior: str | None = None) -> Latent:
    """Regions that resemble their neighbours. Each connected part sums to 0; islands are `iid`.

    Parameters
    ----------
    index
        The column of regions.
    graph
        A dict from each region to its neighbours; or a symmetric matrix of 0 and 1, either a data
        frame labelled by region or a dense or sparse array for regions counted from 0.
    sigma_prior
        As for `iid`.
    """
    return _declared("icar", index, sigma_prior, **_read_graph(graph))


def bym2(index: str, graph: Any, *, sigma_prior: str | None = None) -> Latent:
    """The sum of an `icar` field, with the share φ of the variance σ², and an `iid` field.

    Parameters
    ----------
    index
        The column of regions.
    graph
        As for `icar`.
    sigma_prior
        As for `iid`.
    """
    return _declared("bym2", index, sigma_prior, **_read_graph(graph))


def _read_graph(graph: Any) -> dict[str, Any]:
    regions, pairs = _from_lists(graph) if isinstance(graph, Mapping) else _from_matrix(graph)
    if len(set(regions)) < len(regions):
        raise GdparInputError("`graph` lists a region twice. Merge the two.", argument="graph")
    if one_way := sorted((i, j) for i, j in pairs if (j, i) not in pairs):
        first, second = (regions[i] for i in one_way[0])
        raise GdparInputError(
            f"In `graph`, {second!r} is a neighbour of {first!r} but not the other way round. "
            "List each pair of neighbours in both directions.",
            argument="graph",
        )
    if not (edges := tuple(sorted((i, j) for i, j in pairs if i < j))):
        raise GdparInputError("`graph` has no neighbours. Use iid().", argument="graph")
    return {"regions": regions, "edges": edges}


def _from_lists(graph: Mapping[Any, Any]) -> tuple[tuple[str, ...], set[tuple[int, int]]]:
    if not all(map(pd.api.types.is_list_like, graph.values())):
        checks.reject("graph", graph, _GRAPH)
    regions = tuple(map(label, graph))
    position = {region: i for i, region in enumerate(regions)}
    named = [(i, label(other)) for i, others in enumerate(graph.values()) for other in others]
    if unknown := sorted({other for _, other in named if other not in position}):
        raise GdparInputError(
            f"`graph` has the neighbours {listing(unknown, len(unknown))}, which are not among "
            "its keys. Give every region an entry.",
            argument="graph",
        )
    return regions, {(i, position[other]) for i, other in named}


def _from_matrix(graph: Any) -> tuple[tuple[str, ...], set[tuple[int, int]]]:
    from scipy import sparse

    regions = None
    if isinstance(graph, pd.DataFrame):
        regions, names = tuple(map(label, graph.index)), list(map(label, graph.columns))
        if sorted(regions) != sorted(names):
            checks.reject("graph", graph, "a table with the same regions as its index and columns")
        graph = graph.iloc[:, list(map({n: j for j, n in enumerate(names)}.__getitem__, regions))]
    try:
        matrix = sparse.coo_array(graph if sparse.issparse(graph) else np.asarray(graph, float))
    except (TypeError, ValueError):
        checks.reject("graph", graph, _GRAPH)
    matrix = matrix.astype(float)
    matrix.eliminate_zeros()
    if matrix.shape != (matrix.shape[0],) * 2 or (matrix.data != 1).any():
        checks.reject("graph", graph, _GRAPH)
    pairs = set(zip(matrix.row.tolist(), matrix.col.tolist(), strict=True))
    return regions or tuple(map(str, range(matrix.shape[0]))), pairs


def resolve_term(node: Node, latents: Mapping[str, Latent]) -> tuple[str, Latent]:
    """The name and field of ``latent(node)``: a key of ``latents``, or a call such as iid(g)."""
    text = node.text
    if node.kind == "column":
        if node.value not in latents:
            raise GdparInputError(
                f"The formula has latent({text}), but `latents` has no {node.value!r}."
                f"{checks.suggestion(node.value, list(latents))} Pass "
                f"latents={{{node.value!r}: gdpar.iid(...)}}, or write latent(iid({text})).",
                argument="latents",
            )
        return node.value, latents[node.value]
    makers: dict[Any, Any] = {"iid": iid, "ar1": ar1, "rw1": rw1, "rw2": rw2}
    simple = all(argument.kind in ("column", "literal") for argument in node.args)
    if node.kind != "call" or node.value not in makers or not simple:
        refuse(
            f"latent({text})",
            "it takes iid(), ar1(), rw1() or rw2() of a column, or a name in `latents`.",
        )
    given = list(zip(node.keywords, (argument.value for argument in node.args), strict=True))
    try:
        declared = makers[node.value](
            *(value for key, value in given if not key), **{k: value for k, value in given if k}
        )
    except TypeError as error:
        refuse(f"latent({text})", f"{error}.")
    return f"{declared.kind}({','.join(declared.columns)})", declared


def field_from_state(state: Mapping[str, Any]) -> Latent:
    """The inverse of `Latent.to_state`."""
    if checks.choice("kind", state["kind"], ("iid", *IN_TIME, *ON_GRAPH, "tgmrf")) == "tgmrf":
        return Tgmrf.restored(state)
    graph = {"regions": tuple(state["regions"]), "edges": tuple(map(tuple, state["edges"]))}
    return Latent(**{**state, **graph})
