"""A panel's report, its series' own weights, and what it waits for."""

from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np

from hedgerow.contract.panels import Measures, WeightsQuery
from hedgerow.contract.requests import ReportQuery
from hedgerow.errors import InvalidError, NotFoundError
from hedgerow.history.panels import measures_by, overall_measures
from hedgerow.learning.engine import Engine
from hedgerow.learning.results import KEYS
from hedgerow.learning.schedule import COUNT, SERVE, each
from hedgerow.sessions import views
from hedgerow.sessions.panels.log import Log
from hedgerow.sessions.panels.pieces import FIRST, LAST, Kind, batches
from hedgerow.sessions.panels.player import NO_OUTCOME, Player, learns_by_series
from hedgerow.sessions.panels.rows import GROUP, REPLACED, VOID, Rows, look_up
from hedgerow.sessions.session import Session
from hedgerow.tasks.blocks import Blocks
from hedgerow.tasks.report import report

_PIECES_AT_ONCE = 256
_PATIENCE, _FIRST_WAIT, _EXPIRY_CUTOFFS = 3, 10, 20
"""Rows are overdue after so many times the usual wait, or at first after so many cutoffs. The notice that rows have
expired stands for so many cutoffs."""


def panel_report(session: Session, query: ReportQuery) -> dict[str, Any]:
    log, task, names = Log(session), session.task, session.roster.names
    assert isinstance(task, Blocks)
    backfilled, cutoffs, not_covered = Counter[str](), list[int](), None
    if query.by == "cutoff" or query.last or query.since is not None or query.until is not None:
        cutoffs = _cutoffs_within(log, query)
        engine = _count_again(log, cutoffs, query, backfilled)
        not_covered = "The theorem covers all of a panel's rows, not only some."
    else:
        engine = Player.now(log).summary() if query.by in (None, "series") else session.engine
        for change in session.changes:
            backfilled.update((change.after or {}).get("rows", {}) if change.kind == "backfill" else {})
        if log.head.is_relearned:
            not_covered = "The weights were learned anew from the rows that pruning had left."
    if query.by:
        labels = log.names() if query.by == "series" else names if query.by == "expert" else cutoffs
        groups = measures_by(engine, task, query.by, labels)
        return {"by": query.by, **_page(log, groups, query, backfilled)}
    weigh_all_series(session)
    answer = report(task, engine, names, session.weights, not_covered)
    answer["metrics"] |= {"series": log.head.series, "panel": overall_measures(engine, task), **_standing(log)}
    return {"id": session.id, **answer, "served_by": views.served_by(session), "backfilled": dict(+backfilled)}


def weigh_all_series(session: Session) -> None:
    """Where each series has its own weights, the stored ones are only those of the series in the latest call."""
    if learns_by_series(session.engine):
        session.weights = Player.now(Log(session)).summary().weights()


def count_open(session: Session) -> None:
    """After `expire_after` has changed. Rows that had expired are open again if it has grown."""
    session.pending = Log(session).head.progress.open_rows(session.spec.expire_after)


