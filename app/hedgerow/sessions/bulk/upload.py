"""Learning from a table of past rounds, exactly as if they had been played live: all of it or none."""

import hashlib
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from hedgerow import limits
from hedgerow.contract.backtests import BacktestOptions, NewFromTable, SetupOptions
from hedgerow.contract.base import time_of
from hedgerow.contract.requests import NewSession
from hedgerow.contract.steering import UploadOptions
from hedgerow.contract.tables import HistoryOptions, Reading
from hedgerow.errors import ConflictError, InvalidError, TooLargeError, parse
from hedgerow.history.backtest.plan import history_for, plan, plan_panel
from hedgerow.history.table_rounds import TableRounds, as_told, columns_for, locate
from hedgerow.history.tables import PanelHistory, Table, read_tables
from hedgerow.history.tables.files import open_grid
from hedgerow.history.tables.reader import reader_of
from hedgerow.learning.engine import RangeError
from hedgerow.learning.fields import Indexes
from hedgerow.learning.results import UPLOADED, Rounds, Served
from hedgerow.learning.schedule import OPEN, SETTLED, VOID, Timeline
from hedgerow.sessions import persistence, views
from hedgerow.sessions.batch import MOST_ROUNDS, Batch
from hedgerow.sessions.bulk.backfill import Backfill
from hedgerow.sessions.bulk.growth import Growth, known_rounds, round_ids
from hedgerow.sessions.changes import Change, before_cut, latest, was_pruned
from hedgerow.sessions.openings import without_retired
from hedgerow.sessions.panels.uploads import PanelUpload
from hedgerow.sessions.record import MemoryRecord
from hedgerow.sessions.replay import Replay
from hedgerow.sessions.round import needs_memo
from hedgerow.sessions.runtime.service import Service
from hedgerow.sessions.session import Reply, Session
from hedgerow.tasks import TASKS
from hedgerow.tasks.base import GAINS, RowError, Task
from hedgerow.tasks.setup import check_awake


class Upload:
    """A table, read and checked for a task."""

    def __init__(self, table: Table, reading: Reading, options: HistoryOptions, task: Task) -> None:
        if options.gains and not task.gains_field:
            raise InvalidError(f"gains: a {task.name} session is not settled with gains.")
        if task.fields.get("gain_range") and not options.gains:
            raise InvalidError("gains: the session has a gain_range, but the table would be read as losses. Set gains.")
        (table,), reading = reader_of(task.name).fit([table], reading, task.fields)
        task = task.changed(assets=table.assets, of_gains=options.gains)
        table = as_told(table, task)
        self.task, self.past = task, TableRounds.of(table, task, options.confirm)
        self.corrects = isinstance(options, UploadOptions) and options.correct
        self.reading = reading
        self.form = self.past.form(task) | GAINS * options.gains
        digest = hashlib.sha256(orjson.dumps([table.experts, table.ids, table.delay, *table.assets]))
        for values in (table.starts, table.predictions, table.outcomes):
            digest.update(np.ascontiguousarray(values).data)
        self.digest = digest.hexdigest()

    def learn(self, session: Session) -> Reply:
        first = session.record.uploads.get(self.digest)
        # A table that corrects may be an old one, sent again to undo a later one.
        if first and not (self.corrects and self.past.table.timed):
            return Reply(orjson.loads(first))
        session.check_task(self.task)
        task = session.task
        (table,), self.reading = reader_of(task.name).fit([self.past.table], self.reading, task.fields, task.assets)
        self.past = _with_carried_halts(session, replace(self.past, table=table))
        growth, retired = self._growth(session), session.roster.retired
        if (closed := min(growth.waiting, default=growth.known) if growth else 0) < len(self.past):
            rows = {asset: row - closed for asset, row in table.first_prices.items()}
            task.check_first_prices(session.engine, session.roster.names, rows)
        counts = growth.learn(self.corrects) if growth else self._learn_new(session)
        if self.form & GAINS and not session.task.of_gains:
            session.change(Change(session.position, "gains", []))
        session.updated_at = time.time()
        left_out = sorted(retired.intersection(table.experts))
        answer = views.upload_view(session, self.reading, **counts, left_out=left_out)
        session.record.uploads.setdefault(self.digest, orjson.dumps(answer))
        return Reply(answer)

    def _growth(self, session: Session) -> Growth | None:
        """None unless the session has some of the table's rounds. Without times, it must have them from the start."""
        past = self.past
        if not session.opened or not (past.table.timed or len(past) >= session.opened):
            return None
        ids = round_ids(past)
        if pruned := [round_id for round_id in (ids if session.cut else ()) if was_pruned(session.changes, round_id)]:
            raise before_cut(session.changes, pruned[-1], "Start the table after it, and give it a time column.")
        if not past.table.timed and _latest_id(session) != ids[session.opened - 1]:
            return None
        growth = Growth(session, past, ids, self.form).compare()
        if not (growth.known if past.table.timed else growth.repeats_session()):
            return None
        _check_new(session, past, ids[growth.known :])
        return growth

    def _learn_new(self, session: Session) -> dict[str, int]:
        ids = round_ids(self.past, session.opened)
        _check_new(session, self.past, ids)
        if not self.past.table.timed and (taken := next(known_rounds(session, ids), None)):
            raise ConflictError(f"The session already has a round {taken[1].id!r}. Give the table a time column.")
        timeline = _timeline(session, self.past)
        for batch in _play(session, self.past, timeline, ids, self.form):
            session.record.append(batch.rows(session.record.key), batch.nbytes)
        settled, pending = int((timeline.status == SETTLED).sum()), int((timeline.status == OPEN).sum())
        session.opened += len(ids)
        session.pending += pending
        return {"rounds_settled": settled, "rounds_open": pending}


