"""What needs someone's attention: an expert that has gone silent, and a round that is long overdue."""

from collections.abc import Sequence

import numpy as np

from hedgerow.learning import kernel
from hedgerow.sessions.round import SETTLED, Round
from hedgerow.sessions.session import Session

SHORTEST_SILENCE = 3
PATIENCE = 3
"""A round is overdue after so many times the wait that nine in ten of the latest stayed within."""
_SPARE_POSITIONS, _SPARE_SECONDS = 4, 300


def silences(session: Session, latest: Sequence[Round]) -> dict[str, int]:
    """How many of the latest rounds each silent expert has missed, the latest to fall silent first.

    Some sleep by habit, so a silence counts once it is over twice the expert's longest earlier one.
    """
    missed, longest = np.zeros((2, session.learner.experts), np.int64)
    seen = np.zeros(session.learner.experts, np.bool_)
    for round in latest:
        awake = np.flatnonzero(~np.isnan(round.predictions).all(axis=(0, 1)))
        longest[awake] = np.maximum(longest[awake], missed[awake] * seen[awake])
        missed[: round.experts] += 1
        missed[awake], seen[awake] = 0, True
    silent = np.flatnonzero((missed >= SHORTEST_SILENCE) & (missed > 2 * longest))
    names, retired = session.roster.names, session.roster.retired
    return {names[i]: int(missed[i]) for i in sorted(silent, key=missed.__getitem__) if names[i] not in retired}


def overdue(session: Session, waiting: Sequence[Round], sampled: int, now: float) -> list[Round]:
    """Those of the open rounds that have waited far longer, in rounds or in time, than the last ones settled."""
    closings = session.record.latest_closings(session.position, sampled) if waiting else []
    if not closings:
        return []
    closed = session.record.closed(max(closings[-1], closings[0] - 4 * sampled), closings[0] + 1, session.position)
    settled = [round for round in closed if round.status == SETTLED]
    positions = _limit([(round.closing or 0) - round.opening for round in settled], _SPARE_POSITIONS)
    # An uploaded round says nothing of how long outcomes take.
    live = [round for round in settled if not round.served[0, 0, kernel.UPLOADED]]
    seconds = _limit([(round.closed_at or 0) - round.opened_at for round in live], _SPARE_SECONDS)
    return [r for r in waiting if session.position - r.opening > positions or now - r.opened_at > seconds]


def _limit(waits: Sequence[float], spare: float) -> float:
    return PATIENCE * float(np.quantile(waits, 0.9)) + spare if waits else np.inf
