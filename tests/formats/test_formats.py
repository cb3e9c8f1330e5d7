"""What each released format stored still opens, whole, and goes on learning."""

import gzip
import json
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, func, select

from hedgerow.storage.database import MIGRATIONS, connect
from tests.formats.make import (
    CUTOFFS,
    LONG,
    PANELS,
    answers,
    opening,
    panel_forecasts,
    panel_outcomes,
    settlement,
    stream_for,
)
from tests.servers import Server, fresh_database

SCHEMAS = {"1": "0001", "2": "0005"}
"""Each released export version, with the database schema of the same release."""
REWORKED = {
    "1": {"auto", "adahedge", "multiplicative_weights", "randomized_weighted_majority", "tsallis_inf"},
    "2": {"auto", "adahedge"},
}
"""Rules that have since changed what they learn from the fixtures' rounds, as the changelog says."""


def stored(version, name):
    return gzip.decompress((Path(__file__).parent / version / f"{name}.gz").read_bytes())


def stored_server(version, folder, url):
    """With the release's database: the file itself, or its rows in the same schema on PostgreSQL."""
    (folder / "data").mkdir()
    server = Server(folder, database_url=url)
    server.file.write_bytes(stored(version, "hedgerow.db"))
    if url:
        source, old, config = create_engine(f"sqlite:///{server.file}"), MetaData(), Config()
        config.set_main_option("script_location", str(MIGRATIONS))
        old.reflect(source, only=lambda name, _: name != "alembic_version")
        with closing(connect(url)) as database, database.writing() as store, source.connect() as reading:
            config.attributes["connection"] = store.connection
            command.upgrade(config, SCHEMAS[version])
            new = MetaData()
            new.reflect(store.connection)
            for name, table in old.tables.items():
                if rows := reading.execute(select(table)).mappings().all():
                    store.connection.execute(new.tables[name].insert(), rows)
            store.connection.execute(select(func.setval("sessions_key_seq", func.max(new.tables["sessions"].c.key))))
        source.dispose()
    return server


