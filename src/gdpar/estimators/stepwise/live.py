"""A Stan program whose data can be replaced without building the model again.

Real data that have once changed are declared as trailing parameters, which nothing moves.
"""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar.backends.base import Engine, Program, build

_DATA = re.compile(r"^data \{\n.*?^\}\n", re.MULTILINE | re.DOTALL)
_PARAMETERS = re.compile(r"^parameters \{\n.*?^(?=\}\n)", re.MULTILINE | re.DOTALL)
_REAL = re.compile(r"^  (?:real|vector|row_vector|matrix)\b[^;\n]* (\w+);.*\n", re.MULTILINE)


class LiveProgram:
    """``live`` names the data that are passed with each point, in their order of declaration."""

    _engine: Engine
    _point: Array

    def __init__(self, program: Program) -> None:
        self._build(program, ())

    def load(self, program: Program, promote: bool) -> None:
        """Take over ``program``. If ``promote``, real data that differ become live."""
        old = self._program
        if program.code != old.code:
            self._build(program, self.live)
            return
        fixed = program.data.keys() - self.live
        changed = {name for name in fixed if not _same(program.data[name], old.data[name])}
        if not changed:
            self._fill(program)
        elif promote and changed <= _declarations(program.code).keys():
            self._build(program, {*self.live, *changed})
        else:
            self._build(program, self.live)

    def _build(self, program: Program, live: Collection[str]) -> None:
        lines = {name: line for name, line in _declarations(program.code).items() if name in live}
        code = _DATA.sub(lambda block: _without(block[0], lines), program.code, count=1)
        code = _PARAMETERS.sub(lambda block: block[0] + "".join(lines.values()), code, count=1)
        data = {name: value for name, value in program.data.items() if name not in lines}
        self._engine = build("stanli", Program(code, data, program.parameters))
        self.live, self._dim = tuple(lines), program.dim
        self._fill(program)

    def _fill(self, program: Program) -> None:
        values = [np.asarray(program.data[name]).ravel("F") for name in self.live]
        self._program, self._point = program, np.concatenate([np.zeros(self._dim), *values])

    def log_density(self, point: Array) -> tuple[float, Array]:
        self._point[: self._dim] = point
        value, gradient = self._engine.log_density(self._point)
        return value, gradient[: self._dim]


def _same(new: Any, old: Any) -> bool:
    return new is old or (np.array_equal(new, old) if isinstance(new, np.ndarray) else new == old)


def _declarations(code: str) -> dict[str, str]:
    (block,) = _DATA.findall(code)
    return {line[1]: line[0] for line in _REAL.finditer(block)}


def _without(block: str, names: Collection[str]) -> str:
    return _REAL.sub(lambda line: "" if line[1] in names else line[0], block)
