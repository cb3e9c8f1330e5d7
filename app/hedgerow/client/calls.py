"""Every call, declared once. A `Learner` has those on a session, and a client has them all."""

import os
import secrets
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from pydantic import ValidationError

from hedgerow.client.plans import Ask, Awaited, Call, Plan
from hedgerow.contract import answers
from hedgerow.contract.arrays import Layout
from hedgerow.contract.backtests import Backtest
from hedgerow.contract.base import ID_ADVICE, Answer, TaskName, is_id
from hedgerow.contract.frames import answer_format, existing_file, is_bare, table_like, table_or_hub, with_names
from hedgerow.contract.panels import (
    Breakdown,
    ForecastRows,
    Grouping,
    OutcomesTold,
    Retracted,
    RowStatus,
    SeriesWeights,
    Voided,
)
from hedgerow.contract.requests import TABLES, When, write_query
from hedgerow.contract.steering import Changes, NoticePage, WhatIf
from hedgerow.contract.tasks import needs_session, plain_body, shape_of
from hedgerow.errors import HedgerowError, InvalidError, Model, error_for, explain

FilePath = str | os.PathLike[str]


class BatchError(HedgerowError):
    """Some of a batch's operations failed. The others were applied."""

    @property
    def results(self) -> list[answers.Result]:
        """The result of each operation, in order."""
        return list(self.extra["results"])

    @property
    def errors(self) -> dict[int, HedgerowError]:
        """The errors, keyed by the operation's index in the batch."""
        results = enumerate(self.results)
        return {place: error_for(result.status, result.body) for place, result in results if result.status >= 400}