def assert_close(found, expected):
    """Up to rounding, which differs across processors. Fields may have been added since."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_close(found[name], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    else:
        assert found == (pytest.approx(expected, rel=1e-9, abs=1e-9) if isinstance(expected, float) else expected)


def assert_whole_and_learning(http, name, version, then):
    session = then["session"]
    now = answers(http, name, is_panel := session["id"] in PANELS)
    for part in then.keys() & {"rounds", "forecasts", "by_horizon", "changes"}:
        assert_close(now[part], then[part])
    is_reworked = session["algorithm"] in REWORKED[version]
    assert_close(now["session"], {**session, "id": name, **({"weights": {}, "params": {}} if is_reworked else {})})
    # A bandit's baseline is an estimate, which a replay makes anew.
    scores = [
        "rounds",
        "rows",
        "loss",
        "expected_loss",
        *([] if then["report"]["estimated"] else ["live", "uploaded", "metrics"]),
    ]
    expected = {field: then["report"][field] for field in scores}
    if (
        session["task"] == "portfolio" and version == "1"
    ):  # The baselines now sell a retired asset, as the changelog says.
        expected["metrics"] = {
            name: value for name, value in expected["metrics"].items() if not isinstance(value, dict)
        }
    if session["task"] == "positions":  # The best with hindsight now pays the fee, which the changelog says too.
        assert now["report"]["metrics"]["best_rebalanced"]["wealth"] <= expected["metrics"]["best_rebalanced"]["wealth"]
        expected["metrics"] = expected["metrics"] | {"best_rebalanced": {}}
    for level in expected.get("metrics", {}).get("calibration", ()):
        level.pop("p_value", None)  # The test behind it now allows for ties and for dependence.
    assert_close(now["report"], expected)
    (assert_panel_learns if is_panel else assert_rounds_learn)(http, name, then)


def assert_panel_learns(http, name, then):
    path, session = f"/v1/sessions/{name}", then["session"]
    last = [row for row in then["forecasts"]["rows"] if row["cutoff"] == CUTOFFS]
    retried = http.post(f"{path}/forecasts", json=panel_forecasts(session["task"], CUTOFFS, session["experts"])).json()
    actions = {(row["series"], row["time"]): row["action"] for row in retried["rows"]}
    assert actions == {(row["series"], row["time"]): row["action"] for row in last}
    before = http.get(path).json()
    assert http.put(f"{path}/outcomes", json=panel_outcomes(CUTOFFS + 1)).json()["new"] == 3
    after = http.get(path).json()
    assert after["rounds_settled"] == before["rounds_settled"] + 6  # Each was forecast at two cutoffs.
    assert after["weights"] != before["weights"]
    # A replay from the start must end where the session is.
    for shift in (1, 0):
        assert http.put(f"{path}/outcomes", json=panel_outcomes(2, shift)).json()["revised"] == 130
    assert http.get(path).json()["weights"] == pytest.approx(after["weights"], rel=1e-9)
    assert http.post(f"{path}/forecasts", json=panel_forecasts(session["task"], CUTOFFS + 1, ["e0", "e2"])).is_success


def assert_rounds_learn(http, name, then):
    session = then["session"]
    stream, path, last = stream_for(session["task"]), f"/v1/sessions/{name}", then["rounds"]["rounds"][-1]
    retried = http.post(f"{path}/rounds", json={"id": last["id"], **opening(stream, LONG + 7, session["experts"])})
    assert (retried.status_code, retried.json()["action"]) == (200, last["action"])
    settled = http.post(f"{path}/rounds/{last['id']}/outcome", json=settlement(stream, LONG + 7, last)).json()
    assert settled["loss"] == pytest.approx(stream.true_loss(LONG + 7, last["action"]))
    assert http.get(f"{path}/report").json()["loss"] == pytest.approx(then["report"]["loss"] + settled["loss"])
    # A replay from the start must end where the session is, whose state the release's own kernel may have made.
    first = then["rounds"]["rounds"][0]
    told = {field: first[field] for field in ("outcome", "losses") if field in first} or {"loss": first["loss"]}
    assert_close(http.put(f"{path}/rounds/{first['id']}/outcome", json=told).json()["weights"], settled["weights"])


@pytest.mark.slow
@pytest.mark.parametrize("version", SCHEMAS)
def test_a_stored_database(version, tmp_path):
    kept = json.loads(stored(version, "answers.json"))
    with fresh_database() as url, stored_server(version, tmp_path, url) as server:
        listed = server.http.get("/v1/sessions").json()["sessions"]
        assert {one["id"]: one["score"] for one in listed} == {name: kept[name]["report"]["score"] for name in kept}
        for name, then in kept.items():
            assert server.http.get(f"/v1/sessions/{name}/export").status_code == 200
            assert_whole_and_learning(server.http, name, version, then)
        assert server.http.post("/v1/sessions", json={"task": "vote", "experts": ["a"]}).status_code == 201


@pytest.mark.slow
@pytest.mark.parametrize("version", SCHEMAS)
def test_exports(version, http):
    for name, then in json.loads(stored(version, "answers.json")).items():
        imported = http.post("/v1/sessions/import", params={"id": f"{version}.{name}"}, content=then["export"])
        assert imported.status_code == 201, imported.text
        assert_whole_and_learning(http, f"{version}.{name}", version, then)


KILLED_AT = """
import os, signal, sys
from sqlalchemy import Engine, event
from hedgerow.storage.database import connect
from hedgerow.storage.database import migrate

@event.listens_for(Engine, "after_cursor_execute")
def kill(connection, cursor, statement, *_):
    if sys.argv[2] in statement:
        os.kill(os.getpid(), signal.SIGKILL)

migrate(connect(sys.argv[1]))
"""


@pytest.mark.slow
def test_a_kill_during_the_migration_loses_nothing(tmp_path):
    name, kept = "vote.weighted_majority", json.loads(stored("1", "answers.json"))
    with fresh_database() as url:
        server = stored_server("1", tmp_path, url)
        for statement in ("INSERT INTO new_rounds", "DROP TABLE rounds", "DROP TABLE checkpoints"):
            killed = subprocess.run([sys.executable, "-c", KILLED_AT, server.database, statement])
            assert killed.returncode == -signal.SIGKILL
        with server:
            assert len(server.http.get("/v1/sessions").json()["sessions"]) == len(kept)
            assert_whole_and_learning(server.http, name, "1", kept[name])
