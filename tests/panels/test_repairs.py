"""A panel can be explained, repaired and pruned. Each repair is judged by a panel that never needed it."""

import random
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import hedgerow
from hedgerow import Learner
from hedgerow.errors import ConflictError, InvalidError
from tests.panels.test_session import EXPERTS, Panel, counts, forecasts, outcomes, truth

RULES = [{"algorithm": "auto", "coverage": 0.8}, {"algorithm": "mlpol", "learn_by": "both"}]
each_rule = pytest.mark.parametrize("fields", [RULES[0], pytest.param(RULES[1], marks=pytest.mark.slow)], ids=str)
THREE = [*EXPERTS, "best"]


def learner(experts=EXPERTS, **fields):
    return Learner("forecast", experts, panel=True, **{"algorithm": "mlpol", **fields})


def play(panel, cutoffs, series=3, experts=EXPERTS):
    for cutoff in cutoffs:
        panel.observe(outcomes(series, cutoff))
        panel.forecast(forecasts(series, cutoff, experts=experts))
    return panel


def next_actions(panel, cutoff, series=3, experts=EXPERTS):
    """They depend on all that has been learned, and not only on the pooled weights."""
    panel.observe(outcomes(series, cutoff))
    return pytest.approx([row["action"] for row in panel.forecast(forecasts(series, cutoff, experts=experts))])


def assert_alike(panel, clean, cutoff, **shape):
    assert panel.weights == pytest.approx(clean.weights)
    assert next_actions(panel, cutoff, **shape).expected == next_actions(clean, cutoff, **shape)


def changes(panel):
    return [(change.kind, change.reason) for change in panel.changes().changes]


@each_rule
def test_a_bad_run_is_voided_after_it_was_learned(fields):
    panel, clean = play(learner(**fields), range(3)), play(learner(**fields), range(3))
    panel.observe(outcomes(3, 3))
    panel.forecast([row | {"ets": 1e4} for row in forecasts(3, 3)])
    clean.observe(outcomes(3, 3))
    play(panel, [4, 5]), play(clean, [4, 5])
    for repair in (panel.void_forecasts, panel.retract_outcomes):
        with pytest.raises(InvalidError, match="no filter"):
            repair(reason="All of it.")
    assert panel.void_forecasts(cutoff=3, reason="Wrong unit.").model_dump() == {"voided": 9, "settled": 6}
    assert panel.void_forecasts(cutoff=3).voided == 0
    assert (changes(panel), panel.describe().rounds_void) == ([("void", "Wrong unit.")], 9)
    assert {row.predictions["ets"] for row in panel.forecasts(status="void").rows} == {1e4}
    assert len(panel.forecasts().rows) == len(clean.forecasts().rows)
    assert_alike(panel, clean, 6)


@each_rule
def test_future_outcomes_that_were_sent_as_zeros_are_retracted(fields):
    panel, clean = play(learner(**fields), range(4)), play(learner(**fields), range(4))
    panel.observe([row | {"outcome": 0} for time in range(4, 9) for row in outcomes(3, time)])
    with pytest.raises(ConflictError, match="retract"):
        panel.forecast(forecasts(3, 4))
    assert panel.retract_outcomes(after=3).model_dump() == {"retracted": 15, "reopened": 3 * (3 + 2 + 1)}
    assert_alike(play(panel, [4]), play(clean, [4]), 5)
    assert panel.retract_outcomes(series="s1", cutoff=2).retracted == 3
    assert [row.outcome for row in panel.forecasts(series="s1", cutoff=2).rows] == [None] * 3


