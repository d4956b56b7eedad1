"""An .npz file of plain arrays and one JSON header, with a version and a checksum."""

import hashlib
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

import gdpar
from gdpar._util import limits
from gdpar._util.arrays import Array
from gdpar._util.files import as_path, atomic_write
from gdpar.errors import GdparInputError

FORMAT = "gdpar fit"
VERSION = 2
MAX_BYTES = 8 * (limits.RESULT_CELLS + limits.DESIGN_CELLS)


def write_archive(path: str | os.PathLike[str], content: Any, arrays: Mapping[str, Array]) -> None:
    """Write JSON values ``content`` and ``arrays``, or leave an earlier file as it was."""
    content = json.loads(json.dumps(content))  # the checksum is of what a reader will see
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": gdpar.__version__,
        "sha256": _checksum(content, arrays),
        "content": content,
    }
    members: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    members.update(arrays)
    with atomic_write(path) as file:
        np.savez(file, **members)


@contextmanager
def read_archive(path: str | os.PathLike[str]) -> Iterator[tuple[Any, dict[str, Array]]]:
    """The content and arrays. Any failure to make sense of them becomes an input error."""
    try:
        file = as_path(path).open("rb")
    except OSError as error:
        raise GdparInputError(f"Cannot read {str(path)!r}: {error.strerror}.") from error
    try:
        with file, np.lib.npyio.NpzFile(file, allow_pickle=False) as members:
            header = _header(members)
            arrays = {name: members[name] for name in members.files if name != "header"}
        if header["sha256"] != _checksum(header["content"], arrays):
            raise GdparInputError("It was changed after it was saved. Save the fit again.")
        yield header["content"], arrays
    except GdparInputError as error:
        raise GdparInputError(f"Cannot load {str(path)!r}. {error}", argument="path") from error
    except Exception as error:  # zip, NumPy, JSON and pandas each fail in ways of their own
        raise GdparInputError(
            f"Cannot load {str(path)!r}: it is cut short, damaged, or not a file from fit.save() "
            f"({type(error).__name__}: {str(error)[:200]}). Copy it again, or save the fit again.",
            argument="path",
        ) from error


def _header(members: Any) -> dict[str, Any]:
    archive: zipfile.ZipFile = members.zip
    size = sum(member.file_size for member in archive.infolist())
    limits.check_limit(size, MAX_BYTES, "The fit", "bytes", "Save a fit with fewer draws or rows.")
    header = json.loads(members["header"].tobytes())
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r}")
    if header["version"] not in range(1, VERSION + 1):
        raise GdparInputError(
            f"It has format version {header['version']!r}, from gdpar {header['written_by']}, and "
            f"this release reads up to version {VERSION}. Upgrade gdpar."
        )
    return header


def _checksum(content: Any, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(content).encode())
    for name, array in sorted(arrays.items()):
        if array.dtype.hasobject:
            raise TypeError(f"the array {name!r} holds Python objects")
        digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        digest.update(array.ravel().view(np.uint8).data)
    return digest.hexdigest()
