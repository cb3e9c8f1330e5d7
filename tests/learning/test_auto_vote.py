"""`auto` for votes: what it learns, what it promises, and what it says of its voters."""

import math
import tracemalloc
from collections import Counter
from statistics import geometric_mean

import numpy as np
import polars as pl
import pytest

from benchmarks.votes import TABLES, cast, error_rates, majority, play, real, simulated
from hedgerow import Client, Learner, backtest
from hedgerow.dashboard.notebook import learner_figures, session_figures
from hedgerow.learning.algorithms.auto_vote import guard
from hedgerow.learning.fields import Sizes

KINDS = simulated(seed=1)


def mistakes(kind, **more):
    votes, outcomes, labels = KINDS[kind]
    return play(votes, outcomes, labels, **more)[:, 0] != outcomes


def ballot(row):
    return {f"v{place}": int(vote) for place, vote in enumerate(row) if not math.isnan(vote)}


def taught(votes, outcomes, labels=2, **fields):
    names = [f"v{place}" for place in range(votes.shape[1])]
    learner, answers = Learner("vote", names, labels=list(range(labels)), algorithm="auto", **fields), []
    for row, outcome in zip(votes, outcomes.tolist(), strict=True):
        answers.append(learner.open(ballot(row)))
        learner.settle(answers[-1].id, outcome)
    return learner, answers


def test_it_is_the_default_and_starts_as_the_plain_majority():
    rng = np.random.default_rng(0)
    votes = np.where(rng.random((60, 6)) < [0] + [0.3] * 5, np.nan, rng.integers(4, size=(60, 6)))
    learner = Learner("vote", [f"v{place}" for place in range(6)], labels=[0, 1, 2, 3])
    assert learner.describe().algorithm == "auto"
    assert [learner.open(ballot(row)).action for row in votes] == majority(votes).tolist()


@pytest.mark.parametrize("kind", ["A perfect voter among 20 random ones", "A liar"])
def test_a_voter_who_is_always_right_or_always_wrong_is_soon_all_that_counts(kind):
    assert mistakes(kind).sum() <= 8
    assert not mistakes(kind)[100:].any()


def test_copies_count_once():
    votes, outcomes, _ = KINDS[kind := "Ten copies of a poor voter, and three good ones"]
    assert mistakes(kind).mean() < np.mean(majority(votes[:, 10:]) != outcomes) + 0.01


def test_a_rare_label_needs_more_votes_and_is_still_found():
    votes, outcomes, _ = KINDS[kind := "A label of 4%"]
    # At odds of 1 to 24, voters who are right at odds of 4 to 1 must lead by three.
    best = (votes.sum(axis=1) >= 4) != outcomes
    assert mistakes(kind).sum() <= best.sum() + 12
    assert mistakes(kind)[outcomes == 1].mean() < 0.6


def test_it_leaves_a_voter_who_turns_bad():
    wrong = mistakes("The best voter turns bad")
    # Read upside down it is as good as the other four, and five such voters err in 16.3% of rows.
    assert wrong[:1_000].mean() < 0.06
    assert wrong[1_000:1_100].sum() < 30
    assert wrong[1_100:].mean() < 0.19


def test_it_learns_that_a_voter_swaps_labels():
    rng = np.random.default_rng(0)
    outcomes = rng.integers(4, size=400)
    votes = np.column_stack([(outcomes + 1) % 4, cast(rng, outcomes, [0.5] * 3, 4)])
    assert (play(votes, outcomes, 4)[100:, 0] == outcomes[100:]).all()


@pytest.mark.parametrize("kind", ["400 voters, six to a row", "Nine equal voters", "1,000 labels"])
def test_it_keeps_up_with_the_simple_rules_and_is_calibrated(kind):
    plain, classic, auto, calibration = error_rates(*KINDS[kind])
    assert auto <= 1.02 * min(plain, classic)
    assert calibration < 0.05


@pytest.mark.slow
def test_the_real_tables(data):
    ratios = []
    for name in TABLES:
        votes, outcomes, labels = real(data, name)
        plain, classic, auto, calibration = error_rates(votes, outcomes, labels)
        assert len(votes) < 700 or auto <= 1.02 * min(plain, classic), name
        assert len(votes) < 2_000 or calibration < 0.05, name
        ratios.append(auto / classic)
    assert geometric_mean(ratios) <= 0.75


# The bound


def most_mistakes(rival, voters, wait=0):
    """The theorem, where at most `wait` other rounds are settled while one is open."""
    span, skipped = max(2 * wait, 1), wait and wait * math.log2(8 * wait)
    return (rival + (3 * span - 2) * math.log2(4 * voters + 4)) / math.log2(4 / 3) + skipped


def test_the_adversary_of_two_opposite_voters_forces_a_factor_of_two_and_no_more():
    learner = Learner("vote", ["no", "yes"], algorithm="auto")
    for _ in range(400):
        opened = learner.open({"no": 0, "yes": 1})
        learner.settle(opened.id, 1 - opened.action)
    report = learner.report()
    best = min(report.expert_losses.values())
    assert 2 * best <= report.loss == 400 <= report.guarantee.bound
    assert report.guarantee.bound == pytest.approx(most_mistakes(best, 2))
    assert report.guarantee.holds


