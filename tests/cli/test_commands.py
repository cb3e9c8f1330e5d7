import json
import os
import pty
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from hedgerow import Client
from hedgerow.cli import main, options
from hedgerow.contract.backtests import BacktestOptions
from hedgerow.tasks import TASKS
from tests.servers import free_port


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    price = rng.normal(50, 5, 60)
    frame = {"time": pd.date_range("2027-01-01", periods=60), "poor": price + rng.normal(0, 9, 60), "good": price + 0.5}
    pd.DataFrame({**frame, "price": price}).to_csv("past.csv", index=False)

    def run(*arguments, fails=False, **more):
        result = CliRunner().invoke(main, arguments, env={"HEDGEROW_URL": server.url}, catch_exceptions=False, **more)
        assert bool(result.exit_code) == fails, result.output
        return result.stderr if fails else result.stdout

    return run


@pytest.fixture
def name():
    return f"cli-{secrets.token_hex(4)}"


def test_a_backtest_is_readable(run):
    text = run("backtest", "past.csv", "--outcome", "price", "--algorithm", "auto", "--delay", "0")
    table = pd.read_csv("past.csv")
    mean = np.sqrt(np.mean(((table.poor + table.good) / 2 - table.price) ** 2))
    ranked = [line.split() for line in text.splitlines() if line.strip()[:1].isdigit() and ":" not in line]
    ranked.sort()  # The best mix is the best expert alone, so those two share a rank.
    # The good expert is off by a constant, which auto's offset removes and no mix can.
    assert [row[1] for row in ranked] == ["auto", "best_expert", "best_mix", "leader", "mean", "median"]
    assert (ranked[1][2:4], ranked[4][2]) == (["(good)", "0.50000"], f"{mean:.4f}")
    for words in ("60 rows in 60 periods", "Outcome column: price", "auto beat the mean and the median"):
        assert words in text


def test_a_backtest_as_json_with_its_actions_saved(run):
    arguments = "--outcome price --algorithm auto --loss-range 0,900 --switches 0 --save actions.csv --json"
    answer = json.loads(run("backtest", "past.csv", *arguments.split()))
    [result] = answer["results"]
    assert result["mean_loss"] == pytest.approx(pd.read_csv("actions.csv").loss.mean())
    assert {each["name"]: each["mean_loss"] for each in answer["benchmarks"]}["best_switching"] == pytest.approx(0.25)


def test_a_backtest_as_a_page(run):
    run("backtest", "past.csv", "--outcome", "price", "--algorithm", "auto", "--html", "page.html")
    assert "poor" in Path("page.html").read_text()


def test_every_backtest_field_is_an_option():
    assert set(BacktestOptions.model_fields) <= {option.name for option in main.commands["backtest"].params}


def test_from_a_file_to_a_live_session(run, server, name):
    arguments = "past.csv", "--outcome", "price", "--algorithm", "auto", "--coverage", "0.8"
    first = run("create", name, *arguments)
    assert "60 settled rounds" in first
    assert run("create", name, *arguments) == first
    session = json.loads(run("show", name, "--json"))["session"]
    assert (session["rounds_settled"], session["coverage"], session["experts"]) == (60, 0.8, ["poor", "good"])
    assert session["weights"] == json.loads(run("backtest", *arguments, "--json"))["results"][0]["weights"]

    Path("more.csv").write_text("time,good,poor,outcome\n2027-06-01,1,2,3\n2027-06-02,1,2,\n")
    assert "1 settled round, and keeps 1 open" in run("upload", name, "more.csv")
    assert "61 settled, 1 open" in run("show", name)
    assert "Over 5 uploaded rounds" in run("show", name, "--last", "5")
    run("export", name, "record.csv")
    assert len(pd.read_csv("record.csv")) == 62
    run("export", name, "whole.json")
    run("delete", name, input="n\n", fails=True)
    run("delete", name, input="y\n")
    run("import", "whole.json", "--id", f"{name}-copy")
    [_, _, line] = run("list", "--search", name).splitlines()
    assert line.split()[:4] == [f"{name}-copy", "forecast", "61", "1"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("time,a,b,outcome\n1,1,2,3\n2,oops,2,3\n3,1,2,3\n", "oops"),
        ("series,time,a,b,outcome\nx,1,1,2,3\ny,1,1,2,3\n", "2 series"),
    ],
    ids=["refused here", "refused by the server"],
)
def test_a_bad_file_leaves_nothing_behind(run, name, table, cause):
    Path("bad.csv").write_text(table)
    [line] = run("create", name, "bad.csv", fails=True).splitlines()
    assert cause in line
    assert json.loads(run("list", "--search", name, "--json")) == {"sessions": []}


