"""An exported session, read back.

Kernels do not check their indexes, so each round is checked as a live one is. The engine is then rebuilt from the
rounds, starting from the state at the cut if the session was pruned.
"""

import hashlib
import math
import struct
import time
from array import array
from base64 import b64decode
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from hedgerow import limits
from hedgerow.contract.export import (
    FORMAT,
    VERSION,
    ExportedCut,
    ExportedOpening,
    ExportedPatch,
    ExportedRevision,
    ExportedRound,
    ExportedRun,
    ExportedSession,
)
from hedgerow.contract.requests import Settlement
from hedgerow.contract.steering import Rule
from hedgerow.errors import ConflictError, InvalidError, parse
from hedgerow.learning.engine import RangeError
from hedgerow.learning.fields import Array
from hedgerow.learning.results import DRAWN, OFFSET, UPLOADED, Result, Served
from hedgerow.learning.schedule import OPEN, SETTLED, VOID
from hedgerow.sessions import views
from hedgerow.sessions.batch import Batch
from hedgerow.sessions.bulk import formats
from hedgerow.sessions.bulk.checks import (
    Checksum,
    check_changes,
    check_steering,
    damaged,
    has_possible_values,
    is_pruned,
    parsed,
    read_run,
    require,
)
from hedgerow.sessions.changes import Change, latest, of_kind, roster_after
from hedgerow.sessions.record import Record
from hedgerow.sessions.replay import Replay, keep_cut, rebuild, starts_afresh
from hedgerow.sessions.round import STATUSES, Patch, Replaced, Revision, Round, round_row
from hedgerow.sessions.session import Reply, Session
from hedgerow.sessions.settlements import read_outcomes
from hedgerow.tasks.base import BLOCK, EVERYONE, Task
from hedgerow.tasks.roster import Roster

_LONGEST_LINE = 256 * 2**20


