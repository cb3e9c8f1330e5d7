"""`auto` on votes: its mistakes and calibration on real and simulated voters. `--speed` times it instead, with wrk."""

import argparse
from statistics import geometric_mean

import numpy as np
import polars as pl

from benchmarks import harness
from benchmarks.playing import play_rounds
from hedgerow.contract.requests import LearnerSpec
from hedgerow.tasks.setup import Setup

TABLES = "crowd_birds", "crowd_dogs", "crowd_music", "crowd_products", "crowd_web", "models_large", "models_uneven"
HEADING = "Rows", "Majority", "`weighted_majority`", "`auto`", "Over the better", "Calibration error"


def real(folder, name):
    """The votes as `[row, voter]`, the outcomes and the number of labels."""
    table = pl.read_parquet(folder / "votes" / f"{name}.parquet").drop("time", "subject", strict=False)
    labels = sorted({cell for column in table for cell in column.drop_nulls()})
    codes = table.select(pl.all().replace_strict(labels, range(len(labels)), return_dtype=pl.Float64))
    return codes.drop("outcome").to_numpy(), codes["outcome"].to_numpy(), len(labels)


def cast(rng, outcomes, accuracies, labels=2):
    """Independent votes, whose mistakes are spread evenly. `accuracies` is `[voter]` or `[row, voter]`."""
    shape, truth = (len(outcomes), np.shape(accuracies)[-1]), outcomes[:, None]
    return np.where(rng.random(shape) < accuracies, truth, (truth + rng.integers(1, labels, shape)) % labels) * 1.0


def simulated(seed, rows=2_000):
    rng = np.random.default_rng(seed)
    two, rare, many = rng.integers(2, size=rows), (rng.random(rows) < 0.04) * 1, rng.integers(1_000, size=rows)
    turning = np.where(np.arange(rows)[:, None] < rows / 2, [0.95] + [0.7] * 4, [0.3] + [0.7] * 4)
    crowd = np.where(rng.random((rows, 400)) < 0.012, cast(rng, two, rng.beta(5, 2, 400)), np.nan)
    crowd[:, 0] = cast(rng, two, [0.7])[:, 0]
    copies = np.hstack([cast(rng, two, [0.6]).repeat(10, axis=1), cast(rng, two, [0.8] * 3)])
    return {
        "A perfect voter among 20 random ones": (cast(rng, two, [1] + [0.5] * 20), two, 2),
        "Ten copies of a poor voter, and three good ones": (copies, two, 2),
        "A liar": (cast(rng, two, [0] + [0.6] * 4), two, 2),
        "A label of 4%": (cast(rng, rare, [0.8] * 5), rare, 2),
        "The best voter turns bad": (cast(rng, two, turning), two, 2),
        "400 voters, six to a row": (crowd, two, 2),
        "15 signals near chance": (cast(rng, two, rng.uniform(0.48, 0.56, 15)), two, 2),
        "Nine equal voters": (cast(rng, two, [0.7] * 9), two, 2),
        "1,000 labels": (cast(rng, many, rng.uniform(0.2, 0.7, 6), 1_000), many, 1_000),
    }


def play(votes, outcomes, labels, algorithm="auto", delay=0):
    """Each row's action, followed by its probabilities if the rule gives any."""
    names = [f"v{place:05}" for place in range(votes.shape[1])]
    setup = Setup(LearnerSpec(task="vote", experts=names, labels=list(range(labels)), algorithm=algorithm))
    predictions, told = np.ascontiguousarray(votes[:, None]), outcomes[:, None] * 1.0
    return play_rounds(setup, np.arange(len(votes) + 1), predictions, told, delay)[1].served.actions[:, 0]


def majority(votes):
    """A tie goes to the earliest label."""
    return np.array([np.bincount(row[~np.isnan(row)].astype(int)).argmax() for row in votes])


def error_rates(votes, outcomes, labels):
    """Those of the plain majority, of weighted majority and of `auto`, and `auto`'s calibration error."""
    served, classic = play(votes, outcomes, labels), play(votes, outcomes, labels, "weighted_majority")
    rates = [np.mean(actions != outcomes) for actions in (majority(votes), classic[:, 0], served[:, 0])]
    stated = served[:, 1:].max(axis=1)
    excess = np.bincount(np.minimum(stated * 10, 9).astype(int), stated - (served[:, 0] == outcomes))
    return *rates, np.abs(excess).sum() / len(outcomes)


def cells(rows, plain, classic, auto, calibration):
    rates = (f"{rate:.4f}" for rate in (plain, classic, auto))
    return f"{rows:,}", *rates, f"{auto / min(plain, classic):.3f}", f"{calibration:.3f}"


def accuracy():
    tables = {name: real(harness.DATA, name) for name in TABLES}
    rates = {name: error_rates(*table) for name, table in tables.items()}
    harness.print_table(("Table", *HEADING), [(f"`{n}`", *cells(len(tables[n][0]), *rates[n])) for n in TABLES])
    print(f"Over weighted majority: {geometric_mean(auto / classic for _, classic, auto, _ in rates.values()):.3f}\n")
    draws = [simulated(seed) for seed in range(100, 110)]
    means = {kind: np.mean([error_rates(*draw[kind]) for draw in draws], axis=0) for kind in draws[0]}
    harness.print_table(("Voters", *HEADING), [(kind, *cells(2_000, *mean)) for kind, mean in means.items()])


def speed():
    algorithms = "weighted_majority", "auto"
    with harness.running() as server:
        for algorithm in algorithms:
            for number in range(32):
                body = {"id": f"{algorithm}{number}", "task": "vote", "experts": harness.EXPERTS}
                server.http.post("/v1/sessions", json=body | {"algorithm": algorithm}).raise_for_status()
            harness.load(server, algorithm, seconds=20)  # Long enough for its kernel to be compiled.
        loads = harness.in_turns({name: lambda name=name: harness.load(server, name) for name in algorithms})
    rows = [(name, f"{load.rate:,.0f}", f"{load.rate / loads[algorithms[0]].rate:.2f}") for name, load in loads.items()]
    harness.print_table(("Algorithm", "Calls a second", "Over weighted majority"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speed", action="store_true")
    (speed if parser.parse_args().speed else accuracy)()
