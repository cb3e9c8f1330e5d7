"""PostgreSQL, which any number of servers may share."""

import os
import re
import time
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, Connection, Engine, create_engine, event

from hedgerow.errors import StartError
from hedgerow.storage.database import LOCK_TIMEOUT, READERS, Database
from hedgerow.storage.tables import metadata

ANSWER_TIMEOUT = 5.0
"""Seconds without a byte from the database after which its connection is given up."""
_CANCEL_TIMEOUT = 1.0
T = TypeVar("T")

_HOST = r"(\[[^\]]+\]|[^:,\[\]]*)(:\d+)?"
# Every query has an index. A plan that was made while a table seemed small would scan or sort all of it.
_SETTINGS = f"SET lock_timeout = '{LOCK_TIMEOUT}s'; SET enable_seqscan = off; SET enable_sort = off; SET jit = off"
_WRITER_SETTINGS = (
    # A replica that hangs with its locks held must not block the others for good.
    "SET idle_in_transaction_session_timeout = '30s';"
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)


class PostgreSQL(Database):
    exclusive = False

    def __init__(self, url: URL, hosts: str) -> None:
        parameters = _libpq_parameters(url, hosts)
        self._writers = _engine(parameters, f"{_SETTINGS}; {_WRITER_SETTINGS}", isolation_level="READ COMMITTED")
        self._readers = _engine(
            parameters,
            _SETTINGS,
            isolation_level="REPEATABLE READ",
            pool_size=READERS,
            max_overflow=-1,
            pool_pre_ping=True,
        )

    def lock_schema(self, connection: Connection) -> None:
        # A migration, ours or another replica's, may take any time. The connection is closed afterwards.
        driver: Any = connection.connection.driver_connection
        driver.answer_timeout = float("inf")
        connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('hedgerow migrations'))")

    def _begin(self, connection: Connection, write: bool) -> None:
        """psycopg begins a transaction at its first statement."""


def compact(url: URL, hosts: str) -> tuple[int, int]:
    size = "SELECT pg_database_size(current_database())"
    try:
        with psycopg.connect(**_libpq_parameters(url, hosts), autocommit=True) as connection:
            ((before,),) = connection.execute(size)
            connection.execute(f"VACUUM (FULL, ANALYZE) {', '.join(metadata.tables)}")
            ((after,),) = connection.execute(size)
    except psycopg.Error as error:
        raise StartError(f"Could not compact the database: {error}") from None
    return before, after


def _libpq_parameters(url: URL, hosts: str) -> dict[str, Any]:
    """What the URL and libpq's own variables say comes first. Hedgerow's defaults fill in the rest."""
    if not re.fullmatch(f"{_HOST}(,{_HOST})*", hosts):
        raise StartError("HEDGEROW_DATABASE_URL: write the hosts as HOST, HOST:PORT or HOST:PORT,HOST:PORT.")
    try:
        given = conninfo_to_dict(f"postgresql://{hosts}")
    except psycopg.ProgrammingError:
        raise StartError("HEDGEROW_DATABASE_URL: write a % in a host as %25.") from None
    parameters: dict[str, Any] = given | url.translate_connect_args(username="user", database="dbname")
    parameters |= {name: ",".join(values) for name, values in url.normalized_query.items()}
    defaults = {
        "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", 2),
        "tcp_user_timeout": 10_000,
        "keepalives_idle": 5,
    }
    if "," in parameters.get("host", ""):  # libpq would settle for the first host that answers, even a standby.
        defaults["target_session_attrs"] = os.environ.get("PGTARGETSESSIONATTRS", "read-write")
    return defaults | parameters


class _NoAnswerError(psycopg.OperationalError, TimeoutError):
    pass


class _TimedConnection(psycopg.Connection[Any]):
    """Gives up on a silent server. A frozen server's kernel still answers TCP, so libpq would wait for ever."""

    answer_timeout = ANSWER_TIMEOUT

    def wait(self, gen: PQGen[T], *args: Any, **options: Any) -> T:
        return super().wait(self._with_timeout(gen), *args, **options)

    def _with_timeout(self, exchange: PQGen[T]) -> PQGen[T]:
        silent_since = None
        try:
            wanted = next(exchange)
            while True:
                if ready := (yield wanted):
                    silent_since = None
                elif silent_since is None:
                    silent_since = time.monotonic()
                elif time.monotonic() - silent_since > self.answer_timeout:
                    self._abandon()
                    raise _NoAnswerError(
                        f"no answer in {self.answer_timeout:g} seconds: PostgreSQL is frozen, out of reach, "
                        "or waiting for a synchronous standby"
                    )
                wanted = exchange.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result

    def _abandon(self) -> None:
        """A commit that waits for a missing standby outlives its client and keeps its locks, unless it is cancelled."""
        with suppress(psycopg.Error):
            self.cancel_safe(timeout=_CANCEL_TIMEOUT)
        self.close()


def _engine(parameters: dict[str, Any], settings: str, **options: Any) -> Engine:
    engine = create_engine(
        "postgresql+psycopg://",
        connect_args=parameters,
        paramstyle="format",
        hide_parameters=True,
        client_encoding="utf8",
        **options,
    )

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: Any, _record: Any, args: Any, params: Any) -> _TimedConnection:
        connection = _TimedConnection.connect(*args, **params)
        connection.execute(settings)
        connection.commit()
        return connection

    return engine
