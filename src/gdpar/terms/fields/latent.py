"""A latent field as a model declares it."""

from dataclasses import dataclass, field
from typing import Any

from gdpar._util.display import Displayed, View

IN_TIME = ("ar1", "rw1", "rw2")
ON_GRAPH = ("icar", "bym2")


@dataclass(frozen=True, repr=False)
class Latent(Displayed):
    """A field. The column ``index`` gives each row's node; ``edges`` join ``regions``.

    ``kind`` names the function that declared it, and ``by``, ``cyclic`` and ``sigma_prior`` are
    that function's arguments.
    """

    kind: str
    index: str | None
    by: str | None = None
    cyclic: bool = False
    sigma_prior: str | None = None
    regions: tuple[str, ...] = ()
    edges: tuple[tuple[int, ...], ...] = field(default=(), hash=False)

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.index, self.by) if name is not None]

    def to_state(self) -> dict[str, Any]:
        """The declaration as JSON values."""
        return {**vars(self), "regions": list(self.regions), "edges": list(map(list, self.edges))}

    def _view(self) -> View:
        shown = {**vars(self), "regions": len(self.regions), "edges": len(self.edges)}
        return View("Latent field", {name: value for name, value in shown.items() if value})
