"""Packages that only some functions need."""

from importlib import import_module
from types import ModuleType

from gdpar.errors import GdparMissingDependencyError


def load(package: str, extra: str, purpose: str) -> ModuleType:
    """Import ``package``, or say that ``purpose`` needs it and that ``extra`` installs it."""
    try:
        return import_module(package)
    except ImportError as error:
        raise GdparMissingDependencyError(
            f'{purpose} needs {package} ({error}). Run: pip install "gdpar[{extra}]"',
            package=package,
        ) from error
