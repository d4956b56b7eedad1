"""Imports point one way, down the layers that docs/architecture.md lists."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]

# From the bottom up. A part may import its own modules, and those of the parts before it.
LAYERS = """
    __init__ errors arrays checks limits text display files extras threads progress parallel
    stantext backends spec families design model
    inference codegen inference.nuts latent problem
    results plots fit fitting storage simulate checking
    empirical penalised hyper
    audits calibration geometry composition dependence causal validity pytest_plugin
"""
RANK = {part: rank for rank, part in enumerate(LAYERS.split())}

# The imports that go up or close a circle. Each is made inside a function.
HOOKS = {
    # A fit can save itself, and call the function that made it.
    ("fit", "storage.fits"),
    ("fit", "fitting"),
    ("empirical.fit", "empirical.fitting"),
    # `gdpar` hands over to the estimator that `path` names.
    ("fitting", "penalised.fit"),
    ("fitting", "hyper.fit"),
    # Only a fit that needs NUTS loads Stan.
    ("inference.sampling", "inference.nuts"),
    # Only a model with latent fields loads sparse algebra.
    ("spec.fields", "latent.custom"),
    ("design.design", "latent.nodes"),
    ("design.learn", "latent.nodes"),
    ("model.build", "latent.fields"),
    ("inference.posterior", "latent.transport"),
    ("inference.sampling", "latent.engines"),
    ("codegen.parameters", "latent.stan"),
    # The orchestrator takes a model as its target, and a model's bridge runs the orchestrator.
    ("geometry.sources", "geometry.bridge"),
}

PACKAGE = ROOT / "src" / "gdpar"
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports(node, lazy=False):
    """Our modules that ``node`` imports at run time, and whether it does so inside a function."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        assert not getattr(node, "level", 0), "imports are absolute"
        for alias in node.names:
            top, *path = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
            if top == "gdpar":
                names = (".".join(path), ".".join(path[:-1]), "__init__")
                yield next(name for name in names if name in MODULES), lazy
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child, lazy or isinstance(node, ast.FunctionDef))


IMPORTS = {
    (module, target, lazy)
    for module, path in MODULES.items()
    for target, lazy in imports(ast.parse(path.read_text("utf-8")))
}
PLAIN = {(one, other) for one, other, lazy in IMPORTS if not (lazy and (one, other) in HOOKS)}


def part(module):
    return module if module in RANK else module.partition(".")[0]


def test_every_module_has_a_layer():
    assert set(map(part, MODULES)) == set(RANK)


def test_imports_go_down():
    assert {(one, other) for one, other in PLAIN if RANK[part(one)] < RANK[part(other)]} == set()


def test_modules_form_no_circle():
    graph = TopologicalSorter()
    for edge in PLAIN:
        graph.add(*edge)
    graph.prepare()  # raises CycleError, which names the circle


def test_every_hook_is_in_use():
    assert HOOKS - {(one, other) for one, other, lazy in IMPORTS if lazy} == set()


def test_the_manual_lists_the_layers_in_order():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    cells = " ".join(re.findall(r"^\| (`[^|]*)\|", page.split("\n## Adding")[0], re.MULTILINE))
    listed = re.findall(r"`(\w+)`", cells)
    assert listed == [name for name in RANK if name not in ("__init__", "inference.nuts")][:-1]
