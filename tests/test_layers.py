"""Imports point one way, down the layers that docs/internals/architecture.md lists."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "internals" / "architecture.md").read_text("utf-8")
TABLE = PAGE.split("| Package | Job |")[1].split("\n\n")[0]
LISTED = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]*)\|", TABLE, re.MULTILINE)))
# From the bottom up. A package may import its own modules, and those of the packages before it.
RANK = {name: rank for rank, name in enumerate(["__init__", *LISTED, "pytest_plugin"])}

PACKAGE = ROOT / "src" / "gdpar"
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in PACKAGE.rglob("*.py")
}


def imports(node):
    """Our modules that ``node`` imports at run time, also inside functions."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        assert not getattr(node, "level", 0), "imports are absolute"
        for alias in node.names:
            top, *path = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
            if top == "gdpar":
                names = (".".join(path), ".".join(path[:-1]), "__init__")
                yield next(name for name in names if name in MODULES)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


IMPORTS = {module: set(imports(tree)) for module, tree in MODULES.items()}


def package(module):
    return module.partition(".")[0]


def test_every_package_has_a_layer():
    assert set(map(package, MODULES)) == set(RANK)


def test_imports_go_down():
    edges = ((one, other) for one, others in IMPORTS.items() for other in others)
    assert [edge for edge in edges if RANK[package(edge[0])] < RANK[package(edge[1])]] == []


def test_modules_form_no_circle():
    TopologicalSorter(IMPORTS).prepare()  # raises CycleError, which names the circle


def test_no_class_name_is_defined_twice():
    nodes = (node for tree in MODULES.values() for node in ast.walk(tree))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
