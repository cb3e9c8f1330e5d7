"""Random sequences of every operation end the same, however they reach the learner."""

import itertools
import random

import pytest

from hedgerow import Learner
from hedgerow.errors import HedgerowError
from hedgerow.tasks import TASKS
from tests.servers import Server, fresh_database
from tests.streams import Stream, fields

PAIRINGS = [
    ("vote", "halving"),
    ("vote", "randomized_weighted_majority"),
    ("choice", "adahedge"),
    ("choice", "multiplicative_weights"),
    ("forecast", None),
    ("forecast", "ridge"),
    ("probability", "aggregating"),
    ("quantiles", "mlpol"),
    ("portfolio", None),
    ("positions", None),
    ("bandit", None),
]
UPLOADED, STEPS = 122, 80
"""The upload ends just before a checkpoint, so that the random steps cross it."""
ROUTES = {
    "open": ("POST", "/rounds"),
    "settle": ("POST", "/rounds/{round}/outcome"),
    "settle_in_part": ("PATCH", "/rounds/{round}/outcome"),
    "correct": ("PUT", "/rounds/{round}/outcome"),
    "void": ("DELETE", "/rounds/{round}"),
    "add_expert": ("POST", "/experts"),
    "retire_expert": ("DELETE", "/experts?name={name}"),
    "amend": ("PUT", "/rounds/{round}"),
    "steer": ("PATCH", ""),
}
BATCHED = {"open": "open", "settle": "settle", "correct": "correct", "amend": "amend", "settle_in_part": "patch"}


class Script:
    """Steps are (operation, arguments). They are made on a learner in process, which keeps those that it accepts."""

    def __init__(self, task, algorithm, seed):
        self.dice, self.stream = random.Random(seed), Stream.random(task, 4 * STEPS, 7, seed, asleep=0.3)
        own = {"forecast": {"coverage": 0.8}, "portfolio": {"fee": 0.002}, "positions": {"fee": 0.002}}.get(task, {})
        self.spec = {"experts": ["e0", "e1", "e2"], "new_experts": "add", **fields(task, algorithm, **own)}
        # A live caller knows of a halt beforehand, and a table only from the row after. tests/trading compares those.
        asleep = 0.1 * (task != "portfolio")
        self.learner, self.past = Learner(**self.spec), Stream.random(task, UPLOADED, 3, seed, asleep=asleep)
        self.first, self.steps, self.rows = [], [], {}
        for t in range(UPLOADED):
            opened = self._do(self.first, "open", id=str(t + 1), **self.past.opening(t))
            self._do(self.first, "settle", round=opened.id, **self.past.settlement(t, opened.action))
        self._count = itertools.count()
        while len(self.steps) < STEPS:
            try:
                self._step()
            except HedgerowError:
                continue

    def _do(self, steps, operation, **arguments):
        answer = getattr(self.learner, operation)(**arguments)
        steps.append((operation, arguments))
        return answer

    def _step(self):
        dice, stream = self.dice, self.stream
        operation = dice.choices(list(ROUTES), [6, 5, 2, 2, 1, 2, 1, 3, 3])[0]
        if operation == "steer":
            return self._do(self.steps, "steer", id=f"c{next(self._count)}", **self._steering())
        if operation.endswith("expert"):
            return self._do(self.steps, operation, name=dice.choice(stream.names))
        if operation == "open" or not self.rows:
            rows = [dice.randrange(len(stream)) for _ in range(dice.choice([1, 1, 3]))]
            is_block = len(rows) > 1 and stream.task in ("forecast", "probability", "quantiles")
            name, rows = f"r{next(self._count)}", rows if is_block else rows[0]
            self._do(self.steps, "open", id=name, **self._opening(rows))
            self.rows[name] = rows
            return None
        round = self.learner.round(dice.choice(list(self.rows)[-6:]))
        if operation == "void":
            return self._do(self.steps, "void", round=round.id)
        if operation == "amend":
            old = self.rows[round.id]
            rows = [(t + 1) % len(stream) for t in old] if isinstance(old, list) else (old + 1) % len(stream)
            self._do(self.steps, "amend", round=round.id, revision=len(round.amendments) + 1, **self._opening(rows))
            self.rows[round.id] = rows
            return None
        rows, body = self.rows[round.id], self._outcome(round, operation)
        if operation == "settle_in_part" and not isinstance(rows, list):
            return None
        revision = {"revision": round.revision or 1} if operation == "correct" else {}
        return self._do(self.steps, operation, round=round.id, **body, **revision)

    def _opening(self, rows):
        if not isinstance(rows, list):
            return self.stream.opening(rows)
        given = [self.stream.opening(t)["predictions"] for t in rows]
        return {"predictions": {expert: [row.get(expert) for row in given] for expert in self.stream.names}}

    def _steering(self):
        dice, task = self.dice, self.stream.task
        # Only pairings that the test plays anyway, since each takes seconds to compile.
        rules = [name or TASKS[task].default_algorithm for its_task, name in PAIRINGS if its_task == task]
        bounds = {dice.choice(self.stream.names[:3]): dice.choice([None, [0, 0.2], [0.3, 0.3], [0.4, 1]])}
        return dice.choice([{"algorithm": dice.choice(rules)}, {"bounds": bounds}, {"tags": [dice.choice("xyz")]}])

    def _outcome(self, round, operation):
        rows = self.rows[round.id]
        if not isinstance(rows, list):
            body = self.stream.settlement(rows, round.action)
            is_number = operation == "correct" and isinstance(body.get("outcome", body.get("loss")), float)
            return {field: value / 2 for field, value in body.items()} if is_number else body
        outcomes = [self.stream.settlement(t, None)["outcome"] for t in rows]
        return {"outcome": [None if operation != "settle" and self.dice.random() < 0.5 else one for one in outcomes]}


