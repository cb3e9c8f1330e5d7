"""The record as CSV and Parquet says what the rounds' own answers do."""

import csv
import io
import tracemalloc
from contextlib import closing
from datetime import datetime

import numpy as np
import polars as pl
import pytest

from hedgerow import Client
from hedgerow.contract.requests import NewSession, Predictions
from hedgerow.sessions import persistence
from hedgerow.sessions.bulk.exports import write_record
from hedgerow.sessions.commands import Create, Open
from hedgerow.sessions.runtime.workspace import Workspace
from hedgerow.storage.database import connect, migrate
from hedgerow.tasks.setup import Setup

EXPERTS = ["cy", "ann"]


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected


def download(http, session, format):
    answer = http.get(f"/v1/sessions/{session}/export", params={"format": format})
    assert answer.status_code == 200, answer.text
    return answer.content


def lines(http, session):
    return pl.read_parquet(download(http, session, "parquet")).to_dicts()


def test_a_forecasts_record(client, http):
    session = client.create("forecast", EXPERTS, coverage=0.9, new_experts="add").id
    client.upload(session, {"time": ["2027-01-01"], "cy": [1.0], "ann": [3.0], "outcome": [5.0]})
    block = client.open(session, {"cy": [1, 2], "ann": [None, 4]}, id="block")
    client.settle(session, "block", [0, 0])
    client.correct(session, "block", [7, None])
    client.settle_in_part(session, client.open(session, {"cy": [1, 2], "bob": [3, 4]}, id="part").id, [6, None])
    client.settle(session, client.open(session, {"bob": 8}, id="withdrawn").id, 9)
    client.void(session, "withdrawn")
    record = lines(http, session)
    wanted = "round", "row", "status", "uploaded", "outcome", "loss", "revision", "prediction:ann", "prediction:bob"
    assert [tuple(map(line.get, wanted)) for line in record] == [
        ("2027-01-01", 1, "settled", True, 5, 9, 1, 3, None),
        ("block", 1, "settled", False, 7, pytest.approx((7 - block.action[0]) ** 2), 2, None, None),
        ("block", 2, "settled", False, None, None, 2, 4, None),
        ("part", 1, "open", False, 6, None, None, None, 3),
        ("part", 2, "open", False, None, None, None, None, 4),
        ("withdrawn", 1, "void", False, 9, None, 1, None, 8),
    ]
    assert [[line["action"], [line["low"], line["high"]]] for line in record[1:3]] == [
        *map(list, zip(block.action, block.interval, strict=True))
    ]
    assert [record[1][f"weight:{name}"] for name in ("cy", "ann", "bob")] == [1, 0, 0]
    assert sum(line["loss"] or 0 for line in record) == pytest.approx(client.report(session).loss)
    told = client.round(session, "block")
    assert (record[1]["opened_at"], record[1]["closed_at"], record[3]["closed_at"]) == (
        told.opened_at,
        told.closed_at,
        None,
    )

    as_text = pl.read_csv(download(http, session, "csv")).to_dicts()
    for line in as_text:
        line |= {name: line[name] and datetime.fromisoformat(line[name]) for name in ("opened_at", "closed_at")}
    assert as_text == record


