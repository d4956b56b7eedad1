"""The effects that each level of a grouping draws together, with their sds and correlations."""

from typing import NamedTuple

import numpy as np

from gdpar._util import limits
from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.families.links import LOG, LOGIT, TWICE_ATANH
from gdpar.spec.distributions import Distribution
from gdpar.terms.base import Layout
from gdpar.terms.blocks import Block, Slot
from gdpar.terms.precisions import Correlated, Scaled
from gdpar.terms.priors import FixedPrior, written_prior
from gdpar.terms.reports import Reported, natural
from gdpar.terms.source import Source

MOST_EFFECTS = 30  # that are correlated with each other; they have 435 correlations


class BarColumns(NamedTuple):
    """One bar of the effect ``number``. ``transform`` takes its values to the user's units.

    If written priors called for other values than those of the design, ``change`` takes the
    design's loadings to theirs.
    """

    number: int
    slot: Slot
    names: list[str]
    transform: Array
    first: int  # among the effect's loadings
    change: Array | None = None

    def rebased(self, has_sd: list[bool], has_cor: bool) -> "BarColumns":
        """So that the sds that have a written prior, and any correlations, are the model's own."""
        old = self.transform
        if not (has_cor or any(has_sd)):
            return self
        sizes, is_mixed = np.linalg.norm(old, axis=1), np.count_nonzero(old, axis=1) > 1
        new = np.diag(sizes) if has_cor or is_mixed[has_sd].any() else old
        new = new / np.where(has_sd, new.diagonal(), 1.0)
        return self._replace(transform=new, change=np.linalg.solve(old, new))


