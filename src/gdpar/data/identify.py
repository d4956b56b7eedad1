"""Whether the data can tell a model's coefficients apart, checked before any fitting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar._util.text import listing
from gdpar.data.design import Design, SlotDesign
from gdpar.data.gram import ScaledColumns, between_groups, cross_products, gram_test, within_test
from gdpar.data.report import (
    CoordinateTest,
    CoordinateTests,
    GramTest,
    IdentifiabilityReport,
)
from gdpar.data.rows import Rows
from gdpar.data.scaling import Terms
from gdpar.errors import (
    GdparDiagnosticWarning,
    GdparIdentifiabilityError,
    GdparInformationWarning,
    GdparInputError,
    warn,
)
from gdpar.spec.basis import WBasis
from gdpar.spec.model import ModelSpec

TOL = 1e-8
# An eigenvalue this small beside the largest cannot be told from zero.
_ROUNDING = 1e-14
RIGORS = ("full", "fast")


class GroupAliasingError(GdparIdentifiabilityError, GdparInputError):
    """A covariate varies only between groups (condition C7)."""


def _part(prefix: str, terms: Terms, columns: Array) -> ScaledColumns:
    """The unpenalised columns: a penalty identifies the others."""
    free = slice(terms.free)
    labels = tuple(f"{prefix}:{name}" for name in terms.names[free])
    return ScaledColumns(labels, columns[:, free], terms.transform[free, free])


def _trial_references(anchor: float, size: int, basis: WBasis | None, coordinate: int) -> Array:
    """Distinct references, where the basis varies, in an order unrelated to the groups' own."""
    generator = np.random.default_rng(coordinate)
    shares = (generator.permutation(size) + generator.uniform(0.3, 0.7, size)) / size
    if basis is None or basis.boundary_knots is None:
        return anchor + shares * (anchor if abs(anchor) > 1 else -1 if anchor < 0 else 1)
    given = [basis.boundary_knots[0], *(basis.knots or ()), basis.boundary_knots[1]]
    # The Greville points: each function is largest near one of them.
    degree, count = basis.degree or 1, basis.size + 1
    knots = np.interp(np.linspace(0, 1, count - degree + 1), np.linspace(0, 1, len(given)), given)
    peaks = np.convolve(np.pad(knots, degree - 1, mode="edge"), np.ones(degree) / degree, "valid")
    return np.interp(shares, np.linspace(0, 1, count), peaks)


