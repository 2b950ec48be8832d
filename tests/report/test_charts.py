"""Marks lie where the axes' labels say they do."""

from datetime import UTC, datetime, timedelta
from xml.etree.ElementTree import fromstring

import pytest
from markupsafe import escape

from harness.report.charts import Bars, Chart, LineSeries, Points, Reference


def drawn(*marks, **options):
    return fromstring(escape(Chart(marks, "T", **options)))


def percent(element, name):
    return float(element.get(name).removesuffix("%"))


def label(figure, text, anchor):
    (found,) = figure.findall(f".//text[@text-anchor='{anchor}'][.='{text}']")
    return found


def test_a_point_and_its_interval_meet_their_ticks():
    figure = drawn(Points("a", [0, 4], [0.5, 2.0], [None, (1.0, 3.0)]))
    low, high = figure.iter("circle")
    (interval,) = figure.findall(".//line[@class='line']")
    assert percent(high, "cx") == percent(label(figure, "4", "middle"), "x")
    assert percent(high, "cy") == percent(label(figure, "2.0", "end"), "y") < percent(low, "cy")
    assert percent(interval, "y1") == percent(label(figure, "1.0", "end"), "y")
    assert percent(interval, "y2") == percent(label(figure, "3.0", "end"), "y")
    assert [each.text for each in figure.iter("title")][-1] == "a\n4: 2.000 [1.000, 3.000]"


def test_bars_stack_from_zero():
    figure = drawn(Bars("done", [3], ["arm"]), Bars("failed", [2], ["arm"]))
    ends = [percent(label(figure, tick, "middle"), "x") for tick in "035"]
    for bar, start, end in zip(figure.iter("rect"), ends, ends[1:], strict=False):
        assert (percent(bar, "x"), percent(bar, "width")) == pytest.approx((start, end - start))
    assert len(list(figure.iter("rect"))) == 2


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_missing_value_breaks_a_line(missing):
    figure = drawn(LineSeries("a", range(5), [1.0, 2.0, missing, 2.0, 1.0]))
    assert [len(line.get("points").split()) for line in figure.iter("polyline")] == [2, 2]


@pytest.mark.parametrize(
    "values",
    [
        [0],
        [0.3, 0.1 + 0.2],
        [-2e-6, 3e-6],
        [5, 7e9],
        *(
            [datetime(2026, 3, 1, tzinfo=UTC) + timedelta(seconds=each) for each in (0, span)]
            for span in (0, 30, 4000, 10**6, 10**8)
        ),
    ],
    ids=str,
)
def test_every_range_gets_a_few_distinct_ticks(values):
    figure = drawn(Points("", values, ["row"] * len(values)))
    ticks = [each.text for each in figure.findall(".//text[@dy='18']")]
    assert 2 <= len(set(ticks)) == len(ticks) <= 7
    assert all(0 < percent(dot, "cx") < 100 for dot in figure.iter("circle"))


def test_a_chart_with_no_points_is_empty():
    assert not list(drawn(LineSeries("a", [0], [None]), Reference(y=0)).iter("circle"))


def test_a_long_line_keeps_every_value_in_little_room():
    figure = escape(Chart([LineSeries("a", range(1000), [turn % 7 for turn in range(1000)])], "T"))
    assert len(fromstring(figure).find(".//polyline").get("points").split()) == 1000
    assert len(figure) < 20_000


def test_a_small_run_is_small(project):
    project.run()
    assert (project.out / "report.html").stat().st_size < 100_000
