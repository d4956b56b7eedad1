"""A custom family's Stan statements, as Stan functions and as functions of NumPy arrays."""

import atexit
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from textwrap import dedent, indent
from threading import Lock
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.stantext import snippet
from gdpar.backends import interpreter
from gdpar.backends.base import Program, build, on_either
from gdpar.errors import GdparInputError, GdparNumericalError

_ROWS = 256  # per density program, which is built once for its values of y
_CELLS = 500  # outcomes drawn in one iteration
_REPLICATES = 10_000
COLUMN = r"v(?:real|int)[1-9][0-9]?"
_DRAWS = "stan_y_pred_block"
_LOCK = Lock()  # a stanli model has one working space
_Table = tuple[tuple[float, ...], ...]  # each row's outcome and further columns


@dataclass(frozen=True)
class Snippets:
    """Statements for row ``i`` that add to the target, set ``log_lik[i]`` and set ``y_pred[i]``."""

    stan_loglik_block: str
    stan_log_lik_block: str
    stan_y_pred_block: str
    y_type: str  # "real" or "int"

    def code(self, block: str) -> str:
        """One block without its comments and strings."""
        return re.sub(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', " ", getattr(self, block), flags=re.S)

    @property
    def dispersions(self) -> tuple[str, ...]:
        """The positive parameters that the density reads, in the order of their slots."""
        text = self.code("stan_loglik_block") + self.code("stan_log_lik_block")
        return tuple(name for name in ("sigma_y", "phi") if re.search(rf"\b{name}\s*\[\s*1", text))

    @property
    def columns(self) -> tuple[str, ...]:
        """The further columns of the data that any block reads."""
        text = " ".join(map(self.code, ("stan_loglik_block", "stan_log_lik_block", _DRAWS)))
        return tuple(sorted({*re.findall(rf"\b({COLUMN})\s*\[", text)}))

    def _passed(self, cell: str, first: int) -> list[str]:
        """The `columns` as arguments, from reals that ``cell`` numbers from ``first``."""
        cells = ((name, cell.format(k)) for k, name in enumerate(self.columns, first))
        return [f"custom_whole({own})" if name.startswith("vint") else own for name, own in cells]

    def function(self, block: str, suffix: str = "") -> tuple[str, str]:
        """The name and text of a Stan function of y (unless drawn), the slots and columns."""
        returns, name, result = {
            "stan_loglik_block": ("void", f"custom{suffix}_lp", ""),
            "stan_log_lik_block": ("real", f"custom_log_lik{suffix}", "log_lik"),
            "stan_y_pred_block": ("real", f"custom{suffix}_rng", "y_pred"),
        }[block]
        arguments = ["real row_eta", *(f"real log_{each}" for each in self.dispersions)]
        lines = ["array[1] real eta = {row_eta};"]
        lines += [f"array[1] real {each} = {{exp(log_{each})}};" for each in self.dispersions]
        for column in self.columns:
            kind = "int" if column.startswith("vint") else "real"
            arguments.append(f"{kind} row_{column}")
            lines.append(f"array[1] {kind} {column} = {{row_{column}}};")
        if result != "y_pred":
            arguments.insert(0, f"{self.y_type} row_y")
            lines.append("array[1] real y_real = {1.0 * row_y};")
            lines += ["array[1] int y_int = {row_y};"] * (self.y_type == "int")
        if result:
            lines.append(f"array[1] real {result};")
        return name, snippet(
            "families/custom_function",
            head=f"{returns} {name}({', '.join(arguments)})",
            locals=indent("\n".join(lines), "  "),
            body=indent(dedent(getattr(self, block)).strip(), "    "),
            tail=f"\n  return {result}[1];" if result else "",
        )

    def _program(self, block: str, template: str, row: str = "i") -> str:
        name, function = self.function(block)
        if any(column.startswith("vint") for column in self.columns):
            function = snippet("families/custom_whole") + "\n" + function
        slots = range(1, 2 + len(self.dispersions))
        # Where nothing is differentiated, the columns travel beside the slots.
        is_data, after = template == "custom_density", len(slots) + 1
        known = self._passed(*(("known[i, {}]", 1) if is_data else (f"eta[{row}, {{}}]", after)))
        etas = ", ".join([*(f"eta[{row}, {k}]" for k in slots), *known])
        cell = ["to_int(y)" if self.y_type == "int" else "y", *(f"eta[{k}]" for k in slots)]
        cell += self._passed("eta[{}]", after)
        prefix = "target += row_weight[i] * " if block == "stan_log_lik_block" else ""
        return snippet(
            f"families/{template}",
            function=function,
            slots=str(len(slots) + len(known) * (not is_data)),
            known=f"\n  array[n, {len(known)}] real known;" * bool(known),
            y_type=self.y_type,
            statement=f"{prefix}{name}(y[i], {etas});",
            call=f"{name}({etas})",
            value=f"{name}({', '.join(cell)})",
            count=str(_CELLS),
            rows=str(_CELLS) if row == "i" else "1",
        )

    def compile(self) -> None:
        """Raise an input error unless every block is valid Stan that an engine here can run."""
        # stanli meets a function inside a branch only when it takes that branch.
        etas = np.tile([0.5, -3.0, 3.0], (1 + len(self.dispersions), 1))
        known = np.ones((len(self.columns), 3))
        for block in ("stan_loglik_block", "stan_log_lik_block", _DRAWS):
            try:
                with suppress(GdparNumericalError):  # these need not be values that it accepts
                    if block == _DRAWS:
                        cells = np.vstack([etas, known]).T.repeat(_CELLS, axis=0)
                        self._outcomes(cells, np.random.default_rng(0))
                    else:
                        self.scores(block, np.arange(3), etas, *known)
            except GdparInputError as error:
                if "argument" in vars(error):
                    raise
                message = f"`{block}` is not valid Stan. {error}"
                raise GdparInputError(message, argument=block) from None

    def _typed(self, y: Array, known: Sequence[Array]) -> _Table:
        y = y.astype(self.y_type.replace("real", "float"))
        return tuple(zip(y.tolist(), *(column.tolist() for column in known), strict=True))

    def log_lik(self, y: Array, etas: Sequence[Array], *known: Array) -> Array:
        """Each cell's value, for y and columns (n,) and slots (n, S); -inf where Stan refuses."""
        block = "stan_log_lik_block"

        def interpreted() -> Array:
            program, out = self._program(block, "custom_density"), np.empty(etas[0].shape)
            for first in range(0, len(y), _ROWS):
                rows = slice(first, first + _ROWS)
                points = np.stack([eta[rows].T for eta in etas], axis=1)
                table = self._typed(y[rows], [column[rows] for column in known])
                out[rows] = _row_values(program, table, points).T
            return out

        def compiled() -> Array:
            arguments = [*etas, *(column[:, None] for column in known)]
            cells = np.stack(np.broadcast_arrays(y[:, None], *arguments), axis=2)
            engine = _built(self._program(block, "custom_value"), {}, y=(), eta=(len(arguments),))
            return engine.generate(cells.reshape(-1, cells.shape[2]), 1).reshape(etas[0].shape)

        out = on_either(block, interpreted, compiled)
        return np.where(np.isnan(out), -np.inf, out)

    def scores(self, block: str, y: Array, etas: Array, *known: Array) -> Array:
        """A density block's gradient in ``etas``, which has a row per slot; NaN if Stan refuses."""
        program, values = self._program(block, "custom_density"), self._typed(y, known)

        def compiled() -> Array:
            engine = _built(program, _data(values), row_weight=y.shape, eta=etas.T.shape)
            return engine.log_density(np.append(np.ones(len(y)), etas))[1]

        gradient = on_either(block, lambda: _gradient(_model(program, values), etas), compiled)
        return np.full(etas.size, np.nan) if gradient is None else gradient[len(y) :]

    def draws(self, etas: Array, rng: np.random.Generator) -> Array:
        """One outcome for each row of ``etas``, which has the slots and the `columns`."""
        return _checked(self._outcomes(etas, rng))

    def _outcomes(self, etas: Array, rng: np.random.Generator) -> Array:
        padded = np.pad(etas, ((0, -len(etas) % _CELLS), (0, 0)), mode="edge")
        points = padded.reshape(-1, _CELLS, etas.shape[1]).mT.reshape(-1, _CELLS * etas.shape[1])
        seeds = [int(rng.integers(1, 2**31)) for _ in points]

        def interpreted() -> Array:
            model = _model(self._program(_DRAWS, "custom_draws"), ())
            return np.concatenate(
                [_generated(model, *part, 1) for part in zip(points, seeds, strict=True)]
            )

        return on_either(_DRAWS, interpreted, lambda: self._compiled(points, seeds[0]))[: len(etas)]

    def _compiled(self, points: Array, seed: int) -> Array:
        shape = (_CELLS, 1 + len(self.dispersions) + len(self.columns))
        return (
            _built(self._program(_DRAWS, "custom_draws"), {}, eta=shape)
            .generate(points, seed)
            .ravel()
        )

    def replicates(self, etas: Sequence[float]) -> Array:
        """10,000 outcomes at one value of the slots, always from the same random numbers."""
        program, count = self._program(_DRAWS, "custom_draws", row="1"), _REPLICATES // _CELLS
        return _checked(
            on_either(
                _DRAWS,
                lambda: _generated(_model(program, ()), np.array(etas), 1, count),
                lambda: self._compiled(np.tile(np.repeat(etas, _CELLS), (count, 1)), 1),
            )
        )


def _built(program: str, data: dict[str, Any], **parameters: tuple[int, ...]) -> Any:
    return build("cmdstan", Program(program, data, parameters))


def _data(table: _Table) -> dict[str, Any]:
    known = {"known": [list(row[1:]) for row in table]} if table and table[0][1:] else {}
    return {"n": len(table), "y": [row[0] for row in table], **known}


@lru_cache(maxsize=1024)
def _model(program: str, y: _Table) -> Any:
    try:
        return interpreter.load(program, _data(y), outputs=True)
    except RuntimeError as error:
        raise interpreter.CannotInterpret.because(str(error)) from None


atexit.register(_model.cache_clear)  # stanli cannot free a model once it is itself unloaded


def _gradient(model: Any, etas: Array) -> Array | None:
    try:
        with _LOCK:
            return model.log_prob_grad(np.append(np.ones(etas.shape[1]), etas))[1]
    except RuntimeError:
        return None


def _row_values(program: str, y: _Table, points: Array) -> Array:
    """Values (draw, row) at points (draw, slot, row). Halving finds the rows that Stan refuses."""
    model, out, refused = _model(program, y), np.full((len(points), len(y)), -np.inf), []
    for draw, point in enumerate(points):
        if (gradient := _gradient(model, point)) is None:
            refused.append(draw)
        else:
            out[draw] = gradient[: len(y)]
    if refused and len(y) > 1:
        for rows in (slice(len(y) // 2), slice(len(y) // 2, None)):
            out[refused, rows] = _row_values(program, y[rows], points[refused, :, rows])
    return out


def _generated(model: Any, point: Array, seed: int, iterations: int) -> Array:
    with _LOCK:
        return np.ravel(interpreter.stay_at(model, point[None], iterations, seed)["y"])


def _checked(y: Array) -> Array:
    if np.isnan(y).any():
        raise GdparInputError(
            f"`{_DRAWS}` gave no value for some rows. It must set y_pred[i], and its "
            "random number function must accept every value that eta[i] takes.",
            argument=_DRAWS,
        )
    return y
