import gzip
from datetime import UTC, datetime

import polars as pl
import pytest

from harness import InputError
from harness.files.tables import read_table

CLEAN = "name,date,user_score\nalpha,2024-03-14,1234.5\nbeta,2024-03-01,-2\n"
EXPECTED = [
    ("alpha", datetime(2024, 3, 14, tzinfo=UTC), 1234.5),
    ("beta", datetime(2024, 3, 1, tzinfo=UTC), -2),
]


def read(path):
    rows = read_table(path, ["name", "date", "user_score"])
    return [(row.label("name"), row.moment("date"), row.number("user_score")) for row in rows]


def saved(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n") + ",,,\n \n",
        "Export, all teams\n\nname,Weekly\n" + CLEAN,
        "sep=;\nNAME;Date ;User Score\nalpha;14.03.2024;1.234,5\n\nbeta;01.03.2024;(2)\n",
        'userScore,date,name\n"1,234.5",3/14/2024,alpha\n\u22122,3/1/2024, beta\n',
        "name,date,user_score\nalpha,14/03/2024,1.2345E+03\nbeta,01/03/2024,2-\n",
        "name,date,user_score\nalpha,14 Mar 2024,123450%\nbeta,45352,-2.0\n",
        "name,date,user_score\nalpha,1710374400000,1234.5\nbeta,2024-03-01T05:30+0530,-2\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(saved(tmp_path, text)) == EXPECTED


def test_other_containers_read_the_same(tmp_path):
    frame = pl.read_csv(CLEAN.encode(), try_parse_dates=True)
    frame.write_parquet(tmp_path / "t.parquet")
    frame.write_ndjson(tmp_path / "t.jsonl")
    frame.write_json(tmp_path / "t.json")
    (tmp_path / "t.CSV.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert [read(path) for path in tmp_path.iterdir()] == [EXPECTED] * 4


def test_the_rest_of_a_column_settles_a_number_with_two_readings(tmp_path):
    def scores(*cells):
        text = "name;user_score\n" + "".join(f"x;{cell}\n" for cell in cells)
        return [row.number("user_score") for row in read_table(saved(tmp_path, text), ["name"])]

    assert scores("1,234", "0,5") == [1.234, 0.5]
    assert scores("1,234", "0.5") == [1234, 0.5]
    assert scores("1.234", "0,5") == [1234, 0.5]
    assert scores("1.234", "n/a", "") == [1.234, None, None]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,01/02/2024,1", ":2: date: '01/02/2024' could have day or month first"),
        ("a,March,1", ":2: date: 'March' is not a date"),
        ("a,1 Mar 2024 10:00 CST,1", "is not a date"),
        ('a,2024-03-01,"1,234"', ":2: user_score: '1,234' could be 1.234 or 1234"),
        ("a,2024-03-01,inf", "not a finite number"),
        ("a,2024-03-01,about 3", "not a finite number"),
        ("a,2024-03-01,1,5", ":2: more cells than the header"),
        ('"a,2024-03-01,1\nb,2024-03-01,1', ":2: a quote is out of place"),
        ("", "has no rows"),
    ],
)
def test_a_doubtful_row_is_named(tmp_path, row, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(tmp_path, f"name,date,user_score\n{row}\n"))


def test_a_missing_column_and_another_encoding_are_named(tmp_path):
    with pytest.raises(InputError, match="no column user_score; it has: name, date"):
        read(saved(tmp_path, "name,date\na,2024-03-01\n"))
    (tmp_path / "old.json").write_bytes(CLEAN.replace("alpha", "é").encode("cp1252"))
    with pytest.raises(InputError, match="save it as UTF-8"):
        read(tmp_path / "old.json")


def test_a_row_is_placed_at_its_first_line(tmp_path):
    path = saved(tmp_path, 'Title\nname,note\na,"two\nlines"\n\nb,x\n')
    assert [row.place for row in read_table(path, ["name"])] == [f"{path}:3", f"{path}:6"]