def test_known_keys_are_refused_kept_or_amended(http):
    panel, clean = Panel(http, new_experts="add"), Panel(http, new_experts="add")
    panel.play(2, range(3)), clean.play(2, range(2))
    first, late = forecasts(2, 2), forecasts(2, 2, experts=THREE)
    actions = panel.actions(first)
    assert panel.actions([row | {"ets": float(np.float32(row["ets"]))} for row in first]) == actions
    refusal = panel.send([first[0] | {"ets": first[0]["ets"] * 1.0001}]).json()
    assert (refusal["status"], "=keep" in refusal["detail"], "=amend" in refusal["detail"]) == (409, True, True)

    mixed = [first[0], first[1] | {"ets": 0}, forecasts(2, 1)[0], forecasts(2, -1)[1], forecasts(3, 2)[-1]]
    kept = panel.send(mixed, on_conflict="keep").json()
    assert [row["result"] for row in kept["rows"]] == ["repeated", "kept", "outcome_known", "outcome_known", "served"]
    assert [row["action"] for row in kept["rows"][:2]] + [kept["rows"][3]["action"]] == [*actions[:2], None]
    assert kept["counts"] == {"served": 1, "amended": 0, "repeated": 1, "kept": 1, "outcome_known": 2}
    http.delete(f"{panel.path}/forecasts", params={"series": "s2"}).raise_for_status()

    amended = panel.send(late, on_conflict="amend", reason="A late model.", request_id="one").json()
    clean.tell(outcomes(2, 2))
    assert [row["action"] for row in amended["rows"]] == clean.actions(late)
    assert [row["action"] for row in panel.get("/forecasts", status="replaced")["rows"]] == actions
    assert (panel.actions(first), panel.get()["rounds_open"]) == (actions, clean.get()["rounds_open"])
    # A late retry undoes nothing, and a new request may go back to earlier predictions.
    assert panel.send(first, on_conflict="amend", request_id="two").json()["counts"]["amended"] == 6
    assert panel.send(late, on_conflict="amend", request_id="one").json() == amended
    assert panel.send(late, on_conflict="amend", request_id="three").json()["counts"]["amended"] == 6
    assert panel.play(2, [3, 4]) == clean.play(2, [3, 4])
    assert ("amend", "A late model.") in [(one["kind"], one["reason"]) for one in panel.get("/changes")["changes"]]


def test_a_late_retry_of_outcomes_or_of_a_repair_undoes_nothing(http):
    panel, key = Panel(http), {"series": "s0", "time": 1}
    panel.actions(forecasts(1, 0))
    told = [panel.tell([key | {"outcome": value}], request_id=name) for name, value in ("a1", "b2", "a1")]
    assert told == [counts(1), counts(revised=1), counts(1)]
    assert panel.get("/forecasts", time=1)["rows"][0]["outcome"] == 2
    assert http.put(f"{panel.path}/outcomes?request_id=a", json=[key | {"outcome": 3}]).status_code == 409
    for _ in range(2):
        assert http.delete(f"{panel.path}/forecasts?time=2&request_id=c").json()["voided"] == 1
        panel.actions(forecasts(1, 0)[1:])
    assert panel.get()["rounds_open"] == 2


@pytest.mark.parametrize("as_of", [None, 9])
def test_an_upload_changes_a_known_outcome_only_if_it_is_told_to(as_of):
    def table(cutoffs):
        rows = [row for cutoff in range(cutoffs) for row in forecasts(2, cutoff)]
        return [row | {"outcome": 10 if row["time"] <= cutoffs else None} for row in rows]

    panel = learner()
    panel.upload(table(3))
    panel.observe([{"series": "s0", "time": 1, "outcome": 12}], as_of=as_of)
    with pytest.raises(ConflictError, match=r"10\.0, but the session has 12\.0.*correct=true"):
        panel.upload(table(4))
    uploaded = panel.upload(table(4), correct=True, reason="The file is right.")
    assert (uploaded.rounds_corrected, uploaded.rounds_known) == (1, 18)
    assert (panel.forecasts(time=1).rows[0].outcome, changes(panel)) == (10, [("correct", "The file is right.")])


@pytest.mark.parametrize("stray", [forecasts(1, 2042, 1), forecasts(3, 2042)], ids=["a row", "a whole call"])
def test_a_cutoff_with_the_wrong_year_does_no_lasting_harm(stray):
    panel, clean = (play(learner(expire_after=2), range(2020, 2023)) for _ in range(2))
    panel.forecast(stray)
    assert panel.observe(outcomes(3, 2023)).new == (3 if len(stray) == 1 else 0)
    assert panel.void_forecasts(cutoff=2042).voided == len(stray)
    assert_alike(play(panel, [2023, 2024]), play(clean, [2023, 2024]), 2025)
    assert panel.describe().rounds_open == clean.describe().rounds_open


def test_a_series_that_is_discontinued_expires_and_expiry_can_be_patched():
    panel = play(play(learner(), range(2), series=2), range(2, 9), series=1)
    waiting = 3 + 2 + 1  # The rows of the series that goes on.
    assert panel.describe().rounds_open == waiting + 5
    assert panel.steer(expire_after=2).rounds_open == waiting
    assert {row.series for row in panel.forecasts(status="expired").rows} == {"s1"}