class Joint:
    """The effects that are drawn together for each level: one block for each of the ``pieces``."""

    def __init__(
        self, layout: Layout, name: str, grouping: str, pieces: list[BarColumns], correlated: bool
    ) -> None:
        self.name, self.correlated = name, correlated
        self.effects = [(piece.slot, own) for piece in pieces for own in piece.names]
        count, levels = len(self.effects), layout.design.effects[pieces[0].number]["levels"]
        remedy = "Give fewer terms the same id, or make them uncorrelated with ||."
        limits.check_limit(count, MOST_EFFECTS, f"A term of {grouping}", "effects", remedy)
        ends = np.cumsum([len(piece.names) for piece in pieces]).tolist()
        self.spans = list(map(slice, [0, *ends], ends))
        sds = [f"{slot.prefix}sd_{grouping}[{effect}]" for slot, effect in self.effects]
        cors = {
            (e, f): f"{self.effects[f][0].prefix}cor_{grouping}[{self.pair(f, e)}]"
            for e in range(count * correlated)
            for f in range(e)
        }
        written = layout.chooser.prior.of_label
        has_sd, laws = [bool(written(own)) for own in sds], list(map(written, cors.values()))
        self.pieces = [
            piece.rebased(has_sd[span], any(laws))
            for piece, span in zip(pieces, self.spans, strict=True)
        ]
        from scipy.linalg import block_diag  # a plain regression never loads it

        self.transform, before = (
            block_diag(*(p.transform for p in v)) for v in (self.pieces, pieces)
        )
        sizes = np.linalg.norm(before, axis=1) / np.linalg.norm(self.transform, axis=1)
        scales = [self._add_scale(layout, e, sds[e], sizes[e]) for e in range(count)]
        shapes = {law.args[0] if law and law.name == "lkj" else None for law in laws}
        lkj = shapes.pop() if len(shapes) == 1 else None
        lkj = layout.chooser.lkj() if laws and not any(laws) else lkj
        partials = [self._add_partial(layout, *pair, label, lkj) for pair, label in cors.items()]
        self.blocks = [
            layout.add(
                f"{name}_r" + f"{k + 1}" * (len(pieces) > 1),
                f"{piece.slot.prefix}r_{grouping}[{','.join(piece.names)}]",
                "effects",
                piece.slot.index,
                np.zeros(len(piece.names) * len(levels)),
            )
            for k, piece in enumerate(pieces)
        ]
        key = (grouping, tuple(levels))
        self.covariance = Correlated(self.blocks, scales, partials, key, lkj)
        self.precision = self.covariance if count > 1 else Scaled(self.blocks[0], scales[0], key)

    def _add_scale(self, layout: Layout, e: int, label: str, size: float) -> Block:
        """``size`` is that of the effect, over what it would be on a standardised column."""
        slot = self.effects[e][0]
        prior = layout.chooser.scale("sd", layout.learned["tau"][slot.index])
        name, label = f"{self.name}_sd{e + 1}", label.removeprefix(slot.prefix)
        return layout.scale(slot, name, label, size * slot.unit / 2, prior)

    def _add_partial(self, layout: Layout, e: int, f: int, label: str, lkj: float | None) -> Block:
        """Independent betas on the partial correlations make up LKJ's distribution."""
        shape = (lkj or layout.chooser.lkj()) + (len(self.effects) - 2 - f) / 2
        prior = FixedPrior(Distribution("beta", (shape, shape)), LOGIT)
        names = f"{self.name}_partial{e + 1}_{f + 1}", f"{label} (partial, moved to 0..1)"
        if not lkj and (law := layout.chooser.prior.of_label(label)):
            prior = written_prior(label, law, TWICE_ATANH)
            if f:
                raise GdparInputError(
                    f"{label} is bounded by other correlations, so it takes no prior of its own. "
                    f"Only those with the first effect, {self.effects[0][1]}, do. Reorder the "
                    'effects, split the term, or give all its correlations "lkj(2)" or the like.',
                    argument="prior",
                )
        slot = self.effects[f][0].index
        return layout.add(*names, "hyper", slot, [0.0], prior=prior, labels=(label,))

    def pair(self, e: int, f: int) -> str:
        """The label of two effects, as the slot of the first reports it."""
        (own, first), (other, second) = self.effects[e], self.effects[f]
        return f"{first},{other.prefix * (other is not own)}{second}"

    def covariance_of(self, e: int, f: int) -> Reported:
        """The sd of the effect ``e`` in the user's units, or its correlation with another."""

        def numpy(values: Array) -> Array:
            rows = np.tensordot(self.transform[[e, f]], self.covariance.root(values), axes=1)
            sds = np.linalg.norm(rows, axis=1)
            return sds[0] if e == f else rows.prod(axis=0).sum(axis=0) / sds.prod(axis=0)

        def stan(source: Source) -> str:
            rows = [f"{self._stan_root(source)}[{k + 1}]" for k in (e, f)]
            sds = [f"sqrt(dot_self({row}))" for row in rows]
            return sds[0] if e == f else " / ".join([f"dot_product({', '.join(rows)})", *sds])

        (slot, name), own = self.effects[e], self.covariance
        found = Reported(slot, name if e == f else self.pair(e, f), {}, numpy, stan, hyper=True)
        # Rounding would make a constant seem to vary.
        block = own.scales[e] if e == f else own.partials[f * (f - 1) // 2 + e]
        if block.is_constant and isinstance(block.prior, FixedPrior) and block.prior.is_written:
            exact = natural(slot, name, block, LOG if e == f else TWICE_ATANH).numpy
            is_own = e != f or (self.transform[e] == np.eye(len(self.effects))[e]).all()
            return found._replace(numpy=exact) if is_own else found
        return found

    def _stan_transform(self, source: Source) -> str:
        kind, note = "matrix[{0}, {0}]".format(len(self.effects)), "to the units of the data"
        return source.declare(kind, f"{self.name}_to_units", self.transform, note)

    def _stan_root(self, source: Source) -> str:
        """A generated quantity R, for the covariance R·R' in the user's units."""
        sds = f"[{', '.join(map(source.value, self.covariance.scales))}]'"
        root = f"diag_matrix({sds})"
        if self.covariance.partials:
            root = f"diag_pre_multiply({sds}, {self.covariance.stan_correlation_root(source)})"
        name, kind = f"{self.name}_root", "matrix[{0}, {0}]".format(len(self.effects))
        line = f"{kind} {name} = {self._stan_transform(source)} * {root};"
        if line not in source.generated_quantities:
            source.generated_quantities.append(line)
        return name

    def stan_table(self, source: Source, k: int, levels: str) -> str:
        """The effects of the piece ``k`` in the user's units, with a row for each level."""
        at, width = f"{self.spans[k].start + 1}:{self.spans[k].stop}", len(self.pieces[k].names)
        table = f"to_matrix({source.value(self.blocks[k])}, {levels}, {width})"
        return f"{table} * {self._stan_transform(source)}[{at}, {at}]'"
