"""Only `compat` reaches into other libraries."""

import ast
from pathlib import Path

import lit_aug

PYTHONS_OWN = {"_replace", "_fields", "_make", "_asdict", "_exit"}  # documented, despite their names


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def names_defined_in(node):
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
        yield node.attr


def foreign_privates_in(node, own):
    if isinstance(node, ast.Attribute) and is_private(node.attr) and node.attr not in own:
        yield node.attr
    elif isinstance(node, ast.ImportFrom) and not node.module.startswith("lit_aug"):
        yield from filter(is_private, [*node.module.split("."), *(each.name for each in node.names)])


def test_no_private_name_of_another_library_is_used_elsewhere():
    files = [path for path in Path(lit_aug.__file__).parent.rglob("*.py") if path.parent.name != "compat"]
    nodes = [(path.name, node) for path in files for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]
    own = PYTHONS_OWN | {name for _, node in nodes for name in names_defined_in(node)}
    assert [(file, name) for file, node in nodes for name in foreign_privates_in(node, own)] == []
