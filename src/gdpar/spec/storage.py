"""Spec files: ``key: value`` records under a version header, shared with the R package."""

import json
import os
import re
from collections.abc import Callable
from typing import Any

from gdpar._util import checks
from gdpar._util.files import as_path, atomic_write
from gdpar.errors import GdparInputError
from gdpar.spec.amm import AmmSpec, amm_spec
from gdpar.spec.basis import MAX_COORDINATES, WBasis
from gdpar.spec.wrappers import effect_terms, one_sided

MAX_CHARACTERS = 1_000_000
# R reads and writes the first format. The second adds records, and escapes inside names;
# the third adds `effects`.
VERSIONS = R_VERSION, VERSION, EFFECTS_VERSION = "0.1.0", "0.2.0", "0.3.0"
_ADDED = {"W.p", "W.boundary_knots", "W.functions"}

_HEADER = re.compile(r"#\s*gdpar_spec_version\s*:(.*)")
_DIMS_KEY = re.compile(r"dims\.[1-9][0-9]*\.[ab]")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


def _number(key: str, text: str) -> float:
    if not _NUMBER.fullmatch(text):
        checks.reject(key, text, "a number")
    return float(text)


def _contents(key: str, text: str) -> str:
    if not (text.startswith("c(") and text.endswith(")")):
        checks.reject(key, text, "written c(first, second, ...), or NULL")
    return text[2:-1].strip()


def _numbers(key: str, text: str) -> list[float]:
    contents = _contents(key, text)
    return [_number(key, part.strip()) for part in contents.split(",")] if contents else []


def _strings(key: str, text: str) -> list[Any]:
    contents = _contents(key, text)
    try:
        return list(json.loads(f"[{contents}]"))
    except (ValueError, RecursionError):
        checks.reject(key, text, 'a list in double quotes, such as c("x1", "x2")')


# In the order of writing, which is R's.
_READERS: dict[str, Callable[[str, str], Any]] = {
    "p": lambda key, text: checks.count(key, _number(key, text), high=MAX_COORDINATES),
    "a": one_sided,
    "b": one_sided,
    "x_vars": _strings,
    "W.type": lambda _, text: text,
    "W.p": _number,
    "W.degree": _number,
    "W.boundary_knots": _numbers,
    "W.knots": _numbers,
    "W.df": _number,
    "W.functions": _strings,
    "effects": effect_terms,
}


def _written(value: Any) -> str:
    if isinstance(value, list | tuple):
        items = (
            json.dumps(item, ensure_ascii=False) if isinstance(item, str) else f"{item:.17g}"
            for item in value
        )
        return f"c({', '.join(items)})"
    return "NULL" if value is None else str(value)


def spec_text(spec: AmmSpec) -> str:
    """The contents of a spec file, in R's format whenever that can hold the specification."""
    basis = spec.W.to_state() if spec.W else {"type": None}
    values = {**vars(spec), **{f"W.{name}": value for name, value in basis.items()}}
    if spec.effects is None:
        del values["effects"]
    records = {key: _written(values[key]) for key in _READERS if key in values}
    for k, terms in enumerate(spec.dims or (), start=1):
        records |= {f"dims.{k}.{name}": _written(text) for name, text in vars(terms).items()}
    if any("\n" in text or "\r" in text for text in records.values()):
        raise GdparInputError("A spec file cannot hold a formula with a line break in a name.")
    version = VERSION if _ADDED & records.keys() or "\\" in records["x_vars"] else R_VERSION
    lines = {"# gdpar_spec_version": EFFECTS_VERSION if spec.effects else version, **records}
    return "".join(f"{key}: {text}\n" for key, text in lines.items())


def _version(lines: list[str]) -> str:
    header = next(filter(None, map(_HEADER.match, lines)), None)
    if header is None:
        raise GdparInputError(f"The line `# gdpar_spec_version: {R_VERSION}` is missing.")
    if (version := header[1].strip()) not in VERSIONS:
        raise GdparInputError(
            f"Its format is {version[:80]!r}, and this gdpar reads {', '.join(VERSIONS)}. "
            "A newer format needs a newer gdpar."
        )
    return version


