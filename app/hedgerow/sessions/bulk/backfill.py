"""Adding experts' past predictions to known rounds, so that the session learns as if it had always had them.

An expert's place in every stored array follows from when it joined. So the log is written anew, in the order of a
session that had these experts from the start, and then learned again. What was served stays as it was.
"""

import hashlib
import time
from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import replace

import numpy as np
import orjson
from numpy.typing import NDArray

from hedgerow.contract.tables import Reading
from hedgerow.errors import ConflictError
from hedgerow.history.table_rounds import TableRounds, columns_for, locate
from hedgerow.history.tables import Table
from hedgerow.learning.engine import RangeError
from hedgerow.learning.fields import Array
from hedgerow.learning.results import Served
from hedgerow.sessions import views
from hedgerow.sessions.batch import pages
from hedgerow.sessions.bulk.growth import known_rounds, round_ids
from hedgerow.sessions.changes import Change, before_cut, roster_after, was_pruned
from hedgerow.sessions.replay import cut_of, keep_cut, rebuild
from hedgerow.sessions.round import Replaced, Round, read_round, round_row
from hedgerow.sessions.session import Reply, Session
from hedgerow.tasks.base import RowError, Task


class Backfill:
    """A table of predictions, read and checked for a task. Its outcomes are not used."""

    def __init__(self, table: Table, reading: Reading, reason: str | None, task: Task) -> None:
        self._table, self._reading, self._reason, self._task = table, reading, reason, task
        self._is_awake = is_awake = ~np.isnan(table.predictions).all(axis=(1, 2))
        try:  # The check may also tidy them.
            task.check_predictions(given := table.predictions[is_awake])
        except RowError as error:
            error.row = int(np.flatnonzero(is_awake)[error.row])
            raise locate(error, table, table.experts) from None
        table.predictions[is_awake] = given
        self._starts = task.split(table.starts)
        self._ids = round_ids(TableRounds(table, self._starts, np.zeros(len(self._starts) - 1, bool)))
        self._places = {round_id: place for place, round_id in enumerate(self._ids)}
        heading = orjson.dumps(["backfill", table.experts, self._ids])
        self.digest = hashlib.sha256(heading + self._starts.tobytes() + table.predictions.tobytes()).hexdigest()

    def learn(self, session: Session) -> Reply:
        if first := session.record.uploads.get(self.digest):
            return Reply(orjson.loads(first))
        session.check_task(self._task)
        rows = Counter[str]()
        if names := self._experts_to_add(session):
            new = _with_experts(session, names)
            ends = self._copy(session, new, names, rows)
            try:
                rebuild(new)
            except RangeError as error:
                refusal = new.task.out_of_range(error, new.spec.setup.algorithm.name)
                raise refusal.worded(new.roster.names, "backfill") from None
            after, new.updated_at = {"rounds": ends, "rows": dict(rows)}, time.time()
            new.note(Change(new.position, "backfill", names, reason=self._reason, after=after))
            session.become(new)
        answer = views.upload_view(session, self._reading, rounds_known=len(self._ids), backfilled=dict(rows))
        session.record.uploads[self.digest] = orjson.dumps(answer)
        return Reply(answer)

    def _experts_to_add(self, session: Session) -> list[str]:
        """The experts for whom the table has predictions that the session lacks. All other predictions must agree."""
        table, is_added = self._table, np.zeros(len(self._table.experts), bool)
        has_values = np.logical_or.reduceat(self._is_awake, self._starts[:-1])
        ids = [round_id for round_id, is_wanted in zip(self._ids, has_values, strict=True) if is_wanted]
        unknown, advice = dict.fromkeys(ids), "Start the table with a round opened after the cut."
        for _, round in known_rounds(session, ids):
            if round.opening < session.cut:
                raise before_cut(session.changes, round.id, advice)
            is_added |= self._lacking(session, round)
            del unknown[round.id]
        for round_id in unknown:
            if was_pruned(session.changes, round_id):
                raise before_cut(session.changes, round_id, advice)
            raise ConflictError(f"The session has no round {round_id!r} to backfill. Leave that row out.")
        return [name for name, is_so in zip(table.experts, is_added.tolist(), strict=True) if is_so]

    def _given(self, round: Round) -> Array:
        place = self._places[round.id]
        return self._table.predictions[self._starts[place] : self._starts[place + 1]]

    def _lacking(self, session: Session, round: Round) -> NDArray[np.bool_]:
        """Which of the table's experts have a prediction there that the round lacks. The retired are left out."""
        given, experts = self._given(round), self._table.experts
        if given.shape[:2] != round.predictions.shape[:2]:
            raise ConflictError(
                f"Round {round.id!r} has {len(round.predictions):,} rows, and the table has {len(given):,} for it. "
                "Upload it with the session's block."
            )
        stored = columns_for(round.predictions, session.roster.names[: round.predictions.shape[2]], experts)
        was_awake, is_given = ~np.isnan(stored).all(axis=(0, 1)), ~np.isnan(given)
        if (differs := was_awake & (is_given & ~(np.abs(given - stored) <= 1e-14 * np.abs(stored))).any((0, 1))).any():
            raise ConflictError(
                f"The table has another prediction than round {round.id!r} for expert {experts[differs.argmax()]!r}, "
                "and a backfill replaces none. Leave that column out."
            )
        retired = session.roster_at(round.opening).retired
        return np.asarray(is_given.any(axis=(0, 1)) & ~was_awake & np.array([name not in retired for name in experts]))

    def _copy(self, old: Session, new: Session, names: list[str], rows: Counter[str]) -> dict[str, list[list[int]]]:
        """Writes the old session's rounds into the new one, with the experts' predictions, and counts those in `rows`.

        Gives, for each expert, the first and last rounds of each stretch in which it was backfilled and not live.
        """
        ends: dict[str, list[list[int]]] = {name: [] for name in names}
        is_stretching, founders, joinings = set[str](), len(new.spec.roster.names), new.joinings()
        columns = {name: (self._table.experts.index(name), new.roster.places[name]) for name in names}
        for page in pages(old.record, old.opened):
            copies = []
            for round in map(read_round, page):
                is_lacking = self._lacking(old, round) if round.id in self._places else None
                _move(round, old, new, founders + bisect_right(joinings, round.opening))
                for name, (column, place) in columns.items():
                    if is_lacking is not None and is_lacking[column]:
                        round.predictions[:, :, place] = given = self._given(round)[:, :, column]
                        rows[name] += int((~np.isnan(given).all(axis=1)).sum())
                        if name not in is_stretching:
                            ends[name].append([round.number + 1, 0])
                        ends[name][-1][1] = round.number + 1
                        is_stretching.add(name)
                    elif not np.isnan(round.predictions[:, :, place : place + 1]).all():
                        is_stretching.discard(name)
                copies.append(round_row(new.record.key, round))
            new.record.append(copies, 3 * sum(len(row.predictions) for row in copies))
        new.record.flush()
        return ends


