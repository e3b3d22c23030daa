"""The layers of the package. Imports count wherever they stand, even those for types alone."""

import ast
from collections import defaultdict
from functools import cache
from pathlib import Path

import networkx

import tracker

LAYERS = """
    errors values base numerics tables networks config models estimators calibration decisions learning
    engine schemas service web report simulation discovery cli __main__
""".split()  # noqa: SIM905


@cache
def modules():
    root = Path(tracker.__file__).parent
    return {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
            path.read_text()
        )
        for path in root.rglob("*.py")
    }


@cache
def imports():
    """Pairs of a module and one that it imports."""
    found = set()
    for module, tree in modules().items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                found |= {(module, alias.name) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                members = [f"{node.module}.{alias.name}" for alias in node.names]
                found |= {(module, each if each in modules() else node.module) for each in members}
    return found


def layer(module):
    return LAYERS.index(module.split(".")[1])


def test_no_module_imports_a_later_layer():
    inner = [pair for pair in imports() if all(each.startswith("tracker.") for each in pair)]
    assert len(inner) > 1000
    assert [(module, other) for module, other in inner if layer(other) > layer(module)] == []


def test_imports_make_no_cycle():
    graph = networkx.DiGraph(imports())
    assert [each for each in networkx.strongly_connected_components(graph) if len(each) > 1] == []


def test_nothing_before_the_service_opens_a_socket():
    networking = {"aiohttp", "aiomqtt", "asyncio", "nats", "paho", "socket", "ssl"}
    users = {module for module, other in imports() if other.partition(".")[0] in networking}
    assert min(map(layer, users)) == LAYERS.index("service")


def test_no_two_public_classes_share_a_name():
    homes = defaultdict(list)
    for module, tree in modules().items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(module)
    assert {name: places for name, places in homes.items() if len(places) > 1} == {}
