"""Read and check what the left side of a formula says of each row's outcome."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar._util.text import listing
from gdpar.data.evaluate import Evaluator
from gdpar.data.labels import Labels, folded, parse_levels, rows_phrase
from gdpar.errors import GdparInputError, GdparWarning, warn
from gdpar.families.base import Family
from gdpar.families.response import CENSORING, INTERVAL, LEFT, NONE, RIGHT, Response
from gdpar.spec.response import addition
from gdpar.spec.tree import Node

# These say how a study saw an outcome, so they are read only with it.
OF_THE_STUDY = ("cens", "upper", "event", "entry")
_TRUTH = {"true": 1, "false": 0}
# Ties matter if one time has this share of the events, and so many of them.
_TIED_SHARE, _TIED_EVENTS = 0.1, 30
_FEW_ROWS = 4  # may be censored at the smallest outcome by chance


def _refuse(node: Node, problem: str) -> GdparInputError:
    return GdparInputError(f"{node.label!r} {problem}", column=node.label)


def read_known(additions: Iterable[tuple[str, str]], evaluator: Evaluator) -> dict[str, Array]:
    """The values of ``additions``, under the names of `Response.known`."""
    known, nodes = {}, {name: addition(text) for name, text in additions}
    for name, node in nodes.items():
        if name == "event":
            known["cens"] = RIGHT * (1 - _events(node, evaluator))
        elif name == "cens":
            known["cens"] = _censoring(node, evaluator, "upper" in nodes)
        else:
            known[name] = values = evaluator.with_gaps(node)
            is_bad, expected = np.isnan(values) & (name != "upper"), "a number"
            if name == "se":
                is_bad, expected = ~(values >= 0), "a standard error of at least 0"
            elif name.startswith("vint"):
                is_bad, expected = values != np.round(values), "a whole number"
            if is_bad.any():
                raise _refuse(
                    node,
                    f"must be {expected}, but is {values[is_bad][0]:g} or the like in "
                    f"{rows_phrase(evaluator.index, is_bad)}. Correct or remove those rows.",
                )
    if "upper" in known:
        is_interval = known["cens"] == INTERVAL
        if (gaps := is_interval & np.isnan(known["upper"])).any():
            raise _refuse(
                nodes["upper"],
                f"is missing in {rows_phrase(evaluator.index, gaps)}, censored to an interval. "
                'Give the upper ends, or mark those rows "right".',
            )
        known["upper"] = np.where(is_interval, known["upper"], 0.0)
    return known


def _coded(node: Node, evaluator: Evaluator, words: dict[str, int]) -> tuple[Array, list[str]]:
    """Each row's number, or that of its word, and the words that have none."""
    value = evaluator.value(node)
    if not isinstance(value, Labels):
        return evaluator.per_row(node), []
    pairs = zip(value.levels, parse_levels(value), strict=True)
    numbers = np.array([words.get(folded(level), number) for level, number in pairs], float)
    codes = np.full(len(evaluator.index), value.codes)
    unknown = [value.levels[k] for k in np.unique(codes) if np.isnan(numbers[k])]
    return numbers[codes], unknown


def _events(node: Node, evaluator: Evaluator) -> Array:
    """1 for an event. As in R, a status that is coded 1 and 2 has the event at 2."""
    values, words = _coded(node, evaluator, _TRUTH)
    seen, key = np.unique(values), f"(status {node.text} is 1 or 2)"
    if evaluator.learning and 2 in seen and set(seen) <= {1, 2}:
        evaluator.memory[key] = True
    first = int(key in evaluator.memory)
    if words or not set(seen) <= {first, first + 1}:
        found, example = words or [f"{v:g}" for v in seen], repr(words[-1]) if words else seen[-1]
        coding = "0 and 1, or 1 and 2" if evaluator.learning else f"{first} and {first + 1}"
        raise _refuse(
            node,
            f"must tell censored rows from events, by {coding}; it has "
            f"{listing(found, len(found))}. Say which is the event, as in "
            f"Surv(time, {node.text} == {example:{'' if words else 'g'}}).",
        )
    return values - first


def _censoring(node: Node, evaluator: Evaluator, has_upper: bool) -> Array:
    values, words = _coded(node, evaluator, CENSORING | _TRUTH)
    seen = set(np.unique(values))
    if words or not seen <= {*CENSORING.values()}:
        found = words or [f"{value:g}" for value in sorted(seen - {*CENSORING.values()})]
        raise _refuse(
            node,
            'must hold "left", "none", "right" or "interval", or their codes -1, 0, 1 and 2; it '
            f"has {listing(found, len(found))}. Recode it, or write a condition that is true "
            "where a row is right-censored.",
        )
    if INTERVAL in seen and not has_upper:
        raise _refuse(
            node,
            f"marks rows as censored to an interval (code 2), so write cens({node.text}, upper) "
            "with the upper ends. If it is a status of 1 for censored and 2 for an event, write "
            f"Surv(time, {node.text}).",
        )
    return values


