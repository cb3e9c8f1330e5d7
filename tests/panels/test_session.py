"""A live panel keeps the promises of the API, by key."""

import io
import random
import sys

import numpy as np
import polars as pl
import pytest

from hedgerow import Learner
from tests.servers import Server, fresh_database

EXPERTS = ["ets", "gbm"]


class Panel:
    def __init__(self, http, experts=EXPERTS, **fields):
        body = {"task": "forecast", "experts": experts, "panel": True, "algorithm": "mlpol", **fields}
        self.http, self.path = (
            http,
            f"/v1/sessions/{http.post('/v1/sessions', json=body).raise_for_status().json()['id']}",
        )

    def send(self, rows, **query):
        return self.http.post(f"{self.path}/forecasts", json=rows, params=query)

    def actions(self, rows):
        return [row["action"] for row in self.send(rows).raise_for_status().json()["rows"]]

    def tell(self, rows, **query):
        answer = self.http.put(f"{self.path}/outcomes", json=rows, params=query)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def get(self, route="", **query):
        answer = self.http.get(self.path + route, params=query)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def copy(self):
        """By export and import."""
        copy = Panel(self.http)
        self.http.delete(copy.path).raise_for_status()
        export = self.http.get(f"{self.path}/export").content
        imported = self.http.post("/v1/sessions/import", params={"id": copy.path.split("/")[-1]}, content=export)
        assert imported.status_code == 201, imported.text
        return copy

    def play(self, series, cutoffs, **changed):
        served = []
        for cutoff in cutoffs:
            self.tell(outcomes(series, cutoff, **changed))
            served += self.actions(forecasts(series, cutoff))
        return served


def truth(series, time):
    return (1 + series % 7) * (10 + np.sin(series + time))


def forecasts(series, cutoff, horizons=3, experts=EXPERTS):
    """Each expert errs in its own way, and the first one less."""
    return [
        {"series": f"s{one}", "cutoff": cutoff, "time": time}
        | {
            name: truth(one, time) + (1 + place) * np.cos(7 * one + 3 * time + cutoff + place)
            for place, name in enumerate(experts)
        }
        for one in range(series)
        for time in range(cutoff + 1, cutoff + 1 + horizons)
    ]


def outcomes(series, time, wrong_at=()):
    return [
        {"series": f"s{one}", "time": time, "outcome": truth(one, time) + 5 * (time in wrong_at)}
        for one in range(series)
    ]


def counts(new=0, revised=0, unchanged=0, unmatched=0):
    return {"new": new, "revised": revised, "unchanged": unchanged, "unmatched": unmatched}


def test_an_outcome_scores_every_forecast_of_its_key_at_once(http):
    panel, oslo = Panel(http), {"series": "oslo", "time": "2027-01-03"}
    first = [
        {"series": "oslo", "cutoff": "2027-01-01", "time": "2027-01-02", "ets": 10, "gbm": 12},
        {**oslo, "cutoff": "2027-01-01", "ets": 11, "gbm": 15},
    ]
    assert panel.send(first).json()["rows"][0] == {
        "series": "oslo",
        "cutoff": "2027-01-01",
        "time": "2027-01-02",
        "action": 11,
    }
    assert panel.actions([{**oslo, "cutoff": "2027-01-02", "ets": 12, "gbm": None}]) == [12]
    assert panel.tell([{**oslo, "outcome": 10}, {**oslo, "series": "rome", "outcome": 1}]) == counts(1, unmatched=1)
    assert panel.tell([{**oslo, "outcome": 10}]) == counts(unchanged=1)
    session, report = panel.get(), panel.get("/report")
    assert (session["rounds_settled"], session["rounds_open"], session["weights"]) == (2, 1, {"ets": 1, "gbm": 0})
    assert (report["loss"], report["guarantee"]["holds"]) == (3**2 + 2**2, True)
    assert [(one["horizon"], one["mae"]) for one in panel.get("/report", by="horizon")["groups"]] == [(1, 2), (2, 3)]
    assert [row["outcome"] for row in panel.get("/forecasts")["rows"]] == [None, 10, 10]


