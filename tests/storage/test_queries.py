"""A query's work must not grow with history. The database counts it: steps in SQLite, rows read in PostgreSQL."""

import pytest

from hedgerow.storage import session_index, tables
from hedgerow.storage.tables import SPAN, CheckpointRow

FEW, MANY = 50, 5_000
QUERIES = {
    "lock_sessions": lambda store, n: list(store.lock_sessions(["s1", "s2"])),
    "sessions": lambda store, n: list(store.sessions(["s1"])),
    "session": lambda store, n: store.session(1),
    "session_summaries": lambda store, n: list(store.session_summaries("s2", "", 5)),
    "advance_sessions": lambda store, n: store.advance_sessions([(*[1] * 6, b"", b"", b"", b"", 1)]),
    "summaries_of": lambda store, n: list(store.summaries_of(["s1", "s2"])),
    "ids_by_name": lambda store, n: session_index.ids_by_name(store, ["tag:x"], "s2", 5),
    "ids with a rare mark": lambda store, n: session_index.ids_by_name(store, ["notice:any", "tag:x"], "", 5),
    "worst leads": lambda store, n: session_index.ids_by_lead(store, ["tag:x"], (0.5, "s2"), 5, "", False),
    "best leads": lambda store, n: session_index.ids_by_lead(store, ["tag:x"], (0.5, "s2"), 5, "", True),
    "filings": lambda store, n: session_index.summaries(store, ["s1", "s2"]),
    "due": lambda store, n: session_index.due(store, 1.0, 5),
    "remove marks": lambda store, n: session_index.remove(store, "s1"),
    "headings": lambda store, n: store.headings(1, n - 5, n),
    "lease": lambda store, n: store.lease(1),
    "held_until": lambda store, n: store.held_until("s1"),
    "held_sessions": lambda store, n: store.held_sessions(1.0),
    "end_leases": lambda store, n: store.end_leases(),
    "touch": lambda store, n: store.touch(),
    "rounds_by_id": lambda store, n: list(store.rounds_by_id([(1, f"r{n - 1}")])),
    "several rounds_by_id": lambda store, n: list(store.rounds_by_id([(1, f"r{n - k}") for k in range(5)])),
    "rounds": lambda store, n: list(store.rounds(1, n - 5, n)),
    "rounds_at": lambda store, n: list(store.rounds_at(1, [1, n - 1])),
    "oldest rounds": lambda store, n: store.round_numbers(1, 0, n, None, False, 5),
    "newest rounds": lambda store, n: store.round_numbers(1, 0, n, None, True, 5),
    "open rounds": lambda store, n: store.round_numbers(1, 0, n, 0, False, 5),
    "settled rounds": lambda store, n: store.round_numbers(1, 0, n, 1, True, 5),
    "rounds_closed": lambda store, n: list(store.rounds_closed(1, n - 5, n, n)),
    "latest_closings": lambda store, n: store.latest_closings(1, 1, n, 5),
    "advance_rounds": lambda store, n: store.advance_rounds([(1, 0, 3, 0.0, *[None] * 4, SPAN + 3)]),
    "checkpoint": lambda store, n: store.checkpoint(1, n - 1),
    "uploads": lambda store, n: store.uploads(1),
    "erase": lambda store, n: store.erase(tables.rounds, 1, 0, 5),
}


def grow(database, first, stop):
    """Adds sessions, and rounds and checkpoints of the first session."""
    numbers = range(first, stop)
    zeros = {column.name: column.type.python_type() for column in tables.sessions.c if not column.nullable}
    with database.writing() as store:
        store.connection.execute(tables.sessions.insert(), [zeros | {"key": n + 1, "id": f"s{n}"} for n in numbers])
        store.add_rounds(
            [(SPAN + n, 1, f"r{n}", 1, 1, n, 0.0, 0, 1, 0, n, 0.0, *[None] * 4, *[b""] * 4) for n in numbers]
        )
        found = [(n, "tag:x") for n in numbers] + [(n, "notice:any") for n in numbers if n in (7, 8)]
        store.connection.execute(
            tables.index_entries.insert(), [{"id": f"s{n}", "key": mark, "lead": n % 3 / 2} for n, mark in found]
        )
        store.put_checkpoints([CheckpointRow(SPAN + n, b"", b"") for n in numbers])


def work(database, query, size):
    with database.writing() as store:
        connection, steps = store.connection, []
        undo = connection.begin_nested()
        if database.exclusive:
            connection.connection.set_progress_handler(lambda: steps.append(1), 1)
            query(store, size)
            connection.connection.set_progress_handler(None, 1)
            cost = len(steps)
        else:
            read = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 2200"
            before = connection.exec_driver_sql(read).scalar()
            query(store, size)
            cost = int(connection.exec_driver_sql(read).scalar() - before)
        undo.rollback()
    return cost


@pytest.mark.parametrize("statistics", ["none", "old", "fresh"])
def test_work_is_flat_in_history(database, statistics):
    def analyze(now):
        with database.writing() as store:
            store.connection.exec_driver_sql("ANALYZE" if now else "SELECT 1")

    if database.exclusive and statistics != "none":
        pytest.skip("Nothing gathers statistics in SQLite.")
    grow(database, 0, FEW)
    analyze(statistics == "old")
    # Often enough for the driver to prepare each statement, and for PostgreSQL to settle on a plan.
    small = {name: min(work(database, query, FEW) for _ in range(12)) for name, query in QUERIES.items()}
    grow(database, FEW, MANY)
    analyze(statistics == "fresh")
    large = {name: work(database, query, MANY) for name, query in QUERIES.items()}
    assert {name: (small[name], cost) for name, cost in large.items() if cost > 2 * small[name] + 30} == {}
    assert work(database, lambda store, n: list(store.session_summaries("", "nowhere", 5)), MANY) >= MANY, (
        "A scan must show."
    )