def live(http, name, steps):
    for operation, arguments in steps:
        method, route = ROUTES[operation]
        body = None if method == "DELETE" else {field: value for field, value in arguments.items() if field != "round"}
        answer = http.request(method, f"/v1/sessions/{name}{route.format(**arguments)}", json=body)
        assert answer.is_success, answer.text


def batched(http, name, steps):
    for fits, some in itertools.groupby(steps, lambda step: step[0] in BATCHED):
        if not fits:
            live(http, name, some)
            continue
        operations = [{"op": BATCHED[operation], "session": name, **arguments} for operation, arguments in some]
        assert http.post("/v1/batch", json={"operations": operations}).json()["failed"] == 0


def ending(rounds, weights, report):
    shown = "id", "status", "action", "weights", "interval", "revision", "algorithm"
    totals = {
        field: report[field] for field in ("rounds", "expert_losses", "metrics", "served_by", "voided_after_settling")
    }
    totals["loss"] = f"{report['loss']:.12g}"  # Uploaded and live rounds are summed apart.
    totals["holds"] = report["guarantee"]["holds"]
    assert "No known cause" not in (
        report["guarantee"]["reason"] or ""
    )  # Bounds, switches and corrections may break it.
    # An uploaded round is scored when it is read, with room for the experts who have joined since.
    return [[*map(round.get, shown), f"{round.get('loss') or 0:.12g}"] for round in rounds], weights, totals


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0])
def test_live_batch_upload_restart_and_import_end_the_same(tmp_path, seed):
    scripts = {f"s{place}": Script(*pairing, seed + place) for place, pairing in enumerate(PAIRINGS)}
    with fresh_database() as url, Server(tmp_path, database_url=url) as server:
        http, cuts = server.http, {name: script.dice.randrange(STEPS) for name, script in scripts.items()}
        for name, script in scripts.items():
            for way in ("live", "batch", "restart"):
                http.post("/v1/sessions", json={"id": f"{name}-{way}", **script.spec}).raise_for_status()
            for way in ("live", "restart"):
                script.past.send(http, f"/v1/sessions/{name}-{way}/history").raise_for_status()
            live(http, f"{name}-live", script.steps)
            batched(http, f"{name}-batch", script.first + script.steps)
            batched(http, f"{name}-restart", script.steps[: cuts[name]])
            export = http.get(f"/v1/sessions/{name}-restart/export").content
            http.post("/v1/sessions/import", params={"id": f"{name}-import"}, content=export).raise_for_status()
        server.kill()
        server.start()
        for name, script in scripts.items():
            learner, ids = script.learner, [*map(str, range(1, UPLOADED + 1)), *script.rows]
            rounds = [learner.round(round).model_dump() for round in ids]
            expected = ending(rounds, learner.weights, learner.report().model_dump())
            for way in ("restart", "import"):
                batched(http, f"{name}-{way}", script.steps[cuts[name] :])
            for way in ("live", "batch", "restart", "import"):
                parts = "/rounds?limit=1000", "", "/report"
                page, session, report = (http.get(f"/v1/sessions/{name}-{way}{part}").json() for part in parts)
                found = ending(page["rounds"], session["weights"], report)
                for pair in zip([*found[0], *found[1:]], [*expected[0], *expected[1:]], strict=True):
                    assert pair[0] == pair[1], (script.spec, way)