def upload_for(
    session: Session, path: Path, options: HistoryOptions, outcomes: Path | None, prices: Path | None
) -> Upload | Backfill | PanelUpload:
    """Reads the table, which needs nothing of the session that could change meanwhile."""
    if session.is_panel:
        if prices:
            raise InvalidError("prices: they go with a table of positions, not with a panel.")
        return PanelUpload(path, options, outcomes)
    task, backfills = session.spec.setup.task, isinstance(options, UploadOptions) and options.backfill
    if backfills and task.game.outcome != 1:
        raise InvalidError(
            f"backfill: a {task.name} session's outcomes depend on its experts, so it cannot be backfilled. Create a "
            "session from a table with all the experts."
        )
    given = path, options, task.name, task.fields.get("labels"), task.fields.get("levels"), prices
    tables, reading = read_tables(*given, experts=session.roster.names, outcomes=outcomes, needs_outcomes=not backfills)
    if len(tables) > 1:
        raise InvalidError(f"The table has {len(tables)} series, and a session learns one. Upload each to its own.")
    if backfills and isinstance(options, UploadOptions):
        return Backfill(tables[0], reading, options.reason, task)
    return Upload(tables[0], reading, options, task)


def learn_in_memory(session: Session, *given: Any) -> Reply:
    """Takes the last arguments of `upload_for`. It works on a copy, so that a refusal changes nothing."""
    upload, record = upload_for(session, *given), session.record
    assert isinstance(record, MemoryRecord)
    assert not isinstance(upload, PanelUpload)
    trial = replace(session, engine=session.engine.copy(), changes=list(session.changes), record=record.copy())
    reply = upload.learn(trial)
    session.become(trial)
    return reply


def _with_carried_halts(session: Session, past: TableRounds) -> TableRounds:
    """Returns do not show which assets had a price when they start. The session's round before them does."""
    table = past.table
    if table.first_prices or not (session.opened and session.engine.keeps_books):
        return past
    known = known_rounds(session, past.ids()[:1] if table.timed else [])
    first = next((round.number for _, round in known), session.opened)
    before = next(session.record.opened(max(first - 1, 0), first), None)
    if before is None or before.status != SETTLED:
        return past
    predictions = table.predictions.copy()
    session.task.carry_halts(before, session.roster.names, predictions[:1], table.experts)
    return replace(past, table=replace(table, predictions=predictions))