def test_a_row_is_answered_once_and_a_refused_call_changes_nothing(http):
    panel = Panel(http)
    served = panel.play(3, range(4))
    before, old = http.get(f"{panel.path}/export").content, forecasts(3, 2)
    assert panel.actions(old[::-1]) == served[18:27][::-1]
    for rows, words in (
        ([*forecasts(4, 4), {**old[4], "gbm": 0}], "series 's1', time 4, cutoff 2"),
        ([*forecasts(4, 4), {**old[0], "cutoff": 1, "time": 3, "series": "s0", "ets": 0}], "other predictions"),
        ([{**old[0], "cutoff": -5}], "already been told"),
    ):
        answer = panel.send(rows)
        assert (answer.status_code, words in answer.json()["detail"]) == (409, True), answer.text
    assert panel.send([{**forecasts(1, 9)[0], "gmb": 1}]).status_code == 422
    assert http.post(f"{panel.path}/rounds", json={"predictions": {"ets": 1}}).status_code == 422
    assert http.get(f"{panel.path}/export").content == before
    table = pl.read_parquet(io.BytesIO(panel.send(old + forecasts(1, 4), format="parquet").content))
    assert table["action"].to_list()[:9] == served[18:27]


@pytest.mark.parametrize("fields", [{"algorithm": None}, {"learn_by": "both"}], ids=str)
def test_order_and_parts_change_nothing_and_a_revision_is_as_if_told_at_first(http, fields):
    series, dice = 140, random.Random(0)  # More than are stored together.
    honest, misled = Panel(http, **fields), Panel(http, **fields)
    expected = honest.play(series, range(7))
    for cutoff in range(6):
        misled.tell(dice.sample(outcomes(series, cutoff, wrong_at=(3, 4)), series))
        rows = dice.sample(forecasts(series, cutoff), 3 * series)
        first, second = misled.actions(rows[:100]), misled.actions(rows[100:])
        if cutoff < 3:
            assert sorted(first + second) == sorted(expected[3 * series * cutoff :][: 3 * series])
    record = misled.get("/forecasts", series="s5")["rows"]
    told = misled.tell([row for time in range(2, 7) for row in outcomes(series, time)])
    assert told == counts(series, 2 * series, 2 * series)
    assert misled.actions(forecasts(series, 6)) == expected[-3 * series :]
    assert misled.get()["weights"] == pytest.approx(honest.get()["weights"])
    assert [row["action"] for row in misled.get("/forecasts", series="s5")["rows"]][:18] == [
        row["action"] for row in record
    ]


def test_many_outcomes_at_once_teach_what_they_do_a_time_at_a_time():
    """So many are learned in parts, each while the next is read."""
    series, times = np.divmod(np.arange(3_000 * 20), 20)
    keys = pl.DataFrame({"series": series.astype(str), "time": times + 1})
    rows = keys.with_columns(
        cutoff=0, ets=truth(series, times) + np.cos(series), gbm=truth(series, times) + 2 * np.cos(times)
    )
    told, reports = keys.with_columns(outcome=truth(series, times)), []
    for parts in [told], told.partition_by("time"):
        learner = Learner("forecast", EXPERTS, panel=True)
        learner.forecast(rows)
        for part in parts:
            learner.observe(part)
        reports.append(learner.report().model_dump(exclude={"id"}))
    assert reports[0]["rounds"] == len(told)
    assert reports[0] == reports[1]


def test_weights_by_series_and_horizon_are_those_of_a_session_each(http):
    served = Panel(http, learn_by="both").play(2, range(8))
    learner = Learner("forecast", EXPERTS, algorithm="mlpol")
    for cutoff in range(8):
        if cutoff >= 2:
            learner.settle(str(cutoff - 2), truth(1, cutoff))
        row = forecasts(2, cutoff)[4]  # The second series, two periods ahead.
        assert learner.open({name: row[name] for name in EXPERTS}, id=str(cutoff)).action == pytest.approx(
            served[6 * cutoff + 4]
        )


def test_a_series_in_millions_does_not_drown_those_in_tens(http):
    panel = Panel(http)
    for cutoff in range(12):
        keys = [{"series": name, "time": cutoff + 1} for name in ("big", "a", "b", "c")]
        panel.actions(
            [{**keys[0], "cutoff": cutoff, "ets": 2e6, "gbm": 1e6}]
            + [{**key, "cutoff": cutoff, "ets": 10, "gbm": 20} for key in keys[1:]]
        )
        panel.tell([{**key, "outcome": 1e6 if key is keys[0] else 10} for key in keys])
    assert panel.get()["weights"]["ets"] > 0.6


