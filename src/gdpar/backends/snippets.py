"""A custom family's Stan statements, as Stan functions and as functions of NumPy arrays."""

import atexit
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from textwrap import dedent, indent
from threading import Lock
from typing import Any

import numpy as np

from gdpar.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.stantext import snippet

_ROWS = 256  # per density program, which is built once for its values of y
_CELLS = 500  # outcomes drawn in one iteration
_REPLICATES = 10_000
_LOCK = Lock()  # a stanli model has one working space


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

    def function(self, block: str, suffix: str = "") -> tuple[str, str]:
        """The name and text of a Stan function of y (unless it draws y) and the slots."""
        returns, name, result = {
            "stan_loglik_block": ("void", f"custom{suffix}_lp", ""),
            "stan_log_lik_block": ("real", f"custom_log_lik{suffix}", "log_lik"),
            "stan_y_pred_block": ("real", f"custom{suffix}_rng", "y_pred"),
        }[block]
        arguments = ["real row_eta", *(f"real log_{each}" for each in self.dispersions)]
        lines = ["array[1] real eta = {row_eta};"]
        lines += [f"array[1] real {each} = {{exp(log_{each})}};" for each in self.dispersions]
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
        slots = 1 + len(self.dispersions)
        etas = ", ".join(f"eta[{row}, {k + 1}]" for k in range(slots))
        prefix = "target += row_weight[i] * " if block == "stan_log_lik_block" else ""
        return snippet(
            f"families/{template}",
            function=function,
            slots=str(slots),
            y_type=self.y_type,
            statement=f"{prefix}{name}(y[i], {etas});",
            call=f"{name}({etas})",
            count=str(_CELLS),
            rows=str(_CELLS) if row == "i" else "1",
        )

    def compile(self) -> None:
        """Raise an input error, with the compiler's words, unless every block is valid Stan."""
        for block, template in (
            ("stan_loglik_block", "custom_density"),
            ("stan_log_lik_block", "custom_density"),
            ("stan_y_pred_block", "custom_draws"),
        ):
            try:
                _compiled(self._program(block, template))
            except RuntimeError as error:
                raise GdparInputError(
                    f"`{block}` is not valid Stan.\n{error}", argument=block
                ) from error

    def log_lik(self, y: Array, etas: Sequence[Array]) -> Array:
        """Each cell's value, for y of shape (n,) and slots (n, S); -inf where Stan refuses."""
        program = self._program("stan_log_lik_block", "custom_density")
        y, out = y.astype(self.y_type.replace("real", "float")), np.empty(etas[0].shape)
        for first in range(0, len(y), _ROWS):
            rows = slice(first, first + _ROWS)
            values = tuple(y[rows].tolist())
            points = np.stack([eta[rows].T for eta in etas], axis=1)
            out[rows] = _row_values(program, values, points).T
        return np.where(np.isnan(out), -np.inf, out)

    def scores(self, block: str, y: Array, etas: Array) -> Array:
        """A density block's gradient in ``etas``, which has a row per slot; NaN if Stan refuses."""
        values = tuple(y.astype(self.y_type.replace("real", "float")).tolist())
        model = _model(self._program(block, "custom_density"), values)
        gradient = _gradient(model, etas)
        return np.full(etas.size, np.nan) if gradient is None else gradient[len(y) :]

    def draws(self, etas: Array, rng: np.random.Generator) -> Array:
        """One outcome for each row of ``etas``, which has a column per slot."""
        model = _model(self._program("stan_y_pred_block", "custom_draws"), ())
        padded = np.pad(etas, ((0, -len(etas) % _CELLS), (0, 0)), mode="edge")
        parts = [
            _generated(model, part.T.ravel(), 1, int(rng.integers(1, 2**31)))
            for part in np.split(padded, len(padded) // _CELLS)
        ]
        return np.concatenate(parts)[: len(etas)]

    def replicates(self, etas: Sequence[float]) -> Array:
        """10,000 outcomes at one value of the slots, always from the same random numbers."""
        model = _model(self._program("stan_y_pred_block", "custom_draws", row="1"), ())
        return _generated(model, np.array(etas), _REPLICATES // _CELLS, seed=1)


@lru_cache(maxsize=64)
def _compiled(program: str) -> str:
    import stanli

    return stanli.stan_to_mir(program)


@lru_cache(maxsize=1024)
def _model(program: str, y: tuple[float, ...]) -> Any:
    import stanli

    return stanli.Model(mir=_compiled(program), data={"n": len(y), "y": list(y)})


atexit.register(_model.cache_clear)  # stanli cannot free a model once it is itself unloaded


def _gradient(model: Any, etas: Array) -> Array | None:
    try:
        with _LOCK:
            return model.log_prob_grad(np.append(np.ones(etas.shape[1]), etas))[1]
    except RuntimeError:
        return None


def _row_values(program: str, y: tuple[float, ...], points: Array) -> Array:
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


def _generated(model: Any, point: Array, iterations: int, seed: int) -> Array:
    with _LOCK:
        fit = model.sample(
            chains=1,
            warmup=0,
            samples=iterations,
            seed=seed,
            inits=point,
            step_size=1e-300,
            max_depth=1,
            adapt_engaged=False,
            refresh=0,
        )
    y = np.ravel(fit["y"])
    if np.isnan(y).any():
        raise GdparInputError(
            "`stan_y_pred_block` gave no value for some rows. It must set y_pred[i], and its "
            "random number function must accept every value that eta[i] takes.",
            argument="stan_y_pred_block",
        )
    return y