def test_a_refused_file_spares_a_session_that_was_there(run, name):
    run("create", name, "past.csv", "--outcome", "price")
    pd.read_csv("past.csv").head(9).to_csv("part.csv", index=False)
    assert "already exists" in run("create", name, "part.csv", "--outcome", "price", fails=True)
    assert "60 settled" in run("show", name)


def test_show_gives_the_cost_of_delay(run, server, name):
    """Told the first outcome in time, AdaHedge would have given the loser 0.2 and not 0.5."""
    with Client(server.url) as client:
        client.create("choice", ["bus", "train"], id=name, algorithm="adahedge")
        for opened in [client.open(name), client.open(name)]:
            client.settle(name, opened.id, losses={"bus": 1, "train": 0})
    assert "Cost of delay: 0.30000" in run("show", name)


def test_names_stay_text(run, server, name):
    odd = "[red]x[/red]:smile:\x1b[2J\u202e"
    shown = r"[red]x[/red]:smile:\x1b[2J\u202e"
    with Client(server.url) as client:
        client.create("vote", [odd], id=name)
    Path("odd.csv").write_text(f"time,{odd},b,outcome\n1,1.5,2,1\n2,1,2,1\n")
    outputs = [
        run("show", name, color=True),
        run("backtest", "odd.csv", "--algorithm", "auto", color=True),
        run("backtest", "odd.csv", "--outcome", odd * 2, fails=True, color=True),
    ]
    for text in outputs:
        assert shown in text
        assert "\x1b" not in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("backtest past.csv", "outcome"),
        ("backtest past.csv --outcome price --delay -1", "delay"),
        ("backtest past.csv --outcome price --algorithm nope", "nope"),
        ("backtest past.csv --outcome price --save past.csv", "the table itself"),
        ("backtest absent.csv", "does not exist"),
        ("export a absent/a.json", "no folder"),
        ("export a a.xlsx", ".json, .csv or .parquet"),
        ("prune a", "--before"),
        ("show absent", "no session 'absent'"),
        ("import past.csv", "export"),
        ("list --url http://127.0.0.1:{port}", "No answer from"),
    ],
)
def test_an_error_is_one_line(run, monkeypatch, arguments, cause):
    monkeypatch.setattr(options, "RETRY_FOR", 0)
    [line] = run(*arguments.format(port=free_port()).split(), fails=True).splitlines()
    assert cause in line


@pytest.mark.slow
def test_the_demo_has_every_task_and_may_run_again(run, server):
    assert "generated data" in run("demo")
    first = run("list", "--search", "demo-", "--json")
    assert {session["task"] for session in json.loads(first)["sessions"]} == TASKS.keys()
    run("demo")
    assert run("list", "--search", "demo-", "--json") == first
    with Client(server.url) as client:
        rounds = client.rounds("demo-power-price", limit=1000).rounds
    assert len({max(round.weights, key=round.weights.get) for round in rounds[100::120]}) == 3
    assert rounds[-1].interval
    assert len(rounds[-1].weights) < len(rounds[0].weights)
    assert [round.status for round in rounds[-9:-7]] == ["open", "settled"]


