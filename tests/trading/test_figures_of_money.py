"""Cash, assets that stop trading, yearly figures, and rankings that luck cannot win."""

import json
import math

import numpy as np
import pandas as pd
import pytest

from hedgerow import Client, Learner
from hedgerow.contract.backtests import BacktestOptions
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.history.backtest import backtest

DELISTED = "time,oak,elm\n1,1.0,1.0\n" + "".join(f"{day},1.1,\n" for day in range(2, 10))


@pytest.fixture
def run(tmp_path):
    def run(table, **options):
        (tmp_path / "table.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False))
        answer = backtest(tmp_path / "table.csv", BacktestOptions(**options)).answer
        return {entry.get("algorithm") or entry["name"]: entry for entry in answer["results"] + answer["benchmarks"]}

    return run


def test_cash_has_no_cap_and_needs_no_price():
    learner = Learner("portfolio", ["oak", "elm", "usd"], cash="usd", max_share=0.1)
    opened = learner.open(awake=["oak", "elm"])
    assert opened.action == pytest.approx({"oak": 0.1, "elm": 0.1, "usd": 0.8})
    with pytest.raises(InvalidError, match="returns or prices"):
        learner.settle(opened.id, {"oak": 31.0, "elm": 12.0})
    learner.settle(opened.id, {"oak": 1.5, "elm": 1.0})
    assert learner.report().metrics["wealth"] == pytest.approx(1.05)
    with pytest.raises(InvalidError, match="cannot be retired"):
        learner.retire_expert("usd")
    with pytest.raises(InvalidError, match="not among the experts"):
        Learner("portfolio", ["oak"], cash="usd")


def test_a_table_gets_the_cash_that_it_lacks(run):
    found = run("time,oak\n1,1.2\n2,1.1\n", cash="usd", max_share=0.25, algorithm=["auto"])
    assert found["auto"]["score"] == pytest.approx(1.05 * 1.025)


def test_an_asset_is_sold_at_its_last_price_only_once_it_has_had_none_for_long_enough(run):
    # It is held for three more periods, in which oak gains 0.331. Then it is sold, and as much oak is bought.
    sold = (0.5 * 1.1**3 + 0.5 - 0.01) * 1.1**5
    for delist_after, wealth in (3, sold), (None, 0.5 * 1.1**8 + 0.5):
        found = run(DELISTED, task="portfolio", algorithm=["auto"], fee=0.01, delist_after=delist_after)
        for name in ("auto", "even_rebalancing", "buy_and_hold"):
            assert found[name]["score"] == pytest.approx(wealth), name


def test_a_delisting_is_told_and_the_asset_that_returns_brings_none_of_its_move(server, tmp_path):
    closes = "time,oak,elm\n1,10,10\n2,10,10\n3,10,\n4,10,\n5,10,\n6,10,30\n7,10,33\n"
    with Client(server.url) as client:
        name = client.create("portfolio", ["oak", "elm"], delist_after=2).id
        for days in range(2, 8):
            (tmp_path / "daily.csv").write_text("\n".join(closes.splitlines()[: 1 + days]))
            uploaded = client.upload(name, tmp_path / "daily.csv", values="prices")
            notices = [(notice.kind, notice.experts) for notice in client.notices(session=name).notices]
            assert (("halted_holding", ["elm"]) in notices) == (days == 4)
        assert uploaded.table.delisted == {"elm": "2"}
        assert [round.delisted for round in client.rounds(name).rounds] == [None, None, None, ["elm"], None, None]
        assert client.round(name, "7").wealth == pytest.approx(1 + 0.1 * client.round(name, "7").action["elm"])
        assert client.report(name).metrics["even_rebalancing"]["wealth"] == pytest.approx(1.05)


def test_a_halted_asset_that_is_sent_prices_is_never_delisted():
    learner = Learner("portfolio", ["oak", "elm"], delist_after=2)
    learner.settle(learner.open().id, {"oak": 1.0, "elm": 1.0})
    for _ in range(4):
        opened = learner.open(awake=["oak"])
        learner.settle(opened.id, {"oak": 1.0, "elm": 1.1})
    assert learner.report().metrics["wealth"] == pytest.approx(0.5 + 0.5 * 1.1**4)


def test_a_price_that_comes_a_day_late_is_a_correction_and_is_not_lost(server, tmp_path):
    with Client(server.url) as client:
        name, path = client.create("portfolio", ["oak", "elm"]).id, tmp_path / "daily.csv"
        path.write_text("time,oak,elm\n1,10,10\n2,10,\n")
        client.upload(name, path, values="prices")
        path.write_text("time,oak,elm\n1,10,10\n2,10,12\n3,10,12\n")
        with pytest.raises(ConflictError, match="correct=true"):
            client.upload(name, path, values="prices")
        client.upload(name, path, values="prices", correct=True)
        assert client.report(name).metrics["wealth"] == pytest.approx(1.1)


@pytest.mark.parametrize(
    ("table", "options", "wealth"),
    [
        ("halt-positions.csv", {"prices": "halt-prices.csv"}, 1),
        ("delisted-positions.csv", {"prices": "delisted-prices.csv"}, 1),
        ("halt-then-crash.csv", {"values": "prices"}, 0.75),
        ("log-returns.csv", {"values": "log"}, 1.4582),
    ],
)
def test_the_shared_inputs_give_their_known_wealth(data, table, options, wealth):
    inputs, prices = data.parent / "inputs", options.get("prices")
    given = BacktestOptions(algorithm=["auto"], values=options.get("values"))
    answer = backtest(inputs / table, given, prices=prices and inputs / prices).answer
    assert answer["results"][0]["metrics"]["even_rebalancing"]["wealth"] == pytest.approx(wealth, abs=1e-4)


def test_a_gain_that_one_periods_delay_removes_is_not_better(run):
    """Prices are noise around a level, so every move is taken back on the next day."""
    relatives = np.exp(np.diff(np.random.default_rng(0).normal(0, 0.005, (1_001, 5)), axis=0))
    table, options = pd.DataFrame(relatives, columns=list("abcde")), {"values": "relatives", "algorithm": ["auto"]}
    found = run(table, fee=0.0005, actions=True, **options)
    auto, even = found["auto"], np.full(relatives.shape, 0.2)
    actions = np.array([list(round["action"].values()) for round in auto["rounds"]])

    def wealth(shares, fee):
        growth = (shares * relatives).sum(axis=1)
        traded = np.abs(shares[1:] - (shares * relatives / growth[:, None])[:-1]).sum(axis=1)
        return growth.prod() * (1 - fee * traded).prod()

    assert auto["score"] > 2 * found["even_rebalancing"]["score"]
    assert auto["versus_baseline"]["verdict"] != "better"
    assert "one period late" in json.dumps(auto)
    assert auto["metrics"]["delayed_wealth"] == pytest.approx(wealth(np.vstack([actions[0], actions[:-1]]), 0.0005))
    fee = auto["metrics"]["break_even_fee"]
    best_rival = max(wealth(even, fee), relatives.prod(axis=0).mean())
    assert wealth(actions, fee) == pytest.approx(best_rival, rel=1e-4)


@pytest.mark.parametrize("fee", [None, 0.001])
def test_the_bounces_of_old_closing_prices_are_not_called_better(data, fee):
    options = BacktestOptions(task="portfolio", algorithm=["auto"], fee=fee)
    (auto,) = backtest(data / "market_nyse_o.csv", options).answer["results"]
    assert auto["versus_rivals"]["verdict"] == "noise"
    assert "one period late" in auto["versus_rivals"]["reason"]


def test_a_gain_that_survives_the_delay_is_better(run):
    table = pd.DataFrame(
        np.exp(np.random.default_rng(0).normal([0.005, 0, -0.005], 0.01, (400, 3))), columns=list("abc")
    )
    found = run(table, values="relatives", algorithm=["auto"], fee=0.001)
    assert found["auto"]["versus_baseline"]["verdict"] == "better"
    assert found["inverse_volatility"]["metrics"]["turnover"] > found["buy_and_hold"]["metrics"]["turnover"] < 1e-12


@pytest.mark.parametrize(("frequency", "per_year"), [("B", 261), ("D", 365), ("MS", 12)])
def test_sharpe_and_growth_are_annualised_by_the_rounds_dates(frequency, per_year):
    learner, returns = Learner("portfolio", ["oak"]), np.random.default_rng(0).normal(0.001, 0.01, 121)
    for day, change in zip(pd.date_range("2020-01-06", periods=121, freq=frequency), returns, strict=True):
        learner.settle(learner.open(id=str(day.date())).id, {"oak": 1 + change})
    for metrics, own in (learner.report().metrics, returns), (learner.report(last=61).metrics, returns[-61:]):
        for figures in (metrics, metrics["buy_and_hold"]):
            assert figures["annual_sharpe"] == pytest.approx(own.mean() / own.std(ddof=1) * math.sqrt(per_year), 0.005)
            assert figures["annual_growth"] == pytest.approx(math.expm1(np.log1p(own).mean() * per_year), 0.005)


@pytest.mark.parametrize("ids", [("1", "500"), ("2027-01-04", "2027-01-08"), ("monday", "2027-06-01")])
def test_nothing_is_annualised_without_weeks_of_dates(ids):
    learner = Learner("portfolio", ["oak"])
    for name, relative in zip(ids, (1.01, 1.02), strict=True):
        learner.settle(learner.open(id=name).id, {"oak": relative})
    assert learner.report().metrics["annual_sharpe"] is learner.report().metrics["annual_growth"] is None


def test_the_seed_changes_neither_the_rank_nor_the_test_of_a_rule_that_draws(run):
    table = pd.DataFrame(np.random.default_rng(0).random((200, 3)), columns=list("abc"))
    results = [run(table, task="choice", algorithm=["adahedge"], seed=seed)["adahedge"] for seed in range(3)]
    assert len({result.pop("drawn_mean_loss") for result in results}) == 3
    assert len({(result["rank"], result["score"], result["versus_baseline"]["p_value"]) for result in results}) == 1


def test_beating_the_majority_by_ignoring_a_rare_label_is_not_called_better(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: np.where(rng.random(300) < 0.5, 1, -1) for name in "abcd"})
    table["never"], table["outcome"] = -1, np.where(rng.random(300) < 0.1, 1, -1)
    found = run(table, algorithm=["weighted_majority"])
    assert (found["commonest_label"]["label"], found["commonest_label"]["hindsight"]) == (-1, True)
    assert found["commonest_label"]["score"] == pytest.approx((table["outcome"] == 1).mean())
    assert found["weighted_majority"]["versus_baseline"]["p_value"] < 0.001
    assert found["weighted_majority"]["versus_baseline"]["verdict"] == "noise"


def test_gains_are_shown_as_gains(server, tmp_path):
    with Client(server.url) as client:
        name = client.create("choice", ["carry", "trend"]).id
        settled = client.settle(name, client.open(name).id, gains={"carry": 120.0, "trend": 80.0})
        assert (settled.gain, settled.expected_gain, settled.expected_loss) == (-settled.loss, 100, -100)
        copy = client.import_(client.export(name, tmp_path / "export.json"), id=f"{name}-copy").id
        for session in (name, copy):
            report, listed = client.report(session), client.sessions(search=session).sessions[0]
            assert [expert.score for expert in report.experts] == [120, 80]
            for shown in (report, listed):
                assert (shown.unit, shown.higher_is_better, shown.baseline_score) == ("mean gain", True, 100)
        assert pd.read_csv(client.export(name, tmp_path / "record.csv"))["gain:carry"].tolist() == [120]
