"""What each format version stored still opens, whole, and goes on learning."""

import gzip
from pathlib import Path

import pytest

from hedgerow import Learner
from hedgerow.contract.export import VERSION
from tests.formats.make import ROUNDS, spec_for, stream_for
from tests.servers import Server

VERSIONS = [folder.name for folder in Path(__file__).parent.iterdir() if folder.name.isdigit()]


def stored(version, name):
    return gzip.decompress((Path(__file__).parent / version / f"{name}.gz").read_bytes())


def assert_goes_on(http, name, task):
    """It must end as a learner does that was never stored."""
    stream, unbroken, path = stream_for(task), Learner(**spec_for(task)), f"/v1/sessions/{name}"
    served = stream.play(unbroken)
    record = http.get(f"{path}/rounds", params={"limit": 1000}).json()["rounds"]
    assert [round["status"] for round in record] == ["settled"] * (ROUNDS - 1) + ["open"]
    assert record[-2]["revision"] == 2
    for t in range(ROUNDS - 1, len(stream)):
        opened = http.post(f"{path}/rounds", json={"id": str(t + 1), **stream.opening(t)})
        assert opened.status_code == (200 if t < ROUNDS else 201)
        outcome = stream.settlement(t, opened.json()["action"])
        settled = http.post(f"{path}/rounds/{t + 1}/outcome", json=outcome).json()
    assert settled["weights"] == pytest.approx(unbroken.weights, abs=1e-9)
    for t in (130, 3):  # Replays, from the checkpoint and from the start.
        corrected = http.put(f"{path}/rounds/{t}/outcome", json=stream.settlement(t - 1, served[t - 1].action))
        assert corrected.json()["weights"] == pytest.approx(unbroken.weights, abs=1e-9)


def test_this_version_has_its_fixtures():
    assert str(VERSION) in VERSIONS


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_database(version, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "hedgerow.db").write_bytes(stored(version, "hedgerow.db"))
    with Server(tmp_path) as server:
        sessions = server.http.get("/v1/sessions").json()["sessions"]
        assert len(sessions) == 7
        for session in sessions:
            assert_goes_on(server.http, session["id"], session["task"])


@pytest.mark.parametrize("version", VERSIONS)
def test_an_export(version, http):
    name = f"format-{version}"
    http.post("/v1/sessions/import", params={"id": name}, content=stored(version, "forecast.json")).raise_for_status()
    assert_goes_on(http, name, "forecast")
