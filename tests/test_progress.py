import io
import sys

import pytest

from gdpar._util.progress import progress


@pytest.mark.parametrize(
    ("terminal", "enabled", "delay", "shown"),
    [
        (True, True, 0, True),
        (False, True, 0, False),
        (True, False, 0, False),
        (True, True, 60, False),
    ],
)
def test_only_long_work_in_a_terminal_gets_a_bar(monkeypatch, terminal, enabled, delay, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("gdpar._util.progress._DELAY_SECONDS", delay)
    with progress(10, "Resampling", enabled) as bar:
        bar.update(3)
        bar.update()
    assert bar.done == 4
    assert "3/10" in stream.getvalue() if shown else not stream.getvalue()
