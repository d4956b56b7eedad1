"""Tables as JSON and plain arrays, so that loading them runs no code."""

import datetime
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array


def _store(values: Array, arrays: dict[str, Array]) -> str:
    key = f"design.{len(arrays)}"
    arrays[key] = values
    return key


def pack(values: Any, arrays: dict[str, Array]) -> dict[str, Any]:
    """Describe an index or a column in JSON, adding its bulk to ``arrays``."""
    if isinstance(values, pd.RangeIndex):
        return {"kind": "range", "range": [values.start, values.stop, values.step]}
    if isinstance(values, pd.MultiIndex):
        levels = [pack(values.get_level_values(i), arrays) for i in range(values.nlevels)]
        return {"kind": "multi", "levels": levels}
    dtype, array = values.dtype, values.array
    if isinstance(dtype, pd.CategoricalDtype):
        return {
            "kind": "category",
            "codes": _store(array.codes, arrays),
            "levels": pack(dtype.categories, arrays),
            "ordered": bool(dtype.ordered),
        }
    if isinstance(dtype, pd.IntervalDtype):
        sides = [pack(side, arrays) for side in (array.left, array.right)]
        return {"kind": "interval", "sides": sides, "closed": dtype.closed}
    if isinstance(dtype, pd.DatetimeTZDtype):
        moments = _store(array.tz_convert(None).to_numpy(), arrays)
        return {"kind": "zoned", "array": moments, "zone": str(dtype.tz)}
    if isinstance(dtype, pd.PeriodDtype):
        return {"kind": "period", "array": _store(array.asi8, arrays), "dtype": str(dtype)}
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return {"kind": "array", "array": _store(values.to_numpy(), arrays)}
    named = isinstance(dtype, pd.StringDtype) or dtype.kind in "biuf"
    cells = [_pack_cell(cell) for cell in values.tolist()]
    return {"kind": "cells", "cells": cells, "dtype": str(dtype) if named else "object"}


def _pack_cell(cell: Any) -> Any:
    cell = cell.item() if isinstance(cell, np.number | np.bool_) else cell
    if isinstance(cell, tuple):
        return [_pack_cell(part) for part in cell]
    if pd.isna(cell):
        return None
    if isinstance(cell, datetime.date):
        return {"moment" if isinstance(cell, datetime.datetime) else "day": cell.isoformat()}
    return cell if isinstance(cell, str | int | float) else str(cell)


def _unpack_cell(cell: Any) -> Any:
    if isinstance(cell, list):
        return tuple(map(_unpack_cell, cell))
    if isinstance(cell, dict):
        return pd.Timestamp(cell["day"]).date() if "day" in cell else pd.Timestamp(cell["moment"])
    return cell


def unpack(header: dict[str, Any], arrays: Any) -> pd.Index:
    """The inverse of :func:`pack`."""
    kind = header["kind"]
    if kind == "range":
        return pd.RangeIndex(*header["range"])
    if kind == "multi":
        return pd.MultiIndex.from_arrays([unpack(level, arrays) for level in header["levels"]])
    if kind == "category":
        levels = unpack(header["levels"], arrays)
        return pd.Index(
            pd.Categorical.from_codes(arrays[header["codes"]], levels, header["ordered"])
        )
    if kind == "interval":
        left, right = (unpack(side, arrays) for side in header["sides"])
        return pd.IntervalIndex.from_arrays(left, right, header["closed"])
    if kind == "cells":
        cells = list(map(_unpack_cell, header["cells"]))
        return pd.Index(cells, dtype=header["dtype"], tupleize_cols=False)
    array = arrays[header["array"]]
    if kind == "zoned":
        return pd.DatetimeIndex(array, tz="UTC").tz_convert(header["zone"])
    if kind == "period":
        return pd.Index(
            pd.arrays.PeriodArray(array, dtype=pd.api.types.pandas_dtype(header["dtype"]))
        )
    return pd.Index(array)


def pack_index(index: pd.Index, arrays: dict[str, Array]) -> dict[str, Any]:
    return {**pack(index, arrays), "names": [_pack_cell(name) for name in index.names]}


def unpack_index(header: dict[str, Any], arrays: Any) -> pd.Index:
    return unpack(header, arrays).set_names([_unpack_cell(name) for name in header["names"]])


def pack_table(table: pd.DataFrame, arrays: dict[str, Array]) -> dict[str, Any]:
    columns = [[name, pack(values, arrays)] for name, values in table.items()]
    return {"index": pack_index(table.index, arrays), "columns": columns}


def unpack_table(header: dict[str, Any], arrays: Any) -> pd.DataFrame:
    columns = {
        # An index cannot hold float16.
        name: arrays[own["array"]] if own["kind"] == "array" else unpack(own, arrays).array
        for name, own in header["columns"]
    }
    return pd.DataFrame(columns, index=unpack_index(header["index"], arrays))
