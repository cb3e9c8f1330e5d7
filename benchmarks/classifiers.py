"""What the log-linear pool adds to `auto` on probabilities: for simulated classifiers, and for real bookmakers."""

import numpy as np
import polars as pl

from benchmarks.harness import DATA, print_table
from benchmarks.playing import play_rounds
from hedgerow.contract.requests import LearnerSpec
from hedgerow.tasks.setup import Setup

BOOKMAKERS = "tennis", "nfl", "football_premier_league"


def classifiers(seed, rows=3_000, labels=4):
    """Each sees the true label through noise, so the softmax of what it sees is calibrated."""
    rng = np.random.default_rng(seed)
    outcomes = rng.integers(labels, size=rows)

    def views(count):
        return np.eye(labels)[outcomes][:, :, None] + rng.normal(size=(rows, labels, count))

    alike = np.concatenate([views(1) + rng.normal(0, 0.2, (rows, labels, 8)), views(2)], axis=2)
    scores = {
        "Five independent": views(5),
        "Five overconfident": 4 * views(5),
        "Eight alike, two others": alike,
    }
    return {kind: (np.exp(of) / np.exp(of).sum(axis=1, keepdims=True), outcomes) for kind, of in scores.items()}


def bookmakers(folder, name):
    """The probabilities as `[row, label, expert]`, and the outcomes."""
    table = pl.read_csv(folder / f"{name}.csv", infer_schema_length=None)
    cells, outcomes = table.drop("time", "outcome").to_numpy(), table["outcome"].to_numpy()
    if outcomes.dtype != object:
        return np.stack([1 - cells, cells], axis=1), outcomes
    by_label = cells.reshape(len(cells), -1, 3).swapaxes(1, 2)
    return by_label / by_label.sum(axis=1, keepdims=True), np.array(list(map("HDA".index, outcomes)))


def brier_scores(predictions, outcomes):
    """Those of the plain mean, of `auto` without its pool, and of `auto`."""
    rows, labels, experts = predictions.shape
    fields = {
        "task": "probability",
        "experts": [f"e{place:02}" for place in range(experts)],
        "labels": [*range(labels)],
    }
    actions = [np.nanmean(predictions, axis=2)]
    for pools in (False, True):
        setup = Setup(LearnerSpec(**fields, params={"offset": pools}))
        rounds = play_rounds(setup, np.arange(rows + 1), np.ascontiguousarray(predictions), outcomes[:, None] * 1.0)[1]
        actions.append(rounds.served.actions[:, 0])
    return [np.sum((action - np.eye(labels)[outcomes]) ** 2) / rows for action in actions]


if __name__ == "__main__":
    tables = classifiers(seed=100) | {f"`{name}`": bookmakers(DATA, name) for name in BOOKMAKERS}
    scores = ((name, *(f"{score:.6f}" for score in brier_scores(*table))) for name, table in tables.items())
    print_table(("Experts", "Mean", "Without the pool", "`auto`"), scores)