class SessionCalls:
    # Rounds

    @Call
    def open(
        self, session: str, predictions: Any = None, *, id: str | None = None, awake: Any = None, halted: Any = None
    ) -> Plan[answers.Opened]:
        """Opens a round, and answers with its action. With an `id`, even a rerun of the program counts once."""
        body = yield from self._body(session, id=self._id(id), predictions=predictions, awake=awake, halted=halted)
        return (yield from self._ask(answers.Opened, "POST", f"{_path(session)}/rounds", body))

    @Call
    def predict(
        self, session: str, predictions: Any = None, *, awake: Any = None, halted: Any = None
    ) -> Plan[answers.Action]:
        """What the action would be. Nothing is stored."""
        body = yield from self._body(session, predictions=predictions, awake=awake, halted=halted)
        return (yield from self._ask(answers.Action, "POST", f"{_path(session)}/predict", body))

    @Call
    def amend(self, /, session: str, round: str, predictions: Any = None, **fields: Any) -> Plan[answers.Opened]:
        """Replaces an open round's predictions. `fields` are `awake`, a `reason`, and the `revision` replaced."""
        body = yield from self._body(session, predictions=predictions, **fields)
        return (yield from self._ask(answers.Opened, "PUT", _path(session, round), body, long=True))

    @Call
    def settle(self, /, session: str, round: str, outcome: Any = None, **fields: Any) -> Plan[answers.Settled]:
        """`fields` are `confirm`, `held` and, for the tasks settled so, `losses`, `gains`, `loss` or `reward`."""
        body = yield from self._body(session, outcome=outcome, **fields)
        return (yield from self._ask(answers.Settled, "POST", f"{_path(session, round)}/outcome", body))

    @Call
    def settle_in_part(
        self, session: str, round: str, outcome: Any = None, *, final: bool = False, revise: bool = False
    ) -> Plan[answers.Settled | answers.Pending]:
        """Adds the outcomes of a block that have come. The round settles when it is full, or `final`."""
        body = yield from self._body(session, outcome=outcome, final=final, revise=revise or None)
        answer = yield from self._send(Ask("PATCH", f"{_path(session, round)}/outcome", body))
        is_open = _read(Answer, answer).model_dump().get("status") == "open"
        return _read(answers.Pending, answer) if is_open else _read(answers.Settled, answer)

    @Call
    def correct(self, /, session: str, round: str, outcome: Any = None, **fields: Any) -> Plan[answers.Settled]:
        """Replaces a settled outcome. `fields` are those of `settle`, and the `revision` that is replaced."""
        body = yield from self._body(session, outcome=outcome, **fields)
        return (yield from self._ask(answers.Settled, "PUT", f"{_path(session, round)}/outcome", body, long=True))

    @Call
    def void(self, session: str, round: str) -> Plan[answers.Round]:
        """Withdraws a round. A settled one is unlearned."""
        return self._ask(answers.Round, "DELETE", _path(session, round), long=True)

    @Call
    def round(self, session: str, round: str) -> Plan[answers.Round]:
        """One round of the record."""
        return self._ask(answers.Round, "GET", _path(session, round))

    # Panels

    @Call
    def forecast(
        self,
        /,
        session: str,
        table: Any,
        *,
        save: FilePath | None = None,
        submission: bool = False,
        on_notes: Callable[[dict[str, Any]], None] | None = None,
        **options: Any,
    ) -> Plan[Any]:
        """Combines a table of forecasts, and answers with the same kind of table. Sending it again is safe.

        With `save`, the answer goes to that .csv, .parquet or .json file, whose path is returned. `submission` lays
        the file out for a hub. `options` are `on_conflict`, `weights`, `reason`, and those that say how to read a
        table. `on_notes` is given the answer's `counts`, `left_out` and `skipped`. Without it, the last two warn.
        """
        target, notes = None if save is None else Path(save), dict[str, Any]()
        options = self._once(options) | {"format": answer_format(table, target, submission)}
        send = partial(self._send_tables, "POST", f"{_path(session)}/forecasts", table, options, notes=notes)
        if target is None:
            answer = yield partial(table_like, table, (yield from send()), write_query(options))
        else:
            with _draft_of(answer := target) as draft:
                yield from send(download=draft)
        if on_notes:
            on_notes(notes)
        else:
            for omission in omissions(notes):
                # The caller is above this plan and its runner, and above a blocking call's own frame too.
                warnings.warn(omission, stacklevel=3 if isinstance(self, Awaited) else 4)
        return answer

    @Call
    def observe(self, /, session: str, table: Any, **options: Any) -> Plan[OutcomesTold]:
        """Tells a table of outcomes, new or revised. `as_of` says when they became known."""
        return self._ask_with(table, OutcomesTold, "PUT", f"{_path(session)}/outcomes", self._once(options))

    @Call
    def void_forecasts(self, /, session: str, **selection: Any) -> Plan[Voided]:
        """Voids the rows of some `series`, `cutoff` or `time`, each one or a list, or those `after` a time."""
        return self._erase(Voided, f"{_path(session)}/forecasts", selection)

    @Call
    def retract_outcomes(self, /, session: str, **selection: Any) -> Plan[Retracted]:
        """Takes outcomes back, which are selected as in `void_forecasts`. Both take a `reason`."""
        return self._erase(Retracted, f"{_path(session)}/outcomes", selection)

    @Call
    def series_weights(
        self, session: str, series: str | None = None, horizon: int | None = None
    ) -> Plan[SeriesWeights]:
        """One series' own weights, by horizon and by level."""
        query = {"series": series, "horizon": horizon}
        return self._ask(SeriesWeights, "GET", f"{_path(session)}/weights", query=query)

    @Call
    def forecasts(
        self,
        session: str,
        *,
        series: str | None = None,
        cutoff: Any = None,
        time: Any = None,
        status: RowStatus | None = None,
        weights: bool = False,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Plan[ForecastRows]:
        """A page of a panel's record. Its `next_cursor` asks for the next."""
        query = {"series": series, "cutoff": cutoff, "time": time, "status": status}
        query |= {"weights": weights, "limit": limit, "cursor": cursor}
        return self._ask(ForecastRows, "GET", f"{_path(session)}/forecasts", query=query, long=True)

    @Call
    def breakdown(self, /, session: str, by: Grouping, **query: Any) -> Plan[Breakdown]:
        """A page of a panel's scores, in groups. `query` takes `sort`, `search`, `limit`, `cursor` and a window."""
        return self._ask(Breakdown, "GET", f"{_path(session)}/report", query={"by": by, **query}, long=True)

    # The session as a whole

    @Call
    def describe(self, session: str) -> Plan[answers.Session]:
        """A session's settings, weights and counts of rounds."""
        return self._ask(answers.Session, "GET", _path(session))

    @Call
    def report(
        self,
        session: str,
        *,
        last: int | None = None,
        hindsight: bool | None = None,
        since: When = None,
        until: When = None,
    ) -> Plan[answers.Report]:
        """Losses, regret and the guarantee, over all settled rounds, the `last` ones, or those between two times."""
        query = {"last": last, "hindsight": hindsight, "since": since, "until": until}
        return self._ask(answers.Report, "GET", f"{_path(session)}/report", query=query, long=any(query.values()))

    @Call
    def upload(self, /, session: str, table: Any, **options: Any) -> Plan[answers.Uploaded]:
        """Learns from past rounds, in a file or a frame. `options`, such as `block`, say how to read them.

        With `correct=True` the table replaces what is known, and with `backfill=True` it adds a new expert's past.
        """
        if is_bare(table):
            layout = yield from self._layout(session)
            table = with_names(table, [*layout.places(), *shape_of(layout.task).outcome_columns])
        return (yield from self._ask_with(table, answers.Uploaded, "POST", f"{_path(session)}/history", options))

    @Call
    def prune(self, session: str, before: When, *, reason: str | None = None) -> Plan[answers.Pruned]:
        """Erases what was settled before a time. The totals and the weights stay."""
        return self._erase(answers.Pruned, f"{_path(session)}/history", {"before": before, "reason": reason})

    @Call
    def add_expert(self, session: str, name: str, *, reason: str | None = None) -> Plan[answers.Session]:
        """Adds an expert, or brings a retired one back."""
        body = plain_body(self._once({"name": name, "reason": reason}))
        return self._ask(answers.Session, "POST", f"{_path(session)}/experts", body)

    @Call
    def retire_expert(self, session: str, name: str, *, reason: str | None = None) -> Plan[answers.Session]:
        """The expert keeps its history, and has no further say."""
        query = self._once({"name": name, "reason": reason})
        return self._ask(answers.Session, "DELETE", f"{_path(session)}/experts", query=query)

    @Call
    def steer(self, /, session: str, *, id: str | None = None, **fields: Any) -> Plan[answers.Session]:
        """`fields` are those of `PATCH`, such as `algorithm`, `bounds` and a `reason`. All of them apply, or none.

        A limit that is given as None is lifted.
        """
        body = dict.fromkeys(fields) | plain_body({"id": self._id(id), **fields})
        return self._ask(answers.Session, "PATCH", _path(session), body, long=True)

    @Call
    def changes(self, session: str) -> Plan[Changes]:
        """Every change to a session, the oldest first."""
        return self._ask(Changes, "GET", f"{_path(session)}/changes")

    @Call
    def what_if(self, /, session: str, **options: Any) -> Plan[WhatIf]:
        """Ranks the algorithms on a session's own log. `options` are `algorithm`, `params` and `loss_range`."""
        return self._ask(WhatIf, "POST", f"{_path(session)}/backtests", plain_body(options), long=True)

    @Call
    def export(
        self, session: str, path: FilePath, *, format: Literal["json", "csv", "parquet"] | None = None
    ) -> Plan[Path]:
        """Saves the whole session as .json, or its record as .csv or .parquet. The file appears whole or not at all."""
        target = Path(path)
        kind = format or target.suffix.lower().lstrip(".")
        if kind not in ("json", "csv", "parquet"):
            raise InvalidError(f"An export is saved as .json, .csv or .parquet, which {target.name!r} is not.")
        with _draft_of(target) as draft:
            query = [("format", kind)]
            yield from self._send(Ask("GET", f"{_path(session)}/export", query=query, download=draft, long=True))
        return target

    # What the calls share

    def _send(self, ask: Ask) -> Plan[bytes]:
        """Gives the answer's body, or raises the error that it stands for."""
        raise NotImplementedError

    def _id(self, given: str | None) -> str | None:
        """A request that may be repeated gets an id before it is first sent, so that it counts once."""
        return secrets.token_hex(10) if given is None else given

    def _once(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The fields with a `request_id`, by which the server knows a retry."""
        return fields | {"request_id": self._id(fields.get("request_id"))}

    def _ask(
        self, model: type[Model], method: str, path: str, body: Any = None, *, query: Any = None, long: bool = False
    ) -> Plan[Model]:
        ask = Ask(method, path, body, write_query(query) if query else (), long=long)
        return _read(model, (yield from self._send(ask)))

    def _ask_with(self, table: Any, model: type[Model], method: str, path: str, options: dict[str, Any]) -> Plan[Model]:
        return _read(model, (yield from self._send_tables(method, path, table, options)))

    def _erase(self, model: type[Model], path: str, selection: dict[str, Any]) -> Plan[Model]:
        query = write_query(self._once(selection))
        # An empty list would vanish from the query, and the other filters would then select more than was meant.
        if empty := {name for name, given in selection.items() if given is not None} - dict(query).keys():
            raise InvalidError(f"{min(empty)}: the list is empty, so it selects nothing.")
        return _read(model, (yield from self._send(Ask("DELETE", path, query=query, long=True))))

    def _body(self, session: str, /, **fields: Any) -> Plan[dict[str, Any]]:
        return plain_body(fields, (yield from self._layout(session)) if needs_session(fields) else None)

    def _layout(self, session: str) -> Plan[Layout]:
        """Asked anew each time, since someone else may have changed the experts or replaced the session."""
        return Layout.of(dict((yield from self._ask(answers.Session, "GET", _path(session)))))

    def _send_tables(self, method: str, path: str, table: Any, options: dict[str, Any], **others: Any) -> Plan[bytes]:
        """Some options, such as `outcomes`, are tables themselves."""
        given = {"table": table} | {name: options[name] for name in TABLES[1:] if options.get(name) is not None}
        query = write_query({name: value for name, value in options.items() if name not in TABLES[1:]})
        with ExitStack() as stack:
            tables = {}
            for name, each in given.items():
                folder = Path(stack.enter_context(TemporaryDirectory(prefix="hedgerow-")))
                file = yield partial(table_or_hub, each, folder, dict(query).get("round"))
                tables[name] = file.rename(folder / name) if file.parent == folder else file  # Answers name the file.
            return (yield from self._send(Ask(method, path, None, query, tables, long=True, **others)))


class Calls(SessionCalls):
    """Adds the calls that need a server."""

    @Call
    def create(
        self, /, task: TaskName, experts: Iterable[str], *, id: str | None = None, **fields: Any
    ) -> Plan[answers.Session]:
        """`fields` are those of `POST /v1/sessions`, such as `algorithm`. Creating the same again is safe."""
        body = plain_body({"id": self._id(id), "task": task, "experts": experts, **fields})
        created = yield from self._ask(answers.Session, "POST", "/v1/sessions", body)
        self._note_order(body, created.experts)
        return created

    @Call
    def create_from_table(self, /, session: str, table: Any, **options: Any) -> Plan[answers.Uploaded]:
        """Creates the session that a backtest with these options would run. Creating the same again is safe."""
        return self._ask_with(table, answers.Uploaded, "POST", "/v1/sessions/from-table", {**options, "id": session})

    @Call
    def delete(self, session: str) -> Plan[None]:
        """Erases a session and all of its rounds."""
        query = write_query(self._once({}))
        yield from self._send(Ask("DELETE", _path(session), query=query, long=True))
        self._reordered.discard(session)

    @Call
    def sessions(
        self, /, *, search: str = "", limit: int = 100, cursor: str | None = None, **filters: Any
    ) -> Plan[answers.SessionPage]:
        """A page of sessions, whose `next_cursor` asks for the next. `filters` are `tag`, `task`, `notice`, `sort`."""
        query = {"search": search, "limit": limit, "cursor": cursor, **filters}
        return self._ask(answers.SessionPage, "GET", "/v1/sessions", query=query)

    @Call
    def rounds(
        self,
        session: str,
        *,
        status: answers.Status | None = None,
        order: Literal["oldest", "newest"] = "oldest",
        limit: int = 100,
        cursor: str | None = None,
        since: When = None,
        until: When = None,
    ) -> Plan[answers.RoundPage]:
        """A page of the record. Its `next_cursor` asks for the next."""
        query = {"status": status, "order": order, "limit": limit, "cursor": cursor, "since": since, "until": until}
        return self._ask(answers.RoundPage, "GET", f"{_path(session)}/rounds", query=query)

    @Call
    def notices(
        self, *, kind: str | None = None, session: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Plan[NoticePage]:
        """A page of what needs attention. Its `next_cursor` asks for the next."""
        query = {"kind": kind, "session": session, "limit": limit, "cursor": cursor}
        return self._ask(NoticePage, "GET", "/v1/notices", query=query)

    @Call
    def batch(self, operations: Iterable[Mapping[str, Any]]) -> Plan[answers.BatchResults]:
        """Applies many operations in order. If any fails the rest still apply, and `BatchError` is raised."""
        layouts: dict[Any, Layout] = {}
        bodies: list[dict[str, Any]] = []
        for operation in operations:
            fields, name = dict(operation), operation.get("session", "")
            if needs_session(fields) and name not in layouts:
                layouts[name] = yield from self._layout(name)
            key = {"create": "session", "open": "round"}.get(fields.get("op", ""))
            if key and fields.get("id") is None:
                fields[key] = self._id(fields.get(key))
            bodies.append(plain_body(fields, layouts.get(name)))
            if created := _creates(bodies[-1]):
                layouts[created] = Layout.of(bodies[-1])
        answer = yield from self._ask(answers.BatchResults, "POST", "/v1/batch", {"operations": bodies}, long=True)
        for body, result in zip(bodies, answer.results, strict=True):
            if _creates(body) and result.status < 400:
                self._note_order(body, result.body["experts"])
        for place, result in enumerate(answer.results):
            if result.status >= 400:
                raise BatchError(
                    f"{answer.failed:,} of {len(answer.results):,} operations failed, and the rest were applied. "
                    f"The first is operations[{place}]: {result.body.get('detail')}",
                    results=answer.results,
                )
        return answer

    @Call
    def backtest(self, /, table: Any, **options: Any) -> Plan[Backtest]:
        """Ranks the algorithms on a file or a frame. Nothing is stored."""
        return self._ask_with(table, Backtest, "POST", "/v1/backtests", options)

    @Call
    def import_(self, path: FilePath, *, id: str | None = None) -> Plan[answers.Session]:
        """Restores an exported session, under its own id or another."""
        return self._ask_with(existing_file(path), answers.Session, "POST", "/v1/sessions/import", {"id": id})

    @Call
    def algorithms(self) -> Plan[answers.Algorithms]:
        """Each algorithm's tasks, parameters, guarantee and source."""
        return self._ask(answers.Algorithms, "GET", "/v1/algorithms")

    @Call
    def health(self) -> Plan[answers.Health]:
        """Answers once the server takes writes, so it also waits for one to start."""
        return self._ask(answers.Health, "GET", "/health")

    @Call
    def metrics(self) -> Plan[str]:
        """The server's Prometheus metrics."""
        return (yield from self._send(Ask("GET", "/metrics"))).decode()

    @cached_property
    def _reordered(self) -> set[str]:
        """Sessions that already existed, with their experts in another order than this client listed them."""
        return set()

    def _note_order(self, creation: dict[str, Any], experts: list[str]) -> None:
        note = self._reordered.discard if creation["experts"] == experts else self._reordered.add
        note(creation.get("id") or creation["session"])

    def _layout(self, session: str) -> Plan[Layout]:
        layout = yield from super()._layout(session)
        if session in self._reordered:
            return layout._replace(doubt="The session already existed with its experts in another order")
        return layout


def _path(session: str, *round: str) -> str:
    """A valid id needs no escaping, and cannot lead to another route."""
    for name in (session, *round):
        if not (isinstance(name, str) and is_id(name)):
            raise InvalidError(f"{name!r:.200} is no id: {ID_ADVICE}.")
    return "/v1/sessions/" + "/rounds/".join((session, *round))


def _read(model: type[Model], body: bytes) -> Model:
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        raise HedgerowError(f"The answer is not Hedgerow's; check the URL. {explain(error)}") from None


@contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    """A file to write, which then replaces the target in one step. After a failure the target is as it was."""
    with TemporaryDirectory(prefix="hedgerow-", dir=target.parent) as folder:
        yield (draft := Path(folder, "draft"))
        draft.replace(target)


def omissions(notes: dict[str, Any]) -> Iterator[str]:
    """A sentence for each part of a table of forecasts that was not used, or may have been misread."""
    if names := notes.get("left_out"):
        yield f"The predictions of retired experts were left out: {', '.join(names)}."
    for reason, rows in notes.get("skipped", {}).items():
        yield f"{rows:,} of the table's rows were not answered, where {reason}."
    yield from notes.get("warnings", ())


def _creates(operation: dict[str, Any]) -> str | None:
    """The id of the session that a batch's operation creates, if it creates one."""
    return operation.get("id") or operation["session"] if operation.get("op") == "create" else None
