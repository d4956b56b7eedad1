"""The results of identifiability checks."""

from dataclasses import dataclass

from gdpar._util.display import Displayed, View
from gdpar._util.text import listing
from gdpar.families.slots import ParamSpec


@dataclass(frozen=True)
class Direction:
    """A combination of unit-length columns that is almost zero, largest coefficient first.

    It gives the ``columns`` their ``coefficients``, and has the ``eigenvalue``.
    """

    eigenvalue: float
    columns: tuple[str, ...]
    coefficients: tuple[float, ...]


@dataclass(frozen=True)
class GramTest:
    """Eigenvalues of Z'Z/n for columns of unit length. They are None where undefined.

    ``lambda_min`` and ``lambda_max`` are the extremes, and ``condition_number`` their ratio.
    ``passed`` is the verdict on the columns ``column_labels``, and ``collinear_directions`` has the
    combinations of them that fail.
    """

    passed: bool = True
    lambda_min: float | None = None
    lambda_max: float | None = None
    condition_number: float | None = None
    collinear_directions: tuple[Direction, ...] | None = None
    column_labels: tuple[str, ...] = ()

    def culprits(self) -> str:
        directions = self.collinear_directions or ()
        distinct = list({frozenset(d.columns): d.columns for d in directions}.values())
        sets = [f"({listing(columns, len(columns), 10)})" for columns in distinct[:3]]
        return "; ".join(sets) + "; ..." * (len(distinct) > 3)


@dataclass(frozen=True, kw_only=True)
class CoordinateTest(GramTest):
    """One coordinate, counted from 1: its verdict, and the eigenvalues of its additive columns.

    ``coord`` is the coordinate and ``rigor`` the check made. ``shared_cols`` names the columns that
    a and W share.
    """

    coord: int
    rigor: str
    shared_cols: tuple[str, ...]


@dataclass(frozen=True)
class CoordinateTests:
    """Condition C4-bis, for an outcome of several coordinates.

    ``per_k`` has each coordinate's test, and ``passed`` is the verdict on all.
    """

    passed: bool
    per_k: tuple[CoordinateTest, ...]


@dataclass(frozen=True)
class FamilyCheck:
    """Condition D-ID for the ``K`` parameters that are modelled row by row.

    ``per_param`` describes each, ``rigor`` is the check made and ``passed`` its verdict.
    ``symbolic_separability`` says whether their priors are of distinct kinds; it is None if that
    was not checked.
    """

    passed: bool
    K: int
    per_param: tuple[ParamSpec, ...]
    symbolic_separability: bool | None
    rigor: str


@dataclass(frozen=True, kw_only=True, repr=False)
class IdentifiabilityReport(Displayed, GramTest):
    """Whether the data can tell the model's coefficients apart.

    ``per_slot`` has the test of each slot with terms; the top-level figures are their extremes.
    With several coordinates they are, as in R, the extremes of ``c4_bis``. ``did_pre_fit`` is the
    check of the family, and ``message`` the verdict in words. ``theta_ref_used``, ``tol_used`` and
    ``rigor_used`` are the settings.
    """

    theta_ref_used: tuple[float, ...]
    tol_used: float
    rigor_used: str
    message: str
    per_slot: dict[str, GramTest]
    c4_bis: CoordinateTests | None = None
    did_pre_fit: FamilyCheck | None = None

    def _view(self) -> View:
        fields = {
            name: f"{len(test.column_labels)} columns, condition number {test.condition_number:.3g}"
            for name, test in self.per_slot.items()
        }
        verdict = "passed" if self.passed else "failed"
        return View(f"Identifiability check: {verdict}", fields, notes=[self.message])
