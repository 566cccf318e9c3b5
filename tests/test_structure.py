"""Rules about the package as a whole, which no single module can keep."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import marl_rllib

PACKAGE = Path(marl_rllib.__file__).parent


def module_name(path: Path) -> str:
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


TREES = {module_name(path): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}


def imported(tree: ast.Module) -> Iterator[str]:
    """The modules that a file imports anywhere: in functions and for type checkers too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "The package's imports are absolute."
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in TREES else node.module


def test_no_two_files_import_each_other():
    imports = {name: set(imported(tree)) & TREES.keys() for name, tree in TREES.items()}
    pairs = [(a, b) for a in imports for b in imports[a] if a < b and a in imports[b]]
    assert not pairs


def test_no_two_classes_share_a_name():
    """A nested class, such as an algorithm's `Settings`, is named with its outer class."""
    modules = defaultdict(list)
    for name, tree in TREES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                modules[node.name].append(name)
    assert not {name: found for name, found in modules.items() if len(found) > 1}
