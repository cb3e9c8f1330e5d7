import json
import zipfile

import numpy as np
import polars as pl
import pytest

from hedgerow import limits
from hedgerow.contract.frames import zip_models
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables import Answers, last_values, read_forecasts, read_outcomes, write_answer
from tests.panels.hubs import FIRST_ROUND, HEADER, LEVELS, MODELS, WEEK, truth, write_hub


@pytest.fixture
def hub(tmp_path):
    return write_hub(tmp_path / "hub [1]")


def read(path, layout=None, **options):
    return read_forecasts(path, TableOptions(**options), layout=layout)


def test_a_folder_its_zip_and_one_table_read_alike(hub, tmp_path):
    forecasts = read(hub)
    assert (forecasts.experts, forecasts.levels) == (sorted(MODELS), LEVELS)
    assert forecasts.series_names == ["01/flu hosp", "US/flu hosp"]
    assert forecasts.calendar.spell(np.unique(forecasts.cutoffs)) == ["2026-09-26", "2026-10-03", "2026-10-10"]
    assert forecasts.horizons.tolist() == [1, 2] * 6
    assert forecasts.predictions[0, 1] == pytest.approx([101, 130, 98])
    assert sum(forecasts.reading.skipped.values()) == 18

    files = sorted(hub.rglob("2*"))
    tables = [
        pl.read_parquet(f.read_bytes()) if f.suffix == ".parquet" else pl.read_csv(f.read_bytes(), infer_schema=False)
        for f in files
    ]
    named = [
        t.select(HEADER).cast(str).with_columns(model_id=pl.lit(f.parent.name))
        for t, f in zip(tables, files, strict=True)
    ]
    pl.concat(named).write_csv(tmp_path / "all.csv")
    for path in (hub / "model-output", zip_models(hub, tmp_path / "zip", None), tmp_path / "all.csv"):
        np.testing.assert_array_equal(read(path).predictions, forecasts.predictions)


def test_the_truth_needs_no_target_and_is_scored_in_its_last_vintage(hub):
    forecasts = read(hub)
    values = last_values(forecasts, read_outcomes(hub / "truth.csv", TableOptions(), forecasts.layout))
    assert values[:2].tolist() == [truth("01", FIRST_ROUND), truth("01", FIRST_ROUND + WEEK)]


def test_oracle_output_gives_only_the_rows_of_counts(hub):
    forecasts = read(hub)
    (hub / "oracle.csv").write_text(
        "location,target_end_date,target,output_type,output_type_id,oracle_value\n"
        "01,2026-10-03,flu hosp,quantile,NA,77\n01,2026-10-03,flu hosp,mean,NA,77\n01,2026-10-03,flu hosp,cdf,50,0\n"
    )
    assert read_outcomes(hub / "oracle.csv", TableOptions(), forecasts.layout).values.tolist() == [77]


def test_the_cutoff_is_the_period_before_the_first_horizon(tmp_path):
    hub = write_hub(tmp_path / "early", 1, (-1, 0, 1))
    assert read(hub).calendar.spell_one(read(hub).cutoffs[0]) == "2026-09-19"
    later = read(hub, first_horizon=0)
    assert (later.calendar.spell_one(later.cutoffs[0]), later.hub_horizons.tolist()) == ("2026-09-26", [0, 1] * 2)
    assert read(hub, later.layout).horizons.tolist() == [1, 2] * 2
    assert read(hub, cutoff="reference_date").hub_horizons.tolist() == [1, 1]
    # Horizons that start late must not move the cutoff past the day on which the forecast was made.
    far = read(write_hub(tmp_path / "far", 1, (2, 4)))
    assert (far.calendar.spell_one(far.cutoffs[0]), far.horizons.tolist()) == ("2026-10-03", [2, 4] * 2)


