from datetime import UTC, datetime

import numpy as np
import openpyxl
import pytest

import harness
from harness.logs.conversations import read_conversations
from tests.judge_trust.sheets import filled, save_sheet
from tests.logs.tracing import assistant, user
from tests.support.runs import make_results, write_run

ROWS = [["Chat ID", "Role", "Content"], [7, "user", "Un café – 5 €?"], [7, "assistant", 12]]
MESSAGES = [user("Un café – 5 €?"), assistant("12")]


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def save_text(path, rows, encoding="utf-8"):
    path.write_bytes("".join("\t".join(map(str, row)) + "\r\n" for row in rows).encode(encoding))
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["log.csv", "log.txt"])
def test_text_in_any_of_excels_encodings_reads_the_same(tmp_path, name, encoding):
    [found] = read_conversations(save_text(tmp_path / name, ROWS, encoding))
    assert (found.id, found.messages) == ("7", MESSAGES)


@pytest.mark.parametrize("text", ["A∩B ⊆ {x|x≤2}", "Ã©", "é\x1b[0m", "−2", "plain"])
def test_odd_utf_8_is_never_taken_for_another_encoding(tmp_path, text, capsys):
    [found] = read_conversations(save_text(tmp_path / "log.csv", [ROWS[0], [7, "user", text]]))
    assert found.messages == [user(text)]
    assert "Windows-1252" not in capsys.readouterr().err


def test_a_workbook_gives_every_sheet_of_chats_and_names_the_others(tmp_path, capsys):
    when = datetime(2024, 3, 1, 10, tzinfo=UTC)
    april = [[*ROWS[0], "Date"], [8, "user", "Hi", when.replace(tzinfo=None)]]
    march = [["Export"], [], [*ROWS[0], "Date"], *ROWS[1:], []]
    save_workbook(tmp_path / "log.xlsx", Notes=[["Read me"]], March=march, April=april)
    (tmp_path / "~$log.xlsx").write_text("Excel's lock")
    first, second = read_conversations(tmp_path)
    assert (first.id, first.messages, second.started_at) == ("7", MESSAGES, when)
    assert first.place.endswith("log.xlsx (March, row 4)")
    assert "the sheet 'Notes' is not read" in capsys.readouterr().err


def test_ids_that_a_spreadsheet_rounded_are_refused(tmp_path):
    def rows(name):
        return [ROWS[0], [name, "user", "Hi"], [name, "assistant", "Hello"]]

    rounded = [save_text(tmp_path / f"{n}.csv", rows(f"1{n}71042E+15")) for n in ".,"]
    for path in (*rounded, save_workbook(tmp_path / "log.xlsx", Log=rows(1.71042e15))):
        with pytest.raises(harness.InputError, match=r"chat_id: .* a spreadsheet rounded"):
            list(read_conversations(path))
    assert next(read_conversations(save_text(tmp_path / "hex.csv", rows("12e45")))).id == "12e45"


@pytest.fixture
def sheet(tmp_path):
    """A run, and its sheet's rows with the judge's own scores as labels."""
    scores = {arm: np.random.default_rng(0).integers(0, 5, (20, 2)) for arm in ("old", "new")}
    run = write_run(tmp_path / "run", make_results(scores), report=False)
    return run, filled(harness.judge_sample(run, tmp_path / "sheet.csv", cases=20).path, scores)


def test_a_label_sheet_may_be_a_workbook_with_remarks_on_its_labels(sheet, tmp_path):
    run, rows = sheet
    cells = [[row["turn_id"], row["quality"], 1, 95] for row in rows]
    header = ["turn_id", "quality", "Quality confidence", "quality (seconds)"]
    path = save_workbook(tmp_path / "labels.xlsx", Labels=[header, *cells])
    [found] = harness.judge_agreement(run, [path], store=tmp_path).criteria
    assert (found.n, found.kappa) == (40, 1)


def test_thumbs_are_not_read_as_the_two_lowest_scores(sheet, tmp_path):
    run, rows = sheet
    thumbs = [row | {"quality": int(row["quality"] > 2)} for row in rows]
    with pytest.raises(harness.InputError, match=r"every label is 0 or 1, .* scale is 0 to 4"):
        harness.judge_agreement(run, [save_sheet(tmp_path / "t.csv", thumbs)], store=tmp_path)
