"""Adversaries who see a rule's weights and try to break its bound.

`python -m tests.learning.adversaries [DUELS [STEPS]]` runs a far larger search than the tests do.
"""

import sys

import numpy as np

from hedgerow import Learner
from hedgerow.contract.requests import LearnerSpec
from hedgerow.learning.results import KEYS
from hedgerow.learning.schedule import LEARN, RECALL, SERVE, each
from hedgerow.tasks.report import guarantee
from hedgerow.tasks.setup import Setup
from tests.streams import LEVELS, PAIRINGS, PICKING, algorithm_of, fields

BOUNDED = [pairing for pairing in PAIRINGS if algorithm_of(*pairing).bound and pairing[0] != "positions"]
PANELS = [
    (task, name, learn_by)
    for task, name in BOUNDED
    if task in ("forecast", "quantiles")
    for learn_by in ([None] if algorithm_of(task, name).pools_itself else ["pooled", "series", "horizon", "both"])
]
PARAMS = {
    "weighted_majority": [{}, {"beta": 0.01}, {"beta": 0.95}],
    "randomized_weighted_majority": [{}, {}, {"eta": 0.49}, {"eta": 0.05}, {"horizon": 30}],
    "multiplicative_weights": [{}, {}, {"epsilon": 0.05}, {"epsilon": 3}, {"horizon": 30}],
}
LOSSES = {"forecast": ["square", "absolute"], "probability": ["brier", "log"]}


def is_built_for_delay(task, algorithm):
    rule = algorithm_of(task, algorithm)
    return rule.knows_delay or rule.reconsider is not None


def pick(random, options):
    return options[random.integers(len(options))]


def some_setup(random, task, algorithm):
    """From one expert to six, half of the time with a prior whose weights differ up to a thousandfold."""
    names = [f"e{i}" for i in range(random.integers(1, 7))]
    prior = dict(zip(names, 10 ** random.uniform(-3, 0, len(names)), strict=True)) if random.random() < 0.5 else None
    params, loss = pick(random, PARAMS.get(algorithm, [{}])), pick(random, LOSSES.get(task, [None]))
    return fields(task, algorithm, experts=names, prior=prior, params=params, loss=loss)


