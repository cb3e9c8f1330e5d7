"""The numbers in the figures, against the same computed here from the inputs and the answers."""

import numpy as np
import pytest

from hedgerow import Client, Learner
from hedgerow.contract.backtests import BacktestOptions
from hedgerow.dashboard import samples
from hedgerow.dashboard.figures import timeline
from hedgerow.dashboard.notebook import backtest_figures, learner_figures, session_figures
from hedgerow.demo import DEMOS, fill
from hedgerow.errors import InvalidError
from hedgerow.history.backtest import backtest
from tests.streams import Stream

NAMES = ["a", "b", "c"]


def traces(figure):
    return {trace.name: trace for trace in figure.data}


def written(path, columns, values):
    np.savetxt(path, values, delimiter=",", header=",".join(columns), comments="")
    return path


def stream(rounds, seed=0):
    rng = np.random.default_rng(seed)
    outcomes = rng.normal(size=rounds)
    return outcomes[:, None] + rng.normal(size=(rounds, 3)) * [0.5, 1, 2], outcomes


def assert_shows(figures, forecasts, outcomes, actions, weights):
    own = (actions - outcomes) ** 2
    at = np.array(figures["lead"].data[0].x, int) - 1
    assert (at[0], at[-1]) == (0, len(outcomes) - 1)
    assert figures["lead"].data[0].y == pytest.approx(np.cumsum((forecasts.mean(axis=1) - outcomes) ** 2 - own)[at])
    for place, name in enumerate(NAMES):
        regrets = np.cumsum(own - (forecasts[:, place] - outcomes) ** 2)
        assert traces(figures["regret"])[name].y == pytest.approx(regrets[at])
        assert traces(figures["weights"])[name].y == pytest.approx(weights[at, place])
    assert traces(figures["actions"])["Forecast"].y == pytest.approx(actions[-120:])
    assert traces(figures["actions"])["Outcome"].y == pytest.approx(outcomes[-120:])


@pytest.mark.parametrize("rounds", [1, 50, 700, 40_000])
def test_a_backtest_and_a_session_show_what_was_played(tmp_path, server, rounds):
    forecasts, outcomes = stream(rounds)
    table = written(tmp_path / "t.csv", [*NAMES, "outcome"], np.column_stack([forecasts, outcomes]))
    run = backtest(table, BacktestOptions(task="forecast", algorithm=["mlpol"]))
    trial = run.trial("mlpol")
    with Client(server.url) as client:
        session = client.create("forecast", NAMES, algorithm="mlpol").id
        client.upload(session, table)
        for figures in (backtest_figures(run), session_figures(client, session)):
            assert_shows(
                figures, forecasts, outcomes, trial.rounds.served.actions.ravel(), trial.rounds.served.weights[:, 0]
            )
            assert min(rounds, 240) <= len(figures["lead"].data[0].x) <= 242
    lead = np.sum((forecasts.mean(axis=1) - outcomes) ** 2 - (trial.rounds.served.actions.ravel() - outcomes) ** 2)
    assert backtest_figures(run)["comparison"].data[0].y[-1] == pytest.approx(lead)


def test_voids_corrections_and_newcomers_are_shown_as_they_now_stand():
    learner, regret = Learner("forecast", ["a", "b"], algorithm="mlpol", new_experts="add"), {}
    for number in range(1, 11):
        opened = learner.open({"a": 1, "b": 4, **({"c": 2} if number > 5 else {})}, id=f"r{number}")
        if number == 3:
            learner.void("r3")
            continue
        learner.settle(opened.id, 0)
        outcome = 3 if number == 7 else 0
        regret[number] = (opened.action - outcome) ** 2 - (2 - outcome) ** 2 if number > 5 else 0
    learner.correct("r7", 3)
    learner.retire_expert("b")
    line = traces(learner_figures(learner)["regret"])["c"]
    assert list(line.x) == list(regret)
    assert line.y == pytest.approx(np.cumsum(list(regret.values())))


DAYS = np.arange("2026-01-01", "2026-06-30", dtype="datetime64[D]").astype(str).tolist()


def test_rounds_that_stay_open_move_no_later_event():
    """February stays open. In May, the expert that was right turns wrong, and the other right."""
    learner, served = Learner("forecast", ["a", "b"], algorithm="fixed_share", loss="absolute"), {}
    for day in DAYS:
        opened = learner.open({"a": 0, "b": 1}, id=day)
        if not day.startswith("2026-02"):
            served[day] = opened.weights["b"]
            learner.settle(day, int(day >= "2026-05"))
    figures = learner_figures(learner)
    line = traces(figures["weights"])["b"]
    assert dict(zip((x[:10] for x in line.x), line.y, strict=True)).items() <= served.items()
    assert line.x[-1][:10] == figures["lead"].data[0].x[-1][:10] == DAYS[-1]