class Import:
    """Making one reads only the header, and gives an empty `session`. `restore` then reads the rounds into it."""

    def __init__(self, path: Path, session_id: str | None, record: Record) -> None:
        with path.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()
        self._entries = _entries(path)
        self._version, given = next(self._entries), next(self._entries)
        self.header = header = parsed(ExportedSession, self._upgraded(formats.upgrade_session, given), "session")
        if is_pruned(given):
            self._entries = Checksum(given).taken_from(self._entries)
        self.session = session = Session.create(session_id or header.id, header.spec, record)
        session.request, session.created_at = orjson.dumps(header.request), header.created_at
        session.changes = [Change(**change.model_dump()) for change in header.changes]
        check_changes(session, header.position)
        session.roster = roster_after(session.roster, session.changes)
        session.spec.setup.check_room(len(session.roster.names), session.task.width)
        self._asset_joinings = [change.position for change in of_kind(session.changes, "assets") for _ in change.names]
        with _located("session.changes"):
            check_steering(session)
            _note_edited_rule(session, header)
        self._expert_joinings = session.joinings()
        self._open_at_cut, self._opened_since_cut = set[int](), 0
        self._roster = lru_cache(1)(lambda experts: Roster(session.roster.names[:experts]))

    def restore(self, session: Session) -> Reply:
        header = self.header
        session.position, session.corrections = header.position, header.corrections
        session.updated_at = header.updated_at
        try:
            self._learn_panel() if session.is_panel else self._learn()
        except RangeError:
            raise damaged("a loss lies outside the session's loss_range") from None
        sums = np.concatenate([*session.engine.tallies, session.engine.totals["loss"]])
        are_finite = np.isfinite(sums).all() and not np.isinf(session.weights).any()  # The retired weigh NaN.
        require(are_finite, "its rounds give numbers that are not finite")
        answer = views.session_view(session)
        for digest, first in {**header.uploads, self.digest: answer}.items():
            session.record.uploads[digest] = orjson.dumps(first)
        return Reply(answer)

    def _learn(self) -> None:
        session, record, cut = self.session, self.session.record, self.header.cut
        for part in self._parts():
            rows = part.rows(record.key) if isinstance(part, Batch) else [round_row(record.key, part)]
            record.append(rows, part.nbytes)
        record.flush()
        if not cut:
            rebuild(session)
            return
        require(latest(session.changes, "prune"), "it has a cut, and no change that pruned it")
        keep_cut(session, cut)
        try:
            self._check_cut(cut)
            rebuild(session)
        except (ValueError, OverflowError, struct.error, ConflictError):
            raise damaged("the state at its cut does not fit the session") from None

    def _check_cut(self, cut: ExportedCut) -> None:
        """Anyone can make a checksum, so the shapes that a kernel relies on are checked too."""
        session, replay = self.session, Replay.before(self.session, 0)
        engine, width = (
            replay.engine,
            session.spec.setup.task.width + bisect_right(self._asset_joinings, cut.position - 1),
        )
        fits = (
            engine.sizes == engine.design.sizes(self._experts_at(cut.position - 1), width)
            and engine.totals.shape == session.engine.totals.shape
            and engine.horizons >= 1
            and (starts_afresh(session, cut) or engine.snapshot() == b64decode(cut.state))
            and 0 <= engine.booked <= engine.opened == session.opened - self._opened_since_cut
            and self._open_at_cut == replay.carried.keys()
        )
        require(fits, "the state at its cut does not fit its rounds")
        for number, memo in replay.carried.items():
            engine.gather([session.record.at(number)], [memo])  # Raises ValueError if the memo has the wrong length.

    def _learn_panel(self) -> None:
        from hedgerow.sessions.panels import export

        try:
            export.restore(self.session, self.header, self._entries)
        except export.DamageError as error:
            raise damaged(str(error)) from None

    def _parts(self) -> Iterator[Round | Batch]:
        """Each is checked, against those before it too, and counted in the session."""
        session, header, ids, positions = self.session, self.header, set[str](), array("q")
        cut, last_opening, last_single = header.cut.position if header.cut else 0, -1, None
        for place, entry in enumerate(self._entries):
            where = f"rounds.{place}"
            part: Round | Batch
            if type(entry) is dict and entry.keys() == {"run"}:
                exported = parsed(ExportedRun, entry["run"], f"{where}.run")
                with _located(where):
                    part = self._run(exported, last_single)
                new_ids, opening, closing = part.ids, part.timeline.opening.tolist(), part.timeline.closing.tolist()
            else:
                single = parsed(ExportedRound, self._upgraded(self._upgrade_round, entry), where)
                if single.number is not None:  # Only the rounds that were open at the cut have gaps between them.
                    require(
                        cut and last_opening < cut and session.opened <= single.number, "its rounds are out of order"
                    )
                    session.opened = single.number
                with _located(where):
                    part = last_single = self._round(single)
                    require(part.closing is None or part.closing >= cut, "its closing is out of order")
                new_ids, opening, closing = [part.id], [part.opening], [part.closing or 0] * bool(part.revisions)
                session.pending += part.status == OPEN
            before_cut = bisect_left(opening, cut)
            self._open_at_cut.update(range(session.opened, session.opened + before_cut))
            self._opened_since_cut += len(new_ids) - before_cut
            session.opened += len(new_ids)
            ids.update(new_ids)
            with _located(where):
                are_new = len(ids) == len(self._open_at_cut) + self._opened_since_cut
                are_in_order = last_opening < opening[0] <= opening[-1] < min(2 * session.opened, header.position)
                require(are_new and are_in_order, "its id repeats, or it is out of order")
            positions.extend(opening[before_cut:] + closing)
            last_opening = opening[-1]
            yield part
        if cut and last_opening < cut:  # The last rounds may have been pruned.
            session.opened = max(session.opened, header.rounds)
        # Each position since the cut belongs to exactly one opening or settlement.
        is_whole = session.opened == header.rounds and len(positions) == header.position - cut
        require(is_whole and np.array_equal(np.sort(positions), np.arange(cut, header.position)), "rounds are missing")

    def _run(self, exported: ExportedRun, like: Round | None) -> Batch:
        """A run's rounds have the shapes of the last single round before it."""
        if like is None:
            raise damaged("a run comes before any round")
        try:
            run = read_run(exported, like, self.session.opened)
        except ValueError:
            raise damaged("a run's columns have the wrong length") from None
        opening, closing, _ = run.timeline
        is_ordered = (opening[:-1] < opening[1:]).all() and (opening < closing).all()
        require(is_ordered and closing.max() <= self.header.position, "its closing is out of order")
        require(self._experts_at(opening[-1]) == like.predictions.shape[2], "experts join within a run")
        require(has_possible_values(run, self.session.task), "a run holds numbers that are not possible")
        return run

    def _experts_at(self, position: int) -> int:
        return len(self.session.spec.setup.experts) + bisect_right(self._expert_joinings, position)

    def _upgraded(self, upgrade: Callable[[Any], Any], part: Any) -> Any:
        try:
            return upgrade(part) if self._version == 1 else part
        except (AttributeError, LookupError, TypeError, ValueError):
            raise damaged("a part of it is missing or has the wrong length") from None

    def _upgrade_round(self, entry: Any) -> Any:
        return formats.upgrade_round(entry, self.session.spec.setup.filled, self._experts_at(entry["opening"]))

    def _round(self, exported: ExportedRound) -> Round:
        session, status, experts = self.session, STATUSES.index(exported.status), self._experts_at(exported.opening)
        task = session.task.changed(assets=session.task.assets[: bisect_right(self._asset_joinings, exported.opening)])
        predictions, served, form, flags = self._opening(exported, task, experts)
        round = Round(
            session.opened, exported.id, exported.opening, exported.opened_at, flags, form,
            predictions, served, None, status, expired=exported.expired,
        )  # fmt: skip
        round.amendments = [
            Replaced(*self._opening(old, task, experts), old.at, old.reason, old.changes) for old in exported.amendments
        ]
        if status != OPEN:
            round.closing, round.closed_at = exported.closing, exported.closed_at
            require(round.opening < (round.closing or 0) <= self.header.position, "its closing is out of order")
        require(status == VOID or bool(exported.revisions) == (status == SETTLED), "its status does not fit it")
        round.patches = [self._patch(round, patch) for patch in exported.patches]
        round.revisions = [self._revision(round, told) for told in exported.revisions]
        return round

    def _opening(self, exported: ExportedOpening, task: Task, experts: int) -> tuple[Array, Served, int, int]:
        """Its predictions, what it was served with, its form and its flags."""
        predictions, form = task.read_predictions(exported, self._roster(experts))
        flags = UPLOADED * exported.uploaded | DRAWN * exported.drawn | OFFSET * exported.offset
        form |= EVERYONE * exported.everyone
        return predictions, self._served(exported, predictions, task.width), form, flags

    def _patch(self, round: Round, patch: ExportedPatch) -> Patch:
        fits = len(patch.rows) == len(patch.outcome) and max(patch.rows, default=0) < len(round.predictions)
        require(fits and round.form & BLOCK, "a patch does not fit its round")
        by_row = dict(zip(patch.rows, patch.outcome, strict=True))
        sent = Settlement(outcome=[by_row.get(row) for row in range(len(round.predictions))])
        return Patch.of(read_outcomes(self.session, round, sent)[0], patch.digest)

    def _revision(self, round: Round, told: ExportedRevision) -> Revision:
        told.confirm, given = True, told.result
        weights = np.array(given.weights, np.float64).tolist() if given else []
        result = Result(given.loss, given.expected_loss, weights, given.notices) if given else None
        return Revision(*read_outcomes(self.session, round, told), result)

    def _served(self, exported: ExportedOpening, predictions: Array, width: int) -> Served:
        rows, _, experts = predictions.shape
        sizes = self.session.engine.design.sizes(experts, width)
        action = self.session.task.action_length(sizes.action, len(exported.actions))
        shapes = (rows, sizes.levels, action), (rows, sizes.levels, experts), (rows, sizes.coverages, 2)
        given = exported.actions, exported.weights, exported.intervals
        require(list(map(len, given)) == list(map(math.prod, shapes)), "what it was served with has the wrong length")
        served = Served(*(np.array(values).reshape(shape) for values, shape in zip(given, shapes, strict=True)))
        require(self.session.task.is_possible(served), "its action is not a possible one")
        return served