def _timeline(session: Session, past: TableRounds) -> Timeline:
    """Where the table's rounds fall in the session's log, and how each ends."""
    timeline, expire_after = past.timeline(session.position), session.spec.expire_after
    opening, closing, status = timeline
    if session.pending and (expire_after or session.engine.keeps_books):
        raise ConflictError("The order of this session's rounds matters, so settle or void its open ones first.")
    if expire_after:
        expired = np.flatnonzero(opening[expire_after:] < closing[:-expire_after])
        if (status[expired] == SETTLED).any():
            raise InvalidError(
                f"With this block and delay, rounds would expire (expire_after is {expire_after}) before their "
                "outcomes came. Use a session with a larger expire_after."
            )
        status[expired], closing[expired] = VOID, opening[expired + expire_after]
    if session.pending + (status == OPEN).sum() > limits.OPEN_ROUNDS:
        raise InvalidError(f"Over {limits.OPEN_ROUNDS:,} rounds would be left open. Check the outcome column.")
    return timeline


def _check_new(session: Session, past: TableRounds, ids: list[str]) -> None:
    """Refuses experts that the session does not take, and new rounds, with these ids, that do not follow on."""
    if not session.spec.adds_experts:
        session.roster.align(dict.fromkeys(past.table.experts))
    if not (ids and session.opened):
        return
    if _is_before(ids[0], last := _latest_id(session)):
        raise ConflictError(
            f"The table's new rows start at {ids[0]}, before the session's latest round, {last}, so they would be "
            "learned out of order. Upload it to a new session."
        )
    if _is_before(last, past.table.priced_from):
        raise ConflictError(
            f"The table's prices start at {past.table.priced_from}, after the session's latest round, {last}, so the "
            f"moves in between would be lost. Start the table at {last} or earlier."
        )


def _latest_id(session: Session) -> str:
    """The id of the last round to be opened. It is empty if that round was pruned and its id is not known."""
    for round in session.record.opened(session.opened - 1, session.opened):
        return round.id
    return next((last for _, last in reversed(latest(session.changes, "prune")["ids"])), "")


def _is_before(round_id: str, other: str) -> bool:
    """False unless both ids are times that can be compared."""
    try:
        return bool(time_of(round_id) < time_of(other))
    except (TypeError, ValueError):
        return False


def _newcomers(session: Session, past: TableRounds, opening: Indexes) -> list[Change]:
    """A new expert joins at the first round that it is awake in, as it would have live."""
    table, joining = past.table, dict[int, list[str]]()
    for place, name in enumerate(table.experts):
        if name in session.roster.places:
            continue
        if len(rows := np.flatnonzero(~np.isnan(table.predictions[:, :, place]).all(axis=1))):
            first = np.searchsorted(past.starts, rows[0], side="right") - 1
            joining.setdefault(int(first), []).append(name)
    return [
        Change(int(opening[first]), "join", names, time.time(), session.opened + first)
        for first, names in sorted(joining.items())
    ]


