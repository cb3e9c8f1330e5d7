"""Plays a session's own log under other rules, in its real order and with its changes, beside what was served."""

import threading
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
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.results import TOTALS, Totals
from hedgerow.learning.schedule import RECALL, SERVE, SETTLED
from hedgerow.sessions import views
from hedgerow.sessions.batch import Batch, batches_of, gather, pages
from hedgerow.sessions.changes import of_kind
from hedgerow.sessions.panels.replay import rehearse
from hedgerow.sessions.replay import Replay
from hedgerow.sessions.round import Round, read_round
from hedgerow.sessions.session import Session, Spec
from hedgerow.sessions.steering import outside_range, spec_with
from hedgerow.tasks.evidence import anytime_test
from hedgerow.tasks.report import running_verdict

_NOTHING_SETTLED = "No round is settled yet, or none is kept, so there is nothing to rank the algorithms on."


class Rehearsal(NamedTuple):
    """What one play of a log came to."""

    sums: dict[str, float]
    """Those of the rounds' `Totals`."""
    losses: Array
    """The expected loss in each round or, in a panel, at each cutoff."""
    delay: int
    """How many later rounds or cutoffs usually begin before an outcome is known."""
    weights: list[float]
    verdict: dict[str, Any] | None


Played = tuple[Totals, Indexes, Indexes, Engine]
"""The scores of what was settled, the period and the delay of each, and the engine at the end."""


class _Rehearser:
    """Reads a session's log once, and plays it under any rule. With no `spec`, it scores what was served."""

    def __init__(self, session: Session, check: Check) -> None:
        if not session.task.game.sees_every_loss:
            raise InvalidError("This session was told only the losses of what it drew, so no other rule can be scored.")
        self.session, self._check, self._reading = session, check, threading.Lock()
        self._early: list[Round] = []
        """The rounds that were open when the session was pruned. They teach, but were served by no other rule."""
        self._batches: list[Batch] = []
        self.cells = 0
        for page in () if session.is_panel else pages(session.record, session.opened):
            check()
            self._early += [read_round(row) for row in page if row.opening < session.cut]
            self._batches += batches_of([row for row in page if row.opening >= session.cut])
            self.cells += sum(len(row.predictions) for row in page) // 8
            if self.cells > limits.TABLE_CELLS:
                raise TooLargeError(
                    f"The log has over {limits.TABLE_CELLS:,} predictions. Export its record as a table, and backtest "
                    "a part of that."
                )

    def rehearse(self, who: str, spec: Spec | None) -> Rehearsal:
        scores, periods, delays, engine = self._play_panel(spec) if self.session.is_panel else self._play_rounds(spec)
        sums = {name: float(scores[name].sum()) for name in TOTALS.names or ()}
        losses = np.bincount(periods, scores["expected_loss"]).astype(float)
        delay = int(np.median(delays)) if len(delays) else 0
        return Rehearsal(sums, losses, delay, engine.weights(), running_verdict(who, self.session.task, engine))

    def _play_rounds(self, spec: Spec | None) -> Played:
        session, end = self.session, self.session.position + 1
        with self._reading:  # A replay takes checkpoints only up to its session's position, so this one takes none.
            replay = Replay.before(replace(session, spec=spec or session.spec, position=0), 0)
        engine, early = replay.engine, len(self._early)
        engine.scoreboard.forget_scores()
        memos = [replay.carried.get(round.number) for round in self._early]
        rounds, timeline = gather(engine, self._early, memos, self._batches)
        if spec:
            rounds.flags[early:] = engine.design.flags
            rounds.outcomes[early:] = session.task.for_other_actions(rounds.outcomes[early:])
        unbooked = slice(int(np.searchsorted(rounds.numbers, engine.booked)), None)
        plan = engine.schedule(timeline, replay.position, end, SERVE if spec else RECALL, unbooked)
        while replay.position < end:
            self._check()
            replay.play(rounds, plan, min(replay.position + stretch_of(rounds), end))
        settled = np.flatnonzero(timeline.status == SETTLED)
        delays = np.searchsorted(timeline.opening, timeline.closing[settled]) - settled - 1
        return rounds.scores[settled], np.arange(len(settled)), delays, engine

    def _play_panel(self, spec: Spec | None) -> Played:
        """A panel may be too large for memory, so it is read as it is played, under one rule at a time."""
        with self._reading:
            scores, cutoffs, engine = rehearse(self.session, spec, self._check)
        periods = np.unique(cutoffs, return_inverse=True)[1]
        return scores, periods, np.maximum.accumulate(periods) - periods, engine


def what_if(session: Session, options: WhatIfOptions, check: Check | None = None) -> dict[str, Any]:
    """`check()` is called often, and what it raises stops the work."""
    asked = [options.algorithm] if isinstance(options.algorithm, str) else options.algorithm
    if options.params is not None and len(set(asked)) != 1:
        raise InvalidError("params: they belong to one algorithm, so name exactly one as `algorithm`.")
    contest, judge = Contest(bool(asked), check=check), Judge.of(session.spec.setup, session.task.of_gains)
    log = _Rehearser(session, contest.go_on)
    if not session.settled or not (log.cells or session.is_panel):
        raise InvalidError(_NOTHING_SETTLED)
    jobs = {name: [partial(_challenge, log, name, options)] for name in asked or algorithms_for(session.task.name)}
    found, (served,) = contest.run(jobs, [partial(log.rehearse, "The session", None)], log.cells, len(session.weights))
    if not (rows := served.sums["rows"]):
        raise InvalidError(_NOTHING_SETTLED)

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


def _challenge(log: _Rehearser, name: str, options: WhatIfOptions) -> tuple[Spec, Rehearsal]:
    session = log.session
    known = algorithms_for(session.task.name).get(name)
    loss_range = options.loss_range if known and known.needs_range else None
    # An algorithm that the session has had is tried as it was last tuned.
    rules = [change.before or {} for change in of_kind(session.changes, "switch")] + [session.spec.rule]
    if options.params is None and (earlier := [rule for rule in rules if rule["algorithm"] == name]):
        session = replace(session, spec=session.spec.under(earlier[-1]))
    spec = spec_with(session, Rule(algorithm=name, params=options.params, loss_range=loss_range))
    try:
        return spec, log.rehearse(name, spec)
    except RangeError as error:
        raise outside_range(session, spec, error) from None