def _entries(path: Path) -> Iterator[Any]:
    """The format's version, the session's part, then each round.

    Only a small document may be laid out otherwise than it was exported."""
    with path.open("rb") as file:
        is_small = path.stat().st_size <= limits.BODY_BYTES
        document = _loads(file.read() if is_small else file.readline(_LONGEST_LINE) + b"]}")
        if (
            not isinstance(document, dict)
            or document.get("format") != FORMAT
            or type(document.get("rounds")) is not list
        ):
            raise InvalidError("This is not a session's export. Send what GET /v1/sessions/{id}/export answers.")
        if document.get("version") not in range(1, VERSION + 1):
            raise InvalidError(
                f"The export is not of a format version from 1 to {VERSION}. If it is newer, upgrade Hedgerow."
            )
        yield document["version"]
        yield document.get("session")
        yield from document["rounds"]
        while (line := file.readline(_LONGEST_LINE).rstrip(b",\r\n")) not in (b"", b"]}"):
            yield _loads(line)


@contextmanager
def _located(where: str) -> Iterator[None]:
    try:
        yield
    except InvalidError as error:
        raise InvalidError(f"{where}: {error.detail}") from None


def _loads(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise damaged(f"it is not JSON laid out as exported ({error.msg})") from None


def _note_edited_rule(session: Session, header: ExportedSession) -> None:
    """A spec that was edited to another rule counts as a switch, so the rounds stay those of the rule that served."""
    served = header.rule
    if served is None and header.request.get("algorithm") not in (None, session.spec.rule["algorithm"]):
        served = {"algorithm": header.request["algorithm"]}  # The first format says no more than that.
    if served is None or (before := session.spec.under(parse(Rule, served).model_dump()).rule) == session.spec.rule:
        return
    reason = "The export was edited to this rule."
    session.changes.append(
        Change(header.position, "switch", [], time.time(), header.rounds, reason, before, session.spec.rule)
    )
