import numpy as np
import pytest

import harness
from harness.core.case import Case
from harness.core.messages import message
from harness.core.session import EndReason, Score, ScoredSession, Session, Turn
from harness.runner.reporting import write_report
from harness.store.run_folder import RunFolder
from harness.store.suite import Suite
from harness.store.tables import write_tables
from tests.support.runs import make_results
from tests.support.viewer import get


@pytest.mark.parametrize(
    ("wanted", "cases"),
    [
        ({"outcome": "not completed", "sort": "suite's order"}, [0, 1, 2, 3, 4]),
        ({"outcome": "failed by its own fault"}, [3]),
        ({"end": "arm_error"}, [3]),
        ({"tag": "language=de"}, [40, 20, 0]),
        ({"tag": "language=de", "sort": "largest rise"}, [0, 20, 40]),
        ({"tag": "language=de", "change": "fell"}, [40, 20]),
        ({"change": "unchanged"}, [0]),
        ({"tag": "language=de", "score_from": 2.4, "score_to": 2.8}, [20]),
        ({"tag": "language=de", "sort": "highest score"}, [0, 20, 40]),
        ({"metric": "completion", "change": "fell", "q": "question c4"}, [4]),
        ({"arm": ["old", "b"], "change": "fell"}, []),
    ],
)
def test_cases_are_filtered_and_sorted(viewer, wanted, cases):
    answer = get(viewer, "cases", **{"run": "wide", "metric": "quality"} | wanted)
    assert answer.listed == [f"c{number}" for number in cases]


def test_every_case_is_on_one_page_of_the_list(viewer):
    first, second = (get(viewer, "cases", run="wide", **{"from": at}) for at in (0, 50))
    assert sorted(first.listed + second.listed) == sorted(f"c{n}" for n in range(60))
    assert get(viewer, "cases", run="wide", case=second.listed[3]).listed == second.listed


@pytest.mark.parametrize("run", ["wide", "night"])
def test_the_figures_are_the_reports(viewer, store, run):
    report = harness.load_report(store / run)
    assert get(viewer, "run", run=run).headline == report.headline
    moved = report.contrast("quality", list(report.arms)[-1]).moved
    assert len(moved) > 5
    for each in moved[:6]:
        case = get(viewer, "cases", run=run, case=each.case_id, metric="quality").data["case"]
        assert f"quality {each.delta:+.2f}" in [text for text, _ in case["moves"]]


def test_any_arms_stand_side_by_side(viewer):
    assert get(viewer, "cases", run="wide").columns == ["old", "new"]
    answer = get(viewer, "cases", run="wide", arm=["b", "c", "new"], case="c7", repeat=1)
    assert answer.columns == ["b", "c", "new"]
    assert (answer.data["case"]["id"], answer.data["case"]["repeat"]) == ("c7", 1)


def test_a_nightly_opens_beside_its_pin(viewer):
    assert get(viewer, "cases", run="night").columns == ["release/bot", "bot"]
    assert get(viewer, "cases", run="night", other="").columns == ["bot"]


def test_runs_under_two_instruments_show_their_text_and_no_change(viewer):
    answer = get(viewer, "cases", run="rejudged", other="night")
    assert answer.columns == ["night/bot", "bot"]
    assert answer.data["case"]["moves"] == []
    assert "different instruments" in answer.html


def test_a_search_adds_the_arm_that_it_was_found_in(viewer):
    answer = get(viewer, "cases", run="wide", q='"reply 1 of c" c17')
    assert (answer.listed, answer.columns) == (["c17"], ["old", "new", "c"])


def test_all_text_is_searched(tmp_path):
    places = ["said", "tool", "arguments", "result", "reasoning", "reason", "error", "goal", "tag"]
    texts = [dict.fromkeys(places, "plain") | {place: f"Ünique(.{place}!"} for place in places]
    cases = [
        Case(id=f"c{n}", opening="Hello", user={"goal": text["goal"]}, tags={"t": text["tag"]})
        for n, text in enumerate(texts)
    ]

    def session(case, text):
        function = {"name": text["tool"], "arguments": text["arguments"]}
        call = {"tool_calls": [{"id": "1", "type": "function", "function": function}]}
        messages = [*case.messages, message("assistant", text["said"]) | call]
        messages.append(message("tool", text["result"]))
        turns = [Turn(1, 3, reasoning=text["reasoning"])]
        played = Session(
            "a", case.id, 0, messages, 1, turns, EndReason.MAX_TURNS, 0, error=text["error"]
        )
        return ScoredSession(played, [Score(0, "quality", 1, reason=text["reason"])])

    suite, run = Suite("suite", cases), tmp_path / "run"
    write_tables(run, suite, map(session, cases, texts))
    manifest = make_results({"a": np.ones((9, 1))}, parts={"suite": suite.part}).manifest
    write_report(run, manifest, None)
    RunFolder(run).seal(manifest)
    with harness.view(run) as viewer:
        for number, place in enumerate(places):
            assert get(viewer, "cases", run="run", q=f"üNIQUE(.{place}! hello").listed == [
                f"c{number}"
            ]
        for nowhere in ("(.said! (.tool!", "function", "messages"):
            assert get(viewer, "cases", run="run", q=nowhere).listed == []
