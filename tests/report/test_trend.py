from datetime import UTC, datetime

import numpy as np
import pytest

import harness
from harness.core.instrument import Part
from harness.report.terminal import as_text
from harness.store.sealed import read_manifest
from harness.trends.rendering import render_trend
from tests.support.browser import open_page
from tests.support.runs import make_results, write_run


@pytest.fixture(scope="module")
def trend(tmp_path_factory):
    """Four nights, of which the last two have another judge."""
    store, rng = tmp_path_factory.mktemp("runs"), np.random.default_rng(0)
    for day in range(1, 5):
        results = make_results(
            {"[bold]bot": rng.normal(day / 2, 0.1, (10, 2))},
            parts={"judge": Part.of("judge", day > 2)},
            created_at=datetime(2026, 3, day, tzinfo=UTC),
        )
        write_run(store / f"night-{day}", results)
    return harness.trend(store)


def test_the_terminal_names_the_break(trend):
    text = as_text(render_trend(trend))
    assert "[bold]bot" in text
    assert text.count("┊") == 1
    assert "2026-03-03 00:00: the instrument changed (judge)" in text


def test_no_line_joins_two_instruments(trend, browser):
    with open_page(trend.page, browser=browser) as page:
        lines = page.locator(".series:has(circle)").all()
        assert [line.locator("circle").count() for line in lines] == [2, 2]
        assert "night-4" in page.inner_text("tbody tr")
        assert page.get_attribute("tbody a", "href") == "night-4/report.html"


def test_the_trend_has_the_noise_floor_unfinished_nights_and_the_day_of_a_change(tmp_path):
    store, rng = tmp_path / "runs", np.random.default_rng(0)

    def run(name, day, repeats=1, **fields):
        scores = {"bot": rng.normal(3, 0.3, (10, repeats, 1))}
        results = make_results(scores, created_at=datetime(2026, 3, day, tzinfo=UTC), **fields)
        return write_run(store / name, results, harness.Config(store=store))

    run("noise", 1, 5, kind="noise")
    harness.pin(pinned := run("release", 1))
    floor = harness.load_report(run("night", 2)).noise_floor.metrics["quality"]
    new = {"rubric": Part.of("turn-quality", 2)}
    run("rescored", 8, kind="rescore", rescored_from=read_manifest(pinned).origin, parts=new)
    run("later", 9, parts=new)
    (store / "stuck").mkdir()
    (store / "stuck" / "unfinished.json").write_text("{}")

    trend = harness.trend(store)
    release, night = trend.series[0].segments[0].points
    assert night.noise_band == pytest.approx((release.mean - floor, release.mean + floor))
    assert "baseline and noise floor" in trend.page.read_text()
    assert "unfinished" in trend.left_out[str(store / "stuck")]
    assert "2026-03-09 00:00: the instrument changed (rubric)" in as_text(render_trend(trend))
