"""Run the examples, and leave their pictures in docs/images. Needs the `test` extra."""

import contextlib
import runpy
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).resolve().parent
EXAMPLES = [
    "zero_inflated.py",
    "schools.ipynb",
    "varying_coefficient.py",
    "treatment_effect.py",
    "dependent_series.py",
    "test_pinned.py",
]


def run(name, folder):
    """Run an example in ``folder``. Returns a script's variables, or the executed notebook."""
    with contextlib.chdir(folder):
        if name.endswith(".py"):
            return runpy.run_path(str(HERE / name), run_name="__main__")
        return NotebookClient(nbformat.read(HERE / name, as_version=4), timeout=600).execute()


if __name__ == "__main__":
    for example in EXAMPLES:
        run(example, HERE.parent / "docs" / "images")