def _with_experts(session: Session, names: list[str]) -> Session:
    """An empty copy of the session that has had these experts from its start, or from its cut."""
    spec, changes, start = session.spec, list(session.changes), session.roster_at(session.cut - 1)
    newcomers = [name for name in names if name not in start.places]
    if not session.cut:
        spec = spec.with_experts([*spec.setup.filled["experts"], *newcomers])
    elif newcomers:
        place = bisect_left(changes, session.cut, key=lambda change: change.position)
        changes.insert(place, Change(session.cut, "join", newcomers, time.time(), reason="It was backfilled."))
    roster = roster_after(spec.roster, changes)
    spec.setup.check_room(len(roster.names))
    new = replace(session, spec=spec, changes=changes, roster=roster, record=session.record.successor())
    new.record.uploads.update(session.record.uploads)
    if session.cut:
        keep_cut(new, cut_of(session))
    return new


def _move(round: Round, old: Session, new: Session, width: int) -> None:
    """Puts a round's experts in the new session's order."""
    names = new.roster.names

    def moved(values: Array, count: int = width) -> Array:
        return np.array(columns_for(values, old.roster.names[: values.shape[-1]], names[:count]), order="C")

    def served(version: Round | Replaced) -> Served:
        return version.served._replace(weights=np.nan_to_num(moved(version.served.weights)))

    def renumbered(changes: int) -> int:
        """A count of changes grows by one if the newcomers' joining was put among them."""
        return changes + (new.changes[:changes] != old.changes[:changes])

    round.amendments = [
        each._replace(predictions=moved(each.predictions), served=served(each), changes=renumbered(each.changes))
        for each in round.amendments
    ]
    round.predictions, round.served, round.memo = moved(round.predictions), served(round), None
    for revision in round.revisions:
        if result := revision.result:
            count = 1 + max(new.roster.places[name] for name in old.roster.names[: len(result.weights)])
            revision.result = result._replace(weights=moved(np.array(result.weights), count).tolist())
