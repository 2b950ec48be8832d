import csv
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

import harness
from tests.support.runs import make_results, write_run
from tests.support.viewer import Answer, address, get


@pytest.fixture
def run(tmp_path):
    old, new = np.random.default_rng(0).uniform(0, 4, (2, 30, 3))
    arms = {"baseline-arm": old, "candidate-arm": new}
    # The replies are cut before they name their arm.
    results = make_results(arms, reply_chars=dict.fromkeys(arms, 7), id="run")
    return write_run(tmp_path / "runs" / "run", results)


def choices(answer):
    return answer.all(r'data-post="(label[^"]*)"')


def post(viewer, relative):
    return Answer(f"{viewer.url.rpartition('/')[0]}/{relative}", "POST")


def test_labels_count_as_those_of_a_sheet_also_when_the_rater_stops_early(run, tmp_path):
    given, rng = {}, np.random.default_rng(1)
    with harness.view(run) as viewer:
        answer = get(viewer, "label", run="run", rater="first")
        for label in rng.integers(5, size=24):
            assert "-arm" not in answer.html
            assert {key for part in answer.data["toRate"] for each in part for key in each} == {
                "kind",
                "text",
            }
            given[parse_qs(urlsplit(choices(answer)[label]).query)["turn"][0]] = label
            answer = post(viewer, choices(answer)[label])
        post(viewer, "count?run=run")
    counted = harness.load_report(run).contrast("quality").corrected
    assert counted.n == 12  # so both arms of each case were labelled

    harness.judge_sample(run, tmp_path / "drawn.csv")
    with (tmp_path / "drawn.csv").open(encoding="utf-8-sig") as file:
        assert set(given) < {row["turn_id"] for row in csv.DictReader(file)}
    sheet = tmp_path / "first.csv"
    sheet.write_text("turn_id,quality\n" + "".join(f"{t},{v}\n" for t, v in given.items()))
    from_viewer, from_sheet = harness.judge_agreement(run), harness.judge_agreement(run, sheet)
    assert from_viewer == from_sheet
    assert from_sheet.corrections[0].corrected == counted


def test_a_label_outlives_the_viewer_and_can_be_changed_but_not_skipped(run):
    with harness.view(run) as viewer:
        first = get(viewer, "label", run="run", rater="=first")
        second = post(viewer, choices(first)[4])
    with harness.view(run) as viewer:
        assert choices(get(viewer, "label", run="run", rater="=first", at=9)) == choices(second)
        assert "1 of 60 labels" in post(viewer, choices(first)[2]).html
        again = get(viewer, "label", run="run", rater="=first", at=0)
        assert again.all(r'value="(\d)" aria-pressed="true"') == ["2"]
        assert "0 of 60 labels" in get(viewer, "label", run="run", rater="second").html


def test_only_a_post_of_a_score_on_the_scale_for_a_drawn_turn_is_saved(run):
    with harness.view(run) as viewer:
        valid = choices(get(viewer, "label", run="run"))[4]
        for wrong in (valid.replace("label=4", "label=5"), valid.replace("turn=t", "turn=x")):
            assert post(viewer, wrong).status == 400
        assert "0 of 60 labels" in Answer(address(viewer, "label") + valid.partition("?")[2]).html
    assert not list(run.parent.rglob("*.csv"))