def on_a_terminal(*arguments):
    """Gives the command's output, and what it drew on the terminal that is its standard error."""
    screen, terminal = pty.openpty()
    command, environment = [sys.executable, "-m", "hedgerow", *arguments], {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        drawn = b""
        with suppress(OSError), os.fdopen(screen, "rb", 0) as reader:  # Linux ends a terminal's output with an error.
            while chunk := reader.read(4096):
                drawn += chunk
        return process.stdout.read(), drawn


def test_progress_goes_to_a_terminal_and_leaves_the_json_clean(run):
    output, drawn = on_a_terminal("backtest", "past.csv", "--outcome=price", "--algorithm=auto", "--json")
    assert json.loads(output)["rows"] == 60
    assert b"Backtesting" in drawn


@pytest.mark.slow
def test_any_wait_for_a_server_shows_progress():
    _, drawn = on_a_terminal("list", "--url", f"http://127.0.0.1:{free_port()}")
    assert b"Waiting for the server" in drawn


def test_backfilling_and_pruning(run, name):
    run("create", name, "past.csv", "--outcome", "price", "--ignore", "good", "--new-experts", "add")
    assert "Backfilled 60 rows of good" in run("upload", name, "past.csv", "--outcome", "price", "--backfill")
    before = json.loads(run("show", name, "--json"))
    assert "Pruned 31 of" in run("prune", name, "--before", "2027-02-01", "--reason", "January is old.")
    after = json.loads(run("show", name, "--json"))
    assert (after["session"]["weights"], after["report"]["loss"]) == (
        before["session"]["weights"],
        before["report"]["loss"],
    )
    assert "January is old." in run("changes", name)


def test_a_limit_is_set_and_lifted(run, server, name):
    with Client(server.url) as client:
        client.create("positions", ["trend"], id=name, fee=0.001)
        assert "max_gross 1.5" in run("steer", name, "--max-gross", "1.5")
        assert (client.describe(name).max_gross, client.describe(name).fee) == (1.5, 0.001)
        run("steer", name, "--max-gross", "none")
        assert (client.describe(name).max_gross, client.describe(name).fee) == (None, 0.001)
    assert "Settings: max_gross none" in run("changes", name)


@pytest.mark.slow
def test_a_session_is_amended_steered_and_found(run, server, name):
    with Client(server.url) as client:
        client.create("forecast", ["a", "b"], id=name, algorithm="mlpol")
        client.open(name, {"a": 1, "b": 3}, id="r")
    assert "revision 2. Its action is 7.0" in run(
        "amend", name, "r", '{"a": 7}', "--revision", "1", "--reason", "Late."
    )
    said = run("steer", name, "--algorithm", "adahedge", "--bound", "a", "0", "0.6", "--tags", f"x,{name}")
    assert "learns with adahedge.\nBounds: a 0% to 60.0%" in said
    assert "Switched from mlpol to adahedge" in run("changes", name)
    assert name in run("list", "--tag", "x", "--tag", name, "--task", "forecast", "--sort", "-lead")
    assert run("list", "--tag", name, "--notice", "any") == "No session matches.\n"
    assert run("notices", "--session", name, "--kind", "silent_expert") == "Nothing needs attention.\n"


def test_the_command_starts_without_the_heavy_libraries():
    code = "import sys, hedgerow.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "numba", "duckdb", "httpx", "rich", "fastapi", "sqlalchemy"} & {*loaded}


def test_the_help_lists_every_loss(run):
    text = run("backtest", "--help").partition("--loss TEXT")[2].partition("--level")[0]
    assert [
        loss for loss in ("square", "absolute", "percentage", "pinball", "qlike", "brier", "log") if loss not in text
    ] == []


def test_show_gives_the_percentage_that_the_dashboard_does(run, server, http, name):
    """The prior draws the expert that loses 3, where the average one loses 2."""
    with Client(server.url) as client:
        client.create("choice", ["a", "b"], id=name, prior={"a": 1, "b": 1e9})
        client.settle(name, client.open(name).id, losses={"a": 1, "b": 3})
    assert "50.0% more mean loss than the strongest" in run("show", name)
    assert "50.0% more loss than" in http.get(f"/dashboard/sessions/{name}").text


def test_show_compares_money_by_its_wealth(run, server, name):
    """All is held in the asset that doubles, and halves of the two grow to 1.6."""
    with Client(server.url) as client:
        client.create("portfolio", ["a", "b"], id=name)
        client.steer(name, bounds={"a": [1, 1]})
        client.settle(name, client.open(name).id, {"a": 2, "b": 1.2})
    assert "25.0% more wealth than the strongest" in run("show", name)


def test_a_panel_s_upload_is_counted_in_rows(run, name):
    Path("panel.csv").write_text("cutoff,time,a,b,outcome\n1,2,1.5,2,3\n1,3,1.5,2,4\n")
    assert "the table's 2 settled rows" in run("create", name, "panel.csv")
