"""Formats, files as people save them, and sizes."""

import gzip
import json
import math
import subprocess
import sys
from datetime import UTC, date, datetime

import duckdb
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from hedgerow import limits
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables import files, read_tables

CSV = "time,é,b,outcome\n2024-01-30,1.234,,3\n2024-01-31,0.1,-5,\n"
COLUMNS = {
    "time": [datetime(2024, 1, 30), datetime(2024, 1, 31)],
    "é": [1.234, 0.1],
    "b": [None, -5.0],
    "outcome": [3, None],
}
FRAME = pd.DataFrame(COLUMNS)
LONG = pl.DataFrame(COLUMNS).unpivot(index=["time", "outcome"], variable_name="expert", value_name="prediction")


@pytest.fixture
def path(tmp_path):
    """No suffix, and a name that as a pattern would match its neighbour."""
    (tmp_path / "upload1").write_text("a,outcome\n1,2\n")
    return tmp_path / "upload[1]*"


def read(path, **options):
    (table,), reading = read_tables(path, TableOptions(**options))
    return table, reading


def assert_is_the_sample(table):
    assert (table.experts, table.ids, table.known) == (["b", "é"], ["2024-01-30", "2024-01-31"], 1)
    assert_array_equal(table.predictions[:, 0], [[math.nan, 1.234], [-5, 0.1]])
    assert_array_equal(table.outcomes[:, 0], [3, math.nan])


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


WRITERS = {
    "csv": lambda file: FRAME.to_csv(file),
    "csv gzip": lambda file: file.write(gzip.compress(CSV.encode())),
    "csv long": LONG.write_csv,
    "tsv": lambda file: FRAME.set_index("time").rename_axis(None).to_csv(file, sep="\t"),
    "xlsx": lambda file: FRAME.to_excel(file, index=False),
    "parquet": pl.DataFrame(COLUMNS).write_parquet,
    "parquet NaN": pl.DataFrame(COLUMNS).cast({"time": pl.Date}).fill_null(math.nan).write_parquet,
    "parquet long": LONG.cast({"expert": pl.Categorical}).write_parquet,
    "json records": pl.DataFrame(COLUMNS).write_json,
    "json lines": LONG.write_ndjson,
    "json columns": lambda file: FRAME.to_json(file, date_format="iso"),
    "json epoch index": lambda file: FRAME.drop(columns="time").set_axis([1706572800000, 1706659200000]).to_json(file),
    "json lists": lambda file: file.write(json.dumps({**COLUMNS, "time": ["2024-01-30", "2024-01-31"]}).encode()),
    "json sparse": lambda file: file.write(
        '{"time":"2024-01-30","é":1.234,"outcome":3}\n{"b":-5,"é":0.1,"time":"2024-01-31"}'.encode()
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_formats_agree(path, kind):
    with path.open("wb") as file:
        WRITERS[kind](file)
    table, reading = read(path)
    assert_is_the_sample(table)
    assert reading.format == kind.split()[0]


@pytest.mark.parametrize("kind", ["csv gzip", "xlsx", "parquet", "json records", "json columns"])
def test_truncated_files_are_refused(path, kind):
    with path.open("wb") as file:
        WRITERS[kind](file)
        file.truncate(file.tell() - 12)
    with pytest.raises(InvalidError):
        read(path)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("\ufeff" + CSV.replace("\n", "\r\n"), [2, 3]),
        (CSV.replace("\n", "\r").strip(), [2, 3]),
        ("\n" + CSV.replace("\n", "\n\n\n"), [5, 8]),
        ("Load, by day\nDate,2024-02-01\n\n" + CSV + ",,,\n", [5, 6]),
        ("sep=;\n" + CSV.replace(",", ";").replace(".", ","), [3, 4]),
        (CSV.replace(",", " , ").replace("time", "TIME").replace("é", "e\u0301"), [2, 3]),
        (CSV.replace("\n", ",\n"), [2, 3]),
        ('time,é,b,outcome,notes\n2024-01-30,1.234,"",3,"a;\n\n""b"", c"\n2024-01-31,0.1,-5,,\n', [2, 3]),
    ],
)
def test_text_as_people_save_it(path, text, lines):
    path.write_bytes(text.encode())
    table, _ = read(path)
    assert_is_the_sample(table)
    assert table.lines.tolist() == lines


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.encode("cp1252"), "UTF-8"),
        (CSV.encode("utf-16"), "UTF-8"),
        (b"[]", "no records"),
        (b"[[1, 2], [3, 4]]", "array of records"),
        (b'{"a": [1, 2], "outcome": [1]}', "equally long"),
        (b'{"a": {"0": 1, "1": 2}, "outcome": {"1": 1, "0": 2}}', "equally long"),
        (b'[{"a": 1, "outcome": 2}, {"a": NaN, "outcome": 2}]', "Row 2, column 'a'"),
        (b'[{"a": 1, "outcome": 2}, {"a": true, "outcome": 2}]', "Row 2, column 'a'"),
        (b'[{"a": 1, "a": 3, "outcome": 2}]', "(?i)duplicate"),
    ],
)
def test_unreadable_files(path, content, message):
    path.write_bytes(content)
    with pytest.raises(InvalidError, match=message):
        read(path)


