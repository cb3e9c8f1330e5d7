"""A panel that is kept for years: what it costs in bytes and in reads, and a real job with every mishap."""

import sqlite3
import sys
from contextlib import closing
from datetime import timedelta

import httpx
import numpy as np
import polars as pl
import pytest

from hedgerow import Client, Learner
from hedgerow.errors import ConflictError, UnavailableError
from hedgerow.sessions.panels.pieces import Kind
from tests.panels.test_session import Panel, forecasts, outcomes
from tests.servers import POSTGRES, Server, fresh_database

FIVE = list("abcde")


def weeks(names, cutoffs, horizons=4):
    """Five experts' forecasts, with their outcomes."""
    series, cutoff, horizon = (axis.ravel() for axis in np.indices((len(names), cutoffs, horizons)))
    random = np.random.default_rng(0)
    outcome = random.normal(100, 10, (len(names), cutoffs + horizons))[series, cutoff + horizon]
    keys = {"series": np.array(names)[series], "cutoff": cutoff, "time": cutoff + horizon + 1}
    return pl.DataFrame(keys | {name: random.normal(outcome, 5) for name in FIVE} | {"outcome": outcome})


def file_bytes(server):
    with closing(sqlite3.connect(f"file:{server.file}?mode=ro", uri=True)) as db:
        return db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]


@pytest.mark.slow
@pytest.mark.skipif(bool(POSTGRES), reason="It measures SQLite's file.")
def test_three_years_are_small_and_an_old_revision_and_pruning_keep_them_so(new_server):
    server, table = new_server(), weeks([f"s{number}" for number in range(200)], 156)
    with Client(server.url) as client:
        client.create("forecast", FIVE, id="p", panel=True)
        for (cutoff,), rows in table.sort("cutoff").group_by("cutoff", maintain_order=True):
            client.forecast("p", rows.drop("outcome"))
            client.observe("p", rows.filter(time=cutoff + 1).select("series", "time", "outcome"))
        size = file_bytes(server)
        assert size / client.describe("p").rounds_settled <= 160
        assert client.observe("p", [{"series": "s0", "time": 1, "outcome": 0}]).revised == 1
        assert file_bytes(server) < 1.1 * size
        client.prune("p", 104)
        assert file_bytes(server) < 0.5 * size


def test_a_far_horizon_costs_only_its_own_rows():
    def cache_bytes(horizon):
        panel = Learner("forecast", ["ets", "gbm"], panel=True, algorithm="mlpol", learn_by="both")
        panel.forecast([*forecasts(20, 0), {"series": "s0", "cutoff": 0, "time": horizon, "ets": 1, "gbm": 2}])
        panel.observe(outcomes(20, 1))
        session = panel._session
        return len(session.engine.snapshot()) + sum(piece.size for piece in session.record.pieces.find(Kind.SERIES))

    assert cache_bytes(6_600) == cache_bytes(4)


# Logs the bytes of the pieces that each read of the record goes through.
COUNTS_READS = """
from hedgerow.cli import main
from hedgerow.sessions.panels import pieces

load = pieces.StoredPieces.load
def counted(self, some):
    print(sum(piece.size for piece in some if piece.kind <= pieces.Kind.OUTCOMES), file=open("reads", "a"))
    return load(self, some)
pieces.StoredPieces.load = counted
main(["serve"])
"""


@pytest.mark.slow
def test_a_page_reads_no_more_for_a_longer_history_or_for_series_that_joined_in_turns(tmp_path):
    names, command = [f"s{number:03}" for number in range(512)], [sys.executable, "-c", COUNTS_READS]
    with fresh_database() as url, Server(tmp_path, command, database_url=url) as server, Client(server.url) as client:

        def read(name, parts, **query):
            client.create("forecast", FIVE, id=name, panel=True)
            for part in parts:
                client.upload(name, part)
            (tmp_path / "reads").unlink()
            server.http.get(f"/v1/sessions/{name}/forecasts", params=query).raise_for_status()
            return sum(map(int, (tmp_path / "reads").read_text().split()))

        assert read("long", [weeks(names[:9], 900)]) < 1.2 * read("short", [weeks(names[:9], 400)])
        in_turns = read("turns", [weeks(names[::2], 2), weeks(names[1::2], 2)], format="csv")
        assert in_turns == read("together", [weeks(names, 2)], format="csv")


@pytest.mark.skipif(bool(POSTGRES), reason="It reads SQLite's file.")
def test_a_small_call_is_one_commit_with_no_lease(http, server):
    def version():
        with closing(sqlite3.connect(f"file:{server.file}?mode=ro", uri=True)) as db:
            return db.execute("SELECT version FROM sessions WHERE id = ?", [panel.path.split("/")[-1]]).fetchone()[0]

    panel = Panel(http)
    panel.play(2, range(2))
    before = version()
    panel.play(2, [2])
    assert version() == before + 2  # Taking a lease would raise it once more.


