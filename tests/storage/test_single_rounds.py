"""A single round takes a shorter way than a group does. It must keep the same promises."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest
from sqlalchemy import event

from hedgerow.contract.requests import NewSession, Opening, Settlement
from hedgerow.errors import ConflictError, NotFoundError
from hedgerow.sessions.commands import Create, Open, Settle
from hedgerow.sessions.runtime.service import Service
from hedgerow.sessions.views import session_view
from hedgerow.storage import writer
from hedgerow.storage.database import connect
from tests.servers import POSTGRES

CREATE = Create("s", NewSession(task="vote", algorithm="weighted_majority", experts=["ann", "bob"]))


def opening(name, ann=1):
    return Open("s", name, Opening(predictions={"ann": ann, "bob": 0}))


async def play(service, *names):
    for name in names:
        assert (await service.apply(opening(name))).created
        await service.apply(Settle("s", name, Settlement(outcome=1)))


@pytest.mark.skipif(bool(POSTGRES), reason="It locks SQLite's file.")
def test_a_locked_file_does_not_block_the_event_loop(database, address, monkeypatch):
    monkeypatch.setattr(writer, "_FAST_COMMIT", 60)

    async def run():
        async with Service.running(database) as service:
            await service.apply(CREATE)
            await play(service, "a", "b")
            with closing(sqlite3.connect(address.removeprefix("sqlite:///"), isolation_level=None)) as other:
                other.execute("BEGIN IMMEDIATE")
                started, waiting = time.monotonic(), asyncio.create_task(service.apply(opening("c")))
                await asyncio.sleep(0.05)
                assert time.monotonic() - started < 1.5
                assert not waiting.done()
            assert (await waiting).created

    asyncio.run(run())


@pytest.mark.skipif(not POSTGRES, reason="HEDGEROW_TEST_POSTGRES is not set.")
def test_most_rounds_of_a_steady_session_take_one_statement_each(database):
    async def run():
        async with Service.running(database) as service:
            await service.apply(CREATE)
            await play(service, *(f"early{number}" for number in range(150)))
            statements = []
            event.listen(database._writer, "before_cursor_execute", lambda *given: statements.append(given[2]))
            await play(service, *(f"late{number}" for number in range(20)))
            assert 40 <= len(statements) < 50

    asyncio.run(run())


@pytest.mark.skipif(not POSTGRES, reason="HEDGEROW_TEST_POSTGRES is not set.")
def test_a_single_round_notices_retries_and_another_replica(database, address):
    async def run(other_database):
        async with Service.running(database) as one, Service.running(other_database) as other:
            await one.apply(CREATE)
            await play(one, "a", "b")
            assert not (await one.apply(opening("a"))).created
            await play(one, "c")
            with pytest.raises(ConflictError):
                await one.apply(opening("b", ann=0))
            await play(one, "d")
            await play(other, "e")
            await play(one, "f", "g")
            # Bob was wrong seven times, and his weight was halved each time.
            assert (await other.view("s", session_view))["weights"] == pytest.approx({"ann": 128 / 129, "bob": 1 / 129})
            await other.delete("s", None)
            with pytest.raises(NotFoundError):
                await one.apply(opening("h"))

    with closing(connect(address)) as second:
        asyncio.run(run(second))
