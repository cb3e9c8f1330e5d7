import asyncio
import time
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import make_url, text

from hedgerow.errors import StartError, UnavailableError
from hedgerow.sessions.runtime import service
from hedgerow.settings import Settings
from hedgerow.storage import tables, writer
from hedgerow.storage.database import READERS, connect, migrate, sqlite_path
from hedgerow.storage.store import Store


def ask(store, sql):
    return store.connection.exec_driver_sql(sql).scalar()


def serving(database, work):
    async def run():
        async with service.Service.running(database) as running:
            return await work(running)

    return asyncio.run(run())


def test_the_migrations_make_the_tables_that_the_code_sees(database):
    with database.writing() as store:
        assert compare_metadata(MigrationContext.configure(store.connection), tables.metadata) == []
        for table in tables.metadata.tables.values():  # Rows are tuples, so the order matters too.
            assert list(store.connection.execute(text(f"SELECT * FROM {table.name}")).keys()) == table.c.keys()


def test_a_database_from_a_newer_release_is_refused_and_left_alone(database):
    with database.writing() as store:
        store.connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StartError, match=r"newer release .* Upgrade Hedgerow"):
        migrate(database)
    with database.reading() as store:
        assert ask(store, "SELECT version_num FROM alembic_version") == "9999"


def test_commits_wait_for_the_disk(database, address):
    if database.exclusive:
        with database.writing() as store:
            pragmas = [ask(store, f"PRAGMA {name}") for name in ("journal_mode", "synchronous", "fullfsync")]
        assert pragmas == ["wal", 2, 1]  # 2 is FULL.
        with pytest.raises(UnavailableError, match="readonly"), database.reading() as store:
            store.touch()
        return
    with database.writing() as store:
        store.connection.exec_driver_sql(f"ALTER DATABASE {make_url(address).database} SET synchronous_commit = off")
    database.disconnect()
    with database.writing() as store:
        assert [ask(store, f"SHOW {name}") for name in ("synchronous_commit", "lock_timeout")] == ["on", "2s"]


def test_a_reader_sees_one_moment(database):
    with database.reading() as reader:
        assert reader.uploads(1) == {}
        with database.writing() as store:
            store.add_uploads(1, {"a": b""})
        assert reader.uploads(1) == {}


def test_a_job_that_breaks_its_transaction_harms_no_other(database):
    async def work(running):
        jobs = [lambda _: time.sleep(0.05), *(lambda store, n=n: store.add_uploads(1, {n: b""}) for n in "abbc")]
        return await asyncio.gather(
            *(running.writer.submit(writer.StoreJob(None, job)) for job in jobs), return_exceptions=True
        )

    assert [result is None for result in serving(database, work)] == [True, True, True, False, True]
    with database.reading() as store:
        assert sorted(store.uploads(1)) == ["a", "b", "c"]


def test_those_who_wait_for_a_stuck_writer_are_told_to_retry(database, monkeypatch):
    monkeypatch.setattr(writer, "STUCK_AFTER", 0.2)

    async def work(running):
        stuck = running.writer.submit(writer.StoreJob(None, lambda _: time.sleep(0.8)))
        with pytest.raises(UnavailableError, match="not answering"):
            await stuck
        with pytest.raises(UnavailableError, match="overloaded"):
            running.writer.submit(writer.StoreJob(None, Store.touch))
        await asyncio.sleep(0.7)
        await running.check()

    serving(database, work)


def test_reads_do_not_queue_without_end(database, monkeypatch):
    monkeypatch.setattr(service, "WAIT_FOR_READER", 0.2)

    async def work(running):
        reads = [running.read(lambda _: time.sleep(0.4)) for _ in range(5 * READERS)]
        return await asyncio.gather(*reads, return_exceptions=True)

    assert sum(isinstance(result, UnavailableError) for result in serving(database, work)) >= 4 * READERS


def test_any_number_of_health_checks_cost_one_write(database, monkeypatch):
    touches = []
    monkeypatch.setattr(Store, "touch", touches.append)

    async def work(running):
        await asyncio.gather(*(running.check() for _ in range(500)))
        await running.check()

    serving(database, work)
    assert len(touches) == 1


@pytest.mark.parametrize("name", ["my data", "a?b#c", "100%25", "données"])
def test_the_data_folder_may_have_any_name(tmp_path, name):
    with closing(connect(Settings(data_dir=tmp_path / name, database_url=None).database)) as database:
        migrate(database)
    assert [path.parent.name for path in tmp_path.rglob("*.db")] == [name]


@pytest.mark.parametrize(
    "url",
    [
        "data.db",
        "sqlite://",
        "sqlite:///:memory:",
        "mysql://u:secret@localhost/d",
        "postgresql://u:top@secret@localhost/d",
    ],
)
def test_a_wrong_url_is_refused_without_being_repeated(url):
    with pytest.raises(StartError, match="HEDGEROW_DATABASE_URL") as refusal:
        sqlite_path(url)
    assert "secret" not in refusal.value.detail
