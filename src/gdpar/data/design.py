"""What was learned from the training rows, ready to be applied to any rows."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.data import groups, storage
from gdpar.data.columns import ColumnLayout, Levels, redundant_columns
from gdpar.data.effects import Reading
from gdpar.data.evaluate import Evaluator
from gdpar.data.intake import as_table, available, refuse_gaps
from gdpar.data.labels import Labels, recode
from gdpar.data.networks import Network, with_features
from gdpar.data.request import Request, amount, covariates, formulas, offset_of, predictors
from gdpar.data.response import OF_THE_STUDY
from gdpar.data.rows import Rows, SlotRows
from gdpar.data.scaling import Terms
from gdpar.data.smooths import Curve
from gdpar.errors import GdparInputError
from gdpar.spec.effects import Learned
from gdpar.spec.model import ModelSpec
from gdpar.spec.response import addition
from gdpar.spec.terms import names_in, parse_expression, parse_terms
from gdpar.spec.tree import Node

# Format 2 can remember more: Boolean factors, redundant columns and the columns' precision.
FORMAT = 2
_REMEDY = "Correct or remove those rows of the new data."


@dataclass(frozen=True)
class SlotDesign:
    """The learned terms of one slot. Absent terms have no columns.

    The features of ``networks`` follow the columns of "a" or "b", or the functions of "W".
    """

    a: Terms
    b: Terms
    x: Terms
    networks: Mapping[str, tuple[Network, ...]] = field(default_factory=dict)

    def parts(self) -> tuple[Terms, Terms, Terms]:
        return self.a, self.b, self.x

    def features(self, role: str) -> int:
        return sum(network.width for network in self.networks.get(role, ()))

    def complete(self, rows: SlotRows) -> SlotRows:
        """``rows`` with the features of these networks, in place of any others."""
        a, b = (
            with_features(columns[:, : len(terms.names)], self.networks.get(role, ()))
            for role, terms, columns in (("a", self.a, rows.a), ("b", self.b, rows.b))
        )
        return replace(rows, a=a, b=b)


@dataclass(frozen=True, eq=False)
class Design:
    """Levels, knots, centres and scales, with the rows that they were learned from.

    ``data`` holds the used columns of the kept rows, text as categoricals; ``kept`` has those rows'
    positions in the user's table, and ``dropped`` the labels of those that ``na_action`` removed.
    ``learn_design(spec, data, families, **arguments)`` learns this design again. ``outcome_levels``
    has, for each outcome, the labels coded from 0, or None. ``group_values`` are the internal
    group covariates of the training groups. ``outcome_names`` and ``group_levels`` label the
    outcomes and the groups. ``effects`` is what each of `ModelSpec.effects` has learned.
    """

    spec: ModelSpec
    slots: tuple[SlotDesign, ...] = field(repr=False)
    group_covariates: Terms | None = field(repr=False)
    group_values: Array | None = field(repr=False)
    group_levels: tuple[str, ...] = field(repr=False)
    outcome_levels: tuple[tuple[str, ...] | None, ...]
    levels: Levels = field(repr=False)
    memory: dict[str, Any] = field(repr=False)
    data: pd.DataFrame = field(repr=False)
    kept: Array = field(repr=False)
    dropped: pd.Index = field(repr=False)
    arguments: dict[str, Any]
    effects: tuple[Learned, ...] = field(default=(), repr=False)

    @property
    def _group(self) -> Node | None:
        return groups.group_expression(self.arguments["group"], self.data.columns)

    @property
    def group_name(self) -> str | None:
        return self._group.label if self._group else None

    @cached_property
    def outcome_names(self) -> tuple[str, ...]:
        return tuple(parse_expression(text).label for text in self.spec.outcomes)

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that predictions read: covariates, offsets, group and group covariates."""
        nodes = [*predictors(self.spec), *filter(None, [self._group])]
        nodes += covariates(self.group_covariates.formula) if self.group_covariates else []
        return tuple(names_in(nodes, self.data.columns))

    @property
    def redundant(self) -> tuple[str, ...]:
        """The interaction columns left out because cells of their factors are empty."""
        every = [*(terms for slot in self.slots for terms in slot.parts()), self.group_covariates]
        found = (redundant_columns(terms.formula, self.memory) for terms in filter(None, every))
        return tuple(dict.fromkeys(name for names in found for name in names))

    def rows(
        self,
        newdata: Any,
        *,
        outcome: bool = False,
        weights: Any = None,
        trials: Any = None,
    ) -> Rows:
        """Apply the design to ``newdata``, reading the outcomes too if ``outcome`` is set.

        ``weights`` and ``trials`` default to the fit's columns where ``newdata`` has them.
        Weights matter only with an outcome, so they are not looked for without one. Nor is
        censoring. The formula's other additions are read where ``newdata`` has their columns.
        Bounds that it lacks are NaN, which whatever needs them refuses.
        """
        table = as_table(newdata, "newdata")
        for _, effect in self.spec.effects:
            effect.check_new(table)
        if weights is None and outcome:
            weights = self.inherited("weights", table)
        per_row = {
            "weights": weights,
            "trials": self.inherited("trials", table) if trials is None else trials,
        }
        outcomes = list(map(parse_expression, self.spec.outcomes)) if outcome else []
        group = self._group
        nodes = [*predictors(self.spec), *filter(None, [group])]
        additions = [
            (name, text)
            for name, text in self.spec.additions
            if outcome or (name not in OF_THE_STUDY and self._has(table, addition(text)))
        ]
        request = Request(nodes, outcomes, per_row, {*table.columns, *self.data.columns}, additions)
        evaluator = self._evaluate(request, table)
        codes, unseen = groups.assign(group, evaluator, self.group_levels) if group else (None, ())
        y = zip(outcomes, self.outcome_levels, strict=False)
        bounds = [name for name, _ in self.spec.additions if name in ("lb", "ub")]
        plain = Rows(
            index=evaluator.index,
            slots=self._slot_rows(evaluator),
            y=tuple(outcome_values(*pair, evaluator) for pair in y) if outcome else None,
            weights=request.amounts("weights", evaluator),
            known=dict.fromkeys(bounds, np.full(len(evaluator.index), np.nan))
            | request.known(evaluator),
            group=codes,
            group_covariates=self._group_rows(table, evaluator.sample.positions, codes),
            unseen_levels=unseen,
        )
        return self.complete(self.located(plain, evaluator))

    def located(self, rows: Rows, evaluator: Evaluator) -> Rows:
        """``rows`` with what every declared effect reads of them."""
        reading = Reading(evaluator, self.levels)
        pairs = zip(self.spec.effects, self.effects, strict=True)
        return replace(rows, effects=tuple(e.rows(own, reading) for (_, e), own in pairs))

    def complete(self, rows: Rows) -> Rows:
        """Rows of any design with the same terms, with the features of this one's networks."""
        return replace(rows, slots=tuple(map(SlotDesign.complete, self.slots, rows.slots)))

    def inherited(self, argument: str, table: pd.DataFrame) -> Any:
        """The fit's weights or trials, unless they read a column that ``table`` lacks."""
        given = self.arguments[argument]
        is_lacking = isinstance(given, str) and not self._has(
            table, amount(given, self.data.columns)
        )
        return None if is_lacking else given

    def _has(self, table: pd.DataFrame, node: Node) -> bool:
        return all(available(table, name) for name in names_in([node], self.data.columns))

    def _evaluate(self, request: Request, table: pd.DataFrame) -> Evaluator:
        sample, gaps = request.read(table, self.data.columns)
        refuse_gaps(gaps, sample.index, _REMEDY)
        evaluator = Evaluator(sample, self.memory)
        refuse_gaps(evaluator.gaps(request.nodes), sample.index, _REMEDY)
        return evaluator

    def layout(self, terms: Terms, weights: Array | None) -> ColumnLayout:
        """The layout of ``terms`` on the training rows."""
        request = Request(parse_terms(terms.formula).expressions(), [], {})
        return ColumnLayout(terms.formula, self.levels, self._evaluate(request, self.data), weights)

    def _columns(self, terms: Terms, evaluator: Evaluator) -> Array:
        layout = ColumnLayout(terms.formula, self.levels, evaluator)
        return terms.internal(layout.build(terms.indexed)[1])

    def _slot_rows(self, evaluator: Evaluator) -> tuple[SlotRows, ...]:
        return tuple(
            SlotRows(
                self._columns(slot.a, evaluator),
                self._columns(slot.b, evaluator),
                self._columns(slot.x, evaluator),
                offset_of(spec, evaluator),
            )
            for spec, slot in zip(self.spec.slots, self.slots, strict=True)
        )

    def _group_rows(self, table: pd.DataFrame, kept: Array, codes: Array | None) -> Array | None:
        """Known groups keep their training covariates; only unseen ones are read."""
        terms, known = self.group_covariates, self.group_values
        if terms is None or known is None or codes is None or codes.max() < len(known):
            return known
        unseen = codes >= len(known)
        nodes = covariates(terms.formula)
        evaluator = self._evaluate(Request(nodes, [], {}), table.iloc[kept[unseen]])
        names = list(evaluator.sample.columns)
        heads, order = groups.one_row_each(evaluator, names, codes[unseen], str(self.group_name))
        heads.gaps(nodes)
        return np.vstack([known, self._columns(terms, heads)[order]])

    def to_state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """A JSON header, and plain arrays whose names all start with "design."."""
        arrays = {"design.kept": self.kept}
        if self.group_values is not None:
            arrays["design.group_values"] = self.group_values
        every = [*(terms for slot in self.slots for terms in slot.parts()), self.group_covariates]
        described: list[dict[str, Any]] = []
        for i, terms in enumerate(filter(None, every)):
            described.append({"names": list(terms.names), "formula": terms.formula})
            if terms.curves:
                described[-1]["curves"] = list(map(asdict, terms.curves))
            if terms.indexed:
                described[-1]["indexed"] = [[own.start, own.stop] for own in terms.indexed]
                arrays[f"design.terms{i}"] = np.r_[terms.means, terms.core.ravel()]
            elif terms.names:
                arrays[f"design.terms{i}"] = np.vstack([terms.means, terms.transform])
        header = {
            "format": FORMAT,
            "spec": self.spec.to_state(),
            "terms": described,
            "group_levels": list(self.group_levels),
            "outcome_levels": [levels and list(levels) for levels in self.outcome_levels],
            "levels": {text: list(levels) for text, levels in self.levels.items()},
            "memory": self.memory,
            "data": storage.pack_table(self.data, arrays),
            "dropped": storage.pack_index(self.dropped, arrays),
            "arguments": self.arguments,
        }
        if self.effects:
            header["effects"] = list(self.effects)
        if any(slot.networks for slot in self.slots):
            header["networks"] = [
                {role: [n.to_state(arrays) for n in own] for role, own in slot.networks.items()}
                for slot in self.slots
            ]
        return header, arrays

    @classmethod
    def from_state(cls, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> "Design":
        """The inverse of :meth:`to_state`. Formulas are checked again, and nothing is relearned."""
        try:
            if header["format"] not in range(1, FORMAT + 1):
                raise ValueError(f"it has format {header['format']!r}, and the latest is {FORMAT}")
            return cls._restore(header, arrays)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise GdparInputError(
                f"The stored design cannot be read ({error}). Upgrade gdpar, or save the fit again."
            ) from error

    @classmethod
    def _restore(cls, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> "Design":
        spec = ModelSpec.from_state(header["spec"])
        terms = []
        for i, entry in enumerate(header["terms"]):
            width = len(entry["names"])
            stacked = arrays[f"design.terms{i}"] if width else np.empty(0)
            indexed = [slice(*ends) for ends in entry.get("indexed", ())]
            dense = width - sum(own.stop - own.start for own in indexed)
            means, core = stacked.ravel()[:width], stacked.ravel()[width:].reshape(dense, dense)
            names, curves = tuple(entry["names"]), map(Curve.from_state, entry.get("curves", ()))
            found = Terms(names, means, core, entry["formula"], tuple(curves))
            terms.append(found.with_core(core, indexed))
        grouped = len(terms) > 3 * len(spec.slots)
        slots = list(map(SlotDesign, terms[::3], terms[1::3], terms[2::3]))
        for i, roles in enumerate(header.get("networks", ())):
            own = {k: tuple(Network.from_state(n, arrays) for n in v) for k, v in roles.items()}
            slots[i] = replace(slots[i], networks=own)
        design = cls(
            spec=spec,
            slots=tuple(slots),
            group_covariates=terms[-1] if grouped else None,
            group_values=arrays["design.group_values"] if grouped else None,
            group_levels=tuple(header["group_levels"]),
            outcome_levels=tuple(levels and tuple(levels) for levels in header["outcome_levels"]),
            levels={text: tuple(levels) for text, levels in header["levels"].items()},
            memory=dict(header["memory"]),
            data=storage.unpack_table(header["data"], arrays),
            kept=arrays["design.kept"],
            dropped=storage.unpack_index(header["dropped"], arrays),
            arguments=dict(header["arguments"]),
            effects=tuple(header.get("effects", header.get("nodes", ()))),  # as format 1 has it
        )
        stored = [tuple(terms.formula for terms in slot.parts()) for slot in design.slots]
        if stored != [formulas(slot) for slot in spec.slots] or len(design.effects) != len(
            spec.effects
        ):
            raise ValueError("its terms are not those of its model")
        # Listing the names parses every formula, so a forbidden one is refused on loading.
        if absent := {*design.variables} - {*design.data.columns}:
            raise ValueError(f"its data lack {min(absent)!r}")
        for text in spec.outcomes:
            parse_expression(text)
        return design


def outcome_values(node: Node, levels: tuple[str, ...] | None, evaluator: Evaluator) -> Array:
    """An outcome as numbers. One with two ``levels`` may be given as 0 and 1 instead."""
    if levels is not None:
        values = evaluator.labels(node)
        is_labelled = len(levels) > 2 or isinstance(evaluator.value(node), Labels)
        if is_labelled or set(values.used()) <= set(levels):
            return recode(node.label, values, levels, evaluator.index).astype(float)
    return evaluator.per_row(node)