def test_workbook_with_notes_an_offset_table_and_numbers_as_text(path):
    rows = [
        [],
        [None, "time", "é", "b", "outcome"],
        [None, date(2024, 1, 30), 1.234, "#N/A", 3],
        [None, "2024-01-31", "0,1", -5],
    ]
    write_workbook(path, notes=[["Made by", "us"], ["on", "Monday"]], data=rows)
    table, _ = read(path)
    assert_is_the_sample(table)
    assert table.lines.tolist() == [3, 4]


def test_workbook_with_two_tables(path):
    write_workbook(path, x=[["a", "outcome"], [1, 2]], y=[["a", "outcome"], [3, 4], ["#REF!", 5]])
    assert read(path, sheet="x")[0].outcomes.tolist() == [[2]]
    for sheet, message in [(None, "'x', 'y'.*`sheet`"), ("z", "no sheet 'z'"), ("y", "Row 3.*#REF!")]:
        with pytest.raises(InvalidError, match=message):
            read(path, sheet=sheet)


def test_a_stored_nan_is_a_gap_though_the_file_s_statistics_hide_it(path):
    pl.DataFrame({"a": [1.0, math.nan]}).write_parquet(path)
    with files.open_grid(path, TableOptions()) as grid:
        assert grid.words([0])[1] == ["", "1.0"]


def test_parquet_keeps_names_that_differ_in_case_and_gaps_among_labels(path):
    pl.DataFrame({"a": [1.0, math.nan], "A": [False, True], "outcome": [1.0, math.nan]}).write_parquet(path)
    table, _ = read(path)
    assert (table.task, table.experts, table.known) == ("vote", ["A", "a"], 1)
    assert_array_equal(table.predictions[:, 0], [[0, 1], [1, math.nan]])


def test_parquet_without_a_zone_needs_one_for_blocks(tmp_path):
    path, time = tmp_path / "upload", datetime(2024, 1, 1, 23, tzinfo=UTC).isoformat()
    duckdb.sql(f"SELECT TIMESTAMPTZ '{time}' AS time, 1.5 AS a, 2 AS outcome").write_parquet(str(path))
    with pytest.raises(InvalidError, match="`timezone`"):
        read(path, block="1d")
    assert read(path, block="1d", timezone="Europe/Berlin")[0].ids == ["2024-01-02"]


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "json records", "json columns"])
def test_too_many_cells(path, kind, monkeypatch):
    with path.open("wb") as file:
        WRITERS[kind](file)
    monkeypatch.setattr(limits, "TABLE_CELLS", 7)
    with pytest.raises(TooLargeError, match="7 cells"):
        read(path)


@pytest.mark.parametrize("kind", ["gzip", "xlsx", "parquet"])
def test_unpacked_size_is_limited(path, kind, monkeypatch):
    frame = pl.DataFrame({"a": 1.5, "outcome": 2.5, "notes": ["x" * 30_000 + "y" * n for n in range(10)]})
    if kind == "gzip":
        path.write_bytes(gzip.compress(frame.write_csv().encode()))
    elif kind == "xlsx":
        write_workbook(path, data=[frame.columns, *frame.rows()])
    else:
        frame.write_parquet(path, statistics=False)
    assert path.stat().st_size < 100_000
    monkeypatch.setattr(limits, "UPLOAD_BYTES", 100_000)
    with pytest.raises(TooLargeError, match="100,000 bytes"):
        read(path)