def series_weights(session: Session, query: WeightsQuery) -> dict[str, Any]:
    """Serves, on a copy of the engine, one row for each horizon in which all the experts agree."""
    log, task = Log(session), session.task
    assert isinstance(task, Blocks)
    if query.series is None and log.head.series != 1:
        raise InvalidError("series: name the one whose weights you want. GET …/report?by=series lists them.")
    name, progress = log.names()[0] if query.series is None else query.series, log.head.progress
    if (number := int(log.numbers_of([name], adds=False)[0])) < 0:
        raise NotFoundError(f"Session {session.id!r} has no series {name!r:.200}. GET …/report?by=series lists them.")
    horizons = {log.horizon_number(horizon + 1): horizon for horizon in sorted(progress.horizons)}
    if query.horizon is not None:
        if query.horizon not in horizons:
            raise InvalidError(f"horizon: the panel has had no forecast for horizon {query.horizon}.")
        horizons = {query.horizon: horizons[query.horizon]}
    player, present = Player.now(log), max((progress.present or 0) - log.head.origin, 0)
    player.load([number // GROUP])
    engine, slot = player.engine, progress.horizons.index
    keys = np.array([(number % GROUP, slot(steps), present, present + steps, 1) for steps in horizons.values()], KEYS)
    agreed = np.tile(np.where(engine.prior > 0, 1.0, np.nan), (len(keys), engine.sizes.levels, 1))
    rounds = engine.new_rounds(np.arange(len(keys) + 1), agreed, NO_OUTCOME, keys=keys)
    engine.play(each(SERVE, np.arange(len(keys))), rounds)
    by_row = np.where(engine.prior > 0, rounds.served.weights, np.nan).tolist()
    groups = [
        {"horizon": horizon, "level": level, "weights": views.weights_view(session.roster.names, weights)}
        for horizon, by_level in zip(horizons, by_row, strict=True)
        for level, weights in zip(task.keys or [None], by_level, strict=True)
    ]
    return {"series": name, "groups": groups}


def waiting_notices(session: Session) -> dict[str, dict[str, Any]]:
    """Those about rows that have no outcome. Waits are counted in periods, against the cutoff that has been reached."""
    log, found = Log(session), dict[str, dict[str, Any]]()
    progress, after = log.head.progress, session.spec.expire_after
    if progress.present is None:
        return found
    numbers = sorted(number for _, _, number in list(progress.cutoffs.values())[-4:])
    step = max(min([later - earlier for earlier, later in pairwise(numbers)], default=1), 1)
    periods = [(period, int(time)) for time, (_, period) in progress.waiting.items() if period < progress.present]
    expired = [waiting for waiting in periods if waiting[0] <= progress.expired_until(after)]
    period, time = min(set(periods) - set(expired), default=(progress.present, 0))
    usual = progress.usual_wait
    if progress.present - period > (_FIRST_WAIT * step if usual is None else _PATIENCE * (usual + step)):
        when = str(log.calendar.spell_one(time))
        detail = f"Rows for {when} have waited far longer than is usual. Send their outcomes, or void them."
        found["overdue_round"] = {"detail": detail, "round": when}
    if expired and progress.present - max(expired)[0] - (after or 0) < _EXPIRY_CUTOFFS * step:
        when = str(log.calendar.spell_one(max(expired)[1]))
        detail = f"Rows expire before their outcomes come. The latest to expire were for {when}."
        found["expiring_rounds"] = {"detail": detail, "round": when}
    if found and not session.settled:
        detail = "No outcome has ever matched a forecast, so nothing has been learned. Send the outcomes."
        found["no_outcome"] = {**found.pop("overdue_round", {}), "detail": detail}
    return found


def _standing(log: Log) -> dict[str, Any]:
    progress, after = log.head.progress, log.session.spec.expire_after
    cutoffs = [int(cutoff) for cutoff, (_, _, number) in progress.cutoffs.items() if number == progress.present]
    awaited = [int(time) for time in progress.waiting if progress.is_awaited(int(time), after)]
    times = {"latest_cutoff": max(cutoffs, default=None), "oldest_open_time": min(awaited, default=None)}
    return {name: time if time is None else log.calendar.spell_one(time) for name, time in times.items()}


def _cutoffs_within(log: Log, query: ReportQuery) -> list[int]:
    """The latest first. One that has lost some rows to pruning would give scores that look whole, and are not."""
    first = FIRST if query.since is None else log.parse(query.since, "since", any_zone=True)
    last = LAST if query.until is None else log.parse(query.until, "until", any_zone=True)
    if log.calendar.kind != "number" and len(query.until or "") == len("2027-01-02"):
        last = log.parse(f"{query.until}T23:59:59.999999", "until", any_zone=True)
    if first > last:
        raise InvalidError("since: it is later than until, so no cutoff could lie between them.")
    whole_from = log.head.whole_from
    if last < whole_from or FIRST < first < whole_from or (first < whole_from and last < LAST and not query.last):
        latest = log.calendar.spell_one(whole_from - 1)
        raise log.refuse_before_cut(f"This counts the cutoffs up to {latest}")
    return sorted((cutoff for cutoff in log.pieces.cutoffs() if max(first, whole_from) <= cutoff <= last), reverse=True)


def _count_again(log: Log, cutoffs: list[int], query: ReportQuery, backfilled: Counter[str]) -> Engine:
    """An engine that has counted the settled rows of the cutoffs, or of the `last` that have any."""
    engine, groups, counted = log.session.engine.blank(), log.groups, set[int]()
    step, most = max(_PIECES_AT_ONCE // max(len(groups), 1) // 4, 1), query.last or len(cutoffs)
    for start in range(0, len(cutoffs), step):
        some = cutoffs[start : start + step]
        pieces = log.pieces.find(Kind.FORECASTS, "cutoff", some[-1], some[0], groups) if len(counted) < most else []
        for batch in batches(sorted(pieces, key=lambda piece: -piece.cutoff)):
            rows = log.rows_in(batch)
            told, key = log.told(rows.series, rows.times), rows.key[:2]
            is_settled = (told.taught_at(key) < LAST) & ~rows.marked(VOID | REPLACED)
            counted = set(sorted(counted.union(np.unique(rows.cutoffs[is_settled]).tolist()))[-most:])
            rows = rows.take(is_settled & (rows.cutoffs >= min(counted, default=0)))
            _count(log, engine, rows, told.in_force().at("values", rows.key[:2], np.nan), cutoffs, query.by)
            added = np.isnan(rows.records["weights"]).any(axis=1).sum(axis=0)
            backfilled.update(dict(zip(log.session.roster.names, added.tolist(), strict=True)))
    return engine


def _count(log: Log, engine: Engine, rows: Rows, outcomes: Any, cutoffs: list[int], by: str | None) -> None:
    """The engine sums by series and by horizon. To sum by cutoff, it is given each cutoff as a horizon."""
    keys, starts = np.zeros(len(outcomes), KEYS), np.arange(len(outcomes) + 1)
    keys["period"], keys["cutoff_rows"] = rows.records["horizon"], 1
    if by == "cutoff":
        keys["horizon"] = look_up((rows.cutoffs,), (np.array(cutoffs),))
    elif by == "horizon":
        keys["horizon"] = look_up((keys["period"],), (np.array(log.head.progress.horizons),))
    elif by != "expert":
        keys["series"] = rows.series
    rounds = engine.new_rounds(starts, rows.records["predictions"].copy(), outcomes[:, None], keys=keys)
    flags = rows.records["flags"].astype(np.int64)
    engine.play(each(COUNT, starts[:-1]), rounds._replace(flags=flags, served=rows.served))


def _page(log: Log, groups: list[dict[str, Any]], query: ReportQuery, backfilled: Counter[str]) -> dict[str, Any]:
    by = str(query.by)
    sort, known = query.sort or by, [by, *(name for name in Measures.model_fields if name != "coverage")]
    if (measure := sort.removeprefix("-")) not in known:
        raise InvalidError(f"sort: use one of {', '.join(known)}, with a minus before it for the largest first.")
    groups.sort(key=lambda group: group[by])
    ranked = [group for group in groups if group[measure] is not None]
    ranked.sort(key=lambda group: group[measure], reverse=sort != measure)
    ranked += [group for group in groups if group[measure] is None]
    if by == "cutoff":
        spelled = log.calendar.spell(np.array([group[by] for group in ranked], np.int64))
        ranked = [group | {by: cutoff} for group, cutoff in zip(ranked, spelled, strict=True)]
    elif by == "horizon":
        ranked = [group | {by: log.horizon_number(group[by])} for group in ranked]
    elif by == "expert":
        ranked = [group | {"backfilled": backfilled[group[by]]} for group in ranked]
    if query.search:
        ranked = [group for group in ranked if query.search.casefold() in str(group[by]).casefold()]
    page = ranked[query.cursor : (stop := query.cursor + query.limit)]
    return {"groups": page, "next_cursor": str(stop) if stop < len(ranked) else None}