class Duel:
    """Plays a session through its public calls, and keeps a record of its own.

    Each outcome is chosen at settlement, against the weights that the rule has by then. It punishes the favourite, or
    rewards one chosen expert, who may be far behind.
    """

    def __init__(self, task, algorithm, seed, *, late=True, sleepers=True, changes=True, corrections=True, **given):
        self.task, self.random = task, np.random.default_rng(seed)
        self.fields = some_setup(self.random, task, algorithm) | given
        self.learner, self.names, self.retired = Learner(**self.fields), list(self.fields["experts"]), []
        self.most_open = pick(self.random, [1, 3, 10]) if late else 1
        self.has_blocks = late and task in ("forecast", "probability", "quantiles")
        self.asleep = pick(self.random, [0.1, 0.6]) if sleepers else 0.0
        self.changes, self.corrections = changes, corrections
        self.is_wild = not algorithm_of(task, algorithm).needs_range and self.random.random() < 0.5
        self.friend, self.size = None, 1.0
        self.sent, self.open, self.settled = {}, [], {}

    def play(self, steps):
        """Gives the report after each step."""
        for _ in range(steps):
            chance = self.random.random()
            if chance < 0.05:
                self.friend = pick(self.random, [None, *self.names])
                self.size = 10.0 ** self.random.integers(-3, 4) if self.is_wild else 1.0
            elif chance < 0.09 and self.changes:
                self._change_experts()
            elif chance < 0.13 and self.corrections and self.settled:
                self._revise(pick(self.random, list(self.settled)))
            elif len(self.open) >= self.most_open or (self.open and self.random.random() < 0.3):
                self._settle(self.open.pop(self.random.integers(len(self.open))))
            else:
                self._open()
            yield self.learner.report()

    def _active(self, names):
        return [name for name in names if name not in self.retired]

    def _change_experts(self):
        active, chance = self._active(self.names), self.random.random()
        if chance < 0.4 and len(active) > 2:
            self.retired.append(pick(self.random, active))
            self.learner.retire_expert(self.retired[-1])
        elif chance < 0.7 and self.retired:
            self.learner.add_expert(self.retired.pop(0))
        else:
            self.names.append(f"e{len(self.names)}")
            self.learner.add_expert(self.names[-1])

    def _open(self):
        active = self._active(self.names)
        awake = [name for name in active if self.random.random() >= self.asleep] or [pick(self.random, active)]
        id = str(len(self.sent))
        if self.task in PICKING:
            self.sent[id] = {"awake": awake}
        else:
            rows = self.random.integers(2, 5) if self.has_blocks and self.random.random() < 0.3 else None
            self.sent[id] = {"predictions": {name: self._prediction(rows) for name in awake}}
        self.learner.open(id=id, **self.sent[id])
        self.open.append(id)

    def _prediction(self, rows):
        if rows:
            return [self._prediction(None) for _ in range(rows)]
        value = pick(self.random, [0.0, 1.0, self.random.random()])
        if self.task == "quantiles":
            return np.sort(self.size * self.random.random(len(LEVELS))).tolist()
        return {"vote": round(value), "probability": value, "forecast": self.size * value}[self.task]

    def _settle(self, id):
        self.settled[id] = self._worst(self.sent[id])
        self.learner.settle(id, **self.settled[id])

    def _revise(self, id):
        if self.random.random() < 0.3:
            del self.settled[id]
            self.learner.void(id)
        else:
            self.settled[id] = self._worst(self.sent[id])
            self.learner.correct(id, revision=self.learner.round(id).revision, **self.settled[id])

    def _worst(self, sent):
        awake = sent.get("awake") or list(sent["predictions"])
        weights = np.array([self.learner.weights.get(name, 0.0) for name in awake]) + 1e-12
        winner = awake.index(self.friend) if self.friend in awake else weights.argmin()
        if self.task in PICKING:
            losses = (weights > weights[winner]) | ((self.friend in awake) & (np.arange(len(awake)) != winner))
            losses = losses if losses.any() else np.arange(len(awake)) != winner
            values = self.size * losses if self.task == "choice" else 1 - losses * min(0.3 * self.size, 0.9)
            named = dict(zip(awake, values.tolist(), strict=True))
            return {"losses": named} if self.task == "choice" else {"outcome": named, "confirm": True}
        predictions = np.array([sent["predictions"][name] for name in awake], float)
        predictions = predictions.mean(axis=-1) if self.task == "quantiles" else predictions
        is_high = predictions[winner] > np.average(predictions, axis=0, weights=weights)
        return {"outcome": (is_high * (1 if self.task in ("vote", "probability") else self.size)).tolist()}