@pytest.mark.parametrize(
    ("task", "fields", "opening", "settlement", "expected"),
    [
        ("vote", {}, {"predictions": {"ann": 1}}, {"outcome": 0},
         {"action": 1, "outcome": 0, "loss": 1, "prediction:ann": 1, "prediction:cy": None}),
        ("vote", {"labels": [False, True]}, {"predictions": {"ann": True}}, {"outcome": False},
         {"action": True, "outcome": False, "prediction:cy": None}),
        ("probability", {"labels": ["dry", "wet"]}, {"predictions": {"cy": 0.25}}, {"outcome": "wet"},
         {"action:wet": 0.25, "outcome": "wet", "loss": 1.125, "prediction:cy:dry": 0.75, "prediction:ann:dry": None}),
        ("quantiles", {"levels": [0.25, 0.75]}, {"predictions": {"cy": [1, 5], "ann": [3, 7]}}, {"outcome": 10},
         {"action:0.25": 2, "action:0.75": 6, "loss": 2.5, "prediction:cy:0.75": 5, "prediction:ann:0.25": 3}),
        ("choice", {}, {"awake": ["cy"]}, {"gains": {"cy": 3}},
         {"action": "cy", "loss": -3, "loss:cy": -3, "awake:cy": True, "awake:ann": False}),
        ("bandit", {}, {"awake": ["cy"]}, {"loss": 0.5}, {"action": "cy", "loss": 0.5, "loss:ann": None}),
        ("portfolio", {}, {}, {"outcome": {"cy": 1.5, "ann": 1}},
         {"action:cy": 0.5, "outcome:cy": 1.5, "loss": -np.log(1.25), "weight:ann": 0.5}),
    ],
)  # fmt: skip
def test_each_task(client, http, task, fields, opening, settlement, expected):
    session = client.create(task, EXPERTS, **fields).id
    empty = pl.read_parquet(download(http, session, "parquet"))
    client.settle(session, client.open(session, **opening).id, **settlement)
    client.open(session, **opening)
    record = pl.read_parquet(download(http, session, "parquet"))
    assert {name: record[name][0] for name in expected} == pytest.approx(expected)
    assert record["loss"][1] is None
    assert (len(empty), empty.schema) == (0, record.select(pl.exclude("^gain:.*$")).schema)


def test_names_and_labels_stay_text(client, http):
    experts, labels = ["=cmd()", 'a","b\n=1', "gam", "GAM", "nul\0"], ["=1+1", " @x", "plain"]
    session = client.create("vote", experts, labels=labels).id
    client.settle(session, client.open(session, dict(zip(experts, [*labels, "plain", "=1+1"], strict=True))).id, " @x")
    heading, line = csv.reader(io.StringIO(download(http, session, "csv").decode()))
    assert not [cell for cell in heading + line if cell.lstrip().startswith(("=", "+", "-", "@"))]
    cells = dict(zip(heading, line, strict=True))
    assert (cells["prediction:=cmd()"], cells['prediction:a","b\n=1'], cells["outcome"]) == ("'=1+1", "' @x", "' @x")
    assert {"weight:GAM", "weight:gam (2)"} <= cells.keys()
    assert lines(http, session)[0]["prediction:=cmd()"] == "=1+1"


@pytest.mark.slow
def test_a_long_record_keeps_its_order_in_flat_memory(tmp_path):
    workspace, peaks = Workspace(), []
    with closing(connect(f"sqlite:///{tmp_path / 'record.db'}")) as database:
        migrate(database)
        request = NewSession(task="forecast", experts=EXPERTS)
        Setup(request).design.kernel.compile()  # The writer does not wait for one.
        for rounds in (range(15), range(15, 40)):
            blocks = [Predictions(predictions={"cy": list(range(50_000 * n, 50_000 * (n + 1)))}) for n in rounds]
            for command in [Create("long", request), *(Open("long", None, block) for block in blocks)]:
                with database.writing() as store:
                    workspace.apply(store, [[command]])
            with database.reading() as store:
                tracemalloc.start()
                write_record(persistence.load(store, "long"), tmp_path / "[record].parquet", "parquet")
                peaks.append(tracemalloc.get_traced_memory()[1])
                tracemalloc.stop()
    record = pl.read_parquet((tmp_path / "[record].parquet").read_bytes())
    assert record["prediction:cy"].to_list() == list(range(40 * 50_000))
    assert peaks[1] < 1.5 * peaks[0]


def test_a_table_too_wide_for_a_spreadsheet_is_refused(client, http):
    session = client.create("vote", [f"e{number}" for number in range(9_000)]).id
    answer = http.get(f"/v1/sessions/{session}/export?format=csv")
    assert (answer.status_code, "16,384 columns" in answer.text) == (413, True)