@dataclass(frozen=True)
class Check:
    """The tests of one design. ``anchors`` has one value for each slot."""

    spec: ModelSpec
    slots: Sequence[SlotDesign]
    rows: Rows
    groups: int
    anchors: Sequence[float]
    tol: float
    rigor: str

    @property
    def p(self) -> int:
        return len(self.spec.outcomes)

    @property
    def n(self) -> int:
        weights = self.rows.weights
        return len(self.rows) if weights is None else int(np.count_nonzero(weights))

    def name(self, i: int) -> str:
        slot = self.spec.slots[i]
        return f"{self.spec.outcomes[slot.coordinate]}.{slot.slot}" if self.p > 1 else slot.slot

    def shared(self, i: int) -> tuple[str, ...]:
        return tuple(name for name in self.slots[i].x.names if name in self.slots[i].a.names)

    def plain_parts(self, i: int) -> list[ScaledColumns]:
        slot, rows = self.slots[i], self.rows.slots[i]
        k = self.spec.slots[i].coordinate + 1 if self.p > 1 else ""
        return [
            _part(f"a{k}", slot.a, rows.a),
            _part(f"b{k}*theta", slot.b, rows.b),
            _part(f"W{k}*x", slot.x, rows.x),
        ]

    def parts(self, i: int) -> list[ScaledColumns]:
        """[Z_a | θ Z_b | (B(θ) - B(anchor)) X]. With one reference, X has one slope per column."""
        a, b, x = self.plain_parts(i)
        slot = self.spec.slots[i]
        if self.groups < 2:
            if self.p > 1 and self.rigor == "fast" and self.shared(i):
                x = self._without_shared(i, x)
            parts = [a, replace(b, factor=float(np.sign(self.anchors[i]))), x]
        elif b.labels or x.labels:
            theta = _trial_references(self.anchors[i], self.groups, slot.basis, slot.coordinate)
            parts = [a, replace(b, factor=theta / np.abs(theta).max()), *self._W_parts(i, x)]
        else:
            parts = [a]
        return [part for part in parts if part.labels]

    def _without_shared(self, i: int, x: ScaledColumns) -> ScaledColumns:
        keep = [j for j, name in enumerate(self.slots[i].x.names) if name not in self.shared(i)]
        centred = x.columns @ np.linalg.inv(x.transform)[:, keep]
        return ScaledColumns(tuple(x.labels[j] for j in keep), centred, np.eye(len(keep)))

    def _W_parts(self, i: int, x: ScaledColumns) -> list[ScaledColumns]:
        slot = self.spec.slots[i]
        if slot.basis is None:
            return []
        size = slot.basis.size
        remedy = "Use fewer covariates or basis functions."
        limits.check_limit(size * len(x.labels), limits.DESIGN_COLUMNS, "W", "coefficients", remedy)
        anchors = [self.anchors[i]] * self.p
        for other, anchor in zip(self.spec.slots, self.anchors, strict=True):
            if other.slot == slot.slot:
                anchors[other.coordinate] = anchor
        thetas = [
            np.append(_trial_references(anchor, self.groups, slot.basis, k), anchor)
            for k, anchor in enumerate(anchors)
        ]
        with np.errstate(all="ignore"):
            values = np.column_stack(slot.basis.values(thetas, slot.coordinate))
            factors = _spanning(values[:-1] - values[-1], slot.basis, thetas[slot.coordinate])
        if not np.isfinite(factors).all():
            return [x]  # The basis is undefined at the trial values; X itself can still be tested.
        marks = [f"[{m + 1}]*" for m in range(size)] if size > 1 else ["*"]
        return [
            replace(x, labels=tuple(s.replace("*", mark, 1) for s in x.labels), factor=factor)
            for mark, factor in zip(marks, factors.T, strict=True)
        ]

    def has_room(self, columns: int) -> bool:
        """Whether so many columns could be told apart from variation within groups alone."""
        return self.groups > 1 and self.n - self.groups >= columns

    def test(self, parts: Sequence[ScaledColumns]) -> GramTest:
        group, weights = self.rows.group, self.rows.weights
        products = cross_products(parts, group, weights)
        if group is not None and self.has_room(products.shape[0]):
            products = products - between_groups(parts, group, weights, self.groups)
        return gram_test(products, parts, self.n, self.tol)

    def aliased_with_groups(self) -> dict[str, GramTest]:
        """Condition C7: the failed test of each slot that has one."""
        group, weights = self.rows.group, self.rows.weights
        failed = {}
        for i in range(len(self.slots)):
            for part in self.plain_parts(i):
                if group is not None and part.labels and self.has_room(len(part.labels)):
                    products = cross_products([part], group, weights)
                    within = products - between_groups([part], group, weights, self.groups)
                    if not (test := within_test(part, products, within, self.tol)).passed:
                        failed[self.name(i)] = test
        return failed

    def slot_tests(self) -> dict[str, GramTest]:
        every = ((self.name(i), self.parts(i)) for i in range(len(self.slots)))
        return {name: self.test(parts) for name, parts in every if parts}

    def coordinates(self, tests: dict[str, GramTest]) -> CoordinateTests:
        per_k: dict[int, CoordinateTest] = {}
        for i, slot in enumerate(self.spec.slots):
            if slot.coordinate in per_k:
                continue
            a, whole = self.plain_parts(i)[0], tests.get(self.name(i), GramTest())
            additive = self.test([a]) if a.labels and a.labels != whole.column_labels else whole
            figures: dict[str, Any] = vars(additive) | {
                "passed": whole.passed,
                "collinear_directions": whole.collinear_directions,
            }
            per_k[slot.coordinate] = CoordinateTest(
                **figures, coord=slot.coordinate + 1, rigor=self.rigor, shared_cols=self.shared(i)
            )
        return CoordinateTests(all(test.passed for test in per_k.values()), tuple(per_k.values()))

    def report(self, tests: dict[str, GramTest], message: str) -> IdentifiabilityReport:
        c4_bis = self.coordinates(tests) if self.p > 1 and tests else None
        figures: Sequence[GramTest] = c4_bis.per_k if c4_bis else list(tests.values())

        def extreme(pick: Any, field: str) -> Any:
            values = (getattr(test, field) for test in figures)
            return pick((value for value in values if value is not None), default=None)

        directions = tuple(d for test in tests.values() for d in test.collinear_directions or ())
        return IdentifiabilityReport(
            passed=all(test.passed for test in tests.values()),
            lambda_min=extreme(min, "lambda_min"),
            lambda_max=extreme(max, "lambda_max"),
            condition_number=extreme(max, "condition_number"),
            collinear_directions=directions or None,
            column_labels=tuple(label for test in tests.values() for label in test.column_labels),
            theta_ref_used=tuple(self.anchors),
            tol_used=self.tol,
            rigor_used=self.rigor,
            message=message,
            per_slot=tests,
            c4_bis=c4_bis,
        )

    def conclude(self, tests: dict[str, GramTest]) -> IdentifiabilityReport:
        if self.p > 1 and self.rigor == "fast" and self.groups < 2:
            shared = sorted({name for i in range(len(self.slots)) for name in self.shared(i)})
            if shared:
                text = f"a and W share {shared}, so only the priors separate their slopes."
                warn(GdparDiagnosticWarning(text, shared_cols=tuple(shared)))
        return self.report(tests, self._message(tests))

    def _message(self, tests: dict[str, GramTest]) -> str:
        failed = [
            f"in {name}, {test.culprits()}" for name, test in tests.items() if not test.passed
        ]
        sizes = [slot.basis.size for slot in self.spec.slots if slot.basis]
        if not failed:
            shape = " One reference shows one slope per covariate; the shape of W needs groups."
            unseen = self.groups < 2 and max(sizes, default=0) > 1
            return "The coefficients are identified." + shape * unseen
        remedy = "Remove one term of each set."
        if any("[False]" in text for text in failed):
            remedy += " x:flag has a slope for each level; for True alone write I(x * flag)."
        if any(terms.curves for slot in self.slots for terms in slot.parts()):
            remedy += " A smooth already holds its straight line and its `by`."
        if self.groups > 1 and any(slot.b or slot.x for slot in self.spec.slots):
            remedy += (
                f" With {self.groups:,} groups a covariate carries at most as many coefficients, "
                "counting a, b and each function of W, and they must vary differently with theta."
            )
        elif any(slot.b or slot.x for slot in self.spec.slots):
            remedy += " Without groups, a covariate can be in only one of a, b and W."
            if self.groups < 2 and any(effect.grouping for _, effect in self.spec.effects):
                remedy += ' They read the intercepts of group="~ g", and not those of (1 | g).'
        return f"The data cannot tell these columns apart: {'; '.join(failed[:10])}. {remedy}"


