"""Writing files so that an interrupted save leaves the earlier file intact."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from gdpar import checks
from gdpar.errors import GdparInputError


def as_path(path: Any, name: str = "path") -> Path:
    """A user's path argument, with a leading ``~`` expanded."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        checks.reject(name, path, "a file name")
    return Path(os.path.expanduser(path))


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of ``path`` only once it is written whole.

    A link is followed, and a file that is replaced keeps its permissions.
    """
    target = Path(os.path.realpath(as_path(path)))
    draft = target.parent / f".gdpar-{os.urandom(8).hex()}.tmp"
    try:
        exists = target.exists()
        if exists and not (target.is_file() and os.access(target, os.W_OK)):
            raise GdparInputError(f"Cannot write {str(path)!r}: it is not a writable file.")
        file = draft.open("xb")
    except OSError as error:
        raise GdparInputError(f"Cannot write {str(path)!r}: {error.strerror}.") from error
    try:
        with file:
            if exists:
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
