"""The architecture's rules, and the docs' claims about the code."""

import ast
import re
from pathlib import Path

import pytest

from hedgerow.learning.algorithms import ALGORITHMS
from hedgerow.tasks import TASKS

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "app" / "hedgerow"
SOURCES = {path.relative_to(PACKAGE): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
LAYERS = [
    "limits",
    "errors",
    "hosts",
    "settings",
    "healthcheck",
    "contract",
    "client",
    "demo",
    "learning",
    "tasks",
    "history",
    "storage",
    "sessions",
    "dashboard",
    "api",
    "learner",
    "notebook",
    "server",
    "cli",
    "__init__",
    "__main__",
]


TASK_PARTS = {"tables": "history", "display": "dashboard"}
"""The modules of a task's package that belong to a higher layer."""


def layer_of(module):
    """For the parts of a name below `hedgerow`."""
    if tuple(module[:2]) == ("dashboard", "notebook"):
        return LAYERS.index("notebook")
    is_part = module[0] == "tasks" and len(module) > 2 and module[1] in TASKS and module[2] in TASK_PARTS
    return LAYERS.index(TASK_PARTS[module[2]] if is_part else module[0])


def imports_of(tree):
    """Every one, those inside functions and those for type checkers too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_table_of_algorithms_is_the_code_s():
    page = (ROOT / "docs" / "choosing.md").read_text()
    for algorithm in ALGORITHMS.values():
        name = algorithm.name
        tasks = ", ".join(f"**{task}**" if TASKS[task].default_algorithm == name else task for task in algorithm.tasks)
        params = ", ".join(f"`{param}`" for param in algorithm.params.model_fields)
        row = f"| `{name}` | {tasks} | {params} | {algorithm.guarantee if algorithm.bound else ''} |"
        assert row.replace("|  ", "| ") in page


def test_imports_point_one_way():
    for path, tree in SOURCES.items():
        layer = layer_of(path.with_suffix("").parts)
        for name in imports_of(tree):
            if name.startswith("hedgerow."):
                assert layer_of(name.split(".")[1:]) <= layer, f"{path} imports {name}"


def test_the_engine_is_private_and_learning_is_numerics():
    inner = tuple(f"hedgerow.learning.engine.{path.stem}." for path in (PACKAGE / "learning" / "engine").glob("*.py"))
    for path, tree in SOURCES.items():
        for name in imports_of(tree):
            assert path.parts[:2] == ("learning", "engine") or not f"{name}.".startswith(inner), (
                f"{path} imports {name}"
            )
            if path.parts[0] == "learning":
                assert not name.startswith(("json", "orjson", "hedgerow.contract.requests")), f"{path} imports {name}"


def is_a_task(node):
    return isinstance(node, ast.Constant) and node.value in TASKS


def is_list_of_tasks(text):
    return re.fullmatch(r"\(('\w+'(, )?)+\)", text)


def compares_with_a_task(tree):
    """By its name, by a list of tasks' names, or by a number that only some tasks have."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare | ast.MatchValue):
            text = ast.unparse(node)
            is_named = any(map(is_a_task, ast.walk(node))) and (isinstance(node, ast.MatchValue) or "task" in text)
            if is_named or re.search(r"task\.(width|label_count) [=!]= \d", text):
                yield text
        elif (
            isinstance(node, ast.Tuple | ast.List | ast.Set) and len(node.elts) > 1 and all(map(is_a_task, node.elts))
        ) or (isinstance(node, ast.Dict) and len(node.keys) > 1 and all(map(is_a_task, node.keys))):
            yield ast.unparse(node)


@pytest.mark.parametrize(
    "code",
    [
        "if task.name == 'vote': pass",
        "x = task in ('choice', 'bandit')",
        "PANEL_TASKS = ('forecast', 'quantiles')",
        "READERS = {'vote': 1, 'choice': 2}",
        "x = task.width == 2",
    ],
)
def test_a_branch_on_a_task_is_noticed(code):
    assert list(compares_with_a_task(ast.parse(code)))


def test_only_folders_of_tasks_tell_tasks_apart():
    """An old format is read by the tasks that it had, and an algorithm or a loss lists the tasks that it takes."""
    for path, tree in SOURCES.items():
        if not {"tasks", "formats"} & set(path.with_suffix("").parts):
            found = list(compares_with_a_task(tree))
            lists_its_tasks = {"algorithms", "losses", "rule.py"} & set(path.parts)
            assert not [text for text in found if not (lists_its_tasks and is_list_of_tasks(text))], path
