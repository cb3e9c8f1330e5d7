"""A session in this process, with no server and no database: for notebooks and simulations."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, closing, nullcontext
from functools import partial
from os import PathLike
from pathlib import Path
from shutil import move
from typing import Any, TypeVar

import orjson

from hedgerow.api import history, panels, rounds, sessions  # noqa: F401 (They declare the routes.)
from hedgerow.api.routes import File, Scratch, find_route, is_small
from hedgerow.client.calls import SessionCalls
from hedgerow.client.plans import Ask, OneSession, Plan
from hedgerow.contract.backtests import Backtest, BacktestOptions
from hedgerow.contract.frames import table_or_hub
from hedgerow.contract.requests import NewSession, read_query, write_query
from hedgerow.contract.tables import HistoryOptions
from hedgerow.contract.tasks import plain_body
from hedgerow.errors import InvalidError, parse
from hedgerow.sessions.commands import Command
from hedgerow.sessions.record import MemoryRecord
from hedgerow.sessions.reporting import describe
from hedgerow.sessions.session import Reply, Session

T = TypeVar("T")


class Learner(SessionCalls, OneSession):
    """Takes the fields of `POST /v1/sessions`. It has a client's calls on a session, which here take no id.

    They go to the server's own endpoints, so they give the answers that a server would.
    """

    def __init__(self, task: str, experts: Iterable[str], **fields: Any) -> None:
        request = parse(NewSession, plain_body({"task": task, "experts": experts, **fields}))
        self._session_id = request.id or "local"
        self._session = Session.create(self._session_id, request, MemoryRecord())
        self._session.weights = self._session.engine.weights()
        self._service = _MemoryService(self._session)

    @property
    def weights(self) -> dict[str, float]:
        return dict(describe(self._session)["weights"])

    def _id(self, given: str | None) -> str | None:
        """Nothing is sent twice here, so no call needs an id of its own."""
        return given

    def _send(self, ask: Ask) -> Plan[bytes]:
        route, given = find_route(ask.method, ask.path)
        assert route
        if route.query:
            given["query"] = read_query(route.query, ask.query)
        if route.body:
            given["body"] = parse(route.body, ask.body)
        if ask.tables:
            if unknown := ask.tables.keys() - route.tables:
                raise InvalidError(f"{min(unknown)}: this call takes no such table.")
            given |= dict.fromkeys(route.tables) | dict(ask.tables)
            if route.takes_bytes and is_small(given["table"]):
                given["table"] = given["table"].read_bytes()
        # Nothing that an endpoint awaits here ever waits. So it needs no event loop, and can run within a notebook's.
        call = partial(route.endpoint, service=self._service, **given)
        if "scratch" not in route.needs:
            return _encoded((yield from call().__await__()), ask)
        with closing(Scratch()) as scratch:
            return _encoded((yield from call(scratch=scratch).__await__()), ask)


def backtest(table: Any, *, save: str | PathLike[str] | None = None, **options: Any) -> Backtest:
    """Ranks the algorithms on a file or a frame, as a server would. `save` is a file for each round's actions.

    The options `outcomes` and `prices` are further tables: a panel's outcomes, and the prices that go with positions.
    """
    from hedgerow.history import backtest as backtests  # A learner alone reads no tables.

    apart = {name: given for name in ("outcomes", "prices") if (given := options.pop(name, None)) is not None}
    parsed = read_query(BacktestOptions, write_query(options))
    with closing(Scratch()) as scratch:
        files = {name: table_or_hub(given, scratch.file().parent, None) for name, given in apart.items()}
        path = table_or_hub(table, scratch.file().parent, parsed.round)
        run = backtests.backtest(path, parsed, outcomes=files.get("outcomes"), prices=files.get("prices"))
    if save is not None:
        run.save(Path(save))
    return Backtest(**run.answer)


class _MemoryService:
    """What endpoints ask of the service, for one session in memory. It never waits."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def apply(self, command: Command) -> Any:
        return command.apply(self._session)

    async def view(self, _: str, work: Callable[[Session], T]) -> T:
        return work(self._session)

    view_log = view_long = view

    async def rework(self, _: str, work: Callable[[Session], T], frees_space: bool = False) -> T:
        return work(self._session)

    async def view_until_cancelled(self, _: str, work: Callable[[Session, Callable[[], None]], T]) -> T:
        return work(self._session, lambda: None)

    @asynccontextmanager
    async def long_job(self) -> AsyncIterator[Any]:
        yield nullcontext()

    async def upload(
        self, _: str, table: Path, options: HistoryOptions, outcomes: Path | None, prices: Path | None
    ) -> Any:
        from hedgerow.sessions.bulk.upload import learn_in_memory
        from hedgerow.sessions.panels.uploads import PanelUpload

        if not self._session.is_panel:
            return learn_in_memory(self._session, table, options, outcomes, prices)
        return PanelUpload(table, options, outcomes).learn(self._session)


def _encoded(answer: Any, ask: Ask) -> bytes:
    """An endpoint's answer, as the bytes that a client would receive."""
    if not isinstance(answer, File):
        return orjson.dumps(answer.answer if isinstance(answer, Reply) else answer)
    if ask.notes is not None:
        ask.notes.update(answer.notes or {})
    content: Any = answer.content
    if ask.download is None:
        return content.read_bytes() if isinstance(content, Path) else bytes(content)
    if isinstance(content, Path):
        move(content, ask.download)
    else:
        ask.download.write_bytes(content)
    return b""
