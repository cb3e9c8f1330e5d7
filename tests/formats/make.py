"""Writes this release's stored formats as fixtures: `python -m tests.formats.make VERSION`.

Run it once for each new format version. The folders of released versions are never written again.
"""

import gzip
import sys
import tempfile
from pathlib import Path

from hedgerow.learning.tasks import TASKS
from tests.servers import Server
from tests.streams import Stream, fields

ROUNDS = 132
"""Past one checkpoint. The last two are played live, and the last is left open."""


def stream_for(task):
    return Stream.random(task, ROUNDS + 5, asleep=0.1)


def spec_for(task):
    own = {"forecast": {"coverage": 0.9}, "portfolio": {"fee": 0.001}}.get(task, {})
    return {"experts": ["e0", "e1", "e2"], **fields(task, None, **own)}


def fill(http, task):
    stream, path = stream_for(task), f"/v1/sessions/{task}"
    http.post("/v1/sessions", json={"id": task, **spec_for(task)}).raise_for_status()
    http.post(f"{path}/history", content="\n".join(stream.csv().splitlines()[: ROUNDS - 1])).raise_for_status()
    opened = http.post(f"{path}/rounds", json={"id": str(ROUNDS - 1), **stream.opening(ROUNDS - 2)}).json()
    outcome = stream.settlement(ROUNDS - 2, opened["action"])
    for method in ("POST", "PUT"):
        http.request(method, f"{path}/rounds/{ROUNDS - 1}/outcome", json=outcome).raise_for_status()
    http.post(f"{path}/rounds", json={"id": str(ROUNDS), **stream.opening(ROUNDS - 1)}).raise_for_status()


if __name__ == "__main__":
    target = Path(__file__).with_name(sys.argv[1])
    target.mkdir()
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        for task in TASKS:
            fill(server.http, task)
        (target / "forecast.json.gz").write_bytes(
            gzip.compress(server.http.get("/v1/sessions/forecast/export").content)
        )
        server.stop()
        (target / "hedgerow.db.gz").write_bytes(gzip.compress(Path(folder, "data", "hedgerow.db").read_bytes()))