@pytest.mark.parametrize("format", ["hubverse", "hubverse-parquet"])
def test_a_model_s_own_forecasts_come_out_as_its_submission(hub, tmp_path, format):
    forecasts = read(hub, round="2026-10-10", ignore=["team-low"])
    assert forecasts.experts == ["lab-near", "team-high"]
    write_answer(forecasts, Answers(actions=forecasts.predictions[:, :, 0], levels=LEVELS), tmp_path / "out", format)
    written = (
        pl.read_csv(tmp_path / "out", infer_schema=False) if format == "hubverse" else pl.read_parquet(tmp_path / "out")
    )
    own = pl.read_csv(hub / "model-output/lab-near/2026-10-10-lab-near.csv", infer_schema=False, glob=False)
    assert written.cast(str).equals(own.filter(target="flu hosp"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda lines: [*lines, lines[1]], r"Row 16 of 2026-10-10-team-high.csv: .* in row 2 of 2026-10-10-team-high"),
        (lambda lines: [lines[0], lines[1] + "x"], "Row 2 of 2026-10-10-team-high.csv, column 'value'"),
        (lambda lines: [lines[0], lines[1].replace("2026-10-10", "soon")], "Row 2 of 2026-10-10-team-high.csv.*soon"),
        (lambda lines: ["date,value", "1,2"], "team-high.csv' is not a hub's model output"),
        (lambda lines: [lines[0], lines[1] + ",1,2"], "cannot be read"),
    ],
)
def test_a_fault_names_its_file(hub, spoil, message):
    file = hub / "model-output/team-high/2026-10-10-team-high.csv"
    file.write_text("\n".join(spoil(file.read_text().splitlines())))
    with pytest.raises(InvalidError, match=message):
        read(hub)


def test_a_zip_file_s_paths_lead_nowhere(hub, tmp_path):
    text = (hub / "model-output/lab-near/2026-10-03-lab-near.csv").read_text()
    with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
        archive.writestr(f"{tmp_path}/2026-10-03-o'brien-model.csv", text)
    assert read(tmp_path / "zip").experts == ["o'brien-model"]
    assert not list(tmp_path.glob("*.csv"))