def test_a_retired_expert_s_predictions_are_left_out_and_the_record_says_why(http):
    panel, rows = Panel(http, THREE, algorithm="auto"), forecasts(1, 20, experts=THREE)
    for cutoff in range(20):
        panel.tell(outcomes(1, cutoff))
        panel.actions(forecasts(1, cutoff, experts=THREE))
    panel.actions([rows[0] | {"gbm": 1e9}, rows[1] | {"ets": None}])
    http.patch(panel.path, json={"bounds": {"ets": [0, 0]}}).raise_for_status()
    http.delete(f"{panel.path}/experts", params={"name": "best"}).raise_for_status()
    answer = panel.send(rows[2:]).json()
    assert (answer["left_out"], panel.send(rows[2:]).json()) == (["best"], answer)
    record = panel.get("/forecasts", cutoff=20)["rows"]
    reasons = [{"gbm": "benched"}, {"ets": "asleep"}, {"ets": "bounded", "best": "retired"}]
    assert [row["no_weight"] for row in record] == reasons
    assert (record[2]["prediction:gbm"], record[2]["prediction:best"]) == (rows[2]["gbm"], None)


@each_rule
def test_a_backfill_gives_the_weights_of_a_panel_that_always_had_the_expert(fields):
    four = [*THREE, "later"]
    panel, clean = learner(new_experts="add", **fields), learner(THREE, new_experts="add", **fields)
    play(play(clean, range(3), experts=THREE), range(3, 6), experts=four)
    play(panel, range(3))
    for cutoff in range(3, 6):
        panel.observe(outcomes(3, cutoff))
        panel.forecast([row | {"best": None} for row in forecasts(3, cutoff, experts=four)])
    before, past = panel.forecasts().rows, [row for c in range(6) for row in forecasts(3, c, experts=THREE)]
    with pytest.raises(ConflictError, match="only adds"):
        panel.upload([row | {"gbm": 0.5 + row["gbm"]} for row in past], backfill=True)
    assert panel.upload(past, backfill=True, reason="A better model.").backfilled == {"best": 54}
    record = panel.forecasts().rows
    assert [(row.action, row.predictions) for row in record] == [(row.action, row.predictions) for row in before]
    assert record[0].backfilled == {"best": past[0]["best"]}
    assert (panel.report().backfilled, changes(panel)[-1]) == ({"best": 54}, ("backfill", "A better model."))
    assert_alike(panel, clean, 6, experts=four)


@pytest.mark.slow
@each_rule
def test_pruning_keeps_the_totals_and_the_weights_and_what_is_kept_can_be_repaired(fields):
    panel, whole = play(learner(**fields), range(9)), play(learner(**fields), range(9))
    pruned = panel.prune(6, reason="Old.")
    assert (pruned.rounds_pruned, pruned.rounds_kept) == (3 * (1 + 2 + 3 * 3), 81 - 36)
    assert (min(row.time for row in panel.forecasts().rows), panel.report()) == (6, whole.report())
    assert panel.observe(outcomes(3, 5)).unchanged == 3
    assert panel.breakdown("cutoff").groups == whole.breakdown("cutoff", since=5).groups
    for reach_back in (
        lambda: panel.observe(outcomes(3, 5, wrong_at=[5])),
        lambda: panel.retract_outcomes(time=5),
        lambda: panel.void_forecasts(cutoff=1),
        lambda: panel.report(since=4),
        lambda: panel.upload(forecasts(3, 1, experts=THREE), backfill=True),
    ):
        with pytest.raises(ConflictError, match="before 6 has been pruned"):
            reach_back()
    for one in (panel, whole):
        one.observe(outcomes(3, 6, wrong_at=[6]))
        one.void_forecasts(cutoff=5, time=8)
    assert_alike(panel, whole, 9)
    assert panel.upload(forecasts(3, 7, experts=THREE), backfill=True).backfilled == {"best": 9}

    # Another rule learns only from what is kept, and the scores still cover everything.
    before = panel.report(), panel.breakdown("series"), panel.breakdown("horizon")
    panel.steer(algorithm="boa")
    assert (panel.report().loss, panel.report().guarantee.applies) == (pytest.approx(before[0].loss), False)
    assert panel.report().expert_losses == pytest.approx(before[0].expert_losses)
    for by, then in zip(("series", "horizon"), before[1:], strict=True):  # Another kernel has added them up.
        for group, old in zip(panel.breakdown(by).groups, then.groups, strict=True):
            assert (getattr(group, by), group.coverage) == (getattr(old, by), old.coverage)
            now, before_switch = (one.model_dump(exclude={"coverage", by}, exclude_none=True) for one in (group, old))
            assert now == pytest.approx(before_switch, 1e-12)


