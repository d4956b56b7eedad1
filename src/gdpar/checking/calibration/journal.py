"""The CSV file to which trials are added as they end, and from which a run resumes."""

import csv
import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from gdpar._util import checks
from gdpar._util.files import append, as_path, atomic_write
from gdpar.checking.calibration.trials import COLUMNS, Row, as_frame
from gdpar.errors import GdparInputError

TITLE = "# gdpar_sbc, format 1"
_ACTIVE = tuple("=+-@\t\r'")  # a spreadsheet would evaluate text that starts with one


def fingerprint(description: Any) -> str:
    """A hash of JSON values and arrays. Arrays are rounded, since machines differ in last bits."""

    def rounded(values: Any) -> str:
        with np.errstate(over="ignore"):
            return hashlib.sha256(np.ascontiguousarray(values, np.float32).data).hexdigest()

    return hashlib.sha256(json.dumps(description, default=rounded).encode()).hexdigest()[:32]


def _lines(rows: Sequence[Row]) -> bytes:
    text = io.StringIO()
    for row in rows:
        cells = ["'" + x if isinstance(x, str) and x.startswith(_ACTIVE) else x for x in row]
        csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()


@dataclass(frozen=True)
class TrialJournal:
    """``settings`` and ``rows`` are those of the run to resume, if there is one."""

    path: Path
    settings: dict[str, Any]
    rows: list[Row]

    @classmethod
    def open(cls, output_csv: Any, overwrite: Any, resume: Any) -> "TrialJournal | None":
        """Check the arguments and read what is to be resumed. Nothing is written yet."""
        overwrite, resume = checks.flag("overwrite", overwrite), checks.flag("resume", resume)
        if overwrite and resume:
            raise GdparInputError("Give `overwrite` or `resume`, not both.", argument="resume")
        if output_csv is None:
            if overwrite or resume:
                checks.reject("output_csv", None, "a file name, to overwrite or resume")
            return None
        path = as_path(output_csv, "output_csv").absolute()
        if overwrite or not path.exists():
            return cls(path, {}, [])
        if not resume:
            raise GdparInputError(
                f"{str(path)!r} exists. Pass resume=True to go on with it, overwrite=True to "
                "replace it, or another `output_csv`.",
                argument="output_csv",
            )
        try:
            return cls(path, *_read(path.read_bytes()))
        except (OSError, ValueError, LookupError, TypeError, csv.Error) as error:
            raise GdparInputError(
                f"Cannot resume from {str(path)!r}: {error}. Choose another `output_csv`.",
                argument="output_csv",
            ) from error

    def begin(self, settings: dict[str, Any], quantities: int) -> list[Row]:
        """Write the header and the whole trials of the earlier run, and return their rows."""
        if self.settings and self.settings["hash"] != settings["hash"]:
            raise GdparInputError(
                f"{str(self.path)!r} holds trials of another model, data, sampler or seed. "
                "Restore those, choose another `output_csv`, or pass overwrite=True.",
                argument="resume",
            )
        trials = (list(rows) for _, rows in groupby(self.rows, key=lambda row: row[0]))
        whole = {rows[0][0]: rows for rows in trials if len(rows) == quantities}
        kept = [row for rows in whole.values() for row in rows]
        with atomic_write(self.path) as file:
            file.write(f"{TITLE}\n# {json.dumps(settings)}\n".encode())
            file.write(_lines([tuple(COLUMNS), *kept]))
        return kept

    def append(self, rows: list[Row]) -> None:
        append(self.path, _lines(rows), "Its trials are kept: mend that, and pass resume=True.")


def _read(content: bytes) -> tuple[dict[str, Any], list[Row]]:
    # A kill can cut the last line anywhere, even inside a character or a quoted cell.
    lines = io.StringIO(content[: content.rfind(b"\n") + 1].decode("utf-8-sig"), newline="")
    if lines.readline().rstrip() != TITLE:
        raise ValueError(f"its first line is not {TITLE!r}")
    settings = json.loads(lines.readline().removeprefix("#"))
    header, *rows = csv.reader(lines)
    if header != list(COLUMNS):
        raise ValueError("its columns have been changed")
    if rows and len(rows[-1]) < len(header):
        rows.pop()
    table = as_frame([tuple(cell.removeprefix("'") for cell in row) for row in rows])
    known = {"seed": int(settings["seed"]), "hash": settings["hash"]}
    return known, list(table.itertuples(index=False, name=None))
