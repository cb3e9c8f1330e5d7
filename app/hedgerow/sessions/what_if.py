"""Plays a session's own log under other rules, in its real order and with its changes, beside what was served."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hedgerow import limits
from hedgerow.contract.steering import Rule, WhatIfOptions
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.backtest.ranking import gains_over
from hedgerow.history.backtest.rivals import judge_for
from hedgerow.history.backtest.significance import diebold_mariano
from hedgerow.learning.algorithms import algorithms_for
from hedgerow.learning.engine import RangeError
from hedgerow.learning.results import Served, Totals
from hedgerow.learning.schedule import RECALL, SERVE, SETTLED, Timeline
from hedgerow.sessions import views
from hedgerow.sessions.replay import Replay, timeline_of
from hedgerow.sessions.round import Round
from hedgerow.sessions.session import Session, Spec
from hedgerow.sessions.steering import outside_range, spec_with


class WholeLog:
    """All of a session's rounds, in memory and by column. It needs the record no further."""

    def __init__(self, session: Session) -> None:
        if session.is_panel:
            raise InvalidError("A panel has no rounds to play again. Export it as a table, and backtest that.")
        if not session.task.game.sees_every_loss:
            raise InvalidError("This session was told only the losses of what it drew, so no other rule can be scored.")
        if not session.settled:
            raise InvalidError("No round is settled yet, so there is nothing to rank the algorithms on.")
        self.session, gathered, timelines = session, [], []
        for page in _pages(session):
            gathered.append(session.engine.gather(page))
            timelines.append(timeline_of(page))
            if sum(rounds.predictions.size for rounds in gathered) > limits.TABLE_CELLS:
                raise TooLargeError(
                    f"The log has over {limits.TABLE_CELLS:,} predictions. Export its record as a table, and backtest "
                    "a part of that."
                )
        self.timeline = Timeline(*map(np.concatenate, zip(*timelines, strict=True)))
        self.starts = np.concatenate([[0], *(np.diff(rounds.starts) for rounds in gathered)]).cumsum()
        self.predictions, self.outcomes, self.flags = (
            np.concatenate([getattr(rounds, name) for rounds in gathered])
            for name in ("predictions", "outcomes", "flags")
        )
        self.served = Served(*map(np.concatenate, zip(*(rounds.served for rounds in gathered), strict=True)))

    def play(self, spec: Spec, opens: int) -> tuple[Totals, list[float]]:
        """Each settled round's scores, and the last weights. With RECALL, the scores are of what was served."""
        # A log of no length takes no checkpoints.
        replay, stop = Replay.before(replace(self.session, spec=spec, position=0), 0), self.session.position + 1
        rounds = replay.engine.new_rounds(self.starts, self.predictions, self.outcomes)
        if opens == RECALL:
            rounds = rounds._replace(served=self.served, flags=self.flags)
        replay.play(rounds, replay.engine.schedule(self.timeline, 0, stop, opens), stop)
        return rounds.scores[self.timeline.status == SETTLED], replay.engine.weights()

    def usual_delay(self) -> int:
        """How many more rounds are typically opened before one is settled."""
        opening, closing, status = self.timeline
        numbers = np.flatnonzero(status == SETTLED)
        return int(np.median(np.searchsorted(opening, closing[numbers]) - numbers - 1))


def what_if(log: WholeLog, options: WhatIfOptions) -> dict[str, Any]:
    session, judge = log.session, judge_for(log.session.spec.setup, log.session.task.of_gains)
    served, _ = log.play(session.spec, RECALL)
    rows, delay, results, left_out = int(served["rows"].sum()), log.usual_delay(), [], []

    def scored(scores: Totals) -> dict[str, Any]:
        loss, expected_loss = float(scores["loss"].sum()), float(scores["expected_loss"].sum())
        return {
            "mean_loss": loss / rows,
            "expected_mean_loss": expected_loss / rows,
            "score": judge.quote(loss, rows, 1),
        }

    asked = [options.algorithm] if isinstance(options.algorithm, str) else list(dict.fromkeys(options.algorithm))
    if options.params is not None and len(asked) != 1:
        raise InvalidError("params: they belong to one algorithm, so name exactly one as `algorithm`.")
    for name in asked or algorithms_for(session.task.name):
        try:
            spec, scores, weights = _challenge(log, name, options)
        except InvalidError as error:
            if asked:
                raise
            left_out.append({"name": name, "reason": error.detail})
            continue
        gains = gains_over(served["expected_loss"], scores["expected_loss"])
        results.append(
            {
                "algorithm": name,
                "params": spec.rule["params"],
                "current": spec.rule == session.spec.rule,
                **scored(scores),
                "weights": views.weights_view(session.roster.names, weights),
                "versus_served": {"gain": float(gains.sum()) / rows, **diebold_mariano(gains, delay)},
            }
        )
    as_served = scored(served) | {"served_by": views.served_by(session)}
    _rank([as_served, *results])
    return {
        "id": session.id,
        **judge.heading(),
        "baseline_score": judge.quote(float(served["baseline_loss"].sum()), rows, 1),
        "rounds": len(served),
        "rows": rows,
        "served": as_served,
        "results": sorted(results, key=lambda result: result["rank"]),
        "left_out": left_out,
    }


def _challenge(log: WholeLog, name: str, options: WhatIfOptions) -> tuple[Spec, Totals, list[float]]:
    known = algorithms_for(log.session.task.name).get(name)
    loss_range = options.loss_range if known and known.needs_range else None
    spec = spec_with(log.session, Rule(algorithm=name, params=options.params, loss_range=loss_range))
    try:
        return spec, *log.play(spec, SERVE)
    except RangeError as error:
        raise outside_range(log.session, spec, error) from None


def _rank(entries: list[dict[str, Any]]) -> None:
    """Those that differ only by rounding share a place."""
    losses = [float(f"{entry['expected_mean_loss']:.12g}") for entry in entries]
    for entry, loss in zip(entries, losses, strict=True):
        entry["rank"] = bisect_left(sorted(losses), loss) + 1


def _pages(session: Session) -> Iterator[list[Round]]:
    first, count = 0, 1
    while first < session.opened:
        yield (page := list(session.record.opened(first, min(first + count, session.opened))))
        first += count
        count = max(min(2 * count, limits.PAGE_BYTES // max(round.nbytes for round in page), 8_192), 1)