def _spanning(factors: Array, basis: WBasis, thetas: Array) -> Array:
    """Well-conditioned columns whose first m span the same functions as those of ``factors``."""
    if basis.type == "polynomial":
        # Raw powers lose their differences to rounding when θ is far from 0.
        unit = 2 * (thetas - thetas.min()) / np.ptp(thetas) - 1
        values = np.polynomial.chebyshev.chebvander(unit, factors.shape[1])[:, 1:]
        factors = values[:-1] - values[-1]
    if len(factors) < factors.shape[1] or not np.isfinite(factors).all():
        return factors
    q, r = np.linalg.qr(factors)
    independent = np.abs(r.diagonal()) > 1e-10 * np.linalg.norm(factors, axis=0)
    return q if independent.all() else factors


def _has_full_rank(test: GramTest) -> bool:
    return (test.lambda_min or 0) > _ROUNDING * (test.lambda_max or 0)


def check_design(
    design: Design, rows: Rows, *, anchors: Sequence[float], rigor: str = "full", skip: bool = False
) -> IdentifiabilityReport:
    """Raise unless the training ``rows`` identify the model. ``anchors`` has one value per slot.

    ``skip`` leaves out the Gram test, but not the test for covariates that only describe groups.
    """
    rigor, groups = checks.choice("rigor", rigor, RIGORS), len(design.group_levels)
    if names := design.redundant:
        message = (
            f"Some combinations of levels have no rows, so these columns are redundant and were "
            f"dropped: {listing(names, len(names), 20)}. `fit.design.redundant` lists them all."
        )
        warn(GdparInformationWarning(message, columns=names))
    # Without groups θ·b is what is fitted, so an anchor of 0 does not hide b.
    trial = [float(anchor or groups < 2) for anchor in anchors]
    check = Check(design.spec, design.slots, rows, groups, trial, TOL, rigor)
    if aliased := check.aliased_with_groups():
        places = "; ".join(f"in {name}, {test.culprits()}" for name, test in aliased.items())
        message = (
            f"These columns, alone or combined, are constant within each level of "
            f"{design.group_name!r}, so the groups' references absorb them: {places}. Take them "
            "out of the formula. To model the references by such a covariate z, pass "
            'group_covariates="~ z".'
        )
        if any(terms.curves for slot in design.slots for terms in slot.parts()):
            message += " A smooth adds its `by` as a term, which s(z, by=f) - f takes out."
        raise GroupAliasingError(message, report=check.report(aliased, message))
    if checks.flag("skip_id_check", skip):
        return check.report({}, "The Gram test was skipped.")
    tests = check.slot_tests()
    sizes = dict.fromkeys(tests, check.n)
    if design.group_covariates and rows.group_covariates is not None:
        z = _part("group_covariates", design.group_covariates, rows.group_covariates)
        tests["the references"] = gram_test(cross_products([z], None, None), [z], groups, TOL)
        sizes["the references"] = groups
    report = check.conclude(tests)
    wide = [name for name, test in tests.items() if len(test.column_labels) >= sizes[name]]
    failed = {name: test for name, test in tests.items() if not test.passed and name not in wide}
    if not all(map(_has_full_rank, failed.values())):
        raise GdparIdentifiabilityError(report.message, report=report)
    if failed:
        places = "; ".join(f"in {name}, {test.culprits()}" for name, test in failed.items())
        message = (
            f"Some columns are nearly collinear: {places}. The data hardly say how they share "
            'their effect. Remove some, or pool them with gdpar_prior(shrink="ridge").'
        )
        warn(GdparInformationWarning(message))
        report = replace(report, message=message)
    if wide:
        counts = (f"{len(tests[k].column_labels):,} columns for {k} on {sizes[k]:,}" for k in wide)
        message = (
            f"There are at least as many columns as rows or groups ({'; '.join(counts)}), so the "
            "prior decides what the data leave open. Columns of a, b and W that fill the rows are "
            'pooled, as by gdpar_prior(shrink="ridge"), unless `prior` gives them another.'
        )
        warn(GdparInformationWarning(message))
        return replace(report, message=message)
    return report
