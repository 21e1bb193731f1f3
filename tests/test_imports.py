"""The import graph of the source: function-level imports included, TYPE_CHECKING excluded."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parents[1] / "src"
PACKAGE_ORDER = (
    "errors limits progress config kernels data io nn retrieval ranking model evaluation "
    "training experiments online api datasets server cli __main__"
).split()
TORCH_PACKAGES = {"nn", "training", "experiments"}
MODULE_PATHS = {
    ".".join(path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path
    for path in sorted((SOURCE_DIRECTORY / "recns").rglob("*.py"))
}


def find_imports(node, package):
    """Yield the absolute name of each module that `node`, a part of `package`, imports."""
    children = ast.iter_child_nodes(node)
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        for alias in node.names:
            submodule = f"{module}.{alias.name}"
            yield submodule if submodule in MODULE_PATHS else module
    elif isinstance(node, ast.If) and ast.unparse(node.test).split(".")[-1] == "TYPE_CHECKING":
        children = node.orelse
    for child in children:
        yield from find_imports(child, package)


def get_package(module):
    return module.split(".")[1]


IMPORT_GRAPH = {
    module: set(
        find_imports(
            ast.parse(path.read_bytes()), ".".join(path.parent.relative_to(SOURCE_DIRECTORY).parts)
        )
    )
    for module, path in MODULE_PATHS.items()
}
SUBMODULE_IMPORTS = {module: names for module, names in IMPORT_GRAPH.items() if module != "recns"}


def test_parser_includes_function_level_imports_and_excludes_type_checking_blocks():
    source = (
        "if TYPE_CHECKING:\n import excluded\nelse:\n import included\n"
        "def load():\n from recns import errors, __version__\n from .base import Retriever"
    )
    expected = {"included", "recns.errors", "recns", "recns.retrieval.base"}
    assert set(find_imports(ast.parse(source), "recns.retrieval")) == expected


def test_module_import_graph_has_no_cycle():
    # static_order raises a CycleError that lists the modules of the cycle.
    assert set(TopologicalSorter(IMPORT_GRAPH).static_order()) >= set(MODULE_PATHS)


def test_every_package_is_in_the_package_order():
    assert {get_package(module) for module in SUBMODULE_IMPORTS} == set(PACKAGE_ORDER)


def test_packages_import_only_from_earlier_packages():
    violations = [
        (module, name)
        for module, names in SUBMODULE_IMPORTS.items()
        for name in names & SUBMODULE_IMPORTS.keys()
        if PACKAGE_ORDER.index(get_package(name)) > PACKAGE_ORDER.index(get_package(module))
    ]
    assert violations == []


def test_only_training_packages_import_torch():
    violations = [
        module
        for module, names in IMPORT_GRAPH.items()
        if any(name.split(".")[0] == "torch" for name in names)
        and (module == "recns" or get_package(module) not in TORCH_PACKAGES)
    ]
    assert violations == []
