import json
from pathlib import Path

import numpy as np
import polars as pl
from typer.testing import CliRunner

import harness
from harness.cli.online import app
from harness.report.forecast import render_forecast
from harness.report.page import write_page
from tests.online.tables import FREEZE, signed_rows, write
from tests.support.runs import make_results, write_run

HOSTILE = "[bold]</script><b>"


def online(*arguments):
    result = CliRunner().invoke(app, ["online", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_from_a_history_to_a_forecast(history, tmp_path):
    table = write(tmp_path / "history.csv", history.filter(pl.col("tier_direction") == 0))
    assert "frozen on 2024-03-25" in online("fit", table, "--freeze", FREEZE)
    scores = np.linspace(0.3, 0.6, 20).reshape(10, 2)
    arms = {"old": {"engagement": scores}, HOSTILE: {"engagement": scores + 0.01}}
    run = write_run(tmp_path / "runs/one", make_results(arms), report=False)

    assert HOSTILE in online("export", run, "--out", "offline.csv")
    shown = online("predict", run, "--map", "map.json")
    assert HOSTILE in shown
    assert "no launch decision" in shown
    assert json.loads(online("predict", run, "--map", "map.json", "--json"))["top_tail"] == [
        HOSTILE
    ]

    blocks = render_forecast(harness.online_predict(run, "map.json"))
    write_page(Path("page.html"), "Report", blocks)
    page = Path("page.html").read_text()
    assert "[bold]&lt;/script&gt;" in page
    assert HOSTILE not in page


def test_the_audit_in_the_terminal_and_on_a_page(table, map_file, tmp_path):
    shown = online("audit", table, "--map", map_file, "--out", "audit.html")
    page = (tmp_path / "audit.html").read_text()
    for part in ("By tier", "Baselines", "Refits", "Rolling-origin", "By horizon", "Tails"):
        assert part in shown
        assert part in page
    assert page.count('<figure class="chart">') == 2


def test_the_audit_as_json(tmp_path):
    table = write(tmp_path / "t.csv", signed_rows(HOSTILE, [(1, 1), (1, -1), (0, 1), (0, 0)]))
    found = json.loads(online("audit", table, "--json", "--out", "audit.html"))
    names = ("precision", "recall", "f1_micro", "f1_macro", "wrong_direction")
    assert [found[name] for name in names] == [0.5, 1 / 3, 0.4, 0.4, 1]
    assert HOSTILE not in (tmp_path / "audit.html").read_text()
    assert "1. label" in online("audit", table)


def test_an_audit_without_calls_or_significant_results(tmp_path):
    shown = online("audit", write(tmp_path / "t.csv", signed_rows("e", [(0, 0)])))
    assert "no online result is significant" in shown
