"""A folder imports only from those before it in LAYERS, and no modules import each other."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import gpuami

PACKAGE = Path(gpuami.__file__).parent
LAYERS = ["rules", "devices", "data", "files", "scoring", "tree", "cluster", "api", "exports", "estimators"]


def imported_folders(path):
    """Imports inside functions count too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, _, rest = (prefix + alias.name).partition(".")
                if package == "gpuami" and (PACKAGE / rest.split(".")[0]).is_dir():
                    yield rest.split(".")[0]


def test_imports_run_one_way():
    layers = [*LAYERS, "cli"]
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(layers)
    backwards = [
        f"{path.relative_to(PACKAGE)} imports {folder}"
        for depth, layer in enumerate(layers)
        for path in (PACKAGE / layer).rglob("*.py")
        for folder in imported_folders(path)
        if layers.index(folder) > depth
    ]
    assert backwards == []


def parsed():
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        yield ".".join(parts).removesuffix(".__init__"), ast.parse(path.read_text())


def test_no_modules_import_each_other():
    modules = dict(parsed())
    needs = {
        name: {
            full if (full := f"{node.module}.{alias.name}") in modules else node.module
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        for name, tree in modules.items()
    }
    assert set(TopologicalSorter(needs).static_order()) >= set(modules)


def test_each_class_has_a_name_of_its_own():
    classes = Counter(
        node.name for _, tree in parsed() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in classes.items() if count > 1] == []


def test_numbas_private_parts_are_used_in_one_folder():
    users = {
        name.rpartition(".")[0]
        for name, tree in parsed()
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("numba.", "llvmlite"))
    }
    assert users == {"gpuami.devices.cpu.jit"}