def test_stray_cell_in_a_sheets_far_corner(path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "x"
    book.save(path)
    with pytest.raises(TooLargeError, match="1,048,576 rows"):
        read(path)


def test_csv_loads_only_what_it_needs(path):
    path.write_text(CSV, encoding="utf-8")
    code = """
import pathlib, sys
from hedgerow.contract.tables import TableOptions
from hedgerow.history.tables import files, read_tables
assert "duckdb" not in sys.modules
read_tables(pathlib.Path(sys.argv[1]), TableOptions())
print(sorted({"duckdb", "pandas", "polars", "pyarrow", "python_calamine"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "['duckdb']\n"


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16", "utf-8"])
def test_the_encoding_is_handed_to_the_decoder(path, encoding):
    path.write_bytes(CSV.encode(encoding))
    assert_is_the_sample(read(path, encoding=encoding)[0])
    for wrong in ("ascii", "klingon", "hex", "\0"):
        with pytest.raises(InvalidError, match="`encoding`"):
            read(path, encoding=wrong)


@pytest.mark.parametrize(("cell", "mark"), [("NaN", "nan"), ("-", "-"), ("-999.0", "-999"), ("it's", "it's")])
def test_marks_for_missing_values(path, cell, mark):
    path.write_text(CSV.replace(",,", f",{cell},").replace("-5,", f"-5,{cell}"), encoding="utf-8")
    assert_is_the_sample(read(path, missing=mark)[0])


def test_separators_at_the_end_of_a_late_row(path):
    path.write_text("a,outcome\n" + "1.5,2\n" * 80 + "3,4,,,\n")
    assert read(path)[0].outcomes[-1] == 4


@pytest.mark.parametrize(
    ("units", "foot"),
    [
        ([",MW,m3/s,MW"], []),
        ([], ["Total,1.334,-5,3"]),
        ([], ["Mean,0.667,-5,3", "", "Source: our meters, 2024, all of them, as read, by us", "(2 rows)"]),
        (["day,[MW],[MW],[MW]"], ["Rows:,2"]),
    ],
)
def test_units_totals_and_notes_are_passed_over_and_listed(path, units, foot):
    header, *rows = CSV.splitlines()
    lines = [header, *units, *rows, *foot]
    path.write_text("\n".join(lines), encoding="utf-8")
    table, reading = read(path)
    assert_is_the_sample(table)
    assert list(reading.passed_over) == [str(lines.index(line) + 1) for line in units + foot if line]


def test_sums_are_known_without_a_label_and_a_series_may_be_called_total(path):
    path.write_text("a,outcome\n" + "1.5,2\n" * 8 + "12,16\n")
    assert read(path)[1].passed_over == {"10": "12 16"}
    for first, times in [("item_1", ("2027-01-01", "2027-01-02")), ("item_1", (1, 2)), ("7", (1, 2))]:
        rows = [f"{name},{time},1.5,2\n" for name in (first, "Total") for time in times]
        path.write_text("series,time,a,outcome\n" + "".join(rows))
        assert [len(table.ids) for table in read_tables(path, TableOptions())[0]] == [2, 2]


@pytest.mark.parametrize("left", [[], [None]])
def test_a_formula_without_a_saved_value_is_no_sleeper(path, left):
    rows = [["a", "outcome", "b"], [1.5, 2, 3], [1.5, 2, "=A3*2"]]
    write_workbook(path, notes=[["=1+1"]], data=[left + row for row in rows])
    with pytest.raises(InvalidError, match="Row 3, column 'b': the formula has no saved value"):
        read(path)
    assert read(path, ignore="b")[0].experts == ["a"]


def test_a_last_row_of_unsaved_formulas_is_noticed(path):
    write_workbook(path, data=[["a", "outcome"], [1.5, 2], ["=A2", "=B2"]])
    with pytest.raises(InvalidError, match="no saved value"):
        read(path)


def test_the_reader_takes_half_of_what_the_database_finds_available(monkeypatch):
    """DuckDB derives its own limit from the container's, for which a setting stands in here."""
    monkeypatch.setitem(files.DUCKDB_SETTINGS, "memory_limit", "400MiB")
    monkeypatch.setattr(files, "IDLE_DATABASES", [])
    with files.connect() as (db, _):
        assert db.execute("SELECT current_setting('memory_limit')").fetchall() == [("200.0 MiB",)]


@pytest.mark.parametrize("format", ["csv", "parquet", "json", "ndjson"])
def test_a_database_serves_again_and_keeps_nothing_of_the_last_table(path, monkeypatch, format):
    getattr(pl.DataFrame({"series": ["x"], "a": [1.5], "outcome": [2.5]}), f"write_{format}")(path)
    read(path)
    monkeypatch.setattr(duckdb, "connect", None)
    read(path)
    with files.connect() as (db, _):
        for kind in ("tables", "views", "types"):
            assert db.execute(f"FROM duckdb_{kind}() WHERE NOT internal").fetchall() == []


def test_text_numbers_keep_their_rows_across_parquets_row_groups(tmp_path):
    numbers = [row + 0.5 for row in range(9_000)]
    frame = pl.DataFrame({"a": list(map(str, numbers)), "outcome": numbers})
    frame.write_parquet(tmp_path / "upload", row_group_size=2_056)
    assert read(tmp_path / "upload")[0].predictions[:, 0, 0].tolist() == numbers