def check_response(name: str, family: Family, response: Response, index: pd.Index) -> None:
    """Refuse outcomes, of training or new rows, that are impossible as they are described."""
    y, known = response.y, response.known

    def refuse_rows(is_bad: Array, problem: str, remedy: str = "") -> None:
        if is_bad.any():
            raise GdparInputError(
                f"The outcome {name!r} {problem} in {rows_phrase(index, is_bad)}. "
                f"{remedy or 'Correct or remove those rows.'}",
                column=name,
            )

    if "upper" in known:
        is_empty = (known["cens"] == INTERVAL) & (known["upper"] <= y)
        remedy = 'Correct them; a row that is known exactly is marked "none".'
        refuse_rows(is_empty, "is not below the upper end of its interval", remedy)
    if "entry" in known:
        refuse_rows(y <= known["entry"], "does not stop after it starts")
    if problem := response.problem(family):
        raise GdparInputError(f"The outcome {name!r} cannot be used. {problem}", column=name)
    check_bounds(response, index)
    exact, remedy = ~response.censored, "Widen the bounds, or remove those rows."
    refuse_rows(exact & (y < known.get("lb", -np.inf)), "is below its bound `lb`", remedy)
    refuse_rows(exact & (y > known.get("ub", np.inf)), "is above its bound `ub`", remedy)
    if not exact.all():
        low, high = response.limits(family)
        least, most = family.span(response.trials)
        is_empty = (low >= np.minimum(high, most)) | (high < least)
        refuse_rows(~exact & is_empty, "is censored to values that its family or bounds exclude")
    if "se" in known and "sigma" not in family.slots:
        remedy = "Correct them, or add a residual σ with se(s, sigma=TRUE)."
        refuse_rows(known["se"] == 0, "has a standard error of 0", remedy)


def check_bounds(response: Response, index: pd.Index) -> None:
    is_empty = np.asarray(response.known.get("lb", -np.inf) >= response.known.get("ub", np.inf))
    if is_empty.any():
        raise GdparInputError(
            f"In trunc(), `lb` is not below `ub` in {rows_phrase(index, is_empty)}. Correct them."
        )


def check_informative(name: str, response: Response) -> None:
    """Rows that are all censored on one side say only that the outcome is further out."""
    counts = slice(None) if response.weights is None else response.weights > 0
    codes = set(np.unique(response.known["cens"][counts])) if "cens" in response.known else {NONE}
    if codes in ({RIGHT}, {LEFT}):
        raise GdparInputError(
            f"The outcome {name!r} is {'right' if RIGHT in codes else 'left'}-censored in every "
            "row, so nothing places it. Check the coding: Surv() takes 1 for an event, and cens() "
            "takes 1 for a right-censored row.",
            column=name,
        )


def warn_of_misreadings(name: str, family: Family, response: Response, is_surv: bool) -> None:
    """Descriptions of an outcome that can be fitted, but are seldom what was meant."""
    y, known, exact = response.y, response.known, ~response.censored
    weights = np.ones(len(y)) if response.weights is None else response.weights
    problems = []
    if "se" in known and (weights % 1).any():
        problems.append(
            "has se(), which already weighs each row by its precision. `weights` count rows on top "
            "of that, so leave out any that are inverse variances."
        )
    if is_surv and not family.discrete:
        times, at = np.unique(y, return_inverse=True)
        events = np.bincount(at, weights * exact)
        if events.max() >= max(_TIED_SHARE * events.sum(), _TIED_EVENTS):
            problems.append(
                f"has {events.max() / events.sum():.0%} of its events at the time "
                f"{times[events.argmax()]:g}, but is fitted as exact, which biases curves and "
                "coefficients. If a time is the end of a period, censor each event to its period: "
                'write low | cens(c, time), with c "interval" and low the start of the period for '
                'an event, and otherwise c "right" and low the time.'
            )
    elif "cens" in known and exact.any():
        for sign, side, other in ((RIGHT, "right", "left"), (LEFT, "left", "right")):
            limits = sign * y[known["cens"] == sign]
            if (
                len(limits) > _FEW_ROWS
                and np.ptp(limits) == 0 < (sign * y[exact] - limits[0]).min()
            ):
                problems.append(
                    f"is {side}-censored only at {sign * limits[0]:g}, to the {other} of every "
                    f"exact value. If that is a limit on the {other}, mark those rows "
                    f'"{other}" or {-sign}. In cens(), 1 and true mean "right".'
                )
    for problem in problems:
        warn(GdparWarning(f"The outcome {name!r} {problem}"))