def _play(session: Session, past: TableRounds, timeline: Timeline, ids: list[str], form: int) -> Iterator[Batch]:
    """Teaches the session's engine, and gives the rounds a few megabytes at a time, as soon as they have been served.

    The kernel lets go of the interpreter, so the database stores one batch while the next is played.
    """
    table, task, engine, start = past.table, session.task, session.engine, session.position
    newcomers = _newcomers(session, past, timeline.opening)
    names = session.roster.names + [name for change in newcomers for name in change.names]
    rounds = _unserved(session, past, names)
    replay = Replay(session, engine, start, len(session.changes))
    new_assets = table.assets[len(task.assets) :]
    changes = newcomers + ([Change(start, "assets", new_assets)] if new_assets else [])
    session.changes += sorted(changes, key=lambda change: change.position)
    session.position += past.positions
    plan, count = engine.schedule(timeline, start, session.position), len(ids)
    step = min(limits.PAGE_BYTES * count // (rounds.predictions.nbytes + rounds.served.nbytes) + 1, MOST_ROUNDS)
    joinings = np.searchsorted(timeline.opening, [change.position for change in newcomers]).tolist()
    for first, stop in pairwise(sorted({*range(0, count, step), *joinings, count})):
        try:
            replay.play(rounds, plan, timeline.opening.item(stop) if stop < count else session.position)
        except RangeError as error:
            raise locate(task.out_of_range(error, engine.design.algorithm.name), table, names) from None
        replay.save_checkpoints()
        yield _batch(session, rounds, timeline, ids, form, slice(first, stop))
    replay.finish()


def _unserved(session: Session, past: TableRounds, names: list[str]) -> Rounds:
    """The table's rounds for the engine, with the experts in the order of `names`."""
    table, task = past.table, session.task
    if np.diff(past.starts).max() * table.predictions.shape[1] * len(names) > limits.ROUND_CELLS:
        raise TooLargeError(f"A round has at most {limits.ROUND_CELLS:,} numbers. Use a shorter block.")
    session.spec.setup.check_actions(len(table.lines))
    arrange = partial(columns_for, experts=table.experts, names=names)
    predictions, outcomes = arrange(table.predictions), task.arrange_outcomes(table.outcomes, arrange)
    predictions, _ = without_retired(task, session.roster, predictions)
    try:
        check_awake(task, names, session.bounds, predictions)
    except RowError as error:
        raise locate(error, table, names) from None
    return session.engine.new_rounds(past.starts, predictions, outcomes, session.opened, UPLOADED)


def _batch(session: Session, rounds: Rounds, timeline: Timeline, ids: list[str], form: int, some: slice) -> Batch:
    """Some rounds that the engine has just served. They are stored without the experts who are yet to join."""
    engine, rows = session.engine, slice(rounds.starts[some.start], rounds.starts[some.stop])
    timeline, now = Timeline(*(values[some] for values in timeline)), np.full(some.stop - some.start, time.time())
    predictions, served = rounds.predictions[rows, :, : engine.sizes.experts], rounds.served.rows(rows)
    with_memo = (some.start + np.flatnonzero(needs_memo(timeline.opening, timeline.closing))).tolist()
    return Batch(
        rounds.numbers[some],
        ids[some],
        int(rounds.flags[0]),
        form,
        rounds.starts[some.start : some.stop + 1] - rows.start,
        timeline,
        now,
        now,
        predictions,
        Served(
            served.actions[..., : engine.sizes.action], served.weights[..., : engine.sizes.experts], served.intervals
        ),
        session.task.revealed(rounds.outcomes[rows], served),
        memos={rounds.numbers.item(place): engine.memo_of(rounds, place, predictions) for place in with_memo},
    )


async def create_from_table(
    service: Service, path: Path, options: NewFromTable, outcomes: Path | None, prices: Path | None
) -> Reply:
    """The session appears with all of the table's rounds, or not at all."""
    request = await service.compute(partial(_request, path, options, outcomes, prices))
    session = await service.read(lambda store: Session.create(options.id, request, persistence.StoredRecord(store)))
    upload = await service.compute(partial(upload_for, session, path, options, outcomes, prices))
    return await service.build(session, upload.learn, upload.digest)


def _request(path: Path, options: NewFromTable, outcomes: Path | None, prices: Path | None) -> NewSession:
    """The session that a backtest of the table would run."""
    setup_fields = set(SetupOptions.model_fields)
    backtest = BacktestOptions(**options.model_dump(include=setup_fields, exclude_unset=True))
    history = history_for(path, backtest, outcomes, prices)
    reading = history.forecasts.reading if isinstance(history, PanelHistory) else history[1]
    algorithm = options.algorithm or TASKS[reading.task].default_algorithm
    backtest.algorithm = [algorithm]
    own = options.model_dump(exclude={*setup_fields, "algorithm"}) | {"tags": options.tags or None}
    if isinstance(history, PanelHistory):
        return parse(NewSession, plan_panel(history.forecasts, backtest)[0][algorithm].filled | own)
    experts = _in_column_order(reading.experts, path, options)
    return parse(NewSession, plan(history[0], backtest)[0][algorithm].filled | own | {"experts": experts})


def _in_column_order(experts: list[str], path: Path, options: NewFromTable) -> list[str]:
    """A reading sorts them, but whoever sends a bare array will expect the order of their own columns."""
    with open_grid(path, options) as grid:
        named = [name for column in grid.names for name in (column, column.rpartition(":")[0].strip())]
    known = set(experts)
    return list(dict.fromkeys([*(name for name in named if name in known), *experts]))
