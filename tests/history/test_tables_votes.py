"""Long tables of votes, as crowdsourcing tools and benchmarks of language models write them."""

import pandas as pd
import pytest

from hedgerow import Client, backtest
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables import read_tables

TRUTHS = ["cat", "dog", "dog", "cat"]
VOTES = ["cat cat dog", "dog cat dog", "cat cat dog", "cat cat cat"]  # The majority errs on the third item only.


def votes(items, item="task", voter="worker"):
    rows = [
        (name, *vote) for name, own in zip(items, VOTES, strict=True) for vote in zip("abc", own.split(), strict=True)
    ]
    return pd.DataFrame(rows, columns=[item, voter, "label"]).assign(gold=[truth for truth in TRUTHS for _ in "abc"])


def majority(table, **options):
    return backtest(table, algorithm="auto", **options).results[0].versus_rivals.scores["majority"]


@pytest.mark.parametrize(
    "items",
    [
        [f"https://example.org/{name}.jpg" for name in ("a/b", "a+b", "a b", "a?b")],
        [start + " is it?" * 30 for start in ("What", "Who", "Where", "Why")],
        ["猫", "犬", "狗", "貓"],
    ],
)
def test_any_text_names_an_item(server, items):
    assert majority(votes(items)) == 0.25
    with Client(server.url) as client:
        session = client.create("vote", list("abc"), labels=["cat", "dog"]).id
        client.upload(session, votes(items)[:6])
        grown = client.upload(session, votes(items))
        assert (grown.rounds_known, grown.rounds_settled) == (2, 2)


def test_a_record_keeps_the_ids_that_a_table_was_given(tmp_path):
    (path := tmp_path / "record.csv").write_text("round,prediction:a,prediction:b,outcome\nimg+1,1,2,3\nx@2,1,2,3\n")
    [table], _ = read_tables(path, TableOptions())
    assert table.ids == ["img+1", "x@2"]


def test_an_item_needs_a_name():
    with pytest.raises(InvalidError, match="names no round"):
        majority(votes(["p", "", "r", "s"]))


def test_ids_name_items_and_voters():
    assert majority(votes("pqrs", "question_id", "annotator_id").assign(question="Which")) == 0.25


def test_a_file_of_truths_has_the_usual_names_and_must_match(tmp_path):
    table, truth = votes([1, 2, 3, 4]).drop(columns="gold"), tmp_path / "truth.csv"
    pd.DataFrame({"task": [1, 2, 3, 4], "true_label": TRUTHS}).to_csv(truth)
    assert majority(table, outcomes=truth) == 0.25
    pd.DataFrame({"task": [1.0, 2.0, 3.0, 4.0], "true_label": TRUTHS}).to_csv(truth)
    with pytest.raises(InvalidError, match=r"'1\.0'.*not of '1'"):
        majority(table, outcomes=truth)
