import io
import pickle
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import gdpar
from gdpar._util.parallel import repeat
from gdpar._util.progress import counted, line, progress, shown
from gdpar.errors import GdparWarning, warn

DATA = {"x": np.arange(40.0), "y": np.sin(np.arange(40))}


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def wait_for(self, text):
        deadline = time.monotonic() + 30
        while text not in self.getvalue():
            assert time.monotonic() < deadline, self.getvalue()
            time.sleep(0.002)

    @property
    def last_line(self):
        """What a screen would show, after each carriage return has overwritten the line."""
        found = ""
        for part in self.getvalue().split("\n")[-1].split("\r"):
            found = part + found[len(part) :]
        return found.strip()


@pytest.fixture
def watch(monkeypatch):
    """pytest replaces stderr after a fixture has run, so the test does it."""

    def start(stream=None, delay=0):
        monkeypatch.setattr(sys, "stderr", stream := stream or Terminal())
        monkeypatch.setattr("gdpar._util.progress._DELAY_SECONDS", delay)
        monkeypatch.setattr("gdpar._util.progress._REFRESH_SECONDS", 0.002)
        return stream

    return start


def test_work_that_reports_nothing_is_shown_and_then_erased(watch):
    terminal = watch()
    with line("study"):
        terminal.wait_for("study [00:0")
        with progress(None, "Reading"):
            terminal.wait_for("study: Reading [")
        with progress(10, "Resampling") as outer, progress(7, "Inner"):
            outer.update(3)
            terminal.wait_for("3/10")
    assert "study: Resampling" in terminal.getvalue() and "Inner" not in terminal.getvalue()
    assert not terminal.last_line


def test_quick_work_shows_nothing(watch):
    terminal = watch(delay=60)
    with line("study"):
        assert list(counted("abc", "Letters")) == ["a", "b", "c"]
    assert not terminal.getvalue()


def test_only_a_terminal_that_asked_for_it_is_watched(watch):
    @shown
    def study(verbose=True, refresh=1):
        with progress(1, "Step") as stage:
            return stage.visible

    watch()
    assert study() and not (study(False) or study(verbose=np.False_) or study(refresh=0))
    assert repeat(lambda *_: study(), [0]) == [False]  # workers would draw over one another
    watch(io.StringIO())
    assert not study()


def test_a_warning_gets_a_clean_line_and_an_error_ends_the_drawing(watch):
    terminal, seen = watch(), []
    with pytest.raises(KeyboardInterrupt), line("study"), warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda *_: seen.append(terminal.last_line)
        terminal.wait_for("study")
        warn(GdparWarning("Look."))
        raise KeyboardInterrupt
    assert seen == [""] and not terminal.last_line
    assert not [own for own in threading.enumerate() if type(own).__name__ == "_ProgressLine"]


@pytest.mark.parametrize(
    ("slowed", "call", "text"),
    [
        ("problem.build_model", lambda _: gdpar.gdpar("y ~ x", DATA), "gdpar: Reading the data"),
        ("mcmc.posterior.Marginal", lambda _: gdpar.gdpar_eb("y ~ x", DATA), "gdpar_eb: "),
        ("checking.loo.psis", gdpar.gdpar_loo, "gdpar_loo: Leaving rows out"),
        ("results.residuals._residual", lambda fit: fit.residuals(), "residuals: Rows"),
    ],
)
def test_public_calls_show_their_stage(watch, monkeypatch, slowed, call, text):
    fit, (module, name) = gdpar.gdpar("y ~ x", DATA, seed=1), slowed.rsplit(".", 1)
    home = __import__(f"gdpar.{module}", fromlist=[name])
    terminal, original = watch(), getattr(home, name)
    monkeypatch.setattr(home, name, lambda *a, **k: terminal.wait_for(text) or original(*a, **k))
    call(fit)
    assert text in terminal.getvalue() and not terminal.last_line


def test_public_functions_can_be_sent_to_a_process():
    assert pickle.loads(pickle.dumps(gdpar.gdpar_loo)) is gdpar.gdpar_loo
