"""Values as they are spelled in labels and messages."""

import datetime
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np


def label(value: Any) -> str:
    """One spelling for a value, whichever type holds it: 3, 3.0 and "3" are the same level."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def listing(items: Iterable[Any], total: int, most: int = 5) -> str:
    shown = (repr(item) if isinstance(item, str) else str(item) for item in islice(items, most))
    return ", ".join(text[:80] for text in shown) + (", ..." if total > most else "")