def _record(line: str, is_last: bool) -> tuple[str, Any]:
    key, colon, text = (part.strip() for part in line.partition(":"))
    if not colon:
        raise GdparInputError(f"expected `key: value`; got {line[:80]!r}.")
    reader = one_sided if _DIMS_KEY.fullmatch(key) else _READERS.get(key)
    if reader is None:
        raise GdparInputError(f"unknown key {key[:80]!r}.{checks.suggestion(key[:80], _READERS)}")
    if text == "NULL":
        return key, None
    if is_last and reader not in (_numbers, _strings):
        raise GdparInputError(
            "the file may be cut short. If it is whole, end it with a line break."
        )
    return key, reader(key, text)


def _records(lines: list[str]) -> dict[str, Any]:
    records: dict[str, Any] = {}
    for number, line in enumerate(lines, start=1):
        if line and not line.startswith("#"):
            try:
                key, value = _record(line, is_last=number == len(lines))
            except GdparInputError as error:
                raise GdparInputError(f"Line {number}: {error}") from None
            if key in records:
                raise GdparInputError(f"Line {number}: `{key}` is given a second time.")
            records[key] = value
    return records


def parse_spec(text: str) -> AmmSpec:
    """The specification in the contents of a spec file."""
    lines = [line.strip() for line in text.split("\n")]
    version, records = _version(lines), _records(lines)
    if (p := records.get("p")) is None:
        raise GdparInputError("The record `p` is missing.")
    # R would read these as a model without W. But every writer goes on to `W.type`.
    if list(records) in (["p", "a", "b"], ["p", "a", "b", "x_vars"]):
        raise GdparInputError(
            "It ends before the record `W.type`, so it may be cut short. If it is whole, add the "
            "line `W.type: NULL`."
        )
    dims = [{name: f"dims.{k + 1}.{name}" for name in "ab"} for k in range(p) if p > 1]
    required = ["a", "b", *(key for keys in dims for key in keys.values())]
    required += ["x_vars", "W.type"] * (version != R_VERSION)
    required += ["effects"] * (version == EFFECTS_VERSION)
    required += ["W.degree"] * (records.get("W.type") in ("polynomial", "bspline"))
    if missing := [key for key in required if key not in records]:
        raise GdparInputError(f"The record `{missing[0]}` is missing.")
    if extra := sorted(records.keys() - _READERS.keys() - set(required)):
        raise GdparInputError(f"The record {extra[0][:80]!r} does not belong with p = {p}.")
    basis = {key[2:]: v for key, v in records.items() if key.startswith("W.") and v is not None}
    W = WBasis.from_state(basis) if basis else None
    terms = [{name: records[key] for name, key in keys.items()} for keys in dims]
    x_vars, effects = records.get("x_vars"), records.get("effects")
    return amm_spec(records["a"], records["b"], W, x_vars, p, terms or None, effects)


def amm_save_spec(spec: AmmSpec, path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Write ``spec`` to the text file ``path``, and return ``path``."""
    if not isinstance(spec, AmmSpec):
        checks.reject("spec", spec, "the result of amm_spec() or as_amm_spec()")
    text = spec_text(spec)
    if len(text) > MAX_CHARACTERS:
        raise GdparInputError(f"A spec file may have at most {MAX_CHARACTERS:,} characters.")
    with atomic_write(path) as file:
        file.write(text.encode())
    return path


def amm_load_spec(path: str | os.PathLike[str]) -> AmmSpec:
    """Read the spec file ``path``, written here or by the R package. Nothing in it is executed."""
    source = as_path(path)
    try:
        with source.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS:
            raise GdparInputError(f"A spec file may have at most {MAX_CHARACTERS:,} characters.")
        return parse_spec(text)
    except OSError as error:
        problem = f"{error.strerror}."
    except UnicodeDecodeError:
        problem = "It is not UTF-8 text; save it as UTF-8."
    except GdparInputError as error:
        problem = str(error)
    raise GdparInputError(f"Cannot load the spec file {str(path)!r}. {problem}", argument="path")
