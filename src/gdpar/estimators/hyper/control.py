"""The ``hyper_control`` argument."""

from dataclasses import asdict, dataclass
from typing import Any

from pandas.api.types import is_list_like

from gdpar._util import checks
from gdpar.data.networks import ACTIVATIONS

MAX_LAYERS = 20
MAX_UNITS = 2048
MAX_MEMBERS = 100


@dataclass(frozen=True)
class Control:
    """The settings of the networks and of their training.

    Each of the ``members`` has layers of the widths ``hidden``, with one ``activation``. AdamW
    trains it at the rate ``lr`` with ``weight_decay``, on ``batch_size`` rows at a time. It holds
    out the share ``validation`` of the rows, and stops after ``patience`` steps without gain there,
    or at ``max_steps``. ``shrink`` penalises the size of the deviations.
    """

    hidden: tuple[int, ...] = (32, 32)
    activation: str = "gelu"
    members: int = 10
    lr: float = 0.01
    weight_decay: float = 0.1
    validation: float = 0.2
    patience: int = 50
    max_steps: int = 2000
    shrink: float = 0.0
    batch_size: int | None = None


def read_control(given: Any) -> Control:
    values = asdict(Control())
    values |= checks.known_keys("hyper_control", given, values)

    def read(key: str, check: Any, *bounds: Any) -> None:
        values[key] = check(f"hyper_control[{key!r}]", values[key], *bounds)

    read("hidden", _widths)
    read("activation", checks.choice, ACTIVATIONS)
    read("members", checks.count, 2, MAX_MEMBERS)
    read("lr", checks.above, 0)
    read("lr", checks.number, 0, 1)
    read("weight_decay", checks.number, 0, 1 / values["lr"])  # more would flip the weights' signs
    read("validation", checks.above, 0)
    read("validation", checks.number, 0, 0.5)
    read("patience", checks.count)
    read("max_steps", checks.count)
    read("shrink", checks.number, 0)
    if values["batch_size"] is not None:
        read("batch_size", checks.count, 8)
    return Control(**values)


def _widths(name: str, value: Any) -> tuple[int, ...]:
    widths = list(value) if is_list_like(value, allow_sets=False) else [value]
    if not 1 <= len(widths) <= MAX_LAYERS:
        checks.reject(name, value, f"the widths of 1 to {MAX_LAYERS} layers, such as (32, 32)")
    return tuple(checks.count(name, width, high=MAX_UNITS) for width in widths)
