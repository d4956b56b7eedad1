"""A progress bar for long work, shown only where a person is watching."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from time import monotonic
from typing import Any

_DELAY_SECONDS = 1.0


@dataclass
class Progress:
    """Counts finished steps. ``visible`` says whether anyone could see them."""

    total: int
    description: str
    visible: bool
    done: int = 0
    _start: float = field(default_factory=monotonic)
    _bar: Any = None

    def update(self, n: int = 1) -> None:
        """Record ``n`` more steps."""
        self.done += n
        if self._bar is not None:
            self._bar.update(n)
        elif self.visible and monotonic() - self._start >= _DELAY_SECONDS:
            # Without ipywidgets `tqdm.auto` warns, then draws the text bar.
            if _in_notebook() and find_spec("ipywidgets"):
                from tqdm.auto import tqdm
            else:
                from tqdm.std import tqdm

            self._bar = tqdm(
                total=self.total, initial=self.done, desc=self.description, leave=False
            )


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _watched() -> bool:
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress(total: int, description: str, enabled: bool = True) -> Iterator[Progress]:
    """Track ``total`` steps. If ``enabled``, a terminal or notebook gets a bar after a second."""
    tracker = Progress(total, description, enabled and _watched())
    try:
        yield tracker
    finally:
        if tracker._bar is not None:
            tracker._bar.close()
