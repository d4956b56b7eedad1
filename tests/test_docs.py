"""Every Python block of the README and the manual runs, in the order of its page."""

import re
from pathlib import Path
from textwrap import dedent

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page_runs(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```py"), "a Python block is malformed and would not run"
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    namespace = {"__name__": "__main__"}
    try:
        for block in blocks:
            # Blank lines make a traceback point at the page's own line numbers.
            source = "\n" * text.count("\n", 0, block.start(1)) + dedent(block[1])
            exec(compile(source, str(page), "exec"), namespace)
    finally:
        plt.close("all")
