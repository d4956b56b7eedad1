"""The left side of a formula: the outcomes, and what is known of each row's outcome."""

from dataclasses import dataclass

from gdpar._util import checks
from gdpar.spec.terms import check_calls, parse_expression
from gdpar.spec.tree import Node, read, refuse

# Each function's arguments in order, and the name under which the model knows each of them.
_TERMS = {
    "weights": {"x": "weights"},
    "trials": {"x": "trials"},
    "se": {"x": "se", "sigma": "sigma"},
    "cens": {"x": "cens", "upper": "upper"},
    "trunc": {"lb": "lb", "ub": "ub"},
}
_COLUMNS = ("vreal", "vint")  # any number of columns, for a custom family
_SYNONYMS = {"y2": "upper", "start": "time", "stop": "time2"}
_SPELLED_OTHERWISE = {
    "rate": "add offset(log(exposure)) to the right side",
    "mi": "impute first, and pass the list of imputed tables as `data`",
    "subset": "select the rows of `data` first",
}
_UNBOUNDED = {"lb": ("-Inf", "-np.inf", "-math.inf"), "ub": ("Inf", "np.inf", "math.inf")}


@dataclass(frozen=True)
class Left:
    """``additions`` are expressions by name: those of `Response.known`, and "weights".

    An "event" stands in for "cens". ``sigma`` says that a residual σ goes with "se".
    """

    outcomes: list[Node]
    additions: dict[str, str]
    sigma: bool = False


def addition(text: str) -> Node:
    """The checked expression of an addition, which may be one number for all rows."""
    return check_calls(read(text))


def read_left(text: str) -> Left:
    """Read ``y``, ``cbind(y1, y2)`` or ``Surv(time, event)``, and any terms after a bar."""
    tree, terms = read(text.replace("survival::", "")), []
    if tree.kind == "chain" and "|" in tree.value:
        if tree.value != ("|",):
            refuse(text, "one bar follows the outcome, as in y | cens(c) + trunc(lb=0).")
        tree, after = tree.args
        is_sum = after.kind == "chain" and set(after.value) == {"+"}
        terms = list(after.args) if is_sum else [after]
    found: dict[str, Node] = {}
    if (tree.kind, tree.value) == ("call", "Surv"):
        tree, found = _survival(tree)
    for term in terms:
        own = _term(term)
        if own.keys() & found.keys() or ("cens" in own and "event" in found):
            refuse(text, f"{term.text} repeats what an earlier part says. Keep one of them.")
        found |= own
    sigma = found.pop("sigma", None)
    if sigma and sigma.text not in ("TRUE", "True", "T", "FALSE", "False", "F"):
        refuse(text, "`sigma` is TRUE or FALSE, as in se(s, sigma=TRUE).")
    additions = {
        name: check_calls(node).text
        for name, node in found.items()
        if node.text not in _UNBOUNDED.get(name, ())
    }
    return Left(_outcomes(tree), additions, bool(sigma and sigma.text.startswith("T")))


def _outcomes(tree: Node) -> list[Node]:
    if tree.kind != "call" or tree.value not in ("cbind", "mvbind", "c"):
        return [parse_expression(tree.text)]
    if tree.value != "cbind" or set(tree.keywords) != {""}:
        refuse(tree.text, "several outcomes are written cbind(y1, y2), without names.")
    return [parse_expression(node.text) for node in tree.args]


def _bound(call: Node, names: list[str], usage: str) -> dict[str, Node]:
    """A call's arguments by name: those that are named first, then the others in order."""
    pairs = [(_SYNONYMS.get(k, k), node) for k, node in zip(call.keywords, call.args, strict=True)]
    found = {key: node for key, node in pairs if key in names}
    free = [name for name in names if name not in found]
    found.update(zip(free, (node for key, node in pairs if not key), strict=False))
    if len(found) < len(pairs) or not found:
        refuse(call.text, f"write {usage}.")
    return found


def _term(call: Node) -> dict[str, Node]:
    name = str(call.value).removeprefix("resp_") if call.kind == "call" else call.text
    if call.kind == "call" and name in _COLUMNS and set(call.keywords) == {""}:
        return {f"{name}{k}": node for k, node in enumerate(call.args, start=1)}
    if call.kind == "call" and name in _SPELLED_OTHERWISE:
        refuse(call.text, f"{_SPELLED_OTHERWISE[name]}.")
    if call.kind != "call" or name not in _TERMS:
        known = [*_TERMS, *_COLUMNS]
        refuse(
            call.text,
            f"after the bar come {'(), '.join(known)}(), joined by +."
            f"{checks.suggestion(name[:40], known)} For 'or' in an outcome, write I(a | b).",
        )
    usage = f"{name}({', '.join(_TERMS[name])})"
    found = _bound(call, list(_TERMS[name]), usage)
    if "x" in _TERMS[name] and "x" not in found:
        refuse(call.text, f"write {usage}.")
    return {_TERMS[name][key]: node for key, node in found.items()}


def _survival(call: Node) -> tuple[Node, dict[str, Node]]:
    """The time at which a row was last seen, with its event and its entry."""
    usage = (
        "Surv(time, event) or Surv(start, stop, event). For left or interval censoring, write "
        "time | cens(c, upper)"
    )
    found = _bound(call, ["time", "time2", "event"], usage)
    if "time" not in found:
        refuse(call.text, f"write {usage}.")
    if len(found) == 3:
        return found["time2"], {"event": found["event"], "entry": found["time"]}
    time = found.pop("time")
    return time, dict(zip(["event"], found.values(), strict=False))
