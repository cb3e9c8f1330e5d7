"""Counts of a panel's open rows, and the clock by which they expire. A replay works all of it out again."""

import math
from dataclasses import dataclass, field
from itertools import islice

from hedgerow.sessions.panels.keys import Run

_RECENT = 4
_WAIT_MEMORY = 0.9


@dataclass
class Progress:
    """Its keys are text, as JSON's are."""

    horizons: list[int] = field(default_factory=list)
    """Those that have occurred. The engine knows each by its place here, so a far one costs no more than a near one."""
    cutoffs: dict[str, list[int]] = field(default_factory=dict)
    """For the recent cutoffs and those with open rows, as they came: all their rows, the open ones, and the number."""
    waiting: dict[str, list[int]] = field(default_factory=dict)
    """For each time that has rows with no outcome: how many, and its period."""
    present: int | None = None
    """The number of the cutoff that the panel has reached."""
    usual_wait: float | None = None
    """How far the present has lately been past a period when its outcomes came."""
    taught: int = 0
    """The outcomes that have been learned since the latest checkpoint."""

    def open(self, runs: list[Run]) -> None:
        self.horizons += sorted({run.horizon for run in runs}.difference(self.horizons))
        for run in sorted(runs, key=lambda run: run.cutoff):
            counts = self.cutoffs.setdefault(str(run.cutoff), [0, 0, run.number])
            counts[0], counts[1] = counts[0] + run.rows, counts[1] + run.rows
            self.waiting.setdefault(str(run.time), [0, run.number + run.horizon])[0] += run.rows
        self._find_present()

    def close(self, runs: list[Run]) -> None:
        for run in runs:
            self.cutoffs[str(run.cutoff)][1] -= run.rows
            waiting = self.waiting[str(run.time)]
            waiting[0] -= run.rows
            if not waiting[0]:
                del self.waiting[str(run.time)]
        recent = list(islice(reversed(self.cutoffs), _RECENT))
        self.cutoffs = {cutoff: counts for cutoff, counts in self.cutoffs.items() if counts[1] or cutoff in recent}

    def withdraw(self, runs: list[Run]) -> None:
        """Counts open rows as if they had never come."""
        for run in runs:
            self.cutoffs[str(run.cutoff)][0] -= run.rows
        self.close(runs)
        self.cutoffs = {cutoff: counts for cutoff, counts in self.cutoffs.items() if counts[0]}
        self._find_present()

    def learn(self, runs: list[Run], outcomes: int) -> None:
        wait = (self.present or 0) - min(run.number + run.horizon for run in runs)
        self.usual_wait, self.taught = max(wait, _WAIT_MEMORY * (self.usual_wait or 0)), self.taught + outcomes
        self.close(runs)

    def expired_until(self, after: int | None) -> float:
        """The last period whose rows have expired. A period has the number of its last possible cutoff."""
        return self.present - after if after and self.present is not None else -math.inf

    def is_awaited(self, time: int, after: int | None) -> bool:
        waiting = self.waiting.get(str(time))
        return waiting is not None and waiting[1] > self.expired_until(after)

    def open_rows(self, after: int | None) -> int:
        until = self.expired_until(after)
        return sum([rows for rows, period in self.waiting.values() if period > until])

    def _find_present(self) -> None:
        """It is the newest cutoff to come with over half as many rows as the two before it.

        So a stray row with a far cutoff expires nothing, and the next good call undoes a whole one with a wrong date.
        """
        recent = list(islice(reversed(self.cutoffs.values()), _RECENT))
        for place, (rows, _, number) in enumerate(recent[:2]):
            if 2 * rows > max([earlier[0] for earlier in recent[place + 1 : place + 3]], default=0):
                self.present = number
                return
