"""One line of progress for each long call, shown only where a person is watching.

Every public call is `shown`. Work inside it may name a stage with `progress`, and count its steps.
A thread draws the line, so its clock runs even while the work reports nothing.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, wraps
from importlib.util import find_spec
from time import time
from typing import Any, ParamSpec, TypeVar

from gdpar._util import checks
from gdpar.errors import AROUND_WARNING

Given = ParamSpec("Given")
Result = TypeVar("Result")

_DELAY_SECONDS, _REFRESH_SECONDS = 1.0, 0.2


@dataclass(eq=False)
class Progress:
    """A stage and its finished steps. ``visible`` says whether anyone could see them."""

    total: int | None
    description: str
    visible: bool
    done: int = 0
    start: float = field(default_factory=time)

    def update(self, n: int = 1) -> None:
        """Record ``n`` more steps."""
        self.done += n


class _ProgressLine(threading.Thread):
    """Draws the outermost stage that counts its steps, or else the call's time so far."""

    def __init__(self, name: str) -> None:
        super().__init__(daemon=True)
        self.stages = [Progress(None, name, True)]
        self.over, self.lock = threading.Event(), threading.RLock()
        self._bar: Any = None
        self._drawn: Progress | None = None

    def run(self) -> None:
        pause = _DELAY_SECONDS
        while not self.over.wait(pause):
            with self.lock:
                self._draw(list(self.stages))
            pause = _REFRESH_SECONDS
        self.erase()

    def _draw(self, stages: list[Progress]) -> None:
        sized = next((stage for stage in stages if stage.total), None)
        stage, named = sized or stages[0], sized or stages[-1]
        text = ": ".join(dict.fromkeys([stages[0].description, named.description]))
        if stage is not self._drawn:
            self.erase()
            form = None if sized else "{desc} [{elapsed}]"
            self._bar = _tqdm()(total=stage.total, desc=text, leave=False, bar_format=form)
            self._bar.start_t, self._drawn = stage.start, stage
        self._bar.n, self._bar.desc = stage.done, text
        self._bar.refresh()

    @contextmanager
    def cleared(self) -> Iterator[None]:
        with self.lock:
            self.erase()
            yield

    def erase(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = self._drawn = None


# None outside any call, and False inside one that shows nothing.
_LINE: ContextVar[Any] = ContextVar("line", default=None)


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _watched() -> bool:
    try:
        return _in_notebook() or sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is no such stream, or it is closed
        return False


def _tqdm() -> Any:
    # Without ipywidgets `tqdm.auto` warns, then draws the text bar.
    if _in_notebook() and find_spec("ipywidgets"):
        from tqdm.auto import tqdm
    else:
        from tqdm.std import tqdm
    return tqdm


@contextmanager
def _opened(own: _ProgressLine | None) -> Iterator[None]:
    if own:
        own.start()
    token, around = _LINE.set(own or False), AROUND_WARNING.set(own.cleared if own else nullcontext)
    try:
        yield
    finally:
        _LINE.reset(token)
        AROUND_WARNING.reset(around)
        if own:
            own.over.set()
            own.join()


def hidden() -> AbstractContextManager[None]:
    """Show nothing of the work inside."""
    return _opened(None)


def line(name: str, enabled: bool = True) -> AbstractContextManager[None]:
    """Show the work inside under this ``name``, unless it is part of another call."""
    if _LINE.get() is not None:
        return nullcontext()
    return _opened(_ProgressLine(name) if enabled and _watched() else None)


def shown(function: Callable[Given, Result], is_method: bool = False) -> Callable[Given, Result]:
    """``function`` with a `line`, which its arguments ``verbose`` and ``refresh`` can turn off."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]

    @wraps(function)
    def call(*arguments: Given.args, **named: Given.kwargs) -> Result:
        checks.call(function, len(arguments), named, is_method)
        given = dict(zip(names, arguments, strict=False)) | named
        # As text, since the function has yet to check them.
        is_quiet = str(given.get("verbose")) == "False" or str(given.get("refresh")) == "0"
        with line(function.__name__, not is_quiet):
            return function(*arguments, **named)

    return call


@cache
def exported(function: Callable) -> Callable:
    """`shown`, as a member of the package itself, which is where pickle will look for it."""
    call = shown(function)
    call.__module__ = "gdpar"
    return call


class Shown:
    """A class whose public methods may be slow, and so are `shown`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, shown(member, is_method=True))


@contextmanager
def progress(total: int | None, description: str, enabled: bool = True) -> Iterator[Progress]:
    """A stage of the current call, of ``total`` steps if they can be counted."""
    own = _LINE.get()
    stage = Progress(total, description, bool(enabled and own))
    stages = own.stages if enabled and own else []
    stages.append(stage)
    try:
        yield stage
    finally:
        stages.remove(stage)


def counted(items: Sequence[Result], description: str) -> Iterator[Result]:
    """The ``items``, as the steps of a stage."""
    with progress(len(items), description) as stage:
        for item in items:
            yield item
            stage.update()
