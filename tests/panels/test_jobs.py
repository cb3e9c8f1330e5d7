"""Whole jobs, through the client, the in-process learner and the command line."""

import asyncio
import json
import secrets
from datetime import timedelta
from functools import partial

import polars as pl
import pytest
from click.testing import CliRunner

import hedgerow
from hedgerow.cli import main
from hedgerow.errors import ConflictError, InvalidError
from tests.panels.hubs import FIRST_ROUND, HEADER, WEEK, write_hub
from tests.panels.walks import walks

KEYS = ["series", "cutoff", "time"]


@pytest.fixture
def client(server):
    with hedgerow.Client(server.url) as client:
        yield client


@pytest.fixture
def name():
    return secrets.token_hex(6)


def backtested(table, folder, **options):
    [result] = hedgerow.backtest(table, save=folder / "saved.parquet", **options).results
    return result, pl.read_parquet(folder / "saved.parquet")


def played_live(forecast, observe, table, truth):
    """A weekly job, which sends all that it knows of the truth before each cutoff's forecasts."""
    answers = []
    for (cutoff,), rows in table.sort("cutoff").group_by("cutoff", maintain_order=True):
        known = truth.filter(pl.col("as_of") <= cutoff).sort("as_of").unique(["series", "time"], keep="last")
        if len(known):
            observe(known.drop("as_of"), as_of=cutoff)
        answers.append(forecast(rows))
    return pl.concat(answers).sort(KEYS)


@pytest.mark.parametrize("fields", [{"algorithm": "auto"}, {"algorithm": "mlpol", "learn_by": "series"}])
def test_live_and_uploaded_panels_give_the_backtest_s_actions(client, name, tmp_path, fields):
    whole = walks(cutoffs=10).filter((pl.col("series") != "s0") | (pl.col("cutoff") > 3))
    table, last = whole.drop("outcome"), whole.select("series", "time", "outcome").unique().filter(pl.col("time") < 11)
    first = last.with_columns(pl.col("outcome") + pl.col("time") % 3, as_of="time")
    truth = pl.concat([first, last.with_columns(as_of=pl.col("time") + 2)])
    result, saved = backtested(table, tmp_path, outcomes=truth, coverage=0.8, **fields)
    expected = saved.select(*KEYS, "action", "low", "high").sort(KEYS)

    learner = hedgerow.Learner(**result.spec)
    client.create(id=name, **result.spec)
    assert played_live(learner.forecast, learner.observe, table, truth).equals(expected)
    assert played_live(partial(client.forecast, name), partial(client.observe, name), table, truth).equals(expected)

    uploaded = client.create_from_table(f"{name}-past", table, outcomes=truth, coverage=0.8, **fields)
    assert (uploaded.weights, uploaded.rounds_open) == (pytest.approx(result.weights), 3 * 4)
    assert client.forecast(f"{name}-past", table).sort(KEYS).equals(expected)
    assert client.breakdown(f"{name}-past", "horizon").groups == result.by_horizon
    assert hedgerow.Learner(**result.spec).upload(table, outcomes=truth).weights == uploaded.weights


@pytest.mark.slow
def test_a_real_hub_played_live_with_its_vintages_gives_the_backtest_s_actions(data, tmp_path):
    table, truth = (pl.read_parquet(data / f"panels/metro_hub/{part}.parquet") for part in ("forecasts", "outcomes"))
    table = table.filter(pl.col("cutoff") < table["cutoff"].min() + timedelta(weeks=8))
    result, saved = backtested(table, tmp_path, outcomes=truth, algorithm="auto")
    learner = hedgerow.Learner(**result.spec)
    live = played_live(learner.forecast, learner.observe, table, truth)
    assert live.equals(saved.select(live.columns).sort(KEYS))


def test_an_upload_counts_once_and_one_that_is_refused_leaves_nothing(client, name):
    table = walks()
    client.create("forecast", ["last", "average", "raised"], id=name, panel=True, algorithm="mlpol")
    first = client.upload(name, table.filter(pl.col("cutoff") < 5))
    client.observe(name, {"series": ["s0"], "time": [1], "outcome": [7]})
    before = client.describe(name)
    assert client.upload(name, table.filter(pl.col("cutoff") < 5)) == first
    with pytest.raises(ConflictError, match="correct=true"):
        client.upload(name, table)
    assert client.describe(name) == before
    assert client.forecasts(name, series="s0", time=1).rows[0].outcome == 7


