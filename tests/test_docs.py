"""Every Python block of the README and the manual runs, in the order of its page.

A block that says ``# warns`` must warn, and no other may. An ``output`` block is an excerpt of what
the block before it prints.
"""

import re
from contextlib import nullcontext
from pathlib import Path
from textwrap import dedent

import matplotlib.pyplot as plt
import pytest

import gdpar

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^ *```(python|output)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"(?<!\S)-?\d[\d.]*(?:e[-+]\d+)?(?![^\s,)])")


def agrees(shown, printed):
    """Whether two lines have the same words and, within Monte Carlo error, the same first number.

    That is an estimate, and the second its sd. Quantiles and diagnostics vary more.
    """
    if NUMBER.sub("0", shown).split() != NUMBER.sub("0", printed).split():
        return False
    ours, theirs = ([*map(float, NUMBER.findall(line))] for line in (shown, printed))
    size = max(map(abs, ours[: 1 if "(" in shown.split("  ")[-1] else 2]), default=0)
    return theirs[:1] == pytest.approx(ours[:1], abs=0.15 * size)


def check_excerpt(excerpt, printed):
    remaining = iter(printed.splitlines())
    for shown in filter(str.strip, excerpt.splitlines()):
        assert any(agrees(shown, line) for line in remaining), f"{shown}\nis not in\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page_runs(page, tmp_path, monkeypatch, capsys):
    text = page.read_text(encoding="utf-8")
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```py") + text.count("```output"), "a block is malformed"
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    namespace = {"__name__": "__main__"}
    try:
        for block in blocks:
            printed = capsys.readouterr().out
            if block[1] == "output":
                check_excerpt(block[2], printed)
                continue
            # Blank lines make a traceback point at the page's own line numbers.
            source = "\n" * text.count("\n", 0, block.start(2)) + dedent(block[2])
            with pytest.warns(gdpar.GdparWarning) if "# warns" in source else nullcontext():
                exec(compile(source, str(page), "exec"), namespace)
    finally:
        plt.close("all")
    if page.parent.name == "cases":
        drawn = [picture.name for picture in tmp_path.glob("*.png")]
        assert drawn and drawn == re.findall(r"\(\.\./images/(.*)\)", text)


@pytest.mark.parametrize(
    "stale", ["a[x] 7.0 1.0", "a[z] 10.0 1.0", "a[x] 10.0", "s 2 1\na[x] 10 1"]
)
def test_a_stale_output_is_noticed(stale):
    printed = "a[x]  10.2  1.1\ns  2.0  1.0"
    check_excerpt("a[x] 10.0 1.0", printed)
    with pytest.raises(AssertionError):
        check_excerpt(stale, printed)


def test_the_readme_shows_the_first_example():
    example = (ROOT / "examples" / "first_fit.py").read_text(encoding="utf-8")
    assert example.endswith(BLOCK.search(PAGES[0].read_text(encoding="utf-8"))[2])
