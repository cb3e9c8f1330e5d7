"""Writes a release's stored formats as fixtures: `python -m tests.formats.make VERSION [CHECKOUT]`.

Run it once for each new format version, with a checkout of the release if that is not this one. It keeps a database,
each session's export, and what the release itself answered about them.
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.servers import Server, tuned
from tests.streams import Stream, fields

BLOCK_TASKS = "forecast", "probability", "quantiles"
LONG = 132
"""Rounds that are uploaded to a session, which take it past a checkpoint."""
SWITCHES = {"forecast": "mlpol", "vote": "weighted_majority", "portfolio": "exponentiated_gradient"}
"""For these tasks a second session starts with the default, and is switched to this algorithm."""
PANELS = {
    "panel.auto": {"task": "forecast", "coverage": 0.8, "expire_after": 4},
    "panel.both": {"task": "forecast", "algorithm": "mlpol", "learn_by": "both"},
    "panel.switched": {"task": "forecast"},
    "panel.quantiles": {"task": "quantiles", "algorithm": "mlpol", "levels": [0.25, 0.5, 0.75]},
}
CUTOFFS = 8


def stream_for(task):
    """The fourth expert is there to join. Rounds are counted from the end, where nobody sleeps."""
    stream = Stream.random(task, LONG + 20, experts=4, asleep=0.1)
    awake = Stream.random(task, 20, experts=4)
    stream.predictions[LONG:], stream.outcomes[LONG:] = awake.predictions, awake.outcomes
    return stream


def opening(stream, t, experts):
    ((field, given),) = stream.opening(t).items()
    return {field: experts if field == "awake" else {name: given[name] for name in experts}}


def settlement(stream, t, opened):
    ((field, given),) = stream.settlement(t, opened["action"]).items()
    is_by_expert = isinstance(given, dict) and not stream.assets
    return {field: {name: given[name] for name in opened["weights"]} if is_by_expert else given}


def fill(http, task, first_algorithm, algorithm):
    stream, path, experts = stream_for(task), f"/v1/sessions/{task}.{algorithm}", ["e0", "e1", "e2"]
    own = {"forecast": {"coverage": 0.9, "loss_range": [0, 50]}, "quantiles": {"loss_range": [0, 50]}}.get(task, {})
    own |= {"fee": 0.001} if task in ("portfolio", "positions") else {}

    def call(method, route, body=None, **options):
        return http.request(method, path + route, json=body, **options).raise_for_status().json()

    def play(t, settles=True):
        opened = call("POST", "/rounds", {"id": f"live-{t}", **opening(stream, LONG + t, experts)})
        if settles:
            call("POST", f"/rounds/live-{t}/outcome", settlement(stream, LONG + t, opened))
        return opened

    spec = {"id": f"{task}.{algorithm}", "experts": experts, "tags": ["old"], **fields(task, first_algorithm, **own)}
    http.post("/v1/sessions", json=spec).raise_for_status()
    Stream.random(task, LONG, asleep=0.1).send(http, f"{path}/history").raise_for_status()
    first = play(0)
    call("POST", "/experts", {"name": "e3"})
    experts.append("e3")
    play(1)
    play(2)
    call("PUT", "/rounds/live-0/outcome", settlement(stream, LONG + 9, first))
    call("DELETE", "/rounds/live-1")
    call("DELETE", "/experts", params={"name": experts.pop(1)})
    play(3, settles=False)
    call("DELETE", "/rounds/live-3")
    play(4)
    if task in BLOCK_TASKS:
        rows = [opening(stream, LONG + t, experts)["predictions"] for t in (5, 6)]
        outcomes = [stream.settlement(LONG + t, None)["outcome"] for t in (5, 6)]
        for name in ("whole", "partial"):
            call("POST", "/rounds", {"id": name, "predictions": {one: [row[one] for row in rows] for one in experts}})
            call("PATCH", f"/rounds/{name}/outcome", {"outcome": [outcomes[0], None]})
            if name == "whole":
                call("POST", f"/rounds/{name}/outcome", {"outcome": [None, outcomes[1]]})
    call("PATCH", "", {"id": "capped", "algorithm": algorithm, "bounds": {"e0": [0.1, 0.6]}, "tags": ["kept"]})
    call("POST", "/rounds", {"id": "amended", **opening(stream, LONG + 10, experts[:2])})
    amended = call("PUT", "/rounds/amended", {"reason": "It was late.", **opening(stream, LONG + 8, experts)})
    call("POST", "/rounds/amended/outcome", settlement(stream, LONG + 8, amended))
    play(7, settles=False)


def panel_series(cutoff):
    """More than one group of series at the first cutoff, and a few at the others."""
    return [f"s{number}" for number in range(130 if cutoff == 1 else 3)]


def panel_outcomes(time, shift=0.0):
    return [{"series": name, "time": time, "outcome": 10 + time + shift} for name in panel_series(time - 1)]


def panel_forecasts(task, cutoff, experts):
    random, rows = np.random.default_rng(cutoff), []
    ends = {":0.25": -1, ":0.5": 0, ":0.75": 1} if task == "quantiles" else {"": 0}
    for series in panel_series(cutoff):
        for time in (cutoff + 1, cutoff + 2):
            middles = {name: 10 + time + int(name[1]) + random.normal() for name in experts}
            values = {name + end: round(middles[name] + shift, 2) for name in experts for end, shift in ends.items()}
            rows.append({"series": series, "cutoff": cutoff, "time": time, **values})
    return rows


def fill_panel(http, name, own):
    path, experts = f"/v1/sessions/{name}", ["e0", "e1", "e2"]

    def call(method, route, body=None, **params):
        http.request(method, path + route, json=body, params=params).raise_for_status()

    http.post("/v1/sessions", json={"id": name, "experts": experts, "panel": True, **own}).raise_for_status()
    past = [row | {"outcome": 10 + row["time"]} for row in panel_forecasts(own["task"], 0, experts)]
    call("POST", "/history", [row for row in past if row["time"] == 1])
    for cutoff in range(1, CUTOFFS + 1):
        if cutoff == 3:
            call("POST", "/experts", {"name": "e3"})
            experts.append("e3")
        if cutoff == 5:
            call("DELETE", "/experts", name=experts.pop(1))
            call("PUT", "/outcomes", panel_outcomes(3, shift=0.5), as_of=5)
            call("PUT", "/outcomes", [{"series": "never forecast", "time": 4, "outcome": 1}])
        if cutoff == 7 and name == "panel.switched":
            call("PATCH", "", {"algorithm": "mlpol", "bounds": {"e0": [0.1, 0.6]}, "reason": "A trial."})
        if cutoff > 1:
            call("PUT", "/outcomes", panel_outcomes(cutoff))
        call("POST", "/forecasts", panel_forecasts(own["task"], cutoff, experts))


def answers(http, name, is_panel):
    routes = {"session": "", "report": "/report", "changes": "/changes"}
    if is_panel:
        routes |= {"forecasts": "/forecasts?limit=1000&weights=true", "by_horizon": "/report?by=horizon"}
    else:
        routes |= {"rounds": "/rounds?limit=1000"}
    return {part: http.get(f"/v1/sessions/{name}{route}").raise_for_status().json() for part, route in routes.items()}


if __name__ == "__main__":
    target = Path(__file__).with_name(sys.argv[1])
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        # Exports have runs of rounds, as those of long sessions do.
        server, kept = Server(folder, tuned({"sessions.bulk.exports.RUNS_FROM": 100})), {}
        if len(sys.argv) > 2:
            server.env["PYTHONPATH"] = f"{sys.argv[2]}/app"
        with server:
            for algorithm in server.http.get("/v1/algorithms").json()["algorithms"]:
                for task in algorithm["default_for"]:
                    for last in {algorithm["name"], SWITCHES.get(task, algorithm["name"])}:
                        fill(server.http, task, algorithm["name"], last)
            for name, own in PANELS.items():
                fill_panel(server.http, name, own)
            for name in (one["id"] for one in server.http.get("/v1/sessions").json()["sessions"]):
                kept[name] = {"export": server.http.get(f"/v1/sessions/{name}/export").text}
                kept[name] |= answers(server.http, name, name in PANELS)
            server.stop()
        (target / "answers.json.gz").write_bytes(gzip.compress(json.dumps(kept).encode(), mtime=0))
        (target / "hedgerow.db.gz").write_bytes(gzip.compress(server.file.read_bytes(), mtime=0))