class PanelDuel:
    """Plays a panel through the engine. It tries several outcomes for each row on a copy, and keeps the worst."""

    SERIES, HORIZONS = 3, 2

    def __init__(self, task, algorithm, learn_by, seed, *, late=True, corrections=False, **given):
        self.random = random = np.random.default_rng(seed)
        self.setup = Setup(LearnerSpec(panel=True, learn_by=learn_by, **some_setup(random, task, algorithm) | given))
        self.engine, self.log, self.most_open = self.setup.start(), [], 8 if late else 1
        self.corrections = corrections
        self.units = np.ones(self.SERIES) if self.setup.algorithm.needs_range else np.array([1e-3, 1, 1e4])

    def play(self, rows):
        """Gives the guarantee after each row is learned."""
        random, count = self.random, len(self.engine.prior)
        keys = np.zeros(rows, KEYS)
        keys["series"], keys["horizon"] = random.integers((self.SERIES, self.HORIZONS), size=(rows, 2)).T
        keys["cutoff"], keys["cutoff_rows"] = np.arange(rows) // 4, 4
        keys["period"] = keys["cutoff"] + keys["horizon"]
        units = self.units[keys["series"]]
        predictions = np.sort(random.random((rows, self.engine.sizes.levels, count + 1)), axis=1) * units[:, None, None]
        asleep = random.random(predictions.shape) < pick(random, [0, 0.3])
        asleep[np.arange(rows), :, random.integers(count, size=rows)] = False
        asleep[: rows // 2, :, count] = True
        predictions[asleep] = np.nan
        self.rounds = self.engine.new_rounds(np.arange(rows + 1), predictions, np.full((rows, 1), np.nan), keys=keys)
        waiting, learned = [], []
        for row in range(rows):
            if row == rows // 2:
                self._do(lambda engine: engine.add_experts(1))
            self.engine.play(each(SERVE, np.array([row])), self.rounds)
            self.log.append(self._event(RECALL, row))
            waiting.append(row)
            while len(waiting) > random.integers(self.most_open):
                learned.append(waiting.pop(random.integers(len(waiting))))
                self._learn_worst(learned[-1], units[learned[-1]])
                if self.corrections and random.random() < 0.03:
                    self._correct(wrong := pick(random, learned), random.random() * units[wrong])
                yield guarantee(self.setup.task, self.engine, [f"e{i}" for i in range(len(self.engine.prior))])

    def _event(self, kind, row):
        return lambda engine: engine.play(each(kind, np.array([row])), self.rounds)

    def _do(self, step):
        self.log.append(step)
        step(self.engine)

    def _learn_worst(self, row, unit):
        def harm(outcome):
            self.rounds.outcomes[row], trial = outcome, self.engine.copy()
            self._event(LEARN, row)(trial)
            bound = trial.bound()
            return (bound.regrets - bound.allowances).max()

        self.rounds.outcomes[row] = max([0.0, unit, unit * self.random.random()], key=harm)
        self._do(self._event(LEARN, row))

    def _correct(self, row, outcome):
        self.rounds.outcomes[row], self.engine = outcome, self.setup.start()
        for step in self.log:
            step(self.engine)


def is_explained(promise):
    """Whether a guarantee holds, or what is over its allowance is no more than the costs that it names."""
    costs = sum(cost for cost in promise["costs"].values() if cost > 0) + 1e-9 * abs(promise["loss"])
    return promise["holds"] or (
        promise["regret"] <= promise["allowance"] + costs and "No known" not in promise["reason"]
    )


def share_used(promise):
    return promise.regret / promise.allowance if promise.allowance > 1e-6 * abs(promise.loss) + 1e-9 else 0.0


def search(duels=20, steps=400):
    """Prints how many bounds were checked for each pairing, how many were broken, and how close it came."""
    seeds = range(1_000, 1_000 + duels)
    for task, algorithm in BOUNDED:
        held, closest = [], 0.0
        for seed in seeds:
            sleeps = algorithm_of(task, algorithm).bounds_sleepers and seed % 4 > 0
            troubles = {"late": is_built_for_delay(task, algorithm), "sleepers": sleeps, "changes": sleeps}
            for report in Duel(task, algorithm, seed, corrections=False, **troubles).play(steps):
                held.append(report.guarantee.holds)
                closest = max(closest, share_used(report.guarantee))
        print(task, algorithm, len(held), len(held) - held.count(True), f"{closest:.3f}", flush=True)
    for pairing in PANELS:
        duels = (PanelDuel(*pairing, seed, late=is_built_for_delay(*pairing[:2])) for seed in seeds[::4])
        held = [promise["holds"] for duel in duels for promise in duel.play(steps // 4)]
        print("panel", *pairing, len(held), len(held) - held.count(True), flush=True)


if __name__ == "__main__":
    search(*map(int, sys.argv[1:]))
