from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

from harness.analysis.analyse import analyse
from harness.core.config.policy import GateSpec
from harness.report.junit import render_junit
from harness.report.layouts import render_markdown
from harness.report.text import plain
from tests.support.runs import make_results


def test_markdown_opens_with_the_verdict(regression):
    text = (regression.run / "report.md").read_text()
    assert text.splitlines()[0] == f"### ❌ {regression.headline}"
    assert "| old | 34 of 40 (85%) |" in text


def test_markup_stays_text_in_markdown(marked_up, markup):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    blocks = parser.parse((marked_up.run / "report.md").read_text())
    spans = [span for block in blocks for span in block.children or ()]
    assert {span.type for span in spans} == {"text", "strong_open", "strong_close", "code_inline"}
    assert plain(markup).replace("@", "@\u2060") in {span.content for span in spans}


def test_markdown_fits_a_comment(many_arms):
    text = render_markdown(many_arms.model_copy(update={"notes": ["A note."] * 10_000}))
    assert len(text) < 65_536
    assert "model-22" in text
    assert text.endswith("The rest is in report.html.\n")


@pytest.mark.parametrize(
    ("shift", "spread", "exit_code", "problem"),
    [
        (0, 0.01, 0, None),
        (-1, 0.01, 1, "failure"),
        (-0.2, 0.3, 3, "error"),
        (np.nan, 0, 4, "error"),
    ],
)
def test_junit_is_green_only_with_exit_code_0(shift, spread, exit_code, problem):
    old = np.full((40, 2), 2.0)
    new = old + shift + spread * np.resize([1, -1], (40, 1))
    gate = GateSpec(guardrails=[{"metric": "quality", "margin": 0.2}])
    report = analyse(make_results({"old": old, "new": new}), gate=gate)
    root = ElementTree.fromstring(render_junit(report))
    assert report.exit_code == exit_code
    assert root.get("tests") == str(len(root.findall(".//testcase")))
    for tag in ("failure", "error"):
        assert (
            root.get(f"{tag}s") == str(len(root.findall(f".//{tag}"))) == str(int(tag == problem))
        )


def test_junit_holds_any_name(marked_up, markup):
    root = ElementTree.parse(marked_up.run / "junit.xml")
    assert root.find(".//testcase[failure]").get("classname") == f"gate.{plain(markup)}"
