"""The docs' claims about the code."""

import ast
from pathlib import Path

from hedgerow.learning.algorithms import ALGORITHMS
from hedgerow.learning.tasks import TASKS

ROOT = Path(__file__).parents[1]


def test_the_table_of_algorithms_is_the_code_s():
    page = (ROOT / "docs" / "choosing.md").read_text()
    for name, algorithm in ALGORITHMS.items():
        tasks = ", ".join(f"**{task}**" if TASKS[task].default_algorithm == name else task for task in algorithm.tasks)
        params = ", ".join(f"`{param}`" for param in algorithm.params.model_fields)
        row = f"| `{name}` | {tasks} | {params} | {algorithm.guarantee if algorithm.bound else ''} |"
        assert row.replace("|  ", "| ") in page


def test_imports_point_one_way():
    layers = ["contract", "client", "learning", "history", "storage", "sessions", "dashboard", "api", "cli"]
    for place, layer in enumerate(layers):
        for source in (ROOT / "app" / "hedgerow" / layer).rglob("*.py"):
            nodes = ast.parse(source.read_text()).body
            modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
            imported = {module.split(".")[1] for module in modules if module.startswith("hedgerow.")}
            assert not imported & set(layers[place + 1 :]), source