# Stages every piece in a commit of its own. If it finds a file named for a step, it dies at that step.
DIES = """
import os, signal
from pathlib import Path
from hedgerow.cli import main
from hedgerow.sessions.panels import pieces

def dying(step):
    method = getattr(pieces.StoredPieces, step)
    def run(*given):
        result = method(*given)
        if Path(step).exists():
            Path(step).unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    setattr(pieces.StoredPieces, step, run)

pieces.STAGE_BYTES, pieces.GATHERED_BYTES, pieces.REMOVED_AT_ONCE = 30_000, 300_000, 8
dying("write"), dying("tidying")
main(["serve"])
"""


@pytest.mark.slow
def test_a_year_of_a_weekly_job_with_every_mishap_and_kills_ends_as_a_clean_run_does(data, tmp_path):
    whole = pl.read_parquet(data / "panels/retail_juice/forecasts.parquet")
    whole = whole.rename({"unique_id": "series", "ds": "time", "y": "outcome"}, strict=False)
    table, truth = whole.drop("outcome"), whole.select("series", "time", "outcome").unique().drop_nulls()
    experts, cutoffs = table.columns[3:], table["cutoff"].unique().sort()[:52]
    retired, late, first = experts[0], experts[1], table["series"][0]
    clean = Learner("forecast", experts, panel=True, expire_after=8)

    with fresh_database() as url, Server(tmp_path, [sys.executable, "-c", DIES], database_url=url) as server:
        job = Client(server.url, retry_for=0)
        job.create("forecast", [name for name in experts if name != "GBM"], id="p", panel=True, expire_after=4)

        def killed(call, *given, step="write", **options):
            """The server dies before the call commits, or while it tidies up. The call is then made again."""
            before = server.http.get("/v1/sessions/p/export").content
            (tmp_path / step).touch()
            with pytest.raises((UnavailableError, httpx.TransportError)):
                call("p", *given, **options)
            server.process.wait(30)
            server.start()
            assert (server.http.get("/v1/sessions/p/export").content == before) == (step == "write")
            return call("p", *given, **options)

        for week, cutoff in enumerate(cutoffs):
            known, rows = truth.filter(time=cutoff), table.filter(cutoff=cutoff)
            if week == 40:
                clean.retire_expert(retired), job.retire_expert("p", retired)
            if len(known):
                clean.observe(known)
                job.observe("p", known.with_columns(pl.col("outcome") * (1 + (week == 3))), request_id=f"week-{week}")
            clean.forecast(rows.drop(retired) if week >= 40 else rows)
            rows, notes = rows if week > 30 else rows.drop("GBM"), {}

            if week == 6:  # The outcomes of the third week were doubled, and their first call is retried late.
                old = truth.filter(time=cutoffs[3])
                assert killed(job.observe, old, request_id="mended").revised == len(old)
                job.observe("p", old.with_columns(pl.col("outcome") * 2), request_id="week-3")
            if week == 8:
                job.steer("p", expire_after=8)
            if week in (10, 12):  # A cutoff in the wrong year, and then a time in one.
                far = [
                    (pl.col(name) + timedelta(weeks=939)) for name in (["cutoff", "time"] if week == 10 else ["time"])
                ]
                stray = rows.head(1).with_columns(far)
                job.forecast("p", stray)
            if week in (11, 14):
                assert killed(job.void_forecasts, time=stray["time"][0]).voided == 1
            if week == 16:
                job.observe("p", rows.select("series", "time", outcome=0).unique())
                assert killed(job.retract_outcomes, after=cutoff).retracted == rows.n_unique(["series", "time"])
            if week == 18:
                job.forecast("p", rows.with_columns(pl.col(late) * 1000))
                assert job.void_forecasts("p", cutoff=cutoff, reason="In grams.").voided == len(rows)
            if week == 20:
                job.forecast("p", rows.drop(late))
                killed(job.forecast, rows, on_conflict="amend")
            if week == 24:
                job.observe("p", truth.filter(series=first, time=cutoffs[22]).with_columns(outcome=1))
                grown = whole.filter(pl.col("time") <= cutoff).drop("GBM")
                with pytest.raises(ConflictError, match="correct=true"):
                    job.upload("p", grown)
                assert killed(job.upload, grown, correct=True).rounds_corrected == 1
            if week == 22:  # A refitted model forecasts last week's keys again.
                again = table.filter(cutoff=cutoffs[21]).drop("GBM").with_columns(pl.col(late) * 1.01)
                killed(job.forecast, pl.concat([again, rows]), on_conflict="keep")
            job.forecast("p", rows, on_notes=notes.update)
            assert notes.get("left_out", []) == [retired] * (week >= 40)
            if week == 30:
                past = table.filter(pl.col("cutoff") <= cutoff).select("series", "cutoff", "time", "GBM")
                assert killed(job.upload, past, backfill=True).backfilled == {"GBM": len(past)}
            if week in (36, 46):
                killed(job.prune, cutoffs[week - 16], step="write" if week == 36 else "tidying")

        server.http.post("/v1/sessions/import?id=copy", content=server.http.get("/v1/sessions/p/export").content)
        for name in ("p", "copy"):
            assert job.describe(name).weights == pytest.approx(clean.weights, rel=1e-6)
            for own, expected in zip(
                *(one.groups for one in (job.series_weights(name, first), clean.series_weights(first))), strict=True
            ):
                assert own.weights == pytest.approx(expected.weights, rel=1e-6)
        assert job.describe("p").rounds_settled == clean.describe().rounds_settled
        job.close()
