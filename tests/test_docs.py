"""Runs the ```python and ```sh blocks of each page in order, in an empty folder, against a real server.

Python blocks share one namespace. Each sh block runs alone under `bash -e`, where a curl that is answered with a 4xx
or 5xx fails the page, unless a comment in the block names that status: `# 409`.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import Server, fresh_database

ROOT = Path(__file__).parents[1]
DOCUMENTED_URL = "http://127.0.0.1:8000"
BLOCK = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)

# The status goes to a file, so that it is seen in a pipe or a substitution too.
CURL = 'curl() { command curl --dump-header "$(mktemp "$CURL_HEADERS/XXXXXX")" "$@"; }\n'

RUNNER = """
import json, pathlib, re, subprocess, sys, tempfile, os

page, curl, blocks = json.load(sys.stdin)
namespace = {"__name__": "__main__"}
for language, line, code in blocks:
    if language == "python":
        exec(compile("\\n" * line + code, page, "exec"), namespace)
        continue
    sys.stdout.flush()
    with tempfile.TemporaryDirectory() as headers:
        shell = subprocess.run(
            ["bash", "-e", "-c", curl + code], env={**os.environ, "CURL_HEADERS": headers}
        )
        answers = "".join(file.read_text() for file in pathlib.Path(headers).iterdir())
    refusals = set(re.findall(r"^HTTP/\\S+ ([45]\\d\\d)", answers, re.MULTILINE))
    expected = set(re.findall(r"(?:^|\\s)#[^\\n]*?\\b([45]\\d\\d)\\b", code))
    if shell.returncode or refusals - expected:
        sys.exit(f"{page}:{line}: exit status {shell.returncode}, unexpected answers {sorted(refusals - expected)}")
"""


def blocks_of(text):
    return [
        (match[2], text.count("\n", 0, match.start(3)), re.sub(f"(?m)^{match[1]}", "", match[3]))
        for match in BLOCK.finditer(text)
        if match[2] in ("python", "sh")
    ]


def run(name, text, folder, url):
    env = {name: value for name, value in os.environ.items() if not name.startswith("HEDGEROW_")}
    env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}", "HEDGEROW_URL": url}
    job = json.dumps([name, CURL, blocks_of(text.replace(DOCUMENTED_URL, url))])
    return subprocess.run(
        [sys.executable, "-c", RUNNER], input=job, cwd=folder, env=env, text=True, capture_output=True, timeout=280
    )


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if blocks_of(page.read_text())]


@pytest.fixture(scope="module")
def docs_server(tmp_path_factory):
    with fresh_database() as url, Server(tmp_path_factory.mktemp("docs"), database_url=url) as running:
        yield running


@pytest.fixture
def url(docs_server):
    """One server for all pages, emptied before each."""
    while sessions := docs_server.http.get("/v1/sessions").json()["sessions"]:
        for session in sessions:
            docs_server.http.delete(f"/v1/sessions/{session['id']}").raise_for_status()
    return docs_server.url


@pytest.mark.parametrize(
    "page", [PAGES[0], *(pytest.param(page, marks=pytest.mark.slow) for page in PAGES[1:])], ids=lambda page: page.stem
)
def test_examples_run(page, url, tmp_path):
    result = run(str(page), page.read_text(), tmp_path, url)
    assert result.returncode == 0, f"{result.stdout[-3000:]}\n{result.stderr[-3000:]}"


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("```python\nx = 1\n```\n```sh\ntouch made\n```\n```python\nassert x and open('made')\n```", True),
        ("```python\nassert False\n```", False),
        ("- A step:\n\n  ```sh\n  false\n  true\n  ```", False),
        (f"```sh\ncurl -s {DOCUMENTED_URL}/v1/sessions/absent | cat\n```", False),
        (f"```sh\ncurl -s {DOCUMENTED_URL}/v1/sessions/absent  # 409\n```", False),
        (f"```sh\ncurl -s {DOCUMENTED_URL}/v1/sessions/absent  # 404\n```", True),
    ],
    ids=["shared", "assertion", "indented", "refused", "refused-otherwise", "expected"],
)
def test_a_broken_example_is_noticed(text, passes, url, tmp_path):
    assert (run("page", text, tmp_path, url).returncode == 0) == passes