def test_a_learner_is_unchanged_by_a_call_that_it_refuses():
    table, learner = walks(), hedgerow.Learner("forecast", ["last", "average"], panel=True, algorithm="mlpol")
    with pytest.raises(InvalidError, match="raised"):
        learner.upload(table)
    assert learner.upload(table, ignore="raised").rounds_settled == len(table)
    assert [group.horizon for group in learner.breakdown("horizon", sort="-rmse").groups] == [3, 2, 1]
    assert len(learner.forecasts(series="s1", cutoff=2).rows) == 3


def test_the_asynchronous_client_answers_a_frame_with_a_frame(server, name):
    async def job():
        async with hedgerow.AsyncClient(server.url) as client:
            await client.create("forecast", ["a", "b"], id=name, panel=True, algorithm="mlpol")
            return await client.forecast(name, pl.DataFrame({"cutoff": [1], "time": 2, "a": 1, "b": 3}), weights=True)

    assert asyncio.run(job()).row(0) == pytest.approx((1, 2, 2, 0.5, 0.5))


def test_a_hub_s_season_and_its_next_week_on_the_command_line(server, name, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), "--url", server.url])
        assert result.exit_code == 0, result.output
        return result.output

    past, hub, file = write_hub(tmp_path / "past", 3), write_hub(tmp_path / "hub", 4), tmp_path / "submission.csv"
    run("create", name, past, "--outcomes", past / "truth.csv")
    run("forecast", name, hub, file, "--submission", "--round", FIRST_ROUND + 3 * WEEK)
    submission = pl.read_csv(file, infer_schema=False)
    assert (submission.columns, len(submission), set(submission["location"])) == (HEADER, 12, {"01", "US"})
    told = json.loads(run("observe", name, hub / "truth.csv", "--json"))
    assert (told["new"], told["revised"], told["unmatched"]) == (2, 0, 0)
    assert run("scores", name, "--by", "expert", "--sort", "-wis").splitlines()[2].startswith("team-high")
    assert run("weights", name, "--series", "01/flu hosp", "--horizon", 0).split()[:2] == ["Horizon", "Level"]
    assert "Outcomes retracted: 2." in run("retract", name, "--time", FIRST_ROUND + 3 * WEEK, "--reason", "Too early.")
    assert "Rows voided: 4, of which 0" in run("void-forecasts", name, "--cutoff", FIRST_ROUND + 2 * WEEK)
    assert "Rows: 4 served." in run(
        "forecast", name, hub, file, "--round", FIRST_ROUND + 3 * WEEK, "--on-conflict", "keep"
    )


def test_a_hub_and_its_truth_are_backtested_by_the_server_as_in_this_process(server, tmp_path):
    hub = write_hub(tmp_path)
    options = {"outcomes": hub / "truth.csv", "algorithm": "auto"}
    with hedgerow.Client(server.url) as client:
        assert client.backtest(hub, **options) == hedgerow.backtest(hub, **options)


@pytest.mark.parametrize(
    ("form", "status"),
    [
        ({"files": {"outcomes": b"x"}}, 415),
        ({"files": {"table": b"x", "truth": b"x"}}, 415),
        ({"files": [("table", b"x"), ("table", b"y")]}, 415),
        ({"files": {"table": b"x"}, "data": {"task": "forecast"}}, 422),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 422),
    ],
)
def test_a_form_with_other_parts_is_refused_with_the_way_to_send_one(http, form, status):
    answer = http.post("/v1/backtests", **form)
    assert (answer.status_code, "-F table=@FILE -F outcomes=@FILE" in answer.json()["detail"]) == (status, True)


def test_a_revision_replays_a_call_of_one_row():
    learner = hedgerow.Learner("forecast", ["a", "b"], panel=True, algorithm="mlpol")
    learner.forecast([{"cutoff": 1, "time": 2, "a": 1, "b": 3}])
    learner.observe([{"time": 2, "outcome": 1}])
    assert learner.observe([{"time": 2, "outcome": 3}]).revised == 1
    assert learner.weights["b"] > 0.5