@pytest.mark.parametrize("wait", [0, 3])
def test_the_guard_keeps_the_bound_whatever_the_probabilities_say(wait):
    """Here they always name a wrong label, while voters sleep and the one who is right is outvoted."""
    rng, sizes = np.random.default_rng(0), Sizes(5, 1, 1, 0, 3, 0)
    state, waiting, wrong = guard.Guard.new(sizes), [], 0
    for _ in range(1_200):
        outcome, memo = int(rng.integers(2)), guard.Memo.new(sizes)
        votes = np.where(rng.random(5) < [0, 0, 0, 0.5, 0.5], np.nan, [outcome] + [1 - outcome] * 4)
        wrong += guard.permitted(state, memo, votes, 1 - outcome, np.zeros(5), np.zeros(2)) != outcome
        waiting.append((memo, votes, outcome))
        if len(waiting) > wait:
            guard.learn(state, *waiting.pop(0))
    assert 5 < wrong <= guard.most_regret(state, np.zeros(1)).item() <= most_mistakes(0, 5, wait) < 300


def test_one_straggler_adds_one_mistake_to_the_bound_and_not_its_wait():
    votes, outcomes, _ = KINDS["A liar"]
    learner, _ = taught(votes[:0], outcomes[:0])
    straggler = learner.open(ballot(votes[0]))
    for row, outcome in zip(votes[1:200], outcomes[1:200].tolist(), strict=True):
        learner.settle(learner.open(ballot(row)).id, outcome)
    learner.settle(straggler.id, int(outcomes[0]))
    plain = learner.report().guarantee.baselines["majority"]
    assert plain.loss == np.sum(majority(votes[:200]) != outcomes[:200])
    assert plain.bound <= most_mistakes(plain.loss, 5, wait=1)


# Answers and reports


def test_the_report_counts_what_was_served():
    rng = np.random.default_rng(0)
    outcomes = rng.integers(3, size=150)
    votes = cast(rng, outcomes, [0.7, 0.6, 0.5], 3)
    votes[outcomes == 2, 0], votes[::3, 2] = 1, np.nan
    learner, answers = taught(votes, outcomes, 3)
    for answer in answers:
        assert sum(answer.probabilities.values()) == pytest.approx(1)
        assert answer.probabilities[str(answer.action)] == pytest.approx(max(answer.probabilities.values()))
    metrics = learner.report().model_dump()["metrics"]
    assert metrics["calibration_error"] == pytest.approx(error_rates(votes, outcomes, 3)[-1])
    assert sum(part["count"] for part in metrics["calibration"]) == 150
    for place, voter in enumerate(metrics["voters"].values()):
        pairs = [pair for pair in zip(outcomes, votes[:, place], strict=True) if not math.isnan(pair[1])]
        wrong = Counter(pair for pair in pairs if pair[0] != pair[1])
        assert (voter["votes"], voter["accuracy"]) == (len(pairs), pytest.approx(1 - wrong.total() / len(pairs)))
        assert [one["count"] for one in voter["confusions"]] == [count for _, count in wrong.most_common(3)]
    assert metrics["voters"]["v0"]["confusions"][0] == {
        "outcome": 2,
        "vote": 1,
        "count": sum(outcomes == 2),
        "share": 1,
    }

    figures = learner_figures(learner)
    assert sorted(figures["accuracies"].data[0].x) == sorted(one["accuracy"] for one in metrics["voters"].values())
    assert figures["confusions"].data[0].text[0] == "1 for 2"
    assert sum(figures["calibration"].data[1].customdata) == 150


def test_a_muted_voter_is_asleep_and_a_floor_is_obeyed():
    votes, outcomes, _ = KINDS["A liar"]
    learner, _ = taught(votes[:60], outcomes[:60])
    others = {"v1": 1, "v2": 1, "v3": 1, "v4": 0}
    without = learner.predict(others).probabilities
    assert learner.predict({"v0": 1, **others}).action == 0
    learner.steer(bounds={"v0": [0, 0]})
    assert learner.predict({"v0": 1, **others}).probabilities == pytest.approx(without)
    learner.steer(bounds={"v0": [0.6, 1]})
    floored = learner.predict({"v0": 0, **others})
    assert floored.action == 0
    assert floored.probabilities["0"] > 0.5


