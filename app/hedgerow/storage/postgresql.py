"""PostgreSQL, which any number of servers may share."""

import time
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from sqlalchemy import URL, Connection, Engine, create_engine, event

from hedgerow.storage.database import PATIENCE, READERS, Database

SILENCE = 5.0
"""Seconds without a byte from the database after which its connection is given up."""
T = TypeVar("T")

# Every query has an index. A plan that was made while a table seemed small would scan or sort all of it.
_FOR_ALL = f"SET lock_timeout = '{PATIENCE}s'; SET enable_seqscan = off; SET enable_sort = off; SET jit = off"
_FOR_WRITER = (
    # A replica that hangs with its locks held must not block the others for good.
    "SET idle_in_transaction_session_timeout = '30s';"
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)


class PostgreSQL(Database):
    exclusive = False

    def __init__(self, url: URL) -> None:
        self._writers = _engine(url, f"{_FOR_ALL}; {_FOR_WRITER}", isolation_level="READ COMMITTED")
        self._readers = _engine(
            url, _FOR_ALL, isolation_level="REPEATABLE READ", pool_size=READERS, max_overflow=-1, pool_pre_ping=True
        )

    def lock_schema(self, connection: Connection) -> None:
        # A migration, ours or another replica's, may take any time. The connection is closed afterwards.
        driver: Any = connection.connection.driver_connection
        driver.silence = float("inf")
        connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('hedgerow migrations'))")

    def _begin(self, connection: Connection, write: bool) -> None:
        """psycopg begins at the first statement."""


class _SilenceError(psycopg.OperationalError, TimeoutError):
    pass


class _Impatient(psycopg.Connection[Any]):
    """A frozen server's kernel still answers TCP, so none of libpq's timeouts would end a wait for it."""

    silence = SILENCE

    def wait(self, gen: PQGen[T], *args: Any, **options: Any) -> T:
        return super().wait(self._unless_silent(gen), *args, **options)

    def _unless_silent(self, exchange: PQGen[T]) -> PQGen[T]:
        quiet_since = 0.0
        try:
            wanted = next(exchange)
            while True:
                if ready := (yield wanted):
                    quiet_since = 0.0
                elif time.monotonic() - (quiet_since := quiet_since or time.monotonic()) > self.silence:
                    self.close()
                    raise _SilenceError(f"no answer in {self.silence:g} seconds")
                wanted = exchange.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result


def _engine(url: URL, settings: str, **options: Any) -> Engine:
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        paramstyle="format",
        hide_parameters=True,
        client_encoding="utf8",
        connect_args={"connect_timeout": PATIENCE, "tcp_user_timeout": 10_000, "keepalives_idle": 5},
        **options,
    )

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: Any, _record: Any, args: Any, params: Any) -> _Impatient:
        connection = _Impatient.connect(*args, **params)
        connection.execute(settings)
        connection.commit()
        return connection

    return engine
