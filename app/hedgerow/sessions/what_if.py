"""Plays a session's own log under other rules, in its real order and with its changes, beside what was served."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hedgerow import limits
from hedgerow.contract.steering import Rule, WhatIfOptions
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.backtest.judge import Judge, gains_over
from hedgerow.history.backtest.ranking import Check, Contest, place
from hedgerow.history.backtest.trial import stretch_of
from hedgerow.learning.algorithms import algorithms_for
from hedgerow.learning.engine import Engine, RangeError
from hedgerow.learning.fields import Array
from hedgerow.learning.results import Served, Totals
from hedgerow.learning.schedule import RECALL, SERVE, SETTLED, Timeline
from hedgerow.sessions import views
from hedgerow.sessions.replay import Replay, timeline_of
from hedgerow.sessions.round import Round
from hedgerow.sessions.session import Session, Spec
from hedgerow.sessions.steering import outside_range, spec_with
from hedgerow.tasks.evidence import anytime_test
from hedgerow.tasks.verdict import running_verdict


class Rehearsal(NamedTuple):
    """What one play of a log came to."""

    sums: dict[str, float]
    """Those of the rounds' `Totals`."""
    losses: Array
    """The expected loss in each period."""
    delay: int
    """How many more periods begin before one's outcome is known."""
    weights: list[float]
    verdict: dict[str, Any] | None

    @classmethod
    def of(cls, who: str, session: Session, engine: Engine, scores: Totals, losses: Array, delay: int) -> "Rehearsal":
        sums = {name: float(scores[name].sum()) for name in scores.dtype.names or ()}
        return cls(sums, losses, delay, engine.weights(), running_verdict(who, session.task, engine))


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

    def play(self, who: str, spec: Spec | None, check: Check) -> Rehearsal:
        """Without a `spec`, the scores are of what was served."""
        # A log of no length takes no checkpoints.
        replay = Replay.before(replace(self.session, spec=spec or self.session.spec, position=0), 0)
        rounds, end = replay.engine.new_rounds(self.starts, self.predictions, self.outcomes), self.session.position + 1
        if not spec:
            rounds = rounds._replace(served=self.served, flags=self.flags)
        plan = replay.engine.schedule(self.timeline, 0, end, SERVE if spec else RECALL)
        while replay.position < end:
            check()
            replay.play(rounds, plan, min(replay.position + stretch_of(rounds), end))
        opening, closing, status = self.timeline
        settled = np.flatnonzero(status == SETTLED)
        scores, delay = rounds.scores[settled], np.median(np.searchsorted(opening, closing[settled]) - settled - 1)
        return Rehearsal.of(who, self.session, replay.engine, scores, scores["expected_loss"].copy(), int(delay))


def what_if(log: WholeLog, options: WhatIfOptions, check: Check | None = None) -> dict[str, Any]:
    """`check()` is called often, and what it raises stops the work."""
    session, judge = log.session, Judge.of(log.session.spec.setup, log.session.task.of_gains)
    asked = [options.algorithm] if isinstance(options.algorithm, str) else options.algorithm
    if options.params is not None and len(set(asked)) != 1:
        raise InvalidError("params: they belong to one algorithm, so name exactly one as `algorithm`.")
    contest, names = Contest(bool(asked), check=check), asked or algorithms_for(session.task.name)
    jobs = {name: [partial(_challenge, log, name, options, contest.go_on)] for name in names}
    found, (served,) = contest.run(jobs, [partial(log.play, "The session", None, contest.go_on)], log.predictions)
    rows = served.sums["rows"]

    def scored(played: Rehearsal) -> dict[str, Any]:
        return {
            "mean_loss": played.sums["loss"] / rows,
            "expected_mean_loss": played.sums["expected_loss"] / rows,
            "score": judge.quote(played.sums["loss"], rows, 1),
            "versus_rivals": played.verdict,
        }

    as_served, results = scored(served) | {"served_by": views.served_by(session)}, []
    for name, ((spec, played),) in found.items():
        gains = gains_over(served.losses, played.losses)
        results.append(
            {
                "algorithm": name,
                "params": spec.rule["params"],
                "current": spec.rule == session.spec.rule,
                **scored(played),
                "weights": views.weights_view(session.roster.names, played.weights),
                "versus_served": {"gain": float(gains.sum()) / rows, **anytime_test(gains, served.delay)},
            }
        )
    place([as_served, *results], "expected_mean_loss")
    return {
        "id": session.id,
        **judge.heading(),
        "baseline_score": judge.quote(served.sums["baseline_loss"], rows, 1),
        "rounds": int(served.sums["rounds"]),
        "rows": int(rows),
        "served": as_served,
        "results": sorted(results, key=lambda result: result["rank"]),
        "left_out": contest.reasons(),
    }


def _challenge(log: WholeLog, name: str, options: WhatIfOptions, check: Check) -> tuple[Spec, Rehearsal]:
    known = algorithms_for(log.session.task.name).get(name)
    loss_range = options.loss_range if known and known.needs_range else None
    spec = spec_with(log.session, Rule(algorithm=name, params=options.params, loss_range=loss_range))
    try:
        return spec, log.play(name, spec, check)
    except RangeError as error:
        raise outside_range(log.session, spec, error) from None


def _pages(session: Session) -> Iterator[list[Round]]:
    first, count = 0, 1
    while first < session.opened:
        yield (page := list(session.record.opened(first, min(first + count, session.opened))))
        first += count
        count = max(min(2 * count, limits.PAGE_BYTES // max(round.nbytes for round in page), 8_192), 1)
