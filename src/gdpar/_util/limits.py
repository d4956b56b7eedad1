"""The stated limits. Each is checked before the memory or time that it guards is spent."""

from gdpar.errors import GdparInputError

FORMULA_LENGTH = 200_000
FORMULA_NESTING = 50
FORMULA_PRODUCTS = 2_000_000
DESIGN_COLUMNS = 2_000
DESIGN_CELLS = 500_000_000
SHARED_PARAMETERS = 5_000
GROUPS = 1_000_000
GROUP_CELLS = 100_000_000
RESULT_CELLS = 500_000_000


def check_limit(found: int, limit: int, what: str, unit: str, remedy: str) -> None:
    """Refuse ``what`` if it has more than ``limit`` of ``unit``."""
    if found > limit:
        raise GdparInputError(
            f"{what} would have {found:,} {unit}; the limit is {limit:,}. {remedy}",
            found=found,
            limit=limit,
        )


def check_result_size(cells: int, what: str, remedy: str) -> None:
    """Refuse a result of ``cells`` numbers that is too large to allocate.

    ``what`` starts the message ("The matrix of predictions"); ``remedy`` is a whole sentence.
    """
    check_limit(int(cells), RESULT_CELLS, what, "numbers", remedy)


def check_model_size(shared: int, groups: int, references: int, draws: int = 0) -> None:
    """Refuse a model whose curvature or ``draws`` are too large. Each group has ``references``."""
    remedy = "Use fewer terms, or fit fewer outcomes at a time."
    check_limit(shared, SHARED_PARAMETERS, "The model", "parameters besides the groups'", remedy)
    cells = groups * references * (shared + references)
    check_limit(cells, GROUP_CELLS, "The model", "pairs of a group's and another parameter", remedy)
    numbers = (shared + groups * references) * draws
    check_result_size(numbers, "The draws", "Lower `iter_sampling` or `chains`.")


def check_design_size(rows: int, columns: int, what: str) -> None:
    """Refuse a design matrix, for the terms ``what``, that is too wide or too large."""
    what = f"The design of {what[:120]!r}"
    remedy = "Use fewer terms or levels; a column that identifies units belongs in group=."
    check_limit(columns, DESIGN_COLUMNS, what, "columns", remedy)
    check_limit(rows * columns, DESIGN_CELLS, what, "cells", "Use fewer rows, terms or levels.")