@pytest.mark.parametrize("limit", ["HUB_FILES", "HUB_ROWS", "UPLOAD_BYTES"])
def test_limits(hub, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(TooLargeError):
        read(hub)


def test_the_truth_may_come_before_the_first_forecasts(hub):
    first = read_outcomes(hub / "truth.csv", TableOptions())
    forecasts = read(hub, first.layout)
    assert read_outcomes(hub / "truth.csv", TableOptions(), forecasts.layout).series_names == forecasts.series_names


def rewrite(hub, change):
    for file in hub.glob("model-output/*/*.csv"):
        file.write_text(change(file.read_text()))


def test_a_bad_file_is_left_out_as_its_refusal_says(hub):
    (hub / "model-output/team-high/2026-10-10-team-high.csv").write_text("date,value\n1,2\n")
    with pytest.raises(InvalidError, match="list 'team-high' in `ignore`"):
        read(hub)
    assert read(hub, ignore="team-high").experts == ["lab-near", "team-low"]


def test_a_codec_is_no_part_of_a_model_s_name(hub):
    for file in list(hub.glob("model-output/*/*.parquet")):
        file.rename(file.with_suffix(".gz.parquet"))
    assert read(hub).experts == sorted(MODELS)
    assert read(hub, ignore="team-low").experts == ["lab-near", "team-high"]


@pytest.mark.parametrize(
    "names",
    [
        {"target_end_date": "target_date"},
        {"reference_date": "forecast_date", "output_type,output_type_id": "type,quantile"},
    ],
)
def test_other_names_for_a_hub_s_columns(hub, names):
    usual = read(hub, ignore="team-low")
    for old, new in names.items():
        rewrite(hub, lambda text, old=old, new=new: text.replace(old, new))
    renamed = read(hub, ignore="team-low")
    assert (renamed.series_names, renamed.reading.horizons) == (usual.series_names, [0, 1])
    np.testing.assert_array_equal([renamed.times, renamed.cutoffs], [usual.times, usual.cutoffs])


def test_an_oracle_s_as_of_is_only_its_provenance_and_its_folder_may_be_partitioned(hub, tmp_path):
    forecasts, part = read(hub), tmp_path / "oracle-output" / "target=flu%20hosp"
    part.mkdir(parents=True)
    rows = {"location": "01", "target_end_date": FIRST_ROUND, "oracle_value": 77, "as_of": FIRST_ROUND + 50 * WEEK}
    pl.DataFrame([rows]).write_parquet(part / "part-0.parquet")
    for path in (part.parent, zip_models(part.parent, tmp_path / "zip", None)):
        oracle = read_outcomes(path, TableOptions(), forecasts.layout)
        assert (oracle.series_names, oracle.values.tolist(), oracle.as_of) == (["01/flu hosp"], [77], None)


def test_a_round_that_had_no_new_data_replaces_the_one_before(tmp_path):
    header = "origin_date,horizon,target_end_date,output_type,output_type_id,value\n"
    for day, value in (("2027-01-04", 5), ("2027-01-11", 6)):
        (tmp_path / f"{day}-our-model.csv").write_text(header + f"{day},1,2027-01-16,mean,NA,{value}\n")
    forecasts = read(tmp_path, period="2w")
    assert forecasts.predictions.ravel().tolist() == [6]
    assert forecasts.reading.skipped == {"a later round forecast it from the same data": 1}


def test_a_parquet_submission_has_the_hub_s_types_and_real_nulls(tmp_path):
    (tmp_path / "hub-config").mkdir()
    (model := tmp_path / "model-output" / "our-model").mkdir(parents=True)
    header = "origin_date,horizon,target_end_date,zone,age,output_type,output_type_id,value\n"
    (model / "2027-01-02-our-model.csv").write_text(header + "2027-01-02,1,2027-01-09,7,NA,median,NA,5\n")

    def submission():
        write_answer(read(zip_models(tmp_path, tmp_path / "zip", None)), answers, tmp_path / "out", "hubverse-parquet")
        return pl.read_parquet(tmp_path / "out")

    answers, text = Answers(actions=np.array([[5.7]])), pl.String
    assert submission().dtypes == [pl.Date, pl.Int32, pl.Date, text, text, text, text, pl.Float64]
    task = {
        "task_ids": {"zone": {"required": None, "optional": [7, 8]}, "age": {"optional": ["NA", "0-4"]}},
        "output_type": {"median": {"output_type_id": {"required": None}, "value": {"type": "integer"}}},
    }
    config = {"rounds": [{"model_tasks": [task]}], "output_type_id_datatype": "double"}
    (tmp_path / "hub-config/tasks.json").write_text(json.dumps(config))
    assert submission().dtypes[3:] == [pl.Int32, text, text, pl.Float64, pl.Int32]
    assert submission().row(0)[3:] == (7, None, "median", None, 6)


def test_the_advice_on_a_published_horizon_works_in_a_running_panel(tmp_path):
    hub = write_hub(tmp_path / "early", 1, (-1, 0, 1))
    first = read(hub)
    assert "set `first_horizon` to 0" in first.advice_on_known(0)
    later = read(hub, first.layout, first_horizon=0)
    assert (later.reading.horizons, later.horizons.tolist()) == ([0, 1], [2, 3] * 2)


def test_a_mistyped_output_type_is_refused_and_not_skipped():
    header = "model_id,reference_date,horizon,target_end_date,output_type,output_type_id,value\n"
    kinds = {0.1: "quantile", 0.5: "Quantile", 0.9: "quantile"}
    rows = "".join(f"a,2027-01-02,1,2027-01-09,{kind},{level},5\n" for level, kind in kinds.items())
    with pytest.raises(InvalidError, match=r"Row 3, column 'output_type': 'Quantile' is spelled 'quantile'"):
        read_forecasts((header + rows).encode(), TableOptions())


def test_a_hub_s_table_may_have_its_header_in_title_case():
    header = "model_id,reference_date,horizon,target_end_date,location,output_type,output_type_id,value\n"
    rows = "".join(f"a,2027-01-02,1,2027-01-09,US,quantile,{level},{9 * level}\n" for level in (0.1, 0.5, 0.9))
    usual, titled = (read((names + rows).encode()) for names in (header, header.replace("_", " ").title()))
    assert (titled.series_names, titled.reading.horizons) == (["US"], [1])
    np.testing.assert_array_equal(titled.predictions, usual.predictions)
