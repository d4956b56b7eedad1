"""Writing files so that an interrupted save leaves the earlier file intact."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from gdpar._util import checks
from gdpar.errors import GdparInputError


def as_path(path: Any, name: str = "path") -> Path:
    """A user's path argument, with a leading ``~`` expanded."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        checks.reject(name, path, "a file name")
    return Path(os.path.expanduser(path))


@contextmanager
def writing(path: str | os.PathLike[str], remedy: str = "") -> Iterator[None]:
    """Name ``path`` in any failure of the file system, such as a full disk."""
    try:
        yield
    except OSError as error:
        message = f"Cannot write {str(path)!r}: {error.strerror or error}. {remedy}"
        raise GdparInputError(message.rstrip(), errno=error.errno) from error


def append(path: Path, content: bytes, remedy: str) -> None:
    """Add all of ``content`` to a file, or none of it."""
    with writing(path, remedy):
        size = path.stat().st_size
        try:
            with path.open("ab") as file:
                file.write(content)
        except OSError:
            os.truncate(path, size)
            raise


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of ``path`` only once it is written whole.

    A link is followed, and a file that is replaced keeps its permissions.
    """
    target = Path(os.path.realpath(as_path(path)))
    draft = target.parent / f".gdpar-{os.urandom(8).hex()}.tmp"
    with writing(path):
        exists = target.exists()
        if exists and not (target.is_file() and os.access(target, os.W_OK)):
            raise GdparInputError(f"Cannot write {str(path)!r}: it is not a writable file.")
        file = draft.open("xb")
    remedy = "The earlier file is unchanged. " * exists + "Free some space, or write elsewhere."
    with writing(path, remedy):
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