def test_an_older_vintage_never_replaces_a_newer_one(http):
    panel, key = Panel(http), {"series": "s0", "time": 1}
    panel.actions(forecasts(1, 0))
    told = [panel.tell([{**key, "outcome": value}], as_of=as_of) for value, as_of in ((5, 2), (5, 6), (7, 4), (8, 6))]
    assert told == [counts(1), counts(unchanged=1), counts(unchanged=1), counts(revised=1)]
    assert panel.get("/forecasts", time=1)["rows"][0]["outcome"] == 8
    assert [value for entry in panel.get("/export")["rounds"] for value in entry.get("outcomes", ())] == [5, 5, 7, 8]


def test_the_record_and_the_breakdown_are_sorted_and_paged(http):
    panel = Panel(http)
    panel.play(130, range(2))
    keys, query = [], {"limit": 97}
    while "cursor" not in query or query["cursor"]:
        page = panel.get("/forecasts", **query)
        keys += [(row["series"], row["cutoff"], row["time"]) for row in page["rows"]]
        query["cursor"] = page["next_cursor"]
    assert keys == sorted((row["series"], cutoff, row["time"]) for cutoff in range(2) for row in forecasts(130, cutoff))
    assert len(pl.read_csv(io.BytesIO(http.get(f"{panel.path}/export?format=csv").content))) == len(keys)
    first = panel.get("/report", by="series", sort="-mae")
    groups = first["groups"] + panel.get("/report", by="series", sort="-mae", cursor=first["next_cursor"])["groups"]
    errors = {row["series"]: abs(row["action"] - row["outcome"]) for row in panel.get("/forecasts", time=1)["rows"]}
    assert [one["series"] for one in groups] == sorted(errors, key=errors.get, reverse=True)


def test_rows_expire(http):
    panel = Panel(http, expire_after=2)
    for cutoff in range(3):
        panel.actions(forecasts(1, cutoff, horizons=1))
    assert [panel.tell(outcomes(1, time)) for time in (1, 2)] == [counts(unmatched=1), counts(1)]
    assert [panel.get()[f"rounds_{status}"] for status in ("void", "settled", "open")] == [1, 1, 1]


@pytest.mark.parametrize("fields", [{"algorithm": None, "coverage": 0.8}, {"learn_by": "series"}], ids=str)
def test_experts_join_and_a_panel_moves_whole(http, fields):
    panel, three = Panel(http, new_experts="add", **fields), [*EXPERTS, "new"]
    panel.play(70, range(3), wrong_at=[1])
    for cutoff in (3, 4):
        panel.actions(forecasts(70, cutoff, experts=three))
        panel.tell(outcomes(70, cutoff))
    panel.tell(outcomes(70, 1))
    http.delete(f"{panel.path}/experts", params={"name": "gbm"}).raise_for_status()
    copy = panel.copy()
    assert copy.get("/forecasts", weights=True) == panel.get("/forecasts", weights=True)
    assert copy.tell(outcomes(70, 5)) == panel.tell(outcomes(70, 5))
    rows = forecasts(70, 5, experts=["ets", "new"])
    assert copy.send(rows).json() == panel.send(rows).json()
    assert copy.get("/report") | {"id": ""} == panel.get("/report") | {"id": ""}


# Stages every piece in a commit of its own, and dies in the commit that would publish them.
DIES = """
import os, signal, sys
from hedgerow.cli import main
from hedgerow.sessions import persistence
from hedgerow.sessions.panels import pieces

pieces.STAGE_BYTES, save = 0, persistence.save
persistence.save = lambda store, changed: os.kill(os.getpid(), signal.SIGKILL) if changed else save(store, [])
main(["serve"])
"""


def test_a_kill_in_either_call_loses_nothing_and_doubles_nothing(http, tmp_path):
    unbroken = Panel(http)
    expected = unbroken.play(3, range(4))
    with fresh_database() as url, Server(tmp_path, database_url=url) as server:
        panel, usual = Panel(server.http), server.command
        panel.play(3, range(3))
        for method, route, rows in (("PUT", "outcomes", outcomes(3, 3)), ("POST", "forecasts", forecasts(3, 3))):
            before = panel.get("/export")
            server.kill()
            server.command = [sys.executable, "-c", DIES]
            server.start()
            with pytest.raises(Exception, match=r"disconnected|reset"):
                server.http.request(method, f"{panel.path}/{route}", json=rows)
            server.kill()
            server.command = usual
            server.start()
            assert panel.get("/export") == before
            answer = server.http.request(method, f"{panel.path}/{route}", json=rows).json()
        assert [row["action"] for row in answer["rows"]] == expected[-9:]
        assert panel.get("/report")["loss"] == unbroken.get("/report")["loss"]
