"""A stored panel while it is patched, revised and moved."""

import struct
import sys
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.panels.test_session import Panel, counts, forecasts, outcomes
from tests.servers import Server, fresh_database, until


def test_a_patched_expiry_counts_the_rows_as_if_it_had_always_been_so(http):
    def standing(panel):
        rows = [(row["time"], row["status"]) for row in panel.get("/forecasts")["rows"]]
        return rows, [panel.get()[f"rounds_{status}"] for status in ("open", "void")]

    def waiting(**fields):
        panel = Panel(http, **fields)
        for cutoff in range(6):
            panel.actions(forecasts(1, cutoff, horizons=1))
        return panel

    patched = waiting(expire_after=3)
    for expire_after, expired in ((2, 4), (None, 0), (4, 2)):
        http.patch(patched.path, json={"expire_after": expire_after}).raise_for_status()
        clean = waiting(expire_after=expire_after)
        assert standing(patched)[1] == [6 - expired, expired]
        assert standing(patched) == standing(patched.copy()) == standing(clean)
    # The row for time 3 had expired, and is open again.
    for panel in (patched, clean):
        assert [panel.tell(outcomes(1, time)) for time in (2, 3)] == [counts(unmatched=1), counts(1)]
    assert patched.get()["weights"] == clean.get()["weights"]


# A replay stands still while the file `hold` exists. Leases are short, so the holder must renew its own.
HELD_REPLAYS = """
import pathlib, time
from hedgerow.cli import main
from hedgerow.sessions.panels.replay import Replay
from hedgerow.sessions.runtime import lease

def run_to(*given, run_to=Replay.run_to):
    while pathlib.Path("hold").exists():
        pathlib.Path("replaying").touch()
        time.sleep(0.01)
    return run_to(*given)

Replay.run_to, lease.TERM = run_to, 2
main(["serve"])
"""


@pytest.mark.slow
def test_a_live_forecast_waits_for_an_old_revision_and_is_served_from_it(tmp_path):
    with (
        fresh_database() as url,
        Server(tmp_path, [sys.executable, "-c", HELD_REPLAYS], database_url=url) as server,
        ThreadPoolExecutor(2) as pool,
    ):
        panel, other = Panel(server.http), Panel(server.http)
        for each in (panel, other):
            each.play(3, range(6), wrong_at=[1])
        other.tell(outcomes(3, 1))
        (tmp_path / "hold").touch()
        revision = pool.submit(panel.tell, outcomes(3, 1))
        until((tmp_path / "replaying").exists)
        live = pool.submit(panel.actions, forecasts(3, 6))
        expected = other.actions(forecasts(3, 6))
        with pytest.raises(TimeoutError):
            live.result(3)
        (tmp_path / "hold").unlink()
        assert (revision.result(), live.result()) == (counts(revised=3), expected)


def test_a_pruned_panel_is_refused_if_its_state_has_changed(http):
    panel = Panel(http)
    panel.play(3, range(8))
    http.delete(f"{panel.path}/history", params={"before": 4}).raise_for_status()
    assert panel.copy().get()["weights"] == panel.get()["weights"]
    export = panel.get("/export")
    names, *others = entries = export["rounds"]
    damaged = [[{"names": names["names"][::-1]}, *others]]
    for place, entry in enumerate(entries):
        if entry.get("kind") in ("CHECKPOINT", "SERIES", "MEMOS"):
            data = b64encode(b64decode(entry["data"])[:-8] + struct.pack("d", 0.123)).decode()
            before, after = entries[:place], entries[place + 1 :]
            damaged += [*before, entry | {"data": data}, *after], before + after
    assert len(damaged) >= 5
    for rounds in damaged:
        refusal = http.post("/v1/sessions/import?id=damaged-panel", json=export | {"rounds": rounds})
        assert (refusal.status_code, "checksum" in refusal.text) == (422, True)
