"""import-linter sees modules only. This covers the private attributes and names inside public ones."""

import ast
from pathlib import Path

import pytest

import pi_bridge
from pi_bridge import batch

PACKAGES = ("pi_bridge.batch", "pi_bridge.types")  # their private names are modules
# No user needs these, so they are not published for a batch's sake.
SETTLING_A_SANDBOX = {"_chosen"}
MASKING = {"_known_secrets"}
BLAMING_FOR_A_FULL_DISK = {"_on_full_disk"}
SHARING_A_SET_UP = {"_export_files", "_import_files", "_outside_state"}


def foreign_private_names(sources):
    """Private names that the sources use and never define."""
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    own, used = {"_replace", "_asdict", "_fields", "_os"}, set()  # those of named tuples, and a module
    for node in nodes:
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                own.add(name)
            case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(ast.Name("self"), name, ast.Store()):
                own.add(name)
            case ast.Attribute(attr=name):
                used.add(name)
            case ast.ImportFrom(module=str(module)) if "._" not in module and module not in PACKAGES:
                used.update(alias.name for alias in node.names)
    return sorted(name for name in used - own if name.startswith("_") and not name.endswith("_"))


@pytest.mark.parametrize(
    ("package", "allowed"),
    [("batch", SETTLING_A_SANDBOX | SHARING_A_SET_UP | MASKING | BLAMING_FOR_A_FULL_DISK), ("cli", [])],
)
def test_no_other_private_attribute_of_a_lower_layer_is_used(package, allowed):
    files = Path(pi_bridge.__file__).with_name(package).rglob("*.py")
    assert foreign_private_names(path.read_text() for path in files) == sorted(allowed)


def test_harbor_and_swebench_use_only_what_any_benchmark_can():
    folder = Path(pi_bridge.__file__).with_name("batch") / "_benchmarks"
    own = tuple(f"pi_bridge.batch._benchmarks.{name}" for name in ("harbor", "downloads"))
    imported = {
        alias.name
        for path in [*folder.glob("harbor/*.py"), folder / "swebench.py", folder / "downloads.py"]
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pi_bridge.")
        for alias in node.names
        if not node.module.startswith(own)
    }
    assert "BatchTask" in imported and imported <= set(batch.__all__)


def test_a_foreign_name_is_noticed():
    source = "from pi_bridge import _HOMES\ndef f(self, pool):\n    self._own = pool._core\n    f._own"
    assert foreign_private_names([source]) == ["_HOMES", "_core"]