@pytest.mark.slow
def test_a_retry_gets_the_same_probabilities_whatever_came_between(new_server, tmp_path):
    server, votes = new_server(), [{"a": "cat", "b": "dog", "c": pet} for pet in ("cat", "dog", "eel", "dog")]
    with Client(server.url) as client:
        client.create("vote", [*"abc"], id="pets", labels=["cat", "dog", "eel"], algorithm="weighted_majority")

        def opened(session):
            return [client.open(session, given, id=f"r{number}") for number, given in enumerate(votes)]

        first = []
        for number, given in enumerate(votes):
            first.append(client.open("pets", given, id=f"r{number}"))
            client.settle("pets", f"r{number}", "dog")
            client.steer("pets", algorithm="auto" if number < 2 else "weighted_majority")
        assert [answer.probabilities is None for answer in first] == [True, False, False, True]
        client.correct("pets", "r0", "eel")
        server.stop()
        server.start()
        assert opened("pets") == first
        for algorithm in ("weighted_majority", "auto"):
            client.steer("pets", algorithm=algorithm)
            client.import_(client.export("pets", tmp_path / "pets.json"), id=algorithm)
            assert opened(algorithm) == first
            assert client.report(algorithm).metrics == client.report("pets").metrics
            record = pl.read_parquet(client.export(algorithm, tmp_path / "pets.parquet"))
            assert record["probability:dog"].to_list() == [(one.probabilities or {}).get("dog") for one in first]
        assert session_figures(client, "pets")["actions"].data
        assert "auto" in [result.algorithm for result in client.what_if("pets").results]


@pytest.mark.slow
@pytest.mark.parametrize(("voters", "labels"), [(20_000, 3), (20_000, 1_000), (10, 1_000)])
def test_many_voters_or_labels_fit_in_memory(voters, labels):
    tracemalloc.start()
    learner = Learner("vote", [f"v{place}" for place in range(voters)], labels=list(range(labels)), algorithm="auto")
    for _ in range(20):
        opened = learner.open({"v0": 2, "v1": 1, "v2": 1})
        learner.settle(opened.id, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert opened.action == 2
    assert peak < 100e6


def test_newcomers_may_outgrow_the_room_for_confusions():
    learner = Learner("vote", ["v0", "v1"], labels=list(range(300)), algorithm="auto", new_experts="add")
    for outcome in range(30):
        learner.settle(learner.open({"v0": outcome, "v1": 299}).id, outcome)
    assert learner.open({"v0": 100, "v1": 299, "v2": 299}).action == 100


# Long tables


@pytest.mark.parametrize(
    ("names", "item"),
    [
        (("item", "voter", "vote", "outcome"), "img {}.jpg"),
        (("Question", "Worker", "Answer", "Truth"), "{}"),
        (("task_id", "model", "answer", "label"), "q{}"),
    ],
)
def test_a_long_table_goes_in_as_it_is(server, tmp_path, names, item):
    """Its items are in no order, their rows lie apart, and only the first of them has the outcome."""
    rng = np.random.default_rng(0)
    outcomes, items = rng.integers(4, size=40), [item.format(number) for number in rng.permutation(40)]
    votes = np.where(rng.random((40, 3)) < [0, 0.3, 0.3], np.nan, cast(rng, outcomes, [0.5, 0.8, 0.6], 4))
    rows = [
        (items[row], f"v{voter}", int(votes[row, voter]), None if voter else int(outcomes[row]))
        for voter, row in np.argwhere(~np.isnan(votes.T)).tolist()
    ]
    pl.DataFrame(rows, names, orient="row").write_csv(table := tmp_path / "votes.csv")
    learner, answers = taught(votes, outcomes, 4)
    with Client(server.url) as client:
        session = client.create_from_table(names[0], table).id
        assert client.describe(session).weights == pytest.approx(learner.weights)
        assert [served.action for served in client.rounds(session).rounds] == [answer.action for answer in answers]
        assert client.backtest(table, algorithm="auto").results[0].score == learner.report().score
        pl.DataFrame([*rows, (item.format(40), "v1", 2, 2)], names, orient="row").write_csv(table)
        grown = client.upload(session, table)
        assert (grown.rounds_known, grown.rounds_settled) == (40, 1)


def test_the_truth_may_come_in_a_file_of_its_own_and_be_missing_for_some_items(tmp_path):
    rows = [f"q{item},{worker},{(item + (worker == 'c')) % 3}" for item in range(9) for worker in "abc"]
    (table := tmp_path / "label.csv").write_text("\n".join(["item,worker,label", *rows]))
    (truth := tmp_path / "truth.csv").write_text("item,truth\nq8,2\nq0,0\nq4,1\nq5,0\n")
    found = backtest(table, outcomes=truth, algorithm="auto")
    assert (found.task, found.rows, found.results[0].score) == ("vote", 4, 0.25)


def test_an_item_that_is_voted_on_at_several_times_is_a_series(tmp_path):
    rows = [f"{time},{stock},{voter},up,down" for time in (1, 2, 3) for stock in "xy" for voter in "ab"]
    (table := tmp_path / "signals.csv").write_text("\n".join(["time,item,voter,vote,outcome", *rows]))
    reading = backtest(table, algorithm="auto").table
    assert (reading.task, reading.series, reading.rows) == ("vote", 2, 6)


def test_a_wide_table_s_column_of_items_is_no_voter(tmp_path):
    (table := tmp_path / "wide.csv").write_text("question,large,small,outcome\nq7,A,B,A\nq2,C,C,C\nq9,B,A,B\n")
    reading = backtest(table, algorithm="auto").table
    assert (reading.task, reading.time, reading.experts) == ("vote", "question", ["large", "small"])