def test_reports_cover_some_cutoffs_and_mixed_units_do_not_swamp_the_summary(tmp_path):
    panel = play(learner(), range(7))
    rows = pl.DataFrame([row.model_dump() for row in panel.forecasts(status="settled").rows])
    error, mean = pl.col("action") - pl.col("outcome"), (pl.col("prediction:ets") + pl.col("prediction:gbm")) / 2
    sums = {
        "wape": error.abs().sum() / pl.col("outcome").abs().sum(),
        "ratio": (error**2).sum() / ((mean - pl.col("outcome")) ** 2).sum(),
    }
    by_cutoff = rows.group_by("cutoff").agg(**sums).sort("cutoff")
    groups = panel.breakdown("cutoff").groups
    assert [(one.cutoff, one.wape) for one in groups] == [(c, pytest.approx(wape)) for c, wape, _ in by_cutoff.rows()]
    for query, cutoffs in (({"since": 2, "until": 3}, [2, 3]), ({"last": 2}, [4, 5]), ({}, range(6))):
        some, measures = rows.filter(pl.col("cutoff").is_in(list(cutoffs))), panel.report(**query).metrics["panel"]
        assert (measures["rows"], measures["wape"]) == (len(some), pytest.approx(some.select(sums["wape"]).item()))
        ratios = some.group_by("series").agg(**sums)["ratio"]
        assert measures["over_series"]["relative_to_mean"] == pytest.approx(np.exp(ratios.log().mean()))
    assert [one.horizon for one in panel.breakdown("horizon", since=4).groups] == [1, 2]
    assert [one.series for one in panel.breakdown("series", search="S1").groups] == ["s1"]


@pytest.mark.slow
def test_a_series_own_weights_are_those_that_its_next_rows_get():
    panel = play(learner(learn_by="both", algorithm="boa"), range(6))
    own = panel.series_weights("s1").groups
    served = panel.forecast(forecasts(3, 6)[3:6], weights=True)
    assert [one.horizon for one in own] == [1, 2, 3]
    assert [one.weights for one in own] == [pytest.approx(row["weights"]) for row in served]
    assert own != panel.series_weights("s2").groups


@pytest.mark.parametrize("format", ["json", "csv", "parquet"])
def test_the_record_can_be_backtested_as_it_is(http, tmp_path, format):
    panel = Panel(http)
    panel.play(3, range(6))
    (file := tmp_path / f"record.{format}").write_bytes(http.get(f"{panel.path}/forecasts?format={format}").content)
    [result] = hedgerow.backtest(file, algorithm="mlpol").results
    assert result.weights == pytest.approx(panel.get()["weights"])


def test_a_far_cutoff_and_a_far_horizon_move_whole(http):
    panel = Panel(http)
    panel.play(1, [0, 1, 2**31, 2**31 + 1])
    panel.actions([{"series": "s0", "cutoff": 1, "time": 6601, "ets": 1, "gbm": 3}])
    panel.tell([{"series": "s0", "time": 6601, "outcome": 1}])
    assert [one["horizon"] for one in panel.get("/report", by="horizon")["groups"]] == [1, 6600]
    assert panel.copy().get("/report") | {"id": ""} == panel.get("/report") | {"id": ""}


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
def test_after_any_repairs_a_panel_is_what_its_log_says(http, seed):
    """Its import learns from the facts alone, where the panel has gone from checkpoint to checkpoint."""
    dice, series = random.Random(seed), (5, 140, 70, 130)[seed]
    panel, experts = Panel(http, new_experts="add", expire_after=4, **RULES[seed % 2]), EXPERTS

    for cutoff in range(24):
        panel.tell(dice.sample(outcomes(series, cutoff), series - 2))
        experts = THREE if cutoff == 9 else experts
        panel.actions(forecasts(series, cutoff, experts=experts))
        old, one = max(cutoff - dice.choice([0, 1, 2, 7]), 0), f"s{dice.randrange(series)}"
        repairs = [
            ("PUT", "outcomes", {}, [{"series": one, "time": old, "outcome": truth(1, 1)}]),
            ("POST", "forecasts", {"on_conflict": "amend"}, [row | {"ets": 9} for row in forecasts(3, old)]),
            ("DELETE", "forecasts", {"cutoff": old, "series": one}, None),
            ("DELETE", "outcomes", {"time": old}, None),
            ("DELETE", "history", {"before": old}, None),
        ]
        method, route, query, rows = dice.choice(repairs)
        answer = http.request(method, f"{panel.path}/{route}", params=query, json=rows)
        assert answer.is_success or "pruned" in answer.json()["type"], answer.text
    copy = panel.copy()
    assert copy.get() | {"id": ""} == panel.get() | {"id": ""}
    assert copy.get("/forecasts", series="s1") == panel.get("/forecasts", series="s1")
    assert copy.play(series, [24, 25]) == panel.play(series, [24, 25])