def test_wealth_stops_at_an_open_round_and_then_shows_every_round_behind_it():
    """Both assets move alike, so wealth is the product of their relatives whatever the allocation."""
    learner, relatives = Learner("portfolio", ["a", "b"]), [1.01] * 31 + [0.99] * 149
    for day, relative in zip(DAYS, relatives, strict=True):
        learner.open(id=day)
        if day != "2026-02-01":
            learner.settle(day, {"a": relative, "b": relative})
    assert traces(learner_figures(learner)["wealth"])["Learner"].y == pytest.approx(np.cumprod(relatives[:31]))
    learner.settle("2026-02-01", {"a": 0.99, "b": 0.99})
    line = traces(learner_figures(learner)["wealth"])["Learner"]
    assert ([x[:10] for x in line.x], line.y) == (DAYS, pytest.approx(np.cumprod(relatives)))


def test_the_bound_is_the_theorems_and_only_where_it_applies():
    """Halving makes at most log2(N) mistakes while one expert makes none."""
    learner = Learner("vote", [f"e{n}" for n in range(8)], algorithm="halving")
    for bit in range(3):
        learner.settle(learner.open({f"e{n}": n >> bit & 1 for n in range(8)}).id, 1)
    assert traces(learner_figures(learner)["regret"])["Theorem's bound"].y == pytest.approx([3, 3, 3])
    learner.settle(learner.open({"e7": 1}).id, 1)
    assert "Theorem's bound" not in traces(learner_figures(learner)["regret"])


def test_wealth_and_drawdown_are_after_fees():
    relatives, fee = np.exp(np.random.default_rng(0).normal(0, 0.03, (60, 3))), 0.01
    learner, wealth, held = Learner("portfolio", NAMES, fee=fee), [1.0], None
    for relative in relatives:
        opened = learner.open()
        learner.settle(opened.id, dict(zip(NAMES, relative, strict=True)))
        shares = np.array([opened.action[name] for name in NAMES])
        traded = 0 if held is None else np.abs(shares - held).sum()
        wealth.append(wealth[-1] * (1 - fee * traded) * (shares @ relative))
        held = shares * relative / (shares @ relative)
    figures, falls = learner_figures(learner), wealth / np.maximum.accumulate(wealth) - 1
    assert traces(figures["wealth"])["Learner"].y == pytest.approx(wealth[1:])
    assert traces(figures["wealth"])["Buy and hold"].y == pytest.approx(relatives.cumprod(axis=0).mean(axis=1))
    assert traces(figures["drawdown"])["Learner"].y == pytest.approx(falls[1:])
    assert [trace.y[-1] for trace in figures["weights"].data] == pytest.approx(shares)


def test_calibration_sets_what_was_said_against_what_happened():
    learner = Learner("probability", ["a"], algorithm="mlpol")
    for chance, outcomes in ((0.25, [1, 0, 0, 0, 0]), (0.85, [1, 1, 1, 0])):
        learner.settle(learner.open({"a": [chance] * len(outcomes)}).id, outcomes)
    figures = learner_figures(learner)
    line = traces(figures["calibration"])["Learner"]
    assert (line.x, line.y) == (pytest.approx([0.25, 0.85]), pytest.approx([0.2, 0.75]))
    assert traces(figures["actions"])["Outcome 0"].y == pytest.approx([0.75] * 4 + [0.15])


def test_weights_that_are_no_shares_are_not_stacked():
    learner, rng = Learner("forecast", ["a", "b"], algorithm="ridge"), np.random.default_rng(0)
    for outcome, error in rng.normal(size=(200, 2)):
        learner.settle(learner.open({"a": outcome + error, "b": outcome + 2 * error}).id, outcome)
    line = traces(learner_figures(learner)["weights"])["b"]
    assert line.stackgroup is None
    assert line.y[-1] < -0.5


