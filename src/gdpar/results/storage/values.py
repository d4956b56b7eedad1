"""Arguments and reports as JSON and arrays. Only the types listed here are ever built."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.data import report
from gdpar.data.storage import pack_index, pack_table, unpack_index, unpack_table
from gdpar.errors import GdparInputError
from gdpar.families.base import Family
from gdpar.families.links import LINKS
from gdpar.families.resolve import MultiFamily, family_from_state
from gdpar.families.slots import ParamSpec
from gdpar.spec.amm import AmmSpec, Components
from gdpar.spec.basis import WBasis
from gdpar.spec.formula_set import FormulaSet
from gdpar.spec.prior import Prior
from gdpar.terms.fields.declare import field_from_state
from gdpar.terms.fields.latent import Latent

Arrays = dict[str, Array]

# Dataclasses that are stored field by field. The keys are part of the file format.
RECORDS: dict[str, type] = {
    "amm": AmmSpec,
    "components": Components,
    "formula_set": FormulaSet,
    "multi_family": MultiFamily,
    "identifiability": report.IdentifiabilityReport,
    "gram_test": report.GramTest,
    "direction": report.Direction,
    "coordinate_test": report.CoordinateTest,
    "coordinate_tests": report.CoordinateTests,
    "family_check": report.FamilyCheck,
}
# Classes with a `to_state` method, and what reverses it.
STATES: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "family": (Family, family_from_state),
    "prior": (Prior, Prior.from_state),
    "basis": (WBasis, WBasis.from_state),
    "latent": (Latent, field_from_state),
}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def encode(value: Any, arrays: Arrays) -> Any:
    """``value`` as a JSON scalar, a list or ``{kind: content}``; its bulk goes in ``arrays``."""
    if value is None or isinstance(value, str | bool | float):
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if pd.api.types.is_number(value):
        return int(value) if isinstance(value, Integral) else float(value)
    if value is pd.NA:
        return None
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    for kind, (cls, _) in STATES.items():
        if isinstance(value, cls):
            return {kind: value.to_state()}
    for kind, cls in RECORDS.items():
        if type(value) is cls:
            return {kind: encode_fields(value, [field.name for field in fields(cls)], arrays)}
    return _encode_container(value, arrays)


def encode_fields(value: Any, names: Iterable[str], arrays: Arrays) -> dict[str, Any]:
    return {name: encode(getattr(value, name), arrays) for name in names}


def _encode_container(value: Any, arrays: Arrays) -> dict[str, Any]:
    if isinstance(value, tuple | range):
        return {"tuple": encode(list(value), arrays)}
    if isinstance(value, Mapping):
        return {"dict": [encode([key, item], arrays) for key, item in value.items()]}
    if isinstance(value, ParamSpec):
        return {"param_spec": {name: x for name, x in vars(value).items() if not callable(x)}}
    if isinstance(value, np.random.Generator):
        bits: Any = value.bit_generator
        return {"generator": encode([bits.state, getattr(bits.seed_seq, "state", {})], arrays)}
    if isinstance(value, pd.DataFrame):
        return {"table": pack_table(value, arrays)}
    if isinstance(value, pd.Series):
        cells = encode([value.name, value.to_numpy()], arrays)
        return {"series": [*cells, pack_index(value.index, arrays)]}
    if not pd.api.types.is_list_like(value):
        raise GdparInputError(f"A fit that holds a {type(value).__name__} cannot be saved.")
    array = np.asarray(value if hasattr(value, "__array__") else list(value))
    if array.dtype.hasobject:
        return {"cells": encode(array.tolist(), arrays)}
    arrays[key := f"value.{len(arrays)}"] = array
    return {"array": key}


def decode(stored: Any, arrays: Arrays) -> Any:
    """The inverse of `encode`. A vector of another library comes back as a NumPy array."""
    if isinstance(stored, list):
        return [decode(item, arrays) for item in stored]
    if not isinstance(stored, dict):
        return stored
    ((kind, content),) = stored.items()
    if kind in STATES:
        return STATES[kind][1](content)
    if kind in RECORDS:
        return RECORDS[kind](**decode_fields(content, arrays))
    return _CONTAINERS[kind](content, arrays)


def decode_fields(stored: Mapping[str, Any], arrays: Arrays) -> dict[str, Any]:
    return {name: decode(item, arrays) for name, item in stored.items()}


def _param_spec(content: dict[str, Any], _: Arrays) -> ParamSpec:
    link = LINKS[content["link"]]
    return ParamSpec(**content, linkfun=link.link, inv_link=link.inverse)


def _generator(content: list[Any], arrays: Arrays) -> np.random.Generator:
    state, sequence = decode(content, arrays)
    kinds = {name: getattr(np.random, name) for name in _BIT_GENERATORS}
    if sequence.get("pool_size", 0) > 1024:
        raise ValueError("the pool of its seed is too large")
    bits = kinds[state["bit_generator"]](np.random.SeedSequence(**sequence))
    bits.state = state
    return np.random.Generator(bits)


def _series(content: list[Any], arrays: Arrays) -> pd.Series:
    name, cells = decode(content[:2], arrays)
    return pd.Series(cells, index=unpack_index(content[2], arrays), name=name)


_CONTAINERS: dict[str, Callable[[Any, Arrays], Any]] = {
    "tuple": lambda content, arrays: tuple(decode(content, arrays)),
    "dict": lambda content, arrays: dict(decode(content, arrays)),
    "cells": lambda content, arrays: np.array(decode(content, arrays), dtype=object),
    "array": lambda content, arrays: arrays[content],
    "table": unpack_table,
    "series": _series,
    "param_spec": _param_spec,
    "generator": _generator,
}