def with_outcomes(cutoffs):
    """The file of a job that has run so many times."""
    rows = [row for cutoff in range(cutoffs) for row in forecasts(3, cutoff)]
    return [row | {"outcome": 10 if row["time"] < cutoffs else None} for row in rows]


def test_the_same_table_corrects_and_backfills_again_if_the_panel_has_moved_on():
    panel = learner(algorithm="auto")
    panel.upload(with_outcomes(3))
    for _ in range(2):
        panel.observe([{"series": "s0", "time": 1, "outcome": 12}])
        first = panel.upload(with_outcomes(3), correct=True)
        assert (first.rounds_corrected, panel.forecasts(time=1).rows[0].outcome) == (1, 10)
        assert panel.upload(with_outcomes(3), correct=True) == first
    past = [row for cutoff in range(4) for row in forecasts(3, cutoff, experts=THREE)]
    assert [panel.upload(past, backfill=True).backfilled for _ in range(2)] == [{"best": 27}] * 2
    panel.forecast(forecasts(3, 3))
    assert panel.upload(past, backfill=True).backfilled == {"best": 9}
    assert panel.forecasts(cutoff=3).rows[0].backfilled == {"best": past[27]["best"]}


def test_a_backfill_leaves_out_the_time_in_which_the_expert_was_retired():
    panel, clean = learner(THREE, algorithm="auto"), learner(THREE, algorithm="auto")
    for one, experts in ((panel, EXPERTS), (clean, THREE)):
        play(one, range(2), experts=experts).retire_expert("best")
        play(one, range(2, 5)).add_expert("best")
        play(one, range(5, 7), experts=experts)
    past = [row for cutoff in range(7) for row in forecasts(3, cutoff, experts=THREE)]
    assert panel.upload(past, backfill=True).backfilled == {"best": 4 * 9}
    assert panel.forecasts(cutoff=3).rows[0].no_weight["best"] == "retired"
    assert_alike(panel, clean, 7, experts=THREE)


def test_a_file_brings_back_voided_rows_only_once_they_are_mended():
    panel, clean = learner(algorithm="auto"), learner(algorithm="auto")
    bad = [row | {"ets": 1e4} if row["cutoff"] == 3 else row for row in with_outcomes(4)]
    panel.upload(bad), clean.upload(with_outcomes(4))
    panel.void_forecasts(cutoff=3)
    assert (panel.upload(bad[9:]).rounds_known, panel.forecasts(cutoff=3).rows) == (27, [])
    assert panel.upload(with_outcomes(4)).rounds_known == 27
    assert panel.forecasts().rows == clean.forecasts().rows
    panel.upload(with_outcomes(5)), clean.upload(with_outcomes(5))
    assert_alike(panel, clean, 5)


def test_a_repair_that_selects_any_pruned_row_is_refused_whole():
    panel = play(play(learner(algorithm="auto"), range(2), series=4), range(2, 9))
    panel.prune(6)
    before = panel.describe()
    for selection in ({"cutoff": 1}, {"cutoff": 4}, {"cutoff": [4, 7]}, {"series": "s1"}, {"after": 4}):
        for repair in (panel.void_forecasts, panel.retract_outcomes):
            with pytest.raises(ConflictError, match="before 6 has been pruned"):
                repair(**selection)
    assert panel.describe() == before
    assert panel.void_forecasts(cutoff=4, after=5).voided == 3 * 2
    assert panel.void_forecasts(series="s3", cutoff=1).voided == 3  # It was discontinued, so they are still open.