def test_every_task_has_its_figures_and_a_bandits_are_marked_as_estimates(server):
    own = {"probability": {"calibration"}, "quantiles": {"calibration"}, "bandit": {"arms"}}
    own |= {"portfolio": {"wealth", "drawdown"}, "positions": {"wealth", "drawdown"}}
    with Client(server.url) as client:
        for session in DEMOS:
            fill(client, session)
            task, figures = client.describe(session).task, session_figures(client, session)
            if client.describe(session).panel:
                assert figures.keys() == {"skill", "coverage", "series"}
                continue
            assert figures.keys() >= {"weights", "regret", *own.get(task, {"actions", "lead"})}
            assert figures["regret"].layout.title.text.startswith("Estimated") == (task == "bandit")


def test_few_large_rounds_are_read():
    learner = Learner("forecast", NAMES, algorithm="mlpol")
    block = np.ones(50_000).tolist()
    for _ in range(24):
        learner.settle(learner.open(dict.fromkeys(NAMES, block)).id, block)
    sampled = samples.of_session(learner._session)
    assert len(sampled.points) < 12
    assert sampled.points[-1].number == 23
    assert sum(len(round.actions) for round in sampled.latest) == samples.LATEST_ROWS


@pytest.mark.parametrize(
    ("ids", "first"),
    [
        (["1968Q4", "1969Q1"], "1968-10-01 00:00:00"),
        (["2026-01", "2026-02"], "2026-01-01 00:00:00"),
        (["2026-01-01T05:30:00Z", "2026-01-02"], "2026-01-01 05:30:00"),
        (["2026-01-02", "2026-01-01"], 1),
        (["2026-01-01+1", "2026-01-01+2"], 1),
        (["2026-13", "2026-14"], 1),
    ],
)
def test_ids_are_times_only_where_they_rise(ids, first):
    assert timeline([0, 1], ids).x[0] == first


def test_a_series_or_an_algorithm_is_chosen_by_name(tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("series,time,a,b,outcome\nx,1,1.5,2,\ny,1,1.5,2,7\ny,2,1.5,2,8\nz,1,1.5,2,9\n")
    run = backtest(table, BacktestOptions(algorithm=["mlpol"]))
    assert traces(backtest_figures(run)["actions"])["Outcome"].y == (7, 8)
    assert traces(backtest_figures(run, "mlpol", "z")["actions"])["Outcome"].y == (9,)
    for wrong in ({"series": "x"}, {"algorithm": "boa"}):
        with pytest.raises(InvalidError, match=next(iter(wrong))):
            backtest_figures(run, **wrong)


def test_charts_keep_their_latest_rounds_after_an_old_one_is_settled(monkeypatch):
    monkeypatch.setattr("hedgerow.dashboard.samples._ENOUGH_CHECKPOINTS", 1)
    learner = Learner("forecast", ["a", "b"], algorithm="mlpol")
    old = learner.open({"a": 1, "b": 2})
    for _ in range(199):
        learner.settle(learner.open({"a": 1, "b": 2}).id, 1)
    learner.settle(old.id, 1)
    assert learner_figures(learner)["lead"].data[0].x[-1] == 200


@pytest.mark.parametrize("task", ["forecast", "portfolio"])
def test_a_pruned_session_is_drawn_from_what_is_kept(task):
    stream = Stream.random(task, 40)
    stream.play(learner := Learner(task, stream.names))
    learner.prune(before="31")
    x = learner_figures(learner)["weights"].data[0].x
    assert (min(x) >= 30, max(x)) == (True, 40)


def test_a_panel_s_figures_give_a_comparison_in_the_session_s_unit(tmp_path):
    """The mean misses by 2, and after its first row mlpol follows the expert who misses by 1."""
    table = tmp_path / "panel.csv"
    table.write_text(
        "cutoff,time,a,b,outcome\n" + "".join(f"{t},{t + 1},{t + 11},{t + 13},{t + 10}\n" for t in range(30))
    )
    run = backtest(table, BacktestOptions(algorithm=["mlpol"], experts=["a", "b"]))
    assert backtest_figures(run)["skill"].data[0].y[0] == pytest.approx(1 - ((4 + 29) / 30) ** 0.5 / 2)


def test_the_expert_that_the_bound_is_about_has_a_line():
    """The bound is shown for one who was always awake. Here that is only the worst, which has next to no weight."""
    names = [f"e{number}" for number in range(10)]
    learner = Learner("forecast", [*names, "steady"])
    for day in range(30):
        awake = {name: (-1) ** day * (1 + place / 100) for place, name in enumerate(names) if place != day}
        learner.settle(learner.open(awake | {"steady": (-1) ** day * 3}).id, 0)
    regret = learner_figures(learner)["regret"]
    assert "bound is on the regret to steady" in regret.layout.title.subtitle.text
    assert "steady" in traces(regret)