def test_pruning_before_a_far_time_does_not_count_later_rows_as_pruned():
    panel = play(learner(algorithm="auto"), range(4))
    panel.prune(2042)
    play(panel, range(4, 7))
    assert panel.upload(forecasts(3, 5, experts=THREE), backfill=True).backfilled == {"best": 9}
    with pytest.raises(ConflictError, match="already been told"):
        panel.upload([{"series": "s0", "cutoff": 1, "time": 6, "ets": 1, "gbm": 2, "outcome": None}])
    with pytest.raises(ConflictError, match="pruned"):
        panel.upload(forecasts(3, 2, experts=THREE), backfill=True)


def test_voiding_a_wrong_year_teaches_the_outcomes_whose_rows_it_had_expired(http):
    panel, clean = (Panel(http, algorithm="auto", expire_after=2) for _ in range(2))
    panel.play(3, range(2020, 2023)), clean.play(3, range(2020, 2025))
    panel.actions(forecasts(3, 2042))
    assert panel.tell([row | {"outcome": 0} for row in outcomes(3, 2023)]) == counts(unmatched=3)
    panel.play(3, [2023, 2024])
    assert http.delete(f"{panel.path}/forecasts?cutoff=2042").json() == {"voided": 9, "settled": 0}
    assert {row["status"] for row in panel.get("/forecasts", time=2023)["rows"]} == {"settled"}
    expected = clean.play(3, [2025])
    assert panel.copy().play(3, [2025]) == panel.play(3, [2025]) == expected


def test_a_panel_with_no_rows_yet_takes_dates_in_its_queries():
    panel, day = learner(algorithm="auto"), "2027-01-01"
    assert (panel.prune(day).rounds_pruned, panel.void_forecasts(cutoff=day).voided) == (0, 0)
    assert (panel.retract_outcomes(after=day).retracted, panel.breakdown("cutoff", since=day).groups) == (0, [])


def test_a_panel_can_be_imported_after_pruning_between_a_voided_row_and_its_amendment(http):
    panel = Panel(http, algorithm="auto")
    panel.play(3, range(5)), panel.tell(outcomes(3, 5))
    assert panel.send([row | {"ets": 3} for row in forecasts(3, 4)], on_conflict="amend").json()["counts"]["amended"]
    http.delete(f"{panel.path}/forecasts?cutoff=4").raise_for_status()
    assert http.delete(f"{panel.path}/history?before=5").json()["rounds_kept"] == 3 * (2 + 1)
    assert panel.copy().get() | {"id": ""} == panel.get() | {"id": ""}


@pytest.mark.slow
def test_voided_rows_stay_void_when_the_panel_is_pruned_and_its_file_grows(http):
    panel, whole = Panel(http), Panel(http)
    for one in (panel, whole):
        http.post(f"{one.path}/history", json=with_outcomes(7)).raise_for_status()
        http.delete(f"{one.path}/forecasts?cutoff=5").raise_for_status()
    for cutoffs in (8, 9, 10):
        assert http.delete(f"{panel.path}/history?before={cutoffs - 2}").json()["rounds_pruned"]
        for one in (panel := panel.copy(), whole):
            http.post(f"{one.path}/history", json=with_outcomes(cutoffs)).raise_for_status()
        for field in ("weights", "rounds_open", "rounds_settled", "rounds_void"):
            assert panel.get()[field] == whole.get()[field]
        switched = http.patch(panel.copy().path, json={"algorithm": "auto"}).raise_for_status().json()
        assert switched["rounds_open"] == whole.get()["rounds_open"]


def test_cutoffs_are_searched_as_they_are_written():
    panel, days = learner(algorithm="auto"), ["2027-01-30", "2027-01-31", "2027-02-01", "2027-02-02"]
    panel.upload(
        [{"cutoff": cutoff, "time": time, "ets": 1, "gbm": 3, "outcome": 1.5} for cutoff, time in pairwise(days)]
    )
    assert [one.cutoff for one in panel.breakdown("cutoff", search="2027-01").groups] == days[:2]


@pytest.mark.slow
def test_an_import_answers_with_the_weights_of_all_series(http):
    panel = Panel(http, learn_by="both")
    panel.play(131, range(3)), panel.tell(outcomes(2, 3))
    export, copy = http.get(f"{panel.path}/export").content, f"{panel.path.split('/')[-1]}-copy"
    imported = http.post("/v1/sessions/import", params={"id": copy}, content=export).json()
    assert imported["weights"] == pytest.approx(panel.get()["weights"])
